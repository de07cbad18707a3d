"""A hop to a thread. No limiter is shared, since calls that hang would then hold up all others."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

import trio

from .cancellation import as_failure
from .core import Flag, checkpoint_if_cancelled, on_trio, threadsafe_caller

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


async def run_in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call a function in a thread of its own, under a copy of the caller's context variables.

    A cancellation leaves the thread behind. To wait for it whatever happens, shield this call inside `protected`.
    """

    def call() -> tuple[T]:
        return (function(*arguments),)  # In a tuple, since trio refuses a bare coroutine from a thread.

    try:
        if on_trio():
            returned = await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))
        else:
            returned = await _from_asyncio(call)
    except BaseException as error:
        failure = as_failure(error)  # The function may have run an asyncio loop of its own.
        raise failure from failure.__cause__
    return returned[0]


async def _from_asyncio(call: Callable[[], T]) -> T:
    """Trio's cache of threads needs no trio run. Unlike an executor's, its threads do not hold up the exit."""
    await checkpoint_if_cancelled()
    done, call_soon = Flag(), threadsafe_caller()
    outcomes: list[Any] = []

    def deliver(outcome: object) -> None:
        outcomes.append(outcome)
        call_soon(done.set)

    trio.lowlevel.start_thread_soon(functools.partial(contextvars.copy_context().run, call), deliver)
    await done.wait()
    value: T = outcomes.pop().unwrap()
    return value
