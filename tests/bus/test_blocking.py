"""Subscribers that block, start tasks or are cancelled, on either loop."""

import asyncio
import threading

import anyio
import pytest

from actors import Agent
from actors.policies import Approval
from actors.testing import call
from hookbus import (
    Actor,
    AfterToolCallEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    around,
    guard,
    hook,
    observer,
)

from ..support import Shop, any_depth, chain, playing, run
from .shop import Order

REFUND = call("refund", amount=5)

IN_A_THREAD = {
    "guard": lambda work: guard(work, on=BeforeToolCallEvent, blocking=True),
    "hook": lambda work: hook(work, on=BeforeToolCallEvent, blocking=True),
    "required observer": lambda work: observer(work, on=BeforeToolCallEvent, blocking=True, required=True),
    "approval handler": lambda work: Approval(handler=lambda event: work(event) or True),
}
in_a_thread = pytest.mark.parametrize("subscriber", IN_A_THREAD.values(), ids=IN_A_THREAD)


@in_a_thread
async def test_sixty_that_hang_starve_nobody(subscriber, shop):
    def hang(event):
        hanging.append(event)
        release.wait()

    hanging, release = [], threading.Event()
    async with anyio.create_task_group() as tasks:
        try:
            for _ in range(60):
                tasks.start_soon(run, chain(0, REFUND, tools=[Shop()], hooks=[subscriber(hang)]))
            with anyio.fail_after(20):
                while len(hanging) < 60:
                    await anyio.sleep(0.01)
                await run(chain(0, REFUND, tools=[shop], hooks=[subscriber(lambda event: None)]))
        finally:
            release.set()
    assert shop.ran == [5]


@any_depth
@in_a_thread
async def test_a_cancellation_in_its_own_loop_refuses_that_call_and_the_run_goes_on(subscriber, depth, shop):
    async def look_up():
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    result = await run(chain(depth, REFUND, tools=[shop], hooks=[subscriber(lambda event: asyncio.run(look_up()))]))
    assert (result.text, shop.ran) == ("done", [])
    assert "hook_error" in [decision.code for decision in result.decisions]


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("timeout", [60, None])
async def test_awaiting_a_cancelled_task_fails_that_hook_alone(timeout, bus):
    async def look_up(event: Order):
        task = asyncio.create_task(asyncio.sleep(1))
        task.cancel()
        await task

    bus.subscribe(look_up, timeout=timeout)
    assert (await bus.publish(Order())).cancel.code == "hook_error"


@pytest.mark.parametrize("form", ["sync", "async", "method of an actor"])
async def test_a_guard_covers_a_call_that_a_task_of_its_own_makes_after_it_has_returned(form, shop):
    async def later():
        await returned.wait()
        await helper.invoke("Refund it.")
        done.set()

    def judge(event: BeforeToolCallEvent):
        if event.tool_name == "refund":
            event.cancel = "No refunds."
        else:
            tasks.start_soon(later)

    async def judge_async(event: BeforeToolCallEvent):
        await anyio.sleep(0)
        judge(event)

    class Judge(Actor):
        @guard
        async def check(self, event: BeforeToolCallEvent):
            await judge_async(event)

    @guard(priority=-1, tools="look")
    async def slow(event: BeforeToolCallEvent):
        returned.set()
        await done.wait()

    returned, done, helper = anyio.Event(), anyio.Event(), Agent(playing(REFUND), tools=[shop], name="helper")
    rule = {"sync": guard(judge), "async": guard(judge_async), "method of an actor": Judge()}[form]
    async with anyio.create_task_group() as tasks:
        await run(chain(0, call("look", item="tea"), tools=[shop], hooks=[rule, slow]))
    assert shop.ran == ["tea"]


@pytest.mark.loops("asyncio")
@pytest.mark.parametrize("cause", ["timeout", "agent.cancel", "Task.cancel"])
@pytest.mark.parametrize("kind", ["hook", "guard", "required observer", "around", "closing"])
async def test_on_asyncio_a_subscriber_gets_one_cancellation_and_may_await_its_clean_up(
    kind, cause, shop, autojump_clock
):
    async def work(event):
        try:
            began.set()
            await asyncio.sleep(1000)
        except asyncio.CancelledError:
            await asyncio.sleep(1)
            log.append("rolled back")
            raise

    async def surround(event):
        await work(event)
        yield

    log, began = [], asyncio.Event()
    subscriber = {
        "hook": hook(work, on=BeforeModelCallEvent),
        "guard": guard(work, on=BeforeToolCallEvent),
        "required observer": observer(work, on=BeforeToolCallEvent, required=True),
        "around": around(surround, on=BeforeToolCallEvent),
        "closing": hook(work, on=AfterToolCallEvent),
    }[kind]
    async with chain(0, REFUND, tools=[shop], hooks=[subscriber]) as agent:
        running = asyncio.create_task(agent.invoke("Go."))
        await began.wait()
        if cause == "agent.cancel":
            await agent.cancel()
        elif cause == "Task.cancel":
            running.cancel()
        await asyncio.gather(running, return_exceptions=True)
    assert log == ["rolled back"]
    assert shop.ran == [5] * (kind == "closing")
