"""A question as the person who must answer it sees it. What an answer applies to is never shortened."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from .._trace import rows, words
from .._trace.steps import TraceStep
from .._trace.words import exact, one_line, shown

_STEPS_OF_CONTEXT = 3
_LONGEST_CONTEXT = 600
_SUBJECTS = {"prompt": "The prompt", "result": "The result", "answer": "The answer"}
_ANSWERED = ("answered", "rejected")


def card(session: str, question: TraceStep, steps: Mapping[Any, TraceStep], *, holds_up: bool) -> dict[str, Any]:
    """`steps` has those of its tree, by id. A question that has expired still `holds_up` its run."""
    subject = steps[question.parent]
    held = question.stage in _SUBJECTS and subject.text
    verdict, *fate = rows.chips(question, ())
    return {
        "id": question.interrupt,
        "session": session,
        "step": subject.id,
        "name": one_line(question.name),
        "about": exact(subject.name),
        "asker": "asked by the tool itself" if question.stage == "tool" else one_line(words.origin(question) or ""),
        "reason": None if question.reason is None else exact(shown(question.reason)),
        "problem": exact(words.problem(question.problem) or ""),
        "causes": rows.causes(subject),
        "fields": [_field(name, value) for name, value in (question.input or {}).items()],
        "held": {"label": _SUBJECTS[question.stage or ""], "text": exact(held)} if held else None,
        "editable": question.stage == "call",
        "takes_note": subject.kind == "tool",
        "context": _context(subject, steps),
        "schema": question.answer_schema or {"type": "boolean"},
        "since": question.start,
        "expires_at": question.expires_at,
        "status": question.status,
        "holds_up": holds_up,
        "answer": one_line(shown(question.answer, None), 200) if question.status in _ANSWERED else None,
        "note": question.note and exact(question.note),
        "verdict": verdict,
        "then": fate if question.status == "rejected" else _consequences(subject, steps),
    }


def _consequences(subject: TraceStep, steps: Mapping[Any, TraceStep]) -> list[dict[str, Any]]:
    """What became of the call, since an approval does not mean that it ran."""
    chips = rows.chips(subject, [step for step in steps.values() if step.parent == subject.id])
    chips = [chip for chip in chips if not chip["echo"] and (chip["tone"] == "blocked" or not chip["who"])]
    if subject.reached and subject.status == "ok":  # Not if a hook supplied its result.
        return [*chips, {"tone": "approved", "label": "ran"}]
    if subject.status == "cancelled":  # Who stopped the run, if anyone did.
        return chips + [chip for chip in rows.chips(steps[subject.parent], ()) if chip["who"]]
    return chips


def _field(name: str, value: object) -> dict[str, Any]:
    # As JSON text, since a browser would round a number past 2**53, and an edit would then change it unseen.
    source = json.dumps(value, ensure_ascii=False, indent=2)
    return {
        "key": name,
        "name": exact(name),
        "shown": exact(shown(value)),
        "json": source,
        "is_text": isinstance(value, str),
    }


def _context(subject: TraceStep, steps: Mapping[Any, TraceStep]) -> list[dict[str, Any]]:
    """What led to the question: the prompt, and the last few things that were said and done."""
    root = max(id for id, step in steps.items() if step.parent is None and id < subject.id)
    earlier = [steps[id] for id in range(root, subject.id)]
    said = [step for step in earlier if step.text and step.kind in ("prompt", "model", "tool")]
    if subject.kind == "answer":  # The card shows it in full already.
        said = [step for step in said if step.text != subject.text]
    told = [
        {"kind": step.kind, "who": one_line(_speaker(step)), **rows.excerpt(step.text or "", _LONGEST_CONTEXT)}
        for step in said[:1] + said[1:][-_STEPS_OF_CONTEXT:]
    ]
    if len(said) > len(told):
        told.insert(1, {"kind": "gap", "text": f"{words.counted(len(said) - len(told), 'step')} left out"})
    return told


def _speaker(step: TraceStep) -> str:
    return step.sender.agent if step.sender else step.agent or step.by or step.name
