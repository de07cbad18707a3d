"""`hookbus replay`: what other subscribers would have decided about recorded sessions."""

from __future__ import annotations

import argparse
import logging
from collections import Counter

from .._trace import words
from .._trace.words import one_line
from ..replay import Finding, Outcome, Report, replay
from ..stores import open_store
from ._dialogue import ask_the_user, describe
from ._loading import load, load_hooks
from ._replay_summary import Summary
from ._terminal import STORE_HELP, CommandError, Commands, print_json

_SUBJECTS = {
    "BeforeInvocationEvent": "the prompt",
    "BeforeModelCallEvent": "a request to the model",
    "AfterModelCallEvent": "a reply",
    "TextDeltaEvent": "a reply's stream",
    "BeforeResultEvent": "the answer",
}


def register(commands: Commands) -> None:
    summary = "recorded sessions through other subscribers, calling no model and no tool"
    parser = commands.add_parser(
        "replay",
        help=f"put {summary}",
        description=f"Put {summary}. The subscribers really run: name in --keep any that has a side effect.",
        epilog="Exit codes: 0 no difference; 1 a difference; 2 an error.",
    )
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument("sessions", metavar="SESSION", nargs="*", help="by default, all")
    parser.add_argument(
        "--hooks",
        metavar="FILE.py:NAME",
        action="append",
        required=True,
        help="a subscriber or a list; may be repeated",
    )
    parser.add_argument("--context", metavar="FILE.py:NAME", help="what subscribers get as event.context")
    parser.add_argument(
        "--keep", metavar="NAME", action="append", default=[], help="let this subscriber's recorded decisions stand"
    )
    parser.add_argument("--summary", action="store_true", help="count the differences by rule, and list none")
    parser.add_argument("--json", action="store_true", help="print one JSON report, or one rule's counts, a line")
    parser.set_defaults(run=_replay, trailing="sessions")


async def _replay(args: argparse.Namespace) -> int:
    store = open_store(args.store, read_only=True)
    hooks = [each for target in args.hooks for each in load_hooks(target)]
    context = load(args.context) if args.context else None
    keep = [*args.keep, ask_the_user.name]  # `hookbus run` adds this guard, which the user cannot list.
    logging.getLogger("hookbus").addHandler(logging.NullHandler())  # A subscriber's failure is told with its finding.
    totals: Counter[str] = Counter()
    summary = Summary()
    try:
        async for report in replay(store, hooks, sessions=args.sessions or None, context=context, keep=keep):
            totals.update(session=1, event=report.events, difference=len(report.differences))
            totals.update(unknown=len(report.unknowns))
            if args.summary:
                summary.add(report)
            elif args.json:
                print_json(report)
            else:
                _show(report)
    except BrokenPipeError:
        raise
    except Exception as error:  # Python would exit with 1, which means a difference here.
        raise CommandError(str(error) or type(error).__name__) from error
    if not totals["session"]:
        raise CommandError("The store has no sessions, so nothing was checked.")
    if args.summary:
        summary.show(as_json=args.json)
    if not args.json:
        _conclude(totals)
    return 1 if totals["difference"] else 0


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


def _conclude(totals: Counter[str]) -> None:
    found = words.counted(totals["difference"], "difference") if totals["difference"] else "No difference"
    unknown = f"; {totals['unknown']:,} could not be known, so the record stood in" if totals["unknown"] else ""
    events, sessions = (words.counted(totals[noun], noun) for noun in ("event", "session"))
    print(f"{found} in {events} of {sessions}{unknown}.")
    if totals["difference"]:
        print("After a session's first difference, its model might have acted otherwise than the record shows.")
