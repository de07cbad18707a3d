"""Usage and messages in the forms that OpenTelemetry's GenAI conventions give them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import msgspec

from hookbus import Block, Message, Text, ToolResult, ToolUse, Usage

SCHEMA = "https://opentelemetry.io/schemas/1.41.0"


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
