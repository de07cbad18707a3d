"""For those who build a kind of actor whose work takes long, as `actors.Agent` does. Other programs need none of it.

Such an actor has a lane: a second queue, so that the long work is done one piece at a time and holds up none of the
actor's other methods.
"""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager

from ._actors.actor import Actor, mark_receiver
from ._actors.lane import LaneMailbox
from ._actors.sending import on_detach
from ._actors.supervisor import supervisor_of
from ._bus import Bus
from ._closing import waits_for_caller
from ._errors import ActorDied, Postponed, Undeliverable
from ._handlers import F
from ._loop.core import shielded_checkpoint

__all__ = ["GuestBus", "Lane", "Postponed", "Undeliverable", "on_detach"]


class GuestBus(Bus):
    """A bus that keeps an actor running for a caller. A lane takes told messages only while another kind owns it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._scope.is_guest = True


class Lane:
    """The lane of an actor that has a method marked `@Lane.receive`."""

    __slots__ = ("_actor",)

    def __init__(self, actor: Actor) -> None:
        self._actor = actor

    @staticmethod
    def receive(method: F) -> F:
        """Mark an async method. Asked, it runs in the asker's task. Told, it is detached and waits in the lane."""
        return mark_receiver(method, concurrent=True, in_lane=True)

    @property
    def _mailbox(self) -> LaneMailbox:
        if (mailbox := supervisor_of(self._actor).lane) is None:
            raise TypeError(f"{self._actor.name} has no lane. Mark one of its methods @Lane.receive.")
        return mailbox

    def turn(self) -> AbstractAsyncContextManager[None]:
        """Wait behind what is queued, and hold the lane. The handler of a told message holds it already."""
        supervisor = supervisor_of(self._actor)
        if supervisor.death is not None:
            raise ActorDied(supervisor.mailbox.refusal) from supervisor.death
        return self._mailbox.turn()

    async def holder(self) -> object:
        """The task whose turn it is. If a told message is about to be begun, this waits for that."""
        while self._mailbox.is_about_to_begin:
            await shielded_checkpoint()
        return self._mailbox.holder

    def note_progress(self) -> None:
        """Say that the work in hand has got somewhere, so that a bus which is closing goes on waiting for it."""
        self._mailbox.note_progress()

    def is_handling_told(self) -> bool:
        """Whether the caller is the handler of a told message, which alone may raise `Postponed`."""
        return self._mailbox.is_handling_told()

    def waits_for_caller(self) -> bool:
        """Whether the work in hand is the caller's, or waits for it through any number of actors."""
        return waits_for_caller(self._mailbox)
