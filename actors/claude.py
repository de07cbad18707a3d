"""Claude, through Anthropic's SDK."""

from __future__ import annotations

import inspect
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import anthropic
import msgspec
import trio

from hookbus import Usage

from ._claude_errors import classify
from ._claude_options import Options
from ._wire import Json, Prefix, ReplyReader, encode_messages, mark_for_cache
from .model import Failure, Model, ModelError, ModelReply, ModelRequest

__all__ = ["Claude"]

_CACHE = {True: {"type": "ephemeral"}, "1h": {"type": "ephemeral", "ttl": "1h"}, False: None}
# After a whole reply, the end of the body only frees the connection for reuse. That is not worth a long wait.
_LINGER = 1.0


class Claude(Model):
    """Anthropic's models, or any server that speaks the Messages API.

    Args:
        model: The model's id.
        base_url: Another server. By default the SDK chooses, from its environment variables and profiles.
        api_key: By default the SDK looks for one, starting with ANTHROPIC_API_KEY.
        client: Your own async client, such as `AsyncAnthropicBedrock()`. You close it.
        max_tokens: The longest reply, thinking included.
        cache: Prompt caching: True for five minutes, "1h" for an hour, False for none.
        max_retries: How often the loop repeats a call that failed for a passing reason.
        stall_timeout: The seconds for which the server may send nothing.
        timeout: The seconds that one attempt may take in all.
        allow_server_tools: Accept `tools`, `mcp_servers` and `container`, which no guard can see.
        options: Any other argument of the SDK's `messages.create`, such as `thinking={"type": "adaptive"}`.
    """

    provider = "anthropic"

    def __init__(
        self,
        model: str = "claude-opus-5-6",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        max_tokens: int = 16_000,
        cache: bool | Literal["1h"] = True,
        max_retries: int = 3,
        stall_timeout: float = 120,
        timeout: float = 1800,
        allow_server_tools: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(model, str) or not model.strip():
            raise TypeError("model is an id, as in Claude('claude-sonnet-5-6'). Your own client goes in client=.")
        if client is not None and not inspect.iscoroutinefunction(getattr(client, "post", None)):
            raise TypeError(f"client is an async one, such as anthropic.AsyncAnthropic(), not {type(client).__name__}.")
        if client is not None and (base_url is not None or api_key is not None):
            raise TypeError("A client has its own base_url and api_key. Pass them to the client, not to Claude.")
        if base_url is not None:
            _check_url(base_url)
        if cache not in _CACHE:
            raise ValueError(f"cache is True, False or '1h', not {cache!r}.")
        for name, count, least in (("max_tokens", max_tokens, 1), ("max_retries", max_retries, 0)):
            if type(count) is not int or count < least:
                raise ValueError(f"{name} is a whole number from {least} up, not {count!r}.")
        for name, seconds in (("stall_timeout", stall_timeout), ("timeout", timeout)):
            if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
                raise ValueError(f"{name} is a number of seconds above 0, not {seconds!r}.")
        self.id = model
        self.max_retries = max_retries
        self._options = Options({"max_tokens": max_tokens, **options}, allow_server_tools=allow_server_tools)
        self._allow_server_tools = allow_server_tools
        self._cache = _CACHE[cache]
        self._stall_timeout = stall_timeout
        self._timeout = timeout
        self._base_url = base_url
        self._api_key = api_key
        self._client: anthropic.AsyncAnthropic | None = client
        # What each broken attempt cost, kept beside its exception so that the exception stays the SDK's own.
        self._spent: WeakKeyDictionary[Exception, Usage] = WeakKeyDictionary()

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        if self._client is not None:  # The user's own.
            yield
            return
        self._client = client = anthropic.AsyncAnthropic(base_url=self._base_url, api_key=self._api_key)
        try:
            yield
        finally:
            self._client = None
            with trio.move_on_after(_LINGER, shield=True):
                await client.close()

    async def respond(self, request: ModelRequest) -> ModelReply:
        body, prefix = self._body(request)
        reader = ReplyReader(prefix, allow_server_tools=self._allow_server_tools)
        try:
            return await self._read(body, reader, request)
        except (anthropic.AnthropicError, ModelError) as error:
            self._spent[error] = reader.usage
            raise

    def diagnose(self, error: Exception) -> Failure:
        if not isinstance(error, anthropic.AnthropicError | ModelError):
            return super().diagnose(error)
        failure = super().diagnose(error) if isinstance(error, ModelError) else classify(error)
        return msgspec.structs.replace(failure, usage=self._spent.get(error, Usage()))

    def _body(self, request: ModelRequest) -> tuple[Json, Prefix]:
        body = {**self._options.body, "model": self.id, "stream": True}
        system = [{"type": "text", "text": request.system}] if request.system and request.system.strip() else []
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
            for tool in request.tools
        ] + body.pop("tools", [])
        if system:
            body["system"] = [*system]
        if tools:
            body["tools"] = [*tools]
        else:  # A hook may have taken every tool away, and the API refuses a choice among none.
            body.pop("tool_choice", None)
        prefix = Prefix(self.id, system, tools)
        body["messages"] = encode_messages(request.messages, prefix)
        if self._cache:
            mark_for_cache(body, self._cache)
        return body, prefix

    async def _read(self, body: Json, reader: ReplyReader, request: ModelRequest) -> ModelReply:
        with trio.move_on_after(self._timeout) as attempt:
            try:
                async with self._events(body) as events:
                    while text := await _next_text(events, reader):
                        await request.on_text(text)
                    if reader.reply:
                        attempt.relative_deadline = _LINGER
                        with suppress(Exception):
                            await anext(events, None)
            except anthropic.APITimeoutError as error:
                message = f"The server sent nothing for {self._stall_timeout:g} s. If it is slow, raise stall_timeout."
                raise ModelError(message, code="stalled", retryable=True) from error
        if reader.reply:
            return reader.reply
        if attempt.cancelled_caught:
            message = f"The reply was not finished after {self._timeout:g} s. To wait longer, raise Claude's timeout."
            raise ModelError(message, code="timeout", retryable=True)
        raise ModelError("The server's reply ended before it was complete.", code="incomplete", retryable=True)

    @asynccontextmanager
    async def _events(self, body: Json) -> AsyncIterator[AsyncIterator[Any]]:
        if self._client is None:
            raise ModelError("Claude has not been started. Give it to an Agent, or use `await bus.spawn(claude)`.")
        try:
            # `post` skips the SDK's typed events, which cost more than all the rest. The body stays a dict, since
            # the Bedrock and Vertex clients rewrite it.
            stream = await self._client.post(
                "/v1/messages?beta=true" if "anthropic-beta" in self._options.headers else "/v1/messages",
                body=body,
                options={
                    "headers": self._options.headers,
                    "params": self._options.query,
                    "timeout": self._stall_timeout,
                    "max_retries": 0,
                },
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            )
        except TypeError as error:
            if "authentication method" not in str(error):  # The SDK has no type for a missing key.
                raise
            raise ModelError("No API key was found. Set ANTHROPIC_API_KEY.", code="authentication") from None
        events = aiter(stream)
        try:
            yield events
        finally:
            # Closing the stream would leave the generators beneath it to the garbage collector, which cannot await.
            # A cancelled read unwinds them all, and they close the connection.
            with trio.CancelScope(deadline=-math.inf), suppress(Exception):
                async for _ in events:
                    pass


def _check_url(base_url: str) -> None:
    url = urlsplit(base_url)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("base_url starts with http:// or https://, as in http://127.0.0.1:8080.")
    if url.path.rstrip("/").endswith(("/v1", "/v1/messages")):
        raise ValueError("base_url stops before /v1, since /v1/messages is added to it.")


async def _next_text(events: AsyncIterator[Any], reader: ReplyReader) -> str | None:
    """Read on until there is text to pass on, or nothing more to come."""
    try:
        while not reader.reply and (event := await anext(events, None)) is not None:
            if text := reader.feed(event):
                return text
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        message = "The server sent something that is not a reply of the Messages API."
        raise ModelError(message, code="bad_reply", retryable=True) from error
    return None
