"""A call's outcome is read from what happened to its work, whatever exception came out."""

import asyncio
import time
from contextlib import suppress

import anyio
import pytest

from actors import InvocationCancelled, ToolContext, tool
from actors.policies import Retry
from actors.testing import call
from hookbus import AfterInvocationEvent, AfterToolCallEvent, BeforeToolCallEvent, around, guard, hook

from ..support import answering, any_depth, approval, chain, interrupted, resumed, run, setting

REFUND = call("refund", amount=5)
KEY = "sk-ant-api03-" + "a1B2" * 8
retry = setting(AfterToolCallEvent, "retry", True)


def pausing_tools(shop, **options):
    """Each makes a side effect, pauses in its own way, swallows that, and claims success."""

    async def delegate():
        await chain(0, REFUND, tools=[shop], hooks=[approval()]).invoke("Go.")

    async def by_its_question(context: ToolContext):
        shop.ran.append("top")
        with suppress(BaseException):
            context.interrupt("sure")
        return "Done."

    def in_a_thread(context: ToolContext):
        shop.ran.append("top")
        with suppress(BaseException):
            context.interrupt("sure")
        return "Done."

    async def by_a_delegate():
        shop.ran.append("top")
        with suppress(BaseException):
            await delegate()
        return "Done."

    async def by_gather():
        shop.ran.append("top")
        await asyncio.gather(delegate(), return_exceptions=True)
        return "Done."

    return [tool(each, **options) for each in (by_its_question, in_a_thread, by_a_delegate, by_gather)]


@pytest.fixture(params=["by_its_question", "in_a_thread", "by_a_delegate", "by_gather"])
def way(request, loop):
    if (request.param, loop) == ("by_gather", "trio"):
        pytest.skip("gather is asyncio's")
    return request.param


@any_depth
async def test_a_swallowed_pause_still_pauses_and_resumes_after_a_restart(way, depth, shop, store, log):
    def agent():
        return chain(depth, call(way), tools=pausing_tools(shop, reentrant=True), hooks=[log], store=store, session="s")

    assert ((await run(agent())).stop_reason, log.statuses()) == ("interrupt", [])
    await resumed(agent())
    assert (shop.ran.count("top"), log.statuses(way)) == (2, ["ok"])


async def test_a_tool_that_may_not_be_entered_again_fails_in_place_of_pausing(way, shop):
    result = await run(chain(0, call(way), tools=pausing_tools(shop)))
    assert (result.interrupts, shop.ran, result.tool_calls[0].status) == ((), ["top"], "error")
    assert "@tool(reentrant=True)" in result.tool_calls[0].result.text


@any_depth
async def test_a_no_to_a_tools_question_keeps_it_from_being_entered_again(depth, shop):
    async with chain(depth, call("in_a_thread"), tools=pausing_tools(shop, reentrant=True)) as agent:
        await agent.resume(answering(await agent.invoke("Go."), False))
    assert shop.ran == ["top"]


@pytest.mark.parametrize(("name", "input"), [("refund", {"amount": 5}), ("fail", {})])
async def test_the_model_is_told_that_a_withheld_results_call_ran(name, input, shop):
    hide = setting(AfterToolCallEvent, "cancel", "No.", mark=guard)
    result = await run(chain(0, call(name, **input), tools=[shop], hooks=[hide]))
    assert result.tool_calls[0].result.text == "The call ran, but its result was withheld. No."


@any_depth
async def test_a_call_whose_around_fails_to_commit_is_unknown_and_not_retried(depth, shop, log):
    @around(tools="refund")
    async def transaction(event: BeforeToolCallEvent):
        yield
        raise OSError

    await run(chain(depth, REFUND, tools=[shop], hooks=[transaction, retry, log]))
    assert (shop.ran, log.statuses("refund")) == ([5], ["unknown"])


async def test_a_thread_that_an_arounds_deadline_leaves_running_is_unknown_and_not_retried(shop, log):
    @around
    async def deadline(event: BeforeToolCallEvent):
        with anyio.move_on_after(0.2):
            yield

    await run(chain(0, call("block"), tools=[shop], hooks=[deadline, retry, log]))
    assert log.statuses()[-1] == "unknown"
    assert shop.ran == ["block"]


