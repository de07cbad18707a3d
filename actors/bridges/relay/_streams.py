"""Server-sent events, and a connection whose two directions end together."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from starlette.requests import Request
from starlette.types import Send
from starlette.websockets import WebSocketDisconnect

Emit = Callable[[bytes | None, str | None], Awaitable[None]]  # A message and its cursor; with neither, a heartbeat.

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


async def event_stream(request: Request, send: Send, source: Callable[[Emit], Awaitable[None]]) -> None:
    """Respond with what `source` emits, until it returns or the client leaves."""

    async def emit(message: bytes | None, cursor: str | None) -> None:
        lines = b"data: " + message if message else b":"
        head = f"id: {cursor}\n".encode() if cursor else b""
        await send({"type": "http.response.body", "body": head + lines + b"\n\n", "more_body": True})

    async def speak() -> None:
        await send({"type": "http.response.start", "status": 200, "headers": list(_HEADERS)})
        if request.method != "HEAD":
            await source(emit)
        with anyio.move_on_after(1):
            await send({"type": "http.response.body"})

    async def listen() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    await until_one_ends(speak, listen)


async def until_one_ends(*halves: Callable[[], Awaitable[None]]) -> None:
    async def run(half: Callable[[], Awaitable[None]]) -> None:
        with suppress(OSError, WebSocketDisconnect):  # How servers say that the client has left.
            await half()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for half in halves:
            tasks.start_soon(run, half)
