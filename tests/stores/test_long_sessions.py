"""Snapshots, summaries and long texts: what they save, and that nothing depends on them."""

from types import SimpleNamespace

import pytest

from actors import Agent, StoreError, ToolContext, tool
from actors.journal import Prompted, Replaced, StoreWrapper
from actors.policies import Approval, SlidingWindow
from actors.stores import Session, SQLiteStore, fork, pending_interrupts, read_session, summarize_sessions
from actors.testing import ScriptedModel, call, turn
from hookbus import AgentEvent, Image, Message, Usage, observer
from tests.stores.shop import connect, journal, sql


@tool
def note(text: str, context: ToolContext) -> None:
    context.state["latest"] = text
    context.state["count"] = context.state.get("count", 0) + 1


def play(request):
    last = request.messages[-1]
    if last.results:
        return turn("Noted.", usage=Usage(10, 1))
    return turn(calls=[call("note", text=last.text)], usage=Usage(10, 1))


def desk(store, *hooks, session="s"):
    hooks = [SlidingWindow(8), Approval("note", when=lambda event: event.input["text"] == "ask"), *hooks]
    return Agent(ScriptedModel(play), tools=[note], hooks=hooks, store=store, session=session)


async def chat(store, turns, session="s"):
    async with desk(store, session=session) as agent:
        for number in range(turns):
            await agent.invoke(f"Prompt {number}.")


async def from_entries_alone(store):
    session = Session()
    for entry in await journal(store):
        session.apply(entry)
    return seen(session)


def seen(session):
    return list(session.messages), session.state, session.phase, session.interrupts, session.result, session.entries


@pytest.fixture
def store(target, path):
    if target == str(path):
        return SQLiteStore(path, fsync=False)
    return connect(target)


@pytest.fixture
def entries_read(store, monkeypatch):
    pages, read = [], store.read

    async def counted(*arguments):
        page = await read(*arguments)
        pages.extend(page)
        return page

    monkeypatch.setattr(store, "read", counted)
    return pages


async def test_opening_and_listing_read_little_of_a_long_journal(store, target, entries_read):
    await chat(store, 30)
    async with desk(store) as agent:
        [question] = (await agent.invoke("ask")).interrupts
    entries_read.clear()
    assert [found async for found in pending_interrupts(store)] == [("s", question)]
    [summary] = [summary async for summary in summarize_sessions(store)]
    assert (summary.status, summary.usage, entries_read) == ("paused", Usage(610, 61), [])
    async with desk(store) as agent:
        await agent.resume({question.id: True})
    assert agent.state["count"] == 31
    assert len(entries_read) < 45 and summary.entries > 300
    assert sql(target, "SELECT count(*) FROM hookbus_snapshots") == [(2,)]


async def test_at_every_length_a_snapshot_gives_what_the_entries_give(store):
    numbers = []
    count = observer(lambda event: event.invocation_id and numbers.append(event.seq), on=AgentEvent)
    for number in range(12):
        async with desk(store, count) as agent:
            result = await agent.invoke(["Hello.", "Again.", "ask"][number % 3])
        assert seen(await read_session(store, "s")) == await from_entries_alone(store)
        if result.interrupts:
            async with desk(store, count) as agent:
                await agent.resume({result.interrupts[0].id: number % 2 == 0})
    assert len(set(numbers)) == len(numbers)
    [equipped] = [entry for entry in await journal(store) if getattr(entry, "equipment", None)]
    assert equipped.equipment.tools[0].name == "note"


@pytest.mark.parametrize("damage", ["x'00'", "'text'", "substr({0}, 1, 40)", "CAST(replace({0}, '1', '2') AS BLOB)"])
async def test_a_damaged_snapshot_or_summary_is_passed_over(path, damage):
    await chat(store := SQLiteStore(path, fsync=False), 8)
    listed = [summary async for summary in summarize_sessions(store)]
    for table, column in [("hookbus_snapshots", "snapshot"), ("hookbus_sessions", "summary")]:
        assert sql(path, f"SELECT count({column}) > 0 FROM {table}") == [(1,)]
        sql(path, f"UPDATE {table} SET {column} = {damage.format(column)}")
    assert seen(await read_session(store, "s")) == await from_entries_alone(store)
    assert [summary async for summary in summarize_sessions(store)] == listed


async def test_a_deleted_session_leaves_no_row(store, target):
    async with desk(store) as agent:
        for prompt in ["x" * 20_000] * 4:
            await agent.invoke(prompt)
    await store.delete("s")
    for table in ("snapshots", "texts", "entries"):
        assert sql(target, f"SELECT * FROM hookbus_{table}") == []


