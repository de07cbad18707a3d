"""Where two kinds of cancellation meet.

The runtime is written for scopes, as trio and anyio have them: once a scope is cancelled, every wait inside it raises,
unless it is shielded. asyncio's own cancellation is a single `CancelledError`. It ignores shields, code that swallows
it erases it, and code that was written for it expects to await its clean-up afterwards.

So on asyncio the two live in different tasks. `protected` takes the runtime into a task where only scopes cancel, and
`cancel_once` takes users' code back out into one with asyncio's rules. On trio both are a plain `await`.
"""

from __future__ import annotations

import asyncio
import contextvars
import math
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, TypeAlias, TypeVar, TypeVarTuple

import anyio
import trio

from .core import Flag, current_task, current_time, on_trio, running_task, spawn

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

GRACE = 5.0  # Seconds that clean-up is waited for, once its caller is cancelled.

_UNSET = object()


def is_cancellation(error: BaseException) -> bool:
    """Whether this is the running task's own cancellation, and not one that it got by awaiting a cancelled task."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_cancellation, error.exceptions))
    if on_trio():
        return isinstance(error, trio.Cancelled)
    return isinstance(error, asyncio.CancelledError) and running_task().cancelling() > 0


def bare_cancellation(error: BaseException) -> BaseException:
    """The cancellation in a group, without the failures of clean-up beside it. A task of `spawn` may raise no other."""
    while isinstance(error, BaseExceptionGroup):
        error = next(filter(is_cancellation, error.exceptions))
    return error


def as_failure(error: BaseException) -> BaseException:
    """Return the error, with a `RuntimeError` in place of any `CancelledError` that is not this task's own."""
    if isinstance(error, BaseExceptionGroup) and error.subgroup(asyncio.CancelledError):
        return error.derive([as_failure(each) for each in error.exceptions])
    if isinstance(error, asyncio.CancelledError) and not is_cancellation(error):
        return _stray(error)
    return error


def _stray(cancellation: BaseException) -> RuntimeError:
    failure = RuntimeError("An asyncio task that this code waited for was cancelled, though its own caller was not.")
    failure.__cause__ = cancellation
    return failure


def native_scope(deadline: float = math.inf) -> CancelScope:
    """A scope around users' code, which cancels by the loop's own rules: on asyncio once, as `asyncio.timeout` does."""
    if on_trio():
        return trio.CancelScope(deadline=deadline)
    return _AsyncioScope(deadline)


class _AsyncioScope:
    """It absorbs its own `CancelledError`, unless someone else has cancelled the task too.

    asyncio counts a task's cancellations for that purpose. But before Python 3.13 a `TaskGroup` that fails leaves the
    count raised. So a cancellation that was counted before ours is given a turn to arrive, and is believed only if the
    code was still handling it when ours came.
    """

    # `shield` does nothing, since asyncio's own cancellation comes only once.
    cancel_called = shield = False
    _task: asyncio.Task[Any] | None = None
    _timer: asyncio.Handle | None = None
    _delivered = _came_second = False

    def __init__(self, deadline: float = math.inf) -> None:
        self._deadline = deadline

    def __enter__(self) -> Self:
        self._task = running_task()
        self._cancelling = self._task.cancelling()
        if self._deadline < math.inf:
            self.deadline = self._deadline
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> bool:
        task, self._task = self._task, None
        if self._timer:
            self._timer.cancel()
        if not (task and self._delivered):
            return False
        is_alone = task.uncancel() <= self._cancelling and not (self._came_second and _has_cut_off_another(error))
        return is_alone and isinstance(error, asyncio.CancelledError)

    @property
    def deadline(self) -> float:
        return self._deadline

    @deadline.setter
    def deadline(self, deadline: float) -> None:
        self._deadline = deadline
        if self._timer:
            self._timer.cancel()
        if self._task is None or self._delivered:
            return
        # Always from the loop: a task that cancels itself would get the error at its next wait, perhaps outside.
        if self.cancel_called:
            self._timer = self._task.get_loop().call_soon(self._deliver, self._task)
        elif deadline < math.inf:
            self._timer = self._task.get_loop().call_at(deadline, self._deliver, self._task)

    def cancel(self) -> None:
        if not self.cancel_called:
            self.cancel_called = True
            self.deadline = -math.inf

    def _deliver(self, task: asyncio.Task[Any]) -> None:
        if sys.version_info < (3, 13) and task.cancelling() > self._cancelling and not self._came_second:
            self._cancelling, self._came_second = task.cancelling(), True
            self._timer = task.get_loop().call_soon(self._deliver, task)
        else:
            self.cancel_called = self._delivered = True
            task.cancel()


