"""JSON Schemas in the subsets that the APIs take. Inputs and outputs are still validated against the whole schema."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from hookbus import ToolSpec

from .blocks import Json

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_NOT_AT_THE_ROOT = (*_COMBINATORS, "enum", "const", "not")
_is_plain_key = re.compile(r"[a-zA-Z0-9_.-]{1,64}").fullmatch
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def for_tool(tool: ToolSpec) -> tuple[str, Mapping[str, Any]]:
    """A tool's description and schema. What the APIs refuse in the schema moves to the description."""
    schema = tool.input_schema
    has_plain_keys = all(map(_is_plain_key, schema.get("properties") or ()))
    if schema.get("type") == "object" and has_plain_keys and schema.keys().isdisjoint(_NOT_AT_THE_ROOT):
        return tool.description, schema
    properties: Json = {}
    for keyword in _COMBINATORS:
        for branch in schema.get(keyword, ()):
            if isinstance(branch, Mapping):
                for key, value in branch.get("properties", {}).items():
                    # Branches that disagree about a property leave it open.
                    properties[key] = value if properties.get(key, value) == value else {}
    properties |= schema.get("properties") or {}
    plain: Json = {"type": "object", "properties": {key: properties[key] for key in filter(_is_plain_key, properties)}}
    plain["required"] = [key for key in schema.get("required", ()) if key in plain["properties"]]
    plain |= {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    rule = f"The input must be valid under this JSON Schema: {msgspec.json.encode(schema).decode()}"
    return f"{tool.description}\n\n{rule}".lstrip(), plain


class _TooOpen(Exception):
    pass


def for_output(schema: Mapping[str, Any] | None, *, all_required: bool) -> Json | None:
    """A schema for constrained decoding, or None if that would rule out replies which `schema` is meant to allow.

    Args:
        schema: The output's.
        all_required: The API wants every property written, which is harmless for one that has a default.
    """
    if schema is None:
        return None
    definitions = schema.get("$defs", {})
    root = definitions.get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)
    try:
        closed = _close(root, all_required)
        if definitions:
            closed["$defs"] = {name: _close(each, all_required) for name, each in definitions.items()}
    except _TooOpen:
        return None
    return closed


def _close(schema: object, all_required: bool) -> Json:
    if not isinstance(schema, Mapping) or "prefixItems" in schema or "allOf" in schema:
        raise _TooOpen
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    closed = {key: schema[key] for key in ("description",) if key in schema}
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return closed | {"anyOf": [_close(branch, all_required) for branch in branches]}
    if "enum" in schema or "const" in schema:
        return closed | _choices(schema["enum"] if "enum" in schema else [schema["const"]])
    if "type" not in schema:
        raise _TooOpen
    closed["type"] = schema["type"]
    if schema.get("format") in _FORMATS:
        closed["format"] = schema["format"]
    if "array" in schema["type"]:
        closed["items"] = _close(schema.get("items"), all_required)
    if "object" in schema["type"]:
        closed |= _close_object(schema, all_required)
    return closed


def _choices(values: list[Any]) -> Json:
    """OpenAI wants a type beside an enum."""
    names = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
    kinds = {names.get(type(value)) for value in values}
    if len(kinds) != 1 or None in kinds:
        raise _TooOpen
    return {"type": kinds.pop(), "enum": values}


def _close_object(schema: Mapping[str, Any], all_required: bool) -> Json:
    if "properties" not in schema or schema.get("additionalProperties") or "patternProperties" in schema:
        raise _TooOpen
    properties, required = schema["properties"], list(schema.get("required", ()))
    if all_required:
        if any(key not in required and "default" not in each for key, each in properties.items()):
            raise _TooOpen
        required = list(properties)
    closed = {key: _close(each, all_required) for key, each in properties.items()}
    return {"properties": closed, "required": required, "additionalProperties": False}
