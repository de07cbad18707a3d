"""`RateLimit`.

A window maps each call to the time at which it began, or will. A call books the first place that is free, sleeps until
then, and looks again, since the process may have been held up meanwhile. Once its event has settled, the booking is
corrected to when the call really begins, or given back.

A place is good only for the moment at which it was taken. So a call that has to wait gives back those that earlier
limits gave it, and afterwards needs one in each of them again.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any, Literal, TypeAlias, TypeVar

import anyio

from hookbus import AfterToolCallEvent, BeforeModelCallEvent, BeforeToolCallEvent, Reason, guard, now, observer
from hookbus.lowlevel import pass_time

from .. import StoreError
from . import _options as check
from ._keyed import Keyed, KeyFunction
from ._policy import Policy, Subscribers, call_key, digest, judges

T = TypeVar("T")
_Call: TypeAlias = BeforeToolCallEvent | BeforeModelCallEvent
_Window: TypeAlias = dict[str, float]

_COUNTED = {"tools": BeforeToolCallEvent, "models": BeforeModelCallEvent}


class RateLimit(Policy):
    """Lets at most `calls` begin in any `seconds`. Each attempt counts; a refused call does not.

    Args:
        counts: Tool calls or model calls.
        tools: Count and limit only these names or globs.
        wait: Wait for a place, in order of arrival. Otherwise refuse the call.
        shared: Keep one window for all the sessions that this instance serves, and not one for each.
        key: A function of the event that names a customer. Keep one window for all the sessions with that key:
            those of the agents' store, in any process, or with no store those that this instance serves.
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
        key: KeyFunction | None = None,
        name: str | None = None,
    ) -> None:
        self._calls = check.whole("calls", calls, 1)
        self._seconds = check.amount("seconds", seconds, "seconds")
        self._counts = check.one_of("counts", counts, "tools", "models")
        if counts == "models" and tools is not None:
            raise TypeError("tools= picks among tool calls, so it does not go with counts='models'. List two limits.")
        self._tools = None if tools is None else check.globs("tools", tools)
        self._wait = check.flag("wait", wait)
        if shared and key is not None:
            raise TypeError("key= says which sessions share a window, so it does not go with shared=True.")
        self._shared: _Window | None = {} if check.flag("shared", shared) else None
        self._lock = threading.Lock()  # The sessions that share a window may run in several threads.
        settings = {"counts": counts} if counts == "models" else {"tools": self._tools}
        super().__init__(name, calls, self._seconds, **settings, refuses=not wait, shared=shared, key=key)
        # With no number of calls, so that changing it forgets nothing.
        kind = f"RateLimit({self._seconds:g} s, #{digest([counts, self._tools])[:8]})"
        self._keyed = None if key is None else Keyed(name or kind, key)

    def __iter__(self) -> Subscribers:
        options: dict[str, Any] = {"on": _COUNTED[self._counts], "name": self.name, **check.only(self._tools)}
        checks: dict[str, Any] = {"_check": self._keyed.refuse_rivals} if self._keyed else {}
        # Last of all: a place is for a call that is about to begin, not for one that waits a day for its approval.
        yield guard(self._admit, priority=-math.inf, timeout=None, **options, **checks)
        yield observer(self._settle, required=True, timeout=None, **options)
        if self._counts == "tools":
            yield observer(self._close, name=self.name)

    async def _admit(self, event: _Call) -> None:
        if event.cancel or event.interrupts:
            return
        if isinstance(event, BeforeToolCallEvent) and call_key(event) in self._notes(event.invocation_state):
            return  # It has begun already, and is judged again because its delegate paused.
        limits = judges(event, RateLimit)
        stack = limits[: limits.index(self) + 1]
        has_waited = False
        while True:
            waits = {each: await each._book(event, has_waited) for each in (stack if has_waited else [self])}
            limit, wait = max(waits.items(), key=itemgetter(1))
            if not wait:
                return
            if not limit._wait:
                message = f"The limit is {limit._calls} calls in {limit._seconds:g} s. Wait {math.ceil(wait)} s."
                event.cancel = Reason("rate_limit", message)
                return
            for other in set(stack) - {limit}:
                await other._change(event, lambda window: window.pop(_key(event), None))
            await limit._sleep(event, wait)
            has_waited = True

    def _book(self, event: _Call, has_waited: bool) -> Awaitable[float]:
        return self._change(event, partial(self._take_place, _key(event), now(), has_waited))

    def _take_place(self, call: str, moment: float, has_waited: bool, window: _Window) -> float:
        """Return the seconds until the call may begin. It is booked for then, unless it will be refused."""
        # Its own booking does not count against it. An equal limit, as on a delegate, may have made that too.
        window.pop(call, None)
        for old in [other for other, start in window.items() if start + self._seconds <= moment]:
            del window[old]
        # A call that has waited keeps its turn, so it gives way only to those that have begun.
        starts = sorted(start for start in window.values() if start <= moment or not has_waited)
        start = moment if len(starts) < self._calls else starts[-self._calls] + self._seconds
        if start == moment or self._wait:
            window[call] = start
        return start - moment

    async def _sleep(self, event: _Call, seconds: float) -> None:
        try:
            await pass_time(seconds)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(1, shield=True), suppress(StoreError):  # At worst the place goes unused.
                await self._change(event, lambda window: window.pop(_key(event), None))
            raise

    async def _settle(self, event: _Call) -> None:
        """Another guard may have refused the call since it was booked, or held it up."""
        moment = now()
        if event.cancel:
            await self._change(event, lambda window: window.pop(_key(event), None))
        else:
            await self._change(event, lambda window: window.update({_key(event): moment}))
        if isinstance(event, BeforeToolCallEvent):
            self._notes(event.invocation_state)[call_key(event)] = True

    async def _change(self, event: _Call, edit: Callable[[_Window], T]) -> T:
        """Edit the window that this call counts in."""
        if self._keyed:
            return await self._keyed.change(event, edit)
        own = self._notes(event.state)
        if self._shared is None:
            return edit(own)
        with self._lock:  # A session keeps its own calls too, and so brings them back to a new process.
            self._shared.update(own)
            result = edit(self._shared)
            kept = {call: self._shared[call] for call in (*own, _key(event)) if call in self._shared}
        own.clear()
        own.update(kept)
        return result

    def _close(self, event: AfterToolCallEvent) -> None:
        self._notes(event.invocation_state).pop(call_key(event), None)


def _key(event: _Call) -> str:
    return f"{event.invocation_id}/{event.seq}"
