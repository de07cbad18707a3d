"""Streams, exits and cancels, on asyncio and from blocking code."""

import asyncio
import subprocess
import sys
import threading

import pytest

from actors import Agent, BlockingAgent, InvocationCancelled, Model
from actors._blocking import background_loop
from actors.model import ModelReply
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterInvocationEvent, BeforeToolCallEvent, Message, TextDeltaEvent, guard, observer
from tests.bridges.servers import PATIENCE

from ..loops import settle
from .test_asyncio import calling, echo

pytestmark = pytest.mark.loops("asyncio")


class Talker(Model):
    """Streams `count` pieces."""

    def __init__(
        self,
        count,
    ):
        self.count, self.sent = count, 0

    async def respond(self, request):
        while self.sent < self.count:
            self.sent += 1
            await request.on_text("a")
        return ModelReply(Message.assistant("a" * self.count), "end_turn")


def is_text(event):
    return isinstance(event, TextDeltaEvent) and bool(event.text)


async def test_a_reader_that_falls_behind_holds_the_run_up_and_loses_nothing():
    async with Agent(model := Talker(3000)) as agent, agent.stream("Go.") as events:
        await settle()
        assert model.sent < 2000
        assert sum([is_text(event) async for event in events]) == 3000


def test_a_blocking_reader_that_falls_behind_holds_the_run_up_and_may_leave():
    with BlockingAgent(model := Talker(3000)) as agent:
        with agent.stream("Go.") as events:
            next(filter(is_text, events))
        assert 0 < model.sent < 2000


async def test_two_readers_share_a_stream_and_both_see_its_end():
    async def count():
        return sum([is_text(event) async for event in events])

    async with Agent(Talker(50)) as agent, agent.stream("Go.") as events:
        assert sum(await asyncio.gather(count(), count())) == 50


async def test_a_runs_error_is_raised_once_and_also_to_a_reader_who_left_before_it():
    ended = threading.Event()
    hooks = [observer(lambda event: ended.set(), on=AfterInvocationEvent)]
    async with Agent(ScriptedModel([turn(error=OSError("down"))] * 3), hooks=hooks) as agent:
        for expected, leave in [(OSError, lambda: None), (KeyError, {}.popitem)]:
            with pytest.raises(expected):
                async with agent.stream("Go."):
                    await asyncio.to_thread(ended.wait)
                    await settle()
                    ended.clear()
                    leave()
        async with agent.stream("Go.") as events:
            with pytest.raises(OSError, match="down"):
                [event async for event in events]
            assert [event async for event in events] == []


def slow_to_call():
    return ScriptedModel(lambda request: turn(calls=[call("echo")], delay=PATIENCE))


async def test_a_cancel_just_after_a_stream_opens_finds_its_run():
    async with Agent(slow_to_call(), tools=[echo]) as agent:
        for _ in range(30):
            with pytest.raises(InvocationCancelled):
                async with agent.stream("Go.") as events:
                    assert await agent.cancel()
                    [event async for event in events]


def test_a_cancel_just_after_a_blocking_stream_opens_finds_its_run():
    with BlockingAgent(slow_to_call(), tools=[echo]) as agent:
        for _ in range(30):
            with pytest.raises(InvocationCancelled), agent.stream("Go.") as events:
                assert agent.cancel()
                list(events)


@pytest.mark.parametrize("how", ["invoke", "stream"])
async def test_an_exit_in_an_async_guard_reaches_the_caller_and_spares_the_loop(how):
    @guard
    async def leave(event: BeforeToolCallEvent):
        sys.exit(3)

    async with Agent(calling(), tools=[echo], hooks=[leave]) as agent:
        with pytest.raises(SystemExit, match="3"):
            if how == "invoke":
                await agent.invoke("Go.")
            async with agent.stream("Go.") as events:
                [event async for event in events]


EXITS = """
import asyncio, contextlib, sys
from actors import tool
from actors import Agent, BlockingAgent
from actors.testing import ScriptedModel, call
from hookbus import Actor, BeforeToolCallEvent, hook, observer

async def leave(event=None):
    sys.exit(3)

async def in_a_task():
    await asyncio.create_task(leave())

async def stay():
    return "stayed"

class Leaver(Actor):
    max_restarts = 0

    @contextlib.asynccontextmanager
    async def lifespan(self):
        yield await leave()

def run(work, *hooks):
    model = ScriptedModel([call("work"), "Done."])
    agent = BlockingAgent(model, tools=[tool(work, name="work")], hooks=hooks)
    with contextlib.suppress(SystemExit, Exception), agent:
        return agent.invoke("Go.").tool_calls[0].result.text

async def in_the_tool():
    await leave()

for work, hooks in [
    (in_the_tool, []),
    (in_a_task, []),
    (stay, [hook(leave, on=BeforeToolCallEvent)]),
    (stay, [hook(lambda event: sys.exit(3), on=BeforeToolCallEvent)]),
    (stay, [observer(leave, on=BeforeToolCallEvent)]),
    (stay, [Leaver()]),
]:
    run(work, *hooks)
    print(run(stay))
"""


def test_no_exit_takes_the_shared_threads_down():
    done = subprocess.run([sys.executable, "-c", EXITS], capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.split() == ["stayed"] * 6, done.stderr


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_ctrl_c_while_a_call_is_handed_to_the_loop_leaves_no_run_going(has_begun, monkeypatch):
    began, endings = threading.Event(), []

    async def hang(event: BeforeToolCallEvent):
        began.set()
        await asyncio.Event().wait()

    def interrupted(function):
        monkeypatch.undo()
        if has_begun:
            loop.call_soon(function)
            began.wait(PATIENCE)
        raise KeyboardInterrupt

    closing = observer(lambda event: endings.append(event.result.stop_reason), on=AfterInvocationEvent)
    with BlockingAgent(calling(), tools=[echo], hooks=[hang, closing]) as agent:
        monkeypatch.setattr(loop := background_loop(), "call_soon", interrupted)
        with pytest.raises(KeyboardInterrupt):
            agent.invoke("Go.")
        assert endings == ["cancelled"] * has_begun
