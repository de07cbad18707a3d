"""The `hookbus` command. Each of its commands is an async function, which returns the exit code unless that is 0."""

from __future__ import annotations

import asyncio
import atexit
import gc
import inspect
import io
import re
import sys
import warnings
from collections.abc import Sequence

import click

from hookbus import HookbusError

from ._bench import bench
from ._demo import demo
from ._import import import_
from ._prune import prune
from ._replay import replay
from ._run import run
from ._serve import serve
from ._sessions import sessions
from ._terminal import CommandError, discard, note
from ._trace import trace
from ._worker import worker

__all__ = ["main"]

_COMMANDS = click.Group(
    commands=[demo, run, serve, sessions, trace, import_, replay, prune, worker, bench],
    help="Run LLM agents whose hooks are guarantees. A STORE is a SQLite file or a postgresql:// URL.",
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `hookbus` command, and return its exit code."""
    if argv is None:  # The process is ours. By default, collections take a third of the time of importing an SDK.
        argv = sys.argv[1:]
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = asyncio.run(_carry_out(argv or ["--help"])) or 0
        sys.stdout.flush()
    except* (CommandError, HookbusError, ModuleNotFoundError) as errors:  # The last names the extra to install.
        note(f"hookbus: {_first(errors)}")
        code = 2
    except* (KeyboardInterrupt, click.Abort):
        note("hookbus: interrupted.")
        code = 130
    except* BrokenPipeError:
        discard(sys.stdout)
        code = 141
    return code


async def _carry_out(argv: Sequence[str]) -> int | None:
    with warnings.catch_warnings():
        # Such as for an empty settings file. Python's own form would show a line of our source.
        warnings.showwarning = lambda message, *where: note(f"hookbus: warning: {message}")
        try:
            command = _COMMANDS.main(argv, "hookbus", standalone_mode=False)
        except click.UsageError as error:  # A store's URL may hold a password.
            raise CommandError(re.sub(r"\S+://\S+", "<URL>", error.format_message())) from None
        return await command if inspect.isawaitable(command) else 0  # With --help, no command was called.


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
