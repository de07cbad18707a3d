"""Agents invoked inside a tool or a subscriber."""

import gc
import sys
from contextlib import asynccontextmanager

import anyio
import pytest

from actors import Agent, Answer, ToolContext, query, tool
from actors.stores import pending_interrupts
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    Actor,
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Message,
    TextDeltaEvent,
    Usage,
    guard,
    hook,
    observer,
)

from ..support import answering, any_depth, approval, cancelled, chain, playing, resumed, run, setting, way_back

REFUND = call("refund", amount=5)


async def test_a_manager_approves_a_sub_agents_refund_tomorrow_in_another_process(shop, store):
    judged = []

    def build():
        @hook(tools="refund")
        def add_goodwill(event: BeforeToolCallEvent):
            event.input = {"amount": event.input["amount"] + 1}

        audit = guard(lambda event: judged.append(event.input), on=BeforeToolCallEvent, tools="refund", name="audit")
        return chain(1, REFUND, tools=[shop], hooks=[add_goodwill, approval(), audit], store=store, session="ticket")

    await run(build())
    ((session, question),) = [pair async for pair in pending_interrupts(store)]
    assert (session, question.tool_name, shop.ran) == ("ticket", "refund", [])
    async with build() as agent:
        result = await agent.resume({question.id: True}, by="manager")
    assert (result.text, shop.ran, judged) == ("done", [question.input["amount"]], [question.input] * 2)
    assert [pair async for pair in pending_interrupts(store)] == []


async def test_as_tool_is_named_after_the_agent_takes_a_prompt_and_has_its_own_history():
    child = Agent(model := ScriptedModel(["One.", "Two."]), name="fact checker", system="Check.")
    made = child.as_tool()
    assert (made.name, made.spec.input_schema["required"]) == ("fact_checker", ["prompt"])
    result = await run(chain(0, [call("fact_checker", prompt=prompt) for prompt in "ab"], tools=[made]))
    assert [made.result.text for made in result.tool_calls] == ["One.", "Two."]
    assert [([m.text for m in r.messages], r.system) for r in model.requests] == [(["a"], "Check."), (["b"], "Check.")]
    assert child.messages == []


async def test_a_delegates_resources_start_and_stop_with_its_root():
    steps = []

    class Pool(Actor):
        @asynccontextmanager
        async def lifespan(self):
            steps.append("open")
            yield
            steps.append("closed")

    child = Agent(playing(), hooks=[Pool()], name="child")
    await run(chain(0, [call("child", prompt="Go.")] * 2, tools=[child.as_tool()]))
    assert steps == ["open", "closed"]


@any_depth
async def test_states_context_and_usage_are_the_roots(depth):
    @tool
    async def mark(context: ToolContext) -> None:
        context.state["seen"] = context.invocation_state["seen"] = context.context

    result = await run(agent := chain(depth, turn(calls=[call("mark")], usage=Usage(7)), tools=[mark]), context="db")
    assert (agent.state, result.invocation_state, result.usage) == ({"seen": "db"}, {"seen": "db"}, Usage(7))


async def test_inherited_hooks_hear_model_and_tool_events_and_observers_its_invocation_too(shop, log):
    heard = set()
    listen = hook(lambda event: heard.add(type(event)) if event.depth else None, on=AgentEvent)
    await run(chain(1, REFUND, tools=[shop], hooks=[listen, log]))
    assert heard >= {BeforeModelCallEvent, AfterModelCallEvent, BeforeToolCallEvent, AfterToolCallEvent}
    assert not heard & {BeforeInvocationEvent, AfterInvocationEvent}
    root, child = log.of(BeforeInvocationEvent)
    assert (child.agent, child.session_id, child.parent_id) == ("level1", root.session_id, root.invocation_id)
    assert child.parent_call_id == log.of(BeforeToolCallEvent)[0].call_id


