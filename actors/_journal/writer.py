"""An agent's hold on its session: catching up with the store, the lease, and commits."""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any

import anyio

from hookbus import Reason, now
from hookbus.lowlevel import Waiters, defer_ctrl_c

from .._errors import StateError, StoreError
from ..journal import Entry, Lease, StateChanged, Store
from . import loading
from . import state as _state
from .session import Session


def check_session_id(value: object, option: str = "session") -> None:
    if not (isinstance(value, str) and 0 < len(value) <= 256 and value.isprintable()):
        raise ValueError(f"{option} takes an id of 1 to 256 printable characters.")


def check_store(store: object) -> None:
    if not isinstance(store, Store):
        raise TypeError(
            f"store takes a store, as in SQLiteStore('agent.db'), not {type(store).__name__}. Make a store of your own "
            "a subclass of actors.journal.Store, or of actors.journal.StoreWrapper if it wraps another."
        )


class Journal:
    """`session` is what is saved, or about to be. `state` is the dict that users change.

    With no store, entries are applied to `session` and dropped.
    """

    def __init__(self, store: Store | None, session_id: str, defaults: dict[str, Any]) -> None:
        self.store = store
        self.session_id = session_id
        self.session = Session()
        self._defaults = defaults
        self.state = _state.State.sharing(defaults)
        self.counter: Iterator[int] = itertools.count()
        self._stale = store is not None  # The fold is not the store's: it was never read, or a commit has failed.

    @property
    def changed(self) -> bool:
        return not self._stale and bool(self._edited_keys())

    def _edited_keys(self) -> set[str]:
        return _state.edited_keys(self._defaults | self.session.state, self.state)

    async def refresh(self) -> None:
        """Take in what other processes wrote. A key of `state` that was changed here since keeps its new value."""
        if self.store is None:
            return
        session = self.session
        news = None if self._stale else await loading.entries_after(self.store, self.session_id, session)
        if news == []:
            return
        if news is None:
            session = await loading.load(self.store, self.session_id)
        edited = self._edited_keys()
        self.session, self._stale = session, True
        loading.take(self.session_id, session, news or ())
        self._stale = False
        for key in self.state.keys() - edited:
            del self.state[key]
        self.state.share({key: value for key, value in (self._defaults | session.state).items() if key not in edited})
        self.counter = itertools.count(max(next(self.counter), session._seq + 1))

    @asynccontextmanager
    async def writer(self, on_signal: Callable[[Reason], None] = lambda reason: None) -> AsyncIterator[Writer]:
        async with nullcontext() if self.store is None else self.store.lease(self.session_id, on_signal) as lease:
            await self.refresh()
            writer, found = Writer(self, lease), self.session.entries
            try:
                yield writer
            finally:
                writer.is_open = False
                self._stale = self.store is not None and bool(writer.unsaved)
                if self.store is not None and self.session.entries > found and not self._stale:
                    summary, snapshot = loading.summary_of(self.session), loading.snapshot_if_due(self.session)
                    with anyio.CancelScope(shield=True), suppress(StoreError):  # The journal has all that they hold.
                        await self.store.write_summary(self.session_id, summary, snapshot)


class Writer:
    """Entries are applied when recorded, and reach the store together at the next commit."""

    def __init__(self, journal: Journal, lease: Lease | None) -> None:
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
        self.session._add(entry)
        self.unsaved.append(entry)

    @defer_ctrl_c  # A Ctrl-C in here would leave the waiters parked under their shields.
    async def commit(self, *, exact: bool = False) -> None:
        """Save the entries and the states' changes as one. A `StateError` comes after all else has been saved.

        Those who commit while an append is under way share the next one. A change among 1, 1.0 and True is looked for
        only if the commit is `exact`, as one that ends or pauses an invocation always is.
        """
        self.record_states(exact=exact or (self.session.phase != "running" and bool(self.unsaved)))
        problem, self._problem = self._problem, None
        goal = self.session.entries
        while self._committing and self._saved < goal:
            with anyio.CancelScope(shield=True):
                await self._queue.wait()
            self.record_states()  # They belong with the entries that have come in since.
        if self._failure is not None:  # Later entries would leave a hole, so the session stays as after a crash.
            raise self._failure
        if self._lease is None:
            self.unsaved.clear()
        elif self._saved < goal:
            await self._append(self._lease, self.unsaved[:])
        if problem:
            raise problem

    async def _append(self, lease: Lease, entries: list[Entry]) -> None:
        self._committing = True
        try:
            await lease.append(self._saved, entries, self.session.phase)
            loading.count_stored(self.session, entries)
            del self.unsaved[: len(entries)]
            self._saved += len(entries)
        except Exception as error:
            self._failure = error
            raise
        finally:
            self._committing = False
            self._queue.wake_all()

    def record_states(self, *, by_tool: bool = False, exact: bool = False) -> None:
        session, state = self.session, self.journal.state
        if (session.state or state) and self._record_changes("", session.state, state, by_tool, exact):
            state.follow(session.state)
        if session._root and self.invocation_state is not None and (session.invocation_state or self.invocation_state):
            self._record_changes(session._root.id, session.invocation_state, self.invocation_state, by_tool, exact)

    def _record_changes(
        self, owner: str, saved: dict[str, Any], live: dict[str, Any], by_tool: bool, exact: bool
    ) -> bool:
        if not exact and not _state.differs(saved, live):
            return False
        differs = _state.differs_at_all if exact else _state.differs
        changes, problem = _state.changes(saved, live, "invocation_state" if owner else "state", differs)
        self._problem = self._problem or problem
        if changes:
            self.record(StateChanged(owner, now(), tuple(changes), by_tool))
        return bool(changes)
