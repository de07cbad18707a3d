"""A bounded queue of work, done one piece at a time by a task that exists only while there is some.

That task is one of trio's system tasks, because an actor may be shared by buses whose lifetimes overlap without
nesting. Its last owner waits for it in `close`, so none outlives its bus.
"""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import trio
from trio.lowlevel import Abort, ParkingLot, Task

from ._clock import PATIENCE, gracefully
from ._errors import ActorDied, DeadlockError

CAPACITY = 1024

_serving: contextvars.ContextVar[Letter | None] = contextvars.ContextVar("hookbus.serving", default=None)


class Letter:
    """Work, the sender's context variables to do it under, and the reply."""

    __slots__ = ("awaited", "context", "error", "mailbox", "value", "waiter", "work")

    def __init__(self, mailbox: Mailbox, work: Callable[[], Awaitable[Any]]) -> None:
        self.mailbox: Mailbox | None = mailbox  # None once it is done.
        self.work = work
        self.context = contextvars.copy_context()
        self.context.run(_serving.set, self)
        self.awaited: list[Mailbox] = []
        self.waiter: Task | None = None
        self.value: Any = None
        self.error: BaseException | None = None

    def reply(self, value: Any, error: BaseException | None) -> None:
        # A letter's context holds the letter, and a later one's would chain to it: cut both.
        del self.context, self.work
        self.mailbox = None
        if self.waiter:
            self.value, self.error = value, error
            trio.lowlevel.reschedule(self.waiter)

    def abandon(self, raise_cancel: object) -> Abort:
        self.waiter = None
        return Abort.SUCCEEDED


