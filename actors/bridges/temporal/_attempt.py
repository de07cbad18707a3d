"""One attempt at a step: take the lease, see in the journal what is left to do, and do only that.

An attempt may be a retry, or may wake from a freeze long after its step was done by another. So it decides nothing
before it holds the lease, and it reports only what the journal says.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from datetime import timedelta
from typing import Protocol

import msgspec
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from actors import Agent, Answer, AnswerError, InvocationCancelled, SessionBusy, SessionError, StoreError
from actors.journal import Entry, Lease, Phase, Store, StoreWrapper
from hookbus import (
    AfterModelCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    Document,
    Image,
    Reason,
    Subscribable,
    Text,
    guard,
    hook,
    now,
)
from hookbus.lowlevel import log_failure

from ._record import HANDOVER, MARK, Record, as_order
from ._workflow import StepInput, StepOutput

_LAST = -(2**31)
_SOON = 0.25


class Factory(Protocol):
    def __call__(self, *, store: Store, session: str) -> Agent: ...


class Attempt:
    def __init__(self, step: StepInput, factory: Factory, store: Store, retired: Sequence[str]) -> None:
        self._step, self._factory, self._store, self._retired = step, factory, store, retired
        self._cancel = step.cancel and as_order(step.cancel)
        self._record = Record(store, step.session, step.run)
        self._lent = _LentStore(store, step.session)
        self._leaving: ApplicationError | None = None
        self._hooks: Subscribable = [
            guard(self._park, name=HANDOVER),
            hook(self._outlast_outage, name="temporal_retry", priority=_LAST, streaming=True),
        ]

    def hand_over(self) -> None:
        """Pause before the next model call. Cancelling the run instead would end its invocation."""
        self._leaving = self._leaving or handed_over()

    def abandon(self) -> None:
        """Write no more, so that a cancellation now leaves the session as a crash would."""
        self._lent.closed = True

    async def run(self) -> StepOutput | ApplicationError:
        """A failure is returned, so that it has no cause or context for Temporal to copy into its history."""
        try:
            return await self._run()
        except Exception as error:
            log_failure(error, f"Session {self._step.session!r}")
            return ApplicationError("The step failed. See the worker's log.", type=type(error).__name__)

    async def _run(self) -> StepOutput | ApplicationError:
        step, record = self._step, self._record
        try:
            async with self._store.lease(step.session, self._lent.pass_on) as self._lent.lease_held:
                await record.catch_up()
                if not record.begun and step.task is None and self._cancel:  # Or nothing could end its workflow.
                    return _refusal("session_deleted", "The session was deleted from the store while it was paused.")
                if not record.begun and record.session.phase != "idle":
                    return _refusal("session_in_use", "Another invocation is unfinished. End it with Agent.cancel.")
                if (work := self._work()) and (refusal := await self._with_agent(work)):
                    return refusal
        except SessionBusy:
            if self._cancel:
                await record.signal(self._cancel)
            return _again("session_busy", "Another worker holds the session's lease.", _SOON if self._cancel else 1)
        return self._outcome() or self._leaving or _again("unfinished", "The run has more to do.", _SOON)

    def _work(self) -> Callable[[Agent], Awaitable[object]] | None:
        record, reply, cancel = self._record, self._step.reply, self._cancel
        questions = record.session.interrupts
        if record.ended:
            return None
        if not record.begun:
            return self._invoke
        if cancel:  # It may be a steer, whose prompt is the next workflow's. No public method of an agent does that.
            return lambda agent: agent._runner.cancel(cancel)
        if reply and reply.answers.keys() <= {question.id for question in questions} - record.answered.keys():
            answers = {id: Answer(value, input, reply.notes.get(id)) for id, (value, input) in reply.answers.items()}
            return lambda agent: agent.resume(answers, by=reply.by, hooks=self._hooks, retired=self._retired)
        if record.result is None or any(q.expires_at is not None and q.expires_at <= now() for q in questions):
            return lambda agent: agent.resume(hooks=self._hooks, retired=self._retired)
        return None

    async def _invoke(self, agent: Agent) -> None:
        task = self._step.task
        if task is None:
            raise SessionError(
                "This store has no record of the run. Give every worker the same store, or cancel a deleted session."
            )
        prompt = msgspec.convert(task.prompt, list[Text | Image | Document])
        hooks, state = self._hooks, {**task.invocation_state, MARK: self._step.run}
        if self._cancel and self._cancel.steer:  # It takes effect once the prompt is in the history.
            self._lent.pass_on(self._cancel.as_signal())
        elif self._cancel:  # It goes on record though it never began, or a late attempt could still begin it.
            hooks = guard(self._refuse, name="temporal_cancel")
        await agent.invoke(prompt, hooks=hooks, invocation_state=state, by=task.by)

    async def _with_agent(self, work: Callable[[Agent], Awaitable[object]]) -> ApplicationError | None:
        agent = self._factory(store=self._lent, session=self._step.session)
        if not isinstance(agent, Agent):
            raise SessionError(f"The factory must return an Agent, not {type(agent).__name__}.")
        try:
            async with agent:
                if agent.session_id != self._step.session or not self._lent.used:
                    raise SessionError(
                        "The factory must pass on what it gets: Agent(..., store=store, session=session)."
                    )
                with suppress(InvocationCancelled, AnswerError):  # The journal tells of both.
                    await work(agent)
        except InvocationCancelled as stop:
            return _refusal(stop.reason.code, "A subscriber refused the session's start.")
        except Exception as error:
            await self._record.catch_up()
            if not self._record.ended:
                raise
            log_failure(error, f"Session {self._step.session!r}")
        await self._record.catch_up()
        return None

    def _outcome(self) -> StepOutput | None:
        record, reply = self._record, self._step.reply
        if (result := record.result) is None or (self._cancel and not record.ended):
            return None
        expiries = [question.expires_at for question in result.interrupts if question.expires_at is not None]
        code = result.reason.code if result.reason else None
        return StepOutput(
            result.stop_reason,
            record.session.entries,
            record.model_failure or code if result.stop_reason == "error" else code,
            [question.id for question in result.interrupts],
            max(min(expiries) - now(), _SOON) if expiries else None,
            reply.receipt if reply else None,
            [id for id in reply.answers if record.answered.get(id, -1) < self._step.entries] if reply else [],
        )

    # Only the root is parked: a delegate's pause would have its tool entered again, and that may repeat an effect.

    def _park(self, event: BeforeModelCallEvent) -> None:
        if self._leaving and not event.depth:
            event.interrupt("handover")

    def _outlast_outage(self, event: AfterModelCallEvent) -> None:
        """When the model's own retries are spent, let Temporal wait for the agent's remaining ones."""
        decided = event.retry or event.message or event.cancel or any(d.slot == "retry" for d in event.decisions)
        if event.retryable and not decided and not event.depth:
            self._leaving = _again(event.code or "model_error", "The model is unavailable.", event.retry_after or _SOON)
            event.retry, event.retry_after = True, 0

    def _refuse(self, event: BeforeInvocationEvent) -> None:
        assert self._cancel
        event.cancel = self._cancel.reason


def handed_over() -> ApplicationError:
    return _again("handover", "The worker has handed the session over.", _SOON)


def _again(code: str, message: str, delay: float) -> ApplicationError:
    benign = ApplicationErrorCategory.BENIGN  # Keeps it out of Temporal's error logs and failure metrics.
    return ApplicationError(message, type=code, next_retry_delay=timedelta(seconds=delay), category=benign)


def _refusal(code: str, message: str) -> ApplicationError:
    return ApplicationError(message, type=code, non_retryable=True, category=ApplicationErrorCategory.BENIGN)


class _LentStore(StoreWrapper):
    """The store as the attempt's agent sees it: the session's lease is the one that the attempt already holds."""

    lease_held: Lease

    def __init__(self, store: Store, session: str) -> None:
        self.used = self.closed = False
        self.inner, self._session = store, session
        self._on_signal: Callable[[Reason], None] | None = None
        self._signalled: Reason | None = None

    def pass_on(self, reason: Reason) -> None:
        self._signalled = reason  # A store tells it once, which may be before the agent has started.
        if self._on_signal:
            self._on_signal(reason)

    def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AbstractAsyncContextManager[Lease]:
        return self._lend(on_signal) if session == self._session else self.inner.lease(session, on_signal)

    @asynccontextmanager
    async def _lend(self, on_signal: Callable[[Reason], None]) -> AsyncIterator[Lease]:
        self._on_signal = on_signal
        if self._signalled:
            on_signal(self._signalled)
        try:
            yield self
        finally:
            self._on_signal = None

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        if self.closed:
            raise StoreError("The worker has stopped. Another will go on from the last commit.")
        await self.lease_held.append(expected, entries, phase)

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        self.used = True
        return await self.inner.read(session, start)
