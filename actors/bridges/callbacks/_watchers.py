"""Callbacks that only watch a run: what each key hears, and what its callback is given."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Step,
    ToolCall,
    observer,
)
from hookbus.lowlevel import value_of


def _step(event: AfterModelCallEvent | AfterToolCallEvent) -> Step | None:
    if event.depth or (event.retry and not event.cancel):
        return None
    if isinstance(event, AfterToolCallEvent):
        call = ToolCall(event.call_id, event.tool_name, event.input, event.status, event.result, event.duration)
        return Step("tool_call", event.time, call=call)
    if event.message is None or not event.message.text:
        return None
    return Step("text", event.time, event.message.text)


# For each key, its events, and what makes the callback's argument of one. None means that there is nothing to tell.
WATCHED: Mapping[str, tuple[Any, Callable[[Any], object]]] = {
    "on_step": (AfterModelCallEvent | AfterToolCallEvent, _step),
    "before_tool_call": (BeforeToolCallEvent, lambda event: event),
    "after_tool_call": (AfterToolCallEvent, lambda event: event),
    "on_error": (ErrorEvent, lambda event: event),
    # The root's result counts its delegates' usage, so theirs would be counted twice.
    "on_finish": (AfterInvocationEvent, lambda event: None if event.depth else event.result),
}


def watcher(name: str, key: str, function: Callable[[Any], object]) -> Callable[[Any], Any]:
    """The observer that calls `function`."""
    events, argument_of = WATCHED[key]

    def refuse_a_decision(returned: object) -> None:
        if isinstance(returned, Mapping) and returned.keys() & {"decision", "input", "result"}:
            raise TypeError(f"{name} only watches, so it decides nothing. List it under pre_tool_use or post_tool_use.")

    async def finish(work: Awaitable[object]) -> None:
        refuse_a_decision(await work)

    def watch(event: AgentEvent) -> Awaitable[None] | None:
        argument = argument_of(event)
        returned = None if argument is None else function(argument)
        if inspect.isawaitable(returned):
            return finish(returned)
        refuse_a_decision(returned)
        return None

    async def watch_beside(event: AgentEvent) -> None:
        await value_of(watch(event))

    return observer(watch_beside if inspect.iscoroutinefunction(function) else watch, on=events, name=name)
