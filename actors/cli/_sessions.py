"""`hookbus sessions`: what a store holds."""

from __future__ import annotations

import argparse

import msgspec

from hookbus import Interrupt, Usage

from .. import journal as j
from .._errors import SessionError
from ..stores import list_sessions, open_store, read_entries, read_session
from . import _words as words
from ._steps import Bill
from ._terminal import STORE_HELP, Commands, one_line, print_json

_ROW = "{:24}  {:9}  {:19}  {:>11}  {:>9}  {}"


class _Summary(msgspec.Struct):
    id: str
    status: str
    updated: float
    usage: Usage
    cost: float | str
    waiting: tuple[Interrupt, ...]


def register(commands: Commands) -> None:
    summary = "a store's sessions, with their status, their cost and what they wait for"
    parser = commands.add_parser("sessions", help=f"list {summary}", description=f"List {summary}.")
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument("--json", action="store_true", help="print one JSON record a line")
    parser.set_defaults(run=_sessions)


async def _sessions(args: argparse.Namespace) -> int:
    store, listed = open_store(args.store, read_only=True), False
    async for info in list_sessions(store):
        try:
            summary = await _summarize(store, info)
        except SessionError:  # It was deleted after it was listed.
            continue
        if args.json:
            print_json(summary)
            continue
        if not listed:
            print(_ROW.format("SESSION", "STATUS", "UPDATED", "TOKENS", "COST", "WAITS FOR"))
        listed = True
        print(one_line(_row(summary)))
    if not listed and not args.json:
        print("The store has no sessions.")
    return 0


async def _summarize(store: j.Store, info: j.SessionInfo) -> _Summary:
    bill, last = Bill(), ""
    async for entry in read_entries(store, info.id):
        if isinstance(entry, j.Replied | j.Consulted):
            bill += Bill.of(entry)
        elif isinstance(entry, j.Ended):
            last = entry.stop_reason
    waiting = (await read_session(store, info.id)).interrupts if info.phase == "paused" else ()
    if info.phase == "idle":
        status = "done" if last in ("end_turn", "stop_sequence") else last or "new"
    else:
        status = "crashed" if info.phase == "running" and not info.leased else info.phase
    return _Summary(info.id, status, info.updated, bill.usage, bill.cost, waiting)


def _row(summary: _Summary) -> str:
    waits = "; ".join(
        f"{q.name}{f' of {q.tool_name}' if q.tool_name else ''}, asked by {q.subscriber}" for q in summary.waiting
    )
    spent = f"{summary.usage.total_tokens:,}", words.dollars(summary.cost)
    return _ROW.format(summary.id, summary.status, words.moment(summary.updated), *spent, waits).rstrip()
