"""Workers and clients in this process, on a real Temporal server."""

import asyncio
import json
import secrets
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import pytest

from tests.temporal_server import temporal  # noqa: F401

# isort: split
from temporalio.client import Client as TemporalClient
from temporalio.converter import DataConverter, PayloadCodec

from actors import Agent, Answer, AnswerError, Claude, InvocationCancelled, ModelError, SessionError, tool
from actors.bridges.temporal import open_client, open_worker
from actors.journal import Ended, Held, Started
from actors.stores import SQLiteStore, read_entries, read_session
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeToolCallEvent, Image, Reason, SessionStartEvent, guard
from tests.fake_api import FakeAPI, HttpError


class Shop:
    """One task queue, its store, and an agent that pays and then reports."""

    def __init__(self, address, store):
        self.address, self.store, self.queue = address, store, secrets.token_hex(6)
        self.paid, self.hooks, self.builds = [], [], 0
        self.paying, self.may_finish = anyio.Event(), anyio.Event()
        self.may_finish.set()
        self.model = ScriptedModel(self.play)

    def play(self, request):
        results = request.messages[-1].results
        return f"reply-text: {results[0].text}" if results else call("pay", to="input-text")

    def build(self, *, store, session):
        @tool
        async def pay(to: str) -> str:
            self.paid.append(to)
            self.paying.set()
            await self.may_finish.wait()
            return "result-text"

        self.builds += 1
        return Agent(self.model, tools=[pay], hooks=self.hooks, system="system-text", store=store, session=session)

    def worker(self, factory=None, **options):
        return open_worker(factory or self.build, self.store, self.address, task_queue=self.queue, **options)

    def client(self, **options):
        return open_client(self.store, self.address, task_queue=self.queue, **options)

    @asynccontextmanager
    async def open(self, heartbeat_timeout=30, **options):
        """A worker that stops may drop a workflow task. Where another is to follow, a short timeout saves time."""
        with anyio.fail_after(120):
            async with self.worker(**options), self.client(heartbeat_timeout=heartbeat_timeout) as client:
                yield client

    async def on_workflow(self, use):
        """Use Temporal's own SDK on the session's workflow, as an operator would."""

        async def connected():
            return await use((await TemporalClient.connect(self.address)).get_workflow_handle(f"{self.queue}/s"))

        return await anyio.to_thread.run_sync(asyncio.run, connected())

    async def history(self):
        return (await self.on_workflow(lambda workflow: workflow.fetch_history())).events

    async def history_bytes(self):
        return b"".join(event.SerializeToString() for event in await self.history())

    async def attempts(self):
        """How many attempts each activity took."""
        started = [event.activity_task_started_event_attributes.attempt for event in await self.history()]
        return [attempt for attempt in started if attempt]


@pytest.fixture
def shop(temporal, tmp_path):  # noqa: F811
    return Shop(temporal, SQLiteStore(tmp_path / "sessions.db"))


def approval(**options):
    @guard
    def approve(event: BeforeToolCallEvent):
        if not event.interrupt("approval", reason="question-text", answer_type=bool, **options):
            event.cancel = "Refused."

    return approve


async def paused(client):
    await client.start("s", "prompt-text")
    [question] = (await client.wait("s")).interrupts
    return question


async def until(condition):
    while not condition():
        await anyio.sleep(0.02)


async def test_a_session_pauses_and_another_worker_and_client_finish_it(shop):
    shop.hooks = [approval()]
    async with shop.open(heartbeat_timeout=2) as client:
        question = await paused(client)
    assert (question.reason, question.input, shop.paid) == ("question-text", {"to": "input-text"}, [])
    async with shop.open() as client:
        result = await client.answer("s", {question.id: Answer(True, input={"to": "bob"})}, by="ann")
        assert await client.wait("s") == result
    assert result.text.startswith("reply-text: result-text") and shop.paid == ["bob"]
    assert {decision.by for decision in result.decisions if decision.slot == "answer"} == {"ann"}


async def test_a_cancel_frees_the_id_of_a_paused_session_that_was_deleted(shop):
    shop.hooks = [approval()]
    async with shop.open() as client:
        await paused(client)
        await shop.store.delete("s")
        with pytest.raises(SessionError, match="deleted from the store"):
            await client.cancel("s")
        await client.answer("s", {(await paused(client)).id: True})
    assert len(shop.paid) == 1


