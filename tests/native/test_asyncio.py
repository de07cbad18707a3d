import asyncio
import contextvars
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from actors import Agent, BlockingAgent, InvocationCancelled, SessionError, ToolContext, tool
from actors.bridges.callbacks import Callbacks
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    Actor,
    AfterInvocationEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeToolCallEvent,
    SessionEndEvent,
    SessionStartEvent,
    TextDeltaEvent,
    guard,
    hook,
    maybe,
    observer,
)
from tests.bridges.servers import PATIENCE, under_uvicorn

pytestmark = pytest.mark.loops("asyncio", "uvloop")


@tool
async def echo(text: str = "hi") -> str:
    """Say it back."""
    await asyncio.sleep(0)
    return text


@guard(tools=maybe("echo"))
async def approve(event: BeforeToolCallEvent):
    await asyncio.sleep(0)
    if not event.interrupt("approval"):
        event.cancel = "Refused."


def calling(name="echo", **input):
    return ScriptedModel(lambda request: "Done." if request.messages[-1].results else call(name, **input))


class Hang:
    """A tool that waits for ever, and whose clean-up has to await."""

    def __init__(self):
        self.started = asyncio.Event()
        self.log = []

    @tool
    async def hang(self) -> None:
        """Wait."""
        self.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            self.log.append("cleaned up")

    def note(self, event: AfterToolCallEvent | AfterInvocationEvent):
        self.log.append(getattr(event, "status", None) or event.result.stop_reason)

    def agent(self):
        return Agent(calling("hang"), tools=[self], hooks=[observer(self.note)])


async def test_the_users_async_code_runs_on_the_callers_loop_with_its_context():
    request, seen = contextvars.ContextVar("request"), {}

    async def note(name):
        await asyncio.sleep(0)
        seen[name] = asyncio.get_running_loop(), request.get()

    @tool
    async def work() -> None:
        """Work."""
        await note("tool")

    class Audit(Actor):
        @hook
        async def method(self, event: BeforeToolCallEvent):
            await note("actor")

    def subscriber(name):
        async def handle(event: BeforeToolCallEvent):
            await note(name)

        return handle

    hooks = [hook(subscriber("hook")), guard(subscriber("guard")), observer(subscriber("observer")), Audit()]
    hooks += [observer(subscriber("required"), required=True), Callbacks({"pre_tool_use": subscriber("callback")})]
    async with Agent(calling("work"), tools=[work], hooks=hooks) as agent:
        request.set("r1")
        assert (await agent.invoke("Go.")).tool_calls[0].status == "ok"
    names = ["tool", "actor", "hook", "guard", "observer", "required", "callback"]
    assert seen == dict.fromkeys(names, (asyncio.get_running_loop(), "r1"))


async def test_a_lifespan_holds_asyncio_resources_in_one_task():
    class Service(Actor):
        @asynccontextmanager
        async def lifespan(self):
            self.tasks = [asyncio.current_task()]
            async with await asyncio.start_server(lambda _, w: (w.write(b"pong"), w.close()), "127.0.0.1") as server:
                self.address = server.sockets[0].getsockname()
                yield
            self.tasks.append(asyncio.current_task())

        @tool
        async def ping(self) -> str:
            """Ping."""
            reader, writer = await asyncio.open_connection(*self.address)
            reply = await reader.read()
            writer.close()
            return reply.decode()

    async with Agent(calling(), tools=[service := Service()]) as agent:
        assert (await agent.call_tool("ping")).text == "pong"
    entered, left = service.tasks
    assert entered is left


async def test_a_lifespan_that_cannot_start_raises_its_own_error():
    class Broken(Actor):
        max_restarts = 0

        @asynccontextmanager
        async def lifespan(self):
            raise OSError("no database")
            yield

    with pytest.raises(OSError, match="no database"):
        await Agent(calling(), hooks=[Broken()]).__aenter__()


async def test_a_lifespan_that_fails_later_is_restarted():
    lives, fail = asyncio.Queue(), asyncio.Queue()

    async def background():
        raise await fail.get()

    class Flaky(Actor):
        @asynccontextmanager
        async def lifespan(self):
            async with asyncio.TaskGroup() as group:
                task = group.create_task(background())
                lives.put_nowait(task)
                yield
                task.cancel()

    async with Agent(calling(), hooks=[Flaky()]):
        first = await lives.get()
        fail.put_nowait(OSError("dropped"))
        assert await lives.get() is not first


