"""Whatever a tool returned, as a result. The tool has done its work by now, so nothing here may fail its call."""

from __future__ import annotations

import dataclasses
import datetime
import enum
import logging
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping, MappingView, Set
from typing import Any

import msgspec

from hookbus import Document, Image, Text, ToolResult
from hookbus.lowlevel import by_column, json_default

from .._secrets import scrub_keys

_MOST_ITEMS = 10_000  # An iterator may have no end.
_DEEPEST = 100
_AS_THEY_ARE = frozenset({type(None), bool, float, Text, Image, Document})
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]{6,}[>,; ]")

_log = logging.getLogger("hookbus.tools")


def result_of(value: object, call_id: str) -> ToolResult:
    """Return texts and blocks as they are, and anything else as JSON. A part that has none is written as its `str`."""
    plain = value if isinstance(value, ToolResult) else _simplified(value)
    if isinstance(plain, list) and any(isinstance(part, Text | Image | Document) for part in plain):
        return ToolResult(tuple(block for part in plain for block in ToolResult.of(part).content), call_id=call_id)
    if isinstance(plain, str) and not isinstance(value, str):
        plain = msgspec.json.encode(plain).decode()
    return ToolResult.of(plain, call_id=call_id)


def drained(iterator: Iterator[Any]) -> list[object]:
    """The items, and a note if there were too many or the iterator failed. A cursor's rows get their columns."""
    items: list[object] = []
    try:
        columns = [column[0] for column in getattr(iterator, "description", None) or ()]
        for item in iterator:
            if len(items) == _MOST_ITEMS:
                items.append(f"[Left out: all after the first {_MOST_ITEMS} items.]")
                break
            items.append(by_column(columns, item) if columns and type(item) is tuple else item)
    except Exception as error:
        items.append(f"[The rest could not be read: {_shown(error)}]")
    return items


def _simplified(value: object) -> Any:
    return _Simplifier().simplified(value, _DEEPEST)


class _Simplifier:
    """Makes plain JSON values of any object. A part that fails, is too deep or closes a cycle becomes a note."""

    def __init__(self) -> None:
        self._open: dict[int, object] = {}  # It holds the objects, or their ids could be used again.
        self._met_a_cycle = False

    def simplified(self, value: Any, depth: int) -> Any:
        if type(value) in _AS_THEY_ARE or (type(value) is str and value.isascii()):
            return value
        if type(value) is int:
            return value if value.bit_length() < 14_000 else hex(value)  # Python writes at most 4,300 decimal digits.
        if isinstance(value, str) and not isinstance(value, enum.Enum):
            return Text(str.__str__(value)).text  # Which mends lone surrogates.
        if id(value) in self._open:
            self._met_a_cycle = True
            return f"[The same {type(value).__name__} as above.]"
        if not depth:
            return f"[Left out: what is nested more than {_DEEPEST} levels deep.]"
        try:
            return self._opened(value, depth - 1)
        except Exception:
            self._open.pop(id(value), None)
            return Text(_shown(value)).text

    def _opened(self, value: Any, depth: int) -> Any:
        self._open[id(value)] = value
        contents = _contents(value)
        if isinstance(contents, dict):
            plain: Any = {self._key(key, depth): self.simplified(item, depth) for key, item in contents.items()}
        elif isinstance(contents, list):
            plain = [self.simplified(item, depth) for item in contents]
        else:
            plain = self.simplified(contents, depth)
        # Among objects that all refer to each other, the ways from one to another are too many to write out.
        if not (self._met_a_cycle and contents and isinstance(contents, dict | list)):
            del self._open[id(value)]
        return plain

    def _key(self, key: object, depth: int) -> str:
        plain = self.simplified(key, depth)
        return plain if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def _contents(value: Any) -> Any:
    """One step from an object towards JSON."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):  # msgspec would write it as a list.
        return by_column(value._fields, value)
    if isinstance(value, list | tuple | deque | Set | MappingView):
        return list(value)  # type: ignore[arg-type]  # Each view of a mapping is iterable.
    if isinstance(value, Iterator | range):
        return drained(iter(value))
    if hasattr(type(value), "__pydantic_serializer__"):
        return value.__pydantic_serializer__.to_python(value, mode="json", by_alias=True, fallback=_simplified)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame | pandas.Series):
        return _of_pandas(value, pandas)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if type(value).__module__ == "numpy" and value.dtype.kind in "Mm":  # `tolist` would give bare nanoseconds.
        return value.astype(str).tolist()
    if hasattr(type(value), "tolist"):  # Arrays, tensors and their numbers.
        return value.tolist()
    if isinstance(value, int | float) and not isinstance(value, enum.Enum):
        return int(value) if isinstance(value, int) else float(value)
    # What msgspec does not know either is a row, a path, or nothing that JSON can hold.
    return msgspec.to_builtins(value, enc_hook=lambda part: json_default(part) if part is value else _simplified(part))


def _of_pandas(table: Any, pandas: Any) -> Any:
    """Never its `repr`, which leaves rows and columns out."""
    numbered = table.index.equals(pandas.RangeIndex(len(table)))
    if isinstance(table, pandas.Series):
        if numbered:
            return table.tolist()
        if table.index.is_unique:
            return table.to_dict()
        table = table.to_frame()
    return table.to_dict(orient="records" if numbered and table.columns.is_unique else "split")


def _shown(value: object) -> str:
    """`str` is what a URL or an IP address is written as. Attributes are never read, since they may be secret."""
    name = type(value).__name__
    try:
        text = f"{name}: {value}" if isinstance(value, BaseException) else str(value)
    except Exception:
        text = object.__repr__(value)
    if not ("<" in text and _ADDRESS.search(text)):
        return scrub_keys(text)
    _log.warning("A tool returned a %s, which has no JSON form. Return a dict, a dataclass or a model.", name)
    return f"[The tool ran, but it returned a {name}, which cannot be shown.]"
