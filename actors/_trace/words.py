"""How the tree, the page and the tables put steps, decisions and amounts into words."""

from __future__ import annotations

import re
from datetime import datetime
from typing import NamedTuple

from hookbus import Decision

from .steps import Step

# Controls but for tab and newline, the marks that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_VERDICTS = {
    "cancel": "blocked",
    "stop": "stopped",
    "interrupt": "asked",
    "retry": "retried",
    "follow_up": "continued",
}


class Mark(NamedTuple):
    """A decision as a reader wants it: `blocked`, by `who`, with a `detail` such as its code."""

    verdict: str
    who: str
    detail: str | None = None

    def __str__(self) -> str:
        return f"{self.verdict} by {self.who}" + (f" [{self.detail}]" if self.detail else "")


def safe(text: str) -> str:
    """Spell out each character that a terminal would obey. It holds for any piece of a text, so it suits a stream."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int | None = None) -> str:
    """As `safe`, and the text cannot start a line that looks like ours."""
    line = safe(text).replace("\n", r"\n")
    return line if limit is None or len(line) <= limit else f"{line[: limit - 3]}..."


def mark(decision: Decision) -> Mark:
    if decision.slot == "result" and decision.event == "BeforeToolCallEvent":
        return Mark("supplied", decision.subscriber)
    if decision.slot == "shadow":
        return Mark("flagged in shadow", decision.subscriber, f"would have: {decision.code}")
    if decision.slot in _VERDICTS:
        return Mark(_VERDICTS[decision.slot], decision.subscriber, decision.code)
    return Mark("rewritten", decision.by or decision.subscriber, decision.slot)


def marks(step: Step) -> list[Mark]:
    """A question is a step of its own, so the decisions to ask it and to answer it are told there."""
    if step.kind == "question":
        if step.status in ("approved", "refused", "answered"):
            return [Mark(step.status, step.by or "someone")]
        return [Mark("asked", step.subscriber or "", step.status)]
    told = [mark(d) for d in step.decisions if d.slot not in ("interrupt", "answer", "retry_after")]
    if step.kind == "invocation" and step.by:
        verdict = "steered" if "steered" in (step.code, step.status) else "stopped"
        told.append(Mark(verdict, step.by))
    return list(dict.fromkeys(told))


def echoes(step: Step) -> set[Mark]:
    """The marks that only carry out an answer, which its question has told already: an edit, or a refusal's cancel."""
    answered = {decision.subscriber for decision in step.decisions if decision.slot == "answer"}
    edits = [d for d in step.decisions if d.slot == "input" and d.event == "ResumedEvent"]
    refusals = [d for d in step.decisions if d.slot == "cancel" and d.subscriber in answered]
    return {mark(decision) for decision in edits + refusals}


def origin(step: Step) -> str | None:
    """Where a question, a history or a prompt came from, such as `4 messages from ticket-7`."""
    if step.kind == "question":
        return f"asked by {'the tool ' if step.stage == 'tool' else ''}{step.subscriber}"
    if step.kind == "import":  # With no count, the journal has not repeated what it holds already.
        parts = [step.messages is not None and counted(step.messages, "message"), step.source and f"from {step.source}"]
        return " ".join(part for part in parts if part) or "a copy of its caller's"
    if step.sender:
        return f"told by {step.sender.agent} from session {step.sender.session}"
    return f"by {step.by}" if step.kind == "prompt" and step.by else None


def causes(step: Step) -> str | None:
    """The earlier calls that the step's decisions cite, such as `read_email (call_1)`."""
    return ", ".join(f"{tool} ({id})" if tool else id for id, tool in step.causes.items()) or None


def tool_changes(step: Step) -> str | None:
    changes = [f"+{name}" for name in step.tools_added] + [f"-{name}" for name in step.tools_removed]
    return " ".join(changes) or None


def seconds(value: float) -> str:
    if value < 0.00995:
        return f"{value * 1000:.1f} ms"
    if value < 0.9995:
        return f"{value * 1000:.0f} ms"
    if value < 59.95:
        return f"{value:.1f} s"
    minutes, rest = divmod(round(value), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def dollars(value: float | str) -> str:
    if isinstance(value, str):
        return value
    if 0 < value < 0.0001:
        return "<$0.0001"
    return f"${value:,.2f}" if value >= 1 else f"${value:.4f}"


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
