"""What `hookbus replay` has found, in all and by rule."""

from __future__ import annotations

from collections import Counter

from .._trace import words
from .._trace.words import one_line
from ..replay import Finding, Outcome, Report
from ._terminal import print_json


class Tally:
    """Keeps counts and no report, so that a large store needs no more memory than a small one."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self._events: Counter[words.Mark] = Counter()
        self._sessions: Counter[words.Mark] = Counter()
        self._examples: dict[words.Mark, str] = {}  # The first session with each change.

    def add(self, report: Report) -> None:
        self.totals.update(session=1, event=report.events, unknown=len(report.unknowns))
        self.totals.update(difference=len(report.differences), differing=bool(report.differences))
        changes = [change for found in report.differences for change in _changes(found)]
        self._events.update(changes)
        self._sessions.update(set(changes))
        self._examples = dict.fromkeys(changes, report.session) | self._examples

    def show_rules(self, *, as_json: bool) -> None:
        changes = sorted(self._events, key=lambda change: (-self._sessions[change], -self._events[change], change.who))
        rows = [
            {
                "rule": change.who,
                "change": change.verdict,
                "code": change.detail,
                "example": self._examples[change],
                "events": self._events[change],
                "sessions": self._sessions[change],
            }
            for change in changes
        ]
        if as_json:
            for row in rows:
                print_json(row)
        elif rows:
            print(f"{'SESSIONS':>8}  {'EVENTS':>6}  RULE")
            for row in rows:
                code = f" [{row['code']}]" if row["code"] else ""
                print(one_line("{sessions:8,}  {events:6,}  {rule}: {change}{}, as in {example}".format(code, **row)))
            print(f"{self.totals['differing']:8,}  {'':6}  any of them")

    def show_totals(self) -> None:
        totals = self.totals
        found = words.counted(totals["difference"], "difference") if totals["difference"] else "No difference"
        unknown = f"; {totals['unknown']:,} could not be known, so the record stood in" if totals["unknown"] else ""
        events, sessions = (words.counted(totals[noun], noun) for noun in ("event", "session"))
        print(f"{found} in {events} of {sessions}{unknown}.")
        if totals["difference"]:
            print("After a session's first difference, its model might have acted otherwise than the record shows.")


def _changes(found: Finding) -> list[words.Mark]:
    was, now = _marks(found.was), _marks(found.now)
    changes = [mark for mark in now if mark not in was]
    changes += [mark._replace(verdict=f"no longer {mark.verdict}") for mark in was if mark not in now]
    # With the same decisions on both sides, it is the value that differs.
    return changes or [mark._replace(verdict=f"{mark.verdict} differently") for mark in now]


def _marks(outcome: Outcome) -> list[words.Mark]:
    told = (made for made in outcome.decisions if made.slot not in ("retry_after", "answer", "shadow"))
    return list(dict.fromkeys(map(words.mark, told)))
