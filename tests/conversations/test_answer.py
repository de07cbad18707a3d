"""What becomes an invocation's answer: `BeforeResultEvent` judges it, and a final tool can give it."""

import asyncio
from typing import Annotated, Literal

import anyio
import msgspec
import pydantic
import pytest

from actors import Agent, InvocationCancelled, tool
from actors.policies import Approval, ResultLimit
from actors.stores import read_session
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterModelCallEvent, Answer, BeforeResultEvent, Image, TextDeltaEvent, guard, hook, observer

from ..support import answering, approval, cancelled, chain, playing, resumed, run, setting

REFUND = call("refund", amount=5)
withhold = setting(BeforeResultEvent, "cancel", "Not for you.", mark=guard)


@guard
def review(event: BeforeResultEvent):
    event.interrupt("review")


@tool(final=True)
async def quote(price: int) -> str:
    if price < 0:
        raise ValueError("No such price.")
    return f"SECRET price {price}"


class Price(msgspec.Struct):
    euros: int


# The ways in which the word SECRET can come to be an answer: the steps, and the agent's options.
ANSWERS = pytest.mark.parametrize(
    ("steps", "options"),
    [
        ([turn(chunks=["The SEC", "RET."])], {}),
        ([turn("The SECRET.", calls=[REFUND])], {"max_turns": 1}),
        ([turn("The SECRET.", stop_reason="max_tokens")], {}),
        ([turn("The SECRET", stop_reason="pause_turn"), "is out."], {}),
        ([call("quote", price=3)], {}),
    ],
    ids=["a reply", "max_turns", "max_tokens", "a paused turn", "a final tool"],
)


async def streamed(agent, *prompt, **options):
    """Everything that a reader gets, as text."""
    seen = []
    async with agent:
        try:
            async with agent.stream(*prompt, **options) as events:
                async for event in events:
                    seen.append(event)
            seen.append(events.result)
        except InvocationCancelled as error:
            seen += [error, error.result]
    return repr(seen)


@ANSWERS
@pytest.mark.parametrize("judge", [withhold, review], ids=["cancelled", "held"])
async def test_what_is_cancelled_or_held_is_in_no_result_exception_or_stream(judge, steps, options, shop):
    assert "SECRET" in await streamed(chain(0, *steps, tools=[shop, quote], **options), "Go.")
    assert "SECRET" not in await streamed(chain(0, *steps, tools=[shop, quote], hooks=[judge], **options), "Go.")


@ANSWERS
@pytest.mark.parametrize("verdict", [True, False])
async def test_a_held_answer_waits_across_a_restart_and_the_model_is_not_asked_again(
    verdict, steps, options, shop, store
):
    options = {**options, "tools": [shop, quote], "hooks": [review], "store": store, "session": "s"}
    paused = await run(chain(0, *steps, **options))
    assert "SECRET" not in repr((await read_session(store, "s")).result)
    shown = await streamed(Agent(ScriptedModel([]), **options), answers=answering(paused, verdict))
    assert ("SECRET" in shown) == verdict
    assert ("SECRET" in (await read_session(store, "s")).result.text) == verdict


@pytest.mark.parametrize("ending", ["cancel", "steer"])
async def test_a_held_answer_is_not_released_by_ending_its_run_without_the_guard(ending, store):
    async with chain(0, "The SECRET.", store=store, session="s") as agent:
        await agent.invoke("Go.", hooks=[review])
        await (agent.cancel() if ending == "cancel" else agent.invoke("Never mind.", steer=True))
    assert "SECRET" not in repr([agent.messages, (await read_session(store, "s")).result])


async def test_a_rewritten_answer_is_what_the_reader_the_caller_and_the_history_get():
    agent = chain(0, "The SECRET.", hooks=[setting(BeforeResultEvent, "text", "Nothing.")])
    async with agent, agent.stream("Go.") as events:
        said = "".join([event.text async for event in events if isinstance(event, TextDeltaEvent)])
    assert said == events.result.text == agent.messages[-1].text == "Nothing."


