"""A trace as one page that needs nothing else. Its template, style and script are in `page/`."""

from __future__ import annotations

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

from . import _words as words
from ._steps import Bill, Step
from ._terminal import one_line, safe

_LONGEST_TEXT = 20_000
_SHARES = ("model", "question", "tool")  # Where steps overlap, the time goes to the first of these.


def render(session: str, steps: Sequence[Step]) -> str:
    files = resources.files(__package__) / "page"
    style, script, template = ((files / f"trace.{kind}").read_text("utf-8") for kind in ("css", "js", "html"))
    roots = [step for step in steps if step.parent is None]
    bill = sum((Bill(root.usage, root.cost or 0) for root in roots if root.usage), Bill())
    data = {
        "session": one_line(session),
        "tokens": bill.usage.total_tokens,
        "cost": words.dollars(bill.cost),
        "shares": _shares(steps),
        "steps": [_row(step) for step in steps],
    }
    # With no `<` in it, nothing that a model wrote can end the element. The policy would stop a script that did.
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    return Template(template).substitute(policy=policy, style=style, script=script, data=payload)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _row(step: Step) -> dict[str, Any]:
    usage, changed = step.usage, step.proposed is not None
    facts = {
        "Code": step.code,
        "Attempt": step.attempt if step.attempt > 1 else None,
        "Asked by" if step.kind == "question" else "Agent": step.subscriber,
        "Answered by": step.by,
        "Tokens": usage and f"{usage.total_tokens - usage.output_tokens:,} in, {usage.output_tokens:,} out",
        "Cost": None if step.cost is None else words.dollars(step.cost),
        "Call": step.call_id,
    }
    label = {"prompt": "Prompt", "model": "Reply", "tool": "Result"}.get(step.kind, "Reason")
    texts = {"Question": step.reason, "Answer": step.answer, "Proposed input": step.proposed}
    texts |= {"Input as judged" if changed else "Input": step.input or None, label: step.text}
    arguments = ", ".join(f"{key}: {_shown(value, None)[:80]}" for key, value in (step.input or {}).items())
    gist = arguments if step.kind == "tool" else f"asked by {step.subscriber}" if step.kind == "question" else step.text
    return {
        **{name: getattr(step, name) for name in ("id", "parent", "kind", "start", "end", "duration")},
        "name": one_line(step.name),
        "status": one_line(step.status),
        "gist": one_line(" ".join((gist or "")[:400].split()), 120),
        "marks": [[one_line(part or "") for part in mark] for mark in words.marks(step)],
        "facts": {name: one_line(str(value)) for name, value in facts.items() if value is not None},
        "texts": {name: _clipped(_shown(value, 2)) for name, value in texts.items() if value is not None},
    }


def _shown(value: object, indent: int | None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def _clipped(text: str) -> str:
    rest = len(text) - _LONGEST_TEXT
    return safe(text[:_LONGEST_TEXT]) + (f"\n[{rest:,} more characters: see --json]" if rest > 0 else "")


def _shares(steps: Sequence[Step]) -> dict[str, float]:
    """Divide the invocations' time, so that parallel calls and delegates count once."""
    edges = [
        edge
        for step in steps
        if step.kind in _SHARES or step.parent is None
        for edge in ((step.end - step.duration, step.kind, 1), (step.end, step.kind, -1))
    ]
    shares, under_way, last = dict.fromkeys((*_SHARES, "invocation"), 0.0), Counter[str](), 0.0
    for time, kind, change in sorted(edges):
        if owner := next((name for name in shares if under_way[name] > 0), None):
            shares[owner] += time - last
        under_way[kind] += change
        last = time
    return shares
