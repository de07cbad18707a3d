"""One process's life: a view of the store that can die at any commit, just before it or just after."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio

from actors.journal import StoreWrapper


class Process(StoreWrapper):
    """Once it is dead it still unwinds, but nothing that it does reaches the store or the books."""

    def __init__(self, store, ledger, random, crash_rate):
        self.dead = False
        self.scope = anyio.CancelScope()
        self.inner, self._ledger, self._random, self._crash_rate = store, ledger, random, crash_rate

    def __repr__(self):
        return f"<{'dead' if self.dead else 'live'} process>"

    def die(self):
        if not self.dead:
            self.dead = True
            self._ledger.crashed()
            self.scope.cancel()

    def _maybe_die(self):
        if self._random.random() < self._crash_rate:
            self.die()

    @asynccontextmanager
    async def lease(self, session, on_signal):
        async def append(expected, entries, phase):
            self._maybe_die()
            if self.dead:
                return
            for entry in entries:
                self._ledger.stored(entry)
            await lease.append(expected, entries, phase)
            self._maybe_die()

        async with self.inner.lease(session, on_signal) as lease:
            yield SimpleNamespace(append=append)
