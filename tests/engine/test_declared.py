"""What an agent or an invocation was given is honoured, or else refused with nothing changed."""

import asyncio
import threading

import anyio
import pytest

from actors import Agent, SessionError, tool
from actors.policies import Budget
from actors.stores import MemoryStore, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeModelCallEvent, BeforeToolCallEvent, Usage, guard

from .. import loops
from ..support import answering, any_depth, approval, cancelled, chain, crash_copy, playing, run, setting

REFUND = call("refund", amount=5)
OWN = pytest.mark.parametrize(
    "own", [{"state": {"tier": "gold"}}, {"store": MemoryStore()}, {"session": "s"}], ids=["state", "store", "session"]
)


@OWN
def test_an_agent_with_a_session_or_state_of_its_own_is_no_tool(own):
    with pytest.raises(TypeError, match=f"has its own {min(own)}="):
        chain(0, **own).as_tool()


@OWN
@pytest.mark.parametrize("inside", ["tool", "guard"])
async def test_nor_can_it_be_invoked_inside_a_run(own, inside, shop):
    async def consult():
        await Agent(model, **own).invoke("Go.")

    @guard(tools="refund")
    async def judge(event: BeforeToolCallEvent):
        await consult()

    model = playing()
    step = call("consult") if inside == "tool" else REFUND
    result = await run(chain(0, step, tools=[tool(consult), shop], hooks=[judge]))
    assert (result.tool_calls[0].result.is_error, model.requests, shop.ran) == (True, [], [])


@any_depth
async def test_a_resume_without_the_runs_context_is_refused_and_changes_nothing(depth, shop, store):
    def agent():
        return chain(depth, REFUND, tools=[shop], hooks=[approval()], store=store, session="s")

    paused = await run(agent(), context="ann")
    before = [entry async for entry in read_entries(store, "s")]
    async with agent() as later:
        with pytest.raises(SessionError, match="context="):
            await later.resume(answering(paused))
        assert [entry async for entry in read_entries(store, "s")] == before
        await later.resume(answering(paused), context="ann")
    assert shop.ran == [5]


async def test_so_is_one_after_a_crash_though_it_can_be_cancelled(store):
    @tool
    async def die() -> None:
        await crash_copy(store)

    await run(chain(0, call("die"), tools=[die], store=store, session="s"), context="ann")
    async with chain(0, store=store, session="crashed") as agent:
        with pytest.raises(SessionError, match="context="):
            await agent.resume()
        assert await agent.cancel()


async def test_a_prompt_that_a_budget_turned_away_is_not_sent_with_the_next_one(store):
    def agent(model, *hooks):
        return Agent(model, hooks=hooks, store=store, session="s")

    async with agent(playing(turn("One.", usage=Usage(50))), Budget(tokens=10, per="session")) as first:
        await first.invoke("First.")
        await cancelled(first.invoke("Delete everything."))
    await run(agent(model := playing()), "Third.")
    assert [message.text for message in model.requests[0].messages] == ["First.", "One.", "Third."]


async def test_a_prompt_that_a_model_has_seen_stays_when_a_later_request_is_refused(shop):
    @guard
    def enough(event: BeforeModelCallEvent):
        event.cancel = len(event.history) > 1

    await cancelled(run(agent := chain(0, REFUND, tools=[shop], hooks=[enough])))
    assert len(agent.messages) == 3


async def test_a_prompt_whose_request_a_reviewer_refused_is_taken_back_too():
    ask = guard(lambda event: event.interrupt("send") and None, on=BeforeModelCallEvent, name="ask")
    async with chain(0, hooks=[ask]) as agent:
        await cancelled(agent.resume(answering(await agent.invoke("Go."), False)))
    assert len(agent.messages) == 0


@pytest.mark.parametrize("other", loops.LOOPS)
async def test_an_agent_that_is_awaited_from_another_loop_runs_on_its_own(other):
    places = []
    model = ScriptedModel(lambda request: places.append(threading.get_ident()) or "Hello.")
    async with Agent(model) as agent:
        result = await anyio.to_thread.run_sync(loops.run, other, agent.invoke, "Hi.")
    assert (result.text, places) == ("Hello.", [threading.get_ident()])


async def test_a_delegate_under_asyncio_run_in_a_sync_tool_is_still_guarded(shop):
    @tool
    def outsource() -> str:
        return asyncio.run(chain(0, REFUND, tools=[shop]).invoke("Go.")).tool_calls[0].status

    deny = setting(BeforeToolCallEvent, "cancel", "No.", mark=guard, tools="refund")
    result = await run(chain(0, call("outsource"), tools=[outsource, shop], hooks=[deny]))
    assert (result.tool_calls[0].result.text, shop.ran) == ("cancelled", [])
