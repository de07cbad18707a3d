"""The type that `output=` asks for: its schema, and a reply read as a value of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec

from hookbus.lowlevel import freeze

from .._json_schema import fixed_words
from .conversions import converted

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*(?:```|\Z)", re.DOTALL | re.IGNORECASE)
_OPENING = re.compile(r"""\{\s*["}]|\[\s*(?:["{\[\]\d-]|true|false|null)""")


class OutputType:
    """Raises `TypeError` if a model cannot write a `kind` as JSON.

    If `schema` has no free text, then neither has a value that `parse` returns, whatever the type would let through.
    """

    def __init__(self, kind: Any) -> None:
        from .hints import members, reachable  # Late, like every import that `import actors` can do without.
        from .reader import Reader

        try:
            self._reader = Reader(kind)
        except (TypeError, NameError) as error:
            fix = "Give one type, as in output=Triage or output=Triage | Refusal."
            raise TypeError(f"output={kind!r} has no JSON Schema: {error}. {fix}") from None
        definitions: dict[str, Any] = {}
        schema = self._reader.schema(definitions)
        self.schema: Mapping[str, Any] = freeze({**schema, "$defs": definitions} if definitions else schema)
        has_decimals = any(each is Decimal for each, _ in reachable(kind))
        self._decoder = msgspec.json.Decoder(float_hook=_keeping_digits if has_decimals else None)
        self._words = fixed_words(self.schema)
        # Those whose instances are sure to fit. A schema with no free text makes a promise that only reading checks.
        self.classes = [
            each
            for each in members(kind) or (kind,)
            if self._words is None and (each in (str, type(None)) or hasattr(each, "__pydantic_validator__"))
        ]

    def parse(self, text: str) -> Any:
        """Return the value in a reply, or raise a `ValueError` whose text tells the model the fix."""
        values, problems = [], []
        for candidate in dict.fromkeys(_candidates(text)):
            try:
                values.append(self.read(candidate))
            except ValueError as problem:
                problems.append((len(candidate), str(problem)))
        if not values:
            raise ValueError(max(problems)[1])
        if any(self.to_json(other) != self.to_json(values[0]) for other in values[1:]):
            raise ValueError("It holds several JSON values that fit, and must hold one")
        return values[0]

    def to_json(self, value: Any) -> str:
        """Return a value that `parse` made as JSON text."""
        from .values import as_json

        return msgspec.json.encode(as_json(value)).decode()

    def read(self, text: str) -> Any:
        """`parse`, for a text that is JSON and nothing else."""
        try:
            plain = converted(freeze(self._decoder.decode(text)), self.schema)
        except RecursionError:
            raise ValueError("The JSON is nested too deeply") from None
        if self._words is not None:
            _require_only(self._words, plain)
        return self._reader.read(plain)


def read_answer(value: Any, answer_type: Any) -> Any:
    """Read the answer to a question as its schema takes it. To msgspec, 7.0 is no integer."""
    from .reader import Reader

    return Reader(answer_type).read(value)


def _keeping_digits(number: str) -> float | str:
    """A number that a float would round stays a text, which a `Decimal` is read from."""
    return float(number) if Decimal(repr(float(number))) == Decimal(number) else number


def _candidates(reply: str) -> list[str]:
    """The reply if it is JSON. Otherwise what is fenced in it, or else the objects and lists among its words."""
    if _is_json(reply):
        return [reply]
    fenced = [text for text in _FENCED.findall(reply) if _is_json(text)]
    return fenced or list(_embedded(reply)) or [reply]


def _is_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        msgspec.json.decode(text, type=msgspec.Raw)
        return True
    return False


def _embedded(reply: str) -> Iterator[str]:
    import json  # msgspec cannot say where a value ends.

    end = 0
    while opening := _OPENING.search(reply, end):
        try:
            _, end = json.JSONDecoder().raw_decode(reply, opening.start())
        except (ValueError, RecursionError):
            # What follows may be a part of this broken value, and must not pass for the whole.
            yield reply[opening.start() :]
            return
        yield reply[opening.start() : end]


def _require_only(words: frozenset[str], plain: Any) -> None:
    """A type can take more than its schema shows, as with a field that Pydantic was told to leave out of that."""
    if isinstance(plain, str) and plain not in words:
        raise ValueError(f"The schema has no place for the text {plain[:100]!r}")
    if isinstance(plain, dict):
        plain = [*plain, *plain.values()]
    for item in plain if isinstance(plain, list) else ():
        _require_only(words, item)
