"""`Pool`: several actors behind one address."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable
from typing import Any

from .._numbers import whole
from .actor import Actor, receive
from .supervisor import supervisor_of


class Pool(Actor):
    """An actor that hands each message to its least busy member. The members are its children.

    In a pool of agents, each prompt has a conversation of its own, or with `key` each key. The factory makes an agent
    for each conversation, and `size` is how many prompts are worked on at once.

    Args:
        factory: Makes one member, or one agent. It takes no arguments.
        size: How many members there are.
        key: A function of the message. Messages with equal keys go to the same member, so they keep their order.

    Attributes:
        members: Those that take its messages.
    """

    def __init__(
        self, factory: Callable[[], Actor], size: int, *, key: Callable[[Any], Hashable] | None = None
    ) -> None:
        whole("size", size, 1)
        if not callable(factory) or not (key is None or callable(key)):
            raise TypeError("factory and key take functions, as in Pool(lambda: Worker(), 4, key=lambda job: job.id).")
        actors = [factory() for _ in range(size)]
        if not all(isinstance(actor, Actor) for actor in actors) or len(set(map(id, actors))) < size:
            raise TypeError("A pool's factory must return a new actor each time, as in Pool(lambda: Worker(), 4).")
        self.members = tuple(actor._as_pool_member(factory, key) for actor in actors)
        self._key = key
        self._asked = [0] * size  # A concurrent method's work is in no mailbox.
        self._last = -1

    @property
    def paused(self) -> list[Any]:
        """In a pool of agents, those whose conversations wait for an answer. Give it to one with its `resume`."""
        return [agent for member in self.members for agent in getattr(member, "paused", ())]

    async def on_spawn(self, bus: Any) -> None:
        for member in self.members:
            await bus.spawn(member, parent=self)

    @receive(concurrent=True)
    async def _ask_a_member(self, message: object) -> Any:
        index = self._choose(message)
        self._asked[index] += 1
        try:
            return await supervisor_of(self.members[index]).ask(message)
        finally:
            self._asked[index] -= 1

    def _choose(self, message: object) -> int:
        size = len(self.members)
        if self._key:
            return _number_of(self._key(message)) % size
        in_turn = [(self._last + step) % size for step in range(1, size + 1)]  # Of equally busy ones, the next.
        self._last = min(in_turn, key=self._load)
        return self._last

    def _load(self, index: int) -> int:
        mailboxes = supervisor_of(self.members[index]).mailboxes
        return self._asked[index] + sum(mailbox.queued for mailbox in mailboxes)


def member_for(actor: Actor, message: object) -> Actor:
    """Who is to be told. The teller goes straight to that member, so that a full one holds no other up."""
    while isinstance(actor, Pool):
        supervisor_of(actor).messages += 1
        actor = actor.members[actor._choose(message)]
    return actor


def _number_of(key: Hashable) -> int:
    if isinstance(key, str):  # Its hash differs from one process to the next, and a member may store what it knows.
        return zlib.crc32(key.encode(errors="replace"))
    return hash(key)
