"""A session that starts from part of another."""

import asyncio

import anyio
import pytest

from actors import Agent, BlockingAgent, InvocationCancelled, SessionError
from actors.cli import main
from actors.journal import Copied, StateChanged
from actors.policies import Redact
from actors.stores import SQLiteStore, fork, pending_interrupts, read_session
from actors.testing import ScriptedModel
from hookbus import BeforeImportEvent, BeforeInvocationEvent, guard
from tests.stores.shop import connect, journal, shop
from tests.support import store  # noqa: F401

# ruff: noqa: F811


def note(event: BeforeInvocationEvent) -> None:
    event.state.setdefault("prompts", []).append(event.prompt)


def shouter():
    return ScriptedModel(lambda request: request.messages[-1].text.upper())


async def chat(store, session, *prompts):
    async with Agent(shouter(), hooks=[note], store=store, session=session) as agent:
        return [await agent.invoke(prompt) for prompt in prompts]


async def seen(store, session):
    saved = await read_session(store, session)
    return [message.text for message in saved.messages], saved.state.get("prompts"), saved.phase


async def test_a_fork_goes_its_own_way_and_outlives_its_source(store):
    await chat(store, "s", "a", "b")
    await fork(store, "s", "copy")
    assert [*map(type, await journal(store, "copy"))] == [Copied, StateChanged]
    await chat(store, "s", "c")
    await store.delete("s")
    await chat(store, "copy", "d")
    assert await seen(store, "copy") == (["a", "A", "b", "B", "d", "D"], ["a", "b", "d"], "idle")


async def test_a_fork_can_leave_out_an_invocation_and_all_that_followed(store):
    first, second, *_ = await chat(store, "s", *"abcdefghijkl")
    await fork(store, "s", "edited", before=second.invocation_id)
    await fork(store, "s", "blank", before=first.invocation_id)
    assert await seen(store, "edited") == (["a", "A"], ["a"], "idle")
    assert await seen(store, "blank") == ([], None, "idle")


async def test_nothing_of_an_open_invocation_is_copied(store, ledger):
    async with shop(store, ledger) as agent:
        agent.state["prompts"] = ["by hand"]
        assert (await agent.invoke("Go.")).interrupts and agent.state["charged"]
    await fork(store, "s", "copy")
    copy = await read_session(store, "copy")
    assert (list(copy.messages), copy.state, copy.phase) == ([], {"prompts": ["by hand"]}, "idle")
    assert [session async for session, _ in pending_interrupts(store)] == ["s"]


@pytest.mark.parametrize(
    ("session", "to", "before", "cause"),
    [
        ("typo", "copy", None, "no session 'typo'"),
        ("s", "other", None, "'other' already"),
        ("s", "s", None, "'s' already"),
        ("s", "copy", "typo", "no invocation 'typo'"),
        ("s", "", None, "to takes an id"),
    ],
)
async def test_a_wrong_fork_is_refused_and_changes_nothing(store, session, to, before, cause):
    await chat(store, "s", "a")
    await chat(store, "other", "b")
    listed = await store.sessions()
    with pytest.raises((SessionError, ValueError), match=cause):
        await fork(store, session, to, before=before)
    assert await store.sessions() == listed


def test_a_message_is_edited_and_after_a_restart_the_fork_goes_on(target):
    async def edit():
        store = connect(target)
        async with Agent(shouter(), hooks=[note], store=store, session="s") as agent:
            await agent.invoke("a")
            mistaken = await agent.invoke("b")
            await fork(store, "s", "edited", before=mistaken.invocation_id)
        async with Agent(shouter(), hooks=[note], store=connect(target), session="edited") as agent:
            await agent.invoke("c")

    asyncio.run(edit())
    with BlockingAgent(shouter(), hooks=[note], store=connect(target), session="edited") as agent:
        agent.invoke("d")
    assert anyio.run(seen, connect(target), "edited") == ([*"aAcCdD"], [*"acd"], "idle")
    assert anyio.run(seen, connect(target), "s") == ([*"aAbB"], [*"ab"], "idle")


def test_a_trace_shows_where_a_fork_came_from_and_whether_subscribers_have_seen_it(path, capsys):
    def trace():
        assert main(["trace", str(path), "copy"]) == 0
        return capsys.readouterr().out

    store = SQLiteStore(path, fsync=False)
    anyio.run(chat, store, "original", "a")
    anyio.run(fork, store, "original", "copy")
    assert "original" in (unseen := trace()) and "not yet seen" in unseen
    anyio.run(chat, store, "copy", "b")
    assert "original" in (used := trace()) and "not yet seen" not in used and "'B'" in used


async def test_a_forks_history_passes_its_own_agents_subscribers_however_often_it_is_forked(store):
    @guard
    def refuse(event: BeforeImportEvent) -> None:
        event.cancel = f"Nothing from {event.source}."

    await chat(store, "s", "ann@example.com")
    await fork(store, "s", "copy")
    await fork(store, "copy", "again")
    for _ in range(2):
        with pytest.raises(InvocationCancelled, match="Nothing from copy"):
            async with Agent(shouter(), hooks=[refuse], store=store, session="again"):
                pass
    async with Agent(model := shouter(), hooks=[Redact(r"\w+@[\w.]+")], store=store, session="again") as agent:
        await agent.invoke("b")
    assert "@" not in repr([model.requests[0].messages, (await read_session(store, "again")).messages])
