"""Large, deep and odd values either come through whole or are refused with their cause."""

import json
import math
from typing import Any

import pytest

from actors import Agent, AnswerError, Claude, StateError, ToolContext, journal, tool
from actors.stores import SQLiteStore, read_session
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Message,
    hook,
    observer,
    to_record,
)
from tests.fake_api import FakeAPI, Reply, tool_use
from tests.support import FailingStore, Shop, approval, run, setting


@pytest.fixture
def store(tmp_path):
    yield (store := SQLiteStore(tmp_path / "sessions.db", fsync=False))
    store.close()


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"in": value}
    return value


@tool
async def echo(value: Any = None):
    return value


@observer(required=True)
def record(event: AgentEvent):
    json.dumps(to_record(event, payloads=True), allow_nan=False, ensure_ascii=False).encode()


async def talk(store, script, prompt="Go.", tools=(echo,), hooks=()):
    """Go through the real SDK and a real store, and check that the session reads back as it was."""
    with FakeAPI(script) as api:
        model = Claude(base_url=api.url, api_key="dummy")
        agent = Agent(model, tools=tools, hooks=[record, hooks], store=store, session="s")
        result = await run(agent, prompt)
    assert api.refusals == []
    assert (await read_session(store, "s")).messages == agent.messages
    return result, api.requests


async def test_a_result_of_10_mb_reaches_the_model_and_the_store_whole(store):
    big = "0123456789" * 1_000_000
    _, requests = await talk(store, [Reply(tool_use("dump")), "done"], tools=[tool(lambda: big, name="dump")])
    assert requests[1]["messages"][2]["content"][0]["content"][0]["text"] == big


@pytest.mark.parametrize("parallel", [False, True])
async def test_a_batch_of_1000_calls_runs_each_once_and_answers_in_order(store, parallel):
    ran = []

    @tool(parallel=parallel)
    async def count(n: int) -> int:
        ran.append(n)
        return n

    batch = Reply(*[tool_use("count", n=n) for n in range(1000)], chunk=100)
    _, requests = await talk(store, [batch, "done"], tools=[count])
    assert sorted(ran) == list(range(1000))
    assert [block["content"][0]["text"] for block in requests[1]["messages"][2]["content"]] == [*map(str, range(1000))]


@pytest.mark.parametrize("depth", [101, 900, 10_000])
async def test_input_that_is_nested_too_deep_goes_back_to_the_model(store, depth):
    raw = '{"value":' + "[" * depth + "]" * depth + "}"
    result, _ = await talk(store, [Reply(tool_use("echo", raw), chunk=5000), "done"])
    assert (result.tool_calls[0].status, result.text) == ("invalid", "done")
    assert "nested" in result.tool_calls[0].result.text


async def test_input_at_the_limit_of_nesting_runs(store):
    result, _ = await talk(store, [Reply(tool_use("echo", value=nested(98))), "done"])
    assert json.loads(result.tool_calls[0].result.text) == nested(98)


async def test_a_result_that_is_nested_too_deep_is_an_error_that_says_so(store):
    deep = tool(lambda: nested(100_000), name="deep")
    result, _ = await talk(store, [Reply(tool_use("deep")), "done"], tools=[deep])
    assert "nested more than 100" in result.tool_calls[0].result.text


@pytest.mark.parametrize("value", [nested(10_000), math.nan], ids=["deep", "nan"])
async def test_a_rewrite_or_an_answer_with_no_json_form_is_refused(store, value):
    rewrite = setting(BeforeToolCallEvent, "input", {"value": value})
    result = await run(Agent(ScriptedModel([call("echo"), "done"]), tools=[echo], hooks=[rewrite]))
    assert [decision.code for decision in result.decisions] == ["hook_error"]
    async with Agent(ScriptedModel([call("echo")]), tools=[echo], hooks=[approval(tools="echo")], store=store) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        with pytest.raises(AnswerError, match="cannot be saved"):
            await agent.resume({question.id: value})
        assert agent.interrupts == (question,)


