"""Time sessions on three `hookbus worker` processes, then run as many through three faults and audit the outcome.

It starts its own PostgreSQL and Temporal on loopback, and needs the `dev` extra.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import pytest

from actors.bridges.temporal import Client, open_client
from actors.journal import Ended, Entry, Started, Store
from actors.stores import PostgresStore, read_entries, read_session
from tests.postgres_server import PostgresServer, running_postgres
from tests.temporal_server import running_temporal

_AGENT = Path(__file__).with_name("failover_agent.py")
_WORKERS = 3
_BAITS = 2 * _WORKERS  # More than there are workers, so that one of them holds a bait at each of its two gates.
_FAULTS = ("freeze", "restart", "kill")  # The kill is last, so that each fault meets three workers.


class Ledger:
    """What the workers did, as they wrote it down themselves."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.touch()

    def find(self, what: str, wave: str = "") -> list[tuple[str, int]]:
        """The session and the process of each such line."""
        lines = [line.split() for line in self._path.read_text().split("\n")[:-1]]
        return [(id, int(pid)) for kind, id, pid in lines if kind.startswith(what) and id.startswith(wave)]

    def held_by(self, pid: int, wave: str) -> set[str]:
        return {session for session, holder in self.find("held", wave) if holder == pid}

    def at_both_gates(self, wave: str) -> set[int]:
        tool, model = ({pid for _, pid in self.find(f"held-in-{gate}", wave)} for gate in ("tool", "model"))
        return tool & model


class Trial:
    def __init__(self, client: Client, store: Store, postgres: PostgresServer, folder: Path) -> None:
        self._client, self._store, self._postgres, self._folder = client, store, postgres, folder
        self._ledger = Ledger(folder / "ledger")
        self._sessions: list[str] = []
        self._open: set[str] = set()
        self._stale_writes = 0

    async def _shop(self, session: str) -> None:
        await self._client.start(session, "Ship my order.")
        [question] = (await self._client.wait(session)).interrupts
        await self._client.answer(session, {question.id: True}, by="failover")
        self._open.remove(session)

    @asynccontextmanager
    async def _running(self, sessions: Sequence[str]) -> AsyncIterator[None]:
        self._sessions += sessions
        self._open.update(sessions)
        async with anyio.create_task_group() as group:
            for session in sessions:
                group.start_soon(self._shop, session)
            yield

    async def calm(self, wave: str, count: int) -> float:
        began = time.perf_counter()
        async with self._running([f"{wave}-{number}" for number in range(count)]):
            pass
        return time.perf_counter() - began

    @asynccontextmanager
    async def _wave(self, wave: str, count: int) -> AsyncIterator[int]:
        """Yield a worker that has sessions at both gates. Leaving opens the gates and waits for the whole wave."""
        async with self._running([f"{wave}-{number}{'-bait' * (number < _BAITS)}" for number in range(count)]):
            await _until(lambda: self._ledger.at_both_gates(wave))
            victim, unfinished = min(self._ledger.at_both_gates(wave)), len(self._open)
            held = len(self._ledger.held_by(victim, wave))
            yield victim
            (self._folder / wave).touch()
        print(
            f"{wave}: struck with {unfinished} of {count} sessions unfinished, {held} of them in mid-call on {victim}"
        )

    async def freeze(self, count: int) -> None:
        async with self._wave("freeze", count) as victim:
            os.kill(victim, signal.SIGSTOP)
            held = self._ledger.held_by(victim, "freeze")
            for session in held:
                (self._folder / f"wait-{session}").touch()
            (self._folder / "freeze").touch()
            await _until(lambda: held <= {session for session, _ in self._ledger.find("took-over")})
            await self._thaw(victim, held)
            for session in held:
                (self._folder / f"wait-{session}").unlink()
        print(f"freeze: the worker woke, and tried to go on with {len(held)} sessions that others had taken over")

    async def _thaw(self, victim: int, held: set[str]) -> None:
        """The new owners are waiting, so any entry that these journals gain is a stale write."""
        before = sum([len(await self._journal(session)) for session in held])
        earlier = len(self._ledger.find("let-go"))
        os.kill(victim, signal.SIGCONT)
        await _until(lambda: {(session, victim) for session in held} <= set(self._ledger.find("let-go")[earlier:]))
        self._stale_writes = sum([len(await self._journal(session)) for session in held]) - before

    async def restart(self, count: int) -> None:
        async with self._wave("restart", count):
            await anyio.to_thread.run_sync(self._postgres.stop, "immediate")
            (self._folder / "restart").touch()  # So that commits meet a server that is down.
            await _until(
                lambda: set(self._ledger.find("held", "restart")) == set(self._ledger.find("released", "restart"))
            )
            await anyio.sleep(1)
            await anyio.to_thread.run_sync(self._postgres.start)

    async def kill(self, count: int) -> None:
        async with self._wave("kill", count) as victim:
            os.kill(victim, signal.SIGKILL)

    async def _journal(self, session: str) -> list[Entry]:
        return [entry async for entry in read_entries(self._store, session)]

    async def audit(self) -> bool:
        effects: dict[tuple[str, str], list[int]] = defaultdict(list)
        for tool in ("charge", "ship"):
            for session, pid in self._ledger.find(tool):
                effects[session, tool].append(pid)
        faults = Counter({"effects repeated": sum(len(pids) > 1 for pids in effects.values())})
        faults["stale writes"] = self._stale_writes
        unknown = 0
        for session in self._sessions:
            journal, result = await self._journal(session), (await read_session(self._store, session)).result
            bounds = [type(entry) for entry in journal if isinstance(entry, Started | Ended)]
            ended = bounds == [Started, Ended] and result is not None and result.text == "Shipped."
            faults["sessions not ended"] += not ended
            for made in result.tool_calls[1:] if result else ():
                unknown += made.status == "unknown"
                truthful = made.status == "ok" and effects[session, made.tool_name] == [int(made.result.text)]
                faults["results that the ledger belies"] += not truthful and made.status != "unknown"
        print(f"{len(self._sessions)} sessions audited; {unknown} calls were cut off and reported as unknown")
        print(", ".join(f"{name}: {count}" for name, count in faults.items()))
        return not faults.total()


