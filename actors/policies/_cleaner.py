"""A `Scrubber` for messages and all that is in them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from hookbus import Document, History, Message, Text, Thinking, ToolResult, ToolUse

from ._scrubber import Scrubber

_REMEMBERED = 50_000
_SIGNED = ("signature", "encrypted_index", "encrypted_content")  # The provider refuses one that was changed.


class Cleaner:
    def __init__(self, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self._clean: set[int] = set()  # The hashes of texts, so that no text is kept.

    def _text(self, text: str) -> str:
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

    def __call__(self, value: Any) -> Any:
        """A text, a block, a message, or a tuple of them. What comes back is equal if there was nothing to replace."""
        match value:
            case str():
                return self._text(value)
            case tuple():
                return tuple(map(self, value))
            case Message():
                if value.role == "assistant":  # A match may span the blocks into which citations split a sentence.
                    value = value.with_text(self._text(value.text))
                return Message(value.role, self(value.content))
            case Text():
                return Text(self._text(value.text), self._json(value.extra, _SIGNED))
            case ToolResult():
                return replace(value, content=self(value.content))
            case ToolUse():
                return ToolUse(value.id, value.name, self._input(value.input), value.extra, value.problem)
            case Document():
                if value.media_type == "text/plain":
                    value = replace(value, data=self._text(value.data.decode("utf-8-sig")).encode())
                return replace(value, title=self(value.title))
        return value  # Thinking too, since the provider refuses thinking that was edited.

    def imported(self, message: Message) -> Any:
        """Thinking that holds a match is left out."""
        kept = [b for b in message.content if not isinstance(b, Thinking) or self._json(b.data, _SIGNED) == b.data]
        return self(Message(message.role, tuple(kept)))

    def _input(self, input: Mapping[str, Any]) -> Any:
        """A match may be a number, or span a key and its value. Then the whole input is withheld."""
        clean = self._json(input)
        text = msgspec.json.encode(clean).decode()
        return clean if self.scrubber.text(text) == text else dict.fromkeys(clean, self.scrubber.replacement)

    def _json(self, value: Any, signed: tuple[str, ...] = ()) -> Any:
        """The members named in `signed` are left as they are."""
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list):
            return [self._json(item, signed) for item in value]
        if isinstance(value, Mapping):
            return {self._text(k): v if k in signed else self._json(v, signed) for k, v in value.items()}
        return value


@lru_cache(maxsize=64)
def cleaner(patterns: tuple[re.Pattern[str], ...], replacement: str) -> Cleaner:
    """A service may build its policies for each request."""
    return Cleaner(Scrubber(patterns, replacement))


def size(value: object) -> int:
    """About how many characters there are to read."""
    match value:
        case str(text) | Text(text=text):
            return len(text)
        case tuple() | list() | History():
            return sum(map(size, value))
        case Message() | ToolResult():
            return size(value.content)
        case Document(media_type="text/plain"):
            return len(value.data)
        case ToolUse():
            return len(str(value.input))
    return 0
