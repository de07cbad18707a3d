"""Questions and their answers: typed, expiring, edited, signed, and voided."""

import msgspec
import pytest

from actors import Answer, AnswerError, SessionError, journal
from actors.stores import read_entries
from actors.testing import ScriptedModel, call, dispatch
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    ResumedEvent,
    guard,
    now,
    set_now,
    to_record,
)

from ..support import answering, any_depth, approval, cancelled, chain, resumed, run, setting

REFUND = call("refund", amount=5)


class Verdict(msgspec.Struct):
    allow: bool
    note: str = ""


def asking(kind, seen, **question):
    return guard(lambda event: seen.append(event.interrupt("question", **question)), on=kind, name="ask")


@pytest.fixture
def build(shop, store):
    return lambda *hooks, depth=0: chain(depth, REFUND, tools=[shop], hooks=hooks, store=store, session="s")


async def test_a_question_says_what_it_is_about_in_any_process(build):
    (question,) = (await run(build(approval(reason={"why": Verdict(False)})))).interrupts
    assert (question.name, question.subscriber, question.tool_name) == ("approval", "approve", "refund")
    assert (question.reason, question.input["amount"]) == ({"why": {"allow": False, "note": ""}}, 5)
    async with build() as agent:
        assert agent.interrupts == (question,)


@pytest.mark.parametrize("answer", [Verdict(True), {"allow": True}])
async def test_a_typed_answer_reaches_its_guard_as_that_type(answer, build):
    ask = asking(BeforeToolCallEvent, seen := [], answer_type=Verdict)
    await run(build(ask))
    with pytest.raises(AnswerError, match=r"wrong at \$.allow: 'yes' is not of type 'boolean'. It is still waiting"):
        await resumed(build(ask), {"allow": "yes"})
    await resumed(build(ask), answer)
    assert seen == [Verdict(True)]


@pytest.mark.parametrize("answer", [None, 0, ""])
async def test_an_empty_answer_is_an_answer(answer, build):
    await run(build(ask := asking(BeforeToolCallEvent, seen := [], answer_type=int | str | None)))
    assert ((await resumed(build(ask), answer)).text, seen) == ("done", [answer])


async def test_a_guard_can_ask_one_question_after_another(build, shop):
    @guard
    def two_step(event: BeforeToolCallEvent):
        event.cancel = event.interrupt("first", answer_type=str) + event.interrupt("second", answer_type=str) != "ab"

    await run(build(two_step))
    assert [question.name for question in (await resumed(build(two_step), "a")).interrupts] == ["second"]
    await resumed(build(two_step), "b")
    assert shop.ran == [5]


@any_depth
@pytest.mark.parametrize(("waited", "ran", "code"), [(59, [5], None), (61, [], "interrupt_expired")])
async def test_an_answer_counts_only_before_its_question_expires(
    depth, waited, ran, code, build, shop, log, mock_clock
):
    set_now(1000)
    ask = approval(expires_in=60)
    assert (await run(build(ask, depth=depth))).interrupts[0].expires_at == 1060
    mock_clock.jump(waited)
    await resumed(build(ask, log, depth=depth))
    assert (shop.ran, getattr(log.of(AfterToolCallEvent)[0].reason, "code", None)) == (ran, code)


async def test_a_resume_with_no_answer_does_not_extend_the_time_and_then_clears_the_question(build, shop):
    async with build(approval(expires_in=60)) as agent:
        paused = await agent.invoke("Go.")
        set_now(now() + 40)
        assert (await agent.resume()).interrupts == paused.interrupts
        set_now(now() + 40)
        assert ((await agent.resume()).text, shop.ran) == ("done", [])


async def test_an_answer_given_in_time_stands_while_another_guard_waits(build, shop):
    async with build(approval("quick", expires_in=60), approval("slow")) as agent:
        quick, slow = (await agent.invoke("Go.")).interrupts
        await agent.resume({quick.id: True})
        set_now(now() + 1000)
        await agent.resume({slow.id: True})
    assert shop.ran == [5]


async def test_an_expired_question_about_a_prompt_ends_the_run(build):
    await run(build(ask := asking(BeforeInvocationEvent, [], expires_in=1)))
    set_now(now() + 2)
    assert (await cancelled(resumed(build(ask)))).reason.code == "interrupt_expired"


async def test_who_answered_is_recorded(build, store, log):
    paused = await run(build(approval()))
    await resumed(build(approval(), log), by="maria")
    (event,) = log.of(ResumedEvent)
    saved = [entry async for entry in read_entries(store, "s") if isinstance(entry, journal.Answered)]
    assert (event.by, event.interrupts, [(e.value, e.by) for e in saved]) == (
        "maria",
        paused.interrupts,
        [(True, "maria")],
    )


async def test_a_guard_can_refuse_who_answered(build, shop):
    hooks = approval(), guard(lambda event: setattr(event, "cancel", event.by != "maria"), on=ResumedEvent)
    await run(build(*hooks))
    await cancelled(resumed(build(*hooks), by="someone"))
    assert shop.ran == []


async def test_an_edit_replaces_a_result_that_a_hook_supplied(build, shop):
    def cache(event: BeforeToolCallEvent):
        if event.input["amount"] == 5:
            event.result = "cached"

    hooks = cache, approval()
    await run(build(*hooks))
    await resumed(build(*hooks), Answer(True, input={"amount": 2}))
    assert shop.ran == [2]


