"""`Bus.schedule`: a message that is told later, once or again and again."""

from __future__ import annotations

from collections.abc import Callable

import anyio

from .._errors import ActorDied
from .._loop.core import current_time
from .._numbers import amount
from .._reports import report
from .envelope import serving
from .sending import ToldMessage, detached_context
from .supervisor import Supervisor
from .tasks import BackgroundTask


class Timer:
    """What `Bus.schedule` returns."""

    def __init__(
        self, supervisor: Supervisor, tick: Callable[[], ToldMessage], after: float, every: float | None
    ) -> None:
        if supervisor.mailbox.refusal:
            raise ActorDied(supervisor.mailbox.refusal)
        self._supervisor = supervisor
        self._tick = tick
        self._due = current_time() + amount("after", after, "seconds", zero=True)
        self._every = None if every is None else amount("every", every, "seconds")
        self._task = BackgroundTask(self._run, f"timer of {supervisor.actor.name}", detached_context())
        supervisor.timers[self._task] = supervisor.current_step()

    def cancel(self) -> None:
        """Tell nothing more. A message that is in the mailbox already is still handled."""
        self._task.scope.cancel()

    async def _run(self) -> None:
        serving.set(None)  # The handler that scheduled it does not wait for it.
        try:
            await self._tell_when_due()
            while self._every is not None:
                missed = max(current_time() - self._due, 0) // self._every  # uvloop may wake a little early.
                self._due += (missed + 1) * self._every
                await self._tell_when_due()
        finally:
            del self._supervisor.timers[self._task]

    async def _tell_when_due(self) -> None:
        await anyio.sleep_until(self._due)
        if self._task.scope.cancel_called:  # On asyncio, the cancellation is still on its way.
            return
        try:
            envelope = self._tick()
            envelope.wants_reply = True  # No other tick joins it in the mailbox.
            if handled := envelope.post():
                await handled
        except ActorDied:
            pass  # If the actor does not come back, its end cancels this timer.
        except Exception as error:  # A pool's `key` has failed.
            await report(next(iter(self._supervisor.owners)), None, error, self._supervisor.actor.name, "actor_error")
