"""What a mailbox queues, and how a deadlock between mailboxes is found.

An envelope holds one piece of work and its sender's context variables. While the work runs, `serving` names its
envelope, so that any code which it starts knows whose mailbox it holds up. When such code waits for another mailbox,
that is an edge in a graph of who waits for whom. An edge that would close a cycle is refused with a `DeadlockError`.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any

from .._errors import DeadlockError
from .._loop.core import Waiters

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

    async def run(self) -> None:
        """Set `serving` to this envelope, and do its work."""
        raise NotImplementedError

    def on_suspend(self) -> None:
        """Called when the work first has to wait. Most never does."""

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


class Recipient:
    """A mailbox, as those who wait for it see it: it waits for whatever its current envelope waits for."""

    __slots__ = ("current", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.current: Envelope | None = None

    def last_active(self) -> float:
        """When the current work was last seen to get somewhere. Only a lane can tell."""
        return -math.inf

    @contextmanager
    def awaited_by(self, sender: Envelope, envelope: Envelope) -> Iterator[None]:
        """Note that `sender` waits for this mailbox for as long as `envelope` has a waiter, unless that is a cycle."""
        assert sender.mailbox
        if path := self.path_to(sender.mailbox):
            names = " -> ".join(mailbox.name for mailbox in (sender.mailbox, *path))
            if envelope.wants_reply:
                raise DeadlockError(f"These actors would wait for each other: {names}. Use tell for one of the steps.")
            raise DeadlockError(f"These actors would wait for each other: {names}. Raise the capacity of {self.name}.")
        sender.awaited = sender.awaited or set()
        awaited = sender.awaited
        awaited.add(envelope)
        try:
            yield
        finally:
            awaited.discard(envelope)

    def path_to(self, goal: Recipient) -> list[Recipient]:
        """The mailboxes from this one to `goal`, of which each waits for the next; empty if there is no such way."""
        came_from = self.waits_for()
        path: list[Recipient] = []
        step: Recipient | None = goal
        while step in came_from:
            path.append(step)
            step = came_from[step]
        return path[::-1]

    def waits_for(self) -> dict[Recipient, Recipient | None]:
        """This mailbox and all that it waits for, however indirectly, each with the one before it on the way there."""
        came_from: dict[Recipient, Recipient | None] = {self: None}
        reached = [self]
        for mailbox in reached:
            for envelope in (mailbox.current and mailbox.current.awaited) or ():
                if envelope.is_awaited() and envelope.mailbox and envelope.mailbox not in came_from:
                    came_from[envelope.mailbox] = mailbox
                    reached.append(envelope.mailbox)
        return came_from
