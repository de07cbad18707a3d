"""The events of an invocation that are being compared, and the findings about those that have been."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import hookbus
from hookbus import (
    AfterInvocationEvent,
    AgentEvent,
    Answer,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    Decision,
    ErrorEvent,
    Interrupt,
    MessageAddedEvent,
    PausedEvent,
    Reason,
    ResumedEvent,
    ToolResult,
)

from .. import journal as j
from .._journal.fold import Frame
from .._journal.session import Session
from ._case import Case, Gap, Roles, ends, outcome
from ._policy import Policy
from ._replay_bus import ReplayBus
from ._report import Finding, Report
from ._states import Unseen

_NOTICES = {kind.__name__ for kind in (MessageAddedEvent, PausedEvent, ResumedEvent, ErrorEvent)}
# The slots that keep their values when a held event is judged again.
_CARRIED = (
    *("prompt", "attachments", "messages", "system", "tools", "model"),
    *("input", "unedited", "result", "retry", "retry_after"),
)

_Key = tuple[str, str | None, str]  # An invocation, a call, and an event's name.


class Comparison:
    def __init__(self, policy: Policy, bus: ReplayBus, fold: Session) -> None:
        self._policy, self._bus, self._fold = policy, bus, fold
        self.calls: dict[tuple[str, str], Case] = {}  # The judgement of each call, until the call ends.
        self.skipped: set[str] = set()  # Invocations that would not have come this far.
        self.consulted: list[j.Consulted] = []  # During the dispatch whose entry is yet to come.
        self.pending: Sequence[Interrupt] = ()  # The questions that the dispatch in hand left open.
        self._decided: dict[_Key, list[Decision]] = {}  # On record, and waiting for the entry that they precede.
        self._cases: dict[_Key, Case] = {}  # Not compared yet.
        self._questions: dict[str, tuple[Case, Interrupt]] = {}
        self._notices: list[Decision] = []  # By which the run would end, at events that have no action.
        self._events = 0
        self._differences: list[Finding] = []
        self._unknowns: list[Finding] = []

    def report(self, session: str) -> Report:
        return Report(session, self._events, tuple(self._differences), tuple(self._unknowns))

    def note(self, frame: Frame, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            if decision.slot in ("shadow", "approved"):  # They change nothing.
                continue
            self._decided.setdefault((frame.id, decision.call_id, decision.event), []).append(decision)

    def hold(self, case: Case, questions: Sequence[Interrupt]) -> None:
        case.held = True
        self._questions |= {question.id: (case, question) for question in questions}

    def resume(self, frame: Frame) -> None:
        for (invocation, *_), case in self._cases.items():
            case.held = case.held and invocation != frame.id

    def answer(self, entry: j.Answered) -> None:
        if entry.interrupt in self._questions:
            case, question = self._questions[entry.interrupt]
            case.answer(question, Answer(entry.value, entry.input, entry.note))

    def reopen(self, frame: Frame, call_id: str, case: Case) -> None:
        """If the call has been judged already, its delegate paused or its process died. The guards judge it again."""
        if (key := _key(frame, call_id, BeforeToolCallEvent)) not in self._cases:
            case.was, case.now, case.open, case.doubt = [], [], True, case.doubt if case.blind else None
            self._cases[key] = case

    def prevented(self, invocation: str, call_id: str) -> bool:
        return invocation in self.skipped or self.replaced_by(invocation, call_id) is not None

    def replaced_by(self, invocation: str, call_id: str) -> dict[str, Any] | None:
        """How the call would end, if the subscribers now keep its tool from running."""
        case = self.calls.get((invocation, call_id))
        if not (case and case.verdict and isinstance(event := case.event, BeforeToolCallEvent)):
            return None
        if ends(case.now):
            reason = event.cancel or Reason.of(True)
            return {"status": "cancelled", "reason": reason, "result": ToolResult.of(reason.message, is_error=True)}
        return {"status": "supplied", "result": event.result} if event.result else None

    def recorded(self, frame: Frame, call_id: str | None, kind: type[AgentEvent]) -> list[Decision]:
        return self._decided.pop(_key(frame, call_id, kind), [])

    def _roles(self, frame: Frame) -> Roles:
        policy, root = self._policy, self._fold._root
        assert root
        own = frozenset(frame.started.subscribers) - {*root.started.subscribers, *root.subscribers}  # A delegate's.
        return Roles(policy.names, policy.hooks & {*frame.subscribers}, policy.kept | (own - policy.names))

    async def judge(
        self,
        frame: Frame,
        call_id: str | None,
        kind: type[AgentEvent],
        fields: Mapping[str, Any],
        recorded: Sequence[Decision],
        values: Mapping[str, Any],
        gap: Gap | None,
        edit: Mapping[str, Any] | None = None,
    ) -> Case:
        """One dispatch on record. The replay makes it too, unless its own event has settled by now."""
        if (key := _key(frame, call_id, kind)) not in self._cases:
            roles = self._roles(frame)
            if frame.parent and kind is BeforeInvocationEvent:  # Only the delegate's own subscribers hear it.
                roles = Roles(frozenset(), frozenset(), frozenset(frame.subscribers))
            self._cases[key] = Case(roles)
        case = self._cases[key]
        if not case.about:
            case.about = {"event": kind.__name__, "time": hookbus.now(), "agent": frame.started.agent}
            case.about |= {name: fields.get(name) for name in ("call_id", "tool_name", "input")}
        if case.open and not case.blind and not case.held:
            carried = {name: getattr(case.event, name) for name in _CARRIED if hasattr(case.event, name)}
            event = self._bus.event(kind, frame, **{**fields, **carried, **(edit or {})})
            waits = any(question.subscriber in case.roles.kept for question in self.pending)
            await self._bus.judge(case, event, recorded, values, gap, waits)
        else:
            case.weigh(recorded, (), None)
        if case.blind and not self._differences:
            self._bus.mark(Unseen.EVERYTHING)
        while case.blind and self.consulted:  # The judge is still there, so a budget must hear what it spent.
            await self._bus.charge(frame, self.consulted.pop(0))
        return case

    def conclude(self, frame: Frame, call_id: str | None, kind: type[AgentEvent]) -> None:
        if (key := _key(frame, call_id, kind)) not in self._cases:
            return
        self._compare(case := self._cases.pop(key))
        if case.verdict and case.verdict.verdict == "stopped":
            self.skipped.update(self._fold._frames)
        elif case.verdict and ends(case.now) and call_id is None:  # Nothing can go on without this action.
            self.skipped.add(frame.id)

    def _compare(self, case: Case) -> None:
        self._events += 1
        about, judged = case.about, case.judged
        was = outcome(case.was, judged)
        now = outcome(case.now, None if judged is None else getattr(case.event, "input", None))
        if case.differs():
            case.verdict = now
            self._differences.append(Finding(**about, was=was, now=now, note=case.failure or case.doubt))
        elif case.doubt:
            self._unknowns.append(Finding(**about, was=was, now=was, note=case.doubt))

    async def notify(self, kind: type[AgentEvent], frame: Frame, **fields: Any) -> None:
        self.note_cancel(await self._bus.publish(self._bus.event(kind, frame, **fields)))

    def note_cancel(self, event: AgentEvent) -> None:
        if event.cancel and not self._notices and not isinstance(event, AfterInvocationEvent):
            self._notices = list(event.decisions)

    def finish_invocation(self) -> None:
        """Compare what still waits for answers, and whether a subscriber ended the run between its actions."""
        for case in self._cases.values():
            self._compare(case)
        if (root := self._fold._root) and not self.skipped:
            roles = self._roles(root)
            left = [d for decisions in self._decided.values() for d in decisions if d.event in _NOTICES]
            was = [d for d in left if ends([d]) and d.subscriber not in roles.kept]
            if bool(was) != bool(self._notices):
                event, agent = (was or self._notices)[0].event, root.started.agent
                then, now = outcome(was, None), outcome(self._notices, None)
                self._differences.append(Finding(event=event, time=root.started.time, agent=agent, was=then, now=now))
        self._notices = []
        for kept in (self._cases, self._decided, self.calls, self._questions, self.skipped):
            kept.clear()


def _key(frame: Frame, call_id: str | None, kind: type[AgentEvent]) -> _Key:
    return frame.id, call_id, kind.__name__
