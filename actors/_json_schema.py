"""What can be learnt from a JSON Schema alone: whether a value fits, its defaults, and whether it takes free text.

`jsonschema` is imported late, since `import actors` can do without it. No `$ref` is ever fetched.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

_FORMATS = {"date": date, "date-time": datetime, "time": time, "uuid": UUID}
_DEEPEST_DEFAULT = 8  # A recursive schema can have defaults without end.
_LONGEST_PROBLEM = 500  # jsonschema quotes the whole value.


class Problem(NamedTuple):
    """Why a value does not fit, and where, as in `$.lines[0]`."""

    message: str
    path: str


class Schema:
    """Raises `ValueError` if `schema` is none. With `formats`, a date, a time or a UUID must be one."""

    def __init__(self, schema: Mapping[str, Any], *, formats: bool = False) -> None:
        import jsonschema
        import referencing.jsonschema

        kind: Any = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
        # With `$schema` left in, a reference to the root would go back to the stock validator.
        self._schema = {keyword: value for keyword, value in schema.items() if keyword != "$schema"}
        try:
            kind.check_schema(self._schema, format_checker=None)  # Which would refuse the patterns that `re` does.
        except jsonschema.SchemaError as error:
            raise ValueError(f"its schema is wrong at {error.json_path}: {error.message}") from None
        checks: dict[str, Any] = {"pattern": _check_pattern, "multipleOf": _check_multiple}
        if formats:
            checks["format"] = _check_format
        extended: Any = jsonschema.validators.extend(kind, checks)  # type: ignore[no-untyped-call]
        self._validator = extended(rewritten(self._schema, _anchor_keys), registry=referencing.Registry())
        root = referencing.jsonschema.DRAFT202012.create_resource(self._schema)
        self._resolver = referencing.Registry[Any]().resolver_with_root(root)

    def problem(self, value: Any) -> Problem | None:
        """The most telling reason why `value` does not fit, or None if it does."""
        import jsonschema
        import referencing.exceptions

        try:
            error = jsonschema.exceptions.best_match(self._validator.iter_errors(value))
        except referencing.exceptions.Unresolvable as missing:
            return Problem(f"its schema refers to {missing.ref!r}, which is not part of it", "$")
        if error is None:
            return None
        message = error.message
        if len(message) > _LONGEST_PROBLEM:
            half = _LONGEST_PROBLEM // 2
            message = f"{message[:half]}...{message[-half:]}"
        return Problem(message, error.json_path)

    def newline_past_anchor(self, value: Any) -> Problem | None:
        """Find a text that fails its pattern and ends in a newline, which Python's `re` would have let pass."""
        errors = list(self._validator.iter_errors(value))
        for error in errors:
            errors += error.context  # Those of each member of a union.
            if error.validator == "pattern" and "$" in error.validator_value and error.instance.endswith("\n"):
                return Problem(error.message[-_LONGEST_PROBLEM:], error.json_path)
        return None

    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the input with its defaults, or raise a `ValueError` whose text tells the model the fix."""
        if problem := self.problem(input):
            raise ValueError(f"{problem.message} - at `{problem.path}`")
        filled = self.filled(input)
        if self.problem(filled):  # A default may be for a property that excludes one that was given.
            return input
        return filled

    def filled(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the input with its defaults, unchecked."""
        import referencing.exceptions

        try:
            filled: Mapping[str, Any] = self._filled(input, self._schema, 0)
        except referencing.exceptions.Unresolvable:
            return input
        return filled

    def _fits(self, value: object, schema: Any) -> bool:
        return bool(self._validator.evolve(schema=schema).is_valid(value))

    def _filled(self, value: Any, schema: Any, depth: int) -> Any:
        if not isinstance(schema, dict) or not isinstance(value, dict | list | float) or depth > _DEEPEST_DEFAULT:
            return value
        if "$ref" in schema:
            value = self._filled(value, self._resolver.lookup(schema["$ref"]).contents, depth)
        choices = (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
        for part in (*schema.get("allOf", ()), next((c for c in choices if self._fits(value, c)), None)):
            value = self._filled(value, part, depth)
        if isinstance(value, int | float):  # To JSON Schema 7.0 is an integer, so guards and the tool get 7.
            return int(value) if "integer" in schema.get("type", ()) and value == int(value) else value
        if isinstance(value, list):
            return [self._filled(item, schema.get("items"), depth + 1) for item in value]
        filled = dict(value)
        for name, part in schema.get("properties", {}).items():
            # Many servers write `"default": null` for a string that may be left out.
            has_default = isinstance(part, dict) and "default" in part
            if name not in filled and has_default and self._fits(part["default"], part):
                filled[name] = part["default"]
            if name in filled:
                filled[name] = self._filled(filled[name], part, depth + 1)
        return filled


def _check_pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    import jsonschema
    import regex

    try:
        if isinstance(value, str) and not matches(value, pattern):
            yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")
    except regex.error:
        yield jsonschema.ValidationError(f"its schema has the pattern {pattern!r}, which cannot be read")


def _check_format(validator: Any, name: str, value: Any, schema: Any) -> Iterator[Exception]:
    import jsonschema

    try:
        msgspec.convert(value, _FORMATS.get(name, Any) if isinstance(value, str) else Any)
    except msgspec.ValidationError:
        yield jsonschema.ValidationError(f"{value!r} is not a valid {name}")


def _check_multiple(validator: Any, step: float, value: Any, schema: Any) -> Iterator[Exception]:
    import jsonschema

    if validator.is_type(value, "number") and not is_multiple(value, step):
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step!r}")


