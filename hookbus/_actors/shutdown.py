"""Waiting for mailboxes to empty and for their tasks to end, within the shutdown's budget of time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import anyio

from .._loop.cancellation import GRACE
from .budget import current_budget, wait_within_budget
from .envelope import Placeholder, serving
from .mailbox import Mailbox


async def drain(mailboxes: Iterable[Mailbox]) -> None:
    """Wait for what is queued now. The mailboxes work at the same time, so those that hang cost one wait together."""
    goals = {mailbox: mailbox.settled + mailbox.queued for mailbox in mailboxes if mailbox.queued}
    budget = current_budget()
    awaited = [mailbox for mailbox in goals if mailbox not in budget.given_up and not mailbox.waits_for_caller()]
    if awaited and not await _wait(awaited, lambda mailbox: mailbox.done_with(goals[mailbox])):
        budget.given_up.update(mailbox for mailbox in awaited if not mailbox.done_with(goals[mailbox]))


async def close(mailbox: Mailbox) -> None:
    """End the task of a mailbox that refuses new envelopes. What it has not done by then is lost."""
    if mailbox.scope and mailbox.waits_for_caller():  # It ends by itself, after the caller and what is queued.
        mailbox.stop_serving()
        return
    if mailbox.scope:
        await end_task(mailbox)
    mailbox.discard()


async def end_task(mailbox: Mailbox) -> None:
    """Let the task end by its own means if it can, and else cancel it."""
    mailbox.stop_serving()
    hangs = mailbox in current_budget().given_up and mailbox.current is not None
    if hangs or not await _wait([mailbox], _has_no_task):
        mailbox.cancel()
        await wait_within_budget(functools.partial(mailbox.until, lambda: _has_no_task(mailbox)))


async def finish_closing(mailbox: Mailbox) -> None:
    """Finish a `close` that could not wait, unless the mailbox is opened again first."""
    await mailbox.until(lambda: mailbox.scope is None or mailbox.refusal is None)
    if mailbox.refusal:
        mailbox.discard()


async def finish_current(mailbox: Mailbox) -> None:
    """A paused mailbox's current envelope gets little time, since it may wait for another that is paused too."""
    with anyio.move_on_after(GRACE):
        await mailbox.until(lambda: mailbox.current is None)
    if mailbox.current is not None:
        mailbox.cancel()


@contextmanager
def holding(mailbox: Mailbox) -> Iterator[None]:
    """Waiting for this mailbox is a `DeadlockError` in here."""
    envelope = Placeholder(mailbox)
    token = serving.set(envelope)
    try:
        yield
    finally:
        serving.reset(token)
        envelope.mailbox = None


def _has_no_task(mailbox: Mailbox) -> bool:
    return mailbox.scope is None


async def _wait(mailboxes: Sequence[Mailbox], is_done: Callable[[Mailbox], bool]) -> bool:
    left = list(mailboxes)

    async def until_all_are_done() -> None:
        for mailbox in left:
            await mailbox.until(functools.partial(is_done, mailbox))

    def progress() -> list[object]:
        # Once done, always done: a lane that keeps trying a postponed message gets nowhere.
        left[:] = [mailbox for mailbox in left if not is_done(mailbox)]
        return [mailbox.progress() for mailbox in left]

    with ExitStack() as stack:
        for mailbox in mailboxes:  # Whoever would wait for the caller in return gets a `DeadlockError`.
            stack.enter_context(Placeholder(mailbox))
        return await wait_within_budget(until_all_are_done, progress)
