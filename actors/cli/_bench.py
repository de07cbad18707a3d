"""`hookbus bench`. Times are in seconds."""

from __future__ import annotations

import math
import platform
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from time import perf_counter
from typing import Any

import anyio
import click
import msgspec

from hookbus import Bus, Event, InvocationCancelled, Subscriber, ToolSpec, ToolUse, hook, observer, open_bus
from hookbus.lowlevel import checkpoint

from .._trace.words import one_line
from ..agent import Agent
from ..testing import ScriptedModel
from ..tool import Tool, ToolContext
from ._options import context_option, hooks_option
from ._terminal import CommandError, note

_BATCH = 256  # Events in one sample.
_LONGEST = 10  # For one invocation, since a rate limit may wait for minutes.
_TURNS = 10  # In one invocation, so that each dispatch of a new agent is still timed.


def _json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text, type=dict[str, Any])
    raise CommandError("""--input takes a JSON object, as in --input '{"to": "ann@example.com"}'.""")


@click.command
@hooks_option
@click.option("--tool", metavar="NAME", help="The tool that the model calls, if not `lookup`.")
@click.option("--input", metavar="JSON", type=_json_object, help="Its input, if it has any.")
@context_option
@click.option("--seconds", metavar="N", default=2.0, help="About how long to measure.")
async def bench(
    hooks: Sequence[Any], tool: str | None, input: dict[str, Any] | None, context: object, seconds: float
) -> None:
    """Time dispatch on this machine, or your own subscribers.

    With --hooks it shows what each subscriber adds to a turn, on a scripted model and a tool that does nothing.
    The subscribers really run.
    """
    if not 0 < seconds < math.inf:
        raise CommandError("--seconds takes a number above 0.")
    if hooks:
        await _show_subscribers(hooks, ToolUse("", tool or "lookup", input or {}), context, seconds)
    elif (tool, input, context) != (None, None, None):
        raise CommandError("--tool, --input and --context are for your own subscribers. Add --hooks FILE.py:NAME.")
    else:
        rows = [await _time_dispatch(*case, seconds / len(_CASES)) for case in _CASES]
        print(f"One event, built and sent to empty subscribers, on asyncio and Python {platform.python_version()}.\n")
        _print_table(("subscribers", "hookbus, µs", "bare loop, µs", "ratio"), rows)


class _Probe(Event):
    tool_name: str


class _PlainProbe(msgspec.Struct):
    tool_name: str


def _nothing(event: object) -> None: ...
async def _nothing_async(event: object) -> None: ...


# A title, the number of subscribers, their kind, and their function.
_CASES: Sequence[tuple[str, int, Any, object]] = (
    ("1 sync hook", 1, hook, _nothing),
    ("10 sync hooks", 10, hook, _nothing),
    ("100 sync hooks", 100, hook, _nothing),
    ("10 sync observers", 10, observer, _nothing),
    ("10 async hooks", 10, hook, _nothing_async),
    ("10 async observers", 10, observer, _nothing_async),
)


async def _time_dispatch(title: str, count: int, mark: Any, function: object, seconds: float) -> tuple[str, ...]:
    """One event's median time on a bus, and in a bare loop. They take turns, since a machine's speed drifts."""
    handlers = [mark(function, on=_Probe) for _ in range(count)]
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
            bare.append(await _bare_loop(handlers, is_async=function is _nothing_async))
    on_bus, in_loop = statistics.median(ours) / _BATCH, statistics.median(bare) / _BATCH
    return title, _microseconds(on_bus), _microseconds(in_loop), f"{on_bus / in_loop:.1f}"


async def _bare_loop(handlers: Sequence[Any], *, is_async: bool) -> float:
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


async def _show_subscribers(hooks: Sequence[Any], call: ToolUse, context: object, seconds: float) -> None:
    try:
        _, alone, _ = await _time_turns([], call, context, seconds / 4)
        turns, hooked, subscribers = await _time_turns(hooks, call, context, seconds * 3 / 4)
    except (TypeError, ValueError) as error:  # A wrong subscriber or tool name. The text shows the fix.
        raise CommandError(str(error)) from error
    by_name = defaultdict(list)  # A policy's subscribers share its name.
    for subscriber in subscribers:
        by_name[subscriber.name].append(subscriber)
    dearest = sorted(by_name.values(), key=lambda parts: -sum(part.seconds for part in parts))
    _print_table(("subscriber", "µs a turn", "calls a turn", "failures"), [_row(parts, turns) for parts in dearest])
    print(f"\nA turn takes {_microseconds(hooked)} µs with them, and {_microseconds(alone)} µs with none.")
    if any(subscriber.failures or not subscriber.calls for subscriber in subscribers):
        note("Some failed or were never called. Give the call that they expect, with --tool, --input and --context.")


class _Idle(Tool):
    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        return input

    async def run(self, input: Mapping[str, Any], context: ToolContext) -> str:
        return "Done."


async def _time_turns(
    hooks: Sequence[Any], call: ToolUse, context: object, seconds: float
) -> tuple[int, float, Sequence[Subscriber]]:
    """Have a model make the call again and again. Return the number of turns, the time of one, and who took part."""
    tool = _Idle(ToolSpec(call.name, "Do nothing.", {"type": "object"}))
    turns, elapsed = 0, 0.0
    end = perf_counter() + seconds
    async with aclosing(Bus("bench")) as bus:
        bus.subscribe(hooks)
        await bus.open()
        while not turns or perf_counter() < end:
            model = ScriptedModel([call] * (_TURNS - 1) + ["Done."])
            agent = Agent(model, tools=[tool])  # A new session, so that limits and budgets are never used up.
            await bus.spawn(agent)
            start = perf_counter()
            with suppress(InvocationCancelled), anyio.move_on_after(_LONGEST):
                await agent.invoke("Go.", context=context)
            elapsed += perf_counter() - start
            turns += max(len(model.requests), 1)  # A subscriber may end the run at any point.
            await bus.stop(agent)
    return turns, elapsed / turns, bus.statistics().subscribers


def _row(parts: Sequence[Subscriber], turns: int) -> tuple[str, ...]:
    calls, failures = sum(part.calls for part in parts), sum(part.failures for part in parts)
    took = _microseconds(sum(part.seconds for part in parts) / turns) if calls else "never called"
    return one_line(parts[0].name), took, f"{calls / turns:.1f}", str(failures)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"


def _print_table(head: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    first, *widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    for name, *figures in (head, *rows):
        print(name.ljust(first), *map(str.rjust, figures, widths), sep="   ")
