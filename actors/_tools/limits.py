"""Limits, as msgspec and annotated_types write them, in a form that Pydantic enforces and shows.

Neither library is left to apply them. Pydantic overlooks `msgspec.Meta` and `Timezone`, and keeps only the last of two
bounds. To msgspec "main\\n" matches `^main$`, and 19.99 is no multiple of 0.01.
"""

from __future__ import annotations

import datetime
import decimal
import numbers
import operator
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import annotated_types
import msgspec
from pydantic_core import core_schema

from .._json_schema import is_multiple, matches
from .hints import class_of, is_pydantics, members, peeled

_NUMBER = (numbers.Real, decimal.Decimal)


class _Rule(NamedTuple):
    holds: Callable[[Any, Any], object]
    wording: str
    keywords: dict[str, str]  # What JSON Schema calls it, for each type on which it can say it.
    fits: Any = None  # The classes that can be held to it. None stands for those of its bound.


def _for_numbers(keyword: str) -> dict[str, str]:
    return {"integer": keyword, "number": keyword}


def _for_lengths(end: str) -> dict[str, str]:
    return {"string": f"{end}Length", "array": f"{end}Items", "object": f"{end}Properties"}


def _has_zone(value: Any, zone: Any) -> bool:
    if zone in (..., True):
        return value.tzinfo is not None
    return str(value.tzinfo) == str(zone or None)


# By the name of the attribute, on which the libraries agree.
_RULES = {
    "gt": _Rule(operator.gt, "a value > {}", _for_numbers("exclusiveMinimum")),
    "ge": _Rule(operator.ge, "a value >= {}", _for_numbers("minimum")),
    "lt": _Rule(operator.lt, "a value < {}", _for_numbers("exclusiveMaximum")),
    "le": _Rule(operator.le, "a value <= {}", _for_numbers("maximum")),
    "multiple_of": _Rule(is_multiple, "a multiple of {}", _for_numbers("multipleOf")),
    "min_length": _Rule(lambda value, least: len(value) >= least, "a length >= {}", _for_lengths("min"), Sized),
    "max_length": _Rule(lambda value, most: len(value) <= most, "a length <= {}", _for_lengths("max"), Sized),
    "pattern": _Rule(matches, "a match of {!r}", {"string": "pattern"}, str),
    "tz": _Rule(_has_zone, "a time whose zone is {}", {}, (datetime.datetime, datetime.time)),
    "func": _Rule(lambda value, predicate: predicate(value), "a value that passes {}", {}, object),
}
_ZONES = {...: "given", True: "given", None: "left out", False: "left out"}


def limits_of(item: object) -> list[Limit]:
    """The limits in an item of `Annotated`. A `msgspec.Meta` has None for those that it lacks."""
    if is_pydantics(item) or not isinstance(item, msgspec.Meta | annotated_types.BaseMetadata):
        return []
    bounds = {name: getattr(item, name) for name in _RULES if hasattr(item, name)}
    return [Limit(name, bound) for name, bound in bounds.items() if bound is not None or len(bounds) == 1]


class Limit:
    """An item for `Annotated`. A limit on an optional value lets None pass."""

    def __init__(self, name: str, bound: Any) -> None:
        self._name, self._rule, self._bound = name, _RULES[name], bound

    def __str__(self) -> str:
        if self._name == "tz":
            return self._rule.wording.format(_ZONES.get(self._bound, self._bound))
        return self._rule.wording.format(getattr(self._bound, "__name__", self._bound))

    def require_fit(self, hint: Any) -> None:
        """Raise `TypeError` if a value of this type could not be held to it."""
        kind, _ = peeled(hint)
        for member in members(kind):
            self.require_fit(member)
        if members(kind) or kind in (Any, object, type(None)) or not isinstance(class_of(kind), type):
            return
        comparable = _NUMBER if isinstance(self._bound, _NUMBER) else type(self._bound)
        if not issubclass(class_of(kind), self._rule.fits or comparable):
            raise TypeError(f"a {class_of(kind).__name__} cannot be held to {self}")

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def _check(self, value: object) -> object:
        if value is not None and not self._rule.holds(value, self._bound):
            raise ValueError(f"Expected {self}")
        return value

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        schema = dict(handler(core))
        if not self._show(schema):
            schema["description"] = f"{schema.get('description', '')} It must be {self}.".strip()
        return schema

    def _show(self, schema: dict[str, Any]) -> bool:
        """Put this into a schema, and return whether JSON Schema could say it."""
        if "anyOf" in schema:
            shown = [self._show(choice) for choice in schema["anyOf"]]
            return all(shown)
        keyword = self._rule.keywords.get(str(schema.get("type")))
        # The length of bytes is not that of their base64.
        if keyword is None or "contentEncoding" in schema or not isinstance(self._bound, int | float | str):
            return schema.get("type") == "null"
        if keyword in schema:
            schema.setdefault("allOf", []).append({keyword: self._bound})
        else:
            schema[keyword] = self._bound
        return True
