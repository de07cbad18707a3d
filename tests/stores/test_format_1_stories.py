"""Invocations that hookbus 0.1.0 wrote under random subscribers, pauses and crashes, cut at every commit.

They are the few of some thousands that together take every step of the state tables that any of those took. So a
table that is made stricter than format 1 allows fails here. Each line of the file is one invocation's commits.
"""

import gzip
import json
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from actors import Agent, InvocationCancelled
from actors.cli import main
from actors.journal import decode
from actors.replay import replay
from actors.stores import SQLiteStore, read_session
from actors.testing import ScriptedModel
from hookbus import Message
from tests.api_rules import check_history
from tests.stores.shop import approve, journal

with gzip.open(Path(__file__).with_name("format_1_stories.jsonl.gz")) as lines:
    STORIES = [json.loads(line) for line in lines]


async def write_cuts(store):
    """Store a session for each commit, as a crash right after it would have left it. Return their phases by id."""
    phases = {}
    for number, commits in enumerate(STORIES):
        entries = []
        for cut, commit in enumerate(commits):
            entries += [decode(json.dumps(entry)) for entry in commit["entries"]]
            async with store.lease(session := f"{number:02}-{cut:02}", print) as lease:
                await lease.append(0, entries, commit["phase"])
            phases[session] = commit["phase"]
    return phases


@pytest.fixture
def store(path):
    return SQLiteStore(path, fsync=False)


async def test_every_cut_is_read_and_replayed(store):
    phases = await write_cuts(store)
    assert {session: (await read_session(store, session)).phase for session in phases} == phases
    assert [report.session async for report in replay(store, [approve])] == [*phases]


def test_every_cut_is_traced(store, path, capsys):
    for session in anyio.run(write_cuts, store):
        assert main(["trace", str(path), session]) == 0
        assert capsys.readouterr().out.startswith("agent agent")


@pytest.mark.parametrize("way", ["resume", "cancel"])
async def test_every_cut_can_be_ended_with_a_valid_history(store, way):
    for session, phase in (await write_cuts(store)).items():
        if phase == "idle":
            continue
        retired = {name for entry in await journal(store, session) for name in getattr(entry, "subscribers", ())}
        async with Agent(ScriptedModel(lambda request: "Done."), store=store, session=session) as agent:
            if way == "cancel":
                assert await agent.cancel()
            else:
                with suppress(InvocationCancelled):
                    await agent.resume({question.id: True for question in agent.interrupts}, retired=[*retired])
        saved = await read_session(store, session)
        assert saved.phase == "idle", session
        check_history([*saved.messages, Message.user("Next.")])
