"""A session as an append-only list of entries, and the protocol of the stores that keep one.

These structs are the stored format: a field is added with a default, and never renamed, removed or redefined.
Each holds only what has passed its hooks.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Protocol, TypeAlias

import msgspec

from hookbus import Decision, Interrupt, Message, Reason, Status, ToolResult, ToolSpec, Usage

from ._errors import StoreError

__all__ = [
    "FORMAT_VERSION",
    "Answered",
    "CallEnded",
    "CallJudged",
    "CallSuspended",
    "Change",
    "Consulted",
    "Decided",
    "Ended",
    "Entry",
    "Equipment",
    "Held",
    "HeldCall",
    "HeldPrompt",
    "HeldRequest",
    "HeldResult",
    "Lease",
    "Paused",
    "Phase",
    "Prompted",
    "Replaced",
    "Replied",
    "Requested",
    "Resumed",
    "SessionInfo",
    "Started",
    "StateChanged",
    "Store",
    "decode",
    "encode",
]

FORMAT_VERSION = 1


class _Record(msgspec.Struct, frozen=True, tag=True, omit_defaults=True, repr_omit_defaults=True):
    pass


class _Entry(_Record, frozen=True):
    invocation: str
    time: float


class Equipment(_Record, frozen=True):
    """What an agent's requests start from, before any hook."""

    model: str
    system: str | None = None
    tools: tuple[ToolSpec, ...] = ()


class Started(_Entry, frozen=True):
    """A delegate has a `parent`, the `call_id` that it serves, and a `key` by which that call finds it again.

    `direct` is the id and the tool of a `call_tool`. `subscribers` are those that a resume must bring back.
    `equipment` is None if it is what the last agent of this name had in this session.
    """

    agent: str
    tools: tuple[str, ...] = ()
    subscribers: tuple[str, ...] = ()
    parent: str | None = None
    call_id: str | None = None
    key: str | None = None
    direct: tuple[str, str] | None = None
    equipment: Equipment | None = None


class Prompted(_Entry, frozen=True):
    message: Message
    follow_up: bool = False


class Replaced(_Entry, frozen=True):
    """The whole history from here on."""

    messages: tuple[Message, ...]


class Requested(_Entry, frozen=True):
    """`BeforeModelCallEvent` has settled, or was cancelled. `hidden` is as in `Replied`."""

    model: str
    hidden: tuple[str, ...] = ()


class Replied(_Entry, frozen=True):
    """One attempt at a model call. `message` is None if it failed, was withheld or is to be retried.

    `hidden` names the tools that hooks took out of the request.
    """

    model: str
    stop_reason: str
    usage: Usage
    duration: float
    message: Message | None = None
    retry: bool = False
    code: str | None = None
    hidden: tuple[str, ...] = ()
    follow_up: tuple[str, ...] = ()
    retryable: bool = False


class Consulted(_Entry, frozen=True):
    """A model call by an agent that a subscriber invoked. Its text is not kept: it may quote what was then removed."""

    agent: str
    model: str
    usage: Usage
    duration: float


class CallJudged(_Entry, frozen=True):
    """`BeforeToolCallEvent` has settled. With the verdict `run`, this is the intent that is on disk before the tool.

    `proposed` is the model's input, validated, where that differs from `input`.
    """

    call_id: str
    verdict: Literal["run", "supplied", "cancelled"]
    input: Mapping[str, Any]
    proposed: Mapping[str, Any] | None = None


class CallSuspended(_Entry, frozen=True):
    """The tool was left because its delegate paused. It is entered again on resume."""

    call_id: str


class CallEnded(_Entry, frozen=True):
    """One attempt has ended. `note` is added to the result that the model reads."""

    call_id: str
    status: Status
    result: ToolResult
    duration: float = 0.0
    retry: bool = False
    code: str | None = None
    note: str | None = None


class HeldPrompt(_Record, frozen=True):
    message: Message


