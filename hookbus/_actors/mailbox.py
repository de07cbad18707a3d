"""A bounded queue of work, done one piece at a time by a task that exists only while there is some.

That task belongs to no task group, because an actor may be shared by buses whose lifetimes overlap without nesting.
Its last owner waits for it when it closes the mailbox, so none outlives its bus. It runs users' code, so it is
cancelled by the loop's own rules: on asyncio, once.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from .._errors import ActorDied
from .._loop.cancellation import (
    CancelScope,
    as_failure,
    bare_cancellation,
    forget_cancellations,
    is_cancellation,
    native_scope,
)
from .._loop.core import Waiters, await_stepwise, checkpoint, checkpoint_if_cancelled, current_time, spawn
from .envelope import AwaitedCall, Envelope, Quota, Recipient

CAPACITY = 1024
YIELD_EVERY = 64

# One step of a run, such as a model's reasoning or a build, can be silent for many minutes and still be at work.
_LONGEST_STEP = 900.0

_FINISHED = object()
_EMPTY: deque[Envelope] = deque(maxlen=0)  # A deque takes 600 bytes, and there may be 10,000 idle agents.


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class Mailbox(Recipient):
    """It takes envelopes unless it has a `refusal`, and begins them unless it is `paused`."""

    quota: Quota
    has_lifespan: bool = False  # Its actor's lifespan supplies the task, by calling `serve`.
    idle: bool = True  # Whether a sync handler may run in place.
    paused: bool = False
    refusal: str | None = None
    queue: deque[Envelope] = field(default_factory=lambda: _EMPTY)
    settled: int = 0  # How many envelopes have left it, done or lost.
    timeouts: int = 0  # How many of those ran out of time.
    lost: list[Any] = field(default_factory=list)  # Told envelopes that were lost, until that has been announced.
    scope: CancelScope | None = None  # Of the task, while there is one.
    _waiting: OrderedDict[Envelope, None] | None = None  # For room.
    _watchers: Waiters | None = None
    _should_stop: bool = False

    @property
    def queued(self) -> int:
        return len(self.queue) + (self.current is not None)

    def progress(self) -> object:
        """A value that changes for as long as the work gets somewhere, or long work that it waits for does."""
        active_at = max(mailbox.last_active() for mailbox in self.waits_for())
        return self.settled - self.timeouts, min(current_time(), active_at + _LONGEST_STEP)

    def done_with(self, count: int) -> bool:
        """Whether that many envelopes have left it, or it is no use waiting for that."""
        return self.settled >= count

    # Sending

    def accept(self, envelope: Envelope, quota: Quota) -> None:
        """Queue an envelope. The caller has checked that there is room, and no refusal."""
        envelope.mailbox = self
        envelope.quota = quota
        quota.free -= 1
        if self.queue is _EMPTY:
            self.queue = deque()
        self.queue.append(envelope)
        self.idle = False
        if self.scope is None or self.has_lifespan:
            self._wake()

    async def send(self, envelope: Envelope, quota: Quota) -> None:
        """Queue an envelope, and wait for room or for its reply. Cancellation abandons the reply, not the work."""
        if self.refusal:
            raise ActorDied(self.refusal)
        if quota.free > 0 and not envelope.wants_reply:
            self.accept(envelope, quota)
            return
        self.refuse_cycle(envelope)
        envelope.waiter = waiter = Waiters()
        if quota.free > 0:
            self.accept(envelope, quota)
        else:
            envelope.mailbox = self
            envelope.quota = quota
            self._waiting = self._waiting or OrderedDict()
            self._waiting[envelope] = None
        try:
            with envelope:
                await waiter.wait()
        finally:
            envelope.waiter = None
            if self._waiting:
                self._waiting.pop(envelope, None)
        if envelope.error is not None:
            raise envelope.error

    async def call(self, work: Callable[[], Awaitable[Any]]) -> Any:
        envelope = AwaitedCall(work)
        await self.send(envelope, self.quota)
        return envelope.value

    def _admit_next(self, quota: Quota) -> None:
        assert self._waiting
        for envelope in self._waiting:
            if envelope.quota is quota and envelope.waiter:  # A sender that has just been cancelled sends nothing.
                del self._waiting[envelope]
                self.accept(envelope, quota)
                if not envelope.wants_reply:
                    envelope.wake()
                return

    # Working

    def _wake(self) -> None:
        if self.has_lifespan:
            self._notify()
        elif self.scope is None and self.queue and not self.paused:
            self.scope = native_scope()
            spawn(self._work, name=self.name)

    async def _work(self) -> None:
        try:
            while self.scope:
                with self.scope:
                    while await self._empty():
                        await self._linger()
                if not self.has_timed_out():
                    return
                self.scope = native_scope()  # An envelope's timeout has spent the last one.
        finally:
            self.on_task_end()

    async def _linger(self) -> None:
        """Give a busy sender its turn to send more, since a new task costs more than waiting for that."""
        for _ in range(2):  # trio runs the tasks of one round in any order.
            if not self.queue:
                await checkpoint()

    async def serve(self) -> None:
        """Do the work in the calling task, until `stop_serving` or `cancel`."""
        assert self.scope
        self._should_stop = False
        await self._empty()
        while not self._should_stop and not self.scope.cancel_called:
            await self._changed()
            await checkpoint_if_cancelled()
            await self._empty()

    def _next(self) -> Envelope | None:
        if self.queue and not self.paused:
            return self.queue.popleft()
        return None

    async def _empty(self) -> bool:
        """Do what is queued, and return whether more is likely to come soon."""
        assert self.scope
        count, replied = 0, False
        while (envelope := self._next()) is not None:
            self.current = envelope
            # Each envelope has its sender's context variables. Most end in their first step, which is taken by hand.
            steps, trap = envelope.run().__await__(), None
            try:
                trap = envelope.context.run(next, steps, _FINISHED)
                if trap is not _FINISHED:
                    await await_stepwise(steps, trap, envelope.on_suspend, envelope.context.run)
            except BaseException as error:
                self._note_failure(envelope, error)
            finally:
                self.current = None
                self._finish(envelope)
            replied = envelope.wants_reply
            count += 1
            if not count % YIELD_EVERY:
                await checkpoint()
            elif trap is not _FINISHED:
                await checkpoint_if_cancelled()
            if trap is not _FINISHED:
                if self.scope.cancel_called:  # The work has swallowed asyncio's cancellation.
                    return False
                forget_cancellations()
        self.idle = not (self.paused or self.refusal or self.current)
        return replied or count > 1

    def _note_failure(self, envelope: Envelope, error: BaseException) -> None:
        cut_off = is_cancellation(error)
        if envelope.wants_reply and cut_off:
            envelope.error = ActorDied(f"{self.name!r} was stopped in the middle of this message.")
        elif envelope.wants_reply:
            envelope.error = as_failure(error)
        if cut_off:
            envelope.on_loss()
            raise bare_cancellation(error)

    def _finish(self, envelope: Envelope) -> None:
        del envelope.context  # It holds the envelope.
        envelope.mailbox = None
        envelope.quota.free += 1
        self.settled += 1
        if envelope.waiter is not None:
            envelope.wake()
        if self._waiting:
            self._admit_next(envelope.quota)
        self._notify()

    def on_task_end(self) -> None:
        """Note that the task has ended."""
        self.scope = None
        if not self.queue:
            self.queue = _EMPTY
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
        self._notify()

    def refuse(self, refusal: str) -> None:
        """Take no more envelopes, and turn away those who wait for room."""
        self.refusal = refusal
        self.idle = False
        waiting, self._waiting = self._waiting, None
        for envelope in waiting or ():
            envelope.error = ActorDied(refusal)
            envelope.wake()

    def discard(self) -> None:
        """Lose what is queued."""
        while self.queue:
            self._lose(self.queue[0])

    def _lose(self, envelope: Envelope) -> None:
        self.queue.remove(envelope)
        if envelope.wants_reply:
            envelope.error = ActorDied(self.refusal)
        envelope.on_loss()
        self._finish(envelope)

    def stop_serving(self) -> None:
        """Have `serve` return once it has nothing more that it may begin."""
        self._should_stop = True
        self._wake()

    def cancel(self) -> None:
        """Cancel the task, in the middle of an envelope if need be."""
        self.pause()
        if self.scope:
            self.scope.cancel()

    def has_timed_out(self) -> bool:
        """Whether the task was cancelled by an envelope's deadline, and not by `cancel`."""
        return self.scope is not None and self.scope.cancel_called and not self.paused

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for something that an envelope's end, or the task's, makes true."""
        while not condition():
            await self._changed()

    def _changed(self) -> Awaitable[None]:
        if self._watchers is None:
            self._watchers = Waiters()
        return self._watchers.wait()

    def _notify(self) -> None:
        if self._watchers is not None:
            self._watchers.wake_all()
