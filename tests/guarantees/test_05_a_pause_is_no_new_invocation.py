"""A resumed run goes on from where it stood, in this process or another."""

import pytest

from actors import SessionError
from actors.testing import call, turn
from hookbus import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    PausedEvent,
    ResumedEvent,
    Usage,
    guard,
    hook,
)

from ..support import answering, any_depth, approval, chain, resumed, run, setting

REFUND = call("refund", amount=5)


async def test_a_question_ends_the_guards_turn_even_inside_except_exception(shop):
    steps = []

    @guard
    def careless(event: BeforeToolCallEvent):
        steps.append("top")
        try:
            steps.append(event.interrupt("approval", answer_type=str))
        except Exception:
            steps.append("swallowed")

    async with chain(0, REFUND, tools=[shop], hooks=[careless]) as agent:
        paused = await agent.invoke("Go.")
        assert (paused.stop_reason, steps, shop.ran) == ("interrupt", ["top"], [])
        await agent.resume(answering(paused, "yes"))
    assert (steps, shop.ran) == (["top", "top", "yes"], [5])


async def test_a_guard_that_swallows_everything_still_pauses(shop):
    @guard
    def reckless(event: BeforeToolCallEvent):
        with pytest.raises(BaseException):  # noqa: B017
            event.interrupt("approval")

    assert (await run(chain(0, REFUND, tools=[shop], hooks=[reckless]))).stop_reason == "interrupt"
    assert shop.ran == []


@any_depth
async def test_hooks_and_finished_calls_do_not_rerun_and_counters_are_not_reset(depth, shop, store):
    @hook(tools=["refund", "look"])
    def count(event: BeforeToolCallEvent):
        for state in (event.state, event.invocation_state):
            state["calls"] = state.get("calls", 0) + 1

    def build():
        batch = turn(calls=[call("look", item="a"), REFUND, call("look", item="b")], usage=Usage(7, 3))
        return chain(depth, batch, tools=[shop], hooks=[count, approval()], store=store, session="s")

    paused = await run(build())
    assert (shop.ran, paused.invocation_state) == (["a"], {"calls": 2})
    result = await resumed(agent := build())
    assert (shop.ran, result.invocation_state, agent.state) == (["a", 5, "b"], {"calls": 3}, {"calls": 3})
    assert (result.invocation_id, result.usage) == (paused.invocation_id, Usage(7, 3))


@any_depth
async def test_before_invocation_does_not_refire_and_the_model_is_not_asked_again(depth, shop, store, log):
    def build():
        return chain(depth, REFUND, tools=[shop], hooks=[approval(), log], store=store, session="s")

    await run(build())
    assert not log.of(AfterInvocationEvent)
    await resumed(build())
    kinds = (BeforeInvocationEvent, AfterInvocationEvent, BeforeToolCallEvent, BeforeModelCallEvent)
    assert [len(log.of(kind)) / (depth + 1) for kind in kinds] == [1, 1, 1, 2]
    assert [type(event) for event in log.of(PausedEvent | ResumedEvent)] == [PausedEvent, ResumedEvent]


async def test_the_turn_limit_is_not_reset(shop, store):
    def build():
        return chain(0, *[REFUND] * 9, tools=[shop], hooks=[approval()], store=store, session="s", max_turns=3)

    result = await run(build())
    while result.interrupts:
        result = await resumed(build())
    assert (result.stop_reason, shop.ran) == ("max_turns", [5, 5, 5])


@any_depth
async def test_a_rule_that_changed_during_the_pause_applies(depth, shop, store):
    def build(limit):
        @guard(tools="refund")
        def cap(event: BeforeToolCallEvent):
            event.cancel = event.input["amount"] > limit

        return chain(depth, REFUND, tools=[shop], hooks=[cap, approval()], store=store, session="s")

    await run(build(limit=10))
    assert (await resumed(build(limit=1))).stop_reason == "end_turn"
    assert shop.ran == []


async def test_a_rule_that_now_forbids_the_delegation_ends_the_paused_delegate(shop, log):
    async with chain(2, REFUND, tools=[shop], hooks=[approval(), log]) as agent:
        paused = await agent.invoke("Go.")
        agent.add_hook(setting(BeforeToolCallEvent, "cancel", "No more.", mark=guard, tools="level1"))
        result = await agent.resume(answering(paused))
    assert (shop.ran, result.interrupts, log.statuses()) == ([], (), ["cancelled"] * 3)
    assert [event.depth for event in log.of(AfterInvocationEvent)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("kind", "slot", "read"),
    [
        (BeforeInvocationEvent, "prompt", lambda event: event.prompt),
        (BeforeModelCallEvent, "system", lambda event: event.system),
        (AfterToolCallEvent, "result", lambda event: event.result.text),
    ],
)
async def test_what_hooks_wrote_to_any_pausable_event_is_kept(kind, slot, read, shop, store, log):
    def build(text):
        ask = guard(lambda event: event.interrupt("go-on") and None, on=kind, name="ask")
        return chain(0, REFUND, tools=[shop], hooks=[setting(kind, slot, text), ask, log], store=store, session="s")

    assert (await run(build("first"))).interrupts
    assert not log.of(kind)
    await resumed(build("second"))
    assert (read(log.of(kind)[0]), shop.ran) == ("first", [5])


async def test_a_hook_that_asks_has_its_writes_undone_and_is_a_guard(shop):
    def confused(event: BeforeToolCallEvent):
        if not event.state:
            event.state["asked"] = True
            event.input = {"amount": 999}
        event.interrupt("approval")

    async with chain(0, REFUND, tools=[shop], hooks=[confused]) as agent:
        await agent.resume(answering(await agent.invoke("Go.")))
    assert shop.ran == [5]


async def test_no_new_invocation_starts_during_a_pause(shop):
    async with chain(0, REFUND, tools=[shop], hooks=[approval()]) as agent:
        paused = await agent.invoke("Go.")
        for attempt in (agent.invoke("Another."), agent.call_tool("refund", {"amount": 1})):
            with pytest.raises(SessionError, match=r"is paused.*resume\(\) or cancel\(\)"):
                await attempt
        assert (agent.interrupts, shop.ran) == (paused.interrupts, [])
