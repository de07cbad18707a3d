"""What of a reply is the answer, and what the reply cost."""

import genai_prices
import msgspec
import pytest

from actors import Agent, tool
from actors.policies import Budget, Redact
from hookbus import Thinking
from tests.fake_api import Raw, Reply, tool_use
from tests.fake_openai import DONE, chunk, data

from .support import HELLO, Listener, Service, ask


class Triage(msgspec.Struct):
    urgent: bool


@tool
def look() -> str:
    """Look."""
    return "Seen."


def message(phase, text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": f"msg_{phase}", "role": "assistant", "phase": phase, "content": content}


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("written", "thought", "answer"),
    [
        ("<think>No.</think>\n\nYes.", "No.", "Yes."),
        ("\n<think></think>Yes.", "", "Yes."),
        ("<think>It never ends", "It never ends", ""),
        ("Write <think>a</think> first.", "", "Write <think>a</think> first."),
        ("<thinker> is a tag.", "", "<thinker> is a tag."),
        ("<thi", "", "<thi"),
        ("It ends in:\n```\n</think>\n```", "", "It ends in:\n```\n</think>\n```"),
    ],
)
async def test_think_tags_at_the_start_hold_reasoning_however_they_are_cut(kind, size, written, thought, answer):
    listener = Listener()
    with Service(kind, [Reply(written, chunk=size)]) as service:
        reply = await service.model().respond(listener.request)
    kept = "".join(block.data["thinking"] for block in reply.message.content if type(block) is Thinking)
    assert (reply.message.text, "".join(listener.text)) == (answer, answer)
    assert (kept, "".join(listener.thinking)) == (thought, thought)


@pytest.mark.parametrize("opening", ["<think>", ""], ids=["both tags", "the template wrote the first"])
async def test_a_draft_inside_think_tags_is_not_the_output(kind, opening):
    with Service(kind, [f'{opening}```json\n{{"urgent": false}}\n```\n</think>\n{{"urgent": true}}', "Ok."]) as service:
        async with Agent(service.model()) as agent:
            result = await agent.invoke("It is down.", output=Triage)
            assert (result.output, result.text) == (Triage(urgent=True), '{"urgent": true}')
            assert (await agent.invoke("Thanks.")).text == "Ok."


@pytest.mark.parametrize("opening", ["<think>", ""], ids=["both tags", "the template wrote the first"])
async def test_a_hook_that_rewrites_the_stream_does_not_bring_the_thoughts_back(opening):
    with Service("chat", [f"{opening}Is it 1234?\n</think>\n\nIt is 5678."]) as service:
        async with Agent(service.model(), hooks=[Redact(r"\d{4}")]) as agent:
            assert (await agent.invoke("Which?")).text == "It is [redacted]."


async def test_commentary_is_no_part_of_the_answer_and_goes_back_with_its_phase():
    listener = Listener()
    with Service("responses", [Reply(message("commentary", "Hm."), message("final_answer", "Yes.")), "Ok"]) as service:
        model = service.model()
        reply = await model.respond(listener.request)
        await ask(model, [*HELLO, reply.message, *HELLO])
    assert (reply.message.text, listener.text, listener.thinking) == ("Yes.", ["Yes."], ["Hm."])
    assert [item["phase"] for item in service.api.requests[1]["input"][1:3]] == ["commentary", "final_answer"]


async def test_a_model_that_has_only_commented_goes_on():
    with Service("responses", [Reply(message("commentary", "Hm.")), "Yes."]) as service:
        async with Agent(service.model()) as agent:
            assert (await agent.invoke("Well?")).text == "Yes."


@pytest.mark.parametrize(
    ("kind", "forced"),
    [
        ("messages", {"type": "tool", "name": "look"}),
        ("messages", {"type": "any"}),
        ("chat", "required"),
        ("chat", {"type": "function", "function": {"name": "look"}}),
        ("responses", {"type": "function", "name": "look"}),
    ],
)
async def test_a_forced_choice_holds_for_one_call_of_each_invocation(kind, forced):
    script = [Reply(tool_use("look")), "Not JSON.", '{"urgent": true}', Reply(tool_use("look")), "Done."]
    with Service(kind, script) as service:
        async with Agent(service.model(tool_choice=forced), tools=[look]) as agent:
            await agent.invoke("Look.", output=Triage)
            await agent.invoke("Again.")
    assert [body["tool_choice"] == forced for body in service.api.requests] == [True, False, False, True, False]


async def dollars(model):
    budget = Budget(usd=100)
    async with Agent(model, hooks=[budget]) as agent:
        return budget.spent((await agent.invoke("Hello.")).invocation_state)


def list_price(model, searches=0, **where):
    usage = genai_prices.Usage(input_tokens=10_000, output_tokens=1000, web_searches=searches)
    return pytest.approx(float(genai_prices.calc_price(usage, model, **where).total_price))


def counted(**fields):
    usage = {"prompt_tokens": 10_000, "completion_tokens": 1000}
    return Raw([chunk("stop", content="Hi."), data({"choices": [], "usage": usage, **fields}), DONE])


async def test_the_price_is_that_of_the_tier_that_served():
    with Service("chat", [counted(service_tier="priority"), counted(service_tier="default")]) as service:
        priority, default = await dollars(service.model()), await dollars(service.model())
    assert priority == list_price("gpt-5.2", price_context={"service_tier": "priority"})
    assert priority > default == list_price("gpt-5.2")


async def test_the_price_is_that_of_the_provider_that_served():
    with Service("chat", [counted()]) as service:
        model = service.model()
        model.id, model.provider = "openai/gpt-oss-120b", "groq"
        assert await dollars(model) == list_price(model.id, provider_id="groq")


async def test_the_servers_searches_are_charged():
    usage = {"input_tokens": 10_000, "output_tokens": 1000, "server_tool_use": {"web_search_requests": 3}}
    with Service("messages", [Reply("Hi.", usage=usage)]) as service:
        spent = await dollars(service.model(model="claude-haiku-4-5"))
    assert spent == list_price("claude-haiku-4-5", searches=3)
    assert spent != list_price("claude-haiku-4-5")


async def test_a_reply_with_no_counts_is_counted_by_an_estimate():
    with Service("chat", [Raw([chunk("stop", content="word " * 400), DONE])]) as service:
        usage = (await ask(service.model())).usage
    assert (usage.output_tokens, 0 < usage.input_tokens < 50) == (500, True)
