"""The `hookbus` command."""

from __future__ import annotations

import argparse
import asyncio
import atexit
import gc
import io
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from hookbus import HookbusError

from . import _bench, _demo, _import, _prune, _replay, _run, _serve, _sessions, _trace, _worker
from ._terminal import CommandError, discard, note

__all__ = ["main"]

# Each has `register(commands)`, which adds its parser and sets `run` to an async function that returns the exit code.
_COMMANDS = (_demo, _run, _serve, _sessions, _trace, _import, _replay, _prune, _worker, _bench)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(re.sub(r"\S+://\S+", "<URL>", message))  # A store's may hold a password.


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `hookbus` command, and return its exit code."""
    if argv is None:  # The process is ours. By default, collections take a third of the time of importing an SDK.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    parser = _Parser(prog="hookbus", description="Run LLM agents whose hooks are guarantees.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.register(commands)
    args, rest = parser.parse_known_args(argv)
    if rest and ("trailing" not in args or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    elif rest:  # argparse before Python 3.12 takes no list of arguments after an option.
        setattr(args, args.trailing, [*getattr(args, args.trailing), *rest])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    code = 0
    try:
        code = asyncio.run(args.run(args))
        sys.stdout.flush()
    except* (CommandError, HookbusError, ModuleNotFoundError) as errors:  # The last names the extra to install.
        note(f"hookbus: {_first(errors)}")
        code = 2
    except* KeyboardInterrupt:
        note("hookbus: interrupted.")
        code = 130
    except* BrokenPipeError:
        discard(sys.stdout)
        code = 141
    return code


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
