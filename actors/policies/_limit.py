"""`ToolCallLimit`."""

from __future__ import annotations

from typing import Any

from hookbus import AfterToolCallEvent, BeforeToolCallEvent, Reason, guard, observer

from . import _options as check
from ._policy import Policy, Subscribers, call_key, digest


class ToolCallLimit(Policy):
    """Caps an invocation's tool calls, its delegates' included. A refused call and a retry do not count.

    Args:
        n: The most calls.
        tools: Count and cap only these names or globs.
        per_tool: Give each tool `n` calls of its own.
        identical: The most calls of one tool with one input.
    """

    def __init__(
        self,
        n: int | None = None,
        *,
        tools: check.Globs | None = None,
        per_tool: bool = False,
        identical: int | None = None,
        name: str | None = None,
    ) -> None:
        if n is None and (identical is None or per_tool):
            raise TypeError("Give a limit, as in ToolCallLimit(10) or ToolCallLimit(identical=2).")
        self._n = None if n is None else check.whole("n", n, 0)
        self._tools = None if tools is None else check.globs("tools", tools)
        self._per_tool = check.flag("per_tool", per_tool)
        self._identical = None if identical is None else check.whole("identical", identical, 1)
        super().__init__(name, n, tools=self._tools, per_tool=per_tool, identical=identical)

    def __iter__(self) -> Subscribers:
        yield guard(self._admit, name=self.name, **check.only(self._tools))
        yield observer(self._close, name=self.name)

    def _admit(self, event: BeforeToolCallEvent) -> None:
        if event.attempt > 1 or event.cancel:
            return
        notes, key, limits = self._notes(event.invocation_state), call_key(event), self._limits(event)
        counts, places = notes.setdefault("counts", {}), notes.setdefault("open", {})
        # After a pause a guard judges the same call again, perhaps with an edited input.
        held = places.get(key, ())
        for counter, limit in limits.items():
            if counts.get(counter, 0) - held.count(counter) >= limit:
                event.cancel = self._refusal(event.tool_name, counter)
                return
        # The place is taken now and not when the call ends, or calls that run together would all find it free.
        _give_back(notes, key)
        for counter in limits:
            counts[counter] = counts.get(counter, 0) + 1
        places[key] = list(limits)

    def _limits(self, event: BeforeToolCallEvent) -> dict[str, int]:
        """By the name of each counter that this call adds to."""
        limits = {}
        if self._n is not None:
            limits[self._counter(event.tool_name)] = self._n
        if self._identical is not None:
            limits[f"{event.tool_name}#{digest(event.input)}"] = self._identical
        return limits

    def _counter(self, tool: str) -> str:
        return tool if self._per_tool else "*"

    def _refusal(self, tool: str, counter: str) -> Reason:
        if counter != self._counter(tool):
            message = f"You have already called {tool} with this very input. Do not repeat it: try something else."
            return Reason("repeated_call", message)
        what = tool if self._per_tool else ", ".join(self._tools or ["tools"])
        message = f"The limit of {self._n} calls to {what} is reached. Do not try again: go on with what you have."
        return Reason("tool_call_limit", message)

    def _close(self, event: AfterToolCallEvent) -> None:
        notes, key = self._notes(event.invocation_state), call_key(event)
        if event.status in ("cancelled", "invalid") and not (event.entered or event.duration):
            _give_back(notes, key)
        else:
            notes.get("open", {}).pop(key, None)


def _give_back(notes: dict[str, Any], key: str) -> None:
    for counter in notes.get("open", {}).pop(key, ()):
        notes["counts"][counter] -= 1
