"""The states are dicts of plain JSON. A commit compares each with its saved copy and writes only the difference.

Nothing reports a write to a plain list or dict, so whatever a program has laid hands on must be compared at every
commit. That stays in C for what has not changed. A value that nobody has read costs nothing: see `State`.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import compress, filterfalse, repeat
from operator import is_not
from typing import Any

import msgspec

from hookbus.lowlevel import INTEGERS, MAX_DEPTH, defer_ctrl_c, freeze

from .._errors import StateError
from .entries import Change

_DICTS = (dict, type(freeze({})))
_LISTS = (list, type(freeze([])))
_CONTAINERS = frozenset((dict, list, tuple))

_ABSENT = object()
_MODEL = "a Pydantic model that has no JSON form"

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode

Path = tuple[str | int, ...]
Comparison = Callable[[Any, Any], bool]


def _reading(method: Any, *, every_key: bool = False) -> Any:
    """A method of `dict` that hands out values, and so must copy them first."""

    def read(self: State, *arguments: Any) -> Any:
        for key in list(self.unread) if every_key else self.unread.keys() & arguments[:1]:
            self._take_copy(key)
        return method(self, *arguments)

    return read


class State(dict[str, Any]):
    """A dict that shares its values with another until they are first read, and then takes a deep copy of each.

    Comparing an object with itself takes no time, so a value that is in `unread` is free at a commit, however large.
    """

    unread: dict[str, Any]
    _lock: threading.Lock

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        return dict(*arguments, **options)  # For code that copies a dict by `type(value)(...)`, as `asdict` does.

    @classmethod
    def sharing(cls, values: Mapping[str, Any]) -> State:
        state: State = dict.__new__(cls)
        state.unread, state._lock = {}, threading.Lock()
        state.share(values)
        return state

    def share(self, values: Mapping[str, Any]) -> None:
        self.unread |= values
        self.update(values)

    @defer_ctrl_c
    def follow(self, saved: Mapping[str, Any]) -> None:
        """Share the unread values with `saved`, which has just been given copies of them."""
        with self._lock:
            for key, shared in self.unread.items():
                if saved.get(key, shared) is not shared and dict.get(self, key, _ABSENT) is shared:
                    self[key] = self.unread[key] = saved[key]

    @defer_ctrl_c
    def _take_copy(self, key: str) -> None:
        with self._lock:  # Tools in two threads must get the same copy.
            copy = clone(self.unread.get(key))  # It takes long, so look for another thread's write only afterwards.
            if key in self.unread and dict.get(self, key, _ABSENT) is self.unread[key]:
                self[key] = copy
            self.unread.pop(key, None)

    __getitem__, get, pop, setdefault = map(_reading, (dict.__getitem__, dict.get, dict.pop, dict.setdefault))
    items, values, popitem = (_reading(method, every_key=True) for method in (dict.items, dict.values, dict.popitem))

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Only with this override do `dict(state)` and `copy` read through `__getitem__`.

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Unsaveable(Exception):
    def __init__(self, path: Path, cause: str) -> None:
        self.path, self.cause = path, cause


def copied(state: Mapping[str, Any], label: str) -> dict[str, Any]:
    """A deep copy, or a `StateError` that names the key of what would not come back from a store as it went in."""
    if not isinstance(state, Mapping):
        raise TypeError(f"{label} takes a dict, not {type(state).__name__}.")
    found, problem = changes({}, dict(state), label, differs)
    if problem:
        raise problem
    return {str(change.path[0]): change.value for change in found}


def clone(value: Any) -> Any:
    """A deep copy of what has been checked already. It shares texts and numbers, which makes comparing them quick."""
    kind = type(value)
    if kind is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) in _CONTAINERS:
                copy[key] = clone(item)
        return copy
    if kind is State:
        return clone(dict(dict.items(value)))
    if kind is list or kind is tuple:
        return kind(value if _CONTAINERS.isdisjoint(map(type, value)) else map(clone, value))
    return value


def _copy(value: Any, path: Path) -> Any:
    kind = type(value)
    if kind is float and not math.isfinite(value):
        raise _Unsaveable(path, f"the number {value}")
    if kind is int and not INTEGERS.start <= value < INTEGERS.stop:
        raise _Unsaveable(path, "an integer of more than 4,300 characters")
    if kind is str and not value.isascii() and freeze(value) != value:
        raise _Unsaveable(path, "a text with a lone surrogate")
    if kind in (str, int, float, bool) or value is None:
        return value
    if len(path) > MAX_DEPTH:
        raise _Unsaveable(path, f"nested more than {MAX_DEPTH} levels deep")
    if kind in _DICTS or kind is State:  # `list` takes a snapshot, since a tool's thread may be writing.
        return {_key(key, path): _copy(item, (*path, key)) for key, item in list(value.items())}
    if kind in _LISTS or kind is tuple:
        items = [_copy(item, (*path, index)) for index, item in enumerate(value)]
        return tuple(items) if kind is tuple else items
    raise _Unsaveable(path, _MODEL if hasattr(kind, "__pydantic_serializer__") else f"a {kind.__name__}")


def _key(key: object, path: Path) -> str:
    if type(key) is not str:
        raise _Unsaveable(path, f"a dict with a key of type {type(key).__name__}")
    return str(_copy(key, (*path, key)))


def differs(saved: object, live: object) -> bool:
    try:
        return saved is not live and (saved == live) is not True
    except Exception:  # Such as an array's. The copy will name it.
        return True


def differs_at_all(saved: object, live: object) -> bool:
    """It also tells 1, 1.0 and True apart, which takes too long for every commit."""
    if saved is live or differs(saved, live):
        return saved is not live
    try:
        # Sorting is slow, and keys are seldom in another order.
        return _encode(saved) != _encode(live) and _encode_sorted(saved) != _encode_sorted(live)
    except (TypeError, ValueError):
        return True


def edited_keys(saved: dict[str, Any], live: dict[str, Any]) -> set[str]:
    return {key for key in {*saved, *live} if differs_at_all(saved.get(key, _ABSENT), dict.get(live, key, _ABSENT))}


def changes(
    saved: dict[str, Any], live: dict[str, Any], label: str, differs: Comparison
) -> tuple[list[Change], StateError | None]:
    """What turns `saved` into `live`. A key that cannot be saved gets its saved value back, and yields the error."""
    found = [Change("delete", (key,)) for key in saved if key not in live]
    problem = None
    for key, value in list(dict.items(live)):
        try:
            found += _changes(saved.get(key, _ABSENT), value, (_key(key, ()),), differs)
        except _Unsaveable as error:
            with suppress(ValueError):
                if error.cause == _MODEL:  # It becomes its JSON here too, so that it reads the same after a restart.
                    live[key] = _copy(freeze(value), (key,))
                    found.append(Change("set", (key,), clone(live[key])))
                    continue
            where = "".join(f"[{step!r}]" for step in error.path[:6])
            problem = StateError(
                f"{label}{where} cannot be saved: it is {error.cause}. State holds JSON: texts, finite numbers, "
                "booleans, None, lists, and dicts with text keys. Convert it, or keep it in `context`, which is never "
                "saved."
            )
            del live[key]
            if key in saved:
                live[key] = clone(saved[key])
    return found, problem


def _changes(old: Any, new: Any, path: Path, differs: Comparison) -> list[Change]:
    if not differs(old, new):
        return []
    if type(old) is dict and type(new) in _DICTS:
        return _dict_changes(old, new.copy(), path, differs)  # A copy, since a tool's thread may be writing.
    if type(old) is list and type(new) in _LISTS and len(new) >= len(old):
        return _list_changes(old, new, path, differs)
    return [Change("set", path, _copy(new, path))]


def _dict_changes(old: dict[str, Any], new: dict[str, Any], path: Path, differs: Comparison) -> list[Change]:
    found = [Change("delete", (*path, key)) for key in filterfalse(new.__contains__, old)]
    # The saved copy shares its texts and numbers with the live one, so most of them need no second look.
    is_another_object = map(is_not, new.values(), map(old.get, new, repeat(_ABSENT)))
    for key, value in compress(new.items(), is_another_object):
        found += _changes(old.get(key, _ABSENT), value, (*path, key if key in old else _key(key, path)), differs)
    return found


def _list_changes(old: list[Any], new: list[Any], path: Path, differs: Comparison) -> list[Change]:
    kept = len(old)
    edited = []
    if differs(old, new[:kept]):
        edited = [index for index in range(kept) if differs(old[index], new[index])]
    if len(edited) > max(1, kept // 2):
        return [Change("set", path, _copy(new, path))]
    found = [change for index in edited for change in _changes(old[index], new[index], (*path, index), differs)]
    added = [_copy(item, (*path, index)) for index, item in enumerate(new[kept:], kept)]
    return [*found, Change("extend", path, added)] if added else found


def apply(state: dict[str, Any], changes: Iterable[Change]) -> None:
    for change in changes:
        *route, last = change.path
        holder: Any = state
        for step in route:
            holder = holder[step]
        if change.op == "set":
            holder[last] = clone(change.value)
        elif change.op == "extend":
            holder[last] += clone(change.value)
        else:
            del holder[last]
