"""What an MCP server sends: mended where the SDK would refuse all for one part, and made into results."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import Any, Literal

import msgspec

from hookbus import Document, Image, Text, ToolResult

from ..._attachments import attachment
from ..._extras import needs

with needs("mcp"):
    import pydantic
    from mcp import types

_BLOCK: pydantic.TypeAdapter[types.ContentBlock] = pydantic.TypeAdapter(types.ContentBlock)


class _Outline(msgspec.Struct):
    """What the SDK demands of an input schema."""

    type: Literal["object"]
    properties: dict[str, dict[str, Any] | bool] = {}
    required: list[str] = []
    dialect: str = msgspec.field(name="$schema", default="")


def mend(result: dict[str, Any], server: str) -> None:
    """Change a list of tools or a call's result in place, before the SDK reads it."""
    if isinstance(result.get("tools"), list):
        result["tools"] = [tool for listed in result["tools"] if (tool := _tool(listed, server))]
    elif isinstance(result.get("content"), list):
        result["content"] = [_part(part) for part in result["content"]]
    elif "structuredContent" in result:
        result["content"] = []


def _tool(listed: Any, server: str) -> dict[str, Any] | None:
    """Only the fields that are used, so that a fault in another costs nothing."""
    if not isinstance(listed, dict) or not isinstance(listed.get("name"), str) or not listed["name"]:
        warnings.warn(f"A tool of {server!r} is left out: it has no name.", stacklevel=1)
        return None
    match listed:
        case {"_meta": {"ui": {"visibility": list(audience)}}} if "model" not in audience:
            return None  # By MCP Apps, it is for the server's own page alone.
    try:
        given = msgspec.convert(listed.get("inputSchema") or {}, dict[str, Any])
        # Servers written in Go send null for an empty list or map.
        schema = {"type": "object"} | {keyword: value for keyword, value in given.items() if value is not None}
        msgspec.convert(schema, _Outline)
    except msgspec.ValidationError as error:
        warn_left_out(listed["name"], server, error)
        return None
    return {"name": listed["name"], "description": str(listed.get("description") or ""), "inputSchema": schema}


def warn_left_out(tool: str, server: str, why: object) -> None:
    warnings.warn(f"The tool {tool!r} of {server!r} is left out: {why}", stacklevel=1)


def _part(part: Any) -> Any:
    try:
        _BLOCK.validate_python(part)
    except ValueError:
        return {"type": "text", "text": "[Left out: a part of the result that MCP does not define.]"}
    return part


def result_of(reply: types.CallToolResult) -> ToolResult:
    content = [_block(part) for part in reply.content]
    texts = [part.text for part in reply.content if isinstance(part, types.TextContent)]
    if reply.structured_content is not None and not _spelt_out(reply.structured_content, texts):
        content += ToolResult.of(reply.structured_content).content
    return ToolResult(tuple(content), reply.is_error)


def _spelt_out(structured: Any, texts: list[str]) -> bool:
    """Whether the texts say all of it already. MCP asks that they do, but many only sum it up."""
    forms = [structured]
    if isinstance(structured, dict) and list(structured) == ["result"]:  # How servers wrap what is no object.
        forms.append(structured["result"])
    decoded = [_decoded(text) for text in texts]
    return bool(texts) and any(form in (*texts, *decoded, texts, decoded) for form in forms)


def _decoded(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text


def _block(part: types.ContentBlock) -> Text | Image | Document:
    """Whatever is text becomes `Text`, where a hook that reads `result.text` sees it."""
    match part:
        case types.TextContent():
            return Text(part.text)
        case types.ImageContent() | types.AudioContent():
            return attachment(part.data, part.mime_type)
        case types.ResourceLink():
            return Text(f"[{part.name}]({part.uri}) {part.description or ''}".strip())
    if isinstance(resource := part.resource, types.TextResourceContents):
        return Text(f"{resource.uri}:\n{resource.text}")
    return attachment(resource.blob, resource.mime_type or "application/octet-stream")
