"""One event, built and sent to its subscribers.

Each contender first runs with handlers that count, to show that they are called, and is then timed with empty ones.
"""

from __future__ import annotations

import asyncio
import functools
import gc
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import msgspec

from hookbus import Actor, BeforeToolCallEvent, Event, Slot, hook, observer, open_bus, slot

from .harness import ON_TRIO, US, Case, Contender, Target, require, run, scaled, settle

WARM_UP = 100  # Events, until the route is built and the interpreter has specialised its code.

Handlers = list[Callable[..., Any]]
Loop = Callable[[Handlers, int], float]


class Call(Event):
    tool_name: str
    call_id: str
    note: Slot[str] = slot(default="")


class Other(Event):
    pass


class PlainCall(msgspec.Struct, kw_only=True):
    """The same fields in the cheapest object that we know, for those that take any."""

    tool_name: str
    call_id: str
    note: str = ""


def _handlers(count: int, style: str, calls: list[None] | None) -> Handlers:
    def make(index: int) -> Callable[..., Any]:
        def empty(event: Any) -> None: ...
        async def empty_async(event: Any) -> None: ...
        def method(self: object, event: Any) -> None: ...
        async def method_async(self: object, event: Any) -> None: ...
        def write(event: Any) -> None:
            event.note = "seen"

        def counting(event: Any, *rest: Any) -> None:
            calls.append(None)  # type: ignore[union-attr]

        async def counting_async(event: Any, *rest: Any) -> None:
            counting(event)

        if calls is not None:
            return counting_async if "async" in style else counting
        styles = {"async": empty_async, "method": method, "async method": method_async}
        return write if style == "write" and index == 0 else styles.get(style, empty)  # type: ignore[return-value]

    return [make(index) for index in range(count)]


