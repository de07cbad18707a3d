"""Intent is saved before a tool runs, and a call whose outcome was lost is never started again unasked.

A crash here is a copy of the journal as it stood at that moment.
"""

import anyio
import pytest

from actors import Agent, LeaseLost, OutcomeUnknown, SessionBusy, SessionError, StateError, StoreError, journal, tool
from actors.stores import read_entries
from actors.testing import call
from hookbus import AfterInvocationEvent, AfterToolCallEvent, BeforeToolCallEvent, guard

from ..support import (
    FailingStore,
    any_depth,
    approval,
    cancelled,
    chain,
    crash_copy,
    interrupted,
    playing,
    resumed,
    run,
    setting,
)

REFUND = call("refund", amount=5)


def crashing(store, ran, **options):
    """A tool in whose first run the process dies."""

    @tool(**options)
    async def wire() -> str:
        ran.append("wire")
        if ran.count("wire") == 1:
            await crash_copy(store)
        return "sent"

    return wire


def retry_once(event: AfterToolCallEvent):
    event.retry = event.attempt == 1


@any_depth
async def test_intent_is_in_the_store_before_a_tool_runs(depth, store):
    saved = []

    @tool
    async def wire(amount: int) -> None:
        saved.extend([entry async for entry in read_entries(store, "s")])

    await run(chain(depth, call("wire", amount=5), tools=[wire], store=store, session="s"))
    assert (type(saved[-1]), saved[-1].verdict, saved[-1].input) == (journal.CallJudged, "run", {"amount": 5})


@pytest.mark.parametrize("error", [StoreError("The disk is full."), LeaseLost("Taken over.")])
async def test_a_tool_whose_intent_cannot_be_saved_does_not_start(error, shop, log):
    store = FailingStore(lambda entries: isinstance(entries[-1], journal.CallJudged), error)
    async with chain(0, REFUND, tools=[shop], hooks=[log], store=store) as agent:
        with pytest.raises(type(error)):
            await agent.invoke("Go.")
        assert (shop.ran, log.of(AfterInvocationEvent)[0].error) == ([], error)
        store.fails = lambda entries: False
        assert ((await agent.resume()).text, shop.ran) == ("done", [5])


@any_depth
async def test_a_tool_does_not_start_after_state_that_cannot_be_saved(depth, shop):
    spoil = guard(lambda event: event.state.update(db=object()), on=BeforeToolCallEvent, tools="refund")
    with pytest.raises(StateError, match=r"state\['db'\]"):
        await run(chain(depth, REFUND, tools=[shop], hooks=[spoil]))
    assert shop.ran == []


@any_depth
@pytest.mark.parametrize(("idempotent", "status", "reruns"), [(False, "unknown", []), (True, "ok", ["wire"])])
async def test_a_call_lost_in_a_crash_is_unknown_unless_idempotent(depth, idempotent, status, reruns, shop, store, log):
    def build(session, *hooks):
        tools, batch = [shop, crashing(store, shop.ran, idempotent=idempotent)], [REFUND, call("wire"), REFUND]
        return chain(depth, batch, tools=tools, hooks=hooks, store=store, session=session)

    await run(build("s"))
    async with build("crashed", log) as agent:
        with pytest.raises(SessionError, match="did not finish"):
            await agent.invoke("Another.")
        assert (await agent.resume()).text == "done"
    assert (shop.ran[3:], log.statuses("wire")) == ([*reruns, 5], [status])


async def test_the_model_is_told_and_a_retry_does_not_start_it_again(store):
    wire = crashing(store, ran := [])
    await run(chain(0, call("wire"), tools=[wire], store=store, session="s"))
    async with chain(0, call("wire"), tools=[wire], hooks=[retry_once], store=store, session="crashed") as agent:
        await agent.resume()
    assert ran == ["wire"]
    assert "It is unknown whether this call took effect" in agent.messages[2].results[0].text


async def test_an_approved_call_lost_in_a_crash_does_not_use_its_answer_again(store):
    def build(session):
        return chain(1, call("wire"), tools=[wire], hooks=[approval(tools="wire")], store=store, session=session)

    wire = crashing(store, ran := [])
    await run(build("s"))
    await resumed(build("s"))
    async with build("crashed") as agent:
        assert (agent.interrupts, (await agent.resume()).text, ran) == ((), "done", ["wire"])


