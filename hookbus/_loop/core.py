"""The clock, tasks, checkpoints and wake-ups, straight on whichever loop is running."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import math
import operator
import time
import types
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, final

import anyio
import trio

T = TypeVar("T")

on_trio = trio.lowlevel.in_trio_run

# Trio raises KeyboardInterrupt between any two lines, unless the function defers it to its next checkpoint.
# `asyncio.run` turns a Ctrl-C into a cancellation, so there these two marks change nothing.
defer_ctrl_c = trio.lowlevel.enable_ki_protection
allow_ctrl_c = trio.lowlevel.disable_ki_protection

# asyncio keeps no strong reference to a task, so this does. The value is the task that the key works on behalf of.
_tasks: dict[asyncio.Task[None], object] = {}
_trio_locals: trio.lowlevel.RunVar[dict[object, Any]] = trio.lowlevel.RunVar("hookbus")


def in_loop() -> bool:
    """Whether this thread is running an event loop."""
    return on_trio() or asyncio._get_running_loop() is not None


def current_time() -> float:
    """The loop's monotonic clock, on which deadlines are set."""
    if on_trio():
        return trio.current_time()
    return asyncio.get_running_loop().time()


def current_task() -> object:
    """A value that identifies the running task. It stays the same inside `protected` and `cancel_once`."""
    if on_trio():
        return trio.lowlevel.current_task()
    task = running_task()
    return _tasks.get(task) or task


def spawn(
    work: Callable[[], Awaitable[None]],
    *,
    name: str | None = None,
    context: contextvars.Context | None = None,
    on_behalf_of: object = None,
) -> None:
    """Start a task that belongs to no task group. It must raise nothing, and it is cancelled when the loop ends.

    It sees no context variables but those of `context`.
    """
    if context is None:
        context = contextvars.Context()
    if on_trio():
        trio.lowlevel.spawn_system_task(work, name=name, context=context)
        return
    coroutine = _begin_regardless(work)
    coroutine.send(None)
    # The loop's task factory is passed over: an eager one would run the work before its starter is ready for that.
    task = asyncio.Task(coroutine, name=name, context=context)
    _tasks[task] = on_behalf_of
    task.add_done_callback(_tasks.pop)


async def _begin_regardless(work: Callable[[], Awaitable[None]]) -> None:
    """asyncio never begins a task that is cancelled first, so no `finally` of its would wake those who wait for it.

    `spawn` takes this as far as its first wait, where the task then finds it.
    """
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError:
        running_task().cancel()
    await work()


def running_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task
    return task


def threadsafe_caller() -> Callable[[Callable[[], object]], bool]:
    """Return a function by which any thread has this loop call something soon. It is False if the loop has ended."""
    schedule: Callable[..., object]
    if on_trio():
        schedule = trio.lowlevel.current_trio_token().run_sync_soon
    else:
        schedule = asyncio.get_running_loop().call_soon_threadsafe

    def call_soon(function: Callable[[], object]) -> bool:
        try:
            schedule(function)
        except RuntimeError:
            return False
        return True

    return call_soon


@final
@dataclass(eq=False)
class LoopLocal(Generic[T]):
    """A value for each event loop, made on first use. Outside a loop, `get` raises `RuntimeError`."""

    _factory: Callable[[], T]

    def get(self) -> T:
        """This loop's value."""
        values = _loop_locals()
        if self not in values:
            values[self] = self._factory()
        value: T = values[self]
        return value


def _loop_locals() -> dict[object, Any]:
    if not on_trio():
        # The values often refer to their loop, so a weak dictionary would keep every loop alive.
        values: dict[object, Any] = vars(asyncio.get_running_loop()).setdefault("_hookbus_locals", {})
        return values
    try:
        return _trio_locals.get()
    except LookupError:
        _trio_locals.set({})
        return _trio_locals.get()


# Checkpoints.


def checkpoint() -> Awaitable[None]:
    """Let other tasks run, and raise if the caller is cancelled."""
    if on_trio():
        return trio.lowlevel.checkpoint()
    return asyncio.sleep(0)


async def checkpoint_if_cancelled() -> None:
    """Raise if a scope around the caller is cancelled, and otherwise go straight on."""
    if on_trio():
        await trio.lowlevel.checkpoint_if_cancelled()
    else:
        await _asyncio_backend().checkpoint_if_cancelled()


@functools.cache
def _asyncio_backend() -> type[anyio.abc.AsyncBackend]:
    """anyio looks its backend up at each call, which costs more than the check does."""
    return anyio.lowlevel.current_token().backend_class


shielded_checkpoint = anyio.lowlevel.cancel_shielded_checkpoint


