"""How an event reaches a handler that the publisher cannot simply call: through a mailbox, or in a thread."""

from __future__ import annotations

import contextvars
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from msgspec.structs import force_setattr

from ._event import Dispatch, Event
from ._loop.cancellation import is_cancellation
from ._loop.threads import run_in_thread
from ._routes import Handler

Chain: TypeAlias = "tuple[Dispatch | None, Handler, Chain] | None"

# The handlers that the current code was started by, innermost first. Each counts for as long as its dispatch is running
# it, or for good if it has none. An agent that such a handler invokes must not be heard by it, or it would recurse.
running: contextvars.ContextVar[Chain] = contextvars.ContextVar("hookbus.running", default=None)


def still_running(chain: Chain) -> Iterator[Handler]:
    while chain:
        dispatch, handler, chain = chain
        if dispatch is None or dispatch.by is handler:
            yield handler


def delivery(handler: Handler, elsewhere: Callable[[Event], Any] | None) -> Callable[[Any], Any]:
    """Return what the dispatch calls: it returns None when done, or a coroutine when there is waiting to do.

    `elsewhere` takes the events that cannot be handled in place, if they are not to be waited for.
    """
    function, mailbox = handler.function, handler.mailbox
    if mailbox is None and not handler.options.get("blocking") and not (elsewhere and handler.is_async):
        return function  # type: ignore[no-any-return]
    elsewhere = elsewhere or functools.partial(_on_a_copy, handler)
    if mailbox is None or handler.is_async or handler.on_failure:
        return elsewhere

    def call_method(event: Event) -> Any:
        if mailbox.idle:
            return function(event)
        return elsewhere(event)

    return call_method


async def call_handler(handler: Handler, event: Event) -> Any:
    try:
        if handler.options.get("blocking"):
            outcome = await run_in_thread(handler.function, event)
        else:
            outcome = handler.function(event)
        return await outcome if inspect.iscoroutine(outcome) else outcome
    except Exception as error:
        if handler.on_failure:
            handler.on_failure(error)
        raise


async def _on_a_copy(handler: Handler, event: Event) -> Any:
    """A handler in another task or thread may outlive its turn, so it writes to a copy, kept if it ends in time."""
    dispatch, twin, fork = event._dispatch, copy.copy(event), copy.copy(event._dispatch)
    force_setattr(twin, "_dispatch", fork)
    fork.questions = copy.copy(dispatch.questions)
    ended = False

    async def work() -> Any:
        nonlocal ended
        try:
            return await call_handler(handler, twin)
        finally:
            ended = True

    try:
        if handler.mailbox:
            return await handler.mailbox.call(work)
        return await work()
    except BaseException as error:
        ended = ended and not is_cancellation(error)
        raise
    finally:
        if ended:
            vars(dispatch).update(vars(fork))
            for field in event.__struct_fields__:
                force_setattr(event, field, getattr(twin, field))
            fork.by = None
            if dispatch.questions:
                dispatch.questions.subject = event
        else:
            fork.abandoned = True
            if fork.stop and not dispatch.stop:  # It has taken effect already.
                event.stop(fork.stop)


def overdue(handler: Handler) -> TimeoutError:
    return TimeoutError(f"{handler.name} did not finish in time. Make it quicker, or raise its timeout=.")
