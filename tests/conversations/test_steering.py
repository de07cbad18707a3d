"""A user corrects a running agent, or stops it and keeps what they have read."""

import anyio
import pytest

from actors import Agent, Model, tool
from actors.policies import Approval, RateLimit, Redact
from actors.stores import MemoryStore, read_session
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    Message,
    TextDeltaEvent,
    Usage,
)

from ..api_rules import check_history
from ..support import any_depth, approval, chain, interrupted, playing, run, setting


async def steered(agent, after, other=None, **options):
    """The results of a run, and of the prompt that steers it."""
    results = []

    async def first():
        results.append(await agent.invoke("Go."))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(first)
        await anyio.sleep(after)
        second = await (other or agent).invoke("No, wait.", steer=True, **options)
    return results[0], second


@any_depth
async def test_calls_that_have_begun_finish_and_no_other_starts(shop, autojump_clock, depth):
    calls = [call("look", item="hat", seconds=5), call("look", item="coat", seconds=9), call("refund", amount=5)]
    async with chain(depth, calls, tools=[shop]) as agent:
        first, second = await steered(agent, 1)
    assert shop.ran == ["hat", "coat"]
    assert (first.stop_reason, second.stop_reason) == ("steered", "end_turn")
    assert agent.messages[-2].text == "No, wait."
    check_history(agent.messages, paused=True)


async def test_a_reply_under_way_is_kept_and_its_calls_do_not_run(shop, autojump_clock):
    async with chain(0, turn("I will pay.", calls=[call("refund", amount=5)], delay=5), tools=[shop]) as agent:
        first, _ = await steered(agent, 1)
    assert (first.text, shop.ran) == ("I will pay.", [])
    assert "did not run" in first.tool_calls[0].result.text


async def test_a_pause_is_ended_after_a_restart_and_its_question_is_void(shop, store, log):
    def agent():
        return chain(0, call("refund", amount=5), tools=[shop], hooks=[approval(), log], store=store, session="s")

    await run(agent())
    await run(later := agent(), "No, wait.", steer=True)
    assert [event.result.stop_reason for event in log.of(AfterInvocationEvent)] == ["steered", "end_turn"]
    assert (shop.ran, later.interrupts) == ([], ())


async def test_a_run_in_another_process_is_steered_through_the_store(shop, autojump_clock):
    def agent():
        calls = [call("look", item="hat", seconds=5), call("refund", amount=5)]
        return chain(0, calls, tools=[shop], store=store, session="s")

    store = MemoryStore()
    async with agent() as here, agent() as there:
        first, second = await steered(here, 1, there, by="ann")
    assert (first.stop_reason, second.text, shop.ran) == ("steered", "done", ["hat"])
    assert [(made.subscriber, made.by) for made in first.decisions] == [("Agent.invoke", "ann")]


async def test_steering_does_not_wait_out_a_retrys_delay(shop, autojump_clock):
    hooks = [setting(AfterToolCallEvent, "retry", True), setting(AfterToolCallEvent, "retry_after", 600)]
    async with chain(0, call("fail"), tools=[shop], hooks=hooks) as agent:
        await steered(agent, 1)
    assert (anyio.current_time(), shop.ran) == (1, ["fail"])


async def never(event):
    await anyio.sleep_forever()


WAITS = {"a handler": lambda: Approval("refund", handler=never), "a limit": lambda: RateLimit(1, 3600)}


@any_depth
@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("ending", ["steer", "deadline"])
async def test_a_wait_before_a_call_is_ended_and_the_call_never_runs(ending, wait, depth, shop, autojump_clock):
    began = anyio.current_time()
    batch = [call("look", item="a"), call("refund", amount=5)]
    async with chain(depth, batch, tools=[shop], hooks=[WAITS[wait]()]) as agent:
        with anyio.move_on_after(2 if ending == "deadline" else None):
            await (steered(agent, 1) if ending == "steer" else agent.invoke("Go."))
    assert 5 not in shop.ran
    assert anyio.current_time() - began < 3


