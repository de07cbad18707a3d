"""An agent's tools under Claude Code's names and fields, and the way back."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hookbus import AfterToolCallEvent, BeforeToolCallEvent

from ..._tools.origin import Origin

# The field that holds the path, for each of Claude Code's tools that has one.
READERS = {"Read": "file_path", "Grep": "path", "Glob": "path", "LS": "path"}
WRITERS = {"Write": "file_path", "Edit": "file_path", "MultiEdit": "file_path", "NotebookEdit": "notebook_path"}
PATH_FIELDS = READERS | WRITERS


class Alias:
    """How a tool of yours appears to settings: `Alias("Bash", command="cmd")` for one whose parameter is `cmd`.

    Each keyword is a field of Claude Code's tool, with your parameter that holds it. `folder` is where your tool
    looks for a relative path.
    """

    def __init__(self, name: str, /, *, folder: str | os.PathLike[str] | None = None, **fields: str) -> None:
        if not isinstance(name, str) or not name or not all(isinstance(own, str) for own in fields.values()):
            raise TypeError('Alias takes a name and names of parameters, as in Alias("Write", file_path="path").')
        self._name = name
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self._fields = fields
        self._constants: dict[str, Any] = {}
        self._deletes = False
        self._preferred = True  # Whether a script whose matcher takes both names is given this one.


def _bundled(name: str, folder: str | Path) -> Alias | None:
    match name:
        case "read_file":
            return Alias("Read", folder=folder, file_path="path")
        case "write_file":
            return Alias("Write", folder=folder, file_path="path")
        case "list_files":
            alias = Alias("Glob", folder=folder, path="path")
            alias._constants = {"pattern": "*"}
        case "delete_file":  # Claude Code has no such tool, and whoever guards a file against writing means this too.
            alias = Alias("Write", folder=folder, file_path="path")
            alias._constants, alias._deletes = {"content": ""}, True
        case _:
            return None
    return alias


def _by_origin(name: str, origin: Origin) -> Alias | None:
    if origin.kind == "files":
        return _bundled(origin.name, origin.source)
    if origin.kind == "agent":
        alias = Alias("Agent")
        alias._constants, alias._preferred = {"subagent_type": origin.source}, False
        return alias
    if origin.kind == "user" or name.startswith("mcp__"):
        return None
    return Alias(re.sub(r"[^a-zA-Z0-9_-]", "_", f"mcp__{origin.source}__{origin.name}"))


class Aliases:
    """Those that the user gave, and those of the library's own tools."""

    def __init__(self, project: Path, given: Mapping[str, Alias]) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(alias, Alias) for alias in given.values()):
            raise TypeError('aliases takes a dict, as in aliases={"shell": Alias("Bash", command="cmd")}.')
        self.project = project
        self._given = dict(given)

    def of(self, name: str, origin: Origin | None) -> Alias:
        alias = self._given.get(name)
        if alias is None and origin is None:  # A replay has the calls, and not the tools.
            alias = _bundled(name, self.project)
        elif alias is None and origin:
            alias = _by_origin(name, origin)
        return alias or Alias(name)

    def names(self, name: str, origin: Origin | None) -> tuple[str, ...]:
        """All that a tool answers to: its own name first, then Claude Code's."""
        known = self.of(name, origin)._name
        if known in ("Agent", "Task"):  # Claude Code renamed it, and takes both.
            return name, "Agent", "Task"
        return name, known

    def call(self, event: BeforeToolCallEvent | AfterToolCallEvent) -> Call:
        name, origin = event.tool_name, event._tool_origin
        return Call(self.names(name, origin), event.input, self.of(name, origin), self.project)


class Call:
    """A call as Claude Code would have made it. `input` keeps the tool's own fields beside Claude Code's."""

    def __init__(self, names: tuple[str, ...], own: Mapping[str, Any], alias: Alias, project: Path) -> None:
        self.names = names
        self.name = alias._name
        self.deletes = alias._deletes
        self.preferred = alias._preferred
        self._own = own
        self._alias = alias
        # Where a tool does not say, it may work in either.
        self.folders = [alias._folder] if alias._folder else list(dict.fromkeys([project, Path.cwd()]))
        self.input = {**own, **alias._constants}
        self.input |= {field: own[name] for field, name in alias._fields.items() if name in own}
        self.paths: list[str] = []  # Each place that its path may mean.
        if field := PATH_FIELDS.get(self.name):
            self._locate(field)

    def _locate(self, field: str) -> None:
        path = self.input.get(field)
        if path is None and field == "path":  # A search starts in the current folder.
            self.paths = [str(folder) for folder in self.folders]
        elif isinstance(path, str) and "\0" not in path:
            spellings = [os.path.expanduser(path), path]
            if self._alias._folder:
                spellings.reverse()
            self.paths = [os.path.join(folder, spelling) for spelling in spellings for folder in self.folders]
            self.input[field] = normal(self.paths[0])

    def own_input(self, updated: Mapping[str, Any]) -> dict[str, Any]:
        """Turn a rewrite of `input` into the tool's own terms."""
        alias = self._alias
        added = (alias._fields.keys() | alias._constants.keys()) - self._own.keys()
        own = {field: value for field, value in updated.items() if field not in added}
        for field, name in alias._fields.items():
            if field not in updated:
                continue
            if updated[field] != self.input.get(field):
                own[name] = self._own_value(field, updated[field])
            elif name in self._own and (name == field or name not in own):
                own[name] = self._own[name]
        return own

    def _own_value(self, field: str, value: object) -> object:
        folder = self._alias._folder
        if folder and field == PATH_FIELDS.get(self.name) and isinstance(value, str) and os.path.isabs(value):
            return os.path.relpath(value, folder)
        return value


def normal(path: str) -> str:
    """`os.path.normpath` keeps two leading slashes, which would hide a path from a rule."""
    return "/" + os.path.normpath(path).lstrip("/")