async def test_a_delegates_question_is_answered_at_the_root(shop):
    def manager(**given):
        clerk = shop.build(store=None, session=None).as_tool(name="clerk")
        model = ScriptedModel(lambda request: "Done." if len(request.messages) > 1 else call("clerk", prompt="Pay."))
        return Agent(model, tools=[clerk], name="manager", **given)

    shop.hooks = [approval()]
    async with shop.open(factory=manager) as client:
        result = await client.answer("s", {(await paused(client)).id: True})
    assert (result.text, len(shop.paid)) == ("Done.", 1)


async def test_a_paused_session_holds_no_worker(shop):
    shop.hooks = [approval()]
    async with shop.open(max_sessions=1) as client:
        for session in "abc":
            await client.start(session, "Pay.")
            assert (await client.wait(session)).stop_reason == "interrupt"


async def test_a_second_prompt_continues_the_session_but_not_while_it_is_paused(shop):
    shop.hooks = [approval()]
    picture = Image(b"\x89PNG\r\n\x1a\n", "image/png")
    async with shop.open() as client:
        question = await paused(client)
        with pytest.raises(SessionError, match="running or paused"):
            await client.start("s", "Again.")
        await client.answer("s", {question.id: False})
        await client.start("s", [picture, "Again."], invocation_state={"user": "ann"})
        assert (await client.wait("s")).invocation_state["user"] == "ann"
    messages = shop.model.requests[-1].messages
    assert (len(messages), messages[-1].content[0], shop.paid) == (5, picture, [])


async def test_neither_the_transcript_nor_a_result_enters_temporals_history(shop):
    shop.hooks = [approval()]
    async with shop.open() as client:
        await client.answer("s", {(await paused(client)).id: True}, by="approver-text")
    history = await shop.history_bytes()
    texts = ["prompt", "approver", "system", "input", "question", "result", "reply"]
    assert [text for text in texts if f"{text}-text".encode() in history] == ["prompt", "approver"]


async def test_a_codec_covers_what_does_enter_the_history(shop):
    class Reversed(PayloadCodec):
        async def encode(self, payloads):
            return [type(payload)(metadata=payload.metadata, data=payload.data[::-1]) for payload in payloads]

        decode = encode

    shop.hooks = [approval()]
    connect = {"data_converter": DataConverter(payload_codec=Reversed())}
    async with shop.worker(connect=connect), shop.client(connect=connect) as client:
        result = await client.answer("s", {(await paused(client)).id: True}, by="approver-text")
    assert result.stop_reason == "end_turn"
    assert b"-text" not in await shop.history_bytes()


async def test_a_failed_step_is_retried_and_its_error_text_stays_out_of_history_and_log(shop, caplog):
    def flaky(*, store, session):
        agent = shop.build(store=store, session=session)
        if shop.builds == 1:
            raise RuntimeError("error-text")
        return agent

    async with shop.open(factory=flaky) as client:
        await client.start("s", "Pay.")
        assert (await client.wait("s")).stop_reason == "end_turn"
    history = await shop.history_bytes()
    assert b"RuntimeError" in history and b"error-text" not in history
    assert f"RuntimeError at {__file__}:" in caplog.text and "error-text" not in caplog.text


async def test_a_policys_stop_is_not_retried(shop):
    shop.hooks = [guard(lambda event: event.stop(Reason("over_budget", "stop-text")), on=BeforeToolCallEvent)]
    async with shop.open() as client:
        await client.start("s", "Pay.")
        with pytest.raises(InvocationCancelled) as stopped:
            await client.wait("s")
    assert stopped.value.reason == Reason("over_budget", "stop-text")
    assert (await shop.attempts(), len(shop.model.requests), shop.paid) == ([1], 1, [])
    assert b"stop-text" not in await shop.history_bytes()


async def test_a_refused_session_start_is_not_retried(shop):
    @guard
    def closed(event: SessionStartEvent):
        event.cancel = Reason("closed", "We are closed.")

    shop.hooks = [closed]
    async with shop.open() as client:
        await client.start("s", "Pay.")
        with pytest.raises(SessionError, match="closed: A subscriber refused"):
            await client.wait("s")
    assert await shop.attempts() == [1]


