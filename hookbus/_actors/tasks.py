"""The tasks that an actor may have beside its mailbox's: for its lifespan, for a restart, for a timer."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Awaitable, Callable

from .._errors import ActorDied, unwrap_group
from .._loop.cancellation import CancelScope, as_failure, is_cancellation, native_scope
from .._loop.core import Flag, checkpoint_if_cancelled, spawn
from .actor import Actor
from .mailbox import Mailbox


class BackgroundTask:
    """A background task that can be waited for."""

    def __init__(
        self, work: Callable[[], Awaitable[None]], name: str, context: contextvars.Context | None = None
    ) -> None:
        self.done = Flag()
        spawn(functools.partial(self._run, work), name=name, context=context)

    async def _run(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        finally:
            self.done.set()


async def enter_lifespan(
    actor: Actor,
    mailbox: Mailbox,
    context: contextvars.Context,
    on_entry: Callable[[], None],
    on_failure: Callable[[Exception], None],
) -> None:
    """Start the task that holds the lifespan and serves the mailbox inside it. Raise what keeps it from starting."""
    decided = Flag()
    refusal: Exception | None = None

    async def hold(scope: CancelScope) -> None:
        nonlocal refusal
        failure = None
        try:
            with scope:
                failure = await _live(actor, mailbox, scope, enter)
        finally:
            if not decided.is_set():
                refusal = failure or ActorDied(f"{actor.name!r} was stopped while it started.")
                decided.set()
            elif failure is not None and not scope.cancel_called:
                on_failure(failure)
            mailbox.on_task_end()

    def enter() -> None:
        on_entry()
        decided.set()

    mailbox.scope = native_scope()
    spawn(functools.partial(hold, mailbox.scope), name=actor.name, context=context)
    try:
        await decided.wait()
    except BaseException:
        if not decided.is_set():
            mailbox.cancel()
        raise
    if refusal is not None:
        raise refusal


async def _live(actor: Actor, mailbox: Mailbox, scope: CancelScope, on_entry: Callable[[], None]) -> Exception | None:
    """Return why the lifespan has ended, unless it was asked to."""
    dismissed = False
    try:
        async with actor.lifespan():
            await checkpoint_if_cancelled()
            if scope.cancel_called:  # Whoever started it has given up.
                return None
            on_entry()
            try:
                await mailbox.serve()
                dismissed = True
            finally:
                mailbox.pause()
    except BaseException as raised:
        if is_cancellation(raised):
            raise
        error = unwrap_group(as_failure(raised))
        if isinstance(error, Exception):
            return error
        return ActorDied(f"Its lifespan raised {type(error).__name__}.")
    if dismissed:
        return None
    return ActorDied(f"The lifespan of {actor.name!r} ended by itself.")
