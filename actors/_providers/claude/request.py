"""The body of a request to the Messages API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import UTC, datetime
from typing import Any

from hookbus import Message, Opaque, ToolSpec

from ...model import ModelRequest
from ..blocks import Json, found_tools
from ..schemas import for_output, for_tool
from .messages import CONTAINER, Prefix, encode_messages, is_prompt


def write_request(body: Json, request: ModelRequest, *, loads_tools: bool) -> Prefix:
    """Add the request to the body. Return the digest of its conversation, to which the reply's thinking is bound."""
    # Only a server that still has the tools can finish a call that it left open.
    resumable = bool(body.get("tools") or body.get("mcp_servers"))
    if resumable and (container := _container_in_use(request.messages)):
        resumable = not _has_expired(container)
        if resumable:
            own = body.get("container")  # The user's may have skills.
            body["container"] = {**own, "id": container["id"]} if isinstance(own, dict) else container["id"]
    found = found_tools(request) if loads_tools else {}
    system = [{"type": "text", "text": request.system}] if request.system and request.system.strip() else []
    tools = [_tool(tool) for tool in request.tools if tool.found_by not in found] + body.pop("tools", [])
    deferred = [_tool(tool) | {"defer_loading": True} for tool in request.tools if tool.found_by in found]
    if system:
        body["system"] = [*system]
    if tools or deferred:
        body["tools"] = deferred + tools  # In this order, since a deferred tool cannot bear a cache breakpoint.
    else:  # A hook may have taken every tool away, and the API refuses a choice among none.
        body.pop("tool_choice", None)
    prefix = Prefix(body["model"], system, tools)
    body["messages"] = encode_messages(request.messages, prefix, resumable=resumable, found=found)
    config = body.get("output_config", {})
    if not config.get("format") and (schema := for_output(request.output_schema, all_required=False)):
        body["output_config"] = {**config, "format": {"type": "json_schema", "schema": schema}}
    return prefix


def _tool(tool: ToolSpec) -> Json:
    description, schema = for_tool(tool)
    return {"name": tool.name, "description": description, "input_schema": schema}


def _container_in_use(messages: Sequence[Message]) -> Mapping[str, Any] | None:
    """The container in which code of the present turn waits for a result."""
    for message in reversed(messages):
        if is_prompt(message):
            break
        for block in message.content:
            if type(block) is Opaque and block.data.get("type") == CONTAINER:
                return block.data
    return None


def _has_expired(container: Mapping[str, Any]) -> bool:
    """A question can wait for its answer longer than a container lives."""
    try:
        return datetime.fromisoformat(container["expires_at"]) < datetime.now(UTC)
    except (KeyError, TypeError, ValueError):
        return False


def mark_for_cache(body: Json, control: Mapping[str, str]) -> None:
    """Set three of the API's four breakpoints, unless the caller has set any.

    One follows the tools and the system prompt, and one the last message. The API looks back only some twenty blocks
    for an earlier entry, so the third is where the previous request ended: a large batch of calls still finds it.
    """
    tools = body.get("tools", [])
    lists = [tools, *[message["content"] for message in body["messages"]]]
    if "cache_control" in body or any("cache_control" in block for blocks in lists for block in blocks):
        return
    prompts = [message["content"] for message in body["messages"] if message["role"] == "user"]
    for blocks in filter(None, [body.get("system", tools), *prompts[-2:]]):
        blocks[-1] = copy(blocks[-1])  # The prefix may still have to hash the block as it was.
        blocks[-1]["cache_control"] = control
