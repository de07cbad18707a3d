"""`hookbus sessions`: what a store holds."""

from __future__ import annotations

import click

from .._trace import words
from .._trace.words import one_line
from ..stores import SessionSummary, open_store, summarize_sessions
from ._options import json_option, prefix_option
from ._terminal import note, print_json

_ROW = "{:24}  {:9}  {:19}  {:>11}  {:>9}  {}"


@click.command
@click.argument("store")
@prefix_option
@json_option
async def sessions(store: str, prefix: str, as_json: bool) -> int:
    """List sessions, with their status, cost and open questions."""
    is_first, code = True, 0
    async for summary in summarize_sessions(open_store(store, read_only=True), prefix=prefix):
        if as_json:
            print_json(_record(summary))
        else:
            if is_first:
                print(_ROW.format("SESSION", "STATUS", "UPDATED", "TOKENS", "COST", "WAITS FOR"))
            print(one_line(_row(summary)))
        is_first = False
        if summary.problem:
            note(f"hookbus: {summary.problem}")
            code = 2
    if is_first and not as_json:
        what = f"session whose id starts with {prefix!r}" if prefix else "sessions"
        print(one_line(f"The store has no {what}."))
    return code


def _record(summary: SessionSummary) -> dict[str, object]:
    cost = summary.cost
    return {
        "id": summary.id,
        "status": summary.status,
        "updated": summary.updated,
        "usage": summary.usage,
        "cost": "unknown" if cost is None else cost,
        "waiting": summary.interrupts,
    }


def _row(summary: SessionSummary) -> str:
    waits = []
    for question in summary.interrupts:
        about = f" of {question.tool_name}" if question.tool_name else ""
        waits.append(f"{question.name}{about}, asked by {question.subscriber}")
    spent = f"{summary.usage.total_tokens:,}", words.dollars(summary.cost)
    return _ROW.format(summary.id, summary.status, words.moment(summary.updated), *spent, "; ".join(waits)).rstrip()
