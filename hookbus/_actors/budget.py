"""How long a shutdown waits for clean-up.

All the waits of one shutdown, those of the buses inside it included, draw on one budget of time. Each may take half of
what is left, so that the whole is bounded however many actors hang, and those that come after them still get some
time. Work that makes progress costs nothing. Under cancellation a second, much smaller budget applies: the grace.
"""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import anyio

from .._loop.cancellation import GRACE, is_cancellation, scope_is_cancelled, wait_regardless
from .._loop.core import current_task, current_time

STALL_TIMEOUT = 60.0  # For work that makes no progress.

_LEAST = 0.01  # Enough for a task that has been cancelled to end.

_current: contextvars.ContextVar[Budget | None] = contextvars.ContextVar("hookbus.budget", default=None)


class Budget:
    """The time that one shutdown has left."""

    cancellation: BaseException | None = None  # asyncio's, which comes only once, and so is raised at the end.

    def __init__(self) -> None:
        self.task = current_task()
        self.given_up: set[object] = set()  # What has used up one share, and gets no other.
        self._for_stalls = 2 * STALL_TIMEOUT
        self._for_grace = 2 * GRACE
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
        share = left = max(self._for_stalls / 2, _LEAST)
        while left > 0:
            before, interval = progress(), min(left, GRACE)
            with anyio.move_on_after(interval):
                await until()
                return True
            if progress() == before:
                left -= interval
            else:
                left = share
        self._for_stalls -= share
        return False

    @contextmanager
    def graceful(self) -> Iterator[anyio.CancelScope]:
        """A scope that runs under cancellation too, for a share of the grace."""
        with self._share_of_grace() as seconds, anyio.move_on_after(seconds, shield=True) as scope:
            yield scope

    @contextmanager
    def _share_of_grace(self) -> Iterator[float]:
        began = current_time()
        yield max(self._for_grace / 2, _LEAST)
        self._for_grace -= current_time() - began


async def wait_within_budget(until: Callable[[], Awaitable[object]], progress: Callable[[], object] = tuple) -> bool:
    """Wait for as long as `progress` keeps changing, and return whether `until` returned.

    A cancellation shortens the wait, and is put off until the shutdown has ended.
    """
    with one_shutdown() as budget:
        return await budget.wait(until, progress)


def current_budget() -> Budget:
    """The budget of the shutdown that this task is in, or else a new one."""
    budget = _current.get()
    if budget is None or budget.task is not current_task():
        return Budget()
    return budget


@contextmanager
def one_shutdown() -> Iterator[Budget]:
    budget = current_budget()
    if budget is _current.get():
        yield budget
        return
    token = _current.set(budget)
    try:
        yield budget
    finally:
        _current.reset(token)
    if budget.cancellation:
        raise budget.cancellation
