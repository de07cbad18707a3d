"""The facade: invoking, streaming, stopping, direct calls, subscriptions, and many agents on one bus."""

import anyio
import pytest

from actors import Agent, InvocationCancelled, InvocationPaused, Model, SessionError
from actors.model import ModelReply
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Image,
    Message,
    PausedEvent,
    Reason,
    ResumedEvent,
    SessionEndEvent,
    SessionStartEvent,
    TextDeltaEvent,
    ToolUse,
    Usage,
    guard,
    hook,
    observer,
    open_bus,
)

from ..loops import settle
from ..support import answering, any_depth, approval, cancelled, chain, interrupted, playing, run, setting

REFUND = call("refund", amount=5)


def echo(delay=0):
    return ScriptedModel(lambda request: turn(request.messages[-1].text, delay=delay))


async def test_an_invocation_runs_tools_until_the_model_is_done(shop, log):
    model = ScriptedModel([turn(calls=[REFUND], usage=Usage(10, 1)), turn("Refunded.", usage=Usage(20, 2))])
    result = await run(Agent(model, tools=[shop.refund], hooks=[log], system="Be brief.", name="clerk", session="s"))
    assert (result.text, result.stop_reason, result.usage) == ("Refunded.", "end_turn", Usage(30, 3))
    assert (model.requests[1].system, model.requests[1].messages[2].results[0].text) == ("Be brief.", "refunded 5 EUR")
    assert " ".join(type(event).__name__.removesuffix("Event") for event in log.events) == (
        "SessionStart BeforeInvocation MessageAdded BeforeModelCall TextDelta AfterModelCall MessageAdded "
        "BeforeToolCall AfterToolCall MessageAdded BeforeModelCall TextDelta TextDelta AfterModelCall MessageAdded "
        "BeforeResult AfterInvocation SessionEnd"
    )
    assert [event.seq for event in log.events] == list(range(len(log.events)))
    assert {(event.agent, event.session_id) for event in log.events} == {("clerk", "s")}


async def test_a_prompt_keeps_its_attachments_when_its_text_is_rewritten():
    image = Image(b"png", "image/png")
    await run(agent := chain(0, hooks=[setting(BeforeInvocationEvent, "prompt", "Describe.")]), ["What?", image])
    assert agent.messages[0] == Message.user(image, "Describe.")


async def test_overlapping_invocations_queue(autojump_clock):
    async with Agent(echo(delay=1)) as agent, anyio.create_task_group() as tasks:
        for prompt in "abc":
            tasks.start_soon(agent.invoke, prompt)
            await settle()
    assert "".join(message.text for message in agent.messages) == "aabbcc"


async def test_a_batch_runs_in_order_and_parallel_neighbours_together(shop, autojump_clock):
    looks = [call("look", item=item, seconds=seconds) for item, seconds in [("a", 3), ("b", 1), ("c", 2), ("d", 1)]]
    await run(agent := chain(0, [*looks[:2], REFUND, *looks[2:]], tools=[shop]))
    assert (shop.ran, anyio.current_time()) == (["b", "a", 5, "d", "c"], 5)
    assert [result.call_id for result in agent.messages[2].results] == [use.id for use in agent.messages[1].calls]


async def test_parallel_calls_are_judged_one_at_a_time(shop, autojump_clock):
    @guard
    async def first_two(event: BeforeToolCallEvent):
        count = event.state.get("count", 0)
        await anyio.sleep(1)
        event.state["count"], event.cancel = count + 1, count >= 2

    await run(chain(0, [call("look", item=item) for item in "abcd"], tools=[shop], hooks=[first_two]))
    assert shop.ran == ["a", "b"]


async def test_a_requests_slots_hold_for_that_request_only(shop):
    def first_only(event: BeforeModelCallEvent):
        if len(event.history) == 1:
            event.model, event.system, event.messages = other, "Other.", [Message.user("Instead.")]

    other, own = ScriptedModel([REFUND]), ScriptedModel(["done"])
    await run(Agent(own, tools=[shop], hooks=[first_only], system="Own."))
    seen = [(request.system, request.messages[0].text) for request in other.requests + own.requests]
    assert seen == [("Other.", "Instead."), ("Own.", "Go.")]


