"""Each kind of event, rebuilt from the entry that records how it settled, or that it was held."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    Decision,
    Document,
    ErrorEvent,
    History,
    Image,
    Message,
    Reason,
    TextDeltaEvent,
    ToolResult,
)
from hookbus.lowlevel import freeze

from .. import journal as j
from .._journal.call import Call
from .._journal.fold import Frame
from .._json_schema import Schema
from .._states.calls import EFFECTS_OF_STATUS, Effect
from ..model import ModelError
from ._bus import Nowhere
from ._case import PAYLOADS, Case, Gap, ends
from ._comparison import Comparison

_MISSING = "(not recorded)"
_NO_RESULT = ToolResult.of(_MISSING)


class Events(Comparison):
    """The comparison, with a method for each kind of event."""

    untrimmed: History | None = None  # The history that the hooks of the next request replaced.

    async def prompt(self, frame: Frame, message: Message | None) -> None:
        attachments = tuple(b for b in message.content if isinstance(b, Image | Document)) if message else ()
        values = {"prompt": message.text if message else _MISSING, "attachments": attachments}
        gap = _rewritten(self.recorded(frame, BeforeInvocationEvent), "prompt")
        if message is None:
            gap = Gap("a refused prompt is not recorded", total=True)
        fields = values | {"by": frame.started.by, "sender": frame.started.sender and frame.started.sender.agent}
        await self.judge(frame, BeforeInvocationEvent, fields, values, gap)
        self.conclude(frame, BeforeInvocationEvent)

    async def request(self, frame: Frame, entry: j.Requested | None) -> None:
        equipment = (entry and entry.equipment) or frame.equipment or j.Equipment(entry.model if entry else "")
        trimmed = History(frame.conversation.messages)
        history, self.untrimmed = self.untrimmed or trimmed, None
        fields = {
            "attempt": frame.attempt,
            "system": equipment.system,
            "tools": equipment.tools,
            "output_schema": equipment.output_schema,
            "model": Nowhere(self._bus, equipment.model),
            "history": history,
            "messages": history,
        }
        case = await self.judge(frame, BeforeModelCallEvent, fields, {})
        event: Any = case.event
        case.values.setdefault("history", (trimmed, event.history))
        if entry:
            hidden = {tool.name for tool in equipment.tools} - {tool.name for tool in event.tools}
            case.values |= {"model": (entry.model, event.model.id), "hidden": (set(entry.hidden), hidden)}
        if any(decision.subscriber in case.roles.kept for decision in case.was):
            case.values.clear()
        self.conclude(frame, BeforeModelCallEvent)

    async def reply(self, frame: Frame, entry: j.Replied) -> None:
        recorded, streamed = self.recorded(frame, AfterModelCallEvent), self.recorded(frame, TextDeltaEvent)
        copied = ("model", "usage", "stop_reason", "duration", "served_by", "code", "retryable", "message")
        fields = {name: getattr(entry, name) for name in copied} | {"attempt": frame.attempt}
        gap = _rewritten([*recorded, *streamed], "reply")
        error = ModelError(_MISSING, code=entry.code, retryable=entry.retryable) if entry.code else None
        if error:
            retry = entry.retry != any(decision.slot == "retry" for decision in recorded)
            fields |= {"error": error, "stop_reason": "error", "message": None, "retry": retry}
            gap = Gap("a model's exception is not recorded")
        elif entry.message is None:
            fields["message"] = None if entry.stop_reason == "cancelled" else Message.assistant(_MISSING)
            gap = Gap("a reply that was withheld or retried is not recorded", total=True)
        await self.judge(frame, AfterModelCallEvent, fields, {"message": entry.message} if entry.message else {}, gap)
        self.conclude(frame, AfterModelCallEvent)
        if (entry.message or streamed) and frame.id not in self.skipped:
            text = {"text": entry.message.text if entry.message else _MISSING}
            gap = Gap("the pieces in which a reply streamed are not recorded", total=entry.message is None)
            await self.judge(frame, TextDeltaEvent, {**text, "final": True}, text, gap)
            self.conclude(frame, TextDeltaEvent)
        if error:
            await self.notify(
                ErrorEvent, frame, error=error, source=entry.model, code=error.code, retryable=error.retryable
            )

    async def final_answer(self, frame: Frame, text: str, stop_reason: str) -> None:
        """The draft is on record, so an answer that became `text` is compared by its value."""
        gap = None
        if frame.equipment and frame.equipment.output_schema:
            gap = Gap("the type of an answer's output is not recorded", total=True)
        fields = {"text": frame.text, "stop_reason": stop_reason}
        case = await self.judge(frame, BeforeResultEvent, fields, {"text": text} if text else {}, gap)
        event: Any = case.event
        if text and not event.interrupts:  # One that was withheld, or sent the model back, has none.
            case.values["text"] = text, event.text
        self.conclude(frame, BeforeResultEvent)

    async def call(
        self, frame: Frame, call_id: str, judged: Mapping[str, Any], supplied: bool, proposed: Mapping[str, Any] | None
    ) -> None:
        """`judged` is the input as the hooks left it, and `proposed` as they got it, if the journal has that."""
        call, judged, case = frame.calls[call_id], freeze(judged), self.calls.get((frame.id, call_id))
        if case and case.verdict:
            return
        if case:
            self.reopen(frame, call_id, case)
        tools = (*(frame.equipment.tools if frame.equipment else ()), *frame.offered)
        schema = next((tool.input_schema for tool in tools if tool.name == call.use.name), {})
        rewrites = [d for d in self.recorded(frame, BeforeToolCallEvent, call_id) if d.slot == "input"]
        gap = _rewritten(rewrites, "input of a direct call") if frame.started.direct else None
        if proposed is None:
            proposed = _filled(schema, judged, call.use.input) if rewrites and not gap else judged
        fields = {
            **_identity(call),
            "input": freeze(proposed),
            "_validate": functools.partial(_validate, schema, judged),
            "_input_schema": schema,
        }
        values = {"input": judged, "result": _NO_RESULT} if supplied else {"input": judged}
        case = await self.judge(frame, BeforeToolCallEvent, fields, values, gap, _edit(case, schema, judged, rewrites))
        event: Any = case.event
        self.calls[frame.id, call_id] = case
        case.values = {
            "result": (supplied, event.result is not None),
            "input": (judged, judged if gap else event.input),
        }
        self.conclude(frame, BeforeToolCallEvent, call_id)

    async def call_ended(self, frame: Frame, entry: j.CallEnded) -> None:
        call, key = frame.calls[entry.call_id], (frame.id, entry.call_id)
        # Its opening is still unsettled if the run ended while it waited for an answer.
        self.conclude(frame, BeforeToolCallEvent, entry.call_id)
        if key in self.calls or entry.status != "cancelled":  # Otherwise it was never opened.
            reason = Reason(entry.code, entry.result.text or _MISSING) if entry.code else None
            held = j.HeldResult(entry.status, entry.result, entry.duration, reason)
            await self.result(frame, call, held, final=entry.final)
        error = _error(entry.status, entry.result)
        if error and not self.is_prevented(*key):
            code, retryable = f"tool_{entry.status}", entry.status == "timeout"
            await self.notify(ErrorEvent, frame, error=error, source=call.use.name, code=code, retryable=retryable)
        self.calls.pop(key, None)

    async def result(self, frame: Frame, call: Call, held: j.HeldResult, *, final: bool = False) -> None:
        opening = self.calls.get((frame.id, call.use.id))
        fields = {**_identity(call), "input": call.input}
        if opening and opening.verdict:
            fields["input"] = opening.verdict.input
            if instead := _closing_now(opening, held.status):
                # There is nothing to compare it with, but whoever counts must hear of it.
                if call.state != "in_review":
                    await self._bus.publish(self._bus.event(AfterToolCallEvent, frame, **fields, **instead))
                return
        recorded = self.recorded(frame, AfterToolCallEvent, call.use.id)
        fields |= {
            "status": held.status,
            "result": held.result,
            "error": _error(held.status, held.result),
            "entered": _was_entered(call, held),
            # The journal does not say. A tool that was repeated then is taken to be safe to repeat.
            "idempotent": call.attempt > 1 or any(decision.slot == "retry" for decision in recorded),
            "_is_answer": final,
            "duration": held.duration,
            "reason": held.reason if held.status == "cancelled" else None,
        }
        gap = _rewritten(recorded, "result")
        if ends(recorded):
            gap = Gap("a withheld result is not recorded", total=True)
        elif held.status in ("error", "timeout", "unknown"):
            gap = gap or Gap("a tool's exception is not recorded")
        await self.judge(frame, AfterToolCallEvent, fields, {"result": held.result}, gap)
        self.conclude(frame, AfterToolCallEvent, call.use.id)


def _rewritten(recorded: Sequence[Decision], what: str) -> Gap | None:
    writers = ", ".join(dict.fromkeys(d.subscriber for d in recorded if d.slot in PAYLOADS))
    return Gap(f"{writers} rewrote the {what}, and the original is not recorded") if writers else None


def _identity(call: Call) -> dict[str, Any]:
    return {"tool_name": call.use.name, "call_id": call.use.id, "attempt": call.attempt}


# A tool's check of its input, as far as the recorded schema tells it.


def _filled(schema: Mapping[str, Any], judged: Mapping[str, Any], input: Mapping[str, Any]) -> Any:
    """The input on record supplies the defaults that a function has and its schema does not show."""
    filled = Schema(schema).filled(input)
    if schema.get("additionalProperties") is False:
        filled = {**{key: judged[key] for key in judged if key not in schema.get("required", ())}, **filled}
    return freeze(filled)


def _validate(schema: Mapping[str, Any], judged: Mapping[str, Any], input: Mapping[str, Any]) -> Mapping[str, Any]:
    filled = _filled(schema, judged, input)
    return judged if judged in (input, filled) else Schema(schema).validate(filled)


def _edit(
    case: Case | None, schema: Mapping[str, Any], judged: Mapping[str, Any], rewrites: Sequence[Decision]
) -> dict[str, Any]:
    """The fields of a call that an answer has edited. Unless hooks rewrote the edit, the record has it validated."""
    if case is None or case.edit is None or not isinstance(case.event, BeforeToolCallEvent):
        return {}
    unedited = case.event.input if case.event.unedited is None else case.event.unedited
    return {"input": _filled(schema, judged, case.edit) if rewrites else judged, "result": None, "unedited": unedited}


# How a call ended.


def _closing_now(opening: Case, status: str) -> dict[str, Any] | None:
    """How a call would end that is now judged otherwise, unless it would run as it did."""
    event: Any = opening.event
    if ends(opening.now):
        reason = event.cancel or Reason.of(True)
        return {"status": "cancelled", "reason": reason, "result": ToolResult.of(reason.message, is_error=True)}
    if event.result:
        return {"status": "supplied", "result": event.result}
    return {"status": "unknown", "result": _NO_RESULT, "entered": True} if status in ("cancelled", "supplied") else None


def _was_entered(call: Call, held: j.HeldResult) -> bool:
    """The journal has the intent to run a tool, and not its first line."""
    around_failed = held.reason is not None and held.reason.code in ("hook_error", "hook_timeout")
    was_cleared = call.state == "cleared" and not around_failed
    return call.effect is not Effect.NONE or held.status in EFFECTS_OF_STATUS or was_cleared


def _error(status: str, result: ToolResult) -> Exception | None:
    """A stand-in for a tool's exception, whose type begins the result. An error that a tool returned has none."""
    if status == "timeout":
        return TimeoutError(_MISSING)
    return Exception(_MISSING) if status == "error" and result.text.partition(": ")[0].isidentifier() else None
