"""What agents and processes share: accounts, a lock, a pooler, and a server's settings."""

import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import anyio
import pytest

from actors import Agent, StateError, StoreError
from actors.policies import Budget, RateLimit
from actors.stores import PostgresStore, SQLiteStore, read_session
from actors.testing import ScriptedModel
from tests.needs import missing
from tests.policies.test_keys import customer, serve
from tests.postgres_server import PASSWORD
from tests.stores.processes import PATIENCE
from tests.stores.shop import connect, order, sql
from tests.stores.test_postgres import proxy  # noqa: F401

BUDGET = Budget(tokens=10**6, key=customer)


async def serve_on_cue(parent, target):
    store, outcomes = connect(target), []
    limit = RateLimit(20, 3600, counts="models", wait=False, key=customer)

    async def request():
        outcomes.append(await serve("ann", [BUDGET, limit], store))

    parent.send("ready")
    parent.recv()
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(request)
    return outcomes.count("served")


async def assert_one_account(target, spawn):
    children = [spawn(serve_on_cue, target) for _ in range(3)]
    assert [await child.receive() for child in children] == ["ready"] * 3
    for child in children:
        child.send("go")
    assert sum([await child.receive() for child in children]) == 20
    assert await BUDGET.spent_by("ann", connect(target, read_only=True)) == 2000


async def test_processes_share_a_customers_window_and_budget(target, spawn):
    await assert_one_account(target, spawn)


async def test_a_database_whose_default_is_serializable_works_alike(postgres_url, spawn):
    await assert_one_account(f"{postgres_url}?options=-cdefault_transaction_isolation%3Dserializable", spawn)


@pytest.mark.parametrize("fault", ["lose request", "lose reply"])
async def test_a_charge_that_the_network_lost_counts_once(proxy, fault):  # noqa: F811
    proxy.marker, proxy.fault = b"INSERT INTO hookbus_accounts", fault
    assert await serve("ann", [BUDGET], store := PostgresStore(proxy.url)) == "served"
    assert proxy.struck.is_set() and await BUDGET.spent_by("ann", store) == 100


async def test_a_damaged_account_refuses_its_own_customer_only(path):
    await serve("ann", [BUDGET], store := SQLiteStore(path))
    sql(path, "UPDATE hookbus_accounts SET account = '{'")
    assert [await serve(who, [BUDGET], store) for who in ("ann", "bob")] == ["hook_error", "served"]


async def test_agents_that_wait_for_a_locked_file_give_up_together(path, ledger):
    store = SQLiteStore(path, timeout=0.3, fsync=False)
    await order(store, ledger)

    async def wait(session):
        with pytest.raises(StoreError, match="stayed locked"):
            await order(store, ledger, session)

    with closing(sqlite3.connect(path, isolation_level=None)) as other_program, anyio.fail_after(15):
        other_program.execute("BEGIN IMMEDIATE")
        async with anyio.create_task_group() as group:
            for number in range(100):  # One after the other, they would take half a minute.
                group.start_soon(wait, str(number))
    assert await order(store, ledger, "later") == "Done."


async def test_a_statement_that_has_timed_out_does_not_go_on_waiting_in_the_server(postgres_url, ledger):
    import psycopg

    await order(store := PostgresStore(postgres_url, timeout=1), ledger)
    with psycopg.connect(postgres_url) as other_program, anyio.fail_after(PATIENCE):
        other_program.execute("SELECT FROM hookbus_sessions FOR UPDATE")
        with pytest.raises(StoreError, match="timeout"):
            await order(store, ledger)
        while sql(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"):
            await anyio.sleep(0.05)
    assert not (await store.sessions())[0].leased


@pytest.mark.parametrize(("sign", "digits"), [(1, 4300), (-1, 4299)])
async def test_an_integer_is_kept_only_if_it_can_be_read_back(path, sign, digits):
    async with Agent(ScriptedModel(["Hello."]), store=(store := SQLiteStore(path)), session="s") as agent:
        agent.state["n"] = sign * 10**digits
        with pytest.raises(StateError, match=r"state\['n'\] .* more than 4,300 characters"):
            await agent.invoke("Hi.")
        agent.state["n"] = sign * (10**digits - 1)
    assert (await read_session(store, "s")).state == agent.state


@pytest.fixture
def pooled_url(postgres, postgres_url):
    """PgBouncer in transaction mode, with one connection to the server for all its clients."""
    import psycopg

    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        missing("PgBouncer is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = postgres_url.replace(f":{postgres.port}/", f":{port}/")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "users").write_text(f'"hookbus" "{PASSWORD}"\n')
        Path(folder, "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with subprocess.Popen([program, "--quiet", "pooler.ini"], cwd=folder, user=user) as pooler:
            try:
                for _ in range(500):
                    with suppress(psycopg.OperationalError):
                        sql(url, "SELECT 1")
                        break
                    time.sleep(0.02)
                yield url
            finally:
                pooler.kill()


async def test_behind_a_pooler_it_works_and_leaves_nothing_for_the_next_client(pooled_url, ledger):
    left = "SELECT name, setting FROM pg_settings UNION SELECT name, '' FROM pg_prepared_statements"
    before = sql(pooled_url, left)
    for number, store in enumerate([PostgresStore(pooled_url), PostgresStore(pooled_url)] * 4):
        await order(store, ledger, str(number))
    assert len(ledger.lines) == 8
    assert {name for name, _ in set(sql(pooled_url, left)) - set(before)} <= {"application_name"}
