"""What a user declares works, or is refused when the agent starts."""

import pytest

from actors import Agent, tool
from actors.policies import Approval, ToolAccess, ToolCallLimit
from actors.testing import call
from hookbus import (
    Actor,
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    SessionEndEvent,
    around,
    guard,
    hook,
    maybe,
    observer,
    open_bus,
)

from ..support import any_depth, approval, chain, playing, run, setting

REFUND = call("refund", amount=500)
HINT = "'refnud' matches no tool. Did you mean 'refund'"


async def surround(event: BeforeToolCallEvent):
    yield


NAMING = {
    "guard": lambda tools: approval(tools=tools),
    "hook": lambda tools: hook(lambda event: None, on=AfterToolCallEvent, tools=tools),
    "observer": lambda tools: observer(lambda event: None, on=AfterToolCallEvent, tools=tools),
    "around": lambda tools: around(surround, tools=tools),
    "Approval": Approval,
    "ToolAccess": lambda tools: ToolAccess(deny=tools),
    "ToolCallLimit": lambda tools: ToolCallLimit(1, tools=tools),
}
naming = pytest.mark.parametrize("naming", NAMING.values(), ids=NAMING)


@naming
@any_depth
async def test_a_pattern_that_matches_no_tool_is_refused_with_the_nearest_name(naming, depth, shop):
    with pytest.raises(ValueError, match=HINT):
        await run(chain(depth, REFUND, tools=[shop], hooks=[naming(["look", "refnud"])]))
    assert shop.ran == []


@naming
async def test_a_pattern_may_name_a_delegates_tool_or_say_that_its_tool_may_be_absent(naming, shop):
    assert (await run(chain(2, tools=[shop], hooks=[naming(["ref*", maybe("refnud")])]))).text == "done"


async def test_a_subscriber_that_comes_later_is_checked_too_and_leaves_nothing_behind(shop):
    typo = approval(tools=["refund", "lokk"])
    async with chain(0, REFUND, tools=[shop]) as agent:
        with pytest.raises(ValueError, match="Did you mean 'look'"):
            await agent.invoke("Go.", hooks=[typo])
        with pytest.raises(ValueError, match="Did you mean 'look'"):
            agent.add_hook(typo)
        assert agent.messages == []
        await agent.invoke("Go.")
    assert shop.ran == [500]


async def test_maybe_guards_a_tool_that_comes_later(shop):
    async with chain(0, REFUND, hooks=[approval(tools=maybe("refund"))]) as agent:
        await agent.add_tools(shop)
        assert (await agent.invoke("Go.")).stop_reason == "interrupt"


@pytest.mark.parametrize("pattern", ["refund|look", "refund, look", "^refund$", "ref.*", maybe("refund|look")])
async def test_what_is_no_glob_is_refused_even_on_a_shared_bus(pattern, shop, bus):
    bus.subscribe(approval(tools=pattern))
    with pytest.raises(ValueError, match="Give a list"):
        await bus.spawn(chain(0, tools=[shop]))


@pytest.mark.parametrize("name", ["bus", "agent"])
async def test_on_a_shared_bus_a_pattern_may_be_meant_for_another_agent(name, shop):
    async with open_bus(name) as bus:
        bus.subscribe(approval(tools=["send_email", "refund", "refunds"]))
        agent = await bus.spawn(chain(0, REFUND, tools=[shop]))
        assert (await agent.invoke("Go.")).stop_reason == "interrupt"


@pytest.mark.parametrize("pattern", ["refunds", "Refund"])
async def test_on_a_shared_bus_a_near_miss_is_refused_whenever_it_is_subscribed(pattern, shop, bus):
    early = await bus.spawn(chain(0, REFUND, tools=[shop]))
    await early.call_tool("look", {"item": "tea"})
    bus.subscribe(approval(tools=pattern))
    for start in (lambda: early.invoke("Go."), lambda: bus.spawn(chain(0, tools=[shop]))):
        with pytest.raises(ValueError, match="Did you mean 'refund'"):
            await start()
    assert shop.ran == ["tea"]


async def test_a_pattern_may_name_a_tool_of_agents_that_hand_to_each_other(shop):
    billing = Agent(playing(call("billing"), REFUND), tools=[shop], name="billing")
    triage = Agent(playing(call("billing")), tools=[billing.as_tool(handoff=True)], hooks=[approval()], name="triage")
    await billing.add_tools(triage.as_tool(handoff=True))
    result = await run(triage)
    assert ([question.tool_name for question in result.interrupts], shop.ran) == (["refund"], [])


class Till:
    def __init__(self):
        self.paid = []

    @tool
    def refund(self, amount: int) -> str:
        self.paid.append(amount)
        return "Refunded."

    @guard(tools="refund")
    def cap(self, event: BeforeToolCallEvent):
        event.cancel = event.input["amount"] > 100


class TillActor(Till, Actor):
    pass


PLACES = {
    "tools": lambda till: {"tools": [till]},
    "one of its tools": lambda till: {"tools": [till.refund]},
    "a nested list": lambda till: {"tools": [[till]]},
    "hooks": lambda till: {"hooks": [till]},
    "both": lambda till: {"tools": [till], "hooks": [till]},
}


@pytest.mark.parametrize("kind", [Till, TillActor])
@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
async def test_an_object_brings_its_tools_and_its_guards_wherever_it_is_listed(kind, place):
    result = await run(Agent(playing(REFUND, call("refund", amount=5)), **place(till := kind())))
    assert till.paid == [5]
    assert [decision.slot for decision in result.decisions] == ["cancel"]


@pytest.mark.parametrize("is_running", [False, True])
async def test_so_does_one_that_is_added_later(is_running):
    agent, till = Agent(playing(REFUND, call("refund", amount=5))), Till()
    if not is_running:
        await agent.add_tools(till)
    async with agent:
        if is_running:
            await agent.add_tools(till)
        await agent.invoke("Go.")
    assert till.paid == [5]


async def test_an_object_with_only_guards_may_stand_among_the_tools(shop):
    class Rules:
        @guard
        def never(self, event: BeforeToolCallEvent):
            event.cancel = True

    await run(chain(0, REFUND, tools=[shop, Rules()]))
    assert shop.ran == []


async def test_tools_that_come_with_one_invocations_hooks_are_refused():
    with pytest.raises(TypeError, match=r"Till has tools.*List it in tools="):
        await run(chain(0), hooks=[Till()])


@pytest.mark.parametrize("mark", [hook, guard])
async def test_a_cancel_that_comes_after_the_result_raises_and_names_the_event_to_use(mark):
    with pytest.raises(TypeError, match="subscribe to BeforeResultEvent"):
        await run(chain(0, hooks=[setting(AfterInvocationEvent, "cancel", "Secret.", mark=mark)]))


async def test_a_cancel_of_the_sessions_end_is_reported():
    errors = []
    await run(chain(0, hooks=[setting(SessionEndEvent, "cancel", True), observer(errors.append, on=ErrorEvent)]))
    assert "nothing to cancel" in str(errors[0].error)
