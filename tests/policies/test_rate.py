import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import pytest

from actors import Agent, InvocationCancelled, tool
from actors.policies import Approval, RateLimit
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, guard, set_now

from .support import answering, calls, codes, once, run, statuses


@pytest.fixture
async def work(ran):
    set_now(1_000_000)

    @tool(parallel=True)
    async def work(n: int = 0) -> None:
        """Note the time."""
        ran.append(anyio.current_time())

    return work


async def test_calls_wait_for_a_place_however_long_that_takes(autojump_clock, work, ran):
    await run(once(*calls(5)), [work], [RateLimit(2, 3600)])
    assert ran == [0, 0, 3600, 3600, 7200]


async def test_or_are_refused_until_there_is_one(autojump_clock, work, ran):
    async with Agent(once(*calls(3)), tools=[work], hooks=[RateLimit(2, 10, wait=False)]) as agent:
        result = await agent.invoke("go")
        assert (codes(result), "Wait 10 s" in result.tool_calls[2].result.text) == (["rate_limit"], True)
        await anyio.sleep(9)
        await agent.invoke("go")
        await anyio.sleep(1)
        await agent.invoke("go")
    assert ran == [0, 0, 10, 10]


@pytest.mark.parametrize("order", [1, -1])
async def test_two_limits_both_hold(autojump_clock, work, ran, order):
    await run(once(*calls(7)), [work], [RateLimit(1, 5), RateLimit(3, 60)][::order])
    assert ran == [0, 5, 10, 60, 65, 70, 120]


async def test_equal_limits_count_a_call_once(autojump_clock, work, ran):
    await run(once(*calls(3)), [work], [RateLimit(2, 10), RateLimit(2, 10)])
    assert ran == [0, 0, 10]


