"""A journal as the steps that a reader follows: prompts, model calls, tools, delegates and questions."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Literal

import msgspec

from hookbus import Decision, Document, Image, Message, Text, ToolResult, Usage

from .. import journal as j
from .._prices import cost
from ..stores import read_entries

_ABOUT_A_PROMPT = "BeforeInvocationEvent"
_ABOUT_A_MODEL = ("BeforeModelCallEvent", "AfterModelCallEvent", "TextDeltaEvent")


class Step(msgspec.Struct, omit_defaults=True):
    """`start` and `end` are Unix time. `duration` leaves out the time that a call spent with its subscribers."""

    id: int
    parent: int | None
    kind: Literal["invocation", "prompt", "model", "tool", "question"]
    name: str
    start: float
    end: float
    status: str
    duration: float = 0.0
    code: str | None = None
    attempt: int = 1
    call_id: str | None = None
    input: Mapping[str, Any] | None = None
    proposed: Mapping[str, Any] | None = None
    text: str | None = None
    usage: Usage | None = None
    cost: float | Literal["unknown"] | None = None
    decisions: list[Decision] = []
    subscriber: str | None = None
    reason: Any = None
    answer: Any = None
    by: str | None = None


class Bill(msgspec.Struct, frozen=True):
    """A sum that lacks one price is unknown, and never too low."""

    usage: Usage = Usage()
    cost: float | Literal["unknown"] = 0.0

    @classmethod
    def of(cls, entry: j.Replied | j.Consulted) -> Bill:
        if entry.usage == Usage() and isinstance(entry, j.Replied) and entry.code:  # Refused before it began.
            return cls()
        try:
            return cls(entry.usage, cost(entry.model, entry.usage, at=entry.time))
        except (LookupError, ModuleNotFoundError):
            return cls(entry.usage, "unknown")

    def __add__(self, other: Bill) -> Bill:
        if isinstance(self.cost, str) or isinstance(other.cost, str):
            return Bill(self.usage + other.usage, "unknown")
        return Bill(self.usage + other.usage, self.cost + other.cost)


async def read_steps(store: j.Store, session: str) -> AsyncIterator[list[Step]]:
    """The steps of each invocation in turn, in the order of their tree."""
    builder: _Builder | None = None
    async for entry in read_entries(store, session):
        if isinstance(entry, j.Started) and entry.parent is None:
            if builder:
                yield builder.finish()
            builder = _Builder(builder.count if builder else 0)
        if builder and entry.invocation:
            builder.take(entry)
    if builder:
        yield builder.finish()


class _Frame:
    """One invocation, and those of its steps that have not ended."""

    def __init__(self, step: Step, parent: _Frame | None) -> None:
        self.step, self.parent = step, parent
        self.open: dict[str | None, Step] = {}  # By call id. With none, the prompt or the model call.
        self.uses: dict[str, tuple[str, Mapping[str, Any] | None, int]] = {}  # A call's tool, input and attempt.
        self.attempt = 1


class _Builder:
    def __init__(self, first_id: int) -> None:
        self.count = first_id
        self._frames: dict[str, _Frame] = {}
        self._children: dict[int | None, list[Step]] = {}
        self._questions: dict[str, Step] = {}
        self._latest = 0.0

    def _add(self, parent: Step | None, kind: Any, name: str, time: float, status: str = "unfinished") -> Step:
        step = Step(self.count, parent.id if parent else None, kind, name, time, time, status)
        self._children.setdefault(step.parent, []).append(step)
        self.count += 1
        return step

    def _open(self, frame: _Frame, call_id: str | None, time: float, kind: str = "model") -> Step:
        if call_id not in frame.open:
            step = frame.open[call_id] = self._add(frame.step, "tool" if call_id else kind, kind, time)
            if call_id:
                step.call_id = call_id
                step.name, step.input, step.attempt = frame.uses[call_id]
        return frame.open[call_id]

    def _close(self, frame: _Frame, call_id: str | None, time: float, status: str) -> Step:
        step = frame.open.pop(call_id)
        step.end, step.status = max(time, step.start), status
        self._settle(step, time, went_on=status != "cancelled")
        return step

    def _settle(self, step: Step, time: float, *, went_on: bool) -> None:
        """An answer is only a value. What its guard then did says whether it was a yes."""
        for question in self._children.get(step.id, ()):
            if question.kind == "question" and question.status in ("waiting", "answered"):
                ended = [d for d in step.decisions if d.subscriber == question.subscriber and d.slot == "cancel"]
                if question.status == "waiting":
                    expired = any(decision.code == "interrupt_expired" for decision in ended)
                    question.end, question.status = time, "expired" if expired else "unanswered"
                elif ended or went_on:
                    question.status = "refused" if ended else "approved"

    def take(self, entry: j.Entry) -> None:
        self._latest = time = max(self._latest, entry.time)
        if isinstance(entry, j.Started):
            self._start(entry)
        frame = self._frames[entry.invocation]
        match entry:
            case j.Prompted():
                self._open(frame, None, entry.time, "prompt").name = "follow-up" if entry.follow_up else "prompt"
                self._close(frame, None, entry.time, "ok").text = _text(entry.message)
            case j.Requested():
                self._open(frame, None, entry.time).name = entry.model
                self._settle(frame.open[None], time, went_on=True)
            case j.Replied():
                self._replied(frame, entry)
            case j.Consulted():
                step = self._add(frame.step, "model", entry.model, entry.time - entry.duration, "consulted")
                step.end, step.duration, step.subscriber = entry.time, entry.duration, entry.agent
                _charge(frame, step, entry)
            case j.CallJudged():
                step = self._open(frame, entry.call_id, entry.time)
                self._judged(step, entry.input)
                self._settle(step, time, went_on=entry.verdict != "cancelled")
            case j.CallEnded():
                self._open(frame, entry.call_id, entry.time - entry.duration)
                step = self._close(frame, entry.call_id, entry.time, entry.status)
                step.text, step.duration, step.code = _text(entry.result), entry.duration, entry.code
                name, input, attempt = frame.uses[entry.call_id]
                frame.uses[entry.call_id] = name, input, attempt + 1
            case j.Held():
                self._held(frame, entry)
            case j.Answered():
                step = self._questions[entry.interrupt]
                step.end, step.status, step.answer, step.by = entry.time, "answered", entry.value, entry.by
                if entry.input is not None:
                    step.proposed, step.input = step.input, entry.input
            case j.Decided():
                for decision in entry.decisions:
                    self._subject(frame, decision, entry).decisions.append(decision)
            case j.Paused() | j.Resumed():
                frame.step.status = "paused" if isinstance(entry, j.Paused) else "unfinished"
            case j.Ended():
                for call_id in list(frame.open):
                    self._close(frame, call_id, entry.time, "cancelled")
                frame.step.status, frame.step.end = entry.stop_reason, time
                if entry.reason:
                    frame.step.code, frame.step.text = entry.reason.code, entry.reason.message

    def _start(self, entry: j.Started) -> None:
        parent = self._frames.get(entry.parent or "")
        call = self._open(parent, entry.call_id, entry.time) if parent else None
        frame = self._frames[entry.invocation] = _Frame(self._add(call, "invocation", entry.agent, entry.time), parent)
        if entry.direct:
            frame.uses[entry.direct[0]] = entry.direct[1], None, 1

    def _replied(self, frame: _Frame, entry: j.Replied) -> None:
        self._open(frame, None, entry.time - entry.duration)
        step = self._close(frame, None, entry.time, entry.stop_reason)
        step.name, step.duration, step.code, step.attempt = entry.model, entry.duration, entry.code, frame.attempt
        frame.attempt = frame.attempt + 1 if entry.retry else 1
        _charge(frame, step, entry)
        if entry.message:
            step.text = _text(entry.message) or None
            frame.uses = {use.id: (use.name, use.input, 1) for use in entry.message.calls}

    def _judged(self, step: Step, input: Mapping[str, Any]) -> None:
        if step.proposed is None and any(decision.slot == "input" for decision in step.decisions):
            step.proposed = step.input
        step.input = input

    def _held(self, frame: _Frame, entry: j.Held) -> None:
        held = entry.event
        step = self._open(frame, entry.call_id, entry.time, "prompt" if isinstance(held, j.HeldPrompt) else "model")
        if isinstance(held, j.HeldCall):
            self._judged(step, held.input)
        elif isinstance(held, j.HeldPrompt):
            step.text = _text(held.message)
        for asked in entry.interrupts:
            if asked.id not in self._questions or self._questions[asked.id].status != "waiting":
                question = self._questions[asked.id] = self._add(step, "question", asked.name, entry.time, "waiting")
                question.subscriber, question.reason, question.input = asked.subscriber, asked.reason, asked.input

    def _subject(self, frame: _Frame, decision: Decision, entry: j.Decided) -> Step:
        if entry.consulted:
            return frame.step
        if decision.call_id in frame.uses:
            return self._open(frame, decision.call_id, entry.time)
        if decision.event == _ABOUT_A_PROMPT:
            return self._open(frame, None, entry.time, "prompt")
        if decision.event in _ABOUT_A_MODEL or (decision.slot == "answer" and None in frame.open):
            return self._open(frame, None, entry.time)
        return frame.step

    def finish(self) -> list[Step]:
        steps = list(self._below(None))
        for step in steps:
            if step.status in ("unfinished", "paused", "waiting"):
                step.end = self._latest
            if step.status == "unfinished" and steps[0].status == "paused":
                step.status = "paused"
            if step.kind in ("invocation", "question"):
                step.duration = step.end - step.start
        return steps

    def _below(self, parent: int | None) -> Iterator[Step]:
        for step in self._children.get(parent, ()):
            yield step
            yield from self._below(step.id)


def _charge(frame: _Frame | None, step: Step, entry: j.Replied | j.Consulted) -> None:
    bill = Bill.of(entry)
    step.usage, step.cost = bill.usage, bill.cost
    while frame:
        total = bill + Bill(frame.step.usage or Usage(), frame.step.cost or 0)
        frame.step.usage, frame.step.cost = total.usage, total.cost
        frame = frame.parent


def _text(value: Message | ToolResult) -> str:
    parts = [
        block.text if isinstance(block, Text) else f"[{block.media_type}, {len(block.data):,} bytes]"
        for block in value.content
        if isinstance(block, Text | Image | Document)
    ]
    return ("" if isinstance(value, Message) and value.role == "assistant" else "\n").join(parts)