async def test_a_refused_key_is_not_retried_and_fails_the_workflow(shop):
    with FakeAPI([HttpError(401)]) as api:
        shop.model = Claude(base_url=api.url, api_key="dummy")
        async with shop.open() as client:
            await client.start("s", "Pay.")
            with pytest.raises(InvocationCancelled, match="AuthenticationError"):
                await client.wait("s")
    failure = (await shop.history())[-1].workflow_execution_failed_event_attributes.failure
    assert (failure.application_failure_info.type, len(api.requests)) == ("authentication", 1)
    assert await shop.attempts() == [1]


@pytest.mark.parametrize(("max_retries", "stop_reason"), [(2, "end_turn"), (1, "error")])
async def test_temporal_retries_an_outage_up_to_the_agents_limit(shop, max_retries, stop_reason):
    outage = turn(error=ModelError("Down.", code="overloaded", retryable=True))
    model = ScriptedModel([outage, outage, "Back."])
    async with shop.open(factory=lambda **given: Agent(model, max_retries=max_retries, **given)) as client:
        await client.start("s", "Hello.")
        with suppress(InvocationCancelled):
            await client.wait("s")
    assert (await read_session(shop.store, "s")).result.stop_reason == stop_reason
    assert await shop.attempts() == [max_retries + 1] == [len(model.requests)]


async def test_an_unanswered_question_expires_and_a_late_answer_is_refused(shop):
    shop.hooks = [approval(expires_in=0.5)]
    async with shop.open() as client:
        await client.start("s", "Pay.")
        result = await client.wait("s", until_end=True)
        [held] = [entry async for entry in read_entries(shop.store, "s") if isinstance(entry, Held)]
        with pytest.raises(AnswerError, match="has ended"):
            await client.answer("s", {held.interrupts[0].id: True})
    assert (result.text, shop.paid) == ("reply-text: Nobody answered 'approval' in time.", [])


async def test_a_wrong_answer_leaves_the_question_waiting(shop):
    shop.hooks = [approval()]
    async with shop.open() as client:
        question = await paused(client)
        with pytest.raises(AnswerError, match=f"No question with the id 'other'.*{question.id}"):
            await client.answer("s", {"other": True})
        with pytest.raises(AnswerError, match=json.dumps({"type": "boolean"})):
            await client.answer("s", {question.id: "perhaps"})
        assert shop.paid == []
        assert (await client.answer("s", {question.id: True})).stop_reason == "end_turn"


async def test_of_two_racing_answers_one_wins(shop):
    shop.hooks, outcomes = [approval()], []

    async def answer(client, question):
        try:
            outcomes.append((await client.answer("s", {question.id: True})).stop_reason)
        except AnswerError:
            outcomes.append("refused")

    async with shop.open() as client:
        question = await paused(client)
        async with anyio.create_task_group() as group:
            group.start_soon(answer, client, question)
            group.start_soon(answer, client, question)
    assert (sorted(outcomes), len(shop.paid)) == (["end_turn", "refused"], 1)


async def test_a_worker_that_lacks_a_guard_does_not_resume_unless_it_is_retired(shop, caplog):
    shop.hooks = [approval(), guard(lambda event: None, on=BeforeToolCallEvent, name="old_rule")]
    async with shop.open(heartbeat_timeout=2) as client:
        question = await paused(client)
    del shop.hooks[1]
    async with shop.open() as client, anyio.create_task_group() as group:
        group.start_soon(client.answer, "s", {question.id: True})
        await until(lambda: "lacks: old_rule" in caplog.text)
        group.cancel_scope.cancel()
    assert shop.paid == []
    async with shop.open(retired=["old_rule"]) as client:
        assert (await client.wait("s", until_end=True)).stop_reason == "end_turn"


async def test_a_factory_that_drops_the_store_runs_nothing(shop, caplog):
    async with shop.open(factory=lambda store, session: shop.build(store=None, session=session)) as client:
        await client.start("s", "Pay.")
        await until(lambda: "must pass on what it gets" in caplog.text)
    assert shop.model.requests == []


async def cancelled(client):
    with pytest.raises(InvocationCancelled) as stopped:
        await client.wait("s", until_end=True)
    return stopped.value


async def test_cancel_ends_a_paused_session(shop):
    shop.hooks = [approval()]
    async with shop.open() as client:
        await paused(client)
        await client.cancel("s", Reason("withdrawn", "Never mind."))
        assert (await cancelled(client)).reason == Reason("withdrawn", "Never mind.")
        await client.cancel("s")
    assert ((await read_session(shop.store, "s")).phase, shop.paid) == ("idle", [])


