"""The model is never told less about a call than may have happened."""

import anyio
import pytest

from actors import Agent, OutcomeUnknown, ToolContext, tool
from actors.journal import CallEnded, Replied
from actors.policies import ToolCallLimit
from actors.stores import MemoryStore, read_entries, read_session
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterModelCallEvent, AfterToolCallEvent, BeforeInvocationEvent, BeforeToolCallEvent, guard, hook

from ..support import answering, approval, cancelled, chain, crash_copy, interrupted, playing, run, setting


def told(agent):
    return [result.text for message in agent.messages for result in message.results]


@pytest.mark.parametrize("then", ["a guard refuses", "a reviewer refuses", "cancel", "its input is invalid"])
async def test_a_lost_call_that_is_not_made_again_stays_unknown(then):
    store, busy, entered = MemoryStore(), anyio.Event(), []

    async def first(amount: int):
        busy.set()
        await anyio.sleep_forever()

    async def second(amount: int):
        entered.append(amount)

    async def changed(sum: int):
        entered.append(sum)

    def agent(session, body, *hooks):
        tools = [tool(body, name="refund", idempotent=True)]
        return Agent(playing(call("refund", amount=5)), tools=tools, hooks=hooks, store=store, session=session)

    async with agent("s", first) as doomed:

        async def crash():
            await crash_copy(store)
            await doomed.cancel()

        await interrupted(doomed, busy, crash)
    rule = setting(BeforeToolCallEvent, "cancel", "No.", mark=guard) if then == "a guard refuses" else approval()
    async with agent("crashed", changed if then == "its input is invalid" else second, rule) as later:
        result = await later.resume()
        if then == "cancel":
            await later.cancel()
        elif then == "a reviewer refuses":
            await later.resume(answering(result, False))
    assert entered == []
    assert (await read_session(store, "crashed")).result.tool_calls[0].status == "unknown"
    assert "unknown whether" in told(later)[0]


@pytest.mark.parametrize("ending", ["cancel", "refusal"])
async def test_a_call_whose_retry_never_comes_is_said_to_have_run(shop, autojump_clock, ending):
    waiting = anyio.Event()

    @hook
    def again(event: AfterToolCallEvent):
        event.retry, event.retry_after = True, 60
        waiting.set()

    @guard
    def once(event: BeforeToolCallEvent):
        event.cancel = event.attempt > 1 and "Once is enough."

    async with chain(0, call("fail"), tools=[shop], hooks=[again, once]) as agent:
        await (interrupted(agent, waiting) if ending == "cancel" else agent.invoke("Go."))
    assert shop.ran == ["fail"]
    assert "had run" in told(agent)[0]


async def test_a_call_that_is_refused_on_its_second_entry_keeps_its_place_in_a_limit(shop):
    @tool(reentrant=True)
    async def ask(context: ToolContext):
        shop.ran.append("ask")
        context.interrupt("sure")

    @guard(tools="ask")
    def frozen(event: BeforeToolCallEvent):
        event.cancel = bool(event.context) and "Frozen."

    hooks = [frozen, ToolCallLimit(1)]
    async with chain(0, call("ask"), call("refund", amount=5), tools=[shop, ask], hooks=hooks) as agent:
        await agent.resume(answering(await agent.invoke("Go."), True), context="frozen")
    assert shop.ran == ["ask"]
    assert "part-way" in told(agent)[0] and "limit" in told(agent)[1]


async def test_withholding_a_result_does_not_hide_that_its_outcome_is_unknown():
    @tool
    async def wire():
        raise OutcomeUnknown("The bank hung up.")

    await run(agent := chain(0, call("wire"), tools=[wire], hooks=[setting(AfterToolCallEvent, "cancel", "No.")]))
    assert "bank" not in told(agent)[0] and "unknown whether" in told(agent)[0]


async def test_a_withheld_result_is_not_retried(shop):
    hooks = [setting(AfterToolCallEvent, "retry", True), setting(AfterToolCallEvent, "cancel", "No.", mark=guard)]
    await run(chain(0, call("refund", amount=5), tools=[shop], hooks=hooks))
    assert shop.ran == [5]


async def test_a_refused_reply_is_not_recorded_as_retried():
    store = MemoryStore()
    hooks = [setting(AfterModelCallEvent, "retry", True), setting(AfterModelCallEvent, "cancel", "No.", mark=guard)]
    await cancelled(run(Agent(ScriptedModel(["Hello."]), hooks=hooks, store=store, session="s")))
    assert [entry.retry async for entry in read_entries(store, "s") if isinstance(entry, Replied)] == [False]


@pytest.mark.parametrize("reviewed", [False, True])
async def test_a_result_is_saved_while_its_neighbour_still_runs(shop, autojump_clock, reviewed):
    store, saved = MemoryStore(), []

    @tool(parallel=True)
    async def slow():
        await anyio.sleep(5)
        saved.extend([entry async for entry in read_entries(store, "s")])

    @guard(tools="look")
    def review(event: AfterToolCallEvent):
        if reviewed:
            event.interrupt("show")

    calls = [call("slow"), call("look", item="hat", seconds=1)]
    await run(chain(0, calls, tools=[shop, slow], hooks=[review], store=store, session="s"))
    assert "found hat" in repr(saved)
    assert any(isinstance(entry, CallEnded) for entry in saved) != reviewed


async def test_the_exception_of_a_failed_hook_is_the_cause_of_the_cancellation():
    broken = LookupError("no such rule")

    def rule(event):
        raise broken

    error = await cancelled(run(Agent(playing(), hooks=[hook(rule, on=BeforeInvocationEvent)])))
    assert error.__cause__ is broken


async def test_steps_list_texts_and_calls_in_order(shop):
    result = await run(chain(0, turn("Let me see.", calls=[call("look", item="hat")]), tools=[shop]))
    assert [(step.kind, step.text) for step in result.steps] == [
        ("text", "Let me see."),
        ("tool_call", ""),
        ("text", "done"),
    ]
    assert [step.time for step in result.steps] == sorted(step.time for step in result.steps)
