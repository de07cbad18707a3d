"""Which run the current code is inside of. That is how an agent learns that it is a delegate."""

from __future__ import annotations

import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from hookbus.lowlevel import (
    Waiters,
    checkpoint,
)

from .._journal.call import Call
from .._journal.fold import Frame
from .._threads import carry_into_threads
from .run import Run, Suspend


class Caller:
    """The tool call, or with no `call` the subscriber, that the current code runs inside of."""

    __slots__ = ("call", "changed", "claimed", "delegates", "pausing", "run")

    def __init__(self, run: Run, call: Call | None = None) -> None:
        self.run = run
        self.call = call
        self.delegates: list[anyio.CancelScope] = []  # Of those that are running.
        self.claimed: list[Frame] = []
        self.changed: Waiters | None = None
        self.pausing = False

    @asynccontextmanager
    async def hosting(self) -> AsyncIterator[anyio.CancelScope]:
        """Count a delegate as running, and yield its stop button.

        A pause unwinds the tool, which would cancel the delegate's siblings in mid-call. So it waits for those that
        are running, and keeps others from starting.
        """
        if self.pausing and self.call:
            raise Suspend
        self.delegates.append(scope := anyio.CancelScope())
        try:
            try:
                await checkpoint()  # Siblings that were started together are all counted first.
                yield scope
            finally:
                self.delegates.remove(scope)
                if self.changed:
                    self.changed.wake_all()
        except Suspend:
            await self._wait_for_delegates()
            self.pausing = True
            raise

    async def end_delegates(self) -> None:
        """Those that a tool has left behind in another task end with its call."""
        for delegate in self.delegates:
            delegate.cancel()
        with anyio.CancelScope(shield=True):
            await self._wait_for_delegates()

    async def _wait_for_delegates(self) -> None:
        while self.delegates:
            if self.changed is None:
                self.changed = Waiters()
            await self.changed.wait()


caller: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("actors.caller", default=None)
carry_into_threads(caller)
