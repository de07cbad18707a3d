"""A prompt that is told to a stored session outlasts the process, and begins once."""

import os

import anyio
import pytest

from actors import Agent, Prompt, ToolContext, tool
from actors.cli import main
from actors.journal import Started
from actors.policies import Flow, Redact
from actors.stores import MemoryStore, SQLiteStore, read_session
from actors.testing import ScriptedModel, call
from hookbus import BeforeInvocationEvent, DeadLetterEvent, Document, Image, guard, observer, open_bus
from tests.stores.processes import until_free
from tests.stores.shop import approve, connect, journal, sql


@tool
def refund() -> str:
    """Refund the order."""
    return "Refunded."


def desk(store, *hooks, name="desk"):
    def play(request):
        return call("refund") if request.messages[-1].text == "Refund." else "Noted."

    return Agent(ScriptedModel(play), tools=[refund], hooks=[approve, *hooks], name=name, store=store, session="s")


async def prompts(store):
    return [message.text for message in (await read_session(store, "s")).messages if message.role == "user"]


async def tell_while_paused(store, *told, hooks=()):
    """Return the dead letters."""
    dead = []
    async with open_bus() as bus:
        bus.subscribe(observer(lambda event: dead.append(event.message), on=DeadLetterEvent))
        agent = await bus.spawn(desk(store, *hooks))
        await agent.invoke("Refund.")
        for prompt in told:
            await bus.tell(agent, prompt)
    return dead


async def approve_and_drain(store, *hooks):
    async with open_bus() as bus:
        agent = await bus.spawn(desk(store, *hooks))
        await agent.resume({agent.interrupts[0].id: True})
    return agent


async def test_prompts_that_wait_at_a_shutdown_run_in_order_after_it(store):
    photo, seen = Image(b"\x89PNG", "image/png"), []
    told = Prompt([photo, "One."], invocation_state={"ticket": 7}), Prompt("Two.")
    assert await tell_while_paused(store, *told) == []

    def note(event: BeforeInvocationEvent):
        seen.append((event.prompt, event.attachments, dict(event.invocation_state)))

    await approve_and_drain(store, note)
    assert seen == [("One.", (photo,), {"ticket": 7}), ("Two.", (), {})]
    assert not await store.read_told("s")


async def tell_and_die(parent, target):
    async with open_bus() as bus:
        agent = await bus.spawn(desk(connect(target, lease_time=0.2)))
        await agent.invoke("Refund.")
        await bus.tell(agent, Prompt("One."))
        os._exit(9)


async def test_it_outlasts_a_kill_right_after_tell_returns(target, spawn):
    with pytest.raises(EOFError):
        await spawn(tell_and_die, target).receive()
    await until_free(store := connect(target))
    await approve_and_drain(store)
    assert await prompts(store) == ["Refund.", "", "One."]


async def test_of_several_agents_that_hold_it_one_runs_it(store):
    await tell_while_paused(store, Prompt("One."))
    async with open_bus() as first, open_bus() as second:
        one, other = await first.spawn(desk(store)), await second.spawn(desk(store))
        await one.resume({one.interrupts[0].id: True})
        await first.stop(one)
        await other.invoke("Two.")
    assert await prompts(store) == ["Refund.", "", "One.", "Two."]


async def test_it_keeps_its_sender_and_its_hops(store):
    async with open_bus() as bus:
        agent = await bus.spawn(desk(store))
        await agent.invoke("Refund.")

        @tool
        async def pass_on(context: ToolContext) -> None:
            await context.bus.tell(agent, Prompt("One."))

        await (await bus.spawn(Agent(ScriptedModel([call("pass_on"), "Sent."]), name="a", tools=[pass_on]))).invoke(
            "Go."
        )
    await approve_and_drain(store)
    sender = [entry.sender for entry in await journal(store) if type(entry) is Started][-1]
    assert (sender.agent, sender.hops) == ("a", 1)


