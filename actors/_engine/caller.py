"""Which run the current code is inside of. That is how an agent learns that it is a delegate."""

from __future__ import annotations

import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from hookbus.lowlevel import Flag, checkpoint, outlast

from .._journal.call import Call
from .._journal.fold import Frame
from .._threads import carry_into_threads
from .run import Run, Suspend


class Caller:
    """The tool call, or with no `call` the subscriber, that the current code runs inside of."""

    call: Call | None = None
    delegates: tuple[tuple[anyio.CancelScope, Flag], ...] = ()  # The stop button and the end of each that is running.
    claimed: tuple[Frame, ...] = ()  # The delegates in the journal that it has found again, or started.
    is_pausing = False  # Its tool or one of its delegates has asked a question.

    def __init__(self, run: Run) -> None:
        self.run = run

    @asynccontextmanager
    async def hosting(self) -> AsyncIterator[anyio.CancelScope]:
        """Count a delegate as running, and yield its stop button.

        A pause unwinds the tool, which would cancel the delegate's siblings in mid-call. So it waits for those that
        are running, and keeps others from starting.
        """
        if self.is_pausing and self.call:
            raise Suspend
        scope, done = delegate = anyio.CancelScope(), Flag()
        self.delegates += (delegate,)
        try:
            try:
                await checkpoint()  # Siblings that were started together are all counted first.
                yield scope
            finally:
                self.delegates = tuple(other for other in self.delegates if other is not delegate)
                done.set()
        except Suspend:
            while self.delegates:
                await self.delegates[0][1].wait()
            self.is_pausing = True
            raise

    async def end_delegates(self) -> None:
        """Those that a tool has left behind in another task end with its call."""
        for scope, _ in self.delegates:
            scope.cancel()
        for _, done in self.delegates:
            await outlast(done)


caller: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("actors.caller", default=None)
carry_into_threads(caller)
