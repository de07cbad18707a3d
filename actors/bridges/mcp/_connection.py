"""One connection to an MCP server, from its start to its loss."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TextIO, TypeAlias, cast

import msgspec
import trio

from ..._extras import needs
from ._replies import mend

with needs("mcp"):
    import anyio
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client
    from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
    from mcp.shared.exceptions import ConnectionClosedError

Transport: TypeAlias = Callable[[], AbstractAsyncContextManager[Any]]

_LONGEST_PAUSE = 60  # Seconds between attempts to hear of changes again.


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
            if await _is_lost(response):  # The SDK would say that it failed, and it would be sent again.
                raise httpx2.ReadError(f"HTTP {status}, with no reply from the server")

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


class _Envelope(msgspec.Struct):
    jsonrpc: str
    method: str = ""


async def _is_lost(response: httpx2.Response) -> bool:
    """Whether a request may have been acted on, though no reply of the server's came back."""
    if response.status_code in (502, 504):
        return True
    if 300 <= response.status_code < 500 or response.request.method != "POST":
        return False
    if response.is_success and response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        return False
    if msgspec.json.decode(await response.request.aread(), type=_Envelope).method != "tools/call":
        return False
    with suppress(ValueError):
        msgspec.json.decode(await response.aread(), type=_Envelope)
        return not response.headers.get("content-type", "").lower().startswith("application/json")
    return True


class Connection:
    """The SDK's client has to be entered and left by one task. That task calls `run`, and any other `client`.

    Attributes:
        tools: What the server last listed, if it has yet. A new list replaces it.
        relisted: While a change is known of and not yet listed, an event that is set when it has been.
    """

    def __init__(self, name: str, transport: Transport, start_timeout: float) -> None:
        self.tools: list[mcp.Tool] | None = None
        self.relisted: trio.Event | None = None
        self.lost = trio.Event()
        self._changed = trio.Event()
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
                # A result that breaks its output schema is still that of a call which took effect.
                async with mcp.Client(self._watched(), cache=None, validate_tool_results=False) as client:
                    self.tools = await _list_tools(client)
                    start.relative_deadline = float("inf")
                    self._client = client
                    self._settled.set()
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._relist, client)
                        nursery.start_soon(self._listen, client)
                        await self.lost.wait()
                        nursery.cancel_scope.cancel()
            if start.cancelled_caught:
                self._failure = TimeoutError(f"no list of tools within start_timeout={self._start_timeout:g}")
        except Exception as error:
            self._failure = error
            while isinstance(self._failure, BaseExceptionGroup):
                self._failure = self._failure.exceptions[0]
        finally:
            self.lost.set()
            self._settled.set()
            if self.relisted is not None:
                self.relisted.set()
            self.relisted = None

    def _note_change(self) -> None:
        if self.relisted is None:
            self.relisted = trio.Event()
        self._changed.set()

    async def _relist(self, client: mcp.Client) -> None:
        """If a listing fails, the last one stands."""
        while True:
            await self._changed.wait()
            self._changed = trio.Event()
            with trio.move_on_after(self._start_timeout), suppress(mcp.MCPError, ValueError):
                self.tools = await _list_tools(client)
            if self.relisted is not None and not self._changed.is_set():
                self.relisted.set()
                self.relisted = None

    async def _listen(self, client: mcp.Client) -> None:
        """From the protocol's version 2026-07-28, a server tells of changes only while it is asked to."""
        capability = client.server_capabilities.tools
        pause = 1
        while capability and capability.list_changed:
            try:
                async with client.listen(tools_list_changed=True) as changes:
                    self._note_change()  # One may have come while nobody listened.
                    async for _ in changes:  # `_watched` has seen each.
                        pause = 1
            except ListenNotSupportedError:
                return
            except (mcp.MCPError, SubscriptionLost):
                pass
            await trio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _inspect(self, message: object) -> None:
        content = getattr(message, "message", None)
        if isinstance(content, mcp.types.JSONRPCResponse):
            mend(content.result, self._name)
        elif getattr(content, "method", None) == "notifications/tools/list_changed":
            self._note_change()  # Here, so that it is known before the result of the call that caused it.

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """Notice at once that the server is gone. Otherwise the next call would seem to have been lost on the way."""
        send, receive = anyio.create_memory_object_stream[Any]()

        async def forward() -> None:
            with send:
                async for message in read:
                    self._inspect(message)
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
        try:
            page = await client.list_tools(cursor=cursor)
        except mcp.MCPError as error:
            if cursor == "" and not isinstance(error, ConnectionClosedError):
                return tools
            raise
        tools += page.tools
        cursor = page.next_cursor
        # An empty cursor is a cursor, but some servers write it for none: they refuse it, or give it again.
        if cursor is None or (cursor == "" and cursor in seen):
            return tools
    raise ValueError("its list of tools goes round in a circle")
