"""An answer belongs to one guard's name, one call and one input."""

import anyio
import pytest

from actors import Agent, Answer, AnswerError, SessionBusy, SessionError, tool
from actors.testing import call
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, ErrorEvent, guard

from ..support import answering, any_depth, approval, chain, playing, resumed, run, setting

REFUND = call("refund", amount=5)
LOOKS = [call("look", item="a"), call("look", item="b")]


@any_depth
async def test_an_answer_is_used_once(depth, shop):
    async with chain(depth, REFUND, REFUND, tools=[shop], hooks=[approval()]) as agent:
        answers = answering(await agent.invoke("Go."))
        again = await agent.resume(answers)
        with pytest.raises(AnswerError, match="answered it already"):
            await agent.resume(answers)
        assert (shop.ran, agent.interrupts) == ([5], again.interrupts)


async def test_an_answer_is_for_this_guard(shop):
    async with chain(0, REFUND, tools=[shop], hooks=[approval("manager"), approval("auditor")]) as agent:
        manager, auditor = (await agent.invoke("Go.")).interrupts
        assert ((await agent.resume({manager.id: True})).interrupts, shop.ran) == ((auditor,), [])
        await agent.resume({auditor.id: True})
    assert shop.ran == [5]


async def test_an_answer_is_for_this_call(shop):
    async with chain(0, [REFUND, REFUND], tools=[shop], hooks=[approval()]) as agent:
        first = await agent.invoke("Go.")
        second = await agent.resume(answering(first))
    assert shop.ran == [5]
    assert second.interrupts[0].call_id != first.interrupts[0].call_id


async def test_an_answer_is_for_this_attempt(shop):
    hooks = [approval(tools="fail"), setting(AfterToolCallEvent, "retry", True)]
    async with chain(0, call("fail"), tools=[shop], hooks=hooks) as agent:
        again = await agent.resume(answering(await agent.invoke("Go.")))
    assert (shop.ran, again.stop_reason) == (["fail"], "interrupt")


async def test_an_answer_is_for_this_input_even_if_the_tool_has_gained_a_default(store):
    ran = []

    @tool(name="refund")
    async def before(amount: int) -> None: ...

    @tool(name="refund")
    async def after(amount: int, twice: bool = True) -> None:
        ran.append(amount)

    await run(chain(0, REFUND, tools=[before], hooks=[approval()], store=store, session="s"))
    again = await resumed(chain(0, REFUND, tools=[after], hooks=[approval()], store=store, session="s"))
    assert (ran, again.interrupts[0].input) == ([], {"amount": 5, "twice": True})


async def test_a_subscriber_that_shares_its_name_may_not_ask(shop, log):
    result = await run(chain(0, REFUND, tools=[shop], hooks=[approval(), approval(), log]))
    assert (shop.ran, result.interrupts) == ([], ())
    assert "Two subscribers are named 'approve'" in str(log.of(ErrorEvent)[0].error)


async def test_a_delegates_guard_cannot_use_the_answer_of_a_roots_guard_of_its_name(shop, log):
    child = Agent(playing(REFUND), tools=[shop], hooks=[approval()], name="child")
    result = await run(chain(0, call("child", prompt="Go."), tools=[child.as_tool()], hooks=[approval(), log]))
    assert (shop.ran, result.interrupts, log.statuses("refund")) == ([], (), ["cancelled"])


@pytest.mark.parametrize("bad", [{"unknown": True}, 7, object(), Answer(True, input={"item": 1})])
async def test_a_bad_set_of_answers_leaves_all_pending(bad, shop):
    async with chain(0, LOOKS, tools=[shop], hooks=[approval(tools="look", answer_type=str)]) as agent:
        a, b = (await agent.invoke("Go.")).interrupts
        with pytest.raises(AnswerError):
            await agent.resume({a.id: True} | (bad if isinstance(bad, dict) else {b.id: bad}))
        assert ((await agent.resume()).interrupts, shop.ran) == ((a, b), [])


@any_depth
async def test_a_partial_set_leaves_the_rest_pending(depth, shop, store):
    def build():
        return chain(depth, LOOKS, tools=[shop], hooks=[approval(tools="look")], store=store, session="s")

    a, b = (await run(build())).interrupts
    async with build() as agent:
        assert ((await agent.resume({b.id: True})).interrupts, shop.ran) == ((a,), ["b"])
    await resumed(build())
    assert shop.ran == ["b", "a"]


