"""One connection to an MCP server, from its start to its loss."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio

from hookbus.lowlevel import Flag

from ..._extras import needs
from ._replies import mend
from ._transports import TOO_LARGE, Transport, is_too_large

with needs("mcp"):
    import mcp
    from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
    from mcp.shared.exceptions import ConnectionClosedError

_LONGEST_PAUSE = 60  # Seconds between attempts to hear of changes again.


class Connection:
    """The SDK's client has to be entered and left by one task. That task calls `run`, and any other `client`.

    Attributes:
        tools: What the server last listed, on this connection or an earlier one. A new list replaces it.
        relisted: While a change is known of and not yet listed, a flag that is set when it has been.
        overflowed: Whether it was closed for a message that is too large.
    """

    def __init__(self, name: str, transport: Transport, start_timeout: float, tools: list[mcp.Tool]) -> None:
        self._name, self._transport, self._start_timeout, self.tools = name, transport, start_timeout, tools
        self.relisted: Flag | None = None
        self.overflowed = False
        self.lost, self._settled, self._changed = Flag(), Flag(), Flag()
        self._client: mcp.Client | None = None
        self._failure: BaseException = TimeoutError(f"no list of tools within start_timeout={start_timeout:g}")

    async def client(self) -> mcp.Client:
        await self._settled.wait()
        if self._client is None:
            is_large = self.overflowed or is_too_large(self._failure)
            cause = f"it {TOO_LARGE}" if is_large else f"{type(self._failure).__name__}: {self._failure}"
            raise ConnectionError(f"Could not connect to the MCP server {self._name!r} ({cause}).") from self._failure
        return self._client

    async def run(self) -> None:
        try:
            with anyio.move_on_after(self._start_timeout) as start:
                # A result that breaks its output schema is still that of a call which took effect.
                connecting = mcp.Client(self._watched(), cache=None, validate_tool_results=False)
                async with connecting as client, anyio.create_task_group() as tasks:
                    self.tools = await _list_tools(client)
                    start.deadline = math.inf
                    self._client = client
                    self._settled.set()
                    tasks.start_soon(self._relist, client)
                    tasks.start_soon(self._listen, client)
                    await self.lost.wait()
                    tasks.cancel_scope.cancel()
        except Exception as error:
            self._failure = error
            while isinstance(self._failure, BaseExceptionGroup):
                self._failure = self._failure.exceptions[0]
        finally:
            self.lost.set()
            self._settled.set()
            self._note_listed()

    def _note_change(self) -> None:
        self.relisted = self.relisted or Flag()
        self._changed.set()

    def _note_listed(self) -> None:
        if self.relisted:
            self.relisted.set()
        self.relisted = None

    async def _relist(self, client: mcp.Client) -> None:
        """If a listing fails, the last one stands."""
        while True:
            await self._changed.wait()
            self._changed = Flag()
            with anyio.move_on_after(self._start_timeout), suppress(mcp.MCPError, ValueError):
                self.tools = await _list_tools(client)
            if not self._changed.is_set():
                self._note_listed()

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
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    @asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """The transport, with each message seen here before the SDK reads it, and its end noticed at once.

        Otherwise the next call to a server that is gone would seem to have been lost on the way.
        """
        send, receive = anyio.create_memory_object_stream[Any]()

        async def forward() -> None:
            with send:
                async for message in read:
                    content = getattr(message, "message", None)
                    if isinstance(content, mcp.types.JSONRPCResponse):
                        mend(content.result, self._name)
                    elif getattr(content, "method", None) == "notifications/tools/list_changed":
                        self._note_change()  # Here, so that it is known before the result of the call that caused it.
                    elif is_too_large(message):  # Nothing says which call it answers, so all of them are lost.
                        self.overflowed = True
                        break
                    await send.send(message)
            self.lost.set()

        with receive:
            async with self._transport() as (read, write), anyio.create_task_group() as tasks:
                tasks.start_soon(forward)
                yield receive, write
                tasks.cancel_scope.cancel()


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
