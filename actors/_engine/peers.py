"""What a message between peers takes along from the run that told it, and what it leaves behind."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from hookbus import AgentEvent, DeadlockError
from hookbus.lowlevel import on_detach

from .._journal import state as states
from .caller import caller
from .run import Run
from .setup import Setup


class Teller(NamedTuple):
    origin: AgentEvent
    hops: int  # Of the message.


_teller: contextvars.ContextVar[Teller | None] = contextvars.ContextVar("actors.teller", default=None)


@on_detach
def _leave_the_run() -> None:
    if inside := caller.get():
        _teller.set(_teller_of(inside.run))
        caller.set(None)


def _teller_of(run: Run) -> Teller:
    """The run goes on, so its receiver gets copies of the states, and no way to stop it or to count its events."""
    live = run.event(AgentEvent, seq=0)
    origin = replace(
        live,
        state=states.clone(live.state),
        invocation_state=states.clone(live.invocation_state),
        _counter=AgentEvent()._counter,
        _store=None,
        _on_stop=None,
    )
    if sender := run.root.started.sender:
        return Teller(origin, sender.hops + 1)
    return Teller(origin, 1)


@contextmanager
def taking_teller() -> Iterator[Teller | None]:
    """Yield who told the message that the current code handles. Code that the block starts is not told by them."""
    teller = _teller.get()
    token = _teller.set(None)
    try:
        yield teller
    finally:
        _teller.reset(token)


def refuse_cycle(asked: Setup) -> None:
    """An agent that waits for this very code cannot answer it. Only a copy could, which lacks its conversation."""
    if (inside := caller.get()) is None:
        return
    names = [asked.name]
    run: Run | None = inside.run
    while run is not None:
        names.append(run.setup.name)
        if run.setup.bus is asked.bus and run.tree.owner.waits_for_caller():
            cycle = " -> ".join(reversed(names))
            raise DeadlockError(f"These agents would wait for each other: {cycle}. Use tell for one of the steps.")
        run = run.parent
