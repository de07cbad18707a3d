"""Memory stays flat, and nothing is left running. Set HOOKBUS_SOAK=100000 for the long form."""

import gc
import os
import sys
import threading

import pytest

from actors import Agent, tool
from actors.policies import SlidingWindow, ToolCallLimit
from actors.testing import ScriptedModel, call
from hookbus import Actor, AfterToolCallEvent, BeforeToolCallEvent, guard, observer, open_bus

from ..loops import living_tasks

INVOCATIONS = int(os.environ.get("HOOKBUS_SOAK", 1000))


class Forgetful(ScriptedModel):
    def __init__(self, step):
        super().__init__(lambda request: "done" if request.messages[-1].results else step)

    async def respond(self, request):
        self.requests.clear()
        return await super().respond(request)


class Counter(Actor):
    calls = 0

    @observer(tools="ping")
    async def count(self, event: AfterToolCallEvent):
        self.calls += event.status == "ok"


@tool
def ping() -> str:
    return "pong"


@guard(tools="ping")
async def approve(event: BeforeToolCallEvent):
    event.interrupt("approval")


def lead():
    helper = Agent(Forgetful(call("ping")), tools=[ping], name="helper")
    hooks = [SlidingWindow(8), ToolCallLimit(5)]
    return Agent(Forgetful(call("helper", prompt="Ping.")), tools=[helper.as_tool()], hooks=hooks)


def busy_threads():
    """Idle workers are kept for ten seconds, and an earlier test's store has threads of its own."""
    lingering = ("Trio thread", "hookbus leases", "hookbus store")
    return {thread for thread in threading.enumerate() if not thread.name.startswith(lingering)}


@pytest.mark.parametrize("fresh", [False, True], ids=["one agent", "a new agent each time"])
async def test_invocations_with_a_delegate_and_a_pause_leave_nothing_behind(fresh):
    tasks, threads, blocks = living_tasks(), busy_threads(), []
    async with open_bus() as bus:
        counter, agent = await bus.spawn(Counter()), await bus.spawn(lead())
        for number in range(1, INVOCATIONS + 1):
            (question,) = (await agent.invoke("Go.", hooks=[approve])).interrupts
            assert (await agent.resume({question.id: True}, hooks=[approve])).text == "done"
            if fresh:
                await bus.stop(agent)
                agent = await bus.spawn(lead())
            if number in (INVOCATIONS // 2, INVOCATIONS):
                sys._clear_type_cache()
                gc.collect()
                blocks.append(sys.getallocatedblocks())
    assert counter.calls == INVOCATIONS
    assert blocks[1] - blocks[0] < 400, "more than noise; one object an invocation would be at least 500"
    assert living_tasks() == tasks
    assert not busy_threads() - threads  # One that an earlier test left may have ended meanwhile.
