"""One event across its pauses: what was decided then, what is decided now, and whether that differs. No I/O.

The journal holds only what has passed the hooks, so a replay may lack the value that they saw. That is a `Gap`. Across
a gap the recorded decisions stand in for the new ones, and the event is reported as unknown.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from hookbus import AgentEvent, Answer, Decision, Interrupt

from ._report import Outcome

PAYLOADS = ("prompt", "attachments", "message", "text", "input", "result")
REMARKS = ("shadow", "approved")  # These decisions change nothing.
_ENDINGS = ("cancel", "stop")
_NO_WRITES = (*_ENDINGS, "interrupt", "retry_after")


class Gap(NamedTuple):
    """What the journal lacks of an event. If it is `total`, the subscribers are shown a placeholder."""

    why: str
    total: bool = False


class Roles(NamedTuple):
    """Subscribers by name: those replayed, the hooks among them that also ran then, and those left to the record."""

    present: frozenset[str]
    old_hooks: frozenset[str]
    kept: frozenset[str]


def ends(decisions: Iterable[Decision]) -> bool:
    """Whether these decisions cancel the event or stop the run."""
    return any(decision.slot in _ENDINGS for decision in decisions)


class Case(msgspec.Struct, eq=False):
    """An event of the record, and its twin in the replay."""

    roles: Roles
    about: dict[str, Any]  # The fields of a finding.
    values: dict[str, tuple[Any, Any]] = {}  # What a slot held then and holds now, where that is known.
    was: list[Decision] = []
    now: list[Decision] = []
    answers: dict[str, Answer] = {}
    event: AgentEvent | None = None  # As the replay last left it.
    asked: tuple[Interrupt, ...] = ()
    edit: Mapping[str, Any] | None = None  # The input that an answer has given it since the last dispatch.
    doubt: str | None = None  # Why the record had to stand in.
    failure: str | None = None  # Which subscriber raised, and where.
    verdict: Outcome | None = None  # It is set if the event went otherwise than on record.
    is_open: bool = True  # The subscribers have more to say.
    is_blind: bool = False  # What they would say cannot be known, so the record stands from here on.
    is_held: bool = False  # The recorded event waits, and no resume has come.

    def weigh(self, recorded: Sequence[Decision], made: Sequence[Decision], gap: Gap | None) -> None:
        """Add one dispatch. A hook that ran then and lacks the value now is taken to decide as it did."""
        present, old_hooks, kept = self.roles

        def is_unsure(d: Decision) -> bool:
            return gap is not None and (gap.total or (d.subscriber in old_hooks and d.slot != "interrupt"))

        standing = [d for d in recorded if d.subscriber in present and (self.is_blind or is_unsure(d))]
        dropped = [d for d in made if is_unsure(d)]
        self.was += recorded
        self.now += standing + [d for d in made if not is_unsure(d)]
        if self.is_open:
            self.now += [d for d in recorded if d.subscriber in kept]
        if gap:
            lacks_value = any(gap.total or d.slot in PAYLOADS for d in recorded if d.subscriber not in kept)
            if lacks_value or set(standing) != set(dropped):
                self.doubt = self.doubt or gap.why
            self.is_blind |= gap.total or ends(dropped)
        kept_asks = any(d.slot == "interrupt" and d.subscriber in kept for d in self.now)
        self.is_open &= not ends(self.now) and bool(
            self.is_blind or kept_asks or (self.event and self.event.interrupts)
        )

    def answer(self, question: Interrupt, answer: Answer) -> None:
        """Use a recorded answer, if the same question is now asked about the same input. Its guard may be renamed."""
        is_renamed = question.subscriber not in self.roles.present | self.roles.kept
        for mine in self.event.interrupts if self.event else ():
            is_same = (mine.name, mine.input) == (question.name, question.input)
            if is_same and (is_renamed or mine.subscriber == question.subscriber):
                self.answers[mine.id] = answer
                self.edit = self.edit if answer.input is None else answer.input
                return
        if answer.input is not None and question.subscriber in self.roles.kept:
            self.edit, self.answers = answer.input, {}

    def differs(self) -> bool:
        """Whether the event goes otherwise now. Of a slot that is not in `values`, only who wrote it is known."""
        values = {} if self.is_blind else self.values
        if _essence(self.was, values) != _essence(self.now, values):
            return True
        return not ends(self.now) and any(was != now for was, now in values.values())


def _essence(decisions: Sequence[Decision], known: Mapping[str, object]) -> object:
    """Who blocks a call, and with which code, does not change what happens. That a subscriber broke is news."""
    endings = {d.slot for d in decisions if d.slot in _ENDINGS}
    broken = {d.subscriber for d in decisions if d.code == "hook_error"}
    questions = {d.code for d in decisions if d.slot == "interrupt"}
    written = [d for d in decisions if d.slot not in _NO_WRITES and d.slot not in known]
    writes = {(d.slot, d.subscriber if d.slot in PAYLOADS else None) for d in written}
    return bool(endings), "stop" in endings, broken, questions, None if endings else writes


def outcome(decisions: Sequence[Decision], input: Mapping[str, Any] | None = None) -> Outcome:
    slots = {decision.slot for decision in decisions}
    verdicts = {"stop": "stopped", "cancel": "blocked", "interrupt": "asked"}
    verdict: Any = next((word for slot, word in verdicts.items() if slot in slots), "rewritten" if slots else "allowed")
    return Outcome(verdict, tuple(dict.fromkeys(decisions)), input)
