"""Before Python 3.13, an `asyncio.TaskGroup` that fails leaves its task's count of cancellations raised."""

import asyncio
from contextlib import suppress

import pytest

from actors import Agent, tool
from hookbus import Actor, BeforeToolCallEvent, ErrorEvent, Event, guard, hook, observer, open_bus, receive

from .test_asyncio import calling, echo, hangs, is_cancelled, raises

pytestmark = pytest.mark.loops("asyncio", "uvloop")


class Ping(Event):
    number: int = 0


async def fail_a_group():
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(raises(None))


async def hangs_afterwards(event):
    await fail_a_group()
    await hangs(event)


async def test_a_guards_timeout_still_refuses_only_its_call():
    hooks = [guard(hangs_afterwards, on=BeforeToolCallEvent, timeout=0.05)]
    async with Agent(calling(), tools=[echo], hooks=hooks) as agent:
        result = await agent.invoke("Go.")
    assert (result.tool_calls[0].status, result.decisions[0].code) == ("cancelled", "hook_timeout")


async def test_a_hooks_timeout_does_not_cancel_its_publisher():
    async with open_bus() as bus:
        bus.subscribe(hook(hangs_afterwards, on=Ping, timeout=0.05))
        assert (await bus.publish(Ping())).cancel.code == "hook_timeout"


async def test_a_tool_still_times_out():
    @tool(name="echo", timeout=0.05)
    async def slow() -> str:
        await hangs_afterwards(None)

    @tool(name="echo", timeout=0.05)
    async def plain() -> str:
        await hangs(None)

    results = []
    for each in (slow, plain):
        async with Agent(calling(), tools=[each]) as agent:
            (made,) = (await agent.invoke("Go.")).tool_calls
            results.append((made.status, made.result.text))
    assert results[0] == results[1]


@pytest.mark.parametrize(("handler", "code"), [(hangs, "hook_timeout"), (is_cancelled, "hook_error")])
async def test_an_observer_outlives_a_later_failure(handler, code):
    heard, codes = asyncio.Event(), []

    @observer(timeout=0.2)
    async def watch(event: Ping):
        if event.number == 0:
            await fail_a_group()
        elif event.number == 1:
            await handler(event)
        else:
            heard.set()

    async with open_bus() as bus, asyncio.timeout(10):
        bus.subscribe(watch)
        bus.subscribe(observer(lambda event: codes.append(event.code), on=ErrorEvent))
        for number in range(3):
            await bus.publish(Ping(number=number))
        await heard.wait()
    assert codes == [code]


async def test_an_actor_outlives_a_later_failure():
    class Worker(Actor):
        @receive
        async def work(self, number: int) -> int:
            await (is_cancelled(None) if number == 1 else fail_a_group())
            return number

    async with open_bus() as bus, asyncio.timeout(10):
        worker = await bus.spawn(Worker())
        replies = await asyncio.gather(*[bus.ask(worker, number) for number in range(3)], return_exceptions=True)
    assert (replies[0], type(replies[1]), replies[2]) == (0, RuntimeError, 2)


@pytest.mark.parametrize("cleans_up_slowly", [False, True])
async def test_the_publishers_own_cancellation_outranks_a_hooks_timeout(cleans_up_slowly):
    started = asyncio.Event()

    @hook(timeout=0.05)
    async def slow(event: Ping):
        await fail_a_group()
        started.set()
        try:
            await hangs(event)
        finally:
            if cleans_up_slowly:
                await hangs(event)

    async with open_bus() as bus:
        bus.subscribe(slow)
        publisher = asyncio.ensure_future(bus.publish(Ping()))
        await started.wait()
        publisher.cancel()
        await asyncio.wait([publisher])
    assert publisher.cancelled()
