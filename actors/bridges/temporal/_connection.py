"""The way to Temporal's SDK, which needs asyncio. On trio it runs on the loop that serves `BlockingAgent`."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from typing import Any, TypeVar

from temporalio.client import Client

from hookbus.lowlevel import Loop, amount, current_loop, on_trio

from ..._blocking import background_loop
from ..._journal.writer import check_session_id, check_store

T = TypeVar("T")

_MAX_ID_BYTES = 1000  # Temporal's own limit, unless its server is set up otherwise.


def sdk_loop() -> Loop:
    return background_loop() if on_trio() else current_loop()


async def in_sdk(work: Awaitable[T]) -> T:
    """Await the SDK in a task of its own, where it is cancelled by asyncio's rules."""
    return await sdk_loop().run(lambda: work)


async def connect_to(address: str, options: Mapping[str, Any] | None) -> Client:
    try:
        return await in_sdk(Client.connect(address, **(options or {})))
    except RuntimeError as error:
        raise ConnectionError(f"Temporal does not answer at {address}. Give its HOST:PORT. {error}") from None


def workflow_id(task_queue: str, session: object) -> str:
    check_session_id(session)
    id = f"{task_queue}/{session}"
    if (size := len(id.encode())) > _MAX_ID_BYTES:
        raise ValueError(
            f"The task queue and the session's id make a workflow id of {size:,} bytes, and Temporal's limit is "
            f"{_MAX_ID_BYTES:,}. Shorten one of them."
        )
    return id


def check_options(store: object, address: object, task_queue: str, **seconds: object) -> None:
    check_store(store)
    if not all(isinstance(text, str) and text.strip() for text in (address, task_queue)):
        raise ValueError("The address and the task queue are texts, as in 'localhost:7233' and 'hookbus'.")
    if task_queue.startswith("/_sys/") or task_queue == "temporal-sys-per-ns-tq":
        raise ValueError(f"Temporal keeps the task queue {task_queue!r} for itself. Choose another name.")
    workflow_id(task_queue, "s")  # There must be room for the shortest id.
    for name, value in seconds.items():
        amount(name, value, "seconds")
