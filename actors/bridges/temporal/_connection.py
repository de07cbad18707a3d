"""Temporal's SDK needs asyncio, so it lives in a thread of its own, and trio calls into that."""

from __future__ import annotations

import math
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar

from temporalio.client import Client

from .._crossing import asyncio_thread, run_on

T = TypeVar("T")

_thread = asyncio_thread("hookbus-temporal")  # No user's coroutine runs there, so none can hold a heartbeat up.


async def in_sdk(coroutine: Coroutine[Any, Any, T]) -> T:
    return await run_on(_thread.entry(), coroutine)


async def connect_to(address: str, options: Mapping[str, Any] | None) -> Client:
    try:
        return await in_sdk(Client.connect(address, **(options or {})))
    except RuntimeError as error:
        raise ConnectionError(f"Temporal does not answer at {address}. Give its HOST:PORT. {error}") from None


def check_options(store: object, address: object, task_queue: object, **seconds: object) -> None:
    if not hasattr(store, "lease"):
        raise TypeError(f"store takes a store, as in PostgresStore(url), not {type(store).__name__}.")
    if not all(isinstance(text, str) and text.strip() for text in (address, task_queue)):
        raise ValueError("The address and the task queue are texts, as in 'localhost:7233' and 'hookbus'.")
    for name, value in seconds.items():
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise ValueError(f"{name} takes a number of seconds above 0.")
