"""How long clean-up is waited for.

All the waits of one closing, those of the buses inside it included, draw on one allowance. Each may take half of what
is left, so that the whole is bounded however many actors hang, and those that come after them still get some time.
"""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import anyio

from ._loop.cancellation import GRACE as GRACE
from ._loop.cancellation import is_cancellation, scope_is_cancelled, wait_regardless
from ._loop.core import current_task, current_time

PATIENCE = 60.0  # For work that makes no progress.

_LEAST = 0.01  # Enough for a task that has been cancelled to end.

_current: contextvars.ContextVar[Patience | None] = contextvars.ContextVar("hookbus.patience", default=None)


class Patience:
    """The allowance of one closing."""

    cancellation: BaseException | None = None  # asyncio's, which comes only once, and so is raised at the end.

    def __init__(self) -> None:
        self.task = current_task()
        self.given_up: set[object] = set()  # What has used up one share, and gets no other.
        self._patience = 2 * PATIENCE
        self._grace = 2 * GRACE
        unwinding = sys.exception()
        self._cancelled = unwinding is not None and is_cancellation(unwinding)

    async def wait(self, until: Callable[[], Awaitable[object]], progress: Callable[[], object]) -> bool:
        if not self._cancelled:
            try:
                return await self._wait_for_progress(until, progress)
            except anyio.get_cancelled_exc_class() as cancellation:
                if not scope_is_cancelled():
                    self.cancellation = cancellation
                    self._cancelled = True
        with self._share_of_grace() as seconds:
            return await wait_regardless(until, seconds)

    async def _wait_for_progress(self, until: Callable[[], Awaitable[object]], progress: Callable[[], object]) -> bool:
        share = left = max(self._patience / 2, _LEAST)
        while left > 0:
            before, interval = progress(), min(left, GRACE)
            with anyio.move_on_after(interval):
                await until()
                return True
            if progress() == before:
                left -= interval
            else:
                left = share
        self._patience -= share
        return False

    @contextmanager
    def graceful(self) -> Iterator[anyio.CancelScope]:
        """A scope that runs under cancellation too, for a share of the grace."""
        with self._share_of_grace() as seconds, anyio.move_on_after(seconds, shield=True) as scope:
            yield scope

    @contextmanager
    def _share_of_grace(self) -> Iterator[float]:
        began = current_time()
        yield max(self._grace / 2, _LEAST)
        self._grace -= current_time() - began


async def wait_patiently(until: Callable[[], Awaitable[object]], progress: Callable[[], object] = tuple) -> bool:
    """Wait for as long as `progress` keeps changing, and return whether `until` returned.

    A cancellation shortens the wait, and is put off until the closing has ended.
    """
    with one_closing() as patience:
        return await patience.wait(until, progress)


def current_patience() -> Patience:
    """The allowance of the closing that this task is in, or else a new one."""
    patience = _current.get()
    if patience is None or patience.task is not current_task():
        return Patience()
    return patience


@contextmanager
def one_closing() -> Iterator[Patience]:
    patience = current_patience()
    if patience is _current.get():
        yield patience
        return
    token = _current.set(patience)
    try:
        yield patience
    finally:
        _current.reset(token)
    if patience.cancellation:
        raise patience.cancellation
