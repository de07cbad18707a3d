"""Run the command hooks of Claude Code's `settings.json` on any agent."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import trio

from hookbus import AfterModelCallEvent, AgentEvent, BeforeToolCallEvent, HookbusError, observer

from . import _claude_protocol as protocol
from ._claude_settings import Command, Handler, Settings
from ._decisions import POINTS, Rule, Verdict
from ._process import run_program

__all__ = ["CommandHooks"]


class CommandHooks:
    """`CommandHooks.from_settings(".claude/settings.json")` goes in `hooks=`."""

    _rules: Sequence[Rule]

    def __init__(self, *arguments: object) -> None:
        raise TypeError("Load command hooks from a file: CommandHooks.from_settings('.claude/settings.json').")

    @classmethod
    def from_settings(
        cls,
        path: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        project_dir: str | os.PathLike[str] | None = None,
        on_error: Literal["cancel", "ignore"] = "cancel",
    ) -> Self:
        """Read these files, now and no others. A broken one raises `ValueError`; an unsupported entry warns.

        Commands run in `project_dir`: by default the folder that holds the file's `.claude`, or else the current one.
        A command that times out, cannot start or prints broken JSON blocks, unless `on_error` is "ignore".
        """
        if on_error not in ("cancel", "ignore"):
            raise ValueError(f"on_error={on_error!r} is wrong. It takes 'cancel' or 'ignore'.")
        paths, settings = [Path(given) for given in (path, *more)], Settings()
        for file in paths:
            settings.read(file.expanduser())
        for entry in settings.unsupported:
            warnings.warn(entry, stacklevel=2)
        folder = _project_of(paths) if project_dir is None else Path(project_dir).expanduser().absolute()
        if not folder.is_dir():
            raise NotADirectoryError(
                f"project_dir is {str(folder)!r}, which is no folder. Commands need one to run in."
            )
        shell = _Shell(folder, settings.env, tolerant=on_error == "ignore")
        groups: dict[tuple[str, bool], list[Command]] = {}
        for command in () if settings.disabled else settings.commands:
            groups.setdefault((command.point, command.handler.background), []).append(command)
        files = "+".join(map(str, paths))
        hooks = cls.__new__(cls)
        hooks._rules = [
            (_Background if background else _Commands)(f"{point}:{files}", commands, shell)
            for (point, background), commands in groups.items()
        ]
        return hooks

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        for rule in self._rules:
            yield from rule


def _project_of(paths: Iterable[Path]) -> Path:
    folders = [path.expanduser().absolute().parent for path in paths]
    # `~/.claude` holds the user's settings for every project.
    return next((f.parent for f in folders if f.name == ".claude" and f.parent != Path.home()), Path.cwd())


class _CommandFailed(HookbusError):
    pass


class _Shell(msgspec.Struct, frozen=True):
    """Where and how commands run."""

    folder: Path
    env: Mapping[str, str]
    tolerant: bool

    async def run(self, command: Command, stdin: bytes) -> Verdict:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        env = {**inherited, **self.env, "CLAUDE_PROJECT_DIR": str(self.folder)}
        try:
            ended = await run_program(
                command.argv(self.folder), stdin, cwd=self.folder, env=env, timeout=command.timeout
            )
            return protocol.interpret(command, ended)
        except (OSError, ValueError) as error:
            kind = TimeoutError if isinstance(error, TimeoutError) else _CommandFailed
            if (command.handler.on_failure or ("continue" if self.tolerant else "block")) == "block":
                return Verdict(failure=kind(f"{command.place} failed: {error}."))
            protocol.report(command, "failed, and is ignored", error)
            return Verdict()


class _Commands(Rule):
    """One event's commands. Those that match run side by side, each under its own timeout."""

    def __init__(self, name: str, commands: Sequence[Command], shell: _Shell) -> None:
        super().__init__(name, commands[0].point, None, _named_tools(commands))
        self._commands = commands
        self._shell = shell

    def basis(self, event: BeforeToolCallEvent) -> object:
        # Commands have side effects, so after a pause they run again only if the settings or the input have changed.
        return [self._shell.env, list(self._matching(event))]

    def _matching(self, event: AgentEvent) -> dict[Handler, Command]:
        """Keyed by handler, since one that is listed twice runs once."""
        subject = protocol.subject(self.point, event)
        return {command.handler: command for command in self._commands if command.matches(subject)}

    async def decide(self, event: AgentEvent) -> Verdict | None:
        if not (matching := self._matching(event)):
            return None
        verdicts = dict.fromkeys(matching, Verdict())

        async def run(command: Command) -> None:
            verdicts[command.handler] = await self._shell.run(command, stdin)

        with tempfile.TemporaryDirectory(prefix="hookbus-") as folder:
            await (file := trio.Path(folder, "transcript.jsonl")).write_bytes(protocol.transcript(event))
            continuing = isinstance(event, AfterModelCallEvent) and self.is_continuing(event)
            cwd = str(self._shell.folder)
            stdin = protocol.describe(self.point, event, cwd=cwd, transcript_path=str(file), continuing=continuing)
            async with trio.open_nursery() as nursery:
                for command in matching.values():
                    nursery.start_soon(run, command)
        return protocol.merge(list(verdicts.values()))


def _named_tools(commands: Sequence[Command]) -> list[str]:
    """As a subscription's filter, exact names earn the agent's warning when it has no tool of such a name."""
    names = [command.matcher for command in commands if isinstance(command.matcher, tuple)]
    if len(names) < len(commands) or "ToolUse" not in commands[0].point:
        return []
    return sorted({name for matcher in names for name in matcher})


class _Background(_Commands):
    """Commands marked `async`. The run does not wait for them, so they decide nothing."""

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        yield observer(self._observe, on=POINTS[self.point].event, name=f"{self.name}.async", timeout=None)

    async def _observe(self, event: AgentEvent) -> None:
        if POINTS[self.point].occurs(event) and (verdict := await self.decide(event)) and verdict.failure:
            raise verdict.failure
