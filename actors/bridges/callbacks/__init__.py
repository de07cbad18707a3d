"""Decision callbacks: functions that return what should happen, in a map from event names to lists of them."""

from __future__ import annotations

import difflib
import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import msgspec

from hookbus.adapters import adapted

from ._decisions import POINTS, Rule, Verdict, paragraphs
from ._watchers import WATCHED, watcher

__all__ = ["Callbacks"]

_TIMEOUT = 60.0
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
        self._subscribers: list[Iterable[Callable[[Any], Any]]] = []
        self._taken: Counter[str] = Counter()
        for key, given in callbacks.items():
            event = _event_name(key)
            if isinstance(given, Mapping) or not isinstance(given, Iterable):
                given = [given]
            for entry in given:
                self._add(key, event, entry)

    def _add(self, key: str, event: str, entry: Any) -> None:
        if event in WATCHED:
            _check(key, entry, 1)
            self._subscribers.append([watcher(self._name(event, entry), event, entry)])
            return
        from ..claude_code._sdk import Group, SdkCallback, group_of

        group = group_of(entry)
        if group is None and _takes(entry, 3) and not _takes(entry, 1):
            group = Group([entry])
        if group is None:
            _check(key, entry, 1)
            self._subscribers.append(_Callback(self._name(event, entry), event, entry))
            return
        for function in group.hooks:
            _check(key, function, 3)
            self._subscribers.append(SdkCallback(self._name(event, function), _NAMES[event], function, group, _TIMEOUT))

    def _name(self, event: str, function: object) -> str:
        name = f"{event}:{getattr(function, '__name__', type(function).__name__)}"
        self._taken[name] += 1  # Lambdas share a name, and each needs its own in order to ask.
        if self._taken[name] > 1:
            return f"{name}#{self._taken[name]}"
        return name

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        for subscribers in self._subscribers:
            yield from subscribers


def _event_name(key: object) -> str:
    names = [*_NAMES, *WATCHED]
    for name in names:
        capitals = name.title().replace("_", "")
        if key in (name, capitals, name[0] + capitals[1:]):
            return name
    near = difflib.get_close_matches(str(key).lower(), names, n=1)
    fix = f"Did you mean {near[0]!r}?" if near else f"The events are: {', '.join(names)}."
    raise ValueError(f"There is no callback event named {key!r}. {fix}")


def _check(key: str, function: object, arguments: int) -> None:
    if not callable(function):
        raise TypeError(f"{key!r} takes a list of functions, and a {type(function).__name__} is not a function.")
    if _takes(function, arguments):
        return
    if arguments == 1:
        raise TypeError(f"A callback for {key!r} must take one argument, as in `def check(event)`.")
    raise TypeError("A HookMatcher's callback takes three arguments: `def check(input_data, tool_use_id, context)`.")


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
        returned = self._function(event)
        if inspect.isawaitable(returned):
            returned = await adapted(returned)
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
