"""Cases, and how they are measured: every contender once a round, in a rotating order."""

from __future__ import annotations

import asyncio
import gc
import importlib.util
import statistics
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import anyio
import msgspec
import trio.testing

US = "hookbus"  # On asyncio.
ON_TRIO = "hookbus, trio"


@dataclass(frozen=True)
class Contender:
    """`sample(effort)` returns one figure, or several by name. `effort` is 1 for a full run, and less for a check."""

    name: str
    sample: Callable[[float], float | Mapping[str, float]]
    needs: str | None = None
    rounds: int | None = None  # Fewer than its case's, if it is slow.


@dataclass(frozen=True)
class Target:
    """`subject` may cost at most `limit` times the best of `against`; with no `against`, at most `limit`."""

    limit: float
    against: tuple[str, ...] = ()
    subject: str = US


@dataclass(frozen=True)
class Case:
    key: str
    title: str
    contenders: tuple[Contender, ...]
    targets: tuple[Target, ...] = ()
    unit: str = "µs"
    rounds: int = 41


class Figure(msgspec.Struct):
    median: float
    low: float
    high: float
    samples: list[float]


class Verdict(msgspec.Struct):
    subject: str
    against: str | None
    value: float
    limit: float

    @property
    def met(self) -> bool:
        return self.value <= self.limit


class Outcome(msgspec.Struct):
    key: str
    title: str
    unit: str
    figures: dict[str, Figure]
    verdicts: list[Verdict]
    skipped: list[str]


def run(main: Callable[..., Awaitable[Any]], *arguments: Any, loop: str = "asyncio") -> Any:
    return anyio.run(main, *arguments, backend=loop)


async def settle() -> None:
    """Wait until all other tasks wait."""
    if trio.lowlevel.in_trio_run():
        await trio.testing.wait_all_tasks_blocked()
        return
    await asyncio.sleep(0)
    while asyncio.get_running_loop()._ready:
        await asyncio.sleep(0)


def scaled(count: int, effort: float, least: int = 2) -> int:
    return max(least, int(count * effort))


def require(what: str, got: object, expected: object) -> None:
    if got != expected:
        raise AssertionError(f"The work was not done, so its time means nothing. {what}: {got}, not {expected}.")


def measure(case: Case, effort: float, progress: Callable[[str], None]) -> Outcome:
    present = [c for c in case.contenders if c.needs is None or importlib.util.find_spec(c.needs)]
    rounds = case.rounds if effort == 1 else 1
    samples: dict[str, list[float]] = {}
    for contender in present if rounds > 1 else ():
        progress(f"{case.key}: warming {contender.name}")
        contender.sample(0.02)
    gc.collect()
    gc.freeze()  # The peers' modules are many objects, which would tax whoever happens to trigger a collection.
    for number in range(rounds):
        shift = number % max(len(present), 1)
        for contender in present[shift:] + present[:shift]:
            if number < (contender.rounds or rounds):
                progress(f"{case.key}: round {number + 1}/{rounds}, {contender.name}")
                gc.collect()
                value = contender.sample(effort)
                for name, figure in value.items() if isinstance(value, Mapping) else [(contender.name, value)]:
                    samples.setdefault(name, []).append(figure)
    gc.unfreeze()
    order = [contender.name for contender in present]
    names = sorted(samples, key=lambda name: order.index(name) if name in order else len(order))
    figures = {name: _figure(samples[name]) for name in names}
    verdicts = [verdict for target in case.targets if (verdict := _verdict(target, figures))]
    skipped = [contender.name for contender in case.contenders if contender not in present]
    return Outcome(case.key, case.title, case.unit, figures, verdicts, skipped)


def _figure(samples: list[float]) -> Figure:
    low, median, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else samples * 3
    return Figure(median, low, high, samples)


def ratio(figure: Figure, to: Figure) -> float:
    """The median of the rounds' own ratios, which a machine whose speed drifts cannot bend."""
    return statistics.median(one / other for one, other in zip(figure.samples, to.samples, strict=False))


def _verdict(target: Target, figures: Mapping[str, Figure]) -> Verdict | None:
    if (ours := figures.get(target.subject)) is None:  # Its contender was skipped.
        return None
    if not target.against:
        return Verdict(target.subject, None, ours.median, target.limit)
    best = min((name for name in target.against if name in figures), key=lambda n: figures[n].median, default=None)
    return Verdict(target.subject, best, ratio(ours, figures[best]), target.limit) if best else None
