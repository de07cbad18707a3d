"""OpenAI's models and the services that copy its APIs, through OpenAI's SDK."""

from __future__ import annotations

from types import ModuleType
from typing import Any, Literal
from urllib.parse import urlsplit

from hookbus.lowlevel import whole

from ._extras import needs
from ._providers.attachments import Limits
from ._providers.blocks import Json, digest
from ._providers.openai import chat_request, responses_request
from ._providers.openai.chat_reply import ChatReader
from ._providers.openai.responses_reply import ResponsesReader
from ._providers.openai.shared import OpenAIReader
from ._providers.provider import Provider
from ._providers.transport import Transport
from .model import ModelRequest

__all__ = ["OpenAI"]

# Each API's path, the module that writes its requests, and the reader of its replies.
_APIS: dict[str, tuple[str, ModuleType, type[OpenAIReader]]] = {
    "chat": ("/chat/completions", chat_request, ChatReader),
    "responses": ("/responses", responses_request, ResponsesReader),
}


class OpenAI(Provider):
    """OpenAI's models, or any server that speaks Chat Completions or the Responses API. It needs the extra `openai`.

    Args:
        model: The model's id.
        api: "responses", the default on OpenAI's own service, or "chat" for Chat Completions, the default elsewhere.
        base_url: Another server, as in `http://127.0.0.1:11434/v1`. By default OPENAI_BASE_URL, or else OpenAI's.
        api_key: By default OPENAI_API_KEY.
        client: Your own async client, such as `AsyncAzureOpenAI()`. You close it.
        max_tokens: The longest reply, reasoning included. By default the server decides.
        max_retries: How often the loop repeats a call that failed for a passing reason.
        stall_timeout: The seconds for which the server may send nothing.
        timeout: The seconds that one attempt may take in all.
        allow_server_tools: Accept `tools`, `web_search_options` and `prompt`, which no guard can see.
        options: Any other argument of that API's `create` in the SDK, such as `reasoning_effort="low"`.
    """

    _limits = Limits(image_bytes=20 * 2**20, document_bytes=50 * 10**6)

    def __init__(
        self,
        model: str,
        *,
        api: Literal["chat", "responses"] | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        max_tokens: int | None = None,
        max_retries: int = 3,
        stall_timeout: float = 600,
        timeout: float = 1800,
        allow_server_tools: bool = False,
        **options: Any,
    ) -> None:
        # Not at the top, so that `from actors import *` works without the extra.
        with needs("openai"):
            import openai
            from openai.types.chat.completion_create_params import CompletionCreateParamsBase
            from openai.types.responses.response_create_params import ResponseCreateParamsBase
        transport = Transport(openai, base_url, api_key, client, stall_timeout, timeout)
        # Behind a gateway, the host says nothing.
        host = "any.openai.azure.com" if isinstance(client, openai.AsyncAzureOpenAI) else None
        super().__init__(model, transport, max_retries, allow_server_tools, host)
        known = {
            "chat": CompletionCreateParamsBase.__annotations__,
            "responses": ResponseCreateParamsBase.__annotations__,
        }
        if api not in (None, *known):
            raise ValueError(f"api is 'chat' or 'responses', not {api!r}.")
        if base_url is not None and urlsplit(base_url).path.rstrip("/").endswith(("/chat/completions", "/responses")):
            raise ValueError("base_url stops before /chat/completions or /responses, as in http://127.0.0.1:8080/v1.")
        if max_tokens is not None:
            whole("max_tokens", max_tokens, 1)
        needs_chat = options.keys() & (known["chat"].keys() - {*known["responses"], "reasoning_effort"})
        api = api or ("chat" if needs_chat else self._server.api)
        self._path, self._requests, self._reader = _APIS[api]
        # What a model reasoned goes back only to the same model on the same server.
        self._origin = digest(f"{api} {self._host} {model}")
        options = self._requests.with_defaults(options, max_tokens, self._server)
        self._set_options(options, [*known[api], "reasoning_effort"])
        if self._options.get("n", 1) != 1:
            raise ValueError("An agent reads one reply to each request, so n must be 1.")
        # Without this, the SDK would send OPENAI_ADMIN_KEY when it has no other.
        self._sdk_options["security"] = {"bearer_auth": True}

    def _write(self, request: ModelRequest, body: Json) -> OpenAIReader:
        self._requests.write_request(body, request, self._server, self._origin)
        return self._reader(request, self.id, self._allow_server_tools, origin=self._origin)
