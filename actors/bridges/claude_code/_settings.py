"""Claude Code's settings files: the commands and the permission rules that they list.

An entry that we cannot carry out is never dropped in silence. If it restricts something, the files are refused, since
their reader would trust a guard that is not there. Any other such entry is a warning. `ignore` lifts both.
"""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from ..callbacks._decisions import POINTS
from ._aliases import PATH_FIELDS
from ._matchers import OCCASIONS, TOOL_EVENTS, Matcher
from ._rules import ToolRule, Use

T = TypeVar("T")

_TIMEOUTS = {"UserPromptSubmit": 30.0, "SessionEnd": 1.5}
_TIMEOUT = 600.0
# Claude Code's events about things that no agent here does, so that a hook on one has nothing to hold back.
_FOREIGN_EVENTS = re.compile(r"(Pre|Post)Compact|Setup|TeammateIdle|ConfigChange|Worktree\w+|InstructionsLoaded")
# Top-level keys that restrict. The many others are about Claude Code's own looks and upkeep.
_RESTRICTIONS = re.compile(r"(allowed|denied|disallowed|allowManaged|disabledMcp)\w+|availableModels|ignorePatterns")
_EXCEPTION = re.compile(rf"\s*({'|'.join(PATH_FIELDS)})\(!(.+)\)\s*")  # As in `Read(!sample.env)`.


class Handler(
    msgspec.Struct,
    frozen=True,
    rename={"background": "async", "rewake": "asyncRewake", "condition": "if", "on_failure": "onFailure"},
):
    """A `"type": "command"` entry as it is written."""

    command: Annotated[str, msgspec.Meta(pattern=r"\S")]
    args: tuple[str, ...] | None = None
    shell: str = "sh"
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None
    background: bool = False
    rewake: bool = False
    condition: str | None = None
    on_failure: Literal["block", "continue"] | None = None


class Command(msgspec.Struct, frozen=True):
    """A handler, with its event, its place in a file, and the calls that it is for."""

    point: str
    place: str
    matcher: Matcher
    handler: Handler
    condition: ToolRule | None

    @property
    def background(self) -> bool:
        return self.handler.background or self.handler.rewake

    @property
    def timeout(self) -> float:
        if self.background and not self.handler.rewake:
            # Claude Code lets these outlive their timeout. Some limit there must be, or the next would never start.
            return max(self.handler.timeout or 0, _TIMEOUT)
        return self.handler.timeout or _TIMEOUTS.get(self.point, _TIMEOUT)

    def argv(self, project_dir: Path) -> list[str]:
        command, args = self.handler.command, self.handler.args
        if args is None:
            return [self.handler.shell, "-c", command]
        return [word.replace("${CLAUDE_PROJECT_DIR}", str(project_dir)) for word in (command, *args)]


class _Permissions(msgspec.Struct, rename="camel"):
    deny: list[str] = []
    ask: list[str] = []
    allow: list[Any] = []
    default_mode: str | None = None
    additional_directories: list[str] = []


class _File(msgspec.Struct, rename="camel"):
    hooks: dict[str, Any] = {}
    env: dict[str, str | int | float | bool | None] = {}
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)
    disable_all_hooks: bool | None = None


class _Group(msgspec.Struct):
    hooks: list[dict[str, Any]]
    matcher: str | None = None


class _Typed(msgspec.Struct):
    type: str


