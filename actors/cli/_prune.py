"""`hookbus prune`: delete the sessions that nobody has used for a while."""

from __future__ import annotations

import re

import click

from hookbus import now

from .._trace import words
from .._trace.words import one_line
from ..stores import list_sessions, open_store
from ._options import prefix_option

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def _age(text: str) -> float:
    # A bare number is refused: taken as seconds, a 30 that meant days would delete nearly everything.
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw])", text)
    if not match:
        raise click.BadParameter("give a number and a unit (s, m for minutes, h, d or w), as in 30d")
    return float(match[1]) * _SECONDS[match[2]]


@click.command
@click.argument("store")
@click.option("--older-than", metavar="AGE", required=True, type=_age, help="Since its last entry, as in 30d or 12h.")
@prefix_option
@click.option("--dry-run", is_flag=True, help="List them, and change nothing.")
async def prune(store: str, older_than: float, prefix: str, dry_run: bool) -> None:
    """Delete the idle sessions that are older than a given age.

    Those that are running, paused or crashed stay.
    """
    reader = open_store(store, read_only=True)  # So that a mistyped path is an error, and no new store.
    writer = open_store(store, read_only=dry_run)
    count, moment = 0, now() - older_than
    async for info in list_sessions(reader, "idle", prefix=prefix):
        if info.updated >= moment or info.leased or any(p.time >= moment for p in await reader.read_told(info.id)):
            continue
        # A transaction each, so that agents get their turns in between. One that was used since it was listed stays.
        as_listed = info.id, "entries = ? AND updated = ?", info.entries, info.updated
        if dry_run or await writer._delete_if_free(*as_listed):
            print(one_line(f"{info.id:24}  {words.moment(info.updated)}"))
            count += 1
    if dry_run:
        print(f"Would delete {words.counted(count, 'session')}. Nothing was changed.")
    else:
        await writer._purge()
        print(f"Deleted {words.counted(count, 'session')}.")
