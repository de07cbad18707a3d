"""The clock of a replay."""

from __future__ import annotations

import time
from collections.abc import Iterator
from types import CoroutineType, FrameType, GeneratorType

import trio


class ReplayClock(trio.abc.Clock):
    """It stands still while code runs, and skips each `trio.sleep`, so that a rate limit's wait costs nothing.

    Any other wait takes its real time. A mock clock would skip to the timeout of a guard that waits for a thread.
    """

    def __init__(self) -> None:
        self._now = 0.0
        self._waiting_since: float | None = None

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        if self._waiting_since is not None:
            self._now += time.perf_counter() - self._waiting_since
            self._waiting_since = None
        return self._now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if _sleeps_until(trio.lowlevel.current_root_task(), deadline):
            self._now = max(self._now, deadline)
        else:
            self._waiting_since = time.perf_counter()
        return deadline - self._now


def _sleeps_until(task: trio.lowlevel.Task | None, deadline: float) -> bool:
    if task is None or deadline == float("inf"):
        return False
    return any(
        frame.f_code is trio.sleep_until.__code__ and frame.f_locals["deadline"] == deadline
        for frame in _frames(task.coro)
    ) or any(_sleeps_until(child, deadline) for nursery in task.child_nurseries for child in nursery.child_tasks)


def _frames(waiting: object) -> Iterator[FrameType]:
    if isinstance(waiting, CoroutineType) and waiting.cr_frame:
        yield waiting.cr_frame
        yield from _frames(waiting.cr_await)
    elif isinstance(waiting, GeneratorType) and waiting.gi_frame:  # The bus drives a handler by hand to time it out.
        for value in waiting.gi_frame.f_locals.values():
            yield from _frames(value)
