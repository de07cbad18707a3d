"""A run as text, as a chart, and against an earlier run."""

from __future__ import annotations

from pathlib import Path

import msgspec

from .harness import US, Outcome, Verdict, ratio


class Report(msgspec.Struct):
    machine: str
    versions: dict[str, str]
    outcomes: list[Outcome]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(outcome: Outcome) -> str:
    lines = [f"{outcome.title} [{outcome.key}]"]
    first = next(iter(outcome.figures.values()))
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


def regressions(earlier: Report, now: Report, tolerance: float) -> list[str]:
    """Ratios carry over between machines, as times do not. Only what both runs measured is compared."""
    before = {outcome.key: outcome.figures for outcome in earlier.outcomes}
    found = []
    for outcome in now.outcomes:
        figures = before.get(outcome.key, {})
        for verdict in outcome.verdicts:
            if verdict.subject in figures and (verdict.against is None or verdict.against in figures):
                subject = figures[verdict.subject]
                was = ratio(subject, figures[verdict.against]) if verdict.against else subject.median
                if verdict.value > was * (1 + tolerance):
                    found.append(f"{outcome.key}: {_claim(verdict)}, and was {number(was)}")
    return found


def draw(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    headline = [outcome for outcome in report.outcomes if outcome.key in ("sync-10", "ask", "turn")]
    shown = headline or report.outcomes
    chart = Figure(figsize=(8, 0.3 + sum(0.6 + 0.3 * len(o.figures) for o in shown)), layout="constrained")
    panels = chart.subplots(len(shown), squeeze=False, height_ratios=[len(o.figures) for o in shown])
    for (axes,), outcome in zip(panels, shown, strict=True):
        ranked = sorted(outcome.figures.items(), key=lambda pair: -pair[1].median)
        colours = ["#0b7285" if name.startswith(US) else "#adb5bd" for name, _ in ranked]
        bars = axes.barh([name for name, _ in ranked], [figure.median for _, figure in ranked], color=colours)
        axes.bar_label(bars, [f"{number(figure.median)} {outcome.unit}" for _, figure in ranked], padding=4)
        axes.set_title(outcome.title, loc="left", fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path, dpi=120)
