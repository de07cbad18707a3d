"""`tell`: a message that nobody waits for, and the context variables that its handler gets."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context

from .._delivery import running
from .._errors import ActorDied, Postponed, Undeliverable
from .._loop.cancellation import is_cancellation
from .._reports import report
from .._scope import Scope
from .envelope import Envelope, serving
from .lane_mailbox import LaneMailbox
from .mailbox import Mailbox
from .notices import DeadLetter, announce_dead_letters
from .supervisor import Supervisor

_on_detach: list[Callable[[], None]] = []


def on_detach(callback: Callable[[], None]) -> Callable[[], None]:
    """Have a function called whenever a detached message is told, to change its handler's context variables.

    A handler runs under a copy of its teller's, and the function is called at once, inside that copy.
    """
    _on_detach.append(callback)
    return callback


def detached_context() -> Context:
    context = copy_context()
    for callback in _on_detach:
        context.run(callback)
    return context


class ToldMessage(Envelope):
    """A message that nobody waits for, so that its failure and its loss are published."""

    mailbox: Mailbox | None
    stored_as: str | None = None  # The id under which its actor will find it again, so that a stop does not lose it.
    _handled = False

    def __init__(self, teller: Scope, supervisor: Supervisor, message: object, detached: bool) -> None:
        self._receiver = receiver = supervisor.receivers.get(type(message)) or supervisor.receiver(message)
        self._teller = teller
        self._supervisor = supervisor
        self.message = message
        self.context = detached_context() if detached or receiver.in_lane else copy_context()

    def post(self) -> Awaitable[None] | None:
        """Queue it, and return what there is to wait for, if anything."""
        mailbox = self._supervisor.mailbox
        if self._receiver.in_lane:
            assert self._supervisor.lane
            mailbox = lane = self._supervisor.lane
            if lane.store and not lane.refusal and not self.wants_reply:  # A timer's tick is not worth keeping.
                return self._store_and_send(lane)
        if mailbox.quota.free <= 0 or mailbox.refusal or self.wants_reply:
            return mailbox.send(self, mailbox.quota)
        mailbox.accept(self, mailbox.quota)
        return None

    async def _store_and_send(self, lane: LaneMailbox) -> None:
        assert lane.store
        async with lane.store(self.message, self.context) as self.stored_as:
            await lane.send(self, lane.quota)

    async def run(self) -> None:
        serving.set(self)
        if running.get():  # The subscriber that told does not wait for this, so it can hear an agent invoked here.
            running.set(None)
        try:
            await self._supervisor.handle(self._receiver, self.message)
        except Undeliverable as refusal:
            self._handled = True
            name, owners = self._supervisor.actor.name, list(self._supervisor.owners)
            await announce_dead_letters(name, [DeadLetter(self.message, self._teller)], refusal.code, owners)
        except Exception as error:
            await self._report(error)
        except BaseException as error:
            if is_cancellation(error) or (isinstance(error, Postponed) and self._receiver.in_lane):
                raise
            await self._report(ActorDied(f"Its handler raised {type(error).__name__}."))

    async def _report(self, error: Exception) -> None:
        self._handled = True
        await report(self._teller, None, error, self._supervisor.actor.name, "actor_error")

    def on_loss(self) -> None:
        assert self.mailbox
        if not self._handled and not self.stored_as:
            self.mailbox.lost.append(DeadLetter(self.message, self._teller))
