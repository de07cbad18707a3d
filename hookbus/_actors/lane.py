"""How an actor whose work takes long, as an agent's does, uses its lane. `lane_mailbox.py` says how a lane works."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from .._errors import ActorDied
from .._handlers import F
from .actor import Actor, mark_receiver
from .lane_mailbox import LaneMailbox
from .sending import ToldMessage
from .supervisor import supervisor_of


@dataclass(eq=False, repr=False)
class Lane:
    """The lane of an actor that has a method marked `@Lane.receive`."""

    _actor: Actor

    @staticmethod
    def receive(method: F) -> F:
        """Mark an async method. Asked, it runs in the asker's task. Told, it is detached and waits in the lane."""
        return mark_receiver(method, concurrent=True, in_lane=True)

    @property
    def _mailbox(self) -> LaneMailbox:
        mailbox = supervisor_of(self._actor).lane
        assert mailbox
        return mailbox

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Wait behind what is queued, and hold the lane. The handler of a told message holds it already."""
        supervisor = supervisor_of(self._actor)
        if supervisor.death is not None:
            raise ActorDied(supervisor.mailbox.refusal) from supervisor.death
        return self._mailbox.turn()

    def store_with(self, store: Callable[[Any, Context], AbstractAsyncContextManager[str | None]]) -> None:
        """Have `tell` queue each message inside `store(message, context)`, which yields its id if it has stored it."""
        self._mailbox.store = store

    def restore(self, id: str, message: object) -> None:
        """Put a stored message at the head of the queue, whether or not there is room, unless it is in it already."""
        supervisor, mailbox = supervisor_of(self._actor), self._mailbox
        if not any(isinstance(queued, ToldMessage) and queued.stored_as == id for queued in mailbox.queue):
            told = ToldMessage(next(iter(supervisor.owners)), supervisor, message, True)
            told.stored_as = id
            mailbox.accept(told, mailbox.quota)
            mailbox.queue.rotate()

    def note_begun(self) -> None:
        """Say that the current told message is no longer stored, so that it is a dead letter if it is cut off."""
        if isinstance(told := self._mailbox.current, ToldMessage):
            told.stored_as = None

    async def holder(self) -> object:
        """The task whose turn it is. If a told message is about to be begun, this waits for that."""
        if not self.waits_for_caller():
            await self._mailbox.until(lambda: not self._mailbox.is_about_to_begin())
        return self._mailbox.holder

    def is_empty(self) -> bool:
        """Whether nothing is queued or being done."""
        return not self._mailbox.queued

    def repeats_in(self, other: Lane) -> bool:
        """Whether the current message is a timer's tick, of which the other lane has yet to finish one."""
        tick, theirs = self._mailbox.current, (other._mailbox.current, *other._mailbox.queue)
        if not (isinstance(tick, ToldMessage) and tick.wants_reply):
            return False
        return any(isinstance(each, ToldMessage) and each.message is tick.message for each in theirs)

    def is_handling_told(self) -> bool:
        """Whether the caller is the handler of a told message, which alone may raise `Postponed`."""
        return self._mailbox.is_handling_told()

    def waits_for_caller(self) -> bool:
        """Whether the current work is the caller's, or waits for it through any number of actors."""
        return self._mailbox.waits_for_caller()
