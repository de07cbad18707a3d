"""What the policies have in common: a name that is the same in every process, and a place in the states."""

from __future__ import annotations

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any, TypeAlias

import msgspec

from hookbus import AfterToolCallEvent, BeforeToolCallEvent

# Priorities, so that a policy's place in the list does not matter. Users' subscribers, at 0, run between the two.
EARLY = 1000
LATE = -1000

Subscribers: TypeAlias = Iterator[Callable[[Any], object]]

_LONGEST_SETTINGS = 80


class Policy(ABC):
    """It is no `Actor`, which would put every agent through one mailbox. Its counts live in the agents' states.

    `_notes` is its own place there, under its `name`, so that `Limit(2)` and `Limit(10)` count apart. A resume that
    finds a policy with other numbers moves its notes to the new name.
    """

    def __init__(self, name: str | None, /, *main: object, **others: object) -> None:
        """With no `name`, it is named after those settings that are not None or False."""
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise ValueError(f"name={name!r} is wrong. It takes a text.")
        self.name = name or _call(type(self).__name__, main, others)

    @abstractmethod
    def __iter__(self) -> Subscribers: ...

    def __repr__(self) -> str:
        return self.name

    def _notes(self, state: dict[str, Any]) -> dict[str, Any]:
        return notes(state, self.name)


def notes(state: dict[str, Any], key: str) -> dict[str, Any]:
    """One policy's part of `state` or `invocation_state`."""
    try:
        own: dict[str, Any] = state["policies"][key]
    except KeyError:
        own = state.setdefault("policies", {}).setdefault(key, {})
    return own


def peek(state: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """`notes`, for a reader: where there are none, it adds nothing to what is saved."""
    try:
        own: Mapping[str, Any] = state["policies"][key]
    except KeyError:
        return {}
    return own


def call_key(event: BeforeToolCallEvent | AfterToolCallEvent) -> str:
    """Tells apart the open calls of an invocation and its delegates. A model may use an id again later."""
    return f"{event.invocation_id}/{event.call_id}"


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted", enc_hook=str.__str__)).hexdigest()[:32]


def _call(kind: str, main: tuple[object, ...], others: Mapping[str, object]) -> str:
    shown = [_shown(value) for value in main if value is not None]
    shown += [f"{key}={_shown(value)}" for key, value in others.items() if value is not None and value is not False]
    settings = ", ".join(shown)
    if len(settings) > _LONGEST_SETTINGS:
        settings = f"{settings[: _LONGEST_SETTINGS - 20]}...#{digest(settings)[:8]}"
    return f"{kind}({settings})"


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return _shown(value[0]) if len(value) == 1 else f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, functools.partial):
        return f"{_shown(value.func)}{_numbers(*value.args, *value.keywords.values())}"
    if not callable(value):
        return repr(value)
    name = str(getattr(value, "__qualname__", type(value).__name__)).rpartition("<locals>.")[2]
    bound = _bound(value)
    if name.endswith("<lambda>"):
        name = f"lambda#{_fingerprint(value.__code__, bound)}"
    return f"{name}{_numbers(*bound)}"


def _bound(function: object) -> list[object]:
    """Its defaults, and the variables that it closes over."""
    bound = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            bound.append(cell.cell_contents)
    return bound


def _fingerprint(code: CodeType, bound: list[object]) -> str:
    literals = [constant for constant in code.co_consts if isinstance(constant, str | int | float)]
    others: list[object] = [each for each in code.co_consts if isinstance(each, tuple | frozenset | CodeType)]
    others += [each for each in bound if isinstance(each, str | tuple | frozenset)]
    return digest([code.co_code, code.co_names, ascii(literals), *map(_spelt, others)])[:8]


def _spelt(value: object) -> str:
    """The same in every process. What can change, or has only an address to show, is left out."""
    if isinstance(value, CodeType):
        return _fingerprint(value, [])
    if isinstance(value, frozenset):
        return str(sorted(map(_spelt, value)))
    if isinstance(value, tuple):
        return str(list(map(_spelt, value)))
    if isinstance(value, str | int | float):
        return ascii(value)
    return ""


def _numbers(*bound: object) -> str:
    """They tell `over(100)` from `over(500)`. What else a function holds may be secret, or differ in each process."""
    return str([value for value in bound if type(value) in (int, float)] or "")
