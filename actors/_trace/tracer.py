"""From a journal's entries to trees of steps: one for each root invocation, and one for a history brought in.

The journal's own fold knows what is open at each entry: which calls, at which attempt, and which questions. It forgets
each of them as it ends. The tracer runs that fold, and keeps what the fold forgets as steps. A step opens at the first
entry about it, and closes at the entry that ends it. What has not closed is judged only when the steps are read, since
that depends on the time and on whether the run is still alive.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from hookbus import Decision, Message, Usage, now

from .. import journal as j
from .._errors import StoreError
from .._journal.session import Session
from ..stores import list_sessions
from .steps import STAGES, Kind, TraceStep, held_text, price, text_of, total_cost

_ABOUT_A_MODEL = ("ModelCallEvent", "DeltaEvent")  # How the names of such events end.
_KINDS: Mapping[type, Kind] = {j.Prompted: "prompt", j.HeldPrompt: "prompt", j.HeldAnswer: "answer"}
_KINDS_BY_EVENT: Mapping[str, Kind] = {"BeforeInvocationEvent": "prompt", "BeforeResultEvent": "answer"}


class Tracer:
    """Follows one session of a store.

    Attributes:
        session: The fold of the entries that have been read.
        latest: The id of the first step of the latest tree. The steps before it will not change again.
        waiting: The questions that keep the run from going on, by their ids. One that has expired still does.
    """

    def __init__(self, store: j.Store, session_id: str) -> None:
        self._store, self._session_id = store, session_id
        self.session = Session()
        self.latest = 0
        self.waiting: dict[str, TraceStep] = {}
        self._steps: list[TraceStep] = []  # A step's id is its index.
        self._below: dict[int | None, list[TraceStep]] = {}
        self._invocations: dict[str, TraceStep] = {}
        # By invocation and call id. With no call id, it is the prompt, the model call or the answer.
        self._open: dict[tuple[str, str | None], TraceStep] = {}
        self._entered: dict[int, float] = {}  # When each tool that is at work began, by its step's id.
        self._questions: dict[str, TraceStep] = {}
        self._calls: dict[str, list[TraceStep]] = {}  # Those that have ended, by call id, which a delegate may reuse.
        self._tools: dict[str, Sequence[str]] = {}  # The names of each agent's tools at its last request.
        self._always: dict[tuple[str | None, str], str | None] = {}  # Who answered "always", by asker and tool.
        self._time = 0.0  # Of the latest entry.

    async def read(self) -> None:
        """Take the entries that are new since the last call."""
        while page := await self._store.read(self._session_id, self.session.entries):
            try:
                for entry in page:
                    self._take(entry)
            except (LookupError, ValueError, AssertionError) as error:
                advice = "Restore the store from a backup, or delete the session."
                raise StoreError(f"The session {self._session_id!r} is damaged. {advice}") from error

    async def has_crashed(self) -> bool:
        """Only the lease tells a slow run from a dead one."""
        if self.session.phase != "running":
            return False
        running = list_sessions(self._store, "running", prefix=self._session_id)
        return any([info.id == self._session_id and not info.leased async for info in running])

    def steps(self, start: int = 0, *, crashed: bool = False) -> list[TraceStep]:
        """The trees that begin at the id `start` or later, as they stand now. A parent comes before its children."""
        roots = [root for root in self._below.get(None, ()) if root.id >= start]
        return [self._present(step, crashed) for root in roots for step in self._tree(root)]

    def _tree(self, step: TraceStep) -> Iterator[TraceStep]:
        yield step
        for child in self._below.get(step.id, ()):
            yield from self._tree(child)

    def _present(self, step: TraceStep, crashed: bool) -> TraceStep:
        step = msgspec.structs.replace(step)
        paused = self.session.phase == "paused"
        present = max(self._time, now()) if paused else self._time
        if step.status == "waiting":
            _leave_unanswered(step, max(present, now()), "waiting")
        elif step.status == "unfinished":
            step.end = present
            step.work = step.work + ([(self._entered[step.id], present)] if step.id in self._entered else [])
            step.status = "crashed" if crashed else "paused" if paused else "unfinished"
        if step.kind in ("invocation", "question"):
            step.duration = step.end - step.start
        else:
            step.duration = sum(end - start for start, end in step.work)
        cited = {id: self._cited(step, id) for decision in step.decisions for id in decision.causes}
        step.causes = {id: call.name if call else None for id, call in cited.items()}
        step.cause_steps = {id: call.id for id, call in cited.items() if call}
        return step

    def _cited(self, step: TraceStep, call_id: str) -> TraceStep | None:
        """Of several calls with this id, the one whose tool the refusal or the question names, or else the nearest."""
        said = str([step.text, *(question.reason for question in self._below.get(step.id, ()))])
        nearness = {above.id: -index for index, above in enumerate(self._lineage(step))}

        def likelihood(call: TraceStep) -> tuple[bool, float, int]:
            return f"{call.name} ({call_id})" in said, nearness.get(call.parent or 0, -len(nearness)), call.id

        earlier = [call for call in self._calls.get(call_id, ()) if call.id != step.id and call.end <= step.end]
        return max(earlier, key=likelihood, default=None)

    def _lineage(self, step: TraceStep) -> Iterator[TraceStep]:
        while step.parent is not None:
            step = self._steps[step.parent]
            yield step

    def _take(self, entry: j.Entry) -> None:
        self._time = max(self._time, entry.time)
        if isinstance(entry, j.Copied | j.Imported):
            self._history(entry)
        elif isinstance(entry, j.Started):
            self._start(entry)
        elif entry.invocation:
            self._advance(self._invocations[entry.invocation], entry)
        self.session.apply(entry)  # After the step has read from the fold what this entry is about.
        if self.waiting:
            self._close_void_questions()

    def _advance(self, invocation: TraceStep, entry: j.Entry) -> None:
        match entry:
            case j.Prompted():
                step = self._close(entry, "ok")
                step.text = text_of(entry.message)
                if entry.follow_up:  # A hook wrote it.
                    step.name, step.by, step.sender = "follow-up", None, None
            case j.Requested():
                self._requested(entry)
            case j.Replied():
                step = self._close(entry, entry.stop_reason)
                step.name, step.served_by, step.code = entry.model, entry.served_by, entry.code
                step.text = (entry.message and text_of(entry.message)) or None
                self._charge(step, entry)
            case j.Consulted():
                step = self._add(invocation, "model", entry.model, entry.time - entry.duration, "consulted")
                step.end, step.subscriber = entry.time, entry.agent
                self._charge(step, entry)
            case j.CallJudged():
                step = self._step(entry)
                _note_input(step, entry.input)
                if entry.verdict == "run":
                    step.reached, self._entered[step.id] = "tool", entry.time
            case j.Progressed():
                self._step(entry).progress.append(entry.text)
            case j.CallSuspended():
                self._leave_tool(self._step(entry), entry.time, None)
            case j.CallEnded():
                self._call_ended(entry)
            case j.Held():
                self._held(entry)
            case j.Answered():
                self._answered(entry)
            case j.Decided():
                for decision in entry.decisions:
                    self._decided(self._subject(decision, entry), decision)
            case j.HandedOff():
                self._add(invocation, "handoff", entry.agent, entry.time, "ok")
                invocation.agent = entry.agent
            case j.Concluded() if (entry.invocation, None) in self._open:  # Otherwise nobody had a word to say on it.
                step = self._close(entry, "sent_back" if entry.follow_up else "ok" if entry.text else "withheld")
                step.text = entry.text or step.text
            case j.Stopping() | j.Ended():
                self._ending(invocation, entry)

    def _add(
        self, parent: TraceStep | None, kind: Kind, name: str, time: float, status: str = "unfinished"
    ) -> TraceStep:
        step = TraceStep(len(self._steps), parent.id if parent else None, kind, name, time, time, status)
        self._steps.append(step)
        self._below.setdefault(step.parent, []).append(step)
        if parent is None:
            self.latest = step.id
        return step

    def _step(self, entry: j.Entry) -> TraceStep:
        """The step that an entry is about."""
        kind = _KINDS.get(type(getattr(entry, "event", entry)), "model")
        began = entry.time - getattr(entry, "duration", 0)
        return self._opened(entry.invocation, getattr(entry, "call_id", None), began, kind)

    def _opened(self, invocation: str, call_id: str | None, time: float, kind: Kind = "model") -> TraceStep:
        if (invocation, call_id) in self._open:
            return self._open[invocation, call_id]
        frame = self.session._frames[invocation]
        kind = "tool" if call_id else kind
        step = self._open[invocation, call_id] = self._add(self._invocations[invocation], kind, kind, time)
        if call_id:
            call = frame.calls[call_id]
            step.call_id, step.name, step.input, step.attempt = call_id, call.use.name, call.use.input, call.attempt
        elif kind == "prompt":
            step.by, step.sender = frame.started.by, frame.started.sender
        else:
            step.agent, step.attempt = frame.agent, frame.attempt if kind == "model" else 1
        return step

    def _close(self, entry: j.Entry, status: str) -> TraceStep:
        step = self._step(entry)
        del self._open[entry.invocation, step.call_id]
        step.end, step.status = max(entry.time, step.start), status
        return step

    def _history(self, entry: j.Copied | j.Imported) -> None:
        """A copied history is one step, which its import completes."""
        if (
            not entry.invocation
            and isinstance(entry, j.Imported)
            and self._steps
            and self._steps[-1].status == "unseen"
        ):
            step = self._steps[-1]
        else:
            step = self._add(self._invocations.get(entry.invocation), "import", "history", entry.time)
        if isinstance(entry, j.Copied):
            step.status, step.source = "unseen", entry.source
        else:
            step.status, step.decisions = "ok", list(entry.decisions)
        if entry.messages is not None:
            step.messages, step.text = len(entry.messages), _transcript(entry.messages)

    def _start(self, entry: j.Started) -> None:
        call = self._opened(entry.parent, entry.call_id, entry.time) if entry.parent else None
        self._invocations[entry.invocation] = self._add(call, "invocation", entry.agent, entry.time)

    def _requested(self, entry: j.Requested) -> None:
        step, frame = self._step(entry), self.session._frames[entry.invocation]
        step.name = entry.model
        equipment = entry.equipment or frame.equipment
        tools = [tool.name for tool in equipment.tools] if equipment else frame.started.tools
        before = self._tools.get(frame.agent, frame.started.tools if frame.agent == frame.started.agent else tools)
        self._tools[frame.agent] = tools
        step.tools_added += sorted({*tools} - {*before})
        step.tools_removed += sorted({*before} - {*tools})

    def _charge(self, step: TraceStep, entry: j.Replied | j.Consulted) -> None:
        step.usage, step.cost = entry.usage, price(entry)
        step.work = [(entry.time - entry.duration, entry.time)]
        for above in self._lineage(step):
            if above.kind == "invocation":
                above.usage, above.cost = (above.usage or Usage()) + entry.usage, total_cost([above, step])

    def _leave_tool(self, step: TraceStep, time: float, duration: float | None) -> None:
        """A result that is reviewed ends long after its tool did, so only the first word of its duration counts."""
        entered = self._entered.pop(step.id, None)
        if entered is not None:
            step.work.append((entered if duration is None else time - duration, time))

    def _call_ended(self, entry: j.CallEnded) -> None:
        step = self._close(entry, entry.status)
        step.text, step.note, step.code = text_of(entry.result), entry.note, entry.code
        was_cut_short = entry.status == "cancelled" and not entry.duration
        self._leave_tool(step, entry.time, None if was_cut_short else entry.duration)
        self._calls.setdefault(entry.call_id, []).append(step)
        withheld = any(made.event == "AfterToolCallEvent" and made.slot == "cancel" for made in step.decisions)
        if step.reached and (withheld or entry.status in ("ok", "error")):
            step.reached = "result"

    def _held(self, entry: j.Held) -> None:
        held, step = entry.event, self._step(entry)
        step.text = held_text(held)
        if isinstance(held, j.HeldCall):
            _note_input(step, held.input)
        elif isinstance(held, j.HeldResult):
            step.reached = step.reached and "result"
            self._leave_tool(step, entry.time, held.duration)
        for asked in entry.interrupts:
            if asked.problem and asked.id not in self._questions:
                [each for each in self._below[step.id] if each.name == asked.name][-1].status = "rejected"
            question = self._questions.get(asked.id) or self._add(step, "question", asked.name, entry.time)
            self.waiting[asked.id] = self._questions[asked.id] = question
            question.status, question.interrupt, question.stage = "waiting", asked.id, STAGES[type(held)]
            question.subscriber, question.reason, question.input = asked.subscriber, asked.reason, asked.input
            question.answer_schema, question.expires_at = asked.answer_schema, asked.expires_at
            question.problem = asked.problem

    def _answered(self, entry: j.Answered) -> None:
        step = self._questions[entry.interrupt]
        self.waiting.pop(entry.interrupt, None)
        step.end, step.answer, step.by, step.note = entry.time, entry.value, entry.by, entry.note
        if entry.value is False:
            step.status = "refused"
        else:
            step.status = "approved" if entry.value is True or entry.value == "always" else "answered"
        if entry.value == "always":
            self._always[step.subscriber, self._steps[step.parent or 0].name] = entry.by
        if entry.input is not None:
            step.proposed, step.input = step.input, entry.input

    def _close_void_questions(self) -> None:
        """Those that the fold has dropped with no answer: an edit voided them, or their event has ended."""
        assert self.session._root
        pending = {asked.id for _, hold in self.session._root.holds() for asked in hold.pending}
        for id in self.waiting.keys() - pending:
            _leave_unanswered(self.waiting.pop(id), self._time, "unanswered")

    def _decided(self, step: TraceStep, decision: Decision) -> None:
        if (decision.slot, decision.code) == ("approved", "always"):  # It is the word of whoever gave that answer.
            decision = msgspec.structs.replace(decision, by=self._always.get((decision.subscriber, step.name)))
        step.decisions.append(decision)

    def _subject(self, decision: Decision, entry: j.Decided) -> TraceStep:
        invocation, event = entry.invocation, decision.event
        if entry.consulted:
            return self._invocations[invocation]
        if event != "ToolInputDeltaEvent" and decision.call_id in self.session._frames[invocation].calls:
            return self._opened(invocation, decision.call_id, entry.time)
        if event in _KINDS_BY_EVENT:
            return self._opened(invocation, None, entry.time, _KINDS_BY_EVENT[event])
        if event.endswith(_ABOUT_A_MODEL) or (decision.slot == "answer" and (invocation, None) in self._open):
            return self._opened(invocation, None, entry.time)
        return self._invocations[invocation]

    def _ending(self, invocation: TraceStep, entry: j.Stopping | j.Ended) -> None:
        invocation.by = entry.by or invocation.by
        if entry.reason:
            invocation.code, invocation.text = entry.reason.code, entry.reason.message
        if isinstance(entry, j.Stopping):
            return
        invocation.status, invocation.end = entry.stop_reason, self._time
        for key in [key for key in self._open if key[0] == entry.invocation]:
            step = self._open.pop(key)
            step.end, step.status = self._time, "ok" if step.kind == "answer" and step.text is None else "cancelled"
        last = self._below.get(invocation.id, [invocation])[-1]
        if invocation.code == "error" and last.kind == "model":  # Its code says more than the exception's name.
            invocation.code = last.code or "error"


def _leave_unanswered(question: TraceStep, time: float, status: str) -> None:
    question.end, question.status = time, status
    if question.expires_at is not None and question.expires_at <= time:
        question.end, question.status = max(question.expires_at, question.start), "expired"


def _note_input(step: TraceStep, input: Mapping[str, Any]) -> None:
    if step.proposed is None and any(decision.slot == "input" for decision in step.decisions):
        step.proposed = step.input
    step.input = input


def _transcript(messages: Sequence[Message]) -> str:
    lines = []
    for message in messages:
        lines += [f"result: {text_of(result)}" for result in message.results]
        if said := text_of(message):
            lines.append(f"{message.role}: {said}")
        lines += [f"call: {use.name} {msgspec.json.encode(use.input).decode()}" for use in message.calls]
    return "\n".join(lines)