async def test_follow_ups_add_up_and_a_hook_can_stand_in_for_a_failed_model():
    def rescue(event: AfterModelCallEvent):
        if event.error:
            event.message = "Sorry."
        else:
            event.follow_up = "Test it."
            event.follow_up = "Lint it."

    result = await run(agent := Agent(ScriptedModel(["Done.", turn(error=OSError())]), hooks=[rescue]))
    assert (agent.messages[2].text, result.text, result.stop_reason) == ("Test it.\n\nLint it.", "Sorry.", "end_turn")


async def test_a_lone_exception_leaves_async_with_bare(shop, log):
    with pytest.raises(KeyError):
        async with chain(1, tools=[shop], hooks=[log]) as agent, agent.stream("Go."):
            raise KeyError
    assert log.of(SessionEndEvent)


async def test_an_agent_can_be_started_again_and_keeps_its_session(shop, log):
    agent = chain(1, REFUND, tools=[shop], hooks=[log])
    await run(agent)
    await run(agent, "Again.")
    assert (len(agent.messages), len(log.of(SessionStartEvent)), len(log.of(SessionEndEvent))) == (6, 2, 2)


async def test_a_guard_can_refuse_the_session(log):
    ended = await cancelled(run(chain(0, hooks=[setting(SessionStartEvent, "cancel", "Closed.", mark=guard), log])))
    assert (ended.reason.message, [type(e) for e in log.events]) == ("Closed.", [SessionStartEvent, SessionEndEvent])


async def test_a_stream_yields_the_events_that_observers_see(shop, log, autojump_clock):
    slow = turn(calls=[REFUND], delay=1)  # Otherwise the run may end before its reader begins.
    async with chain(1, slow, tools=[shop]) as agent, agent.stream("Go.", hooks=[log], delegates=True) as events:
        with pytest.raises(RuntimeError, match="no result"):
            _ = events.result
        assert [event async for event in events] == log.events
    assert events.result.text == "done"


async def test_a_model_that_does_not_stream_still_yields_its_text():
    class Plain(Model):
        async def respond(self, request):
            return ModelReply(Message.assistant("Hello."), "end_turn")

    async with Agent(Plain()) as agent, agent.stream("Go.") as events:
        assert [event.text async for event in events if isinstance(event, TextDeltaEvent)] == ["Hello.", ""]


async def test_a_stream_pauses_and_resumes(shop):
    async with chain(0, REFUND, tools=[shop], hooks=[approval()]) as agent:
        async with agent.stream("Go.") as events:
            assert isinstance([event async for event in events][-1], PausedEvent)
        async with agent.stream(answers=answering(events.result), by="maria") as events:
            first, *_ = [event async for event in events]
    assert (type(first), first.by, shop.ran) == (ResumedEvent, "maria", [5])


async def test_leaving_a_stream_early_cancels_the_run(shop, log):
    async with chain(0, [call("hang"), REFUND], tools=[shop], hooks=[log]) as agent:
        async with agent.stream("Go."):
            await shop.busy.wait()
        assert (shop.ran, log.of(AfterInvocationEvent)[0].result.stop_reason) == (["hang"], "cancelled")
        assert (await agent.invoke("Again.")).text == "done"


async def test_leaving_a_stream_at_its_pause_keeps_the_pause(shop, store):
    async with chain(0, REFUND, tools=[shop], hooks=[approval()], store=store) as agent:
        async with agent.stream("Go.") as events:
            async for event in events:
                if isinstance(event, PausedEvent):
                    break
        await agent.resume(answering(event))
    assert shop.ran == [5]


async def test_a_stream_ends_by_raising_what_the_run_raised():
    seen = []
    with pytest.raises(OSError):
        async with chain(0, turn(error=OSError())) as agent, agent.stream("Go.") as events:
            async for event in events:
                seen.append(type(event))
    assert seen[-3:] == [ErrorEvent, BeforeResultEvent, AfterInvocationEvent]


