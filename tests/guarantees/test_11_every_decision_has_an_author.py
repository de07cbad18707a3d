"""`result.decisions` lists the subscriber, the slot, the call and the code, and no payload."""

import pytest

from actors import Agent, Answer
from actors.testing import call, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Message,
    Reason,
    TextDeltaEvent,
    guard,
    hook,
)

from ..support import any_depth, approval, cancelled, chain, interrupted, playing, resumed, run, setting

REFUND = call("refund", amount=5)


def listed(result):
    return [(made.subscriber, made.slot, made.code) for made in result.decisions]


@any_depth
async def test_a_decision_names_its_subscriber_slot_call_and_code(depth, shop, log):
    hooks = [
        setting(BeforeToolCallEvent, "input", {"amount": 2}, name="cap", tools="refund"),
        setting(
            BeforeToolCallEvent, "cancel", Reason("closed", "Not today."), mark=guard, name="hours", tools="refund"
        ),
    ]
    result = await run(chain(depth, REFUND, tools=[shop], hooks=[hooks, log]))
    assert listed(result) == [("cap", "input", None), ("hours", "cancel", "closed")]
    assert {made.call_id for made in result.decisions} == {log.of(BeforeToolCallEvent)[-1].call_id}


@pytest.mark.parametrize(
    ("kind", "slot", "value"),
    [
        (BeforeInvocationEvent, "prompt", "PAYLOAD"),
        (BeforeModelCallEvent, "system", "PAYLOAD"),
        (BeforeModelCallEvent, "messages", [Message.user("PAYLOAD")]),
        (TextDeltaEvent, "text", "PAYLOAD"),
        (AfterModelCallEvent, "message", "PAYLOAD"),
        (AfterModelCallEvent, "follow_up", "PAYLOAD"),
        (BeforeToolCallEvent, "input", {"amount": 1, "currency": "PAYLOAD"}),
        (BeforeToolCallEvent, "result", "PAYLOAD"),
        (BeforeToolCallEvent, "cancel", "PAYLOAD"),
        (AfterToolCallEvent, "result", "PAYLOAD"),
    ],
)
async def test_every_slot_is_attributed_without_its_payload(kind, slot, value, shop):
    step = turn(chunks=["One, ", "two."], calls=[REFUND])
    result = await run(chain(0, step, tools=[shop], hooks=[setting(kind, slot, value, name="author")], max_turns=1))
    assert [(made.subscriber, made.slot, made.event) for made in result.decisions] == [("author", slot, kind.__name__)]
    assert "PAYLOAD" not in repr(result.decisions)


async def test_a_write_that_changes_nothing_is_no_decision(shop):
    result = await run(chain(0, REFUND, tools=[shop], hooks=[setting(BeforeToolCallEvent, "input", {"amount": 5})]))
    assert result.decisions == ()


async def test_a_failure_is_a_decision_and_its_undone_writes_are_not(shop):
    @hook(name="broken")
    def broken(event: BeforeToolCallEvent):
        event.input = {"amount": 1}
        raise KeyError

    assert listed(await run(chain(0, REFUND, tools=[shop], hooks=[broken]))) == [("broken", "cancel", "hook_error")]


async def test_a_stop_has_an_author(shop):
    stop = guard(lambda event: event.stop(Reason("broke", "No money.")), on=BeforeToolCallEvent, name="budget")
    assert listed((await cancelled(run(chain(0, REFUND, tools=[shop], hooks=[stop])))).result) == [
        ("budget", "stop", "broke")
    ]


async def test_the_stop_button_has_an_author(shop):
    async with chain(0, call("hang"), tools=[shop]) as agent:
        assert listed((await interrupted(agent, shop.busy)).result) == [("Agent.cancel", "stop", "cancelled")]


@any_depth
async def test_questions_answers_and_edits_are_listed_across_a_restart(depth, shop, store):
    def build():
        return chain(depth, REFUND, tools=[shop], hooks=[approval()], store=store, session="s")

    await run(build())
    result = await resumed(build(), Answer(True, input={"amount": 1}), by="maria")
    assert [(made.subscriber, made.slot, made.by) for made in result.decisions] == [
        ("approve", "interrupt", None),
        ("approve", "answer", "maria"),
        ("approve", "input", "maria"),
    ]


async def test_decisions_about_a_judge_are_the_roots_too(shop):
    async def consult(event: BeforeToolCallEvent):
        await Agent(playing(), hooks=[setting(BeforeModelCallEvent, "system", "Be strict.")]).invoke("Well?")

    assert listed(await run(chain(0, REFUND, tools=[shop], hooks=[consult]))) == [("set_system", "system", None)]
