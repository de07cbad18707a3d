"""The rules of questions and answers, for whoever lets code ask: an event's subscribers, or a tool. No I/O.

- An answer is used once, by the one who asked, for the question of that name about that input.
- An edit makes it another call. Only its editor has seen that one, so every earlier answer is void.
- A no is a no. An answer that nobody reads refuses, unless it is `True` or an edit, and so does an expired question.
"""

from __future__ import annotations

import math
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import takewhile
from typing import Any

import msgspec

from ._loop.core import now
from ._messages import Answer, Interrupt, Reason

__all__ = ["Questions", "Unanswered"]


class Unanswered(BaseException):
    """Leaves the code that asked. It is no `Exception`, so that `except Exception` lets it pass."""


class Questions:
    """One pass of the askers over what has been asked and answered about one subject.

    Args:
        subject: What is asked about. Its `call_id`, `tool_name` and `input`, if it has them, go into each question.
        asked: Every question that it has raised in earlier passes.
        answers: Values or `Answer`s, keyed by those questions' ids, in the order in which they came.
        waiting: The questions that the last pass left open. By default, all that were asked.

    Attributes:
        pending: The questions that this pass leaves open.
    """

    def __init__(
        self,
        subject: object,
        asked: Iterable[Interrupt] = (),
        answers: Mapping[str, Any] | None = None,
        waiting: Iterable[Interrupt] | None = None,
    ) -> None:
        self.pending: tuple[Interrupt, ...] = ()
        self._subject = subject
        self._asked = {question.id: question for question in asked}
        self._given = {id: _as_answer(given) for id, given in (answers or {}).items()}
        self._waiting = tuple(self._asked.values() if waiting is None else waiting)
        self._read: frozenset[str] = frozenset()
        self._expired: Interrupt | None = None
        self._standing: dict[str, Answer] = {}
        editor = None
        for id, answer in self._given.items():
            if answer.input is not None:
                self._standing, editor = {}, id
            self._standing[id] = answer
        if editor is not None:
            self._asked[editor] = msgspec.structs.replace(self._asked[editor], input=self._input())

    def ask(
        self, asker: str, name: str, *, reason: object = None, answer_type: Any = None, expires_in: float | None = None
    ) -> Any:
        """Return the answer to `asker`'s next question of this name, or raise `Unanswered`."""
        check_question(name, expires_in)
        earlier = self._earlier(asker, name)
        for answered in [question.id for question in earlier if question.id in self._standing]:
            self._read |= {answered}
            with suppress(msgspec.ValidationError):  # Then it is asked again.
                return msgspec.convert(self._standing[answered].value, Any if answer_type is None else answer_type)
        unanswered = [question for question in earlier if question.id not in self._given]
        if not unanswered:
            self.pending += (self._new(asker, name, reason, answer_type, expires_in),)
        elif _has_expired(unanswered[-1]):
            self._expired = self._expired or unanswered[-1]
        else:
            self.pending += (unanswered[-1],)
        raise Unanswered

    def refusal(self, *, finished: bool = True) -> tuple[str, Reason] | None:
        """Who had asked, and why the subject is refused, if it is. No answer is unread until the pass is `finished`."""
        if self._expired:
            return _too_late(self._expired)
        if not finished:
            return None
        if expired := self.expired():
            return expired
        for question in self._waiting:
            if self._is_unread_refusal(question):
                message = f"The answer to '{question.name}' was no approval, and nothing asks for it any more."
                return question.subscriber, Reason("answer_unread", message)
        return None

    def expired(self) -> tuple[str, Reason] | None:
        """`refusal`, as far as it is known before anyone asks again."""
        for question in self._waiting:
            if question.id not in self._given and _has_expired(question):
                return _too_late(question)
        return None

    def _is_unread_refusal(self, question: Interrupt) -> bool:
        answer = self._given.get(question.id)
        if answer is None or question.id in self._read or answer.value is True or answer.input is not None:
            return False
        # When the input has changed, its asker puts the question again, and the new answer takes this one's place.
        asked_again = any((new.subscriber, new.name) == (question.subscriber, question.name) for new in self._fresh())
        return not asked_again or (answer.value is False and question.id in self._standing)

    def _fresh(self) -> list[Interrupt]:
        return [question for question in self.pending if question.id not in self._asked]

    def _input(self) -> Mapping[str, Any] | None:
        input = getattr(self._subject, "input", None)
        return input if isinstance(input, Mapping) else None

    def _earlier(self, asker: str, name: str) -> list[Interrupt]:
        """What it has asked under this name since the input last changed, in order, and has yet to read."""
        input = self._input()
        own = [q for q in reversed(self._asked.values()) if (q.subscriber, q.name) == (asker, name)]
        return [q for q in takewhile(lambda q: q.input == input, own) if q.id not in self._read][::-1]

    def _new(self, asker: str, name: str, reason: object, answer_type: Any, expires_in: float | None) -> Interrupt:
        return Interrupt(
            f"{name}-{secrets.token_hex(8)}",
            name,
            asker,
            reason,
            getattr(self._subject, "call_id", None),
            getattr(self._subject, "tool_name", None),
            self._input(),
            None if answer_type is None else msgspec.json.schema(answer_type),
            None if expires_in is None else now() + expires_in,
        )


def check_question(name: object, expires_in: float | None) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError("A question needs a name, as in event.interrupt('delete-approval').")
    if expires_in is not None and not 0 < expires_in < math.inf:
        raise ValueError("expires_in is a number of seconds above 0, or None.")


def _as_answer(given: object) -> Answer:
    return given if isinstance(given, Answer) else Answer(given)


def _has_expired(question: Interrupt) -> bool:
    return question.expires_at is not None and question.expires_at <= now()


def _too_late(question: Interrupt) -> tuple[str, Reason]:
    return question.subscriber, Reason("interrupt_expired", f"Nobody answered '{question.name}' in time.")
