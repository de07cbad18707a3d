"""A question as the person who must answer it sees it. What an answer applies to is never shortened."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._trace import rows as _rows
from .._trace import words
from .._trace.steps import Step
from .._trace.words import one_line

_STEPS_OF_CONTEXT = 3
_LONGEST_CONTEXT = 600
_SUBJECTS = {"prompt": "The prompt", "result": "The result"}
_JOINERS = "\u200c\u200d"  # Persian and emoji are written with them.


def card(session: str, question: Step, tree: Sequence[Step]) -> dict[str, Any]:
    """`tree` holds the steps of the question's root invocation."""
    subject = next(step for step in tree if step.id == question.parent)
    held = None
    if question.stage in _SUBJECTS and subject.text:
        held = {"label": _SUBJECTS[question.stage], "text": _exact(subject.text)}
    return {
        "id": question.interrupt,
        "session": session,
        "name": one_line(question.name),
        "about": _exact(subject.name),
        "asker": "asked by the tool itself" if question.stage == "tool" else one_line(words.origin(question) or ""),
        "reason": None if question.reason is None else _exact(_rows.shown(question.reason)),
        "fields": [_field(name, value) for name, value in (question.input or {}).items()],
        "held": held,
        "editable": question.stage == "call",
        "context": _context(subject, tree),
        "form": _form(question.answer_schema),
        "since": question.start,
        "expires_at": question.expires_at,
        "status": question.status,
        "by": question.by and one_line(question.by),
        "answer": None if question.answer is None else one_line(_rows.shown(question.answer, None), 200),
        "edited": question.proposed is not None,
        "note": question.note and _exact(question.note),
    }


def _exact(text: str) -> str:
    """Spell out what a screen would not show, so that nothing can hide in what is approved."""
    if text.isprintable():
        return text
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable() or character in "\n\t" + _JOINERS:
        return character
    return ascii(character)[1:-1]


def _field(name: str, value: object) -> dict[str, Any]:
    # As JSON text, since a browser would round a number past 2**53, and an edit would then change it unseen.
    source = json.dumps(value, ensure_ascii=False, indent=2)
    shown = _exact(_rows.shown(value))
    return {"key": name, "name": _exact(name), "shown": shown, "json": source, "is_text": isinstance(value, str)}


def _context(subject: Step, tree: Sequence[Step]) -> list[dict[str, Any]]:
    """What led to the question: the prompt, and the last few things that were said and done."""
    earlier = [step for step in tree if step.id < subject.id and step.text and step.kind in ("prompt", "model", "tool")]
    earlier.sort(key=lambda step: step.id)
    told = earlier[:1] + earlier[1:][-_STEPS_OF_CONTEXT:]
    return [{"kind": step.kind, "who": one_line(_speaker(step, tree)), "text": _excerpt(step)} for step in told]


def _speaker(step: Step, tree: Sequence[Step]) -> str:
    if step.kind == "model":
        return next(above.name for above in tree if above.id == step.parent)
    if step.sender:
        return step.sender.agent
    return step.by or step.name


def _excerpt(step: Step) -> str:
    text = step.text or ""
    if len(text) > _LONGEST_CONTEXT:
        text = text[:_LONGEST_CONTEXT] + "…"
    return _exact(text)


def _form(schema: Mapping[str, Any] | None) -> dict[str, Any]:
    """The controls that can give an answer of this type: yes and no, a button for each choice, text, or JSON."""
    form: dict[str, Any] = {"yes_no": not schema, "choices": [], "text": not schema, "schema": None}
    for option in _options(schema, schema) if schema else ():
        if "enum" in option:
            form["choices"] += [_field("", value) for value in option["enum"]]
        elif option.get("type") == "boolean":
            form["yes_no"] = True
        elif option.get("type") == "string":
            form["text"] = True
        elif option.get("type") != "null":
            form["schema"] = json.dumps(schema, ensure_ascii=False)
    return form


def _options(schema: Mapping[str, Any], root: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if "anyOf" in schema:
        for each in schema["anyOf"]:
            yield from _options(each, root)
    else:  # An `Enum` is written as a reference.
        yield root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)
