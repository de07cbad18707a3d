"""`@around` is entered after the guards, right around the tool or the model, and decides nothing."""

import contextvars
from contextlib import suppress

import anyio
import pytest

from actors import Agent, tool
from actors.testing import call
from hookbus import AfterToolCallEvent, BeforeModelCallEvent, BeforeToolCallEvent, ErrorEvent, around, guard

from ..support import answering, any_depth, approval, cancelled, chain, interrupted, playing, run, setting


def noting(notes, name="wrap", on=BeforeToolCallEvent, **options):
    async def wrap(event):
        notes.append(f"{name} in")
        try:
            yield
        except BaseException as error:
            await anyio.sleep(0)  # A rollback has to be able to wait, under a cancellation too.
            notes.append(f"{name} saw {type(error).__name__}")
            raise
        notes.append(f"{name} out")

    return around(wrap, on=on, name=name, **options)


@any_depth
async def test_they_nest_by_priority_and_only_once_the_guards_are_content(shop, depth):
    hooks = [noting(shop.ran, "inner", tools="refund"), noting(shop.ran, "outer", tools="refund", priority=1)]
    async with chain(depth, call("refund", amount=5), tools=[shop], hooks=[*hooks, approval()]) as agent:
        paused = await agent.invoke("Go.")
        assert shop.ran == []
        await agent.resume(answering(paused))
    assert shop.ran == ["outer in", "inner in", 5, "inner out", "outer out"]


@pytest.mark.parametrize(("slot", "value"), [("cancel", True), ("result", "cached")])
async def test_it_is_not_entered_for_a_tool_that_does_not_run(shop, slot, value):
    hooks = [noting(shop.ran), setting(BeforeToolCallEvent, slot, value)]
    await run(chain(0, call("refund", amount=5), tools=[shop], hooks=hooks))
    assert shop.ran == []


async def test_the_tool_runs_in_its_context_sync_or_async():
    current, seen = contextvars.ContextVar("transaction", default=None), []

    @around
    async def transaction(event: BeforeToolCallEvent):
        token = current.set(event.tool_name)
        yield
        current.reset(token)

    async def first():
        seen.append(current.get())

    def second():
        seen.append(current.get())

    await run(Agent(playing([call("first"), call("second")]), tools=[tool(first), tool(second)], hooks=[transaction]))
    assert seen == ["first", "second"]


async def test_a_lock_that_it_holds_keeps_parallel_calls_apart(shop, autojump_clock):
    lock = anyio.Lock()

    @around
    async def one_at_a_time(event: BeforeToolCallEvent):
        async with lock:
            yield

    await run(chain(0, [call("look", item="hat", seconds=10)] * 3, tools=[shop], hooks=[one_at_a_time]))
    assert anyio.current_time() == 30


async def test_it_sees_the_tools_exception_and_cannot_swallow_it(shop, log):
    @around
    async def swallow(event: BeforeToolCallEvent):
        with suppress(LookupError):
            yield

    await run(chain(0, call("fail"), tools=[shop], hooks=[noting(shop.ran, priority=1), swallow, log]))
    assert shop.ran == ["wrap in", "fail", "wrap saw LookupError"]
    assert isinstance(log.of(AfterToolCallEvent)[0].error, LookupError)


async def test_it_sees_a_timeout(autojump_clock):
    async def slow():
        await anyio.sleep(5)

    result = await run(Agent(playing(call("slow")), tools=[tool(slow, timeout=1)], hooks=[noting(notes := [])]))
    assert (notes, result.tool_calls[0].status) == (["wrap in", "wrap saw TimeoutError"], "timeout")


async def test_it_can_roll_back_under_the_stop_button(shop):
    async with chain(0, call("hang"), tools=[shop], hooks=[noting(shop.ran)]) as agent:
        await interrupted(agent, shop.busy)
    assert shop.ran == ["wrap in", "hang", f"wrap saw {anyio.get_cancelled_exc_class().__name__}"]


@pytest.mark.parametrize("trouble", ["raises", "hangs", "does not yield", "writes"])
async def test_trouble_before_the_yield_keeps_the_call_from_running(shop, autojump_clock, trouble):
    @around
    async def broken(event: BeforeToolCallEvent):
        if trouble == "raises":
            raise ConnectionError
        if trouble == "hangs":
            await anyio.sleep_forever()
        if trouble == "writes":
            event.input = {"amount": 5000}
        if trouble != "does not yield":
            yield

    result = await run(chain(0, call("refund", amount=5), tools=[shop], hooks=[broken]))
    assert (shop.ran, result.tool_calls[0].status) == ([], "cancelled")
    assert result.decisions[0].code == ("hook_timeout" if trouble == "hangs" else "hook_error")


async def test_trouble_after_the_yield_is_reported_and_makes_the_call_unknown(shop, log):
    @around
    async def broken(event: BeforeToolCallEvent):
        yield
        raise ConnectionError

    result = await run(chain(0, call("refund", amount=5), tools=[shop], hooks=[broken, log]))
    assert result.tool_calls[0].status == "unknown"
    assert "refunded" not in result.tool_calls[0].result.text
    assert type(log.of(ErrorEvent)[0].error) is ConnectionError


async def test_it_wraps_each_model_call(shop):
    await run(chain(0, call("refund", amount=5), tools=[shop], hooks=[noting(shop.ran, on=BeforeModelCallEvent)]))
    assert shop.ran == ["wrap in", "wrap out", 5, "wrap in", "wrap out"]


async def test_one_that_fails_before_the_model_ends_the_run():
    @around
    async def broken(event: BeforeModelCallEvent):
        raise ConnectionError
        yield

    error = await cancelled(run(Agent(model := playing(), hooks=[broken])))
    assert (model.requests, type(error.__cause__)) == ([], ConnectionError)


def test_what_could_not_wrap_anything_is_refused():
    async def plain(event: BeforeToolCallEvent):
        pass

    async def too_late(event: AfterToolCallEvent):
        yield

    async def unmarked(event: BeforeToolCallEvent):
        yield

    for make in (lambda: around(plain), lambda: around(too_late), lambda: guard(unmarked)):
        with pytest.raises(TypeError, match="around"):
            Agent(playing(), hooks=[make()])
