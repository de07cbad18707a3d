"""Imports, steering, wrapping, progress and questions, under `Agent` and under `BlockingAgent`."""

import asyncio
import contextvars
import inspect
import sqlite3
import threading
from contextlib import asynccontextmanager, closing

import msgspec
import pytest

from actors import Agent, Answer, BlockingAgent, InvocationCancelled, Model, ToolContext, tool
from actors.journal import Ended, Started
from actors.policies import Approval, Redact
from actors.stores import SQLiteStore, fork, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterModelCallEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Message,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
    around,
    hook,
)

from .test_asyncio import calling, echo

pytestmark = pytest.mark.loops("asyncio", "uvloop")


class InThreads:
    """A `BlockingAgent` whose methods a test can await, so that one test serves both forms."""

    def __init__(self, model, **options):
        self._agent = BlockingAgent(model, **options)

    def __getattr__(self, name):
        member = getattr(self._agent, name)
        if not inspect.iscoroutinefunction(getattr(Agent, name)):
            return member
        return lambda *arguments, **options: asyncio.to_thread(member, *arguments, **options)

    async def __aenter__(self):
        await asyncio.to_thread(self._agent.__enter__)
        return self

    async def __aexit__(self, *exception):
        await asyncio.to_thread(self._agent.__exit__)


@pytest.fixture(params=[Agent, InThreads], ids=["asyncio", "blocking"])
def Kind(request):
    return request.param


@pytest.fixture
def store(tmp_path):
    with closing(SQLiteStore(tmp_path / "sessions.db", fsync=False)) as store:
        yield store


async def streamed(agent, prompt):
    def read():
        with agent.stream(prompt) as events:
            return list(events)

    if isinstance(agent, InThreads):
        return await asyncio.to_thread(read)
    async with agent.stream(prompt) as events:
        return [event async for event in events]


async def until(flag):
    while not flag.is_set():
        await asyncio.sleep(0.005)


async def authors(store):
    async def read():
        return [(type(e), e.by) async for e in read_entries(store, "s") if isinstance(e, Started | Ended)]

    return await read()


def joined(events, kind):
    return "".join(event.text for event in events if type(event) is kind)


async def test_an_imported_history_passes_the_hooks_and_can_be_forked(Kind, store):
    model = ScriptedModel(["Noted.", "Again."])
    earlier = [Message.user("My key is SECRET."), Message.assistant("I see.")]
    async with Kind(model, messages=earlier, hooks=[Redact("SECRET")], store=store, session="s") as agent:
        await agent.invoke("Go on.")
    await fork(store, "s", "copy")
    async with Kind(model, store=store, session="copy") as agent:
        await agent.invoke("More.")
    texts = [message.text for message in model.requests[-1].messages]
    assert texts == ["My key is [redacted].", "I see.", "Go on.", "Noted.", "More."]


async def test_a_prompt_steers_a_run_whose_call_finishes_and_whose_next_call_never_starts(Kind, store):
    working, steering, ran = threading.Event(), threading.Event(), []

    @tool
    async def work(step: int) -> str:
        working.set()
        await until(steering)
        while agent.statistics().actors[0].queued < 2:
            await asyncio.sleep(0.005)
        ran.append(step)
        return "Worked."

    model = ScriptedModel([[call("work", step=1), call("work", step=2)], "Turning."])
    async with Kind(model, tools=[work], store=store, session="s") as agent:
        first = asyncio.ensure_future(agent.invoke("Go.", by="ann"))
        await until(working)
        steering.set()
        second = await agent.invoke("No, left.", steer=True, by="bob")
    assert ((await first).stop_reason, second.text, ran) == ("steered", "Turning.", [1])
    assert await authors(store) == [(Started, "ann"), (Ended, "bob"), (Started, "bob"), (Ended, None)]


async def test_the_stop_button_keeps_what_was_read_and_has_an_author(Kind, store):
    said = threading.Event()

    class Slow(Model):
        id = "slow"

        async def respond(self, request):
            await request.on_text("Once upon")
            said.set()
            await asyncio.Event().wait()

    async with Kind(Slow(), store=store, session="s") as agent:
        run = asyncio.ensure_future(agent.invoke("A story."))
        await until(said)
        assert await agent.cancel(keep_text=True, by="ann")
        with pytest.raises(InvocationCancelled) as stop:
            await run
        assert stop.value.result.text == agent.messages[-1].text == "Once upon"
    assert (await authors(store))[-1] == (Ended, "ann")


