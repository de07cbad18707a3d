"""`key=`: a policy's accounts, one for each value of a function of the event."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar
from uuid import UUID

from hookbus import AgentEvent

from ..journal import Account, Store
from ..stores import MemoryStore
from . import _options as check
from ._policy import digest

T = TypeVar("T")
Key: TypeAlias = str | int | UUID
KeyFunction: TypeAlias = Callable[[Any], Key]


class Keyed:
    """The accounts are in the store of the event's session, or else in this object.

    Policies of the same `kind` share the account of a key.
    """

    def __init__(self, kind: str, key: KeyFunction) -> None:
        self._kind = kind
        self._key = check.function("key", key)
        self._in_memory = MemoryStore()

    def name_for(self, event: AgentEvent) -> str:
        return self._name(self._key(event))

    async def read(self, event: AgentEvent) -> Mapping[str, Any]:
        return await self.look_up(self._key(event), event._store)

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
