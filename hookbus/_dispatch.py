"""One event's way: hooks, guards, observers.

`Bus.publish` calls sync handlers in a bare loop, and `take_over` goes on from the first that returns or raises
something. There is no task, and no cancel scope until a handler with a timeout has to be awaited.
"""

from __future__ import annotations

import math
import sys
import types
from collections.abc import Awaitable, Coroutine, Generator, Iterator
from itertools import chain
from types import CoroutineType
from typing import Any, NamedTuple

import trio
from msgspec.structs import force_setattr

from ._delivery import overdue, running
from ._event import Dispatch, Event, Write, refuse_returned
from ._events import AgentEvent, ReasonEvent, _about
from ._messages import Reason
from ._patience import Limit, grace_period
from ._reports import code_of, report
from ._routes import Handler, timed
from .adapters import current_adapter
from .questions import Unanswered

_ENDED = object()


class Raised(NamedTuple):
    error: BaseException


async def take_over(event: Event, dispatch: Dispatch, outcome: Any) -> None:
    route, called = dispatch.route, dispatch.locate()
    dispatch.place = None
    if type(outcome) is Raised:
        if dispatch.by is None:  # A signal's, such as Ctrl-C, that came before the first handler.
            raise outcome.error
        _absorb(event, dispatch, dispatch.by, outcome.error)
        outcome = None
    await run(event, dispatch, iter(route.deciders[called:]), outcome)
    if dispatch.writes or dispatch.askers or dispatch.failures or route.observers:
        await conclude(event, dispatch, route.observers, 0)


def run_awaited(event: Event, dispatch: Dispatch) -> Awaitable[object]:
    """Run a route whose deciders are all plain `async def` functions."""
    route = dispatch.route
    waiting = iter(route.deciders)
    if event._closing or running.get() is not None or current_adapter.get() is not None:
        return run(event, dispatch, waiting)
    if route.has_timeout:
        return _await_watched(event, dispatch, waiting)
    return _await_each(event, dispatch, waiting, None)


async def _await_each(event: Event, dispatch: Dispatch, waiting: Iterator[Handler], watch: _Watch | None) -> None:
    """`_run_chain`, less all that such a route does not need. It returns early if its watch is spent."""
    token, set_running = running.set(None), running.set
    try:
        for handler in waiting:
            dispatch.by, call = handler, handler.call
            set_running(handler.alone)
            try:
                try:
                    if (outcome := call(event)) is not None:  # Otherwise it has been unsubscribed.
                        outcome = await outcome
                finally:
                    if watch is not None and watch.armed:
                        watch.disarm(handler)
                if outcome is not None:
                    refuse_returned(handler, outcome)
            except BaseException as error:
                _absorb(event, dispatch, handler, error)
                if watch is not None and watch.spent:
                    return
    finally:
        dispatch.by = None
        running.reset(token)


async def _await_watched(event: Event, dispatch: Dispatch, waiting: Iterator[Handler]) -> None:
    with trio.CancelScope() as scope:
        watch = _Watch(dispatch, scope, None)
        steps = _await_each(event, dispatch, waiting, watch).__await__()
        if (trap := next(steps, _ENDED)) is not _ENDED:
            await watch.go_on(steps, trap)
    if watch.spent:
        await run(event, dispatch, waiting)


async def run(event: Event, dispatch: Dispatch, waiting: Iterator[Handler], outcome: Any = None) -> None:
    """Finish `dispatch.by`, if it has returned an `outcome`, and run the handlers that are waiting."""
    try:
        if (outcome := await _run_chain(event, dispatch, waiting, outcome, None)) is None:
            return
        if not event._closing:
            await _run_watched(event, dispatch, waiting, outcome, None)
        else:
            async with grace_period() as limit:
                await _run_watched(event, dispatch, waiting, outcome, limit)
    finally:
        dispatch.by = None


async def _run_chain(
    event: Event, dispatch: Dispatch, waiting: Iterator[Handler], outcome: Any, watch: _Watch | None
) -> Any:
    """Run handlers until all are done, or one needs a new watch: then return its outcome."""
    outer, adapter, closing = running.get(), current_adapter.get(), event._closing
    for handler in waiting if outcome is None or dispatch.by is None else chain((dispatch.by,), waiting):
        dispatch.by, call = handler, handler.call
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
            _absorb(event, dispatch, handler, error)
        outcome = None
    return None


async def _run_watched(
    event: Event, dispatch: Dispatch, waiting: Iterator[Handler], outcome: Any, limit: Limit | None
) -> None:
    # A cancel scope costs as much as a hundred hooks, so the whole chain shares one until a timeout spends it.
    while outcome is not None:
        with trio.CancelScope(shield=limit is not None) as scope:
            watch = _Watch(dispatch, scope, limit)
            outcome = await watch.over(_run_chain(event, dispatch, waiting, outcome, watch))


