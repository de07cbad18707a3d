"""Callbacks as the Claude Agent SDK takes them: `async def check(input_data, tool_use_id, context)`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from hookbus import AfterModelCallEvent
from hookbus.adapters import adapted

from ..callbacks._decisions import Rule, Verdict
from ._aliases import Aliases
from ._input import Occasion
from ._matchers import Matcher, selector
from ._output import Output, verdict_of
from ._settings import TOOL_EVENTS, UNMATCHED
from ._transcripts import Transcripts

# `continue` and `async` are keywords in Python, so the SDK lets them end in an underscore.
_KEYS = {*Output.__struct_encode_fields__, "suppressOutput", "async", "asyncTimeout"} - {"permissionDecision"}


class Group(msgspec.Struct, forbid_unknown_fields=True):
    """The SDK's `HookMatcher`, or a dict of its fields."""

    hooks: list[Any]
    matcher: str | None = None
    timeout: float | None = None


def group_of(given: object) -> Group | None:
    if not isinstance(given, Mapping) and (callable(given) or not hasattr(given, "hooks")):
        return None
    try:
        return msgspec.convert(given, Group, from_attributes=True)
    except msgspec.ValidationError as error:
        raise TypeError(f"This is no HookMatcher(matcher='Bash', hooks=[check]): {error}.") from None


class SdkCallback(Rule):
    """It is told and answers what a command is and does, as dicts."""

    restarts_follow_ups = True

    def __init__(self, name: str, point: str, function: Callable[..., object], group: Group, timeout: float) -> None:
        self._function = function
        self._aliases = Aliases(Path.cwd(), {})
        self._matcher = Matcher(None if point in UNMATCHED else group.matcher)
        self._transcripts = Transcripts(f"{name}.transcript")
        tools = [selector([(name, self._matcher)], self._aliases)] if point in TOOL_EVENTS else []
        super().__init__(name, point, group.timeout or timeout, tools)

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        yield from super().__iter__()
        yield from self._transcripts

    async def decide(self, event: Any) -> Verdict | None:
        occasion = Occasion(self.point, event, self._aliases)
        if not occasion.is_for(self._matcher):
            return None
        continuing = isinstance(event, AfterModelCallEvent) and self.is_continuing(event)
        async with self._transcripts.file(event) as path:
            fields = occasion.describe(self._matcher, transcript_path=path, mode="default", continuing=continuing)
            # A copy, since such callbacks change the input in place and return it.
            returned = self._function(msgspec.to_builtins(fields), fields.get("tool_use_id"), {"signal": None})
            if inspect.isawaitable(returned):
                returned = await adapted(returned)
        return occasion.in_own_terms(verdict_of(self.point, self.name, self._output(returned)), self._matcher)

    def _output(self, returned: object) -> Output:
        if not isinstance(returned, Mapping | None):
            raise TypeError(f"{self.name} returned a {type(returned).__name__}. Return a dict, or {{}} to go on.")
        output = {str(key).removesuffix("_"): value for key, value in (returned or {}).items()}
        if stray := output.keys() - _KEYS:
            raise TypeError(f"{self.name} returned {min(stray)!r}, but the keys are: {', '.join(sorted(_KEYS))}.")
        return msgspec.convert(output, Output)
