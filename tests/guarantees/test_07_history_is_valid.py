"""History is always one that the API accepts. `playing` models also check each request that they get."""

import anyio
import pytest

from actors import Agent, Claude
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Message,
    ToolUse,
    guard,
)

from ..api_rules import check_history
from ..fake_api import FakeAPI, Reply, thinking, tool_use
from ..support import approval, cancelled, chain, crash_copy, interrupted, run, setting

REFUND = call("refund", amount=5)
BATCH = [REFUND, call("hang"), call("look", item="a"), call("look", item="b")]


def check(agent):
    check_history([*agent.messages, Message.user("Next.")])


async def test_after_the_stop_button_each_call_has_one_result(shop):
    async with chain(0, BATCH, tools=[shop]) as agent:
        await interrupted(agent, shop.busy)
        check(agent)
        assert [result.is_error for result in agent.messages[2].results] == [False, True, True, True]
        assert (await agent.invoke("Again.")).text == "done"


async def test_after_a_scopes_cancellation_each_call_has_one_result(shop, autojump_clock):
    async with chain(0, BATCH, tools=[shop]) as agent:
        with anyio.move_on_after(1):
            await agent.invoke("Go.")
        check(agent)
        assert (await agent.invoke("Again.")).text == "done"


async def test_after_a_cancelled_pause_each_call_has_one_result(shop):
    async with chain(0, BATCH, tools=[shop], hooks=[approval()]) as agent:
        await agent.invoke("Go.")
        await agent.cancel()
    check(agent)
    assert (len(agent.messages[2].results), shop.ran) == (4, [])


@pytest.mark.parametrize("kind", [AfterModelCallEvent, BeforeToolCallEvent, AfterToolCallEvent])
async def test_after_a_stop_each_call_has_one_result(kind, shop):
    await cancelled(run(agent := chain(0, BATCH, tools=[shop], hooks=[guard(lambda event: event.stop(), on=kind)])))
    check(agent)


async def test_a_reply_that_fails_part_way_leaves_nothing():
    with pytest.raises(ConnectionError):
        await run(agent := chain(0, turn(chunks=["Half a "], error=ConnectionError())))
    assert agent.messages == [Message.user("Go.")]


@pytest.mark.parametrize("recover", [Agent.resume, Agent.cancel])
async def test_after_a_crash_each_call_has_one_result(recover, shop, store):
    async with chain(0, BATCH, tools=[shop], store=store, session="s") as agent:

        async def die():
            await crash_copy(store)
            await agent.cancel()

        await interrupted(agent, shop.busy, die)
    async with chain(0, BATCH, tools=[shop], store=store, session="crashed") as agent:
        await recover(agent)
    check(agent)
    assert len(agent.messages[2].results) == 4


@pytest.mark.parametrize("keep", [slice(-1, None), slice(-2, None), slice(None, None, 2), slice(1, 2)])
@pytest.mark.parametrize("for_good", [True, False])
async def test_no_trim_parts_a_call_from_its_result(keep, for_good, shop):
    def trim(event: BeforeModelCallEvent):
        event.messages = [*event.messages[keep], Message.user("Go on.")]
        if for_good:
            event.replace_history(event.messages)

    model = ScriptedModel([[REFUND, REFUND], REFUND, "done"])
    await run(agent := Agent(model, tools=[shop], hooks=[trim]))
    for request in model.requests:
        check_history(request.messages)
    check(agent)
    assert ("Go on." in repr(agent.messages)) is for_good


@pytest.mark.parametrize("blank", ["", " \n"])
async def test_no_block_is_empty(blank, shop):
    model = ScriptedModel([turn(blank, calls=[REFUND, call("fail")]), blank])
    await run(agent := Agent(model, tools=[shop], hooks=[setting(AfterToolCallEvent, "result", blank)]))
    check(agent)
    assert [result.text for result in agent.messages[2].results] == ["(no output)"] * 2


async def test_ids_that_a_model_repeats_are_made_unique(shop):
    same = ToolUse("call_0", "refund", {"amount": 5})
    await run(agent := chain(0, [same, same], same, same, tools=[shop]))
    check(agent)
    assert shop.ran == [5] * 4


async def test_calls_that_a_hook_removes_or_adds_leave_no_orphan(shop):
    def swap(event: AfterModelCallEvent):
        if len(event.history) == 1:
            event.message = Message.assistant(ToolUse("", "refund", {"amount": 1}))
        else:
            event.message = Message.assistant("No more.")

    result = await run(agent := chain(0, BATCH, BATCH, tools=[shop], hooks=[swap]))
    check(agent)
    assert (shop.ran, result.text, result.stop_reason) == ([1], "No more.", "end_turn")


@pytest.mark.parametrize(("trimmed", "sent"), [(False, 2), (True, 0)])
async def test_no_thinking_is_sent_whose_preceding_conversation_has_changed(trimmed, sent, shop):
    def trim(event: BeforeModelCallEvent):
        if trimmed and len(event.history) == 5:
            event.replace_history([Message.user("In short: go."), *event.history[1:]])

    with FakeAPI([*[Reply(thinking("Hm."), tool_use("refund", amount=n)) for n in (1, 2)], "done"]) as api:
        result = await run(Agent(Claude(base_url=api.url, api_key="dummy"), tools=[shop], hooks=[trim]))
    kinds = [block["type"] for message in api.requests[-1]["messages"] for block in message["content"]]
    assert (result.text, kinds.count("thinking")) == ("done", sent)
