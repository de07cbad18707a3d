"""The two kinds of cancellation, and what keeps them apart."""

import asyncio
import contextvars
import threading

import anyio
import pytest

from hookbus import now
from hookbus.lowlevel import Flag, LoopLocal, cancel_once, current_task, native_scope, protected, run_in_thread

from ..loops import LOOPS, run

on_asyncio = pytest.mark.loops("asyncio")


@on_asyncio
async def test_no_number_of_task_cancels_cuts_a_shield_inside_protected(autojump_clock):
    log = []

    async def work():
        with anyio.CancelScope(shield=True):
            await anyio.sleep(10)
            log.append("committed")
        await anyio.sleep(10)
        log.append("went on")

    task = asyncio.create_task(protected(work))
    for _ in range(3):
        await asyncio.sleep(1)
        task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and log == ["committed"]


@on_asyncio
async def test_a_timeout_outside_protected_is_raised_though_the_work_ended(autojump_clock):
    async def work():
        with anyio.CancelScope(shield=True):
            await anyio.sleep(10)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await protected(work)


@on_asyncio
async def test_users_code_may_await_its_rollback_and_its_result_is_kept(autojump_clock):
    async def work():
        try:
            await asyncio.gather(asyncio.sleep(100))
        except asyncio.CancelledError:
            await asyncio.sleep(2)
        return "rolled back"

    with anyio.move_on_after(1):
        value = await cancel_once(work)
    assert (value, anyio.current_time()) == ("rolled back", 3)


@on_asyncio
async def test_code_that_swallows_its_cancel_and_goes_on_is_left_behind(autojump_clock):
    async def work():
        try:
            await asyncio.sleep(100)
        except asyncio.CancelledError:
            await asyncio.sleep(100)

    with anyio.move_on_after(1) as scope:
        await cancel_once(work)
    assert scope.cancelled_caught and anyio.current_time() == 6


async def test_a_cancelled_error_from_elsewhere_is_a_failure():
    def work():
        raise asyncio.CancelledError

    with pytest.raises(RuntimeError, match="was cancelled"):
        await run_in_thread(work)


async def test_users_code_counts_as_its_callers_task_and_sets_its_variables():
    variable = contextvars.ContextVar("variable")

    async def work():
        variable.set("set")
        return current_task()

    assert await cancel_once(protected, work) is current_task()
    await cancel_once(work)
    assert variable.get() == "set"


async def test_a_native_scope_ends_its_body_alone_and_the_time_of_day_follows_the_clock(autojump_clock):
    began = now()
    with native_scope() as scope:
        scope.deadline = 3600
        await Flag().wait()
    await anyio.sleep(1)
    assert scope.cancel_called and 3600 < now() - began < 3700


async def test_a_cancel_leaves_a_thread_behind():
    over = threading.Event()
    with anyio.move_on_after(0.01) as scope:
        await run_in_thread(over.wait)
    over.set()
    assert scope.cancelled_caught and await run_in_thread(max, 1, 2) == 2


def test_each_loop_has_its_own_local_value():
    local = LoopLocal(object)

    async def twice():
        return {local.get(), local.get()}

    assert len(set().union(*(run(loop, twice) for loop in (*LOOPS, *LOOPS, "uvloop")))) == 5


@pytest.mark.parametrize("way", [protected, cancel_once])
def test_asyncio_run_ends_though_it_cancels_our_task_before_that_has_begun(way):
    tasks = []

    async def main():
        tasks.append(asyncio.create_task(way(asyncio.Event().wait)))

    thread = threading.Thread(target=asyncio.run, args=[main()], daemon=True)
    thread.start()
    thread.join(3)
    assert not thread.is_alive() and tasks[0].cancelled()


@on_asyncio
async def test_a_caller_that_is_cancelled_at_every_step_still_ends():
    task = asyncio.create_task(protected(asyncio.Event().wait))
    for _ in range(100):
        await asyncio.sleep(0)
        task.cancel()
    assert task.cancelled()