@pytest.mark.parametrize("name", ["desk", "another"])
async def test_an_agent_without_its_guards_or_its_name_leaves_it_in_the_store(store, name, caplog):
    rule = guard(lambda event: None, on=BeforeInvocationEvent, name="rule")
    await tell_while_paused(store, Prompt("One."), hooks=[rule])
    async with desk(store, *[rule] * (name != "desk"), name=name) as agent:
        await agent.cancel()
    assert "stays in the store" in caplog.text and "One." not in await prompts(store)
    async with desk(store, rule):
        pass
    assert (await prompts(store))[-1] == "One."


async def test_redact_keeps_a_secret_out_of_the_waiting_copy(path):
    secret = Prompt([Document(b"ACCT-1", "text/plain"), "Pay ACCT-2."])
    await tell_while_paused(store := SQLiteStore(path), secret, hooks=[Redact(r"ACCT-\d")])
    assert b"ACCT-1" not in (await store.read_told("s"))[0].message.content[0].data
    assert not any(b"ACCT-2" in file.read_bytes() for file in path.parent.iterdir())
    await approve_and_drain(store, Redact(r"ACCT-\d"))
    assert (await prompts(store))[-1] == "Pay [redacted]."


def scrub(event: BeforeInvocationEvent):
    event.prompt = event.prompt.replace("secret", "***")


@pytest.mark.parametrize(
    ("prompt", "hooks"),
    [(Prompt("A secret."), [scrub]), (Prompt("One.", context="ann"), []), (Prompt("One.", output=int), [])],
    ids=["hook", "context", "output"],
)
async def test_one_that_cannot_be_stored_safely_is_a_dead_letter_at_a_shutdown(prompt, hooks):
    assert await tell_while_paused(store := MemoryStore(), prompt, hooks=hooks) == [prompt]
    assert not await store.read_told("s")


async def test_under_flow_a_persons_prompt_is_stored_and_an_agents_is_not_since_it_would_lose_its_labels():
    store, flow = MemoryStore(), Flow(untrusted="*", acts="*")
    async with open_bus() as bus:
        agent = await bus.spawn(desk(store, flow))
        await agent.invoke("Refund.")

        @tool
        async def pass_on(context: ToolContext) -> None:
            await context.bus.tell(agent, Prompt("An agent's."))

        peer = await bus.spawn(Agent(ScriptedModel([call("pass_on"), "Sent."]), name="a", tools=[pass_on]))
        await peer.invoke("Go.")
        await bus.tell(agent, Prompt("A person's."))
    await approve_and_drain(store, flow)
    assert await prompts(store) == ["Refund.", "", "A person's."]


async def test_a_tell_that_gives_up_on_a_full_queue_leaves_no_copy(store):
    agent = desk(store)
    agent.capacity = 1
    async with open_bus() as bus:
        await (await bus.spawn(agent)).invoke("Refund.")
        await bus.tell(agent, Prompt("One."))
        await bus.tell(agent, Prompt("Two."))
        async with anyio.create_task_group() as group:
            group.start_soon(bus.tell, agent, Prompt("Three."))
            while len(await store.read_told("s")) < 3:
                await anyio.sleep(0.01)
            group.cancel_scope.cancel()
    assert [told.message.text for told in await store.read_told("s")] == ["One.", "Two."]


async def test_it_goes_with_its_session(store):
    await tell_while_paused(store, Prompt("One."))
    assert await store.delete("s")
    assert not await store.read_told("s")


def test_prune_spares_an_old_session_with_a_new_prompt(path):
    async def leave_one_waiting():
        await tell_while_paused(store := SQLiteStore(path), Prompt("One."))
        async with desk(store, name="another") as agent:
            await agent.cancel()

    anyio.run(leave_one_waiting)
    sql(path, "UPDATE hookbus_sessions SET updated = 1")
    assert main(["prune", str(path), "--older-than=1d"]) == 0
    assert sql(path, "SELECT count(*) FROM hookbus_sessions, hookbus_told") == [(1,)]
    assert main(["prune", str(path), "--older-than=0s"]) == 0
    assert sql(path, "SELECT * FROM hookbus_told") == []
