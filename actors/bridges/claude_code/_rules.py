"""Claude Code's rule syntax, `Tool` or `Tool(specifier)`, as `permissions` and a hook's `if` use it."""

from __future__ import annotations

import glob
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from ._aliases import PATH_FIELDS, READERS, WRITERS, AliasedCall, normal
from ._patterns import CommandPattern, DomainPattern, PathPattern, fits
from ._shell import Script, script_of
from ._syntax import Unreadable
from ._words import UNKNOWN, Word

Use = Literal["deny", "ask", "allow", "if"]

_MAX_FILES = 2000
_RULE = re.compile(r"([\w*.-]+)(?:\((.*)\))?", re.DOTALL)
_PARAMETER = re.compile(r"(\w+)\s*:\s*(.*)", re.DOTALL)
_MAIN_FIELDS = {**PATH_FIELDS, "Bash": "command", "Agent": "subagent_type", "Task": "subagent_type", "WebFetch": "url"}


class ToolRule:
    """One rule. `source` is the folder of its `/path`, and `exceptions` are the `!path` rules that follow it.

    A text that is no rule raises `ValueError`. A rule whose pattern has no meaning for its tool is not `understood`.
    """

    def __init__(self, text: str, use: Use, project: Path, source: Path, exceptions: Sequence[str] = ()) -> None:
        match = _RULE.fullmatch(text.strip())
        if match is None:
            raise ValueError("write a tool's name, or one with a pattern, as in 'Bash(git push *)'")
        self.text, self.tool, self._use = text, match[1], use
        specifier = re.sub(r"\\([()])", r"\1", match[2] or "").strip()
        self.is_bare = specifier in ("", "*")
        self._parameter = None if use == "allow" else _PARAMETER.fullmatch(specifier)
        if self._parameter and self._parameter[1] == _MAIN_FIELDS.get(self.tool):
            if self._parameter[2] != "*":  # In `Bash(command:*)` the word is a program's name.
                specifier = self._parameter[2]
            self._parameter = None
        self._pattern = None if self.is_bare else self._compiled(specifier, project, source, exceptions)
        self._guards_files = use in ("deny", "ask") and isinstance(self._pattern, PathPattern)
        self.understood = bool(self.is_bare or self._pattern or (self._parameter and self.tool != "WebFetch"))

    def _compiled(
        self, specifier: str, project: Path, source: Path, exceptions: Sequence[str]
    ) -> CommandPattern | PathPattern | DomainPattern | str | None:
        if self.tool == "Bash":
            return CommandPattern(specifier)
        if self.tool in PATH_FIELDS:
            return PathPattern(specifier, project, source, wide=self._use in ("deny", "ask"), exceptions=exceptions)
        if self.tool == "WebFetch" and specifier.startswith("domain:"):
            return DomainPattern(specifier.removeprefix("domain:"))
        if self.tool in ("Agent", "Task"):
            return specifier
        return None

    def names(self, names: Sequence[str]) -> bool:
        """Whether the rule is about the tool that answers to these names."""
        if any(fits(name, self.tool) for name in names):
            return True
        if self.tool.startswith("mcp__") and self.tool.count("__") == 1:  # A whole server.
            return any(name.startswith(f"{self.tool}__") for name in names)
        known = names[1]
        if self.tool == "Read":
            # What may not be read may not be overwritten either.
            return known in READERS or (known in WRITERS and self._use == "deny" and not self.is_bare)
        return known in WRITERS and (self.tool == "Edit" or (self.tool in WRITERS and self._guards_files))

    def covers(self, names: Sequence[str]) -> bool:
        """As `names`, and a rule about paths also covers the files that a shell command names."""
        return self.names(names) or (self._guards_files and names[1] == "Bash")

    def matches(self, call: AliasedCall) -> bool:
        """Raise `Unreadable` if that cannot be told."""
        if not self.covers(call.names):
            return False
        if not self.understood:
            raise Unreadable("the rule's pattern has no meaning for this tool")
        if self.is_bare or self._has_parameter(call):
            return True
        match self._pattern:
            case CommandPattern():
                return self._pattern.finds(script_in(call))
            case PathPattern():
                return any(map(self.matches_path, self._paths(call)))
            case DomainPattern():
                return self._pattern.matches(_text_in(call, "url"))
            case str():
                return fits(_text_in(call, "subagent_type"), self._pattern)
        return False

    def may_match(self, call: AliasedCall) -> bool:
        try:
            return self.matches(call)
        except Unreadable:
            return True

    def _has_parameter(self, call: AliasedCall) -> bool:
        value = self._parameter and call.input.get(self._parameter[1])
        if self._parameter is None or value is None:
            return False
        return fits(value if isinstance(value, str) else json.dumps(value), self._parameter[2])

    def matches_path(self, path: str) -> bool:
        """A link is forbidden if it or its target is, and allowed only if both are."""
        if not isinstance(self._pattern, PathPattern):
            return self.is_bare
        found = map(self._pattern.matches, (normal(path), os.path.realpath(path)))
        return all(found) if self._use == "allow" else any(found)

    def allows_command(self, words: tuple[Word, ...]) -> bool:
        return isinstance(self._pattern, CommandPattern) and self._pattern.allows(words)

    def _paths(self, call: AliasedCall) -> Iterable[str]:
        if call.name != "Bash":
            if not call.paths:
                raise Unreadable(f"its input has no {PATH_FIELDS.get(call.name, 'path')}")
            return call.paths
        script = script_in(call)
        reads = script.reads if self.tool in READERS else []
        writes = script.writes + script.redirected if self.tool in WRITERS or self._use == "deny" else []
        return paths_of(reads + writes, script, call.folders)


def script_in(call: AliasedCall) -> Script:
    return script_of(_text_in(call, "command"))


def _text_in(call: AliasedCall, field: str) -> str:
    value = call.input.get(field)
    if not isinstance(value, str):
        raise Unreadable(f"its input has no text named {field}")
    return value


def paths_of(words: Sequence[Word], script: Script, starts: Sequence[Path]) -> Iterator[str]:
    """Each place that these words of a script may mean, before or after each `cd`."""
    if not words:
        return
    folders = [str(folder) for folder in starts]
    for target in script.folders:
        folders = list(dict.fromkeys([*folders, *map(normal, _bounded(_places([target], folders)))]))
    yield from _bounded(_places(words, folders))


def _places(words: Sequence[Word], folders: Sequence[str]) -> Iterator[str]:
    for word, folder in itertools.product(words, folders):
        if UNKNOWN in word.text:
            raise Unreadable("the name of a file in it is known only when it runs")
        path = os.path.expanduser(word.text)
        yield os.path.join(folder, path)
        if word.glob:
            yield from (os.path.join(folder, found) for found in glob.iglob(path, root_dir=folder))


def _bounded(paths: Iterator[str]) -> list[str]:
    found = list(itertools.islice(paths, _MAX_FILES + 1))
    if len(found) > _MAX_FILES:
        raise Unreadable(f"it may name more than {_MAX_FILES:,} files")
    return found
