"""`hookbus import`: logged conversations from any framework, as sessions to trace, replay and continue."""

from __future__ import annotations

import argparse
import io
import sys
import time
from collections import Counter
from pathlib import Path

from hookbus import now

from .._errors import SessionError
from .._journal.writer import Journal
from .._trace import words
from ..journal import Store
from ..stores import open_store
from ._logged import Logged
from ._records import Record, records
from ._terminal import STORE_HELP, CommandError, Commands, note, write


def register(commands: Commands) -> None:
    summary = "logged conversations, in OpenAI's or Anthropic's form, as sessions"
    parser = commands.add_parser(
        "import",
        help=f"store {summary}",
        description=f"Store {summary}. One that is there already is left alone.",
        epilog="Exit codes: 0 all are in the store; 1 a line was left out; 2 an error.",
    )
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument(
        "file",
        metavar="FILE",
        type=Path,
        help='JSON Lines or one JSON array, gzipped or not, of {"id": ..., "messages": [...]}',
    )
    parser.set_defaults(run=_import)


async def _import(args: argparse.Namespace) -> int:
    totals: Counter[str] = Counter()
    with _open(args.file) as file:
        store, progress = open_store(args.store), _Progress()
        for record in records(file):
            try:
                outcome = await _add(store, record, args.file.name, progress)
            except (ValueError, SessionError) as error:
                outcome = "bad"
                progress.note(f"{args.file}, line {record.line}: left out, because {str(error).rstrip('.')}.")
            totals[outcome] += 1
            progress.show(totals.total())
        progress.clear()
    if not totals:
        raise CommandError(f"{args.file} holds no conversation.")
    parts = [f"Imported {words.counted(totals['new'], 'conversation')}"]
    if totals["old"]:
        parts.append(f"{totals['old']:,} already there")
    if totals["bad"]:
        parts.append(f"{totals['bad']:,} left out")
    print(f"{'; '.join(parts)}.")
    return 1 if totals["bad"] else 0


def _open(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from None


async def _add(store: Store, record: Record, source: str, progress: _Progress) -> str:
    """Return whether it is `new` or `old`. A conversation is stored whole or not at all."""
    if record.problem:
        raise ValueError(record.problem)
    try:
        logged = Logged(record.value)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if stored := await store.read(logged.session):
        if logged.is_start_of(stored[0]):
            return "old"
        raise ValueError(f"the store has another conversation with the id {logged.session!r}")
    entries = list(logged.entries(source, now()))
    async with Journal(store, logged.session, {}).writer() as writer:
        if writer.session.entries:
            raise ValueError(f"another process has just written the session {logged.session!r}")
        for entry in entries:
            writer.record(entry)
        await writer.commit()
    if logged.orphans:
        progress.note(f"{source}, line {record.line}: {words.counted(logged.orphans, 'result')} with no call dropped.")
    return "new"


class _Progress:
    """A line that is rewritten on a terminal, and a new one now and then in a log."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._interval = 0.1 if self._on_terminal else 2
        self._due = time.monotonic() + self._interval

    def show(self, count: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._interval
        self.clear()
        write(sys.stderr, f"Read {words.counted(count, 'conversation')}...")
        if not self._on_terminal:
            write(sys.stderr, "\n")

    def note(self, text: str) -> None:
        self.clear()
        note(text)

    def clear(self) -> None:
        if self._on_terminal:
            write(sys.stderr, "\r\x1b[K")
