"""Claude, through Anthropic's SDK."""

from __future__ import annotations

from typing import Any, Literal
from urllib.parse import urlsplit

import anthropic
from anthropic.types.beta.message_create_params import MessageCreateParamsBase

from hookbus.lowlevel import whole

from ._providers.attachments import Limits
from ._providers.blocks import Json
from ._providers.claude.reply import MessagesReader
from ._providers.claude.request import mark_for_cache, write_request
from ._providers.provider import Provider
from ._providers.transport import Transport
from .model import ModelRequest

__all__ = ["Claude"]

_CACHE = {True: {"type": "ephemeral"}, "1h": {"type": "ephemeral", "ttl": "1h"}, False: None}


class Claude(Provider):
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

    # The API counts an image's 10 MB, and a request's 32 MB, in base64.
    _limits = Limits(image_bytes=10 * 2**20 * 3 // 4, document_bytes=32 * 2**20 * 3 // 4, pixels=8000)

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
        stall_timeout: float = 600,
        timeout: float = 1800,
        allow_server_tools: bool = False,
        **options: Any,
    ) -> None:
        transport = Transport(anthropic, base_url, api_key, client, stall_timeout, timeout)
        super().__init__(model, transport, max_retries, allow_server_tools)
        if base_url is not None and urlsplit(base_url).path.rstrip("/").endswith(("/v1", "/v1/messages")):
            raise ValueError("base_url stops before /v1, since /v1/messages is added to it.")
        if cache not in _CACHE:
            raise ValueError(f"cache is True, False or '1h', not {cache!r}.")
        whole("max_tokens", max_tokens, 1)
        self._set_options({"max_tokens": max_tokens, **options}, MessageCreateParamsBase.__annotations__)
        self._cache = _CACHE[cache]
        self._path = "/v1/messages?beta=true" if "anthropic-beta" in self._sdk_options["headers"] else "/v1/messages"
        # Behind a gateway, the host says nothing.
        if isinstance(client, anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicBedrockMantle):
            self.provider = "aws.bedrock"
        elif isinstance(client, anthropic.AsyncAnthropicVertex):
            self.provider = "gcp.vertex_ai"

    def _write(self, request: ModelRequest, body: Json) -> MessagesReader:
        prefix = write_request(body, request, loads_tools=self._server.loads_tools)
        if self._cache:
            mark_for_cache(body, self._cache)
        return MessagesReader(request, self.id, self._allow_server_tools, prefix=prefix)
