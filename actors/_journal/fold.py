"""An invocation's state is the fold of its entries: each is applied in turn. Nothing here does I/O.

A live run changes its state by applying the entries that it writes, so a new process arrives at the same place.
A call is in `Frame.calls` from the model's reply until the whole batch has ended. Then the results join the history.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hookbus import Decision, Interrupt, Message, Result, Step, Text, ToolCall, ToolResult, ToolSpec, ToolUse, Usage

from .._states.calls import OutsideEvent
from .._states.runs import RUNS, RunEvent, RunState
from . import entries as j
from .call import Call, Hold

_WITHHELD = "[This reply was withheld.]"
_RESULT_WITHHELD = "The call ran, but its result was withheld."


class Conversation(Struct, eq=False):
    messages: list[Message] = []
    call_ids: set[str] = set()
    route: tuple[str, ...] = ()  # The agents that it was handed to in turn. The last one has it.

    def replace(self, messages: tuple[Message, ...]) -> None:
        self.messages = list(messages)  # A new list, so that earlier snapshots hold.
        self.call_ids = {call.id for message in messages for call in message.calls}


class Frame:
    """One invocation, the root's or a delegate's."""

    state: RunState = "new"

    # Where each counts, its delegates count too.
    turns = 0
    usage = Usage()
    lost = False  # A call has ended as `unknown`.

    equipment: j.Equipment | None = None  # As of its latest request. A journal may have none.
    attempt = 1
    follow_ups = 0  # How often the model was sent back after it had finished.
    follow_ups_in_a_row = 0  # Those since its last tool call.
    follow_up: tuple[str, ...] = ()  # Yet to be sent.
    unsent: Message | None = None  # Its latest prompt, until a model has been given it.
    followed_up: tuple[str, ...] = ()  # All that were asked for.
    hidden: tuple[str, ...] = ()
    offered: tuple[ToolSpec, ...] = ()
    text = ""
    reply = ""  # The last part of `text`, where the provider paused its turn.
    replies = 0  # How many messages `text` is made of.
    final_call: str | None = None  # The id of the call whose result is `text`.
    drafts: tuple[str, ...] = ()  # The ids of all calls whose result was meant to be the answer.
    is_reviewed = False  # Whether a result may hold no other text than `answer`.
    answer: str | None = None  # What `BeforeResultEvent` has settled on.
    stop_reason = "end_turn"
    refused_at: int | None = None  # The length of the history that the model has refused to go on from.
    hold: Hold | None = None
    stopping: j.Stopping | None = None
    ended: j.Ended | None = None

    def __init__(self, started: j.Started, parent: Frame | None, conversation: Conversation) -> None:
        self.started = started
        self.id = started.invocation
        self.agent = started.agent  # The one that is answering.
        self.route = () if started.direct else conversation.route  # That by which `agent` came to answer.
        self.has_context = started.context
        self.parent = parent
        self._ancestors: tuple[Frame, ...] = (parent, *parent._ancestors) if parent else ()
        self.conversation = conversation
        self.subscribers = started.subscribers
        self.decisions: list[Decision] = []
        self.steps: list[Step] = []
        self.tool_calls: list[ToolCall] = []  # Of the batches that have ended.
        self.calls: dict[str, Call] = {}
        self.delegates: dict[str, list[Frame]] = {}  # By the open call that they serve.
        if started.direct:
            self.state = "calling"
            # Its input reaches the journal only after its hooks. A crash before that must not run it with none.
            self._open((ToolUse(*started.direct, {}, problem="The process ended before it was saved. Call again."),))

    def apply(self, entry: j.Entry) -> None:
        if take := _TAKERS.get(type(entry)):
            take(self, entry)

    def _step(self, event: RunEvent) -> None:
        self.state = RUNS[self.state][event]

    def step_calls(self, event: OutsideEvent) -> None:
        """Move its open calls along, and at any depth those of their delegates."""
        for call in self.calls.values():
            call.step(event)
        for delegate in chain(*self.delegates.values()):
            delegate.step_calls(event)

    def history_to_share(self) -> tuple[Message, ...]:
        """The history without the calls that are open, which a delegate must not take for its own."""
        messages = tuple(self.conversation.messages)
        if not self.calls or self.started.direct:
            return messages
        said = Message.assistant(*[block for block in messages[-1].content if type(block) is Text])
        return (*messages[:-1], said) if said.content else messages[:-1]

    def _imported(self, entry: j.Imported) -> None:
        if entry.messages is not None:
            self.conversation.replace(entry.messages)
        elif self.parent:
            self.conversation.replace(self.parent.history_to_share())

    def _prompted(self, entry: j.Prompted) -> None:
        self.conversation.messages.append(entry.message)
        self.unsent = entry.message
        if entry.follow_up and self.state == "finished":
            self.follow_ups += 1
            self.follow_ups_in_a_row += 1
        self.follow_up, self.hold = (), None
        self._step("prompt")

    def _replaced(self, entry: j.Replaced) -> None:
        self.conversation.replace(entry.messages)
        if self.refused_at is not None:  # The refusal has left the history.
            self.refused_at, self.replies = None, 0

    def _spend(self, usage: Usage, turns: int) -> None:
        for frame in (self, *self._ancestors):
            frame.usage += usage
            frame.turns += turns

    def _consulted(self, entry: j.Consulted) -> None:
        self._spend(entry.usage, 1)

    def _replied(self, entry: j.Replied) -> None:
        self._spend(entry.usage, not entry.retry)
        self.hold = self.unsent = None
        self.attempt = self.attempt + 1 if entry.retry else 1
        if entry.stop_reason == "refusal" and not entry.retry:
            self.refused_at = len(self.conversation.messages)
        if entry.message is None:
            self._step("go_on")
            return
        self._take_text(entry.message, entry.time)
        self.stop_reason, self.hidden, self.offered = entry.stop_reason, entry.hidden, entry.offered
        self.follow_up = entry.follow_up
        self.followed_up += entry.follow_up
        if entry.message.content:
            self.conversation.messages.append(entry.message)
        if uses := entry.message.calls:
            self.conversation.call_ids.update([use.id for use in uses])
            self._open(uses)
            self._step("calls")
        else:
            self._step("go_on" if entry.stop_reason == "pause_turn" else "answer")

    def _take_text(self, message: Message, time: float) -> None:
        if self.stop_reason != "pause_turn":
            self.text, self.replies = "", 0
        self.reply, self.final_call = message.text, None
        self.text += self.reply
        self.replies += bool(message.content)
        if self.reply:
            self.steps.append(Step("text", time, self.reply))

    def _open(self, uses: tuple[ToolUse, ...]) -> None:
        self.calls = {use.id: Call(use, use.input) for use in uses}
        self.follow_ups_in_a_row = 0

    def _held(self, entry: j.Held) -> None:
        if entry.call_id:
            self.calls[entry.call_id].held(entry)
            return
        self.hold = Hold.after(self.hold, entry)
        self.is_reviewed |= isinstance(entry.event, j.HeldAnswer)
        self._step("hold")

    def _answered(self, entry: j.Answered) -> None:
        if entry.call_id:
            self.calls[entry.call_id].answered(entry)
        elif self.hold:
            self.hold.answer(entry)

    def _judged(self, entry: j.CallJudged) -> None:
        self.calls[entry.call_id].judged(entry)

    def _suspended(self, entry: j.CallSuspended) -> None:
        self.calls[entry.call_id].step("suspend")

    def _call_ended(self, entry: j.CallEnded) -> None:
        call = self.calls[entry.call_id]
        self.delegates.pop(entry.call_id, None)
        if entry.retry:
            self.calls[entry.call_id] = call.next_attempt(entry)
            return
        call.end(entry)
        if entry.final:
            self.drafts += (entry.call_id,)
        self.steps.append(Step("tool_call", entry.time, "", call.ended))
        if entry.status == "unknown":
            for frame in (self, *self._ancestors):
                frame.lost = True
        if all(other.ended for other in reversed(self.calls.values())):  # The last is the likeliest to be open.
            self._end_batch()

    def _end_batch(self) -> None:
        """Of several calls that end the invocation or hand it on, the first in the model's order counts."""
        goes_on = self.stop_reason in ("tool_use", "pause_turn")
        ends = [call.last_entry for call in self.calls.values() if call.last_entry]
        for end in reversed(ends):
            if end.handoff:
                self.conversation.route = (*end.via, end.handoff)
            if end.final or self.started.direct:
                self.text = self.reply = end.result.text
                self.final_call, self.replies, self.stop_reason, goes_on = end.call_id, 0, "end_turn", False
        if not self.started.direct:
            self.conversation.messages.append(Message("user", tuple(map(_as_the_model_reads_it, ends))))
        self.tool_calls += self._ended_calls()
        self.calls = {}
        self._step("go_on" if goes_on else "answer")

    def _ended_calls(self) -> list[ToolCall]:
        """Those of the open batch, in the model's order."""
        return [call.ended for call in self.calls.values() if call.ended]

    def _decided(self, entry: j.Decided) -> None:
        for frame in (self, *self._ancestors):
            frame.decisions += entry.decisions
        for made in entry.decisions:
            if (made.slot, made.event) == ("input", "BeforeToolCallEvent") and made.call_id in self.calls:
                self.calls[made.call_id].hold = None  # A hook has changed an edit, so the editor's answer is void.

    def _paused(self, entry: j.Paused) -> None:
        self.subscribers = entry.subscribers
        self.is_reviewed |= entry.reviewed

    def _handed_off(self, entry: j.HandedOff) -> None:
        self.agent, self.route = entry.agent, self.conversation.route
        self.subscribers = entry.subscribers

    def _requested(self, entry: j.Requested) -> None:
        if entry.takes_prompt_back:
            self.conversation.messages = self.conversation.messages[:-1]

    def _concluded(self, entry: j.Concluded) -> None:
        self._step("answer")
        self.hold, self.is_reviewed, self.follow_up = None, True, entry.follow_up
        self.followed_up += entry.follow_up
        if entry.follow_up:
            return
        self.answer = entry.text
        if entry.text != self.text:
            self._rewrite_replies(entry.text)
            self.reply = entry.text

    def _rewrite_replies(self, text: str) -> None:
        """What a subscriber took out of the answer stays out of the history too."""
        messages = self.conversation.messages[:]
        places = [place for place in reversed(range(len(messages))) if messages[place].role == "assistant"]
        for place in places[: self.replies]:
            messages[place] = messages[place].with_text(text if text.strip() else _WITHHELD)
            text = ""
        if self.final_call and messages[-1].results:
            messages[-1] = Message("user", tuple(map(self._as_shown, messages[-1].results)))
        self.conversation.messages = messages

    def _as_shown(self, result: ToolResult) -> ToolResult:
        """A final tool's result, as far as `BeforeResultEvent` has let it through."""
        answer = self.answer if result.call_id == self.final_call else None
        if result.call_id not in self.drafts or answer == self.text:
            return result
        return ToolResult.of(answer or _RESULT_WITHHELD, call_id=result.call_id)

    def _resumed(self, entry: j.Resumed) -> None:
        for frame, hold in self.holds():
            if frame is self:
                hold.rename(entry.renamed)
        self.subscribers = entry.subscribers
        self.has_context |= entry.context
        if self.parent is None:
            self.step_calls("crash")  # After a pause no call is in a state that this changes.
            self.step_calls("resume")

    def _stopping(self, entry: j.Stopping) -> None:
        self._step("stop")
        self.stopping = entry

    def _ended(self, entry: j.Ended) -> None:
        self._step("end")
        self.ended, self.hold = entry, None

    def lost_below(self, call_id: str) -> bool:
        """Whether a delegate of this call made one whose outcome is unknown. A new delegate would not know of it."""
        return any(delegate.lost for delegate in self.delegates.get(call_id, ()))

    def holds(self) -> Iterator[tuple[Frame, Hold]]:
        """Every event that is held, at any depth, in the order of the calls."""
        if self.hold:
            yield self, self.hold
        for call_id, call in self.calls.items():
            for hold in call.holds():
                yield self, hold
            for delegate in self.delegates.get(call_id, ()):
                yield from delegate.holds()

    def interrupts(self) -> tuple[Interrupt, ...]:
        """A question stays pending until its asker runs again. Once answered, it is listed only if no other waits."""
        pending = [(question, hold) for _, hold in self.holds() for question in hold.pending]
        unanswered = [question for question, hold in pending if question.id not in hold.answers]
        return tuple(unanswered or [question for question, _ in pending])

    def result(self, invocation_state: dict[str, Any]) -> Result:
        result: Result = Result(
            agent=self.agent,
            text=self.text,
            stop_reason=self.ended.stop_reason if self.ended else "interrupt",
            reason=self.ended.reason if self.ended else None,
            interrupts=self.interrupts(),
            usage=self.usage,
            tool_calls=(*self.tool_calls, *self._ended_calls()),
            decisions=tuple(self.decisions),
            invocation_state=invocation_state,
            invocation_id=self.id,
            steps=tuple(self.steps),
        )
        return self._as_reviewed(result) if self.is_reviewed else result

    def _as_reviewed(self, result: Result) -> Result:
        """The result with none of the model's words but those that `BeforeResultEvent` has let through."""
        text = self.answer or ""
        calls = {call.call_id: replace(call, result=self._as_shown(call.result)) for call in result.tool_calls}
        steps = [replace(step, call=calls[step.call.call_id]) for step in self.steps if step.call]
        if text and self.steps and not self.final_call:
            steps.append(Step("text", self.steps[-1].time, text))
        return replace(result, text=text, tool_calls=tuple(calls.values()), steps=tuple(steps))


def _as_the_model_reads_it(end: j.CallEnded) -> ToolResult:
    return replace(end.result, content=(*end.result.content, Text(end.note))) if end.note else end.result


_TAKERS: Mapping[type, Any] = {
    j.Imported: Frame._imported,
    j.Prompted: Frame._prompted,
    j.Replaced: Frame._replaced,
    j.Requested: Frame._requested,
    j.Replied: Frame._replied,
    j.HandedOff: Frame._handed_off,
    j.Concluded: Frame._concluded,
    j.Consulted: Frame._consulted,
    j.Held: Frame._held,
    j.Answered: Frame._answered,
    j.CallJudged: Frame._judged,
    j.CallSuspended: Frame._suspended,
    j.CallEnded: Frame._call_ended,
    j.Decided: Frame._decided,
    j.Paused: Frame._paused,
    j.Resumed: Frame._resumed,
    j.Stopping: Frame._stopping,
    j.Ended: Frame._ended,
}
