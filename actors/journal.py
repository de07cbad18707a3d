"""A session as an append-only list of entries, and the protocol of the stores that keep one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import msgspec

from hookbus import Interrupt, Message, Reason, Usage

from ._errors import StoreError
from ._journal.encoding import decode, encode
from ._journal.entries import (
    Answered,
    CallEnded,
    CallJudged,
    CallSuspended,
    Change,
    Concluded,
    Consulted,
    Copied,
    Decided,
    Ended,
    Entry,
    Equipment,
    HandedOff,
    Held,
    HeldAnswer,
    HeldCall,
    HeldPrompt,
    HeldRequest,
    HeldResult,
    HeldTool,
    Imported,
    Paused,
    Phase,
    Progressed,
    Prompted,
    Replaced,
    Replied,
    Requested,
    Resumed,
    Sender,
    Started,
    StateChanged,
    Stopping,
    Told,
)

__all__ = [
    "FORMAT_VERSION",
    "Account",
    "Answered",
    "CallEnded",
    "CallJudged",
    "CallSuspended",
    "Change",
    "Concluded",
    "Consulted",
    "Copied",
    "Decided",
    "Ended",
    "Entry",
    "Equipment",
    "HandedOff",
    "Held",
    "HeldAnswer",
    "HeldCall",
    "HeldPrompt",
    "HeldRequest",
    "HeldResult",
    "HeldTool",
    "Imported",
    "Lease",
    "Match",
    "Only",
    "Paused",
    "Phase",
    "Progressed",
    "Prompted",
    "Replaced",
    "Replied",
    "Requested",
    "Resumed",
    "Sender",
    "SessionInfo",
    "Snapshot",
    "Started",
    "StateChanged",
    "Stopping",
    "Store",
    "StoreWrapper",
    "Summary",
    "Told",
    "decode",
    "encode",
]

FORMAT_VERSION = 3
"""The format that stores write. They open every earlier one."""

Account: TypeAlias = dict[str, Any]
"""A small piece of JSON that a store keeps apart from any session, for a limit that spans sessions."""

Only: TypeAlias = Literal["paused", "running", "crashed", "failed"]
"""The sessions to which a search is confined."""

T = TypeVar("T")


class _Mark(msgspec.Struct, frozen=True):
    """How many entries a journal had, and which was the last. That tells it from a later one under the same id."""

    entries: int
    invocation: str
    time: float


class _Spent(msgspec.Struct, frozen=True):
    """The sum of some model calls that had the same prices. `time` is that of the first."""

    model: str
    time: float
    calls: int
    usage: Usage
    served_by: str | None = None


class Summary(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a listing shows of a session. A store keeps a copy, as msgspec encodes it. Its fields may change."""

    mark: _Mark
    outcome: str | None = None
    spent: dict[str, _Spent] = {}
    interrupts: tuple[Interrupt, ...] = ()


class Snapshot(msgspec.Struct, frozen=True):
    """A session between two invocations. A store keeps a copy, as msgspec encodes it. Its fields may change."""

    summary: Summary
    seq: int
    messages: tuple[Message, ...]
    state: dict[str, Any]
    equipment: dict[str, Equipment]
    unseen: str | None
    route: tuple[str, ...] = ()


class SessionInfo(msgspec.Struct, frozen=True):
    """A session that is `running` but not `leased` has crashed. `updated` is the time of its last entry.

    `summary` is the latest that `Store.write_summary` was given, if the store keeps that.
    """

    id: str
    phase: Phase
    leased: bool
    entries: int
    updated: float
    summary: Summary | None = None


class Match(msgspec.Struct, frozen=True):
    """A session that a search has found, and the entry that has the words. There is none if its id has the text."""

    session: SessionInfo
    entry: Entry | None = None


class Lease(Protocol):
    """The right to write to one session, which `Store.lease` gives to one owner at a time."""

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        """Add all the entries or none, and note the session's phase. A cancel scope does not interrupt it.

        Raise `LeaseLost` unless this lease still holds and the session has exactly `expected` entries.
        """


