"""`as_tool(handoff=True)`: the conversation passes to another agent, and no rule stays behind."""

import anyio
import pytest

from actors import Agent, SessionError, tool
from actors.policies import Flow, ToolCallLimit
from actors.stores import MemoryStore, fork
from actors.testing import ScriptedModel, call
from hookbus import BeforeModelCallEvent, BeforeToolCallEvent, SessionEndEvent, TextDeltaEvent, guard, hook

from ..loops import living_tasks
from ..support import answering, approval, resumed, run, setting

REFUND = call("refund", amount=5)


def member(name, *steps, to=(), tools=(), **options):
    """An agent that plays these steps, and can hand to the agents `to`."""
    tools = [*tools, *[other.as_tool(handoff=True) for other in to]]
    return Agent(ScriptedModel(list(steps)), name=name, tools=tools, **options)


def deny(tools="refund"):
    return setting(BeforeToolCallEvent, "cancel", "No.", mark=guard, tools=tools)


async def test_the_other_agent_answers_with_its_own_model_instructions_and_tools(shop, log):
    model = ScriptedModel([REFUND, "Refunded.", "Anything else?"])
    billing = Agent(model, name="billing", system="You bill.", tools=[shop.refund])
    async with member("triage", call("billing"), to=[billing], system="You sort.", hooks=[log]) as triage:
        first, second = await triage.invoke("My money!"), await triage.invoke("Thanks.")
    assert [(each.agent, each.text) for each in (first, second)] == [
        ("billing", "Refunded."),
        ("billing", "Anything else?"),
    ]
    request = model.requests[0]
    assert (request.system, request.messages[0].text) == ("You bill.", "My money!")
    assert [spec.name for spec in request.tools] == ["refund"]
    assert [event.agent for event in log.of(BeforeModelCallEvent)] == ["triage", "billing", "billing", "billing"]


async def test_a_stream_has_the_words_of_whoever_answers():
    triage = member("triage", call("billing"), to=[member("billing", "Hello.")])
    async with triage, triage.stream("Hi.") as events:
        said = [(event.agent, event.text) async for event in events if isinstance(event, TextDeltaEvent) and event.text]
    assert said == [("billing", "Hello.")]


@pytest.mark.parametrize("whose", ["triage", "billing", "refunds"])
async def test_the_guards_of_every_agent_on_the_way_cover_it_after_a_restart_and_a_fork(whose, shop, store):
    def team(session, triage_steps=(), billing_steps=()):
        hooks = {name: [deny()] * (name == whose) for name in ("triage", "billing", "refunds")}
        refunds = member("refunds", REFUND, "Sorry.", tools=[shop.refund], hooks=hooks["refunds"])
        billing = member("billing", *billing_steps, to=[refunds], hooks=hooks["billing"])
        return member("triage", *triage_steps, to=[billing], hooks=hooks["triage"], store=store, session=session)

    results = [await run(team("s", [call("billing")], [call("refunds")])), await run(team("s"))]
    await fork(store, "s", "copy")
    results.append(await run(team("copy")))
    assert [(result.agent, result.tool_calls[-1].status) for result in results] == [("refunds", "cancelled")] * 3
    assert shop.ran == []


async def test_two_agents_hand_to_each_other_and_the_one_that_hands_back_takes_its_hooks_along(shop):
    before = living_tasks()
    tech = member("tech", REFUND, call("billing"), tools=[shop.refund], hooks=[deny()])
    billing = member("billing", call("tech"), call("refund", amount=6), "Done.", tools=[shop.refund], to=[tech])
    await tech.add_tools(billing.as_tool(handoff=True))
    result = await run(member("triage", call("billing"), to=[billing]))
    assert (result.agent, shop.ran, living_tasks()) == ("billing", [6], before)


async def test_the_conversation_can_come_back_to_the_first_agent_and_all_stop_with_it():
    stopped = []
    billing = member("billing", call("triage"), hooks=[hook(lambda event: stopped.append(1), on=SessionEndEvent)])
    triage = member("triage", call("billing"), "Back.", "Still here.", to=[billing])
    await billing.add_tools(triage.as_tool(handoff=True))
    async with triage:
        assert [(await triage.invoke("Hi.")).agent for _ in range(2)] == ["triage", "triage"]
    assert stopped == [1]


async def test_the_first_agent_may_have_a_store_though_others_hand_back_to_it(store):
    billing = member("billing", call("triage"))
    triage = member("triage", call("billing"), "Back.", to=[billing], store=store, session="s")
    await billing.add_tools(triage.as_tool(handoff=True))
    assert (await run(triage)).text == "Back."


async def test_an_agent_with_a_session_of_its_own_cannot_be_handed_to():
    with pytest.raises(TypeError, match="has its own store="):
        await run(member("triage", "Hi.", to=[member("billing", store=MemoryStore())]))


