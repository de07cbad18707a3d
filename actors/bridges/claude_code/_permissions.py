"""`permissions` as guards: one for each rule that denies or asks, and one for the mode `dontAsk`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hookbus import BeforeToolCallEvent, Reason, guard

from ..._tools.origin import Origin
from ..._tools.selector import Selector
from ..callbacks._decisions import put_question
from ._aliases import READERS, WRITERS, Aliases, Call
from ._matchers import known_names, no_such_tool
from ._rules import ToolRule, may_match, paths_of, script_in
from ._settings import Listed, Settings
from ._syntax import Unreadable

# None of these has an option that writes a file or runs a program.
_READ_ONLY = ("cat", "cd", "diff", "du", "echo", "grep", "head", "ls", "pwd", "stat", "tail", "true", "wc", "which")


class Permissions:
    """`already_asks` says whether a hook puts its own question about a call, so that nobody is asked twice."""

    def __init__(
        self, settings: Settings, aliases: Aliases, already_asks: Callable[[BeforeToolCallEvent], bool]
    ) -> None:
        self.aliases = aliases
        self.asks = settings.rules["ask"]
        self.may_ask = settings.mode != "dontAsk"
        self.already_asks = already_asks
        self._guards: list[Callable[[Any], Any]] = [
            *(_Deny(listed, self).as_guard() for listed in settings.rules["deny"]),
            *(_Ask(listed, self).as_guard() for listed in self.asks),
        ]
        if not self.may_ask:
            allowed = _AllowList([listed.rule for listed in settings.rules["allow"]], settings.folders, aliases)
            self._guards.append(guard(allowed.judge, name=f"dontAsk in {settings.mode_file}"))

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        return iter(self._guards)


class _RuleGuard:
    use: str

    def __init__(self, listed: Listed, permissions: Permissions) -> None:
        self._rule = listed.rule
        self._file = listed.file
        self._permissions = permissions
        self._aliases = permissions.aliases

    def as_guard(self) -> Callable[[Any], Any]:
        name = f"{self.use} {self._rule.text} in {self._file}"
        return guard(self.judge, name=name, tools=Selector.of(self._covers, self._complaints))

    def judge(self, event: BeforeToolCallEvent) -> None:
        raise NotImplementedError

    def _covers(self, name: str, origin: Origin) -> bool:
        return self._rule.covers(self._aliases.names(name, origin))

    def _complaints(self, tools: Mapping[str, Origin], own: bool) -> Iterator[str]:
        if not any(self._covers(name, origin) for name, origin in tools.items()):
            known = known_names(tools, self._aliases)
            yield from no_such_tool(f"{self._file}: $.permissions", [self._rule.tool], known, own)


class _Deny(_RuleGuard):
    use = "deny"

    def judge(self, event: BeforeToolCallEvent) -> None:
        if event.cancel:
            return
        try:
            if self._rule.matches(self._aliases.call(event)):
                event.cancel = Reason("permission_denied", f"The rule {self._rule.text} denies this call.")
        except Unreadable as cause:
            message = f"This call cannot be checked against the rule {self._rule.text}, since {cause}."
            event.cancel = Reason("permission_unreadable", f"{message} Write it out more plainly.")


class _Ask(_RuleGuard):
    use = "ask"

    def judge(self, event: BeforeToolCallEvent) -> None:
        call, permissions = self._aliases.call(event), self._permissions
        if event.cancel or not may_match(self._rule, call):
            return
        first = next(listed.rule for listed in permissions.asks if may_match(listed.rule, call))
        if not permissions.may_ask:
            message = f"The rule {self._rule.text} asks about this call, and in the mode dontAsk nobody is asked."
            event.cancel = Reason("permission_denied", message)
        elif first is self._rule and not permissions.already_asks(event):
            put_question(event, f"The rule {self._rule.text} asks: allow this call?")


class _AllowList:
    """Only what a rule allows runs, and what Claude Code never asks about: delegating, and reading in the project."""

    def __init__(self, rules: Sequence[ToolRule], folders: Sequence[Path], aliases: Aliases) -> None:
        self._rules = rules
        self._folders = folders
        self._aliases = aliases

    def judge(self, event: BeforeToolCallEvent) -> None:
        try:
            allowed = self._allows(self._aliases.call(event))
        except Unreadable:
            allowed = False
        if not allowed and not event.cancel:
            event.cancel = Reason("permission_denied", "No rule allows this call, and the mode is dontAsk.")

    def _allows(self, call: Call) -> bool:
        rules = [rule for rule in self._rules if rule.names(call.names)]
        if "Agent" in call.names or any(rule.is_bare for rule in rules):
            return True
        if call.name == "Bash":
            return self._allows_script(call, rules)
        if call.name in READERS:
            return bool(call.paths) and self._may_read(call.paths[0])
        if call.name in WRITERS:
            return bool(call.paths) and self._may_write(call.paths[0])
        return any(rule.matches(call) for rule in rules)

    def _allows_script(self, call: Call, rules: Sequence[ToolRule]) -> bool:
        script = script_in(call)
        if script.assigns:  # A variable such as PATH changes what an allowed name runs.
            return False
        for words in script.written:
            if words[0].text not in _READ_ONLY and not any(rule.allows_command(words) for rule in rules):
                return False
        folders = call.folders[:1]
        readable = all(map(self._may_read, paths_of(script.reads, script, folders)))
        return readable and all(map(self._may_write, paths_of(script.redirected, script, folders)))

    def _may_read(self, path: str) -> bool:
        real = Path(os.path.realpath(path))
        if any(real.is_relative_to(os.path.realpath(folder)) for folder in self._folders):
            return True
        return any(rule.tool in ("Read", "Edit") and rule.matches_path(path) for rule in self._rules)

    def _may_write(self, path: str) -> bool:
        return any(rule.tool in WRITERS and rule.matches_path(path) for rule in self._rules)
