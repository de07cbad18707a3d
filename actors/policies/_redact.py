"""`Redact`."""

from __future__ import annotations

import re
from typing import ClassVar, TypeVar

import msgspec

from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Block,
    Document,
    Message,
    Text,
    TextDeltaEvent,
    hook,
    observer,
)

from . import _patterns
from ._policy import LATE, Policy, Subscribers, digest
from ._scrubber import Scrubber, Stream

B = TypeVar("B", bound=Block)


class Redact(Policy):
    """Replaces what these regular expressions match, in prompts, tool results, error texts and replies.

    `Redact(*Redact.KEYS, *Redact.PERSONAL)` covers common credentials and personal data.
    """

    KEYS: ClassVar[tuple[str, ...]] = _patterns.KEYS
    PERSONAL: ClassVar[tuple[str, ...]] = _patterns.PERSONAL

    def __init__(
        self, *patterns: str | re.Pattern[str], replacement: str = "[redacted]", name: str | None = None
    ) -> None:
        if not patterns:
            raise TypeError(r"Give patterns, as in Redact(*Redact.KEYS, r'ACCT-\d+').")
        if not isinstance(replacement, str) or not replacement.strip():
            raise ValueError("replacement takes a text that is not blank, since the API refuses an empty prompt.")
        compiled = [_compiled(pattern, place) for place, pattern in enumerate(patterns, 1)]
        self._scrubber = Scrubber(compiled, replacement)
        # A name is saved and logged, and a pattern may be the secret itself.
        settings = digest([replacement, sorted(ascii((pattern.pattern, pattern.flags)) for pattern in compiled)])
        super().__init__(f"Redact(#{settings[:6]})" if name is None else name)

    def __iter__(self) -> Subscribers:
        # Late, so as to cover what other hooks add.
        for scrub in (self._prompt, self._request, self._result):
            yield hook(scrub, name=self.name, priority=LATE)
        yield hook(self._reply, name=self.name, priority=LATE, streaming=True)
        streams = _Streams(self._scrubber)
        yield hook(streams.feed, name=self.name, priority=LATE)
        yield observer(streams.drop, name=self.name)

    def _prompt(self, event: BeforeInvocationEvent) -> None:
        event.prompt = self._scrubber.data(event.prompt)
        event.attachments = [self._block(attachment) for attachment in event.attachments]

    def _request(self, event: BeforeModelCallEvent) -> None:
        """Covers the prompts that pass no `BeforeInvocationEvent` here: a delegate's, a follow-up, a hook's own."""
        if event.system:
            event.system = self._scrubber.text(event.system)
        if event.messages != (messages := [self._message(message) for message in event.messages]):
            event.messages = messages

    def _message(self, message: Message) -> Message:
        if message.role == "assistant":
            return message
        content = tuple(map(self._block, message.content))
        return message if content == message.content else Message("user", content)

    def _result(self, event: BeforeToolCallEvent | AfterToolCallEvent) -> None:
        if event.result and (content := tuple(map(self._block, event.result.content))) != event.result.content:
            event.result = msgspec.structs.replace(event.result, content=content)

    def _reply(self, event: AfterModelCallEvent) -> None:
        if event.message:
            event.message = self._scrubber.data(event.message.text)

    def _block(self, block: B) -> B:
        if isinstance(block, Text):
            return msgspec.structs.replace(block, text=self._scrubber.data(block.text))
        if not isinstance(block, Document):
            return block
        data = block.data
        if block.media_type == "text/plain":
            data = self._scrubber.data(data.decode("utf-8-sig")).encode()
        return msgspec.structs.replace(block, data=data, title=block.title and self._scrubber.text(block.title))


class _Streams:
    """The replies that are arriving. What they hold back may be a secret, so it stays out of the states."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._open: dict[str, Stream] = {}

    def feed(self, event: TextDeltaEvent) -> None:
        stream = self._open.pop(event.invocation_id, None) or Stream(self._scrubber)
        event.text = stream.feed(event.text, final=event.final)
        if not event.final:
            self._open[event.invocation_id] = stream

    def drop(self, event: AfterModelCallEvent | AfterInvocationEvent) -> None:
        """A failed attempt has no final delta."""
        self._open.pop(event.invocation_id, None)


def _compiled(pattern: str | re.Pattern[str], place: int) -> re.Pattern[str]:
    if not isinstance(getattr(pattern, "pattern", pattern), str):
        raise TypeError(f"Pattern {place} is no regular expression for texts. Unpack a list: Redact(*Redact.KEYS).")
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"Pattern {place} is wrong: {error.msg}. For a literal text, use re.escape.") from None
    if compiled.search(""):
        raise ValueError(f"Pattern {place} matches the empty text. Make it need a character, as with + for *.")
    return compiled
