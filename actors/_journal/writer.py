"""An agent's hold on its session: catching up with the store, the lease, and commits."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio

from hookbus import Reason, now
from hookbus.lowlevel import Waiters, defer_ctrl_c

from .._accounts import running_on
from .._errors import StateError
from ..journal import Entry, Lease, Phase, SessionInfo, StateChanged, Store
from . import state as _state
from .loading import catch_up, load, take
from .session import Session
from .shortcuts import NO_ENTRIES, QuickLease


def check_session_id(value: object, option: str = "session") -> None:
    if not (isinstance(value, str) and 0 < len(value) <= 256 and value.isprintable()):
        raise ValueError(f"{option} takes an id of 1 to 256 printable characters.")


class Unsaved:
    """The default store. Only its one agent could read it, and that holds the fold already, so it keeps nothing."""

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        return ()

    def lease(self, session: str, on_signal: Callable[[Reason], None]) -> Unsaved:
        return self

    async def __aenter__(self) -> Unsaved:
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        pass

    async def signal(self, session: str, reason: Reason) -> bool:
        return False

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        return ()

    async def delete(self, session: str) -> bool:
        return False


class Journal:
    """`session` is what is saved, or about to be. `state` is the dict that users change."""

    def __init__(self, store: Store, session_id: str, defaults: dict[str, Any]) -> None:
        self.store = store
        self.session_id = session_id
        self.session = Session()
        self._defaults = _state.copied(defaults, "state")
        self.state: dict[str, Any] = _state.clone(self._defaults)
        self.counter: Iterator[int] = itertools.count()
        self._stale = False  # The fold holds what the store does not, as after a failed commit.

    @property
    def changed(self) -> bool:
        return not self._stale and _state.differs_at_all({**self._defaults, **self.session.state}, self.state)

    @property
    def _real_store(self) -> Store | None:
        if isinstance(self.store, Unsaved):
            return None
        return self.store

    async def refresh(self) -> None:
        """Take in what other processes wrote. A key of `state` that was changed here since keeps its new value."""
        if isinstance(self.store, Unsaved):  # The fold is all that there is.
            return
        page = await self._page_from_last_entry()
        if len(page) == 1:
            return
        before = _state.clone({**self._defaults, **self.session.state})
        self._stale = True  # Until it has been read to the end.
        if page:
            take(self.session_id, self.session, page[1:])
            await catch_up(self.store, self.session_id, self.session)
        else:
            self.session = await load(self.store, self.session_id)
        self._stale = False
        self._adopt_stored_state(before)
        self.counter = itertools.count(max(next(self.counter), self.session._seq + 1))

    def _adopt_stored_state(self, before: dict[str, Any]) -> None:
        after = {**self._defaults, **self.session.state}
        for key in after | before:  # No set, whose order would differ from one process to the next.
            if _state.differs_at_all(before.get(key, ...), self.state.get(key, ...)):
                continue
            self.state.pop(key, None)
            if key in after:
                self.state[key] = _state.clone(after[key])

    async def _page_from_last_entry(self) -> Sequence[Entry]:
        """It is empty if the fold cannot be continued, as when the session was deleted and perhaps begun again."""
        mark = self.session._mark()
        if self._stale or mark is None:
            return ()
        page = await self.store.read(self.session_id, mark.entries - 1)
        if page and mark.is_at(page[0]):
            return page
        return ()

    @asynccontextmanager
    async def writer(self, on_signal: Callable[[Reason], None] = lambda reason: None) -> AsyncIterator[Writer]:
        async with self.store.lease(self.session_id, on_signal) as lease:
            if not self._is_up_to_date(lease):
                await self.refresh()
            writer = Writer(self, lease)
            try:
                with running_on(self._real_store, self.state):
                    yield writer
            finally:
                writer.is_open = False
                self._stale = bool(writer.unsaved)
                if isinstance(lease, QuickLease) and self.session.entries and not self._stale:
                    lease.summary, lease.snapshot = self.session._summary(), self.session._snapshot_if_due()

    def _is_up_to_date(self, lease: Lease) -> bool:
        return isinstance(lease, QuickLease) and not self._stale and lease.found == (self.session._mark() or NO_ENTRIES)


class Writer:
    """Entries are applied when recorded, and reach the store together at the next commit."""

    def __init__(self, journal: Journal, lease: Lease) -> None:
        self.journal = journal
        self.session = journal.session
        self.invocation_state: dict[str, Any] | None = None
        self.unsaved: list[Entry] = []
        self.is_open = True
        self._lease = lease
        self._saved = self.session.entries
        self._failure: Exception | None = None
        self._problem: StateError | None = None  # For the next commit to raise.
        self._committing = False
        self._queue = Waiters()

    def record(self, entry: Entry) -> None:
        self.session.apply(entry)
        self.unsaved.append(entry)

    @defer_ctrl_c  # A Ctrl-C in here would leave the waiters parked under their shields.
    async def commit(self) -> None:
        """Save the entries and the states' changes as one. A `StateError` comes after all else has been saved.

        Those who commit while an append is under way share the next one.
        """
        self.record_states()
        problem, self._problem = self._problem, None
        goal = self.session.entries
        while self._committing and self._saved < goal:
            with anyio.CancelScope(shield=True):
                await self._queue.wait()
            self.record_states()  # They belong with the entries that have come in since.
        if self._failure is not None:  # Later entries would leave a hole, so the session stays as after a crash.
            raise self._failure
        if type(self._lease) is Unsaved:
            self.unsaved.clear()
        elif self._saved < goal:
            self._committing, count = True, len(self.unsaved)
            try:
                await self._lease.append(self._saved, self.unsaved[:], self.session.phase)
                self.session._note_stored(self.unsaved[:count])
                del self.unsaved[:count]
                self._saved += count
            except Exception as error:
                self._failure = error
                raise
            finally:
                self._committing = False
                if self._queue:
                    self._queue.wake_all()
        if problem:
            raise problem

    def record_states(self, *, by_tool: bool = False) -> None:
        session, live = self.session, self.invocation_state
        differs = _state.differs if session.phase == "running" else _state.differs_at_all
        if differs(session.state, self.journal.state):
            self._record_changes("", session.state, self.journal.state, differs, by_tool)
        if session._root and live is not None and differs(session.invocation_state, live):
            self._record_changes(session._root.id, session.invocation_state, live, differs, by_tool)

    def _record_changes(
        self, owner: str, saved: dict[str, Any], live: dict[str, Any], differs: _state.Comparison, by_tool: bool
    ) -> None:
        changes, problem = _state.changes(saved, live, "invocation_state" if owner else "state", differs)
        self._problem = self._problem or problem
        if changes:
            self.record(StateChanged(owner, now(), tuple(changes), by_tool))
