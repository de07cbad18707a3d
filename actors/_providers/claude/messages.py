"""Our messages as the Messages API's JSON. What the API would refuse is mended here, and the history stays as it is."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from hookbus import Block, Document, Image, Message, Opaque, Text, Thinking, ToolResult, ToolSpec, ToolUse

from ..attachments import as_base64, media_type, plain_text
from ..blocks import CHAT_PARTS, OPENAI, RESPONSES_PARTS, CallIds, Json, Traced, from_a_result, image_link, left_out

SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
# The type of the `Opaque` in which a reply keeps its code's container. It goes back beside the messages, not in them.
CONTAINER = "container"
_LONGEST_NAME = 200
# Sorted, because a store need not keep the order of keys.
_canonical = msgspec.json.Encoder(order="sorted").encode


class Prefix:
    """A digest of all that has been sent so far. It hashes only when asked, so a run with no thinking pays nothing."""

    def __init__(self, *setting: object) -> None:
        self._hash = hashlib.sha256()
        self._pending: list[object] = [setting]

    def add(self, role: str, block: Json | None) -> None:
        self._pending.append((role, block))

    def digest(self) -> str:
        for item in self._pending:
            self._hash.update(_canonical(item))
        self._pending.clear()
        return self._hash.hexdigest()[:32]


def encode_messages(
    messages: Sequence[Message],
    prefix: Prefix | None,
    *,
    resumable: bool = True,
    found: Mapping[str, list[ToolSpec]] = {},
) -> list[Json]:
    """Encode a conversation, and add what is sent to `prefix`.

    Args:
        messages: The conversation.
        prefix: Thinking that does not match it is left out. With None, all of Claude's signed thinking is kept.
        resumable: Whether the server can still finish a call of its own that the last turn left open.
        found: The deferred tools, by the call whose result loads them.
    """
    ids = CallIds(r"[a-zA-Z0-9_-]+")
    unpaired = _unpaired_server_calls(messages, resumable)
    encoded = []
    for message in messages:
        content: list[Json] = []
        displaced: list[Json] = []
        for block in _sendable(message, unpaired):
            if type(block) is Thinking and not _is_valid(block, prefix):
                continue
            fields = encode_block(block)
            if type(block) is ToolUse:
                _mend_call(fields, ids, unpaired)
            elif type(block) is ToolResult:
                fields["tool_use_id"] = ids.of_result(block.call_id)
                if block.call_id in found:  # The API takes nothing else in a result that has references.
                    displaced += [{"type": "text", "text": from_a_result(block.call_id)}, *fields["content"]]
                    fields["content"] = [{"type": "tool_reference", "tool_name": t.name} for t in found[block.call_id]]
            content.append(fields)
            if prefix:
                prefix.add(message.role, fields)
        if content:
            encoded.append({"role": message.role, "content": content + displaced})
    return encoded


def is_prompt(message: Message) -> bool:
    """Whether this message begins a new turn. One that holds only results continues the model's."""
    return message.role == "user" and any(type(block) is not ToolResult for block in message.content)


def _unpaired_server_calls(messages: Iterable[Message], resumable: bool) -> set[str]:
    """The ids of server tools' calls whose turn ended with no result, and of results whose call was trimmed away."""
    unpaired: set[str] = set()
    waiting: set[str] = set()
    for message in messages:
        if waiting and is_prompt(message):
            unpaired |= waiting
            waiting = set()
        for block in message.content:
            if type(block) is not Opaque or not (call_id := server_call_id(block.data)):
                continue
            if block.data.get("type") in SERVER_CALLS:
                waiting.add(call_id)
            elif call_id in waiting:
                waiting.remove(call_id)
            else:
                unpaired.add(call_id)
    return unpaired if resumable else unpaired | waiting


def server_call_id(fields: Mapping[str, Any]) -> str | None:
    """The id that a server tool's call and its result share."""
    return fields.get("id" if fields.get("type") in SERVER_CALLS else "tool_use_id")


def _sendable(message: Message, unpaired: set[str]) -> list[Block]:
    blocks = [block for block in message.content if type(block) is not Opaque or _is_sendable(block, unpaired)]
    while blocks and type(blocks[-1]) is Thinking:  # A reply that was cut off, or whose text a hook removed.
        blocks.pop()
    return blocks


def _is_sendable(block: Opaque, unpaired: set[str]) -> bool:
    return block.data.get("type") not in (OPENAI, CONTAINER) and server_call_id(block.data) not in unpaired


def _is_valid(thinking: Thinking, prefix: Prefix | None) -> bool:
    if prefix:
        return thinking.prefix == prefix.digest()
    return thinking.data.get("type") == "redacted_thinking" or bool(thinking.data.get("signature"))


def _mend_call(fields: Json, ids: CallIds, unpaired: set[str]) -> None:
    fields["id"] = ids.of_call(fields["id"])
    fields["name"] = fields["name"][:_LONGEST_NAME] or "unnamed"
    if unpaired and (fields.get("caller") or {}).get("tool_id") in unpaired:
        del fields["caller"]  # The code that made this call is left out, so it reads as the model's own.


def encode_block(block: Block) -> Json:
    match block:
        case Text():
            return {**_own(block.extra), "type": "text", "text": block.text}
        case ToolUse():
            return {**_own(block.extra), "type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        case ToolResult():
            return _result(block)
        case Image():
            return Traced(block, {"type": "image", "source": _source(block)})
        case Document():
            title = {"title": block.title} if block.title else {}
            return Traced(block, {"type": "document", "source": _source(block), **title})
        case Opaque() if block.data.get("type") in (*CHAT_PARTS, *RESPONSES_PARTS):
            if url := image_link(block):
                return Traced(block, {"type": "image", "source": {"type": "url", "url": url}})
            return {"type": "text", "text": left_out(block)}
        case Thinking() | Opaque():
            return Traced(block, block.data)


def _own(extra: Mapping[str, Any] | None) -> Json:
    return {key: value for key, value in extra.items() if key != OPENAI} if extra else {}


def _result(result: ToolResult) -> Json:
    content = [encode_block(part) for part in result.content]
    is_error = result.is_error
    if is_error and any(type(part) is not Text for part in result.content):
        # The API takes only text beside `is_error`, and a screenshot of what went wrong is worth more than the flag.
        content.insert(0, {"type": "text", "text": "Error:"})
        is_error = False
    return {"type": "tool_result", "tool_use_id": result.call_id, "content": content, "is_error": is_error}


def _source(block: Image | Document) -> Json:
    if isinstance(block, Document) and block.media_type == "text/plain":
        return {"type": "text", "media_type": "text/plain", "data": plain_text(block)}
    return {"type": "base64", "media_type": media_type(block), "data": as_base64(block)}
