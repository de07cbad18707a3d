"""The tasks that an actor may have beside its mailbox's: for its lifespan, for a restart, for a timer."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Awaitable, Callable

import anyio

from .._errors import ActorDied, unwrap_group
from .._loop.cancellation import as_failure, bare_cancellation, is_cancellation, native_scope
from .._loop.core import Flag, checkpoint_if_cancelled, spawn
from .actor import Actor
from .mailbox import Mailbox


class BackgroundTask:
    """A task that can be cancelled, by its `scope`, and waited for."""

    def __init__(
        self, work: Callable[[], Awaitable[None]], name: str, context: contextvars.Context | None = None
    ) -> None:
        self.scope = native_scope()
        self.done = Flag()
        spawn(functools.partial(self._run, work), name=name, context=context)

    async def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            with self.scope:
                await work()
        finally:
            self.done.set()


async def enter_lifespan(
    actor: Actor,
    mailbox: Mailbox,
    context: contextvars.Context,
    on_entry: Callable[[], None],
    on_failure: Callable[[Exception], None],
    on_cut_off: Callable[[], None],
) -> None:
    """Start the task that holds the lifespan and serves the mailbox inside it. Raise what keeps it from starting."""
    decided = Flag()
    refusal: Exception | None = None

    async def hold() -> None:
        nonlocal refusal
        failure: Exception | None = None
        cancellation: BaseException | None = None
        try:
            async with actor.lifespan():
                await checkpoint_if_cancelled()
                if scope.cancel_called:  # Whoever started it has given up.
                    return
                on_entry()
                decided.set()
                failure = ActorDied(f"The lifespan of {actor.name!r} ended by itself.")  # If it swallows a cancel.
                try:
                    await mailbox.serve()
                    failure = None
                except anyio.get_cancelled_exc_class() as error:
                    # It is this task's own, though a task group in the lifespan may take it off asyncio's count.
                    cancellation = error
                    raise
                finally:
                    mailbox.pause()
        except BaseException as raised:
            failure = None
            if raised is cancellation or is_cancellation(raised):
                if not scope.cancel_called:
                    on_cut_off()
                raise bare_cancellation(raised) from None
            failure = _as_exception(raised)
        finally:
            if not decided.is_set():
                refusal = failure or ActorDied(f"{actor.name!r} was stopped while it started.")
                decided.set()
            elif failure is not None and not scope.cancel_called:
                on_failure(failure)
            mailbox.on_task_end()

    mailbox.scope = scope = BackgroundTask(hold, actor.name, context).scope
    try:
        await decided.wait()
    except BaseException:
        if not decided.is_set():
            mailbox.cancel()
        raise
    if refusal is not None:
        raise refusal


def _as_exception(raised: BaseException) -> Exception:
    error = unwrap_group(as_failure(raised))
    if isinstance(error, Exception):
        return error
    return ActorDied(f"Its lifespan raised {type(error).__name__}.")
