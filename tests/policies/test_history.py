import itertools
import math
import random
from contextlib import suppress

import anthropic
import pytest

from actors import Agent, Claude, InvocationCancelled, ModelError, tool
from actors.policies import Approval, SlidingWindow, Summarize
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterModelCallEvent, BeforeModelCallEvent, Image, Message, TextDeltaEvent, Usage, hook, observer
from tests.api_rules import check_history
from tests.fake_api import FakeAPI, HttpError, Reply, thinking, tool_use

from .support import answering, calls, run

OVERFLOW = turn(error=ModelError("too long", code="context_overflow"))


def summarizer():
    return ScriptedModel(lambda request: turn("SUMMARY", usage=Usage(output_tokens=7)), id="small")


def summarize(n, **options):
    return Summarize(n, model=summarizer(), **options)


either = pytest.mark.parametrize("policy", [SlidingWindow, summarize])


def narrow(room, turns):
    """A model whose context holds so many characters."""
    script = iter(turns)
    return ScriptedModel(lambda request: OVERFLOW if len(repr(request.messages)) > room else next(script))


@either
async def test_one_long_invocation_stays_bounded_keeps_its_task_and_mostly_keeps_its_prefix(work, policy):
    model = ScriptedModel(["Hello.", *calls(70), "done"])
    async with Agent(model, tools=[work], hooks=[policy(20)]) as agent:
        await agent.invoke("An earlier task")
        await agent.invoke("THE TASK")
    sent = [list(request.messages) for request in model.requests[1:]]
    assert max(map(len, sent)) <= 20 and len(agent.messages) <= 21
    assert all(Message.user("THE TASK") in messages for messages in sent)
    assert [messages[-1].results[0].text for messages in sent[1:]] == [f"did {n}" for n in range(70)]
    assert sum(after[: len(before)] == before for before, after in itertools.pairwise(sent)) >= 56


@either
async def test_the_task_outlasts_follow_ups_and_restarts(work, policy):
    def nag(event: AfterModelCallEvent):
        if event.message.text == "Done?":
            event.follow_up = "Not yet."

    store, result = MemoryStore(), None
    model = ScriptedModel([call("work"), "Done?", *calls(6), "done"])
    while result is None or result.interrupts:
        async with Agent(model, tools=[work], hooks=[policy(5), Approval(), nag], store=store, session="s") as agent:
            result = await (agent.resume(answering(result)) if result else agent.invoke("THE TASK"))
    assert {request.messages[0].text for request in model.requests} == {"THE TASK"}
    assert max(len(request.messages) for request in model.requests) <= 5


async def test_a_chat_is_cut_at_a_prompt():
    async with Agent(ScriptedModel(lambda request: "ok"), hooks=[SlidingWindow(6, keep=4)]) as agent:
        for prompt in "abcd":
            await agent.invoke(prompt)
    assert [message.text for message in agent.messages] == ["c", "ok", "d", "ok"]


@either
async def test_a_delegate_has_a_window_and_a_task_of_its_own(work, policy):
    helper = Agent(inner := ScriptedModel([*calls(8), "done"]), tools=[work], name="helper")
    await run([call("helper", prompt="SUBTASK"), "done"], [helper.as_tool()], [policy(5)])
    assert {(request.messages[0].text, len(request.messages) <= 5) for request in inner.requests} == {("SUBTASK", True)}


@either
async def test_what_a_hook_adds_to_a_request_survives_a_trim(work, policy):
    def remind(event: BeforeModelCallEvent):
        if not event.depth:
            event.messages = [*event.messages, Message.user("REMINDER")]

    await run(model := ScriptedModel([*calls(5), "done"]), [work], [remind, policy(4)])
    assert {request.messages[-1].text for request in model.requests} == {"REMINDER"}


@either
async def test_an_overflow_drops_older_messages(work, ran, policy):
    result = await run(model := narrow(3000, [*calls(40), "done"]), [work], [policy(1000), SlidingWindow(999)])
    assert (result.text, ran, model.requests[-1].messages[0].text) == ("done", list(range(40)), "go")
    assert min(len(request.messages) for request in model.requests[20:]) > 10  # The two did not both halve it.


@either
async def test_a_result_that_overflows_by_itself_is_clipped_and_the_rest_stays(work, policy):
    @tool
    async def dump() -> list[object]:
        """Far too much."""
        return [f"HEAD{'x' * 2_000_000}TAIL", Image(b"x" * 900_000, "image/png")]

    await run(model := narrow(20_000, [*calls(3), call("dump"), "done"]), [work, dump], [policy(100)])
    last = model.requests[-1].messages
    assert len(last) == 9
    assert all(part in last[-1].results[0].text for part in ("HEAD", "TAIL", "characters were left out", "attachment"))


@either
async def test_an_overflow_that_no_trim_can_mend_is_raised(policy):
    with pytest.raises(ModelError, match="too long"):
        await run(model := narrow(100, []), [], [policy(10)], "x" * 5000)
    assert len(model.requests) == 1


async def test_a_summary_sees_what_goes_and_the_summary_before_and_its_usage_counts(work):
    model, small = ScriptedModel([*calls(7), "done"]), summarizer()
    hooks = [SlidingWindow(6), Summarize(6, model=small, instructions="Be brief.")]
    result = await run(model, [work], hooks, "THE TASK")
    first, second, *_ = (request.messages[0].text for request in small.requests)
    assert all(part in first for part in ("THE TASK", 'work {"n": 1}', "did 1")) and "did 2" not in first
    assert "SUMMARY" in second and "did 2" in second
    assert {(request.system, request.tools) for request in small.requests} == {("Be brief.", ())}
    assert "SUMMARY" in model.requests[-1].messages[1].text
    assert result.usage.output_tokens == 7 * len(small.requests)


