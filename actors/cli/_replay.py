"""`hookbus replay`: what other subscribers would have decided about recorded sessions."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from .._trace import words
from .._trace.words import one_line
from ..replay import Finding, Outcome, Report
from ..replay import replay as replay_sessions
from ..stores import open_store
from ._dialogue import describe
from ._options import context_option, hooks_option, json_option
from ._replay_summary import Tally
from ._terminal import CommandError, print_json

_SUBJECTS = {
    "BeforeInvocationEvent": "the prompt",
    "BeforeModelCallEvent": "a request to the model",
    "AfterModelCallEvent": "a reply",
    "TextDeltaEvent": "a reply's stream",
    "BeforeResultEvent": "the answer",
}


@click.command(epilog="Exit codes: 0 no difference; 1 a difference; 2 an error.")
@click.argument("store")
@click.argument("sessions", metavar="[SESSION]...", nargs=-1)
@hooks_option
@context_option
@click.option("--keep", metavar="NAME", multiple=True, help="Let this subscriber's recorded decisions stand.")
@click.option("--summary", is_flag=True, help="Count the differences by rule, and list none.")
@json_option
async def replay(
    store: str,
    sessions: Sequence[str],
    hooks: Sequence[Any],
    context: object,
    keep: Sequence[str],
    summary: bool,
    as_json: bool,
) -> int:
    """Put recorded sessions through other subscribers.

    By default it takes every session. No model and no tool is called, but the subscribers really run: name in --keep
    any that has a side effect.
    """
    if not hooks:
        raise CommandError("Name the subscribers to try, as in --hooks policy.py:hooks.")
    reader = open_store(store, read_only=True)
    logging.getLogger("hookbus").addHandler(logging.NullHandler())  # A subscriber's failure is told with its finding.
    tally = Tally()
    try:
        async for report in replay_sessions(reader, hooks, sessions=sessions or None, context=context, keep=keep):
            tally.add(report)
            if as_json and not summary:
                print_json(report)
            elif not summary:
                _show(report)
    except BrokenPipeError:
        raise
    except Exception as error:  # Python would exit with 1, which means a difference here.
        raise CommandError(str(error) or type(error).__name__) from error
    if not tally.totals["session"]:
        raise CommandError("The store has no sessions, so nothing was checked.")
    if summary:
        tally.show_rules(as_json=as_json)
    if not as_json:
        tally.show_totals()
    return 1 if tally.totals["difference"] else 0


def _show(report: Report) -> None:
    lines = [f"session {report.session}"] if report.differences or report.unknowns else []
    for found in report.differences:
        lines += [f"  {words.moment(found.time)}  {found.agent}: {_subject(found)}"]
        lines += [f"    was  {_told(found.was, found)}", f"    now  {_told(found.now, found)}"]
        lines += [f"    note {found.note}"] if found.note else []
    for why, number in Counter(found.note for found in report.unknowns).items():
        lines.append(f"  not known for {words.counted(number, 'event')}: {why}")
    for line in lines:
        print(one_line(line))


def _subject(found: Finding) -> str:
    if found.tool_name is None:
        return _SUBJECTS.get(found.event, found.event)
    call = describe(found.tool_name, found.input or {})
    return call if found.event == "BeforeToolCallEvent" else f"the result of {call}"


def _told(outcome: Outcome, found: Finding) -> str:
    told = "; ".join(str(words.mark(d)) for d in outcome.decisions if d.slot != "retry_after") or "let through"
    changed = outcome.input is not None and outcome.input != found.input
    return f"{told}, as {describe(found.tool_name or '', outcome.input or {})}" if changed else told
