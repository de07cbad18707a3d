"""The store protocol over tables, as SQLite and PostgreSQL share it. Each method hands its work to a thread."""

from __future__ import annotations

import operator
import time
import weakref
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec

from hookbus import Reason
from hookbus.lowlevel import defer_ctrl_c

from .._errors import StoreError
from ..journal import (
    FORMAT_VERSION,
    Account,
    Entry,
    Lease,
    Match,
    Only,
    Phase,
    SessionInfo,
    Snapshot,
    Store,
    Summary,
    Told,
)
from . import _rows
from ._database import Database
from ._forking import reset_after_fork
from ._jobs import JobQueue
from ._leases import Leases, busy

T = TypeVar("T")


def check_seconds(**options: float) -> None:
    for name, value in options.items():
        if type(value) not in (int, float) or not 0 < value <= 86_400:
            raise ValueError(f"{name}={value!r} is wrong. It takes a number of seconds, above 0 and up to a day.")


class SQLStore(Store):
    def __init__(self, database: Database, lease_time: float) -> None:
        self._database, self._lease_time = database, lease_time
        reset_after_fork(self, SQLStore._reset)
        weakref.finalize(self, database.close)

    def _reset(self) -> None:
        database = self._database
        self._reads = JobQueue(database.readers, 1, operator.call)
        self._writes = JobQueue(database.writers, database.batch, database.atomically)
        self._leases = Leases(database, self._writes, self._lease_time)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._database.name!r})"

    def close(self) -> None:
        """Close the idle connections now, and not when the store is collected. Later use opens new ones."""
        self._database.close()

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        return await self._reads.run(_rows.read_page, self._database, session, start)

    @asynccontextmanager
    @defer_ctrl_c
    async def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        await self._upgrade()
        async with self._leases.hold(session, on_signal) as lease:
            yield lease

    async def signal(self, session: str, reason: Reason) -> bool:
        self._require_writable()
        sql = f"UPDATE hookbus_sessions AS s SET signal = ? WHERE id = ? AND {self._database.leased}"
        text = msgspec.json.encode(reason).decode()
        return bool(await self._writes.run(self._database.execute, sql, (text, session)))

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        condition = f"id > ? {'AND phase = ?' if phase else ''} ORDER BY id LIMIT {_rows.PAGE}"
        parameters = [after, phase] if phase else [after]
        return await self._reads.run(_rows.select_sessions, self._database, condition, parameters)

    async def delete(self, session: str) -> bool:
        if not session.isprintable():
            return False
        find = self._database.query, "SELECT entries FROM hookbus_sessions WHERE id = ?", (session,)
        found = await self._reads.run(*find)
        if await self._delete_if_free(session):
            await self._purge()
        elif await self._reads.run(*find):
            raise busy(session, self._lease_time)
        return bool(found and found[0][0])

    async def _delete_if_free(self, session: str, condition: str = "1 = 1", *parameters: object) -> bool:
        self._require_writable()
        return await self._writes.run(_rows.delete, self._database, session, condition, parameters)

    async def _purge(self) -> None:
        await self._reads.run(self._database.purge)  # It has transactions of its own, so it joins no batch.

    async def write_summary(self, session: str, summary: Summary, snapshot: Snapshot | None) -> None:
        await self._upgrade()
        job = self._writes.submit(_rows.write_summary, self._database, session, summary, snapshot)
        # With one writer, the lease's release comes next and shares its flush. But a snapshot holds live objects.
        if snapshot or self._database.writers > 1:
            await job.outcome()

    async def read_snapshot(self, session: str, before: int | None = None) -> Snapshot | None:
        return await self._reads.run(_rows.read_snapshot, self._database, session, before)

    async def search(self, text: str, only: Only | None, limit: int) -> Sequence[Match] | None:
        database = self._database
        if (text or only == "failed") and await self._reads.run(database.version) < FORMAT_VERSION:
            if database.read_only:
                return None
            await self._upgrade()
        return await self._reads.run(_rows.search, database, text, only, limit)

    async def write_told(self, session: str, prompt: Told) -> bool:
        await self._upgrade()
        await self._writes.run(_rows.write_told, self._database, session, prompt)
        return True

    async def read_told(self, session: str, id: str | None = None) -> Sequence[Told]:
        return await self._reads.run(_rows.read_told, self._database, session, id)

    async def delete_told(self, session: str, id: str) -> None:
        self._require_writable()
        await self._writes.run(self._database.execute, _rows.DELETE_TOLD, (session, id))

    async def read_account(self, name: str) -> Mapping[str, Any]:
        return (await self._reads.run(_read_account, self._database, name))[1]

    async def change_account(self, name: str, edit: Callable[[Account], T]) -> T:
        await self._upgrade()
        return await self._writes.run(_change_account, self._database, name, edit)

    async def _upgrade(self) -> None:
        """Call it before a write that needs the newest format. Reading, signalling and deleting do not."""
        self._require_writable()
        database = self._database
        if database.known_version < FORMAT_VERSION:
            await self._reads.run(lambda: database.version() < FORMAT_VERSION and database.upgrade())

    def _require_writable(self) -> None:
        if self._database.read_only:
            raise StoreError(f"{self._database.name} was opened with read_only=True. Open it without, to change it.")


def _read_account(database: Database, name: str) -> tuple[int, Account]:
    """Its version and its contents."""
    sql = "SELECT version, account FROM hookbus_accounts WHERE id = ?"
    [(version, stored)] = (database.version() >= 2 and database.query(sql, (name,))) or [(0, "{}")]
    try:
        return version, msgspec.json.decode(stored, type=Account)
    except (ValueError, TypeError, RecursionError):
        raise StoreError(
            f"The account {name!r} in {database.name} is damaged. "
            "Restore the store from a backup, or delete its row from hookbus_accounts."
        ) from None


def _change_account(database: Database, name: str, edit: Callable[[Account], T]) -> T:
    """It needs no lock between its read and its write, so a client of PostgreSQL that freezes holds up nobody."""
    unless_changed = (
        f"INSERT INTO hookbus_accounts AS a (id, version, updated, account) VALUES (?, ?, {database.now}, ?)"
        " ON CONFLICT (id) DO UPDATE"
        " SET version = excluded.version, updated = excluded.updated, account = excluded.account"
        " WHERE a.version = excluded.version - 1"
    )
    give_up_at = time.monotonic() + database.timeout
    while time.monotonic() < give_up_at:
        version, account = _read_account(database, name)
        before = msgspec.json.encode(account)
        result = edit(account)
        after = msgspec.json.encode(account)
        if after == before or database.execute(unless_changed, (name, version + 1, after.decode())):
            return result
    raise StoreError(f"Too many processes change the account {name!r} in {database.name}. Raise timeout=.")
