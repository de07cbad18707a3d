"""How the tree, the page and the tables put steps, decisions and amounts into words."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from hookbus import Decision

from .steps import Cost, TraceStep

# Controls but for tab and newline, the marks that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN = "\n\t\u200c\u200d\u3000"  # Persian and emoji are written with the joiners, and Japanese with the wide space.
_VERDICTS = {
    "cancel": "blocked",
    "stop": "stopped",
    "interrupt": "asked",
    "retry": "retried",
    "follow_up": "continued",
}
_STATUSES = {"end_turn": "done", "stop_sequence": "done", "unfinished": "running"}
_STATES = {
    "error": "failed",
    "timeout": "timed out",
    "invalid": "invalid input",
    "unknown": "outcome unknown",
    "crashed": "crashed",
    "expired": "expired",
    "unanswered": "not answered",
    "rejected": "not accepted, asked again",
    "withheld": "withheld",
    "sent_back": "sent back",
}
_STATES_OF_CALLS = {  # By its status, and by how far it got.
    ("unfinished", "tool"): "running",
    ("paused", "tool"): "paused",
    ("cancelled", None): "not run",
    ("cancelled", "tool"): "cut short",
    ("cancelled", "result"): "ran, result withheld",
    ("crashed", None): "not run",
    ("crashed", "tool"): "outcome unknown",
}
_STATES_OF_ANSWERS = {"paused": "held for review", "cancelled": "withheld"}
_ADVICE = {
    "authentication": "The API key is missing or wrong. Set a valid one where the agent runs, and try again.",
    "permission": "The API key may not use this model. Check its permissions with the provider.",
    "billing": "The provider's account has no credit, or has met its spend limit. Top it up, and try again.",
    "not_found": "The provider does not know this model. Check its id and the server's address.",
    "invalid_request": "The provider refused the request. The log of the program that ran it says why.",
    "context_overflow": "The conversation is too long for the model. Start a new session, or have the agent trim it.",
    "rate_limited": "The provider is limiting this key's requests. Wait a minute, and try again.",
    **dict.fromkeys(("overloaded", "server_error", "conflict"), "The provider is in trouble. Try again in a while."),
    **dict.fromkeys(
        ("connection", "stalled", "timeout", "incomplete", "bad_reply"),
        "No whole reply came from the provider. Check the network and the server's address, and try again.",
    ),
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


def exact(text: str) -> str:
    """Spell out all that a screen would not show, so that nothing can hide in what is approved."""
    return "".join(char if char.isprintable() or char in _PLAIN else ascii(char)[1:-1] for char in text)


def shown(value: object, indent: int | None = 2) -> str:
    """A text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def mark(decision: Decision) -> Mark:
    if decision.slot == "result" and decision.event == "BeforeToolCallEvent":
        return Mark("supplied", decision.subscriber)
    if decision.slot == "shadow":
        return Mark("flagged in shadow", decision.subscriber, f"would have: {decision.code}")
    if decision.slot == "approved":  # Nobody was asked: an earlier "always" or a handler let it pass.
        return Mark("always approved" if decision.code == "always" else "approved", decision.by or decision.subscriber)
    if decision.slot in _VERDICTS:
        return Mark(_VERDICTS[decision.slot], decision.subscriber, decision.code)
    return Mark("rewritten", decision.by or decision.subscriber, decision.slot)


def marks(step: TraceStep) -> list[Mark]:
    """A question is a step of its own, so the decisions to ask it and to answer it are told there."""
    if step.status in ("approved", "refused", "answered", "rejected"):
        verdict = "answered" if step.status == "rejected" else step.status
        return [Mark(verdict, step.by or "someone", None if step.proposed is None else "with an edit")]
    if step.kind == "question":
        return [Mark("asked", step.subscriber or "")]
    made = [d for d in step.decisions if d.slot not in ("interrupt", "answer", "retry_after")]
    told = list(dict.fromkeys(map(mark, made)))
    if step.kind == "invocation" and step.by:  # The person is named, in place of the method that they used.
        told = [each for each in told if each.who not in ("Agent.cancel", "Agent.invoke")]
        told.append(Mark("steered" if "steered" in (step.code, step.status) else "stopped", step.by))
    return told


def state(step: TraceStep) -> str | None:
    """What became of a step, unless it went as anyone would expect. Every view takes its words from here."""
    by_kind = {"tool": _STATES_OF_CALLS.get((step.status, step.reached)), "answer": _STATES_OF_ANSWERS.get(step.status)}
    return by_kind.get(step.kind) or _STATES.get(step.status)


def status(steps: Iterable[TraceStep]) -> str:
    """A session's status, in the words of `hookbus sessions`."""
    statuses = ["new", *(step.status for step in steps if step.kind == "invocation" and step.parent is None)]
    return _STATUSES.get(statuses[-1], statuses[-1])


def advice(step: TraceStep) -> str | None:
    """What a person can do about an invocation that failed."""
    if step.kind != "invocation" or step.status != "error":
        return None
    return _ADVICE.get(step.code or "", "The log of the program that ran it says more. Mend the cause, and try again.")


def origin(step: TraceStep) -> str | None:
    """Where a question, a history or a prompt came from, such as `4 messages from ticket-7`."""
    if step.kind == "question":
        return f"asked by {'the tool ' if step.stage == 'tool' else ''}{step.subscriber}"
    if step.kind == "import":  # With no count, the journal has not repeated what it holds already.
        parts = [step.messages is not None and counted(step.messages, "message"), step.source and f"from {step.source}"]
        return " ".join(part for part in parts if part) or "a copy of its caller's"
    if step.kind == "handoff":
        return "takes over the conversation"
    if step.sender:
        return f"told by {step.sender.agent} from session {step.sender.session}"
    return f"by {step.by}" if step.kind == "prompt" and step.by else None


def problem(text: str | None) -> str | None:
    """Why an answer did not fit, with the field's name in front, and not as a JSON path behind."""
    return text and re.sub(r"(?s)(.*) - at `\$\.?(.+)`\Z", r"\2: \1", text)


def cause(step: TraceStep, call_id: str) -> str:
    """An earlier call that the step's decisions cite, such as `read_email (call_1)`."""
    return f"{step.causes[call_id]} ({call_id})" if step.causes[call_id] else call_id


def tool_changes(step: TraceStep) -> str | None:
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


def dollars(value: Cost | None) -> str:
    if value is None or value == "unknown":
        return "unknown"
    if 0 < value < 0.0001:
        return "<$0.0001"
    return f"${value:,.2f}" if value >= 1 else f"${value:.4f}"


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
