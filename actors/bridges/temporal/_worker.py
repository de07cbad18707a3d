"""A Temporal worker in the SDK's thread, whose activities run as trio tasks."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any, TypeAlias

import trio
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from actors.journal import Store

from ._attempt import Attempt, Factory, handed_over
from ._connection import check_options, connect_to, in_sdk
from ._workflow import ADVANCE, Outcome, SessionWorkflow, Step

_Report: TypeAlias = "Future[Outcome | ApplicationError]"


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
    host = _Host(temporal, lambda step: Attempt(step, factory, store, tuple(retired)))
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(host.serve, task_queue, max_sessions)
            yield
            host.drain()
            nursery.cancel_scope.deadline = trio.current_time() + grace
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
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
    def __init__(self, temporal: Client, new_attempt: Callable[[Step], Attempt]) -> None:
        self._temporal, self._new_attempt = temporal, new_attempt
        self._token = trio.lowlevel.current_trio_token()
        self._attempts: dict[Attempt, trio.CancelScope] = {}
        self._draining: Future[None] = Future()
        self._nursery: trio.Nursery | None = None

    def drain(self) -> None:
        if not self._draining.done():
            self._draining.set_result(None)
        for attempt in self._attempts:
            attempt.hand_over()

    async def serve(self, task_queue: str, max_sessions: int, task_status: trio.TaskStatus[None]) -> None:
        stopped = trio.Event()

        async def poll() -> None:
            with trio.CancelScope(shield=True):  # The SDK ends by a drain only, once its activities have reported.
                await in_sdk(self._poll(task_queue, max_sessions))
            stopped.set()

        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(poll)
            try:
                task_status.started()
                await stopped.wait()
            finally:
                self._nursery = None
                self.drain()
                for attempt, scope in self._attempts.items():
                    attempt.abandon()
                    scope.cancel()

    def _begin(self, attempt: Attempt, report: _Report) -> None:
        if self._nursery and not self._draining.done():
            self._attempts[attempt] = trio.CancelScope(shield=True)
            self._nursery.start_soon(self._run, attempt, report)
        else:
            report.set_result(handed_over())

    async def _run(self, attempt: Attempt, report: _Report) -> None:
        outcome: Outcome | ApplicationError = handed_over()
        try:
            with self._attempts[attempt]:
                outcome = await attempt.run()
        finally:
            del self._attempts[attempt]
            report.set_result(outcome)

    # The rest runs in the SDK's thread.

    async def _poll(self, task_queue: str, max_sessions: int) -> None:
        worker = Worker(
            self._temporal,
            task_queue=task_queue,
            workflows=[SessionWorkflow],
            activities=[self._advance],
            max_concurrent_activities=max_sessions,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),  # How long an answer waits for a dead worker.
            max_heartbeat_throttle_interval=timedelta(milliseconds=100),  # The activity sets its own pace.
            graceful_shutdown_timeout=timedelta(days=1),  # The grace is kept on trio's side.
        )
        running = asyncio.create_task(worker.run())
        await asyncio.wait([running, asyncio.wrap_future(self._draining)], return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            await worker.shutdown()
        await running

    @activity.defn(name=ADVANCE)
    async def _advance(self, step: Step) -> Outcome:
        attempt, report = self._new_attempt(step), Future[Outcome | ApplicationError]()
        self._token.run_sync_soon(self._begin, attempt, report)
        done = asyncio.wrap_future(report)
        interval = (activity.info().heartbeat_timeout or timedelta(seconds=30)).total_seconds() / 4
        while not done.done():
            try:
                await asyncio.wait([done], timeout=interval)
            except asyncio.CancelledError:  # Temporal has given up on this attempt, and the next needs the lease.
                self._token.run_sync_soon(attempt.hand_over)
            activity.heartbeat()
        if isinstance(outcome := done.result(), ApplicationError):
            raise outcome
        return outcome
