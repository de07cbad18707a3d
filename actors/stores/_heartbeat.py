"""Renews a store's leases and fetches their signals, from a thread, so that a blocked event loop loses none."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

import msgspec

from hookbus import Reason
from hookbus.lowlevel import defer_ctrl_c, threadsafe_caller

from .._errors import StoreError
from ._database import Database, one_of

_log = logging.getLogger("hookbus")

_POLL = 0.25  # Seconds that a signal may wait.
_BATCH = 256  # Two parameters each, and older SQLite takes 999.


class Hold:
    """One lease, in the process that holds it."""

    def __init__(self, session: str, owner: str, on_signal: Callable[[Reason], None]) -> None:
        self.session, self.owner = session, owner
        self.active = True
        self._on_signal = on_signal
        self._call_soon = threadsafe_caller()
        self._told: Reason | None = None

    def tell(self, reason: Reason) -> None:
        if reason != self._told:
            self._told = reason
            self._call_soon(lambda: self._deliver(reason))

    def _deliver(self, reason: Reason) -> None:
        if self.active:
            self._on_signal(reason)


class Heartbeat:
    """Its thread ends when it wakes to find no lease, so a service's requests do not start one each."""

    def __init__(self, database: Database, lease_time: float) -> None:
        self._database = database
        self._interval = lease_time / 4
        self._lock = threading.Lock()
        self._holds: set[Hold] = set()
        self._thread: threading.Thread | None = None

    def keep(self, hold: Hold) -> None:
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="hookbus leases", daemon=True)
                self._thread.start()
            self._holds.add(hold)

    @defer_ctrl_c  # A Ctrl-C must not leave the lock held.
    def drop(self, hold: Hold) -> bool:
        """Return whether it was being kept."""
        hold.active = False
        with self._lock:
            kept = hold in self._holds
            self._holds.discard(hold)
        return kept

    def _next_holds(self) -> list[Hold]:
        time.sleep(min(_POLL, self._interval))
        with self._lock:
            if not self._holds:
                self._thread = None
            return list(self._holds)

    def _run(self) -> None:
        renewed, failing = time.monotonic(), False
        while holds := self._next_holds():
            began = time.monotonic()
            renew = began - renewed >= self._interval
            try:
                for start in range(0, len(holds), _BATCH):
                    self._beat(holds[start : start + _BATCH], renew)
            except StoreError as error:
                if not failing:
                    _log.warning("Leases cannot be renewed, and may pass to other owners. %s", error)
                failing = True
            else:
                failing = False
                if renew:
                    renewed = began

    def _beat(self, holds: list[Hold], renew: bool) -> None:
        database = self._database
        in_sessions, sessions = one_of([hold.session for hold in holds])
        in_owners, owners = one_of([hold.owner for hold in holds])
        mine, keys = f"WHERE id {in_sessions} AND owner {in_owners}", sessions + owners
        if renew:
            database.execute(f"UPDATE hookbus_sessions SET renewed = {database.now} {mine}", keys)
        signals = dict(database.query(f"SELECT owner, signal FROM hookbus_sessions {mine}", keys))
        for hold in holds:
            if hold.owner not in signals:
                hold.tell(Reason("lease_lost", f"Another owner has taken over the session {hold.session!r}."))
            elif signal := signals[hold.owner]:
                hold.tell(msgspec.json.decode(signal, type=Reason))
