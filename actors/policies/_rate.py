"""`RateLimit`."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import trio

from hookbus import AfterToolCallEvent, BeforeModelCallEvent, BeforeToolCallEvent, Reason, guard, now, observer

from . import _options as check
from ._policy import Policy, Subscribers, call_key

_Call: TypeAlias = BeforeToolCallEvent | BeforeModelCallEvent


class RateLimit(Policy):
    """Lets at most `calls` begin in any `seconds`. Each attempt counts; a refused call does not.

    Args:
        counts: Tool calls or model calls.
        tools: Count and limit only these names or globs.
        wait: Wait for a place, in order of arrival. Otherwise refuse the call.
        shared: Keep one window for all the sessions that this instance serves, and not one for each.
    """

    def __init__(
        self,
        calls: int,
        seconds: float,
        *,
        counts: Literal["tools", "models"] = "tools",
        tools: check.Globs | None = None,
        wait: bool = True,
        shared: bool = False,
        name: str | None = None,
    ) -> None:
        self._calls = check.whole("calls", calls, 1)
        self._seconds = check.amount("seconds", seconds, "seconds")
        self._counts = check.one_of("counts", counts, "tools", "models")
        if counts == "models" and tools is not None:
            raise TypeError("tools= picks among tool calls, so it does not go with counts='models'. List two limits.")
        self._tools = None if tools is None else check.globs("tools", tools)
        self._wait = check.flag("wait", wait)
        self._shared: dict[str, float] | None = {} if check.flag("shared", shared) else None
        counted = None if counts == "tools" else counts
        super().__init__(name, calls, self._seconds, counts=counted, tools=self._tools, refuses=not wait, shared=shared)

    def __iter__(self) -> Subscribers:
        on = BeforeToolCallEvent if self._counts == "tools" else BeforeModelCallEvent
        # Last of all: a place is for a call that is about to begin, not for one that waits a day for its approval.
        yield guard(self._admit, on=on, name=self.name, priority=-math.inf, timeout=None, **check.only(self._tools))
        yield observer(self._settle, on=on, name=self.name, **check.only(self._tools))
        if self._counts == "tools":
            yield observer(self._close, name=self.name)

    async def _admit(self, event: _Call) -> None:
        if event.cancel or event.interrupts:
            return
        if isinstance(event, BeforeToolCallEvent) and call_key(event) in self._notes(event.invocation_state):
            return  # It has begun already, and is judged again because its delegate paused.
        moment = now()
        starts = self._starts(event, moment)
        start = moment if len(starts) < self._calls else starts[-self._calls] + self._seconds
        if start > moment and not self._wait:
            message = f"The limit is {self._calls} calls in {self._seconds:g} s. Wait {math.ceil(start - moment)} s."
            event.cancel = Reason("rate_limit", message)
            return
        self._book(event, start)
        if start > moment:
            try:
                await trio.sleep(start - moment)
            except trio.Cancelled:
                self._book(event, None)
                raise

    def _settle(self, event: _Call) -> None:
        self._book(event, None if event.cancel else now())  # Another limit may have held it up since.
        if isinstance(event, BeforeToolCallEvent):
            self._notes(event.invocation_state)[call_key(event)] = True

    def _close(self, event: AfterToolCallEvent) -> None:
        self._notes(event.invocation_state).pop(call_key(event), None)

    def _windows(self, event: _Call) -> list[dict[str, float]]:
        """When calls began, or will. A session keeps its own, and so brings them back to a new process."""
        own = self._notes(event.state)
        return [own] if self._shared is None else [own, self._shared]

    def _starts(self, event: _Call, moment: float) -> list[float]:
        windows = self._windows(event)
        if self._shared is not None:
            self._shared.update(windows[0])
        for window in windows:
            for key in [key for key, start in window.items() if start + self._seconds <= moment]:
                del window[key]
        # An equal limit, as on a delegate and its parent, may have booked this very call.
        own = _key(event)
        return sorted(start for key, start in windows[-1].items() if key != own)

    def _book(self, event: _Call, start: float | None) -> None:
        for window in self._windows(event):
            if start is None:
                window.pop(_key(event), None)
            else:
                window[_key(event)] = start


def _key(event: _Call) -> str:
    return f"{event.invocation_id}/{event.seq}"