class Settings:
    """Files, merged: commands and rules add up, and otherwise the later file wins. A bad one raises `ValueError`."""

    def __init__(self, paths: Sequence[Path], project: Path, ignore: Collection[str]) -> None:
        self.commands: list[Command] = []
        self.rules: dict[str, dict[tuple[str, str], ToolRule]] = {"deny": {}, "ask": {}, "allow": {}}  # By file, text.
        self.mode, self.mode_file = "", ""
        self.folders = [project]
        self.env: dict[str, str] = {}
        self.disabled = False
        self.warnings: list[str] = []
        self._refusals: dict[str, str] = {}  # Each message, and the name by which `ignore` lifts it.
        self._project, self._ignore = project, ignore
        for path in paths:
            self._read(path)
        if self.mode not in ("dontAsk", "bypassPermissions") and self.mode_file:
            self._skip(
                f"{self.mode_file}: $.permissions.{'defaultMode' if self.mode else 'allow'}",
                "is not enforced: a call that no rule denies or asks about would run. "
                'To run only what is allowed, set "defaultMode": "dontAsk".',
            )
        if self._refusals:
            names = list(dict.fromkeys([*ignore, *self._refusals.values()]))
            raise ValueError("\n".join([*self._refusals, f"To go on without that protection, pass ignore={names!r}."]))

    def _skip(self, place: str, why: str, *, restricts: bool = True) -> None:
        entry = place.rpartition(": $.")[2]
        if any(f"{entry}.".startswith((f"{name}.", f"{name}[")) for name in self._ignore):
            return
        if restricts:
            self._refusals[f"{place} {why}"] = entry
        else:
            self.warnings.append(f"{place} {why}")

    def _read(self, path: Path) -> None:
        content = path.expanduser().read_bytes()
        if not content.removeprefix(b"\xef\xbb\xbf").strip():
            self.warnings.append(f"{path} is empty, so it adds no hooks and no rules.")
            return
        document, root = _parse(path, content), f"{path}: $"
        file = _convert(document, _File, root)
        source = self._project if project_of(path) else path.expanduser().absolute().parent  # Of a rule's `/path`.
        for name, value in file.env.items():
            if value is not None:
                self.env[name] = value if isinstance(value, str) else json.dumps(value)
        if file.disable_all_hooks is not None:
            self.disabled = file.disable_all_hooks
        self._check_keys(document, root)
        self._read_permissions(str(path), file.permissions, source)
        for point, groups in file.hooks.items():
            place = f"{root}.hooks.{point}"
            if point in POINTS:
                self._read_hooks(point, _convert(groups, list[_Group], place), place, source)
            elif groups:
                why = f"is skipped: there is no such event here.{_hint(point, POINTS)}"
                self._skip(place, why, restricts=not _FOREIGN_EVENTS.fullmatch(point))

    def _check_keys(self, document: dict[str, Any], root: str) -> None:
        """Find what was meant to protect, and stands where nothing reads it."""
        inner = (*_Permissions.__struct_encode_fields__, "disableBypassPermissionsMode", "disableAutoMode")
        for key, value in document.items():
            hint = _hint(key, ("hooks", "permissions"))
            if key in POINTS or key in ("deny", "ask", "allow", "defaultMode"):
                home = "hooks" if key in POINTS else "permissions"
                self._skip(f"{root}.{key}", f'is skipped. Move it inside "{home}": {{...}}.')
            elif key == "sandbox" and (value.get("enabled") if isinstance(value, dict) else value):
                self._skip(f"{root}.sandbox", "is not enforced. Run the agent in a container.")
            elif hint or _RESTRICTIONS.fullmatch(key):
                self._skip(f"{root}.{key}", f"is not enforced.{hint}")
        for key, value in document.get("permissions", {}).items():
            if key not in inner and value:
                self._skip(f"{root}.permissions.{key}", f"is not enforced.{_hint(key, inner, cutoff=0.6)}")

    def _read_permissions(self, file: str, permissions: _Permissions, source: Path) -> None:
        if permissions.default_mode or (permissions.allow and not self.mode):
            self.mode, self.mode_file = permissions.default_mode or "", file
        self.folders += [self._project / Path(folder).expanduser() for folder in permissions.additional_directories]
        self._read_rules(file, "deny", permissions.deny, source)
        self._read_rules(file, "ask", permissions.ask, source)
        for text in permissions.allow:
            # Claude Code writes these itself, and some come out broken. One that is left out allows nothing.
            with suppress(ValueError):
                rule = ToolRule(str(text), "allow", self._project, source)
                if rule.understood and "*" not in "__".join(rule.tool.split("__")[:2]):
                    self.rules["allow"][file, rule.text] = rule

    def _read_rules(self, file: str, use: Use, texts: Sequence[str], source: Path) -> None:
        for index, text in enumerate(texts):
            if _EXCEPTION.fullmatch(text):
                continue
            place = f"{file}: $.permissions.{use}[{index}]"
            later = filter(None, map(_EXCEPTION.fullmatch, texts[index:]))
            exceptions = [match[2] for match in later if text.strip().startswith(f"{match[1]}(")]
            try:
                rule = ToolRule(text, use, self._project, source, exceptions)
            except ValueError as error:
                raise ValueError(f"{place}: {text!r} is no rule: {error}.") from None
            if not rule.understood:
                self._skip(place, f"has no meaning here, so it covers every call of {rule.tool}.", restricts=False)
            # If it is listed twice, the later one has the fewer exceptions.
            self.rules[use][file, text] = rule

    def _read_hooks(self, point: str, groups: list[_Group], place: str, source: Path) -> None:
        for i, group in enumerate(groups):
            matcher = Matcher(group.matcher, point, f"{place}[{i}].matcher")
            for j, entry in enumerate(group.hooks):
                here = f"{place}[{i}].hooks[{j}]"
                handler = self._handler(point, entry, here)
                if handler and point in OCCASIONS and not matcher.matches(*OCCASIONS[point]):
                    why = f"is skipped: {group.matcher!r} never occurs here, only {' and '.join(OCCASIONS[point])}."
                    self._skip(here, why, restricts=False)
                elif handler and handler.condition and point not in TOOL_EVENTS:  # Nor does Claude Code run it.
                    self._skip(here, f"is skipped: it has an `if`, and {point} is about no tool.", restricts=False)
                elif handler:
                    self.commands.append(Command(point, here, matcher, handler, self._condition(handler, here, source)))

    def _condition(self, handler: Handler, place: str, source: Path) -> ToolRule | None:
        if not handler.condition:
            return None
        with suppress(ValueError):
            rule = ToolRule(handler.condition, "if", self._project, source)
            if rule.understood and not re.search(r"\)\s*(&&|\|\|?|,)\s*\w+\(", handler.condition):
                return rule
        self._skip(f"{place}.if", "is not evaluated: it is not one rule. The hook runs without it.", restricts=False)
        return None

    def _handler(self, point: str, entry: dict[str, Any], place: str) -> Handler | None:
        kind, restricts = _convert(entry, _Typed, place).type, point not in OCCASIONS
        if kind != "command":
            self._skip(place, f"is skipped: its type is {kind!r}, and only commands run here.", restricts=restricts)
            return None
        handler = _convert(entry, Handler, place)
        if handler.args is None and handler.shell not in ("sh", "bash"):
            why = f"is skipped: its shell is {handler.shell!r}. Name the program in `args`."
            self._skip(place, why, restricts=restricts)
            return None
        if handler.rewake:
            why = "wakes nobody: its text waits for the next result or prompt."
            self._skip(f"{place}.asyncRewake", why, restricts=False)
        if "CLAUDE_ENV_FILE" in handler.command:
            self._skip(place, "uses $CLAUDE_ENV_FILE, which is not set: no shell here would read it.", restricts=False)
        return handler


