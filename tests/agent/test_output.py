"""`query`, and structured output with its bounded repair."""

import dataclasses

import msgspec
import pytest

from actors import Agent, SessionError, query, tool
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterModelCallEvent, BeforeInvocationEvent, Message, SessionEndEvent, TextDeltaEvent, ToolUse

from ..fake_api import FakeAPI
from ..support import approval, cancelled, chain, playing, resumed, run, setting

REFUND = call("refund", amount=5)
GOOD, BAD = '{"city": "Oslo", "degrees": 3}', '{"city": "Oslo", "degrees": "cold"}'


class Weather(msgspec.Struct):
    city: str
    degrees: int


@dataclasses.dataclass
class Place:
    city: str


OSLO = Weather("Oslo", 3)


async def test_query_runs_one_prompt_on_a_new_agent_and_stops_it(shop, log):
    model = playing(REFUND)
    result = await query("Go.", model=model, tools=[shop], hooks=[log], system="Be brief.", context="db")
    assert (result.text, shop.ran, model.requests[0].system) == ("done", [5], "Be brief.")
    assert (log.of(BeforeInvocationEvent)[0].context, type(log.events[-1])) == ("db", SessionEndEvent)


async def test_query_uses_claude_unless_given_a_model(monkeypatch):
    with FakeAPI([GOOD]) as api:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        assert (await query("Weather?", output=Weather)).output == OSLO


async def test_a_query_that_pauses_in_a_store_is_resumed_by_an_agent(shop, store):
    options = {"tools": [shop], "hooks": [approval()], "store": store, "session": "s"}
    assert (await query("Go.", model=playing(REFUND), **options)).interrupts
    await resumed(Agent(playing(REFUND), **options))
    assert shop.ran == [5]


async def test_query_refuses_an_unknown_option():
    with pytest.raises(TypeError, match="temperature"):
        await query("Go.", model=playing(), temperature=0)


@pytest.mark.parametrize(
    ("kind", "reply", "output"),
    [
        (Weather, GOOD, OSLO),
        (Weather, f"```json\n{GOOD}\n```\n", OSLO),
        (Place, '{"city": "Oslo"}', Place("Oslo")),
        (list[Weather], f"[{GOOD}]", [OSLO]),
        (bool, "false", False),
    ],
)
async def test_the_final_reply_becomes_the_output(kind, reply, output, shop):
    result = await query("Go.", model=(model := playing(REFUND, reply)), tools=[shop], system="Be brief.", output=kind)
    assert (result.output, result.text) == (output, reply)
    assert model.requests[0].system.startswith("Be brief.\n\nYour final reply must be JSON")


async def test_output_holds_for_one_invocation():
    async with Agent(model := playing(GOOD, GOOD)) as agent:
        await agent.invoke("Go.", output=Weather)
        assert ((await agent.invoke("Go.")).output, model.requests[1].system) == (None, None)


@pytest.mark.parametrize(("reply", "complaint"), [(BAD, "at `$.degrees`"), ("It is cold.", "malformed"), ("", "JSON")])
async def test_a_bad_reply_is_repaired(reply, complaint):
    result = await query("Go.", model=(model := ScriptedModel([reply, GOOD])), output=Weather)
    assert (result.output, complaint in model.requests[1].messages[-1].text) == (OSLO, True)


@pytest.mark.parametrize("between", [[], [REFUND]])
async def test_repair_is_bounded_for_each_invocation(between, shop):
    model = ScriptedModel([BAD, *between, BAD, *between, BAD, BAD, BAD, GOOD])
    async with Agent(model, tools=[shop]) as agent:
        ended = await cancelled(agent.invoke("Go.", output=Weather))
        assert (ended.reason.code, ended.result.output) == ("invalid_output", None)
        assert len(model.requests) == 3 + 2 * len(between)
        assert (await agent.invoke("Again.", output=Weather)).output == OSLO


async def test_a_run_that_ends_at_a_limit_has_no_output(shop):
    result = await query("Go.", model=playing(turn(GOOD, calls=[REFUND])), tools=[shop], max_turns=1, output=Weather)
    assert (result.stop_reason, result.output) == ("max_turns", None)


async def test_what_is_validated_is_what_the_hooks_left():
    mend = setting(AfterModelCallEvent, "message", GOOD, priority=-99)
    assert (await query("Go.", model=playing(BAD), hooks=[mend], output=Weather)).output == OSLO


async def test_a_reply_that_a_delta_hook_spoils_does_not_pass_for_valid():
    def redact(event: TextDeltaEvent):
        event.text = event.text.replace("3", "[redacted]")

    ended = await cancelled(query("Go.", model=playing(GOOD), hooks=[redact], output=Weather))
    assert ended.reason.code == "invalid_output"


async def test_calls_that_stand_in_for_a_failed_reply_need_no_repair(shop):
    def rescue(event: AfterModelCallEvent):
        if event.error:
            event.message = Message.assistant(ToolUse("", "refund", {"amount": 5}))

    agent = chain(0, turn(error=OSError()), GOOD, tools=[shop], hooks=[rescue])
    assert ((await run(agent, output=Weather)).output, len(agent.messages)) == (OSLO, 4)


async def test_a_resume_must_be_given_the_output_again(shop, store):
    def build():
        return chain(0, BAD, REFUND, GOOD, tools=[shop], hooks=[approval()], store=store, session="s")

    await run(build(), output=Weather)
    with pytest.raises(SessionError, match="output="):
        await resumed(build())
    assert (await resumed(build(), output=Weather)).output == OSLO


async def test_a_delegate_owes_its_own_output_and_not_its_roots():
    plain = playing("Just text.")

    @tool
    async def research() -> object:
        typed = await query("Where?", model=playing('{"city": "Oslo"}'), output=Place)
        return [typed.output, (await query("And?", model=plain)).text]

    result = await query("Go.", model=playing(call("research"), GOOD), tools=[research], output=Weather)
    assert (result.tool_calls[0].result.text, result.output) == ('[{"city":"Oslo"},"Just text."]', OSLO)
    assert plain.requests[0].system is None


async def test_a_stream_has_the_output():
    async with chain(0, GOOD) as agent, agent.stream("Go.", output=Weather) as events:
        last = [event async for event in events][-1]
    assert last.result.output == events.result.output == OSLO


@pytest.mark.parametrize("kind", [Agent, OSLO, "Weather", {"type": "object"}])
async def test_an_output_that_is_no_json_type_is_refused(kind):
    with pytest.raises(TypeError, match="has no JSON Schema"):
        await query("Go.", model=playing(), output=kind)


async def test_asking_for_an_output_is_nobodys_decision():
    result = await query("Weather?", model=ScriptedModel([GOOD]), output=Weather)
    assert (result.output, result.decisions) == (OSLO, ())
