"""The measurements of `hookbus bench`. Times are in seconds."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, NamedTuple

import anyio
import msgspec

from hookbus import (
    Bus,
    Event,
    InvocationCancelled,
    Subscribable,
    Subscriber,
    ToolSpec,
    ToolUse,
    hook,
    observer,
    open_bus,
)
from hookbus.lowlevel import checkpoint

from ..agent import Agent
from ..testing import ScriptedModel
from ..tool import Tool, ToolContext

_BATCH = 256  # Events in one sample.
_LONGEST = 10  # For one invocation, since a rate limit may wait for minutes.
_TURNS = 10  # In one invocation, so that each dispatch of a new agent is still timed.


class _Probe(Event):
    tool_name: str


class _PlainProbe(msgspec.Struct):
    tool_name: str


class Case(NamedTuple):
    title: str
    subscribers: int
    mark: Any = hook
    is_async: bool = False


CASES = (
    Case("1 sync hook", 1),
    Case("10 sync hooks", 10),
    Case("100 sync hooks", 100),
    Case("10 sync observers", 10, observer),
    Case("10 async hooks", 10, is_async=True),
    Case("10 async observers", 10, observer, is_async=True),
)


def _nothing(event: object) -> None: ...
async def _nothing_async(event: object) -> None: ...


async def time_dispatch(case: Case, seconds: float) -> tuple[float, float]:
    """The median time of one event on a bus, and in a bare loop. They take turns, since a machine's speed drifts."""
    function = _nothing_async if case.is_async else _nothing
    handlers = [case.mark(function, on=_Probe) for _ in range(case.subscribers)]
    ours, bare = list[float](), list[float]()
    async with open_bus() as bus:
        bus.subscribe(handlers)
        end = perf_counter() + seconds
        while not ours or perf_counter() < end:
            start = perf_counter()
            for _ in range(_BATCH):
                await bus.publish(_Probe(tool_name="search"))
            await checkpoint()  # Observers catch up on the clock.
            ours.append(perf_counter() - start)
            bare.append(await _bare_loop(handlers, case.is_async))
    return statistics.median(ours) / _BATCH, statistics.median(bare) / _BATCH


async def _bare_loop(handlers: Sequence[Callable[[object], Any]], is_async: bool) -> float:
    start = perf_counter()
    for _ in range(_BATCH):
        event = _PlainProbe(tool_name="search")
        if is_async:
            for handler in handlers:
                await handler(event)
        else:
            for handler in handlers:
                handler(event)
    return perf_counter() - start


class Turns(NamedTuple):
    turns: int
    each: float
    subscribers: Sequence[Subscriber]


class _Idle(Tool):
    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        return input

    async def run(self, input: Mapping[str, Any], context: ToolContext) -> str:
        return "Done."


class Play:
    """Invocations in which the model makes the same call in every turn but the last."""

    def __init__(self, tool: str, input: Mapping[str, Any], context: object) -> None:
        self._tool = _Idle(ToolSpec(tool, "Do nothing.", {"type": "object"}))
        self._script = [*(ToolUse(f"call_{turn}", tool, input) for turn in range(1, _TURNS)), "Done."]
        self._context = context

    async def time_turns(self, hooks: Subscribable, seconds: float) -> Turns:
        turns, elapsed = 0, 0.0
        end = perf_counter() + seconds
        bus = Bus("bench")
        bus.subscribe(hooks)
        await bus.open()
        try:
            while not turns or perf_counter() < end:
                model = ScriptedModel(self._script)
                elapsed += await self._invoke(bus, model)
                turns += max(len(model.requests), 1)  # A subscriber may end the run at any point.
        finally:
            await bus.aclose()
        return Turns(turns, elapsed / turns, bus.statistics().subscribers)

    async def _invoke(self, bus: Bus, model: ScriptedModel) -> float:
        """Each is a new session, so that limits and budgets are never used up."""
        agent = Agent(model, tools=[self._tool])
        await bus.spawn(agent)
        start = perf_counter()
        with suppress(InvocationCancelled), anyio.move_on_after(_LONGEST):
            await agent.invoke("Go.", context=self._context)
        elapsed = perf_counter() - start
        await bus.stop(agent)
        return elapsed
