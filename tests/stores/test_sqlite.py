"""Files that are wrong, disks that are full, and locks that are held."""

import os
import pickle
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from pathlib import Path

import anyio
import pytest

from actors import StoreError
from actors.stores import MemoryStore, SQLiteStore, list_sessions, open_store, read_session
from hookbus import BeforeToolCallEvent, observer
from tests.stores.processes import PATIENCE, until_free
from tests.stores.shop import Ledger, journal, order, till


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def snapshot(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
async def used(path, ledger):
    """The path of a closed store with the session `s`."""
    await order(store := SQLiteStore(path), ledger)
    store.close()
    ledger.path.write_text("")
    return path


async def assert_refused(path, ledger, cause):
    before = snapshot(path.parent)
    for read_only in (False, True):
        with pytest.raises(StoreError, match=cause) as refusal:
            await order(store := SQLiteStore(path, read_only=read_only), ledger)
        store.close()
        assert str(path) in str(refusal.value)
    assert snapshot(path.parent) == before  # The ledger too, so no tool ran.


@pytest.mark.parametrize("content", [b"id,name\r\n1,Ada\r\n", b"{}", b"x", pickle.dumps(list(range(5000)))], ids=len)
async def test_a_file_that_is_no_database_is_refused_and_left_alone(path, ledger, content):
    path.write_bytes(content)
    await assert_refused(path, ledger, "is not a hookbus store")


@pytest.mark.parametrize("statement", ["CREATE TABLE users (name)", "PRAGMA application_id = 7"])
async def test_another_program_s_database_is_refused_and_left_alone(path, ledger, statement):
    sql(path, statement)
    await assert_refused(path, ledger, "is not a hookbus store")


async def test_a_newer_format_is_refused_and_left_alone(used, ledger):
    sql(used, "PRAGMA user_version = 4")
    await assert_refused(used, ledger, "format version 4, and this hookbus reads version 3. Upgrade hookbus")


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data: data[:4096] + b"\xff" * (len(data) - 4096), id="pages overwritten"),
        pytest.param(lambda data: data.replace(b"Tea.", b"Tee."), id="one letter"),
        pytest.param(lambda data: data.replace(b"Tea.", b"Te\xff."), id="not UTF-8"),
    ],
)
async def test_a_damaged_file_is_refused(used, ledger, damage):
    used.write_bytes(damage(used.read_bytes()))
    await assert_refused(used, ledger, "is damaged.* Restore")


@pytest.mark.parametrize("which", ["number = 2", "number > 2", "number >= 0"])
async def test_missing_entries_spoil_their_own_session_only(used, ledger, which):
    sql(used, f"DELETE FROM hookbus_entries WHERE {which}")
    await assert_refused(used, ledger, r"Entry \d of the session 's' .* is damaged or missing")
    assert await order(store := SQLiteStore(used), ledger, "other") == "Done."
    assert await store.delete("s")
    assert await order(store, ledger) == "Done."


@pytest.mark.parametrize("name", ["missing/agents.db", "."])
async def test_a_path_that_cannot_be_a_file_is_explained(tmp_path, ledger, name):
    with pytest.raises(StoreError, match="in a folder that exists"):
        await order(SQLiteStore(tmp_path / name), ledger)


@pytest.mark.parametrize("name", ["my agents?mode=ro#1 %41 é.db", "file:agents.db"])
async def test_a_name_is_only_a_name_and_may_be_an_empty_file_s(tmp_path, ledger, name):
    (path := tmp_path / name).touch()
    await order(store := open_store(path), ledger)
    store.close()
    assert sql(path, "SELECT id FROM hookbus_sessions") == [("s",)]


async def test_browsing_creates_and_changes_nothing(used, ledger):
    before = snapshot(used.parent)
    reader = open_store(used, read_only=True)
    assert (await read_session(reader, "s")).result.text == "Done."
    with pytest.raises(StoreError, match="read_only=True"):
        await reader.delete("s")
    with pytest.raises(StoreError, match="There is no store at"):
        open_store(used.with_name("typo.db"), read_only=True)
    assert snapshot(used.parent) == before
    await order(writer := SQLiteStore(used), ledger, "later")
    assert [info.id async for info in list_sessions(reader)] == ["later", "s"]
    writer.close()


async def use_without_privilege(parent, path, ledger):
    if os.geteuid() == 0:  # Root may write anything.
        os.setuid(65534)
    parent.send((await read_session(SQLiteStore(path, read_only=True), "s")).result.text)
    await order(SQLiteStore(path), ledger, "other")


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o444, 0o777), (0o666, 0o555)], ids=["file", "folder"])
async def test_a_read_only_store_can_be_browsed_and_refuses_a_run(used, ledger, spawn, file_mode, folder_mode):
    with tempfile.TemporaryDirectory() as name:  # Unlike pytest's, another user can reach it.
        folder = Path(name)
        (path := Path(shutil.copy(used, folder))).chmod(file_mode)
        folder.chmod(folder_mode)
        child = spawn(use_without_privilege, path, ledger)
        assert await child.receive() == "Done."
        error = await child.receive()
        assert type(error) is StoreError and "is read-only. Allow writing to it and to its folder" in str(error)
        assert snapshot(folder) == {"agents.db": used.read_bytes()}


