"""A frozen database of format 2."""

import json
import shutil

import pytest

from actors import InvocationCancelled
from actors.cli import main
from actors.journal import decode, encode
from actors.replay import replay
from actors.stores import pending_interrupts, read_session, summarize_sessions
from hookbus import Usage
from tests.stores import format_2_policies
from tests.stores.format_1 import approve, shop
from tests.stores.format_2 import FIXTURE, PHOTO, chat, depot
from tests.stores.frozen import rows_of, thaw
from tests.stores.shop import connect, sql

TABLES = rows_of(FIXTURE)
STORED = [entry for _, _, entry, _ in TABLES["hookbus_entries"]]
STATUSES = {
    "asking": "paused",
    "crashed": "crashed",
    "eventful": "done",
    "finished": "cancelled",
    "forked": "new",
    "logged": "done",
    "long": "done",
    "paused": "paused",
    "steered": "done",
    "stopping": "crashed",
    "told": "done",
}


@pytest.fixture
def store(target):
    thaw(2, target)
    return connect(target)


def test_no_field_has_been_renamed_or_removed():
    whole = [entry for entry in STORED if r"\/sha256:" not in entry]
    assert [json.loads(encode(decode(entry))) for entry in whole] == [json.loads(entry) for entry in whole]


async def test_its_sessions_are_listed_and_read_alike_with_and_without_their_shortcuts(store, target):
    async def everything():
        listed = [summary async for summary in summarize_sessions(store)]
        saved = [await read_session(store, summary.id) for summary in listed]
        return listed, [(session.messages, session.state, session.result) for session in saved]

    listed, saved = await everything()
    assert {summary.id: summary.status for summary in listed} == STATUSES
    sql(target, "DELETE FROM hookbus_snapshots")
    sql(target, "UPDATE hookbus_sessions SET summary = NULL")
    assert await everything() == (listed, saved)


def test_each_session_can_be_traced(path, capsys):
    thaw(2, str(path))
    assert [main(["trace", str(path), session]) for session in STATUSES] == [0] * len(STATUSES)
    printed = capsys.readouterr().out
    for words in ("Packed.", "Count the shelf too.", "served by reserve", "steered", "seller", "log.jsonl"):
        assert words in printed


async def test_each_session_can_be_replayed(store):
    assert [report.session async for report in replay(store, [approve])] == [*STATUSES]


async def test_its_questions_can_be_answered(store):
    questions = {session: question async for session, question in pending_interrupts(store)}
    async with depot(store, "Done.") as agent:
        result = await agent.resume({questions["asking"].id: "Ghent"})
    assert result.tool_calls[0].result.text == "Shipped to Ghent."
    async with shop(store, "paused", "Both refunded.", "Done.") as agent:
        result = await agent.resume({questions["paused"].id: True})
    assert (agent.state, result.usage) == ({"refunds": [5, 40]}, Usage(100, 20, 3, 2, 1))


async def test_its_crashed_runs_are_recovered(store):
    async with shop(store, "crashed", "Please check.") as agent:
        assert (await agent.resume()).tool_calls[0].status == "unknown"
    async with shop(store, "stopping") as agent:
        with pytest.raises(InvocationCancelled, match="The card was stolen"):
            await agent.resume()


async def test_its_fork_goes_on_and_spends_the_rest_of_the_account(store):
    async with chat(store, "forked") as agent:
        assert (await agent.invoke("m")).text == "M"
        assert [message.text for message in agent.messages] == ["Hi.", "Hello.", *"aAbBcCdDeEfFgGhHiIjJkKlLmM"]
        assert agent.messages[2].content[0] == PHOTO
        with pytest.raises(InvocationCancelled, match="has used 130 tokens"):
            await agent.invoke("n")


@pytest.mark.parametrize("session", format_2_policies.HOOKS)
async def test_a_pause_under_a_policy_of_that_release_resumes(path, session):
    store = connect(shutil.copy(format_2_policies.FIXTURE, path))
    async with format_2_policies.payer(store, session, "Done.") as agent:
        result = await agent.resume({agent.interrupts[0].id: True})
    assert (result.text, result.tool_calls[-1].result.text) == ("Done.", "Paid.")
