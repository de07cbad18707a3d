"""Later subscribers still see a cancelled event, but cannot lift the cancel, and nobody is asked about it."""

import pytest

from actors import Agent
from actors.testing import call
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    MessageAddedEvent,
    Reason,
    TextDeltaEvent,
    guard,
)

from ..support import any_depth, approval, cancelled, chain, playing, run, setting

REFUND = call("refund", amount=5)
NO = Reason("over_limit", "Too much.")
deny = setting(BeforeToolCallEvent, "cancel", NO, tools="refund", priority=10, name="deny")


@any_depth
async def test_later_subscribers_still_see_the_event(depth, shop, log):
    seen = []
    watch = guard(lambda event: seen.append(event.cancel), on=BeforeToolCallEvent, tools="refund")
    await run(chain(depth, REFUND, tools=[shop], hooks=[watch, deny, log]))
    assert seen == [NO] == [log.of(BeforeToolCallEvent)[-1].cancel]


@pytest.mark.parametrize(
    ("slot", "value"),
    [("cancel", None), ("cancel", False), ("cancel", "Another."), ("result", "Fine."), ("input", {"amount": 1})],
)
async def test_a_later_subscriber_cannot_lift_it(slot, value, shop):
    result = await run(chain(0, REFUND, tools=[shop], hooks=[deny, setting(BeforeToolCallEvent, slot, value)]))
    assert (shop.ran, result.tool_calls[0].status, result.tool_calls[0].result.text) == ([], "cancelled", "Too much.")


async def test_a_retry_cannot_lift_it(shop, log):
    await run(chain(0, REFUND, tools=[shop], hooks=[deny, setting(AfterToolCallEvent, "retry", True), log]))
    assert (shop.ran, log.statuses()) == ([], ["cancelled"])


async def test_a_delegates_own_hook_cannot_lift_it(shop, log):
    lift = setting(BeforeToolCallEvent, "cancel", None)
    child = Agent(playing(REFUND), tools=[shop], hooks=[lift], name="child")
    await run(chain(0, call("child", prompt="Go."), tools=[child.as_tool()], hooks=[deny, log]))
    assert (shop.ran, log.statuses("refund")) == ([], ["cancelled"])


@pytest.mark.parametrize("priority", [-1, 1], ids=["asked first", "cancelled first"])
async def test_nobody_is_asked_about_it(priority, shop):
    veto = setting(BeforeToolCallEvent, "cancel", NO, mark=guard, priority=priority)
    result = await run(chain(0, REFUND, tools=[shop], hooks=[approval(), veto]))
    assert (shop.ran, result.interrupts, result.stop_reason) == ([], (), "end_turn")


async def test_it_withholds_a_result(shop):
    async with chain(0, REFUND, tools=[shop], hooks=[setting(AfterToolCallEvent, "cancel", NO)]) as agent:
        await agent.invoke("Go.")
    (result,) = agent.messages[2].results
    assert (shop.ran, result.text, result.is_error) == (
        [5],
        "The call ran, but its result was withheld. Too much.",
        True,
    )


@pytest.mark.parametrize(
    "kind", [BeforeInvocationEvent, MessageAddedEvent, BeforeModelCallEvent, TextDeltaEvent, AfterModelCallEvent]
)
async def test_it_ends_the_run_where_nothing_can_go_on_without_the_action(kind):
    ended = await cancelled(run(chain(0, "Hello.", hooks=[setting(kind, "cancel", NO)])))
    assert (ended.reason, ended.result.stop_reason, ended.result.text) == (NO, "cancelled", "")


@any_depth
@pytest.mark.parametrize(("kind", "ran"), [(BeforeToolCallEvent, []), (AfterToolCallEvent, [5])])
async def test_a_stop_ends_the_whole_run(depth, kind, ran, shop):
    stop = guard(lambda event: event.stop(NO), on=kind, tools="refund")
    ended = await cancelled(run(chain(depth, [REFUND, REFUND], REFUND, tools=[shop], hooks=[stop])))
    assert (ended.reason, shop.ran) == (NO, ran)