async def test_agents_that_hand_to_each_other_for_ever_stop_at_the_first_ones_limit():
    pong = Agent(ScriptedModel(lambda request: call("ping")), name="pong")
    ping = Agent(ScriptedModel(lambda request: call("pong")), name="ping", max_turns=7)
    await ping.add_tools(pong.as_tool(handoff=True))
    await pong.add_tools(ping.as_tool(handoff=True))
    result = await run(ping)
    assert (result.stop_reason, len(result.tool_calls)) == ("max_turns", 7)


async def test_a_limit_and_a_label_go_along(shop):
    @tool
    async def fetch() -> str:
        return "Refund me."

    billing = member("billing", call("look", item="a"), call("look", item="b"), REFUND, "No.", tools=[shop])
    hooks = [Flow(untrusted="fetch", acts="refund"), ToolCallLimit(2, tools=["fetch", "look"])]
    await run(member("triage", call("fetch"), call("billing"), tools=[fetch], to=[billing], hooks=hooks))
    assert shop.ran == ["a"]


async def test_a_pause_after_a_handoff_resumes_with_that_agent_and_needs_its_guards(shop, store):
    def team(*steps, hooks):
        billing = member("billing", *steps, tools=[shop.refund], hooks=hooks)
        return member("triage", call("billing"), to=[billing], store=store, session="s")

    assert (await run(team(REFUND, hooks=[approval()]))).agent == "billing"
    with pytest.raises(SessionError, match="lacks: approve"):
        await resumed(team("Done.", hooks=[]))
    result = await resumed(team("Done.", hooks=[approval()]))
    assert (result.agent, result.text, shop.ran) == ("billing", "Done.", [5])


async def test_a_handoff_is_a_call_that_a_guard_can_refuse_or_ask_about():
    hooks = [approval(tools="billing")]
    async with member("triage", call("billing"), "I stay.", to=[member("billing")], hooks=hooks) as triage:
        result = await triage.resume(answering(await triage.invoke("Hi."), False))
    assert (result.agent, result.text) == ("triage", "I stay.")


async def test_in_a_batch_the_other_calls_run_and_the_first_handoff_counts(shop):
    others = [member("billing", "Billing here."), member("tech")]
    result = await run(member("triage", [call("billing"), call("tech"), REFUND], tools=[shop.refund], to=others))
    assert (result.agent, [made.status for made in result.tool_calls]) == ("billing", ["ok", "invalid", "ok"])


async def test_a_session_whose_agent_is_gone_says_so_and_loses_nothing(store):
    def triage(*others):
        return member("triage", call("billing"), to=others, store=store, session="s")

    await run(triage(member("billing", "One.")))
    with pytest.raises(SessionError, match="handed to the agent 'billing'"):
        await run(triage(), "Lost?")
    await run(again := triage(member("billing", "Two.")), "Again.")
    assert [message.text for message in again.messages if message.text] == ["Go.", "One.", "Again.", "Two."]


async def test_a_mistake_in_the_other_agent_is_raised_when_the_first_starts(shop):
    billing = member("billing", tools=[shop.refund], hooks=[deny("refnud")])
    with pytest.raises(ValueError, match="refnud"):
        await run(member("triage", "Hi.", to=[billing]))
    with pytest.raises(ValueError, match="two agents named 'billing'"):
        await run(member("billing", "Hi.", to=[member("billing")]))


async def test_one_agent_takes_over_many_conversations_at_once_and_keeps_them_apart():
    billing = Agent(ScriptedModel(lambda request: request.messages[0].text), name="billing")
    answers = {}

    async def customer(name):
        answers[name] = (await run(member("triage", call("billing"), to=[billing]), name)).text

    async with anyio.create_task_group() as tasks:
        for name in "abc":
            tasks.start_soon(customer, name)
    assert (answers, len(billing.messages)) == ({"a": "a", "b": "b", "c": "c"}, 0)


async def test_a_delegate_hands_on_its_own_conversation_and_not_its_callers(shop, store):
    def lead(*steps, desk_steps=()):
        billing = member("billing", *steps, tools=[shop.refund])
        desk = member("desk", *desk_steps, to=[billing])
        own = [call("desk", prompt="Go.")] if desk_steps else ["Done."]
        return member("lead", *own, tools=[desk.as_tool()], hooks=[approval()], store=store, session="s")

    await run(lead(REFUND, desk_steps=[call("billing")]))
    result = await resumed(lead("Refunded."))
    assert (result.agent, result.tool_calls[0].result.text, shop.ran) == ("lead", "Refunded.", [5])


@pytest.mark.parametrize("handoff", [False, True])
def test_an_agents_tool_is_not_made_into_a_plain_one(handoff):
    with pytest.raises(TypeError, match="Give the options to as_tool"):
        tool(Agent(ScriptedModel([]), name="billing").as_tool(handoff=handoff), name="transfer")