class Mailbox:
    def __init__(self, name: str, capacity: int = CAPACITY, *, resident: bool = False) -> None:
        self.name = name
        self.capacity = capacity
        self.resident = resident  # Its supervisor supplies the task, by calling `serve`.
        self.idle = not resident  # Whether a sync handler may run in place.
        self.refusal: str | None = None
        self.letters: deque[Letter] = deque()  # The first stays here until it is done.
        self.handled = 0
        self.scope: trio.CancelScope | None = None  # Of the task, while there is one.
        self._progress = ParkingLot()
        self._senders = ParkingLot()  # Those that wait for room.
        self._promised = 0  # Places kept for senders that have been woken, so that no latecomer takes them.
        self._sleeper: Task | None = None
        self._lingerer: Task | None = None

    @property
    def full(self) -> bool:
        return len(self.letters) + self._promised > self.capacity

    def put_nowait(self, work: Callable[[], Awaitable[Any]]) -> Letter:
        if self.refusal:
            raise ActorDied(self.refusal)
        letter = Letter(self, work)
        self.letters.append(letter)
        self.idle = False
        if self._sleeper:
            self._sleeper.context = letter.context
            self._wake()
        elif self._lingerer:
            self._lingerer.context, self._lingerer = letter.context, None
        elif self.scope is None and not self.resident:
            self.scope = trio.CancelScope()
            trio.lowlevel.spawn_system_task(self._work, self.scope, name=self.name, context=letter.context)
        return letter

    async def put(self, work: Callable[[], Awaitable[Any]]) -> Letter:
        if self.full:
            with self._waited_for():
                await self._senders.park()
            self._promised -= 1
        return self.put_nowait(work)

    async def call(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Have the work done and return its value. Cancellation abandons the reply, not the work."""
        with self._waited_for():
            letter = await self.put(work)
            letter.waiter = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(letter.abandon)
        if letter.error is not None:
            raise letter.error
        return letter.value

    @contextmanager
    def _waited_for(self) -> Iterator[None]:
        held = _serving.get()
        if held is None or held.mailbox is None:
            yield
            return
        if path := self._path_to(held.mailbox):
            names = " -> ".join(mailbox.name for mailbox in (held.mailbox, *path))
            raise DeadlockError(f"These actors would wait for each other: {names}. Use tell for one of the steps.")
        held.awaited.append(self)
        try:
            yield
        finally:
            held.awaited.remove(self)

    def _path_to(self, goal: Mailbox) -> tuple[Mailbox, ...]:
        if self is goal:
            return (self,)
        for other in self.letters[0].awaited if self.letters else ():
            if path := other._path_to(goal):
                return (self, *path)
        return ()

    async def _work(self, scope: trio.CancelScope) -> None:
        try:
            with scope:
                while self.letters:
                    await self._empty()
                    await self._linger()
        finally:
            self.retire()

    async def _linger(self) -> None:
        """Give whoever got the last reply a turn to ask again, since a new task costs more than waiting for that."""
        self._lingerer = trio.lowlevel.current_task()
        for _ in range(2):  # trio runs the tasks of one round in any order.
            if not self.letters:
                await trio.lowlevel.cancel_shielded_checkpoint()
        self._lingerer = None

    async def serve(self) -> None:
        """Do the work in the calling task until the mailbox is closed and empty."""
        task = trio.lowlevel.current_task()
        home = task.context
        try:
            await self._empty()
            while not self.refusal:
                self._sleeper = task
                await trio.lowlevel.wait_task_rescheduled(self._stop_sleeping)
                await self._empty()
        finally:
            self.idle = False
            task.context = home
            await trio.lowlevel.cancel_shielded_checkpoint()

    async def _empty(self) -> None:
        task = trio.lowlevel.current_task()
        while self.letters:
            letter = self.letters[0]
            if task.context is not letter.context:  # A task's new context takes effect at its next step.
                await trio.lowlevel.checkpoint_if_cancelled()
                task.context = letter.context
                await trio.lowlevel.cancel_shielded_checkpoint()
            try:
                value = await letter.work()
            except BaseException as error:
                if is_cancellation(error):
                    self._finish(None, ActorDied(f"{self.name!r} was stopped in the middle of this message."))
                    raise
                self._finish(None, error)
            else:
                self._finish(value, None)
        self.idle = not self.refusal

    def _finish(self, value: Any, error: BaseException | None) -> None:
        self.letters.popleft().reply(value, error)
        self.handled += 1
        if self._senders:
            self._promised += len(self._senders.unpark())
        if self._progress:
            self._progress.unpark_all()

    def _wake(self) -> None:
        if self._sleeper:
            trio.lowlevel.reschedule(self._sleeper)
            self._sleeper = None

    def _stop_sleeping(self, raise_cancel: object) -> Abort:
        self._sleeper = None
        return Abort.SUCCEEDED

    def retire(self) -> None:
        """Note that the task has ended, and fail what it left."""
        self.scope = None
        self.fail_queued()
        if self._progress:
            self._progress.unpark_all()

    def fail_queued(self) -> None:
        while self.letters:
            self._finish(None, ActorDied(self.refusal or f"{self.name!r} has stopped."))
        if self.refusal and self._senders:
            self._promised += len(self._senders.unpark_all())

    async def drain(self) -> None:
        """Wait for what is queued now, for as long as it makes progress."""
        goal = self.handled + len(self.letters)
        await self._wait(lambda: self.handled >= goal)

    async def close(self, refusal: str) -> None:
        """Refuse new work and end the task: by its own means if it can, else by cancelling it."""
        self.refusal, self.idle = refusal, False
        self._wake()
        if await self._wait(lambda: self.scope is None) and self.scope:
            self.scope.cancel()
            await self._wait(lambda: self.scope is None)

    async def _wait(self, done: Callable[[], bool]) -> bool:
        """Return False, without waiting, if the mailbox's own work is what called."""

        async def wait() -> None:
            with suppress(trio.TooSlowError):
                while not done():
                    with trio.fail_after(PATIENCE):
                        await self._progress.park()

        if not done():
            try:
                with self._waited_for():
                    await gracefully(wait)
            except DeadlockError:
                return False
        return True


def is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(trio.Cancelled) is not None
    return isinstance(error, trio.Cancelled)
