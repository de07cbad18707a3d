"""A verdict belongs to the runtime, whoever asked and whatever they make of the answer."""

from typing import Annotated, Literal

import pydantic
import pytest

from actors import Answer, AnswerError, InvocationCancelled, ToolContext, tool
from actors.stores import MemoryStore
from actors.testing import call, dispatch
from hookbus import (
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    guard,
    hook,
    to_record,
)

from ..support import answering, any_depth, approval, chain, resumed, run
from .shop import Order

REFUND = call("refund", amount=500)


def careless(on, mark=guard, **question):
    """A subscriber that asks, and ignores the answer."""

    def ask(event):
        event.interrupt("sure", **question)

    return mark(ask, on=on, **({"tools": "refund"} if "Tool" in on.__name__ else {}))


def restarting(depth, *steps, **options):
    """Each call gives a new agent on the same session."""
    store = MemoryStore()
    return lambda: chain(depth, *steps, store=store, session="s", **options)


@any_depth
@pytest.mark.parametrize("answer", ["n", "no", 0, 1, None, Answer("n")], ids=repr)
async def test_a_question_with_no_type_takes_only_true_or_false(answer, depth, shop):
    agent = restarting(depth, REFUND, tools=[shop], hooks=[approval()])
    await run(agent())
    with pytest.raises(AnswerError, match="Answer True or False"):
        await resumed(agent(), answer)
    await resumed(agent(), True)
    assert shop.ran == [500]


@any_depth
@pytest.mark.parametrize("mark", [hook, guard])
@pytest.mark.parametrize("answer_type", [None, str, int | None, bool | str])
async def test_false_refuses_a_call_whatever_its_asker_does(answer_type, mark, depth, shop):
    agent = restarting(
        depth, REFUND, tools=[shop], hooks=[careless(BeforeToolCallEvent, mark, answer_type=answer_type)]
    )
    await run(agent())
    result = await resumed(agent(), False)
    assert (result.text, shop.ran, result.decisions[-1].code) == ("done", [], "answer_refused")


@pytest.mark.parametrize("on", [BeforeInvocationEvent, BeforeModelCallEvent, BeforeResultEvent])
async def test_false_ends_a_run_that_was_held_elsewhere(on):
    agent = restarting(0, "SECRET", hooks=[careless(on)])
    await run(agent())
    with pytest.raises(InvocationCancelled, match="answer_refused") as caught:
        await resumed(agent(), False)
    assert "SECRET" not in repr(caught.value.result)


async def test_false_withholds_a_result(shop):
    agent = restarting(0, REFUND, tools=[shop], hooks=[careless(AfterToolCallEvent)])
    await run(agent())
    assert "refunded" not in (await resumed(agent(), False)).tool_calls[0].result.text


@any_depth
async def test_a_tool_whose_question_was_refused_is_not_entered_again(depth):
    @tool(reentrant=True)
    def wipe(context: ToolContext) -> None:
        entries.append(1)
        context.interrupt("sure", answer_type=str)

    entries, agent = [], restarting(depth, call("wipe"), tools=[wipe])
    await run(agent())
    assert ((await resumed(agent(), False)).text, entries) == ("done", [1])


@pytest.mark.parametrize("value", [False, "yes"])
async def test_an_edit_goes_only_with_true(value, shop):
    async with chain(0, REFUND, tools=[shop], hooks=[careless(BeforeToolCallEvent, answer_type=str)]) as agent:
        paused = await agent.invoke("Go.")
        with pytest.raises(AnswerError, match="only with True"):
            await agent.resume(answering(paused, Answer(value, input={"amount": 5})))
        assert (agent.interrupts, shop.ran) == (paused.interrupts, [])


@any_depth
async def test_an_edit_passes_the_hooks(depth, shop):
    @hook(tools="refund")
    def cap(event: BeforeToolCallEvent):
        event.cancel = event.input["amount"] > 600

    agent = restarting(depth, REFUND, tools=[shop], hooks=[cap, approval()])
    await run(agent())
    assert ((await resumed(agent(), Answer(True, input={"amount": 900}))).text, shop.ran) == ("done", [])


@any_depth
async def test_if_a_hook_changes_an_edit_the_reviewer_is_asked_about_what_would_run(depth, shop):
    @hook(tools="refund")
    def add_fee(event: BeforeToolCallEvent):
        event.input = {**event.input, "amount": event.input["amount"] + 1}

    agent = restarting(depth, REFUND, tools=[shop], hooks=[add_fee, approval()])
    await run(agent())
    (question,) = (await resumed(agent(), Answer(True, input={"amount": 70}))).interrupts
    assert (question.input["amount"], shop.ran) == (71, [])
    await resumed(agent(), True)
    assert shop.ran == [71]


class Limit(pydantic.BaseModel):
    most: int = pydantic.Field(le=100, alias="atMost")


@pytest.mark.parametrize(
    ("answer_type", "wrong", "right", "read"),
    [
        (Limit, {"atMost": 101}, Limit(atMost=5), Limit(atMost=5)),
        (list[Limit] | None, [{}], [{"atMost": 5}], [Limit(atMost=5)]),
        (Annotated[int, pydantic.Field(gt=0)], -1, 5, 5),
    ],
)
async def test_pydantics_types_are_answer_types(answer_type, wrong, right, read):
    @guard
    def ask(event: BeforeToolCallEvent):
        answers.append(event.interrupt("limit", reason=Limit(atMost=1), answer_type=answer_type))

    answers, event = [], BeforeToolCallEvent(tool_name="refund")
    assert (await dispatch(event, ask)).event.interrupts[0].reason == {"atMost": 1}
    with pytest.raises(AnswerError):
        await dispatch(event, ask, answers={"limit": wrong})
    await dispatch(event, ask, answers={"limit": right})
    assert answers == [read]


async def test_a_record_does_not_say_what_was_wrong_with_an_answer(bus):
    def ask(event: Order):
        event.interrupt("code", answer_type=Literal["a", "b"])

    bus.subscribe(ask)
    asked = (event := await bus.publish(Order())).interrupts
    event = await bus.resume(event, asked, {asked[0].id: "hunter2"})
    assert "hunter2" in str(to_record(event, payloads=True)) and "hunter2" not in str(to_record(event))
