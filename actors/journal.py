"""A session as an append-only list of entries, and the protocol of the stores that keep one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import msgspec

from hookbus import Reason

from ._errors import StoreError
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
)

__all__ = [
    "FORMAT_VERSION",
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
    "Started",
    "StateChanged",
    "Stopping",
    "Store",
    "decode",
    "encode",
]

FORMAT_VERSION = 2
"""The format that stores write. They open every earlier one."""

_encoder = msgspec.json.Encoder()


def encode(entry: Entry) -> bytes:
    """An entry as UTF-8 JSON."""
    return _encoder.encode(entry)


@functools.cache  # Building it takes longer than decoding many entries, and a program with no store needs none.
def _decoder() -> msgspec.json.Decoder[Entry]:
    return msgspec.json.Decoder(Entry)


def decode(data: bytes | str) -> Entry:
    """The entry that `encode` made this from. Raise `StoreError` if it is damaged."""
    try:
        return _decoder().decode(data)
    except (ValueError, TypeError, RecursionError) as error:
        raise StoreError(f"The journal has a damaged entry ({error}). Restore the store from a backup.") from None


class SessionInfo(msgspec.Struct, frozen=True):
    """A session that is `running` but not `leased` has crashed. `updated` is the time of its last entry."""

    id: str
    phase: Phase
    leased: bool
    entries: int
    updated: float


class Lease(Protocol):
    """The right to write to one session, which `Store.lease` gives to one owner at a time."""

    async def append(self, expected: int, entries: Sequence[Entry], phase: Phase) -> None:
        """Add all the entries or none, and note the session's phase. Cancellation does not interrupt it.

        Raise `LeaseLost` unless this lease still holds and the session has exactly `expected` entries.
        """


class Store(Protocol):
    """Where sessions are kept. Failures are `StoreError`s, and no method blocks the event loop."""

    async def read(self, session: str, start: int = 0) -> Sequence[Entry]:
        """The next page of entries from number `start` on. It is empty at the end, and for an unknown session."""

    def lease(self, session: str, on_signal: Callable[[Reason], None]) -> AbstractAsyncContextManager[Lease]:
        """Own the session for the block, or raise `SessionBusy`. Cancellation does not interrupt the release.

        The store keeps the lease alive while this process lives. It calls `on_signal`, on the holder's loop, with a
        reason from `signal`, or with the code `lease_lost` when it finds the lease taken.
        """

    async def signal(self, session: str, reason: Reason) -> bool:
        """Pass a reason to the lease's present holder, and no later one. Return False if there is none."""

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        """The next page of the sessions that have entries, in order of id. It is empty at the end."""

    async def delete(self, session: str) -> bool:
        """Remove a session, and return whether there was one. Raise `SessionBusy` while it is leased."""
