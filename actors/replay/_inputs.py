"""A tool's check of its input, as far as the recorded schema tells it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from hookbus.lowlevel import freeze

from .._json_schema import Schema


class Inputs:
    """`judged` is the input on record. It supplies the defaults that a function has and its schema does not show."""

    def __init__(self, schema: Mapping[str, Any], judged: Mapping[str, Any]) -> None:
        self._schema = schema
        self._judged = judged

    def filled(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        filled = dict(Schema(self._schema).filled(input))
        if self._schema.get("additionalProperties") is False:
            required = self._schema.get("required", ())
            filled |= {key: value for key, value in self._judged.items() if key not in filled and key not in required}
        frozen: Mapping[str, Any] = freeze(filled)
        return frozen

    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._judged in (input, filled := self.filled(input)):
            return self._judged
        return Schema(self._schema).validate(filled)
