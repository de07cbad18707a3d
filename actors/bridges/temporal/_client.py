"""Start, answer, cancel and await sessions. Requests go through Temporal; questions and results come from the store."""

from __future__ import annotations

import json
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from typing import Any

import msgspec
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ActivityError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from actors import Answer, AnswerError, InvocationCancelled, SessionError, StoreError
from actors.journal import Store
from hookbus import Document, Image, Reason, Result, Text
from hookbus.lowlevel import freeze

from ..._engine.ending import Order
from ..._engine.setup import as_message
from ...agent import _author
from ._connection import check_options, connect_to, in_sdk, workflow_id
from ._record import Record
from ._workflow import Cancel, Reply, SessionWorkflow, Start, StepOutput, Task

_MAX_BYTES = 1_000_000  # Half of Temporal's limit for a payload, which leaves room for a codec.


@asynccontextmanager
async def open_client(
    store: Store,
    address: str,
    *,
    task_queue: str = "hookbus",
    heartbeat_timeout: float = 30.0,
    connect: Mapping[str, Any] | None = None,
) -> AsyncIterator[Client]:
    """Give it the workers' store. A worker that is silent for `heartbeat_timeout` seconds is taken for dead.

    `connect` holds options for Temporal's `Client.connect`, such as `namespace`, `tls` and `data_converter`.
    """
    check_options(store, address, task_queue, heartbeat_timeout=heartbeat_timeout)
    yield Client(await connect_to(address, connect), store, task_queue, heartbeat_timeout)


class Client:
    """From `open_client`. It holds nothing about a session, so any client can take up what another started."""

    def __init__(self, temporal: TemporalClient, store: Store, task_queue: str, heartbeat_timeout: float) -> None:
        self._temporal, self._store = temporal, store
        self._task_queue, self._heartbeat_timeout = task_queue, heartbeat_timeout

    async def start(
        self,
        session: str,
        prompt: str | Sequence[str | Text | Image | Document],
        *,
        invocation_state: Mapping[str, Any] | None = None,
        steer: bool = False,
        by: str | None = None,
    ) -> None:
        """Return once Temporal has the prompt, which begins the session or continues one whose last run has ended.

        With `steer`, a run that has not ended does so at its next boundary, and this waits for that. `by` records who
        wrote the prompt.
        """
        parts_of_task = [msgspec.to_builtins(as_message(prompt).content), dict(invocation_state or {}), _author(by)]
        start = Start(session, Task(*_sendable(parts_of_task, "The prompt and its state")), self._heartbeat_timeout)
        while not await self._try_to_start(start):
            if not steer:
                raise SessionError(
                    f"The session {session!r} is running or paused. Answer or cancel it first, or pass steer=True."
                )
            run = await self._latest(session)
            await run.end(Order.to_steer(by))
            with suppress(SessionError):  # However it has closed, the way is free.
                await run.closed()

    async def _try_to_start(self, start: Start) -> bool:
        request = self._temporal.start_workflow(
            SessionWorkflow.run,
            start,
            id=workflow_id(self._task_queue, start.session),
            task_queue=self._task_queue,
            task_timeout=timedelta(seconds=min(self._heartbeat_timeout, 10)),  # A dead worker may hold one of these.
        )
        try:
            await in_sdk(request)
        except WorkflowAlreadyStartedError:
            return False
        return True

    async def wait(self, session: str, *, until_end: bool = False) -> Result:
        """Wait until the session's latest run ends or pauses. If it was stopped or failed: `InvocationCancelled`.

        With `until_end`, wait through its pauses too, which others answer or which expire.
        """
        run = await self._latest(session)
        return await (run.ended() if until_end else run.settled())

    async def answer(self, session: str, answers: Mapping[str, Any], *, by: str | None = None) -> Result:
        """`Agent.resume` on a worker. Answers that Temporal has taken stand even if this call is then cancelled."""
        if not isinstance(answers, Mapping) or not answers or not isinstance(by, str | None):
            raise TypeError("Call it as answer(session, {interrupt.id: answer}, by='name').")
        pairs = {id: (a.value, a.input) if isinstance(a, Answer) else (a, None) for id, a in answers.items()}
        notes = {id: a.note for id, a in answers.items() if isinstance(a, Answer) and a.note is not None}
        if not all(isinstance(note, str) for note in notes.values()):
            raise TypeError("A note is a text, as in Answer(False, note='Too much.').")
        reply = Reply(secrets.token_hex(8), *_sendable([pairs, by, notes], "The answers"))
        run = await self._latest(session)
        if await run.signal("answer", reply):
            while outcome := await run.next_outcome():
                if outcome.receipt == reply.receipt and outcome.unused:
                    raise await run.why_unused(outcome.unused)
                if outcome.receipt == reply.receipt:
                    return await run.settled()
            await run.ended()  # It raises if a cancel overtook the answers.
        raise AnswerError(f"The session {session!r} has ended; someone may have answered or cancelled it already.")

    async def cancel(
        self,
        session: str,
        reason: bool | str | Reason = "The run was cancelled.",
        *,
        keep_text: bool = False,
        by: str | None = None,
    ) -> None:
        """End the session's run, whether it is queued, running or paused, and wait for that. See `Agent.cancel`."""
        order = Order(Reason.of(reason), _author(by), bool(keep_text))
        run = await self._latest(session)
        await run.end(order)
        await run.closed()

    async def _latest(self, session: str) -> _Run:
        temporal, id = self._temporal, workflow_id(self._task_queue, session)
        with _unless_gone():
            found = await in_sdk(temporal.get_workflow_handle(id).describe())
            record = Record(self._store, session, found.raw_info.first_run_id or found.run_id)
            return _Run(temporal, temporal.get_workflow_handle(id, run_id=found.run_id), record)
        raise SessionError(
            f"Temporal has no workflow {id!r}. Start the session, or if it ended long ago, use "
            "actors.stores.read_session."
        )


