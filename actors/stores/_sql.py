"""The store protocol over tables, as SQLite and PostgreSQL share it.

- A lease is the `owner` on a session's row, new for each lease. Every write names it, so a past owner's matches no row.
- A lease that has lapsed still holds until someone takes it.
- Every statement can be sent twice to the same effect, because its reply may be lost.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import msgspec

from hookbus import Reason

from .._accounts import Account, Accounts
from .._errors import LeaseLost, SessionBusy, StoreError
from .._journal.shortcuts import QuickLease, QuickStore, Snapshot, Summary
from ..journal import Entry, Lease, Phase, SessionInfo, encode
from ._accounts import change_account, read_account
from ._database import Commit, Database
from ._heartbeat import Heartbeat, Hold
from ._lanes import Lane
from ._rows import PAGE, as_rows, end_of, read_page
from ._shortcuts import read_snapshot, read_summaries, stored_summary, write_snapshot

T = TypeVar("T")


def check_seconds(**options: float) -> None:
    for name, value in options.items():
        if type(value) not in (int, float) or not 0 < value <= 86_400:
            raise ValueError(f"{name}={value!r} is wrong. It takes a number of seconds, above 0 and up to a day.")


class _Lanes(threading.local):
    """A pair for each event loop's thread."""

    def __init__(self, database: Database) -> None:
        self.reads = Lane(database.readers, database.timeout, abandon_on_cancel=True)
        self.writes = Lane(database.writers, database.timeout, abandon_on_cancel=False)


class SQLStore(QuickStore, Accounts):
    def __init__(self, database: Database, lease_time: float) -> None:
        self._database = database
        self._lease_time = lease_time
        self._heartbeat = Heartbeat(database, lease_time)
        self._lanes = _Lanes(database)
        weakref.finalize(self, database.close)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.name!r})"

    def close(self) -> None:
        """Close the idle connections now, and not when the store is collected. Later use opens new ones."""
        self._database.close()

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        return await self._reading(read_page, self._database, session, start)

    async def _snapshot(self, session: str, before: int | None) -> Snapshot | None:
        return await self._reading(read_snapshot, self._database, session, before)

    async def _summaries(self, sessions: Sequence[str]) -> Mapping[str, Summary]:
        return await self._reading(read_summaries, self._database, sessions)

    async def _read_account(self, name: str) -> Mapping[str, Any]:
        return await self._reading(read_account, self._database, name)

    async def _change_account(self, name: str, edit: Callable[[Account], T]) -> T:
        return await self._writing(change_account, self._database, name, edit)

    @asynccontextmanager
    async def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        hold = Hold(session, os.urandom(12).hex(), on_signal)
        lease = _Lease(self, hold)
        try:
            await self._writing(lease.take)
            yield lease
        finally:
            # One that cannot be given back lapses, and the error that matters is the commit's.
            if self._heartbeat.drop(hold):
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await self._writing(lease.release)

    async def signal(self, session: str, reason: Reason) -> bool:
        sql = f"UPDATE hookbus_sessions AS s SET signal = ? WHERE id = ? AND {self._database.leased}"
        return bool(await self._writing(self._database.execute, sql, (msgspec.json.encode(reason).decode(), session)))

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        rows = await self._reading(
            self._database.query,
            f"SELECT id, phase, {self._database.leased}, entries, updated FROM hookbus_sessions AS s"
            f" WHERE id > ? AND entries > 0 {'AND phase = ?' if phase else ''} ORDER BY id LIMIT {PAGE}",
            (after, phase) if phase else (after,),
        )
        return [SessionInfo(id, phase, bool(leased), entries, updated) for id, phase, leased, entries, updated in rows]

    async def delete(self, session: str) -> bool:
        return session.isprintable() and await self._writing(self._delete, session)

    def _delete(self, session: str) -> bool:
        database, key = self._database, (session,)
        find = "SELECT entries FROM hookbus_sessions WHERE id = ?"
        found = database.query(find, key)
        if database.execute(f"DELETE FROM hookbus_sessions AS s WHERE id = ? AND NOT {database.leased}", key):
            database.purge()
        elif database.query(find, key):
            raise self._busy(session)
        return bool(found and found[0][0])

    async def _delete_unless_used(self, sessions: Sequence[SessionInfo]) -> list[SessionInfo]:
        """Delete those that are as they were when they were listed, and return them."""
        sql = (
            "DELETE FROM hookbus_sessions AS s"
            f" WHERE id = ? AND entries = ? AND updated = ? AND NOT {self._database.leased}"
        )
        deleted = []
        for info in sessions:  # A transaction each, so that agents get their turns in between.
            if await self._writing(self._database.execute, sql, (info.id, info.entries, info.updated)):
                deleted.append(info)
        if deleted:
            await self._writing(self._database.purge)
        return deleted

    def _busy(self, session: str) -> SessionBusy:
        return SessionBusy(
            f"The session {session!r} is in use by another agent. Wait for it, or cancel() it. "
            f"If its process has died, the session is free within the lease time ({self._lease_time:g} s here)."
        )

    async def _reading(self, work: Callable[..., T], *arguments: Any) -> T:
        return await self._lanes.reads.run(work, *arguments)

    async def _writing(self, work: Callable[..., T], *arguments: Any) -> T:
        if self._database.read_only:
            raise StoreError(f"{self._database.name} was opened with read_only=True. Open it without, to change it.")
        return await self._lanes.writes.run(work, *arguments)