class Store(ABC):
    """Where sessions are kept. Failures are `StoreError`s, and no method blocks the event loop.

    A subclass writes the first five methods. With the defaults of the others, opening, listing and searching read whole
    journals, a told prompt is not stored until it begins, and a policy with `key=` fails.
    """

    @abstractmethod
    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        """The next page of entries from number `start` on. It is empty at the end, and for an unknown session."""

    @abstractmethod
    def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AbstractAsyncContextManager[Lease]:
        """Own the session for the block, or raise `SessionBusy`. A cancel scope does not interrupt the release.

        The store keeps the lease alive while this process lives. It calls `on_signal`, on the holder's loop, with a
        reason from `signal`, or with the code `lease_lost` when it finds the lease taken.
        """

    @abstractmethod
    async def signal(self, session: str, reason: Reason) -> bool:
        """Pass a reason to the lease's present holder, and no later one. Return False if there is none."""

    @abstractmethod
    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        """The next page of the sessions that have entries, in order of id. It is empty at the end."""

    @abstractmethod
    async def delete(self, session: str) -> bool:
        """Remove a session, and return whether there was one. Raise `SessionBusy` while it is leased."""

    async def write_summary(self, session: str, summary: Summary, snapshot: Snapshot | None) -> None:  # noqa: B027
        """Keep these beside the journal. The lease's holder calls it after its last append.

        They are used only where they still fit the journal, so a store may lose them, or return old ones.
        """

    async def read_snapshot(self, session: str, before: int | None = None) -> Snapshot | None:
        """The latest snapshot, or the latest of those that cover fewer than `before` entries."""
        return None

    async def search(self, text: str, only: Only | None, limit: int) -> Sequence[Match] | None:
        """The first `limit` results of `actors.stores.find_sessions`, or None to have every journal read instead."""
        return None

    async def write_told(self, session: str, prompt: Told) -> bool:
        """Keep a prompt without the session's lease, or return False to leave it in the agent's memory alone.

        It goes with its session, or in the same step as the append of the `Started` entry whose `told` is its id.
        """
        return False

    async def read_told(self, session: str, id: str | None = None) -> Sequence[Told]:
        """The prompts that are kept, the oldest first, or only the one with this id."""
        return ()

    async def delete_told(self, session: str, id: str) -> None:  # noqa: B027
        """Remove a prompt that was not queued after all."""

    async def read_account(self, name: str) -> Mapping[str, Any]:
        """An account that does not exist is empty."""
        return await self.change_account(name, dict)

    async def change_account(self, name: str, edit: Callable[[Account], T]) -> T:
        """Let `edit` change an account in place, with no other change in between, and return what `edit` does.

        `edit` may run in a thread, and more than once, even on an account that it has changed already.
        """
        raise StoreError(
            f"{type(self).__name__} keeps no accounts, which a policy with key= needs. Give it the method "
            "change_account, or if it wraps another store, make it a subclass of actors.journal.StoreWrapper."
        )


class StoreWrapper(Store):
    """A store that passes every call on to `inner`. Subclass it, and override what you want to watch.

    Summaries, snapshots and told prompts hold a session's text too. So a store that encrypts entries, or changes ids,
    subclasses `Store`.
    """

    def __init__(self, inner: Store) -> None:
        self.inner = inner

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        return await self.inner.read(session, start)

    def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AbstractAsyncContextManager[Lease]:
        return self.inner.lease(session, on_signal)

    async def signal(self, session: str, reason: Reason) -> bool:
        return await self.inner.signal(session, reason)

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        return await self.inner.sessions(after, phase)

    async def delete(self, session: str) -> bool:
        return await self.inner.delete(session)

    async def write_summary(self, session: str, summary: Summary, snapshot: Snapshot | None) -> None:
        await self.inner.write_summary(session, summary, snapshot)

    async def read_snapshot(self, session: str, before: int | None = None) -> Snapshot | None:
        return await self.inner.read_snapshot(session, before)

    async def search(self, text: str, only: Only | None, limit: int) -> Sequence[Match] | None:
        return await self.inner.search(text, only, limit)

    async def write_told(self, session: str, prompt: Told) -> bool:
        return await self.inner.write_told(session, prompt)

    async def read_told(self, session: str, id: str | None = None) -> Sequence[Told]:
        return await self.inner.read_told(session, id)

    async def delete_told(self, session: str, id: str) -> None:
        await self.inner.delete_told(session, id)

    async def read_account(self, name: str) -> Mapping[str, Any]:
        return await self.inner.read_account(name)

    async def change_account(self, name: str, edit: Callable[[Account], T]) -> T:
        return await self.inner.change_account(name, edit)
