"""One connection to an MCP server, from its start to its loss."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TextIO, TypeAlias, cast

import trio

from .._extras import needs

with needs("mcp"):
    import anyio
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

Transport: TypeAlias = Callable[[], AbstractAsyncContextManager[Any]]


def over_stdio(**parameters: Any) -> Transport:
    server = mcp.StdioServerParameters(**parameters)
    # `sys.stderr` may have been replaced by something that a process cannot write to.
    return lambda: mcp.stdio_client(server, cast(TextIO, sys.__stderr__))


def over_http(url: str, headers: Mapping[str, str] | None) -> Transport:
    @asynccontextmanager
    async def transport() -> AsyncIterator[Any]:
        status = 0

        async def note(response: httpx2.Response) -> None:
            nonlocal status
            status = response.status_code
            if status in (502, 504):  # A gateway has lost the server, so the call may have run. The SDK says it failed.
                raise httpx2.ReadError(f"HTTP {status} from a gateway")

        # A call's own timeout bounds the wait for its reply.
        http = httpx2.AsyncClient(
            headers=headers, timeout=httpx2.Timeout(30, read=None), event_hooks={"response": [note]}
        )
        try:
            # One request's failure must not end the others.
            async with http, streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as streams:
                yield streams
        except Exception as error:
            if status in (401, 403):  # The SDK's error leaves that out.
                raise PermissionError(f"HTTP {status}; check the credentials in headers=") from error
            raise

    return transport


class Connection:
    """The SDK's client has to be entered and left by one task. That task calls `run`, and any other `client`."""

    def __init__(self, name: str, transport: Transport, start_timeout: float) -> None:
        self.tools: list[mcp.Tool] = []
        self.lost = trio.Event()
        self._name, self._transport, self._start_timeout = name, transport, start_timeout
        self._settled = trio.Event()
        self._client: mcp.Client | None = None
        self._failure: BaseException | None = None

    async def client(self) -> mcp.Client:
        await self._settled.wait()
        if self._client is None:
            cause = self._failure
            said = f"{type(cause).__name__}: {cause}" if cause else "it was stopped"
            raise ConnectionError(f"Could not connect to the MCP server {self._name!r} ({said}).") from cause
        return self._client

    async def run(self) -> None:
        try:
            with trio.move_on_after(self._start_timeout) as start:
                async with mcp.Client(self._watched(), cache=None) as client:
                    self.tools = await _list_tools(client)
                    start.relative_deadline = float("inf")
                    self._client = client
                    self._settled.set()
                    await self.lost.wait()
            if start.cancelled_caught:
                self._failure = TimeoutError(f"no list of tools within start_timeout={self._start_timeout:g}")
        except Exception as error:
            self._failure = error
            while isinstance(self._failure, BaseExceptionGroup):
                self._failure = self._failure.exceptions[0]
        finally:
            self.lost.set()
            self._settled.set()

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """Notice at once that the server is gone. Otherwise the next call would seem to have been lost on the way."""
        send, receive = anyio.create_memory_object_stream[Any]()

        async def forward() -> None:
            with send:
                async for message in read:
                    await send.send(message)
            self.lost.set()

        with receive:
            async with self._transport() as (read, write), trio.open_nursery() as nursery:
                nursery.start_soon(forward)
                yield receive, write
                nursery.cancel_scope.cancel()


async def _list_tools(client: mcp.Client) -> list[mcp.Tool]:
    tools: list[mcp.Tool] = []
    cursor: str | None = None
    seen: set[str | None] = set()
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError("its list of tools goes round in a circle")