@types.coroutine
def await_stepwise(
    steps: Generator[Any, Any, None],
    trap: object,
    on_suspend: Callable[[], None],
    run: Callable[..., object] = operator.call,
) -> Generator[Any, Any, None]:
    """Await the rest of a coroutine whose first step was taken by hand, and has yielded `trap`.

    Most handlers end in that step, and then need no timer. `on_suspend` is called before each wait, and `run` makes
    each call into the coroutine, as `Context.run` does.
    """
    while True:
        on_suspend()
        resume: Callable[[Any], object]
        try:
            resume, value = steps.send, (yield trap)
        except BaseException as error:  # That is how asyncio cancels.
            resume, value = steps.throw, error
        try:
            trap = run(resume, value)
        except StopIteration:
            return


# Wake-ups.


@final
class Waiters:
    """Tasks that wait to be woken, as at a condition variable. It is true while there are any."""

    __slots__ = ("_waiting",)

    def __init__(self) -> None:
        self._waiting: dict[Any, None] = {}  # Trio's tasks, or asyncio's futures.

    def __bool__(self) -> bool:
        # A cancelled future stays here until its task has run.
        return any(type(waiter) is trio.lowlevel.Task or not waiter.done() for waiter in self._waiting)

    @defer_ctrl_c
    async def wait(self) -> None:
        """Wait for the next `wake_all`. On asyncio a cancellation can still be raised after it."""
        if on_trio():
            task = trio.lowlevel.current_task()
            self._waiting[task] = None
            await trio.lowlevel.wait_task_rescheduled(lambda _: self._abort(task))
            return
        future = asyncio.get_running_loop().create_future()
        self._waiting[future] = None
        try:
            await future
        finally:
            self._waiting.pop(future, None)

    def _abort(self, task: trio.lowlevel.Task) -> trio.lowlevel.Abort:
        del self._waiting[task]
        return trio.lowlevel.Abort.SUCCEEDED

    @defer_ctrl_c
    def wake_all(self) -> None:
        """Wake those that wait now. Call it in the loop's own thread."""
        for waiter in self._waiting:
            if type(waiter) is trio.lowlevel.Task:
                trio.lowlevel.reschedule(waiter)
            elif not waiter.done():
                waiter.set_result(None)
        self._waiting.clear()


@final
class Flag:
    """What asyncio and trio call an `Event`, a word that we use for something else. It may be made outside a loop."""

    __slots__ = ("_is_set", "_waiters")

    def __init__(self) -> None:
        self._is_set = False
        self._waiters = Waiters()

    def is_set(self) -> bool:
        """Whether `set` has been called."""
        return self._is_set

    def set(self) -> None:
        """Wake all that wait, now or later. Call it in the loop's own thread."""
        self._is_set = True
        self._waiters.wake_all()

    def wait(self) -> Awaitable[None]:
        """Wait until it is set. It is a checkpoint either way."""
        if self._is_set:
            return checkpoint()
        return self._waiters.wait()


# The time of day.

_CLOCK_WAS_SET = 1.0  # A change of this many seconds between the wall clock and the monotonic one is no drift.


class _Calendar:
    """What turns one loop's time into Unix time."""

    def __init__(self) -> None:
        self.epoch = -math.inf
        self.pinned = False
        self._setting = time.time() - time.monotonic()

    def read(self) -> float:
        elapsed = current_time()
        if self.pinned:
            return self.epoch + elapsed
        wall = time.time()
        step = wall - time.monotonic() - self._setting
        if abs(step) >= _CLOCK_WAS_SET:
            self._setting += step
            self.epoch += step
        if wall > self.epoch + elapsed:
            self.epoch = wall - elapsed
            return wall
        return self.epoch + elapsed


@final
class StillClock:
    """A time of day that moves only when it is set, or by `pass_time`. A replay shares its loop with live agents."""

    time = 0.0


_calendar = LoopLocal(_Calendar)
still_clock: contextvars.ContextVar[StillClock | None] = contextvars.ContextVar("hookbus.clock", default=None)


def now() -> float:
    """Unix time that never lags the loop's clock, so that a mock clock also moves expiries and rate windows."""
    if clock := still_clock.get():
        return clock.time
    try:
        return _calendar.get().read()
    except RuntimeError:  # This thread runs no loop.
        return time.time()


async def pass_time(seconds: float) -> None:
    """Sleep until `now` is so much later. Under a `still_clock` that takes no time."""
    if clock := still_clock.get():
        clock.time += seconds
    else:
        await anyio.sleep(seconds)


def set_now(unix_time: float) -> None:
    """Make `now` read this time, and follow the loop's clock alone until that loop ends. For tests."""
    calendar = _calendar.get()
    calendar.epoch = unix_time - current_time()
    calendar.pinned = True
