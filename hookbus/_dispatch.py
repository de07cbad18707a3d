"""One event's way through its hooks, its guards and its observers.

The publisher runs the handlers itself, with no task and no cancel scope. `_call_each` is a bare loop over sync
handlers. As soon as one returns a coroutine, `_await_each` takes over the rest of the same iterator, under one
scope for all their timeouts. `Dispatch.by` always names the handler that is running, which is how a write to the event
finds its author. Once the hooks and guards are through, `_settle` gives the verdict and shows the event to the
observers.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Coroutine, Iterable, Iterator
from itertools import chain
from types import CoroutineType
from typing import Any, TypeAlias

from msgspec.structs import force_setattr

from ._delivery import overdue, running
from ._event import Dispatch, Event, NoEffect, Write
from ._events import AgentEvent, ReasonEvent, follow_on
from ._loop.cancellation import GRACE, as_failure, cancel_once, native_scope, shielded
from ._loop.core import await_stepwise, current_time
from ._messages import Reason
from ._questions import Questions, Unanswered
from ._reports import code_of, report
from ._routes import Handler, Route, timed

_Pending: TypeAlias = Coroutine[Any, Any, Any]  # What an async handler returns.

_ENDED = object()


def begin(event: Event, route: Route, observe: bool = True) -> Awaitable[None] | None:
    """Dispatch the event as far as that needs no waiting. Return what is left to await, if anything is."""
    if route.by_tool is not None:
        route = route.for_tool(event)
    dispatch = Dispatch()
    dispatch.route = route
    force_setattr(event, "_dispatch", dispatch)
    route.count += 1
    if route.count < route.next_timed:
        waiting: Iterator[Handler] = iter(route.deciders)
    else:
        dispatch.weight = route.take_sample()
        waiting = timed(route.deciders, dispatch.weight)
    if coroutine := _call_each(event, dispatch, waiting):
        return _settle(event, dispatch, _await_rest(event, dispatch, waiting, coroutine), observe)
    if route.observers or event.cancel or dispatch.questions or dispatch.failures:
        return _settle(event, dispatch, None, observe)
    return None


async def judge_again(event: Event, route: Route, questions: Questions, *, observe: bool) -> None:
    """Run a paused event's guards, and the hooks that asked. An edit is a new proposal, so it passes all the hooks."""
    route = route.for_tool(event)
    hooks = [handler for handler in route.deciders if handler.kind == "hook"]
    askers = {hook: math.inf for hook in hooks if hook.name in questions.askers}
    handlers = [
        *(hook for hook in hooks if questions.is_newly_edited and hook not in askers),
        *(handler for handler in route.deciders if handler.kind == "guard" or handler in askers),
    ]
    dispatch = Dispatch()
    dispatch.route, dispatch.questions, dispatch.askers, dispatch.weight = route, questions, askers, 1
    force_setattr(event, "_dispatch", dispatch)
    if expired := questions.expired():
        _refuse(event, dispatch, *expired)
    for handler in handlers:
        handler.info.calls += 1
    await _run(event, dispatch, timed(handlers, 1))
    await _settle(event, dispatch, None, observe)


# Running handlers.


async def _run(event: Event, dispatch: Dispatch, handlers: Iterable[Handler]) -> None:
    waiting = iter(handlers)
    if coroutine := _call_each(event, dispatch, waiting):
        await _await_rest(event, dispatch, waiting, coroutine)


def _call_each(event: Event, dispatch: Dispatch, waiting: Iterator[Handler]) -> _Pending | None:
    """Call handlers until all are done, or one returns a coroutine."""
    for handler in waiting:
        dispatch.by, call = handler, handler.call
        try:
            outcome = call(event)
            if outcome is not None:
                if type(outcome) is CoroutineType:
                    return outcome
                _refuse_returned(handler, outcome)
        except BaseException as error:
            dispatch.by = None
            _absorb(event, dispatch, handler, error)
    dispatch.by = None
    return None


