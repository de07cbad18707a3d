"""`hookbus replay --summary`: the differences, counted by rule."""

from __future__ import annotations

import msgspec

from .._trace import words
from .._trace.words import one_line
from ..replay import Finding, Outcome, Report
from ._terminal import print_json


class _Row(msgspec.Struct):
    rule: str
    change: str
    code: str | None
    example: str  # The first session in which it happens.
    events: int = 0
    sessions: int = 0


class Summary:
    def __init__(self) -> None:
        self._rows: dict[words.Mark, _Row] = {}
        self._differing = 0

    def add(self, report: Report) -> None:
        changes = [change for found in report.differences for change in _changes(found)]
        for change in changes:
            row = self._rows.setdefault(change, _Row(change.who, change.verdict, change.detail, report.session))
            row.events += 1
        for change in set(changes):
            self._rows[change].sessions += 1
        self._differing += bool(report.differences)

    def show(self, *, as_json: bool) -> None:
        rows = sorted(self._rows.values(), key=lambda row: (-row.sessions, -row.events, row.rule))
        if as_json:
            for row in rows:
                print_json(row)
        elif rows:
            print(f"{'SESSIONS':>8}  {'EVENTS':>6}  RULE")
            for row in rows:
                code = f" [{row.code}]" if row.code else ""
                print(
                    one_line(f"{row.sessions:8,}  {row.events:6,}  {row.rule}: {row.change}{code}, as in {row.example}")
                )
            print(f"{self._differing:8,}  {'':6}  any of them")


def _changes(found: Finding) -> list[words.Mark]:
    was, now = _marks(found.was), _marks(found.now)
    changes = [mark for mark in now if mark not in was]
    changes += [mark._replace(verdict=f"no longer {mark.verdict}") for mark in was if mark not in now]
    # With the same decisions on both sides, it is the value that differs.
    return changes or [mark._replace(verdict=f"{mark.verdict} differently") for mark in now]


def _marks(outcome: Outcome) -> list[words.Mark]:
    told = (made for made in outcome.decisions if made.slot not in ("retry_after", "answer", "shadow"))
    return list(dict.fromkeys(map(words.mark, told)))