@pytest.mark.parametrize(("shared", "times"), [(False, [0] * 12), (True, [n // 3 * 10 for n in range(12)])])
async def test_agents_share_a_window_if_told_to(autojump_clock, work, ran, shared, times):
    limit = RateLimit(3, 10, shared=shared)
    async with anyio.create_task_group() as group:
        for _ in range(6):
            group.start_soon(run, once(*calls(2)), [work], [limit])
    assert ran == times


@pytest.mark.parametrize("order", [1, -1])
async def test_two_shared_limits_both_hold_in_a_crowd(autojump_clock, work, ran, order):
    limits = [RateLimit(2, 3, shared=True), RateLimit(5, 20, shared=True)][::order]

    async def arrive(delay):
        await anyio.sleep(delay)
        await run(once(*calls(2)), [work], limits)

    async with anyio.create_task_group() as group:
        for n in range(15):
            group.start_soon(arrive, n * n % 47)
    assert len(ran) == 30
    assert all(b - a >= 3 for a, b in zip(ran, ran[2:], strict=False))
    assert all(b - a >= 20 for a, b in zip(ran, ran[5:], strict=False))


@pytest.mark.parametrize("shared", [False, True])
async def test_a_restart_does_not_empty_the_window(autojump_clock, work, ran, shared):
    store = MemoryStore()
    for _ in range(3):
        hooks = [RateLimit(1, 10, shared=shared)]
        async with Agent(once(call("work")), tools=[work], hooks=hooks, store=store, session="s") as agent:
            await agent.invoke("go")
    assert ran == [0, 10, 20]


async def test_a_call_takes_its_place_when_it_is_approved_and_only_once(autojump_clock, work, ran):
    helper = Agent(once(*calls(2)), tools=[work], name="helper").as_tool()
    hooks = [RateLimit(3, 10, wait=False), Approval("work")]
    async with Agent(once(call("helper", prompt="go")), tools=[helper], hooks=hooks) as agent:
        result = await agent.resume(answering(await agent.invoke("go")))
    assert (ran, statuses(result)) == ([0, 0], ["ok"])


async def test_a_call_that_is_refused_or_abandoned_takes_no_place(autojump_clock, work, ran):
    limit = RateLimit(1, 10, shared=True)
    last = guard(lambda event: setattr(event, "cancel", True), on=BeforeToolCallEvent, priority=float("-inf"))
    await run(once(call("work")), [work], [limit, last])
    with anyio.move_on_after(5):
        await run(once(*calls(2)), [work], [limit])
    await run(once(call("work")), [work], [limit])
    assert ran == [0, 10]


async def test_it_can_count_some_tools_or_the_model(autojump_clock, work, ran):
    script = [call("work"), call("work"), call("work"), "done"]
    await run(script, [work], [RateLimit(1, 10, counts="models"), RateLimit(1, 11, tools="w*")])
    assert ran == [0, 11, 22]
    with pytest.raises(InvocationCancelled, match="rate_limit"):
        await run(model := ScriptedModel(script), [work], [RateLimit(2, 10, counts="models", wait=False)])
    assert len(model.requests) == 2


async def test_a_question_that_a_later_rewrite_makes_needless_lets_no_call_past(work, ran):
    def ask_if_large(event: BeforeToolCallEvent):
        if event.input["n"] > 100:
            event.interrupt("large")

    def clamp(event: BeforeToolCallEvent):
        event.input = {"n": 100}

    await run([[call("work", n=500)] * 2, "done"], [work], [ask_if_large, clamp, RateLimit(1, 60, wait=False)])
    assert len(ran) == 1


@pytest.mark.parametrize("options", [{"shared": True}, {"key": lambda event: "ann"}])
async def test_waiting_calls_do_not_begin_at_once_after_the_process_was_held_up(autojump_clock, work, ran, options):
    limit = RateLimit(1, 10, **options)
    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(run, once(call("work")), [work], [limit])
        await anyio.sleep(1)
        autojump_clock.jump(60)
    assert ran == [0, 61, 71, 81]


@pytest.mark.parametrize("options", [{"shared": True}, {"key": lambda event: "ann"}])
def test_one_limit_serves_many_threads_and_both_loops(options):
    limit = RateLimit(25, 3600, counts="models", wait=False, **options)
    model = ScriptedModel(lambda request: "Hello.")

    async def chat():
        for _ in range(10):
            with suppress(InvocationCancelled):
                await run(model, [], [limit])

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda loop: anyio.run(chat, backend=loop), ["asyncio", "trio"] * 3))
    assert len(model.requests) == 25


async def hang(event):
    await anyio.sleep_forever()


WAITS = {
    "tools": lambda: RateLimit(1, 3600),
    "models": lambda: RateLimit(1, 3600, counts="models"),
    "by key": lambda: RateLimit(1, 3600, key=lambda event: "ann"),
    "a handler": lambda: Approval(when=lambda event: event.input["n"], handler=hang),
}


@pytest.mark.parametrize("how", ["steer", "deadline"])
@pytest.mark.parametrize("wait", WAITS)
async def test_a_steer_or_a_deadline_ends_a_wait(autojump_clock, work, ran, wait, how):
    async def first():
        with anyio.move_on_after(10 if how == "deadline" else None):
            await agent.invoke("go")
        ended.append(anyio.current_time() - start)

    ended, start = [], anyio.current_time()
    model = ScriptedModel([calls(1 if wait == "models" else 2), "done"])
    async with Agent(model, tools=[work], hooks=[WAITS[wait]()]) as agent, anyio.create_task_group() as group:
        group.start_soon(first)
        await anyio.sleep(10)
        if how == "steer":
            await agent.invoke("stop", steer=True)
    assert len(ran) == 1 and ended[0] < 20


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("options", [{"shared": True}, {"key": lambda event: "ann"}])
async def test_a_place_does_not_go_stale_while_another_limit_waits(autojump_clock, work, ran, order, options):
    @tool
    async def read() -> None:
        """Use up the wider limit."""

    limits = [RateLimit(1, 3, tools="work", **options), RateLimit(3, 15, **options)][::order]
    await run(once(*[call("read")] * 3), [read, work], limits)
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(run, once(call("work")), [work], limits)
    assert ran == [15, 18, 21]


@pytest.mark.parametrize("seed", range(10))
async def test_limits_that_agents_list_in_different_orders_all_hold(autojump_clock, work, ran, seed):
    rng, sizes = random.Random(seed), [(1, 2), (2, 7), (5, 20)]
    limits = [RateLimit(*size, shared=True) for size in sizes]

    async def arrive(delay, hooks):
        await anyio.sleep(delay)
        await run(once(call("work")), [work], hooks)

    with anyio.fail_after(200):
        async with anyio.create_task_group() as group:
            for _ in range(20):
                group.start_soon(arrive, rng.randrange(30), rng.sample(limits, 3))
    assert len(ran) == 20
    assert all(b - a >= seconds for n, seconds in sizes for a, b in zip(ran, ran[n:], strict=False))
