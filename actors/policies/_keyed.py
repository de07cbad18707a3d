"""`key=`: a policy's accounts, one for each value of a function of the event."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

from hookbus import AgentEvent, Subscriber

from ..journal import Account, Store
from ..stores import MemoryStore
from . import _options as check
from ._policy import digest, notes, owners

T = TypeVar("T")
Key: TypeAlias = str | int | UUID
KeyFunction: TypeAlias = Callable[[Any], Key]

_SHARED = (
    "Two policies with different key= functions would share the accounts of {kind}. Give each a name, as in "
    "name='user' and name='team', or give both the same function."
)


class Keyed:
    """The accounts are in the store of the event's session, or else in this object.

    Policies of the same `kind` share the account of a key.
    """

    def __init__(self, kind: str, key: KeyFunction) -> None:
        self._kind = kind
        self._key = check.function("key", key)
        self._in_memory = MemoryStore()

    def refuse_rivals(self, specs: object, subscribers: Iterable[Subscriber]) -> None:
        """Two functions may give one key to different things, as to user 7 and to team 7."""
        for other in owners(subscribers, Keyed):
            if other._kind == self._kind and other._key != self._key:
                raise ValueError(_SHARED.format(kind=self._kind))

    def name_for(self, event: AgentEvent) -> str:
        name = self._name(self._key(event))
        if event.depth:  # An agent's start does not see its delegates' policies, so these are compared as they run.
            named = notes(event.invocation_state, f"{self._kind} keys")
            seq, earlier = named.get(event.invocation_id, (None, None))
            if seq == event.seq and earlier != name:
                raise ValueError(_SHARED.format(kind=self._kind))
            named[event.invocation_id] = [event.seq, name]
        return name

    async def read(self, event: AgentEvent) -> Mapping[str, Any]:
        return await (event._store or self._in_memory).read_account(self.name_for(event))

    async def look_up(self, key: Key, store: Store | None) -> Mapping[str, Any]:
        return await (store or self._in_memory).read_account(self._name(key))

    async def change(self, event: AgentEvent, edit: Callable[[Account], T]) -> T:
        return await (event._store or self._in_memory).change_account(self.name_for(event), edit)

    def _name(self, key: object) -> str:
        if not isinstance(key, Key) or isinstance(key, bool):
            raise TypeError(
                f"A key is a text, a whole number or a UUID, not {type(key).__name__}. "
                "Name the customer, as in key=lambda event: event.context['customer']."
            )
        # A digest, since a key may be an address or a token, and comes from a `context` that is never stored.
        return f"{self._kind} {digest(str(key).encode(errors='surrogatepass'))}"