async def test_a_direct_call_lost_in_a_crash_is_unknown(store):
    wire = crashing(store, ran := [])
    async with chain(0, tools=[wire], store=store, session="s") as agent:
        await agent.call_tool("wire")
    async with chain(0, tools=[wire], store=store, session="crashed") as agent:
        assert ((await agent.resume()).tool_calls[0].status, ran) == ("unknown", ["wire"])


async def test_a_direct_call_whose_input_was_never_saved_does_not_run_with_its_defaults(store):
    ran = []

    @tool
    async def purge(everything: bool = True) -> None:
        ran.append(everything)

    @guard
    async def consult(event: BeforeToolCallEvent):
        await Agent(playing()).invoke("Well?")
        await crash_copy(store)

    async with chain(0, tools=[purge], hooks=[consult], store=store, session="s") as agent:
        await agent.call_tool("purge", {"everything": False})
    async with chain(0, tools=[purge], store=store, session="crashed") as agent:
        result = await agent.resume(retired=["consult"])
    assert (ran, result.tool_calls[0].status) == ([False], "invalid")


async def test_a_stop_that_was_saved_before_a_crash_holds(shop, store):
    stop = guard(lambda event: event.stop(), on=BeforeToolCallEvent, name="stop")
    await cancelled(run(chain(0, [REFUND, REFUND], tools=[shop], hooks=[stop], store=store, session="s")))
    entries = [entry async for entry in read_entries(store, "s")]
    cut = next(n for n, entry in enumerate(entries) if isinstance(entry, journal.CallEnded)) + 1
    async with store.lease("crashed", print) as lease:
        await lease.append(0, entries[:cut], "running")
    async with chain(0, tools=[shop], store=store, session="crashed") as agent:
        assert ((await cancelled(agent.resume(retired=["stop"]))).reason.code, shop.ran) == ("stopped", [])


async def test_a_tool_can_say_that_its_outcome_is_unknown(log):
    @tool
    async def wire() -> None:
        raise OutcomeUnknown("The bank hung up.")

    result = await run(chain(0, call("wire"), tools=[wire], hooks=[retry_once, log]))
    assert log.statuses() == ["unknown"]
    assert result.tool_calls[0].result.text.startswith("The bank hung up. It is unknown whether")


async def jump_when(busy, clock):
    await busy.wait()
    clock.jump(10)


@pytest.mark.parametrize(("idempotent", "statuses"), [(False, ["unknown"]), (True, ["unknown", "ok"])])
async def test_a_call_left_in_a_thread_past_its_timeout_is_unknown(idempotent, statuses, shop, log, mock_clock):
    @tool(timeout=5, idempotent=idempotent)
    def wire() -> str:
        return "sent" if shop.ran else shop.block()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(jump_when, shop.busy, mock_clock)
        await run(chain(0, call("wire"), tools=[wire], hooks=[retry_once, log]))
    assert log.statuses() == statuses
    assert "may still be running" in log.of(AfterToolCallEvent)[0].result.text


@any_depth
async def test_a_call_left_in_a_thread_by_the_stop_button_is_unknown(depth, shop, log):
    async with chain(depth, call("block"), tools=[shop], hooks=[log]) as agent:
        await interrupted(agent, shop.busy)
    assert log.statuses() == ["unknown"] * (depth + 1)


@pytest.mark.parametrize("depth", [0, 1])
async def test_a_delegation_that_timed_out_over_such_a_call_is_unknown_too(depth, shop, log, mock_clock):
    child = chain(depth, call("block"), tools=[shop], name="child").as_tool(timeout=5)
    retry = setting(AfterToolCallEvent, "retry", True, tools="child")

    @guard(tools="child")
    def no_second_attempt(event: BeforeToolCallEvent):
        event.cancel = event.attempt > 1

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(jump_when, shop.busy, mock_clock)
        result = await run(chain(0, call("child", prompt="Go."), tools=[child], hooks=[retry, no_second_attempt, log]))
    assert (shop.ran, log.statuses("child")) == (["block"], ["unknown"])
    assert "It is unknown whether" in result.tool_calls[0].result.text


async def test_a_lease_keeps_a_live_run_from_being_taken_for_dead(shop, store):
    def build():
        return chain(0, call("hang"), tools=[shop], store=store, session="s")

    async def intrude():
        async with build() as other:
            for attempt in (other.resume(), other.invoke("Go.")):
                with pytest.raises(SessionBusy):
                    await attempt
        await agent.cancel()

    async with build() as agent:
        await interrupted(agent, shop.busy, intrude)
    assert shop.ran == ["hang"]
