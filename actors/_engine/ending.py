"""How a run ends. The first cause wins, takes effect at once, and is written before the next commit."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable

import anyio
import msgspec

from hookbus import Reason
from hookbus.lowlevel import (
    Waiters,
    defer_ctrl_c,
)

from .. import journal as j
from ..model import ModelError

_SIGNAL = "hookbus.order"
_claims = threading.Lock()  # A blocking subscriber calls `stop` in a thread of its own.


class Halt(Exception):
    """Unwinds a run that has a cause to end."""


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
        code = f" ({error.code})" if isinstance(error, ModelError) else ""  # Its text stays in the process.
        return cls("error", Reason("error", f"The run failed with {type(error).__name__}{code}."), error=error)

    @classmethod
    def recorded(cls, entry: j.Stopping) -> Cause:
        reason = entry.reason or Reason.of(True)
        return cls(entry.stop_reason, reason, Order(reason, entry.by))

    def outranks(self, earlier: Cause | None) -> bool:
        """The first cause wins, but a failure outranks a decision, since the caller must learn of it."""
        return earlier is None or (self.error is not None and earlier.error is None)

    @property
    def by(self) -> str | None:
        return self.order.by if self.order else None

    @property
    def raises(self) -> bool:
        """Whether the caller gets an exception, and not a result."""
        return self.stop_reason in ("cancelled", "error")


Screen = Callable[[str, str], Awaitable[str]]  # Passes a code and its text through the hooks.


class Ending:
    """What ends a root and all its delegates.

    The first cause takes effect as soon as it is claimed, in any thread. Its reason may be a user's words, which have
    to pass the hooks before they are stored. Until they have, `_screen` is set, and the cause is not written.
    """

    cause: Cause | None = None
    _screen: Screen | None = None
    _stopped_at: int | None = None  # The `seq` of the event whose `stop` gave the reason.

    def __init__(self, write: Callable[[Cause], None]) -> None:
        self._write = write
        self._sleepers = Waiters()
        self.wakes = {self._sleepers}  # Those who wait no longer once there is a cause.

    def end(self, cause: Cause) -> None:
        """Take a cause whose reason is fit to store."""
        self.claim(cause)
        self._take_effect()

    @defer_ctrl_c  # A Ctrl-C must not leave the lock held.
    def claim(self, cause: Cause, screen: Screen | None = None, seq: int | None = None) -> None:
        """`end` for any thread, and for a reason that has yet to pass `screen`. `settle` does the rest."""
        with _claims:
            if cause.outranks(self.cause):
                self._screen, self._stopped_at = screen, seq
                self.cause = cause

    def screened(self, seq: int, reason: Reason) -> None:
        """An event that was stopped has settled, so its reason has passed the hooks."""
        if seq == self._stopped_at:
            self._reword(reason)
        self._take_effect()

    async def settle(self) -> None:
        """Have the cause screened and written."""
        if self._screen and self.cause:
            code, text = self.cause.reason.code, self.cause.reason.message
            self._reword(Reason(code, await self._screen(code, text)))
        self._take_effect()

    async def sleep(self, seconds: float) -> None:
        """Wait before a retry, but no longer than the run lasts."""
        with anyio.move_on_after(0 if self.cause else seconds):
            await self._sleepers.wait()

    def _reword(self, reason: Reason) -> None:
        if self._screen and self.cause:  # Otherwise another branch was quicker.
            self._screen, self.cause = None, msgspec.structs.replace(self.cause, reason=reason)

    def _take_effect(self) -> None:
        if self.cause:
            for waiters in self.wakes:
                waiters.wake_all()
            if not self._screen:
                self._write(self.cause)
