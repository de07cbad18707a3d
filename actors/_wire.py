"""Our messages as the Messages API's JSON, and its stream of events as our reply. Nothing here does I/O."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import msgspec

from hookbus import Block, Document, Image, Message, Opaque, Text, Thinking, ToolResult, ToolUse, Usage

from .model import ModelError, ModelReply

Json: TypeAlias = dict[str, Any]

# Each kind of delta that adds to a string has that string under one key.
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_OUT_OF_ROOM = ("max_tokens", "model_context_window_exceeded")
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


def encode_messages(messages: Iterable[Message], prefix: Prefix) -> list[Json]:
    """Leave out the thinking that the API would refuse, and add what is left to `prefix`."""
    encoded = []
    for message in messages:
        blocks = list(message.content)
        while blocks and type(blocks[-1]) is Thinking:  # A reply that was cut off, or whose text a hook removed.
            blocks.pop()
        content = []
        for block in blocks:
            if type(block) is not Thinking or block.prefix == prefix.digest():
                content.append(_encode(block))
                prefix.add(message.role, content[-1])
        if content:
            encoded.append({"role": message.role, "content": content})
    return encoded


def _encode(block: Block) -> Json:
    match block:
        case Text():
            return {**(block.extra or {}), "type": "text", "text": block.text}
        case ToolUse():
            return {**(block.extra or {}), "type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        case ToolResult():
            content = [_encode(part) for part in block.content]
            return {"type": "tool_result", "tool_use_id": block.call_id, "content": content, "is_error": block.is_error}
        case Image():
            return {"type": "image", "source": _source(block)}
        case Document():
            return {"type": "document", "source": _source(block), **({"title": block.title} if block.title else {})}
        case Thinking() | Opaque():
            return dict(block.data)


def _source(block: Image | Document) -> Json:
    if block.media_type != "text/plain":
        return {"type": "base64", "media_type": block.media_type, "data": base64.b64encode(block.data).decode()}
    try:
        return {"type": "text", "media_type": "text/plain", "data": block.data.decode("utf-8-sig")}
    except UnicodeDecodeError:
        raise ModelError("A text/plain Document is not UTF-8. Save it as UTF-8.", code="invalid_request") from None


def mark_for_cache(body: Json, control: Mapping[str, str]) -> None:
    """Set three of the API's four breakpoints, unless the caller has set any.

    One follows the tools and the system prompt, and one the last message. The API looks back only some twenty blocks
    for an earlier entry, so the third is where the previous request ended: a large batch of calls still finds it.
    """
    tools = body.get("tools", [])
    lists = [tools, *[message["content"] for message in body["messages"]]]
    if "cache_control" in body or any("cache_control" in block for blocks in lists for block in blocks):
        return
    prompts = [message["content"] for message in body["messages"] if message["role"] == "user"]
    for blocks in filter(None, [body.get("system", tools), *prompts[-2:]]):
        # A copy, since the prefix may still have to hash the block as it was.
        blocks[-1] = {**blocks[-1], "cache_control": control}


class _Draft:
    """A block that is still arriving."""

    def __init__(self, fields: Json) -> None:
        self.fields = {key: value for key, value in fields.items() if value is not None}
        self.kind: str = fields["type"]
        self.pieces: list[str] = []
        self.closed = False

    def add(self, delta: Json) -> None:
        kind = delta["type"]
        if kind in _PIECES:
            self.pieces.append(delta[_PIECES[kind]])
        elif kind == "citations_delta":
            self.fields.setdefault("citations", []).append(delta["citation"])
        elif self.kind not in ("text", "tool_use"):  # A signature, a compaction, or a kind that is yet to come.
            self.fields.update({key: value for key, value in delta.items() if key != "type"})

    def finish(self, prefix: Prefix, *, cut_off: bool) -> Block | None:
        fields, streamed = self.fields, "".join(self.pieces)
        if self.kind == "text":
            return Text(fields["text"] + streamed, self._others("text"))
        if self.kind == "thinking":
            # With no signature the API would not take it back, and no digest is empty.
            signed = prefix.digest() if fields.get("signature") else ""
            return Thinking({**fields, "thinking": fields["thinking"] + streamed}, signed)
        if self.kind == "redacted_thinking":
            return Thinking(fields, prefix.digest())
        if "input" not in fields and self.kind != "tool_use":
            return Opaque(fields)
        input, problem = self._input(streamed, cut_off)
        if self.kind == "tool_use":
            return ToolUse(fields["id"], fields["name"], input, self._others("id", "name", "input"), problem)
        return None if problem else Opaque({**fields, "input": input})

    def _input(self, streamed: str, cut_off: bool) -> tuple[Any, str | None]:
        if cut_off or not self.closed:
            return {}, "The call was cut off before its end. Send it again, with a shorter input."
        try:
            return json.loads(streamed) if streamed.strip() else self.fields.get("input", {}), None
        except ValueError as error:
            return {}, f"The input is not valid JSON: {error}."
        except RecursionError:
            return {}, "The input is nested too deeply. Flatten it."

    def _others(self, *known: str) -> Json | None:
        return {key: value for key, value in self.fields.items() if key != "type" and key not in known} or None


class ReplyReader:
    """Gathers one reply. An event of the wrong shape raises whatever Python raises for it."""

    def __init__(self, prefix: Prefix, *, allow_server_tools: bool) -> None:
        self._prefix = prefix
        self._allow_server_tools = allow_server_tools
        self._drafts: dict[int, _Draft] = {}
        self._counts: Json = {}
        self._stop_reason = ""
        self.reply: ModelReply | None = None

    def feed(self, event: Json) -> str | None:
        """Take an event, and return the text that it adds to the reply, if any."""
        match event["type"]:
            case "content_block_delta":
                delta = event["delta"]
                self._drafts[event["index"]].add(delta)
                return str(delta["text"]) if delta["type"] == "text_delta" else None
            case "content_block_start":
                draft = self._drafts[event["index"]] = _Draft(event["content_block"])
                if draft.kind in _SERVER_CALLS and not self._allow_server_tools:
                    # No option of ours asked for it, so a gateway or the client's middleware did.
                    raise ModelError(
                        "The provider began a tool of its own, which no guard can see. "
                        "To accept that, pass Claude(allow_server_tools=True).",
                        code="server_tool",
                    )
                return str(draft.fields["text"]) if draft.kind == "text" else None
            case "content_block_stop" if event.get("incomplete"):
                del self._drafts[event["index"]]
            case "content_block_stop":
                self._drafts[event["index"]].closed = True
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                self._count(event.get("usage"))
            case "message_stop" if self._stop_reason:
                self.reply = self._finish()
        return None

    def _count(self, usage: Json | None) -> None:
        # The counts are running totals, and a later event leaves out those that have not changed.
        flat = {**(usage or {}), **((usage or {}).get("cache_creation") or {})}
        self._counts.update({key: value for key, value in flat.items() if type(value) is int})

    @property
    def usage(self) -> Usage:
        return Usage(
            self._counts.get("input_tokens", 0),
            self._counts.get("output_tokens", 0),
            self._counts.get("cache_read_input_tokens", 0),
            self._counts.get("cache_creation_input_tokens", 0),
            self._counts.get("ephemeral_1h_input_tokens", 0),
        )

    def _finish(self) -> ModelReply:
        blocks = []
        drafts = list(self._drafts.values())
        for draft in drafts:
            block = draft.finish(self._prefix, cut_off=draft is drafts[-1] and self._stop_reason in _OUT_OF_ROOM)
            # What cannot go back as the model wrote it makes the thinking after it stale.
            altered = type(block) is ToolUse and block.problem
            self._prefix.add("assistant", None if block is None or altered else _encode(block))
            if block is not None:
                blocks.append(block)
        return ModelReply(Message.assistant(*blocks), self._stop_reason, self.usage)
