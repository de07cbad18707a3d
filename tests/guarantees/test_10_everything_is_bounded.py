"""Turns, retries, follow-ups, depth and mailboxes each have a limit, and a cycle of waits is an error."""

import anyio
import pytest

from actors import Agent, ModelError, tool
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    Actor,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeToolCallEvent,
    DeadlockError,
    ErrorEvent,
    TextDeltaEvent,
    guard,
    observer,
    open_bus,
    receive,
)

from ..support import any_depth, chain, playing, run, setting

REFUND = call("refund", amount=5)


def always(step):
    return ScriptedModel(lambda request: step)


@pytest.mark.parametrize("step", [REFUND, call("no_such_tool"), turn("Wait.", stop_reason="pause_turn")])
async def test_turns_are_bounded_by_default(step, shop):
    result = await run(Agent(model := always(step), tools=[shop]))
    assert (result.stop_reason, len(model.requests)) == ("max_turns", 100)


@any_depth
async def test_delegates_turns_count_against_the_roots_limit(depth, shop):
    result = await run(chain(depth, *[REFUND] * 9, tools=[shop], max_turns=5))
    assert (result.stop_reason, len(shop.ran)) == ("max_turns", 5 - depth)


async def test_parallel_delegates_cannot_overshoot_the_limit_together(autojump_clock):
    child = Agent(model := always(turn("done", delay=1)), name="child").as_tool(parallel=True)
    result = await run(chain(0, [call("child", prompt=f"Task {n}.") for n in range(9)], tools=[child], max_turns=4))
    assert result.stop_reason == "max_turns"
    assert len(model.requests) <= 3


async def test_a_delegates_own_limit_ends_only_the_delegate(shop):
    child = Agent(always(REFUND), tools=[shop], name="child", max_turns=2)
    result = await run(chain(0, call("child", prompt="Go."), tools=[child.as_tool()]))
    assert (result.stop_reason, shop.ran, result.tool_calls[0].status) == ("end_turn", [5, 5], "error")
    assert "stopped early, at max_turns" in result.tool_calls[0].result.text


async def test_each_invocation_starts_with_fresh_limits(shop):
    async with Agent(always(REFUND), tools=[shop], max_turns=2) as agent:
        assert [(await agent.invoke("Go.")).stop_reason for _ in range(2)] == ["max_turns"] * 2
    assert len(shop.ran) == 4


@any_depth
async def test_a_tools_retries_are_bounded(depth, shop):
    retry = setting(AfterToolCallEvent, "retry", True, tools="fail")
    result = await run(chain(depth, call("fail"), tools=[shop], hooks=[retry], max_retries=2))
    assert (result.stop_reason, len(shop.ran)) == ("max_retries", 3)


async def test_a_models_retries_are_bounded():
    result = await run(
        Agent(model := always("No."), hooks=[setting(AfterModelCallEvent, "retry", True)], max_retries=2)
    )
    assert (result.stop_reason, len(model.requests)) == ("max_retries", 3)


async def test_a_failure_that_outlasts_its_retries_is_raised(autojump_clock):
    model = always(turn(error=ModelError("Overloaded.", retryable=True)))
    model.max_retries = 3
    with pytest.raises(ModelError, match="Overloaded"):
        await run(Agent(model))
    assert len(model.requests) == 4


async def test_follow_ups_are_bounded():
    nag = setting(AfterModelCallEvent, "follow_up", "Not yet.")
    result = await run(Agent(model := always("Done."), hooks=[nag], max_follow_ups=2))
    assert (result.stop_reason, len(model.requests)) == ("max_follow_ups", 3)


async def test_a_delegate_has_no_more_follow_ups_than_its_root():
    child = Agent(model := always("Done."), hooks=[setting(AfterModelCallEvent, "follow_up", "Not yet.")], name="child")
    await run(chain(0, call("child", prompt="Go."), tools=[child.as_tool()], max_follow_ups=2))
    assert len(model.requests) == 3


@pytest.mark.parametrize("direct", [False, True])
async def test_delegation_depth_is_bounded(direct, log):
    @tool
    async def deeper() -> object:
        return await agent.call_tool("deeper") if direct else (await agent.invoke("Go.")).text

    agent = chain(0, call("deeper"), tools=[deeper], hooks=[log], max_depth=3)
    assert (await run(agent)).stop_reason == "max_depth"
    assert max(event.depth for event in log.events) == 3


@pytest.mark.parametrize(("overflow", "seen"), [("wait", 20), ("drop", 3)])
async def test_a_slow_observers_mailbox_is_bounded(overflow, seen, shop, autojump_clock):
    behind = []

    @observer(capacity=2, overflow=overflow)
    async def slow(event: AfterToolCallEvent):
        await anyio.sleep(1)
        behind.append(len(shop.ran) - len(behind))

    await run(agent := chain(0, [REFUND] * 20, tools=[shop], hooks=[slow]))
    assert len(behind) == seen == 20 - agent.explain()[AfterToolCallEvent][0].dropped
    assert overflow == "drop" or max(behind) <= 4


async def test_a_slow_reader_holds_the_stream_up_and_loses_nothing(log, autojump_clock):
    async with chain(0, turn(chunks=["x"] * 3000), hooks=[log]) as agent, agent.stream("Go.") as events:
        await anyio.sleep(1000)
        assert len(log.events) < 1100
        assert sum([len(event.text) async for event in events if isinstance(event, TextDeltaEvent)]) == 3000


async def test_a_cycle_of_waits_is_an_error_that_names_the_cycle(shop, log):
    class Teller(Actor):
        @guard
        async def check(self, event: BeforeToolCallEvent):
            await bus.ask(vault, 1)

        @receive
        async def confirm(self, amount: int): ...

    class Vault(Actor):
        @receive
        async def open(self, amount: int):
            await bus.ask(teller, amount)

    async with open_bus() as bus:
        teller, vault = await bus.spawn(Teller()), await bus.spawn(Vault())
        await (await bus.spawn(Agent(playing(REFUND), tools=[shop], hooks=[log]))).invoke("Go.")
    (report,) = log.of(ErrorEvent)
    assert (type(report.error), shop.ran) == (DeadlockError, [])
    assert "Vault -> Teller -> Vault" in str(report.error)


@pytest.mark.parametrize(
    ("handoff", "limit", "turns"),
    [
        (False, {"max_turns": 5}, 4),
        (True, {"max_turns": 5}, 3),
        (False, {"max_depth": 0}, 0),
        (True, {"max_depth": 0}, 0),
    ],
)
async def test_the_limits_of_a_delegate_or_a_handoff_cover_its_own_delegates(handoff, limit, turns, shop):
    model = always(REFUND)
    leaf = Agent(model, tools=[shop], name="leaf")
    middle = Agent(always([call("leaf", prompt=str(n)) for n in range(8)]), tools=[leaf.as_tool()], name="b", **limit)
    tools = [middle.as_tool(handoff=handoff)]
    async with Agent(ScriptedModel([call("b", prompt="Go."), "Done."]), tools=tools) as agent:
        await agent.invoke("Go.")
    assert len(model.requests) == turns