@pytest.mark.parametrize("value", [False, "n", "y"])
async def test_an_edit_goes_only_with_true(build, value):
    await run(build(ask := approval(answer_type=bool | str)))
    with pytest.raises(AnswerError, match="goes only with True"):
        await resumed(build(ask), Answer(value, input={"amount": 2}))


async def test_two_edits_of_one_call_are_refused(build):
    await run(build(*(hooks := [approval("one"), approval("two")])))
    with pytest.raises(AnswerError, match="Two answers edit the same call"):
        await resumed(build(*hooks), Answer(True, input={"amount": 2}))


@pytest.mark.parametrize("kind", [BeforeInvocationEvent, BeforeModelCallEvent, AfterToolCallEvent])
async def test_only_a_call_that_has_yet_to_run_can_be_edited(kind, build):
    await run(build(ask := asking(kind, [])))
    with pytest.raises(AnswerError, match="takes no input="):
        await resumed(build(ask), Answer(True, input={"amount": 2}))


async def test_a_request_for_which_a_hook_chose_the_model_resumes_with_that_model(build):
    hooks = setting(BeforeModelCallEvent, "model", ScriptedModel(["Other."])), asking(BeforeModelCallEvent, [])
    await run(build(*hooks))
    assert (await resumed(build(*hooks))).text == "Other."


async def test_retiring_the_guard_that_asked_drops_its_question(build, shop, store):
    await run(build(approval()))
    async with build() as agent:
        await agent.resume(retired=["approve"])
    (entry,) = [entry async for entry in read_entries(store, "s") if isinstance(entry, journal.Resumed)]
    assert (shop.ran, entry.retired) == ([5], ("approve",))


@any_depth
async def test_cancel_voids_a_pause(depth, build, shop):
    answers = answering(await run(build(approval(), depth=depth)))
    async with build(depth=depth) as agent:
        assert await agent.cancel()
        with pytest.raises(SessionError, match="nothing to resume"):
            await agent.resume(answers)
        assert (agent.interrupts, (await agent.invoke("Next.")).text, shop.ran) == ((), "done", [])


@pytest.mark.parametrize(
    ("kind", "question", "message"),
    [
        (AfterModelCallEvent, {}, "cannot pause at AfterModelCallEvent"),
        (BeforeModelCallEvent, {"reason": object()}, "no JSON form"),
        (BeforeModelCallEvent, {"expires_in": -1}, "seconds above 0"),
    ],
)
async def test_a_question_that_cannot_be_asked_fails_closed(kind, question, message, log):
    await cancelled(run(chain(0, hooks=[asking(kind, [], **question), log])))
    assert message in str(log.of(ErrorEvent)[0].error)


@guard(tools="refund")
def never_raised(event: BeforeToolCallEvent):
    if event.unedited and event.input["amount"] > event.unedited["amount"]:
        event.cancel = "An edit may only lower the amount."


@any_depth
@pytest.mark.parametrize(("amounts", "ran"), [([2], [2]), ([9], []), ([2, 4], [4])])
async def test_a_guard_can_judge_an_edit_against_the_input_from_before_any(shop, store, depth, amounts, ran):
    hooks = [never_raised, [approval(f"approve{number}") for number in range(len(amounts))]]

    def agent():
        return chain(depth, REFUND, tools=[shop], hooks=hooks, store=store, session="s")

    result = await run(agent())
    for amount in amounts:
        async with agent() as later:
            result = await later.resume({result.interrupts[0].id: Answer(True, input={"amount": amount})})
    if result.interrupts:  # The second edit voided the first answer.
        await resumed(agent())
    assert shop.ran == ran


async def test_the_test_kit_shows_a_guard_the_unedited_input_too():
    event = BeforeToolCallEvent(tool_name="refund", input={"amount": 5})
    outcome = await dispatch(event, [never_raised, approval()], answers={"approval": Answer(True, input={"amount": 9})})
    assert outcome.event.cancel.message == "An edit may only lower the amount."


async def test_records_say_that_a_call_was_edited_and_with_payloads_what_was_answered(shop, log):
    async with chain(0, REFUND, tools=[shop], hooks=[approval(), log]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        await agent.resume({question.id: Answer(True, input={"amount": 2})}, by="grace")
    (resumed_event,), (judged,) = log.of(ResumedEvent), log.of(BeforeToolCallEvent)
    assert to_record(resumed_event, payloads=True)["answers"] == {question.id: {"value": True, "input": {"amount": 2}}}
    assert to_record(judged, payloads=True)["unedited"] == {"amount": 5, "currency": "EUR"}
    assert to_record(judged)["edited"] is True
    assert {"answers", "unedited"}.isdisjoint(to_record(resumed_event) | to_record(judged))


@guard
def each_item(event: BeforeToolCallEvent):
    for item in ("tea", "cake", "tea"):
        if not event.interrupt("item", reason=item):
            event.cancel = f"No {item}."


@pytest.mark.parametrize(("last", "ran"), [(True, [5]), (False, [])])
async def test_a_guard_that_asks_in_a_loop_needs_an_answer_each_time(last, ran, shop, store):
    def build():
        return chain(0, REFUND, tools=[shop], hooks=[each_item], store=store, session="s")

    result = await run(build())
    for item, answer in (("tea", True), ("cake", True), ("tea", last)):
        assert [question.reason for question in result.interrupts] == [item]
        result = await resumed(build(), answer)
    assert (result.stop_reason, shop.ran) == ("end_turn", ran)


async def test_the_test_kit_answers_a_guard_that_asks_in_a_loop():
    outcome = await dispatch(BeforeToolCallEvent(tool_name="refund"), [each_item], answers={"item": True})
    assert outcome.verdict == "allowed"
