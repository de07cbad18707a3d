"""A step: what a reader of a trace follows. It is a prompt, a model call, a tool, a delegate or a question."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import msgspec

from hookbus import Decision, Usage

from .. import journal as j
from .._prices import cost

Kind: TypeAlias = Literal["invocation", "import", "prompt", "model", "tool", "question"]
Stage: TypeAlias = Literal["prompt", "request", "call", "tool", "result"]


class Step(msgspec.Struct, omit_defaults=True):
    """`start` and `end` are Unix time. `duration` leaves out the time that a call spent with its subscribers.

    This is the record that `hookbus trace --json` prints, and docs/trace.md explains each field.
    """

    id: int
    parent: int | None
    kind: Kind
    name: str
    start: float
    end: float
    status: str
    duration: float = 0.0
    code: str | None = None
    attempt: int = 1
    call_id: str | None = None
    input: Mapping[str, Any] | None = None
    proposed: Mapping[str, Any] | None = None
    text: str | None = None
    usage: Usage | None = None
    cost: float | Literal["unknown"] | None = None
    decisions: list[Decision] = []
    causes: dict[str, str | None] = {}
    subscriber: str | None = None
    reason: Any = None
    answer: Any = None
    by: str | None = None
    note: str | None = None
    interrupt: str | None = None
    stage: Stage | None = None
    answer_schema: Mapping[str, Any] | None = None
    expires_at: float | None = None
    sender: j.Sender | None = None
    source: str | None = None
    messages: int | None = None
    progress: list[str] = []
    served_by: str | None = None
    tools_added: list[str] = []
    tools_removed: list[str] = []


class Bill(msgspec.Struct, frozen=True):
    """A sum that lacks one price is unknown, and never too low."""

    usage: Usage = Usage()
    cost: float | Literal["unknown"] = 0.0

    @classmethod
    def of(cls, entry: j.Replied | j.Consulted) -> Bill:
        model = entry.model
        if isinstance(entry, j.Replied):
            if entry.usage == Usage() and entry.code:  # Refused before it began.
                return cls()
            model = entry.served_by or model
        try:
            return cls(entry.usage, cost(model, entry.usage, at=entry.time))
        except (LookupError, ModuleNotFoundError):
            return cls(entry.usage, "unknown")

    @classmethod
    def total(cls, steps: Iterable[Step]) -> Bill:
        return sum((cls(step.usage, step.cost or 0) for step in steps if step.usage), cls())

    def __add__(self, other: Bill) -> Bill:
        if isinstance(self.cost, str) or isinstance(other.cost, str):
            return Bill(self.usage + other.usage, "unknown")
        return Bill(self.usage + other.usage, self.cost + other.cost)