class _Run:
    """One run of a workflow. It is followed through its history, which takes no worker and adds nothing to it."""

    def __init__(self, temporal: TemporalClient, handle: WorkflowHandle[Any, Any], record: Record) -> None:
        self._temporal, self._handle, self.record = temporal, handle, record
        self._events = handle.fetch_history_events(wait_new_event=True)

    async def signal(self, name: str, request: Reply | Cancel) -> bool:
        """Return False if the run has closed."""
        with _unless_gone():
            await in_sdk(self._handle.signal(name, request))
            return True
        return False

    async def end(self, order: Order) -> None:
        code, message, by = _sendable([order.reason.code, order.reason.message, order.by], "The reason")
        if await self.signal("cancel", Cancel(code, message, by, order.keep_text, order.steer)):
            with suppress(StoreError):  # A short cut only: the workflow's own cancel must wait for a free worker.
                await self.record.signal(order)

    async def next_outcome(self) -> StepOutput | None:
        """Return None once the run has closed."""

        async def follow() -> StepOutput | None:
            async for event in self._events:
                if payloads := event.activity_task_completed_event_attributes.result.payloads:
                    outcome: StepOutput = (await self._temporal.data_converter.decode(payloads, [StepOutput]))[0]
                    return outcome
            return None

        return await in_sdk(follow())

    async def settled(self) -> Result:
        await self.record.catch_up()
        while not self.record.result and await self.next_outcome():
            await self.record.catch_up()
        if self.record.result and not self.record.ended:
            return self.record.result
        return await self.ended()

    async def ended(self) -> Result:
        result = await self.closed()  # Until it has closed, Temporal would refuse the session's next prompt.
        if result.reason:
            raise InvocationCancelled(result.reason, result)
        return result

    async def closed(self) -> Result:
        failure: BaseException | None = None
        try:
            await in_sdk(self._handle.result())
        except WorkflowFailureError as error:
            failure = error.cause.cause if isinstance(error.cause, ActivityError) else error.cause
        await self.record.catch_up()
        if self.record.ended and self.record.result:
            return self.record.result
        why = failure or "This store has no record of it. Give the client the workers' store."
        raise SessionError(f"The workflow {self._handle.id!r} has closed without ending its run. {why}")

    async def why_unused(self, ids: Sequence[str]) -> AnswerError:
        await self.record.catch_up()
        waiting = {question.id: question.answer_schema for question in self.record.session.interrupts}
        if gone := [id for id in ids if id not in waiting]:
            return AnswerError(
                f"No question with the id {gone[0]!r} is waiting; it may have expired or been answered already. "
                f"Answers are keyed by interrupt.id. Waiting now: {', '.join(waiting) or 'none'}."
            )
        schemas = "; ".join(f"{id!r} takes {json.dumps(waiting[id]) if waiting[id] else 'any JSON'}" for id in ids)
        return AnswerError(f"An answer, or the input that it edits, does not fit: {schemas}. All are still waiting.")


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _sendable(values: list[Any], label: str) -> Any:
    text = json.dumps(freeze(values))
    if len(text) > _MAX_BYTES:
        raise ValueError(
            f"{label} would take {len(text):,} bytes of Temporal's history, and the limit is {_MAX_BYTES:,}. "
            "Keep large content elsewhere, and give the agent a tool that reads it."
        )
    return json.loads(text)