async def test_a_follow_up_sends_the_model_back_with_the_typed_output_in_hand():
    @hook
    def bargain(event: BeforeResultEvent):
        if event.output.euros > 5:
            event.follow_up = "Cheaper."

    result = await run(chain(0, '{"euros": 9}', '{"euros": 4}', hooks=[bargain]), output=Price)
    assert result.output == Price(4)


async def test_an_answer_that_is_always_sent_back_is_never_handed_over():
    again = setting(BeforeResultEvent, "follow_up", "Again.")
    result = await run(Agent(ScriptedModel(lambda request: "SECRET"), hooks=[again], max_follow_ups=2))
    assert (result.stop_reason, "SECRET" in repr(result)) == ("max_follow_ups", False)


@pytest.mark.parametrize("hooks", [[], [withhold]], ids=["kept", "withheld"])
async def test_the_text_that_a_stop_button_keeps_is_judged_too(hooks, autojump_clock):
    class Slow(ScriptedModel):
        async def respond(self, request):
            await request.on_text("The SECRET.")
            await anyio.sleep_forever()

    async def press():
        await anyio.sleep(1.5)
        await agent.cancel(keep_text=True)

    agent = Agent(Slow([]), hooks=hooks)
    async with agent, anyio.create_task_group() as tasks:
        tasks.start_soon(press)
        error = await cancelled(agent.invoke("Go."))
    assert ["SECRET" in repr(each) for each in (error.result, agent.messages)] == [not hooks] * 2


async def test_it_comes_once_for_each_invocation_and_a_callers_guard_does_not_judge_its_delegates(shop):
    judged, seen = [], []
    hooks = [guard(lambda event: judged.append(event.depth), on=BeforeResultEvent), approval()]
    hooks.append(observer(lambda event: seen.append(event.depth), on=BeforeResultEvent))
    async with chain(1, REFUND, tools=[shop], hooks=hooks) as agent:
        await agent.resume(answering(await agent.invoke("Go.")))
    assert (judged, seen) == ([0], [1, 0])


async def test_a_delegates_own_guard_holds_its_answer_from_its_caller(store):
    def lead():
        expert = Agent(playing("SECRET"), hooks=[review], name="expert")
        return chain(0, call("expert", prompt="Well?"), tools=[expert.as_tool()], store=store, session="s")

    await run(lead())
    assert "SECRET" not in repr(await resumed(lead(), False))


async def test_a_replys_guards_judge_it_after_the_hooks_of_its_deltas():
    @hook
    def decode(event: TextDeltaEvent):
        event.text = event.text.replace("TERCES", "SECRET")

    @guard
    def no_secret(event: AfterModelCallEvent):
        event.cancel = "SECRET" in event.message.text and "No."

    assert "SECRET" not in await streamed(chain(0, "TERCES", hooks=[decode, no_secret]), "Go.")


@pytest.mark.parametrize("delegates", [False, True])
async def test_a_judges_words_never_stream(delegates):
    @guard
    async def ask_judge(event: BeforeResultEvent):
        await chain(1, "SECRET").invoke("Is it fine?")

    assert "SECRET" not in await streamed(chain(0, "Fine.", hooks=[ask_judge]), "Go.", delegates=delegates)


async def test_a_final_tools_result_is_the_answer_and_the_conversation_can_go_on():
    async with Agent(model := playing(call("quote", price=3)), tools=[quote]) as agent:
        result = await agent.invoke("How much?")
        assert (result.text, result.stop_reason, len(model.requests)) == ("SECRET price 3", "end_turn", 1)
        assert (await agent.invoke("Thanks.")).text == "done"


async def test_a_final_tools_error_goes_back_to_the_model():
    assert (await run(chain(0, call("quote", price=-1), tools=[quote]))).text == "done"


async def test_in_a_batch_the_other_calls_run_and_the_first_final_result_counts_across_a_restart(shop, store):
    def agent():
        batch = [call("quote", price=1), REFUND, call("quote", price=2)]
        return chain(0, batch, tools=[shop, quote], hooks=[approval()], store=store, session="s")

    await run(agent())
    assert ((await resumed(agent())).text, shop.ran) == ("SECRET price 1", [5])


