"""`hookbus import`: logged conversations from any framework, as sessions to trace, replay and continue."""

from __future__ import annotations

import io
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import click

from hookbus import now

from .._errors import SessionError
from .._journal.writer import Journal
from .._trace import words
from ..journal import Store
from ..stores import open_store
from ._import_entries import LoggedConversation
from ._import_file import Record, records
from ._terminal import CommandError, note, write

_LINES_LISTED = 20


@click.command("import", epilog="Exit codes: 0 all are in the store; 1 a line was left out; 2 an error.")
@click.argument("target", metavar="STORE")
@click.argument("path", metavar="FILE", type=Path)
async def import_(target: str, path: Path) -> int:
    """Store logged conversations as sessions.

    FILE holds JSON Lines or one JSON array, gzipped or not, of {"id": ..., "messages": [...]} or lists of messages, in
    OpenAI's or Anthropic's form. A conversation that is there already is left alone.
    """
    totals: Counter[str] = Counter()
    # By the problem, less its numbers: a form that is not read would otherwise be named on each of its lines.
    bad_lines: defaultdict[str, list[int]] = defaultdict(list)
    with _open(path) as file:
        store = open_store(target)
        for record in records(file):
            try:
                totals[await _add(store, record, path.name)] += 1
            except (ValueError, SessionError) as error:
                totals["left out"] += 1
                lines = bad_lines[re.sub(r"\b(column |messages\[)\d+", "", str(error))]
                lines.append(record.line)
                if len(lines) == 1:
                    note(f"{path}, line {record.line}: left out, because {str(error).rstrip('.')}.")
            if sys.stderr.isatty() and totals.total() % 100 == 0:
                write(sys.stderr, f"Read {totals.total():,}...\r")
    if not totals:
        raise CommandError(f"{path} holds no conversation.")
    for first, *others in bad_lines.values():
        if others:
            listed = ", ".join(map(str, others[:_LINES_LISTED])) + (", ..." if others[_LINES_LISTED:] else ".")
            note(f"{path}: {len(others):,} more left out for the same reason as line {first}, at line {listed}")
    rest = [f"; {totals[outcome]:,} {outcome}" for outcome in ("already there", "left out") if totals[outcome]]
    print(f"Imported {words.counted(totals['new'], 'conversation')}{''.join(rest)}.")
    return 1 if bad_lines else 0


def _open(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise CommandError(f"{path} cannot be read: {error.strerror}.") from None


async def _add(store: Store, record: Record, source: str) -> str:
    """Return whether it is "new" or "already there". A conversation is stored whole or not at all."""
    if record.problem:
        raise ValueError(record.problem)
    try:
        logged = LoggedConversation(record.value)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if stored := await store.read(logged.session):
        if logged.is_start_of(stored[0]):
            return "already there"
        raise ValueError(f"the store has another conversation with the id {logged.session!r}")
    async with Journal(store, logged.session, {}).writer() as writer:
        if writer.session.entries:
            raise ValueError(f"another process has just written the session {logged.session!r}")
        for entry in logged.entries(source, now()):
            writer.record(entry)
        await writer.commit()
    if logged.orphans:
        note(f"{source}, line {record.line}: {words.counted(logged.orphans, 'result')} with no call dropped.")
    return "new"
