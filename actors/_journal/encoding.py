"""An entry as JSON, and back. Nothing is written that cannot be read."""

from __future__ import annotations

import functools
import re
from typing import Any

import msgspec

from .._errors import StoreError
from .entries import Entry

_WRONG_TYPE = re.compile(r"Expected `(\w+)[^`]*`, got `\w+` - at `\$(.*)`")
_EMPTY: dict[str, object] = {"str": "", "int": 0, "float": 0.0, "object": {}, "array": []}


@functools.cache  # Building it takes longer than decoding many entries, and a program with no store needs none.
def _decoder() -> msgspec.json.Decoder[Entry]:
    return msgspec.json.Decoder(Entry)


def encode(entry: Entry) -> bytes:
    """An entry as UTF-8 JSON. Raise `StoreError` if it holds a value that `decode` would not give back."""
    try:
        data = msgspec.json.encode(entry)
        _decoder().decode(data)
    except (ValueError, TypeError, RecursionError) as error:
        raise StoreError(
            f"A {type(entry).__name__} entry was not stored, since it could not be read back: {error}. "
            "Give that field a value of its declared type."
        ) from None
    return data


def decode(data: bytes | str) -> Entry:
    """The entry that `encode` made this from. Raise `StoreError` if it is damaged."""
    try:
        while True:
            try:
                return _decoder().decode(data)
            except msgspec.ValidationError as error:
                data = _retyped(data, error)
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise StoreError(f"The journal has a damaged entry ({error}). Restore the store from a backup.") from None


def _retyped(data: bytes | str, error: msgspec.ValidationError) -> bytes:
    """Formats 1 and 2 stored any value, such as an image's media type of None. Give it the type that is expected."""
    wrong = _WRONG_TYPE.fullmatch(str(error))
    if wrong is None:
        raise error
    expected = wrong[1]
    *route, last = [int(step) if step.isdigit() else step for step in re.findall(r"\w+", wrong[2])]
    document: Any = msgspec.json.decode(data)
    holder = functools.reduce(lambda container, step: container[step], route, document)
    if expected == "bool":
        holder[last] = bool(holder[last])
    elif expected in ("str", "int") and isinstance(holder[last], int | float):
        holder[last] = str(holder[last]) if expected == "str" else int(holder[last])
    else:
        holder[last] = _EMPTY[expected]
    return msgspec.json.encode(document)
