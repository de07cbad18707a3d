"""One `AfterToolCallEvent` for each attempt, and one `AfterInvocationEvent` for each invocation."""

from contextlib import suppress

import anyio
import pytest

from actors import InvocationCancelled, tool
from actors.testing import call, turn
from hookbus import AfterInvocationEvent, AfterToolCallEvent, BeforeInvocationEvent, BeforeToolCallEvent, guard, hook

from ..support import any_depth, approval, cancelled, chain, interrupted, resumed, run, setting

REFUND = call("refund", amount=5)


def endings(log):
    return [(event.depth, event.result.stop_reason) for event in log.of(AfterInvocationEvent)]


@tool(timeout=1)
async def slow() -> None:
    await anyio.sleep_forever()


@pytest.mark.parametrize(
    ("made", "hooks", "status"),
    [
        (REFUND, [], "ok"),
        (call("fail"), [], "error"),
        (REFUND, [setting(BeforeToolCallEvent, "result", "cached")], "supplied"),
        (REFUND, [setting(BeforeToolCallEvent, "cancel", True)], "cancelled"),
        (call("slow"), [], "timeout"),
    ],
)
async def test_each_attempt_has_one_closing(made, hooks, status, shop, log, autojump_clock):
    await run(chain(0, made, tools=[shop, slow], hooks=[hooks, log]))
    (opening,), (closing,) = log.of(BeforeToolCallEvent), log.of(AfterToolCallEvent)
    assert (closing.call_id, closing.status) == (opening.call_id, status)


async def test_a_retry_is_an_attempt_of_its_own(shop, log, autojump_clock):
    def twice_more(event: AfterToolCallEvent):
        event.retry, event.retry_after = event.attempt < 3, 10

    result = await run(chain(0, call("fail"), tools=[shop], hooks=[twice_more, log]))
    assert [event.attempt for event in log.of(BeforeToolCallEvent | AfterToolCallEvent)] == [1, 1, 2, 2, 3, 3]
    assert (len(result.tool_calls), anyio.current_time()) == (1, 20)


@pytest.mark.parametrize("made", [call("refund"), call("no_such_tool")])
async def test_an_invalid_call_or_one_to_no_tool_gets_its_closing_only(made, shop, log):
    await run(chain(0, made, tools=[shop], hooks=[log]))
    assert (log.of(BeforeToolCallEvent), log.statuses()) == ([], ["invalid"])


async def test_each_invocation_has_one_closing_however_it_ends(shop, log):
    await run(chain(0, hooks=[log]))
    await run(chain(0, REFUND, tools=[shop], hooks=[log], max_turns=1))
    await cancelled(run(chain(0, hooks=[setting(BeforeInvocationEvent, "cancel", True), log])))
    with pytest.raises(OSError):
        await run(chain(0, turn(error=OSError()), hooks=[log]))
    assert [reason for _, reason in endings(log)] == ["end_turn", "max_turns", "cancelled", "error"]
    errors = [type(event.error) for event in log.of(AfterInvocationEvent)]
    assert errors == [type(None), type(None), InvocationCancelled, OSError]


@any_depth
async def test_the_stop_button_closes_every_level(depth, shop, log):
    async with chain(depth, [call("hang"), REFUND], tools=[shop], hooks=[log]) as agent:
        await interrupted(agent, shop.busy)
    assert log.statuses() == ["cancelled"] * (depth + 1)
    assert endings(log) == [(level, "cancelled") for level in range(depth, -1, -1)]


@any_depth
async def test_cancelling_a_pause_closes_every_level_after_a_restart(depth, shop, store, log):
    def build():
        return chain(depth, REFUND, tools=[shop], hooks=[approval(), log], store=store, session="s")

    await run(build())
    async with build() as agent:
        await agent.cancel()
    assert log.statuses() == ["cancelled"] * (depth + 1)
    assert endings(log) == [(level, "cancelled") for level in range(depth, -1, -1)]


@pytest.mark.parametrize("answered", [True, False])
async def test_a_result_that_a_guard_asks_about_is_closed_once(answered, shop, store, log):
    def build():
        ask = guard(lambda event: event.interrupt("show") and None, on=AfterToolCallEvent, name="ask")
        return chain(0, REFUND, tools=[shop], hooks=[ask, log], store=store, session="s")

    await run(build())
    if answered:
        await resumed(agent := build())
    else:
        async with build() as agent:
            await agent.cancel()
    assert (shop.ran, log.statuses()) == ([5], ["ok"])
    assert ("refunded" in agent.messages[2].results[0].text) is answered


async def test_a_call_cancelled_while_it_is_judged_is_closed(shop, log, autojump_clock):
    async def ponder(event: BeforeToolCallEvent):
        await anyio.sleep(30)

    with anyio.move_on_after(1):
        await run(chain(0, REFUND, tools=[shop], hooks=[ponder, log]))
    assert (shop.ran, log.statuses(), endings(log)) == ([], ["cancelled"], [(0, "cancelled")])


@any_depth
async def test_under_cancellation_closings_are_shielded(depth, shop, autojump_clock):
    closed = []

    async def tidy(event: AfterToolCallEvent | AfterInvocationEvent):
        await anyio.sleep(1)
        closed.append(type(event))

    with anyio.move_on_after(1) as scope:
        await run(chain(depth, call("hang"), tools=[shop], hooks=[tidy]))
    assert scope.cancelled_caught
    assert closed == [AfterToolCallEvent] * (depth + 1) + [AfterInvocationEvent]


async def test_the_grace_is_bounded(shop, log, autojump_clock):
    @hook(timeout=None)
    async def stuck(event: AfterToolCallEvent | AfterInvocationEvent):
        await anyio.sleep_forever()

    with anyio.move_on_after(1):
        await run(chain(0, call("hang"), tools=[shop], hooks=[stuck, log]))
    assert (anyio.current_time(), log.statuses(), endings(log)) == (11, ["cancelled"], [(0, "cancelled")])


async def test_an_exit_from_inside_a_tool_closes_before_it_passes(log):
    @tool
    async def leave() -> None:
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        await run(chain(1, call("leave"), tools=[leave], hooks=[log]))
    assert (log.statuses(), len(endings(log))) == (["cancelled"] * 2, 2)


@pytest.mark.parametrize(("made", "ends_at"), [(call("hang"), 11), (call("refund", amount=5), 6)])
async def test_the_stop_button_bounds_the_grace_too(made, ends_at, shop, log, autojump_clock):
    @hook(timeout=None)
    async def stuck(event: AfterToolCallEvent | AfterInvocationEvent):
        if made.name == "hang" or isinstance(event, AfterInvocationEvent):
            await anyio.sleep_forever()

    async def invoke():
        with suppress(InvocationCancelled):
            await agent.invoke("Go.")

    async with chain(0, made, tools=[shop], hooks=[stuck, log]) as agent, anyio.create_task_group() as tasks:
        tasks.cancel_scope.deadline = 100
        tasks.start_soon(invoke)
        await anyio.sleep(1)
        await agent.cancel()
    assert (anyio.current_time(), len(log.statuses()), len(endings(log))) == (ends_at, 1, 1)
