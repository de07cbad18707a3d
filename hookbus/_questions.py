"""The rules of questions and answers, for whoever lets code ask: an event's subscribers, or a tool. No I/O.

- An answer is used once, by the one who asked, for the question of that name about that input.
- An edit makes it another call. Only its editor has seen that one, so every earlier answer is void.
- A no is a no. False refuses, whatever the asker makes of it. So does an expired question, and an answer other than
  True that nobody reads.
"""

from __future__ import annotations

import math
import secrets
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from typing import Any

import msgspec

from ._loop.core import now
from ._messages import Answer, Interrupt, Reason, to_json

Reread = Callable[[Any, Any], Any]


class Unanswered(BaseException):
    """Leaves the code that asked. It is no `Exception`, so that `except Exception` lets it pass."""


class Questions:
    """One pass of the askers over what has been asked and answered about one subject.

    Args:
        subject: What is asked about. Its `call_id`, `tool_name` and `input`, if it has them, go into each question.
        asked: Every question that it has raised in earlier passes.
        answers: Values or `Answer`s, keyed by those questions' ids, in the order in which they came. The last edit
            among them is the input that the subject has now.
        waiting: The questions that the last pass left open. By default, all that were asked.
        reread: Gets an answer that msgspec or Pydantic has refused, and its type. It returns the value or raises
            `ValueError`. To those libraries 7.0 is no integer, though the question's schema takes it.

    Attributes:
        pending: The questions that this pass leaves open.
        askers: The names of those who have asked in earlier passes.
        is_newly_edited: Whether an answer has edited the input since the last pass.
    """

    def __init__(
        self,
        subject: object,
        asked: Iterable[Interrupt] = (),
        answers: Mapping[str, Any] | None = None,
        waiting: Iterable[Interrupt] | None = None,
        reread: Reread | None = None,
    ) -> None:
        self.subject, self._reread = subject, reread
        self.pending: tuple[Interrupt, ...] = ()
        self._asked = {question.id: question for question in asked}
        self._given = {id: a if isinstance(a, Answer) else Answer(a) for id, a in (answers or {}).items()}
        self._waiting = tuple(self._asked.values() if waiting is None else waiting)
        self._read: frozenset[str] = frozenset()
        self._standing: dict[str, Answer] = {}
        editor = None
        for id, answer in self._given.items():
            if answer.input is not None:
                self._standing, editor = {}, id
            self._standing[id] = answer
        if editor is not None:
            self._asked[editor] = msgspec.structs.replace(self._asked[editor], input=self._input())
        self.askers = {question.subscriber for question in self._asked.values()}
        self.is_newly_edited = any(question.id == editor for question in self._waiting)

    def ask(
        self, asker: str, name: str, *, reason: object = None, answer_type: Any = None, expires_in: float | None = None
    ) -> Any:
        """Return the answer to `asker`'s next question of this name, or raise `Unanswered`."""
        if not isinstance(name, str) or not name:
            raise TypeError("A question needs a name, as in event.interrupt('delete-approval').")
        if expires_in is not None and not 0 < expires_in < math.inf:
            raise ValueError("expires_in is a number of seconds above 0, or None.")
        answer_type = bool if answer_type is None else answer_type
        earlier, problem = self._earlier(asker, name), None
        for id in [question.id for question in earlier if question.id in self._standing]:
            self._read |= {id}
            try:
                return _convert(self._standing[id].value, answer_type, self._reread)
            except ValueError as error:  # Then it is asked again, unless the answer was False.
                problem = str(error)
        unanswered = [question for question in earlier if question.id not in self._given]
        question = Interrupt(
            id=f"{name}-{secrets.token_hex(8)}",
            name=name,
            subscriber=asker,
            reason=reason,
            call_id=getattr(self.subject, "call_id", None),
            tool_name=getattr(self.subject, "tool_name", None),
            input=self._input(),
            answer_schema=_schema(answer_type),
            expires_at=None if expires_in is None else now() + expires_in,
            problem=problem,
        )
        self.pending += (unanswered[-1] if unanswered else question,)
        raise Unanswered

    def join(self, asker: str) -> None:
        """If another of this name has asked in this pass, wait for its answer too, or have `ask` read that again."""
        if any(question.subscriber == asker for question in self.pending):
            raise Unanswered
        self._read -= {id for id, question in self._asked.items() if question.subscriber == asker}

    def refusal(self, *, finished: bool = True) -> tuple[str, Reason] | None:
        """Who had asked, and why the subject is refused, if it is. No answer is unread until the pass is `finished`."""
        for question in self._waiting if finished else ():
            if self._is_unread_refusal(question):
                message = f"The answer to '{question.name}' was no approval, and nothing asks for it any more."
                return question.subscriber, Reason("answer_unread", message)
        for question in self._asked.values():
            if question.id in self._given and self._given[question.id].value is False:
                return question.subscriber, Reason("answer_refused", f"The answer to '{question.name}' was no.")
        return self.expired()

    def expired(self) -> tuple[str, Reason] | None:
        """`refusal`, if a question has gone unanswered for too long."""
        for question in (*self._waiting, *self.pending):
            if question.id not in self._given and (question.expires_at or math.inf) <= now():
                return question.subscriber, Reason("interrupt_expired", f"Nobody answered '{question.name}' in time.")
        return None

    def fresh(self) -> list[Interrupt]:
        """The pending questions that this pass is the first to ask."""
        return [question for question in self.pending if question.id not in self._asked]

    def _is_unread_refusal(self, question: Interrupt) -> bool:
        answer = self._given.get(question.id)
        if answer is None or question.id in self._read or answer.value is True:
            return False
        # When the input has changed, its asker puts the question again, and the new answer takes this one's place.
        return not any((new.subscriber, new.name) == (question.subscriber, question.name) for new in self.fresh())

    def _input(self) -> Mapping[str, Any] | None:
        input = getattr(self.subject, "input", None)
        return input if isinstance(input, Mapping) else None

    def _earlier(self, asker: str, name: str) -> list[Interrupt]:
        """What it has asked under this name since the input last changed, in order, and has yet to read."""
        input = self._input()
        own = [q for q in reversed(self._asked.values()) if (q.subscriber, q.name) == (asker, name)]
        return [q for q in takewhile(lambda q: q.input == input, own) if q.id not in self._read][::-1]


def _schema(answer_type: Any) -> Mapping[str, Any]:
    if _is_pydantic(answer_type):
        return sys.modules["pydantic"].TypeAdapter(answer_type).json_schema()  # type: ignore[no-any-return]
    return msgspec.json.schema(answer_type)


def _convert(value: object, answer_type: Any, reread: Reread | None) -> Any:
    try:
        if _is_pydantic(answer_type):
            return sys.modules["pydantic"].TypeAdapter(answer_type).validate_json(to_json(value))
        return msgspec.convert(value, answer_type)
    except ValueError:
        if reread is None:
            raise
        return reread(value, answer_type)


def _is_pydantic(hint: Any) -> bool:
    """Whether a model or a limit of Pydantic's is in it. msgspec would refuse the one and ignore the other."""
    if hasattr(hint, "__pydantic_validator__") or type(hint).__module__.startswith(("pydantic", "annotated_types")):
        return "pydantic" in sys.modules
    return any(map(_is_pydantic, typing.get_args(hint)))
