"""From a loop to a thread, and from any thread to a loop. Both ways carry the context variables along."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar, TypeVarTuple, final

import trio

from .cancellation import CancelScope, as_failure, native_scope, outlast
from .core import Flag, LoopLocal, checkpoint_if_cancelled, on_trio, spawn, threadsafe_caller

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


async def run_in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Call a function in a thread of its own, under a copy of the caller's context variables.

    No limiter is shared, since calls that hang would then hold up all others.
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


@final
class Loop:
    """The running event loop, as other threads can reach it.

    Attributes:
        call_soon: Has the loop call a function, and returns False if the loop has ended.
        thread: The identifier of the thread that it runs in.
    """

    def __init__(self) -> None:
        self.call_soon = threadsafe_caller()
        self.thread = threading.get_ident()
        self._process = os.getpid()
        self._asyncio_loop = None if on_trio() else asyncio.get_running_loop()

    def is_running(self) -> bool:
        """Whether it will still do what it is given."""
        if self._process != os.getpid():
            return False
        if self._asyncio_loop:
            return self._asyncio_loop.is_running()
        return self.call_soon(lambda: None)

    def is_elsewhere(self) -> bool:
        """Whether it runs in another thread than the caller."""
        return self.thread != threading.get_ident()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """From another loop, await work on this one. A cancellation is passed on, and waits for the work to end."""
        done, call_back = Flag(), threadsafe_caller()
        job = Job(self, work).start()
        job.outcome.add_done_callback(lambda _: call_back(done.set))
        try:
            await done.wait()
        except BaseException:
            job.cancel()
            await outlast(done)
            raise
        return job.outcome.result()


current_loop = LoopLocal(Loop).get


@final
@dataclass(eq=False, repr=False)
class Job(Generic[T]):
    """Work that any thread may start on a loop, and cancel."""

    _loop: Loop
    _work: Callable[[], Awaitable[T]]
    outcome: Future[T] = field(default_factory=Future)
    _scope: CancelScope | None = None

    def start(self) -> Self:
        """It is a step of its own, so that whoever catches a Ctrl-C in the middle of it has the job to cancel."""
        if not self._loop.call_soon(functools.partial(self._spawn, contextvars.copy_context())):
            raise RuntimeError("The event loop that this was started on has ended. Start it again on one that runs.")
        return self

    def _spawn(self, context: contextvars.Context) -> None:
        self._scope = native_scope()
        spawn(functools.partial(self._run, self._scope), context=context)

    async def _run(self, scope: CancelScope) -> None:
        try:
            with scope:
                self.outcome.set_result(await self._work())
        except BaseException as error:
            self.outcome.set_exception(error)
        if not self.outcome.done():
            self._end_as_cancelled()

    def _end_as_cancelled(self) -> None:
        self.outcome.cancel()
        self.outcome.set_running_or_notify_cancel()

    def cancel(self) -> bool:
        """Cancel the work, whose `outcome` is done once it has ended. Return False if the loop has ended."""
        return self._loop.call_soon(lambda: self._scope.cancel() if self._scope else self._end_as_cancelled())
