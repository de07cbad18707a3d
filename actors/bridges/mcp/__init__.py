"""An MCP server's tools, as tools like any other."""

from __future__ import annotations

import hashlib
import math
import os
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

import anyio

from hookbus import Actor, Bus, ToolResult, ToolSpec
from hookbus.lowlevel import Flag, Maybe, matches

from ... import OutcomeUnknown, Tool, ToolContext
from ..._extras import needs
from ..._json_schema import Schema
from ..._tools.origin import Origin
from ._connection import Connection
from ._replies import result_of, warn_left_out
from ._transports import TOO_LARGE, is_too_large, over_http, over_stdio

with needs("mcp"):
    import httpx2
    import mcp
    import pydantic
    from mcp import types
    from mcp.shared.dispatcher import ProgressFnT
    from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

__all__ = ["MCPTools"]

_LONGEST_NAME = 128


class MCPTools(Actor):
    """`MCPTools("command", ["argument"])` or `MCPTools(url="https://...")` goes in `tools=[...]`.

    It connects when the first agent starts, and again for the next call after the server was lost. `only`, `parallel`
    and `idempotent` take the server's own names for its tools, or globs; `prefix` goes before the names that the model
    and the subscribers see. `auth` takes the MCP SDK's providers, such as `OAuthClientProvider`.
    """

    def __init__(
        self,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | None = None,
        prefix: str = "",
        only: str | Iterable[str] = "*",
        parallel: str | Iterable[str] = (),
        idempotent: str | Iterable[str] = (),
        timeout: float | None = 300,
        start_timeout: float = 60,
    ) -> None:
        if command and (url, headers, auth) == (None, None, None):
            if isinstance(args, str) or "://" in os.fspath(command):
                raise TypeError("Call it as MCPTools('python', ['server.py']), or as MCPTools(url='https://...').")
            self.name = os.path.basename(command)
            self._transport = over_stdio(
                command=os.fspath(command), args=[os.fspath(a) for a in args], env=env, cwd=cwd and os.fspath(cwd)
            )
        elif url and (command, env, cwd) == (None, None, None) and not args:
            if (parts := urlsplit(url)).scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("url takes the address of a streamable HTTP server, as in 'https://example.com/mcp'.")
            self.name = parts.hostname  # The rest may hold a secret, and the model reads this name.
            self._transport = over_http(url, headers, auth)
        else:
            raise TypeError("Give either a command, with args, env and cwd, or url=, with headers and auth.")
        if not re.fullmatch(r"[a-zA-Z0-9_-]{0,64}", prefix):
            raise ValueError("prefix takes up to 64 letters, digits, _ and -, as in prefix='github_'.")
        if not start_timeout > 0 or not (timeout is None or timeout > 0):
            raise ValueError("timeout and start_timeout take seconds above 0.")
        self._prefix, self._timeout, self._start_timeout = prefix, timeout, start_timeout
        self._only = _globs("only", only)
        self._parallel = _globs("parallel", parallel)
        self._idempotent = _globs("idempotent", idempotent)
        self._tools: list[_ServerTool] | None = None
        self._listing: list[mcp.Tool] = []
        self._names: dict[str, str] = {}
        self._connection: Connection | None = None

    def __iter__(self) -> Iterator[Tool]:
        if self._tools is None:
            raise RuntimeError("A server's tools are known once it runs. Write tools=[server], and choose with only=.")
        if self._connection and self._connection.tools is not self._listing:
            self._adopt(self._connection.tools)
        return iter(self._tools)

    @property
    def _relisted(self) -> Flag | None:
        """An agent waits for this before it offers the tools."""
        return self._connection.relisted if self._connection else None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._connection = None
        self._wanted, wanted = anyio.create_memory_object_stream[Connection](math.inf)

        async def connect() -> None:
            async for connection in wanted:  # One at a time, so that a process has gone before the next one starts.
                await connection.run()

        async with self._wanted, wanted, anyio.create_task_group() as tasks:
            tasks.start_soon(connect)
            yield
            tasks.cancel_scope.cancel()

    def _connect(self) -> Connection:
        if self._connection is None or self._connection.lost.is_set():
            self._connection = Connection(self.name, self._transport, self._start_timeout, self._listing)
            self._wanted.send_nowait(self._connection)
        return self._connection

    async def on_spawn(self, bus: Bus) -> None:
        connection = self._connect()
        await connection.client()
        names = [tool.name for tool in connection.tools]
        for glob in (*self._only, *self._parallel, *self._idempotent):
            if glob != "*" and not isinstance(glob, Maybe) and not any(fnmatchcase(name, glob) for name in names):
                raise ValueError(
                    f"{glob!r} matches no tool of {self.name!r}, which has: {', '.join(names)}. "
                    f"If it may be absent, write hookbus.maybe({glob!r})."
                )
        self._adopt(connection.tools)

    def _adopt(self, listing: list[mcp.Tool]) -> None:
        """A tool that is as it was stays the same object."""
        listed = {tool.name: tool for tool in listing}
        before = {tool._listed.name: tool for tool in self._tools or ()}
        self._listing, self._tools = listing, []
        for name, tool in listed.items():
            try:
                if name in before and before[name]._listed == tool:
                    self._tools.append(before[name])
                elif matches(name, self._only):
                    self._tools.append(_ServerTool(self, tool, self._prefix + self._usable(name, listed)))
            except ValueError as error:
                warn_left_out(name, self.name, error)

    def _usable(self, name: str, names: Iterable[str]) -> str:
        """MCP allows names that the API does not. Guards know a tool by its name, so a name never changes hands."""
        if name not in self._names:
            usable, room = _plain(name), _LONGEST_NAME - len(self._prefix)
            shared = usable != name and sum(_plain(other) == usable for other in names) > 1
            if len(usable) > room or shared or usable in self._names.values():
                usable = f"{usable[: room - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
            self._names[name] = usable
        return self._names[name]

    async def _call(
        self, name: str, input: Mapping[str, Any], report: ProgressFnT, *, again: bool = True
    ) -> types.CallToolResult:
        connection = self._connect()
        client = await connection.client()
        try:
            return await client.call_tool(name, dict(input), progress_callback=report)
        except pydantic.ValidationError as error:
            raise OutcomeUnknown(f"The MCP server {self.name!r} sent a result that cannot be read.") from error
        except SessionNotFoundError:  # The server has restarted, and refused the call unread.
            connection.lost.set()
            if not again:
                raise
            return await self._call(name, input, report, again=False)
        except mcp.MCPError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                message = f"The MCP server {self.name!r} cannot be reached. The call did not run."
                raise ConnectionError(message) from error
            if connection.overflowed or is_too_large(error):
                raise OutcomeUnknown(f"The MCP server {self.name!r} {TOO_LARGE}.") from error
            if isinstance(error, ConnectionClosedError):
                raise OutcomeUnknown(f"The MCP server {self.name!r} went away during this call.") from error
            raise


class _ServerTool(Tool):
    stoppable = False  # A server is told of a cancellation, but is free to go on.

    def __init__(self, server: MCPTools, listed: mcp.Tool, name: str) -> None:
        self._server, self._listed = server, listed
        self._schema = Schema(listed.input_schema)
        super().__init__(
            ToolSpec(name, listed.description or "", listed.input_schema),
            timeout=server._timeout,
            parallel=matches(listed.name, server._parallel),
            idempotent=matches(listed.name, server._idempotent),
        )
        self._tool_origin = Origin("mcp", server._prefix.strip("_-") or server.name, listed.name)

    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._schema.validate(input)

    async def run(self, input: Mapping[str, Any], context: ToolContext) -> ToolResult:
        async def report(progress: float, total: float | None, message: str | None) -> None:
            context.progress(message or (f"{progress:g}" if total is None else f"{progress:g} of {total:g}"))

        return result_of(await self._server._call(self._listed.name, input, report))


def _globs(option: str, given: str | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise TypeError(f"{option} takes tools' names or globs, as in {option}=['get_*']. For all, write '*'.")
    return (given,) if isinstance(given, str) else tuple(given)


def _plain(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
