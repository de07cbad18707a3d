"""How the tree, the page and the tables put steps, decisions and amounts into words."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from hookbus import Decision

from ._steps import Step

_VERDICTS = {"cancel": "blocked", "stop": "stopped", "interrupt": "asked", "retry": "retried", "follow_up": "continued"}


class Mark(NamedTuple):
    """A decision as a reader wants it: `blocked`, by `who`, with a `detail` such as its code."""

    verdict: str
    who: str
    detail: str | None = None

    def __str__(self) -> str:
        return f"{self.verdict} by {self.who}" + (f" [{self.detail}]" if self.detail else "")


def mark(decision: Decision) -> Mark:
    if decision.slot == "result" and decision.event == "BeforeToolCallEvent":
        return Mark("supplied", decision.subscriber)
    if decision.slot in _VERDICTS:
        return Mark(_VERDICTS[decision.slot], decision.subscriber, decision.code)
    return Mark("rewritten", decision.by or decision.subscriber, decision.slot)


def marks(step: Step) -> list[Mark]:
    """A question is a step of its own, so the decisions to ask it and to answer it are told there."""
    if step.kind != "question":
        told = [mark(d) for d in step.decisions if d.slot not in ("interrupt", "answer", "retry_after")]
        return list(dict.fromkeys(told))
    if step.status in ("approved", "refused", "answered"):
        return [Mark(step.status, step.by or "someone")]
    return [Mark("asked", step.subscriber or "", step.status)]


def seconds(value: float) -> str:
    if value < 0.9995:
        return f"{value * 1000:.1f} ms" if value < 0.00995 else f"{value * 1000:.0f} ms"
    if value < 59.95:
        return f"{value:.1f} s"
    minutes, rest = divmod(round(value), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def dollars(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return "<$0.0001" if 0 < value < 0.0001 else f"${value:,.2f}" if value >= 1 else f"${value:.4f}"


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
