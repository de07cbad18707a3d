"""What is particular to `OpenAI`: its options, its failures, and the ways in which compatible servers differ."""

import json
import subprocess
import sys

import msgspec
import openai
import pytest

from actors import OpenAI
from actors.cli import main
from actors.model import Failure, ModelError
from hookbus import Message, ToolResult, ToolSpec, Usage
from tests.fake_api import HttpError, Raw, Reply, sse_frame, thinking, tool_use
from tests.fake_openai import DONE, chunk, data

from .support import HELLO, Listener, Service, ask

SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


@pytest.fixture(params=["chat", "responses"])
def api(request):
    return request.param


def part(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def answered(reply):
    return [*HELLO, reply.message, Message.user(*[ToolResult.of("ok", call_id=c.id) for c in reply.message.calls])]


async def read(*chunks, api="chat"):
    with Service(api, [Raw(list(chunks))]) as service:
        return await ask(service.model())


A, B = '{"n": 1}', '{"n": 2}'
ONE, TWO, TWICE = [("a", {"n": 1})], [("a", {"n": 1}), ("b", {"n": 2})], [("a", {"n": 1}), ("a", {"n": 2})]
FORMS = {
    "interleaved": (
        [part("a", A[:3], index=0, id="x"), part("b", B, index=1, id="y"), part(None, A[3:], index=0)],
        TWO,
    ),
    "no ids": ([part("a", A, index=0), part("b", B, index=1)], TWO),
    "one id for all": ([part("a", A, index=0, id="x"), part("a", B, index=1, id="x")], TWICE),
    "no indexes": ([part("a", "", id="x"), part(None, A), part("b", B[:3], id="y"), part(None, B[3:])], TWO),
    "interleaved by id": ([part("a", "", id="x"), part("b", B, id="y"), part(None, A, id="x")], TWO),
    "one index for all": ([part("a", A, index=0, id="x"), part("a", B, index=0, id="y")], TWICE),
    "neither": ([part("a", A), part("a", ""), part(None, B)], TWICE),
    "one index and one id": ([part("a", A, index=0, id="x"), part("a", B, index=0, id="x")], TWICE),
    "a name each time": ([part("a", piece, index=0, id="x") for piece in ("", A[:3], A[3:], "")], ONE),
    "a name each time, and two pieces alike": (
        [part("a", piece, index=0, id="x") for piece in ('{"n": ', '{"n": ', "1}}")],
        [("a", {"n": {"n": 1}})],
    ),
    "a new id each time": ([part("a", A[:3], index=0, id="x"), part(None, A[3:], index=0, id="y")], ONE),
    "all of it again": (
        [part("a", A[:3], index=0, id="x"), part(None, A[3:], index=0), part("a", A, index=0, id="x")],
        ONE,
    ),
    "a name in pieces": ([part("lo", "", index=0, id="x"), part("ok", A, index=0)], [("look", {"n": 1})]),
    "the older form": ([chunk(function_call={"name": "a"}), chunk(function_call={"arguments": A})], ONE),
    "no arguments": ([part("a", "", index=0), part("b", None, index=1)], [("a", {}), ("b", {})]),
    "an object for arguments": ([part("a", {"n": 1}, index=0)], ONE),
}


@pytest.mark.parametrize("form", FORMS)
async def test_calls_are_read_in_every_form_that_servers_stream_them(form):
    chunks, expected = FORMS[form]
    reply = await read(*chunks, chunk("stop"), DONE)
    calls = reply.message.calls
    assert [(call.name, call.input) for call in calls] == expected
    assert len({call.id for call in calls} - {""}) == len(expected)
    assert (reply.stop_reason, {call.problem for call in calls}) == ("tool_use", {None})


async def test_a_reply_in_one_json_body_is_read_and_passed_on(api):
    call = {"name": "a", "arguments": A}
    bodies = {
        "chat": {"choices": [{"message": {"content": "Hi", "tool_calls": [{"function": call}] * 2}}]},
        "responses": {"output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]},
    }
    bodies["responses"]["output"] += [{"type": "function_call", **call}] * 2
    body = json.dumps(bodies[api], indent=2).replace("[\n", "[\n\n").encode()
    with Service(api, [Raw([body[:9], body[9:]], "application/json")]) as service:
        reply = await service.model().respond((heard := Listener()).request)
    assert [(call.name, call.input) for call in reply.message.calls] == ONE * 2
    assert (heard.text, heard.inputs) == (["Hi"], [(call.id, "a", A) for call in reply.message.calls])


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}, Usage(10, 5, 60, 30)),
        ({"prompt_cache_hit_tokens": 60, "prompt_tokens_details": None}, Usage(40, 5, 60)),
        ({"total_tokens": 405}, Usage(100, 305)),
    ],
    ids=["cached", "cached at DeepSeek", "reasoning only in the total"],
)
async def test_a_final_count_ends_a_reply_that_gives_no_reason(usage, expected):
    counted = data({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 5, **usage}})
    reply = await read(chunk(content="Hi"), counted, DONE)
    assert (reply.usage, reply.stop_reason) == (expected, "end_turn")


