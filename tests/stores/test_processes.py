"""Answers, cancels and leases, between real processes."""

import signal
import time
from contextlib import suppress

import anyio
import pytest

from actors import (
    Agent,
    Answer,
    AnswerError,
    InvocationCancelled,
    LeaseLost,
    SessionBusy,
    SessionError,
    StoreError,
    tool,
)
from actors.journal import Answered, Prompted
from actors.stores import list_sessions, pending_interrupts, read_session
from actors.testing import call
from hookbus import BeforeToolCallEvent, Message, Reason, guard, set_now
from tests.api_rules import check_history
from tests.stores.processes import heartbeats, until_free, until_no_heartbeats
from tests.stores.shop import EFFECTS, approve, connect, journal, model, shop, till


async def pause(parent, target, ledger, session="s", hooks=(approve,)):
    async with shop(connect(target), ledger, session, hooks) as agent:
        return [question.id for question in (await agent.invoke("Settle my order.")).interrupts]


async def answer_on_cue(parent, target, ledger, name):
    async with shop(connect(target), ledger) as agent:
        [question] = agent.interrupts
        parent.send("ready")
        parent.recv()
        return (await agent.resume({question.id: True}, by=name)).text


async def test_of_four_processes_that_race_one_answer_one_wins(target, ledger, spawn):
    await spawn(pause, target, ledger).receive()
    racers = {name: spawn(answer_on_cue, target, ledger, name) for name in ("Ada", "Bob", "Cy", "Di")}
    assert [await racer.receive() for racer in racers.values()] == ["ready"] * 4
    for racer in racers.values():
        racer.send("go")
    outcomes = {name: await racer.receive() for name, racer in racers.items()}

    causes = {SessionBusy: "in use by another agent", AnswerError: "resumed or cancelled it already"}
    [winner] = [name for name, outcome in outcomes.items() if outcome == "Done."]
    for error in (outcome for name, outcome in outcomes.items() if name != winner):
        assert causes[type(error)] in str(error)
    assert sorted(ledger.lines) == EFFECTS
    assert [entry.by for entry in await journal(connect(target)) if isinstance(entry, Answered)] == [winner]


async def test_a_delegates_question_takes_a_typed_and_edited_answer_in_another_process(target, ledger, spawn):
    [asked] = await spawn(pause, target, ledger).receive()
    async with shop(connect(target), ledger) as agent:
        [question] = agent.interrupts
        assert (question.id, question.tool_name, question.input) == (asked, "refund", {"amount": 40})
        with pytest.raises(AnswerError, match="not of type 'boolean'"):
            await agent.resume({asked: "yes"})
        with pytest.raises(AnswerError, match="amount"):
            await agent.resume({asked: Answer(True, input={"amount": "all"})})
        result = await agent.resume({asked: Answer(True, input={"amount": 25})}, by="Grace")
    assert [line for line in ledger.lines if "refund" in line] == ["refund 25"]
    assert [(made.slot, made.by) for made in result.decisions if made.by] == [("answer", "Grace"), ("input", "Grace")]


@guard(tools="refund")
def countersign(event: BeforeToolCallEvent) -> None:
    event.interrupt("countersign", answer_type=str, expires_in=3600)


async def pause_for_two(parent, target, ledger):
    return await pause(parent, target, ledger, hooks=[approve, countersign])


@pytest.mark.parametrize(("delay", "refunded"), [(60, True), (7200, False)])
async def test_a_partial_answer_is_kept_and_the_rest_can_expire(target, ledger, spawn, delay, refunded):
    first, second = await spawn(pause_for_two, target, ledger).receive()
    async with shop(connect(target), ledger, hooks=[approve, countersign]) as agent:
        assert [question.id for question in (await agent.resume({first: True})).interrupts] == [second]
    set_now(time.time() + delay)
    async with shop(connect(target), ledger, hooks=[approve, countersign]) as agent:
        result = await agent.resume({second: "signed"})
    assert ("refund 40" in ledger.lines) is refunded
    assert any(made.code == "interrupt_expired" for made in result.decisions) is not refunded


async def test_a_process_that_lacks_the_guard_cannot_resume(target, ledger, spawn):
    [asked] = await spawn(pause, target, ledger).receive()
    before = await journal(store := connect(target))
    async with shop(store, ledger, hooks=()) as agent:
        with pytest.raises(SessionError, match="lacks: approve"):
            await agent.resume({asked: False})
    assert await journal(store) == before


async def test_cancel_voids_another_process_s_pause(target, ledger, spawn):
    [asked] = await spawn(pause, target, ledger).receive()
    async with shop(store := connect(target), ledger) as agent:
        await agent.cancel()
        with pytest.raises(AnswerError, match="nothing to resume"):
            await agent.resume({asked: True})
    check_history((await read_session(store, "s")).messages)
    assert "refund 40" not in ledger.lines
    assert [found async for found in pending_interrupts(store)] == []


async def hang_in_a_tool(parent, target):
    @tool
    async def hang() -> None:
        parent.send("running")
        await anyio.sleep_forever()

    async with Agent(model(call("hang")), tools=[hang], store=connect(target), session="s") as agent:
        await agent.invoke("Go.")


