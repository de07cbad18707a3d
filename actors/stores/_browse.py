"""Read a store without building an agent. Nothing here takes a lease."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import AsyncIterator, Sequence
from typing import get_args

from hookbus import Interrupt

from .._errors import SessionError, StoreError
from .._journal.loading import entries_from, load, summary_of
from .._journal.session import Session
from ..journal import Entry, Match, Only, Phase, SessionInfo, Store
from ._summary import SessionSummary, damaged, summarized
from ._words import folded, is_failure, question_text, said, words

_log = logging.getLogger("hookbus")

_SNIPPET = 160  # Characters.


async def list_sessions(store: Store, phase: Phase | None = None, *, prefix: str = "") -> AsyncIterator[SessionInfo]:
    """Every session, in order of id.

    Args:
        store: Where they are kept.
        phase: Only those that are `idle`, `running` or `paused`.
        prefix: Only those whose ids start with this text.
    """
    if phase not in (None, *get_args(Phase)):
        raise ValueError(f"phase={phase!r} is wrong. It takes 'idle', 'running' or 'paused'.")
    if not isinstance(prefix, str):
        raise TypeError(f"prefix takes a text, as in prefix='acme/', not {type(prefix).__name__}.")
    if not prefix.isprintable():  # No id has such a character, and a driver may refuse to look for it.
        return
    # This sorts between the ids that start with the prefix and all those before them.
    after = prefix and prefix[:-1] + chr(ord(prefix[-1]) - 1) + chr(sys.maxunicode)
    while after[: len(prefix)] <= prefix and (page := await store.sessions(after, phase)):
        for info in page:
            if info.id.startswith(prefix):
                yield info
        after = page[-1].id


async def summarize_sessions(
    store: Store, phase: Phase | None = None, *, prefix: str = ""
) -> AsyncIterator[SessionSummary]:
    """As `list_sessions`, with each session's status, usage, cost and open questions.

    A session that cannot be read has the status `damaged`, and the listing goes on.
    """
    async for info in list_sessions(store, phase, prefix=prefix):
        if summary := await _summarize(store, info):
            yield summary


async def _summarize(store: Store, info: SessionInfo, snippet: str | None = None) -> SessionSummary | None:
    """None if the session was deleted after it was listed."""
    if info.summary and (info.summary.mark.entries, info.summary.mark.time) == (info.entries, info.updated):
        return summarized(info, info.summary, snippet)
    try:
        session = await load(store, info.id)
    except StoreError as error:
        await store.sessions(info.id, info.phase)  # If the whole store has failed, this raises.
        return damaged(info, str(error))
    return summarized(info, summary_of(session), snippet) if session.entries else None


async def pending_interrupts(store: Store, *, prefix: str = "") -> AsyncIterator[tuple[str, Interrupt]]:
    """Every question that waits for an answer, with its session's id.

    A session that cannot be read is left out, with a warning in the `hookbus` log.

    Args:
        store: Where the sessions are kept.
        prefix: Only the questions of sessions whose ids start with this text.
    """
    async for summary in summarize_sessions(store, "paused", prefix=prefix):
        if summary.problem:
            _log.warning("The questions of the session %r are left out. %s", summary.id, summary.problem)
        for interrupt in summary.interrupts:
            yield summary.id, interrupt


async def find_questions(store: Store, text: str = "") -> list[tuple[SessionSummary, Interrupt]]:
    """The open questions, each with its session. The longest wait comes first.

    Args:
        store: Where the sessions are kept.
        text: Each of its words must be part of the session's id, or of the question's name, subscriber, tool, reason
            or input, in any case.
    """
    paused, parts = [summary async for summary in summarize_sessions(store, "paused")], folded(text).split()
    return [
        (summary, question)
        for summary in sorted(paused, key=lambda summary: summary.updated)
        for question in summary.interrupts
        if all(part in folded(f"{summary.id} {question_text(question)}") for part in parts)
    ]


async def find_sessions(
    store: Store, text: str = "", *, only: Only | None = None, limit: int = 50, offset: int = 0
) -> list[SessionSummary]:
    """Search the sessions by their ids and by what was said in them. With no text, the latest come first.

    The session whose id is `text` comes first, and then those whose ids contain it. Then come those in which one
    prompt, reply or question has all its words, the latest mention first, each with a `snippet`. Case and accents make
    no difference, and the last word may be unfinished.

    Args:
        store: Where they are kept.
        text: What a person has typed. No character in it has a special meaning.
        only: Only those that are `paused`, `running` or `crashed`, or that `failed` with an error or at a limit.
        limit: The most to return.
        offset: How many to pass over first.
    """
    if only not in (None, *get_args(Only)):
        raise ValueError(f"only={only!r} is wrong. It takes 'paused', 'running', 'crashed' or 'failed'.")
    if min(limit, offset) < 0 or len(text) > 1000:
        raise ValueError("A search takes a text of up to 1,000 characters, and a limit and an offset of 0 or more.")
    text = text.strip()
    matches = await store.search(text, only, offset + limit)
    if matches is None:
        matches = await _scan(store, text, only)
    page = matches[offset : offset + limit]
    found = [await _summarize(store, hit.session, _snippet(hit.entry, text)) for hit in page]
    return [summary for summary in found if summary]


async def _scan(store: Store, text: str, only: Only | None) -> Sequence[Match]:
    """The search of a store that has no index."""
    by_id, by_words, wanted = [], [], words(text)
    async for summary in summarize_sessions(store):
        if only not in (None, "failed" if is_failure(summary.status) else summary.status):
            continue
        if text.lower() in summary.id.lower():
            by_id.append(Match(summary))
        elif wanted and not summary.problem:
            mentions = [entry async for entry in read_entries(store, summary.id) if _has_words(entry, wanted)]
            by_words += [Match(summary, entry) for entry in mentions[-1:]]
    by_id.sort(key=lambda match: (match.session.id != text, -match.session.updated))
    return by_id + sorted(by_words, key=lambda match: -match.entry.time if match.entry else 0)


def _has_words(entry: Entry, wanted: Sequence[str]) -> bool:
    present = set(words(said(entry)))
    return present.issuperset(wanted[:-1]) and any(word.startswith(wanted[-1]) for word in present)


def _snippet(entry: Entry | None, text: str) -> str | None:
    """One line of what the entry said, from a little before the longest word of `text`."""
    if entry is None:
        return None
    line, longest = " ".join(said(entry).split()), max(words(text), key=len)
    hits = (word for word in re.finditer(r"\S+", line) if longest in folded(word[0]))
    place = next((word.start() + folded(word[0]).index(longest) for word in hits), 0)
    start = max(0, place - _SNIPPET // 4)
    return "…" * (start > 0) + line[start : start + _SNIPPET] + "…" * (start + _SNIPPET < len(line))


def read_entries(store: Store, session: str) -> AsyncIterator[Entry]:
    """A session's journal, from its start."""
    return entries_from(store, session, 0)


async def read_session(store: Store, session: str) -> Session:
    """A session's `messages`, `state`, `interrupts`, `phase` and latest `result`. Or else a `SessionError`."""
    loaded = await load(store, session, with_result=True)
    if not loaded.entries:
        raise SessionError(f"The store has no session {session!r}.")
    return loaded
