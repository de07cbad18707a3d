"""The body of a request to the Responses API. The server keeps nothing, so each request holds all the items."""

from __future__ import annotations

from hookbus import Block, Message, Opaque, Text, Thinking, ToolResult, ToolSpec, ToolUse

from ...model import ModelRequest
from ..blocks import OPENAI, CallIds, Json, Traced, found_tools, without_nulls
from ..servers import Server
from .shared import add_tools, call_of, function_of, kept, output_format, result_text, tool_name, user_part

# The type of a `Thinking` that the model wrote as a message, on its way to the answer.
COMMENTARY = "commentary"


def with_defaults(options: Json, max_tokens: int | None, server: Server) -> Json:
    """Two options mean the same in Chat Completions and are spelt differently. Either spelling works."""
    include = ["reasoning.encrypted_content"] if server.reasons else None
    options = {"max_output_tokens": max_tokens, "store": False, "include": include, **options}
    if effort := options.pop("reasoning_effort", None):
        options["reasoning"] = {"effort": effort, **(options.get("reasoning") or {})}
    match options.get("tool_choice"):
        case {"function": {"name": name}}:
            options["tool_choice"] = {"type": "function", "name": name}
    return options


def write_request(body: Json, request: ModelRequest, server: Server, origin: str) -> None:
    """Add the request to the body, for the server and model that `origin` stands for."""
    found = found_tools(request) if server.loads_tools else {}
    add_tools(body, [_tool(tool) for tool in request.tools if tool.found_by not in found])
    if named := output_format(request, server):
        body["text"] = {"format": {"type": "json_schema", **named}, **body.get("text", {})}
    if request.system and request.system.strip():
        body["instructions"] = request.system
    ids = CallIds(r".{1,64}")
    items = body["input"] = []
    for message in request.messages:
        if message.role == "assistant":
            items += _reply_items(message, ids, origin)
            continue
        items += [_output(result, ids.of_result(result.call_id)) for result in message.results]
        if loaded := [_tool(tool) for result in message.results for tool in found.get(result.call_id, ())]:
            items.append({"type": "additional_tools", "role": "developer", "tools": loaded})
        if parts := [user_part(block, "responses") for block in message.content if type(block) is not ToolResult]:
            items.append({"role": "user", "content": parts})


def _tool(tool: ToolSpec) -> Json:
    # This API is strict unless told otherwise, and would then have the model fill in every optional parameter.
    return {"type": "function", **function_of(tool), "strict": False}


def _reply_items(message: Message, ids: CallIds, origin: str) -> list[Json]:
    """The API takes reasoning only together with the items that followed it, and their ids only together with it."""
    blocks = [_as_message(block) for block in message.content if _is_sendable(block, message, origin)]
    while blocks and type(blocks[-1]) is Thinking:
        blocks.pop()
    has_reasoning = any(type(block) is Thinking for block in blocks)
    linked = has_reasoning and all(_is_as_written(block, origin) for block in blocks)
    items: list[Json] = []
    for block in blocks:
        match block:
            case Thinking() if linked:
                items.append(Traced(block, without_nulls({**block.data, "status": None})))
            case Opaque():
                items.append(Traced(block, block.data["item"]))
            case Text() if linked:
                content = [{"type": "output_text", "text": block.text, "annotations": []}]
                said = {"type": "message", "role": "assistant", "status": "completed", "content": content}
                items.append({**kept(block, origin), **said})
            case Text():
                items.append({**_without_id(block, origin), "role": "assistant", "content": block.text})
            case ToolUse():
                call = {"call_id": ids.of_call(block.id), **call_of(block, tool_name(block.name))}
                fields = kept(block, origin) if linked else _without_id(block, origin)
                items.append({**fields, "type": "function_call", **call})
    return items


def _as_message(block: Block) -> Block:
    if type(block) is Thinking and block.data.get("type") == COMMENTARY:
        return Text(block.data["thinking"], block.data["extra"])
    return block


def _is_sendable(block: Block, message: Message, origin: str) -> bool:
    if type(block) is Thinking:
        return block.prefix == origin
    if type(block) is not Opaque:
        return True
    if block.data.get("type") != OPENAI or block.data["origin"] != origin:
        return False
    # An item with a `call_id` is half of a pair. If the other half was left to us, it never came.
    call_id = block.data["item"].get("call_id")
    others = [other.data.get("item", {}) for other in message.content if type(other) is Opaque and other is not block]
    return not call_id or any(other.get("call_id") == call_id for other in others)


def _is_as_written(block: Block, origin: str) -> bool:
    if isinstance(block, Thinking):  # With only its id, the server would look for what it has not stored.
        return bool(block.data.get("encrypted_content") or block.data.get("content"))
    return not isinstance(block, Text | ToolUse) or "id" in kept(block, origin)


def _without_id(block: Text | ToolUse, origin: str) -> Json:
    return {key: value for key, value in kept(block, origin).items() if key != "id"}


def _output(result: ToolResult, call_id: str) -> Json:
    text = result_text(result)
    output: str | list[Json] = text
    if files := [user_part(part, "responses") for part in result.content if type(part) is not Text]:
        output = [{"type": "input_text", "text": text}, *files] if text else files
    return {"type": "function_call_output", "call_id": call_id, "output": output}
