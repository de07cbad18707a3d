"""A tool's schema in the form that the providers' APIs take. One that they refuse would fail every request."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from hookbus import ToolSpec

from .._json_schema import rewritten, target

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_ROOT = (*_COMBINATORS, "$ref", "not", "enum")
_LONGEST_KEY = 64


def offered(spec: ToolSpec) -> tuple[ToolSpec, dict[str, str]]:
    """Return the spec to offer, and the real key for each that had to be renamed. The tool still checks all of it."""
    if not isinstance(spec.input_schema, Mapping) or "object" not in spec.input_schema.get("type", "object"):
        raise ValueError(f"The input of the tool {spec.name} must be an object. Make its schema a property of one.")
    schema = {**spec.input_schema, "type": "object"}
    if "2020-12" not in schema.get("$schema", "2020-12"):
        schema = rewritten(schema, _modernize)
    description = spec.description
    if rules := {keyword: schema.pop(keyword) for keyword in _REFUSED_AT_THE_ROOT if keyword in schema}:
        schema["properties"], schema["required"] = _gathered(schema | rules, schema, ())
        rules.pop("$ref", None)
    if rules:
        description = f"{description}\n\nThe input must also fit: {msgspec.json.encode(rules).decode()}".strip()
    names = _usable_keys(schema.get("properties", ()))
    if names:
        schema["properties"] = {names.get(key, key): part for key, part in schema["properties"].items()}
        schema["required"] = [names.get(key, key) for key in schema.get("required", ())]
    if schema == spec.input_schema:
        return spec, {}
    return ToolSpec(spec.name, description, schema), {usable: real for real, usable in names.items()}


def _modernize(schema: dict[str, Any]) -> None:
    """The APIs check a schema against the draft 2020-12, in which tuples and exclusive bounds have another form."""
    schema.pop("$schema", None)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"], schema["items"] = schema["items"], schema.pop("additionalItems", True)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)


def _gathered(schema: Any, root: Mapping[str, Any], above: tuple[int, ...]) -> tuple[dict[str, Any], list[str]]:
    """The properties of a schema and of those that it combines, and the ones among them that are always required."""
    if not isinstance(schema, Mapping) or id(schema) in above:
        return {}, []
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", ()))
    groups = [[part] for part in schema.get("allOf", ())]
    groups += [schema[keyword] for keyword in ("anyOf", "oneOf") if schema.get(keyword)]
    if "$ref" in schema:
        groups.append([target(schema["$ref"], root)])
    for choices in groups:
        gathered = [_gathered(choice, root, (*above, id(schema))) for choice in choices]
        for key in dict.fromkeys(key for theirs, _ in gathered for key in theirs):
            properties.setdefault(key, _either([theirs[key] for theirs, _ in gathered if key in theirs]))
        required += [key for key in gathered[0][1] if all(key in theirs for _, theirs in gathered)]
    return properties, list(dict.fromkeys(required))


def _either(schemas: list[Any]) -> Any:
    if all(schema == schemas[0] for schema in schemas):
        return schemas[0]
    return {"anyOf": schemas}


def _usable_keys(keys: Collection[str]) -> dict[str, str]:
    """Another name for each key that the API refuses."""
    names: dict[str, str] = {}
    for key in keys:
        plain = re.sub(r"[^a-zA-Z0-9_.-]", "_", key)[:_LONGEST_KEY] or "_"
        if plain == key:
            continue
        usable, number = plain, 1
        while usable in keys or usable in names.values():
            number += 1
            usable = f"{plain[: _LONGEST_KEY - 8]}_{number}"
        names[key] = usable
    return names
