"""A long stored session against a short one: opening it, finding its question, and listing it."""

from __future__ import annotations

import contextlib
import functools
import io
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import perf_counter

import anyio

from actors import Agent, tool
from actors.cli import main
from actors.policies import Approval, SlidingWindow
from actors.stores import SQLiteStore, pending_interrupts
from actors.testing import ScriptedModel, call, turn
from hookbus import Usage

from .harness import Case, Contender, Target, require, scaled

_SHORT, _LONG = 100, 10_000
# Where a session stands between two snapshots depends on its length, so each figure is a mean over some lengths.
_LENGTHS = 5


@tool
async def lookup(key: str) -> str:
    """Look a key up."""
    return f"The value of {key}."


def _agent(store: SQLiteStore) -> Agent:
    def play(request):
        last = request.messages[-1]
        if last.results:
            return turn("Done.", usage=Usage(500, 10))
        return turn(calls=[call("lookup", key=last.text)], usage=Usage(500, 10))

    hooks = [SlidingWindow(40), Approval("lookup", when=lambda event: event.input["key"] == "secret")]
    return Agent(ScriptedModel(play, id="claude-sonnet-4-5"), tools=[lookup], hooks=hooks, store=store, session="s")


async def _write(folder: Path, turns: int) -> list[Path]:
    """Stores whose one session has about so many model calls, two for each invocation, and then waits for an answer."""
    paths = [folder / f"{turns}-{number}.db" for number in range(_LENGTHS)]
    source = SQLiteStore(folder / f"{turns}.db", fsync=False)
    async with _agent(source) as agent:
        for _ in range(turns // 2):
            await agent.invoke("Look.")
        for path in paths:
            source.close()
            path.write_bytes((folder / f"{turns}.db").read_bytes())
            await agent.invoke("Look.")
    source.close()
    for path in paths:
        async with _agent(store := SQLiteStore(path, fsync=False)) as agent:
            await agent.invoke("secret")
        store.close()
    return paths


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="hookbus-sessions-")


@functools.cache
def _paths(turns: int) -> list[Path]:
    return anyio.run(_write, Path(_folder().name), turns)


async def _open(store: SQLiteStore) -> int:
    async with _agent(store) as agent:
        return len(agent.interrupts)


async def _pending(store: SQLiteStore) -> int:
    return len([found async for found in pending_interrupts(store)])


async def _timed(questions_in: Callable[[SQLiteStore], Awaitable[int]], path: Path) -> float:
    store = SQLiteStore(path, fsync=False)
    await questions_in(store)  # A service's store has its connections open.
    start = perf_counter()
    questions = await questions_in(store)
    elapsed = perf_counter() - start
    store.close()
    require("Questions", questions, 1)
    return elapsed


def _list(path: Path) -> float:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        start = perf_counter()
        main(["sessions", str(path)])
        elapsed = perf_counter() - start
    require("Questions", printed.getvalue().count("approval of lookup"), 1)
    return elapsed


def _case(key: str, title: str, seconds_for: Callable[[Path], float]) -> Case:
    def contender(turns: int) -> Contender:
        def sample(effort: float) -> float:
            return sum(map(seconds_for, _paths(scaled(turns, effort)))) / _LENGTHS * 1e3

        return Contender(f"{turns:,} turns", sample)

    short, long = contender(_SHORT), contender(_LONG)
    return Case(key, title, (short, long), (Target(2, (short.name,), subject=long.name),), unit="ms", rounds=15)


CASES = [
    _case("session-open", "Opening a windowed session in SQLite", functools.partial(anyio.run, _timed, _open)),
    _case("session-pending", "pending_interrupts on that store", functools.partial(anyio.run, _timed, _pending)),
    _case("session-list", "hookbus sessions on that store, without Python's start", _list),
]
