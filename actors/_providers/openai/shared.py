"""What Chat Completions and the Responses API have in common."""

# A reader is a Struct, which copies an empty default for each instance.
# ruff: noqa: RUF012

from __future__ import annotations

import re
import secrets
from typing import Any

import msgspec

from hookbus import Block, Document, Image, Opaque, Text, ToolResult, ToolSpec, ToolUse, Usage

from ...model import ModelRequest
from ..attachments import data_url, plain_text
from ..blocks import CHAT_PARTS, OPENAI, RESPONSES_PARTS, Json, Traced, digest, image_link, left_out
from ..reader import Reader, count
from ..schemas import for_output, for_tool
from ..servers import Server

_LONGEST_NAME = 64
_NAME = re.compile(rf"[a-zA-Z0-9_-]{{1,{_LONGEST_NAME}}}")


def tool_name(name: str) -> str:
    """A name that the API takes. Claude allows longer ones, and a model can make up any."""
    if _NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^a-zA-Z0-9_-]", "_", name) or "unnamed"
    return f"{readable[: _LONGEST_NAME - 9]}_{digest(name)[:8]}"


class OpenAIReader(Reader, kw_only=True):
    """`origin` stands for the server and the model. What they alone understand goes back only to them."""

    origin: str
    _text: list[str] = []
    _ids: set[str] = set()

    def _own_name(self, sent_name: str) -> str:
        """Undo `tool_name`."""
        tools = self.request.tools if sent_name[-9:-8] == "_" else ()
        return next((tool.name for tool in tools if tool_name(tool.name) == sent_name), sent_name)

    def _new_id(self, given: str) -> str:
        """Some servers give no id, or the same to every call."""
        if not given or given in self._ids:
            given = f"call_{secrets.token_hex(12)}"
        self._ids.add(given)
        return given

    def _keep(self, fields: Json) -> Json | None:
        """A block's `extra`, for `kept` to read."""
        return {OPENAI: {"origin": self.origin, "fields": fields}} if fields else None


def kept(block: Text | ToolUse, origin: str) -> Json:
    """The fields that this server and model gave the block, and want back."""
    mine = (block.extra or {}).get(OPENAI)
    return dict(mine["fields"]) if mine and mine["origin"] == origin else {}


def read_usage(usage: Json, input_key: str, output_key: str) -> Usage:
    """OpenAI counts cached tokens as input, and reasoning as output. Some servers add reasoning only to the total."""
    total_input, details = count(usage, input_key), usage.get(f"{input_key}_details")
    read = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    written = count(details, "cache_write_tokens")
    output = max(count(usage, output_key), count(usage, "total_tokens") - total_input)
    return Usage(max(total_input - read - written, 0), output, read, written)


def function_of(tool: ToolSpec) -> Json:
    description, schema = for_tool(tool)
    parameters = {"properties": {}, **_with_items(schema)}
    return {"name": tool_name(tool.name), "description": description, "parameters": parameters}


def _with_items(schema: Any) -> Any:
    """The API refuses an array whose `items` is not a schema, as that of a bare `list` or a tuple."""
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    mended = {key: _with_items(value) for key, value in schema.items()}
    kinds = schema.get("type")
    if "array" in (kinds if isinstance(kinds, list) else [kinds]) and not isinstance(schema.get("items"), dict):
        mended["items"] = {}
    return mended


def add_tools(body: Json, functions: list[Json]) -> None:
    body["tools"] = functions + body.get("tools", [])
    if not body["tools"]:  # A hook may have taken every tool away, and the API refuses these with none.
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            body.pop(name, None)


def output_format(request: ModelRequest, server: Server) -> Json | None:
    """What has the API enforce the output's schema, if it can."""
    if request.tools and not server.schema_with_tools:  # It would hold all that the model writes to the schema.
        return None
    schema = for_output(request.output_schema, all_required=True)
    return {"name": "output", "schema": schema, "strict": True} if schema and schema.get("type") == "object" else None


def call_of(call: ToolUse, name: str) -> Json:
    return {"name": name, "arguments": msgspec.json.encode(call.input).decode()}


def user_part(block: Block, api: str) -> Json:
    """A block of a prompt or a result, as a part of a message of the API "chat" or "responses"."""
    is_chat = api == "chat"
    match block:
        case Opaque() if block.data.get("type") in (CHAT_PARTS if is_chat else RESPONSES_PARTS):
            return Traced(block, block.data)
        case Image() | Opaque() if url := data_url(block) if isinstance(block, Image) else image_link(block):
            if is_chat:
                return Traced(block, {"type": "image_url", "image_url": {"url": url}})
            return Traced(block, {"type": "input_image", "image_url": url, "detail": "auto"})
        case Opaque():
            text = left_out(block)
        case Document(media_type="text/plain"):  # Every server reads text, and few read a file.
            text = "\n\n".join(filter(None, [block.title, plain_text(block)]))
        case Document():
            file = {"filename": block.title or "document.pdf", "file_data": data_url(block)}
            return Traced(block, {"type": "file", "file": file} if is_chat else {"type": "input_file", **file})
        case Text():
            text = block.text
    return {"type": "text" if is_chat else "input_text", "text": text}


def result_text(result: ToolResult) -> str:
    """Neither API has a flag for a call that failed, so the text says it."""
    text = result.text
    return f"Error: {text}" if result.is_error and not text.lower().startswith("error") else text