@pytest.mark.parametrize(("reply", "code"), [("", "summary_failed"), (turn(error=ModelError("down")), "hook_error")])
async def test_a_failed_summary_loses_nothing(work, reply, code):
    hooks = [Summarize(4, model=ScriptedModel([reply]))]
    async with Agent(ScriptedModel(calls(3)), tools=[work], hooks=hooks) as agent:
        with pytest.raises(InvocationCancelled, match=code):
            await agent.invoke("go")
    assert len(agent.messages) == 5


async def test_a_transcript_that_overflows_is_shortened_and_a_slow_summary_is_awaited(autojump_clock, work):
    small = narrow(3000, [turn("SUMMARY", delay=600)])
    result = await run([*calls(2), "done"], [work], [Summarize(4, model=small)], "x" * 8000)
    assert (result.text, len(small.requests)) == ("done", 3)


def random_server(rng):
    """Plays thinking, batches of any size, cut-off calls, paused turns, empty replies and overflows."""
    last = None

    def play(body):
        nonlocal last
        if "tools" not in body:
            return Reply(thinking("Sum up."), "SUMMARY", chunk=99)
        thought = [thinking("Hm."), {"type": "redacted_thinking"}][: rng.randint(0, 2)]
        batch = [tool_use("work", n=n) for n in range(rng.randint(1, 4))]
        batch[-1:-1] = thought[: rng.randint(0, 1)]
        kinds = {"batch": 12, "end": 3, "cut": 1, "pause": 1, "mute": 1, "overflow": last != "overflow"}
        last = rng.choices(list(kinds), list(kinds.values()))[0]
        return {
            "batch": Reply(*thought, *["On it."][: rng.randint(0, 1)], *batch, chunk=99),
            "end": Reply(*thought, "Done.", chunk=99),
            "cut": Reply(*thought, tool_use("work", '{"n'), stop_reason="max_tokens"),
            "pause": Reply(*thought, "Still going.", stop_reason="pause_turn", chunk=99),
            "mute": Reply(*thought),
            "overflow": HttpError(400, "prompt is too long"),
        }[last]

    return play


@pytest.mark.parametrize("policy", [SlidingWindow, Summarize])
async def test_no_window_batch_or_thinking_yields_a_history_that_the_api_refuses(work, policy):

    rng, trims, latest = random.Random(policy.__name__), [], {}

    @hook(priority=math.inf)
    def note(event: BeforeModelCallEvent):
        latest[event.depth] = event.history[-1]

    def check(event: BeforeModelCallEvent):
        trims.extend(decision for decision in event.decisions if decision.slot == "history")
        # The bus would mend a call that lost its result, so the API alone would not notice.
        assert not any("left out" in result.text for message in event.messages for result in message.results)
        assert event.messages[0].text != "[Earlier messages were left out.]"
        assert event.messages[-1] == latest[event.depth]
        assert event.depth or Message.user(task) in event.messages

    with FakeAPI(random_server(rng)) as api:
        async with anthropic.AsyncAnthropic(base_url=api.url, api_key="dummy") as client:
            for n in range(1, 13):
                hooks = [policy(n, keep=rng.choice([None, rng.randint(1, n)])), note, observer(check, required=True)]
                async with Agent(Claude(client=client), tools=[work], hooks=hooks, max_turns=30) as agent:
                    for task in ("one", "two", "three"):
                        with suppress(anthropic.BadRequestError):  # An overflow with nothing left to drop.
                            await agent.invoke(task)
                        check_history(agent.messages, paused=True)
    assert api.refusals == []
    assert len(trims) > 30
    assert sum("signature" in repr(request["messages"]) for request in api.requests) > 20


@pytest.mark.parametrize("stop_reason", ["max_tokens", "model_context_window_exceeded", "refusal", "unheard_of"])
async def test_only_a_whole_summary_replaces_the_history(stop_reason):
    writer = ScriptedModel(lambda request: turn("They asked for", stop_reason=stop_reason))
    async with Agent(ScriptedModel(lambda request: "ok"), hooks=[Summarize(2, model=writer)]) as agent:
        await agent.invoke("first")
        with pytest.raises(InvocationCancelled) as ended:
            await agent.invoke("second")
    assert (ended.value.reason.code, agent.messages[0].text) == ("summary_failed", "first")


async def test_a_stream_has_the_deltas_of_the_reply_and_of_delegates_but_not_of_a_summary():
    clerk = Agent(ScriptedModel(["Clerk."]), name="clerk")
    model = ScriptedModel(["ok", call("clerk", prompt="go"), "Done."])
    summarize = Summarize(2, model=(writer := ScriptedModel(lambda request: "Notes.")))
    async with Agent(model, tools=[clerk.as_tool()], hooks=[summarize]) as agent:
        await agent.invoke("first")
        async with agent.stream("second", delegates=True) as events:
            printed = [event.text async for event in events if isinstance(event, TextDeltaEvent)]
    assert ("".join(printed), bool(writer.requests)) == ("Clerk.Done.", True)
