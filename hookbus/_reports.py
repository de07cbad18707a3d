"""How a failure becomes an `ErrorEvent` and a line in the log."""

from __future__ import annotations

import logging
import os
import traceback

from ._event import Event
from ._events import AgentEvent, ErrorEvent, follow_on
from ._routes import Origin

_log = logging.getLogger("hookbus")

_PACKAGE = os.path.dirname(__file__) + os.sep
# What these raise is advice to a subscriber's author, and quotes no value.
_ADVISERS = {f"{_PACKAGE}{name}.py" for name in ("_dispatch", "_event", "_messages", "_events")}


def log_dead_letters(actor: str, count: int, code: str) -> None:
    _log.warning("%s did not handle %d told message(s) [%s]. To see them, observe DeadLetterEvent.", actor, count, code)


def log_failure(error: BaseException, source: str, event: object = None) -> None:
    """An exception's text may hold what a hook was there to remove, so only DEBUG shows it."""
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if not frame.filename.startswith(_PACKAGE)), None)
    advice = getattr(error, "_is_advice", False) or (frames and frames[-1].filename in _ADVISERS)
    _log.warning(
        "%s failed%s: %s%s. %s",
        source,
        f" on {type(event).__name__}" if event else "",
        type(error).__name__,
        f" at {place.filename}:{place.lineno}" if place else "",
        error if advice else "For the text, log 'hookbus' at DEBUG.",
    )
    _log.debug("%s failed", source, exc_info=error)


def code_of(error: Exception) -> str:
    return "hook_timeout" if isinstance(error, TimeoutError) else "hook_error"


async def report(
    origin: Origin, event: Event | None, error: Exception, source: str, code: str, *, in_run: bool = False
) -> ErrorEvent | None:
    """Log a failure and publish it. Subscribers of that event can stop a run only if it waits for them, `in_run`."""
    log_failure(error, source, event)
    bus = origin.publisher()
    if bus is None or isinstance(event, ErrorEvent):
        return None
    if not isinstance(event, AgentEvent):
        notice = ErrorEvent(error=error, source=source, code=code)
    elif in_run:
        notice = follow_on(event, ErrorEvent, error=error, source=source, code=code)
    else:
        notice = follow_on(event, ErrorEvent, error=error, source=source, code=code, _on_stop=None)
    await bus.publish(notice)
    return notice
