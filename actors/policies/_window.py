"""`SlidingWindow`."""

from __future__ import annotations

from collections.abc import Callable

from hookbus import BeforeModelCallEvent, hook

from ._policy import EARLY
from ._trimming import Trimming


class SlidingWindow(Trimming):
    """Drops the oldest messages for good, once there are more than `n` or the context overflows.

    The invocation's prompt and the latest exchange always stay. A trim leaves `keep` messages, by default just over
    half of `n`, so that the prompt cache holds until the next one.
    """

    def __init__(self, n: int, *, keep: int | None = None, name: str | None = None) -> None:
        super().__init__(n, keep, name)

    def _trimmer(self) -> Callable[[BeforeModelCallEvent], object]:
        return hook(self._trim, name=self.name, priority=EARLY)

    def _trim(self, event: BeforeModelCallEvent) -> None:
        if cut := self._cut(event):
            event.replace_history([*cut.task, *cut.recent])
