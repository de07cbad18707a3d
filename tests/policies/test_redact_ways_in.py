"""Each way into a conversation, through a whole agent: the secret reaches no model, no reader and no store."""

import anyio
import pytest

from actors import Agent, InvocationCancelled, Prompt, ToolContext, tool
from actors.policies import Approval, Redact
from actors.stores import MemoryStore, fork
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AgentEvent,
    Answer,
    BeforeToolCallEvent,
    Message,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    observer,
    open_bus,
    to_record,
)

from .support import codes, run, statuses

SECRET = "ACCT-90210"
REDACT = Redact(r"ACCT-\d{5}")


@tool
async def work(context: ToolContext, note: str = "", seconds: int = 0) -> None:
    """Work."""
    context.progress(f"At {note and SECRET}")
    await anyio.sleep(seconds)


class Desk:
    def __init__(self):
        self.store, self.models, self.shown = MemoryStore(), [], []

    def agent(self, *script, hooks=(), **options):
        self.models.append(model := ScriptedModel([*script, "done", "done"]))
        hooks = [REDACT, observer(self.watch), hooks]
        return Agent(model, tools=[work], hooks=hooks, store=self.store, session="s", **options)

    def watch(self, event: AgentEvent):
        self.shown.append(event)


async def imported(desk):
    async with desk.agent(messages=[Message.user(SECRET), Message.assistant(SECRET)]) as agent:
        await agent.invoke("go")


async def steered(desk):
    async with desk.agent(call("work", seconds=5)) as agent, anyio.create_task_group() as group:
        group.start_soon(agent.invoke, "go")
        await anyio.sleep(1)
        await agent.invoke(SECRET, steer=True)


async def told(desk):
    async with open_bus() as bus:
        await bus.tell(await bus.spawn(desk.agent()), Prompt(SECRET))
        await anyio.sleep(1)


async def noted(desk):
    async with desk.agent(call("work"), hooks=[Approval()]) as agent:
        [question] = (await agent.invoke("go")).interrupts
        await agent.resume({question.id: Answer(False, note=SECRET)})


async def reported(desk):
    async with desk.agent(call("work", note="yes")) as agent:
        await agent.invoke("go")


async def written_by_the_model(desk):
    async with desk.agent(call("work", note=SECRET)) as agent:
        assert codes(await agent.invoke("go")) == ["redacted_input"]


async def refused(desk):
    def refuse(event: BeforeToolCallEvent):
        event.cancel = SECRET

    async with desk.agent(call("work"), hooks=[refuse]) as agent:
        await agent.invoke("go")


async def stopped(desk):
    def stop(event: BeforeToolCallEvent):
        event.stop(SECRET)

    async with desk.agent(call("work"), hooks=[stop]) as agent:
        with pytest.raises(InvocationCancelled, match="redacted"):
            await agent.invoke("go")


async def cancelled(desk):
    async def press():
        await anyio.sleep(1)
        await agent.cancel(SECRET)

    async with desk.agent(call("work", seconds=5)) as agent, anyio.create_task_group() as group:
        group.start_soon(press)
        with pytest.raises(InvocationCancelled, match="redacted"):
            await agent.invoke("go")


async def cancelled_in_a_pause(desk):
    async with desk.agent(call("work"), hooks=[Approval()]) as agent:
        await agent.invoke("go")
        await agent.cancel(SECRET)


WAYS = [imported, steered, told, noted, reported, refused, stopped, cancelled, cancelled_in_a_pause]
WAYS += [written_by_the_model]


@pytest.mark.parametrize("way", WAYS)
async def test_a_secret_is_gone_before_it_is_sent_shown_or_stored(way, autojump_clock):
    await way(desk := Desk())
    sent = [list(request.messages) for model in desk.models for request in model.requests]
    shown = [to_record(event, payloads=True) for event in desk.shown]
    stored = repr(await desk.store.read("s"))
    assert "[redacted]" in stored
    assert [SECRET in text for text in (repr(sent), repr(shown), stored)] == [False] * 3


async def test_a_fork_of_a_session_from_before_the_policy_is_scrubbed_before_it_is_sent():
    desk = Desk()
    async with Agent(ScriptedModel([SECRET]), store=desk.store, session="old") as agent:
        await agent.invoke(SECRET)
    await fork(desk.store, "old", "s")
    async with desk.agent() as agent:
        await agent.invoke("go")
    assert [message.text for message in desk.models[0].requests[0].messages] == ["[redacted]", "[redacted]", "go"]
    assert agent.messages[1].text == "[redacted]"


async def test_a_history_from_before_the_policy_is_scrubbed_in_every_request():
    desk = Desk()
    model = ScriptedModel([call("read", hint=SECRET), SECRET])
    async with Agent(model, tools=[read], store=desk.store, session="s") as agent:
        await agent.invoke(SECRET)
    async with desk.agent(call("work")) as agent:
        await agent.invoke("go")
    assert [repr(request.messages).count("[redacted]") for request in desk.models[0].requests] == [4, 4]
    assert SECRET not in repr(desk.models[0].requests)


@tool
async def read(hint: str = "") -> str:
    """Read a file."""
    return f"account = {SECRET}"


WRITE = call("work", note="account = [redacted]")


async def test_a_placeholder_is_refused_as_input_only_once_the_session_has_written_one():
    result = await run([WRITE, call("read"), WRITE, "done"], [read, work], [REDACT], "Write [redacted] there.")
    assert (statuses(result), codes(result)) == (["ok", "ok", "cancelled"], ["redacted_input"])
    assert "could overwrite" in result.tool_calls[-1].result.text


async def test_so_is_one_in_a_history_from_elsewhere():
    messages = [Message.user("It is [redacted]."), Message.assistant("Noted.")]
    async with Desk().agent(WRITE, messages=messages) as agent:
        assert codes(await agent.invoke("go")) == ["redacted_input"]


async def test_a_match_in_a_number_of_the_models_call_is_not_kept_and_does_not_run():
    model = ScriptedModel([call("work", seconds=90210), "done"])
    assert statuses(await run(model, [work], [Redact("90210")])) == ["invalid"]
    assert "90210" not in repr(model.requests)


async def test_thinking_and_arguments_are_scrubbed_as_they_stream():
    reply = turn(thinking=["It is ACCT-9", "0210."], calls=[call("work", note=SECRET)], input_chunk=3)
    async with Desk().agent(reply) as agent, agent.stream("go") as stream:
        events = [event async for event in stream]
    thought, written = (
        "".join(event.text for event in events if isinstance(event, kind))
        for kind in (ThinkingDeltaEvent, ToolInputDeltaEvent)
    )
    assert (thought, written) == ("It is [redacted].", '{"note":"[redacted]"}')
