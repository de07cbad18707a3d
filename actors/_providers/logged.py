"""A logged message of any of the three APIs as one of ours. A wrong shape raises whatever Python raises for it."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from hookbus import Block, Document, Image, Message, Opaque, Text, Thinking, ToolResult, ToolUse

from .blocks import OPENAI, Json, as_written, image_link, read_call
from .openai.chat_request import REASONING

# The Responses API's items for what the server did or noted itself. They are kept as they are.
_SERVERS_ITEM = re.compile(
    r".*_call|(mcp|compaction|program|tool_search).*|item_reference|configuration_update|reasoning_deadline|.*_reminder"
)
_NOT_INPUT = ("type", "id", "call_id", "name", "status", "caller", "namespace", "async", "execution")


def read_message(logged: object, made_up_id: str) -> Message | None:
    """Return None for a system message. `made_up_id` is for a call that has no id."""
    fields = as_dict(logged)
    match fields:
        case {"role": "system" | "developer"}:
            return None
        case {"role": "user"}:
            return Message.user(*_blocks(fields["content"]))
        case {"role": "assistant", "phase": "commentary"}:  # It is no part of the answer.
            text = Message.assistant(*_blocks(fields["content"])).text
            return Message.assistant(Thinking({"type": "thinking", "thinking": text}))
        case {"role": "assistant"}:
            said = _blocks(fields.get("content")) + _blocks(fields.get("refusal"))
            return Message.assistant(*_reasoning(fields), *said, *_calls(fields, made_up_id))
        case {"role": "tool" | "function"}:
            return Message.user(_result(fields.get("content"), fields.get("tool_call_id")))
        case {"role": role}:
            raise ValueError(f"its role is {role!r}, not user, assistant, tool, system or developer")
        # The Responses API has items with no role.
        case {"type": "function_call"}:
            return Message.assistant(_call(fields.get("call_id") or made_up_id, fields))
        case {"type": str(kind), "call_id": str(call_id)} if kind.endswith("_call"):
            input = {key: value for key, value in fields.items() if key not in _NOT_INPUT}
            return Message.assistant(ToolUse(call_id, fields.get("name") or kind.removesuffix("_call"), input))
        case {"type": "tool_search_output", "call_id": str(call_id)}:
            return Message.user(_result(json.dumps(fields["tools"]), call_id))
        case {"type": str(kind)} if kind.endswith("_call_output"):
            answered = fields.get("call_id") or fields.get("id")
            return Message.user(_result(fields.get("output"), answered, fields.get("status") == "failed"))
        case {"type": "reasoning"}:
            return Message.assistant(Thinking(fields))
        case {"type": str(kind)} if _SERVERS_ITEM.fullmatch(kind):
            return Message.assistant(Opaque({"type": OPENAI, "origin": "", "item": fields}))
    raise ValueError("it has no role, and is no item of the Responses API")


def as_dict(logged: Any) -> Json:
    if hasattr(logged, "model_dump"):  # Programs append the SDKs' own objects to their lists of messages.
        logged = logged.model_dump(mode="json", by_alias=True, exclude_none=True)
    if not isinstance(logged, Mapping):
        raise ValueError(f"a {type(logged).__name__} stands where a JSON object belongs")
    return dict(logged)


def _reasoning(fields: Json) -> list[Block]:
    for field in ("reasoning_content", "reasoning"):
        if fields.get(field):
            return [Thinking({"type": REASONING, "thinking": fields[field], "field": field})]
    return []


def _calls(fields: Json, made_up_id: str) -> list[Block]:
    calls = [as_dict(call) for call in fields.get("tool_calls") or ()]
    if (older := fields.get("function_call")) and older.get("name"):
        calls.append({"function": older})
    return [
        _call(call.get("id") or f"{made_up_id}_{n}", call.get("custom") or call["function"])
        for n, call in enumerate(calls)
    ]


def _call(call_id: object, function: Json) -> ToolUse:
    if not isinstance(function["name"], str):
        raise ValueError("the name of a call in it is not a text")
    # A custom tool's input is free text.
    arguments = {"input": function["input"]} if "input" in function else function.get("arguments")
    return read_call(str(call_id), function["name"], as_written(arguments))


def _result(content: object, call_id: object, is_error: bool = False) -> ToolResult:
    if isinstance(content, Mapping) and "image_url" in content:  # A screenshot.
        content = [content]
    if not _is_content(content):  # Some frameworks log the value that the tool returned.
        content = json.dumps(content, ensure_ascii=False)
    parts: list[Any] = []
    for block in _blocks(content):
        if isinstance(block, Opaque):  # A result holds only text and files.
            block = Text(image_link(block) or json.dumps(block.data, ensure_ascii=False))
        parts.append(block)
    return ToolResult(tuple(parts), is_error, str(call_id or ""))


def _is_content(content: object) -> bool:
    if isinstance(content, list):
        return all(hasattr(part, "type") or (isinstance(part, Mapping) and "type" in part) for part in content)
    return content is None or isinstance(content, str)


def _blocks(content: Any) -> list[Block]:
    if content is None:
        return []
    if isinstance(content, str):
        return [Text(content)]
    if not isinstance(content, list | tuple):
        raise ValueError(f"its content is a {type(content).__name__}, not a text or a list")
    return [Text(part) if isinstance(part, str) else _block(as_dict(part)) for part in content]


def _block(part: Json) -> Block:
    match part:
        case {"type": "text"}:
            return Text(part["text"], _some(part, "citations"))
        case {"type": "input_text" | "output_text"}:
            return Text(part["text"])
        case {"type": "refusal"}:
            return Text(part["refusal"])
        case {"type": "tool_use"}:
            return ToolUse(str(part["id"]), part["name"], part["input"], _some(part, "caller", "toolset_name"))
        case {"type": "tool_result"}:
            return _result(part.get("content"), part["tool_use_id"], bool(part.get("is_error")))
        case {"type": "thinking" | "redacted_thinking"}:
            return Thinking(part)
        case {"type": str()}:
            return _attachment(part) or Opaque(part)
    raise ValueError("a part of its content has no type")


def _attachment(part: Json) -> Image | Document | None:
    """A file whose bytes are in the log. One that is given by an address or an id is not fetched."""
    match part:
        case {"type": "image", "source": {"type": "base64", "data": data, "media_type": kind}}:
            return Image(base64.b64decode(data), kind)
        case {"type": "document", "source": {"type": "base64", "data": data, "media_type": kind}}:
            return Document(base64.b64decode(data), kind, part.get("title"))
        case {"type": "document", "source": {"type": "text", "data": data}}:
            return Document(data.encode(errors="replace"), "text/plain", part.get("title"))
        case {"image_url": {"url": str(url)} | str(url)} if url.startswith("data:"):
            return Image(*_from_data_url(url))
        case {"file": {"file_data": str(url)}} | {"file_data": str(url)} if url.startswith("data:"):
            return Document(*_from_data_url(url), part.get("file", part).get("filename"))
    return None


def _from_data_url(url: str) -> tuple[bytes, str]:
    head, _, data = url.removeprefix("data:").partition(",")
    if not head.endswith(";base64"):
        raise ValueError("a data: URL in it is not in base64")
    return base64.b64decode(data), head.partition(";")[0]


def _some(part: Json, *keys: str) -> Json | None:
    return {key: part[key] for key in keys if part.get(key)} or None