async def test_prompts_that_steer_at_once_from_several_processes_all_enter(shop, autojump_clock):
    async def say(text, after):
        await anyio.sleep(after)
        async with chain(0, call("look", item="a", seconds=5), tools=[shop], store=store, session="s") as agent:
            await agent.invoke(text, steer=True)

    store = MemoryStore()
    async with anyio.create_task_group() as tasks:
        for text, after in [("One.", 0), ("Two.", 1), ("Three.", 1)]:
            tasks.start_soon(say, text, after)
    assert {message.text for message in (await read_session(store, "s")).messages} >= {"One.", "Two.", "Three."}


async def test_with_nothing_to_steer_it_is_an_ordinary_prompt(log):
    result = await run(Agent(playing(), hooks=[log]), steer=True, by="ann")
    assert (result.text, log.of(BeforeInvocationEvent)[0].by) == ("done", "ann")


async def test_no_prompt_is_lost_when_several_steer_at_once(autojump_clock):
    async with (
        Agent(ScriptedModel(lambda request: turn("Well.", delay=5))) as agent,
        anyio.create_task_group() as tasks,
    ):
        for prompt in ("One.", "Two.", "Three."):
            tasks.start_soon(lambda prompt=prompt: agent.invoke(prompt, steer=True))
            await anyio.sleep(1)
    assert [message.text for message in agent.messages] == ["One.", "Well.", "Two.", "Three.", "Well."]


async def test_a_delegate_cannot_steer():
    @tool
    async def ask():
        await Agent(playing()).invoke("Now.", steer=True)

    result = await run(Agent(playing(call("ask")), tools=[ask]))
    assert "nothing to steer" in result.tool_calls[0].result.text


class Trailing(Model):
    """It streams its pieces and then never ends."""

    def __init__(self, *pieces):
        self.pieces, self.stuck = pieces, anyio.Event()

    async def respond(self, request):
        request.on_usage(Usage(input_tokens=7))
        for piece in self.pieces:
            await request.on_text(piece)
        self.stuck.set()
        await anyio.sleep_forever()


@pytest.mark.parametrize("keep_text", [False, True])
async def test_the_stop_button_can_keep_what_was_streamed(store, keep_text):
    async with Agent(model := Trailing("Once upon", " a time"), store=store, session="s") as agent:
        error = await interrupted(agent, model.stuck, lambda: agent.cancel(keep_text=keep_text, by="ann"))
    kept = [Message.assistant("Once upon a time")] * keep_text
    assert list((await read_session(store, "s")).messages) == [Message.user("Go."), *kept]
    assert (error.result.text, error.result.usage.input_tokens) == ("Once upon a time" * keep_text, 7)
    assert [(made.subscriber, made.by) for made in error.result.decisions] == [("Agent.cancel", "ann")]


async def test_what_is_kept_is_what_the_hooks_let_through(log):
    model = Trailing("Your key is SECRET. " + "And so on. " * 100 + "Again: SEC")
    async with Agent(model, hooks=[Redact("SECRET"), log]) as agent:
        error = await interrupted(agent, model.stuck, lambda: agent.cancel(keep_text=True))
    assert error.result.text == "".join(delta.text for delta in log.of(TextDeltaEvent))
    assert "[redacted]" in error.result.text and "SEC" not in error.result.text


async def test_text_that_was_held_back_from_the_reader_is_not_kept(log):
    hooks = [setting(AfterModelCallEvent, "retry", False), log]
    async with Agent(model := Trailing("Unchecked"), hooks=hooks) as agent:
        error = await interrupted(agent, model.stuck, lambda: agent.cancel(keep_text=True))
    assert (error.result.text, log.of(TextDeltaEvent)) == ("", [])


async def test_an_author_is_a_name():
    with pytest.raises(TypeError, match="by takes a name"):
        await run(Agent(playing()), by=5)


@pytest.mark.parametrize("lag", [0, 1])
async def test_a_streams_reader_may_steer_however_far_behind_it_is(lag, autojump_clock):
    async with Agent(ScriptedModel([turn(chunks=["a "] * 3000), "Steered."])) as agent, agent.stream("Go.") as events:
        while not isinstance(await anext(events), TextDeltaEvent):
            pass
        await anyio.sleep(lag)
        with anyio.fail_after(60):
            assert (await agent.invoke("No, this.", steer=True)).text == "Steered."
