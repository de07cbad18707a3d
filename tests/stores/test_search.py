"""Finding sessions and questions. A store with an index and one without give the same answers."""

import anyio
import pytest

from actors import Agent, ModelError, tool
from actors.policies import Redact
from actors.stores import MemoryStore, SQLiteStore, find_questions, find_sessions, fork
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeResultEvent
from tests.stores.frozen import thaw, version_of
from tests.stores.shop import approve, connect, sql


@tool
def refund(to: str) -> str:
    """Refund an order."""
    return "Refunded."


async def say(store, session, prompt, *turns, hooks=(), **options):
    model = ScriptedModel(turns or ["Fine."])
    async with Agent(model, tools=[refund], hooks=[approve, *hooks], store=store, session=session, **options) as agent:
        return await agent.invoke(prompt)


async def ids(store, text="", **options):
    return [found.id for found in await find_sessions(store, text, **options)]


async def test_the_exact_id_comes_first_then_ids_then_the_latest_mention(store):
    for session, prompt in [("tea", "Hi."), ("a", "Some tea?"), ("Green-TEA", "Hi."), ("b", "Teapots."), ("c", "No.")]:
        await say(store, session, prompt)
    assert await ids(store, " tea ") == ["tea", "Green-TEA", "b", "a"]
    assert await ids(store, "tea", limit=2, offset=1) == ["Green-TEA", "b"]
    assert await ids(store) == ["c", "b", "Green-TEA", "a", "tea"]


@pytest.mark.parametrize("text", ["CAFE", "crème café", "café crè", "東京", "a-17", "zoë@example.com", "ЁЛКА", "ada"])
async def test_prompts_replies_and_questions_are_found_in_any_case_and_script(store, text):
    await say(store, "s", "A café crème in 東京都, order A-17.", "Ask Zoë@example.com about the ёлка.")
    await say(store, "s", "Go on.", call("refund", to="Ada"))
    await say(store, "other", "Nothing.")
    assert await ids(store, text) == ["s"]


@pytest.mark.parametrize(
    "text", ["%", "_", '"', "'", "a OR b", "*", "x:*", "NEAR(", "\\", "\0", "\udcff", "!", "{page}"]
)
async def test_no_character_has_a_special_meaning(store, text):
    await say(store, "s", "A plain prompt.")
    assert await ids(store, text) == []


async def test_a_snippet_shows_the_words_in_their_place(store):
    await say(store, "s", "Filler.\n" * 200 + "The parcel\nwas lost. " + "More. " * 200)
    [found] = await find_sessions(store, "parcel lost")
    assert "The parcel was lost." in found.snippet and len(found.snippet) < 200
    assert (found.status, (await find_sessions(store, "s"))[0].snippet) == ("done", None)


async def test_a_session_has_failed_if_its_latest_invocation_has(store):
    for session in ("broken", "mended"):
        with pytest.raises(ModelError):
            await say(store, session, "Hello.", turn(error=ModelError("Down.")))
    await say(store, "mended", "Hello.")
    await say(store, "limited", "Hello.", call("nothing"), max_turns=1)
    await say(store, "waiting", "Hello.", call("refund", to="Ada"))
    assert await ids(store, only="failed") == await ids(store, "hello", only="failed") == ["limited", "broken"]
    assert await ids(store, only="paused") == ["waiting"]


async def test_questions_are_found_by_any_of_their_text(store):
    await say(store, "first", "Go.", call("refund", to="Zoë Martin"))
    await say(store, "second", "Go.", call("refund", to="Bob"))
    for text, sessions in [("", "first second"), ("oe mart", "first"), ("SECOND refund", "second"), ("carol", "")]:
        assert [summary.id for summary, _ in await find_questions(store, text)] == sessions.split()


async def test_what_hooks_removed_is_not_found_and_what_they_put_in_is(store):
    def reword(event: BeforeResultEvent):
        event.text = "Our lawyers will call."

    await say(store, "s", "Pay ACCT123.", hooks=[Redact(r"ACCT\d+"), reword])
    assert (await ids(store, "ACCT123"), await ids(store, "lawyers")) == ([], ["s"])


async def test_a_fork_is_found_after_its_source_is_deleted(store):
    await say(store, "s", "A zebra.")
    await fork(store, "s", "copy")
    await store.delete("s")
    assert await ids(store, "zebra") == ["copy"]


async def test_deleting_a_session_erases_its_words_from_the_file(path):
    store = SQLiteStore(path, fsync=False)
    for number in range(30):
        await say(store, str(number), "A xylophonist." if number == 7 else f"Word{number}.")
    assert await ids(store, "xylophonist") == ["7"]
    await store.delete("7")
    assert not any(b"ylophonist" in file.read_bytes() for file in path.parent.iterdir())
    assert await ids(store, "word29") == ["29"]


@pytest.mark.parametrize("version", [1, 2])
async def test_sessions_of_an_earlier_format_are_found(target, version):
    thaw(version, target)
    unindexed = await find_sessions(connect(target, read_only=True), "refund")
    assert version_of(target) == version
    assert await find_sessions(connect(target), "refund") == unindexed != []
    assert sql(target, "SELECT count(*) FROM hookbus_words")[0][0] > 0


def test_a_wrong_search_is_refused():
    for options in ({"only": "idle"}, {"limit": -1}, {"text": "x" * 1001}):
        with pytest.raises(ValueError, match="takes"):
            anyio.run(lambda options=options: find_sessions(MemoryStore(), **options))
