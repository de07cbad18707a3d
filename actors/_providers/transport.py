"""One request through a provider's SDK: its client, its deadlines and the reading of its reply.

Anthropic's and OpenAI's SDKs are built alike, so one class serves both. It uses them for credentials, addresses and
exceptions, and passes over their typed requests and events, which cost more than all the rest of a call.
"""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import anyio
import httpx2
import msgspec

from hookbus.lowlevel import LoopLocal, amount

from ..model import ModelError, ModelReply
from .blocks import Json
from .connections import limit_errors, shared_pool
from .failures import error_fields
from .reader import ErrorInStream, Reader, bad_reply

_LONGEST_CONNECT = 30
# After a whole reply, the end of the body only frees the connection for reuse. That is not worth a long wait.
_LINGER = 1.0
# The SDKs have no type of exception for a missing key.
_LACKS_KEY = re.compile("authentication method|Missing credentials|Could not resolve authentication")
_KEY_ADVICE = {
    "anthropic": "Set ANTHROPIC_API_KEY.",
    "openai": "Set OPENAI_API_KEY: to any text, if the server needs none.",
}

# Each transport's SDK client on this loop, with the pool that it was made for.
_clients: LoopLocal[WeakKeyDictionary[Transport, tuple[object, Any]]] = LoopLocal(WeakKeyDictionary)


@dataclass(eq=False, repr=False)
class Transport:
    """The way to one server: through the user's client, or through one that each event loop makes for itself."""

    sdk: Any
    base_url: str | None
    api_key: str | None
    client: Any
    stall_timeout: float
    timeout: float

    def __post_init__(self) -> None:
        if self.client is not None and not inspect.iscoroutinefunction(getattr(self.client, "post", None)):
            example = f"{self.sdk.__name__}.{self.sdk.AsyncClient.__name__}()"
            raise TypeError(f"client is an async one, such as {example}, not {type(self.client).__name__}.")
        if self.client is not None and (self.base_url is not None or self.api_key is not None):
            raise TypeError("A client has its own base_url and api_key. Pass them to the client, not to the model.")
        if self.base_url is not None:
            url = urlsplit(self.base_url)
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("base_url starts with http:// or https://, as in http://127.0.0.1:8080.")
        for name, seconds in (("stall_timeout", self.stall_timeout), ("timeout", self.timeout)):
            amount(name, seconds, "seconds")
        if self.client is not None:
            limit_errors(self.client._client)

    @property
    def address(self) -> str | None:
        """The server's URL, unless the choice is left to the SDK."""
        address = getattr(self.client, "base_url", self.base_url)
        return str(address) if address else None

    def forget_key(self) -> None:
        """Have the next request look for a key again."""
        _clients.get().pop(self, None)

    async def exchange(self, path: str, body: Json, options: Json, reader: Reader) -> ModelReply:
        """Post the body, and give the reader the answer. `options` are the SDK's for one request."""
        chunks = None
        try:
            with anyio.move_on_after(self.timeout):
                stream = await self._post(path, body, options)
                # Bedrock has a framing of its own, which the SDK knows.
                is_bedrock = "amazon.eventstream" in stream.response.headers.get("content-type", "")
                chunks = aiter(stream) if is_bedrock else stream.response.aiter_bytes()
                return await self._read(chunks, stream.response, reader)
        except ErrorInStream as error:
            message = str(error_fields(error.args[0])["message"])
            raise self.sdk.APIStatusError(message, response=stream.response, body=error.args[0]) from None
        finally:
            if chunks:
                await _drain(chunks, stream.response, _LINGER if reader.reply else 0)
        message = f"The reply was not finished after {self.timeout:g} s. To wait longer, raise the model's timeout."
        raise ModelError(message, code="timeout", retryable=True)

    async def _post(self, path: str, body: Json, options: Json) -> Any:
        # Bedrock's, Vertex's and Azure's clients rewrite the body, so for a user's client it stays a dict. The SDK
        # copies a dict before it encodes it, which takes far longer.
        payload: Json = {"body": body} if self.client else {"content": msgspec.json.encode(body)}
        timeout = httpx2.Timeout(self.stall_timeout, connect=min(self.stall_timeout, _LONGEST_CONNECT))
        options = {**options, "timeout": timeout, "max_retries": 0}  # The loop owns retries.
        try:
            client = self.client or await self._own_client()
            untyped = self.sdk.AsyncStream[object]
            return await client.post(path, options=options, cast_to=object, stream=True, stream_cls=untyped, **payload)
        except (self.sdk.APITimeoutError, httpx2.RequestError) as error:
            raise self._broken(error, error.request) from error
        except Exception as error:
            if isinstance(error, self.sdk.APIError) or not _LACKS_KEY.search(str(error)):
                raise
            advice = _KEY_ADVICE[self.sdk.__name__]
            raise ModelError(f"No API key was found. {advice}", code="authentication") from None

    async def _own_client(self) -> Any:
        pool, clients = await shared_pool(self.sdk), _clients.get()
        if self not in clients or clients[self][0] is not pool:
            address = {"base_url": self.base_url} if self.base_url else {}
            clients[self] = pool, self.sdk.AsyncClient(api_key=self.api_key, http_client=pool, **address)
        return clients[self][1]

    async def _read(self, chunks: AsyncIterator[Any], response: httpx2.Response, reader: Reader) -> ModelReply:
        while not reader.reply:
            try:
                chunk = await anext(chunks, None)
            except self.sdk.APIStatusError:
                raise
            except Exception as error:  # A user's client may be built on another HTTP library, with its own errors.
                raise self._broken(error, response.request) from error
            # From Bedrock, the SDK gives whole events.
            reader.feed(f"data: {json.dumps(chunk)}\n\n".encode() if isinstance(chunk, dict) else chunk)
            await reader.pass_pieces_on()
        return reader.reply

    def _broken(self, error: Exception, request: httpx2.Request) -> Any:
        """The exception for a connection that failed. OpenAI's aiohttp client calls even a refused one a timeout."""
        if any(isinstance(each, httpx2.ReadTimeout | httpx2.WriteTimeout) for each in (error, error.__cause__)):
            message = f"The server sent nothing for {self.stall_timeout:g} s. If it is slow, raise stall_timeout."
            return ModelError(message, code="stalled", retryable=True)
        if isinstance(error, ValueError):
            return bad_reply()
        return self.sdk.APIConnectionError(request=request)


async def _drain(chunks: AsyncIterator[Any], response: httpx2.Response, seconds: float) -> None:
    """Read on until the body ends or the time is up, which frees the connection.

    Only a read that ends, fails or is cancelled unwinds all the generators beneath the response. Closing it would
    leave them to the garbage collector, which cannot await.
    """
    with anyio.move_on_after(seconds) as scope, suppress(Exception):
        async for _ in chunks:
            if scope.cancel_called:  # A read that always finds data never waits, and so is never cancelled.
                with anyio.CancelScope(shield=True):
                    await response.aclose()
