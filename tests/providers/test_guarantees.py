"""The guarantees that touch a model, under each API. The servers refuse what the real ones do, which fails a test."""

import itertools

import anyio
import msgspec
import pytest

from actors import Agent, InvocationCancelled, tool
from actors.policies import Approval, Retry
from actors.stores import SQLiteStore
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Message,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    guard,
    observer,
)
from tests.fake_api import HttpError, Reply, thinking, tool_use

from .support import APIS, Service

LONG = "word " * 40
DOWN = HttpError(500, headers={"retry-after-ms": "1"})


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return f"Receipt {amount} for card 4242."

    return pay


def paying(*amounts, **options):
    return Reply(thinking("Private."), "Paying.", *[tool_use("pay", amount=each) for each in amounts], **options)


async def test_each_of_parallel_calls_is_judged_and_what_was_judged_runs(kind, pay, paid):
    def halve(event: BeforeToolCallEvent) -> None:
        event.input = {"amount": event.input["amount"] // 2}

    @guard
    def cap(event: BeforeToolCallEvent) -> None:
        if event.input["amount"] > 100:
            event.cancel = "Too much."

    with Service(kind, [paying(10, 5000), "Done"]) as service:
        async with Agent(service.model(), tools=[pay], hooks=[halve, cap]) as agent:
            result = await agent.invoke("Pay.")
    assert (paid, sorted(call.status for call in result.tool_calls)) == ([5], ["cancelled", "ok"])
    assert "Too much." in service.sent()


async def test_a_tool_that_a_hook_took_away_is_not_offered_and_does_not_run(kind, pay, paid):
    def hide(event: BeforeModelCallEvent) -> None:
        event.tools = []

    with Service(kind, [paying(1), "Done"]) as service:
        async with Agent(service.model(), tools=[pay], hooks=[hide]) as agent:
            await agent.invoke("Pay.")
    assert (paid, "tools" in service.api.requests[0]) == ([], False)


@pytest.mark.parametrize(
    ("written", "stop_reason"), [('{"amount": 1}', "max_tokens"), ('{"amount": 1}', "refusal"), ('{"amo', "tool_use")]
)
async def test_a_call_that_was_cut_off_or_is_broken_never_runs(kind, pay, paid, written, stop_reason):
    with Service(kind, [Reply(tool_use("pay", written), stop_reason=stop_reason), "Sorry", "Sorry"]) as service:
        async with Agent(service.model(), tools=[pay]) as agent:
            await agent.invoke("Pay.")
            assert (await agent.invoke("Well?")).text == "Sorry"
    assert paid == []


async def test_a_pause_goes_on_in_another_agent_with_its_reasoning(kind, pay, paid, tmp_path):
    with Service(kind, [paying(7), "Done"]) as service:

        def desk():
            store = SQLiteStore(tmp_path / "db")
            return Agent(service.model(), tools=[pay], hooks=[Approval("pay")], store=store, session="s")

        async with desk() as agent:
            (question,) = (await agent.invoke("Pay.")).interrupts
        assert paid == []
        async with desk() as agent:
            assert (await agent.resume({question.id: True})).text == "Done"
    assert (paid, "Private." in service.sent()) == ([7], True)


async def test_what_a_hook_removed_is_neither_sent_nor_streamed(kind, pay):
    shown = []

    def from_results(event: AfterToolCallEvent) -> None:
        event.result = event.result.text.replace("4242", "[card]")

    def from_replies(event: AfterModelCallEvent) -> None:
        event.message = event.message.with_text(event.message.text.replace("Paying", "[doing]"))

    watch = observer(lambda event: shown.append(event.text), on=TextDeltaEvent, name="watch")
    with Service(kind, [paying(1), "Done"]) as service:
        async with Agent(service.model(), tools=[pay], hooks=[from_results, from_replies, watch]) as agent:
            await agent.invoke("Pay.")
    assert "".join(shown) == "[doing].Done"
    assert "card 4242" not in service.sent() and "Paying" not in service.sent()


async def test_thinking_and_input_reach_a_stream(kind, pay):
    with Service(kind, [paying(1), "Done"]) as service:
        async with Agent(service.model(), tools=[pay]) as agent, agent.stream("Pay.") as events:
            heard = [event async for event in events]
    assert "".join(event.text for event in heard if type(event) is ThinkingDeltaEvent) == "Private."
    assert "".join(event.text for event in heard if type(event) is ToolInputDeltaEvent) == '{"amount": 1}'


@pytest.mark.parametrize("fault", ["drop", "error", "early_end"])
async def test_nothing_of_a_broken_stream_runs_or_is_kept(kind, pay, paid, fault):
    def at_once(event: AfterModelCallEvent) -> None:
        event.retry_after = 0

    with Service(kind, [Reply(tool_use("pay", amount=1), LONG, fault=fault), "Whole"]) as service:
        async with Agent(service.model(), tools=[pay], hooks=[at_once]) as agent:
            await agent.invoke("Hello")
            assert [message.text for message in agent.messages] == ["Hello", "Whole"]
    assert (paid, service.sent(0)) == ([], service.sent(1))


async def test_retries_have_one_owner_and_an_end(kind):
    with Service(kind, lambda body: DOWN) as service:
        async with Agent(service.model(max_retries=2)) as agent:
            with pytest.raises(service.sdk.InternalServerError):
                await agent.invoke("Hello")
    assert len(service.api.requests) == 3


async def test_the_history_is_valid_after_a_cancel_in_mid_reply_and_in_mid_call(kind):
    def enough(event: TextDeltaEvent) -> None:
        event.stop("Enough.")

    @tool
    async def wait() -> None:
        """Wait."""
        nursery.start_soon(agent.cancel)
        await anyio.sleep_forever()

    with Service(kind, [Reply(LONG, fault="stall"), Reply(thinking("Hm."), tool_use("wait")), "Done"]) as service:
        async with Agent(service.model(), tools=[wait]) as agent, anyio.create_task_group() as nursery:
            for hooks in [enough], []:
                with pytest.raises(InvocationCancelled):
                    await agent.invoke("Go.", hooks=hooks)
            assert (await agent.invoke("Well?")).text == "Done"


class Triage(msgspec.Struct):
    urgent: bool


async def test_an_output_is_enforced_by_the_api_and_checked_all_the_same(kind):
    with Service(kind, ['{"urgent": "very"}', '{"urgent": true}']) as service:
        async with Agent(service.model()) as agent:
            assert (await agent.invoke("It is down.", output=Triage)).output == Triage(True)
    assert '"type": "json_schema"' in service.sent(0)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(APIS, 2)))
async def test_a_fallback_takes_over_in_the_middle_of_a_tool_loop_and_hands_back(first, second, pay, paid):
    theirs = Reply(thinking("Theirs."), tool_use("pay", amount=3))
    with Service(first, [paying(1, 2), DOWN, "Welcome"]) as one, Service(second, [theirs, "Done"]) as other:
        async with Agent(one.model(), tools=[pay], hooks=[Retry(1, fallback=other.model())]) as agent:
            assert (await agent.invoke("Pay.")).text == "Done"
            assert (await agent.invoke("Thanks.")).text == "Welcome"
            assert agent.messages[0] == Message.user("Pay.")
    assert sorted(paid) == [1, 2, 3]
    for service, own, foreign in (one, "Private.", "Theirs."), (other, "Theirs.", "Private."):
        assert service.sent().count("Receipt") == 3
        assert own in service.sent() and foreign not in service.sent()
