"""From a store's entries to a `Session`, and the summaries and snapshots that spare reading them all.

Both are worked out from the entries, and carry a mark of where the journal then ended. They are used only if the entry
at that place still matches the mark, so one that is missing, damaged or out of date costs time and nothing else.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import msgspec

from hookbus import Usage

from .._errors import StoreError
from ..journal import Snapshot, Store, Summary, _Mark, _Spent
from . import entries as j
from .session import Session

# Snapshots go by weight, roughly the time to read something: one for an entry, a message or 200 bytes of state.
_LEAST_WEIGHT = 32
_BYTES_OF_STATE = 200

_DAY = 86_400
# The lengths of a request, in tokens, past which some provider charges more for all of it.
_LENGTHS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)


class _Misfit(StoreError):
    """An entry does not follow from those before it."""


async def entries_from(store: Store, session_id: str, start: int) -> AsyncIterator[j.Entry]:
    while page := await store.read(session_id, start):
        for entry in page:
            yield entry
        start += len(page)


async def load(store: Store, session_id: str, *, with_result: bool = False) -> Session:
    """A snapshot has no `result`. To get that too, start from one that is older than the latest invocation."""
    before = None
    with suppress(_Misfit):  # Such as a late entry of the invocation that the snapshot has left behind.
        while snapshot := await store.read_snapshot(session_id, before):
            session = _restored(snapshot)
            news = await entries_after(store, session_id, session)
            if news is None:
                break
            take(session_id, session, news)
            if session._root or not with_result:
                return session
            before = snapshot.summary.mark.entries
    session = Session()
    while page := await store.read(session_id, session.entries):
        take(session_id, session, page)
    return session


async def entries_after(store: Store, session_id: str, session: Session) -> list[j.Entry] | None:
    """Those that the session has yet to take. None if the journal is no longer its own, as after a deletion."""
    start, last = session.entries, session._last
    if last is None:
        return [entry async for entry in entries_from(store, session_id, 0)]
    first = await store.read(session_id, start - 1)
    if not first or (first[0].invocation, first[0].time) != (last.invocation, last.time):
        return None
    return [*first[1:], *[entry async for entry in entries_from(store, session_id, start - 1 + len(first))]]


def take(session_id: str, session: Session, entries: Sequence[j.Entry]) -> None:
    """Apply entries that came from a store."""
    try:
        for entry in entries:
            session.apply(entry)
    except (LookupError, ValueError, TypeError, AssertionError, AttributeError) as error:
        raise _Misfit(
            f"Entry {session.entries - 1} of the session {session_id!r} does not follow from those before it. "
            "Restore the store from a backup, or delete the session."
        ) from error
    count_stored(session, entries)


def count_stored(session: Session, entries: Sequence[j.Entry]) -> None:
    """Add up the weight and the usage of entries that are in the store. A session with no store is spared this."""
    for entry in entries:
        session._weight += 1 + len(getattr(entry, "messages", None) or ())
        if type(entry) is j.Consulted:
            _add_call(session._spent, entry, None)
        elif type(entry) is j.Replied and (entry.code is None or entry.usage.total_tokens):
            _add_call(session._spent, entry, entry.served_by)


def _add_call(spent: dict[str, _Spent], call: j.Consulted | j.Replied, served_by: str | None) -> None:
    """Calls are summed by what sets their prices: the model, provider and tier, the day and the request's length."""
    usage = call.usage
    length = bisect_left(_LENGTHS, usage.total_tokens - usage.output_tokens)
    key = f"{call.time // _DAY:.0f} {length} {call.model} {served_by or ''}{usage.provider or ''}{usage.tier or ''}"
    earlier = spent.get(key) or _Spent(call.model, call.time, 0, Usage())
    total = msgspec.structs.replace(earlier.usage + usage, provider=usage.provider, tier=usage.tier)
    spent[key] = _Spent(call.model, earlier.time, earlier.calls + 1, total, served_by)


def summary_of(session: Session) -> Summary:
    assert session._last
    mark = _Mark(session.entries, session._last.invocation, session._last.time)
    return Summary(mark, session._outcome, dict(session._spent), session.interrupts)


def snapshot_if_due(session: Session) -> Snapshot | None:
    """One is due when the entries since the last outweigh it, so that all of them cost less than the journal."""
    if session.phase != "idle" or session._weight < max(_LEAST_WEIGHT, session._snapshot_weight):
        return None
    messages = tuple(session.messages)
    session._snapshot_weight = len(messages) + len(msgspec.json.encode(session.state)) // _BYTES_OF_STATE
    if session._weight < session._snapshot_weight:
        return None
    session._weight = 0
    summary, route = summary_of(session), session._conversation.route
    return Snapshot(summary, session._seq, messages, session.state, session._equipment, session._unseen, route)


def _restored(snapshot: Snapshot) -> Session:
    session, summary = Session(), snapshot.summary
    session.entries, session._last = summary.mark.entries, summary.mark
    session._outcome, session._spent = summary.outcome, dict(summary.spent)
    session._seq, session._unseen = snapshot.seq, snapshot.unseen
    session.state, session._equipment = snapshot.state, snapshot.equipment
    session._conversation.replace(snapshot.messages)
    session._conversation.route = snapshot.route
    return session
