"""What `Claude` sends and reads, through the real SDK."""

import base64
from contextlib import asynccontextmanager

import anthropic
import anyio
import msgspec
import pytest

from actors import Claude
from actors.model import ModelError, ModelRequest
from hookbus import Document, Image, Message, Opaque, Text, Thinking, ToolResult, ToolSpec, Usage, open_bus
from tests.fake_api import FakeAPI, HttpError, Reply, text, thinking, tool_use

HELLO = [Message.user("Hello")]
TOOLS = [ToolSpec("look", "Look."), ToolSpec("touch", "Touch.")]
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


async def ignore(text):
    pass


def request(messages=HELLO, *, system=None, tools=(), on_text=ignore):
    return ModelRequest(messages=messages, system=system, tools=tools, on_text=on_text)


@asynccontextmanager
async def serving(*script, **options):
    with FakeAPI(script) as api:
        async with open_bus() as bus:
            yield api, await bus.spawn(Claude(base_url=api.url, api_key="dummy", **options))


def answered(reply):
    return Message.user(*[ToolResult.of("done", call_id=call.id) for call in reply.message.calls])


def kinds(body):
    return [block["type"] for message in body["messages"] for block in message["content"]]


async def test_text_streams_in_pieces_that_add_up_to_the_reply():
    pieces = []

    async def keep(piece):
        pieces.append(piece)

    async with serving(Reply(thinking("Private."), "Grüße 👋 to you", chunk=4)) as (_, claude):
        reply = await claude.respond(request(on_text=keep))
    assert "".join(pieces) == "Grüße 👋 to you"
    assert (reply.message.text, reply.stop_reason) == ("Grüße 👋 to you", "end_turn")


async def test_usage_keeps_cache_counts_apart_and_does_not_add_running_totals():
    usage = {
        "input_tokens": 7,
        "output_tokens": 40,
        "cache_read_input_tokens": 900,
        "cache_creation_input_tokens": 50,
        "cache_creation": {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 30},
    }
    async with serving(Reply("Hi", usage=usage)) as (_, claude):
        assert (await claude.respond(request())).usage == Usage(7, 40, 900, 50, 30)


@pytest.mark.parametrize("reason", [*anthropic.types.StopReason.__args__, "a_reason_from_next_year"])
async def test_every_stop_reason_comes_through(reason):
    async with serving(Reply("Hi", stop_reason=reason)) as (_, claude):
        assert (await claude.respond(request())).stop_reason == reason


async def test_calls_and_their_results_go_round():
    async with serving(Reply(tool_use("look", at=["a", {"b": 1.5}]), tool_use("touch")), "Done") as (api, claude):
        reply = await claude.respond(request(tools=TOOLS))
        look, touch = reply.message.calls
        assert (look.input, look.problem, touch.input, touch.problem) == ({"at": ["a", {"b": 1.5}]}, None, {}, None)
        picture = ToolResult.of(Image(b"png", "image/png"), call_id=look.id)
        results = Message.user(picture, ToolResult.of("No.", is_error=True, call_id=touch.id))
        await claude.respond(request([*HELLO, reply.message, results], tools=TOOLS))
    sent = api.requests[1]["messages"][2]["content"]
    assert [(each["content"][0]["type"], each["is_error"]) for each in sent] == [("image", False), ("text", True)]


@pytest.mark.parametrize(
    ("raw", "stop_reason", "problem"),
    [
        ('{"path": oops}', "tool_use", "not valid JSON"),
        ('["a"]', "tool_use", "must be a JSON object"),
        ('{"n": NaN}', "tool_use", "JSON has no nan"),
        ('{"a":' * 200 + "1" + "}" * 200, "tool_use", "nested"),
        ("[" * 100_000, "tool_use", "nested"),
        ('{"path": "/ho', "max_tokens", "cut off"),
        ("", "max_tokens", "cut off"),
        ('{"path": "/"}', "model_context_window_exceeded", "cut off"),
    ],
    ids=range(8),
)
async def test_a_call_that_cannot_be_read_has_a_problem_and_can_still_be_answered(raw, stop_reason, problem):
    async with serving(Reply(tool_use("look", raw), stop_reason=stop_reason, chunk=9999), "Sorry") as (_, claude):
        reply = await claude.respond(request())
        (call,) = reply.message.calls
        assert problem in call.problem and call.input == {}
        assert (await claude.respond(request([*HELLO, reply.message, answered(reply)]))).message.text == "Sorry"


async def test_images_and_documents_are_sent_in_the_form_that_each_needs():
    notes = Document("\ufeffCafé".encode(), "text/plain", "Notes")
    async with serving("Seen") as (api, claude):
        await claude.respond(request([Message.user(Image(b"\x89PNG", "image/png"), Document(b"%PDF"), notes, "Well?")]))
        with pytest.raises(ModelError, match="not UTF-8"):
            await claude.respond(request([Message.user(Document("Café".encode("cp1252"), "text/plain"))]))
    image, pdf, plain, _ = api.requests[0]["messages"][0]["content"]
    assert [base64.b64decode(each["source"]["data"]) for each in (image, pdf)] == [b"\x89PNG", b"%PDF"]
    assert (plain["source"]["data"], plain["title"]) == ("Café", "Notes")


