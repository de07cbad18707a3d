"""`ToolAccess`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from hookbus import AgentEvent, BeforeModelCallEvent, BeforeToolCallEvent, Reason, guard, hook, observer

from . import _options as check
from ._policy import LATE, Policy, Subscribers

_Rule: TypeAlias = check.Globs | Callable[[AgentEvent], check.Globs]


class ToolAccess(Policy):
    """Hides tools from the model, and refuses calls to them. A tool must match `allow`, and must not match `deny`.

    Each takes names or globs, or a function that returns them: `allow=lambda event: event.context.user.tools`.
    """

    def __init__(self, *, allow: _Rule | None = None, deny: _Rule | None = None, name: str | None = None) -> None:
        if allow is None and deny is None:
            raise TypeError("Give a list, as in ToolAccess(allow=['read_*']) or ToolAccess(deny=['delete_*']).")
        allow, deny = _checked("allow", allow), _checked("deny", deny)
        self._allow = ("*",) if allow is None else allow
        self._deny = () if deny is None else deny
        self._named = [glob for rule in (allow, deny) if isinstance(rule, tuple) for glob in rule]
        super().__init__(name, allow=allow, deny=deny)

    def __iter__(self) -> Subscribers:
        yield hook(self._hide, name=self.name, priority=LATE)
        # Hiding does not cover a direct call, nor a rule that changed after the model had replied.
        yield guard(self._refuse, name=self.name)
        if self._named:  # This is how the agent learns of the names, and refuses one that is mistyped.
            yield observer(lambda _: None, on=BeforeToolCallEvent, name=self.name, tools=self._named)

    def _hide(self, event: BeforeModelCallEvent) -> None:
        permits = self._test(event)
        tools = [tool for tool in event.tools if permits(tool.name)]
        if len(tools) < len(event.tools):
            event.tools = tools

    def _refuse(self, event: BeforeToolCallEvent) -> None:
        if not self._test(event)(event.tool_name):
            event.cancel = Reason("tool_denied", f"You may not use {event.tool_name}. Do not try it again.")

    def _test(self, event: AgentEvent) -> Callable[[str], bool]:
        allow, deny = _resolved("allow", self._allow, event), _resolved("deny", self._deny, event)
        return lambda tool: check.matches(tool, allow) and not check.matches(tool, deny)


def _checked(option: str, rule: _Rule | None) -> _Rule | None:
    return check.function(option, rule) if rule is None or callable(rule) else check.globs(option, rule, empty=True)


def _resolved(option: str, rule: _Rule, event: AgentEvent) -> tuple[str, ...]:
    return check.globs(option, rule(event) if callable(rule) else rule, empty=True)