async def test_cancel_cuts_a_running_tool_off_even_when_no_worker_is_free(shop):
    shop.may_finish = anyio.Event()
    async with shop.open(max_sessions=1) as client:
        await client.start("s", "Pay.")
        await shop.paying.wait()
        await client.cancel("s")
        assert [made.status for made in (await cancelled(client)).result.tool_calls] == ["cancelled"]


async def test_a_cancel_while_the_agent_is_starting_is_not_lost(shop):
    starting, signalled = anyio.Event(), anyio.Event()

    @guard
    async def slow_start(event: SessionStartEvent):
        starting.set()
        await signalled.wait()

    lease = shop.store.lease
    shop.store.lease = lambda session, on_signal: lease(session, lambda why: (on_signal(why), signalled.set()))
    shop.hooks = [approval()]
    async with shop.open() as client, anyio.create_task_group() as group:
        question = await paused(client)
        shop.hooks.append(slow_start)

        async def answer():
            with pytest.raises(InvocationCancelled):
                await client.answer("s", {question.id: True})

        group.start_soon(answer)
        await starting.wait()
        await client.cancel("s")
    assert shop.paid == []


async def test_temporals_own_cancel_ends_the_run_too(shop):
    shop.may_finish = anyio.Event()
    async with shop.open() as client:
        await client.start("s", "Pay.")
        await shop.paying.wait()
        await shop.on_workflow(lambda workflow: workflow.cancel())
        assert (await cancelled(client)).reason.message == "The workflow was cancelled."


async def test_a_session_cancelled_in_the_queue_never_reaches_the_model(shop):
    async with shop.client() as client:
        await client.start("s", "Pay.")
    await shop.on_workflow(lambda workflow: workflow.cancel())
    async with shop.open() as client:
        await cancelled(client)
    assert shop.model.requests == []


async def test_a_terminated_workflow_is_reported_and_its_run_is_not_overwritten(shop):
    shop.hooks = [approval()]
    async with shop.open() as client:
        await paused(client)
        await shop.on_workflow(lambda workflow: workflow.terminate())
        with pytest.raises(SessionError, match="closed without ending its run"):
            await client.cancel("s")
        await client.start("s", "Again.")
        with pytest.raises(SessionError, match="End it with Agent.cancel"):
            await client.wait("s")


async def test_a_tool_that_outlasts_the_grace_is_unknown_and_not_repeated(shop):
    shop.may_finish = anyio.Event()
    async with shop.open(grace=0.1) as client:
        await client.start("s", "Pay.")
        await shop.paying.wait()
    assert (await read_session(shop.store, "s")).phase == "running"
    async with shop.open() as client:
        result = await client.wait("s")
    assert ([made.status for made in result.tool_calls], len(shop.paid)) == (["unknown"], 1)


async def test_a_lone_error_leaves_the_block_bare(shop):
    with pytest.raises(KeyError):
        async with shop.worker():
            raise KeyError


async def test_wrong_requests_are_refused_with_the_cause(shop):
    async with shop.client() as client:
        with pytest.raises(SessionError, match="no workflow"):
            await client.wait("never-started")
        with pytest.raises(ValueError, match="limit is 1,000,000"):
            await client.start("s", "x" * 1_000_001)
        with pytest.raises(ValueError, match="empty"):
            await client.start("s", "")
        with pytest.raises(ValueError, match="printable"):
            await client.start("a\nb", "Pay.")
        with pytest.raises(TypeError, match="interrupt.id"):
            await client.answer("s", True)
    with pytest.raises(ValueError, match="no namespace 'nowhere'"):
        await shop.worker(connect={"namespace": "nowhere"}).__aenter__()
    with pytest.raises(TypeError, match="function of `store` and `session`"):
        await shop.worker(lambda: None).__aenter__()