async def test_an_async_guard_pauses_and_another_agent_resumes_from_the_store(tmp_path):
    def build():
        return Agent(calling(), tools=[echo], hooks=[approve], store=SQLiteStore(tmp_path / "db"), session="s")

    async with build() as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        with pytest.raises(SessionError, match="is paused"):
            await agent.invoke("Again.")
    async with build() as agent:
        assert agent.interrupts == (question,)
        assert (await agent.resume({question.id: True})).tool_calls[0].result.text == "hi"


async def raises(event):
    raise KeyError


async def hangs(event):
    await asyncio.Event().wait()


async def is_cancelled(event):
    task = asyncio.create_task(asyncio.sleep(1))
    task.cancel()
    await task


async def ignores_its_timeout(event):
    with pytest.raises(asyncio.CancelledError):
        await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("handler", "timeout", "code"),
    [
        (raises, None, "hook_error"),
        (is_cancelled, None, "hook_error"),
        (hangs, 0.01, "hook_timeout"),
        (ignores_its_timeout, 0.01, "hook_timeout"),
    ],
)
async def test_an_async_guard_fails_closed(handler, timeout, code):
    hooks = [guard(handler, on=BeforeToolCallEvent, timeout=timeout)]
    async with Agent(calling(), tools=[echo], hooks=hooks) as agent:
        result = await agent.invoke("Go.")
    assert (result.tool_calls[0].status, result.decisions[0].code) == ("cancelled", code)


async def test_cancelling_the_caller_closes_the_run_before_it_raises():
    async with (hang := Hang()).agent() as agent:
        task = asyncio.create_task(agent.invoke("Go."))
        await hang.started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert hang.log == ["cleaned up", "cancelled", "cancelled"]
        assert agent.messages[-1].results[0].is_error


async def test_an_anyio_scope_cancels_the_run_and_stops_the_agent():
    hang = Hang()

    async def run():
        async with agent:
            await agent.invoke("Go.")

    agent = hang.agent()
    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await hang.started.wait()
        group.cancel_scope.cancel()
    assert hang.log == ["cleaned up", "cancelled", "cancelled"]
    with pytest.raises(RuntimeError, match="not running"):
        await agent.invoke("Go.")


async def test_the_stop_button_reaches_a_tool_on_the_loop():
    async with (hang := Hang()).agent() as agent:
        task = asyncio.create_task(agent.invoke("Go."))
        await hang.started.wait()
        await agent.cancel("Enough.")
        assert hang.log[0] == "cleaned up"
        with pytest.raises(InvocationCancelled, match="Enough"):
            await task


async def test_a_stream_is_in_order_and_a_cancelled_read_loses_nothing():
    chunks = [f"{n} " for n in range(50)]
    async with Agent(ScriptedModel([turn(chunks=chunks)])) as agent, agent.stream("Count.") as events:
        seen = []
        while not seen or not isinstance(seen[-1], AfterInvocationEvent):
            read = asyncio.ensure_future(anext(events))
            await asyncio.sleep(0)
            read.cancel()
            await asyncio.wait([read])
            seen.append(await anext(events) if read.cancelled() else read.result())
        assert [event async for event in events] == []
    assert [event.text for event in seen if isinstance(event, TextDeltaEvent) and event.text] == chunks
    assert events.result.text == "".join(chunks)


async def test_leaving_a_stream_cancels_the_run_and_keeps_the_readers_exception():
    async with (hang := Hang()).agent() as agent:
        with pytest.raises(KeyError):
            async with agent.stream("Go."):
                await hang.started.wait()
                raise KeyError
        assert hang.log == ["cleaned up", "cancelled", "cancelled"]


async def test_a_stream_raises_the_runs_own_error():
    async with Agent(ScriptedModel([turn(error=OSError("down"))])) as agent:
        with pytest.raises(OSError, match="down"):
            async with agent.stream("Go.") as events:
                async for _ in events:
                    pass


def delegating(how):
    child = Agent(calling(), tools=[echo], name="child")

    async def invoke(prompt: str) -> str:
        return (await child.invoke(prompt)).text

    async def stream(prompt: str) -> str:
        async with child.stream(prompt) as events:
            async for _ in events:
                pass
        return events.result.text

    async def task_group(prompt: str) -> str:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(child.invoke(prompt))
        return task.result().text

    def blocking(prompt: str) -> str:
        return BlockingAgent(calling(), tools=[echo], name="child").invoke(prompt).text

    return child.as_tool() if how == "as_tool" else tool(locals()[how], name="child", reentrant=True)


