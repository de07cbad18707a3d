"""`hookbus prune`: delete the sessions that nobody has used for a while."""

from __future__ import annotations

import argparse
import re

from hookbus import now

from .._trace import words
from .._trace.words import one_line
from ..stores import list_sessions, open_store
from ._terminal import STORE_HELP, Commands

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def register(commands: Commands) -> None:
    summary = "the idle sessions that are older than a given age"
    description = f"Delete {summary}. Those that are running, paused or crashed stay."
    parser = commands.add_parser("prune", help=f"delete {summary}", description=description)
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument(
        "--older-than", required=True, type=_age, metavar="AGE", help="the time since its last entry, as in 30d or 12h"
    )
    parser.add_argument("--prefix", default="", metavar="TEXT", help="only the sessions whose ids start with this")
    parser.add_argument("--dry-run", action="store_true", help="list them, and change nothing")
    parser.set_defaults(run=_prune)


def _age(text: str) -> float:
    # A bare number is refused: taken as seconds, a 30 that meant days would delete nearly everything.
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw])", text)
    if not match:
        raise argparse.ArgumentTypeError("give a number and a unit (s, m for minutes, h, d or w), as in 30d")
    return float(match[1]) * _SECONDS[match[2]]


async def _prune(args: argparse.Namespace) -> int:
    reader = open_store(args.store, read_only=True)  # So that a mistyped path is an error, and no new store.
    writer = open_store(args.store, read_only=args.dry_run)
    count, moment = 0, now() - args.older_than
    async for info in list_sessions(reader, "idle", prefix=args.prefix):
        if info.updated >= moment or info.leased or any(p.time >= moment for p in await reader.read_told(info.id)):
            continue
        # A transaction each, so that agents get their turns in between. One that was used since it was listed stays.
        as_listed = info.id, "entries = ? AND updated = ?", info.entries, info.updated
        if args.dry_run or await writer._delete_if_free(*as_listed):
            print(one_line(f"{info.id:24}  {words.moment(info.updated)}"))
            count += 1
    if args.dry_run:
        print(f"Would delete {words.counted(count, 'session')}. Nothing was changed.")
    else:
        await writer._purge()
        print(f"Deleted {words.counted(count, 'session')}.")
    return 0
