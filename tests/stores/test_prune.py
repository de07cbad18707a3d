"""`hookbus prune`."""

import time
from functools import partial

import anyio
import pytest

from actors.cli import main
from actors.journal import Prompted
from actors.stores import SQLiteStore, list_sessions
from hookbus import Message
from tests.stores.shop import connect

DAY = 86_400


async def write(store, session, age, phase="idle", expected=0):
    async with store.lease(session, print) as lease:
        await lease.append(expected, [Prompted("i", time.time() - age, Message.user("Hello."))], phase)


async def prune(*arguments):
    return await anyio.to_thread.run_sync(partial(main, ["prune", *map(str, arguments)]))


async def ids(store):
    return [info.id async for info in list_sessions(store)]


async def test_it_deletes_old_idle_sessions_and_a_dry_run_names_the_same(target, capsys):
    store = connect(target)
    for session, age, phase in [
        ("old", 31, "idle"),
        ("new", 29, "idle"),
        ("asks", 31, "paused"),
        ("lost", 31, "running"),
    ]:
        await write(store, session, age * DAY, phase)
    await write(store, "open", 31 * DAY)
    async with store.lease("open", print):
        assert await prune(target, "--older-than", "30d", "--dry-run") == 0
        assert len(await ids(store)) == 5
        listed, total = capsys.readouterr().out.splitlines()
        assert listed.startswith("old ") and total == "Would delete 1 session. Nothing was changed."
        assert await prune(target, "--older-than", "720h") == 0
    assert capsys.readouterr().out.splitlines() == [listed, "Deleted 1 session."]
    assert await ids(store) == ["asks", "lost", "new", "open"]


async def test_a_prefix_spares_the_others_however_many_go(path):
    store = SQLiteStore(path, fsync=False)
    for session in ["other", *[f"acme/{number}" for number in range(210)]]:
        await write(store, session, DAY)
    assert await prune(path, "--older-than", "1h", "--prefix", "acme/") == 0
    assert await ids(store) == ["other"]


async def test_a_session_that_is_used_after_it_was_listed_stays(path, monkeypatch):
    store, sessions = SQLiteStore(path), SQLiteStore.sessions
    await write(store, "s", DAY)

    async def then_used(self, *arguments):
        if page := await sessions(self, *arguments):
            await write(store, "s", 0, expected=1)
        return page

    with monkeypatch.context() as patch:
        patch.setattr(SQLiteStore, "sessions", then_used)
        assert await prune(path, "--older-than", "1h") == 0
    assert await ids(store) == ["s"]


def test_a_mistyped_path_creates_no_store(path, capsys):
    assert main(["prune", str(path), "--older-than", "1d"]) == 2
    assert "There is no store at" in capsys.readouterr().err and not path.exists()


@pytest.mark.parametrize("age", ["30", "-1d", "1y", "3M", "nand", ""])
def test_an_age_needs_a_unit(path, capsys, age):
    assert main(["prune", str(path), f"--older-than={age}"]) == 2
    assert "as in 30d" in capsys.readouterr().err
