"""A tool's check of its input, as far as the recorded schema tells it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hookbus import freeze


class Inputs:
    """`judged` is the input on record. It supplies the defaults that a function has and its schema does not show."""

    def __init__(self, schema: Mapping[str, Any], judged: Mapping[str, Any]) -> None:
        self._schema = schema
        self._judged = judged

    def filled(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        result = self._fill(input, self._schema)
        if self._schema.get("additionalProperties") is False:
            required = self._schema.get("required", ())
            result |= {key: value for key, value in self._judged.items() if key not in result and key not in required}
        frozen: Mapping[str, Any] = freeze(result)
        return frozen

    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        import jsonschema
        import referencing

        if (filled := self.filled(input)) == self._judged:
            return self._judged
        validator = jsonschema.Draft202012Validator(self._schema, registry=referencing.Registry())  # Fetches no $ref.
        if problem := jsonschema.exceptions.best_match(validator.iter_errors(filled)):
            raise ValueError(f"{problem.message} at {problem.json_path}")
        return filled

    def _fill(self, value: Any, schema: Any) -> Any:
        if not isinstance(schema, Mapping):
            return value
        options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
        if len(options) == 1:
            return self._fill(value, options[0])
        schema = self._schema.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/"), schema)
        if isinstance(value, list):
            return [self._fill(item, schema.get("items")) for item in value]
        if not isinstance(value, Mapping):
            return value
        known = schema.get("properties", {})
        defaults = {key: one["default"] for key, one in known.items() if isinstance(one, Mapping) and "default" in one}
        given = {key: self._fill(v, known.get(key, schema.get("additionalProperties"))) for key, v in value.items()}
        return defaults | given
