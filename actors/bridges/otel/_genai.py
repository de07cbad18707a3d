"""Models, usage and messages in the forms that OpenTelemetry's GenAI conventions give them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from hookbus import Block, Message, Text, ToolResult, ToolSpec, ToolUse, Usage

from ...model import Model

SCHEMA = "https://opentelemetry.io/schemas/1.41.0"

# The conventions require a provider also where no model takes part: for a tool, or a prompt that was refused.
NO_MODEL = {"gen_ai.provider.name": "hookbus"}

_SETTINGS: dict[str, type] = {
    "stream": bool,
    "max_tokens": int,
    "seed": int,
    "temperature": float,
    "top_p": float,
    "top_k": float,
    "frequency_penalty": float,
    "presence_penalty": float,
    "stop_sequences": tuple,
}


def model(asked: Model) -> dict[str, str]:
    return {"gen_ai.provider.name": asked.provider, "gen_ai.request.model": asked.id}


def server(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Only the host and the port: the rest of a URL may hold a key."""
    url = urlsplit(settings.get("base_url") or "")
    if not url.hostname:
        return {}
    return {"server.address": url.hostname, "server.port": url.port or {"http": 80}.get(url.scheme, 443)}


def request(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = [name for name in _SETTINGS if settings.get(name) is not None]
    return {f"gen_ai.request.{name}": _SETTINGS[name](settings[name]) for name in given}


def input_tokens(used: Usage) -> int:
    """The conventions count cached input in."""
    return used.total_tokens - used.output_tokens


def usage(used: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": input_tokens(used),
        "gen_ai.usage.output_tokens": used.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": used.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": used.cache_write_tokens,
    }


def messages(given: Iterable[Message], finish_reason: str | None = None) -> str:
    ending = {"finish_reason": finish_reason} if finish_reason else {}
    return _json([{"role": message.role, "parts": list(map(_part, message.content)), **ending} for message in given])


def instructions(system: str) -> str:
    return _json([_part(Text(system))])


def definitions(tools: Iterable[ToolSpec]) -> str:
    return _json([_definition(tool) for tool in tools])


def _definition(tool: ToolSpec) -> dict[str, Any]:
    return {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.input_schema}


def _part(block: Block) -> dict[str, Any]:
    match block:
        case Text():
            return {"type": "text", "content": block.text}
        case ToolUse():
            return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": block.input}
        case ToolResult():
            return {"type": "tool_call_response", "id": block.call_id, "response": block.text}
    # Files are too large for a span, and no hook can take a secret out of thinking.
    return {"type": type(block).__name__.lower()}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
