"""The four kinds of state: who sees each, how long it lives, and what is saved."""

import pytest

from actors import Agent, StateError, ToolContext, journal, tool
from actors.stores import read_entries, read_session
from actors.testing import call
from hookbus import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    SessionEndEvent,
    SessionStartEvent,
    hook,
)

from ..support import any_depth, approval, chain, playing, resumed, run

COUNT = call("count")


@tool
def count(context: ToolContext) -> None:
    for state in (context.state, context.invocation_state):
        state["count"] = state.get("count", 0) + 1


async def test_each_kind_lives_as_long_as_it_should_and_the_model_sees_only_messages(store, log):
    def build():
        return Agent(model, tools=[count], hooks=[log], state={"tier": "PRIVATE"}, store=store, session="s")

    model = playing(COUNT, "One.", COUNT, "Two.")
    first = await run(build(), invocation_state={"user": "PRIVATE"}, context="PRIVATE")
    second = await run(agent := build())
    assert (first.invocation_state, second.invocation_state) == ({"user": "PRIVATE", "count": 1}, {"count": 1})
    assert (agent.state, len(agent.messages)) == ({"tier": "PRIVATE", "count": 2}, 8)
    assert [event.context for event in log.of(AfterToolCallEvent)] == ["PRIVATE", None]
    assert "PRIVATE" not in repr(model.requests)


@any_depth
async def test_invocation_state_crosses_a_pause_and_context_is_given_anew(depth, store, log):
    def build():
        return chain(depth, COUNT, tools=[count], hooks=[approval(tools="count"), log], store=store, session="s")

    await run(build(), invocation_state={"count": 10}, context="first")
    result = await resumed(build(), context="second")
    assert (result.invocation_state, log.of(AfterToolCallEvent)[0].context) == ({"count": 11}, "second")


async def test_the_dicts_that_the_caller_gave_are_left_alone():
    given = {"count": 0}
    await run(chain(0, COUNT, tools=[count], state=given), invocation_state=given)
    assert given == {"count": 0}


async def test_messages_are_a_snapshot():
    async with chain(0) as agent:
        before = agent.messages
        await agent.invoke("Go.")
    assert (len(before), len(agent.messages), hasattr(before, "append")) == (0, 2, False)


async def test_changes_outside_an_invocation_are_saved(store):
    def stamp(event: SessionStartEvent | SessionEndEvent):
        event.state[type(event).__name__] = True

    async with chain(0, hooks=[stamp], store=store, session="s") as agent:
        agent.state["by hand"] = True
    assert list((await read_session(store, "s")).state) == ["SessionStartEvent", "by hand", "SessionEndEvent"]


async def test_agents_that_take_turns_at_a_session_see_each_others_work(store):
    def build():
        return chain(0, COUNT, "One.", COUNT, "Two.", COUNT, tools=[count], store=store, session="s")

    async with build() as one, build() as two:
        two.state["note"] = "mine"
        for agent in (one, two, one):
            await agent.invoke("Go.")
    assert (one.state, len(one.messages)) == ({"count": 3, "note": "mine"}, 12)


@pytest.mark.parametrize("between", [[], ["Anew."]])
async def test_an_open_agent_forgets_a_session_that_was_deleted(between, store):
    async with chain(0, store=store, session="s") as agent:
        agent.state["old"] = True
        await agent.invoke("Forget me.")
        await store.delete("s")
        for prompt in between:
            await run(chain(0, store=store, session="s"), prompt)
        await agent.invoke("Next.")
    assert ([message.text for message in agent.messages[::2]], agent.state) == ([*between, "Next."], {})


@pytest.mark.parametrize(
    "values",
    [
        [{"a": [1]}, {"a": [1, 2]}, {"a": [3, 2]}, {"a": []}, {"b": None}],
        [[{"n": 1}, {"n": 2}], [{"n": 1}, {"n": 3}, 4], "text", [2**70, 0.1, "é😀"]],
    ],
)
async def test_what_comes_back_is_what_was_there(values, store):
    for value in values:
        async with chain(0, store=store, session="s") as agent:
            agent.state["key"] = value
        assert (await read_session(store, "s")).state == {"key": value}


async def test_a_commit_writes_what_changed_and_marks_what_a_tool_changed(store):
    def note(event: AfterToolCallEvent):
        event.state["log"].append("new")

    await run(chain(0, COUNT, tools=[count], hooks=[note], state={"log": ["old"] * 999}, store=store, session="s"))
    saved = [entry async for entry in read_entries(store, "s") if isinstance(entry, journal.StateChanged)]
    assert [(entry.by_tool, entry.changes) for entry in saved[1:] if not entry.invocation] == [
        (True, (journal.Change("set", ("count",), 1),)),
        (False, (journal.Change("extend", ("log",), ["new"]),)),
    ]


@pytest.mark.parametrize("value", [object(), {1, 2}, b"bytes", float("nan"), {1: "one"}, ["\ud800"]])
async def test_what_cannot_be_saved_is_refused_by_its_key(value, log):
    with pytest.raises(StateError, match=r"^state\['key'\]"):
        chain(0, state={"key": value})
    async with chain(0, hooks=[log]) as agent:
        with pytest.raises(StateError, match=r"^invocation_state\['key'\]"):
            await agent.invoke("Go.", invocation_state={"key": value})
        agent.state["key"] = value
        with pytest.raises(StateError, match=r"^state\['key'\]"):
            await agent.invoke("Go.")
        assert not log.of(BeforeInvocationEvent)
        assert ((await agent.invoke("Go.")).text, agent.state) == ("done", {})


async def test_a_tool_that_spoils_the_state_ends_the_run_and_the_rest_is_saved(shop, store):
    @tool
    async def spoil(context: ToolContext) -> str:
        context.state.update(good=1, loop=context.state)
        return "ran"

    with pytest.raises(StateError, match=r"state\['loop'\].*nested"):
        await run(chain(0, [call("spoil"), call("fail")], tools=[spoil, shop], store=store, session="s"))
    saved = await read_session(store, "s")
    assert (saved.state, saved.phase, saved.messages[2].results[0].text, shop.ran) == ({"good": 1}, "idle", "ran", [])


async def test_the_default_store_keeps_the_history_through_an_exit_from_a_hook():
    def leave(event):
        raise SystemExit

    async with chain(0) as agent:
        with pytest.raises(SystemExit):
            await agent.invoke("Go.", hooks=[hook(leave, on=AfterInvocationEvent)])
        await agent.invoke("Again.")
    assert len(agent.messages) == 4


@pytest.mark.parametrize("inside", [True, False], ids=["in a run", "outside"])
async def test_a_value_that_only_changes_its_type_is_saved(inside, store):
    def retype(state):
        state["flag"], state["deep"]["sizes"][0] = True, 2.0

    hooks = [hook(lambda event: retype(event.state), on=AfterInvocationEvent)]
    async with Agent(playing(), state={"flag": 1, "deep": {"sizes": [2]}}, store=store, session="s") as agent:
        await agent.invoke("Go.")
        await agent.invoke("Go.", hooks=hooks) if inside else retype(agent.state)
    assert repr((await read_session(store, "s")).state) == "{'flag': True, 'deep': {'sizes': [2.0]}}"
