"""A session as a listing shows it."""

from __future__ import annotations

from contextlib import suppress

from msgspec.structs import asdict, replace

from hookbus import Interrupt, Usage

from .._prices import cost
from ..journal import SessionInfo, Summary, _Spent


class SessionSummary(SessionInfo, frozen=True):
    """A `SessionInfo`, and what its journal adds up to.

    Attributes:
        status: `running`, `crashed`, `paused` or `damaged`. For an idle session it is `new` before any invocation,
            `done` if the latest ended as the model chose, and otherwise the latest's stop reason.
        usage: Of all its model calls.
        interrupts: The questions that wait for an answer.
        problem: Why it could not be read, if it is damaged.
        snippet: The text round the words that `find_sessions` has found.
    """

    status: str = "new"
    usage: Usage = Usage()
    interrupts: tuple[Interrupt, ...] = ()
    problem: str | None = None
    snippet: str | None = None

    @property
    def cost(self) -> float | None:
        """In dollars at list prices, or None if a price is unknown. It is worked out each time that it is read."""
        if self.summary is None:
            return None
        try:
            return sum(map(_price, self.summary.spent.values()), 0.0)
        except (LookupError, ModuleNotFoundError):
            return None


def summarized(info: SessionInfo, summary: Summary, snippet: str | None) -> SessionSummary:
    usage = sum([calls.usage for calls in summary.spent.values()], Usage())
    status = _status(info, summary.outcome)
    listed = SessionSummary(**asdict(info))
    return replace(listed, summary=summary, status=status, usage=usage, interrupts=summary.interrupts, snippet=snippet)


def damaged(info: SessionInfo, problem: str) -> SessionSummary:
    return replace(SessionSummary(**asdict(info)), summary=None, status="damaged", problem=problem)


def _status(info: SessionInfo, outcome: str | None) -> str:
    if info.phase == "running" and not info.leased:
        return "crashed"
    if info.phase != "idle":
        return info.phase
    if outcome in ("end_turn", "stop_sequence"):
        return "done"
    return outcome or "new"


def _price(spent: _Spent) -> float:
    if spent.served_by:
        with suppress(LookupError):  # It may be a gateway's own name for the model.
            return cost(spent.served_by, spent.usage, at=spent.time, calls=spent.calls)
    return cost(spent.model, spent.usage, at=spent.time, calls=spent.calls)