async def test_cancel_reaches_a_run_in_another_process(target, ledger, spawn):
    child, reason = spawn(hang_in_a_tool, target), Reason("enough", "That is enough.")
    assert await child.receive() == "running"
    async with till(connect(target), ledger) as agent:
        assert await agent.cancel(reason) is True
        check_history(agent.messages)
    error = await child.receive()
    assert (type(error), error.reason) == (InvocationCancelled, reason)


async def test_sessions_are_listed_read_and_deleted_without_an_agent(target, ledger, spawn):
    asked = {session: await spawn(pause, target, ledger, session).receive() for session in ("b", "a")}
    async with till(store := connect(target), ledger, "c") as agent:
        result = await agent.invoke("Tea.")
    reader = connect(target, read_only=True)
    listed = [(info.id, info.phase) async for info in list_sessions(reader)]
    assert listed == [("a", "paused"), ("b", "paused"), ("c", "idle")]
    assert {session: [question.id] async for session, question in pending_interrupts(reader)} == asked
    saved = await read_session(reader, "c")
    assert (saved.messages, saved.state, saved.result) == (agent.messages, {"charged": ["tea"]}, result)
    assert await store.delete("a")
    assert [session async for session, _ in pending_interrupts(reader)] == ["b"]
    with pytest.raises(SessionError, match="no session 'a'"):
        await read_session(reader, "a")


async def block_before_the_tool(parent, target, ledger, lease_time):
    @guard
    def block(event: BeforeToolCallEvent) -> None:
        parent.send("blocked")
        parent.recv()  # The whole event loop stands still.

    async with till(connect(target, lease_time=lease_time), ledger, hooks=[block]) as agent:
        return (await agent.invoke("Tea.")).text


async def test_a_live_owner_keeps_its_lease_even_with_a_blocked_event_loop(target, ledger, spawn):
    child = spawn(block_before_the_tool, target, ledger, 2)
    assert await child.receive() == "blocked"
    async with till(connect(target, lease_time=0.01), ledger) as rival:  # The owner's lease time counts, not this.
        for _ in range(5):
            await anyio.sleep(0.5)
            with pytest.raises(SessionBusy):
                await rival.resume(retired=["block"])
    child.send("go on")
    assert (await child.receive(), ledger.lines) == ("Done.", ["charge tea"])


async def freeze(child, store):
    """Stop it until its lease has lapsed. If it was inside SQLite's lock just then, thaw it and try again."""
    while True:
        child.signal(signal.SIGSTOP)
        with suppress(StoreError):
            await until_free(store)
            async with store.lease("probe", print):
                return
        child.signal(signal.SIGCONT)
        await anyio.sleep(0.01)


async def test_an_owner_that_was_frozen_past_its_lease_can_neither_write_nor_start_a_tool(target, ledger, spawn):
    child = spawn(block_before_the_tool, target, ledger, 0.2)
    assert await child.receive() == "blocked"
    await freeze(child, connect(target, timeout=1))
    async with till(store := connect(target), ledger) as heir:
        assert (await heir.resume(retired=["block"])).text == "Done."
    before = await journal(store)
    child.signal(signal.SIGCONT)
    child.send("go on")
    assert type(await child.receive()) is LeaseLost
    assert (await journal(store), ledger.lines) == (before, ["charge tea"])


async def hold_a_lease(parent, target):
    send, receive = anyio.create_memory_object_stream(1)
    async with connect(target, lease_time=0.2).lease("s", send.send_nowait) as lease:
        await lease.append(0, [Prompted("i", 1.0, Message.user("Hello."))], "running")
        parent.send("holding")
        parent.send((await receive.receive()).code)
        await lease.append(1, [Prompted("i", 2.0, Message.user("Stale."))], "idle")


async def test_a_thawed_owner_is_told_and_leaves_its_heir_s_lease_alone(target, spawn):
    child = spawn(hold_a_lease, target)
    assert await child.receive() == "holding"
    await freeze(child, connect(target, timeout=1))
    async with (store := connect(target)).lease("s", print):
        child.signal(signal.SIGCONT)
        assert await child.receive() == "lease_lost"
        assert type(await child.receive()) is LeaseLost  # Though the number of entries is as it expects.
        assert [(info.leased, info.entries) for info in await store.sessions()] == [(True, 1)]


async def test_one_thread_renews_a_store_s_leases_and_ends_with_the_last(path):
    await until_no_heartbeats()
    async with (store := connect(path)).lease("a", print), store.lease("b", print):
        assert len(heartbeats()) == 1
    await until_no_heartbeats()


async def invoke_on_cue(parent, target, ledger, session):
    agent = till(connect(target), ledger, session)
    parent.send("ready")
    parent.recv()
    async with agent:
        return (await agent.invoke("Tea.")).text


async def test_processes_that_start_at_once_set_up_one_store(target, ledger, spawn):
    children = [spawn(invoke_on_cue, target, ledger, session) for session in "abcdef"]
    assert [await child.receive() for child in children] == ["ready"] * 6
    for child in children:
        child.send("go")
    assert [await child.receive() for child in children] == ["Done."] * 6
    assert [info.id async for info in list_sessions(connect(target))] == list("abcdef")
