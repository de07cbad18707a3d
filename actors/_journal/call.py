"""An event that waits for answers, and one attempt at a tool call, as their entries have left them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from hookbus import Answer, Interrupt, Reason, ToolCall, ToolUse
from hookbus.lowlevel import freeze

from .._states.calls import CALLS, EFFECTS, EFFECTS_OF_STATUS, CallEvent, CallState, Effect
from . import entries as j


class Hold(msgspec.Struct):
    """One event that a question keeps from settling: all that was asked about it, and all that was answered."""

    event: j.HeldPrompt | j.HeldRequest | j.HeldCall | j.HeldTool | j.HeldResult | j.HeldAnswer
    pending: tuple[Interrupt, ...] = ()  # What its askers left open when they last ran.
    asked: dict[str, Interrupt] = {}
    answers: dict[str, Answer] = {}  # In the order in which they came.

    @classmethod
    def after(cls, hold: Hold | None, entry: j.Held) -> Hold:
        if hold is None or type(hold.event) is not type(entry.event):
            hold = cls(entry.event)
        hold.event, hold.pending = entry.event, entry.interrupts
        for question in entry.interrupts:
            hold.asked.setdefault(question.id, question)
        return hold

    def answer(self, entry: j.Answered) -> None:
        self.answers.pop(entry.interrupt, None)
        self.answers[entry.interrupt] = Answer(entry.value, entry.input, entry.note)

    def rename(self, names: Mapping[str, str]) -> None:
        for id, question in self.asked.items():
            if question.subscriber in names:
                self.asked[id] = msgspec.structs.replace(question, subscriber=names[question.subscriber])
        self.pending = tuple(self.asked[question.id] for question in self.pending)


class Call(msgspec.Struct):
    use: ToolUse
    input: Mapping[str, Any]
    attempt: int = 1
    state: CallState = "queued"
    effect: Effect = Effect.NONE
    reason: Reason | None = None  # Why it was refused, or the run ended.
    validated: bool = False  # Whether `input` has been through the tool's validators, which must not run twice.
    observed: bool = False  # Whether observers have seen its opening.
    hold: Hold | None = None  # The questions of its guards.
    tool_hold: Hold | None = None  # Those of its tool.
    unedited: Mapping[str, Any] | None = None  # The input before the first answer that edited it.
    notes: tuple[str, ...] = ()  # Reviewers' words that have yet to join its result.
    ended: ToolCall | None = None
    last_entry: j.CallEnded | None = None

    def step(self, event: CallEvent) -> None:
        self.state = CALLS[self.state][event]
        self.effect = max(self.effect, EFFECTS.get(self.state, Effect.NONE))

    def holds(self) -> Iterator[Hold]:
        return filter(None, (self.hold, self.tool_hold))

    def held(self, entry: j.Held) -> None:
        if isinstance(entry.event, j.HeldTool):
            self.tool_hold = Hold.after(self.tool_hold, entry)
            return
        self.hold = Hold.after(self.hold, entry)
        if isinstance(entry.event, j.HeldCall):
            self.step("ask")
            self.input, self.validated = freeze(entry.event.input), True
            return
        if self.state != "in_review":
            self.tool_hold, self.notes = None, ()  # The notes are in the result that is held.
        self.step("review")

    def answered(self, entry: j.Answered) -> None:
        hold = {id: hold for hold in self.holds() for id in hold.asked}[entry.interrupt]
        hold.answer(entry)
        if entry.note:
            self.notes += (entry.note,)
        if isinstance(hold.event, j.HeldCall) and entry.input is not None:
            if self.unedited is None:
                self.unedited = self.input
            self.input, self.validated = freeze(entry.input), False
            hold.event = j.HeldCall(self.input, hold.event.schema)  # A supplied result was for the old input.

    def judged(self, entry: j.CallJudged) -> None:
        self.input, self.validated = entry.input, True
        for hold in self.holds():
            hold.pending = ()
        if entry.verdict == "run":
            self.step("clear")
            self.observed = True
        elif entry.reason:
            self.step("refuse")
            self.reason = entry.reason
        elif entry.verdict == "cancelled":  # The run is ending, and will give its own reason.
            self.step("drop")

    def end(self, entry: j.CallEnded) -> None:
        self.step("close")
        self.hold = self.tool_hold = None
        self.ended = ToolCall(entry.call_id, self.use.name, self.input, entry.status, entry.result, entry.duration)
        self.last_entry = entry

    def next_attempt(self, entry: j.CallEnded) -> Call:
        self.step("close")
        call = Call(self.use, self.use.input, self.attempt + 1, notes=self.notes)
        call.effect = max(self.effect, EFFECTS_OF_STATUS.get(entry.status, Effect.NONE))
        if call.effect is Effect.PARTIAL:  # It was entered again after that, and ran to an end.
            call.effect = Effect.RAN
        if self.use.problem:  # A direct call's input is on record only as it was judged.
            call.input, call.validated = self.input, self.validated
        return call