@pytest.mark.parametrize("how", ["as_tool", "invoke", "stream", "task_group", "blocking"])
async def test_a_delegate_inherits_the_guards_and_pauses_at_the_root(how):
    async with Agent(calling("child", prompt="Echo."), tools=[delegating(how)], hooks=[approve]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        assert question.tool_name == "echo"
        (made,) = (await agent.resume({question.id: True})).tool_calls
    assert (made.status, made.result.text) == ("ok", "Done.")


async def test_a_guard_consults_an_agent():
    judge = Agent(ScriptedModel(["No."]), name="judge")

    @guard
    async def consult(event: BeforeToolCallEvent):
        event.cancel = (await judge.invoke("May it?")).text

    async with Agent(calling(), tools=[echo], hooks=[consult]) as agent:
        assert (await agent.invoke("Go.")).tool_calls[0].result.text == "No."


async def test_a_hook_is_added_and_removed_while_the_agent_runs():
    async with Agent(calling(), tools=[echo]) as agent:
        handle = agent.add_hook(BeforeToolCallEvent, guard(lambda event: setattr(event, "cancel", "No.")), name="deny")
        assert "deny" in str(agent.explain())
        assert (await agent.call_tool("echo")).text == "No."
        handle.unsubscribe()
        assert (await agent.call_tool("echo")).text == "hi"


def test_agents_on_several_loops_run_each_in_its_own_thread():
    threads = set()

    async def many():
        barrier = asyncio.Barrier(20)

        @tool
        async def meet() -> None:
            """Wait for all the others."""
            await barrier.wait()

        async def one():
            hooks = [observer(lambda event: threads.add(threading.current_thread()), on=AgentEvent)]
            async with Agent(calling("meet"), tools=[meet], hooks=hooks) as agent:
                return (await agent.invoke("Go.")).tool_calls[0].status

        return await asyncio.wait_for(asyncio.gather(*[one() for _ in range(20)]), PATIENCE)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(asyncio.run, [many(), many()])) == [["ok"] * 20] * 2
    assert len(threads) == 2


def test_fastapi_under_uvicorn_answers_streams_and_cancels_when_the_client_leaves():
    closed, statuses = threading.Event(), []

    @tool
    async def lookup(context: ToolContext) -> str:
        """Use something that belongs to the server's loop."""
        return await context.context

    def note(event: AfterToolCallEvent):
        statuses.append(event.status)
        closed.set()

    agent = Agent(calling("lookup"), tools=[lookup], hooks=[observer(note)])

    @asynccontextmanager
    async def lifespan(app):
        async with agent:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.get("/ask")
    async def ask():
        row = asyncio.create_task(asyncio.sleep(0.01, "a row"))
        return (await agent.invoke("Go.", context=row)).tool_calls[0].result.text

    @app.get("/stream")
    async def stream():
        async def lines():
            async with agent.stream("Go.", context=asyncio.Future()) as events:
                async for event in events:
                    yield f"{type(event).__name__}\n"

        return StreamingResponse(lines())

    with under_uvicorn(app) as url, httpx.Client(base_url=url, trust_env=False, timeout=PATIENCE) as client:
        with client.stream("GET", "/stream") as response:
            assert "BeforeToolCallEvent" in response.iter_lines()
        assert closed.wait(PATIENCE)
        assert client.get("/ask").json() == "a row"
    assert statuses == ["cancelled", "ok"]


def test_the_blocking_form_pauses_resumes_and_streams():
    with BlockingAgent(calling(), tools=[echo], hooks=[approve], state={"n": 1}) as agent:
        (question,) = agent.invoke("Go.").interrupts
        assert agent.interrupts == (question,)
        with agent.stream(answers={question.id: True}) as events:
            assert [event.result.text for event in events if isinstance(event, AfterToolCallEvent)] == ["hi"]
        assert (events.result.text, agent.messages[-1].text, agent.state) == ("Done.", "Done.", {"n": 1})


def test_another_thread_cancels_a_blocking_run():
    started = threading.Event()
    hooks = [observer(lambda event: started.set(), on=BeforeToolCallEvent)]
    with BlockingAgent(calling("hang"), tools=[Hang()], hooks=hooks) as agent, ThreadPoolExecutor() as pool:
        run = pool.submit(agent.invoke, "Go.")
        assert started.wait(PATIENCE)
        agent.cancel()
        assert isinstance(run.exception(PATIENCE), InvocationCancelled)


