"""A bounded queue of work, done one piece at a time by a task that exists only while there is some.

That task belongs to no task group, because an actor may be shared by buses whose lifetimes overlap without nesting.
Its last owner waits for it when it closes the mailbox, so none outlives its bus. It runs users' code, so it is
cancelled by the loop's own rules: on asyncio, once.
"""

from __future__ import annotations

import types
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Generator
from typing import Any

from ._errors import ActorDied
from ._letters import Call, Letter, Room, Worker, serving
from ._loop.cancellation import Scope, as_failure, is_cancellation, native_scope
from ._loop.core import Waiters, checkpoint, checkpoint_if_cancelled, spawn

CAPACITY = 1024
YIELD_EVERY = 64

_FINISHED = object()
_NO_LETTERS: deque[Letter] = deque(maxlen=0)  # A deque takes 600 bytes, and there may be 10,000 idle agents.


class Mailbox(Worker):
    """It takes letters unless it has a `refusal`, and begins them unless it is `paused`."""

    __slots__ = (
        *("_dismissed", "_waiting", "_watchers", "idle", "letters", "lost", "paused", "refusal", "resident"),
        *("room", "scope", "setbacks", "settled"),
    )

    def __init__(self, name: str, capacity: int = CAPACITY, *, resident: bool = False) -> None:
        super().__init__(name)
        self.room = Room(capacity)
        self.resident = resident  # Its actor's lifespan supplies the task, by calling `serve`.
        self.idle = True  # Whether a sync handler may run in place.
        self.paused = False
        self.refusal: str | None = None
        self.letters = _NO_LETTERS
        self.settled = 0  # How many letters have left it, done or lost.
        self.setbacks = 0  # How many of those ran out of time.
        self.lost: list[Any] = []  # Told letters that were lost, until that has been announced.
        self.scope: Scope | None = None  # Of the task, while there is one.
        self._waiting: OrderedDict[Letter, None] | None = None  # For room.
        self._watchers: Waiters | None = None
        self._dismissed = False

    @property
    def queued(self) -> int:
        return len(self.letters) + (self.in_hand is not None)

    def progress(self) -> object:
        """A value that changes for as long as the work gets somewhere."""
        return self.settled - self.setbacks

    def done_with(self, count: int) -> bool:
        """Whether that many letters have left it, or it is no use waiting for that."""
        return self.settled >= count

    # Sending

    def accept(self, letter: Letter, room: Room) -> None:
        """Queue a letter. The caller has checked that there is room, and no refusal."""
        letter.mailbox = self
        letter.room = room
        room.free -= 1
        if self.letters is _NO_LETTERS:
            self.letters = deque()
        self.letters.append(letter)
        self.idle = False
        if self.scope is None or self.resident:
            self._wake()

    async def send(self, letter: Letter, room: Room) -> None:
        """Queue a letter, and wait for room or for its reply. Cancellation abandons the reply, not the work."""
        if self.refusal:
            raise ActorDied(self.refusal)
        if room.free > 0 and not letter.wants_reply:
            self.accept(letter, room)
            return
        sender = serving.get()
        if sender is None or sender.mailbox is None:
            await self._wait_with(letter, room)
        else:
            with self.awaited_by(sender, letter):
                await self._wait_with(letter, room)
        if letter.error is not None:
            raise letter.error

    async def call(self, work: Callable[[], Awaitable[Any]]) -> Any:
        letter = Call(work)
        await self.send(letter, self.room)
        return letter.value

    async def _wait_with(self, letter: Letter, room: Room) -> None:
        letter.waiter = waiter = Waiters()
        if room.free > 0:
            self.accept(letter, room)
        else:
            letter.mailbox = self
            letter.room = room
            self._waiting = self._waiting or OrderedDict()
            self._waiting[letter] = None
        try:
            await waiter.wait()
        finally:
            letter.waiter = None
            if self._waiting:
                self._waiting.pop(letter, None)

    def _admit_next(self, room: Room) -> None:
        assert self._waiting
        for letter in self._waiting:
            if letter.room is room and letter.waiter:  # A sender that has just been cancelled sends nothing.
                del self._waiting[letter]
                self.accept(letter, room)
                if not letter.wants_reply:
                    letter.wake()
                return

    # Working

    def _wake(self) -> None:
        if self.resident:
            self._notify()
        elif self.scope is None and self.letters and not self.paused:
            self.scope = native_scope()
            spawn(self._work, name=self.name)

    async def _work(self) -> None:
        try:
            while self.scope:
                with self.scope:
                    while await self._empty():
                        await self._linger()
                if not self.scope.cancel_called or self.paused:
                    return
                self.scope = native_scope()  # A letter's timeout has spent the last one.
        finally:
            self.retire()

    async def _linger(self) -> None:
        """Give a busy sender its turn to send more, since a new task costs more than waiting for that."""
        for _ in range(2):  # trio runs the tasks of one round in any order.
            if not self.letters:
                await checkpoint()

    async def serve(self) -> None:
        """Do the work in the calling task, until `dismiss` or `cut_off`."""
        assert self.scope
        self._dismissed = False
        await self._empty()
        while not self._dismissed and not self.scope.cancel_called:
            await self._changed()
            await checkpoint_if_cancelled()
            await self._empty()

    def _next(self) -> Letter | None:
        if self.letters and not self.paused:
            return self.letters.popleft()
        return None

    async def _empty(self) -> bool:
        """Do what is queued, and return whether more is likely to come soon."""
        assert self.scope
        count, replied = 0, False
        while (letter := self._next()) is not None:
            self.in_hand = letter
            # Each letter has its sender's context variables. Most end in their first step, which is taken by hand.
            steps, trap = letter.run().__await__(), None
            try:
                trap = letter.context.run(next, steps, _FINISHED)
                if trap is not _FINISHED:
                    await _go_on(letter, steps, trap)
            except BaseException as error:
                self._note_failure(letter, error)
            finally:
                self.in_hand = None
                self._finish(letter)
            replied = letter.wants_reply
            count += 1
            if not count % YIELD_EVERY:
                await checkpoint()
            elif trap is not _FINISHED:
                await checkpoint_if_cancelled()
            if trap is not _FINISHED and self.scope.cancel_called:  # The work has swallowed asyncio's cancellation.
                return False
        self.idle = not (self.paused or self.refusal or self.in_hand)
        return replied or count > 1

    def _note_failure(self, letter: Letter, error: BaseException) -> None:
        cut_off = is_cancellation(error)
        if letter.wants_reply and cut_off:
            letter.error = ActorDied(f"{self.name!r} was stopped in the middle of this message.")
        elif letter.wants_reply:
            letter.error = as_failure(error)
        if cut_off:
            letter.on_loss()
            raise error

    def _finish(self, letter: Letter) -> None:
        del letter.context  # It holds the letter.
        letter.mailbox = None
        letter.room.free += 1
        self.settled += 1
        if letter.waiter is not None:
            letter.wake()
        if self._waiting:
            self._admit_next(letter.room)
        if self._watchers is not None:
            self._watchers.wake_all()

    def retire(self) -> None:
        """Note that the task has ended."""
        self.scope = None
        if not self.letters:
            self.letters = _NO_LETTERS
        self._notify()

    # Pausing and closing

    def open(self) -> None:
        self.refusal = None
        self.paused = False
        self.idle = not self.queued
        self._notify()
        self._wake()

    def pause(self) -> None:
        self.paused = True
        self.idle = False

    def refuse(self, refusal: str) -> None:
        """Take no more letters, and turn away those who wait for room."""
        self.refusal = refusal
        self.idle = False
        waiting, self._waiting = self._waiting, None
        for letter in waiting or ():
            letter.error = ActorDied(refusal)
            letter.wake()

    def discard(self) -> None:
        """Lose what is queued."""
        while self.letters:
            self._lose(self.letters[0])

    def _lose(self, letter: Letter) -> None:
        self.letters.remove(letter)
        if letter.wants_reply:
            letter.error = ActorDied(self.refusal)
        letter.on_loss()
        self._finish(letter)

    def dismiss(self) -> None:
        """Have `serve` return once it has nothing more that it may begin."""
        self._dismissed = True
        self._wake()

    def cut_off(self) -> None:
        """Cancel the task, in the middle of a letter if need be."""
        self.pause()
        if self.scope:
            self.scope.cancel()

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for something that a letter's end, or the task's, makes true."""
        while not condition():
            await self._changed()

    def _changed(self) -> Awaitable[None]:
        if self._watchers is None:
            self._watchers = Waiters()
        return self._watchers.wait()

    def _notify(self) -> None:
        if self._watchers is not None:
            self._watchers.wake_all()


@types.coroutine
def _go_on(letter: Letter, steps: Generator[Any, Any, None], trap: object) -> Generator[Any, Any, None]:
    """Await work that has taken its first step, as `await` would, but with each step under the letter's context."""
    letter.on_suspend()
    while True:
        resume: Callable[[Any], object]
        try:
            resume, value = steps.send, (yield trap)
        except BaseException as error:  # That is how asyncio cancels.
            resume, value = steps.throw, error
        try:
            trap = letter.context.run(resume, value)
        except StopIteration:
            return
