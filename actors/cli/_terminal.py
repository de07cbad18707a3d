"""What the commands share: writing to the terminal, a line or a signal from its user, and one kind of error."""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import TextIO

import anyio
import msgspec

from hookbus.lowlevel import run_in_thread

from .._trace.words import one_line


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


async def until_stopped(stream: TextIO, news: str) -> None:
    """Write that a server is ready, and wait for SIGTERM or Ctrl-C. A second signal ends the process at once."""
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        write(stream, f"{news}\n")
        await anext(signals)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A KeyboardInterrupt would still wait for the runs to close.
