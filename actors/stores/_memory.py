"""A store in this process's memory."""

from __future__ import annotations

import heapq
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import msgspec

from hookbus import Reason
from hookbus.lowlevel import checkpoint, shielded_checkpoint

from .._accounts import MemoryAccounts
from .._errors import LeaseLost, SessionBusy
from ..journal import Entry, Lease, Phase, SessionInfo, decode, encode
from ._texts import Texts, restore, shorten

_PAGE = 500


class _Kept(msgspec.Struct):
    entries: list[bytes] = []  # Encoded, so that a session comes back exactly as it would from a disk.
    texts: Texts = {}
    phase: Phase = "idle"
    updated: float = 0.0


class _Lease:
    def __init__(self, store: MemoryStore, session: str, on_signal: Callable[[Reason], None]) -> None:
        self._store, self._session, self.on_signal = store, session, on_signal

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        kept = self._store._sessions.get(self._session) or _Kept()
        if self._store._leases.get(self._session) is not self or len(kept.entries) != expected:
            raise LeaseLost(f"The session {self._session!r} was changed or deleted by another owner. Open it anew.")
        if entries:
            kept.entries += [shorten(encode(entry), kept.texts) for entry in entries]
            kept.phase, kept.updated = phase, entries[-1].time
            self._store._sessions[self._session] = kept
        await shielded_checkpoint()


class MemoryStore(MemoryAccounts):
    """Keeps whole journals, for agents that take turns at a session within one process, and for tests."""

    def __init__(self) -> None:
        super().__init__()
        self._sessions: dict[str, _Kept] = {}
        self._leases: dict[str, _Lease] = {}

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        await checkpoint()
        kept = self._sessions.get(session) or _Kept()
        return [decode(restore(data, kept.texts)) for data in kept.entries[start : start + _PAGE]]

    @asynccontextmanager
    async def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        self._require_free(session)
        self._leases[session] = lease = _Lease(self, session, on_signal)
        try:
            yield lease
        finally:
            del self._leases[session]

    async def signal(self, session: str, reason: Reason) -> bool:
        if lease := self._leases.get(session):
            lease.on_signal(reason)
        return lease is not None

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        await checkpoint()
        later = ((id, kept) for id, kept in self._sessions.items() if id > after and phase in (None, kept.phase))
        page = heapq.nsmallest(_PAGE, later, key=lambda pair: pair[0])
        return [SessionInfo(id, kept.phase, id in self._leases, len(kept.entries), kept.updated) for id, kept in page]

    async def delete(self, session: str) -> bool:
        self._require_free(session)
        return self._sessions.pop(session, None) is not None

    def _require_free(self, session: str) -> None:
        if session in self._leases:
            raise SessionBusy(f"The session {session!r} is in use by another agent. Wait for it, or cancel() it.")
