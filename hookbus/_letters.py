"""Pieces of work for a mailbox, and who waits for whom because of them. A cycle of waits is refused as it closes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Any

from ._errors import DeadlockError
from ._loop.core import Waiters

# The letter that the current code works for. Whatever this code waits for, that letter's mailbox waits for too.
serving: ContextVar[Letter | None] = ContextVar("hookbus.serving", default=None)


class Room:
    """Places in a mailbox: `capacity`, and one for the letter in hand."""

    __slots__ = ("free",)

    def __init__(self, capacity: float) -> None:
        self.free = capacity + 1


class Letter:
    """Work, and the sender's context variables to do it under."""

    mailbox: Worker | None = None  # Until it is done.
    room: Room
    context: Context
    waiter: Waiters | None = None
    wants_reply = False  # Otherwise its waiter waits only for room.
    error: BaseException | None = None
    awaited: set[Letter] | None = None  # The letters that its work has sent, and waits for.

    async def run(self) -> None:
        """Set `serving` to this letter, and do its work."""
        raise NotImplementedError

    def on_suspend(self) -> None:
        """Called when the work first has to wait. Most never does."""

    def on_loss(self) -> None:
        """Called if the letter was accepted, and its work will never be finished."""

    def is_awaited(self) -> bool:
        return self.waiter is not None

    def wake(self) -> None:
        if self.waiter is not None:
            self.waiter.wake_all()
            self.waiter = None


class Call(Letter):
    """Work whose value its sender waits for."""

    wants_reply = True
    value: Any = None

    def __init__(self, work: Callable[[], Awaitable[Any]]) -> None:
        self.context = copy_context()
        self._work = work

    async def run(self) -> None:
        serving.set(self)
        self.value = await self._work()


class Worker:
    """A mailbox, as those who wait for it see it: it waits for whatever the letter in its hand waits for."""

    __slots__ = ("in_hand", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.in_hand: Letter | None = None

    @contextmanager
    def awaited_by(self, sender: Letter, letter: Letter) -> Iterator[None]:
        """Note that `sender` waits for this mailbox for as long as `letter` has a waiter, unless that is a cycle."""
        assert sender.mailbox
        if path := self.path_to(sender.mailbox):
            names = " -> ".join(mailbox.name for mailbox in (sender.mailbox, *path))
            if letter.wants_reply:
                raise DeadlockError(f"These actors would wait for each other: {names}. Use tell for one of the steps.")
            raise DeadlockError(f"These actors would wait for each other: {names}. Raise the capacity of {self.name}.")
        sender.awaited = sender.awaited or set()
        awaited = sender.awaited
        awaited.add(letter)
        try:
            yield
        finally:
            awaited.discard(letter)

    def path_to(self, goal: Worker) -> list[Worker]:
        """The mailboxes from this one to `goal`, of which each waits for the next; empty if there is no such way."""
        came_from: dict[Worker, Worker | None] = {self: None}
        reached = [self]
        for mailbox in reached:
            for other in mailbox._awaited():
                if other not in came_from:
                    came_from[other] = mailbox
                    reached.append(other)
        path: list[Worker] = []
        step: Worker | None = goal
        while step in came_from:
            path.append(step)
            step = came_from[step]
        return path[::-1]

    def _awaited(self) -> list[Worker]:
        if self.in_hand is None or not self.in_hand.awaited:
            return []
        return [letter.mailbox for letter in self.in_hand.awaited if letter.is_awaited() and letter.mailbox]