class HeldRequest(_Record, frozen=True):
    """`messages` and `tools` are None where the hooks left them alone."""

    model: str
    system: str | None = None
    messages: tuple[Message, ...] | None = None
    tools: tuple[ToolSpec, ...] | None = None


class HeldCall(_Record, frozen=True):
    input: Mapping[str, Any]
    schema: Mapping[str, Any]
    result: ToolResult | None = None


class HeldResult(_Record, frozen=True):
    status: Status
    result: ToolResult
    duration: float = 0.0
    reason: Reason | None = None
    retry: bool = False
    retry_after: float = 0.0


class Held(_Entry, frozen=True):
    """An event waits for answers, with the values that its hooks left."""

    event: HeldPrompt | HeldRequest | HeldCall | HeldResult
    interrupts: tuple[Interrupt, ...]
    call_id: str | None = None


class Answered(_Entry, frozen=True):
    interrupt: str
    value: Any
    call_id: str | None = None
    input: Mapping[str, Any] | None = None
    by: str | None = None


class Decided(_Entry, frozen=True):
    """`consulted` marks decisions about an agent that a subscriber invoked, whose events are not kept."""

    decisions: tuple[Decision, ...]
    consulted: bool = False


class Change(msgspec.Struct, frozen=True, array_like=True):
    op: Literal["set", "delete", "extend"]
    path: tuple[str | int, ...]
    value: Any = None


class StateChanged(_Entry, frozen=True):
    """Changes to `invocation_state`, or to the session's `state` if `invocation` is empty.

    `by_tool` marks those that were found as a tool returned, before the hooks of its closing.
    """

    changes: tuple[Change, ...]
    by_tool: bool = False


class Paused(_Entry, frozen=True):
    seq: int
    subscribers: tuple[str, ...] = ()


class Resumed(_Entry, frozen=True):
    subscribers: tuple[str, ...] = ()
    retired: tuple[str, ...] = ()
    by: str | None = None


class Ended(_Entry, frozen=True):
    """`reason` is there if the run was cancelled or failed."""

    seq: int
    stop_reason: str
    reason: Reason | None = None


Entry: TypeAlias = (
    Started
    | Prompted
    | Replaced
    | Requested
    | Replied
    | Consulted
    | CallJudged
    | CallSuspended
    | CallEnded
    | Held
    | Answered
    | Decided
    | StateChanged
    | Paused
    | Resumed
    | Ended
)

_encoder = msgspec.json.Encoder()


def encode(entry: Entry) -> bytes:
    """An entry as UTF-8 JSON."""
    return _encoder.encode(entry)


def decode(data: bytes | str) -> Entry:
    try:
        entry: Entry = msgspec.json.decode(data, type=Entry)
    except (ValueError, TypeError, RecursionError) as error:
        raise StoreError(f"The journal has a damaged entry ({error}). Restore the store from a backup.") from None
    return entry


Phase: TypeAlias = Literal["idle", "running", "paused"]


class SessionInfo(msgspec.Struct, frozen=True):
    """A session that is `running` but not `leased` has crashed. `updated` is the time of its last entry."""

    id: str
    phase: Phase
    leased: bool
    entries: int
    updated: float


class Lease(Protocol):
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

        The store keeps the lease alive while this process lives. It calls `on_signal`, in trio's thread, with a
        reason from `signal`, or with the code `lease_lost` when it finds the lease taken.
        """

    async def signal(self, session: str, reason: Reason) -> bool:
        """Pass a reason to the lease's present holder, and no later one. Return False if there is none."""

    async def sessions(self, after: str = "", phase: Phase | None = None) -> Sequence[SessionInfo]:
        """The next page of the sessions that have entries, in order of id. It is empty at the end."""

    async def delete(self, session: str) -> bool:
        """Remove a session, and return whether there was one. Raise `SessionBusy` while it is leased."""
