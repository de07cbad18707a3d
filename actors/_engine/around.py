"""The one place where `@around` subscribers are entered."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeVar

from hookbus import AgentEvent
from hookbus.lowlevel import cancel_once

from .run import Run

T = TypeVar("T")


async def around(run: Run, event: AgentEvent, action: Callable[[], Awaitable[T]]) -> T | None:
    """Do the action of a settled event. Return None if a subscriber failed before it, which cancels the event."""
    known = len(event.decisions)
    try:
        return await cancel_once(run.bus.around, event, action)
    finally:
        if decisions := event.decisions[known:]:
            run.decided(*decisions)