async def test_a_wrapper_keeps_the_snapshots_and_the_summaries(path):
    starts = []

    class Watched(StoreWrapper):
        async def read(self, session, start=0):
            starts.append(start)
            return await super().read(session, start)

    await chat(store := Watched(SQLiteStore(path, fsync=False)), 8)
    starts.clear()
    assert [summary.status async for summary in summarize_sessions(store)] == ["done"] and starts == []
    await chat(store, 1)
    assert min(starts) > 30 and (await read_session(store, "s")).state["count"] == 9


def test_a_store_that_is_no_subclass_is_told_how_to_become_one():
    with pytest.raises(TypeError, match="subclass of actors.journal.Store, or of actors.journal.StoreWrapper"):
        desk(SimpleNamespace(lease=None))


async def test_one_damaged_session_hides_no_other_question(store, target, caplog):
    for session in "abc":
        async with desk(store, session=session) as agent:
            await agent.invoke("ask")
    sql(target, "UPDATE hookbus_sessions SET summary = NULL")
    sql(target, "UPDATE hookbus_entries SET checksum = 0 WHERE session = 'b'")
    assert [session async for session, _ in pending_interrupts(store)] == ["a", "c"]
    assert "The questions of the session 'b' are left out" in caplog.text
    assert [summary.status async for summary in summarize_sessions(store)] == ["paused", "damaged", "paused"]


async def test_a_prefix_picks_one_customers_sessions(store):
    for session in ("acme", "acme/1", "acme/2", "acme0", "acm", "acme.1"):
        async with desk(store, session=session) as agent:
            await agent.invoke("ask")
    assert [session async for session, _ in pending_interrupts(store, prefix="acme/")] == ["acme/1", "acme/2"]
    assert [found async for found in pending_interrupts(store, prefix="%")] == []


IMAGE = Image(bytes(range(256)) * 400, "image/png")


async def test_an_image_that_trims_keep_is_stored_once(store, target):
    script = [*[call("note", text="Look.") for _ in range(30)], "Done."]
    async with Agent(ScriptedModel(script), tools=[note], hooks=[SlidingWindow(6)], store=store, session="s") as agent:
        await agent.invoke([IMAGE, "What is this?"])
    trims = [entry for entry in await journal(store) if isinstance(entry, Replaced)]
    assert len(trims) > 10 and all(IMAGE in entry.messages[0].content for entry in trims)
    columns = [("entries", "entry"), ("texts", "content"), ("snapshots", "snapshot")]
    stored = sum(sql(target, f"SELECT sum(length({column})) FROM hookbus_{table}")[0][0] for table, column in columns)
    assert stored < 2 * len(IMAGE.data)
    await fork(store, "s", "copy")
    await store.delete("s")
    assert (await read_session(store, "copy")).messages == agent.messages


async def test_a_text_that_looks_like_a_reference_stays_text(store, target):
    async with store.lease("s", print) as lease:
        await lease.append(0, entries := [Prompted("i", 1.0, Message.user('\\"é\0' * 9000 + "\\"))], "idle")
        [(digest,)] = sql(target, "SELECT digest FROM hookbus_texts")
        for text in (f"/sha256:{digest}", f"\\/sha256:{digest}", f'"\\/sha256:{digest}"', f'"/sha256:{digest}'):
            entries.append(Prompted("i", 2.0, Message.user(text)))
        await lease.append(1, entries[1:], "idle")
    assert await journal(store) == entries


@pytest.mark.parametrize("damage", ["DELETE FROM hookbus_texts", "UPDATE hookbus_texts SET content = '\"AAAA\"'"])
async def test_a_damaged_long_text_is_noticed(store, target, damage):
    async with desk(store) as agent:
        await agent.invoke([IMAGE, "What is this?"])
    sql(target, damage)
    with pytest.raises(StoreError, match="of the session 's' .* is damaged or missing"):
        await read_session(store, "s")


async def test_a_deleted_sessions_snapshots_and_long_texts_are_in_no_byte_of_the_file(path):
    async with desk(store := SQLiteStore(path, fsync=False)) as agent:
        for prompt in ["Secret.", "Secret." * 5000] * 4:
            await agent.invoke(prompt)
    await store.delete("s")
    assert not any(b"Secret." in file.read_bytes() for file in path.parent.iterdir())
