"""A frozen database of format 3."""

import json
import re
from pathlib import Path

import msgspec
import pytest

from actors import SessionError
from actors.cli import main
from actors.journal import Equipment, Sender, Told, decode, encode
from actors.replay import replay
from actors.stores import find_sessions, read_session, summarize_sessions
from tests.stores import test_format_2
from tests.stores.format_1 import approve, shop
from tests.stores.format_3 import FIXTURE, front_desk, writer
from tests.stores.frozen import rows_of, thaw
from tests.stores.shop import connect, sql
from tests.stores.test_format import RECORDS as ENTRIES_AND_EVENTS

TABLES = rows_of(FIXTURE)
STORED = [entry for _, _, entry, _ in TABLES["hookbus_entries"]]
RECORDS = [*ENTRIES_AND_EVENTS, Equipment, Sender, Told]
ADDED_SINCE = set()  # Fields such as "Started.by", which came after the file was frozen.
STATUSES = test_format_2.STATUSES | {"final": "done", "legal": "done", "legal fork": "new"}
STATUSES |= dict.fromkeys(["handed", "held", "queued"], "paused")


@pytest.fixture
def store(target):
    thaw(3, target)
    return connect(target)


def fields_of(record):
    return {field.name for field in msgspec.structs.fields(record)}


def test_it_holds_every_type_of_entry_every_field_and_a_row_of_every_table():
    held = set()

    def note(members):
        held.update(f"{members.get('type')}.{name}" for name in members)

    for document in STORED + [prompt for *_, prompt in TABLES["hookbus_told"]]:
        json.loads(document, object_hook=note)
    wanted = {f"{record.__name__}.{name}" for record in RECORDS for name in ("type", *fields_of(record))}
    assert wanted - held == ADDED_SINCE
    assert all(TABLES.values())


def test_no_field_has_been_renamed_or_removed():
    whole = [entry for entry in STORED if r"\/sha256:" not in entry]
    assert [json.loads(encode(decode(entry))) for entry in whole] == [json.loads(entry) for entry in whole]


def test_the_manual_lists_every_field():
    manual = (Path(__file__).parents[2] / "docs/journal.md").read_text()
    for record in RECORDS:
        [row] = re.findall(rf"^\| `{record.__name__}` .*", manual, re.MULTILINE)
        assert fields_of(record) - {"invocation", "time"} <= set(re.findall(r"`(\w+)`", row)), record.__name__


async def test_its_sessions_are_listed_and_read_alike_with_and_without_their_snapshots(store, target):
    async def everything():
        listed = [summary async for summary in summarize_sessions(store)]
        saved = [await read_session(store, summary.id) for summary in listed]
        return listed, [(session.messages, session.state, session.result) for session in saved]

    listed, saved = await everything()
    assert {summary.id: summary.status for summary in listed} == STATUSES
    sql(target, "DELETE FROM hookbus_snapshots")
    sql(target, "UPDATE hookbus_sessions SET summary = NULL")
    assert await everything() == (listed, saved)


def test_each_session_can_be_traced(path):
    thaw(3, str(path))
    assert [main(["trace", str(path), session]) for session in STATUSES] == [0] * len(STATUSES)


async def test_each_session_can_be_replayed(store):
    assert [report.session async for report in replay(store, [approve])] == sorted(STATUSES)


async def test_its_index_finds_what_was_said(store):
    assert [found.id for found in await find_sessions(store, "dear madam")] == ["held"]


async def test_a_pause_after_a_handoff_is_answered_by_the_agent_that_took_over(store):
    async with front_desk(store, "handed", "Both refunded.", limit=6) as agent:
        answers = {agent.interrupts[0].id: True}
        with pytest.raises(SessionError, match="context"):
            await agent.resume(answers)
        result = await agent.resume(answers, context="ann")
    assert (result.agent, result.text, agent.state["refunds"]) == ("billing", "Both refunded.", [10, 40])


@pytest.mark.parametrize("session", ["legal", "legal fork"])
async def test_a_conversation_stays_with_the_agent_that_it_was_handed_to(store, session):
    async with front_desk(store, session, "See you in court.") as agent:
        assert (await agent.invoke("I mean it.")).agent == "legal"


async def test_its_held_answer_is_hidden_until_it_is_approved(store):
    assert (await read_session(store, "held")).result.text == ""
    async with writer(store) as agent:
        result = await agent.resume({agent.interrupts[0].id: True})
    assert result.text == agent.messages[-1].text == "Farewell, madam."


async def test_its_told_prompt_runs_after_the_pause(store):
    async with shop(store, "queued", "Refunded.", "A fine photo.") as agent:
        await agent.resume({agent.interrupts[0].id: True})
    result = (await read_session(store, "queued")).result
    assert (result.text, result.invocation_state) == ("A fine photo.", {"n": 1})
