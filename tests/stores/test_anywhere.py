"""One store that is built at import serves every loop, thread and forked process, and so does one that wraps it."""

import multiprocessing
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from actors import Agent, BlockingAgent, InvocationCancelled, LeaseLost, StoreError
from actors.journal import Prompted, Store, StoreWrapper
from actors.policies import Budget
from actors.stores import MemoryStore, SQLiteStore, read_session
from actors.testing import ScriptedModel, turn
from hookbus import Message, Usage
from tests.loops import run
from tests.stores.shop import connect, journal

FORK = multiprocessing.get_context("fork")

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


async def chat(store, session, turns=1, hooks=()):
    """Return the first prompt of the session, as it is read back after each turn."""
    seen = set()
    for _ in range(turns):
        model = ScriptedModel([turn("Noted.", usage=Usage(10))])
        async with Agent(model, hooks=hooks, store=store, session=session) as agent:
            await agent.invoke(f"I am {session}.")
        seen.add((await read_session(store, session)).messages[0].text)
    return seen


def test_loops_of_both_kinds_use_it_in_turn_and_at_once(target):
    store, loops = connect(target), ["asyncio", "trio"] * 2
    for loop in loops:
        run(loop, chat, store, "shared")
    with ThreadPoolExecutor(4) as pool:
        seen = [*pool.map(lambda number: run(loops[number], chat, store, str(number), 5), range(4))]
    assert seen == [{f"I am {number}."} for number in range(4)]
    assert len(anyio.run(read_session, store, "shared").messages) == 8


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_forked_workers_each_use_connections_of_their_own(target, loop):
    store, reports = connect(target), FORK.Queue()
    run(loop, chat, store, "parent")

    def serve(session):
        reports.put(run(loop, chat, store, session, 10))

    workers = [FORK.Process(target=serve, args=[session], daemon=True) for session in "abc"]
    for worker in workers:
        worker.start()
    assert run(loop, chat, store, "parent", 10) == {"I am parent."}
    assert sorted([*reports.get(timeout=60)] for _ in workers) == [[f"I am {session}."] for session in "abc"]
    for worker in workers:
        worker.join()
    assert [len(anyio.run(read_session, store, session).messages) for session in "abc"] == [20] * 3


async def test_a_lease_stays_with_the_process_that_forked(target):
    store, entries = connect(target), [Prompted("i", 1.0, Message.user("Hi."))]

    def write_in_the_child():
        with pytest.raises(LeaseLost, match="forked"):
            lease.append(0, entries, "idle").send(None)

    async with store.lease("s", print) as lease:
        (child := FORK.Process(target=write_in_the_child)).start()
        await anyio.wait_readable(child.sentinel)
        child.join()
        await lease.append(0, entries, "idle")
    assert (child.exitcode, await journal(store)) == (0, entries)


def test_a_new_file_and_its_side_files_are_for_their_owner_alone(path):
    mask = os.umask(0)
    try:
        with BlockingAgent(ScriptedModel(["Hello."]), store=SQLiteStore(path)) as agent:
            agent.invoke("Hi.")
            assert [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()] == [0o600] * 3
    finally:
        os.umask(mask)


class Counting(StoreWrapper):
    entries_read = 0

    async def read(self, session, start=0):
        page = await super().read(session, start)
        self.entries_read += len(page)
        return page


def test_a_wrapper_passes_on_every_method_of_the_protocol():
    assert {name for name in vars(Store) if not name.startswith("_")} <= vars(StoreWrapper).keys()


async def test_a_wrapper_keeps_snapshots_and_budgets(path):
    store, budget = Counting(SQLiteStore(path, fsync=False)), Budget(tokens=300, key=lambda event: "ann")
    await chat(store, "s", 30, [budget])
    store.entries_read = 0
    with pytest.raises(InvocationCancelled, match="300 tokens"):
        await chat(store, "s", 1, [budget])
    assert store.entries_read < len(await journal(store.inner)) / 2


class FiveMethods:
    """As the manual of 0.2 had it."""

    def __init__(self):
        self.inner = MemoryStore()

    read, lease, signal = StoreWrapper.read, StoreWrapper.lease, StoreWrapper.signal
    sessions, delete = StoreWrapper.sessions, StoreWrapper.delete


async def test_a_store_with_five_methods_works_once_it_is_a_subclass():
    class Upgraded(FiveMethods, Store):
        pass

    with pytest.raises(TypeError, match="subclass of actors.journal.Store"):
        await chat(FiveMethods(), "s")
    assert await chat(Upgraded(), "s", 2) == {"I am s."}
    with pytest.raises((StoreError, InvocationCancelled)) as refused:
        await chat(Upgraded(), "s", 1, [Budget(tokens=300, key=lambda event: "ann")])
    assert "keeps no accounts" in f"{refused.value} {refused.value.__cause__}"
