"""A no is a no, whatever the guard thinks when it runs again."""

from datetime import date
from typing import Annotated, Any

import pydantic
import pytest

from actors import Agent, Answer, AnswerError
from actors.policies import Approval, ToolCallLimit
from actors.testing import call, dispatch
from hookbus import AfterToolCallEvent, BeforeInvocationEvent, BeforeToolCallEvent, guard, hook

from ..support import answering, any_depth, approval, cancelled, chain, playing, resumed, run

REFUND = call("refund", amount=5)


@guard(tools="refund")
def while_in_doubt(event: BeforeToolCallEvent):
    if event.context == "in doubt" and event.interrupt("approval", answer_type=Any, expires_in=60) is not True:
        event.cancel = "Refused."


@any_depth
@pytest.mark.parametrize("answer", [False, "no", "y", None, 0, 1])
async def test_an_answer_that_no_guard_reads_cancels(shop, depth, answer):
    async with chain(depth, call("refund", amount=5), tools=[shop], hooks=[while_in_doubt]) as agent:
        paused = await agent.invoke("Go.", context="in doubt")
        result = await agent.resume(answering(paused, answer), context="settled")
    assert shop.ran == []
    assert ("while_in_doubt", "cancel", "answer_unread") in [(d.subscriber, d.slot, d.code) for d in result.decisions]


@pytest.mark.parametrize(("answer", "amount"), [(True, 5), (Answer(True, input={"amount": 3}), 3)])
async def test_an_unread_approval_or_edit_lets_the_call_run(shop, answer, amount):
    async with chain(0, call("refund", amount=5), tools=[shop], hooks=[while_in_doubt]) as agent:
        await agent.resume(answering(await agent.invoke("Go.", context="in doubt"), answer), context="settled")
    assert shop.ran == [amount]


@pytest.mark.parametrize("retired", [False, True])
async def test_an_expired_question_cancels_though_nobody_asks_it_again(shop, store, autojump_clock, retired):
    def agent(*hooks):
        return chain(0, call("refund", amount=5), tools=[shop], hooks=hooks, store=store, session="s")

    autojump_clock.autojump_threshold = float("inf")  # SQLite works in a thread.
    await run(agent(while_in_doubt), context="in doubt")
    autojump_clock.jump(61)
    async with agent(*[while_in_doubt][retired:]) as later:
        result = await later.resume(retired=["while_in_doubt"] * retired, context="settled")
    assert shop.ran == []
    assert result.decisions[-1].code == "interrupt_expired"


async def test_retiring_the_guard_does_not_lift_a_no(shop, store):
    def agent(*hooks):
        return chain(0, call("refund", amount=5), tools=[shop], hooks=hooks, store=store, session="s")

    await run(agent(approval()))
    result = await resumed(agent(), False, retired=["approve"])
    assert (shop.ran, result.tool_calls[0].status) == ([], "cancelled")


async def test_an_unread_no_to_a_prompt_ends_the_run():
    @guard
    def screen(event: BeforeInvocationEvent):
        if event.context:
            event.interrupt("allowed")

    async with Agent(model := playing(), hooks=[screen]) as agent:
        paused = await agent.invoke("Go.", context=True)
        assert (await cancelled(agent.resume(answering(paused, False), context=False))).reason.code == "answer_unread"
    assert model.requests == []


async def test_a_note_reaches_the_model_with_the_result_after_a_restart(shop, store):
    def agent():
        script = [call("refund", amount=5), call("refund", amount=6)]
        return chain(0, *script, tools=[shop], hooks=[approval()], store=store, session="s")

    await run(agent())
    await resumed(agent(), Answer(False, note="Ask for a receipt."))
    await resumed(last := agent(), Answer(True, note="Just this once."))
    refused, approved = [result.text for message in last.messages for result in message.results]
    assert "refused" in refused and "Ask for a receipt." in refused
    assert "refunded 6" in approved and "Just this once." in approved


@pytest.mark.parametrize(("note", "problem"), [(5, "takes a text"), ("Why?", "not about a call")])
async def test_a_note_that_could_go_nowhere_is_refused(note, problem):
    ask = guard(lambda event: event.interrupt("allowed") and None, on=BeforeInvocationEvent, name="ask")
    async with Agent(playing(), hooks=[ask]) as agent:
        paused = await agent.invoke("Go.")
        with pytest.raises(AnswerError, match=problem):
            await agent.resume(answering(paused, Answer(True, note=note)))
        assert agent.interrupts == paused.interrupts


async def test_a_policy_with_a_new_number_takes_over_its_question_and_its_count(shop, store):
    def agent(limit, seconds):
        hooks = [ToolCallLimit(limit), Approval("refund", when=lambda e: e.input["amount"] == 2, expires_in=seconds)]
        script = [call("refund", amount=n) for n in range(1, 6)]
        return chain(0, *script, tools=[shop], hooks=hooks, store=store, session="s")

    await run(agent(10, 600))
    await resumed(agent(3, 900), True)
    assert shop.ran == [1, 2, 3]


