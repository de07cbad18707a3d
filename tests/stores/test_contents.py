"""What reaches a store, and what does not."""

import pytest

from actors import Agent, InvocationPaused, StateError, ToolContext, tool
from actors.journal import encode
from actors.stores import SQLiteStore, list_sessions, read_session
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterModelCallEvent, AfterToolCallEvent, BeforeInvocationEvent, BeforeToolCallEvent, guard, hook
from tests.stores.shop import connect, journal, order, till

SECRET = "sk-live-4f9a77c1"


def files_with(text, path):
    return [file.name for file in sorted(path.parent.glob(f"{path.name}*")) if text.encode() in file.read_bytes()]


async def test_a_secret_that_a_hook_removed_is_in_no_byte_of_the_database_or_its_side_files(path):
    def scrubbed(text):
        return text.replace(SECRET, "[gone]")

    @hook
    def scrub_prompt(event: BeforeInvocationEvent) -> None:
        event.prompt = scrubbed(event.prompt)

    @hook
    def scrub_reply(event: AfterModelCallEvent) -> None:
        if event.message:
            event.message = scrubbed(event.message.text)

    @hook
    async def scrub_result(event: AfterToolCallEvent) -> None:
        await judge.invoke(f"Is this a secret? {event.result.text}")
        event.result = scrubbed(event.result.text)

    @hook
    def scrub_input(event: BeforeToolCallEvent) -> None:
        event.input = {key: scrubbed(value) for key, value in event.input.items()}

    @guard
    def review(event: BeforeInvocationEvent | AfterToolCallEvent) -> None:
        event.interrupt("review")  # So that each is saved while it is held, too.

    @tool
    def fetch(key: str = "") -> str:
        return f"result {SECRET}"

    @tool
    def fail() -> str:
        raise ValueError(f"failure {SECRET}")

    judge = Agent(ScriptedModel(lambda request: "Yes."), name="judge")
    clerk = Agent(ScriptedModel([call("fetch"), f"delegate {SECRET}"]), name="clerk", tools=[fetch])
    batch = turn(f"reply {SECRET}", calls=[call("fetch"), call("fail"), call("clerk", prompt="Look.")])
    model = ScriptedModel([batch, turn(f"broken off {SECRET}", error=RuntimeError(SECRET))])
    hooks = [scrub_prompt, scrub_reply, scrub_result, scrub_input, review]
    store = SQLiteStore(path)
    async with Agent(model, tools=[fetch, fail, clerk.as_tool()], hooks=hooks, store=store) as agent:
        result = await agent.invoke(f"prompt {SECRET}", context={"token": SECRET})
        with pytest.raises(RuntimeError, match=SECRET):
            while True:
                result = await agent.resume({question.id: True for question in result.interrupts}, context=SECRET)
        with pytest.raises(InvocationPaused):
            await agent.call_tool("fetch", {"key": f"direct {SECRET}"})

    assert [file.name for file in sorted(path.parent.iterdir())] == ["agents.db", "agents.db-shm", "agents.db-wal"]
    for source in ("prompt", "reply", "result", "failure", "delegate", "direct"):
        assert files_with(f"{source} [gone]", path) == ["agents.db-wal"]  # The search finds what is there.
    assert files_with(SECRET, path) == []
    store.close()
    assert (files_with("prompt [gone]", path), files_with(SECRET, path)) == (["agents.db"], [])


async def test_a_deleted_session_is_in_no_byte_of_the_database_or_its_side_files(path, ledger):
    store = SQLiteStore(path)
    for session, prompt in [("kept", "Keep me."), ("deleted", f"{SECRET} " * 2000)]:
        await order(store, ledger, session, prompt)
    assert files_with(SECRET, path)
    await store.delete("deleted")
    assert (files_with(SECRET, path), files_with("Keep me.", path)) == ([], ["agents.db"])


async def test_a_commit_writes_what_changed_and_not_the_whole_state(path):
    @tool
    def note(context: ToolContext) -> None:
        context.state["notes"].append("another")
        context.state["big"]["count"] += 1

    state = {"notes": ["x" * 100] * 5000, "big": {"count": 0, "text": "y" * 500_000}}
    model = ScriptedModel(["z" * 500_000, call("note"), "Noted."])
    async with Agent(model, tools=[note], state=state, store=(store := SQLiteStore(path)), session="s") as agent:
        await agent.invoke("Begin.")
        store.close()  # This empties the write-ahead log, so that its size is what was written since.
        before = len(await journal(store))
        await agent.invoke("Take a note.")
    assert sum(len(encode(entry)) for entry in (await journal(store))[before:]) < 2000
    assert path.with_name("agents.db-wal").stat().st_size < 250_000 < 1_500_000 < path.stat().st_size
    assert (await read_session(store, "s")).state == agent.state != state


@pytest.mark.parametrize("value", [object(), {1, 2}, float("nan"), b"bytes", {1: "one"}, "\ud800"], ids=type)
async def test_state_that_cannot_be_saved_is_refused_by_its_key_before_any_side_effect(target, ledger, value):
    def spoil(event: BeforeToolCallEvent) -> None:
        event.invocation_state["handle"] = value

    async with till(store := connect(target), ledger) as agent:
        agent.state["order"] = {"lines": [value]}
        with pytest.raises(StateError, match=r"state\['order'\]\['lines'\]\[0\] cannot be saved"):
            await agent.invoke("Tea.")
        assert await journal(store) == []
        with pytest.raises(StateError, match=r"invocation_state\['handle'\] cannot be saved"):
            await agent.invoke("Tea.", hooks=[spoil])
    assert ledger.lines == []
    assert (await read_session(store, "s")).phase == "idle"


async def test_nul_and_other_awkward_text_survives_everywhere_in_a_session(target):
    text = "a\0b \\u0000 \ufeff\r\n é 🙂"

    @tool
    def echo(said: str) -> str:
        return said + "\udcff"

    @guard
    def ask(event: BeforeToolCallEvent) -> None:
        event.state[text] = [event.interrupt("ask", reason=text, answer_type=str), 2**80, 0.1]

    def agent(*turns):
        return Agent(ScriptedModel(turns), tools=[echo], hooks=[ask], store=connect(target), session="s")

    async with agent(call("echo", said=text)) as first:
        await first.invoke(text)
    async with agent(text) as second:
        [question] = second.interrupts
        await second.resume({question.id: text}, by=text)
    saved = await read_session(connect(target), "s")
    assert (question.reason, saved.state) == (text, {text: [text, 2**80, 0.1]})
    assert [saved.messages[0].text, saved.result.text, saved.result.decisions[-1].by] == [text] * 3
    assert saved.messages[2].results[0].text == text + "\ufffd"


async def test_a_misspelt_phase_is_refused_and_not_found_empty(path):
    with pytest.raises(ValueError, match="'running' or 'paused'"):
        await anext(list_sessions(SQLiteStore(path), "pause"))
