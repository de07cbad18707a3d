"""A lane: an actor's second mailbox, for work that takes long, such as an agent's runs.

Two kinds of work share its queue, and are done one at a time. A told message is handled by the mailbox's own task, as
in any mailbox. A caller, as of `Agent.invoke`, queues a `Turn`, and does its work in its own task once the turn has
come, so that its cancellation reaches the work.

The handler of a told message may raise `Postponed`, as an agent does while its session is paused. That message goes
back to the head of the queue, and the lane is held: told messages wait in their order, while turns go ahead, since it
takes a turn to end the pause.
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import anyio

from .._errors import Postponed
from .._loop.core import Waiters, checkpoint_if_cancelled, current_task, current_time
from .envelope import Envelope, Placeholder, Quota, callers_mailbox, serving
from .mailbox import Mailbox


class Turn(Placeholder):
    """A caller's place in the queue. The work is done in the caller's own task, which waits for it throughout."""


@dataclass(eq=False, repr=False, kw_only=True)  # With `slots=True`, `super()` would not work.
class LaneMailbox(Mailbox):
    """The mailbox of a lane."""

    measure: Callable[[], object]  # Its value changes while the work gets somewhere.
    holder: object = None  # Whose turn it is.
    store: Callable[[Any, Context], AbstractAsyncContextManager[str | None]] | None = None
    _measured: object = None
    _active_at: float = -math.inf
    _held: bool = False
    _postponed: Envelope | None = None  # Until it is back in the queue.
    _retry_at: float = math.inf

    def last_active(self) -> float:
        measured = self.measure()
        if measured != self._measured:
            self._measured, self._active_at = measured, current_time()
        return self._active_at

    @property
    def _is_stalled(self) -> bool:
        return self._held or self.paused

    def is_about_to_begin(self) -> bool:
        """Whether a told message is next, or is being handled, and its handler has not taken the turn yet."""
        is_due = self.current is not None or bool(self.queue)
        return is_due and self.holder is None and not self._is_stalled

    def done_with(self, count: int) -> bool:
        """Closing waits only for told messages that can be begun. Callers learn for themselves that it has closed."""
        has_told = any(envelope and not isinstance(envelope, Turn) for envelope in (self.current, *self.queue))
        return self._held or not has_told or super().done_with(count)

    # Turns

    def is_handling_told(self) -> bool:
        """Whether the current code is the handler of the told current message, and not something that it started."""
        envelope = serving.get()
        if envelope is None or envelope is not self.current or isinstance(envelope, Turn):
            return False
        return self.holder in (None, current_task())

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self.is_handling_told():
            self.holder = current_task()
            self._notify()
            yield
            return
        turn = Turn(self)
        # What the current work has started in another task may queue behind it: the work does not wait for that.
        if callers_mailbox() is not self:
            self.refuse_cycle(turn)
        with turn:
            await self._wait_for(turn)
            token = serving.set(turn)
            try:
                yield
            finally:
                self._end(turn)
                serving.reset(token)

    async def _wait_for(self, turn: Turn) -> None:
        await checkpoint_if_cancelled()
        if self.current is None and (not self.queue or self._is_stalled):
            self._begin(turn)
            return
        turn.waiter = waiter = Waiters()
        self.accept(turn, Quota(0))  # Its caller is held up anyway, and must get past a full mailbox to end a pause.
        try:
            if self.current is not turn:
                await waiter.wait()
        except BaseException:
            self._end(turn)
            raise

    def _begin(self, turn: Turn) -> None:
        self.current, self.holder = turn, turn.task
        turn.wake()
        self._notify()

    def _end(self, turn: Turn) -> None:
        """A caller that is cancelled while it waits may have been given the lane in that very moment."""
        turn.mailbox = None
        self.settled += 1
        if self.current is turn:
            self.current = self.holder = None
        else:
            self.queue.remove(turn)
        self.try_again()  # The turn may have changed what a postponed message waits for.

    def _hand_over(self) -> None:
        """Give the lane to the caller who is next, if one is."""
        if self.current is not None:
            return
        for envelope in self.queue:
            if isinstance(envelope, Turn):
                self.queue.remove(envelope)
                self._begin(envelope)
                return
            if not self._is_stalled:
                return

    # Told messages

    def _wake(self) -> None:
        self._hand_over()
        if self.current is None:
            super()._wake()

    def _next(self) -> Envelope | None:
        self._hand_over()
        if self.current is not None or self._held:
            return None
        return super()._next()

    async def _empty(self) -> bool:
        await super()._empty()
        while self._held and not self.refusal and not self.paused:
            with anyio.CancelScope(deadline=self._retry_at):
                await self.until(lambda: not self._held or bool(self.refusal) or self.paused)
            self._held = False
            await super()._empty()
        return False  # Beside this kind of work, a new task costs nothing.

    def _note_failure(self, envelope: Envelope, error: BaseException) -> None:
        if isinstance(error, Postponed):
            self._held, self._retry_at = True, current_time() + error.seconds
            self._postponed = envelope
        else:
            super()._note_failure(envelope, error)

    def _finish(self, envelope: Envelope) -> None:
        if self.current is None:
            self.holder = None
        if envelope is self._postponed:
            self._postponed = None
            self.queue.appendleft(envelope)
            self._notify()
        else:
            super()._finish(envelope)
        self._hand_over()

    def try_again(self) -> None:
        self._held = False
        self._notify()
        self._wake()

    # Closing

    def stop_serving(self) -> None:
        self._notify()

    def discard(self) -> None:
        for envelope in [envelope for envelope in self.queue if not isinstance(envelope, Turn)]:
            self._lose(envelope)
        self.try_again()
