"""From a journal's entries to trees of steps: one tree for each root invocation, and one for a history brought in."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from hookbus import Decision, Document, Image, Message, Text, ToolResult, now

from .. import journal as j
from ..stores import read_entries
from .steps import Bill, Kind, Stage, Step

_ABOUT_A_PROMPT = "BeforeInvocationEvent"
_ABOUT_A_MODEL = (
    "BeforeModelCallEvent",
    "AfterModelCallEvent",
    "TextDeltaEvent",
    "ThinkingDeltaEvent",
    "ToolInputDeltaEvent",
)
_STAGES: Mapping[type, Stage] = {
    j.HeldPrompt: "prompt",
    j.HeldRequest: "request",
    j.HeldCall: "call",
    j.HeldTool: "tool",
    j.HeldResult: "result",
}
_NOT_ENDED = ("unfinished", "paused", "waiting")


async def read_steps(store: j.Store, session: str) -> AsyncIterator[list[Step]]:
    """The steps of each tree in turn, a parent before its children."""
    tracer = Tracer()
    async for entry in read_entries(store, session):
        if finished := tracer.take(entry):
            yield finished
    if latest := tracer.latest():
        yield latest


class Tracer:
    """Takes a session's entries in order. It holds only the latest tree, and can show that at any time."""

    def __init__(self) -> None:
        self._past = _Past()
        self._tree = _Tree(0, self._past)

    def take(self, entry: j.Entry) -> list[Step]:
        """If the entry begins a new tree, return the steps of the one before."""
        finished = []
        if self._begins_a_tree(entry):
            finished = self.latest()
            self._tree = _Tree(self._tree.count, self._past)
        self._tree.take(entry)
        return finished

    def latest(self) -> list[Step]:
        return self._tree.steps()

    def _begins_a_tree(self, entry: j.Entry) -> bool:
        if isinstance(entry, j.Started):
            return entry.parent is None
        if isinstance(entry, j.Imported):
            return not entry.invocation and self._tree.copied is None
        return isinstance(entry, j.Copied)


class _Past(msgspec.Struct):
    """What a tree needs to know of those before it."""

    tools: dict[str, Sequence[str]] = {}  # The names of each agent's tools at its last request.
    calls: dict[str, str] = {}  # Each call's tool, by the call's id.

    def note_calls(self, message: Message) -> None:
        self.calls |= {use.id: use.name for use in message.calls}


class _Frame:
    """One invocation, and those of its steps that have not ended."""

    def __init__(self, started: j.Started, step: Step, parent: _Frame | None) -> None:
        self.started, self.step, self.parent = started, step, parent
        self.open: dict[str | None, Step] = {}  # By call id. With none, the prompt or the model call.
        self.uses: dict[str, tuple[str, Mapping[str, Any] | None, int]] = {}  # A call's tool, input and attempt.
        self.tools: Sequence[str] = started.tools
        self.attempt = 1


