"""Leases in the tables, and the thread that keeps them alive even while an event loop is blocked.

- A lease is the `owner` on a session's row, new for each lease. Every write names it, so a past owner's matches no row.
- A lease that has lapsed still holds until someone takes it.
- Every statement can be sent twice to the same effect, because its reply may be lost.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import msgspec

from hookbus import Reason
from hookbus.lowlevel import GRACE, defer_ctrl_c, threadsafe_caller

from .._errors import LeaseLost, SessionBusy, StoreError
from ..journal import Entry, Lease, Phase
from . import _rows
from ._database import Database, in_batches
from ._jobs import Job, JobQueue

_log = logging.getLogger("hookbus")

_POLL = 0.25  # Seconds that a signal may wait.
_RELEASE = 1.0  # Seconds that a caller who is cancelled waits to give its lease back. The job goes on without it.


def busy(session: str, lease_time: float) -> SessionBusy:
    return SessionBusy(
        f"The session {session!r} is in use by another agent. Wait for it, or cancel() it. "
        f"If its process has died, the session is free within the lease time ({lease_time:g} s here)."
    )


class Leases:
    """Those that one store holds in this process. Its thread ends when it wakes to find none."""

    def __init__(self, database: Database, writes: JobQueue, lease_time: float) -> None:
        self.database, self.writes, self.lease_time = database, writes, lease_time
        self.pid = os.getpid()
        self._lock = threading.Lock()
        self._held: set[_Lease] = set()
        self._beating = False

    @asynccontextmanager
    @defer_ctrl_c  # A Ctrl-C must leave neither the lock nor the lease held.
    async def hold(self, session: str, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        lease = _Lease(self, session, on_signal)
        taking = self.writes.submit(lease.take)
        taking.add_done_callback(lambda _: self._keep(lease, taking))  # In its thread: the loop may be blocked by then.
        try:
            if not await taking.outcome():
                raise busy(session, self.lease_time)
            yield lease
        finally:
            lease.active = False
            with suppress(StoreError):  # One that cannot be given back lapses. The error that matters is the commit's.
                if self.pid == os.getpid() and not taking.cancel() and await taking.finish(_RELEASE):
                    await self.writes.submit(lease.release).finish(_RELEASE)

    def _keep(self, lease: _Lease, taking: Job[bool]) -> None:
        """Only once its transaction is committed. Before that, the heartbeat would find the lease missing."""
        if taking.cancelled() or taking.exception() or not taking.result():
            return
        if not lease.active:  # Its caller has stopped waiting for it.
            self.writes.submit(lease.release)
        with self._lock:
            self._held.add(lease)
            if not self._beating:
                threading.Thread(target=self._run, name="hookbus leases", daemon=True).start()
                self._beating = True

    def _next_beat(self) -> list[_Lease]:
        time.sleep(min(_POLL, self.lease_time / 4))
        with self._lock:
            self._held = {lease for lease in self._held if lease.active}
            self._beating = bool(self._held)
            return list(self._held)

    def _run(self) -> None:
        renewed, failing = time.monotonic(), False
        while leases := self._next_beat():
            began = time.monotonic()
            renew = began - renewed >= self.lease_time / 4
            try:
                self._beat(leases, renew)
                renewed, failing = began if renew else renewed, False
            except StoreError as error:
                if not failing:
                    _log.warning("Leases cannot be renewed, and may pass to other owners. %s", error)
                failing = True

    def _beat(self, leases: list[_Lease], renew: bool) -> None:
        database = self.database
        signals: dict[str, str | None] = {}
        for marks, batch in in_batches(leases):
            mine = f"WHERE id {marks} AND owner {marks}"
            keys = [lease.session for lease in batch] + [lease.owner for lease in batch]
            if renew:
                database.execute(f"UPDATE hookbus_sessions SET renewed = {database.now} {mine}", keys)
            signals.update(database.query(f"SELECT owner, signal FROM hookbus_sessions {mine}", keys))
        for lease in leases:
            if lease.owner not in signals:
                lease.tell(Reason("lease_lost", f"Another owner has taken over the session {lease.session!r}."))
            elif signal := signals[lease.owner]:
                lease.tell(msgspec.json.decode(signal, type=Reason))


class _Lease:
    """All but `append` runs in the store's threads."""

    def __init__(self, leases: Leases, session: str, on_signal: Callable[[Reason], None]) -> None:
        self.session, self.owner = session, os.urandom(12).hex()
        self.active = True
        self._leases, self._database = leases, leases.database
        self._on_signal, self._call_soon = on_signal, threadsafe_caller()
        self._told: Reason | None = None

    def take(self) -> bool:
        database = self._database
        sql = (
            f"INSERT INTO hookbus_sessions AS s (id, owner, lease_time, renewed) VALUES (?, ?, ?, {database.now})"
            " ON CONFLICT (id) DO UPDATE"
            " SET owner = excluded.owner, lease_time = excluded.lease_time, renewed = excluded.renewed, signal = NULL"
            f" WHERE NOT {database.leased} OR s.owner = excluded.owner"
        )
        return bool(database.execute(sql, (self.session, self.owner, self._leases.lease_time)))

    def release(self) -> None:
        mine, keys = "WHERE id = ? AND owner = ?", (self.session, self.owner)
        if not self._database.execute(f"UPDATE hookbus_sessions SET owner = NULL {mine} AND entries > 0", keys):
            self._database.execute(f"DELETE FROM hookbus_sessions {mine} AND entries = 0", keys)

    def tell(self, reason: Reason) -> None:
        if reason != self._told:
            self._told = reason
            self._call_soon(lambda: self._on_signal(reason) if self.active else None)

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        began = time.time()
        if entries:
            await self._as_owner(_rows.append, expected, entries, phase)
        # A tool may start on the strength of this commit. If the process was frozen since, ask again.
        if not entries or time.time() - began >= self._leases.lease_time:
            await self._as_owner(_renew, expected + len(entries))

    async def _as_owner(self, write: Callable[..., bool], *arguments: object) -> None:
        if self._leases.pid != os.getpid():
            raise LeaseLost(f"The lease on the session {self.session!r} stays with the process that forked this one.")
        job = self._leases.writes.submit(write, self._database, self.session, self.owner, *arguments)
        if not await job.finish(GRACE):
            raise LeaseLost(f"The session {self.session!r} was changed or deleted by another owner. Open it anew.")


def _renew(database: Database, session: str, owner: str, expected: int) -> bool:
    sql = f"UPDATE hookbus_sessions SET renewed = {database.now} WHERE id = ? AND owner = ? AND entries = ?"
    return bool(database.execute(sql, (session, owner, expected)))
