"""What the policies have in common: a name that is the same in every process, and a place in the states."""

from __future__ import annotations

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any, TypeAlias, TypeVar

import msgspec

from hookbus import AfterToolCallEvent, BeforeToolCallEvent, Event, Subscriber

from . import _options as check

# Priorities, so that a policy's place in the list does not matter. Users' subscribers, at 0, run between the two.
EARLY = 1000
LATE = -1000

T = TypeVar("T")
Subscribers: TypeAlias = Iterator[Callable[[Any], object]]

_LONGEST_SETTINGS = 80


class Policy(ABC):
    """It is no `Actor`, which would put every agent through one mailbox. Its counts live in the agents' states.

    `_notes` is its own place there, under its `name`, so that `Limit(2)` and `Limit(10)` count apart. A resume that
    finds a policy with other numbers moves its notes to the new name.
    """

    def __init__(self, name: str | None, /, *main: object, **others: object) -> None:
        """With no `name`, it is named after those settings that are not None or False."""
        self.name = check.text("name", name) or _call(type(self).__name__, main, others)

    @abstractmethod
    def __iter__(self) -> Subscribers: ...

    def __repr__(self) -> str:
        return self.name

    def _notes(self, state: dict[str, Any]) -> dict[str, Any]:
        return notes(state, self.name)


def notes(state: dict[str, Any], key: str) -> dict[str, Any]:
    """One policy's part of `state` or `invocation_state`."""
    own: dict[str, Any] = state.setdefault("policies", {}).setdefault(key, {})
    return own


def peek(state: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """`notes`, for a reader: where there are none, it adds nothing to what is saved."""
    own: Mapping[str, Any] = state.get("policies", {}).get(key, {})
    return own


def owners(subscribers: Iterable[Subscriber], kind: type[T]) -> list[T]:
    """The objects of this kind whose methods check these subscribers at an agent's start."""
    found = [getattr(subscriber._check, "__self__", None) for subscriber in subscribers]
    return [owner for owner in found if isinstance(owner, kind)]


def judges(event: Event, kind: type[T]) -> list[T]:
    """The objects of this kind whose methods are hooks or guards of the event, in their order."""
    found = [getattr(handler.function, "__self__", None) for handler in event._dispatch.route.deciders]
    return [owner for owner in found if isinstance(owner, kind)]


def name_taken(policy: Policy, shared: str) -> ValueError:
    return ValueError(f"Two policies are named {policy.name}, and would share their {shared}. Give each a name=.")


def call_key(event: BeforeToolCallEvent | AfterToolCallEvent) -> str:
    """Tells apart the open calls of an invocation and its delegates. A model may use an id again later."""
    return f"{event.invocation_id}/{event.call_id}"


def has_succeeded(event: AfterToolCallEvent) -> bool:
    return event.status in ("ok", "supplied") and not event.result.is_error  # A withheld result is an error.


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted", enc_hook=str.__str__)).hexdigest()[:32]


def _call(kind: str, main: tuple[object, ...], others: Mapping[str, object]) -> str:
    parts = [shown(value) for value in main if value is not None]
    parts += [f"{key}={shown(value)}" for key, value in others.items() if value is not None and value is not False]
    settings = ", ".join(parts)
    if len(settings) > _LONGEST_SETTINGS:
        settings = f"{settings[: _LONGEST_SETTINGS - 20]}...#{digest(settings)[:8]}"
    return f"{kind}({settings})"


def shown(value: Any) -> str:
    """A setting as a name shows it. A function shows its name and its numbers, which tell `over(1)` from `over(5)`.

    A lambda has no name, so it goes by the words and numbers that it mentions: as a digest, since one may be secret.
    """
    if isinstance(value, tuple):
        return shown(value[0]) if len(value) == 1 else f"[{', '.join(map(shown, value))}]"
    if not callable(value):
        return repr(value)
    if isinstance(value, functools.partial):
        name, held = shown(value.func), [*value.args, *value.keywords.values()]
    else:
        name, held = getattr(value, "__qualname__", type(value).__name__).rpartition("<locals>.")[2], _held_by(value)
    if name.endswith("<lambda>"):
        name = f"lambda#{digest(_mentions((value.__code__, *held)))[:8]}"
    return f"{name}{[each for each in held if type(each) in (int, float)] or ''}"


def _held_by(function: object) -> list[object]:
    """Its defaults, and the variables that it closes over."""
    held = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            held.append(cell.cell_contents)
    return held


def _mentions(value: object) -> list[str]:
    if isinstance(value, CodeType):
        value = (*value.co_names, *value.co_consts)
    if isinstance(value, tuple | frozenset):
        return sorted(word for each in value for word in _mentions(each))
    return [ascii(value)] if isinstance(value, str | int | float) else []
