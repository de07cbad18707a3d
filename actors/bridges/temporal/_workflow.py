"""The workflow of a session, and all that enters Temporal's history.

Open workflows are replayed against this code: add a field with a default, and change the order of activities and
timers only under `workflow.patched`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

ADVANCE = "hookbus.advance"


@dataclass(frozen=True)
class Task:
    prompt: list[dict[str, Any]]
    invocation_state: dict[str, Any]
    by: str | None = None


@dataclass(frozen=True)
class Start:
    session: str
    task: Task
    heartbeat_timeout: float


@dataclass(frozen=True)
class Reply:
    """`answers` holds a value and an edited input, or None, for each interrupt id."""

    receipt: str
    answers: dict[str, tuple[Any, Any]]
    by: str | None = None
    notes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Cancel:
    """With `steer`, the invocation ends at its next boundary, to make way for another prompt."""

    code: str = "cancelled"
    message: str = "The workflow was cancelled."
    by: str | None = None
    keep_text: bool = False
    steer: bool = False


@dataclass(frozen=True)
class StepInput:
    """`run` marks the invocation in the journal, which had `entries` entries when the previous step ended."""

    session: str
    run: str
    entries: int = 0
    task: Task | None = None
    reply: Reply | None = None
    cancel: Cancel | None = None


@dataclass(frozen=True)
class StepOutput:
    """Where the invocation stands. `unused` names the answers of the reply `receipt` that did not count."""

    stop_reason: str
    entries: int
    code: str | None = None
    waiting: list[str] = field(default_factory=list)
    expires_in: float | None = None
    receipt: str | None = None
    unused: list[str] = field(default_factory=list)


@workflow.defn(name="hookbus.session", sandboxed=False)
class SessionWorkflow:
    """One run is one invocation. Its id is the session's, so Temporal allows one at a time."""

    @workflow.init
    def __init__(self, start: Start) -> None:
        self._heartbeat_timeout = timedelta(seconds=start.heartbeat_timeout)
        self._step = StepInput(start.session, workflow.info().first_execution_run_id, task=start.task)
        self._replies: list[Reply] = []
        self._cancel: Cancel | None = None
        self._steer: Cancel | None = None

    @workflow.signal
    def answer(self, reply: Reply) -> None:
        self._replies.append(reply)

    @workflow.signal
    def cancel(self, cancel: Cancel) -> None:
        if cancel.steer:
            self._steer = self._steer or cancel
        else:
            self._cancel = self._cancel or cancel

    @workflow.run
    async def run(self, start: Start) -> StepOutput:
        outcome = None
        with suppress(asyncio.CancelledError):  # Temporal's own cancel must end the invocation too.
            outcome = await self._until_end()
            if outcome is None and not self._cancel:  # It may wait long for a tool, so a cancel can overtake it.
                steering = self._advance(replace(self._step, reply=None, cancel=self._steer))
                outcome = await self._unless(lambda: bool(self._cancel), steering)
        outcome = outcome or await self._advance(replace(self._step, reply=None, cancel=self._cancel or Cancel()))
        if outcome.stop_reason == "error":
            raise ApplicationError("The run failed. See the worker's log.", type=outcome.code, non_retryable=True)
        return outcome

    def _must_end(self) -> bool:
        return bool(self._cancel or self._steer)

    async def _until_end(self) -> StepOutput | None:
        """Return None as soon as the run is to be cancelled or steered."""
        while not self._must_end():
            outcome = await self._unless(self._must_end, self._advance(self._step))
            if outcome is None or outcome.stop_reason != "interrupt":
                return outcome
            self._step = StepInput(self._step.session, self._step.run, outcome.entries)
            with suppress(TimeoutError):  # A step with no reply expires what is overdue.
                await workflow.wait_condition(
                    lambda: bool(self._replies) or self._must_end(), timeout=outcome.expires_in
                )
            if self._replies:
                self._step = replace(self._step, reply=self._replies.pop(0))
        return None

    async def _unless(
        self, overtaken: Callable[[], bool], activity: workflow.ActivityHandle[StepOutput]
    ) -> StepOutput | None:
        try:
            await workflow.wait_condition(lambda: activity.done() or overtaken())
            return activity.result() if activity.done() else None
        finally:
            if activity.cancel():
                activity.add_done_callback(lambda done: done.cancelled() or done.exception())  # Else asyncio logs it.

    def _advance(self, step: StepInput) -> workflow.ActivityHandle[StepOutput]:
        return workflow.start_activity(
            ADVANCE,
            step,
            result_type=StepOutput,
            heartbeat_timeout=self._heartbeat_timeout,
            start_to_close_timeout=timedelta(days=1),  # Temporal wants one. The next attempt goes on from there.
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
        )
