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
from ..journal import Sender
from .caller import caller
from .run import Run
from .setup import Setup


class Teller(NamedTuple):
    """Where a told message came from. It has no `origin` after a restart, and no `sender` if no run told it."""

    origin: AgentEvent | None = None
    sender: Sender | None = None
    stored_as: str | None = None  # The id of its copy in the store.

    @property
    def hops(self) -> int:
        return self.sender.hops if self.sender else 0


told_by: contextvars.ContextVar[Teller | None] = contextvars.ContextVar("actors.teller", default=None)


@on_detach
def _leave_the_run() -> None:
    if inside := caller.get():
        told_by.set(_teller_of(inside.run))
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
    earlier = run.root.started.sender
    return Teller(origin, Sender(live.agent, live.session_id, live.invocation_id, earlier.hops + 1 if earlier else 1))


@contextmanager
def taking_teller() -> Iterator[Teller]:
    """Yield who told the message that the current code handles. Code that the block starts is not told by them."""
    teller = told_by.get() or Teller()
    token = told_by.set(None)
    try:
        yield teller
    finally:
        told_by.reset(token)


def refuse_cycle(asked: Setup) -> None:
    """An agent that waits for this very code cannot answer it. Only a copy could, which lacks its conversation."""
    if (inside := caller.get()) is None:
        return
    names = [asked.name]
    for run in (inside.run, *inside.run.callers):
        names.append(run.setup.name)
        if run.setup.bus is asked.bus and run.tree.owner.waits_for_caller():
            cycle = " -> ".join(reversed(names))
            raise DeadlockError(f"These agents would wait for each other: {cycle}. Use tell for one of the steps.")
