"""The events of an invocation that are being compared, and the findings about those that have been.

The journal has an event's decisions first, and then the entry that says how it settled or that it is held. A case is
opened at that entry, stays open across pauses, and is compared once the recorded event has settled.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hookbus import (
    AfterInvocationEvent,
    AgentEvent,
    Answer,
    BeforeToolCallEvent,
    Decision,
    ErrorEvent,
    Interrupt,
    MessageAddedEvent,
    PausedEvent,
    ResumedEvent,
)

from .. import journal as j
from .._journal.fold import Frame
from .._journal.session import Session
from ._bus import ReplayBus
from ._case import REMARKS, Case, Gap, Roles, ends, outcome
from ._report import Finding
from ._states import Unseen

_NOTICES = {kind.__name__ for kind in (MessageAddedEvent, PausedEvent, ResumedEvent, ErrorEvent)}
# The slots that keep their values when a held event is judged again.
_CARRIED = (
    *("prompt", "attachments", "messages", "system", "tools", "model"),
    *("input", "unedited", "result", "retry", "retry_after", "text"),
)

_Key = tuple[str, str | None, str]  # An invocation, a call, and an event's name.


class Comparison:
    """`note` takes the recorded decisions, `judge` the event that they belong to, and `conclude` compares the two."""

    events = 0  # How many have been compared.
    pending: Sequence[Interrupt] = ()  # The questions that the recorded dispatch in hand left open.
    _ending: Sequence[Decision] = ()  # Those by which the run would now end, at an event that has no action.

    def __init__(self, bus: ReplayBus, fold: Session) -> None:
        self._bus, self._fold = bus, fold
        self.differences: list[Finding] = []
        self.unknowns: list[Finding] = []
        self.replaced: set[str] = set()  # The invoked agent's own subscribers on record.
        self.calls: dict[tuple[str, str], Case] = {}  # The judgement of each call, until the call ends.
        self.skipped: set[str] = set()  # Invocations that would not have come this far.
        self.consulted: list[j.Consulted] = []  # During the dispatch whose entry is yet to come.
        self._decided: dict[_Key, list[Decision]] = {}  # On record, and waiting for the entry that they precede.
        self._cases: dict[_Key, Case] = {}  # Not compared yet.
        self._questions: dict[str, tuple[Case, Interrupt]] = {}

    def note(self, frame: Frame, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            if decision.slot not in REMARKS:
                self._decided.setdefault((frame.id, decision.call_id, decision.event), []).append(decision)

    def recorded(self, frame: Frame, kind: type[AgentEvent], call_id: str | None = None) -> Sequence[Decision]:
        """What was decided in the dispatch of this event that is to be replayed next."""
        return self._decided.get((frame.id, call_id, kind.__name__), ())

    def resume(self, frame: Frame) -> None:
        for (invocation, *_), case in self._cases.items():
            case.is_held &= invocation != frame.id

    def answer(self, entry: j.Answered) -> None:
        if entry.interrupt in self._questions:
            case, question = self._questions[entry.interrupt]
            case.answer(question, Answer(entry.value, entry.input, entry.note))

    def reopen(self, frame: Frame, call_id: str, case: Case) -> None:
        """If the call has been judged already, its delegate paused or its process died. The guards judge it again."""
        key = frame.id, call_id, BeforeToolCallEvent.__name__
        if key not in self._cases:
            case.was, case.now, case.is_open, case.doubt = [], [], True, case.doubt if case.is_blind else None
            self._cases[key] = case

    def is_prevented(self, invocation: str, call_id: str) -> bool:
        """Whether the subscribers now keep this call's tool from running."""
        case = self.calls.get((invocation, call_id))
        if case and case.verdict and (ends(case.now) or getattr(case.event, "result", None)):
            return True
        return invocation in self.skipped

    def _roles(self, frame: Frame, kind: type[AgentEvent]) -> Roles:
        """What only a delegate has, or an agent that was handed the conversation, is left to the record."""
        if frame.parent and not kind._inherited:
            return Roles(frozenset(), frozenset(), frozenset(frame.subscribers))
        subscribers = self._bus.subscribers
        own = {*frame.started.subscribers, *frame.subscribers} - self.replaced - subscribers.names
        return Roles(subscribers.names, subscribers.hooks & {*frame.subscribers}, subscribers.kept | own)

    async def judge(
        self,
        frame: Frame,
        kind: type[AgentEvent],
        fields: Mapping[str, Any],
        values: Mapping[str, Any],
        gap: Gap | None = None,
        edit: Mapping[str, Any] = {},
    ) -> Case:
        """Take one dispatch on record. The replay makes it too, unless its own event has settled by now.

        Args:
            fields: The event as it was published, as far as that is known.
            values: What its slots held when it had settled.
            gap: What is not known.
            edit: The fields that an answer has changed.
        """
        key = frame.id, fields.get("call_id"), kind.__name__
        recorded = self._decided.pop(key, [])
        about = {"event": kind.__name__, "time": self._bus.clock.time, "agent": frame.agent}
        about |= {name: fields.get(name) for name in ("call_id", "tool_name", "input")}
        case = self._cases.setdefault(key, Case(self._roles(frame, kind), about))
        if case.is_open and not case.is_blind and not case.is_held:
            carried = {name: getattr(case.event, name) for name in _CARRIED if hasattr(case.event, name)}
            event = self._bus.event(kind, frame, **{**fields, **carried, **edit})
            waits = any(question.subscriber in case.roles.kept for question in self.pending)
            await self._bus.judge(case, event, recorded, values, gap, waits)
        else:
            case.weigh(recorded, (), None)
        if case.is_blind and not self.differences:
            self._bus.mark(Unseen.EVERYTHING)
        while case.is_blind and self.consulted:  # The judge is still there, so a budget must hear what it spent.
            await self._bus.charge(frame, self.consulted.pop(0))
        case.is_held = bool(self.pending)
        self._questions |= {question.id: (case, question) for question in self.pending}
        return case

    def conclude(self, frame: Frame, kind: type[AgentEvent], call_id: str | None = None) -> None:
        """Compare this event, unless it is held."""
        key = frame.id, call_id, kind.__name__
        if self.pending or key not in self._cases:
            return
        case = self._cases.pop(key)
        self._compare(case)
        if case.verdict and case.verdict.verdict == "stopped":
            self.skipped.update(self._fold._frames)
        elif case.verdict and ends(case.now) and call_id is None:  # Nothing can go on without this action.
            self.skipped.add(frame.id)

    def _compare(self, case: Case) -> None:
        self.events += 1
        input_then, input_now = case.values.get("input", (None, None))
        was = outcome(case.was, input_then)
        if case.differs():
            case.verdict = outcome(case.now, input_now)
            self.differences.append(Finding(**case.about, was=was, now=case.verdict, note=case.failure or case.doubt))
        elif case.doubt:
            self.unknowns.append(Finding(**case.about, was=was, now=was, note=case.doubt))

    async def notify(self, kind: type[AgentEvent], frame: Frame, **fields: Any) -> None:
        """Publish an event that is not compared by itself. A cancel of it would end the run."""
        event = await self._bus.publish(self._bus.event(kind, frame, **fields))
        if event.cancel and not self._ending and kind is not AfterInvocationEvent:
            self._ending = event.decisions

    def finish_invocation(self) -> None:
        """Compare what still waits for answers, and whether a subscriber ended the run between its actions."""
        for case in self._cases.values():
            self._compare(case)
        root = self._fold._root
        if root and not self.skipped:
            kept = self._roles(root, AgentEvent).kept
            left = [d for decisions in self._decided.values() for d in decisions if d.event in _NOTICES]
            was = [d for d in left if ends([d]) and d.subscriber not in kept]
            if bool(was) != bool(self._ending):
                about: Any = {"event": (was or self._ending)[0].event, "time": root.started.time, "agent": root.agent}
                self.differences.append(Finding(**about, was=outcome(was), now=outcome(self._ending)))
        self._ending = ()
        for collection in (self._cases, self._decided, self.calls, self._questions, self.skipped):
            collection.clear()
