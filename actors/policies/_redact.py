"""`Redact`."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import ClassVar, TypeAlias

import trio
from msgspec.structs import replace

from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeImportEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    History,
    Message,
    ReasonEvent,
    SessionEndEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
    hook,
    observer,
)

from .. import _secrets
from . import _patterns
from ._cleaner import Cleaner, cleaner, size
from ._matcher import LONG
from ._policy import LATE, Policy, Subscribers, digest
from ._scrubber import JsonStream, Scrubber, Stream

_Work: TypeAlias = Awaitable[None] | None

_MANY_MESSAGES = 1000


class Redact(Policy):
    """Replaces what these regular expressions match, in whatever joins a conversation or is shown to its reader.

    `Redact(*Redact.KEYS, *Redact.PERSONAL)` covers common credentials and personal data.

    Args:
        patterns: For a literal text, use `re.escape`.
        replacement: What stands in for a match.
    """

    KEYS: ClassVar[tuple[str, ...]] = _secrets.KEYS
    PERSONAL: ClassVar[tuple[str, ...]] = _patterns.PERSONAL

    def __init__(
        self, *patterns: str | re.Pattern[str], replacement: str = "[redacted]", name: str | None = None
    ) -> None:
        if not patterns:
            raise TypeError(r"Give patterns, as in Redact(*Redact.KEYS, r'ACCT-\d+').")
        if not isinstance(replacement, str) or not replacement.strip():
            raise ValueError("replacement takes a text that is not blank, since the API refuses an empty prompt.")
        compiled = tuple(_compiled(pattern, place) for place, pattern in enumerate(patterns, 1))
        self._clean = cleaner(compiled, replacement)
        super().__init__(_name(compiled, replacement) if name is None else name)

    def __iter__(self) -> Subscribers:
        requests, streams = _Requests(self._clean), _Streams(self._clean.scrubber)
        # Late, so as to cover what other hooks add. A long text takes as long as it takes.
        for scrub in (self._import, self._prompt, requests.scrub, self._result, self._remark, streams.feed):
            yield hook(scrub, name=self.name, priority=LATE, timeout=None)
        yield hook(self._reply, name=self.name, priority=LATE, timeout=None, streaming=True)
        yield observer(requests.drop, name=self.name)
        yield observer(streams.drop, name=self.name)

    def _import(self, event: BeforeImportEvent) -> _Work:
        def scrub() -> dict[str, object]:
            return {"messages": [*map(self._clean.imported, event.messages)]}

        return _rewrite(event, scrub, long=sum(size(message.content) for message in event.messages) > LONG)

    def _prompt(self, event: BeforeInvocationEvent) -> _Work:
        def scrub() -> dict[str, object]:
            return {"attachments": self._clean.blocks(event.attachments), "prompt": self._clean.text(event.prompt)}

        return _rewrite(event, scrub, long=len(event.prompt) + size(event.attachments) > LONG)

    def _result(self, event: BeforeToolCallEvent | AfterToolCallEvent) -> _Work:
        if (result := event.result) is None:
            return None

        def scrub() -> dict[str, object]:
            return {"result": replace(result, content=self._clean.blocks(result.content))}

        return _rewrite(event, scrub, long=size(result.content) > LONG)

    def _reply(self, event: AfterModelCallEvent) -> _Work:
        if (message := event.message) is None:
            return None
        return _rewrite(event, lambda: {"message": self._clean.reply(message)}, long=size(message.content) > LONG)

    def _remark(self, event: ReasonEvent | ToolProgressEvent) -> _Work:
        return _rewrite(event, lambda: {"text": self._clean.text(event.text)}, long=len(event.text) > LONG)


def _rewrite(event: AgentEvent, scrub: Callable[[], dict[str, object]], *, long: bool) -> _Work:
    """Write the slots that `scrub` returns. Long work goes to a thread, so that other agents go on meanwhile."""
    if long:
        return _rewrite_from_thread(event, scrub)
    _write(event, scrub())
    return None


async def _rewrite_from_thread(event: AgentEvent, scrub: Callable[[], dict[str, object]]) -> None:
    _write(event, await trio.to_thread.run_sync(scrub, abandon_on_cancel=True))


def _write(event: AgentEvent, slots: dict[str, object]) -> None:
    for slot, value in slots.items():
        if getattr(event, slot) != value:
            setattr(event, slot, value)


class _Requests:
    """Covers the prompts that pass no `BeforeInvocationEvent` here: a delegate's, a follow-up, a hook's own."""

    def __init__(self, clean: Cleaner) -> None:
        self._clean = clean
        # By session, then by delegate: the last request, and what had to be replaced in it, by place.
        self._last: dict[str, dict[str, tuple[History, dict[int, Message]]]] = {}

    def scrub(self, event: BeforeModelCallEvent) -> _Work:
        last, messages = self._last.setdefault(event.session_id, {}), event.messages
        key = event.invocation_id if event.depth else ""
        seen, replaced = last.get(key) or (History(), {})
        if not messages.startswith(seen):
            seen, replaced = History(), {}
        new = messages[len(seen) :]

        def scrub() -> dict[str, object]:
            slots: dict[str, object] = {}
            if event.system:
                slots["system"] = self._clean.text(event.system)
            changed = dict(replaced)
            for place, message in enumerate(new, len(seen)):
                if (clean := self._clean.prompt(message)) is not message:
                    changed[place] = clean
            last[key] = messages, changed
            if changed:
                slots["messages"] = [changed.get(place, message) for place, message in enumerate(messages)]
            return slots

        long = len(new) > _MANY_MESSAGES or sum(size(message.content) for message in new) > LONG
        return _rewrite(event, scrub, long=long)

    def drop(self, event: AfterInvocationEvent | SessionEndEvent) -> None:
        if isinstance(event, SessionEndEvent):
            self._last.pop(event.session_id, None)
        else:
            self._last.get(event.session_id, {}).pop(event.invocation_id, None)


class _Streams:
    """The replies that are arriving. What they hold back may be a secret, so it stays out of the states."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._open: dict[str, dict[tuple[object, ...], Stream | JsonStream]] = {}  # By invocation.

    def feed(self, event: TextDeltaEvent | ThinkingDeltaEvent | ToolInputDeltaEvent) -> None:
        streams = self._open.get(event.invocation_id)
        if streams is None:
            streams = self._open[event.invocation_id] = {}
        key = (type(event), event.attempt, getattr(event, "call_id", None))
        if key not in streams:
            kind = JsonStream if isinstance(event, ToolInputDeltaEvent) else Stream
            streams[key] = kind(self._scrubber)
        if (text := streams[key].feed(event.text, final=event.final)) != event.text:
            event.text = text
        if event.final:
            del streams[key]
            if not streams:
                del self._open[event.invocation_id]

    def drop(self, event: AfterModelCallEvent | AfterInvocationEvent) -> None:
        """A failed attempt has no final delta."""
        self._open.pop(event.invocation_id, None)


@lru_cache(maxsize=64)
def _name(patterns: tuple[re.Pattern[str], ...], replacement: str) -> str:
    """A name is saved and logged, and a pattern may be the secret itself."""
    texts = [ascii((_patterns.NAMED_AS.get(each.pattern, each.pattern), each.flags)) for each in patterns]
    return f"Redact(#{digest([replacement, sorted(texts)])[:6]})"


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