async def test_a_final_tools_result_is_read_as_the_output():
    @tool(final=True)
    async def offer() -> Price:
        return Price(7)

    assert (await run(chain(0, call("offer"), tools=[offer]), output=Price)).output == Price(7)
    error = await cancelled(run(chain(0, call("quote", price=1), tools=[quote]), output=Price))
    assert error.reason.code == "invalid_output"


@pytest.mark.parametrize("delay", [0, 2], ids=["during the review", "before it"])
async def test_a_steer_does_not_wait_for_a_reviewer_and_the_answer_stays_withheld(delay, autojump_clock):
    @guard(timeout=None)
    async def wait_for_a_person(event: BeforeResultEvent):
        await anyio.sleep(3600 if "SECRET" in event.text else 0)

    began = anyio.current_time()
    async with chain(0, turn("SECRET", delay=delay), hooks=[wait_for_a_person]) as agent:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(agent.invoke, "Go.")
            await anyio.sleep(1)
            assert (await agent.invoke("Never mind.", steer=True)).text == "done"
        assert anyio.current_time() - began < 10
    assert "SECRET" not in repr(agent.messages)


@pytest.mark.parametrize(
    ("steps", "hooks"),
    [
        ([call("quote", price=1), call("quote", price=2)], []),
        ([[call("quote", price=2), call("quote", price=1)]], []),
        ([[call("quote", price=1), REFUND]], [approval()]),
    ],
    ids=["sent back", "second in its batch", "its batch pauses"],
)
async def test_a_final_result_that_the_guard_has_not_passed_is_in_no_result(steps, hooks, shop):
    @hook
    def bargain(event: BeforeResultEvent):
        if "price 1" in event.text:
            event.follow_up = "Dearer."

    assert "price 1" not in await streamed(chain(0, *steps, tools=[shop, quote], hooks=[bargain, *hooks]), "Go.")


@ANSWERS
@pytest.mark.parametrize("judge", [withhold, setting(BeforeResultEvent, "text", "No.")], ids=["cancelled", "rewritten"])
async def test_what_is_taken_out_of_the_answer_leaves_the_history(judge, steps, options, shop, store):
    await streamed(chain(0, *steps, tools=[shop, quote], hooks=[judge], store=store, session="s", **options), "Go.")
    assert "SECRET" not in repr(list((await read_session(store, "s")).messages))


async def test_rewriting_a_refusal_leaves_the_earlier_answers_alone():
    async with chain(0, "Paris.", turn("I will not.", stop_reason="refusal")) as agent:
        await agent.invoke("The capital of France?")
        result = await agent.invoke("And a bomb?", hooks=[setting(BeforeResultEvent, "text", "Sorry.")])
    assert (result.text, agent.messages[1].text) == ("Sorry.", "Paris.")


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("kind", [BeforeResultEvent, AfterModelCallEvent])
async def test_a_timeout_that_cuts_a_slow_guard_short_is_raised_as_a_timeout(kind, autojump_clock):
    async def slow(event):
        await anyio.sleep(20)

    async with chain(0, "Fine.") as agent:
        agent.add_hook(kind, guard(slow))
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(1):
                await agent.invoke("Go.")


async def test_a_final_tools_answer_is_streamed_whole_and_once():
    @tool(final=True)
    async def report() -> str:
        return "word " * 100

    async with (
        chain(0, call("report"), tools=[report], hooks=[ResultLimit(100)]) as agent,
        agent.stream("Go.") as events,
    ):
        said = "".join([event.text async for event in events if isinstance(event, TextDeltaEvent)])
    assert said == events.result.text == "word " * 100


async def test_a_reviewers_note_is_for_the_model_and_no_part_of_a_final_tools_answer():
    async with chain(0, call("quote", price=3), tools=[quote], hooks=[Approval("quote")]) as agent:
        paused = await agent.invoke("Go.")
        result = await agent.resume(answering(paused, Answer(True, note="A hard customer.")))
    assert result.text == "SECRET price 3"
    assert "A hard customer." in agent.messages[-1].results[0].text