async def run_out_of_space(path, ledger, fill, free):
    """The disk fills up just before a tool's intent is to be saved. Return the error's text."""
    store = SQLiteStore(path, lease_time=0.05)
    await order(store, ledger, "earlier")
    before = await journal(store, "earlier")

    @observer
    def fill_up(event: BeforeToolCallEvent) -> None:
        fill()

    async with till(store, ledger, hooks=[fill_up]) as agent:
        with pytest.raises(StoreError) as refusal:
            await agent.invoke("Tea.")
    free()
    assert ledger.lines == ["charge tea"]  # The earlier session's.
    await until_free(store)
    async with till(store, ledger) as agent:
        assert (await agent.resume()).tool_calls[0].status == "ok"
    assert (await journal(store, "earlier"), ledger.lines) == (before, ["charge tea"] * 2)
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]
    return str(refusal.value)


async def fill_a_disk(disk, ledger):
    ballast = Path(disk, "ballast")

    def fill():
        with suppress(OSError):
            ballast.write_bytes(bytes(2**21))

    print(await run_out_of_space(Path(disk, "agents.db"), Ledger(ledger), fill, ballast.unlink))


def test_a_full_disk_stops_the_run_before_its_tool_and_loses_nothing(tmp_path, ledger):
    (disk := tmp_path / "disk").mkdir()
    # A 1 MB file system that only this command sees, and that goes with it.
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', disk]
    if not shutil.which("unshare") or subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("This system does not let a process mount a file system of its own.")
    program = f"import sys, anyio, {__name__} as tests; anyio.run(tests.fill_a_disk, *sys.argv[1:])"
    command = [*small, sys.executable, "-c", program, disk, ledger.path]
    assert "the disk is full" in subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)


async def meet_a_quota(parent, path, ledger):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(f"{path}-wal") + 100, limits[1]))

    return await run_out_of_space(path, ledger, fill, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limits))


async def test_a_write_that_is_cut_off_part_way_loses_nothing(path, ledger, spawn):
    assert "may be full, over a quota or failing" in await spawn(meet_a_quota, path, ledger).receive()


async def test_waiting_for_the_lock_stalls_neither_other_agents_nor_readers(used, ledger):
    store, results = SQLiteStore(used, timeout=PATIENCE), []

    async def wait(session):
        results.append(await order(store, ledger, session))

    async with anyio.create_task_group() as group:
        with closing(sqlite3.connect(used, isolation_level=None)) as other_program, anyio.fail_after(PATIENCE / 2):
            other_program.execute("BEGIN IMMEDIATE")
            for number in range(50):  # More than a loop has threads by default.
                group.start_soon(wait, f"waiting {number}")
            await anyio.sleep(0.1)
            assert await order(MemoryStore(), ledger) == "Done."
            assert await order(SQLiteStore(used.with_name("other.db")), ledger) == "Done."
            assert (await read_session(store, "s")).phase == "idle"
            assert results == []
    assert results == ["Done."] * 50


async def test_a_lock_that_is_never_freed_is_an_error(used, ledger):
    with closing(sqlite3.connect(used, isolation_level=None)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="stayed locked by another process.*timeout="):
            await order(SQLiteStore(used, timeout=0.05), ledger, "other")
    assert ledger.lines == []


@pytest.mark.parametrize(("options", "level"), [({}, 2), ({"fsync": False}, 1)], ids=["full", "normal"])
async def test_every_commit_is_flushed_unless_the_user_declines(path, ledger, monkeypatch, options, level):
    opened, connect = [], sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1])
    await order(store := SQLiteStore(path, **options), ledger)
    assert {connection.execute("PRAGMA synchronous").fetchone() for connection in opened} == {(level,)}
    store.close()


async def test_a_changing_number_of_leases_does_not_fill_the_cache_of_statements(path, monkeypatch):
    polls, connect = [], sqlite3.connect

    class Recording(sqlite3.Connection):
        def execute(self, statement, parameters=()):
            if statement.startswith("SELECT owner, signal"):
                polls.append((statement, parameters))
            return super().execute(statement, parameters)

    monkeypatch.setattr(sqlite3, "connect", partial(connect, factory=Recording))
    with closing(SQLiteStore(path, fsync=False, lease_time=0.02)) as store, anyio.fail_after(PATIENCE):
        async with AsyncExitStack() as leases:
            for number in range(32):
                await leases.enter_async_context(store.lease(session := f"s{number}", lambda reason: None))
                while not polls or session not in polls[-1][1]:
                    await anyio.sleep(0.002)
    assert len({statement for statement, _ in polls}) <= 6


async def test_by_default_a_dead_owner_s_lease_lapses_within_thirty_seconds(used):
    store = SQLiteStore(used)
    sql(used, "UPDATE hookbus_sessions SET owner = 'dead'")
    assert (await store.sessions())[0].leased
    sql(used, "UPDATE hookbus_sessions SET renewed = renewed - 25")
    assert not (await store.sessions())[0].leased


@pytest.mark.parametrize(
    "options",
    [{"path": ""}, {"path": ":memory:"}, {"fsync": "no"}, {"lease_time": 0}, {"timeout": float("inf")}],
    ids=str,
)
def test_a_wrong_option_is_refused_by_name(path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        SQLiteStore(**{"path": path, **options})
