"""The harmless conversion that models need: a value that was sent as its JSON text, such as "5" for 5."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from hookbus.lowlevel import freeze

from .._json_schema import target

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def converted(value: Any, schema: Mapping[str, Any]) -> Any:
    """Return `value` with each text decoded that stands where the schema takes no text, but takes what it spells."""
    return _converted(value, [schema], schema)


def _converted(value: Any, schemas: list[Any], root: Mapping[str, Any]) -> Any:
    choices = _choices(schemas, root)
    if isinstance(value, str) and not any(_takes(value, choice) for choice in choices):
        try:
            meant = freeze(msgspec.json.decode(value))
        except (ValueError, RecursionError):
            return value
        if not any(_takes(meant, choice) for choice in choices):
            return value
        value = meant
    choices = [choice for choice in choices if _takes(value, choice)]
    if isinstance(value, dict):
        return {key: _converted(item, _for_key(key, choices), root) for key, item in value.items()}
    if isinstance(value, list):
        return [_converted(item, _for_place(place, choices), root) for place, item in enumerate(value)]
    return value


def _choices(schemas: list[Any], root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The schemas that these stand for, past references and unions."""
    found: list[Mapping[str, Any]] = []
    seen: set[int] = set()
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if schema is True:
            found.append({})
        if not isinstance(schema, Mapping) or id(schema) in seen:
            continue
        seen.add(id(schema))
        parts = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
        if schema.get("type", "object") == "object":  # Beside another type they are only limits, which take any text.
            parts += schema.get("allOf", ())
        if "$ref" in schema:
            parts.append(target(schema["$ref"], root))
        if "type" in schema or not parts:
            found.append(schema)
        waiting += parts
    return found


def _takes(value: object, schema: Mapping[str, Any]) -> bool:
    if "type" in schema:
        types = schema["type"]
    elif "enum" in schema or "const" in schema:
        types = [_json_type(member) for member in schema.get("enum", [schema.get("const")])]
    else:
        return True
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return _json_type(value) in types or (_json_type(value) == "integer" and "number" in types)


def _json_type(value: object) -> str:
    return next((name for kind, name in _TYPES.items() if isinstance(value, kind)), "null")


def _for_key(key: str, choices: list[Mapping[str, Any]]) -> list[Any]:
    named = [choice["properties"][key] for choice in choices if key in choice.get("properties", ())]
    if named:
        return named + [choice.get("additionalProperties") for choice in choices]
    return [choice.get("additionalProperties", True) for choice in choices]


def _for_place(place: int, choices: list[Mapping[str, Any]]) -> list[Any]:
    schemas = []
    for choice in choices:
        if place < len(choice.get("prefixItems", ())):
            schemas.append(choice["prefixItems"][place])
        else:
            schemas.append(choice.get("items", True))
    return schemas
