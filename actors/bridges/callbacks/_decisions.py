"""What callbacks and Claude Code's commands share: named points of a run, and what a verdict does at each.

Their authors return a verdict, where our subscribers write to the event. A `Rule` turns one such author into
subscribers. At most points that is one hook. Before a call it is also a guard, since a later hook or a reviewer may
change the input: the hook notes a digest of each input that was judged, and the guard has any other judged again.
"""

from __future__ import annotations

import hashlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    Message,
    PausedEvent,
    Reason,
    SessionEndEvent,
    SessionStartEvent,
    Text,
    ToolResult,
    guard,
    hook,
)

from ..._follow_ups import follow_up_counted_in_a_row

STOPS = ("Stop", "SubagentStop")


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """`block`, `ask` and `stop` are reasons. `failure` is raised unless the rest refuses the action anyway."""

    block: str | None = None
    ask: str | None = None
    stop: str | None = None
    input: Mapping[str, Any] | None = None
    result: Any = None
    prompt: str | None = None
    context: str | None = None
    failure: Exception | None = None


class Rule(ABC):
    """Someone who gives verdicts at one point, as the subscribers that carry them out.

    What must outlast an event is kept in the run's states, so one rule serves many agents and survives a restart.
    It is kept by name, which two rules may share, so context adds up.
    """

    fails_open = False  # Whether its failure is only reported.
    restarts_follow_ups = False  # Whether `max_follow_ups` counts its blocks only since the last tool call.

    def __init__(self, name: str, point: str, timeout: float | None, tools: str | None = None) -> None:
        self.name, self.point = name, point
        self._options: dict[str, Any] = {"timeout": timeout, **({"tools": [tools]} if tools else {})}

    @abstractmethod
    async def decide(self, event: Any) -> Verdict | None:
        """Return None if the event is none of this rule's business."""

    def basis(self, event: BeforeToolCallEvent) -> object:
        """JSON for what a verdict on a call rests on, besides its input. While both stay the same, it stands.

        By default that is this dispatch, so that like any guard the rule judges again after a pause.
        """
        return id(self), event.seq, event.time

    def is_single(self, basis: Any) -> bool:
        """Whether a verdict on this basis has one author, who need not be shown its own rewrite."""
        return False

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        on, options = POINTS[self.point].event, self._options
        if self.point == "PermissionRequest":  # The last guard, so that every other has asked.
            yield guard(self._hear, on=on, name=self.name, priority=-sys.maxsize, **options)
            return
        streaming = on is AfterModelCallEvent  # No verdict changes a reply, so none need hold its text back.
        on_error: Any = "ignore" if self.fails_open else "cancel"
        yield hook(self._hear, on=on, name=self.name, streaming=streaming, on_error=on_error, **options)
        if self.point == "PreToolUse":
            yield guard(self._confirm, name=f"{self.name}.guard", **options)
            yield hook(self._annotate_result, name=f"{self.name}.context", priority=-1)
        elif self.point in STOPS:  # A final tool ends a run, a delegate's too, with no last reply.
            options = {**options, "streaming": True, "on_error": on_error, "_inherited": True}
            yield hook(self._hear, on=BeforeResultEvent, name=f"{self.name}.final", **options)
        elif self.point == "SessionStart":
            yield hook(self._forget_context, name=f"{self.name}.reset", priority=1)
            yield hook(self._annotate_system, name=f"{self.name}.context")

    def is_continuing(self, event: AgentEvent) -> bool:
        """Whether this reply was made because this rule would not let the last one stand."""
        return self._key(event) in event.invocation_state

    def question(self, event: BeforeToolCallEvent) -> str | None:
        """What this rule asks the user about the call."""
        question: str | None = event.invocation_state.get(self._key(event), {}).get("ask")
        return question

    async def _hear(self, event: AgentEvent) -> None:
        point = POINTS[self.point]
        if point.occurs(event) and (verdict := await self.decide(event)):
            point.apply(self, event, verdict)
            if verdict.failure and not event.cancel:
                raise verdict.failure

    def _key(self, event: AgentEvent) -> str:
        return f"{self.name}:{event.invocation_id}:{getattr(event, 'call_id', '')}"

    def _before_tool(self, event: BeforeToolCallEvent, verdict: Verdict) -> None:
        self._note(event, verdict)
        if not refuse(event, verdict) and verdict.input is not None:
            basis = self.basis(event)
            event.input = verdict.input
            if self.is_single(basis) and self.basis(event) == basis:
                self._note(event, Verdict())

    def _note(self, event: BeforeToolCallEvent, verdict: Verdict) -> None:
        # A question outlives a rewrite: "ask, with this input" must not become consent once the input is that one.
        notes = event.invocation_state.setdefault(self._key(event), {"judged": [], "ask": None, "context": None})
        notes["judged"].append(self._digest(event))
        notes["ask"] = verdict.ask or notes["ask"]
        if verdict.context and verdict.context not in (notes["context"] or ""):  # A second judging may repeat it.
            notes["context"] = paragraphs(notes["context"], verdict.context)

    def _digest(self, event: BeforeToolCallEvent) -> str:
        return hashlib.sha256(msgspec.json.encode([self.basis(event), event.input], order="sorted")).hexdigest()

    async def _confirm(self, event: BeforeToolCallEvent) -> None:
        """Judge the final input, unless that was done, and put the question if there is one."""
        judged = event.invocation_state.get(self._key(event), {}).get("judged", ())
        verdict = None if event.cancel or self._digest(event) in judged else await self.decide(event)
        if verdict and not refuse(event, verdict):
            if verdict.failure:
                raise verdict.failure
            self._note(event, verdict)
        question = self.question(event)
        if question and not event.cancel:
            put_question(event, question)

    def _annotate_result(self, event: AfterToolCallEvent) -> None:
        append_text(event, event.invocation_state.pop(self._key(event), {}).get("context"))

    def _after_tool(self, event: AfterToolCallEvent, verdict: Verdict) -> None:
        if not refuse(event, verdict):
            if verdict.result is not None:
                event.result = verdict.result
            append_text(event, verdict.context)

    def _prompt(self, event: BeforeInvocationEvent, verdict: Verdict) -> None:
        prompt = event.prompt if verdict.prompt is None else verdict.prompt
        if not refuse(event, verdict) and (verdict.context or verdict.prompt is not None):
            event.prompt = paragraphs(prompt, verdict.context) or ""

    def _finish(self, event: AfterModelCallEvent | BeforeResultEvent, verdict: Verdict) -> None:
        # The run is about to end, so `stop` has only to let it.
        if not verdict.stop and (work := paragraphs(verdict.block, verdict.context)):
            if self.restarts_follow_ups:
                follow_up_counted_in_a_row(event, work)
            else:
                event.follow_up = work
            event.invocation_state[self._key(event)] = True
        else:
            event.invocation_state.pop(self._key(event), None)

    def _delegate_start(self, event: BeforeModelCallEvent, verdict: Verdict) -> None:
        if not refuse(event, verdict) and verdict.context:
            event.replace_history([Message.user(*event.messages[0].content, verdict.context), *event.messages[1:]])

    def _forget_context(self, event: SessionStartEvent) -> None:
        event.state.pop(self.name, None)

    def _session_start(self, event: SessionStartEvent, verdict: Verdict) -> None:
        if not refuse(event, verdict) and verdict.context:
            event.state[self.name] = paragraphs(event.state.get(self.name), verdict.context)

    def _annotate_system(self, event: BeforeModelCallEvent) -> None:
        if not event.depth and (context := event.state.get(self.name, "")) not in (event.system or ""):
            event.system = paragraphs(event.system, context)


