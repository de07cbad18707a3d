"""One session's journal, turned back into the events that it came from.

The conversation follows the record whatever the subscribers now decide, since no model is there to go another way.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import hookbus
from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Decision,
    Document,
    ErrorEvent,
    History,
    Image,
    Interrupt,
    InvocationCancelled,
    Message,
    MessageAddedEvent,
    PausedEvent,
    Reason,
    ResumedEvent,
    SessionEndEvent,
    SessionStartEvent,
    TextDeltaEvent,
    ToolResult,
    freeze,
)

from .. import journal as j
from .._fold import Call, Frame, Session
from ..model import ModelError
from ._case import PAYLOADS, Case, Cast, Gap, ends, outcome
from ._inputs import Inputs
from ._policy import Policy
from ._report import Finding, Report
from ._stage import Stage
from ._states import State, Unseen

_MISSING = "(not recorded)"
_COMMITTED = (j.Prompted, j.Replied, j.CallEnded, j.Paused, j.Resumed, j.Ended)
_OUTSIDERS = (j.Started, j.CallSuspended, j.Paused, j.Resumed, j.Ended)
_CARRIED = ("prompt", "attachments", "messages", "system", "tools", "model", "input", "result", "retry", "retry_after")

_Key = tuple[str, str | None, str]  # An invocation, a call, and an event's name.
_Values = Mapping[str, tuple[object, object]]


class Walk:
    def __init__(self, policy: Policy, session: str, entries: Sequence[j.Entry], context: Any) -> None:
        self._policy, self._id, self._entries = policy, session, entries
        self._stage = Stage(policy, session, context)
        self._fold = Session()
        self._equipment: dict[str, j.Equipment] = {}
        self._decided: dict[_Key, list[Decision]] = {}  # On record, and waiting for the entry that they precede.
        self._cases: dict[_Key, tuple[Case, _Values]] = {}  # Not compared yet.
        self._calls: dict[tuple[str, str], Case] = {}  # The judgement of each call, until the call ends.
        self._questions: dict[str, tuple[Case, Interrupt]] = {}
        self._untrimmed: dict[str, History] = {}  # The history that a request's hooks then replaced.
        self._skipped: set[str] = set()  # Invocations that would not have come this far.
        self._notices: list[Decision] = []  # By which the run would end, at events that have no action.
        self._consulted: list[j.Consulted] = []  # During the dispatch whose entry is yet to come.
        self._events = 0
        self._differences: list[Finding] = []
        self._unknowns: list[Finding] = []

    async def run(self) -> Report:
        stage, committed = self._stage, False
        saved: list[j.StateChanged] = []  # In mid-dispatch, by an agent that a subscriber invoked.
        agent = next((entry.agent for entry in self._entries if isinstance(entry, j.Started)), "")
        async with stage.opened():
            for entry in self._entries:
                hookbus.set_now(entry.time)
                if isinstance(entry, j.StateChanged):
                    (saved.append if self._consulted else self._follow)(entry)
                    self._fold.apply(entry)
                    continue
                if committed:
                    stage.unseen = Unseen.NOTHING
                if isinstance(entry, _OUTSIDERS):
                    stage.mark(Unseen.OUTSIDERS)
                await (self._start(entry) if isinstance(entry, j.Started) else self._take(entry))
                committed = _is_committed(entry)
                if not isinstance(entry, j.Consulted | j.Decided | j.Replaced):
                    self._consulted.clear()
                    while saved:
                        self._follow(saved.pop(0))
            self._finish_invocation()
            await stage.publish(stage.outside(SessionEndEvent, agent, self._fold.messages))
        return Report(self._id, self._events, tuple(self._differences), tuple(self._unknowns))

    def _follow(self, entry: j.StateChanged) -> None:
        stage, unseen = self._stage, self._stage.unseen
        if entry.by_tool:
            closing = next((e for e in self._later() if isinstance(e, j.CallEnded | j.Held) and e.call_id), None)
            ran = closing is None or not self._prevented(closing.invocation, closing.call_id or "")
            unseen = Unseen.OUTSIDERS if ran else Unseen.NOTHING
        (stage.invocation_state if entry.invocation else stage.state).follow(entry.changes, unseen)

    def _later(self) -> Iterator[j.Entry]:
        """The entries that have not been applied."""
        return map(self._entries.__getitem__, range(self._fold.entries, len(self._entries)))

    def _prevented(self, invocation: str, call_id: str) -> bool:
        return invocation in self._skipped or self._replaced_by(invocation, call_id) is not None

    async def _start(self, entry: j.Started) -> None:
        stage = self._stage
        if entry.equipment:
            self._equipment[entry.agent] = entry.equipment
        if entry.parent and entry.call_id:
            if self._prevented(entry.parent, entry.call_id):
                self._skipped.add(entry.invocation)
        else:
            self._finish_invocation()
            stage.invocation_state = State()
            if self._fold._root is None:
                self._heed(await stage.publish(stage.outside(SessionStartEvent, entry.agent, History())))
                stage.state.restore()  # It holds what the hooks of that event wrote then.
        self._fold.apply(entry)

    async def _take(self, entry: j.Entry) -> None:
        frame = self._fold._frames[entry.invocation]
        live, length = frame.id not in self._skipped, len(frame.conversation.messages)
        if live:
            await self._before(frame, entry)
        self._fold.apply(entry)
        if frame.id not in self._skipped and len(frame.conversation.messages) > length:
            await self._notify(MessageAddedEvent, frame, message=frame.conversation.messages[-1])
        await self._after(frame, entry)

    async def _before(self, frame: Frame, entry: j.Entry) -> None:
        match entry:
            case j.Decided(consulted=False):
                await self._note(frame, entry.decisions)
            case j.Prompted(follow_up=False):
                await self._prompt(frame, entry.message)
                self._conclude(frame, None, BeforeInvocationEvent)
            case j.Consulted():
                self._consulted.append(entry)
            case j.Replaced():
                self._untrimmed[frame.id] = History(frame.conversation.messages)
            case j.Requested():
                await self._request(frame, entry)
                self._conclude(frame, None, BeforeModelCallEvent)
            case j.Replied():
                await self._reply(frame, entry)
            case j.CallJudged():
                await self._call(frame, entry.call_id, entry.input, entry.verdict == "supplied", entry.proposed)
                self._conclude(frame, entry.call_id, BeforeToolCallEvent)
                if any(call.running for call in frame.calls.values()):
                    self._stage.mark(Unseen.OUTSIDERS)
            case j.CallEnded():
                await self._call_ended(frame, entry)
            case j.Held():
                case = await self._held(frame, entry)
                if case:
                    case.held = True
                    self._questions |= {question.id: (case, question) for question in entry.interrupts}
            case j.Answered() if entry.interrupt in self._questions:
                case, question = self._questions[entry.interrupt]
                case.answer(question, entry.value, entry.input is not None)

    async def _after(self, frame: Frame, entry: j.Entry) -> None:
        if isinstance(entry, j.Ended) and not frame.started.direct and not (frame.parent and frame.id in self._skipped):
            result = frame.result(self._stage.invocation_state.live)
            error = InvocationCancelled(entry.reason, result) if entry.reason else None
            await self._notify(AfterInvocationEvent, frame, result=result, error=error)
        elif frame.parent or frame.id in self._skipped:
            return
        elif isinstance(entry, j.Paused):
            await self._notify(PausedEvent, frame, interrupts=frame.interrupts())
        elif isinstance(entry, j.Resumed):
            for case, _ in self._cases.values():
                case.held = False
            answers = itertools.takewhile(lambda entry: isinstance(entry, j.Answered | j.Decided), self._later())
            ids = {answer.interrupt for answer in answers if isinstance(answer, j.Answered)}
            answered = tuple(question for question in frame.interrupts() if question.id in ids)
            await self._notify(ResumedEvent, frame, interrupts=answered, by=entry.by)

    async def _note(self, frame: Frame, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            self._decided.setdefault((frame.id, decision.call_id, decision.event), []).append(decision)
        if ends(decision for decision in decisions if decision.event == BeforeInvocationEvent.__name__):
            await self._prompt(frame, None)  # No entry follows, since a refused prompt is not kept.
            self._conclude(frame, None, BeforeInvocationEvent)

    async def _held(self, frame: Frame, entry: j.Held) -> Case | None:
        match entry.event, entry.call_id:
            case j.HeldPrompt(message), _:
                return await self._prompt(frame, message)
            case j.HeldRequest(), _:
                return await self._request(frame, None)
            case j.HeldCall(input, _, result), str(call_id):
                return await self._call(frame, call_id, input, result is not None, None)
            case j.HeldResult() as held, str(call_id):
                return await self._result(frame, frame.calls[call_id], held)
        return None

    async def _prompt(self, frame: Frame, message: Message | None) -> Case:
        recorded = self._recorded(frame, None, BeforeInvocationEvent)
        attachments = tuple(b for b in message.content if isinstance(b, Image | Document)) if message else ()
        values = {"prompt": message.text if message else _MISSING, "attachments": attachments}
        gap = _rewritten(recorded, "prompt") if message else Gap("a refused prompt is not recorded", total=True)
        return await self._judge(frame, None, BeforeInvocationEvent, values, recorded, values, gap)

    async def _request(self, frame: Frame, entry: j.Requested | None) -> Case:
        equipment = self._equipment.get(frame.started.agent) or j.Equipment(entry.model if entry else "")
        trimmed = History(frame.conversation.messages)
        history = self._untrimmed.pop(frame.id, trimmed)
        fields = {"system": equipment.system, "tools": equipment.tools, "model": self._stage.model(equipment.model)}
        fields |= {"history": history, "messages": history, "attempt": frame.attempt}
        recorded = self._recorded(frame, None, BeforeModelCallEvent)
        first = (key := _key(frame, None, BeforeModelCallEvent)) not in self._cases
        case = await self._judge(frame, None, BeforeModelCallEvent, fields, recorded, {}, None)
        values, event = dict(self._cases[key][1]), case.event
        assert isinstance(event, BeforeModelCallEvent)
        if first:
            values["history"] = trimmed, event.history
        if entry:
            values["model"] = entry.model, event.model.id
            values["hidden"] = {*entry.hidden}, {t.name for t in equipment.tools} - {t.name for t in event.tools}
        foreign = any(decision.subscriber in case.cast.kept for decision in case.was)
        self._cases[key] = case, {} if foreign else values
        return case

    async def _reply(self, frame: Frame, entry: j.Replied) -> None:
        recorded = self._recorded(frame, None, AfterModelCallEvent)
        streamed = self._recorded(frame, None, TextDeltaEvent)
        slots = {decision.slot for decision in recorded}
        fields: dict[str, Any] = {name: getattr(entry, name) for name in ("model", "usage", "stop_reason", "duration")}
        fields |= {"code": entry.code, "retryable": entry.retryable, "attempt": frame.attempt}
        error = ModelError(_MISSING, code=entry.code, retryable=entry.retryable) if entry.code else None
        if error:
            fields |= {"error": error, "stop_reason": "error", "retry": entry.retry != ("retry" in slots)}
            gap: Gap | None = Gap("a model's exception is not recorded")
        elif entry.message is None:
            fields["message"] = None if entry.stop_reason == "cancelled" else Message.assistant(_MISSING)
            gap = Gap("a reply that was withheld or retried is not recorded", total=True)
        else:
            fields["message"] = entry.message
            gap = _rewritten([*recorded, *streamed], "reply")
        values = {"message": entry.message} if entry.message else {}
        await self._judge(frame, None, AfterModelCallEvent, fields, recorded, values, gap)
        self._conclude(frame, None, AfterModelCallEvent)
        if (entry.message or streamed) and frame.id not in self._skipped:
            text = {"text": entry.message.text if entry.message else _MISSING}
            gap = Gap("the pieces in which a reply streamed are not recorded", total=entry.message is None)
            await self._judge(frame, None, TextDeltaEvent, {**text, "final": True}, streamed, text, gap)
            self._conclude(frame, None, TextDeltaEvent)
        if error:
            await self._notify(
                ErrorEvent, frame, error=error, source=entry.model, code=error.code, retryable=error.retryable
            )

    async def _call(
        self, frame: Frame, call_id: str, judged: Mapping[str, Any], supplied: bool, proposed: Mapping[str, Any] | None
    ) -> Case | None:
        call, judged = frame.calls[call_id], freeze(judged)
        recorded = self._recorded(frame, call_id, BeforeToolCallEvent)
        key = _key(frame, call_id, BeforeToolCallEvent)
        if (case := self._calls.get((frame.id, call_id))) and key not in self._cases:
            if case.verdict:
                return None
            # Its delegate paused or its process died, so the guards judge it once more.
            case.was, case.now, case.open, case.doubt = [], [], True, case.doubt if case.blind else None
            self._cases[key] = case, {}
        tools = self._equipment[frame.started.agent].tools if frame.started.agent in self._equipment else ()
        inputs = Inputs(next((tool.input_schema for tool in tools if tool.name == call.use.name), {}), judged)
        changed = any(decision.slot == "input" for decision in recorded)
        gap = _rewritten(recorded, "input of a direct call") if changed and frame.started.direct else None
        if proposed is None:
            proposed = inputs.filled(call.use.input) if changed and not gap else judged
        fields = {"tool_name": call.use.name, "call_id": call_id, "attempt": call.attempt, "validate": inputs.validate}
        edit = {"input": judged, "result": None} if case and case.edited else {}
        values = {"input": judged, **({"result": ToolResult.of(_MISSING)} if supplied else {})}
        fields["input"] = freeze(proposed)
        case = await self._judge(frame, call_id, BeforeToolCallEvent, fields, recorded, values, gap, edit)
        event = case.event
        assert isinstance(event, BeforeToolCallEvent)
        self._calls[frame.id, call_id] = case
        known = {"result": (supplied, event.result is not None)}
        self._cases[key] = case, known if gap else {**known, "input": (judged, event.input)}
        case.about["judged"] = judged
        return case

    async def _call_ended(self, frame: Frame, entry: j.CallEnded) -> None:
        call, key = frame.calls[entry.call_id], (frame.id, entry.call_id)
        self._conclude(frame, entry.call_id, BeforeToolCallEvent)  # The run ended while it waited for an answer.
        if key in self._calls or entry.status != "cancelled":  # Otherwise it was never opened.
            reason = Reason(entry.code or "cancelled", entry.result.text or _MISSING)
            held = j.HeldResult(entry.status, entry.result, entry.duration, reason if entry.code else None)
            await self._result(frame, call, held)
            self._conclude(frame, entry.call_id, AfterToolCallEvent)
        if (error := _error(entry.status, entry.result)) and not self._prevented(*key):
            code = f"tool_{entry.status}"
            await self._notify(
                ErrorEvent, frame, error=error, source=call.use.name, code=code, retryable=entry.status == "timeout"
            )
        self._calls.pop(key, None)

    async def _result(self, frame: Frame, call: Call, held: j.HeldResult) -> Case | None:
        call_id, status = call.use.id, held.status
        recorded = self._recorded(frame, call_id, AfterToolCallEvent)
        fields: dict[str, Any] = {"tool_name": call.use.name, "call_id": call_id, "attempt": call.attempt}
        judgement = self._calls.get((frame.id, call_id))
        opening = judgement.event if judgement and judgement.verdict else None
        fields["input"] = opening.input if isinstance(opening, BeforeToolCallEvent) else call.input
        instead = self._replaced_by(frame.id, call_id)
        if opening and not instead and status in ("cancelled", "supplied"):  # It would have run, to what end?
            instead = {"status": "unknown", "result": ToolResult.of(_MISSING)}
        if instead:  # There is nothing to compare it with, but whoever counts must hear of it.
            if not (call.inquiry and isinstance(call.inquiry.event, j.HeldResult)):
                await self._stage.publish(self._stage.event(AfterToolCallEvent, frame, **fields, **instead))
            return None
        fields |= {
            "status": status,
            "duration": held.duration,
            "reason": held.reason if status == "cancelled" else None,
        }
        gap = _rewritten(recorded, "result")
        if status in ("error", "timeout", "unknown"):
            fields["error"], gap = _error(status, held.result), gap or Gap("a tool's exception is not recorded")
        if ends(recorded):
            gap = Gap("a withheld result is not recorded", total=True)
        values = {"result": held.result}
        return await self._judge(frame, call_id, AfterToolCallEvent, fields | values, recorded, values, gap)

    def _replaced_by(self, invocation: str, call_id: str) -> dict[str, Any] | None:
        """How the call would end, if the subscribers now keep its tool from running."""
        case = self._calls.get((invocation, call_id))
        if not (case and case.verdict and isinstance(event := case.event, BeforeToolCallEvent)):
            return None
        if ends(case.now):
            reason = event.cancel or Reason.of(True)
            return {"status": "cancelled", "reason": reason, "result": ToolResult.of(reason.message, is_error=True)}
        return {"status": "supplied", "result": event.result} if event.result else None

    def _recorded(self, frame: Frame, call_id: str | None, kind: type[AgentEvent]) -> list[Decision]:
        return self._decided.pop(_key(frame, call_id, kind), [])

    def _cast(self, frame: Frame) -> Cast:
        policy, root = self._policy, self._fold._root
        assert root
        own = frozenset(frame.started.subscribers) - {*root.started.subscribers, *root.subscribers}  # A delegate's.
        return Cast(policy.names, policy.hooks & {*frame.subscribers}, policy.kept | (own - policy.names))

    async def _judge(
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
            cast = self._cast(frame)
            if frame.parent and kind is BeforeInvocationEvent:  # Only the delegate's own subscribers hear it.
                cast = Cast(frozenset(), frozenset(), frozenset(frame.subscribers))
            self._cases[key] = Case(cast), {}
        case = self._cases[key][0]
        if not case.about:
            case.about = {"event": kind.__name__, "time": hookbus.now(), "agent": frame.started.agent}
            case.about |= {name: fields.get(name) for name in ("call_id", "tool_name", "input")}
        if case.open and not case.blind and not case.held:
            carried = {name: getattr(case.event, name) for name in _CARRIED if hasattr(case.event, name)}
            event = self._stage.event(kind, frame, **{**fields, **carried, **(edit or {})})
            await self._stage.judge(case, event, recorded, values, gap)
        else:
            case.weigh(recorded, (), None)
        while case.blind and self._consulted:  # The judge is still there, so a budget must hear what it spent.
            await self._stage.charge(frame, self._consulted.pop(0))
        return case

    def _conclude(self, frame: Frame, call_id: str | None, kind: type[AgentEvent]) -> None:
        if (key := _key(frame, call_id, kind)) not in self._cases:
            return
        case, values = self._cases.pop(key)
        self._compare(case, values)
        if case.verdict and case.verdict.verdict == "stopped":
            self._skipped.update(self._fold._frames)
        elif case.verdict and ends(case.now) and call_id is None:  # Nothing can go on without this action.
            self._skipped.add(frame.id)

    def _compare(self, case: Case, values: _Values) -> None:
        self._events += 1
        about = dict(case.about)
        judged = about.pop("judged", None)
        was = outcome(case.was, judged)
        now = outcome(case.now, None if judged is None else getattr(case.event, "input", None))
        if case.differs(values):
            case.verdict = now
            self._differences.append(Finding(**about, was=was, now=now, note=case.failure or case.doubt))
        elif case.doubt:
            self._unknowns.append(Finding(**about, was=was, now=was, note=case.doubt))

    async def _notify(self, kind: type[AgentEvent], frame: Frame, **fields: Any) -> None:
        self._heed(await self._stage.publish(self._stage.event(kind, frame, **fields)))

    def _heed(self, event: AgentEvent) -> None:
        if event.cancel and not self._notices and not isinstance(event, AfterInvocationEvent):
            self._notices = list(event.decisions)

    def _finish_invocation(self) -> None:
        """Compare what still waits for answers, and whether a subscriber ended the run between its actions."""
        for case, values in self._cases.values():
            self._compare(case, values)
        if (root := self._fold._root) and not self._skipped:
            cast = self._cast(root)
            left = [d for decisions in self._decided.values() for d in decisions if d.event in _NOTICES]
            was = [d for d in left if ends([d]) and d.subscriber not in cast.kept]
            if bool(was) != bool(self._notices):
                event, agent = (was or self._notices)[0].event, root.started.agent
                then, now = outcome(was, None), outcome(self._notices, None)
                self._differences.append(Finding(event=event, time=root.started.time, agent=agent, was=then, now=now))
        self._notices = []
        for kept in (self._cases, self._decided, self._calls, self._questions, self._untrimmed, self._skipped):
            kept.clear()


_NOTICES = {kind.__name__ for kind in (MessageAddedEvent, PausedEvent, ResumedEvent, ErrorEvent)}


def _key(frame: Frame, call_id: str | None, kind: type[AgentEvent]) -> _Key:
    return frame.id, call_id, kind.__name__


def _is_committed(entry: j.Entry) -> bool:
    """Whether the states were saved after this entry."""
    if isinstance(entry, j.Started):
        return entry.parent is None
    return entry.verdict == "run" if isinstance(entry, j.CallJudged) else isinstance(entry, _COMMITTED)


def _rewritten(recorded: Sequence[Decision], what: str) -> Gap | None:
    writers = ", ".join(dict.fromkeys(d.subscriber for d in recorded if d.slot in PAYLOADS))
    return Gap(f"{writers} rewrote the {what}, and the original is not recorded") if writers else None


def _error(status: str, result: ToolResult) -> Exception | None:
    """A stand-in for a tool's exception, whose type begins the result. An error that a tool returned has none."""
    if status == "timeout":
        return TimeoutError(_MISSING)
    return Exception(_MISSING) if status == "error" and result.text.partition(": ")[0].isidentifier() else None
