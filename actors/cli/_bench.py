"""`hookbus bench`."""

from __future__ import annotations

import argparse
import json
import math
import platform
from collections.abc import Sequence
from typing import Any

from hookbus import Subscriber

from .._trace.words import one_line
from . import _timing
from ._loading import load, load_hooks
from ._terminal import CommandError, Commands, note


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "bench",
        help="time dispatch on this machine, or your own subscribers",
        description="Time dispatch against a bare loop. With --hooks, show what each of your subscribers adds to a "
        "turn, on a scripted model and a tool that does nothing. The subscribers really run.",
    )
    parser.add_argument("--hooks", metavar="FILE.py:NAME", action="append", help="a subscriber or a list; repeatable")
    parser.add_argument("--tool", metavar="NAME", help="the tool that the model calls (default: lookup)")
    parser.add_argument("--input", metavar="JSON", help="its input (default: {})")
    parser.add_argument("--context", metavar="FILE.py:NAME", help="what subscribers get as event.context")
    parser.add_argument("--seconds", metavar="N", type=float, default=2, help="about how long to measure (default: 2)")
    parser.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    if not 0 < args.seconds < math.inf:
        raise CommandError("--seconds takes a number above 0.")
    if args.hooks:
        await _show_subscribers(args)
    elif args.tool or args.input or args.context:
        raise CommandError("--tool, --input and --context are for your own subscribers. Add --hooks FILE.py:NAME.")
    else:
        await _show_dispatch(args.seconds)
    return 0


async def _show_dispatch(seconds: float) -> None:
    rows = []
    for case in _timing.CASES:
        ours, bare = await _timing.time_dispatch(case, seconds / len(_timing.CASES))
        rows.append((case.title, _microseconds(ours), _microseconds(bare), f"{ours / bare:.1f}"))
    print(f"One event, built and sent to empty subscribers, on asyncio and Python {platform.python_version()}.\n")
    _print_table(("subscribers", "hookbus, µs", "bare loop, µs", "ratio"), rows)


async def _show_subscribers(args: argparse.Namespace) -> None:
    hooks = [subscriber for target in args.hooks for subscriber in load_hooks(target)]
    context = load(args.context) if args.context else None
    try:
        play = _timing.Play(args.tool or "lookup", _input(args.input or "{}"), context)
        alone = await play.time_turns((), args.seconds / 4)
        hooked = await play.time_turns(hooks, args.seconds * 3 / 4)
    except (TypeError, ValueError) as error:  # A wrong subscriber or tool name. The text shows the fix.
        raise CommandError(str(error)) from error
    rows = [_row(name, parts, hooked.turns) for name, parts in _by_cost(hooked.subscribers)]
    _print_table(("subscriber", "µs a turn", "calls a turn", "failures"), rows)
    print(f"\nA turn takes {_microseconds(hooked.each)} µs with them, and {_microseconds(alone.each)} µs with none.")
    if any(subscriber.failures or not subscriber.calls for subscriber in hooked.subscribers):
        note("Some failed or were never called. Give the call that they expect, with --tool, --input and --context.")


def _input(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise CommandError("""--input takes a JSON object, as in --input '{"to": "ann@example.com"}'.""")
    return value


def _by_cost(subscribers: Sequence[Subscriber]) -> list[tuple[str, list[Subscriber]]]:
    """A policy's subscribers share its name."""
    by_name: dict[str, list[Subscriber]] = {}
    for subscriber in subscribers:
        by_name.setdefault(subscriber.name, []).append(subscriber)
    return sorted(by_name.items(), key=lambda named: -sum(part.seconds for part in named[1]))


def _row(name: str, parts: Sequence[Subscriber], turns: int) -> tuple[str, ...]:
    calls = sum(part.calls for part in parts)
    if not calls:
        return one_line(name), "never called", "0", "0"
    seconds, failures = sum(part.seconds for part in parts), sum(part.failures for part in parts)
    return one_line(name), _microseconds(seconds / turns), f"{calls / turns:.1f}", str(failures)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"


def _print_table(head: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> None:
    first, *widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    for name, *figures in (head, *rows):
        print(name.ljust(first), *map(str.rjust, figures, widths), sep="   ")