async def test_cancel_works_from_the_first_line_of_a_streams_block(shop):
    async with chain(0, call("hang"), tools=[shop]) as agent:
        with pytest.raises(InvocationCancelled), anyio.fail_after(60):
            async with agent.stream("Go.") as events:
                await agent.cancel()
                async for _ in events:
                    pass


async def test_cancel_cuts_a_model_call_short_and_gives_its_reason(log):
    async def press():
        await settle()
        assert await agent.cancel(Reason("user", "Enough."))
        assert log.of(AfterInvocationEvent)

    (ready := anyio.Event()).set()
    async with chain(0, turn("Slow.", delay=1000), hooks=[log]) as agent:
        assert (await interrupted(agent, ready, press)).reason == Reason("user", "Enough.")
    assert (log.of(AfterModelCallEvent)[0].stop_reason, len(agent.messages)) == ("cancelled", 1)


async def test_cancel_with_nothing_running_does_not_touch_the_next_invocation():
    async with chain(0) as agent:
        assert await agent.cancel() is False
        assert (await agent.invoke("Go.")).text == "done"


async def test_cancel_ends_the_running_invocation_and_not_those_queued(shop):
    async def queue_then_cancel():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.invoke, "Next.")
            await settle()
            await agent.cancel()

    async with chain(0, call("hang"), tools=[shop]) as agent:
        await interrupted(agent, shop.busy, queue_then_cancel)
    assert agent.messages[-1].text == "done"


@pytest.mark.parametrize("mark", [hook, observer])
@pytest.mark.parametrize("kind", [BeforeToolCallEvent, PausedEvent, ResumedEvent])
async def test_a_subscriber_can_press_the_stop_button(kind, mark, shop, log):
    async def press(event):
        await agent.cancel()

    hooks = [approval(tools="hang"), mark(press, on=kind), log]
    async with chain(0, call("hang"), tools=[shop], hooks=hooks) as agent:
        try:
            paused = await agent.invoke("Go.")
            await settle()
            if agent.interrupts:
                await cancelled(agent.resume(answering(paused)))
        except InvocationCancelled:
            pass
    assert [event.result.stop_reason for event in log.of(AfterInvocationEvent)] == ["cancelled"]
    assert not log.of(ErrorEvent)


@any_depth
async def test_cancel_reaches_a_run_that_another_agent_holds(depth, shop, store):
    def build():
        return chain(depth, call("hang"), tools=[shop], store=store, session="s")

    async def press():
        assert await other.cancel("From afar.")

    async with build() as runner, build() as other:
        ended = await interrupted(runner, shop.busy, press)
    assert ended.reason.message == "From afar."


async def test_stopping_the_agent_ends_its_run(shop):
    async with open_bus() as bus:
        agent = await bus.spawn(chain(0, call("hang"), tools=[shop]))
        assert (await interrupted(agent, shop.busy, lambda: bus.stop(agent))).reason.code == "agent_stopped"


@pytest.mark.parametrize("kind", [PausedEvent, AfterInvocationEvent])
async def test_an_async_observer_can_start_what_comes_next(kind, shop, store):
    finished = anyio.Event()

    async def go_on(event):
        if not shop.ran:
            await (agent.resume(answering(event)) if kind is PausedEvent else agent.invoke("More."))
            finished.set()

    steps, note = [REFUND] if kind is PausedEvent else ["Hello.", REFUND], lambda event: event.state.update(seen=1)
    hooks = [observer(go_on, on=kind), hook(note, on=kind), [approval()] if kind is PausedEvent else []]
    async with chain(0, *steps, tools=[shop], hooks=hooks, store=store) as agent:
        await agent.invoke("Go.")
        with anyio.fail_after(60):
            await finished.wait()
    assert shop.ran == [5]


@pytest.mark.parametrize("kind", [BeforeToolCallEvent, PausedEvent])
async def test_a_hook_that_resumes_its_own_run_is_told_the_fix(kind, shop, log):
    async def impatient(event):
        await agent.resume()

    await run(agent := chain(0, REFUND, tools=[shop], hooks=[hook(impatient, on=kind), approval(), log]))
    assert "after `invoke` returns" in str(log.of(ErrorEvent)[0].error)


