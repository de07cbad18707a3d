"""`ToolCallLimit`."""

from __future__ import annotations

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
        if event.attempt > 1:
            return
        self._give_back(event)  # After a pause a guard judges the same call again, perhaps with an edited input.
        if event.cancel:
            return
        notes, limits = self._notes(event.invocation_state), self._limits(event)
        counts = notes.setdefault("counts", {})
        for counter, (limit, reason) in limits.items():
            if counts.get(counter, 0) >= limit:
                event.cancel = reason
                return
        # The place is taken now and not when the call ends, or calls that run together would all find it free.
        counts.update({counter: counts.get(counter, 0) + 1 for counter in limits})
        notes.setdefault("open", {})[call_key(event)] = list(limits)

    def _limits(self, event: BeforeToolCallEvent) -> dict[str, tuple[int, Reason]]:
        limits, tool = {}, event.tool_name
        if self._n is not None:
            what = tool if self._per_tool else ", ".join(self._tools or ["tools"])
            message = f"The limit of {self._n} calls to {what} is reached. Do not try again: go on with what you have."
            limits[tool if self._per_tool else "*"] = (self._n, Reason("tool_call_limit", message))
        if self._identical is not None:
            message = f"You have already called {tool} with this very input. Do not repeat it: try something else."
            limits[f"{tool}#{digest(event.input)}"] = (self._identical, Reason("repeated_call", message))
        return limits

    def _close(self, event: AfterToolCallEvent) -> None:
        if event.status in ("cancelled", "invalid") and not event.duration:  # One that was cut off did run.
            self._give_back(event)
        else:
            self._take_open(event)

    def _give_back(self, event: BeforeToolCallEvent | AfterToolCallEvent) -> None:
        for counter in self._take_open(event):
            self._notes(event.invocation_state)["counts"][counter] -= 1

    def _take_open(self, event: BeforeToolCallEvent | AfterToolCallEvent) -> list[str]:
        return list(self._notes(event.invocation_state).get("open", {}).pop(call_key(event), ()))