def _has_cut_off_another(error: BaseException | None) -> bool:
    """Whether it was raised in code that was handling a `CancelledError`."""
    earlier = error and error.__context__
    return earlier is not None and (isinstance(earlier, asyncio.CancelledError) or _has_cut_off_another(earlier))


def forget_cancellations() -> None:
    """Call it when users' code has ended uncancelled, so that a count that it left raised misleads no later code."""
    while not on_trio() and running_task().uncancel():
        pass


CancelScope: TypeAlias = anyio.CancelScope | trio.CancelScope | _AsyncioScope


def protected(work: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> Awaitable[T]:
    """Await the runtime's own work, so that its shields hold against `Task.cancel()` and `asyncio.timeout`.

    The work sees any cancellation of its caller as that of a scope, and the caller waits until it has ended.
    """
    if on_trio():
        return work(*arguments)
    return _in_child(lambda: work(*arguments), anyio.CancelScope(), contextvars.copy_context(), math.inf)


def cancel_once(work: Callable[[*Arguments], Awaitable[T]], *arguments: *Arguments) -> Awaitable[T]:
    """Await users' code, so that on asyncio it gets one `CancelledError`, and may await its clean-up after that.

    Code that is still running `GRACE` seconds later is left behind, as a thread would be, and the caller goes on.
    """
    if on_trio():
        return work(*arguments)
    return _cancel_once(lambda: work(*arguments))


async def _cancel_once(work: Callable[[], Awaitable[T]]) -> T:
    context = contextvars.copy_context()
    value = await _in_child(work, _AsyncioScope(), context, GRACE)
    for variable, setting in context.items():  # What a hook has set is there for the tool, as if in one task.
        if variable.get(_UNSET) is not setting:
            variable.set(setting)
    return value


async def shielded(work: Callable[[], Awaitable[None]], on_cancel: Callable[[], None]) -> None:
    """Await users' code out of any cancellation's reach. `on_cancel` is told of one, and must end the work soon."""
    if not on_trio():
        return await _in_child(work, _AsyncioScope(), contextvars.copy_context(), 2 * GRACE, on_cancel)

    async def watch() -> None:
        with suppress(trio.Cancelled):
            await trio.sleep_forever()
        on_cancel()

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            with trio.CancelScope(shield=True):
                await work()
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None  # The watcher raises nothing, so this is the work's own exception.


async def _in_child(
    work: Callable[[], Awaitable[T]],
    scope: CancelScope,
    context: contextvars.Context,
    grace: float,
    on_cancel: Callable[[], None] | None = None,
) -> T:
    done = Flag()
    values: list[T] = []
    errors: list[BaseException] = []

    async def child() -> None:
        try:
            with scope:
                values.append(await work())
        except BaseException as error:
            errors.append(error)
        done.set()

    spawn(child, context=context, on_behalf_of=current_task())
    try:
        await done.wait()
    except asyncio.CancelledError:
        (on_cancel or scope.cancel)()
        await outlast(done, grace)
        # An outcome that arrived is kept, unless that would erase the cancellation: a scope's comes again by itself.
        has_failed = errors and not isinstance(errors[0], asyncio.CancelledError)
        if not has_failed and not (values and scope_is_cancelled()):
            raise
    if values:
        return values[0]
    if isinstance(errors[0], asyncio.CancelledError):
        raise _stray(errors.pop())
    raise errors.pop()


def scope_is_cancelled() -> bool:
    """Whether a scope around the caller is cancelled, so that its next wait will raise."""
    return anyio.current_effective_deadline() == -math.inf


async def outlast(done: Flag, seconds: float = math.inf) -> None:
    """Wait for the flag, however often the caller is cancelled. It is for a caller that will raise that itself."""

    async def wait() -> None:
        if not done.is_set():  # Otherwise the wait would be a checkpoint, which the next cancellation could hit.
            await done.wait()

    await wait_regardless(wait, seconds)


async def wait_regardless(wait: Callable[[], Awaitable[object]], seconds: float) -> bool:
    """Begin the wait again after each cancellation, and return whether it ended within the time."""
    with anyio.CancelScope(deadline=current_time() + seconds, shield=True) as scope:
        while not scope.cancel_called:
            with suppress(asyncio.CancelledError):
                await wait()
                return True
    return False
