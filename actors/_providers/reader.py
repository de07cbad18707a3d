"""What the readers of all three APIs' replies have in common.

A reader is fed the events of one network read. It joins their pieces of text, reasoning or input as far as they are of
one kind, so a burst costs the subscribers one event, and nothing waits for more to come.
"""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from hookbus import Block, Document, Image, Message, Text, Thinking, ToolResult, Usage

from ..model import ModelError, ModelReply, ModelRequest
from .blocks import Json, all_blocks
from .sse import Splitter

_CHARACTERS_A_TOKEN = 4
_TOKENS_A_FILE = 1500
_STANDARD_TIERS = (None, "auto", "default", "standard", "on_demand")
_OPEN, _CLOSE = "<think>", "</think>"
# Some chat templates write the opening tag themselves, so that a reply has only the closing one, on its own line.
_THOUGHTS = re.compile(r"(?:\s*<think>.*?(?:</think>\s*|\Z))+|(?!.*<think>).*?\n</think>\n\s*", re.DOTALL)


class ErrorInStream(Exception):
    """The server reported an error after it had sent the status 200. The one argument is the error's JSON."""


def bad_reply() -> ModelError:
    message = "The server sent something that is not a reply of this API, or is nested over 100 deep. Check base_url."
    return ModelError(message, code="bad_reply", retryable=True)


class Reader(msgspec.Struct):
    """Gathers one reply from the body of a response. Each API has a subclass, which writes `_take`.

    Attributes:
        model: The id of the model that was asked.
        usage: What the server has reported so far.
        written: How many characters of text, reasoning and input have come.
        reply: The reply, once it is known to be whole.
    """

    request: ModelRequest
    model: str
    allow_server_tools: bool
    usage: Usage = Usage()
    written: int = 0
    reply: ModelReply | None = None
    _splitter: Splitter = msgspec.field(default_factory=Splitter)
    _pieces: list[tuple[Callable[..., Awaitable[None]], tuple[str, ...], list[str]]] = []
    _answering: object = None  # The model that the server names.
    _held: str | None = ""  # Text that may be a part of a think tag. It is None once the answer has begun.
    _is_in_tags: bool = False
    _had_tags: bool = False

    def feed(self, chunk: bytes | None) -> None:
        """Take what one read has brought, or None at the end of the body."""
        try:
            for data in self._splitter.finish() if chunk is None else self._splitter.feed(chunk):
                if data == b"[DONE]":
                    self._end(told_done=True)
                else:
                    self._take(_parse(data))
                if self.reply:
                    return
            if chunk is None:
                self._end(told_done=False)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise bad_reply() from error
        if chunk is None and not self.reply:
            raise ModelError("The server's reply ended before it was complete.", code="incomplete", retryable=True)

    async def pass_pieces_on(self) -> None:
        """Give the request's callbacks what has come since the last time."""
        for callback, call, texts in self._pieces:
            await callback(*call, "".join(texts))
        self._pieces.clear()

    def estimated_usage(self) -> Usage:
        """The usage of a reply that was cut off or has no counts. It is never less than the server reported."""
        usage, request = self.usage, self.request
        if usage.total_tokens == usage.output_tokens:
            blocks = [block for block in all_blocks(request.messages) if type(block) is not ToolResult]
            words = [block for block in blocks if not isinstance(block, Image | Document)]
            size = len(msgspec.json.encode([request.system, list(request.tools), words]))
            files = len(blocks) - len(words)
            usage = replace(usage, input_tokens=size // _CHARACTERS_A_TOKEN + files * _TOKENS_A_FILE)
        return replace(usage, output_tokens=max(usage.output_tokens, self.written // _CHARACTERS_A_TOKEN))

    def _take(self, event: Json) -> None:
        """Take one event. If it has the wrong shape, raise whatever Python raises for that."""

    def _end(self, *, told_done: bool) -> None:
        """The stream has ended. Only an API whose replies have no last event needs to know."""

    def _begin_server_tool(self) -> None:
        """Refuse it unless it is allowed. A gateway may add such a tool though no option asked for one."""
        if not self.allow_server_tools:
            message = "The provider began a tool of its own, which no guard can see."
            raise ModelError(f"{message} To accept that, give the model allow_server_tools=True.", code="server_tool")

    def _report(self, usage: Usage, tier: object) -> None:
        self.usage = replace(usage, tier=None if tier in _STANDARD_TIERS else str(tier))

    def _say(self, text: str) -> None:
        if self._held is not None:
            text = self._after_think_tags(self._held + text)
        self._queue(self.request.on_text, text)

    def _think(self, text: str) -> None:
        self._queue(self.request.on_thinking, text)

    def _write_input(self, call_id: str, name: str, text: str) -> None:
        self._queue(self.request.on_tool_input, text, (call_id, name))

    def _queue(self, callback: Callable[..., Awaitable[None]], text: str, call: tuple[str, ...] = ()) -> None:
        if not require_text(text):
            return
        self.written += len(text)
        if self._pieces and self._pieces[-1][:2] == (callback, call):
            self._pieces[-1][2].append(text)
        else:
            self._pieces.append((callback, call, [text]))

    def _after_think_tags(self, text: str) -> str:
        """Pass on as reasoning what stands in think tags at the reply's start, and return the answer's part."""
        if not self._is_in_tags:
            start = text.lstrip()
            if not start.startswith(_OPEN):
                text = start if self._had_tags else text
                self._held = text if _OPEN.startswith(start) and len(text) < 100 else None
                return text if self._held is None else ""
            self._had_tags, text = True, start.removeprefix(_OPEN)
        thought, closed, answer = text.partition(_CLOSE)
        if not closed:
            thought, self._held = text[: -len(_CLOSE)], text[-len(_CLOSE) :]
        self._think(thought)
        self._is_in_tags = not closed
        return self._after_think_tags(answer) if closed else ""

    def _conclude(self, blocks: list[Block], stop_reason: str) -> None:
        self._queue(self.request.on_thinking if self._is_in_tags else self.request.on_text, self._held or "")
        is_another = isinstance(self._answering, str) and self._answering not in ("", self.model)
        usage = self.usage if self.usage.total_tokens else self.estimated_usage()
        message = Message.assistant(*_with_thoughts_apart(blocks))
        self.reply = ModelReply(message, require_text(stop_reason), usage, str(self._answering) if is_another else None)


def _with_thoughts_apart(blocks: list[Block]) -> list[Block]:
    for place, block in enumerate(blocks):
        if type(block) is Text and block.text:
            thoughts = _THOUGHTS.match(block.text)
            is_quoted = thoughts and _OPEN not in thoughts[0] and thoughts[0].count("```") % 2  # It is inside a fence.
            if thoughts and not is_quoted:
                thought = thoughts[0].replace(_OPEN, "").replace(_CLOSE, "").strip()
                answer = Text(block.text[thoughts.end() :], block.extra)
                blocks[place : place + 1] = Thinking({"type": "thinking", "thinking": thought}), answer
            break
    return blocks


def _parse(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        return json.loads(data)  # A server may cut an emoji between two deltas, and only this reads half of one.


def require_text(value: object) -> str:
    if type(value) is not str:
        raise TypeError(f"A {type(value).__name__} stands where a text belongs.")
    return value


def count(fields: Json | None, key: str) -> int:
    """A number of tokens. Servers leave out, or send null for, those that they do not count."""
    value = (fields or {}).get(key)
    return max(value, 0) if type(value) is int else 0
