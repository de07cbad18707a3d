"""One event's way: hooks, guards, observers.

`run_in_place` calls handlers until one returns something. Only then does `run_waiting` take over, so a route of
sync handlers costs a loop of calls: no task, no cancel scope, no checkpoint.
"""

from __future__ import annotations

import math
import types
from collections.abc import Coroutine, Generator, Iterable, Iterator
from typing import Any

import trio

from ._clock import Limit, grace_period
from ._delivery import overdue, running
from ._errors import Reason
from ._event import Asked, Event, Turn
from ._routes import Handler, timed
from .adapters import current_adapter


def run_in_place(event: Event, turn: Turn, waiting: Iterable[Handler]) -> Any:
    """Return None when all have run, or else what `turn.by` returned."""
    for handler in waiting:
        turn.by = handler
        call = handler.call
        try:
            if (outcome := call(event)) is not None and (
                handler.kind != "observer" or type(outcome) is types.CoroutineType
            ):
                return outcome
        except BaseException as error:
            _absorb(event, turn, handler, error)
    turn.by = None
    return None


async def run_waiting(event: Event, turn: Turn, waiting: Iterator[Handler], outcome: Any) -> None:
    """Finish the handler that returned `outcome`, then the rest."""
    try:
        if not event._closing:
            await _run_chain(event, turn, waiting, outcome, None)
        else:
            async with grace_period() as limit:
                await _run_chain(event, turn, waiting, outcome, limit)
    finally:
        turn.by = None


async def _run_chain(event: Event, turn: Turn, waiting: Iterator[Handler], outcome: Any, limit: Limit | None) -> None:
    # A cancel scope costs as much as thirty hooks, so the whole chain shares one, and needs none without timeouts.
    outcome = outcome if limit else await _run_within(event, turn, waiting, outcome, None, None)
    while outcome is not None:
        with trio.CancelScope(shield=limit is not None) as scope:
            if limit:
                limit.scope = scope
            outcome = await _run_within(event, turn, waiting, outcome, scope, limit)


async def _run_within(
    event: Event,
    turn: Turn,
    waiting: Iterator[Handler],
    outcome: Any,
    scope: trio.CancelScope | None,
    limit: Limit | None,
) -> Any:
    """Run handlers until all are done, or the next needs a fresh scope: then return its outcome."""
    outer, adapter = running.get(), current_adapter.get()
    while outcome is not None and (handler := turn.by):
        if scope is None and handler.timeout is not None:
            break
        token = running.set((handler, outer))
        spent = False
        try:
            if type(outcome) is types.CoroutineType:
                outcome = outcome if adapter is None else adapter.call(outcome)
                outcome = await (outcome if scope is None else _armed(outcome, handler, scope, limit))
            if outcome is not None and handler.kind != "observer":
                raise TypeError(
                    f"{handler.name} returned a {type(outcome).__name__}, which decides nothing. "
                    "Assign to the event, as in event.cancel = 'why', and return None."
                )
        except _Overdue:
            spent = True
            _absorb(event, turn, handler, overdue(handler))
        except BaseException as error:
            _absorb(event, turn, handler, error)
        finally:
            running.reset(token)
        outcome = run_in_place(event, turn, waiting)
        if spent:
            break
    return outcome


class _Overdue(Exception):
    pass


@types.coroutine
def _armed(
    coroutine: Coroutine[Any, Any, Any], handler: Handler, scope: trio.CancelScope, limit: Limit | None
) -> Generator[Any, Any, Any]:
    """Await the coroutine, and set the scope's deadline only if it suspends. Most never do."""
    try:
        trap = coroutine.send(None)
    except StopIteration as done:
        return done.value
    deadline = math.inf if handler.timeout is None else trio.current_time() + handler.timeout
    scope.deadline = min(deadline, limit.latest) if limit else deadline
    try:
        while True:
            trap = coroutine.send((yield trap))
    except BaseException as error:
        if scope.cancel_called and not isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
            raise _Overdue from None
        scope.deadline = math.inf
        if isinstance(error, StopIteration):
            return error.value
        raise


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


async def run_all(event: Event, turn: Turn, waiting: Iterator[Handler]) -> None:
    if (outcome := run_in_place(event, turn, waiting)) is not None:
        await run_waiting(event, turn, waiting, outcome)


async def conclude(event: Event, turn: Turn, observers: tuple[Handler, ...], weight: int) -> None:
    """Settle the event, show it to the observers unless it is paused, and report the failures."""
    if turn.askers and not turn.judging and not event.cancel:
        await _ask_again(event, turn)
    _withhold(event, turn)
    if observers and (event.cancel or not turn.pending):
        await run_all(event, turn, timed(observers, weight) if weight else iter(observers))
    for handler, error, code in turn.failures:
        report = await turn.route.bus._report(event, error, handler.name, code)
        if report and report.stopped:
            turn.stop = turn.stop or report.stopped
            turn.writes += tuple(write for write in report._turn.writes if write.slot == "stop")


async def _ask_again(event: Event, turn: Turn) -> None:
    """A hook that asked before others wrote has asked about stale values. Now it asks as a guard."""
    stale = [handler for handler, seen in turn.askers if handler.kind == "hook" and seen < len(turn.writes)]
    turn.pending = tuple(question for question in turn.pending if all(question.subscriber != h.name for h in stale))
    turn.judging = True
    await run_all(event, turn, iter(stale))
