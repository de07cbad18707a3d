"""The SDK's two ways to reach a server, each with a limit on the size of a message."""

from __future__ import annotations

import codecs
import re
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from encodings import utf_8
from typing import Any, TextIO, TypeAlias, cast

import msgspec

from ..._extras import needs

with needs("mcp"):
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

Transport: TypeAlias = Callable[[], AbstractAsyncContextManager[Any]]

MAX_MESSAGE = 32 * 2**20
TOO_LARGE = "sent a message of over 32 MiB, or one that is nested over 200 deep"  # The depth is the SDK's limit.


def is_too_large(error: object) -> bool:
    """The SDK has no class for either limit, so this goes by the words of its errors, and of ours."""
    words = f"{error} {error.__cause__}" if isinstance(error, Exception) else ""
    return bool(re.search(r"recursion limit exceeded|exceeded the \d+ byte limit|over 32 MiB", words))


class _BoundedLines(utf_8.IncrementalDecoder):
    """UTF-8 that cuts an endless line off, and follows it with one that fails to parse in the words above.

    The SDK reads a process's lines with no limit, and their encoding is the one thing that it lets us choose.
    """

    _length = 0

    def decode(self, input: Any, final: bool = False) -> str:
        if self._length > MAX_MESSAGE:
            return ""
        self._length = len(input) - input.rfind(b"\n") if b"\n" in input else self._length + len(input)
        return "\nover 32 MiB\n" if self._length > MAX_MESSAGE else super().decode(input, final)


_CODEC = codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=_BoundedLines, name="hookbus_mcp")
codecs.register({_CODEC.name: _CODEC}.get)


def over_stdio(**parameters: Any) -> Transport:
    server = mcp.StdioServerParameters(**parameters, encoding=_CODEC.name)
    # `sys.stderr` may have been replaced by something that a process cannot write to.
    return lambda: mcp.stdio_client(server, cast(TextIO, sys.__stderr__))


def over_http(url: str, headers: Mapping[str, str] | None, auth: httpx2.Auth | None) -> Transport:
    @asynccontextmanager
    async def transport() -> AsyncIterator[Any]:
        status = 0

        async def check(response: httpx2.Response) -> None:
            nonlocal status
            status = response.status_code
            if response.is_success and _has_type(response, "text/event-stream"):
                return  # The SDK bounds each of its events.
            _bound_body(response)
            if await _is_lost(response):  # The SDK would say that it failed, and it would be sent again.
                raise httpx2.ReadError(f"HTTP {status}, with no reply from the server")

        timeout = httpx2.Timeout(30, read=None)  # A call's own timeout bounds the wait for its reply.
        http = httpx2.AsyncClient(headers=headers, auth=auth, timeout=timeout, event_hooks={"response": [check]})
        connecting = streamable_http_client(  # One request's failure must not end the others.
            url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=MAX_MESSAGE
        )
        try:
            async with http, connecting as streams:
                yield streams
        except Exception as error:
            if status in (401, 403):  # The SDK's error leaves that out.
                raise PermissionError(f"HTTP {status}; check the credentials in headers= or auth=") from error
            raise

    return transport


def _has_type(response: httpx2.Response, media_type: str) -> bool:
    return bool(response.headers.get("content-type", "").lower().startswith(media_type))


def _bound_body(response: Any) -> None:
    """Count the bytes as they are after decompression."""
    chunks = response.aiter_bytes

    async def bounded() -> AsyncIterator[bytes]:
        size = 0
        async for chunk in chunks():
            size += len(chunk)
            if size > MAX_MESSAGE:
                raise httpx2.ReadError(TOO_LARGE)
            yield chunk

    response.aiter_bytes = bounded


class _Envelope(msgspec.Struct):
    jsonrpc: str


async def _is_lost(response: httpx2.Response) -> bool:
    """Whether a request may have been acted on, though no reply of the server's came back."""
    if response.status_code in (502, 504):
        return True
    if 300 <= response.status_code < 500 or b'"method":"tools/call"' not in await response.request.aread():
        return False
    with suppress(ValueError):
        try:
            msgspec.json.decode(await response.aread(), type=_Envelope)
        except RecursionError:
            raise httpx2.ReadError(TOO_LARGE) from None
        return not _has_type(response, "application/json")
    return True