class _Tree:
    def __init__(self, first_id: int, past: _Past) -> None:
        self.count = first_id
        self.copied: Step | None = None  # A history that the session's subscribers have yet to see.
        self._past = past
        self._frames: dict[str, _Frame] = {}
        self._children: dict[int | None, list[Step]] = {}
        self._questions: dict[str, Step] = {}
        self._latest = 0.0

    def take(self, entry: j.Entry) -> None:
        if isinstance(entry, j.Copied):
            self._copied(entry)
        elif isinstance(entry, j.Imported):
            self._imported(entry)
        elif entry.invocation:
            self._latest = max(self._latest, entry.time)
            if isinstance(entry, j.Started):
                self._start(entry)
            else:
                self._advance(self._frames[entry.invocation], entry)

    def steps(self) -> list[Step]:
        """Copies, in which what has not ended lasts until the latest entry, or while it waits, until now."""
        steps = [msgspec.structs.replace(step) for step in self._below(None)]
        paused = bool(steps) and steps[0].status == "paused"
        present = self._latest
        if paused:
            present = max(present, now())
        for step in steps:
            if step.status in _NOT_ENDED:
                step.end = present
            if step.status == "unfinished" and paused:
                step.status = "paused"
            if step.kind in ("invocation", "question"):
                step.duration = step.end - step.start
        return steps

    def _below(self, parent: int | None) -> Iterator[Step]:
        for step in self._children.get(parent, ()):
            yield step
            yield from self._below(step.id)

    def _advance(self, frame: _Frame, entry: j.Entry) -> None:
        match entry:
            case j.Prompted():
                self._prompted(frame, entry)
            case j.Requested():
                self._requested(frame, entry)
            case j.Replied():
                self._replied(frame, entry)
            case j.Consulted():
                step = self._add(frame.step, "model", entry.model, entry.time - entry.duration, "consulted")
                step.end, step.duration, step.subscriber = entry.time, entry.duration, entry.agent
                _charge(frame, step, entry)
            case j.CallJudged():
                step = self._open(frame, entry.call_id, entry.time)
                _note_input(step, entry.input)
                self._settle(step, went_on=entry.verdict != "cancelled")
            case j.Progressed():
                self._open(frame, entry.call_id, entry.time).progress.append(entry.text)
            case j.CallEnded():
                self._call_ended(frame, entry)
            case j.Held():
                self._held(frame, entry)
            case j.Answered():
                self._answered(entry)
            case j.Decided():
                for decision in entry.decisions:
                    step = self._subject(frame, decision, entry)
                    step.decisions.append(decision)
                    step.causes |= {id: self._past.calls.get(id) for id in decision.causes}
            case j.Paused():
                frame.step.status = "paused"
            case j.Resumed():
                frame.step.status = "unfinished"
            case j.Stopping():
                frame.step.status = "unfinished"
                _note_ending(frame.step, entry)
            case j.Ended():
                for call_id in list(frame.open):
                    self._close(frame, call_id, entry.time, "cancelled")
                frame.step.status, frame.step.end = entry.stop_reason, self._latest
                _note_ending(frame.step, entry)

    def _add(self, parent: Step | None, kind: Kind, name: str, time: float, status: str = "unfinished") -> Step:
        step = Step(self.count, parent.id if parent else None, kind, name, time, time, status)
        self._children.setdefault(step.parent, []).append(step)
        self.count += 1
        return step

    def _open(self, frame: _Frame, call_id: str | None, time: float, kind: Kind = "model") -> Step:
        if call_id in frame.open:
            return frame.open[call_id]
        step = frame.open[call_id] = self._add(frame.step, "tool" if call_id else kind, kind, time)
        if call_id:
            step.call_id = call_id
            step.name, step.input, step.attempt = frame.uses[call_id]
        elif kind == "prompt":
            step.by, step.sender = frame.started.by, frame.started.sender
        return step

    def _close(self, frame: _Frame, call_id: str | None, time: float, status: str) -> Step:
        step = frame.open.pop(call_id)
        step.end, step.status = max(time, step.start), status
        self._settle(step, went_on=status != "cancelled")
        for question in self._questions_about(step):
            self._give_up(question)  # A tool's own outlasts the judging of its call.
        return step

    def _give_up(self, question: Step, status: str = "unanswered") -> None:
        if question.status == "waiting":
            question.end, question.status = self._latest, status

    def _questions_about(self, step: Step) -> list[Step]:
        return [child for child in self._children.get(step.id, ()) if child.kind == "question"]

    def _settle(self, step: Step, *, went_on: bool) -> None:
        """An answer is only a value. What its guard then did says whether it was a yes."""
        for question in self._questions_about(step):
            codes = [d.code for d in step.decisions if d.subscriber == question.subscriber and d.slot == "cancel"]
            if "interrupt_expired" in codes:
                self._give_up(question, "expired")
            if question.stage == "tool":  # A tool goes on whatever it is told.
                continue
            self._give_up(question)
            if question.status == "answered" and codes:
                question.status = "refused"
            elif question.status == "answered" and went_on:
                question.status = "approved"

    def _copied(self, entry: j.Copied) -> None:
        self.copied = self._add(None, "import", "history", entry.time, "unseen")
        self.copied.source = entry.source
        self._note_history(self.copied, entry.messages)

    def _imported(self, entry: j.Imported) -> None:
        if entry.invocation:
            step = self._add(self._frames[entry.invocation].step, "import", "history", entry.time)
        else:
            step = self.copied or self._add(None, "import", "history", entry.time)
            self.copied = None
        step.status = "ok"
        step.decisions += entry.decisions
        self._note_history(step, entry.messages)

    def _note_history(self, step: Step, messages: Sequence[Message] | None) -> None:
        if messages is not None:
            step.messages, step.text = len(messages), _transcript(messages)
            for message in messages:
                self._past.note_calls(message)

    def _start(self, entry: j.Started) -> None:
        parent = self._frames.get(entry.parent or "")
        call = self._open(parent, entry.call_id, entry.time) if parent else None
        step = self._add(call, "invocation", entry.agent, entry.time)
        frame = self._frames[entry.invocation] = _Frame(entry, step, parent)
        if entry.direct:
            frame.uses[entry.direct[0]] = entry.direct[1], None, 1

    def _prompted(self, frame: _Frame, entry: j.Prompted) -> None:
        self._open(frame, None, entry.time, "prompt")
        step = self._close(frame, None, entry.time, "ok")
        step.name, step.text = "prompt", _text(entry.message)
        if entry.follow_up:  # A hook wrote it.
            step.name, step.by, step.sender = "follow-up", None, None

    def _requested(self, frame: _Frame, entry: j.Requested) -> None:
        step = self._open(frame, None, entry.time)
        step.name = entry.model
        self._settle(step, went_on=True)
        if entry.equipment:
            frame.tools = [tool.name for tool in entry.equipment.tools]
        before = self._past.tools.get(frame.started.agent, frame.started.tools)
        self._past.tools[frame.started.agent] = frame.tools
        if before is not frame.tools:
            step.tools_added += [name for name in frame.tools if name not in before]
            step.tools_removed += [name for name in before if name not in frame.tools]

    def _replied(self, frame: _Frame, entry: j.Replied) -> None:
        self._open(frame, None, entry.time - entry.duration)
        step = self._close(frame, None, entry.time, entry.stop_reason)
        step.name, step.served_by = entry.model, entry.served_by
        step.duration, step.code, step.attempt = entry.duration, entry.code, frame.attempt
        frame.attempt = frame.attempt + 1 if entry.retry else 1
        _charge(frame, step, entry)
        if entry.message:
            step.text = _text(entry.message) or None
            frame.uses = {use.id: (use.name, use.input, 1) for use in entry.message.calls}
            self._past.note_calls(entry.message)

    def _call_ended(self, frame: _Frame, entry: j.CallEnded) -> None:
        self._open(frame, entry.call_id, entry.time - entry.duration)
        step = self._close(frame, entry.call_id, entry.time, entry.status)
        step.text, step.note = _text(entry.result), entry.note
        step.duration, step.code = entry.duration, entry.code
        name, input, attempt = frame.uses[entry.call_id]
        frame.uses[entry.call_id] = name, input, attempt + 1

    def _held(self, frame: _Frame, entry: j.Held) -> None:
        held = entry.event
        step = self._open(frame, entry.call_id, entry.time, "prompt" if isinstance(held, j.HeldPrompt) else "model")
        if isinstance(held, j.HeldCall):
            _note_input(step, held.input)
        elif isinstance(held, j.HeldPrompt):
            step.text = _text(held.message)
        elif isinstance(held, j.HeldResult):
            step.text = _text(held.result)
        still_asked = {asked.id for asked in entry.interrupts}
        for question in self._questions_about(step):
            if question.interrupt not in still_asked:  # An edit has voided it.
                self._give_up(question)
        for asked in entry.interrupts:
            if asked.id in self._questions and self._questions[asked.id].status == "waiting":
                continue
            question = self._questions[asked.id] = self._add(step, "question", asked.name, entry.time, "waiting")
            question.interrupt, question.stage = asked.id, _STAGES[type(held)]
            question.subscriber, question.reason, question.input = asked.subscriber, asked.reason, asked.input
            question.answer_schema, question.expires_at = asked.answer_schema, asked.expires_at

    def _answered(self, entry: j.Answered) -> None:
        step = self._questions[entry.interrupt]
        step.end, step.status = entry.time, "answered"
        step.answer, step.by, step.note = entry.value, entry.by, entry.note
        if entry.input is not None:
            step.proposed, step.input = step.input, entry.input

    def _subject(self, frame: _Frame, decision: Decision, entry: j.Decided) -> Step:
        if entry.consulted:
            return frame.step
        if decision.event != "ToolInputDeltaEvent" and decision.call_id in frame.uses:
            return self._open(frame, decision.call_id, entry.time)
        if decision.event == _ABOUT_A_PROMPT:
            return self._open(frame, None, entry.time, "prompt")
        if decision.event in _ABOUT_A_MODEL or (decision.slot == "answer" and None in frame.open):
            return self._open(frame, None, entry.time)
        return frame.step