async def _until(condition: Callable[[], object]) -> None:
    while not condition():
        await anyio.sleep(0.02)


@contextmanager
def _worker(temporal: str, settings: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    command = ["worker", f"{_AGENT}:build", "--store", f"{_AGENT}:store", "--temporal", temporal]
    program = [sys.executable, "-m", "actors.cli"]
    with subprocess.Popen([*program, *command], env=os.environ | settings, stdout=sys.stderr) as process:
        try:
            yield process
        finally:
            process.kill()


async def _run(count: int, lease: float, postgres: PostgresServer, temporal: str, folder: Path) -> bool:
    store = PostgresStore(url := postgres.new_database())
    settings = {"FAILOVER_FOLDER": str(folder), "FAILOVER_STORE": url, "FAILOVER_LEASE": str(lease)}
    with ExitStack() as stack, anyio.fail_after(300 + count + 10 * lease):
        workers = [stack.enter_context(_worker(temporal, settings)) for _ in range(_WORKERS)]
        async with open_client(store, temporal, heartbeat_timeout=lease) as client:
            trial, ledger = Trial(client, store, postgres, folder), Ledger(folder / "ledger")
            while len({pid for _, pid in ledger.find("ship")}) < _WORKERS:
                if any(worker.poll() for worker in workers):
                    sys.exit("A worker failed to start.")
                await trial.calm(f"warm{len(ledger.find('ship'))}", _BAITS)
            seconds = await trial.calm("calm", count)
            print(f"no faults: {count} sessions in {seconds:.1f} s, {count / seconds:.1f} sessions a second")
            began = time.perf_counter()
            for number, fault in enumerate(_FAULTS):
                await getattr(trial, fault)(len(range(number, count, len(_FAULTS))))
            print(f"three faults: {count} sessions in {time.perf_counter() - began:.1f} s")
            for worker in workers:
                worker.terminate()
            await _until(lambda: all(worker.poll() is not None for worker in workers))  # No write comes after this.
            return await trial.audit()


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--sessions", type=int, default=200, metavar="N", help="default: %(default)s")
    parser.add_argument(
        "--lease", type=float, default=5, metavar="SECONDS", help="also the heartbeat's timeout; default: %(default)s"
    )
    options = parser.parse_args()
    if options.sessions < (least := _BAITS * len(_FAULTS)) or not 0 < options.lease <= 600:
        parser.error(f"--sessions takes {least} or more, and --lease up to 600 seconds")
    try:
        with running_postgres() as postgres, running_temporal() as temporal, tempfile.TemporaryDirectory() as folder:
            return 0 if anyio.run(_run, options.sessions, options.lease, postgres, temporal, Path(folder)) else 1
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        parser.error(str(missing))


if __name__ == "__main__":
    sys.exit(main())