def project_of(path: Path) -> Path | None:
    """The folder that holds this file's `.claude`. The one in the home folder serves every project."""
    folder = path.expanduser().absolute().parent
    return folder.parent if folder.name == ".claude" and folder.parent != Path.home() else None


def _hint(key: str, known: Collection[str], cutoff: float = 0.85) -> str:
    """Empty unless the key is a near miss of one of these."""
    folded = {name.lower(): name for name in known if key not in known}
    near = difflib.get_close_matches(key.lower(), folded, n=1, cutoff=cutoff)
    return f" Did you mean {folded[near[0]]}?" if near else ""


def _without_doubles(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON lets the later of two equal keys replace the earlier, which may be a whole list of rules."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key!r} stands twice in one object, so the first would be lost. Merge the two")
    return found


def _parse(path: Path, content: bytes) -> Any:
    try:
        return json.loads(content, object_pairs_hook=_without_doubles)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{path}:{error.lineno}:{error.colno}: this is not JSON: {error.msg}. "
            "Look for a comment, a comma too many or too few, or a backslash that is not doubled."
        ) from None
    except UnicodeDecodeError as error:
        lines = error.object[: error.start].split(b"\n")
        raise ValueError(f"{path}:{len(lines)}:{len(lines[-1]) + 1}: this is not UTF-8. Save it as that.") from None
    except RecursionError:
        raise ValueError(f"{path}: its JSON is nested too deeply to be settings.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}.") from None


def _convert(value: object, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        cause, _, below = str(error).partition(" - at `$")
        raise ValueError(f"{place}{below.rstrip('`')}: {cause}.") from None