def test_the_blocking_form_refuses_to_block_its_own_loop():
    @tool
    async def nested() -> str:
        """Block the loop."""
        return BlockingAgent(calling()).invoke("Go.").text

    with BlockingAgent(calling(), tools=[nested]) as agent:
        assert "In async code, await an Agent" in agent.call_tool("nested").text


SCRIPT = """
import asyncio, os, signal, warnings
from actors import tool
from actors import Agent, BlockingAgent
from actors.testing import ScriptedModel, call
from hookbus import AfterInvocationEvent, observer

@tool
async def hang() -> None:
    print("started", flush=True)
    await asyncio.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
with BlockingAgent(ScriptedModel(["Hello."])) as agent:
    agent.invoke("Go.")
warnings.simplefilter("ignore", DeprecationWarning)
if not os.fork():
    with BlockingAgent(ScriptedModel(["forked"])) as agent:
        print(agent.invoke("Go.").text, flush=True)
    os._exit(0)
os.wait()
closing = observer(lambda event: print(event.result.stop_reason), on=AfterInvocationEvent)
with BlockingAgent(ScriptedModel([call("hang")]), tools=[hang], hooks=[closing]) as agent:
    try:
        agent.invoke("Go.")
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_a_script_survives_a_fork_and_ctrl_c_and_exits_quietly():
    with subprocess.Popen([sys.executable, "-c", SCRIPT], stdout=-1, stderr=-1, text=True) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["forked\n", "started\n"]
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=PATIENCE) == ("cancelled\ninterrupted\n", "")


def test_the_blocking_form_has_every_method_of_an_agent():
    names = {name for name in vars(Agent) if not name.startswith(("_", "on_"))}
    assert names - set(dir(BlockingAgent(calling()))) == set()


@pytest.mark.loops("asyncio", "trio")
@pytest.mark.parametrize("how", ["BlockingAgent", "asyncio.run"])
async def test_an_agent_that_a_sync_tool_invokes_is_a_delegate_on_the_roots_loop(how):
    threads = set()

    @guard
    async def refuse(event: BeforeToolCallEvent):
        threads.add(threading.current_thread())
        event.cancel = event.depth > 0

    @tool
    def nested() -> str:
        """Delegate from a thread."""
        if how == "BlockingAgent":
            return BlockingAgent(calling(), tools=[echo]).invoke("Go.").tool_calls[0].status
        return asyncio.run(Agent(calling(), tools=[echo]).invoke("Go.")).tool_calls[0].status

    async with Agent(calling(), tools=[nested], hooks=[refuse]) as agent:
        assert (await agent.call_tool("nested")).text == "cancelled"
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("steps", range(12))
async def test_an_agent_whose_start_is_cancelled_at_any_step_is_not_left_running(steps):
    log = []

    async def note(event: SessionStartEvent | SessionEndEvent):
        log.append(type(event))

    async def use():
        async with Agent(calling(), hooks=[hook(note)]):
            await asyncio.Event().wait()

    task = asyncio.create_task(use())
    for _ in range(steps):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and log in ([], [SessionStartEvent, SessionEndEvent])


async def test_a_sync_observer_wakes_a_task_that_waits_on_the_loop():
    ended = asyncio.Event()
    hooks = [observer(lambda event: ended.set(), on=AfterInvocationEvent)]
    async with Agent(ScriptedModel(["Hello."]), hooks=hooks) as agent, asyncio.TaskGroup() as group:
        waiter = group.create_task(ended.wait())
        await agent.invoke("Hi.")
    assert waiter.result()


DROPPED = """
import gc
from actors import BlockingAgent, tool
from actors.testing import ScriptedModel

def chat():
    with BlockingAgent(ScriptedModel(["Hello."])) as agent, agent.stream("Hi.") as events:
        yield from events

@tool
async def collect() -> str:
    gc.collect()
    return "collected"

gc.disable()
ring = [chat()]
next(ring[0])
ring.append(ring)
del ring
with BlockingAgent(ScriptedModel([]), tools=[collect]) as other:
    print(other.call_tool("collect").text)
kept = chat()
next(kept)
"""


def test_a_half_read_stream_that_is_dropped_hangs_neither_the_loop_nor_the_exit():
    done = subprocess.run([sys.executable, "-c", DROPPED], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr, done.returncode) == ("collected\n", "", 0)
