"""What only a database server brings: its clock, restarts, a network, and a password."""

import socket
import sys
import time
import traceback

import anyio
import pytest

from actors import Agent, LeaseLost, SessionBusy, StoreError, tool
from actors.cli import main
from actors.journal import CallJudged
from actors.stores import PostgresStore, SQLiteStore, open_store, read_session
from actors.testing import call
from tests.fake_api import FakeAPI, Reply
from tests.postgres_server import PASSWORD
from tests.stores.processes import PATIENCE, until_free, until_no_heartbeats
from tests.stores.proxy import Proxy
from tests.stores.shop import journal, model, order, till


def sql(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
async def proxy(postgres, postgres_url):
    proxy = Proxy(postgres.port, postgres_url)
    yield proxy
    await until_no_heartbeats()  # One that is under way would go on trying the closed port.
    proxy.close()


async def test_leases_go_by_the_database_s_clock(postgres_url, ledger, monkeypatch):
    real, rival = time.time, PostgresStore(postgres_url)
    monkeypatch.setattr(time, "time", lambda: real() - 86_400)
    async with PostgresStore(postgres_url).lease("s", print):
        monkeypatch.setattr(time, "time", lambda: real() + 86_400)
        with pytest.raises(SessionBusy):
            await order(rival, ledger)
        [(age, lease_time)] = sql(
            postgres_url, "SELECT date_part('epoch', now()) - renewed, lease_time FROM hookbus_sessions"
        )
    assert 0 <= age < lease_time < 30


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_a_run_outlasts_a_restart_and_keeps_its_lease(postgres, postgres_url, ledger, mode):
    async with anyio.create_task_group() as group:

        @tool
        async def pull_the_plug() -> None:
            ledger.add("pulled")
            await anyio.to_thread.run_sync(postgres.stop, mode)
            group.start_soon(anyio.to_thread.run_sync, postgres.start)  # The next commit finds the server down.

        script = model(call("pull_the_plug"), "Done.")
        store = PostgresStore(postgres_url, timeout=PATIENCE)
        async with Agent(script, tools=[pull_the_plug], store=store, session="s") as agent:
            result = await agent.invoke("Go.")
    assert (result.tool_calls[0].status, ledger.lines) == ("ok", ["pulled"])
    assert (await read_session(PostgresStore(postgres_url), "s")).result == result


async def test_an_outage_is_an_error_in_the_end_and_does_not_count_against_a_lease(postgres, postgres_url, ledger):
    await order(PostgresStore(postgres_url), ledger)
    store = PostgresStore(postgres_url, timeout=2)
    assert await store.read("s")
    sql(postgres_url, "UPDATE hookbus_sessions SET owner = 'cut off by the outage', renewed = 0, lease_time = 3600")
    postgres.stop()
    try:
        with pytest.raises(StoreError, match="that the server is running"):
            await store.read("s")
    finally:
        postgres.start()
    assert (await store.sessions())[0].leased


@pytest.mark.parametrize("fault", ["lose request", "lose reply"])
@pytest.mark.parametrize(
    "marker",
    [b"INSERT INTO hookbus_sessions", b"Started", b"CallJudged", b"CallEnded", b"SET owner = NULL", b"COMMIT"],
    ids=["lease", "first commit", "intent", "result", "release", "set-up"],
)
async def test_a_statement_that_the_network_lost_takes_effect_once(proxy, ledger, fault, marker):
    proxy.marker, proxy.fault = marker, fault
    store = PostgresStore(proxy.url)
    assert await order(store, ledger) == "Done."
    assert proxy.struck.is_set()
    assert not (await store.sessions())[0].leased
    await order(store, ledger, "undisturbed")
    assert [*map(type, await journal(store))] == [*map(type, await journal(store, "undisturbed"))]
    assert ledger.lines == ["charge tea"] * 2


async def test_an_intent_whose_reply_comes_after_a_takeover_starts_no_tool(postgres_url, proxy, ledger):
    proxy.marker, proxy.fault = b"CallJudged", "hold replies"
    cut_off = PostgresStore(proxy.url, lease_time=0.2)

    async def take_over():
        await anyio.to_thread.run_sync(proxy.struck.wait, PATIENCE)
        store = PostgresStore(postgres_url)
        while not any(isinstance(entry, CallJudged) for entry in await journal(store)):
            await anyio.sleep(0.02)
        await anyio.sleep(0.2)  # A renewal may have been under way.
        await until_free(store)
        async with till(store, ledger) as heir:
            assert (await heir.resume()).tool_calls[0].status == "unknown"
        proxy.released.set()

    async with anyio.create_task_group() as rivals:
        rivals.start_soon(take_over)
        with pytest.raises(LeaseLost):
            await order(cut_off, ledger)
    assert ledger.lines == []


async def test_a_server_that_falls_silent_fails_the_commit_and_starts_no_tool(proxy, ledger):
    proxy.marker, proxy.fault = b"CallJudged", "hold replies"
    with pytest.raises(StoreError, match="timeout expired.*that the server is running"):
        await order(PostgresStore(proxy.url, timeout=2), ledger)
    proxy.released.set()
    assert proxy.struck.is_set() and ledger.lines == []


async def test_many_agents_share_a_bounded_pool(postgres_url, ledger):
    store = PostgresStore(postgres_url, connections=4)
    async with anyio.create_task_group() as group:
        for number in range(30):
            group.start_soon(order, store, ledger, str(number))
    [(opened,)] = sql(postgres_url, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'hookbus'")
    assert 1 < opened <= 4
    assert len(ledger.lines) == 30


async def test_a_newer_format_is_refused(postgres_url, ledger):
    await order(PostgresStore(postgres_url), ledger)
    sql(postgres_url, "UPDATE hookbus_format SET version = 4")
    with pytest.raises(StoreError, match="format version 4.*Upgrade hookbus"):
        await order(PostgresStore(postgres_url), ledger, "other")


async def test_an_altered_entry_is_noticed(postgres_url, ledger):
    await order(store := PostgresStore(postgres_url), ledger)
    sql(postgres_url, "UPDATE hookbus_entries SET entry = replace(entry, 'Tea.', 'Tee.')")
    with pytest.raises(StoreError, match="is damaged or missing"):
        await read_session(store, "s")


async def test_browsing_creates_no_tables(postgres_url):
    with pytest.raises(StoreError, match="There is no store at"):
        await open_store(postgres_url, read_only=True).sessions()
    assert sql(postgres_url, "SELECT * FROM pg_tables WHERE tablename LIKE 'hookbus%'") == []


def test_without_psycopg_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(StoreError, match=r"pip install '\.\[postgres\]'"):
        open_store("postgresql://127.0.0.1/unused")


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # Bound, so that it is nobody else's, and never listening.
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture(
    params=[
        ("postgresql://hookbus:{password}x@{server}/postgres", "authentication failed"),
        ("postgresql://hookbus@{server}/postgres?password={password}x", "authentication failed"),
        ("postgres://hookbus:{password}@{server}/missing", "does not exist"),
        ("postgresql://hookbus:{password}@127.0.0.1:{closed}/postgres", "server is running"),
        ("postgresql://hookbus:{password}@{server}/postgres?colour=red", "options that libpq knows"),
        ("postgresql://hookbus:x@{password}@{server}/postgres", "Percent-encode"),
        ("postgresql://hookbus:x/{password}@{server}/postgres", "Percent-encode"),
        ("postgresql://hookbus:{password}%zz@{server}/postgres", "Percent-encode"),
        ("postgresql://127.0.0.1:{password}/postgres", "takes a URL"),
        ("postgresql+psycopg://hookbus:{password}@{server}/postgres", "starts with postgresql://"),
        ("postgresql:/hookbus:{password}@{server}/postgres", "starts with postgresql://"),
        ("hookbus:{password}@{server}", "starts with postgresql://"),
        ("host=127.0.0.1 port={closed} password = {password}", "starts with postgresql://"),
    ],
    ids=lambda case: case[0],
)
def wrong_url(request, postgres, closed_port):
    template, cause = request.param
    return template.format(password=PASSWORD, server=f"127.0.0.1:{postgres.port}", closed=closed_port), cause


async def test_no_error_shows_the_password(wrong_url, caplog):
    caplog.set_level("DEBUG")
    url, cause = wrong_url
    with pytest.raises(StoreError, match=cause) as refusal:
        await open_store(url).sessions()
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value)) + repr(refusal.value) + caplog.text


def test_no_repr_shows_the_password(postgres):
    assert repr(PostgresStore(postgres.url())) == f"PostgresStore('postgresql://127.0.0.1:{postgres.port}/postgres')"
    with pytest.raises(ValueError, match="open_store") as refusal:
        SQLiteStore(postgres.url())
    assert PASSWORD not in str(refusal.value)


@pytest.fixture
def hookbus_run(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.chdir(tmp_path)

    def run(url):
        with FakeAPI([Reply("Hello.")]) as api:
            code = main(["run", "Hi.", "--workspace", ".", "--base-url", api.url, "--store", url, "--session", "s"])
        printed = "".join(capfd.readouterr())
        assert PASSWORD not in printed
        assert list(tmp_path.iterdir()) == []
        return code, printed

    return run


def test_a_command_takes_the_url_and_does_not_print_the_password(hookbus_run, postgres_url):
    assert hookbus_run(postgres_url)[0] == 0
    assert anyio.run(read_session, PostgresStore(postgres_url), "s").result.text == "Hello."


def test_a_command_explains_a_wrong_url_and_does_not_print_the_password(hookbus_run, wrong_url):
    url, cause = wrong_url
    code, printed = hookbus_run(url)
    assert code == 2 and cause in printed