async def test_an_emoji_that_is_cut_between_two_deltas_is_whole_in_the_reply():
    assert (await read(chunk(content="\ud83d"), chunk("stop", content="\udc4b"))).message.text == "👋"


async def test_a_refusal_in_its_own_field_is_the_replys_text():
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    completed = sse_frame({"type": "response.completed", "response": {"output": [item]}})
    for reply in await read(chunk("stop", refusal="No.")), await read(completed, api="responses"):
        assert (reply.message.text, reply.stop_reason) == ("No.", "refusal")


@pytest.mark.parametrize("code", ["content_filter", "invalid_prompt", "bio_policy"])
async def test_a_prompt_that_a_filter_stops_is_a_refusal(api, code):
    with Service(api, [HttpError(400, details={"code": code})]) as service:
        assert (await ask(service.model())).stop_reason == "refusal"


async def test_a_message_beside_a_delta_is_read_once():
    def both(delta, so_far, finish_reason=None):
        choice = {"delta": {"content": delta}, "message": {"content": so_far}, "finish_reason": finish_reason}
        return data({"choices": [choice], "x_groq": None})

    for chunks in [both("", "Hello", "stop")], [both("Hel", "Hel"), both("lo", "Hello", "stop")]:
        assert (await read(*chunks)).message.text == "Hello"


async def test_signed_reasoning_goes_back_whole():
    pieces = [{"text": "Let me "}, {"text": "see."}, {"signature": "signed"}]
    thoughts = [chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, **piece}]) for piece in pieces]
    signed = {"google": {"thought_signature": "abc"}}
    with Service(
        "chat", [Raw([*thoughts, part("a", A, id="x", extra_content=signed), chunk("stop")]), "Ok"]
    ) as service:
        model = service.model()
        await ask(model, answered(await ask(model)))
    sent = service.api.requests[1]["messages"][1]
    whole = {"type": "reasoning.text", "index": 0, "text": "Let me see.", "signature": "signed"}
    assert (sent["reasoning_details"], sent["tool_calls"][0]["extra_content"]) == ([whole], signed)


async def test_reasoning_goes_back_to_its_own_model_only_and_nothing_is_stored(api):
    with Service(api, [Reply(thinking("Private."), "So.", tool_use("a")), "Ok", "Ok", "Ok"]) as service:
        model = service.model()
        messages = answered(await ask(model))
        await ask(model, msgspec.json.decode(msgspec.json.encode(messages), type=list[Message]))
        assert "Private." in service.sent()
        await ask(OpenAI("another", api=api, base_url=service.url, api_key="dummy"), messages)
        assert "Private." not in service.sent()
        await ask(model, [messages[0], messages[1].with_text("Rewritten."), messages[2]])
    assert [body["store"] for body in service.api.requests] == [False] * 4


async def test_a_server_tool_works_once_allowed_and_is_an_error_otherwise():
    with Service("responses", [Reply(SEARCH, "Found."), "Ok", Reply(SEARCH)]) as service:
        model = service.model(tools=[{"type": "web_search"}], allow_server_tools=True)
        await ask(model, [*HELLO, (await ask(model)).message, *HELLO])
        assert SEARCH in service.api.requests[1]["input"]
        with pytest.raises(ModelError, match="allow_server_tools=True"):
            await ask(service.model())


async def test_a_server_that_may_not_mix_a_schema_with_tools_keeps_its_tools():
    with Service("chat", ["{}"]) as service:
        await ask(service.model(), tools=[ToolSpec("a")], output_schema={"type": "object", "properties": {}})
    assert "response_format" not in service.api.requests[0]


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (HttpError(400, details={"code": "context_length_exceeded"}), Failure("context_overflow")),
        (HttpError(400, "This model's maximum context length is 4096 tokens."), Failure("context_overflow")),
        (HttpError(400, details={"code": "model_not_found"}), Failure("not_found")),
        (HttpError(400), Failure("invalid_request")),
        (HttpError(401), Failure("authentication")),
        (HttpError(403), Failure("permission")),
        (HttpError(429, details={"code": "insufficient_quota"}), Failure("billing")),
        (HttpError(429, headers={"retry-after": "7"}), Failure("rate_limited", True, 7)),
        (HttpError(500), Failure("server_error", True)),
        (HttpError(503, "The engine is currently overloaded."), Failure("overloaded", True)),
        (Reply("word " * 9, fault="error", error="rate_limit_exceeded"), Failure("rate_limited", True)),
        (Reply("word " * 9, fault="error", error=402), Failure("billing")),
        (Reply("word " * 9, fault="drop"), Failure("connection", True)),
    ],
)
async def test_an_error_keeps_the_sdks_type_gets_a_stable_code_and_is_not_retried_by_the_sdk(api, turn, expected):
    with Service(api, [turn, "Never reached"]) as service:
        model = service.model()
        with pytest.raises(openai.APIError) as caught:
            await ask(model)
    failure = model.diagnose(caught.value)
    assert (msgspec.structs.replace(failure, usage=Usage()), len(service.api.requests)) == (expected, 1)
    assert bool(failure.usage.total_tokens) == isinstance(turn, Reply)