def _contender(
    name: str, loop: Loop, count: int, style: str = "sync", needs: str | None = None, cost: int = 1
) -> Contender:
    def sample(effort: float) -> float:
        calls: list[None] = []
        loop(_handlers(count, style, calls), 3)
        require(f"{name}'s handler calls", len(calls), 3 * count)
        events = scaled(40_000 // ((count + 5) * cost), effort)
        return loop(_handlers(count, style, None), events) / events * 1e6

    return Contender(name, sample, needs)


def bare(handlers: Handlers, events: int) -> float:
    start = perf_counter()
    for _ in range(events):
        event = PlainCall(tool_name="search", call_id="1")
        for handler in handlers:
            handler(event)
    return perf_counter() - start


def ours(
    handlers: Handlers,
    events: int,
    *,
    kind: Any = Call,
    mark: Any = hook,
    actors: bool = False,
    bystanders: dict[str, Any] | None = None,
    loop: str = "asyncio",
    **options: Any,
) -> float:
    async def main() -> float:
        async with open_bus() as bus:
            for handler in handlers:
                marked = mark(handler, on=kind, **options)
                await bus.spawn(type("Plugin", (Actor,), {"method": marked})()) if actors else bus.subscribe(marked)
            if bystanders:
                bus.subscribe(_handlers(1000, "sync", None), **bystanders)
                gc.collect()  # Or the set-up's objects would be swept on the clock.
            for _ in range(WARM_UP if events > 3 else 0):
                await bus.publish(kind(tool_name="search", call_id="1"))
            await settle()  # Or observers would work the warm-up off on the clock.
            start = perf_counter()
            for _ in range(events):
                await bus.publish(kind(tool_name="search", call_id="1"))
            published = perf_counter()
        return (perf_counter() if mark is observer else published) - start  # The close drains the observers.

    return run(main, loop=loop)


def pyee(handlers: Handlers, events: int) -> float:
    from pyee import EventEmitter

    emitter = EventEmitter()
    for handler in handlers:
        emitter.on("call", handler)
    start = perf_counter()
    for _ in range(events):
        emitter.emit("call", PlainCall(tool_name="search", call_id="1"))
    return perf_counter() - start


def blinker(handlers: Handlers, events: int) -> float:
    from blinker import Signal

    signal = Signal()
    for handler in handlers:
        signal.connect(handler, weak=False)
    start = perf_counter()
    for _ in range(events):
        signal.send(PlainCall(tool_name="search", call_id="1"))
    return perf_counter() - start


def pluggy(handlers: Handlers, events: int) -> float:
    from pluggy import HookimplMarker, HookspecMarker, PluginManager

    manager = PluginManager("bench")
    manager.add_hookspecs(type("Spec", (), {"call": staticmethod(HookspecMarker("bench")(lambda event: None))}))
    for handler in handlers:
        manager.register(SimpleNamespace(call=HookimplMarker("bench")(handler)))
    call = manager.hook.call
    start = perf_counter()
    for _ in range(events):
        call(event=PlainCall(tool_name="search", call_id="1"))
    return perf_counter() - start


def strands(handlers: Handlers, events: int) -> float:
    from strands.hooks import BaseHookEvent, HookRegistry

    @dataclass
    class StrandsCall(BaseHookEvent):
        tool_name: str
        call_id: str
        note: str = ""

        def _can_write(self, name: str) -> bool:
            return name == "note"

    registry = HookRegistry()
    for handler in handlers:
        registry.add_callback(StrandsCall, handler)

    async def main() -> float:
        start = perf_counter()
        for _ in range(events):
            # What its agent loop calls, and quicker than `invoke_callbacks` for sync hooks too.
            await registry.invoke_callbacks_async(StrandsCall(tool_name="search", call_id="1"))
        return perf_counter() - start

    return asyncio.run(main())


def _with(**options: Any) -> Loop:
    return functools.partial(ours, **options)


def _strands(count: int, style: str = "sync") -> Contender:
    return _contender("strands", strands, count, style, "strands", cost=4)


def _sync_case(count: int, *targets: Target) -> Case:
    peers = [_contender(loop.__name__, loop, count, needs=loop.__name__, cost=3) for loop in (pyee, pluggy, blinker)]
    both = (_contender(US, ours, count), _contender(ON_TRIO, _with(loop="trio"), count))
    contenders = (*both, _contender("bare loop", bare, count), *peers, _strands(count))
    return Case(f"sync-{count}", f"{count} sync hook{'s' * (count != 1)}", contenders, targets)


_STRANDS = ("strands",)

CASES = [
    _sync_case(0),
    _sync_case(1),
    _sync_case(10, Target(0.8, ("pyee",)), Target(0.3, _STRANDS)),
    _sync_case(100),
    Case(
        "variants",
        "10 sync hooks, in other forms",
        (
            _contender("Actor methods", _with(actors=True), 10, "method"),
            _contender("observers", _with(mark=observer), 10),
            _contender("BeforeToolCallEvent", _with(kind=BeforeToolCallEvent), 10),
            _strands(10),
        ),
    ),
    Case(
        "write",
        "10 sync hooks, of which one writes a slot",
        (_contender(US, ours, 10, "write"), _strands(10, "write")),
    ),
    Case(
        "async",
        "10 async hooks",
        (
            _contender("no timeout", _with(timeout=None), 10, "async", cost=3),
            _contender("timeouts on", ours, 10, "async", cost=5),
            _contender("observers", _with(mark=observer), 10, "async", cost=4),
            _contender("Actor methods", _with(actors=True), 10, "async method", cost=100),
            _contender("no timeout, trio", _with(timeout=None, loop="trio"), 10, "async", cost=3),
            _contender("timeouts on, trio", _with(loop="trio"), 10, "async", cost=5),
            _contender("observers, trio", _with(mark=observer, loop="trio"), 10, "async", cost=4),
            _strands(10, "async"),
        ),
        (Target(1.3, _STRANDS, "no timeout"), Target(3, _STRANDS, "timeouts on"), Target(6, _STRANDS, "observers")),
    ),
    Case(
        "bystanders",
        "10 sync hooks, beside 1,000 subscribers to something else",
        (
            _contender("alone", ours, 10),
            _contender("other events", _with(bystanders={"on": Other}), 10),
            _contender("other tools", _with(bystanders={"on": Call, "tools": "other"}), 10),
        ),
        (Target(1.1, ("alone",), "other events"), Target(1.1, ("alone",), "other tools")),
    ),
]