def _await_rest(event: Event, dispatch: Dispatch, waiting: Iterator[Handler], first: _Pending) -> Awaitable[None]:
    """Await the coroutine that a handler has returned, and run the handlers after it."""
    if not (dispatch.route.has_timeouts or event._closing or event._is_under_scopes):
        return _await_each(event, dispatch, waiting, first, None)
    timeouts = _Timeouts(event, waiting, first)
    if event._closing:
        return shielded(timeouts.run, timeouts.give_grace)
    return cancel_once(timeouts.run) if event._is_under_scopes else timeouts.run()


async def _await_each(
    event: Event, dispatch: Dispatch, waiting: Iterator[Handler], outcome: Any, timeouts: _Timeouts | None
) -> None:
    """Run handlers until all are done, or one is overdue. That replaces whatever it returned or raised."""
    outer, set_running = running.get(), running.set
    assert dispatch.by
    try:
        for handler in chain((dispatch.by,), waiting):
            dispatch.by, call = handler, handler.call
            set_running((dispatch, handler, outer))
            try:
                if outcome is None:
                    outcome = call(event)
                if type(outcome) is CoroutineType:
                    outcome = await outcome
                if outcome is not None:
                    _refuse_returned(handler, outcome)
            except BaseException as error:
                if not (timeouts and timeouts.scope.cancel_called and isinstance(error, Exception)):
                    _absorb(event, dispatch, handler, error)
            outcome = None
            if timeouts and timeouts.timed:
                if timeouts.scope.cancel_called:
                    return
                timeouts.scope.deadline, timeouts.timed = math.inf, None
    finally:
        dispatch.by = None
        set_running(outer)


class _Timeouts:
    """Runs `_await_each`, and fails a handler that takes too long.

    A timer costs more than most handlers do, and most never suspend. So the loop is stepped by hand, and a handler gets
    its deadline when it first suspends. One scope serves them all, until a timeout has spent it.
    """

    _latest = math.inf  # No deadline lies after this.

    def __init__(self, event: Event, waiting: Iterator[Handler], first: _Pending) -> None:
        self._event, self._waiting, self._first = event, waiting, first
        self.timed: Handler | None = None  # The one whose deadline the scope has.

    async def run(self) -> None:
        event, dispatch = self._event, self._event._dispatch
        coroutine: _Pending | None = self._first
        while coroutine:
            with native_scope() as self.scope:
                steps = _await_each(event, dispatch, self._waiting, coroutine, self).__await__()
                trap = next(steps, _ENDED)
                if trap is not _ENDED:
                    await await_stepwise(steps, trap, self._start_timer)
            if not self.timed:
                return
            late, self.timed = self.timed, None
            fail(event, dispatch, late, overdue(late))
            coroutine = _call_each(event, dispatch, self._waiting)

    def _start_timer(self) -> None:
        if not self.timed:
            self.timed = self._event._dispatch.by
            assert self.timed
            self.scope.deadline = min(current_time() + (self.timed.timeout or math.inf), self._latest)

    def give_grace(self) -> None:
        """The publisher has been cancelled, so all that is left must end soon."""
        self._latest = current_time() + GRACE
        if self.timed:
            self.scope.deadline = min(self.scope.deadline, self._latest)


def _refuse_returned(handler: Handler, value: object) -> None:
    if handler.kind != "observer":
        raise TypeError(
            f"{handler.name} returned a {type(value).__name__}, which decides nothing. "
            "Assign to the event, as in event.cancel = 'why', and return None."
        )


def _absorb(event: Event, dispatch: Dispatch, handler: Handler, error: BaseException) -> None:
    """A question ends a handler and an `Exception` fails it. Anything else, such as a cancellation, passes."""
    error = as_failure(error)
    rest = error.split(Unanswered)[1] if isinstance(error, BaseExceptionGroup) else error
    if isinstance(rest, Exception):
        fail(event, dispatch, handler, rest)
    elif rest is not None and not isinstance(rest, Unanswered):
        raise error


def fail(event: Event, dispatch: Dispatch, handler: Handler, error: Exception, *, too_late: bool = False) -> None:
    """Note a handler's failure, and cancel the event unless that is `too_late` or the failure is tolerated."""
    code = code_of(error)
    handler.info.failures += 1
    dispatch.failures += ((handler, error),)
    if too_late or (handler.kind == "observer" and not handler.info.required):
        return
    is_idle_hook = event._notice and handler.kind == "hook" and not isinstance(error, NoEffect)
    tolerated = is_idle_hook or handler.ignores_errors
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


