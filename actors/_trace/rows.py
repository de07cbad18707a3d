"""Steps as a page draws them. What a page says about a step is decided here, and its script puts it in place."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from . import words
from .steps import TraceStep, total_cost
from .words import one_line, safe, shown

_LONGEST_TEXT = 20_000
_SHARES = ("model", "question", "tool", "invocation")  # Where steps overlap, the time goes to the first of these.
_TEXT_LABELS = {
    "prompt": "Prompt",
    "model": "Reply",
    "tool": "Result",
    "import": "History",
    "answer": "Answer to the caller",
}
# The class that colours a chip, by its label.
_TONES = {
    **dict.fromkeys(("blocked", "stopped", "refused", "withheld"), "blocked"),
    **dict.fromkeys(("failed", "timed out", "invalid input", "outcome unknown", "crashed", "cut short"), "failed"),
    **dict.fromkeys(("rewritten", "supplied"), "rewritten"),
    **dict.fromkeys(("approved", "always approved"), "approved"),
    "held for review": "pending",
    "running": "running",
}


def rows(steps: Sequence[TraceStep], is_whole: Callable[[TraceStep], bool]) -> list[dict[str, Any]]:
    """The long texts of a step are cut unless it `is_whole`."""
    below = defaultdict(list)
    for step in steps:
        below[step.parent].append(step)
    return [_row(step, below[step.id], None if is_whole(step) else _LONGEST_TEXT) for step in steps]


def _row(step: TraceStep, below: Sequence[TraceStep], limit: int | None) -> dict[str, Any]:
    return {
        **{name: getattr(step, name) for name in ("id", "parent", "kind", "start", "end", "duration", "expires_at")},
        "work": _work(step),
        "name": one_line(step.name),
        "status": one_line(step.status),
        "cost": None if step.cost is None else words.dollars(step.cost),
        "gist": _gist(step),
        "chips": chips(step, below),
        "causes": causes(step),
        "facts": {name: one_line(str(value)) for name, value in _facts(step).items() if value is not None},
        "texts": {name: excerpt(shown(value), limit) for name, value in _texts(step).items() if value is not None},
    }


def chips(step: TraceStep, below: Sequence[TraceStep]) -> list[dict[str, Any]]:
    """What became of a step, and who decided so. An `echo` only carries out an answer, which its question tells."""
    refused = {question.subscriber for question in below if question.status == "refused"}
    echoes = [
        words.mark(made)
        for made in step.decisions
        if (made.slot, made.event) == ("input", "ResumedEvent")
        or (made.slot == "cancel" and made.subscriber in refused)
    ]
    state = words.state(step)
    return [
        {
            "tone": "pending" if step.status == "waiting" else _TONES.get(mark.verdict, "other"),
            "label": mark.verdict,
            "who": one_line(mark.who),
            "detail": one_line(mark.detail or ""),
            "echo": mark in echoes,
        }
        for mark in words.marks(step) + ([words.Mark(state, "")] if state else [])
    ]


def causes(step: TraceStep) -> list[dict[str, Any]]:
    return [{"label": one_line(words.cause(step, id)), "step": step.cause_steps.get(id)} for id in step.causes]


def totals(steps: Sequence[TraceStep]) -> dict[str, Any]:
    calls: dict[str, list[TraceStep]] = defaultdict(list)
    for step in steps:
        if step.kind == "model" and step.usage:
            calls[step.served_by or step.name].append(step)
    dearest = sorted(calls.items(), key=lambda named: _dearness(named[1]), reverse=True)
    models = [{"name": one_line(name), "calls": len(own), **_spent(own)} for name, own in dearest]
    return {**_spent([step for step in steps if step.parent is None]), "models": models, "shares": _shares(steps)}


def excerpt(text: str, limit: int | None) -> dict[str, Any]:
    """The start of a text, and how many characters are left out."""
    return {"text": safe(text[:limit].replace("\r\n", "\n")), "rest": len(text) - len(text[:limit])}


def _dearness(calls: Sequence[TraceStep]) -> float:
    return sum(step.cost for step in calls if isinstance(step.cost, float))


def _spent(steps: Sequence[TraceStep]) -> dict[str, Any]:
    tokens = sum(step.usage.total_tokens for step in steps if step.usage)
    return {"tokens": tokens, "cost": words.dollars(total_cost(steps))}


def _gist(step: TraceStep) -> list[str]:
    """In pieces, which the page keeps apart so that right-to-left text cannot reorder those around it."""
    if step.kind == "tool":
        pairs = [(_brief(key), _brief(shown(value, None))) for key, value in list((step.input or {}).items())[:8]]
        return [piece for key, value in pairs for piece in (", ", key, ": ", value)][1:]
    origin = _brief(words.origin(step) or "")
    if step.kind in ("question", "import", "handoff"):
        return [origin]
    return [origin, ": ", _brief(step.text or "")] if origin else [_brief(step.text or "")]


def _brief(text: str) -> str:
    return one_line(" ".join(text[:400].split()), 120)


def _facts(step: TraceStep) -> dict[str, object]:
    usage, sender, is_question = step.usage, step.sender, step.kind == "question"
    return {
        "Code": step.code,
        "Attempt": step.attempt if step.attempt > 1 else None,
        "Asked by" if is_question else "Agent": step.subscriber or step.agent,
        {"question": "Answered by", "invocation": "Ended by"}.get(step.kind, "Author"): step.by,
        "Source": step.source,
        "Told by": sender and sender.agent,
        "From session": sender and sender.session,
        "Served by": step.served_by,
        "Tools changed": words.tool_changes(step),
        "Tokens": usage and f"{usage.total_tokens - usage.output_tokens:,} in, {usage.output_tokens:,} out",
        "Cost": None if step.cost is None else words.dollars(step.cost),
        "Call": step.call_id,
    }


def _texts(step: TraceStep) -> dict[str, object]:
    return {
        "Question": step.reason,
        "Asked again because": words.problem(step.problem),
        "Answer": step.answer,
        "Proposed input": step.proposed,
        "Input" if step.proposed is None else "Input as judged": step.input or None,
        "Progress": "\n".join(step.progress) or None,
        _TEXT_LABELS.get(step.kind, "Reason"): _indented(step.text) if step.kind == "tool" else step.text,
        "What to do": words.advice(step),
        "Note": step.note,
    }


def _indented(result: str | None) -> str | None:
    """Only the spaces of JSON change, so each number keeps its digits."""
    with suppress(ValueError, RecursionError):
        return result and msgspec.json.format(result)
    return result


def _work(step: TraceStep) -> list[tuple[float, float]]:
    return step.work or [(step.end - step.duration, step.end)]


def _shares(steps: Sequence[TraceStep]) -> dict[str, float]:
    """Divide the invocations' time, so that parallel calls and delegates count once."""
    edges = [
        edge for step in steps for start, end in _work(step) for edge in ((start, step.kind, 1), (end, step.kind, -1))
    ]
    shares, under_way, last = dict.fromkeys(_SHARES, 0.0), Counter[str](), 0.0
    for time, kind, change in sorted(edges):
        if owner := next((name for name in shares if under_way[name] > 0), None):
            shares[owner] += time - last
        under_way[kind] += change
        last = time
    return shares
