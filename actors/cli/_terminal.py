"""What the commands share: text that cannot drive the terminal, a line from its user, and one kind of error."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from typing import TextIO, TypeAlias

import msgspec
import trio

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"

STORE_HELP = "a SQLite file or a postgresql:// URL"

# Controls but for tab and newline, the marks that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class CommandError(Exception):
    """A mistake in how a command was called. `main` prints it as one line and exits with 2."""


def safe(text: str) -> str:
    """Spell out each character that a terminal would obey. It holds for any piece of a text, so it suits a stream."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int | None = None) -> str:
    """As `safe`, and the text cannot start a line that looks like ours."""
    line = safe(text).replace("\n", r"\n")
    return line if limit is None or len(line) <= limit else f"{line[: limit - 3]}..."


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
    line = await trio.to_thread.run_sync(os.read, sys.stdin.fileno(), 4096, abandon_on_cancel=True)
    if not line:
        raise EOFError
    return line.decode(errors="replace").strip()
