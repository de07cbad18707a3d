"""An async observer's mailbox: its publisher queues the settled event there, and goes on."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Awaitable
from time import perf_counter

import anyio

from ._actors.envelope import Envelope, Quota, serving
from ._actors.mailbox import CAPACITY, Mailbox
from ._delivery import call_handler, overdue, running
from ._event import Event
from ._loop.cancellation import as_failure, is_cancellation
from ._loop.core import current_time
from ._reports import code_of, report
from ._routes import TIMEOUT, Handler


def queue(handler: Handler, event: Event) -> Awaitable[None] | None:
    mailbox = handler.mailbox
    if mailbox is None:
        mailbox = handler.mailbox = Mailbox(handler.name, quota=Quota(handler.options.get("capacity", CAPACITY)))
    quota = handler.quota or mailbox.quota
    if quota.free > 0 and not mailbox.refusal:
        mailbox.accept(_Observation(handler, event), quota)
    elif mailbox.refusal or handler.options.get("overflow") == "drop":
        handler.info.dropped += 1
    else:
        return _wait_for_room(handler, event, mailbox, quota)
    return None


async def _wait_for_room(handler: Handler, event: Event, mailbox: Mailbox, quota: Quota) -> None:
    try:
        await mailbox.send(_Observation(handler, event), quota)
    except BaseException:
        handler.info.dropped += 1
        raise


class _Observation(Envelope):
    """A settled event on its way to an observer. Its timeout borrows the cancel scope of the mailbox's task."""

    mailbox: Mailbox | None
    _deadline: float | None = None
    _ended = False

    def __init__(self, handler: Handler, event: Event) -> None:
        self.context = contextvars.copy_context()
        self._handler = handler
        self._event = event

    async def run(self) -> None:
        handler, event = self._handler, self._event
        weight = event._dispatch.weight
        serving.set(self)
        running.set((None, handler, None))  # Its publisher has gone on, and waits for nothing here.
        start = weight and perf_counter()
        try:
            await call_handler(handler, event)
        except BaseException as error:
            await self._end(error)
        else:
            if self._deadline is not None:
                await self._end(None)
        if weight:
            handler.info.seconds += (perf_counter() - start) * weight

    def on_suspend(self) -> None:
        timeout = self._handler.options.get("timeout", TIMEOUT)
        is_first_wait = self._deadline is None and not self._ended
        if timeout is not None and is_first_wait and not self._handler.is_method:  # An actor's is never cut.
            assert self.mailbox and self.mailbox.scope
            self.mailbox.scope.deadline = self._deadline = current_time() + timeout

    def on_loss(self) -> None:
        self._handler.info.dropped += 1

    async def _end(self, error: BaseException | None) -> None:
        handler, mailbox = self._handler, self.mailbox
        assert mailbox and mailbox.scope
        self._ended = True
        is_overdue = False
        if self._deadline is not None:
            mailbox.scope.deadline = math.inf
            # uvloop may deliver a deadline a little early, and a closing may give up in the same moment.
            is_due = mailbox.has_timed_out() or current_time() >= self._deadline
            is_overdue = is_due and error is not None and is_cancellation(error)
        error = error and as_failure(error)
        if is_overdue:
            mailbox.timeouts += 1
            error = overdue(handler)
        if isinstance(error, Exception):
            handler.info.failures += 1
            with anyio.CancelScope(shield=is_overdue):
                await report(self._event._dispatch.route.origin, self._event, error, handler.name, code_of(error))
        elif error is not None:
            raise error