async def test_a_hook_that_invokes_its_agent_as_the_run_ends_is_told_the_fix(log):
    async def impatient(event: AfterInvocationEvent):
        await agent.invoke("More.")

    await run(agent := chain(0, hooks=[impatient, log]))
    assert "after `invoke` returns" in str(log.of(ErrorEvent)[0].error)


async def test_a_direct_call_stays_out_of_the_history(shop, log):
    async with chain(0, tools=[shop], hooks=[log]) as agent:
        assert (await agent.call_tool("refund", {"amount": 5})).text == "refunded 5 EUR"
        for name, input in [("refund", {}), ("nope", None), ("fail", None), ("refund", {"amount": object()})]:
            assert (await agent.call_tool(name, input)).is_error
    assert (agent.messages, log.of(BeforeInvocationEvent | AfterInvocationEvent)) == ([], [])
    assert log.statuses() == ["ok", "invalid", "invalid", "error", "invalid"]


async def test_a_direct_call_pauses_and_resumes_elsewhere(shop, store):
    def build():
        return chain(0, tools=[shop], hooks=[approval()], store=store, session="s")

    async with build() as agent:
        with pytest.raises(InvocationPaused, match="waits for answers to: approval-") as paused:
            await agent.call_tool("refund", {"amount": 5})
    async with build() as agent:
        assert (await agent.resume(answering(paused.value.result))).text == "refunded 5 EUR"


async def test_a_direct_calls_retry_starts_from_what_was_given(shop):
    def double(event: BeforeToolCallEvent):
        event.input = {"amount": event.input["amount"] * 2}

    def twice(event: AfterToolCallEvent):
        event.retry = event.attempt == 1

    async with chain(0, tools=[shop], hooks=[double, twice]) as agent:
        await agent.call_tool("refund", {"amount": 5})
    assert shop.ran == [10, 10]


async def test_add_hook_works_before_and_after_the_start_until_it_is_unsubscribed():
    seen, agent = [], chain(0)
    early = agent.add_hook(BeforeInvocationEvent, lambda event: seen.append("early"))
    async with agent:
        agent.add_hook(BeforeInvocationEvent, lambda event: seen.append("late"), priority=1)
        await agent.invoke("Go.", hooks=[hook(lambda event: seen.append("once"), on=BeforeInvocationEvent)])
        early.unsubscribe()
        await agent.invoke("Go.")
    assert seen == ["late", "early", "once", "late"]


async def test_lone_surrogates_are_mended_on_their_way_to_the_store(shop, store, log):
    bad = "a\ud800"
    steps = ToolUse(bad, "refund", {"amount": 5}), turn(bad, stop_reason=bad)
    async with chain(0, *steps, tools=[shop], hooks=[approval(), log], system=bad, store=store) as agent:
        result = await agent.resume(answering(await agent.invoke(bad)), by=bad, retired=[bad])
    assert result.text == result.stop_reason == log.of(TextDeltaEvent)[-2].text == "a\ufffd"


async def test_explain_lists_the_subscribers_in_running_order(shop, log):
    async with open_bus("site") as bus:
        bus.subscribe(setting(BeforeToolCallEvent, "cancel", False, name="outer"))
        inner = setting(BeforeToolCallEvent, "cancel", False, name="inner", priority=1)
        agent = await bus.spawn(chain(0, REFUND, tools=[shop], hooks=[log, approval(), inner]))
        await agent.invoke("Go.")
        explanation = agent.explain()
    rows = [(s.name, s.kind, s.scope) for s in explanation[BeforeToolCallEvent]]
    assert rows == [
        ("inner", "hook", "agent"),
        ("outer", "hook", "site"),
        ("approve", "guard", "agent"),
        ("log", "observer", "agent"),
    ]
    assert "approve" in str(explanation)


