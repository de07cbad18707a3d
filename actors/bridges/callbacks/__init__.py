"""Decision callbacks: functions that return what should happen, in a map from event names to lists of them."""

from __future__ import annotations

import difflib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec

from hookbus.lowlevel import value_of

from ._decisions import POINTS, Rule, Verdict, paragraphs
from ._watchers import WATCHED, watcher

__all__ = ["Callbacks"]

_TIMEOUT = 60.0
_SIGNATURES = {
    1: "one argument, as in `def check(event)`",
    3: "three arguments in a HookMatcher: `def check(input_data, tool_use_id, context)`",
}
_NAMES = {re.sub(r"\B(?=[A-Z])", "_", point).lower(): point for point in POINTS}


class Callbacks:
    """`Callbacks({"pre_tool_use": [check]})` goes in `hooks=`.

    A callback, sync or async, takes the event and returns None or a dict, such as
    `{"decision": "block", "reason": "..."}`, `{"decision": "continue"}` or `{"input": {...}}`.

    Those under `on_step`, `before_tool_call`, `after_tool_call`, `on_error` and `on_finish` only watch. `on_step` gets
    a `Step` and `on_finish` the `Result`. The Claude Agent SDK's `HookMatcher`s and callbacks are taken as they are.
    """

    def __init__(self, callbacks: Mapping[str, Callable[..., object] | Iterable[object]], /) -> None:
        if not isinstance(callbacks, Mapping):
            raise TypeError("Callbacks takes a dict, as in Callbacks({'pre_tool_use': [check]}).")
        self._taken: Counter[str] = Counter()
        self._subscribers = [
            subscriber
            for key, given in callbacks.items()
            for entry in ([given] if isinstance(given, Mapping) or not isinstance(given, Iterable) else given)
            for subscriber in self._subscribers_for(key, entry)
        ]

    def _subscribers_for(self, key: str, entry: Any) -> Iterator[Callable[[Any], Any]]:
        event = _event_name(key)
        is_matcher = isinstance(entry, Mapping) or (hasattr(entry, "hooks") and not callable(entry))
        if event in WATCHED:
            yield watcher(self._name(event, entry), event, _checked(key, entry, 1))
        elif is_matcher or (_takes(entry, 3) and not _takes(entry, 1)):
            from ..claude_code._sdk import SdkCallback, read_matcher  # Most maps have none of these.

            group = read_matcher(entry)
            for function in group.hooks:
                name, timeout = self._name(event, function), group.timeout or _TIMEOUT
                yield from SdkCallback(name, _NAMES[event], _checked(key, function, 3), group.matcher, timeout)
        else:
            yield from _Callback(self._name(event, entry), event, _checked(key, entry, 1))

    def _name(self, event: str, function: object) -> str:
        name = f"{event}:{getattr(function, '__name__', type(function).__name__)}"
        self._taken[name] += 1  # Lambdas share a name, and each needs its own in order to ask.
        return f"{name}#{self._taken[name]}" if self._taken[name] > 1 else name

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        return iter(self._subscribers)


def _event_name(key: object) -> str:
    names = [*_NAMES, *WATCHED]
    for name in names:
        capitals = name.title().replace("_", "")
        if key in (name, capitals, name[0] + capitals[1:]):
            return name
    near = difflib.get_close_matches(str(key).lower(), names, n=1)
    fix = f"Did you mean {near[0]!r}?" if near else f"The events are: {', '.join(names)}."
    raise ValueError(f"There is no callback event named {key!r}. {fix}")


def _checked(key: str, function: object, arguments: int) -> Callable[..., object]:
    if not callable(function):
        raise TypeError(f"{key!r} takes a list of functions, and a {type(function).__name__} is not a function.")
    if not _takes(function, arguments):
        raise TypeError(f"A callback for {key!r} must take {_SIGNATURES[arguments]}.")
    return function


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # Some builtins, such as `print`, have no signature.
        pass
    return True


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    decision: Literal["continue", "allow", "modify", "block", "ask"] = "continue"
    reason: str | None = None
    input: Mapping[str, Any] | None = None
    result: Any = None
    prompt: str | None = None
    context: str | None = None


class _Callback(Rule):
    def __init__(self, name: str, event: str, function: Callable[[Any], object]) -> None:
        super().__init__(name, _NAMES[event], _TIMEOUT)
        self._function = function

    async def decide(self, event: Any) -> Verdict:
        returned = await value_of(self._function(event))
        try:
            reply = msgspec.convert({} if returned is None else returned, _Reply)
        except msgspec.ValidationError as error:
            raise TypeError(
                f"{self.name} returned no decision: {error}. Return None, {{'decision': 'continue'}}, "
                "{'decision': 'block', 'reason': '...'} or {'input': {...}}."
            ) from None
        said: dict[str, Any] = {
            field: value
            for field in ("input", "result", "prompt", "context")
            if (value := getattr(reply, field)) is not None
        }
        if reply.decision in ("block", "ask"):
            default = "Refused by policy." if reply.decision == "block" else "Allow this call?"
            said[reply.decision] = paragraphs(reply.reason) or default
        takes = POINTS[self.point].takes
        if stray := said.keys() - takes:
            raise TypeError(
                f"{self.name} returned {min(stray)!r}, but this event takes: {', '.join(takes) or 'nothing'}."
            )
        return Verdict(**said)
