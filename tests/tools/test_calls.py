"""A tool inside a run: what it returned stands, and what it does wrong ends no more than its own call."""

import asyncio
import contextlib
import json
import math
import sys
import threading
from typing import Annotated

import pydantic
import pytest

from actors import Agent, BlockingAgent, StateError, ToolContext, tool
from actors.policies import Retry
from actors.stores import read_session
from actors.testing import call
from hookbus import Actor, ToolProgressEvent, guard, hook, observer
from hookbus.lowlevel import threadsafe_caller

from ..support import approval, chain, playing, run
from .support import at_once, judging, taking

HUGE = -(10**4299)  # Python writes it, and with its sign it is one character more than a decoder reads.


@tool
async def add(a: int, b: int) -> int:
    return a + b


@pytest.mark.parametrize("mark", [hook, guard, observer])
async def test_a_failing_subscriber_of_its_progress_does_not_fail_a_tool_that_returned(mark):
    @tool
    async def send(context: ToolContext) -> str:
        context.progress("Sending.")
        return "sent"

    ended = await at_once(send, {}, [mark(lambda event: 1 / 0, on=ToolProgressEvent, name="broken")])
    assert (ended.status, ended.result.text) == ("ok", "sent")


async def test_a_tool_that_returns_as_its_timeout_passes_has_succeeded(mock_clock):
    @tool(timeout=5)
    async def send() -> str:
        mock_clock.jump(6)  # As a blocking call does, which no cancellation can reach.
        return "sent"

    ended = await at_once(send, {})
    assert (ended.status, ended.result.text) == ("ok", "sent")


@pytest.mark.parametrize("value", [HUGE, {"n": [HUGE]}, {HUGE: 1}, [math.nan, math.inf]], ids=range(4))
async def test_a_number_that_json_cannot_hold_is_returned_and_the_session_opens(value, store):
    result = await run(chain(0, call("give"), tools=[tool(lambda: value, name="give")], store=store, session="s"))
    assert result.tool_calls[0].status == "ok"
    assert json.loads((await read_session(store, "s")).messages[2].results[0].text)


@pytest.mark.parametrize(
    ("hint", "written"), [(int, HUGE), (Annotated[int, pydantic.AfterValidator(lambda n: HUGE)], 1)], ids=range(2)
)
async def test_a_huge_integer_in_the_input_is_invalid_and_the_session_opens(hint, written, store):
    made = taking(hint)
    agent = chain(0, call("take", value=written), tools=[made], hooks=[approval(tools="take")], store=store)
    (ended,) = (await run(agent)).tool_calls
    assert (ended.status, "4,300" in ended.result.text, made.got) == ("invalid", True, [])
    assert (await read_session(store, agent.session_id)).phase == "idle"


async def test_a_huge_integer_in_the_state_is_named_and_the_result_is_kept(store):
    @tool
    async def keep(context: ToolContext) -> str:
        context.state["n"] = HUGE
        return "kept"

    with pytest.raises(StateError, match=r"state\['n'\].*4,300"):
        await run(chain(0, call("keep"), tools=[keep], store=store, session="s"))
    assert (await read_session(store, "s")).messages[2].results[0].text == "kept"


async def test_a_retry_gets_what_the_first_attempt_got(autojump_clock):
    got, judged = [], []

    @tool
    async def pay(cents: Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)], tags: list[str]):
        got.append((cents, tags.copy()))
        tags.append("changed")
        if len(got) == 1:
            raise ConnectionError

    await at_once(pay, {"cents": 5, "tags": []}, [Retry(tools="pay"), judging(judged)])
    assert got == [(500, [])] * 2
    assert judged == [{"cents": 500, "tags": []}] * 2


async def test_the_model_reads_what_a_validator_raised():
    made = taking(Annotated[str, pydantic.AfterValidator({"eu": "Europe"}.__getitem__)])
    ended = await at_once(made, {"value": "mars"})
    assert (ended.status, ended.result.text) == ("invalid", "Invalid input for take: KeyError: 'mars'")


async def test_sync_tools_that_hang_past_their_timeout_hold_up_no_other(mock_clock, store):
    everyone, release = threading.Barrier(50, lambda: call_soon(lambda: mock_clock.jump(2))), threading.Event()
    call_soon = threadsafe_caller()

    @tool(timeout=1, parallel=True)
    def fetch() -> None:
        everyone.wait(30)
        release.wait()

    try:
        stuck = await run(chain(0, [call("fetch")] * 50, tools=[fetch], max_parallel=50))
        other = await run(chain(0, call("one"), tools=[tool(lambda: 1, name="one")], store=store))
    finally:
        release.set()
    assert ({made.status for made in stuck.tool_calls}, other.tool_calls[0].result.text) == ({"unknown"}, "1")


def test_sync_tools_that_all_wait_for_delegates_leave_threads_for_those():
    everyone = threading.Barrier(50)

    @tool(parallel=True)
    def delegate() -> str:
        everyone.wait(30)
        with BlockingAgent(playing(call("one")), tools=[tool(lambda: 1, name="one")]) as inner:
            return inner.invoke("Go.").tool_calls[0].result.text

    with BlockingAgent(playing([call("delegate")] * 50), tools=[delegate], max_turns=200, max_parallel=50) as agent:
        assert [made.result.text for made in agent.invoke("Go.").tool_calls] == ["1"] * 50


def test_an_exit_in_an_async_tool_reaches_its_caller_and_spares_other_agents():
    @tool
    async def leave() -> None:
        sys.exit(3)

    with BlockingAgent(playing(call("add", a=1, b=2)), tools=[add]) as other:
        with pytest.raises(SystemExit, match="3"), BlockingAgent(playing(call("leave")), tools=[leave]) as agent:
            agent.invoke("Go.")
        assert other.invoke("Go.").tool_calls[0].result.text == "3"


class Calculator(Actor):
    @tool
    async def add(self, a: int, b: int) -> int:
        return a + b

    @contextlib.asynccontextmanager
    async def lifespan(self):
        yield await asyncio.sleep(0)


def test_tools_are_added_and_removed_from_asyncio_and_from_a_script():
    async def on_asyncio():
        async with Agent(playing()) as agent:
            await agent.add_tools(Calculator())
            added = await agent.call_tool("add", {"a": 1, "b": 2})
            await agent.remove_tools("add")
            return added.text, (await agent.call_tool("add", {"a": 1, "b": 2})).is_error

    assert asyncio.run(on_asyncio()) == ("3", True)
    with BlockingAgent(playing()) as agent:
        agent.add_tools(add)
        assert agent.call_tool("add", {"a": 1, "b": 2}).text == "3"
        agent.remove_tools("add")
        assert agent.call_tool("add", {"a": 1, "b": 2}).is_error
