"""A Temporal worker. Its activities keep the heartbeat on the SDK's loop, and run their agents on the caller's."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import anyio
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from actors.journal import Store
from hookbus.lowlevel import Job, current_loop, protected, unwrap_group

from ._attempt import Attempt, Factory, handed_over
from ._connection import check_options, connect_to, in_sdk, sdk_loop
from ._workflow import ADVANCE, SessionWorkflow, StepInput, StepOutput


@asynccontextmanager
async def open_worker(
    factory: Factory,
    store: Store,
    address: str,
    *,
    task_queue: str = "hookbus",
    max_sessions: int = 32,
    grace: float = 25.0,
    retired: Sequence[str] = (),
    connect: Mapping[str, Any] | None = None,
) -> AsyncIterator[None]:
    """Advance up to `max_sessions` sessions at a time during the block, each by `factory(store=..., session=...)`.

    Leaving the block drains: each run is handed over before its next model call. One that takes longer than `grace`
    seconds to get there, and all of them after an error or a cancellation, are left as a crash would leave them.
    `retired` is for `Agent.resume`, and `connect` holds options for Temporal's `Client.connect`.
    """
    check_options(store, address, task_queue, grace=grace)
    if not isinstance(max_sessions, int) or max_sessions < 1 or isinstance(retired, str):
        raise ValueError("max_sessions takes a whole number above 0, and retired a list of subscribers' names.")
    try:
        inspect.signature(factory).bind(store=store, session="")
    except TypeError:
        raise TypeError("A factory is a function of `store` and `session` that returns an Agent with both.") from None
    await store.sessions(phase="running")  # A wrong URL must fail here, and not in every session.
    temporal = await connect_to(address, connect)
    await _require_namespace(temporal)
    host = _Host(lambda step: Attempt(step, factory, store, tuple(retired)))
    try:
        async with anyio.create_task_group() as group:
            group.start_soon(in_sdk, host.serve(temporal, task_queue, max_sessions, grace))
            yield
            sdk_loop().call_soon(host.draining.set)
    except BaseExceptionGroup as errors:
        error = unwrap_group(errors)
        raise error from error.__cause__


async def _require_namespace(temporal: Client) -> None:
    """The SDK finds this out only after the worker has seemed to start."""
    name, service = temporal.namespace, temporal.workflow_service
    try:
        await in_sdk(service.describe_namespace(DescribeNamespaceRequest(namespace=name)))
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise ValueError(f"Temporal has no namespace {name!r}. Create it, or name another.") from None
        raise ConnectionError(f"Temporal refused the namespace {name!r}: {error}") from None


class _Host:
    """It is made on the caller's loop, and its methods run on the SDK's."""

    def __init__(self, new_attempt: Callable[[StepInput], Attempt]) -> None:
        self.draining = asyncio.Event()
        self._loop, self._new_attempt = current_loop(), new_attempt
        self._attempts: dict[Attempt, Job[StepOutput | ApplicationError]] = {}

    async def serve(self, temporal: Client, task_queue: str, max_sessions: int, grace: float) -> None:
        async with Worker(
            temporal,
            task_queue=task_queue,
            workflows=[SessionWorkflow],
            activities=[self._advance],
            max_concurrent_activities=max_sessions,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),  # How long an answer waits for a dead worker.
            max_heartbeat_throttle_interval=timedelta(milliseconds=100),  # The activity sets its own pace.
            graceful_shutdown_timeout=timedelta(days=1),  # The SDK's way to end the grace would end the invocations.
        ) as worker:
            try:
                await self.draining.wait()
                for attempt in self._attempts:
                    attempt.hand_over()
                with suppress(TimeoutError):
                    await asyncio.wait_for(worker.shutdown(), grace)
            finally:
                self.draining.set()
                for attempt, job in self._attempts.items():
                    attempt.abandon()
                    job.cancel()

    @activity.defn(name=ADVANCE)
    async def _advance(self, step: StepInput) -> StepOutput:
        if self.draining.is_set():
            raise handed_over()
        attempt = self._new_attempt(step)
        job = self._attempts[attempt] = Job(self._loop, functools.partial(protected, attempt.run)).start()
        done = asyncio.wrap_future(job.outcome)
        interval = (activity.info().heartbeat_timeout or timedelta(seconds=30)).total_seconds() / 4
        while not done.done():
            try:
                await asyncio.wait([done], timeout=interval)
            except asyncio.CancelledError:  # Temporal has given up on this attempt, and the next needs the lease.
                attempt.hand_over()
            activity.heartbeat()
        del self._attempts[attempt]
        outcome = handed_over() if done.cancelled() else done.result()
        if isinstance(outcome, ApplicationError):
            raise outcome
        return outcome