def _note_input(step: Step, input: Mapping[str, Any]) -> None:
    if step.proposed is None and any(decision.slot == "input" for decision in step.decisions):
        step.proposed = step.input
    step.input = input


def _note_ending(step: Step, entry: j.Stopping | j.Ended) -> None:
    step.by = entry.by or step.by
    if entry.reason:
        step.code, step.text = entry.reason.code, entry.reason.message


def _transcript(messages: Sequence[Message]) -> str:
    lines = []
    for message in messages:
        lines += [f"result: {_text(result)}" for result in message.results]
        if said := _text(message):
            lines.append(f"{message.role}: {said}")
        lines += [f"call: {use.name} {msgspec.json.encode(use.input).decode()}" for use in message.calls]
    return "\n".join(lines)


def _charge(frame: _Frame | None, step: Step, entry: j.Replied | j.Consulted) -> None:
    bill = Bill.of(entry)
    step.usage, step.cost = bill.usage, bill.cost
    while frame:
        total = bill + Bill.total([frame.step])
        frame.step.usage, frame.step.cost = total.usage, total.cost
        frame = frame.parent


def _text(value: Message | ToolResult) -> str:
    parts = []
    for block in value.content:
        if isinstance(block, Text):
            parts.append(block.text)
        elif isinstance(block, Image | Document):
            parts.append(f"[{block.media_type}, {len(block.data):,} bytes]")
    if isinstance(value, Message) and value.role == "assistant":  # Citations split a reply in mid-sentence.
        return "".join(parts)
    return "\n".join(parts)