@any_depth
async def test_an_edit_runs_in_place_of_the_call_and_the_model_is_told(depth, shop, store, log):
    def build():
        return chain(depth, REFUND, tools=[shop], hooks=[approval(), log], store=store, session="s")

    await run(build())
    await resumed(build(), Answer(True, input={"amount": 2}))
    told = [result.text for event in log.events for message in event.history for result in message.results]
    assert shop.ran == [2]
    assert """refunded 2 EUR\n[A reviewer changed this call's input to: {"amount":2,"currency":"EUR"}]""" in told


async def test_the_guards_judge_an_edited_input(shop):
    cap = guard(lambda event: setattr(event, "cancel", event.input["amount"] > 10), on=BeforeToolCallEvent)
    async with chain(0, REFUND, tools=[shop], hooks=[approval(), cap]) as agent:
        result = await agent.resume(answering(await agent.invoke("Go."), Answer(True, input={"amount": 99})))
    assert (shop.ran, result.tool_calls[0].status) == ([], "cancelled")


@pytest.mark.parametrize("together", [True, False])
async def test_an_edit_voids_the_other_answers_on_that_call(together, shop, store):
    def build():
        return chain(0, REFUND, tools=[shop], hooks=[approval("one"), approval("two")], store=store, session="s")

    one, two = (await run(build())).interrupts
    answers = {two.id: Answer(True, input={"amount": 9})}
    async with build() as agent:
        if together:
            answers[one.id] = True
        else:
            await agent.resume({one.id: True})
        (again,) = (await agent.resume(answers)).interrupts
    assert (again.subscriber, again.input["amount"], shop.ran) == ("one", 9, [])
    await resumed(build())
    assert shop.ran == [9]


async def test_reviewers_who_edit_in_turn_each_see_the_others_edit(shop, store):
    def build():
        return chain(0, REFUND, tools=[shop], hooks=[approval("one"), approval("two")], store=store, session="s")

    question = (await run(build())).interrupts[0]
    for amount, next_up in [(6, "two"), (5, "one"), (6, "two")]:
        async with build() as agent:
            (question,) = (await agent.resume({question.id: Answer(True, input={"amount": amount})})).interrupts
        assert (question.subscriber, question.input["amount"], shop.ran) == (next_up, amount, [])
    await resumed(build())
    assert shop.ran == [6]


@any_depth
async def test_a_resume_that_lacks_a_guard_is_refused_unless_it_was_retired(depth, shop, store):
    def build(*hooks):
        return chain(depth, REFUND, tools=[shop], hooks=[approval(), *hooks], store=store, session="s")

    await run(build(setting(BeforeToolCallEvent, "cancel", False, name="cap")))
    with pytest.raises(SessionError, match=r"lacks: cap.*retired=\['cap'\]"):
        await resumed(build())
    assert shop.ran == []
    await resumed(build(), retired=["cap"])
    assert shop.ran == [5]


async def test_a_resume_that_lacks_the_invocations_own_guard_is_refused(shop):
    async with chain(0, REFUND, tools=[shop]) as agent:
        answers = answering(await agent.invoke("Go.", hooks=[approval()]), False)
        with pytest.raises(SessionError, match="lacks: approve"):
            await agent.resume(answers)
        await agent.resume(answers, hooks=[approval()])
    assert shop.ran == []


async def test_a_resume_that_lacks_a_delegates_own_guard_is_refused(shop, store):
    def build(*hooks):
        child = Agent(playing(REFUND), tools=[shop], hooks=[approval(), *hooks], name="child")
        return chain(0, call("child", prompt="Go."), tools=[child.as_tool()], store=store, session="s")

    await run(build(setting(BeforeToolCallEvent, "cancel", False, name="cap")))
    with pytest.raises(SessionError, match="'child'.*lacks: cap"):
        await resumed(build())
    assert shop.ran == []
    await resumed(build(), retired=["cap"])
    assert shop.ran == [5]


@pytest.mark.parametrize("agents", [1, 2])
async def test_of_two_racing_resumes_one_wins(agents, shop, store):
    def build():
        return chain(1, REFUND, tools=[shop], hooks=[approval()], store=store, session="s")

    async def race(agent):
        try:
            outcomes.append((await agent.resume(answers)).stop_reason)
        except (AnswerError, SessionBusy):
            outcomes.append("lost")

    answers, outcomes = answering(await run(build())), []
    async with build() as one, build() as two, anyio.create_task_group() as tasks:
        tasks.start_soon(race, one)
        tasks.start_soon(race, one if agents == 1 else two)
    assert (sorted(outcomes), shop.ran) == (["end_turn", "lost"], [5])
