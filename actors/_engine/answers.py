"""The checks before a resume. All come before the first write, so that a refusal changes nothing."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hookbus import Answer, Bus, Interrupt, now
from hookbus.lowlevel import clean, freeze

from .. import journal as j
from .._errors import AnswerError, SessionError
from .._journal.fold import Frame
from .._json_schema import Schema
from .run import deciders

_YES_OR_NO = " Answer True or False. To take another kind of answer, ask with a type: interrupt(..., answer_type=str)."

# A policy's name shows its settings. These parts of it may change during a pause, and it is still the same policy.
_CHANGEABLE = re.compile(
    r"""
      (?P<digest> (?<=lambda\#) \w+ | (?<=\.\.\.\#) \w+ | (?<=prices=) '\#\w+' )  # It stands for numbers too.
    | (?P<text> '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" )  # A number in a text is no setting.
    | (?P<number> (?<![\w\#]) -? \d+ (?:\.\d+)? (?:e[+-]?\d+)? \b )
    """,
    re.VERBOSE,
)


class Accepted(NamedTuple):
    frame: Frame
    question: Interrupt
    answer: Answer


def require_subscribers(frame: Frame, bus: Bus, retired: Iterable[str]) -> dict[str, str]:
    """Refuse a resume that lacks one. Return the new names of the policies whose numbers have changed."""
    present = deciders(bus)
    renamed: dict[str, str] = {}
    new = [name for name in dict.fromkeys(present) if name not in frame.subscribers]
    for old in dict.fromkeys(name for name in frame.subscribers if name not in present and name not in retired):
        if successors := [name for name in new if _without_numbers(name) == _without_numbers(old)]:
            renamed[old] = successors[0]
            new.remove(successors[0])
    missing = sorted(set(Counter(frame.subscribers) - Counter(present)) - {*retired, *renamed})
    if missing:
        fix = "output=, hooks=" if "output" in missing else "hooks="
        raise SessionError(
            f"The run of {frame.started.agent!r} had subscribers that this one lacks: {', '.join(missing)}. "
            f"Give them again with {fix}, or say that they are gone for good: resume(..., retired={missing!r})."
        )
    return renamed


def _without_numbers(name: str) -> tuple[str, str]:
    kind, _, settings = name.partition("(")
    return kind, _CHANGEABLE.sub(lambda part: part["text"] or "_", settings)


def accept(root: Frame, answers: Mapping[str, Any]) -> list[Accepted]:
    """Return the answers that count, in the order in which to record them."""
    pending = {question.id: (frame, hold, question) for frame, hold in root.holds() for question in hold.pending}
    if unknown := [id for id in answers if id not in pending]:
        raise AnswerError(
            f"No question with the id {unknown[0]!r} is waiting; someone may have answered it already. "
            f"Answers are keyed by interrupt.id. Waiting now: {', '.join(pending) or 'none'}."
        )
    accepted = []
    for id, given in answers.items():
        frame, hold, question = pending[id]
        answer = checked(question, given, hold.event if isinstance(hold.event, j.HeldCall) else None)
        if question.expires_at is None or now() < question.expires_at:  # Otherwise its asker finds it expired.
            accepted.append(Accepted(frame, question, answer))
    edited = Counter((one.frame.id, one.question.call_id) for one in accepted if one.answer.input is not None)
    if max(edited.values(), default=0) > 1:
        raise AnswerError("Two answers edit the same call. Send one edit; the other guard will be asked about it.")
    return sorted(accepted, key=lambda one: one.answer.input is not None)  # An edit voids the answers before it.


def checked(question: Interrupt, given: object, call: j.HeldCall | None) -> Answer:
    """Return `given` as an answer that can be saved. `call` is what the question is about, if that has yet to run."""
    answer = given if isinstance(given, Answer) else Answer(given)
    label, note = f"The answer to {question.id!r}", _checked_note(question, answer.note)
    # False refuses any question. The question may come from another process, so its type is known only by its schema.
    schema = None if answer.value is False else question.answer_schema
    fix = _YES_OR_NO if schema == {"type": "boolean"} else ""
    value = _conforming(answer.value, Schema(schema, formats=True) if schema else None, label, fix)
    if answer.input is None:
        return Answer(value, None, note)
    if call is None:
        raise AnswerError(f"{question.id!r} is not about a call that has yet to run, so its answer takes no input=.")
    edit = _conforming(answer.input, Schema({"type": "object", **call.schema}), f"The input for {question.id!r}")
    if edit == call.input:
        return Answer(value, None, note)
    if value is not True:
        raise AnswerError(
            "An edit approves the call, so it goes only with True: Answer(True, input=...). "
            f"To refuse {question.id!r}, answer False with no input=."
        )
    return Answer(value, edit, note)


def _checked_note(question: Interrupt, note: object) -> str | None:
    if not isinstance(note, str | None):
        raise AnswerError(f"The note in the answer to {question.id!r} takes a text, not {type(note).__name__}.")
    if note is None or not note.strip():
        return None
    if question.call_id is None:
        raise AnswerError(f"{question.id!r} is not about a call, so there is no result to put a note with. Omit note=.")
    return clean(note)


def _conforming(value: object, schema: Schema | None, label: str, fix: str = "") -> Any:
    try:
        plain = freeze(value)
    except ValueError as error:
        raise AnswerError(f"{label} cannot be saved. {error}") from None
    if schema and (problem := schema.problem(plain)):
        refusal = AnswerError(f"{label} is wrong at {problem.path}: {problem.message}. It is still waiting.{fix}")
        refusal.problem = problem
        raise refusal
    return plain
