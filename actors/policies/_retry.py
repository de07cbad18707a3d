"""`Retry`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeModelCallEvent,
    InvocationCancelled,
    Subscriber,
    hook,
)

from ..model import Model
from . import _options as check
from ._policy import EARLY, LATE, Policy, Subscribers, name_taken, notes, owners, peek

_Attempt: TypeAlias = AfterToolCallEvent | AfterModelCallEvent

_TAKEOVERS = "Retry"  # The notes that stacked fallbacks share.


class Retry(Policy):
    """Tries failed calls again, doubling the wait each time.

    By default it covers model calls and the tools that are `idempotent`. Another tool may have done its work before it
    failed, so it is repeated only if `tools` names it.

    Args:
        attempts: The most attempts at one call, the first included.
        tools: Cover these names or globs.
        models: Cover model calls, in place of the model's own `max_retries`.
        fallback: The model that takes over, for the rest of the invocation, once a model call has failed for good.
        when: Which failures to retry. By default, a tool's exception or timeout, and a model's retryable errors.
        delay: The seconds before the second attempt.
        max_delay: The longest wait.
    """

    def __init__(
        self,
        attempts: int = 3,
        *,
        tools: check.Globs | None = None,
        models: bool = False,
        fallback: Model | None = None,
        when: Callable[[_Attempt], object] | None = None,
        delay: float = 1.0,
        max_delay: float = 30.0,
        name: str | None = None,
    ) -> None:
        self._attempts = check.whole("attempts", attempts, 1)
        self._tools = None if tools is None else check.globs("tools", tools)
        self._fallback = check.model("fallback", fallback)
        self._models = check.flag("models", models) or fallback is not None
        self._when = check.function("when", when)
        self._delay = check.amount("delay", delay, "seconds", zero=True)
        self._max_delay = check.amount("max_delay", max_delay, "seconds", zero=True)
        waits = None if (delay, max_delay) == (1, 30) else (self._delay, self._max_delay)
        stand_in = fallback and fallback.id
        super().__init__(name, attempts, tools=self._tools, models=models, fallback=stand_in, when=when, delay=waits)

    def __iter__(self) -> Subscribers:
        # Early, so that a user's hook has the last word on a retry.
        if self._tools or not self._models:
            yield hook(self._after_tool, name=self.name, priority=EARLY, **check.only(self._tools))
        if self._models or not self._tools:
            yield hook(self._after_model, name=self.name, priority=EARLY, streaming=True)
        if self._fallback:
            yield hook(self._step_in, name=self.name, priority=EARLY - 1, streaming=True)
            yield hook(self._switch, name=self.name, priority=LATE, _check=self._check)

    def _check(self, specs: object, subscribers: Iterable[Subscriber]) -> None:
        """A name shows only the fallback's id, which one model on two servers has twice."""
        if any(o.name == self.name and o._fallback is not self._fallback for o in owners(subscribers, Retry)):
            raise name_taken(self, "turn to take over")

    def _after_tool(self, event: AfterToolCallEvent) -> None:
        if event.status not in ("error", "timeout", "unknown") or event.attempt >= self._attempts:
            return
        if not self._tools and not event.idempotent:
            return
        # An error that a tool returns is its answer, and a delegate that a policy ended would be ended again.
        broke = not isinstance(event.error, InvocationCancelled | None)
        if self._picks(event, by_default=broke):
            event.retry, event.retry_after = True, max(event.retry_after, self._wait(event.attempt))

    def _after_model(self, event: AfterModelCallEvent) -> None:
        if not _has_failed(event):
            return
        attempt, in_charge = event.attempt, self._is_in_charge(event)
        if in_charge:
            attempt -= self._notes(event.invocation_state)[event.invocation_id]
        elif self._fallback and _takeovers(event):
            return  # Another fallback is at work, with attempts of its own.
        if attempt < self._attempts and self._picks(event, by_default=event.retryable):
            # The loop's own wait may be the server's `retry-after`, so it is never shortened.
            event.retry, event.retry_after = True, max(event.retry_after, self._wait(attempt))
        elif self._fallback and not in_charge:
            self._take_over(event)
        elif not any(decision.slot in ("retry", "retry_after") for decision in event.decisions):
            event.retry = False  # It overrules the model's `max_retries`, but not another subscriber.

    def _step_in(self, event: AfterModelCallEvent) -> None:
        """Take over when the fallback before this one has failed for good."""
        tried = event.invocation_id in peek(event.invocation_state, self.name)
        if _has_failed(event) and not event.retry and not tried:
            self._take_over(event)

    def _take_over(self, event: AfterModelCallEvent) -> None:
        own, turn = self._notes(event.invocation_state), _takeovers(event) + 1
        own[event.invocation_id] = event.attempt  # The attempts at this call that went to other models.
        own[f"{event.invocation_id}/turn"] = notes(event.invocation_state, _TAKEOVERS)[event.invocation_id] = turn
        event.retry, event.retry_after = True, 0

    def _is_in_charge(self, event: AgentEvent) -> bool:
        """Whether this policy's fallback is the latest to have taken over."""
        own = peek(event.invocation_state, self.name)
        return event.invocation_id in own and own.get(f"{event.invocation_id}/turn", 0) == _takeovers(event)

    def _switch(self, event: BeforeModelCallEvent) -> None:
        if self._is_in_charge(event):
            event.model = self._fallback
            if event.attempt == 1:
                self._notes(event.invocation_state)[event.invocation_id] = 0

    def _picks(self, event: _Attempt, *, by_default: bool) -> bool:
        return check.verdict(self._when, event) if self._when else by_default

    def _wait(self, attempt: int) -> float:
        return min(self._delay * 2.0 ** min(attempt - 1, 64), self._max_delay)


def _has_failed(event: AfterModelCallEvent) -> bool:
    return event.error is not None and event.code != "context_overflow"  # Only a shorter history helps with that.


def _takeovers(event: AgentEvent) -> int:
    count: int = peek(event.invocation_state, _TAKEOVERS).get(event.invocation_id, 0)
    return count
