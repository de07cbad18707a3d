"""What each API's model sends and reads means the same, through the real SDKs."""

import base64
import json

import msgspec
import pytest

from hookbus import Document, Image, Message, ToolResult, ToolSpec, ToolUse, Usage
from tests.fake_api import HttpError, Reply, thinking, tool_use

from .support import HELLO, PDF, Listener, Service, ask, png


def with_result(*content, is_error=False, call_id="call_1", name="look"):
    result = ToolResult.of(list(content), is_error=is_error, call_id=call_id)
    return [*HELLO, Message.assistant(ToolUse(call_id, name, {})), Message.user(result)]


async def test_the_pieces_of_one_read_are_passed_on_joined_by_their_kind_and_call(kind):
    usage = {"input_tokens": 7, "output_tokens": 40, "cache_read_input_tokens": 900}
    script = Reply(
        thinking("Let me see."), "Grüße 👋", tool_use("look", at="a"), tool_use("touch", n=2), usage=usage, chunk=4
    )
    with Service(kind, [script]) as service:
        reply = await service.model().respond((heard := Listener()).request)
    assert (heard.thinking, heard.text) == (["Let me see."], ["Grüße 👋"])
    look, touch = reply.message.calls
    assert heard.inputs == [(look.id, "look", '{"at": "a"}'), (touch.id, "touch", '{"n": 2}')]
    assert (look.input, touch.input, reply.stop_reason) == ({"at": "a"}, {"n": 2}, "tool_use")
    assert reply.usage == heard.usages[-1] == Usage(7, 40, 900)
    assert reply.served_by is None


async def test_a_reply_names_the_model_that_answered_in_place_of_the_one_asked(kind):
    with Service(kind, [Reply("Hi", model="another")]) as service:
        assert (await ask(service.model())).served_by == "another"


@pytest.mark.parametrize("reason", ["max_tokens", "refusal"])
async def test_a_reply_that_ends_early_says_why(kind, reason):
    with Service(kind, [Reply("Well,", stop_reason=reason)]) as service:
        reply = await ask(service.model())
    assert (reply.message.text, reply.stop_reason) == ("Well,", reason)


async def test_files_go_in_prompts_and_in_results_failed_or_not(kind):
    files = Image(png(), "image/jpeg"), Document(PDF), Document("\ufeffCafé".encode(), "text/plain")
    with Service(kind, ["Seen."] * 3) as service:
        model = service.model()
        for messages in [Message.user(*files)], with_result(*files), with_result("No.", *files, is_error=True):
            await ask(model, messages)
            for expected in base64.b64encode(png()).decode(), base64.b64encode(PDF).decode(), "image/png", "Café":
                assert expected in service.sent()
    assert "Error" in service.sent()


@pytest.mark.parametrize(
    ("file", "why"),
    [
        (Image(png(), "image/png"), None),
        (Document(PDF), None),
        (Image(b"<html>Not Found</html>", "image/png"), "not a PNG"),
        (Image(png() + bytes(21 * 2**20), "image/png"), "Make it smaller"),
        (Document(b"<html>Sign in</html>"), "not a PDF"),
        (Document(b"a,b", "text/csv"), "text/plain"),
        (Document("é".encode("latin-1"), "text/plain"), "UTF-8"),
    ],
    ids=range(7),
)
def test_a_file_that_the_api_would_refuse_is_known_beforehand(kind, file, why):
    with Service(kind) as service:
        refusal = service.model().refuses(file)
    assert refusal is None if why is None else why in refusal


@pytest.mark.parametrize(
    "bad",
    [Image(png()[:-12], "image/png"), Document(PDF[:-5]), Document(b"\xe9", "text/plain")],
    ids=["unnamed", "named", "never sent"],
)
async def test_a_failure_holds_the_refused_file_and_no_other(kind, bad):
    earlier = [Message.user(Image(png(), "image/png"), Document(PDF)), Message.assistant("Nice.")]
    with Service(kind, may_refuse=True) as service:
        model = service.model()
        for messages in [Message.user("And this?", bad)], with_result("Here.", bad):
            with pytest.raises(Exception) as caught:
                await ask(model, earlier + messages)
            failure = model.diagnose(caught.value)
            assert (failure.code, failure.refused) == ("invalid_request", (bad,))


