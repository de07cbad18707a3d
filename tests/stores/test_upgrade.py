"""From format 1 to the newest: only a run does it, and nothing can leave it half done."""

import itertools
import sqlite3

import pytest

from actors import StoreError
from actors.cli import main
from actors.journal import FORMAT_VERSION
from actors.stores import PostgresStore, pending_interrupts, read_session, summarize_sessions
from tests.stores.format_1 import shop
from tests.stores.frozen import thaw, version_of
from tests.stores.shop import connect, order, sql
from tests.stores.test_processes import invoke_on_cue
from tests.stores.test_recovery import die

ENTRIES = "SELECT * FROM hookbus_entries WHERE session IN ('paused', 'crashed', 'finished') ORDER BY session, number"


async def answer(store):
    [(session, question)] = [found async for found in pending_interrupts(store)]
    async with shop(store, session, "Both refunded.", "Done.") as agent:
        await agent.resume({question.id: True})
    return agent.state


@pytest.mark.parametrize("read_only", [True, False])
async def test_reading_leaves_the_format_alone_and_follows_an_upgrade(target, read_only):
    thaw(1, target)
    reader = connect(target, read_only=read_only)
    assert [summary.status async for summary in summarize_sessions(reader)] == ["crashed", "cancelled", "paused"]
    assert (await read_session(reader, "paused")).interrupts
    assert version_of(target) == 1
    assert await answer(connect(target)) == {"refunds": [5, 40]}
    assert version_of(target) == FORMAT_VERSION
    assert [summary.status async for summary in summarize_sessions(reader)] == ["crashed", "cancelled", "done"]


@pytest.mark.parametrize("command", [["sessions"], ["trace", "finished"], ["prune", "--older-than=0s", "--dry-run"]])
def test_a_command_that_only_reads_changes_no_byte(path, command):
    thaw(1, str(path))
    before = path.read_bytes()
    assert main([command[0], str(path), *command[1:]]) == 0
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


async def upgrade_or_die(parent, target, point):
    """Die before the statement with this number, counted from the start of the upgrade's transaction."""
    statements = []

    def count(statement):
        if statements or statement.startswith(("BEGIN", "SET TRANSACTION")):
            statements.append(statement)
        if len(statements) > point:
            die()

    if target.startswith("postgresql://"):
        import psycopg

        def one_by_one(connection, script, *arguments, **options):
            for statement in script.split(";"):
                count(statement)
                cursor = execute(connection, statement, *arguments, **options)
            return cursor

        execute, psycopg.Connection.execute = psycopg.Connection.execute, one_by_one
    else:

        def traced(*arguments, **options):
            connection = plain(*arguments, **options)
            connection.set_trace_callback(lambda statement: statement.startswith("--") or count(statement))
            return connection

        plain, sqlite3.connect = sqlite3.connect, traced
    async with connect(target).lease("new", print):
        pass


async def test_a_kill_at_any_statement_leaves_one_format_or_the_other(target, spawn):
    thaw(1, target)
    entries = sql(target, ENTRIES)
    for point in itertools.count():
        with pytest.raises(EOFError):
            await spawn(upgrade_or_die, target, point).receive()
        assert sql(target, ENTRIES) == entries
        if version_of(target) == FORMAT_VERSION:
            break
        assert len(sql(target, "SELECT * FROM hookbus_sessions")[0]) == 8
    assert point > 6
    assert await answer(connect(target)) == {"refunds": [5, 40]}


async def test_processes_that_start_at_once_upgrade_it_once(target, ledger, spawn):
    thaw(1, target)
    children = [spawn(invoke_on_cue, target, ledger, session) for session in "abcd"]
    assert [await child.receive() for child in children] == ["ready"] * 4
    for child in children:
        child.send("go")
    assert [await child.receive() for child in children] == ["Done."] * 4
    assert await answer(connect(target)) == {"refunds": [5, 40]}


async def test_a_summary_that_a_process_of_format_1_has_outdated_is_passed_over(target):
    thaw(1, target)
    store = connect(target)
    async with shop(store, "paused", "Both refunded.", "Done.") as agent:
        agent.state["seen"] = True
    [(summary,)] = sql(target, "SELECT summary FROM hookbus_sessions WHERE id = 'paused'")
    await answer(store)
    literal = f"'\\x{summary.hex()}'" if isinstance(store, PostgresStore) else f"x'{summary.hex()}'"
    sql(target, f"UPDATE hookbus_sessions SET summary = {literal} WHERE id = 'paused'")
    [listed] = [found async for found in summarize_sessions(store, prefix="paused")]
    assert (listed.status, listed.interrupts) == ("done", ())


async def test_a_role_that_may_not_add_tables_is_told_what_to_do(postgres_url, ledger):
    thaw(1, postgres_url)
    sql(postgres_url, "DROP ROLE IF EXISTS clerk; CREATE ROLE clerk; GRANT USAGE ON SCHEMA public TO clerk")
    sql(postgres_url, "GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk")
    with pytest.raises(StoreError, match="Run one agent as the tables' owner"):
        await order(PostgresStore(f"{postgres_url}?options=-crole%3Dclerk"), ledger)
    assert version_of(postgres_url) == 1


@pytest.mark.parametrize("damage", ["'{'", "CAST(x'ff' AS TEXT)"], ids=["not JSON", "not UTF-8"])
async def test_a_damaged_entry_spoils_its_own_session_and_not_the_upgrade(path, damage):
    thaw(1, str(path))
    sql(path, f"UPDATE hookbus_entries SET entry = entry || {damage} WHERE session = 'finished'")
    assert await answer(store := connect(str(path))) == {"refunds": [5, 40]}
    assert [summary.status async for summary in summarize_sessions(store)] == ["crashed", "damaged", "done"]
