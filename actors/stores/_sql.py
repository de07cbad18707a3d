"""The store protocol over two tables, as SQLite and PostgreSQL share it.

- A lease is the `owner` on a session's row, new for each lease. Every write names it, so a past owner's matches no row.
- A lease that has lapsed still holds until someone takes it.
- Every statement can be sent twice to the same effect, because its reply may be lost.
"""

from __future__ import annotations

import os
import threading
import time
import weakref
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
import trio

from hookbus import Reason

from .._errors import LeaseLost, SessionBusy, StoreError
from ..journal import Entry, Lease, Phase, SessionInfo, decode, encode
from ._database import Commit, Database, Row
from ._heartbeat import Heartbeat, Hold

T = TypeVar("T")

_PAGE = 500


def check_seconds(**options: float) -> None:
    for name, value in options.items():
        if type(value) not in (int, float) or not 0 < value <= 86_400:
            raise ValueError(f"{name}={value!r} is wrong. It takes a number of seconds, above 0 and up to a day.")


class _Limiters(threading.local):
    """The store's own, so that stuck tool threads cannot starve a commit, and a pair for each event loop's thread."""

    def __init__(self, database: Database) -> None:
        self.reads = trio.CapacityLimiter(database.readers)
        self.writes = trio.CapacityLimiter(database.writers)


class SQLStore:
    def __init__(self, database: Database, lease_time: float) -> None:
        self._database = database
        self._lease_time = lease_time
        self._heartbeat = Heartbeat(database, lease_time)
        self._limiters = _Limiters(database)
        weakref.finalize(self, database.close)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.name!r})"

    def close(self) -> None:
        """Close the idle connections now, and not when the store is collected. Later use opens new ones."""
        self._database.close()

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        return await self._reading(self._read, session, start)

    def _read(self, session: str, start: int) -> list[Entry]:
        if not session.isprintable():  # No session has such an id, and a driver may refuse to look for it.
            return []
        # The session's count comes as a last row, so that missing entries show at the end as they do in the middle.
        rows = self._database.query(
            "SELECT number, entry, checksum FROM hookbus_entries WHERE session = ? AND number >= ?"
            " UNION ALL SELECT entries, NULL, NULL FROM hookbus_sessions WHERE id = ? AND entries >= ?"
            f" ORDER BY 1 LIMIT {_PAGE}",
            (session, start) * 2,
        )
        if rows and rows[-1] == (start + len(rows) - 1, None, None):
            rows.pop()
        for expected, (number, entry, checksum) in enumerate(rows, start):
            if number != expected or not isinstance(entry, str) or zlib.crc32(entry.encode()) != checksum:
                raise StoreError(
                    f"Entry {expected} of the session {session!r} in {self._database.name} is damaged or missing. "
                    "Restore the store from a backup, or delete the session."
                )
        return [decode(entry) for _, entry, _ in rows]

    @asynccontextmanager
    async def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        hold = Hold(session, os.urandom(12).hex(), on_signal)
        try:
            await self._writing(self._take, hold)
            yield _Lease(self, hold)
        finally:
            # One that cannot be given back lapses, and the error that matters is the commit's.
            if self._heartbeat.drop(hold):
                with trio.CancelScope(shield=True), suppress(StoreError):
                    await self._writing(self._release, hold)

    def _take(self, hold: Hold) -> None:
        database = self._database
        if not database.execute(
            f"INSERT INTO hookbus_sessions AS s (id, owner, lease_time, renewed) VALUES (?, ?, ?, {database.now})"
            " ON CONFLICT (id) DO UPDATE"
            " SET owner = excluded.owner, lease_time = excluded.lease_time, renewed = excluded.renewed, signal = NULL"
            f" WHERE NOT {database.leased} OR s.owner = excluded.owner",
            (hold.session, hold.owner, self._lease_time),
        ):
            raise self._busy(hold.session)
        self._heartbeat.keep(hold)  # From this thread, since the event loop may be blocked by now.

    def _release(self, hold: Hold) -> None:
        mine, key = "WHERE id = ? AND owner = ?", (hold.session, hold.owner)
        if not self._database.execute(f"UPDATE hookbus_sessions SET owner = NULL {mine} AND entries > 0", key):
            self._database.execute(f"DELETE FROM hookbus_sessions {mine} AND entries = 0", key)

    async def signal(self, session: str, reason: Reason) -> bool:
        sql = f"UPDATE hookbus_sessions AS s SET signal = ? WHERE id = ? AND {self._database.leased}"
        return bool(await self._writing(self._database.execute, sql, (msgspec.json.encode(reason).decode(), session)))

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        rows = await self._reading(
            self._database.query,
            f"SELECT id, phase, {self._database.leased}, entries, updated FROM hookbus_sessions AS s"
            f" WHERE id > ? AND entries > 0 {'AND phase = ?' if phase else ''} ORDER BY id LIMIT {_PAGE}",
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

    def _busy(self, session: str) -> SessionBusy:
        return SessionBusy(
            f"The session {session!r} is in use by another agent. Wait for it, or cancel() it. "
            f"If its process has died, the session is free within the lease time ({self._lease_time:g} s here)."
        )

    async def _reading(self, work: Callable[..., T], *arguments: Any) -> T:
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._limiters.reads, abandon_on_cancel=True)

    async def _writing(self, work: Callable[..., T], *arguments: Any) -> T:
        if self._database.read_only:
            raise StoreError(f"{self._database.name} was opened with read_only=True. Open it without, to change it.")
        return await trio.to_thread.run_sync(work, *arguments, limiter=self._limiters.writes)


class _Lease:
    def __init__(self, store: SQLStore, hold: Hold) -> None:
        self._store, self._hold = store, hold

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        store, hold = self._store, self._hold
        encoded = enumerate(map(encode, entries), expected)
        rows = [Row(number, data.decode(), zlib.crc32(data)) for number, data in encoded]
        while True:
            commit = Commit(hold.session, hold.owner, expected, rows, phase, entries[-1].time if rows else 0.0)
            began = time.time()
            with trio.CancelScope(shield=True):
                landed = await store._writing(self._commit, commit)
            if not landed:
                raise LeaseLost(f"The session {hold.session!r} was changed or deleted by another owner. Open it anew.")
            # A tool may start on the strength of this commit. If the process was frozen since, ask again.
            if not rows or time.time() - began < store._lease_time:
                return
            expected, rows = expected + len(rows), []

    def _commit(self, commit: Commit) -> bool:
        database = self._store._database
        if commit.rows:
            return database.append(commit)
        return bool(
            database.execute(
                f"UPDATE hookbus_sessions SET renewed = {database.now} WHERE id = ? AND owner = ? AND entries = ?",
                (commit.session, commit.owner, commit.expected),
            )
        )
