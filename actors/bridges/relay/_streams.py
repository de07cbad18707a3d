"""Sending to a client that may be slow or gone, over server-sent events or a WebSocket."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio
from starlette.requests import Request
from starlette.websockets import WebSocketDisconnect

T = TypeVar("T")

_HEARTBEAT = 15.0  # Proxies close a stream that stays silent.
_STALL = 30.0  # For one message to leave. After that the client counts as gone.
_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


@dataclass
class Client:
    """`emit` takes a message and its cursor. With neither, it sends a heartbeat."""

    emit: Callable[[bytes | None, str | None], Awaitable[None]]

    async def send(self, message: bytes | None, cursor: str | None = None) -> None:
        """Raise `TimeoutError` if the client takes nothing for too long."""
        with anyio.fail_after(_STALL):
            await self.emit(message, cursor)

    async def wait_for(self, wait: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Send heartbeats meanwhile."""
        while True:
            with anyio.move_on_after(_HEARTBEAT):
                return await wait(*arguments)
            await self.send(None)


async def event_stream(request: Request, send: Any, source: Callable[[Client], Awaitable[None]]) -> None:
    """Respond with what `source` sends, until it returns or the client leaves."""

    async def emit(message: bytes | None, cursor: str | None) -> None:
        lines = b"data: " + message if message else b":"
        head = f"id: {cursor}\n".encode() if cursor else b""
        await send({"type": "http.response.body", "body": head + lines + b"\n\n", "more_body": True})

    async def speak() -> None:
        await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
        if request.method != "HEAD":
            await source(Client(emit))
        with anyio.move_on_after(1):
            await send({"type": "http.response.body"})

    async def listen() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    await until_one_ends(speak, listen)


async def until_one_ends(*halves: Callable[[], Awaitable[None]]) -> None:
    async def run(half: Callable[[], Awaitable[None]]) -> None:
        with suppress(OSError, WebSocketDisconnect):  # How servers say that the client has left, and `TimeoutError`.
            await half()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for half in halves:
            tasks.start_soon(run, half)
