"""The threads in which a store waits for its database, and for how long."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

from hookbus.lowlevel import checkpoint_if_cancelled, run_in_thread

from .._errors import StoreError

T = TypeVar("T")

_waiting_since: ContextVar[float] = ContextVar("waiting_since")


def deadline(timeout: float) -> float:
    """When the work in this thread must stop waiting for the database, by `time.monotonic`."""
    return _waiting_since.get(time.monotonic()) + timeout


class Lane:
    """A queue for a few threads. They are the store's own, so that stuck tools cannot starve a commit.

    Time in a queue that stands still counts against the timeout. So a hundred agents that wait for one locked file
    give up together, and not one after the other.
    """

    def __init__(self, threads: int, timeout: float, *, abandon_on_cancel: bool) -> None:
        self._limiter = threading.Semaphore(threads)
        self._timeout = timeout
        self._abandon_on_cancel = abandon_on_cancel
        self._last_success = 0.0
        self._last_failure: tuple[float, str] = (0.0, "")

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        asked = time.monotonic()

        def in_turn() -> T:
            with self._limiter:
                return self._in_thread(asked, work, arguments)

        await checkpoint_if_cancelled()
        with anyio.CancelScope(shield=not self._abandon_on_cancel):
            return await run_in_thread(in_turn)

    def _in_thread(self, asked: float, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        since = max(asked, self._last_success)
        failed, cause = self._last_failure
        if failed >= since + self._timeout:
            raise Unavailable(cause)
        _waiting_since.set(since)
        try:
            result = work(*arguments)
        except Unavailable as error:
            self._last_failure = (time.monotonic(), str(error))
            raise
        self._last_success = time.monotonic()
        return result


class Unavailable(StoreError):
    """The database stayed locked or out of reach. That holds for whoever else has waited as long."""