class _Watch:
    """Gives a handler its deadline when it first suspends. Most never do."""

    armed = spent = False

    def __init__(self, dispatch: Dispatch, scope: trio.CancelScope, limit: Limit | None) -> None:
        self._dispatch, self._scope, self._limit = dispatch, scope, limit
        if limit:
            limit.scope = scope

    @types.coroutine
    def over(self, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
        steps = coroutine.__await__()
        try:
            trap = next(steps)
        except StopIteration as done:
            return done.value
        return (yield from self.go_on(steps, trap))

    @types.coroutine
    def go_on(self, steps: Generator[Any, Any, Any], trap: object) -> Generator[Any, Any, Any]:
        try:
            while True:
                if not self.armed:
                    self._arm()
                trap = steps.send((yield trap))
        except StopIteration as done:
            return done.value

    def _arm(self) -> None:
        timeout = self._dispatch.by.timeout if self._dispatch.by else None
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


def _absorb(event: Event, dispatch: Dispatch, handler: Handler, error: BaseException) -> None:
    """A question ends a handler and an `Exception` fails it. Anything else, such as a cancellation, passes."""
    rest = error.split(Unanswered)[1] if isinstance(error, BaseExceptionGroup) else error
    if isinstance(rest, Exception):
        fail(event, dispatch, handler, rest)
    elif rest is not None and not isinstance(rest, Unanswered):
        dispatch.by = None
        raise error


def fail(event: Event, dispatch: Dispatch, handler: Handler, error: Exception, *, too_late: bool = False) -> None:
    """Note a handler's failure, and cancel the event unless that is `too_late` or the failure is tolerated."""
    code = code_of(error)
    handler.info.failures += 1
    dispatch.failures += ((handler, error, code),)
    if too_late or (handler.kind == "observer" and not handler.info.required):
        return
    tolerated = handler.options.get("on_error") == "ignore" or (event._notice and handler.kind == "hook")
    event._undo(dispatch, handler, keep_cancel=tolerated)
    if tolerated:
        return
    if not event.cancel:
        dispatch.cause = error
    # The model reads this message, so it names the exception's type and never its text.
    cause = "timed out" if code == "hook_timeout" else f"failed ({type(error).__name__})"
    kind = "hook" if handler.kind == "around" else handler.kind
    _refuse(event, dispatch, handler.name, Reason(code, f"Refused, because the {kind} {handler.name!r} {cause}."))
    if handler.kind == "observer":
        _withhold(event, dispatch)


def _refuse(event: Event, dispatch: Dispatch, subscriber: str, reason: Reason) -> None:
    """Cancel in the name of a subscriber that is not running."""
    dispatch.writes += (Write(subscriber, None, "cancel", event.cancel, reason.code, True),)
    force_setattr(event, "cancel", event.cancel or reason)


def _withhold(event: Event, dispatch: Dispatch) -> None:
    if event.cancel:
        event._withhold(Reason.of(event.cancel), any(handler.kind == "hook" for handler, _, _ in dispatch.failures))


async def conclude(event: Event, dispatch: Dispatch, observers: tuple[Handler, ...], weight: int) -> None:
    """Settle the event, show it to the observers unless it is paused, and report the failures."""
    dispatch.place = dispatch.by = None
    if dispatch.askers and not dispatch.judging and not event.cancel:
        await _ask_again(event, dispatch)
    if dispatch.questions and not event.cancel and (refusal := dispatch.questions.refusal()):
        _refuse(event, dispatch, *refusal)
    if event.cancel:
        await _screen_reasons(event, dispatch)
        _withhold(event, dispatch)
    if observers and (event.cancel or not dispatch.pending):
        waiting = iter(observers)
        if weight:
            dispatch.weight, waiting = weight, timed(observers, weight)
        await run(event, dispatch, waiting)
    if dispatch.failures:
        await report_failures(event, dispatch)


async def _screen_reasons(event: Event, dispatch: Dispatch) -> None:
    """Guards write reasons after the hooks have run, so the hooks get an event of their own for those."""
    cancel = event.cancel
    if cancel is None or not isinstance(event, AgentEvent) or isinstance(event, ReasonEvent):
        return
    force_setattr(event, "cancel", await _screened(event, dispatch, cancel))
    if dispatch.stop is cancel:
        dispatch.stop = event.cancel
    elif dispatch.stop:
        dispatch.stop = await _screened(event, dispatch, dispatch.stop)


async def _screened(event: AgentEvent, dispatch: Dispatch, reason: Reason) -> Reason:
    bus = dispatch.route.origin.publisher()
    if bus is None or not bus.subscribers(ReasonEvent):
        return reason
    screen = await bus.publish(_about(event, ReasonEvent, code=reason.code, text=reason.message))
    dispatch.writes += tuple(write._replace(slot="reason", handler=None) for write in screen._dispatch.writes)
    return Reason(reason.code, screen.text)


async def report_failures(event: Event, dispatch: Dispatch) -> None:
    unreported = dispatch.failures[dispatch.reported :]
    dispatch.reported += len(unreported)
    for handler, error, code in unreported:
        heard = await report(dispatch.route.origin, event, error, handler.name, code, in_run=True)
        if heard and heard.cancel:  # No action hangs on a report, so to cancel it is to stop the run.
            event._stop(dispatch, heard.stopped or heard.cancel)
            dispatch.writes += tuple(write._replace(slot="stop") for write in heard._dispatch.writes if write.listed)


async def _ask_again(event: Event, dispatch: Dispatch) -> None:
    """A hook that asked before others wrote has asked about stale values. Now it asks as a guard."""
    stale = [handler for handler, seen in dispatch.askers if handler.kind == "hook" and seen < len(dispatch.writes)]
    assert dispatch.questions
    dispatch.questions.pending = tuple(q for q in dispatch.pending if all(q.subscriber != h.name for h in stale))
    dispatch.judging = True
    await run(event, dispatch, iter(stale))
    if (
        not dispatch.pending and not event.cancel
    ):  # A guard that saw the question may have left its work for the resume.
        await run(event, dispatch, (handler for handler in dispatch.route.deciders if handler.kind == "guard"))
