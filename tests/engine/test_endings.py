"""An ending takes effect at once, the first one wins, and a crash lifts none that was saved."""

import itertools

import anyio
import pytest

from actors import Agent, SessionError, tool
from actors.stores import MemoryStore, pending_interrupts, read_session
from actors.testing import call
from hookbus import (
    Actor,
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Message,
    guard,
    hook,
    observer,
)

from ..support import (
    FailingStore,
    answering,
    approval,
    cancelled,
    chain,
    crash_copy,
    interrupted,
    playing,
    run,
    setting,
)


async def alarm(event):
    await anyio.sleep(2.5)
    event.stop("Fraud.")
    await anyio.sleep(10)


class Watchman(Actor):
    @guard(tools="audit")
    async def watch(self, event: BeforeToolCallEvent):
        await alarm(event)


@pytest.mark.parametrize("rule", [lambda: guard(alarm, on=BeforeToolCallEvent, tools="audit"), Watchman])
async def test_no_other_branch_begins_anything_while_a_stop_settles(shop, autojump_clock, rule):
    clerk = Agent(
        model := playing(*[call("look", item=str(n), seconds=1) for n in range(9)]), tools=[shop], name="clerk"
    )
    tools = [clerk.as_tool(parallel=True), tool(lambda: None, name="audit", parallel=True)]
    root = Agent(playing([call("clerk", prompt="Go."), call("audit")]), tools=tools, hooks=[rule()])
    error = await cancelled(run(root))
    assert (shop.ran, len(model.requests), error.reason.message) == (["0", "1", "2"], 3, "Fraud.")


async def test_the_first_cause_wins(shop, autojump_clock):
    async with chain(0, call("refund", amount=5), tools=[shop], hooks=[guard(alarm, on=BeforeToolCallEvent)]) as agent:

        async def press():
            await anyio.sleep(5)
            await agent.cancel("Too late.")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(press)
            assert (await cancelled(agent.invoke("Go."))).reason.message == "Fraud."


async def test_cancel_finds_a_run_that_is_still_starting(shop, autojump_clock):
    class Slow(Actor):
        async def on_spawn(self, bus):
            await anyio.sleep(5)

        @observer
        def note(self, event: BeforeToolCallEvent):
            pass

    async with chain(0, call("refund", amount=5), tools=[shop]) as agent, anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: cancelled(agent.invoke("Go.", hooks=[Slow()])))
        await anyio.sleep(1)
        assert await agent.cancel()
    assert shop.ran == []


async def test_a_crash_does_not_lift_a_saved_refusal(shop, autojump_clock):
    store = MemoryStore()

    @hook(tools="look")
    async def linger(event: AfterToolCallEvent):
        if event.status == "cancelled":
            await anyio.sleep(3)
            await crash_copy(store)

    def agent(session, *hooks):
        calls = [call("look", item="hat"), call("look", item="coat", seconds=1)]
        return chain(0, calls, tools=[shop], hooks=hooks, store=store, session=session)

    def no_hats(event):
        event.cancel = event.input["item"] == "hat" and "No hats."

    await run(agent("s", guard(no_hats, on=BeforeToolCallEvent, name="rule"), linger))
    async with agent("crashed") as later:
        result = await later.resume(retired=["rule", linger.__qualname__, "linger"])
    assert shop.ran == ["coat"]
    assert result.tool_calls[0].result.text == "No hats."


@pytest.mark.parametrize("appends", range(5))
async def test_a_crash_inside_cancel_leaves_a_pause_that_works_or_a_run_that_ends(shop, appends):
    def agent():
        calls = [call("look", item=item) for item in "abc"]
        return chain(0, calls, tools=[shop], hooks=[approval(tools="look")], store=store, session="s")

    store, count = FailingStore(lambda entries: False, OSError()), itertools.count()
    await run(agent())
    store.fails = lambda entries: next(count) >= appends
    with pytest.raises(OSError):
        async with agent() as doomed:
            await doomed.cancel()
    store.fails = lambda entries: False

    waiting = [question async for _, question in pending_interrupts(store)]
    assert (await read_session(store, "s")).phase == ("running" if appends else "paused")
    async with agent() as later:
        await (later.resume(answering(later)) if waiting else cancelled(later.resume()))
    assert len(shop.ran) == len(waiting) == (0 if appends else 3)


async def test_a_resume_that_lacks_a_required_observer_is_refused(shop, store):
    def agent(*hooks):
        return chain(0, call("refund", amount=5), tools=[shop], hooks=[approval(), *hooks], store=store, session="s")

    audit = observer(lambda event: None, on=AfterToolCallEvent, name="audit", required=True)
    metrics = observer(lambda event: None, on=AfterInvocationEvent, name="metrics")
    paused = await run(agent(audit, metrics))
    async with agent() as later:
        with pytest.raises(SessionError, match="lacks: audit\\."):
            await later.resume(answering(paused))


@pytest.mark.parametrize("mark", [hook, guard])
async def test_observers_see_no_request_that_a_hook_failed_to_clean(log, mark):
    def broken(event):
        raise LookupError

    await cancelled(run(Agent(playing(), hooks=[mark(broken, on=BeforeModelCallEvent), log])))
    (request,) = log.of(BeforeModelCallEvent)
    assert list(request.messages) == ([] if mark is hook else [Message.user("Go.")])


async def test_observers_see_no_supplied_result_that_a_guard_refused(shop, log):
    hooks = [setting(BeforeToolCallEvent, "result", "cached"), setting(BeforeToolCallEvent, "cancel", True, mark=guard)]
    await run(chain(0, call("refund", amount=5), tools=[shop], hooks=[*hooks, log]))
    assert log.of(BeforeToolCallEvent)[0].result is None


async def test_a_question_about_the_result_of_a_call_that_was_cut_off_withholds_it(shop):
    review = guard(lambda event: event.interrupt("show") and None, on=AfterToolCallEvent, name="review")
    async with chain(0, call("hang"), tools=[shop], hooks=[review]) as agent:
        error = await interrupted(agent, shop.busy)
    assert agent.interrupts == ()
    assert error.result.tool_calls[0].result.text == "The run was cancelled. The call was cut off part-way."


async def test_the_callers_own_deadline_passes_through_parallel_calls(shop, autojump_clock):
    async with chain(0, [call("look", item="hat", seconds=9)] * 2, tools=[shop]) as agent:
        with anyio.move_on_after(1) as deadline:
            await agent.invoke("Go.")
    assert deadline.cancelled_caught
    assert ["cut off" in result.text for result in agent.messages[-1].results] == [True, True]


async def test_a_failure_is_reported_with_its_source(shop, log):
    await run(chain(0, call("fail"), tools=[shop], hooks=[log]))
    assert [(e.source, e.code, e.retryable) for e in log.of(ErrorEvent)] == [("fail", "tool_error", False)]