@pytest.mark.parametrize(("odd", "kept"), [("a\ud800b", "a\ufffdb"), ("a\0b", "a\0b")], ids=["surrogate", "nul"])
async def test_odd_characters_pass_through_prompts_results_errors_and_reasons(store, odd, kept):
    def fail():
        raise ValueError(odd)

    tools = [tool(lambda: odd, name="text"), tool(lambda: {odd: odd}, name="json"), tool(fail), echo]
    refuse = setting(AfterToolCallEvent, "cancel", odd, tools="echo")
    script = [Reply(*[tool_use(each.name) for each in tools]), "done"]
    result, requests = await talk(store, script, odd, tools, refuse)
    text, encoded, error, refused = [each.result.text for each in result.tool_calls]
    assert requests[0]["messages"][0]["content"][0]["text"] == kept
    assert (text, json.loads(encoded), error) == (kept, {kept: kept}, f"ValueError: {kept}")
    assert refused.endswith(f"withheld. {kept}")


async def test_odd_characters_from_the_model_do_not_end_the_run(store):
    script = [Reply("a\ud800b\0", tool_use("echo", r'{"value": "a\ud800b\u0000"}'), tool_use("echo", '{"value": NaN}'))]
    result, _ = await talk(store, [*script, "done"])
    assert result.tool_calls[1].status == "invalid"
    assert result.text == "done"


async def test_a_system_prompt_with_a_lone_surrogate_is_mended(store):
    model = ScriptedModel(["done"])
    await run(Agent(model, system="a\ud800b", store=store))
    assert model.requests[0].system == "a\ufffdb"


@pytest.mark.parametrize(
    ("value", "cause"),
    [(nested(10_000), "nested more than 100"), (math.nan, "the number nan"), ("\ud800", "lone surrogate")],
    ids=["deep", "nan", "surrogate"],
)
async def test_state_that_would_not_come_back_is_refused_by_its_key_and_the_rest_is_kept(store, value, cause):
    @tool
    async def note(context: ToolContext) -> None:
        context.state.update(fine="a\0b", odd=value)

    with pytest.raises(StateError, match=rf"state\['odd'\].*{cause}"):
        await run(Agent(ScriptedModel([call("note"), "done"]), tools=[note], store=store, session="s"))
    assert (await read_session(store, "s")).state == {"fine": "a\0b"}


class ProblemsError(Exception):
    """It is false when empty, like any container."""

    def __len__(self):
        return len(self.args)


async def test_a_models_false_exception_is_raised_at_once():
    model = ScriptedModel(lambda request: turn(error=ProblemsError()))
    with pytest.raises(ProblemsError):
        await run(Agent(model))
    assert len(model.requests) == 1


async def test_a_tools_false_exception_is_reported():
    @tool
    def check() -> None:
        raise ProblemsError

    codes = []

    @observer
    def note(event: ErrorEvent) -> None:
        codes.append(event.code)

    await run(Agent(ScriptedModel([call("check"), "done"]), tools=[check], hooks=[note]))
    assert codes == ["tool_error"]


async def test_a_hooks_message_stands_in_for_a_models_false_exception():
    @hook
    def excuse(event: AfterModelCallEvent) -> None:
        event.message = Message.assistant("Try later.")

    result = await run(Agent(ScriptedModel([turn(error=ProblemsError())]), hooks=[excuse]))
    assert (result.stop_reason, result.text) == ("end_turn", "Try later.")


async def test_a_stores_false_exception_ends_the_run_before_the_tool():
    shop = Shop()
    store = FailingStore(lambda entries: any(isinstance(entry, journal.Replied) for entry in entries), ProblemsError())
    model = ScriptedModel([call("refund", amount=5), "done"])
    with pytest.raises(ProblemsError):
        await run(Agent(model, tools=[shop.refund], store=store, session="s"))
    assert shop.ran == []
