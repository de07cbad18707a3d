"""Claude Code's settings files: which commands they list, for which events."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from ._decisions import POINTS

T = TypeVar("T")

_TIMEOUTS = {"UserPromptSubmit": 30.0, "SessionEnd": 1.5}
_TIMEOUT = 600.0
_UNMATCHED = ("UserPromptSubmit", "Stop")  # The protocol ignores a matcher on these.

# All that a matcher is ever compared with, at the events where that is no tool's or agent's name.
OCCASIONS = {"SessionStart": ("startup", "resume"), "SessionEnd": ("other",), "Notification": ("permission_prompt",)}


class Handler(
    msgspec.Struct, frozen=True, rename={"background": "async", "condition": "if", "on_failure": "onFailure"}
):
    """A `"type": "command"` entry as it is written."""

    command: Annotated[str, msgspec.Meta(pattern=r"\S")]
    args: tuple[str, ...] | None = None
    shell: str = "sh"
    timeout: Annotated[float, msgspec.Meta(gt=0)] | None = None
    background: bool = False
    condition: str | None = None
    on_failure: Literal["block", "continue"] | None = None


class Command(msgspec.Struct, frozen=True):
    """A handler in its place. `matcher` is a list of exact names, a pattern, or None for everything."""

    point: str
    place: str
    matcher: tuple[str, ...] | re.Pattern[str] | None
    handler: Handler

    @property
    def timeout(self) -> float:
        return self.handler.timeout or _TIMEOUTS.get(self.point, _TIMEOUT)

    def matches(self, value: str) -> bool:
        if isinstance(self.matcher, re.Pattern):
            return bool(self.matcher.search(value))
        return self.matcher is None or value in self.matcher

    def argv(self, project_dir: Path) -> list[str]:
        command, args = self.handler.command, self.handler.args
        if args is None:
            return [self.handler.shell, "-c", command]
        return [word.replace("${CLAUDE_PROJECT_DIR}", str(project_dir)) for word in (command, *args)]


class _Permissions(msgspec.Struct):
    deny: list[Any] = []
    ask: list[Any] = []


class _File(msgspec.Struct, rename="camel"):
    hooks: dict[str, Any] = {}
    env: dict[str, str | int | float | bool] = {}
    permissions: _Permissions = msgspec.field(default_factory=_Permissions)
    disable_all_hooks: bool | None = None


class _Group(msgspec.Struct):
    hooks: list[dict[str, Any]]
    matcher: str | None = None


class _Typed(msgspec.Struct):
    type: str


class Settings:
    """The files read so far, merged: commands add up, and otherwise the later file wins."""

    def __init__(self) -> None:
        self.commands: list[Command] = []
        self.env: dict[str, str] = {}
        self.disabled = False
        self.unsupported: list[str] = []

    def read(self, path: Path) -> None:
        document, root = _parse(path), f"{path}: $"
        file = _convert(document, _File, root)
        self.env |= {name: value if isinstance(value, str) else json.dumps(value) for name, value in file.env.items()}
        if file.disable_all_hooks is not None:
            self.disabled = file.disable_all_hooks
        if file.permissions.deny or file.permissions.ask:
            self.unsupported.append(f"{root}.permissions is not enforced. Write its rules as hooks or guards.")
        for stray in sorted(document.keys() & POINTS.keys()):
            self.unsupported.append(f'{root}.{stray} is skipped. Move it inside "hooks": {{...}}.')
        for point, groups in file.hooks.items():
            place = f"{root}.hooks.{point}"
            if point in POINTS:
                self.commands += self._commands(point, groups, place)
            elif groups:
                near = difflib.get_close_matches(point, POINTS, n=1, cutoff=0.85)
                fix = f"Did you mean {near[0]}?" if near else f"The events are: {', '.join(POINTS)}."
                self.unsupported.append(f"{place} is skipped: there is no such event here. {fix}")

    def _commands(self, point: str, groups: object, place: str) -> Iterator[Command]:
        for i, group in enumerate(_convert(groups, list[_Group], place)):
            matcher = None if point in _UNMATCHED else _matcher(group.matcher or "", f"{place}[{i}].matcher")
            for j, entry in enumerate(group.hooks):
                if handler := self._handler(entry, here := f"{place}[{i}].hooks[{j}]"):
                    command = Command(point, here, matcher, handler)
                    if point not in OCCASIONS or any(map(command.matches, OCCASIONS[point])):
                        yield command
                    else:
                        known = " and ".join(OCCASIONS[point])
                        self.unsupported.append(
                            f"{here} is skipped: {group.matcher!r} never occurs here, only {known}."
                        )

    def _handler(self, entry: dict[str, Any], place: str) -> Handler | None:
        if (kind := _convert(entry, _Typed, place).type) != "command":
            self.unsupported.append(f"{place} is skipped: its type is {kind!r}, and only 'command' hooks run here.")
            return None
        handler = _convert(entry, Handler, place)
        if handler.args is None and handler.shell not in ("sh", "bash"):
            self.unsupported.append(f"{place} is skipped: its shell is {handler.shell!r}. Name the program in `args`.")
            return None
        if handler.condition:
            self.unsupported.append(f"{place}.if is not evaluated, so the hook runs whenever its matcher matches.")
        if entry.get("asyncRewake"):
            self.unsupported.append(f"{place}.asyncRewake wakes nobody: the hook runs as with `async`.")
            return msgspec.structs.replace(handler, background=True)
        return handler


def _parse(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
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


def _matcher(text: str, place: str) -> tuple[str, ...] | re.Pattern[str] | None:
    if text.strip() in ("", "*"):
        return None
    if re.fullmatch(r"[\w ,|-]+", text, re.ASCII):
        return tuple(name for part in re.split("[,|]", text) if (name := part.strip()))
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(f"{place}: {text!r} is no regular expression: {error}. For any text, write `.*`.") from None
