"""A database that the first version wrote."""

import json
import shutil
import sqlite3
import typing
from contextlib import closing

import pytest

from actors.journal import Entry, Held, decode, encode
from actors.stores import PostgresStore, SQLiteStore, list_sessions, pending_interrupts, read_session
from hookbus import Image, Usage
from tests.stores.format_1 import FIXTURE, shop

TABLES = ("hookbus_sessions", "hookbus_entries")
RECORDS = [*typing.get_args(Entry), *typing.get_args(typing.get_type_hints(Held)["event"])]


@pytest.fixture
def tables(path):
    with closing(sqlite3.connect(shutil.copy(FIXTURE, path))) as connection:
        return {name: list(connection.execute(f"SELECT * FROM {name}")) for name in TABLES}


@pytest.fixture
def store(target, path, tables):
    if target == str(path):
        return SQLiteStore(path)
    import psycopg

    with psycopg.connect(target) as connection:
        connection.execute(FIXTURE.with_suffix(".sql").read_text())
        for name, rows in tables.items():
            connection.cursor().executemany(f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)
    return PostgresStore(target)


@pytest.fixture
def stored(tables):
    return [entry for _, _, entry, _ in tables["hookbus_entries"]]


def test_no_field_has_been_renamed_or_removed(stored):
    assert [json.loads(encode(decode(entry))) for entry in stored] == [json.loads(entry) for entry in stored]


async def test_its_sessions_are_listed_and_read(store):
    listed = [(info.id, info.phase, info.leased) async for info in list_sessions(store)]
    assert listed == [("crashed", "running", False), ("finished", "idle", False), ("paused", "paused", False)]
    saved = await read_session(store, "finished")
    texts = ["Hi.", "Hello.", "Refund this.", "", "", "Done.", "Say goodbye.", "Goodbye."]
    assert [message.text for message in saved.messages] == texts
    assert saved.messages[2].content[0] == Image(b"\x89PNG\0", "image/png")
    assert (saved.state, saved.result.reason.code) == ({"refunds": [10]}, "closed")


async def test_its_delegate_s_question_can_be_answered(store):
    [(session, question)] = [found async for found in pending_interrupts(store)]
    assert (question.reason, question.input) == ({"why": "money"}, {"amount": 40, "currency": "EUR"})
    async with shop(store, session, "Both refunded.", "Done.") as agent:
        result = await agent.resume({question.id: True}, by="Ada")
    assert (agent.state, result.invocation_state) == ({"refunds": [5, 40]}, {"ticket": 7})
    assert (result.tool_calls[0].result.text, result.text) == ("Both refunded.", "Done.")
    assert result.usage == Usage(100, 20, 3, 2, 1)
    assert [made.by for made in result.decisions if made.slot == "answer"] == ["Grace", "Ada"]


async def test_its_crashed_run_is_recovered(store):
    async with shop(store, "crashed", "Please check.") as agent:
        result = await agent.resume()
    assert (result.tool_calls[0].status, agent.state) == ("unknown", {"refunds": []})
