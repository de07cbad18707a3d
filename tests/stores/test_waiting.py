"""Writes that wait for a locked database: they share a commit, fail alone, and give way to a deadline."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

import anyio
import pytest

from actors import Agent, StoreError, tool
from actors.journal import Prompted
from actors.policies import Budget
from actors.stores import SQLiteStore, _leases, read_session
from actors.testing import ScriptedModel, call
from hookbus import Message
from tests.stores.processes import until_free
from tests.stores.shop import connect, journal, order, sql


@contextmanager
def locked(target):
    if str(target).startswith("postgresql://"):
        import psycopg

        connection, statement = psycopg.connect(target), "LOCK TABLE hookbus_sessions IN EXCLUSIVE MODE"
    else:
        connection, statement = sqlite3.connect(target, isolation_level=None), "BEGIN IMMEDIATE"
    with closing(connection):
        connection.execute(statement)
        yield


def flushes(path):
    """Each commit ends with a frame of the log whose second field is not zero."""
    log = path.with_name(f"{path.name}-wal").read_bytes()
    return sum(any(log[start + 4 : start + 8]) for start in range(32, len(log), 24 + int.from_bytes(log[8:12])))


async def append_together(store, path, sessions):
    """Have one append for each session wait behind the lock. Return those that failed, and how many flushes it took."""
    held, go, done, failed = [], anyio.Event(), [], []

    async def write(session):
        async with store.lease(session, print) as lease:
            held.append(session)
            await go.wait()
            try:
                await lease.append(0, [Prompted("i", 1.0, Message.user(session))], "idle")
            except StoreError:
                failed.append(session)
            done.append(session)
            await anyio.sleep_forever()

    async with anyio.create_task_group() as group:
        for session in sessions:
            group.start_soon(write, session)
        while len(held) < len(sessions):
            await anyio.sleep(0.01)
        before = flushes(path)
        with locked(path):
            go.set()
            await anyio.sleep(0.1)
            assert done == []
        while len(done) < len(sessions):
            await anyio.sleep(0.01)
        count = flushes(path) - before
        group.cancel_scope.cancel()
    return failed, count


async def test_writes_that_queue_up_share_one_flush(path):
    failed, count = await append_together(store := SQLiteStore(path), path, [*map(str, range(30))])
    assert (failed, len(await store.sessions())) == ([], 30)
    assert 1 <= count <= 3


async def test_a_write_that_fails_fails_no_other_and_leaves_nothing(path, ledger):
    await order(store := SQLiteStore(path), ledger, "first")
    sql(
        path,
        "CREATE TRIGGER no BEFORE INSERT ON hookbus_words WHEN new.session = 'c' BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    assert (await append_together(store, path, [*"abcde"]))[0] == ["c"]
    assert [len(await journal(store, session)) for session in "abcde"] == [1, 1, 0, 1, 1]


async def test_a_deadline_ends_the_wait_for_a_lease_and_leaves_the_session_free(target):
    store = connect(target, timeout=3600)
    async with Agent(ScriptedModel(["One.", "Two."]), store=store, session="s") as agent:
        await agent.invoke("First.")
        with locked(target), anyio.move_on_after(0.1) as deadline:
            await agent.invoke("Lost.")
        await anyio.sleep(0.1)  # PostgreSQL grants the lease that was asked for, and the store gives it back.
        await until_free(store)
        await agent.invoke("Second.")
    assert deadline.cancelled_caught
    assert [message.text for message in agent.messages] == ["First.", "One.", "Second.", "Two."]


@pytest.mark.loops("asyncio")
async def test_so_does_a_timeout_of_asyncio(path):
    async with Agent(ScriptedModel(["One."]), store=SQLiteStore(path, timeout=3600)) as agent:
        await agent.invoke("First.")
        with locked(path), pytest.raises(TimeoutError):
            await asyncio.wait_for(agent.invoke("Lost."), 0.1)


async def test_a_deadline_ends_the_wait_for_a_commit_and_leaves_the_run_recoverable(target, monkeypatch):
    monkeypatch.setattr(_leases, "GRACE", 0.2)
    store, lock, ran = connect(target, timeout=3600), locked(target), []

    @tool
    async def pay() -> str:
        ran.append(lock.__enter__())
        deadline.deadline = anyio.current_time() + 0.1
        return "Paid."

    async with Agent(ScriptedModel([call("pay"), "Done."]), tools=[pay], store=store, session="s") as agent:
        try:
            with pytest.raises(StoreError, match="still locked"), anyio.CancelScope() as deadline:
                await agent.invoke("Pay.")
        finally:
            lock.__exit__(None, None, None)
        await until_free(store)
        await agent.cancel()
    assert (len(ran), (await read_session(store, "s")).phase) == (1, "idle")


async def test_a_steer_ends_a_budgets_wait_for_its_account(path):
    class Stuck(SQLiteStore):
        async def read_account(self, name):
            if not waiting.is_set():
                waiting.set()
                await anyio.sleep_forever()
            return await super().read_account(name)

    waiting, hooks = anyio.Event(), [Budget(tokens=1000, key=lambda event: "ann")]
    agent = Agent(ScriptedModel(["Done."]), hooks=hooks, store=Stuck(path))
    async with agent, anyio.create_task_group() as group:
        group.start_soon(agent.invoke, "First.")
        await waiting.wait()
        assert (await agent.invoke("Second.", steer=True)).text == "Done."


async def test_a_prompt_that_is_steered_while_the_store_is_locked_is_not_lost(target):
    model = ScriptedModel(lambda request: "Done.")
    async with Agent(model, store=connect(target), session="s") as agent:
        await agent.invoke("Hello.")
        async with anyio.create_task_group() as group:
            with locked(target):
                group.start_soon(agent.invoke, "First.")
                await anyio.sleep(0.05)
                group.start_soon(lambda: agent.invoke("Second.", steer=True))
                await anyio.sleep(0.05)
    said = [block.text for message in agent.messages for block in message.content]
    assert said == ["Hello.", "Done.", "First.", "Second.", "Done."]
