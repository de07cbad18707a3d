"""What a search looks at: the words that were said in a session, and whether it failed.

Text is split into words here, and not by the database, so that every store finds the same things, and so that what a
person types is never read as a query's syntax.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

import msgspec

from hookbus import Interrupt

from ..journal import Concluded, Copied, Ended, Entry, Held, HeldPrompt, HeldResult, Imported, Prompted, Replied

SEARCHED = (Prompted, Replied, Concluded, Held, Copied, Imported, Ended)  # All that `said` and `has_failed` look at.

_MAX_CHARS = 200_000  # Of one entry. PostgreSQL takes a megabyte of words at most.
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff"  # Thai, Lao, Japanese and Chinese, in which each character counts as a word.
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,64}}")
_ACCENT = re.compile("[\u0300-\u036f]")


def said(entry: Entry) -> str:
    """The text of a prompt, a reply, an answer, a question or a history that was brought in."""
    if isinstance(entry, Prompted | Replied) and entry.message:
        return entry.message.text
    if isinstance(entry, Concluded):
        return entry.text
    if isinstance(entry, Held):
        return "\n".join([*map(question_text, entry.interrupts), _held_text(entry.event)]).strip()
    if isinstance(entry, Copied | Imported):
        return "\n".join([message.text for message in entry.messages or ()])
    return ""


def _held_text(held: object) -> str:
    """A prompt or a result that waits for review is part of its question, and in no earlier entry."""
    if isinstance(held, HeldPrompt):
        return held.message.text
    return held.result.text if isinstance(held, HeldResult) else ""


def question_text(question: Interrupt) -> str:
    return " ".join(_texts([question.name, question.subscriber, question.tool_name, question.reason, question.input]))


def _texts(value: object) -> Iterable[str]:
    if isinstance(value, dict):
        return _texts([*value.items()])
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return () if value is None else (value if isinstance(value, str) else msgspec.json.encode(value).decode(),)


def folded(text: str) -> str:
    """Without case or accents."""
    return _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())


def words(text: str) -> list[str]:
    """Each word once, folded, in the order in which they last appear."""
    found = _WORD.findall(folded(text[:_MAX_CHARS])[:_MAX_CHARS])
    return [*dict.fromkeys(reversed(found))][::-1]


def is_failure(stop_reason: str) -> bool:
    """An error, or a limit such as `max_turns`."""
    return stop_reason == "error" or stop_reason.startswith("max_")


def has_failed(entries: Iterable[Entry]) -> bool | None:
    """Whether the last invocation that these entries end has failed. None if they end none."""
    ends = [entry for entry in entries if type(entry) is Ended]
    return is_failure(ends[-1].stop_reason) if ends else None
