"""What a mailbox queues, and how a deadlock between mailboxes is found.

An envelope holds one piece of work and its sender's context variables. While the work runs, `serving` names its
envelope, so that any code which it starts knows whose mailbox it holds up. When such code waits for another mailbox,
that is an edge in a graph of who waits for whom. An edge that would close a cycle is refused with a `DeadlockError`.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from .._errors import DeadlockError
from .._loop.core import Waiters, current_task

# The envelope that the current code works for. Whatever this code waits for, that envelope's mailbox waits for too.
serving: ContextVar[Envelope | None] = ContextVar("hookbus.serving", default=None)


class Quota:
    """Places in a mailbox: `capacity`, and one for the current envelope."""

    __slots__ = ("free",)

    def __init__(self, capacity: float) -> None:
        self.free = capacity + 1


class Envelope:
    """Work, and the sender's context variables to do it under."""

    mailbox: Recipient | None = None  # Until it is done.
    quota: Quota
    context: Context
    waiter: Waiters | None = None
    wants_reply = False  # Otherwise its waiter waits only for room.
    error: BaseException | None = None
    awaited: set[Envelope] | None = None  # The envelopes that its work has sent, and waits for.

    def __enter__(self) -> None:
        """In this block, the current work waits for this envelope's mailbox, for as long as it `is_awaited`."""
        if sender := serving.get():
            sender.awaited = sender.awaited or set()
            sender.awaited.add(self)

    def __exit__(self, *exception: object) -> None:
        if (sender := serving.get()) and sender.awaited:
            sender.awaited.discard(self)

    async def run(self) -> None:
        """Set `serving` to this envelope, and do its work."""
        raise NotImplementedError

    def on_suspend(self) -> None:
        """Called whenever the work has to wait. Most never does."""

    def on_loss(self) -> None:
        """Called if the envelope was accepted, and its work will never be finished."""

    def is_awaited(self) -> bool:
        return self.waiter is not None

    def wake(self) -> None:
        if self.waiter is not None:
            self.waiter.wake_all()
            self.waiter = None


class AwaitedCall(Envelope):
    """Work whose value its sender waits for."""

    wants_reply = True
    value: Any = None

    def __init__(self, work: Callable[[], Awaitable[Any]]) -> None:
        self.context = copy_context()
        self._work = work

    async def run(self) -> None:
        serving.set(self)
        self.value = await self._work()


class Placeholder(Envelope):
    """Stands in the graph for a task that waits for a mailbox, or holds it, with no work for the mailbox's own task."""

    wants_reply = True

    def __init__(self, mailbox: Recipient) -> None:
        self.mailbox = mailbox
        self.task = current_task()

    def is_awaited(self) -> bool:
        return True


@dataclass(slots=True, eq=False, repr=False)
class Recipient:
    """A mailbox, as those who wait for it see it: it waits for whatever its current envelope waits for."""

    name: str
    current: Envelope | None = None

    def last_active(self) -> float:
        """When the current work was last seen to get somewhere. Only a lane can tell."""
        return -math.inf

    def waits_for(self) -> dict[Recipient, tuple[Recipient, ...]]:
        """This mailbox and all that it waits for, however indirectly, each with the way from here to there."""
        ways: dict[Recipient, tuple[Recipient, ...]] = {self: (self,)}
        reached = [self]
        for mailbox in reached:
            for envelope in (mailbox.current and mailbox.current.awaited) or ():
                if envelope.is_awaited() and envelope.mailbox and envelope.mailbox not in ways:
                    ways[envelope.mailbox] = (*ways[mailbox], envelope.mailbox)
                    reached.append(envelope.mailbox)
        return ways

    def waits_for_caller(self) -> bool:
        """Whether the current work here is the caller's, or waits for it through any number of mailboxes."""
        mailbox = callers_mailbox()
        return mailbox is not None and mailbox in self.waits_for()

    def refuse_cycle(self, envelope: Envelope) -> None:
        """Raise `DeadlockError` if the caller would wait for this envelope for ever."""
        if (mailbox := callers_mailbox()) and (way := self.waits_for().get(mailbox)):
            names = " -> ".join(each.name for each in (mailbox, *way))
            fix = "Use tell for one of the steps." if envelope.wants_reply else f"Raise the capacity of {self.name}."
            raise DeadlockError(f"These actors would wait for each other: {names}. {fix}")


def callers_mailbox() -> Recipient | None:
    """The mailbox that the current code holds up."""
    envelope = serving.get()
    return envelope.mailbox if envelope else None
