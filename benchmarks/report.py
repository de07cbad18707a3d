"""A run as text, as a chart, and against an earlier run."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from .harness import US, Figure, Outcome, Verdict, ratio


class Report(msgspec.Struct):
    machine: str
    versions: dict[str, str]
    outcomes: list[Outcome]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(outcome: Outcome) -> str:
    lines = [f"{outcome.title} [{outcome.key}]"]
    first = next(iter(outcome.figures.values()), None)
    for name, figure in outcome.figures.items():
        spread = f"{number(figure.low)}-{number(figure.high)}"
        times = f"{number(ratio(figure, first))}x" if outcome.unit in ("µs", "ms") else ""
        lines.append(f"  {name:<22}{number(figure.median):>8} {outcome.unit:<8}{spread:<16}{times:>7}".rstrip())
    lines += [f"  {name:<22}skipped: not installed" for name in outcome.skipped]
    lines += [f"  {'met' if verdict.met else 'MISSED':<7}{_claim(verdict)}" for verdict in outcome.verdicts]
    return "\n".join(lines)


def _claim(verdict: Verdict) -> str:
    scale = f"x {verdict.against}" if verdict.against else ""
    return f"{verdict.subject} is {number(verdict.value)}{scale} (at most {number(verdict.limit)})"


class Comparison(NamedTuple):
    line: str
    regressed: bool


def compare(earlier: Report, now: Report, tolerance: float) -> list[Comparison]:
    """Ratios carry over between machines, as times do not. Only the targets that both runs measured are compared."""
    before = {outcome.key: outcome.figures for outcome in earlier.outcomes}
    found = []
    for outcome in now.outcomes:
        for verdict in outcome.verdicts:
            if (was := _value_in(before.get(outcome.key, {}), verdict)) is not None:
                line = f"{outcome.key}: {_claim(verdict)}, and was {number(was)}"
                found.append(Comparison(line, verdict.value > was * (1 + tolerance)))
    return found


def _value_in(figures: Mapping[str, Figure], verdict: Verdict) -> float | None:
    if verdict.subject not in figures:
        return None
    if verdict.against is None:
        return figures[verdict.subject].median
    if verdict.against not in figures:
        return None
    return ratio(figures[verdict.subject], figures[verdict.against])


def draw(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure as Chart

    headline = [outcome for outcome in report.outcomes if outcome.key in ("chat", "sync-10", "ask", "turn")]
    shown = headline or report.outcomes
    chart = Chart(figsize=(8, 0.3 + sum(0.6 + 0.3 * len(o.figures) for o in shown)), layout="constrained")
    panels = chart.subplots(len(shown), squeeze=False, height_ratios=[len(o.figures) for o in shown])
    for (axes,), outcome in zip(panels, shown, strict=True):
        ranked = sorted(outcome.figures.items(), key=lambda pair: -pair[1].median)
        colours = ["#0b7285" if name.startswith(US) else "#adb5bd" for name, _ in ranked]
        bars = axes.barh([name for name, _ in ranked], [figure.median for _, figure in ranked], color=colours)
        axes.bar_label(bars, [f"{number(figure.median)} {outcome.unit}" for _, figure in ranked], padding=4)
        axes.set_title(textwrap.fill(outcome.title, 60), loc="left", fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, dpi=120)
