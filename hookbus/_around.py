"""`@around`: subscribers that are entered right around an event's action, in its task, and decide nothing.

Each is an async generator, used as a context manager. It is entered and left by hand, because it may neither swallow
nor replace the action's exception, and because its timeout holds for its own two halves and not for the action
between them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

from ._delivery import overdue, running
from ._dispatch import fail, report_failures
from ._errors import ActorDied, unwrap_group
from ._event import Event
from ._loop.cancellation import GRACE, CancelScope, as_failure, is_cancellation, native_scope
from ._loop.core import checkpoint_if_cancelled, current_time
from ._routes import Handler

T = TypeVar("T")


class Refused(Exception):
    """What the outer subscribers see when an inner one has failed before its `yield`."""


class AroundFailed(Exception):
    """An `@around` failed after its `yield`, as when a commit fails, so nobody knows what the action has done."""


async def surround(event: Event, action: Callable[[], Awaitable[T]]) -> T | None:
    """Return what the action does, or None if a subscriber kept it from running, which cancels the event."""
    for handler in reversed(event._dispatch.route.arounds):
        action = functools.partial(_wrap, handler, event, action)
    try:
        return await action()
    except Refused:
        return None
    finally:
        await report_failures(event, event._dispatch)


async def _wrap(handler: Handler, event: Event, action: Callable[[], Awaitable[T]]) -> T:
    handler.info.calls += 1
    began = cancelled = absorbed = False
    raised: BaseException | None = None  # By the action.
    failure: BaseException | None = None  # Of the subscriber.
    try:
        # The subscriber may hold cancel scopes of its own across the `yield`, so one scope has to span the action too.
        with native_scope() as scope:
            if handler.mailbox and handler.mailbox.refusal:
                raise ActorDied(handler.mailbox.refusal)
            held = asynccontextmanager(handler.function)(event)
            with _turn_of(handler, event, scope, math.inf):
                await held.__aenter__()
            try:
                if scope.cancel_called:
                    raise overdue(handler)
                began = True
                value = await action()
            except BaseException as error:
                raised, cancelled = error, is_cancellation(error)
            scope.shield = True  # A rollback must run under cancellation too.
            with _turn_of(handler, event, scope, GRACE if cancelled else math.inf):
                kind = None if raised is None else type(raised)
                absorbed = bool(await held.__aexit__(kind, raised, getattr(raised, "__traceback__", None)))
    except BaseException as error:
        if unwrap_group(error) is not raised:
            failure, absorbed = as_failure(unwrap_group(error)), True
            if not isinstance(failure, Exception):
                raise
    if scope.cancel_called:
        failure = overdue(handler)

    if isinstance(failure, Exception):
        fail(event, event._dispatch, handler, failure, too_late=began)
        if event.cancel and not began:
            raise Refused(event.cancel.message)
        if not began:
            return await action()
        if isinstance(raised, Exception | None) and not isinstance(raised, Refused) and not handler.ignores_errors:
            message = f"The call was made, and then {handler.name!r} failed ({type(failure).__name__})."
            raise AroundFailed(message) from failure
    if raised is None:
        return value
    if absorbed and cancelled:  # By a scope of its own, so nobody further out would catch it.
        await checkpoint_if_cancelled()
        raise TimeoutError(f"{handler.name} cut the call off.")
    raise raised


@contextmanager
def _turn_of(handler: Handler, event: Event, scope: CancelScope, longest: float) -> Iterator[None]:
    event._dispatch.by = handler
    token = running.set((event._dispatch, handler, running.get()))
    scope.deadline = current_time() + min(handler.timeout or math.inf, longest)
    try:
        yield
    finally:
        scope.deadline, event._dispatch.by = math.inf, None
        running.reset(token)
