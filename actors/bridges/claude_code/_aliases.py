"""An agent's tools under Claude Code's names and fields, and the way back."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec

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
        self._view = _View(name, fields, None if folder is None else Path(folder).expanduser().absolute())


class _View(msgspec.Struct, frozen=True):
    """How a tool appears to settings. `constants` are the fields of Claude Code's that it has no parameter for."""

    name: str
    fields: Mapping[str, str] = {}
    folder: Path | None = None
    constants: Mapping[str, Any] = {}
    deletes: bool = False
    preferred: bool = True  # Whether a script whose matcher takes both names is given this one.


_FILE_TOOLS = {
    "read_file": _View("Read", {"file_path": "path"}),
    "write_file": _View("Write", {"file_path": "path"}),
    "list_files": _View("Glob", {"path": "path"}, constants={"pattern": "*"}),
    # Claude Code has no such tool, and whoever guards a file against writing means this too.
    "delete_file": _View("Write", {"file_path": "path"}, constants={"content": ""}, deletes=True),
}


class Aliases:
    """Those that the user gave, and those of the library's own tools. `absent` names tools that the agent may lack."""

    def __init__(self, project: Path, given: Mapping[str, Alias], absent: Collection[str] = ()) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(alias, Alias) for alias in given.values()):
            raise TypeError('aliases takes a dict, as in aliases={"shell": Alias("Bash", command="cmd")}.')
        self.project, self.given, self.absent = project, dict(given), absent

    def _view(self, name: str, origin: Origin | None) -> _View:
        origin = origin or Origin("files", str(self.project), name)  # A replay has the calls, and not the tools.
        if name in self.given:
            return self.given[name]._view
        if origin.kind == "files" and origin.name in _FILE_TOOLS:
            return msgspec.structs.replace(_FILE_TOOLS[origin.name], folder=Path(origin.source))
        if origin.kind == "agent":
            return _View("Agent", constants={"subagent_type": origin.source}, preferred=False)
        if origin.kind == "mcp" and not name.startswith("mcp__"):
            return _View(re.sub(r"[^a-zA-Z0-9_-]", "_", f"mcp__{origin.source}__{origin.name}"))
        return _View(name)

    def names(self, name: str, origin: Origin | None) -> tuple[str, ...]:
        """All that a tool answers to: its own name first, then Claude Code's, which renamed `Task` and takes both."""
        known = self._view(name, origin).name
        return (name, "Agent", "Task") if known in ("Agent", "Task") else (name, known)

    def all_names(self, tools: Mapping[str, Origin]) -> list[str]:
        return [known for name, origin in tools.items() for known in self.names(name, origin)]

    def call(self, event: BeforeToolCallEvent | AfterToolCallEvent) -> AliasedCall:
        name, origin = event.tool_name, event._tool_origin
        return AliasedCall(self.names(name, origin), event.input, self._view(name, origin), self.project)


class AliasedCall:
    """A call as Claude Code would have made it. `input` keeps the tool's own fields beside Claude Code's."""

    def __init__(self, names: tuple[str, ...], own: Mapping[str, Any], view: _View, project: Path) -> None:
        self.names, self.name, self.view, self._own = names, view.name, view, own
        # Where a tool does not say, it may work in either.
        self.folders = [view.folder] if view.folder else list(dict.fromkeys([project, Path.cwd()]))
        renamed = {field: own[name] for field, name in view.fields.items() if name in own}
        self.input = {**own, **view.constants, **renamed}
        self.paths: list[str] = []  # Each place that its path may mean.
        field = PATH_FIELDS.get(self.name)
        path = self.input.get(field) if field else None
        if path is None and field == "path":  # A search starts in the current folder.
            self.paths = [str(folder) for folder in self.folders]
        elif field and isinstance(path, str) and "\0" not in path:
            spellings = [path, os.path.expanduser(path)] if view.folder else [os.path.expanduser(path), path]
            self.paths = [os.path.join(folder, spelling) for spelling in spellings for folder in self.folders]
            self.input[field] = normal(self.paths[0])

    def own_input(self, updated: Mapping[str, Any]) -> dict[str, Any]:
        """Turn a rewrite of `input` into the tool's own terms."""
        view = self.view
        added = (view.fields.keys() | view.constants.keys()) - self._own.keys()
        own = {field: value for field, value in updated.items() if field not in added}
        for field, name in view.fields.items():
            if field in updated and updated[field] != self.input.get(field):
                value = updated[field]
                is_path = field == PATH_FIELDS.get(self.name) and isinstance(value, str) and os.path.isabs(value)
                own[name] = os.path.relpath(value, view.folder) if is_path and view.folder else value
            elif field in updated and name in self._own and (name == field or name not in own):
                own[name] = self._own[name]
        return own


def normal(path: str) -> str:
    """`os.path.normpath` keeps two leading slashes, which would hide a path from a rule."""
    return "/" + os.path.normpath(path).lstrip("/")
