"""Guarantees where two features meet: changing tools, pauses, delegates that share a name, and replay."""

from contextlib import suppress
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator

from actors import Agent, InvocationPaused, ToolContext, tool
from actors.replay import replay
from actors.stores import MemoryStore
from actors.testing import call
from hookbus import AfterToolCallEvent, BeforeModelCallEvent, BeforeToolCallEvent, guard, hook

from ..support import answering, approval, playing, resumed, run


@hook
def refunds_only(event: BeforeModelCallEvent):
    event.tools = [spec for spec in event.tools if spec.name == "refund"]


@guard
def ask_first(event: BeforeModelCallEvent):
    if len(event.history) == 1:
        event.interrupt("go")


async def test_a_tool_added_while_a_request_waits_does_not_get_past_its_hooks(shop):
    model = playing(call("look", item="keys"))
    async with Agent(model, tools=[shop.refund], hooks=[refunds_only, ask_first]) as agent:
        paused = await agent.invoke("Go.")
        await agent.add_tools(shop.look)
        await agent.resume(answering(paused))
    assert [[spec.name for spec in request.tools] for request in model.requests] == [["refund"], ["refund"]]
    assert shop.ran == []


async def test_a_tool_added_before_a_request_waits_is_offered_with_it(shop):
    @guard
    def ask_second(event: BeforeModelCallEvent):
        if len(event.history) == 3:
            event.interrupt("go")

    @tool
    async def unlock() -> str:
        await agent.add_tools(shop.look)
        return "Unlocked."

    agent = Agent(playing(call("unlock"), call("look", item="keys")), tools=[unlock], hooks=[ask_second])
    async with agent:
        await agent.resume(answering(await agent.invoke("Go.")))
    assert shop.ran == ["keys"]


async def test_a_call_to_a_tool_that_was_not_offered_is_refused_though_a_pause_brings_that_tool(shop):
    model = playing([call("refund", amount=5), call("look", item="keys")])
    async with Agent(model, tools=[shop.refund], hooks=[refunds_only, approval()]) as agent:
        paused = await agent.invoke("Go.")
        await agent.add_tools(shop.look)
        result = await agent.resume(answering(paused))
    assert ([made.status for made in result.tool_calls], shop.ran) == (["ok", "invalid"], [5])


async def test_a_tool_that_is_removed_during_a_pause_does_not_run(shop):
    async with Agent(playing(call("refund", amount=5)), tools=[shop.refund], hooks=[approval()]) as agent:
        paused = await agent.invoke("Go.")
        await agent.remove_tools("refund")
        result = await agent.resume(answering(paused))
    assert ([made.status for made in result.tool_calls], shop.ran) == (["invalid"], [])


Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


async def test_a_validator_runs_once_though_a_delegate_has_its_callers_name(shop):
    paid = []

    @tool(reentrant=True)
    async def pay(amount: Cents) -> str:
        await run(Agent(playing(call("refund", amount=1)), tools=[shop.refund], hooks=[approval()]))
        paid.append(amount)
        return "Paid."

    async with Agent(playing(call("pay", amount=5)), tools=[pay]) as agent:
        await agent.resume(answering(await agent.invoke("Go.")))
    assert paid == [500]


@pytest.mark.parametrize("direct", [False, True])
async def test_a_validator_runs_once_though_its_tool_asks_across_a_restart(store, direct):
    paid = []

    @tool(reentrant=True)
    def pay(amount: Cents, context: ToolContext) -> str:
        context.interrupt("sure")
        paid.append(amount)
        return "Paid."

    def agent():
        return Agent(playing(call("pay", amount=5)), tools=[pay], store=store, session="s")

    async with agent() as first:
        with suppress(InvocationPaused):
            await (first.call_tool("pay", {"amount": 5}) if direct else first.invoke("Go."))
    await resumed(agent())
    assert paid == [500]


async def test_the_expiry_of_a_tools_question_has_an_author(autojump_clock):
    @tool(reentrant=True)
    async def book(context: ToolContext) -> str:
        return context.interrupt("seat", expires_in=60)

    async with Agent(playing(call("book")), tools=[book]) as agent:
        await agent.invoke("Go.")
        await anyio.sleep(61)
        result = await agent.resume()
    decided = [(made.subscriber, made.slot, made.code) for made in result.decisions]
    assert decided == [("book", "interrupt", "seat"), ("book", "cancel", "interrupt_expired")]


async def replayed(store, hooks):
    (report,) = [report async for report in replay(store, hooks)]
    return report


async def test_a_replay_gives_each_agent_its_own_tools_though_they_share_a_name(shop):
    seen = []

    @hook
    def note(event: BeforeModelCallEvent):
        seen.append((event.depth, event.system, [spec.name for spec in event.tools]))

    helper = Agent(playing(), tools=[shop.look], system="Help.").as_tool(name="helper")
    model = playing(call("helper", prompt="Go."))
    await run(Agent(model, tools=[helper], system="Lead.", hooks=[note], store=(store := MemoryStore())))
    live = seen.copy()
    seen.clear()
    await replayed(store, [note])
    assert seen == live


async def test_a_replay_knows_whether_a_tool_was_entered(shop):
    seen = []

    @hook
    def note(event: AfterToolCallEvent):
        seen.append((event.status, event.entered))

    @tool(reentrant=True)
    async def book(context: ToolContext) -> str:
        return context.interrupt("seat")

    @guard(tools="look")
    def refuse(event: BeforeToolCallEvent):
        event.cancel = True

    model = playing([call("refund", amount=5), call("fail"), call("look", item="x"), call("refund"), call("book")])
    async with Agent(model, tools=[shop, book], hooks=[note, refuse], store=(store := MemoryStore())) as agent:
        await agent.invoke("Go.")
        await agent.cancel()
    live = seen.copy()
    seen.clear()
    await replayed(store, [note, refuse])
    assert (
        seen == live == [("ok", True), ("error", True), ("cancelled", False), ("invalid", False), ("cancelled", True)]
    )