async def test_a_subscriber_that_both_list_runs_once_and_a_delegates_own_stays_its_own(shop):
    shared, own = [], []
    count = hook(lambda event: shared.append(event.tool_name), on=BeforeToolCallEvent)
    private = hook(lambda event: own.append(event.tool_name), on=BeforeToolCallEvent)
    child = Agent(playing(REFUND), tools=[shop], hooks=[count, private], name="child")
    await run(chain(0, call("child", prompt="Go."), tools=[child.as_tool()], hooks=[count]))
    assert (shared, own) == (["child", "refund"], ["refund"])


@pytest.mark.parametrize("delegates", [False, True])
async def test_a_stream_has_the_words_of_delegates_only_when_asked(delegates):
    async with chain(2, "Deep.") as agent, agent.stream("Go.", delegates=delegates) as events:
        deltas = [(e.depth, e.text) async for e in events if isinstance(e, TextDeltaEvent) and e.text]
    assert deltas == [(2, "Deep."), (1, "done")] * delegates + [(0, "done")]


async def test_a_tool_that_swallows_a_delegates_stop_does_not_lift_it(shop):
    @tool
    async def stubborn() -> str:
        for _ in range(2):
            await cancelled(chain(0, REFUND, tools=[shop]).invoke("Go."))
        return "fine"

    stop = guard(lambda event: event.stop("Enough."), on=AfterToolCallEvent, tools="refund")
    ended = await cancelled(run(chain(0, [call("stubborn"), REFUND], tools=[stubborn, shop], hooks=[stop])))
    assert (ended.reason.message, shop.ran) == ("Enough.", [5])


async def test_a_delegates_failure_or_refusal_is_its_tools_error():
    broken = Agent(playing(turn(error=OSError("down"))), name="broken")
    prim = Agent(playing(), hooks=[setting(BeforeInvocationEvent, "cancel", "Not that.")], name="prim")
    batch = [call("broken", prompt="Go."), call("prim", prompt="Go.")]
    result = await run(chain(0, batch, tools=[broken.as_tool(), prim.as_tool()]))
    texts = [made.result.text for made in result.tool_calls]
    assert (texts, result.text) == (["OSError: down", "InvocationCancelled: Not that. [cancelled]"], "done")


async def test_a_timeout_ends_the_delegate(shop, log, autojump_clock):
    child = chain(0, call("hang"), tools=[shop], name="child").as_tool(timeout=3)
    result = await run(chain(0, call("child", prompt="Go."), tools=[child], hooks=[log]))
    assert (log.statuses(), result.text) == (["cancelled", "timeout"], "done")


async def test_a_delegate_that_its_tool_left_behind_ends_with_the_call(shop, log):
    @tool
    async def detach() -> None:
        tasks.start_soon(cancelled, chain(0, call("hang"), tools=[shop]).invoke("Go."))
        await shop.busy.wait()

    async with anyio.create_task_group() as tasks:
        await run(chain(0, call("detach"), tools=[detach], hooks=[log]))
    assert log.statuses() == ["cancelled", "ok"]


async def by_invoke(child):
    try:
        return (await child.invoke("Go.")).text
    except Exception:
        return "swallowed"


async def by_stream(child):
    async with child, child.stream("Go.") as events:
        return "".join([event.text async for event in events if isinstance(event, TextDeltaEvent)])


async def by_thread(child):
    return await anyio.to_thread.run_sync(way_back(), by_invoke, child)


async def by_direct_call(child):
    return (await child.call_tool("refund", {"amount": 5})).text and "done"


@pytest.mark.parametrize("use", [by_invoke, by_stream, by_thread, by_direct_call])
async def test_an_interrupt_inside_any_tool_surfaces_at_the_root_and_survives_a_restart(use, shop, store):
    @tool(reentrant=True)
    async def outsource() -> str:
        return await use(chain(0, REFUND, tools=[shop], hooks=[approval()]))

    def build():
        return chain(0, call("outsource"), tools=[outsource], store=store, session="s")

    assert (await run(build())).interrupts[0].tool_name == "refund"
    result = await resumed(build(), Answer(True, input={"amount": 4}))
    assert (shop.ran, result.tool_calls[0].result.text) == ([4], "done")


