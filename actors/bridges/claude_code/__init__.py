"""Enforce Claude Code's `settings.json` on any agent: its permission rules and its command hooks."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from ..._extras import needs
from ._aliases import Alias, Aliases

__all__ = ["Alias", "CommandHooks"]


class CommandHooks:
    """`CommandHooks.from_settings(".claude/settings.json")` goes in `hooks=`."""

    _subscribers: list[Callable[[Any], Any]]

    def __init__(self, *arguments: object) -> None:
        raise TypeError("Load command hooks from a file: CommandHooks.from_settings('.claude/settings.json').")

    @classmethod
    def from_settings(
        cls,
        path: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        project_dir: str | os.PathLike[str] | None = None,
        on_error: Literal["cancel", "ignore"] = "cancel",
        aliases: Mapping[str, Alias] | None = None,
        ignore: str | Iterable[str] = (),
    ) -> Self:
        """Read these files, now and no others.

        Commands run in `project_dir`: by default the folder that holds the file's `.claude`, or else the current one.
        A command that crashes, times out or prints broken JSON blocks, unless `on_error` is "ignore".
        `aliases` gives your tools Claude Code's names, as in `{"shell": Alias("Bash", command="cmd")}`.
        `ignore` names the entries that you know are skipped, such as "sandbox", and the tools that the files speak of
        and the agent lacks, such as "WebFetch".

        Raises:
            ValueError: A file is broken, or restricts something in a way that is not enforced here.
        """
        with needs("claude-code"):  # Late, since the Claude Agent SDK's callbacks use this package with no extra.
            from ._commands import Hooks
            from ._permissions import Permissions
            from ._settings import Settings, project_of

        if on_error not in ("cancel", "ignore"):
            raise ValueError(f"on_error={on_error!r} is wrong. It takes 'cancel' or 'ignore'.")
        paths = [Path(given) for given in (path, *more)]
        folder = Path(project_dir or next(filter(None, map(project_of, paths)), ".")).expanduser().absolute()
        ignored = [ignore] if isinstance(ignore, str) else list(ignore)
        settings = Settings(paths, folder, ignored)
        for warning in settings.warnings:
            warnings.warn(warning, stacklevel=2)
        if not folder.is_dir():
            raise NotADirectoryError(f"project_dir is {str(folder)!r}, which is no folder. Commands run in it.")
        names = Aliases(folder, aliases or {}, ignored)
        hooks = Hooks("+".join(map(str, paths)), settings, names, tolerant=on_error == "ignore")
        loaded = cls.__new__(cls)
        loaded._subscribers = [*hooks, *Permissions(settings, names, hooks.asks)]
        return loaded

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        return iter(self._subscribers)