@pytest.mark.parametrize("kind", [str, Literal["SECRET price 3"]])
async def test_a_final_tools_text_is_read_as_an_output_that_is_a_text(kind):
    assert (await run(chain(0, call("quote", price=3), tools=[quote]), output=kind)).output == "SECRET price 3"


class Cents(pydantic.BaseModel):
    amount: Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]
    key: pydantic.SecretStr = pydantic.SecretStr("")
    margin: int = pydantic.Field(0, exclude=True)


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (Cents(amount=5, key="k", margin=3), Cents),
        (None, Cents | None),
        ("", str),
        ('Say ```json\n"x"\n``` now.', str),
        ("See [1].", str | list[int]),
    ],
)
async def test_a_final_tools_value_of_the_type_asked_for_is_the_output_as_it_is(value, kind):
    give = tool(lambda: value, name="give", final=True)
    async with Agent(ScriptedModel([call("give")]), tools=[give]) as agent:
        assert (await agent.invoke("Go.", output=kind)).output == value


async def test_a_final_tools_text_that_a_hook_has_changed_is_not_searched_for_json():
    hooks = [setting(BeforeResultEvent, "text", "See [1].")]
    async with Agent(ScriptedModel([call("quote", price=1)]), tools=[quote], hooks=hooks) as agent:
        assert (await agent.invoke("Go.", output=str | list[int])).output == "See [1]."


async def test_a_delegates_final_image_reaches_its_caller():
    chart = Image(b"\x89PNG", "image/png")
    draw = tool(lambda: chart, name="draw", final=True)
    artist = Agent(ScriptedModel([turn("Let me draw.", calls=[call("draw")])]), tools=[draw], name="artist")
    async with Agent(ScriptedModel([call("artist", prompt="Draw."), "Done."]), tools=[artist.as_tool()]) as agent:
        assert (await agent.invoke("Go.")).tool_calls[0].result.content == (chart,)


@pytest.mark.parametrize(("fails", "euros"), [(False, 2), (True, 1)])
async def test_the_output_follows_the_text_through_a_rewrite_and_its_undoing(fails, euros):
    judged = []

    @hook(on_error="ignore")
    def rewrite(event: BeforeResultEvent):
        event.text = '{"euros": 2}'
        assert not fails

    hooks = [rewrite, guard(lambda event: judged.append(event.output), on=BeforeResultEvent)]
    async with Agent(ScriptedModel(['{"euros": 1}']), hooks=hooks) as agent:
        result = await agent.invoke("Go.", output=Price)
    assert judged == [result.output] == [Price(euros)]
    assert "output" not in [decision.slot for decision in result.decisions]


async def test_asking_for_an_output_does_not_hold_the_stream_back():
    order = []
    hooks = [observer(lambda event: order.append(type(event)), on=TextDeltaEvent | AfterModelCallEvent)]
    async with Agent(ScriptedModel([turn(chunks=['{"euros"', ": 1}"])]), hooks=hooks) as agent:
        await agent.invoke("Go.", output=Price)
    assert order[0] is TextDeltaEvent


async def test_a_final_tools_struct_is_checked_since_nothing_checked_it_when_it_was_built():
    give = tool(lambda: Price("many"), name="give", final=True)
    async with Agent(ScriptedModel([call("give")]), tools=[give]) as agent:
        with pytest.raises(InvocationCancelled, match="did not fit"):
            await agent.invoke("Go.", output=Price)


async def test_a_final_delegates_answer_is_the_output_even_in_a_fence():
    pricer = Agent(ScriptedModel(['```json\n{"euros": 3}\n```']), name="pricer")
    async with Agent(ScriptedModel([call("pricer", prompt="Quote.")]), tools=[pricer.as_tool(final=True)]) as agent:
        assert (await agent.invoke("Go.", output=Price)).output == Price(3)