async def test_unknown_blocks_and_fields_go_back_unchanged():
    blocks = [
        {"type": "hologram", "beams": [1, 2]},
        text("Cited.", citations=[{"type": "char_location", "cited_text": "x"}]),
        {**tool_use("look", a=1), "id": "toolu_1", "caller": {"type": "direct"}},
    ]
    async with serving(Reply(*blocks), "Done") as (api, claude):
        reply = await claude.respond(request())
        await claude.respond(request([*HELLO, reply.message, answered(reply)]))
    assert type(reply.message.content[0]) is Opaque
    assert api.requests[1]["messages"][1]["content"] == blocks


async def think_twice(claude):
    messages = [*HELLO]
    for _ in range(2):
        reply = await claude.respond(request(messages, system="Be brief.", tools=TOOLS))
        messages += [reply.message, answered(reply)]
    return messages


THOUGHTFUL = Reply(
    thinking("First"), {"type": "redacted_thinking"}, "So.", thinking("Then"), tool_use("look", b=1, a=2)
)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (lambda m: {}, 6),
        (lambda m: {"messages": msgspec.json.decode(msgspec.json.encode(m, order="sorted"), type=list[Message])}, 6),
        (lambda m: {"messages": [Message.user("Another start"), *m[1:]]}, 0),
        (lambda m: {"messages": [m[0], *m[3:]]}, 0),
        (lambda m: {"messages": [*m[:3], m[3].with_text("[redacted]"), m[4]]}, 5),
        (lambda m: {"messages": [*m[:2], Message.user(*m[2].content, "Also."), *m[3:]]}, 3),
        (lambda m: {"system": "Be long."}, 0),
        (lambda m: {"tools": TOOLS[:1]}, 0),
    ],
    ids=["same", "stored", "rewritten", "trimmed", "reply edited", "middle edited", "system", "tools"],
)
async def test_thinking_goes_back_exactly_as_far_as_its_conversation_is_unchanged(change, kept):
    async with serving(THOUGHTFUL, THOUGHTFUL, "Done") as (api, claude):
        messages = await think_twice(claude)
        await claude.respond(
            request(**{"messages": messages, "system": "Be brief.", "tools": TOOLS} | change(messages))
        )
    assert sum("thinking" in kind for kind in kinds(api.requests[2])) == kept


async def test_one_models_thinking_is_not_sent_to_another():
    async with serving(THOUGHTFUL, THOUGHTFUL) as (_, claude):
        messages = await think_twice(claude)
    async with serving("Done", model="claude-haiku-5-5") as (api, other):
        await other.respond(request(messages, system="Be brief.", tools=TOOLS))
    assert "thinking" not in kinds(api.requests[0])


async def test_a_reply_that_ends_in_thinking_does_not_spoil_the_next_request():
    async with serving(Reply(thinking("And so"), stop_reason="max_tokens"), "Done") as (api, claude):
        reply = await claude.respond(request())
        await claude.respond(request([*HELLO, reply.message, Message.user("Go on")]))
    assert type(reply.message.content[0]) is Thinking
    assert kinds(api.requests[1]) == ["text", "text"]


def marks(body):
    places = [("system", body.get("system", [])), ("tools", body.get("tools", []))]
    places += [(i, message["content"]) for i, message in enumerate(body["messages"])]
    return {place: block["cache_control"] for place, blocks in places for block in blocks if "cache_control" in block}


@pytest.mark.parametrize(
    ("options", "system", "expected"),
    [
        ({}, "Rules", dict.fromkeys(["system", 6, 8], {"type": "ephemeral"})),  # noqa: RUF024
        ({"cache": "1h"}, " ", dict.fromkeys(["tools", 6, 8], {"type": "ephemeral", "ttl": "1h"})),  # noqa: RUF024
        ({"cache": False}, "Rules", {}),
        ({"cache_control": {"type": "ephemeral"}}, "Rules", {}),
    ],
)
async def test_cache_breakpoints_follow_the_setting_and_the_last_two_prompts(options, system, expected):
    async with serving("Done", **options) as (api, claude):
        await claude.respond(request([*HELLO, Message.assistant("Hi")] * 4 + HELLO, system=system, tools=TOOLS))
    assert marks(api.requests[0]) == expected


async def test_the_users_own_breakpoints_are_the_only_ones():
    marked = Text("A long book", {"cache_control": {"type": "ephemeral"}})
    async with serving("Done") as (api, claude):
        await claude.respond(request([Message.user(*[marked] * 4, "Well?")], system="Rules"))
    assert list(marks(api.requests[0])) == [0]


