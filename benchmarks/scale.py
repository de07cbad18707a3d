"""Many agents on one bus, and the cost of importing."""

from __future__ import annotations

import asyncio
import gc
import os
import statistics
import subprocess
import sys
import tracemalloc
from time import perf_counter

from actors import Agent, tool
from hookbus import BeforeModelCallEvent, BeforeToolCallEvent, guard, hook, observer, open_bus

from .harness import US, Case, Contender, require, run, scaled
from .workload import Caller, Work


def _tasks() -> int:
    return len(asyncio.all_tasks())


@guard
def _ask(event: BeforeToolCallEvent) -> None:
    event.interrupt("approval", reason=event.input)


async def _footprint(count: int) -> dict[str, float]:
    def kilobytes_each() -> float:
        require("Tasks", _tasks(), before)
        gc.collect()
        return tracemalloc.get_traced_memory()[0] / count / 1000

    work, before = Work(count), _tasks()
    model, tools = Caller(1), [tool(work.lookup)]
    async with open_bus() as bus:
        bus.subscribe(work.hooks, on=BeforeToolCallEvent)
        tracemalloc.start()
        agents = [await bus.spawn(Agent(model, tools=tools)) for _ in range(count)]
        for agent in agents:
            await agent.invoke("Go.")
        idle = kilobytes_each()
        bus.subscribe(_ask)
        for agent in agents:
            require("Questions", len((await agent.invoke("Again.")).interrupts), 1)
        paused = kilobytes_each()
        tracemalloc.stop()
    require("Tasks after the close", _tasks(), before)
    return {"idle": idle, "paused": paused}


async def _crowd(count: int, turns: int = 20, delay: float = 0.05) -> dict[str, float]:
    work = Work(count * turns)
    last: dict[str, float] = {}
    added: list[float] = []

    @observer
    def clock(event: BeforeModelCallEvent) -> None:
        moment = perf_counter()
        if event.session_id in last:
            added.append(moment - last[event.session_id] - delay)
        last[event.session_id] = moment

    model, tools = Caller(turns, delay), [tool(work.lookup)]
    async with open_bus() as bus:
        bus.subscribe([clock, [hook(count, on=BeforeToolCallEvent) for count in work.hooks]])
        agents = [await bus.spawn(Agent(model, tools=tools)) for _ in range(count)]
        start = perf_counter()
        async with asyncio.TaskGroup() as group:
            for agent in agents:
                group.create_task(agent.invoke("Go."))
        per_turn = work.per_turn(perf_counter() - start)
    return {"turns a second": 1e6 / per_turn, "p99 added ms": statistics.quantiles(added, n=100)[98] * 1e3}


def _importing(name: str, modules: str) -> Contender:
    code = f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
    # With bytecode cached, as after an install. The warm-up writes it.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    return Contender(name, lambda effort: float(subprocess.check_output([sys.executable, "-c", code], env=env)) * 1e3)


CASES = [
    Case(
        "memory",
        "10,000 agents on one bus, each after one invocation; none has a task",
        (Contender(US, lambda effort: run(_footprint, scaled(10_000, effort))),),
        unit="KB each",
        rounds=1,
    ),
    Case(
        "crowd",
        "1,000 agents at once, on a model that takes 50 ms",
        (Contender(US, lambda effort: run(_crowd, scaled(1000, effort))),),
        unit="",
        rounds=3,
    ),
    Case(
        "import",
        "import hookbus, actors",
        (_importing(US, "hookbus, actors"), _importing("its dependencies", "anyio, asyncio, msgspec, trio")),
        unit="ms",
        rounds=9,
    ),
]