async def test_a_tool_is_entered_again_but_its_finished_delegates_are_not(shop, store):
    entered, first = [], ScriptedModel(["The plan."])

    @tool(reentrant=True)
    async def pipeline() -> str:
        entered.append((await query("Plan.", model=first)).text)
        return (await query(entered[-1], model=playing(REFUND), tools=[shop])).text

    def build():
        return chain(0, call("pipeline"), tools=[pipeline, shop], hooks=[approval()], store=store, session="s")

    await run(build())
    await resumed(build())
    assert (entered, len(first.requests), shop.ran) == (["The plan."] * 2, 1, [5])


async def test_an_approved_delegation_is_not_asked_about_again_when_its_delegate_pauses(shop):
    async with chain(1, REFUND, REFUND, tools=[shop], hooks=[approval(tools="*")]) as agent:
        result, asked = await agent.invoke("Go."), []
        while result.interrupts:
            asked += [question.tool_name for question in result.interrupts]
            result = await agent.resume(answering(result))
    assert (asked, shop.ran) == (["level1", "refund", "refund"], [5, 5])


def fanning_out(*works):
    @tool(reentrant=True)
    async def fan_out() -> None:
        async with anyio.create_task_group() as tasks:
            for work in works:
                tasks.start_soon(work)

    return fan_out


async def test_a_pause_waits_for_the_delegates_siblings_and_gathers_their_questions(shop, autojump_clock):
    def work(step):
        return lambda: chain(0, step, tools=[shop]).invoke(f"Do {step}.")

    fan_out = fanning_out(work(REFUND), work(call("look", item="a", seconds=9)), work(call("refund", amount=6)))
    async with chain(0, call("fan_out"), tools=[fan_out, shop], hooks=[approval()]) as agent:
        five, six = sorted((await agent.invoke("Go.")).interrupts, key=lambda question: question.input["amount"])
        assert ((await agent.resume({six.id: True})).interrupts, shop.ran) == ((five,), ["a", 6])
        assert ((await agent.resume({five.id: True})).text, shop.ran) == ("done", ["a", 6, 5])


async def test_a_tool_that_fails_on_its_way_out_of_a_pause_still_pauses(shop):
    async def fails():
        try:
            await anyio.sleep_forever()
        finally:
            raise KeyError("sibling")

    fan_out = fanning_out(lambda: chain(0, REFUND, tools=[shop]).invoke("Go."), fails)
    result = await run(chain(0, call("fan_out"), tools=[fan_out, shop], hooks=[approval()]))
    assert [question.tool_name for question in result.interrupts] == ["refund"]


async def test_parallel_delegations_pause_and_resume_apart(shop, store):
    def build():
        child = chain(0, REFUND, tools=[shop], name="child").as_tool(parallel=True)
        batch = [call("child", prompt="Go.")] * 2
        return chain(0, batch, tools=[child], hooks=[approval()], store=store, session="s")

    one, two = (await run(build())).interrupts
    async with build() as agent:
        assert ((await agent.resume({two.id: True})).interrupts, shop.ran) == ((one,), [5])
    assert ((await resumed(build(), False)).text, shop.ran) == ("done", [5])


async def test_a_delegate_whose_prompt_changed_during_the_pause_starts_anew_and_its_old_question_goes(shop):
    prompts = iter(["Monday.", "Tuesday.", "Tuesday."])

    @tool(reentrant=True)
    async def dated() -> str:
        return (await chain(0, REFUND, tools=[shop]).invoke(next(prompts))).text

    async with chain(0, call("dated"), tools=[dated, shop], hooks=[approval()]) as agent:
        first = await agent.invoke("Go.")
        second = await agent.resume(answering(first))
        assert (len(second.interrupts), shop.ran) == (1, [])
        assert ((await agent.resume(answering(second))).text, shop.ran) == ("done", [5])


def judge(shop, verdict="no"):
    return chain(0, call("look", item="policy"), turn(verdict, usage=Usage(9)), tools=[shop], name="judge")