def is_multiple(value: Any, step: Any) -> bool:
    """A number is the decimal that it is written as. In floats, 19.99 would be no multiple of 0.01."""
    quotient = Decimal(str(value)) / Decimal(str(step))
    return quotient == quotient.to_integral_value() and (type(step) is not int or value % step == 0)


def matches(text: str, pattern: str) -> bool:
    """Patterns are JavaScript's, and `re` lacks its `\\p{L}` and `(?<name>...)`."""
    import regex

    return regex.search(_anchored(pattern), text) is not None


def _anchored(pattern: str) -> str:
    """Python's `$` also matches before a last newline, so "main\\n" would pass for `^main$`."""
    if re.match(r"\(\?[a-z]*m", pattern):  # Here it is meant to end a line.
        return pattern
    # An escape and a class of characters are matched too, so that a `$` inside one is passed over.
    return re.sub(r"\\.|\[(?:\\.|[^\]\\])*\]|\$", lambda found: r"\Z" if found[0] == "$" else found[0], pattern)


def _anchor_keys(schema: dict[str, Any]) -> None:
    """jsonschema matches `patternProperties` in several places of its own."""
    if isinstance(schema.get("patternProperties"), dict):
        schema["patternProperties"] = {_anchored(key): part for key, part in schema["patternProperties"].items()}


def rewritten(schema: Any, change: Callable[[dict[str, Any]], None]) -> Any:
    """A copy of a schema, in which `change` has edited each object, from the inside out."""
    if isinstance(schema, list):
        return [rewritten(part, change) for part in schema]
    if isinstance(schema, Mapping):
        schema = {keyword: rewritten(part, change) for keyword, part in schema.items()}
        change(schema)
    return schema


def target(reference: str, root: Any) -> Any:
    """The schema that a `$ref` points to. One that is no plain path stands for `True`, which takes anything."""
    try:
        return functools.reduce(operator.getitem, reference.split("/"), {"#": root})
    except (KeyError, TypeError):
        return True


def fixed_words(schema: Mapping[str, Any]) -> frozenset[str] | None:
    """Every text and key that a value can hold. None if it can hold words of the model's own choosing, or in doubt.

    An object that lists its properties is taken to hold no others, since reading an output refuses them.
    """
    words: set[str] = set()
    seen: set[int] = set()
    waiting: list[Any] = [schema]
    while waiting:
        part = waiting.pop()
        if part is False or id(part) in seen:
            continue
        seen.add(id(part))
        if not isinstance(part, Mapping):
            return None
        if "enum" in part or "const" in part:
            words.update(word for word in part.get("enum", [part.get("const")]) if isinstance(word, str))
            continue
        inner = _parts(part, schema)
        if inner is None:
            return None
        words.update(part.get("properties", ()))
        waiting += inner
    return frozenset(words)


def _parts(schema: Mapping[str, Any], root: Mapping[str, Any]) -> list[Any] | None:
    """The schemas that this one leaves its texts to, or None if it takes free text itself."""
    if "$ref" in schema:
        return [target(schema["$ref"], root)]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return list(choices)
    kind = schema.get("type")
    if kind in ("boolean", "integer", "number", "null"):
        return []
    if kind == "array":
        places = list(schema.get("prefixItems", ()))
        if schema.get("maxItems") == len(places):
            return places
        return [*places, schema.get("items", True)]
    if kind != "object" or "patternProperties" in schema:
        return None
    others = schema.get("additionalProperties", "properties" not in schema)
    parts = list(schema.get("properties", {}).values())
    if others is False:
        return parts
    return [*parts, others, schema.get("propertyNames", True)]