@pytest.mark.parametrize(
    ("fault", "options", "code"),
    [
        ("silence", {"stall_timeout": 0.1}, "stalled"),
        ("stall", {"stall_timeout": 0.2}, "stalled"),
        ("pings", {"timeout": 0.2}, "timeout"),
    ],
)
async def test_a_server_that_never_finishes_is_given_up(fault, options, code):
    with Service("chat", [Reply("word " * 9, fault=fault)]) as service:
        model = service.model(**options)
        with pytest.raises(ModelError) as caught:
            await ask(model)
    assert (model.diagnose(caught.value).code, model.diagnose(caught.value).retryable) == (code, True)


async def test_options_reach_the_request(api):
    options = {"max_tokens": 99, "temperature": 0, "store": True, "tool_choice": "required"}
    with Service(api, ["Ok"]) as service:
        await ask(service.model(**options, extra_headers={"x-team": "red"}, extra_query={"q": "1"}))
    (sent,) = service.api.received
    limit = "max_completion_tokens" if api == "chat" else "max_output_tokens"
    assert [sent.body[key] for key in (limit, "temperature", "store")] == [99, 0, True]
    assert (sent.headers["x-team"], sent.path[-4:]) == ("red", "?q=1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [{"type": "web_search"}]}, "allow_server_tools=True"),
        ({"web_search_options": {}}, "allow_server_tools=True"),
        ({"api": "responses", "extra_body": {"prompt": {"id": "p"}}}, "allow_server_tools=True"),
        ({"api": "responses", "previous_response_id": "r"}, "session holds the history"),
        ({"api": "assistants"}, "'chat' or 'responses'"),
        ({"reasoning_efort": "low"}, "Did you mean reasoning_effort"),
        ({"n": 2}, "n must be 1"),
        ({"max_tokens": 0}, "1 or more"),
        ({"base_url": "http://127.0.0.1:8080/v1/chat/completions"}, "stops before"),
        ({"client": object()}, "openai.AsyncOpenAI"),
    ],
)
def test_a_bad_or_unguardable_option_is_refused_where_it_is_given(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        OpenAI("gpt-5.2", **options)


@pytest.mark.parametrize(
    ("base_url", "name"),
    [
        (None, "openai"),
        ("https://api.groq.com/openai/v1", "groq"),
        ("https://a.openai.azure.com", "azure.ai.openai"),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1", "aws.bedrock"),
        ("https://my-vllm.westus.cloudapp.azure.com/v1", "openai"),
    ],
)
def test_the_provider_has_opentelemetrys_name(base_url, name):
    assert OpenAI("m", base_url=base_url).provider == name  # Making a model sends nothing.


async def test_azures_client_sends_to_the_deployment():
    with Service("chat", ["Hi"]) as service:
        async with openai.AsyncAzureOpenAI(azure_endpoint=service.api.url, api_key="dummy", api_version="1") as client:
            model = service.model(client=client)
            assert ((await ask(model)).message.text, model.provider) == ("Hi", "azure.ai.openai")
    assert service.api.received[0].path == "/openai/deployments/gpt-5.2/chat/completions?api-version=1"


def test_the_command_runs_a_model_by_its_name(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    (tmp_path / "notes.txt").write_text("Lisbon")
    with Service("chat", [Reply(tool_use("read_file", path="notes.txt")), "In Lisbon."]) as service:
        model = ["--model", "openai:qwen3:8b", "--base-url", service.url]
        assert main(["run", "Where?", "--workspace", str(tmp_path), *model]) == 0
    assert "In Lisbon." in capsys.readouterr().out
    assert (service.api.requests[1]["model"], "Lisbon" in service.sent()) == ("qwen3:8b", True)


def test_without_the_extra_only_its_use_fails_and_says_how_to_install_it(tmp_path):
    code = (
        "import sys; sys.modules['openai'] = None; from actors.cli import main; from actors import OpenAI;"
        f"sys.exit(main(['run', 'Hi', '--workspace', {str(tmp_path)!r}, '--model', 'openai:m']))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "pip install '.[openai]'" in done.stderr
