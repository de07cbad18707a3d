"""What the store holds, read once for all the pages that are open."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

import trio

from ..journal import SessionInfo, Store
from ..stores import SessionSummary, list_sessions
from ..stores._browse import _summarize
from .activity import Activity

T = TypeVar("T")

_BATCH = 200
_HANDOVER = "temporal_handover"  # A worker's note to the next one. No person need answer it.


class Catalog:
    def __init__(self, store: Store, activity: Activity) -> None:
        self.store = store
        self._paused: dict[str, SessionSummary] = {}
        self.sessions = _Recent(self._read_sessions, activity)
        self.questions = _Recent(self._read_questions, activity)

    async def summaries(self, infos: Sequence[SessionInfo]) -> list[SessionSummary]:
        found = []
        for start in range(0, len(infos), _BATCH):
            found += filter(None, [await _summarize(self.store, info) for info in infos[start : start + _BATCH]])
        return found

    async def _read_sessions(self) -> list[SessionInfo]:
        """The latest first."""
        infos = [info async for info in list_sessions(self.store)]
        return sorted(infos, key=lambda info: -info.updated)

    async def _read_questions(self) -> list[tuple[SessionSummary, str]]:
        """Each open question's session and id. The longest wait comes first."""
        infos = [info async for info in list_sessions(self.store, "paused")]
        same = {info.id: self._paused[info.id] for info in infos if is_current(self._paused.get(info.id), info)}
        changed = await self.summaries([info for info in infos if info.id not in same])
        self._paused = same | {summary.id: summary for summary in changed}
        return [
            (summary, question.id)
            for summary in sorted(self._paused.values(), key=lambda summary: summary.updated)
            for question in summary.interrupts
            if question.subscriber != _HANDOVER
        ]


def is_current(known: SessionInfo | None, info: SessionInfo) -> bool:
    if known is None:
        return False
    return (known.entries, known.updated, known.leased) == (info.entries, info.updated, info.leased)


class _Recent(Generic[T]):
    """A reading that serves for a second, or until a run here pauses or ends.

    It always serves for four times as long as it took, so that a slow one cannot crowd out the runs.
    """

    def __init__(self, read: Callable[[], Awaitable[T]], activity: Activity) -> None:
        self._read, self._activity = read, activity
        self._lock = trio.Lock()
        self._value: T
        self._ended, self._took, self._turning_points = -math.inf, 0.0, 0

    async def get(self) -> T:
        async with self._lock:
            began, turning_points = trio.current_time(), self._activity.turning_points
            age = began - self._ended
            if age >= 4 * self._took and (age >= 1 or turning_points != self._turning_points):
                self._value = await self._read()
                self._ended, self._turning_points = trio.current_time(), turning_points
                self._took = self._ended - began
            return self._value
