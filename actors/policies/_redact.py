"""`Redact`: which slots of which events are scrubbed.

The work is done in layers. `_cleaner.py` finds the texts in a message, `_scrubber.py` replaces the matches in a text,
in JSON or in a stream, and `_matcher.py` finds those matches.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any, ClassVar, TypeAlias

from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeImportEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    History,
    Message,
    Reason,
    ReasonEvent,
    SessionEndEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
    guard,
    hook,
    observer,
)
from hookbus.lowlevel import run_in_thread

from .. import _secrets
from . import _patterns
from ._cleaner import Cleaner, cleaner, size
from ._matcher import LONG
from ._policy import EARLY, LATE, Policy, Subscribers, digest, notes, peek
from ._scrubber import JsonStream, Scrubber, Stream

_Work: TypeAlias = Awaitable[None] | None
_Slots: TypeAlias = dict[str, object]

_NOTES = "Redact"  # In `state`: the placeholders that the session has written.
_PER_MESSAGE = 32  # A message, however short, takes as long to read as this many characters.


class Redact(Policy):
    """Replaces what these regular expressions match, in all that is stored, sent to a model or shown to a reader.

    `Redact(*Redact.KEYS, *Redact.PERSONAL)` covers common credentials and personal data. A call whose input holds the
    replacement is refused, since its tool would take that for the real value.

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
        late: dict[str, Any] = {"name": self.name, "priority": LATE, "timeout": None}
        for scrub in (self._import, self._prompt, requests.scrub, streams.feed):
            yield hook(scrub, **late)
        yield hook(partial(self._scrub, "result"), on=(BeforeToolCallEvent, AfterToolCallEvent), **late)
        # Readers need not wait for these, since the deltas are scrubbed too.
        yield hook(partial(self._scrub, "message"), on=AfterModelCallEvent, streaming=True, **late)
        remarks = (ReasonEvent, ToolProgressEvent, BeforeResultEvent)
        yield hook(partial(self._scrub, "text"), on=remarks, streaming=True, **late)
        yield guard(self._refuse_placeholder, name=self.name, priority=EARLY)
        yield observer(requests.drop, name=self.name)
        yield observer(streams.drop, name=self.name)

    def _scrub(self, slot: str, event: AgentEvent) -> _Work:
        value = getattr(event, slot)
        return _rewrite(event, self._clean, lambda: {slot: self._clean(value)}, size(value))

    def _import(self, event: BeforeImportEvent) -> _Work:
        clean, messages = self._clean, event.messages
        return _rewrite(event, clean, lambda: {"messages": [*map(clean.imported, messages)]}, size(messages))

    def _prompt(self, event: BeforeInvocationEvent) -> _Work:
        def scrub() -> _Slots:
            return {"attachments": self._clean(event.attachments), "prompt": self._clean(event.prompt)}

        if event.origin and self._clean.has_placeholder(event.prompt):  # The sender's session may have written it.
            _note_placeholder(event, self._clean)
        return _rewrite(event, self._clean, scrub, size((event.prompt, event.attachments)))

    def _refuse_placeholder(self, event: BeforeToolCallEvent) -> None:
        placeholder = self._clean.scrubber.replacement
        if placeholder in peek(event.state, _NOTES) and self._clean.has_placeholder(event.input):
            event.cancel = Reason(
                "redacted_input",
                f"This input holds {placeholder}, which stands for a value that you may not see or send. The tool "
                "would take it for the real value, and could overwrite that. Leave that part out, or tell the user.",
            )


def _note_placeholder(event: AgentEvent, clean: Cleaner) -> None:
    """Until the session has hidden something, the placeholder is a text like any other."""
    if event.invocation_id:  # Outside an invocation, another process may hold the session.
        notes(event.state, _NOTES)[clean.scrubber.replacement] = True


def _rewrite(event: AgentEvent, clean: Cleaner, scrub: Callable[[], _Slots], characters: int) -> _Work:
    """Write the slots that `scrub` returns. Long work goes to a thread, so that other agents go on meanwhile."""

    def write(slots: _Slots) -> None:
        for slot, value in slots.items():
            if getattr(event, slot) != value:
                setattr(event, slot, value)
                _note_placeholder(event, clean)

    async def write_from_thread() -> None:
        write(await run_in_thread(scrub))

    if characters > LONG:
        return write_from_thread()
    write(scrub())
    return None


class _Requests:
    """The last line of defence. It covers what hooks add to a request, and a history from before the policy.

    Each request repeats the one before it, so only the messages that have joined since then are read.
    """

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
        if not seen and self._clean.has_placeholder(new[:-1]):  # Nobody knows who wrote it, as after an import.
            _note_placeholder(event, self._clean)

        def scrub() -> _Slots:
            slots: _Slots = {"system": self._clean(event.system)}
            changed = dict(replaced)
            for place, message in enumerate(new, len(seen)):
                if (clean := self._clean(message)) != message:
                    changed[place] = clean
            last[key] = messages, changed
            if changed:
                slots["messages"] = [changed.get(place, message) for place, message in enumerate(messages)]
            return slots

        return _rewrite(event, self._clean, scrub, _PER_MESSAGE * len(new) + size(new))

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
        streams = self._open.setdefault(event.invocation_id, {})
        key = (type(event), event.attempt, getattr(event, "call_id", None))
        if key not in streams:
            kind = JsonStream if isinstance(event, ToolInputDeltaEvent) else Stream
            streams[key] = kind(self._scrubber)
        stream = streams.pop(key) if event.final else streams[key]
        if (text := stream.feed(event.text, final=event.final)) != event.text:
            event.text = text

    def drop(self, event: AfterModelCallEvent | AfterInvocationEvent) -> None:
        """With it goes what a failed attempt held back, which has had no final delta."""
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