@pytest.mark.parametrize(
    "answer", [Answer("no", input={"amount": 1}), Answer(True, input=[1]), Answer(False, input={"amount": 1})]
)
async def test_the_test_kit_refuses_the_answers_that_an_agent_refuses(shop, answer):
    ask = approval(answer_type=bool)
    async with chain(0, call("refund", amount=5), tools=[shop], hooks=[ask]) as agent:
        with pytest.raises(AnswerError):
            await agent.resume(answering(await agent.invoke("Go."), answer))
    with pytest.raises(AnswerError):
        await dispatch(
            BeforeToolCallEvent(tool_name="refund", input={"amount": 5}), [ask], answers={"approval": answer}
        )


async def test_a_note_outlives_an_edit_and_a_retry(shop):
    @hook
    def again(event: AfterToolCallEvent):
        event.retry = event.attempt == 1

    @guard
    def ask_once(event: BeforeToolCallEvent):
        if event.attempt == 1:
            event.interrupt("approval")

    async with chain(0, call("refund", amount=5), tools=[shop], hooks=[again, ask_once]) as agent:
        await agent.resume(answering(await agent.invoke("Go."), Answer(True, input={"amount": 3}, note="Less.")))
    assert "Less." in agent.messages[2].results[0].text


async def test_a_question_that_still_waits_takes_its_policys_new_name(shop, store):
    def agent(seconds):
        hooks = [Approval("refund", expires_in=seconds)]
        return chain(0, call("refund", amount=5), tools=[shop], hooks=hooks, store=store, session="s")

    (before,) = (await run(agent(600))).interrupts
    async with agent(900) as later:
        (after,) = (await later.resume()).interrupts
        await later.resume({before.id: True})
    assert (after.id, after.subscriber, shop.ran) == (before.id, Approval("refund", expires_in=900).name, [5])


@pytest.mark.parametrize("answer", ["n", "y", "false", 0, 1, None])
async def test_a_question_with_no_type_takes_only_true_or_false(shop, answer):
    async with chain(0, REFUND, tools=[shop], hooks=[approval()]) as agent:
        paused = await agent.invoke("Go.")
        with pytest.raises(AnswerError, match="answer_type=str"):
            await agent.resume(answering(paused, answer), context="settled")
        assert (agent.interrupts, shop.ran) == (paused.interrupts, [])


class Limits(pydantic.BaseModel):
    until: date
    most: Annotated[int, pydantic.Field(gt=0)]

    @pydantic.field_validator("most")
    @classmethod
    def _is_round(cls, most):
        if most % 10:
            raise ValueError("Give a round number.")
        return most


def heedless(seen, kind=BeforeToolCallEvent, **question):
    return guard(lambda event: seen.append(event.interrupt("question", **question)), on=kind, name="heedless")


@any_depth
@pytest.mark.parametrize("mark", [guard, hook])
@pytest.mark.parametrize(("answer_type", "read"), [(None, [False]), (str, []), (Limits, [])])
async def test_false_refuses_any_question_though_its_asker_takes_no_notice(shop, depth, mark, answer_type, read):
    ask = mark(heedless(seen := [], answer_type=answer_type), on=BeforeToolCallEvent, name="ask", tools="refund")
    async with chain(depth, REFUND, tools=[shop], hooks=[ask]) as agent:
        result = await agent.resume(answering(await agent.invoke("Go."), False))
    assert (shop.ran, seen, result.interrupts) == ([], read, ())
    assert ("ask", "cancel", "answer_refused") in [(d.subscriber, d.slot, d.code) for d in result.decisions]


async def test_false_about_a_result_withholds_it(shop):
    async with chain(0, REFUND, tools=[shop], hooks=[heedless([], AfterToolCallEvent)]) as agent:
        result = await agent.resume(answering(await agent.invoke("Go."), False))
    assert "refunded" not in result.tool_calls[0].result.text


async def test_another_reviewers_edit_does_not_void_a_no(shop):
    async with chain(0, REFUND, tools=[shop], hooks=[approval("one"), approval("two")]) as agent:
        one, two = (await agent.invoke("Go.")).interrupts
        result = await agent.resume({one.id: False, two.id: Answer(True, input={"amount": 2})})
    assert (shop.ran, result.interrupts) == ([], ())


async def test_a_pydantic_answer_is_checked_by_its_schema_and_then_by_its_validators(shop):
    async with chain(0, REFUND, tools=[shop], hooks=[heedless(seen := [], answer_type=list[Limits])]) as agent:
        paused = await agent.invoke("Go.")
        for wrong, path in (({"until": "1.2.2030", "most": 10}, "until"), ({"until": "2030-02-01", "most": 0}, "most")):
            with pytest.raises(AnswerError) as refused:
                await agent.resume(answering(paused, [wrong]))
            assert refused.value.problem[1] == f"$[0].{path}"
        again = await agent.resume(answering(paused, [{"until": "2030-02-01", "most": 7}]))
        assert "Give a round number." in again.interrupts[0].problem
        await agent.resume(answering(again, limits := [Limits(until=date(2030, 2, 1), most=10)]))
    assert (seen, shop.ran) == ([limits], [5])


@any_depth
async def test_an_edit_passes_a_rule_that_is_a_plain_hook(shop, depth):
    @hook(tools="refund")
    def cap(event: BeforeToolCallEvent):
        event.cancel = event.input["amount"] > 100

    async with chain(depth, REFUND, tools=[shop], hooks=[cap, approval()]) as agent:
        await agent.resume(answering(await agent.invoke("Go."), Answer(True, input={"amount": 5000})))
    assert shop.ran == []
