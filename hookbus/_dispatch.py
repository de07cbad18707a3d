"""One event's way: hooks, guards, observers.

`Bus.publish` calls sync handlers in a bare loop, and `take_over` goes on from the first that returns or raises
something. There is no task, and no cancel scope until a handler with a timeout has to be awaited.
"""

from __future__ import annotations

import math
import sys
import types
from collections.abc import Coroutine, Generator, Iterator
from itertools import chain
from types import CoroutineType
from typing import Any, NamedTuple

import trio

from ._clock import Limit, grace_period
from ._delivery import overdue, running
from ._errors import Reason
from ._event import Asked, Event, Turn, refuse_returned
from ._routes import Handler, timed
from .adapters import current_adapter


class Raised(NamedTuple):
    error: BaseException


async def take_over(event: Event, turn: Turn, outcome: Any) -> None:
    route, called = turn.route, turn.locate()
    turn.place = None
    if type(outcome) is Raised:
        _absorb(event, turn, route.deciders[called - 1], outcome.error)
        outcome = None
    await run(event, turn, iter(route.deciders[called:]), outcome)
    if turn.writes or turn.askers or turn.failures or route.observers:
        await conclude(event, turn, route.observers, 0)


async def run(event: Event, turn: Turn, waiting: Iterator[Handler], outcome: Any = None) -> None:
    """Finish `turn.by`, if it has returned an `outcome`, and run the handlers that are waiting."""
    try:
        if (outcome := await _run_chain(event, turn, waiting, outcome, None)) is None:
            return
        if not event._closing:
            await _run_watched(event, turn, waiting, outcome, None)
        else:
            async with grace_period() as limit:
                await _run_watched(event, turn, waiting, outcome, limit)
    finally:
        turn.by = None


async def _run_chain(event: Event, turn: Turn, waiting: Iterator[Handler], outcome: Any, watch: _Watch | None) -> Any:
    """Run handlers until all are done, or one needs a new watch: then return its outcome."""
    outer, adapter, closing = running.get(), current_adapter.get(), event._closing
    for handler in waiting if outcome is None or turn.by is None else chain((turn.by,), waiting):
        turn.by, call = handler, handler.call
        try:
            if outcome is None and (outcome := call(event)) is None:
                continue
            if type(outcome) is CoroutineType:
                if (closing or handler.timeout is not None) if watch is None else watch.spent:
                    return outcome
                token = running.set((handler, outer))
                try:
                    outcome = await (outcome if adapter is None else adapter.call(outcome))
                finally:
                    running.reset(token)
                    if watch is not None and watch.armed:
                        watch.disarm(handler)
            if outcome is not None and handler.kind != "observer":
                refuse_returned(handler, outcome)
        except BaseException as error:
            _absorb(event, turn, handler, error)
        outcome = None
    return None


async def _run_watched(event: Event, turn: Turn, waiting: Iterator[Handler], outcome: Any, limit: Limit | None) -> None:
    # A cancel scope costs as much as a hundred hooks, so the whole chain shares one until a timeout spends it.
    while outcome is not None:
        with trio.CancelScope(shield=limit is not None) as scope:
            watch = _Watch(turn, scope, limit)
            outcome = await watch.over(_run_chain(event, turn, waiting, outcome, watch))


class _Watch:
    """Gives a handler its deadline when it first suspends. Most never do."""

    def __init__(self, turn: Turn, scope: trio.CancelScope, limit: Limit | None) -> None:
        self._turn, self._scope, self._limit = turn, scope, limit
        self.armed = self.spent = False
        if limit:
            limit.scope = scope

    @types.coroutine
    def over(self, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        try:
            trap = coroutine.send(None)
            while True:
                if not self.armed:
                    self._arm()
                trap = coroutine.send((yield trap))
        except StopIteration as done:
            return done.value

    def _arm(self) -> None:
        timeout = self._turn.by.timeout if self._turn.by else None
        deadline = math.inf if timeout is None else trio.current_time() + timeout
        self._scope.deadline = min(deadline, self._limit.latest) if self._limit else deadline
        self.armed = True

    def disarm(self, handler: Handler) -> None:
        """Called as the handler ends. If it is overdue, that replaces whatever it returned or raised."""
        self.armed = False
        if not self._scope.cancel_called:
            self._scope.deadline = math.inf
        elif not isinstance(sys.exception(), KeyboardInterrupt | SystemExit | GeneratorExit):
            self.spent = True
            raise overdue(handler) from None


def _absorb(event: Event, turn: Turn, handler: Handler, error: BaseException) -> None:
    """A question ends a turn and an `Exception` fails it. Anything else, such as a cancellation, passes."""
    rest = error.split(Asked)[1] if isinstance(error, BaseExceptionGroup) else error
    if isinstance(rest, Exception):
        _fail(event, turn, handler, rest, "hook_timeout" if isinstance(rest, TimeoutError) else "hook_error")
    elif rest is not None and not isinstance(rest, Asked):
        turn.by = None
        raise error


def _fail(event: Event, turn: Turn, handler: Handler, error: Exception, code: str) -> None:
    handler.info.failures += 1
    turn.failures += ((handler, error, code),)
    if handler.kind == "observer" and not handler.info.required:
        return
    tolerated = handler.options.get("on_error") == "ignore" or (event._notice and handler.kind == "hook")
    event._undo(turn, handler, keep_cancel=tolerated)
    if not tolerated:
        # The model reads this message, so it names the exception's type and never its text.
        cause = "timed out" if code == "hook_timeout" else f"failed ({type(error).__name__})"
        event._cancel(turn, Reason(code, f"Refused, because the {handler.kind} {handler.name!r} {cause}."))
        if handler.kind == "observer":
            _withhold(event, turn)


def _withhold(event: Event, turn: Turn) -> None:
    if event.cancel:
        event._withhold(Reason.of(event.cancel), any(handler.kind == "hook" for handler, _, _ in turn.failures))


async def conclude(event: Event, turn: Turn, observers: tuple[Handler, ...], weight: int) -> None:
    """Settle the event, show it to the observers unless it is paused, and report the failures."""
    turn.place = turn.by = None
    if turn.askers and not turn.judging and not event.cancel:
        await _ask_again(event, turn)
    _withhold(event, turn)
    if observers and (event.cancel or not turn.pending):
        await run(event, turn, timed(observers, weight) if weight else iter(observers))
    for handler, error, code in turn.failures:
        report = await turn.route.bus._report(event, error, handler.name, code)
        if report and report.cancel:  # No action hangs on a report, so to cancel it is to stop the run.
            turn.stop = turn.stop or report.stopped or Reason.of(report.cancel)
            turn.writes += tuple(write._replace(slot="stop") for write in report._turn.writes if write.listed)


async def _ask_again(event: Event, turn: Turn) -> None:
    """A hook that asked before others wrote has asked about stale values. Now it asks as a guard."""
    stale = [handler for handler, seen in turn.askers if handler.kind == "hook" and seen < len(turn.writes)]
    turn.pending = tuple(question for question in turn.pending if all(question.subscriber != h.name for h in stale))
    turn.judging = True
    await run(event, turn, iter(stale))
    if not turn.pending and not event.cancel:  # A guard that saw the question may have left its work for the resume.
        await run(event, turn, (handler for handler in turn.route.deciders if handler.kind == "guard"))
