"""Temporal's SDK needs asyncio, so it lives in a thread of its own, and trio calls into that."""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import temporalio.client
import trio

T = TypeVar("T")


class Connection:
    temporal: temporalio.client.Client

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    async def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run it in the SDK's thread. A cancellation is passed on, and not waited for."""
        token, done = trio.lowlevel.current_trio_token(), trio.Event()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        future.add_done_callback(wake)
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()


@asynccontextmanager
async def open_connection(address: str, options: Mapping[str, Any] | None) -> AsyncIterator[Connection]:
    loop, closing = asyncio.new_event_loop(), asyncio.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(closing.wait())

    thread = threading.Thread(target=serve, name="hookbus-temporal", daemon=True)
    thread.start()
    try:
        connection = Connection(loop)
        try:
            connection.temporal = await connection.call(temporalio.client.Client.connect(address, **(options or {})))
        except RuntimeError as error:
            raise ConnectionError(f"Temporal does not answer at {address}. Give its HOST:PORT. {error}") from None
        yield connection
    finally:
        loop.call_soon_threadsafe(closing.set)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(thread.join)


def check_options(store: object, address: object, task_queue: object, **seconds: object) -> None:
    if not hasattr(store, "lease"):
        raise TypeError(f"store takes a store, as in PostgresStore(url), not {type(store).__name__}.")
    if not all(isinstance(text, str) and text.strip() for text in (address, task_queue)):
        raise ValueError("The address and the task queue are texts, as in 'localhost:7233' and 'hookbus'.")
    for name, value in seconds.items():
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise ValueError(f"{name} takes a number of seconds above 0.")
