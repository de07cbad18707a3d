"""What must not grow with its store: a long session, a large state, and the first page of many sessions."""

from __future__ import annotations

import contextlib
import functools
import io
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import perf_counter

import anyio

from actors import Agent, tool
from actors.cli import main
from actors.policies import Approval, SlidingWindow
from actors.stores import SQLiteStore, find_sessions, pending_interrupts
from actors.testing import ScriptedModel, call, turn
from hookbus import Usage

from .harness import Case, Contender, Target, require, scaled

_SHORT, _LONG = 100, 10_000
# Where a session stands between two snapshots depends on its length, so each figure is a mean over some lengths.
_LENGTHS = 5
_MANY = 100_000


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


async def _turn_with_state(records: int, is_read: bool) -> float:
    store = SQLiteStore(Path(_folder().name, "state.db"), fsync=False)
    state = {"records": [{"id": number, "name": str(number)} for number in range(records)]}
    async with Agent(ScriptedModel(lambda request: "Done."), state=state, store=store) as agent:
        await agent.invoke("Save it.")
        if is_read:
            require("Records", len(agent.state["records"]), records)
        start = perf_counter()
        for _ in range(5):
            await agent.invoke("Go on.")
        return (perf_counter() - start) / 5 * 1e3


def _with_state(name: str, records: int, is_read: bool = False) -> Contender:
    return Contender(name, lambda effort: anyio.run(_turn_with_state, scaled(records, effort), is_read))


async def _write_originals(path: Path) -> None:
    store = SQLiteStore(path, fsync=False)
    for session, prompt in (("rare", "Where is my xylophone?"), ("usual", "Where is my order?")):
        async with Agent(ScriptedModel(["It is on its way."]), store=store, session=session) as agent:
            await agent.invoke(prompt)
    store.close()


@functools.cache
def _crowded(sessions: int) -> Path:
    """A store in which the oldest session has a word of its own. The others are copied as rows, which is quicker."""
    anyio.run(_write_originals, path := Path(_folder().name, f"crowded-{sessions}.db"))
    copies = {
        "sessions": "n, phase, entries, updated, owner, renewed, lease_time, signal, summary, failed",
        "entries": "n, number, entry, checksum",
        "words": "NULL, n, number, words",
    }
    numbers = f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {sessions})"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        for table, columns in copies.items():
            original = f"hookbus_{table} WHERE {'id' if table == 'sessions' else 'session'} = 'usual'"
            connection.execute(f"{numbers} INSERT INTO hookbus_{table} SELECT {columns} FROM numbers, {original}")
    return path


def _first_page(effort: float) -> float:
    command = [sys.executable, "-c", "from actors.cli import main; main()", "sessions", _crowded(scaled(_MANY, effort))]
    start = perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(50)]
        elapsed = perf_counter() - start
        process.kill()
    require("The first session is done", " done " in lines[1], True)
    return elapsed * 1e3


def _search(text: str) -> Contender:
    def sample(effort: float) -> float:
        store = SQLiteStore(_crowded(scaled(_MANY, effort)))
        start = perf_counter()
        found = anyio.run(find_sessions, store, text)
        elapsed = perf_counter() - start
        require("A snippet with the word", text in found[0].snippet, True)
        return elapsed * 1e3

    return Contender(f"search for {text!r}", sample)


_STATES = (
    _with_state("1,000 records", 1000),
    _with_state("100,000 records", _MANY),
    _with_state("100,000 records that the program has read", _MANY, is_read=True),
)
_PAGES = (Contender("hookbus sessions, with Python's start", _first_page), _search("order"), _search("xylophone"))

CASES = [
    Case(
        "session-state",
        "A stored turn that leaves a large state unchanged",
        _STATES,
        (Target(2, (_STATES[0].name,), subject=_STATES[1].name),),
        unit="ms",
        rounds=5,
    ),
    Case(
        "session-page",
        "The first page of 100,000 sessions in SQLite",
        _PAGES,
        tuple(Target(1000, subject=page.name) for page in _PAGES),
        unit="ms",
        rounds=5,
    ),
    _case("session-open", "Opening a windowed session in SQLite", functools.partial(anyio.run, _timed, _open)),
    _case("session-pending", "pending_interrupts on that store", functools.partial(anyio.run, _timed, _pending)),
    _case("session-list", "hookbus sessions on that store, without Python's start", _list),
]
