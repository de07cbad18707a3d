"""What the commands share: writing to the terminal, a line from its user, and one kind of error."""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import TextIO, TypeAlias

import msgspec

from hookbus.lowlevel import run_in_thread

from .._trace.words import one_line

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

STORE_HELP = "a SQLite file or a postgresql:// URL"


class CommandError(Exception):
    """A mistake in how a command was called. `main` prints it as one line and exits with 2."""


def print_json(record: object) -> None:
    """One line of ASCII, so that it is safe on a terminal too."""
    print(json.dumps(msgspec.to_builtins(record)))


def write(stream: TextIO, text: str) -> None:
    """Write at once. If the reader has left, as `head` does, the work goes on without its output."""
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        discard(stream)


def discard(stream: TextIO) -> None:
    """Send a broken stream nowhere, or Python would complain when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def note(text: str) -> None:
    """Write one line to standard error."""
    write(sys.stderr, f"{one_line(text)}\n")


def attended() -> bool:
    """Whether someone can both see a question and answer it."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


async def ask(question: str) -> str:
    """Return a line from the terminal, or raise `EOFError`."""
    write(sys.stderr, f"{one_line(question)} ")
    # Not `input`: after Ctrl-C its thread would still hold the lock on sys.stdin, and Python would abort at exit.
    line = await run_in_thread(os.read, sys.stdin.fileno(), 4096)
    if not line:
        raise EOFError
    return line.decode(errors="replace").strip()