@pytest.mark.parametrize(("index", "blamed"), [(0, [0]), (1, []), (2, [1]), (7, [1])])
async def test_a_refusal_that_names_a_message_blames_its_file_and_a_gateways_count_the_latest(kind, index, blamed):
    images = Image(png(1), "image/png"), Image(png(2), "image/png")
    with Service(kind, [HttpError(400, f"messages.{index}: the image cannot be decoded.")]) as service:
        model = service.model()
        with pytest.raises(service.sdk.BadRequestError) as caught:
            await ask(model, [Message.user(images[0]), Message.assistant("Nice."), Message.user(images[1])])
    assert list(model.diagnose(caught.value).refused) == [images[place] for place in blamed]


@pytest.mark.parametrize(
    "complaint", ["Invalid schema for function 'image'.", "messages.0: roles must alternate", "Bad temperature."]
)
async def test_a_refusal_of_something_else_blames_no_file(kind, complaint):
    with Service(kind, [HttpError(400, complaint)]) as service:
        model = service.model()
        with pytest.raises(service.sdk.BadRequestError) as caught:
            await ask(model, [Message.user(Image(png(), "image/png"), Document(PDF))])
    assert model.diagnose(caught.value).refused == ()


@pytest.mark.parametrize(
    ("call_id", "name"), [("functions.look:0", "look"), ("x" * 99, "look"), ("a", ""), ("a", "é é")]
)
async def test_a_call_that_another_model_wrote_is_sent_in_a_form_that_this_api_takes(kind, call_id, name):
    with Service(kind, ["Done"]) as service:
        await ask(service.model(), with_result("found", Document(b"it", "text/plain"), call_id=call_id, name=name) * 2)
    assert service.sent().count("found") == 2


async def test_a_tool_whose_name_or_schema_an_api_refuses_is_offered_all_the_same(kind):
    either = [{"properties": {"id": {"type": "integer"}}, "required": ["id"]}, {"required": ["$email"]}]
    schema = {"type": "object", "properties": {"$email": {}, "tags": {"type": "array"}}, "anyOf": either}
    long_name = "find_" * 20

    def call_it(body):
        offered = body["tools"][0].get("function", body["tools"][0])
        assert json.dumps(schema, separators=(",", ":")) in offered["description"]
        assert list(offered.get("parameters", offered.get("input_schema"))["properties"]) == ["id", "tags"]
        return Reply(tool_use(offered["name"], id=1))

    with Service(kind, call_it) as service:
        reply = await ask(service.model(), tools=[ToolSpec(long_name, "Find.", schema), ToolSpec("bare")])
    assert reply.message.calls[0].name == long_name


class Step(msgspec.Struct):
    minutes: int = 5


class Plan(msgspec.Struct):
    steps: list[Step]
    note: str | None = None


def format_of(body):
    output = body.get("output_config") or body.get("text") or {}
    return output.get("format") or body.get("response_format", {}).get("json_schema")


async def test_the_api_enforces_an_outputs_schema(kind):
    with Service(kind, ["{}"]) as service:
        await ask(service.model(), output_schema=msgspec.json.schema(Plan))
    schema = format_of(service.api.requests[0])["schema"]
    assert list(schema["properties"]) == ["steps", "note"]
    assert schema["$defs"]["Step"]["properties"] == {"minutes": {"type": "integer"}}


@pytest.mark.parametrize("output", [dict[str, int], dict, list, tuple[int, str]], ids=str)
async def test_a_schema_is_not_enforced_in_a_form_that_would_forbid_good_replies(kind, output):
    with Service(kind, ["{}"]) as service:
        await ask(service.model(), output_schema=msgspec.json.schema(msgspec.defstruct("Out", [("value", output)])))
    assert format_of(service.api.requests[0]) is None


async def test_a_server_that_refuses_a_schema_is_asked_without_it_from_then_on(kind):
    with Service(kind, lambda body: HttpError(400, "Not available.") if format_of(body) else "{}") as service:
        model = service.model(max_retries=0)
        for _ in range(2):
            assert (await ask(model, output_schema=msgspec.json.schema(Plan))).message.text == "{}"
    assert [bool(format_of(body)) for body in service.api.requests] == [True, False, False]
