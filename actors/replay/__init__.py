"""Put recorded sessions through other subscribers, and learn what they would have decided.

`_walk` goes through a session's journal. `_events` rebuilds each event from the entry that records how it settled, and
`_bus` publishes it to the new subscribers. A `_case` holds what was decided about one event, then and now, and
`_comparison` turns the cases that differ into findings.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import Any

from hookbus import Subscribable

from .._errors import SessionError
from ..journal import Store
from ..stores import list_sessions, read_entries, read_session
from ._bus import Subscribers
from ._checks import check_against_record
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
    They run on the caller's event loop, and `hookbus.now()` gives them the recorded time.

    Raises:
        ValueError: A subscriber names a tool that no session in the store had, or `keep` names no subscriber.
    """
    if not hasattr(store, "read") or isinstance(sessions, str) or isinstance(keep, str):
        raise TypeError("Call it as replay(open_store(path, read_only=True), hooks, sessions=['id'], keep=['name']).")
    subscribers = Subscribers(hooks, frozenset(keep))
    await check_against_record(store, subscribers)
    for session in [info.id async for info in list_sessions(store)] if sessions is None else sessions:
        try:
            await read_session(store, session)  # This refuses a session that is missing or damaged.
        except SessionError:
            if sessions is not None:
                raise
            continue  # It was deleted after it was listed.
        entries = [entry async for entry in read_entries(store, session)]
        yield await Walk(subscribers, session, entries, context).run()
