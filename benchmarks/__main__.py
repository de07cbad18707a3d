"""Measure hookbus beside its peers, in one run and on equal work."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from . import agentdojo, dispatch, loop, messages, policies, provider, scale, service, sessions
from .harness import measure
from .report import Report, compare, draw, table

_MODULES = (service, dispatch, messages, loop, provider, scale, sessions, policies, agentdojo)
CASES = [case for module in _MODULES for case in module.CASES]
_PACKAGES = {
    *("trio", "msgspec", "anthropic", "strands-agents", "pluggy", "blinker", "pyee"),
    *("autogen-core", "pykka", "pydantic-ai-slim", "openai-agents", "langchain"),
}


def _progress(text: str) -> None:
    if sys.stderr.isatty():  # Elsewhere, each case's table is the progress.
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def main() -> int:
    keys = [case.key for case in CASES]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=f"cases: {', '.join(keys)}")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="names or globs; all by default")
    parser.add_argument("--quick", action="store_true", help="check that the suite works; its times mean nothing")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw them, as .png or .svg")
    parser.add_argument("--compare", type=Path, metavar="FILE", help="exit 1 if a ratio is worse than in this JSON")
    parser.add_argument("--tolerance", type=float, default=0.25, help="by this fraction (default: %(default)s)")
    options = parser.parse_args()
    for glob in options.cases:
        if not any(fnmatchcase(key, glob) for key in keys):
            parser.error(f"no case is named {glob!r}; choose from {', '.join(keys)}")
    if options.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install '.[bench]'")
    try:
        earlier = options.compare and msgspec.json.decode(options.compare.read_bytes(), type=Report)
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"{options.compare} is not a file that --json wrote: {error}")

    installed = {each.name.lower().replace("_", "-"): each.version for each in importlib.metadata.distributions()}
    machine = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    report = Report(machine, {name: installed[name] for name in sorted(_PACKAGES & installed.keys())}, [])
    print(f"{machine}\nEach line: the median, the middle half of the rounds, the ratio to the first line.\n")
    chosen = [case for case in CASES if any(fnmatchcase(case.key, glob) for glob in options.cases or "*")]
    for number, case in enumerate(chosen, 1):
        report.outcomes.append(measure(case, 0.02 if options.quick else 1, _progress))
        _progress("")
        print(f"{number}/{len(chosen)} {table(report.outcomes[-1])}\n", flush=True)
    if options.json:
        options.json.write_bytes(msgspec.json.format(msgspec.json.encode(report)))
    if options.chart:
        draw(report, options.chart)
    if earlier:
        return _judge(earlier, report, options.tolerance)
    return 0


def _judge(earlier: Report, report: Report, tolerance: float) -> int:
    comparisons = compare(earlier, report, tolerance)
    if not comparisons:
        print("NOTHING COMPARED: the two runs have no target in common. Run the same cases, with the same peers.")
        return 1
    worse = [comparison.line for comparison in comparisons if comparison.regressed]
    for line in worse:
        print(f"REGRESSED {line}")
    print(f"{len(comparisons)} compared, {len(worse)} worse.")
    return int(bool(worse))


sys.exit(main())
