"""The threads in which a store waits for its database.

They are the store's own, so that stuck tools cannot starve a commit, and they serve every event loop that uses it.
Jobs that queue up while a transaction is under way share the next one, and with it one flush to the disk. If that
transaction fails, each of its jobs is tried alone, so one session's failed write fails no other's. A job must therefore
be safe to run again.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from hookbus.lowlevel import Flag, checkpoint_if_cancelled, defer_ctrl_c, run_in_thread, threadsafe_caller

from .._errors import StoreError

T = TypeVar("T")

_IDLE = 2.0  # Seconds after which a thread with nothing to do ends.


class Unavailable(StoreError):
    """The database stayed locked or out of reach for the store's whole `timeout`."""


class Job(Future[T]):
    """It can be cancelled until its work begins, which for a write is when the database's lock has been won."""

    work: Callable[[], T]

    def attempt(self) -> T | None:
        if self.running() or (not self.done() and self.set_running_or_notify_cancel()):
            return self.work()
        return None

    @defer_ctrl_c
    async def outcome(self) -> T:
        if not self.done():
            done, call_soon = Flag(), threadsafe_caller()
            self.add_done_callback(lambda _: call_soon(done.set))
            await done.wait()
        return self.result()

    @defer_ctrl_c
    async def finish(self, grace: float) -> T:
        """`outcome`, which a cancel scope does not interrupt. It only limits the wait to `grace` more seconds."""
        try:
            return await self.outcome()
        except anyio.get_cancelled_exc_class():
            if anyio.current_effective_deadline() > -math.inf:  # asyncio's own cancellation would not come again.
                raise
        with anyio.CancelScope(shield=True):  # In a thread, since a test's mock clock would skip these seconds.
            await run_in_thread(futures.wait, [self], grace)
        if not self.done():
            raise Unavailable(
                f"The store was still locked or out of reach {grace:g} s after the run was cancelled, so the run's "
                "end is not saved. Once the store is back, call resume() or cancel()."
            )
        return self.result()


class JobQueue:
    """Up to `threads` threads each take up to `batch` jobs at a time, and run them inside `transaction`."""

    def __init__(self, threads: int, batch: int, transaction: Callable[[Callable[[], Any]], Any]) -> None:
        self._batch, self._transaction = batch, transaction
        self._waiting: list[Job[Any]] = []
        self._changed = threading.Condition()
        self._spare, self._idle = threads, 0  # How many threads may yet be started, and how many wait for a job.
        self._successes = 0

    @defer_ctrl_c
    def submit(self, work: Callable[..., T], *arguments: Any) -> Job[T]:
        job: Job[T] = Job()
        job.work = functools.partial(work, *arguments)
        with self._changed:
            if self._spare and len(self._waiting) >= self._idle:
                threading.Thread(target=self._serve, name="hookbus store", daemon=True).start()
                self._spare -= 1
            self._waiting.append(job)
            self._changed.notify()
        return job

    @defer_ctrl_c
    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """A cancellation withdraws a job that has not begun, and leaves one that has to finish alone."""
        await checkpoint_if_cancelled()
        job = self.submit(work, *arguments)
        try:
            return await job.outcome()
        finally:
            job.cancel()

    def _serve(self) -> None:
        while jobs := self._next_batch():
            self._run_batch(jobs)
            del jobs  # A thread that waits must not keep their entries and results alive.

    def _next_batch(self) -> list[Job[Any]]:
        with self._changed:
            self._idle += 1
            if not self._changed.wait_for(lambda: self._waiting, _IDLE):
                self._spare += 1
            self._idle -= 1
            jobs, self._waiting = self._waiting[: self._batch], self._waiting[self._batch :]
        return jobs

    def _run_batch(self, jobs: list[Job[Any]]) -> None:
        successes = self._successes
        try:
            results = self._transaction(lambda: [job.attempt() for job in jobs])
        except Unavailable as error:
            with self._changed:
                if self._successes == successes:  # Or a hundred agents would wait out the timeout one after another.
                    jobs, self._waiting = jobs + self._waiting, []
            for job in jobs:
                _settle(job.set_exception, Unavailable(*error.args))
        except BaseException as error:
            for job in jobs:
                if len(jobs) == 1:
                    _settle(job.set_exception, error)
                else:
                    self._run_batch([job])
        else:
            self._successes += 1
            for job, result in zip(jobs, results, strict=True):
                _settle(job.set_result, result)


def _settle(setter: Callable[[Any], None], outcome: object) -> None:
    with suppress(InvalidStateError):  # The job was cancelled.
        setter(outcome)
