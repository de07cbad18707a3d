"""`hookbus sessions`: what a store holds."""

from __future__ import annotations

import argparse

from .._trace import words
from .._trace.words import one_line
from ..stores import SessionSummary, open_store, summarize_sessions
from ._terminal import STORE_HELP, Commands, note, print_json

_ROW = "{:24}  {:9}  {:19}  {:>11}  {:>9}  {}"


def register(commands: Commands) -> None:
    summary = "a store's sessions, with their status, their cost and what they wait for"
    parser = commands.add_parser("sessions", help=f"list {summary}", description=f"List {summary}.")
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument("--prefix", default="", metavar="TEXT", help="only the sessions whose ids start with this")
    parser.add_argument("--json", action="store_true", help="print one JSON record a line")
    parser.set_defaults(run=_sessions)


async def _sessions(args: argparse.Namespace) -> int:
    store = open_store(args.store, read_only=True)
    listed = damaged = False
    async for summary in summarize_sessions(store, prefix=args.prefix):
        if args.json:
            print_json(_record(summary))
        else:
            if not listed:
                print(_ROW.format("SESSION", "STATUS", "UPDATED", "TOKENS", "COST", "WAITS FOR"))
            print(one_line(_row(summary)))
        listed = True
        if summary.problem:
            note(f"hookbus: {summary.problem}")
            damaged = True
    if not listed and not args.json:
        print(one_line(_nothing_found(args.prefix)))
    if damaged:
        return 2
    return 0


def _nothing_found(prefix: str) -> str:
    if prefix:
        return f"The store has no session whose id starts with {prefix!r}."
    return "The store has no sessions."


def _cost(summary: SessionSummary) -> float | str:
    cost = summary.cost
    if cost is None:
        return "unknown"
    return cost


def _record(summary: SessionSummary) -> dict[str, object]:
    return {
        "id": summary.id,
        "status": summary.status,
        "updated": summary.updated,
        "usage": summary.usage,
        "cost": _cost(summary),
        "waiting": summary.interrupts,
    }


def _row(summary: SessionSummary) -> str:
    waits = []
    for question in summary.interrupts:
        if question.tool_name:
            waits.append(f"{question.name} of {question.tool_name}, asked by {question.subscriber}")
        else:
            waits.append(f"{question.name}, asked by {question.subscriber}")
    spent = f"{summary.usage.total_tokens:,}", words.dollars(_cost(summary))
    return _ROW.format(summary.id, summary.status, words.moment(summary.updated), *spent, "; ".join(waits)).rstrip()
