"""A `Scrubber` for messages and their blocks. Each method returns a value that is equal if it found nothing."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from hookbus import Block, Document, Message, Text, Thinking, ToolResult, ToolUse

from ._scrubber import Scrubber

B = TypeVar("B", bound=Block)

_REMEMBERED = 50_000
_SIGNED = ("signature", "encrypted_index", "encrypted_content")  # The provider refuses one that was changed.


class Cleaner:
    def __init__(self, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self._clean: set[int] = set()  # The hashes of texts, so that no text is kept.

    def text(self, text: str) -> str:
        """Every request repeats the system prompt and the history, so a clean text is read only once."""
        if hash(text) in self._clean:
            return text
        clean = self.scrubber.data(text)
        if clean == text:
            if len(self._clean) >= _REMEMBERED:
                self._clean.clear()
            self._clean.add(hash(text))
        return clean

    def has_placeholder(self, value: object) -> bool:
        """Whether the replacement is anywhere in a text, an input or a list of messages."""
        return msgspec.json.encode(self.scrubber.replacement)[1:-1] in msgspec.json.encode(value)

    def blocks(self, blocks: Iterable[B]) -> tuple[B, ...]:
        return tuple(map(self.block, blocks))

    def message(self, message: Message) -> Message:
        """Its thinking is left alone, since the provider refuses thinking that was edited."""
        if message.role == "assistant":  # A match may span the blocks into which citations split a sentence.
            message = message.with_text(self.text(message.text))
        content = self.blocks(message.content)
        return message if content == message.content else Message(message.role, content)

    def imported(self, message: Message) -> Message:
        """Thinking that holds a match is left out."""
        kept = [b for b in message.content if not isinstance(b, Thinking) or self._json(b.data, _SIGNED) == b.data]
        return self.message(Message(message.role, tuple(kept)))

    def block(self, block: Any) -> Any:
        match block:
            case Text():
                return Text(self.text(block.text), self._json(block.extra, _SIGNED))
            case ToolResult():
                return replace(block, content=self.blocks(block.content))
            case ToolUse():
                return ToolUse(block.id, block.name, self._input(block.input), block.extra, block.problem)
            case Document():
                if block.media_type == "text/plain":
                    block = replace(block, data=self.text(block.data.decode("utf-8-sig")).encode())
                return replace(block, title=block.title and self.text(block.title))
        return block

    def _input(self, input: Mapping[str, Any]) -> Any:
        """A match may be a number, or span a key and its value. Then the whole input is withheld."""
        clean = self._json(input)
        text = msgspec.json.encode(clean).decode()
        return clean if self.scrubber.text(text) == text else dict.fromkeys(clean, self.scrubber.replacement)

    def _json(self, value: Any, signed: tuple[str, ...] = ()) -> Any:
        """The members named in `signed` are left as they are."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._json(item, signed) for item in value]
        if isinstance(value, Mapping):
            return {self.text(k): v if k in signed else self._json(v, signed) for k, v in value.items()}
        return value


@lru_cache(maxsize=64)
def cleaner(patterns: tuple[re.Pattern[str], ...], replacement: str) -> Cleaner:
    """A service may build its policies for each request."""
    return Cleaner(Scrubber(patterns, replacement))


def size(blocks: Iterable[Block]) -> int:
    """About how many characters there are to read."""
    total = 0
    for block in blocks:
        if isinstance(block, Text):
            total += len(block.text)
        elif isinstance(block, Document) and block.media_type == "text/plain":
            total += len(block.data)
        elif isinstance(block, ToolResult):
            total += size(block.content)
        elif isinstance(block, ToolUse):
            total += len(str(block.input))
    return total
