"""How `Claude` fails, and what the loop makes of it."""

import gc
import subprocess
import sys
import warnings

import anthropic
import anyio
import pytest

from actors import Agent, Claude, tool
from actors.model import Failure, ModelError
from hookbus import BeforeModelCallEvent, Message, Usage, open_bus
from tests.fake_api import FakeAPI, HttpError, Reply, thinking, tool_use

from .test_claude import request, serving

LONG = "word " * 40
SPENT = Usage(input_tokens=10, output_tokens=24)  # The server has counted the input, and half of LONG is estimated.


async def failure_of(claude, kind):
    with pytest.raises(kind) as caught:
        await claude.respond(request())
    return claude.diagnose(caught.value)


@pytest.mark.parametrize(
    ("fault", "options", "kind", "expected"),
    [
        ("silence", {"stall_timeout": 0.2}, ModelError, Failure("stalled", True)),
        ("stall", {"stall_timeout": 1}, ModelError, Failure("stalled", True, usage=SPENT)),
        ("pings", {"timeout": 1}, ModelError, Failure("timeout", True, usage=SPENT)),
        ("drop", {}, anthropic.APIConnectionError, Failure("connection", True, usage=SPENT)),
        ("error", {}, anthropic.APIStatusError, Failure("overloaded", True, usage=SPENT)),
        ("garbage", {}, ModelError, Failure("bad_reply", True, usage=SPENT)),
        ("early_end", {}, ModelError, Failure("incomplete", True, usage=Usage(10, 50))),
    ],
)
async def test_a_broken_stream_is_a_retryable_error_that_says_what_it_cost(fault, options, kind, expected):
    async with serving(Reply(LONG, fault=fault), **options) as (_, claude):
        assert await failure_of(claude, kind) == expected


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (HttpError(400, "prompt is too long: 210000 tokens > 200000 maximum"), Failure("context_overflow")),
        (HttpError(400, "input length and `max_tokens` exceed context limit"), Failure("context_overflow")),
        (HttpError(413), Failure("context_overflow")),
        (HttpError(400), Failure("invalid_request")),
        (HttpError(401), Failure("authentication")),
        (HttpError(404), Failure("not_found")),
        (HttpError(408), Failure("timeout", True)),
        (HttpError(429, headers={"retry-after": "3600"}), Failure("rate_limited", True, 3600)),
        (HttpError(429, headers={"retry-after-ms": "250"}), Failure("rate_limited", True, 0.25)),
        (HttpError(429, headers={"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), Failure("rate_limited", True, 0)),
        (HttpError(429, headers={"retry-after": "nan"}), Failure("rate_limited", True)),
        (HttpError(429, details={"error_code": "enforced_spend_limit_reached"}), Failure("billing")),
        (HttpError(500), Failure("server_error", True)),
        (HttpError(503, headers={"x-should-retry": "false"}), Failure("server_error")),
        (HttpError(529), Failure("overloaded", True)),
        (Reply(LONG, fault="error", error="invalid_request_error"), Failure("invalid_request", usage=SPENT)),
    ],
)
async def test_a_refusal_keeps_its_type_gets_a_stable_code_and_is_not_retried_by_the_sdk(turn, expected):
    async with serving(turn, "Never reached") as (api, claude):
        assert await failure_of(claude, anthropic.APIStatusError) == expected
    assert len(api.requests) == 1


async def test_a_whole_reply_is_kept_though_the_server_never_ends_the_body():
    async with serving(Reply("Whole", fault="linger")) as (_, claude):
        assert (await claude.respond(request())).message.text == "Whole"


async def test_a_slow_listener_is_not_a_stall():
    async with serving(Reply("Hi"), stall_timeout=1) as (_, claude):
        assert (await claude.respond(request(on_text=lambda text: anyio.sleep(1.2)))).message.text == "Hi"


@pytest.mark.parametrize("how", ["raise", "cancel"])
async def test_leaving_a_stream_half_read_leaks_nothing(how):
    async def leave(text):
        if how == "raise":
            raise KeyError("mine")
        scope.cancel()
        await anyio.lowlevel.checkpoint()

    async with serving(Reply(LONG, fault="stall"), "Next") as (_, claude):
        gc.collect()
        with warnings.catch_warnings(record=True) as leaks:
            warnings.simplefilter("always")
            with anyio.CancelScope() as scope, pytest.raises(KeyError, match="mine"):
                await claude.respond(request(on_text=leave))
            gc.collect()
        assert [str(each.message) for each in leaks] == []
        assert scope.cancelled_caught == (how == "cancel")
        assert (await claude.respond(request())).message.text == "Next"


async def test_a_missing_key_is_one_line(monkeypatch, tmp_path):
    for name in ("HOME", "XDG_CONFIG_HOME"):  # The SDK looks for a profile there.
        monkeypatch.setenv(name, str(tmp_path))
    with FakeAPI() as api:
        async with open_bus() as bus:
            claude = await bus.spawn(Claude(base_url=api.url))
            with pytest.raises(ModelError, match=r"^No API key was found\. Set ANTHROPIC_API_KEY\.$") as caught:
                await claude.respond(request())
    assert claude.diagnose(caught.value) == Failure("authentication")
    assert api.requests == []


@pytest.mark.parametrize("fault", ["drop", "error", "early_end"])
async def test_the_loop_retries_a_broken_stream_and_keeps_nothing_of_it(fault):
    ran = []

    @tool
    def touch() -> None:
        """Touch."""
        ran.append(True)

    with FakeAPI([Reply(tool_use("touch"), LONG, fault=fault), "Whole"]) as api:
        async with Agent(Claude(base_url=api.url, api_key="dummy"), tools=[touch]) as agent:
            result = await agent.invoke("Hello")
            assert list(agent.messages) == [Message.user("Hello"), Message.assistant("Whole")]
    assert (ran, result.usage.input_tokens) == ([], 20)
    assert api.requests[0] == api.requests[1]


async def test_retries_have_one_owner_and_an_end():
    with FakeAPI(lambda body: HttpError(529, headers={"retry-after-ms": "1"})) as api:
        async with Agent(Claude(base_url=api.url, api_key="dummy", max_retries=2)) as agent:
            with pytest.raises(anthropic.OverloadedError):
                await agent.invoke("Hello")
    assert len(api.requests) == 3


async def test_the_api_accepts_a_history_that_was_cut_off_and_then_rewritten():
    @tool
    def touch(path: str) -> str:
        """Touch."""
        return path

    def reword(event: BeforeModelCallEvent) -> None:
        event.messages = [Message.user(f"Prompt {len(event.messages) // 4}"), *event.messages[1:]]

    whole = Reply(thinking("Hm."), tool_use("touch", path="a"))
    cut = Reply(thinking("Hm."), tool_use("touch", '{"path": "b'), stop_reason="max_tokens")
    with FakeAPI([whole, whole, cut, "Done", "Done"]) as api:
        async with Agent(Claude(base_url=api.url, api_key="dummy"), tools=[touch], hooks=[reword]) as agent:
            first = await agent.invoke("Hello")
            assert (await agent.invoke("Again")).text == "Done"
    assert [call.result.text for call in first.tool_calls if call.status == "ok"] == ["a", "a"]
    assert api.refusals == []


def test_importing_actors_does_not_import_the_sdk():
    code = "import sys, actors, actors.cli, actors.files; print('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
