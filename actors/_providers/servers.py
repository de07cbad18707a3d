"""Where servers and models differ in what they need of a request, as one table.

A host says which service it is. A model's name says what its history must be like, which holds behind a gateway and on
a local server too. Every row that fits applies, and a later one wins.
"""

from __future__ import annotations

import re
from typing import Any, Literal

import msgspec


class Server(msgspec.Struct, frozen=True):
    """What one model on one server needs. The defaults suit a server of which nothing is known.

    Attributes:
        provider: OpenTelemetry's name for the service, or else that of genai-prices.
        api: Which of OpenAI's APIs to speak, unless the user says.
        bound: The field of Chat Completions that bounds a reply.
        omits: The fields of Chat Completions that it refuses, and so gets only if the user sets them.
        reasons: It may be asked for its encrypted reasoning. A model that has none refuses such a request.
        call_id: What a call's id must match.
        alternates: The user and the assistant must take turns, and the last is not the assistant's.
        wants_reasoning: A message with calls must have `reasoning_content`, even if another model wrote it.
        wants_signature: The first call of a message must be signed, even if another model wrote it.
        schema_with_tools: It can call tools while a schema constrains its text.
        loads_tools: It takes a tool in mid-conversation, which keeps the prompt cache.
    """

    provider: str | None = None
    api: Literal["chat", "responses"] = "chat"
    bound: str = "max_tokens"
    omits: tuple[str, ...] = ()
    reasons: bool = True
    call_id: str = r".{1,40}"
    alternates: bool = False
    wants_reasoning: bool = False
    wants_signature: bool = False
    schema_with_tools: bool = False
    loads_tools: bool = False


_ANY = ".*"
_AZURE = r".*\.(openai|cognitiveservices|services\.ai)\.azure\.com"
_OPENAIS: dict[str, Any] = {"bound": "max_completion_tokens", "schema_with_tools": True}
_MISTRALS: dict[str, Any] = {"call_id": r"[a-zA-Z0-9]{9}", "alternates": True}
_NO_STORE: dict[str, Any] = {"omits": ("store",)}

# A pattern for the whole host, one to search the model's name for, and what then holds.
TABLE: list[tuple[str, str, dict[str, Any]]] = [
    (_ANY, r"(^|/)(gpt-[4-9]|o\d)", {"bound": "max_completion_tokens"}),
    (_ANY, r"gpt-([34]|5.*-chat)", {"reasons": False}),
    (_ANY, r"[sx]tral", _MISTRALS),
    (_ANY, r"gemma|sonar", {"alternates": True}),
    (_ANY, r"deepseek|kimi", {"wants_reasoning": True}),
    (_ANY, r"gemini", {"wants_signature": True}),
    (r"(.*\.)?api\.openai\.com", "", {"provider": "openai", "api": "responses", "loads_tools": True, **_OPENAIS}),
    (_AZURE, "", {"provider": "azure.ai.openai", **_OPENAIS}),
    # Azure's older API versions and other makers' models lack the Responses API, and these models' tools need it.
    (_AZURE, r"gpt-(5\.[6-9]|[6-9])", {"api": "responses"}),
    (r"api\.anthropic\.com", "", {"provider": "anthropic", **_NO_STORE}),
    (r"api\.anthropic\.com", r"claude-[a-z]+-(4-[5-9]|[5-9])", {"loads_tools": True}),
    (r"api\.mistral\.ai", "", {"provider": "mistral_ai", "omits": ("store", "stream_options"), **_MISTRALS}),
    (r"api\.deepseek\.com", "", {"provider": "deepseek", **_NO_STORE}),
    (r"api\.moonshot\.(ai|cn)", "", {"provider": "moonshotai", **_NO_STORE}),
    (r"generativelanguage\.googleapis\.com", "", {"provider": "gcp.gemini", **_NO_STORE}),
    (r".*aiplatform\.googleapis\.com", "", {"provider": "gcp.vertex_ai", **_NO_STORE}),
    (r"bedrock.*\.(amazonaws\.com|api\.aws)", "", {"provider": "aws.bedrock", **_NO_STORE}),
    (r"api\.groq\.com", "", {"provider": "groq", "wants_reasoning": False, **_NO_STORE}),
    (r"api\.cerebras\.ai", "", {"provider": "cerebras", "wants_reasoning": False, **_NO_STORE}),
    (r"api\.perplexity\.ai", "", {"provider": "perplexity", **_NO_STORE}),
    (r"api\.x\.ai", "", {"provider": "x_ai", **_NO_STORE}),
    (r"openrouter\.ai", "", {"provider": "openrouter"}),
    (r"api\.together\.(xyz|ai)", "", {"provider": "together"}),
    (r"api\.fireworks\.ai", "", {"provider": "fireworks"}),
]


def server_for(host: str, model: str) -> Server:
    needs: dict[str, Any] = {}
    for hosts, models, row in TABLE:
        if re.fullmatch(hosts, host) and re.search(models, model.lower()):
            needs |= row
    return Server(**needs)
