"""The way from asyncio or plain code to the one trio thread, and from trio to an asyncio loop.

Both ways carry context variables, by which an agent knows that it is a delegate. Both forward a cancellation and then
wait for the work to end, so that what was opened is closed before the caller goes on.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

import trio

from hookbus.adapters import current_adapter

from ..model import Model

T = TypeVar("T")


class _Daemon(Generic[T]):
    """A thread with an event loop, started on first use. `serve` hands over the way into that loop."""

    def __init__(self, name: str, serve: Callable[[Future[T]], object]) -> None:
        self._name, self._serve = name, serve
        self._forget()
        if hasattr(os, "register_at_fork"):  # A forked worker inherits no threads.
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._entry: Future[T] | None = None

    def entry(self) -> T:
        with self._lock:
            if self._entry is None:
                self._entry = Future()
                threading.Thread(target=self._serve, args=[self._entry], name=self._name, daemon=True).start()
        return self._entry.result()


async def _serve_trio(entry: Future[trio.lowlevel.TrioToken]) -> None:
    entry.set_result(trio.lowlevel.current_trio_token())
    await trio.sleep_forever()


def asyncio_thread(name: str) -> _Daemon[asyncio.AbstractEventLoop]:
    def serve(entry: Future[asyncio.AbstractEventLoop]) -> None:
        entry.set_result(loop := asyncio.new_event_loop())
        loop.run_forever()

    return _Daemon(name, serve)


_trio: _Daemon[trio.lowlevel.TrioToken] = _Daemon("hookbus-trio", lambda entry: trio.run(_serve_trio, entry))
_spare_loop = asyncio_thread("hookbus-asyncio")


def soon(function: Callable[[], object]) -> None:
    """Call a function, which must not raise, in the trio thread."""
    _trio.entry().run_sync_soon(function)


def call_in_trio(function: Callable[[], T]) -> T:
    """Call a quick function in the trio thread. That thread blocks on no other, so even a loop may wait for this."""
    return function() if trio.lowlevel.in_trio_run() else trio.from_thread.run_sync(function, trio_token=_trio.entry())


class Job(Generic[T]):
    """Work for the trio thread, which starts once: at `start`, `wait` or `block`. Users' coroutines run on `host`."""

    def __init__(self, work: Callable[[], Awaitable[T]], host: Host) -> None:
        self._scope = trio.CancelScope()
        self._outcome: Future[T] = Future()
        self._ended: Future[None] = Future()
        self._unstarted = [work]
        self._context = contextvars.copy_context()
        self._context.run(current_adapter.set, host)

    def start(self) -> None:
        soon(self._spawn)

    def _spawn(self) -> None:
        if self._unstarted:
            trio.lowlevel.spawn_system_task(self._run, self._unstarted.pop(), context=self._context)

    async def _run(self, work: Callable[[], Awaitable[T]]) -> None:
        try:
            with self._scope:
                self._outcome.set_result(await work())
        except BaseException as error:
            self._outcome.set_exception(error)
        self._ended.set_result(None)

    @property
    def succeeded(self) -> bool:
        return self._outcome.done() and self._outcome.exception() is None

    async def wait(self) -> T:
        ended = asyncio.wrap_future(self._ended)
        self.start()
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            soon(self._scope.cancel)
            while not ended.done():
                with suppress(asyncio.CancelledError):  # anyio, and so Starlette, cancels again at every await.
                    await asyncio.shield(ended)
            raise
        return self._outcome.result(0)

    def block(self) -> T:
        try:
            self.start()
            self._ended.result()
        except BaseException:  # Ctrl-C. A second one does not wait.
            soon(self._scope.cancel)
            self.start()  # It may have come before the start, and only work that has started ends.
            self._ended.result()
            raise
        return self._outcome.result(0)


async def run_on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """From trio, run a coroutine as a task of that loop."""
    token, ended = trio.lowlevel.current_trio_token(), trio.Event()
    task: asyncio.Task[T]

    def start() -> None:
        nonlocal task
        task = loop.create_task(coroutine)
        task.add_done_callback(lambda _: token.run_sync_soon(ended.set))

    try:
        loop.call_soon_threadsafe(start)  # It takes the context variables along.
    except RuntimeError:
        coroutine.close()
        raise
    try:
        await ended.wait()
    except trio.Cancelled:
        with suppress(RuntimeError), trio.CancelScope(shield=True):  # A closed loop runs nothing more.
            loop.call_soon_threadsafe(lambda: task.cancel())
            await ended.wait()
            task.cancelled() or task.exception()  # Or asyncio would log it, text and all.
        raise
    if task.cancelled():  # As an ordinary failure, so that a guard denies and the run goes on.
        raise RuntimeError("Its asyncio task was cancelled, though the run was not.")
    return task.result()


def _is_ours(namespace: dict[str, Any]) -> bool:
    return namespace.get("__name__", "").partition(".")[0] in ("actors", "hookbus", "trio")


def _is_trio_worker() -> bool:
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:
        return False
    return True


class Host:
    """An asyncio loop, as the `Adapter` that runs users' coroutines on it. The library's own stay on trio."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    @classmethod
    def running(cls) -> Host:
        return cls(asyncio.get_running_loop())

    @classmethod
    def for_blocking(cls) -> Host:
        """The host of the run that the caller is part of, or else a loop that is kept for callers who have none."""
        inherited = current_adapter.get()
        if inherited is None and _is_trio_worker():  # Its root lives in another trio thread than ours.
            raise RuntimeError("A BlockingAgent cannot serve a program that runs trio. Await an Agent there instead.")
        host = inherited if isinstance(inherited, Host) else cls(_spare_loop.entry())
        if trio.lowlevel.in_trio_run() or asyncio._get_running_loop() is host._loop:
            raise RuntimeError(
                "A BlockingAgent would block the event loop that it needs. Use it in a sync tool or in a subscriber "
                "with blocking=True; in async code, use AsyncioAgent, or on trio Agent."
            )
        return host

    def call(self, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        frame = getattr(coroutine, "cr_frame", None)
        if not trio.lowlevel.in_trio_run() or (frame and _is_ours(frame.f_globals)):
            return coroutine
        return run_on(self._loop, coroutine)

    def enter(self, lifespan: Callable[[], AbstractAsyncContextManager[object]]) -> AbstractAsyncContextManager[object]:
        # A model responds on trio, so that is where its resources belong.
        is_model = isinstance(getattr(lifespan, "__self__", None), Model)
        if is_model or _is_ours(getattr(inspect.unwrap(lifespan), "__globals__", {})):
            return lifespan()
        return self._hold(lifespan)

    @asynccontextmanager
    async def _hold(self, lifespan: Callable[[], AbstractAsyncContextManager[object]]) -> AsyncIterator[None]:
        """One asyncio task enters and leaves it, as task groups and timeouts require."""
        token, entered, leave = trio.lowlevel.current_trio_token(), trio.Event(), asyncio.Event()

        async def live() -> None:
            async with lifespan():
                token.run_sync_soon(entered.set)
                await leave.wait()

        async def watch() -> None:
            await run_on(self._loop, live())
            await entered.wait()
            nursery.cancel_scope.cancel()  # In case it ended by itself.

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            await entered.wait()
            yield
            self._loop.call_soon_threadsafe(leave.set)
