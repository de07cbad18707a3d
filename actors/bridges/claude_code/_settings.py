"""Claude Code's settings files: the commands and the permission rules that they list."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from ..callbacks._decisions import POINTS
from ._aliases import PATH_FIELDS
from ._matchers import Matcher
from ._rules import ToolRule, Use, split

T = TypeVar("T")

TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
EVENTS = (*POINTS, "PermissionRequest")
UNMATCHED = ("UserPromptSubmit", "Stop")  # The protocol ignores a matcher on these.
# All that a matcher is ever compared with, at the events where that is no tool's or agent's name.
OCCASIONS = {"SessionStart": ("startup", "resume"), "SessionEnd": ("other",), "Notification": ("permission_prompt",)}

_TIMEOUTS = {"UserPromptSubmit": 30.0, "SessionEnd": 1.5}
_TIMEOUT = 600.0
# Apart from `dontAsk`, the modes that forbid nothing. They differ in what Claude Code asks about of its own accord.
_MODES = ("dontAsk", "default", "manual", "acceptEdits", "bypassPermissions")
# These only rule out a looser mode.
_MOOT = ("disableBypassPermissionsMode", "disableAutoMode")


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
    """A handler in its place."""

    point: str
    place: str
    matcher: Matcher
    handler: Handler
    condition: ToolRule | None = None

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


class Listed(msgspec.Struct, frozen=True):
    """A permission rule, and the file that lists it."""

    file: str
    rule: ToolRule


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
    """The files read so far, merged: commands and rules add up, and otherwise the later file wins."""

    def __init__(self, project: Path) -> None:
        self.commands: list[Command] = []
        self.rules: dict[Use, list[Listed]] = {"deny": [], "ask": [], "allow": []}
        self.mode = "default"
        self.mode_file = ""
        self.folders = [project]
        self.env: dict[str, str] = {}
        self.disabled = False
        self.unsupported: list[str] = []
        self._project = project

    def read(self, path: Path) -> None:
        content = path.expanduser().read_bytes()
        if not content.removeprefix(b"\xef\xbb\xbf").strip():
            self.unsupported.append(f"{path} is empty, so it adds no hooks and no rules.")
            return
        document, root = _parse(path, content), f"{path}: $"
        file = _convert(document, _File, root)
        for name, value in file.env.items():
            if value is not None:
                self.env[name] = value if isinstance(value, str) else json.dumps(value)
        if file.disable_all_hooks is not None:
            self.disabled = file.disable_all_hooks
        self._note_strays(document, root)
        self._read_permissions(path, file.permissions)
        for point, groups in file.hooks.items():
            place = f"{root}.hooks.{point}"
            if point in EVENTS:
                self.commands += self._commands(point, groups, place, self._source(path))
            elif groups:
                near = difflib.get_close_matches(point, EVENTS, n=1, cutoff=0.85)
                fix = f"Did you mean {near[0]}?" if near else f"The events are: {', '.join(EVENTS)}."
                self.unsupported.append(f"{place} is skipped: there is no such event here. {fix}")

    def _note_strays(self, document: dict[str, Any], root: str) -> None:
        """Name what was meant to protect and does not. The many other settings are about Claude Code itself."""
        for key, value in document.items():
            near = difflib.get_close_matches(key.lower(), ("hooks", "permissions"), n=1, cutoff=0.85)
            if key in EVENTS:
                self.unsupported.append(f'{root}.{key} is skipped. Move it inside "hooks": {{...}}.')
            elif key in ("deny", "ask", "defaultMode"):
                self.unsupported.append(f'{root}.{key} is skipped. Move it inside "permissions": {{...}}.')
            elif key == "sandbox" and isinstance(value, dict) and value.get("enabled"):
                self.unsupported.append(f"{root}.sandbox is not enforced. Run the agent in a container.")
            elif near and key != near[0]:
                self.unsupported.append(f"{root}.{key} is skipped. Did you mean {near[0]}?")
        known = (*_Permissions.__struct_encode_fields__, *_MOOT)
        for key, value in document.get("permissions", {}).items():
            if key not in known and value:
                hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(key.lower(), known, n=1))
                self.unsupported.append(f"{root}.permissions.{key} is not enforced.{hint}")

    def _source(self, path: Path) -> Path:
        """The folder that a rule's `/path` starts from."""
        folder = path.expanduser().absolute().parent
        if folder.name == ".claude" and folder.parent != Path.home():
            return self._project
        return folder

    def _read_permissions(self, path: Path, permissions: _Permissions) -> None:
        place = f"{path}: $.permissions"
        if mode := permissions.default_mode:
            self.mode, self.mode_file = mode, str(path)
            if mode not in _MODES:
                self.unsupported.append(f"{place}.defaultMode is not enforced: of the modes, only dontAsk is.")
        self.folders += [self._project / Path(folder).expanduser() for folder in permissions.additional_directories]
        self._read_rules(path, "deny", permissions.deny)
        self._read_rules(path, "ask", permissions.ask)
        for text in permissions.allow:
            # Claude Code writes these itself, and some come out broken. One that is left out allows nothing.
            with suppress(ValueError):
                rule = ToolRule(str(text), "allow", self._project, self._source(path))
                if rule.understood and "*" not in "__".join(rule.tool.split("__")[:2]):
                    self.rules["allow"].append(Listed(str(path), rule))

    def _read_rules(self, path: Path, use: Use, texts: Sequence[str]) -> None:
        for index, text in enumerate(texts):
            place = f"{path}: $.permissions.{use}[{index}]"
            with _at(place):
                if _exception(text):
                    continue
                later = filter(None, map(_exception, texts[index:]))
                exceptions = [pattern for tool, pattern in later if tool == split(text)[0]]
                rule = ToolRule(text, use, self._project, self._source(path), exceptions)
            if not rule.understood:
                self.unsupported.append(f"{place}: {text!r} has no meaning here, so it covers every call of that tool.")
            if all((other.file, other.rule.text) != (str(path), text) for other in self.rules[use]):
                self.rules[use].append(Listed(str(path), rule))

    def _commands(self, point: str, groups: object, place: str, source: Path) -> Iterator[Command]:
        for i, group in enumerate(_convert(groups, list[_Group], place)):
            with _at(f"{place}[{i}].matcher"):
                matcher = Matcher(None if point in UNMATCHED else group.matcher)
            for j, entry in enumerate(group.hooks):
                here = f"{place}[{i}].hooks[{j}]"
                handler = self._handler(entry, here)
                if handler is None:
                    continue
                if point in OCCASIONS and not matcher.matches(*OCCASIONS[point]):
                    known = " and ".join(OCCASIONS[point])
                    self.unsupported.append(f"{here} is skipped: {group.matcher!r} never occurs here, only {known}.")
                elif handler.condition and point not in TOOL_EVENTS:
                    self.unsupported.append(f"{here} is skipped: it has an `if`, and {point} is about no tool.")
                else:
                    yield Command(point, here, matcher, handler, self._condition(handler, here, source))

    def _condition(self, handler: Handler, place: str, source: Path) -> ToolRule | None:
        if not handler.condition:
            return None
        with suppress(ValueError):
            rule = ToolRule(handler.condition, "if", self._project, source)
            if rule.understood and not re.search(r"\)\s*(&&|\|\|?|,)\s*\w+\(", handler.condition):
                return rule
        self.unsupported.append(f"{place}.if is not evaluated, since it is not one rule. The hook runs without it.")
        return None

    def _handler(self, entry: dict[str, Any], place: str) -> Handler | None:
        if (kind := _convert(entry, _Typed, place).type) != "command":
            self.unsupported.append(f"{place} is skipped: its type is {kind!r}, and only 'command' hooks run here.")
            return None
        handler = _convert(entry, Handler, place)
        if handler.args is None and handler.shell not in ("sh", "bash"):
            self.unsupported.append(f"{place} is skipped: its shell is {handler.shell!r}. Name the program in `args`.")
            return None
        if handler.rewake:
            self.unsupported.append(f"{place}.asyncRewake wakes nobody: its text waits for the next result or prompt.")
        if "CLAUDE_ENV_FILE" in handler.command:
            self.unsupported.append(f"{place}: $CLAUDE_ENV_FILE is not set, since no shell here would read it.")
        return handler


def _exception(text: str) -> tuple[str, str] | None:
    """The tool and the path of a rule such as `Read(!sample.env)`."""
    match = re.fullmatch(r"(\w+)\(!(.+)\)", text.strip())
    if match and match[1] in PATH_FIELDS:
        return match[1], match[2]
    return None


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _parse(path: Path, content: bytes) -> Any:
    try:
        return json.loads(content)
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


def _convert(value: object, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        cause, _, below = str(error).partition(" - at `$")
        raise ValueError(f"{place}{below.rstrip('`')}: {cause}.") from None
