"""Conversations to and from the APIs' JSON."""

import base64
import re
from typing import get_args, get_type_hints

import pytest
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseInputItemParam

from actors.transcripts import read, to_anthropic, to_openai
from hookbus import Document, Image, Message, ToolResult, ToolUse
from tests.api_rules import check_history
from tests.openai_rules import check_chat

from .support import PDF, png


def calling(*calls):
    listed = [{"id": id, "type": "function", "function": {"name": "look", "arguments": text}} for id, text in calls]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "name": "look", "content": content}


LOG = [
    {"role": "user", "content": "Où?"},
    calling(("a", '{"at":"é"}'), ("b", "{}")),
    result("a", "Here."),
    result("b", ""),
    calling(("a", '{"at":2}')),
    result("a", "Error: gone"),
    {"role": "assistant", "content": "There."},
]


def test_openais_form_comes_back_as_it_was_but_for_the_system_message():
    messages = read([{"role": "system", "content": "Be brief."}, *LOG])
    assert [len(message.content) for message in messages] == [1, 2, 2, 1, 1, 1]
    assert to_openai(messages) == LOG


def test_a_log_with_a_repeated_call_id_is_written_as_the_messages_api_takes_it():
    written = to_anthropic(read(LOG))
    check_history(written, paused=True)
    assert [message.text for message in read(written)] == ["Où?", "", "", "", "", "There."]


def test_files_and_errors_pass_through_both_forms():
    image, document = Image(png(), "image/png"), Document(PDF, title="a.pdf")
    failed = ToolResult.of("No.", is_error=True, call_id="a")
    messages = [
        Message.user("See.", image, document),
        Message.assistant(ToolUse("a", "look", {})),
        Message.user(failed),
    ]
    assert read(to_anthropic(messages)) == messages
    check_chat({"messages": (written := to_openai(messages))})
    assert (read(written)[:2], written[2]["content"]) == (messages[:2], "Error: No.")


def test_the_responses_apis_items_and_the_sdks_objects_are_read():
    picture = {"type": "input_image", "image_url": f"data:image/png;base64,{base64.b64encode(png()).decode()}"}
    logged = [
        {"role": "user", "content": [picture]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
        {"type": "function_call", "call_id": "a", "name": "look", "arguments": '{"at": 1}'},
        {"type": "function_call_output", "call_id": "a", "output": "Here."},
        ChatCompletionMessage(role="assistant", content="There."),
    ]
    assert read(logged) == [
        Message.user(Image(png(), "image/png")),
        Message.assistant("Looking.", ToolUse("a", "look", {"at": 1})),
        Message.user(ToolResult.of("Here.", call_id="a")),
        Message.assistant("There."),
    ]


@pytest.mark.parametrize(
    ("item", "output", "name", "input"),
    [
        ({"type": "custom_tool_call", "name": "patch", "input": "-a"}, {"output": "Done."}, "patch", {"input": "-a"}),
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, {"output": "Done."}, "shell", None),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, {"output": "Done."}, "apply_patch", None),
        (
            {"type": "local_shell_call", "action": {}},
            {"call_id": None, "id": "a", "output": "Done."},
            "local_shell",
            None,
        ),
    ],
)
def test_a_call_of_any_tool_that_the_client_ran_is_a_call_with_its_result(item, output, name, input):
    logged = [{**item, "call_id": "a"}, {"type": f"{item['type']}_output", "call_id": "a", **output}]
    input = input or {key: value for key, value in item.items() if key != "type"}
    assert read(logged) == [
        Message.assistant(ToolUse("a", name, input)),
        Message.user(ToolResult.of("Done.", call_id="a")),
    ]


def test_every_type_of_item_that_the_sdk_knows_is_read():
    for item in get_args(ResponseInputItemParam):
        hints = get_type_hints(item)
        kind = re.search(r"'(\w+)'", str(hints["type"]))[1]
        fields = dict.fromkeys(hints.keys() & {"call_id", "name", "arguments", "output", "tools"}, "{}")
        if "role" not in hints:
            assert len(read([{"type": kind, **fields}])) == 1, kind


def test_logged_commentary_is_no_part_of_the_answer():
    phases = {"commentary": "Let me see.", "final_answer": "Yes."}
    (reply,) = read({"role": "assistant", "phase": phase, "content": text} for phase, text in phases.items())
    assert (reply.text, reply.content[0].data["thinking"]) == ("Yes.", "Let me see.")


def test_reasoning_is_written_only_for_its_own_provider():
    signed = {"type": "thinking", "thinking": "Private.", "signature": "s"}
    claudes = read([LOG[0], {"role": "assistant", "content": [signed, {"type": "text", "text": "Hi"}]}])
    theirs = read([LOG[0], {"role": "assistant", "content": "Hi", "reasoning_content": "Private."}])
    assert signed in to_anthropic(claudes)[1]["content"]
    assert "Private." not in str([to_openai(claudes), to_anthropic(theirs)])


@pytest.mark.parametrize(
    ("logged", "why"),
    [
        ({"role": "robot"}, "role is 'robot'"),
        ({"role": "user"}, "lacks 'content'"),
        ("Hi", "a str stands"),
        ({"type": "human"}, "no role"),
    ],
)
def test_a_message_that_cannot_be_read_is_named(logged, why):
    with pytest.raises(ValueError, match=rf"messages\[1\] cannot be read: .*{why}"):
        read([LOG[0], logged])
