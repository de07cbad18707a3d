"""How a run ends. The first cause wins, takes effect at once, and is written before the next commit."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable

import anyio
import msgspec

from hookbus import Reason
from hookbus.lowlevel import (
    Flag,
    defer_ctrl_c,
)

from .. import journal as j

_SIGNAL = "hookbus.order"
_claims = threading.Lock()  # A blocking or an asyncio subscriber calls `stop` in a thread of its own.


class Halt(Exception):
    """Unwinds a run whose `Ending` has a cause."""


class Order(msgspec.Struct, frozen=True):
    """A caller's wish that the invocation end: from `Agent.cancel`, or from a prompt that steers."""

    reason: Reason
    by: str | None = None
    keep_text: bool = False
    steer: bool = False

    @classmethod
    def to_steer(cls, by: str | None) -> Order:
        return cls(Reason("steered", "The user sent a new message."), by, steer=True)

    def as_signal(self) -> Reason:
        """A store carries only a reason to the process that owns the session."""
        if self == Order(self.reason):
            return self.reason
        return Reason(_SIGNAL, msgspec.json.encode(self).decode())

    @classmethod
    def from_signal(cls, signal: Reason) -> Order:
        if signal.code == _SIGNAL:
            return msgspec.json.decode(signal.message, type=cls)
        return cls(signal)


class Cause(msgspec.Struct, frozen=True):
    """Why a run ends before its model is done."""

    stop_reason: str  # `cancelled`, `error`, `steered`, or the name of a limit.
    reason: Reason
    order: Order | None = None
    error: Exception | None = None  # What the caller gets in place of `InvocationCancelled`.
    failed_hook: Exception | None = None  # The exception of the subscriber whose failure cancelled the run.

    @classmethod
    def cancelled(cls, reason: Reason, failed_hook: Exception | None = None) -> Cause:
        return cls("cancelled", reason, failed_hook=failed_hook)

    @classmethod
    def limit(cls, name: str, value: int) -> Cause:
        return cls(name, Reason(name, f"The run reached its limit, {name}={value}."))

    @classmethod
    def ordered(cls, order: Order) -> Cause:
        return cls("steered" if order.steer else "cancelled", order.reason, order)

    @classmethod
    def failed(cls, error: Exception) -> Cause:
        # The exception's text stays in the process.
        return cls("error", Reason("error", f"The run failed with {type(error).__name__}."), error=error)

    @classmethod
    def recorded(cls, entry: j.Stopping) -> Cause:
        reason = entry.reason or Reason.of(True)
        return cls(entry.stop_reason, reason, Order(reason, entry.by))

    @property
    def by(self) -> str | None:
        return self.order.by if self.order else None

    @property
    def raises(self) -> bool:
        """Whether the caller gets an exception, and not a result."""
        return self.stop_reason in ("cancelled", "error")


Screen = Callable[[Reason], Awaitable[Reason]]


class Ending:
    """The one owner of how a run ends. Each run has its own, under one that it shares with its root and delegates."""

    # What follows is set while the reason is in a user's words, which no hook has seen yet.
    _screen: Screen | None = None
    _stopped_at: int | None = None  # The `seq` of the event whose `stop` gave that reason.

    _cause: Cause | None = None
    _written = False
    _woken: Flag | None = None

    def __init__(self, write: Callable[[Cause], None], shared: Ending | None = None) -> None:
        self._write = write
        self._shared = shared

    @property
    def cause(self) -> Cause | None:
        if self._shared is None or (shared := self._shared._cause) is None:
            return self._cause
        if shared.error is not None:
            return shared
        return self._cause or shared

    def end(self, cause: Cause) -> None:
        """Take a cause whose reason is fit to store, unless there is one already."""
        self.claim(cause)
        self._take_effect()

    @defer_ctrl_c  # A Ctrl-C must not leave the lock held.
    def claim(self, cause: Cause, screen: Screen | None = None, seq: int | None = None) -> None:
        """`end` for any thread, and for a reason that has yet to pass `screen`. `settle` does the rest."""
        with _claims:
            if self.cause is None:
                self._screen, self._stopped_at = screen, seq
                self._cause = cause

    @defer_ctrl_c
    def fail(self, error: Exception) -> None:
        """A failure outranks a decision, since the caller must learn of it."""
        with _claims:
            if self._cause is None or self._cause.error is None:
                self._screen, self._cause = None, Cause.failed(error)
        self._take_effect()

    def screened(self, seq: int, reason: Reason) -> None:
        """An event that was stopped has settled, so its reason has passed the hooks."""
        if self._screen and seq == self._stopped_at:
            self._reword(reason)
        self._take_effect()

    async def settle(self) -> Cause | None:
        """Return the cause, once it is screened and written."""
        if self._shared:
            await self._shared.settle()
        if self._screen and self._cause:
            reason = await self._screen(self._cause.reason)
            if self._screen is not None:  # Otherwise another branch was quicker.
                self._reword(reason)
        self._take_effect()
        return self.cause

    async def sleep(self, seconds: float) -> None:
        """Wait before a retry, but no longer than the run lasts."""
        if self._shared:
            await self._shared.sleep(seconds)
            return
        if self._woken is None:
            self._woken = Flag()
        with anyio.move_on_after(seconds if self._cause is None else 0):
            await self._woken.wait()

    def wake(self) -> None:
        if self._woken is not None:
            self._woken.set()

    def _reword(self, reason: Reason) -> None:
        assert self._cause
        self._screen, self._cause = None, msgspec.structs.replace(self._cause, reason=reason)

    def _take_effect(self) -> None:
        if self._cause is None:
            return
        self.wake()
        if not self._screen and not self._written:
            self._written = True
            self._write(self._cause)