async def test_an_id_is_measured_in_bytes_as_temporal_does(shop):
    room = 1000 - len(f"{shop.queue}/")
    longest = "🙂" * (room // 4) + "x" * (room % 4)
    async with shop.open() as client:
        await client.start(longest, "Pay.")
        assert (await client.wait(longest)).stop_reason == "end_turn"
        for request in (lambda id: client.start(id, "Pay."), client.wait, client.cancel):
            with pytest.raises(ValueError, match="1,001 bytes"):
                await request(longest + "x")


@pytest.mark.parametrize(("queue", "cause"), [("é" * 500, "limit is 1,000"), ("/_sys/mine", "for itself")])
async def test_a_task_queue_that_temporal_would_refuse_is_refused_at_once(shop, queue, cause):
    shop.queue = queue
    for opening in (shop.client(), shop.worker()):
        with pytest.raises(ValueError, match=cause):
            await opening.__aenter__()


async def authors(shop):
    entries = [entry async for entry in read_entries(shop.store, "s")]
    return [(type(entry).__name__, entry.by) for entry in entries if isinstance(entry, Started | Ended)]


async def prompts(shop):
    return [message.text for message in (await read_session(shop.store, "s")).messages if message.role == "user"]


def pays_twice_unless_told(request):
    if request.messages[-1].text == "Stop that.":
        return "Stopped."
    return [call("pay", to="ann"), call("pay", to="bob")]


async def signalled(shop, count):
    while sum(event.HasField("workflow_execution_signaled_event_attributes") for event in await shop.history()) < count:
        await anyio.sleep(0.02)


async def test_a_prompt_steers_a_running_session_whose_call_finishes_and_whose_next_call_never_starts(shop):
    shop.model, shop.may_finish = ScriptedModel(pays_twice_unless_told), anyio.Event()
    async with shop.open() as client:
        await client.start("s", "Pay both.", by="ann")
        await shop.paying.wait()
        async with anyio.create_task_group() as group:
            group.start_soon(partial(client.start, "s", "Stop that.", steer=True, by="bob"))
            await signalled(shop, 1)
            await anyio.sleep(1.5)  # The worker polls the store for signals.
            shop.may_finish.set()
        assert (await client.wait("s")).text == "Stopped."
    assert shop.paid == ["ann"]
    results = [result.text for message in (await read_session(shop.store, "s")).messages for result in message.results]
    assert results[0] == "result-text"
    assert await authors(shop) == [("Started", "ann"), ("Ended", "bob"), ("Started", "bob"), ("Ended", None)]


async def test_a_prompt_steers_a_paused_session_and_starts_an_idle_one(shop):
    shop.model, shop.hooks = ScriptedModel(pays_twice_unless_told), [approval()]
    async with shop.open() as client:
        await client.start("s", "Pay both.", steer=True)
        assert (await client.wait("s")).interrupts
        await client.start("s", "Stop that.", steer=True)
        assert (await client.wait("s")).text == "Stopped."
    ends = [entry.stop_reason async for entry in read_entries(shop.store, "s") if isinstance(entry, Ended)]
    assert (ends, shop.paid) == (["steered", "end_turn"], [])


async def test_a_prompt_that_is_steered_while_it_is_queued_stays_in_the_history(shop):
    shop.model = ScriptedModel(["Stopped."])
    with anyio.fail_after(60):
        async with shop.client() as client, anyio.create_task_group() as group:
            await client.start("s", "Pay both.")

            async def work_later():
                await signalled(shop, 1)
                async with shop.worker():
                    await done.wait()

            done = anyio.Event()
            group.start_soon(work_later)
            await client.start("s", "Stop that.", steer=True)
            assert (await client.wait("s")).text == "Stopped."
            done.set()
    assert "".join(await prompts(shop)).startswith("Pay both.")


async def test_a_cancel_overtakes_a_steer_that_waits_for_a_stuck_tool(shop):
    shop.model, shop.may_finish = ScriptedModel(pays_twice_unless_told), anyio.Event()
    async with shop.open() as client, anyio.create_task_group() as group:
        await client.start("s", "Pay both.")
        await shop.paying.wait()
        group.start_soon(partial(client.start, "s", "Stop that.", steer=True))
        await signalled(shop, 1)
        await client.cancel("s")
    assert shop.paid == ["ann"] and [kind for kind, _ in await authors(shop)][:2] == ["Started", "Ended"]


async def test_a_cancel_has_an_author_and_an_answers_note_reaches_the_model(shop):
    shop.hooks = [approval()]
    async with shop.open() as client:
        question = await paused(client)
        result = await client.answer("s", {question.id: Answer(False, note="Ask for a receipt.")})
        assert "Ask for a receipt." in result.text
        await paused(client)
        await client.cancel("s", by="ann")
    assert (await authors(shop))[-1] == ("Ended", "ann")
