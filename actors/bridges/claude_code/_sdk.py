"""Callbacks as the Claude Agent SDK takes them: `async def check(input_data, tool_use_id, context)`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from hookbus.lowlevel import value_of

from ..callbacks._decisions import Rule, Verdict
from ._aliases import Aliases
from ._input import Occasion
from ._matchers import TOOL_EVENTS, Matcher, selector
from ._output import read_output, verdict_of
from ._transcripts import Transcripts

_KEYS = {"continue", "stopReason", "systemMessage", "decision", "reason", "hookSpecificOutput"}
_KEYS |= {"suppressOutput", "async", "asyncTimeout"}


class HookMatcher(msgspec.Struct, forbid_unknown_fields=True):
    """The fields of the SDK's class of this name. A dict of them serves too."""

    hooks: list[Any]
    matcher: Any = None  # A text. msgspec would not keep the mark of `hookbus.maybe` on a `str`.
    timeout: float | None = None


def read_matcher(given: object) -> HookMatcher:
    try:
        return msgspec.convert({"hooks": [given]} if callable(given) else given, HookMatcher, from_attributes=True)
    except msgspec.ValidationError as error:
        raise TypeError(f"This is no HookMatcher(matcher='Bash', hooks=[check]): {error}.") from None


class SdkCallback(Rule):
    """It is given what a command reads, and returns what a command prints, as dicts."""

    restarts_follow_ups = True

    def __init__(
        self, name: str, point: str, function: Callable[..., object], matcher: str | None, timeout: float
    ) -> None:
        self._function, self._matcher = function, Matcher(matcher, point, name)
        self._aliases, self._transcripts = Aliases(Path.cwd(), {}), Transcripts(f"{name}.transcript")
        tools = selector([self._matcher], self._aliases) if point in TOOL_EVENTS else None
        super().__init__(name, point, timeout, tools)

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        return iter([*super().__iter__(), self._transcripts.subscriber])

    async def decide(self, event: Any) -> Verdict | None:
        occasion = Occasion(self.point, event, self._aliases, self._matcher)
        if not occasion.matches:
            return None
        transcript = self._transcripts.write(event)
        fields = occasion.describe(transcript.path, "default", continuing=self.is_continuing(event))
        copy = msgspec.to_builtins(fields)  # Such callbacks change the input in place and return it.
        returned = await value_of(self._function(copy, fields.get("tool_use_id"), {"signal": None}))
        if not isinstance(returned, Mapping | None):
            raise TypeError(f"{self.name} returned a {type(returned).__name__}. Return a dict, or {{}} to go on.")
        # `continue` and `async` are keywords in Python, so the SDK lets them end in an underscore.
        output = {str(key).removesuffix("_"): value for key, value in (returned or {}).items()}
        if stray := output.keys() - _KEYS:
            raise TypeError(f"{self.name} returned {min(stray)!r}, but the keys are: {', '.join(sorted(_KEYS))}.")
        return occasion.in_own_terms(verdict_of(self.point, self.name, read_output(output)))