async def test_options_reach_the_body_the_headers_and_the_query():
    options = {"thinking": {"type": "adaptive"}, "betas": ["a", "b"], "workspace_id": "w", "max_tokens": 99}
    extras = {"extra_body": {"speed": "fast"}, "extra_headers": {"x-team": "red"}, "extra_query": {"q": "1"}}
    async with serving("Done", tool_choice={"type": "any"}, **options, **extras) as (api, claude):
        await claude.respond(request())
    (sent,) = api.received
    assert [sent.body[key] for key in ("thinking", "speed", "max_tokens")] == [{"type": "adaptive"}, "fast", 99]
    assert [sent.headers[key] for key in ("anthropic-beta", "anthropic-workspace-id", "x-team")] == ["a,b", "w", "red"]
    assert "q=1" in sent.path and "tool_choice" not in sent.body


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [SEARCH]}, "allow_server_tools=True"),
        ({"mcp_servers": [{"type": "url"}]}, "allow_server_tools=True"),
        ({"container": "c"}, "allow_server_tools=True"),
        ({"extra_body": {"tools": [SEARCH]}}, "allow_server_tools=True"),
        ({"extra_body": {"mcp_servers": [{"type": "url"}]}}, "allow_server_tools=True"),
        ({"extra_body": {"messages": []}}, "agent.invoke"),
        ({"system": "Rules"}, r"Agent\(system="),
        ({"thinkin": {}}, "Did you mean thinking"),
        ({"tools": [print]}, r"Agent\(tools="),
        ({"model": ""}, "model is an id"),
        ({"base_url": "localhost:8080"}, "starts with http"),
        ({"base_url": "http://127.0.0.1:8080/v1/"}, "stops before /v1"),
        ({"cache": "2h"}, "'1h'"),
        ({"max_retries": -1}, "0 or more"),
        ({"stall_timeout": 0}, "above 0"),
        ({"client": object()}, "AsyncAnthropic"),
    ],
)
def test_a_bad_or_unguardable_option_is_refused_where_it_is_given(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Claude(**options)


async def test_options_cannot_be_changed_after_they_were_checked():
    extra = {"tools": []}
    async with serving("Done", extra_body=extra) as (api, claude):
        extra["tools"].append(SEARCH)
        await claude.respond(request())
    assert "tools" not in api.requests[0]


async def test_server_tools_work_once_allowed_and_are_an_error_otherwise():
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}}
    paused = Reply(search, stop_reason="pause_turn")
    async with serving(paused, "Found", tools=[SEARCH], allow_server_tools=True) as (api, claude):
        reply = await claude.respond(request(tools=TOOLS))
        await claude.respond(request([*HELLO, reply.message], tools=TOOLS))
    assert [tool["name"] for tool in api.requests[1]["tools"]] == ["look", "touch", "web_search"]
    assert api.requests[1]["messages"][1]["content"] == [search]
    async with serving(paused) as (_, claude):
        with pytest.raises(ModelError, match="allow_server_tools"):
            await claude.respond(request())


CLIENTS = {
    "/v1/messages": lambda url: anthropic.AsyncAnthropic(base_url=url, api_key="dummy"),
    "/model/m/invoke-with-response-stream": lambda url: anthropic.AsyncAnthropicBedrock(
        base_url=url, api_key="dummy", aws_region="us-east-1"
    ),
    "/projects/p/locations/r/publishers/anthropic/models/m:streamRawPredict": lambda url: (
        anthropic.AsyncAnthropicVertex(base_url=url, access_token="dummy", project_id="p", region="r")
    ),
}


@pytest.mark.parametrize("path", CLIENTS, ids=["anthropic", "bedrock", "vertex"])
async def test_the_users_client_is_used_without_its_retries_and_left_open(path):
    if path.startswith("/model"):
        pytest.importorskip("botocore")
    with FakeAPI([HttpError(500), Reply("Hi", tool_use("look", a=1))]) as api:
        async with CLIENTS[path](api.url) as client:
            async with open_bus() as bus:
                claude = await bus.spawn(Claude("m", client=client))
                with pytest.raises(anthropic.InternalServerError):
                    await claude.respond(request(tools=TOOLS))
                reply = await claude.respond(request(tools=TOOLS))
            assert not client.is_closed()
    assert (reply.message.text, reply.message.calls[0].input) == ("Hi", {"a": 1})
    assert [each.path for each in api.received] == [path, path]


async def test_one_instance_restarts_reuses_its_connection_and_answers_many_at_once():
    with FakeAPI(lambda body: body["messages"][0]["content"][0]["text"]) as api:
        claude = Claude(base_url=api.url, api_key="dummy")

        async def echo(bus, word):
            assert (await bus.ask(claude, request([Message.user(word)]))).message.text == word

        async with open_bus() as bus:
            await bus.spawn(claude)
            await echo(bus, "one")
            await echo(bus, "two")
        assert api.received[0].port == api.received[1].port
        async with open_bus() as bus, anyio.create_task_group() as nursery:
            await bus.spawn(claude)
            for n in range(10):
                nursery.start_soon(echo, bus, f"word {n}")
    assert len(api.requests) == 12