class Verdict(msgspec.Struct):
    guilty: bool


async def test_a_delegate_starts_from_its_callers_history_and_answers_in_a_type(Kind):
    inner = ScriptedModel([call("echo"), '{"guilty": true}'])
    judge = Kind(inner, tools=[echo], name="judge").as_tool(history=True, output=Verdict)
    async with Kind(calling("judge", prompt="Decide."), tools=[judge]) as agent:
        [made] = (await agent.invoke("The evidence.")).tool_calls
    assert msgspec.json.decode(made.result.text, type=Verdict) == Verdict(True)
    assert "The evidence." in inner.requests[0].messages[0].text
    assert inner.requests[1].messages[-1].results[0].text == "hi"


async def test_an_asyncio_lock_round_a_tool_keeps_parallel_calls_apart(Kind):
    lock, log = asyncio.Lock(), []

    @around
    async def locked(event: BeforeToolCallEvent):
        async with lock:
            yield

    @tool(parallel=True)
    async def work() -> None:
        log.append("in")
        await asyncio.sleep(0.01)
        log.append("out")

    async with Kind(ScriptedModel([[call("work")] * 3, "Done."]), tools=[work], hooks=[locked]) as agent:
        await agent.invoke("Go.")
    assert log == ["in", "out"] * 3 and not lock.locked()


async def test_a_transaction_round_a_tool_shares_its_task_and_is_rolled_back_when_it_raises(Kind, tmp_path):
    current = contextvars.ContextVar("connection")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE orders (item)")

    @asynccontextmanager
    async def transaction():
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:  # It is for this thread alone.
            yield connection

    @around
    async def atomic(event: BeforeToolCallEvent):
        async with transaction() as connection:
            token = current.set((connection, asyncio.current_task()))
            try:
                yield
            finally:
                current.reset(token)

    @tool(reentrant=True)
    async def order(item: str) -> bool:
        connection, task = current.get()
        connection.execute("INSERT INTO orders VALUES (?)", (item,))
        await asyncio.sleep(0)
        if item == "unicorn":
            raise LookupError
        return task is asyncio.current_task()

    model = ScriptedModel([[call("order", item="unicorn"), call("order", item="tea")], "Done."])
    async with Kind(model, tools=[order], hooks=[atomic]) as agent:
        failed, ordered = (await agent.invoke("Go.")).tool_calls
    assert (failed.status, ordered.result.text) == ("error", "true")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        assert connection.execute("SELECT item FROM orders").fetchall() == [("tea",)]


async def test_a_cancel_unwinds_what_is_held_round_a_tool_and_a_model_call(Kind):
    lock, hanging, log = asyncio.Lock(), threading.Event(), []

    @around
    async def locked(event: BeforeToolCallEvent | BeforeModelCallEvent):
        async with lock:
            try:
                yield
            except BaseException as error:
                log.append(type(error))
                raise
            log.append(type(event))

    @tool
    async def hang() -> None:
        hanging.set()
        await asyncio.Event().wait()

    async with Kind(calling("hang"), tools=[hang], hooks=[locked]) as agent:
        run = asyncio.ensure_future(agent.invoke("Go."))
        await until(hanging)
        await agent.cancel()
        with pytest.raises(InvocationCancelled):
            await run
    assert log == [BeforeModelCallEvent, asyncio.CancelledError] and not lock.locked()


async def test_an_asyncio_timeout_round_a_tool_ends_that_call_and_not_the_run(Kind):
    @around
    async def briefly(event: BeforeToolCallEvent):
        async with asyncio.timeout(0.01):
            yield

    @tool
    async def hang() -> None:
        await asyncio.Event().wait()

    async with Kind(calling("hang"), tools=[hang], hooks=[briefly]) as agent:
        result = await agent.invoke("Go.")
    assert result.text == "Done." and result.tool_calls[0].result.is_error


async def test_a_call_does_not_run_if_its_around_fails_first(Kind):
    @around
    async def connect(event: BeforeToolCallEvent):
        await asyncio.sleep(0)
        raise ConnectionError
        yield

    async with Kind(calling(), tools=[echo], hooks=[connect]) as agent:
        assert (await agent.invoke("Go.")).tool_calls[0].status == "cancelled"