# Settling.


async def _settle(event: Event, dispatch: Dispatch, rest: Awaitable[None] | None, observe: bool) -> None:
    """Finish judging the event, show it to the observers unless it is paused, and report the failures."""
    if rest:
        await rest
    if dispatch.questions and not event.cancel:
        await _conclude_questions(event, dispatch, dispatch.questions)
    if event.cancel:
        await _screen_reasons(event, dispatch, event.cancel)
        _withhold(event, dispatch)
    if observe and dispatch.route.observers and (event.cancel or not dispatch.pending):
        await show(event, dispatch)
    elif dispatch.failures:
        await report_failures(event, dispatch)


async def show(event: Event, dispatch: Dispatch) -> None:
    """Run the observers of a settled event."""
    observers = dispatch.route.observers
    waiting = timed(observers, dispatch.weight) if dispatch.weight else iter(observers)
    if coroutine := _call_each(event, dispatch, waiting):
        await _await_rest(event, dispatch, waiting, coroutine)
    if dispatch.failures:
        await report_failures(event, dispatch)


async def _conclude_questions(event: Event, dispatch: Dispatch, questions: Questions) -> None:
    # A hook that asked before others wrote has asked about stale values, so now it asks as a guard.
    if stale := [h for h, seen in dispatch.askers.items() if h.kind == "hook" and seen < len(dispatch.writes)]:
        questions.pending = tuple(q for q in questions.pending if all(q.subscriber != h.name for h in stale))
        await _run(event, dispatch, stale)
        if not dispatch.pending and not event.cancel:  # A guard that saw the question may have put its work off.
            await _run(event, dispatch, [handler for handler in dispatch.route.deciders if handler.kind == "guard"])
    assert dispatch.questions  # A handler that ran on a copy of the event has replaced them.
    if not event.cancel and (refusal := dispatch.questions.refusal()):
        _refuse(event, dispatch, *refusal)


def _refuse(event: Event, dispatch: Dispatch, subscriber: str, reason: Reason) -> None:
    """Cancel in the name of a subscriber that is not running."""
    dispatch.writes += (Write(subscriber, None, "cancel", event.cancel, reason.code, True),)
    force_setattr(event, "cancel", event.cancel or reason)


def _withhold(event: Event, dispatch: Dispatch) -> None:
    event._withhold(unfinished=any(handler.kind == "hook" for handler, _ in dispatch.failures))


async def _screen_reasons(event: Event, dispatch: Dispatch, cancel: Reason) -> None:
    """Guards write reasons after the hooks have run, so the hooks get an event of their own for those."""
    force_setattr(event, "cancel", await _screened(event, dispatch, cancel))
    if dispatch.stop:
        dispatch.stop = event.cancel if dispatch.stop is cancel else await _screened(event, dispatch, dispatch.stop)


async def _screened(event: Event, dispatch: Dispatch, reason: Reason) -> Reason:
    bus = dispatch.route.origin.publisher()
    if isinstance(event, ReasonEvent) or not (bus and isinstance(event, AgentEvent) and bus.subscribers(ReasonEvent)):
        return reason
    screen = await bus.publish(follow_on(event, ReasonEvent, code=reason.code, text=reason.message))
    dispatch.writes += tuple(write._replace(slot="reason", handler=None) for write in screen._dispatch.writes)
    return Reason(reason.code, screen.text)


async def report_failures(event: Event, dispatch: Dispatch) -> None:
    failures, dispatch.failures = dispatch.failures, ()
    for handler, error in failures:
        heard = await report(dispatch.route.origin, event, error, handler.name, code_of(error), in_run=True)
        if heard and heard.cancel:  # No action hangs on a report, so to cancel it is to stop the run.
            event._stop(dispatch, heard.stopped or heard.cancel)
            dispatch.writes += tuple(write._replace(slot="stop") for write in heard._dispatch.writes if write.listed)
