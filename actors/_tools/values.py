"""The JSON that guards judge of the values that a tool gets."""

from __future__ import annotations

import collections
import enum
import os
import sys
from collections.abc import Mapping, Set
from typing import Any

import msgspec

from .hints import fields_of, is_listed, is_record

_SCALARS = frozenset({str, int, float, bool, type(None)})


def as_json(value: Any) -> Any:
    """All that is in a value, under the names that its schema has.

    No class is asked to write itself, since it could leave a field out, mask it, or show another value than it holds.
    """
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, enum.Enum):
        return as_json(value.value)
    if isinstance(value, Mapping):
        return {_key(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | collections.deque):
        return [as_json(item) for item in value]
    if isinstance(value, Set):
        # A set's order differs between processes, and an answer holds only for the very input that was asked about.
        return sorted(map(as_json, value), key=repr)
    if is_record(kind):
        return _record_as_json(value)
    return _scalar_as_json(value)


def _key(key: object) -> str:
    plain = as_json(key)
    if isinstance(plain, str):
        return plain
    return msgspec.json.encode(plain).decode()


def _record_as_json(record: Any) -> Any:
    if getattr(record, "__pydantic_root_model__", False):
        return as_json(record.root)
    plain = as_json(getattr(record, "__pydantic_extra__", None) or {})
    for field in fields_of(type(record)):
        value = field.default if field.is_tag else getattr(record, field.name, msgspec.UNSET)
        if value is not msgspec.UNSET:
            plain[field.key] = as_json(value)
    return list(plain.values()) if is_listed(type(record)) else plain


def _scalar_as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "get_secret_value"):  # The model wrote it, and a guard must see what the tool will use.
        return as_json(value.get_secret_value())
    if hasattr(value, "tolist"):
        return value.tolist()
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        if "pydantic_core" not in sys.modules:
            raise
        return sys.modules["pydantic_core"].to_jsonable_python(value, fallback=str)
