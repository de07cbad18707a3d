"""Time of day, and the bounded grace that clean-up gets under cancellation."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

GRACE = 5.0
PATIENCE = 60.0

_epoch = trio.lowlevel.RunVar[float]("epoch")
_pinned = trio.lowlevel.RunVar[bool]("pinned", default=False)


def now() -> float:
    """Unix time that never lags trio's clock, so that a mock clock also moves expiries and rate windows."""
    if not trio.lowlevel.in_trio_run():  # In a blocking subscriber's thread, or on another event loop.
        return time.time()
    wall, elapsed = time.time(), trio.current_time()
    try:
        followed = _epoch.get() + elapsed
    except LookupError:
        followed = -math.inf
    if wall > followed and not _pinned.get():
        _epoch.set(wall - elapsed)
        return wall
    return followed


def set_now(unix_time: float) -> None:
    """Make `now` read this time, and follow trio's clock alone until this `trio.run` ends. For replays and tests."""
    _epoch.set(unix_time - trio.current_time())
    _pinned.set(True)


async def gracefully(wait: Callable[[], Awaitable[object]]) -> None:
    """Wait; if cancelled, wait `GRACE` more and return. The cancellation recurs at the caller's next checkpoint."""
    try:
        await wait()
    except trio.Cancelled:
        with trio.move_on_after(GRACE, shield=True):
            await wait()


class Limit:
    """A shielded scope, and the time after which no deadline of it may lie."""

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.latest = math.inf


@asynccontextmanager
async def grace_period() -> AsyncIterator[Limit]:
    """`gracefully` for work that cannot be started twice: a watcher tells the shielded work of a cancellation."""
    limit = Limit()

    async def watch() -> None:
        try:
            await trio.sleep_forever()
        except trio.Cancelled:
            limit.latest = trio.current_time() + GRACE
            limit.scope.deadline = min(limit.scope.deadline, limit.latest)

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            yield limit
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None  # The watcher raises nothing, so this is the body's own exception.
