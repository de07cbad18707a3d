"""A step: what a reader of a trace follows. It is a prompt, a model call, a tool, a question and so on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import msgspec

from hookbus import Decision, Document, Image, Message, Text, ToolResult, Usage

from .. import journal as j
from .._prices import cost

Kind: TypeAlias = Literal["invocation", "import", "prompt", "model", "tool", "question", "handoff", "answer"]
Cost: TypeAlias = float | Literal["unknown"]
Stage: TypeAlias = Literal["prompt", "request", "call", "tool", "result", "answer"]

STAGES: Mapping[type, Stage] = {
    j.HeldPrompt: "prompt",
    j.HeldRequest: "request",
    j.HeldCall: "call",
    j.HeldTool: "tool",
    j.HeldResult: "result",
    j.HeldAnswer: "answer",
}


class TraceStep(msgspec.Struct, omit_defaults=True):
    """`start` and `end` are Unix time. A call's `duration` is the sum of its `work`, which leaves out its subscribers.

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
    work: list[tuple[float, float]] = []
    agent: str | None = None
    code: str | None = None
    attempt: int = 1
    call_id: str | None = None
    reached: Literal["tool", "result"] | None = None
    input: Mapping[str, Any] | None = None
    proposed: Mapping[str, Any] | None = None
    text: str | None = None
    usage: Usage | None = None
    cost: Cost | None = None
    decisions: list[Decision] = []
    causes: dict[str, str | None] = {}
    cause_steps: dict[str, int] = {}
    subscriber: str | None = None
    reason: Any = None
    answer: Any = None
    by: str | None = None
    note: str | None = None
    interrupt: str | None = None
    stage: Stage | None = None
    answer_schema: Mapping[str, Any] | None = None
    expires_at: float | None = None
    problem: str | None = None
    sender: j.Sender | None = None
    source: str | None = None
    messages: int | None = None
    progress: list[str] = []
    served_by: str | None = None
    tools_added: list[str] = []
    tools_removed: list[str] = []


def text_of(value: Message | ToolResult) -> str:
    parts = []
    for block in value.content:
        if isinstance(block, Text):
            parts.append(block.text)
        elif isinstance(block, Image | Document):
            parts.append(f"[{block.media_type}, {len(block.data):,} bytes]")
    is_reply = isinstance(value, Message) and value.role == "assistant"
    return ("" if is_reply else "\n").join(parts)  # Citations split a reply in mid-sentence.


def held_text(held: object) -> str | None:
    """The prompt, result or answer that a question holds up."""
    if isinstance(held, j.HeldPrompt):
        return text_of(held.message)
    if isinstance(held, j.HeldResult):
        return text_of(held.result)
    return held.text if isinstance(held, j.HeldAnswer) else None


def price(call: j.Replied | j.Consulted) -> Cost:
    if getattr(call, "code", None) and not call.usage.total_tokens:  # Refused before it began.
        return 0.0
    for model in filter(None, (getattr(call, "served_by", None), call.model)):  # A gateway may have its own name.
        with suppress(LookupError, ModuleNotFoundError):
            return cost(model, call.usage, at=call.time)
    return "unknown"


def total_cost(steps: Iterable[TraceStep]) -> Cost:
    """A sum that lacks one price is unknown, and never too low."""
    costs = [step.cost or 0.0 for step in steps]
    return "unknown" if "unknown" in costs else sum(map(float, costs), 0.0)