def paragraphs(*texts: str | None) -> str | None:
    return "\n\n".join(text for text in texts if text and not text.isspace()) or None


def put_question(event: BeforeToolCallEvent, question: str) -> None:
    if not event.interrupt("permission", reason=question, answer_type=bool):
        event.cancel = Reason("denied", "The user refused this call.")


def refuse(event: AgentEvent, verdict: Verdict) -> bool:
    """Carry out a stop or a block, and return whether there was one."""
    if verdict.stop:
        event.stop(verdict.stop)
    elif verdict.block:
        event.cancel = Reason("blocked", verdict.block)
    return bool(verdict.stop or verdict.block)


def append_text(event: AfterToolCallEvent, text: str | None) -> None:
    if text:
        event.result = ToolResult((*event.result.content, Text(text)), event.result.is_error)


def _succeeded(event: AfterToolCallEvent) -> bool:
    return event.status in ("ok", "supplied") and not event.result.is_error


def _failed(event: AfterToolCallEvent) -> bool:
    return event.status not in ("cancelled", "invalid") and not _succeeded(event)


def _is_last_reply(event: AfterModelCallEvent | BeforeResultEvent) -> bool:
    if isinstance(event, BeforeResultEvent):  # Whether a final tool's result stands for one.
        # An empty reply also leaves results at the end of the history, but no result is empty.
        return bool(event.stop_reason == "end_turn" and event.text and event.history[-1].results)
    if event.message is None or event.retry or event.cancel or event.stop_reason == "pause_turn":
        return False
    return not (event.message.calls and event.stop_reason in ("tool_use", "error"))


def _is_first_request(event: BeforeModelCallEvent) -> bool:
    return len(event.history) == 1 and event.attempt == 1


class Point(msgspec.Struct, frozen=True):
    """`takes` names the fields of a verdict that mean something here."""

    event: type[AgentEvent]
    apply: Callable[[Rule, Any, Verdict], object] = lambda rule, event, verdict: None
    takes: tuple[str, ...] = ()
    occurs: Callable[[Any], object] = lambda event: True


# A subagent is a delegate that serves a tool call. One that a subscriber consults is not.
POINTS: Mapping[str, Point] = {
    "SessionStart": Point(SessionStartEvent, Rule._session_start, ("block", "context")),
    "UserPromptSubmit": Point(BeforeInvocationEvent, Rule._prompt, ("block", "prompt", "context")),
    "PreToolUse": Point(BeforeToolCallEvent, Rule._before_tool, ("block", "ask", "input", "context")),
    "PermissionRequest": Point(
        BeforeToolCallEvent,
        lambda rule, event, verdict: refuse(event, verdict),
        ("block",),
        lambda event: event.interrupts,
    ),
    "PostToolUse": Point(AfterToolCallEvent, Rule._after_tool, ("block", "result", "context"), _succeeded),
    "PostToolUseFailure": Point(AfterToolCallEvent, Rule._after_tool, ("block", "result", "context"), _failed),
    "Notification": Point(PausedEvent),
    "SubagentStart": Point(
        BeforeModelCallEvent,
        Rule._delegate_start,
        ("block", "context"),
        lambda event: event.parent_call_id and _is_first_request(event),
    ),
    "SubagentStop": Point(
        AfterModelCallEvent, Rule._finish, ("block",), lambda event: event.parent_call_id and _is_last_reply(event)
    ),
    "Stop": Point(
        AfterModelCallEvent, Rule._finish, ("block",), lambda event: not event.depth and _is_last_reply(event)
    ),
    "SessionEnd": Point(SessionEndEvent),
}
