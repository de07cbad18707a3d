"""`Approval`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, TypeAlias

import anyio

from hookbus import AfterToolCallEvent, BeforeToolCallEvent, Decision, Reason, Subscriber, guard, observer
from hookbus.lowlevel import cancel_once, list_decision, run_in_thread, value_of

from . import _options as check
from ._policy import LATE, Policy, Subscribers, call_key, digest, judges, name_taken, owners, peek

_Verdict: TypeAlias = bool | Literal["always"] | None


class Approval(Policy):
    """Pauses before a call, until its question is answered with True or False.

    Args:
        tools: The names or globs to ask about. By default, all.
        when: Ask only if this is true of the event, as in `lambda event: event.input["amount"] > 100`.
        expires_in: The seconds after which a call with no answer is refused.
        handler: Answers in place, with True or False; None leaves it to a pause. A sync one runs in a thread.
        remember: Take the answer "always" too, after which that tool is not asked about again in this session.
    """

    def __init__(
        self,
        tools: check.Globs | None = None,
        *,
        when: Callable[[BeforeToolCallEvent], object] | None = None,
        expires_in: float | None = None,
        handler: Callable[[BeforeToolCallEvent], Awaitable[_Verdict] | _Verdict] | None = None,
        remember: bool = False,
        name: str | None = None,
    ) -> None:
        self._tools = None if tools is None else check.globs("tools", tools)
        self._when = check.function("when", when)
        self._expires_in = None if expires_in is None else check.amount("expires_in", expires_in, "seconds")
        self._handler = check.function("handler", handler, sync=False)
        self._remember = check.flag("remember", remember)
        super().__init__(name, self._tools, when=when, expires_in=self._expires_in, handler=handler, remember=remember)

    def __iter__(self) -> Subscribers:
        # Late, so that a handler is not asked about a call that another guard refuses.
        ask = self._ask_handler if self._handler else self._ask
        options: dict[str, Any] = {"_check": self._check, "_shares_questions": True, **check.only(self._tools)}
        yield guard(ask, name=self.name, priority=LATE, timeout=None, **options)
        if self._handler or self._remember:
            yield observer(self._forget, name=self.name)

    def _check(self, specs: object, subscribers: Iterable[Subscriber]) -> None:
        if any(other is not self and other.name == self.name for other in owners(subscribers, Approval)):
            raise name_taken(self, "answers")

    def _applies(self, event: BeforeToolCallEvent) -> bool:
        if event.cancel or (self._when and not self._when(event)):
            return False
        if self._is_waived(event):
            list_decision(event, Decision(self.name, "approved", code="always"))
            return False
        return True

    def _is_waived(self, event: BeforeToolCallEvent) -> bool:
        # A call that has been asked about has an answer of its own to read. A fork copies `state`, but no answer.
        if not self._remember or call_key(event) in peek(event.invocation_state, self.name):
            return False
        return bool(peek(event.state, self.name).get(event.tool_name) == event.session_id)

    def _ask(self, event: BeforeToolCallEvent) -> None:
        if self._applies(event):
            self._decide(event, None)

    async def _ask_handler(self, event: BeforeToolCallEvent) -> None:
        if not self._applies(event):
            return
        # An agent's start does not see the policies of its delegates and handoffs.
        if any(other.name == self.name and other._handler != self._handler for other in judges(event, Approval)):
            raise name_taken(self, "answers")
        # Another guard's pause makes this one judge again, and the handler may be a person.
        answers, key, subject = self._notes(event.invocation_state), call_key(event), digest(event.input)
        if answers.get(key, {}).get("input") != subject:
            with anyio.move_on_after(self._expires_in) as deadline:
                answer = await cancel_once(_answer_of, self._handler, event, self._remember)
                answers[key] = {"input": subject, "answer": answer}
            if deadline.cancelled_caught:
                event.cancel = Reason("interrupt_expired", "Nobody answered 'approval' in time.")
                return
        self._decide(event, answers[key]["answer"])

    def _decide(self, event: BeforeToolCallEvent, answer: _Verdict) -> None:
        if answer is None:
            answer = self._pause(event)
        elif answer:  # A person's answer is in the journal. This is the only record of a handler's.
            list_decision(event, Decision(self.name, "approved", code="handler"))
        if answer == "always":
            self._notes(event.state)[event.tool_name] = event.session_id
        elif not answer:
            event.cancel = Reason("approval_denied", "The reviewer refused this call. Do not try it again.")

    def _pause(self, event: BeforeToolCallEvent) -> _Verdict:
        kind: Any = bool
        if self._remember:
            kind = bool | Literal["always"]
            self._notes(event.invocation_state).setdefault(call_key(event), {})
        question = f"Allow this call to {event.tool_name}?"
        answer: _Verdict = event.interrupt("approval", reason=question, answer_type=kind, expires_in=self._expires_in)
        return answer

    def _forget(self, event: AfterToolCallEvent) -> None:
        self._notes(event.invocation_state).pop(call_key(event), None)


async def _answer_of(handler: Any, event: BeforeToolCallEvent, remember: bool) -> _Verdict:
    returned = handler(event) if check.is_async(handler) else await run_in_thread(handler, event)
    answer = await value_of(returned)
    if remember and answer == "always":
        return "always"
    if not isinstance(answer, bool | None):  # The text "no" is true.
        raise TypeError(f"An approval's handler returns True, False or None, not {type(answer).__name__}.")
    return answer