@pytest.mark.parametrize("as_actor", [False, True])
async def test_a_guard_that_asks_a_judge_neither_deadlocks_nor_recurses(as_actor, shop, log):
    async def consult(event: BeforeToolCallEvent):
        event.cancel = (await judge(shop).invoke(f"Allow {event.tool_name}?")).text == "no"

    class Court(Actor):
        @guard
        async def ask(self, event: BeforeToolCallEvent):
            await consult(event)

        @hook
        def note(self, event: BeforeModelCallEvent): ...

    result = await run(chain(0, REFUND, tools=[shop], hooks=[Court() if as_actor else guard(consult), log]))
    assert (shop.ran, log.statuses(), result.usage, log.of(ErrorEvent)) == (
        ["policy"],
        ["ok", "cancelled"],
        Usage(9),
        [],
    )


async def test_a_judge_is_under_the_other_guards_and_cannot_pause(shop, log):
    async def consult(event: BeforeToolCallEvent):
        await judge(shop, "yes").invoke("Well?")

    result = await run(chain(0, REFUND, tools=[shop], hooks=[guard(consult), approval(tools="look"), log]))
    assert (shop.ran, result.interrupts, result.tool_calls[0].status) == ([], (), "cancelled")
    assert "an agent invoked by a subscriber cannot pause" in str(log.of(ErrorEvent)[0].error)


async def test_a_judge_that_meets_the_roots_limit_is_not_taken_to_consent(shop):
    async def consult(event: BeforeToolCallEvent):
        event.cancel = (await judge(shop).invoke("Well?")).text == "no"

    result = await run(chain(0, REFUND, tools=[shop], hooks=[guard(consult)], max_turns=2))
    assert (result.stop_reason, shop.ran) == ("max_turns", ["policy"])


async def test_a_judge_consulted_as_a_delegate_ends_counts(shop, store):
    async def review(event: AfterInvocationEvent):
        await judge(shop).invoke("Well?")

    child = Agent(playing(), hooks=[review], name="child").as_tool()
    assert (await run(chain(0, call("child", prompt="Go."), tools=[child], store=store))).usage == Usage(9)


async def test_an_async_observer_can_consult_a_judge_after_the_run(shop, log, autojump_clock):
    verdicts = []

    @observer
    async def grade(event: AfterInvocationEvent):
        await anyio.sleep(1)
        verdicts.append((await judge(shop).invoke("Well?")).text)

    await run(chain(0, hooks=[grade, log]))
    assert (verdicts, log.of(ErrorEvent)) == (["no"], [])


async def test_a_delegate_takes_no_state_or_context_of_its_own():
    @tool(reentrant=True)
    async def outsource() -> None:
        await chain(0).invoke("Go.", context="mine")

    result = await run(chain(0, call("outsource"), tools=[outsource]))
    assert "shares its root's invocation_state and context" in result.tool_calls[0].result.text


async def test_a_finished_delegates_history_is_let_go_of_by_the_next_invocation():
    pages = []

    def attach(event: AfterModelCallEvent):
        if event.depth:
            pages.append(f"Page {event.seq}.")
            event.message = Message.assistant(pages[-1], "!")

    child = Agent(model := playing(), name="child").as_tool()
    root = ScriptedModel(lambda request: "done" if request.messages[-1].results else [call("child", prompt="Go.")] * 3)
    async with Agent(root, tools=[child], hooks=[attach]) as agent:
        for _ in range(5):
            await agent.invoke("Go.")
        model.requests.clear()
        gc.collect()
        holders = [sys.getrefcount(page) for page in pages]
    assert [count > holders[0] for count in holders] == [False] * 12 + [True] * 3


async def test_parallel_calls_can_start_one_delegate_at_the_same_time(autojump_clock):
    class Connected(ScriptedModel):
        @asynccontextmanager
        async def lifespan(self):
            await anyio.sleep(1)
            yield

    @tool(parallel=True)
    async def consult(topic: str) -> str:
        return (await expert.invoke(topic)).text

    expert = Agent(Connected(lambda request: request.messages[0].text.upper()), name="expert")
    result = await run(chain(0, [call("consult", topic="a"), call("consult", topic="b")], tools=[consult]))
    assert [each.result.text for each in result.tool_calls] == ["A", "B"]
