"""What the workers of `benchmarks.failover` run: look an order up, charge for it once approved, and ship it.

Each effect is a line in a file, the ledger, so that the count does not depend on the store under test.

A session whose id ends in `-bait` stops at a gate until its wave's fault has struck. A worker holds its baits by turns
inside `charge`, whose effect is then done and not on record, and in the model call that is about to ask for `ship`.

A worker that takes a bait over from the frozen one waits before its first write. The journal is then just as the frozen
one left it, so nothing but the lease keeps that one's writes out when it wakes.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from actors import Agent, tool
from actors.journal import Lease, Store
from actors.model import ModelReply, ModelRequest
from actors.stores import PostgresStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Reason, guard

FOLDER = Path(os.environ["FAILOVER_FOLDER"])

_SCRIPT = (call("look_up"), call("charge"), call("ship"), "Shipped.")
_gates: dict[str, Iterator[str]] = defaultdict(lambda: itertools.cycle(("tool", "model")))


def _note(what: str, session: str) -> None:
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"{what} {session} {os.getpid()}\n")


class _GatedStore(PostgresStore):
    @asynccontextmanager
    async def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        def unless_bait(reason: Reason) -> None:
            if not session.endswith("-bait"):  # Told that its lease is lost, a woken worker might not try to write.
                on_signal(reason)

        async with super().lease(session, unless_bait) as lease:
            if (gate := FOLDER / f"wait-{session}").exists():
                _note("took-over", session)
            while gate.exists():
                await anyio.sleep(0.05)
            try:
                yield lease
            finally:
                _note("let-go", session)


store = _GatedStore(os.environ["FAILOVER_STORE"], lease_time=float(os.environ["FAILOVER_LEASE"]))


@guard(tools="charge")
def approve(event: BeforeToolCallEvent) -> None:
    if not event.interrupt("approval", answer_type=bool):
        event.cancel = "Refused."


def build(*, store: Store, session: str) -> Agent:
    wave, gate = session.partition("-")[0], None

    async def stop_at(place: str) -> None:
        if gate == place and not (struck := FOLDER / wave).exists():
            _note(f"held-in-{place}", session)
            try:
                while not struck.exists():
                    await anyio.sleep(0.05)
            finally:
                _note("released", session)

    class Clerk(ScriptedModel):
        async def respond(self, request: ModelRequest) -> ModelReply:
            await stop_at("model")
            return await super().respond(request)

    @tool(idempotent=True)
    async def look_up() -> str:
        return "1 lamp, 40 euros"

    @tool
    async def charge() -> int:
        nonlocal gate
        _note("charge", session)
        gate = next(_gates[wave]) if session.endswith("-bait") else None
        await stop_at("tool")
        return os.getpid()

    @tool
    async def ship() -> int:
        _note("ship", session)
        return os.getpid()

    model = Clerk(lambda request: _SCRIPT[len(request.messages) // 2])
    return Agent(model, tools=[look_up, charge, ship], hooks=[approve], store=store, session=session)