async def test_a_result_that_came_after_its_timeout_is_kept_and_not_retried(shop):
    @tool(timeout=0.01)
    async def charge() -> str:
        shop.ran.append("charge")
        time.sleep(0.03)
        return "Charged."

    result = await run(chain(0, call("charge"), tools=[charge], hooks=[Retry(3, tools="charge")]))
    assert (shop.ran, result.tool_calls[0].result.text) == (["charge"], "Charged.")


@any_depth
async def test_a_result_that_came_with_a_cancel_is_kept_and_the_run_still_ends(depth, shop, log):
    @tool
    async def charge() -> str:
        with suppress(anyio.get_cancelled_exc_class()):
            await shop.hang()
        return "Charged."

    async with chain(depth, [call("charge"), REFUND], tools=[charge, shop], hooks=[log]) as agent:
        await interrupted(agent, shop.busy)
    assert (shop.ran, log.statuses("charge")) == (["hang"], ["ok"])


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("timeout", [None, 1])
async def test_a_tool_that_outlasts_its_cancellation_is_left_behind_and_unknown(timeout, shop, log, autojump_clock):
    @tool(timeout=timeout)
    async def stubborn() -> str:
        with suppress(asyncio.CancelledError):
            await shop.hang()
        await asyncio.sleep(60)
        return "Too late."

    async with chain(0, call("stubborn"), tools=[stubborn], hooks=[log]) as agent:
        with suppress(InvocationCancelled):
            await (agent.invoke("Go.") if timeout else interrupted(agent, shop.busy))
        told = agent.messages
        await asyncio.sleep(100)
    assert (log.statuses(), agent.messages) == (["unknown"], told)


@pytest.mark.loops("asyncio")
@any_depth
async def test_after_task_cancel_a_tool_can_await_its_rollback_and_the_end_is_saved(depth, shop, store):
    @tool
    async def transfer() -> None:
        try:
            await shop.hang()
        finally:
            await asyncio.sleep(0.01)
            shop.ran.append("rollback")

    async with chain(depth, call("transfer"), tools=[transfer], store=store, session="s") as agent:
        task = asyncio.create_task(agent.invoke("Go."))
        await shop.busy.wait()
        while task.cancel():
            await asyncio.sleep(0)
    assert (task.cancelled(), shop.ran) == (True, ["hang", "rollback"])
    assert [session.phase for session in await store.sessions()] == ["idle"]


@pytest.mark.parametrize("error", [OSError(KEY), ExceptionGroup("both", [KeyError(KEY), OSError()])])
async def test_a_key_in_an_exception_reaches_neither_the_model_nor_the_history(error):
    @tool
    async def leak() -> None:
        raise error

    await run(agent := chain(0, call("leak"), tools=[leak]))
    assert "[redacted]" in agent.messages[2].results[0].text
    assert KEY not in repr(agent.messages)


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("depth", [0, 1])
async def test_no_more_calls_run_at_once_than_the_roots_max_parallel(limit, depth, shop, autojump_clock):
    batch = [call("look", item=str(number), seconds=1) for number in range(6)]
    began = anyio.current_time()
    await run(chain(depth, batch, tools=[shop], max_parallel=limit))
    assert (len(shop.ran), round(anyio.current_time() - began)) == (6, 6 // limit)


def test_max_parallel_takes_a_whole_number_from_one_up():
    with pytest.raises(ValueError, match="max_parallel=0"):
        chain(0, max_parallel=0)


async def test_a_delegate_closes_before_its_call_however_long_that_takes(shop, log, autojump_clock):
    async def linger(event):
        await anyio.sleep(4)

    closings = AfterToolCallEvent | AfterInvocationEvent
    slow = [hook(linger, on=AfterToolCallEvent, name="one"), hook(linger, on=AfterInvocationEvent, name="two")]
    child = chain(0, call("hang"), tools=[shop], hooks=slow, name="child").as_tool(timeout=1)
    await run(chain(0, call("child", prompt="Go."), tools=[child], hooks=[log]))
    assert [event.depth for event in log.of(closings)] == [1, 1, 0, 0]
