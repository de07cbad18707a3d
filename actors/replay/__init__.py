"""Put recorded sessions through other subscribers, and learn what they would have decided."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Sequence
from functools import partial
from typing import Any

import trio

from hookbus import Subscribable

from .._errors import SessionError
from ..journal import Entry, Store
from ..stores import list_sessions, read_entries, read_session
from ._clock import ReplayClock
from ._policy import Policy
from ._report import Finding, Outcome, Report
from ._walk import Walk

__all__ = ["Finding", "Outcome", "Report", "replay"]


async def replay(
    store: Store,
    hooks: Subscribable,
    *,
    sessions: Iterable[str] | None = None,
    context: Any = None,
    keep: Iterable[str] = (),
) -> AsyncIterator[Report]:
    """Yield a report for each of these sessions, or for all. No model or tool is called, and nothing is written.

    `hooks` takes the place of the recorded subscribers, but for those named in `keep`, whose decisions stand.
    They run in another thread, on an event loop that has the recorded clock.
    """
    if not hasattr(store, "read") or isinstance(sessions, str) or isinstance(keep, str):
        raise TypeError("Call it as replay(open_store(path, read_only=True), hooks, sessions=['id'], keep=['name']).")
    policy = Policy(hooks, keep)
    async for session, entries in _journals(store, sessions):
        run = partial(trio.run, Walk(policy, session, entries, context).run, clock=ReplayClock())
        yield await trio.to_thread.run_sync(run, abandon_on_cancel=True)


async def _journals(store: Store, sessions: Iterable[str] | None) -> AsyncIterator[tuple[str, Sequence[Entry]]]:
    if sessions is not None:
        for session in sessions:
            yield session, await _journal(store, session)
        return
    async for info in list_sessions(store):
        try:
            entries = await _journal(store, info.id)
        except SessionError:  # It was deleted after it was listed.
            continue
        yield info.id, entries


async def _journal(store: Store, session: str) -> Sequence[Entry]:
    await read_session(store, session)  # Refuses a session that is missing or damaged.
    return [entry async for entry in read_entries(store, session)]
