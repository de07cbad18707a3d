import asyncio
import threading

import anyio
import pytest

from actors import Agent, AnswerError, tool
from actors.policies import Approval, ToolCallLimit
from actors.stores import MemoryStore, fork
from actors.testing import call

from .support import answering, calls, codes, once, run, statuses


async def test_only_calls_that_meet_the_condition_wait(work, ran):
    approval = Approval("wo*", when=lambda event: event.input["n"] > 0)
    async with Agent(once(*calls(3)), tools=[work], hooks=[approval]) as agent:
        result = await agent.invoke("go")
        assert (ran, [(q.name, q.input) for q in result.interrupts]) == ([0], [("approval", {"n": 1})])
        with pytest.raises(AnswerError, match="boolean"):
            await agent.resume(answering(result, "no"))
        result = await agent.resume(answering(result, False))
        result = await agent.resume(answering(result, True))
    assert (ran, codes(result)) == ([0, 2], ["approval_denied"])


async def test_a_late_answer_does_not_count(autojump_clock, work, ran):
    async with Agent(once(call("work")), tools=[work], hooks=[Approval(expires_in=60)]) as agent:
        result = await agent.invoke("go")
        await anyio.sleep(61)
        result = await agent.resume(answering(result))
    assert (ran, codes(result)) == ([], ["interrupt_expired"])


async def test_two_approvals_each_need_their_own_answer(work, ran):
    hooks = [Approval(when=lambda e: e.input["n"] > 1), Approval(when=lambda e: e.input["n"] < 9)]
    async with Agent(once(call("work", n=5)), tools=[work], hooks=hooks) as agent:
        first, second = (await agent.invoke("go")).interrupts
        assert (await agent.resume({first.id: True})).interrupts == (second,)
        assert ran == []
        await agent.resume({second.id: True})
    assert ran == [5]


def even(event):
    return event.input["n"] % 2 == 0


async def even_async(event):
    await anyio.sleep(0)
    return even(event)


@pytest.mark.parametrize("handler", [even, even_async, lambda event: even_async(event)])
async def test_a_handler_answers_in_place(work, ran, handler):
    result = await run(once(*calls(3)), [work], [Approval(handler=handler)])
    assert (ran, codes(result), result.stop_reason) == ([0, 2], ["approval_denied"], "end_turn")


async def test_a_handler_is_asked_once_and_not_about_what_is_refused_anyway(work, ran):
    asked = []

    async def handler(event):
        asked.append(event.input["n"])
        return True if event.input["n"] else None

    hooks = [Approval(handler=handler), Approval(), ToolCallLimit(2)]
    async with Agent(once(*calls(4)), tools=[work], hooks=hooks) as agent:
        result, questions = await agent.invoke("go"), []
        while result.interrupts:
            questions.append(len(result.interrupts))
            result = await agent.resume(answering(result))
    assert (asked, ran, questions) == ([0, 1], [0, 1], [2, 1])


@pytest.mark.parametrize(("expires_in", "expected"), [(None, []), (600, ["interrupt_expired"])])
async def test_a_handler_has_as_long_as_the_expiry_gives_it(autojump_clock, work, ran, expires_in, expected):
    async def slow(event):
        await anyio.sleep(3600)
        return True

    result = await run(once(call("work")), [work], [Approval(handler=slow, expires_in=expires_in)])
    assert (codes(result), ran) == (expected, [] if expected else [0])


@pytest.mark.parametrize("options", [{"handler": lambda e: "no"}, {"when": lambda e: e.input["missing"]}])
async def test_a_broken_callback_refuses(work, ran, options):
    assert codes(await run(once(call("work")), [work], [Approval(**options)])) == ["hook_error"]
    assert ran == []


async def test_always_is_remembered_for_one_tool_in_one_session(work, ran):
    store = MemoryStore()

    def desk(session, *batch):
        return Agent(once(*batch), tools=[work, other], hooks=[Approval(remember=True)], store=store, session=session)

    async with desk("s", *calls(2)) as agent:
        result = await agent.resume(answering(await agent.invoke("go"), "always"))
        assert (ran, result.interrupts) == ([0, 1], ())
    await fork(store, "s", "copy")
    async with desk("s", call("work", n=2), call("other")) as agent:
        assert [question.tool_name for question in (await agent.invoke("go")).interrupts] == ["other"]
    async with desk("copy", call("work", n=3)) as agent:
        assert (await agent.invoke("go")).interrupts
    assert ran == [0, 1, 2]


@tool(parallel=True)
async def other() -> str:
    """Do something else."""
    return "ok"


async def test_calls_that_were_asked_about_together_each_get_their_own_answer():
    async with Agent(once(*[call("other") for _ in range(3)]), tools=[other], hooks=[Approval(remember=True)]) as agent:
        ids = [question.id for question in (await agent.invoke("go")).interrupts]
        result = await agent.resume(dict(zip(ids, ["always", "always", False], strict=True)))
    assert (statuses(result), codes(result)) == (["ok", "ok", "cancelled"], ["approval_denied"])


@pytest.mark.parametrize(("remember", "asks", "done"), [(True, 1, [0, 1]), (False, 2, [])])
async def test_a_handler_may_say_always_only_where_it_is_remembered(work, ran, remember, asks, done):
    asked = []
    await run(once(*calls(2)), [work], [Approval(handler=lambda e: asked.append(e) or "always", remember=remember)])
    assert (len(asked), ran) == (asks, done)


async def test_handlers_that_hang_in_threads_hold_up_no_other(work, ran):
    release, hanging = threading.Event(), []

    def hang(event):
        hanging.append(event)
        return not release.wait(30)

    async with anyio.create_task_group() as group:
        for _ in range(60):
            group.start_soon(run, once(call("work")), [work], [Approval(handler=hang)])
        try:
            with anyio.fail_after(20):
                while len(hanging) < 60:
                    await anyio.sleep(0.01)
                await run(once(call("work", n=2)), [work], [Approval(handler=even)])
        finally:
            release.set()
    assert ran == [2]


async def awaits_a_cancelled_task(event):
    task = asyncio.ensure_future(asyncio.sleep(60))
    task.cancel()
    await task


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("handler", [awaits_a_cancelled_task, lambda e: asyncio.run(awaits_a_cancelled_task(e))])
async def test_a_cancelled_error_from_a_handler_refuses_its_call_and_the_run_goes_on(work, ran, handler):
    result = await run(once(call("work")), [work], [Approval(handler=handler)])
    assert (ran, codes(result), result.text) == ([], ["hook_error"], "done")
