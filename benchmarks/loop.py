"""A whole tool turn: model call, validation, ten hooks, the tool, and the journal."""

from __future__ import annotations

import asyncio
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from actors import Agent, tool
from actors.stores import SQLiteStore
from hookbus import BeforeToolCallEvent, hook

from . import peer_loops
from .harness import ON_TRIO, US, Case, Contender, Target, run, scaled
from .workload import Caller, Work


async def ours(work: Work, store: SQLiteStore | None, threaded: bool) -> float:
    def lookup(key: str) -> str:
        work.calls += 1
        return "found"

    tools = [tool(lookup if threaded else work.lookup)]
    hooks = [hook(count, on=BeforeToolCallEvent) for count in work.hooks]
    async with Agent(Caller(work.turns), tools=tools, hooks=hooks, store=store, max_turns=work.turns + 1) as agent:
        start = perf_counter()
        await agent.invoke("Go.")
        return perf_counter() - start


def _ours(
    name: str,
    turns: int,
    *,
    sqlite: bool = False,
    threaded: bool = False,
    async_hooks: bool = False,
    loop: str = "asyncio",
    rounds: int | None = None,
) -> Contender:
    def once(effort: float) -> float:
        work = Work(scaled(turns, effort), async_hooks=async_hooks)
        with tempfile.TemporaryDirectory() as folder:
            store = SQLiteStore(Path(folder, "bench.db"), fsync=False) if sqlite else None
            return work.per_turn(run(ours, work, store, threaded, loop=loop))

    # A short run is over in milliseconds, so one sample is the median of several.
    repeats = 1 if sqlite else max(1, 500 // turns)
    return Contender(name, lambda effort: statistics.median(once(effort) for _ in range(repeats)), rounds=rounds)


def _peer(name: str, loop: Callable[[Work], Any], needs: str, *, async_hooks: bool = False) -> Contender:
    def sample(effort: float) -> float:
        work = Work(scaled(100, effort), async_hooks=async_hooks)
        return work.per_turn(asyncio.run(loop(work)))

    return Contender(name, sample, needs)


_PEERS = (
    _peer("strands", peer_loops.strands, "strands"),
    _peer("pydantic-ai", peer_loops.pydantic_ai, "pydantic_ai"),
    _peer("openai-agents", peer_loops.openai_agents, "agents"),
    _peer("langchain", peer_loops.langchain, "langchain"),
)


def _growth(key: str, title: str, *, sqlite: bool) -> Case:
    contenders = (
        _ours("100 turns", 100, sqlite=sqlite),
        _ours("1,000 turns", 1000, sqlite=sqlite, rounds=2 if sqlite else None),
        _ours("10,000 turns", 10_000, sqlite=sqlite, rounds=1 if sqlite else 3),
    )
    return Case(key, title, contenders, tuple(Target(1.5, ("100 turns",), c.name) for c in contenders[1:]), rounds=5)


CASES = [
    Case(
        "turn",
        "a tool turn with 10 hooks, at 100 turns",
        (_ours(US, 100), _ours(ON_TRIO, 100, loop="trio"), _ours("hookbus, sync tool", 100, threaded=True), *_PEERS),
        rounds=5,
    ),
    Case(
        "turn-async",
        "the same with 10 async hooks",
        (_ours(US, 100, async_hooks=True), _peer("strands", peer_loops.strands, "strands", async_hooks=True)),
        (Target(0.15, ("strands",)),),
        rounds=5,
    ),
    _growth("growth", "a tool turn as the session grows", sqlite=False),
    _growth("growth-sqlite", "the same, saved in SQLite with fsync=False", sqlite=True),
]