@pytest.mark.parametrize("where", ["alone", "in a task group", "in an around", "in a thread"])
async def test_a_tool_asks_and_gets_its_answer_after_a_restart(Kind, store, where):
    async def ask(context):
        await asyncio.sleep(0)
        return context.interrupt("size", answer_type=int)

    @tool(reentrant=True)
    async def order(context: ToolContext) -> int:
        if where == "in a thread":
            return await asyncio.to_thread(context.interrupt, "size", answer_type=int)
        if where != "in a task group":
            return await ask(context)
        async with asyncio.TaskGroup() as group:
            size = group.create_task(ask(context))
        return size.result()

    @around
    async def wrapped(event: BeforeToolCallEvent):
        async with asyncio.Lock():
            yield

    options = {"tools": [order], "hooks": [wrapped] * (where == "in an around"), "store": store, "session": "s"}
    async with Kind(calling("order"), **options) as agent:
        [question] = (await agent.invoke("Go.")).interrupts
    async with Kind(calling("order"), **options) as agent:
        result = await agent.resume({question.id: 42})
    assert result.tool_calls[0].result.text == "42"


@pytest.mark.parametrize("name", ["on_the_loop", "in_a_thread"])
async def test_progress_passes_an_async_hook_and_is_heard_while_the_tool_runs(Kind, name):
    heard = threading.Event()

    @tool
    async def on_the_loop(context: ToolContext) -> None:
        context.progress("half way")
        await until(heard)
        context.progress("done")

    @tool
    def in_a_thread(context: ToolContext) -> None:
        context.progress("half way")
        heard.wait(20)
        context.progress("done")

    @hook
    async def shout(event: ToolProgressEvent):
        await asyncio.sleep(0)
        event.text = event.text.upper()
        heard.set()

    async with Kind(calling(name), tools=[on_the_loop, in_a_thread], hooks=[shout]) as agent:
        events = await streamed(agent, "Go.")
    assert [event.text for event in events if isinstance(event, ToolProgressEvent)] == ["HALF WAY", "DONE"]


async def test_thinking_and_inputs_are_streamed_scrubbed_and_numbered_by_attempt(Kind):
    @hook
    async def again(event: AfterModelCallEvent):
        await asyncio.sleep(0)
        event.retry = event.error is not None

    first = turn(thinking=["a SEC", "RET plan"], calls=[call("echo", text="SECRET")], input_chunk=3)
    model = ScriptedModel([first, turn(chunks=["Do"], error=ConnectionError()), "Done."])
    hooks = [Redact("SECRET"), hook(again, streaming=True)]
    async with Kind(model, tools=[echo], hooks=hooks) as agent:
        events = await streamed(agent, "Go.")
    assert joined(events, ThinkingDeltaEvent) == "a [redacted] plan"
    assert msgspec.json.decode(joined(events, ToolInputDeltaEvent)) == {"text": "[redacted]"}
    texts = [(event.attempt, event.text) for event in events if isinstance(event, TextDeltaEvent) and event.text]
    assert texts == [(1, "Do"), (2, "Done.")]


async def test_tools_come_and_go_from_outside_and_from_a_tool(Kind):
    @tool
    async def learn() -> None:
        await inner.add_tools(echo)

    model = ScriptedModel([call("learn"), call("echo"), "Done.", "Bye."])
    async with Kind(model) as agent:
        inner = getattr(agent, "_agent", agent)
        if Kind is InThreads:  # An async tool cannot wait for a `BlockingAgent`, but a sync one can.
            learn = tool(lambda: inner.add_tools(echo), name="learn", description="Learn.")
        await agent.add_tools(learn)
        assert (await agent.invoke("Go.")).tool_calls[1].result.text == "hi"
        await agent.remove_tools("learn")
        await agent.invoke("Stop.")
    offered = [[spec.name for spec in request.tools] for request in model.requests]
    assert offered == [["learn"], ["learn", "echo"], ["learn", "echo"], ["echo"]]


async def test_a_reviewer_refuses_with_a_note_and_then_allows_always(Kind, store):
    model = ScriptedModel([call("echo"), call("echo"), "Done.", call("echo"), "Done again."])
    options = {"tools": [echo], "hooks": [Approval("echo", remember=True)], "store": store, "session": "s"}
    async with Kind(model, **options) as agent:
        [question] = (await agent.invoke("Go.")).interrupts
        [question] = (await agent.resume({question.id: Answer(False, note="Say why first.")})).interrupts
        await agent.resume({question.id: "always"})
    async with Kind(model, **options) as agent:
        assert (await agent.invoke("Again.")).tool_calls[0].status == "ok"
    assert "Say why first." in model.requests[1].messages[-1].results[0].text
