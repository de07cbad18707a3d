"""`permissions` as guards: one for each rule that denies or asks, and one for the mode `dontAsk`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hookbus import BeforeToolCallEvent, Reason, guard

from ..._tools.origin import Origin, Selector
from ..callbacks._decisions import put_question
from ._aliases import READERS, WRITERS, AliasedCall, Aliases
from ._matchers import no_such_tool
from ._rules import ToolRule, paths_of, script_in
from ._settings import Settings
from ._syntax import Unreadable

# None of these has an option that writes a file or runs a program.
_READ_ONLY = ("cat", "cd", "diff", "du", "echo", "grep", "head", "ls", "pwd", "stat", "tail", "true", "wc", "which")


@dataclass
class Permissions:
    """`already_asks` says whether a hook puts its own question about a call, so that nobody is asked twice."""

    settings: Settings
    aliases: Aliases
    already_asks: Callable[[BeforeToolCallEvent], bool]

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        for use, judge in (("deny", self._deny), ("ask", self._ask)):
            for (file, text), rule in self.settings.rules[use].items():
                yield self._guard(f"{use} {text} in {file}", file, rule, judge)
        if self.settings.mode == "dontAsk":
            yield guard(self._only_allowed, name=f"dontAsk in {self.settings.mode_file}")

    def _guard(
        self, name: str, file: str, rule: ToolRule, judge: Callable[[ToolRule, AliasedCall, BeforeToolCallEvent], None]
    ) -> Callable[[Any], Any]:
        def check(event: BeforeToolCallEvent) -> None:
            if not event.cancel:
                judge(rule, self.aliases.call(event), event)

        def complaints(tools: Mapping[str, Origin], own: bool) -> Iterator[str]:
            if not any(rule.names(self.aliases.names(*tool)) for tool in tools.items()):
                yield from no_such_tool(f"{file}: $.permissions", [rule.tool], tools, self.aliases)

        covered = Selector.of(lambda name, origin: rule.covers(self.aliases.names(name, origin)), complaints)
        return guard(check, name=name, tools=covered)

    def _deny(self, rule: ToolRule, call: AliasedCall, event: BeforeToolCallEvent) -> None:
        try:
            if rule.matches(call):
                event.cancel = Reason("permission_denied", f"The rule {rule.text} denies this call.")
        except Unreadable as cause:
            message = f"This call cannot be checked against the rule {rule.text}, since {cause}."
            event.cancel = Reason("permission_unreadable", f"{message} Write it out more plainly.")

    def _ask(self, rule: ToolRule, call: AliasedCall, event: BeforeToolCallEvent) -> None:
        """Of the rules that match, the first asks for all."""
        first = next((each for each in self.settings.rules["ask"].values() if each.may_match(call)), None)
        if first is rule and self.settings.mode == "dontAsk":
            message = f"The rule {rule.text} asks about this call, and in the mode dontAsk nobody is asked."
            event.cancel = Reason("permission_denied", message)
        elif first is rule and not self.already_asks(event):
            put_question(event, f"The rule {rule.text} asks: allow this call?")

    def _only_allowed(self, event: BeforeToolCallEvent) -> None:
        with suppress(Unreadable):
            if event.cancel or self._allows(self.aliases.call(event)):
                return
        event.cancel = Reason("permission_denied", "No rule allows this call, and the mode is dontAsk.")

    def _allows(self, call: AliasedCall) -> bool:
        """What a rule allows, and what Claude Code never asks about: delegating, and reading in the project."""
        rules = [rule for rule in self.settings.rules["allow"].values() if rule.names(call.names)]
        if "Agent" in call.names or any(rule.is_bare for rule in rules):
            return True
        if call.name == "Bash":
            return self._allows_script(call, rules)
        if call.paths:
            return self._may_read(call.paths[0]) if call.name in READERS else self._may_write(call.paths[0])
        return any(rule.matches(call) for rule in rules)

    def _allows_script(self, call: AliasedCall, rules: list[ToolRule]) -> bool:
        script, folders = script_in(call), call.folders[:1]
        return (
            not script.assigns  # A variable such as PATH changes what an allowed name runs.
            and all(
                words[0].text in _READ_ONLY or any(rule.allows_command(words) for rule in rules)
                for words in script.written
            )
            and all(map(self._may_read, paths_of(script.reads, script, folders)))
            and all(map(self._may_write, paths_of(script.redirected, script, folders)))
        )

    def _may_read(self, path: str) -> bool:
        real, rules = Path(os.path.realpath(path)), self.settings.rules["allow"].values()
        is_inside = any(real.is_relative_to(os.path.realpath(folder)) for folder in self.settings.folders)
        return is_inside or any(rule.tool in ("Read", "Edit") and rule.matches_path(path) for rule in rules)

    def _may_write(self, path: str) -> bool:
        return any(rule.tool in WRITERS and rule.matches_path(path) for rule in self.settings.rules["allow"].values())