async def test_many_agents_share_a_bus_a_model_and_nothing_else(log, autojump_clock):
    def note(event: BeforeInvocationEvent):
        event.state["prompt"] = event.prompt

    model, heard = echo(delay=1), []
    async with open_bus() as bus:
        bus.subscribe([note, log])
        agents = [await bus.spawn(Agent(model, name=f"agent{n}")) for n in range(50)]
        agents[0].add_hook(AfterInvocationEvent, lambda event: heard.append(event.agent))
        async with anyio.create_task_group() as tasks:
            for agent in agents:
                tasks.start_soon(agent.invoke, agent.name)
        await bus.stop(agents[0])
        assert (await agents[1].invoke("agent1")).text == "agent1"
    assert all(agent.state["prompt"] == agent.messages[-1].text == agent.name for agent in agents)
    assert (heard, len(log.of(AfterInvocationEvent)), anyio.current_time()) == (["agent0"], 51, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "claude"}, "first argument is a model"),
        ({"model": ScriptedModel}, "first argument is a model"),
        ({"tools": print}, "takes a list"),
        ({"tools": [print]}, "print is not a tool"),
        ({"tools": [Agent(playing())]}, r"as_tool\(\)"),
        ({"hooks": [lambda event: None]}, "which event"),
        ({"hooks": ["approve"]}, "not a subscriber"),
        ({"system": ["Be brief."]}, "system takes a text"),
        ({"name": ""}, "name"),
        ({"state": []}, "takes a dict"),
        ({"store": "agent.db"}, "SQLiteStore"),
        ({"session": 7}, "session takes an id"),
        ({"max_turns": 0}, "1 or more"),
        ({"max_depth": None}, "whole number"),
    ],
)
def test_a_wrong_option_is_refused_with_the_fix(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Agent(**{"model": playing(), **options})


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda agent: agent.invoke(" "), ValueError, "empty"),
        (lambda agent: agent.invoke(None), TypeError, "A prompt is a text"),
        (lambda agent: agent.invoke([{"role": "user"}]), TypeError, "A prompt is a text"),
        (lambda agent: agent.invoke("Go.", hooks=[print]), TypeError, "which event"),
        (lambda agent: agent.invoke("Go.", invocation_state=[]), TypeError, "takes a dict"),
        (lambda agent: agent.resume(), SessionError, "nothing to resume"),
        (lambda agent: agent.resume("y"), TypeError, "Call it as resume"),
        (lambda agent: agent.resume(retired="cap"), TypeError, "Call it as resume"),
        (lambda agent: agent.call_tool("refund", 5), TypeError, "Call it as call_tool"),
        (lambda agent: agent.cancel(7), TypeError, "A reason is"),
        (lambda agent: agent.__aenter__(), RuntimeError, "already inside"),
    ],
)
async def test_a_wrong_call_is_refused_and_changes_nothing(mistake, error, message):
    async with chain(0) as agent:
        with pytest.raises(error, match=message):
            await mistake(agent)
        await agent.invoke("Go.")
    assert len(agent.messages) == 2


async def test_an_agent_that_was_not_started_says_how():
    with pytest.raises(RuntimeError, match="async with Agent"):
        await chain(0).invoke("Go.")


async def test_a_results_calls_are_in_the_models_order_however_they_ended(shop, autojump_clock):
    batch = [call("look", item="slow", seconds=2), call("look", item="quick"), call("refund", amount=5)]
    async with chain(0, batch, tools=[shop], hooks=[approval()]) as agent:
        paused = await agent.invoke("Go.")
        ended = await agent.resume(answering(paused))
    assert [each.result.text for each in paused.tool_calls] == ["found slow", "found quick"]
    assert [each.result.text for each in ended.tool_calls] == ["found slow", "found quick", "refunded 5 EUR"]


async def test_a_reader_that_is_far_behind_can_cancel_at_once(autojump_clock):
    async with chain(0, turn(chunks=["x"] * 3000)) as agent, agent.stream("Go.") as events:
        await anyio.sleep(1)
        with anyio.fail_after(1):
            assert await agent.cancel()
        with pytest.raises(InvocationCancelled):
            async for _ in events:
                pass
