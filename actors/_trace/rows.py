"""Steps as a page draws them. Every text is ready to show, so the page's script only puts it in place."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from . import words
from .steps import Step, total_cost
from .words import one_line, safe

_LONGEST_TEXT = 20_000
_SHARES = ("model", "question", "tool")  # Where steps overlap, the time goes to the first of these.
_TEXT_LABELS = {"prompt": "Prompt", "model": "Reply", "tool": "Result", "import": "History"}


def row(step: Step) -> dict[str, Any]:
    echoes = words.echoes(step)
    return {
        **{name: getattr(step, name) for name in ("id", "parent", "kind", "start", "end", "duration")},
        "name": one_line(step.name),
        "status": one_line(step.status),
        "cost": None if step.cost is None else words.dollars(step.cost),
        "gist": _gist(step),
        "marks": [_mark(mark, counts=mark not in echoes) for mark in words.marks(step)],
        "facts": {name: one_line(str(value)) for name, value in _facts(step).items() if value is not None},
        "texts": {name: _clipped(shown(value)) for name, value in _texts(step).items() if value is not None},
    }


def totals(steps: Sequence[Step]) -> dict[str, Any]:
    calls: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        if step.kind == "model" and step.usage:
            calls[step.served_by or step.name].append(step)
    models = [{"name": one_line(name), "calls": len(own), **_spent(own)} for name, own in calls.items()]
    return {**_spent([step for step in steps if step.parent is None]), "models": models, "shares": _shares(steps)}


def shown(value: object, indent: int | None = 2) -> str:
    """A text as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _spent(steps: Sequence[Step]) -> dict[str, Any]:
    tokens = sum(step.usage.total_tokens for step in steps if step.usage)
    return {"tokens": tokens, "cost": words.dollars(total_cost(steps))}


def _mark(mark: words.Mark, *, counts: bool) -> dict[str, Any]:
    return {"verdict": mark.verdict, "who": one_line(mark.who), "detail": one_line(mark.detail or ""), "counts": counts}


def _gist(step: Step) -> list[str]:
    """In pieces, which the page keeps apart so that right-to-left text cannot reorder those around it."""
    if step.kind == "tool":
        pieces = []
        for key, value in list((step.input or {}).items())[:8]:
            pieces += [", ", _brief(key), ": ", _brief(shown(value, None))]
        return pieces[1:]
    origin = _brief(words.origin(step) or "")
    if step.kind in ("question", "import"):
        return [origin]
    return [origin, ": ", _brief(step.text or "")] if origin else [_brief(step.text or "")]


def _brief(text: str) -> str:
    return one_line(" ".join(text[:400].split()), 120)


def _facts(step: Step) -> dict[str, object]:
    facts: dict[str, object] = {"Code": step.code}
    if step.attempt > 1:
        facts["Attempt"] = step.attempt
    if step.kind == "question":
        facts |= {"Asked by": step.subscriber, "Answered by": step.by}
        facts["Expires"] = None if step.expires_at is None else words.moment(step.expires_at)
    elif step.kind == "invocation":
        facts["Ended by"] = step.by
    else:
        facts |= {"Author": step.by, "Agent": step.subscriber, "Source": step.source}
    if step.sender:
        facts |= {"Told by": step.sender.agent, "From session": step.sender.session}
    facts |= {"Because of": words.causes(step), "Served by": step.served_by, "Tools changed": words.tool_changes(step)}
    if usage := step.usage:
        facts["Tokens"] = f"{usage.total_tokens - usage.output_tokens:,} in, {usage.output_tokens:,} out"
    if step.cost is not None:
        facts["Cost"] = words.dollars(step.cost)
    return {**facts, "Call": step.call_id}


def _texts(step: Step) -> dict[str, object]:
    return {
        "Question": step.reason,
        "Answer": step.answer,
        "Proposed input": step.proposed,
        "Input" if step.proposed is None else "Input as judged": step.input or None,
        "Progress": "\n".join(step.progress) or None,
        _TEXT_LABELS.get(step.kind, "Reason"): step.text,
        "Note": step.note,
    }


def _clipped(text: str) -> str:
    clipped = safe(text[:_LONGEST_TEXT].replace("\r\n", "\n"))
    if len(text) > _LONGEST_TEXT:
        clipped += f"\n[{len(text) - _LONGEST_TEXT:,} more characters: see hookbus trace --json]"
    return clipped


def _shares(steps: Sequence[Step]) -> dict[str, float]:
    """Divide the invocations' time, so that parallel calls and delegates count once."""
    edges = [
        edge
        for step in steps
        if step.kind in _SHARES or (step.kind == "invocation" and step.parent is None)
        for edge in ((step.end - step.duration, step.kind, 1), (step.end, step.kind, -1))
    ]
    shares, under_way, last = dict.fromkeys((*_SHARES, "invocation"), 0.0), Counter[str](), 0.0
    for time, kind, change in sorted(edges):
        if owner := next((name for name in shares if under_way[name] > 0), None):
            shares[owner] += time - last
        under_way[kind] += change
        last = time
    return shares
