"""Checks of the policies' arguments. Each returns the value to keep, or raises an error that shows the fix."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar

from hookbus import AgentEvent, BeforeImportEvent, Event, TextDeltaEvent
from hookbus.lowlevel import LIFECYCLE_EVENTS
from hookbus.lowlevel import amount as amount
from hookbus.lowlevel import matches as matches
from hookbus.lowlevel import whole as whole

from ..model import Model

T = TypeVar("T")
Globs: TypeAlias = str | Iterable[str]
EventTypes: TypeAlias = type[Event] | Iterable[type[Event]]


def one_of(option: str, value: T, *choices: object) -> T:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{option}={value!r} is wrong. It takes {' or '.join(map(repr, choices))}.")
    return value


def flag(option: str, value: bool) -> bool:
    return one_of(option, value, True, False)


def text(option: str, value: T, meaning: str = "a text") -> T:
    """None passes too."""
    if value is not None and not (isinstance(value, str) and value.strip()):
        raise ValueError(f"{option}={value!r} is wrong. It takes {meaning}.")
    return value


def globs(option: str, value: object, *, empty: bool = False) -> tuple[str, ...]:
    """They are sorted, since a set's order differs between processes."""
    names: list[Any] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) and name.strip() for name in names) or not (names or empty):
        raise ValueError(f"{option} takes a tool's name or a glob, as in 'delete_*', or a list of them.")
    return tuple(sorted(set(names)))


def only(tools: tuple[str, ...] | None) -> dict[str, Any]:
    """The subscription's filter, if there is one."""
    return {} if tools is None else {"tools": tools}


def function(option: str, value: T, *, sync: bool = True, of: tuple[str, ...] = ("event",)) -> T:
    """A function that takes the parameters in `of`. None passes too."""
    if value is None:
        return value
    try:
        if not callable(value) or isinstance(value, type):
            raise TypeError
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(value).bind(*of)
    except TypeError:
        raise TypeError(f"{option} takes a function of the {of[0]}, as in lambda {', '.join(of)}: ...") from None
    if sync and is_async(value):
        raise TypeError(f"{option} takes a sync function. Look up what it needs beforehand, and pass it in context=.")
    return value


def verdict(condition: Callable[..., object], *arguments: object) -> bool:
    """Call a user's condition. A coroutine, as from a lambda round an async function, would pass for true."""
    result = condition(*arguments)
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("A policy's condition returned a coroutine. Give a sync function.")
    return bool(result)


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def model(option: str, value: Model | None) -> Model | None:
    if not isinstance(value, Model | None):
        raise TypeError(f"{option} takes a model, as in Claude(model='...'), not {type(value).__name__}.")
    return value


def event_types(on: EventTypes | None) -> Any:
    """What a log hears: by default every lifecycle event but deltas, progress and `ReasonEvent`."""
    if on is None:
        lifecycle = [BeforeImportEvent, *LIFECYCLE_EVENTS]
        return tuple(kind for kind in lifecycle if kind not in (AgentEvent, TextDeltaEvent))
    kinds = tuple(on) if isinstance(on, Iterable) else getattr(on, "__args__", (on,))
    if not kinds or not all(isinstance(kind, type) and issubclass(kind, Event) for kind in kinds):
        raise TypeError("on takes an event class or a list of them, as in on=[AfterToolCallEvent, ErrorEvent].")
    return kinds
