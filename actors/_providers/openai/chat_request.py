"""The body of a request to Chat Completions."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from hookbus import Message, Text, Thinking, ToolResult, ToolUse

from ...model import ModelRequest
from ..blocks import CallIds, Json, from_a_result
from ..servers import Server
from .shared import add_tools, call_of, function_of, kept, output_format, result_text, tool_name, user_part

# The type of a `Thinking` from this API. Its `field` says under which key the server wants the text back.
REASONING = "chat_reasoning"
# What Google documents for a call that Gemini did not write.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_BETWEEN = {
    ("user", "user"): [{"role": "assistant", "content": "Noted."}],
    ("tool", "user"): [{"role": "assistant", "content": "Noted."}],
    ("assistant", "assistant"): [{"role": "user", "content": "Go on."}],
}


def with_defaults(options: Json, max_tokens: int | None, server: Server) -> Json:
    defaults: Json = {server.bound: max_tokens, "store": False, "stream_options": {}}
    options = {name: value for name, value in defaults.items() if name not in server.omits} | options
    if options.get("stream_options") is not None:
        options["stream_options"] = {"include_usage": True, **options["stream_options"]}
    return options


def write_request(body: Json, request: ModelRequest, server: Server, origin: str) -> None:
    """Add the request to the body, for the server and model that `origin` stands for."""
    add_tools(body, [{"type": "function", "function": function_of(tool)} for tool in request.tools])
    if named := output_format(request, server):
        body.setdefault("response_format", {"type": "json_schema", "json_schema": named})
    ids = CallIds(server.call_id)
    encoded: list[Json] = []
    for message in request.messages:
        if message.role == "assistant":
            encoded += _reply(message, ids, server, origin)
        else:
            encoded += [tool_message(result, ids.of_result(result.call_id)) for result in message.results]
            encoded += user_messages(message)
    system = [{"role": "system", "content": request.system}] if (request.system or "").strip() else []
    body["messages"] = [*system, *(_alternating(encoded) if server.alternates else encoded)]


def _alternating(messages: list[Json]) -> Iterator[Json]:
    """Put a few words between two messages whose roles may not follow each other. The reply counts as the last."""
    for message, following in pairwise([*messages, {"role": "assistant"}]):
        yield message
        yield from _BETWEEN.get((message["role"], following["role"]), ())


def _reply(message: Message, ids: CallIds, server: Server, origin: str) -> list[Json]:
    """The model's own reasoning goes back, and its calls' signatures with it. If that was refused, neither does."""
    calls = [tool_call(call, ids.of_call(call.id), tool_name(call.name)) for call in message.calls]
    reasoning: Json = {}
    for block in message.content:
        if type(block) is Thinking and block.prefix == origin and block.data.get("type") == REASONING:
            if block.data.get("details"):
                reasoning = {"reasoning_details": block.data["details"]}
            elif block.data.get("field"):
                reasoning = {block.data["field"]: block.data["thinking"]}
            calls = [kept(call, origin) | sent for call, sent in zip(message.calls, calls, strict=True)]
    if calls and server.wants_reasoning and not reasoning:
        reasoning = {"reasoning_content": " "}
    if calls and server.wants_signature:
        calls[0].setdefault("extra_content", _UNSIGNED)
    return [each | reasoning for each in assistant_messages(message, calls)]


def tool_call(call: ToolUse, call_id: str, name: str) -> Json:
    return {"id": call_id, "type": "function", "function": call_of(call, name)}


def assistant_messages(message: Message, calls: list[Json]) -> list[Json]:
    """One message, or none if it would say nothing."""
    if calls:
        return [{"role": "assistant", "content": message.text or None, "tool_calls": calls}]
    return [{"role": "assistant", "content": message.text}] if message.text else []


def tool_message(result: ToolResult, call_id: str) -> Json:
    lines = [result_text(result)]
    if any(type(part) is not Text for part in result.content):
        lines.append("[The files of this result are in the next user message.]")
    return {"role": "tool", "tool_call_id": call_id, "content": "\n".join(filter(None, lines))}


def user_messages(message: Message) -> list[Json]:
    """What is left of a message beside its results' text: one message, or none. A tool message holds no file."""
    parts = []
    for block in message.content:
        if type(block) is not ToolResult:
            parts.append(user_part(block, "chat"))
        elif files := [user_part(part, "chat") for part in block.content if type(part) is not Text]:
            parts += [{"type": "text", "text": from_a_result(block.call_id)}, *files]
    if len(parts) == 1 and parts[0]["type"] == "text":  # The form that every server takes.
        return [{"role": "user", "content": parts[0]["text"]}]
    return [{"role": "user", "content": parts}] if parts else []