class _Lease(QuickLease):
    """All but `append` runs in the store's threads."""

    def __init__(self, store: SQLStore, hold: Hold) -> None:
        self._store, self._database, self._hold = store, store._database, hold

    def take(self) -> None:
        store, database, hold = self._store, self._database, self._hold
        database.upgrade()
        if not database.execute(
            f"INSERT INTO hookbus_sessions AS s (id, owner, lease_time, renewed) VALUES (?, ?, ?, {database.now})"
            " ON CONFLICT (id) DO UPDATE"
            " SET owner = excluded.owner, lease_time = excluded.lease_time, renewed = excluded.renewed, signal = NULL"
            f" WHERE NOT {database.leased} OR s.owner = excluded.owner",
            (hold.session, hold.owner, store._lease_time),
        ):
            raise store._busy(hold.session)
        store._heartbeat.keep(hold)  # From this thread, since the event loop may be blocked by now.
        self.found = end_of(database, hold.session)

    def release(self) -> None:
        database, mine = self._database, (self._hold.session, self._hold.owner)
        if self.snapshot:
            with suppress(StoreError):  # The journal has all that it holds.
                write_snapshot(database, *mine, self.snapshot)
        summary = None
        if self.summary:
            summary = stored_summary(self.summary)
        if not database.execute(
            "UPDATE hookbus_sessions SET owner = NULL, summary = coalesce(?, summary)"
            " WHERE id = ? AND owner = ? AND entries > 0",
            (summary, *mine),
        ):
            database.execute("DELETE FROM hookbus_sessions WHERE id = ? AND owner = ? AND entries = 0", mine)

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        began = time.time()
        if entries:
            await self._as_owner(self._commit, expected, [*map(encode, entries)], phase, entries[-1].time)
        else:
            await self._as_owner(self._renew, expected)
        # A tool may start on the strength of this commit. If the process was frozen since, ask again.
        if entries and time.time() - began >= self._store._lease_time:
            await self._as_owner(self._renew, expected + len(entries))

    async def _as_owner(self, write: Callable[..., bool], *arguments: Any) -> None:
        with anyio.CancelScope(shield=True):
            landed = await self._store._writing(write, *arguments)
        if not landed:
            session = self._hold.session
            raise LeaseLost(f"The session {session!r} was changed or deleted by another owner. Open it anew.")

    def _commit(self, expected: int, entries: list[bytes], phase: Phase, updated: float) -> bool:
        session, owner = self._hold.session, self._hold.owner
        rows = as_rows(self._database, session, owner, expected, entries)
        return self._database.append(Commit(session, owner, expected, rows, phase, updated))

    def _renew(self, expected: int) -> bool:
        sql = f"UPDATE hookbus_sessions SET renewed = {self._database.now} WHERE id = ? AND owner = ? AND entries = ?"
        return bool(self._database.execute(sql, (self._hold.session, self._hold.owner, expected)))
