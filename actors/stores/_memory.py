"""A store in this process's memory."""

from __future__ import annotations

import heapq
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

import msgspec

from hookbus import Reason
from hookbus.lowlevel import checkpoint, defer_ctrl_c, shielded_checkpoint, threadsafe_caller

from .._errors import LeaseLost, SessionBusy
from ..journal import Account, Entry, Lease, Phase, SessionInfo, Started, Store, Told, decode, encode
from ._forking import reset_after_fork
from ._texts import Texts, restore, shorten

T = TypeVar("T")

_PAGE = 500


class _Kept(msgspec.Struct):
    entries: list[bytes] = []  # Encoded, so that a session comes back exactly as it would from a disk.
    texts: Texts = {}
    phase: Phase = "idle"
    updated: float = 0.0


class _Lease:
    def __init__(self, store: MemoryStore, session: str, on_signal: Callable[[Reason], None]) -> None:
        self._store, self._session, self._on_signal = store, session, on_signal
        self._call_soon = threadsafe_caller()

    def _holds(self) -> bool:
        return self._store._leases.get(self._session) is self

    def tell(self, reason: Reason) -> bool:
        return self._call_soon(lambda: self._on_signal(reason) if self._holds() else None)

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        kept = self._store._sessions.get(self._session) or _Kept()
        if not self._holds() or len(kept.entries) != expected:
            raise LeaseLost(f"The session {self._session!r} was changed or deleted by another owner. Open it anew.")
        if entries:
            kept.entries += [shorten(encode(entry), kept.texts) for entry in entries]
            kept.phase, kept.updated = phase, entries[-1].time
            self._store._sessions[self._session] = kept
        for entry in entries:
            if type(entry) is Started and entry.told:
                await MemoryStore.delete_told(self._store, self._session, entry.told)
        await shielded_checkpoint()


class MemoryStore(Store):
    """Keeps whole journals, for agents that take turns at a session within one process, and for tests."""

    def __init__(self) -> None:
        self._sessions: dict[str, _Kept] = {}
        self._told: dict[str, dict[str, Told]] = {}
        self._accounts: dict[str, Account] = {}
        reset_after_fork(self, MemoryStore._reset)

    def _reset(self) -> None:
        self._leases: dict[str, _Lease] = {}
        self._accounts_lock = threading.Lock()

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        await checkpoint()
        kept = self._sessions.get(session) or _Kept()
        return [decode(restore(data, kept.texts)) for data in kept.entries[start : start + _PAGE]]

    @asynccontextmanager
    @defer_ctrl_c
    async def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        lease, leases = _Lease(self, session, on_signal), self._leases
        if leases.setdefault(session, lease) is not lease:  # One step, since another thread may be asking too.
            raise SessionBusy(f"The session {session!r} is in use by another agent. Wait for it, or cancel() it.")
        try:
            yield lease
        finally:
            del leases[session]

    async def signal(self, session: str, reason: Reason) -> bool:
        lease = self._leases.get(session)
        return lease is not None and lease.tell(reason)

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        await checkpoint()
        later = [(id, kept) for id, kept in self._sessions.copy().items() if id > after and phase in (None, kept.phase)]
        page = heapq.nsmallest(_PAGE, later, key=lambda pair: pair[0])
        return [SessionInfo(id, kept.phase, id in self._leases, len(kept.entries), kept.updated) for id, kept in page]

    async def delete(self, session: str) -> bool:
        async with MemoryStore.lease(self, session, lambda reason: None):
            self._told.pop(session, None)
            return self._sessions.pop(session, None) is not None

    async def write_told(self, session: str, prompt: Told) -> bool:
        self._told.setdefault(session, {})[prompt.id] = prompt
        return True

    async def read_told(self, session: str, id: str | None = None) -> Sequence[Told]:
        return [prompt for prompt in self._told.get(session, {}).copy().values() if id in (None, prompt.id)]

    async def delete_told(self, session: str, id: str) -> None:
        self._told.get(session, {}).pop(id, None)

    @defer_ctrl_c
    async def change_account(self, name: str, edit: Callable[[Account], T]) -> T:
        with self._accounts_lock:
            return edit(self._accounts.setdefault(name, {}))
