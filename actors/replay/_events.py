"""Each kind of event, rebuilt from the entry that records how it settled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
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
from .._states.calls import EFFECTS_OF_STATUS, Effect
from ..model import ModelError
from ._case import PAYLOADS, Case, Gap, ends
from ._comparison import Comparison
from ._inputs import Inputs
from ._replay_bus import ReplayBus

_MISSING = "(not recorded)"


class Events:
    def __init__(self, comparison: Comparison, bus: ReplayBus) -> None:
        self._comparison, self._bus = comparison, bus
        self.untrimmed: dict[str, History] = {}  # The history that a request's hooks then replaced.

    async def held(self, frame: Frame, entry: j.Held) -> Case | None:
        match entry.event, entry.call_id:
            case j.HeldPrompt(message), _:
                return await self.prompt(frame, message)
            case j.HeldRequest(), _:
                return await self.request(frame, None)
            case j.HeldCall(input, _, result), str(call_id):
                return await self.call(frame, call_id, input, result is not None, None)
            case j.HeldResult() as held, str(call_id):
                return await self.result(frame, frame.calls[call_id], held)
        return None

    async def prompt(self, frame: Frame, message: Message | None) -> Case:
        recorded = self._comparison.recorded(frame, None, BeforeInvocationEvent)
        attachments = tuple(b for b in message.content if isinstance(b, Image | Document)) if message else ()
        values = {"prompt": message.text if message else _MISSING, "attachments": attachments}
        gap = _rewritten(recorded, "prompt") if message else Gap("a refused prompt is not recorded", total=True)
        sender = frame.started.sender
        fields = {**values, "by": frame.started.by, "sender": sender.agent if sender else None}
        return await self._comparison.judge(frame, None, BeforeInvocationEvent, fields, recorded, values, gap)

    async def request(self, frame: Frame, entry: j.Requested | None) -> Case:
        equipment = frame.equipment or j.Equipment(entry.model if entry else "")
        if entry and entry.equipment:
            equipment = entry.equipment
        trimmed = History(frame.conversation.messages)
        history = self.untrimmed.pop(frame.id, trimmed)
        fields: dict[str, Any] = {
            "attempt": frame.attempt,
            "system": equipment.system,
            "tools": equipment.tools,
            "output_schema": equipment.output_schema,
            "model": self._bus.model(equipment.model),
        }
        fields |= {"history": history, "messages": history}
        recorded = self._comparison.recorded(frame, None, BeforeModelCallEvent)
        case = await self._comparison.judge(frame, None, BeforeModelCallEvent, fields, recorded, {}, None)
        values, event = case.values, case.event
        assert isinstance(event, BeforeModelCallEvent)
        values.setdefault("history", (trimmed, event.history))
        if entry:
            values["model"] = entry.model, event.model.id
            values["hidden"] = {*entry.hidden}, {t.name for t in equipment.tools} - {t.name for t in event.tools}
        if any(decision.subscriber in case.roles.kept for decision in case.was):
            values.clear()
        return case

    async def reply(self, frame: Frame, entry: j.Replied) -> None:
        recorded = self._comparison.recorded(frame, None, AfterModelCallEvent)
        streamed = self._comparison.recorded(frame, None, TextDeltaEvent)
        slots = {decision.slot for decision in recorded}
        fields: dict[str, Any] = {name: getattr(entry, name) for name in ("model", "usage", "stop_reason", "duration")}
        fields |= {
            "served_by": entry.served_by,
            "code": entry.code,
            "retryable": entry.retryable,
            "attempt": frame.attempt,
        }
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
        await self._comparison.judge(frame, None, AfterModelCallEvent, fields, recorded, values, gap)
        self._comparison.conclude(frame, None, AfterModelCallEvent)
        if (entry.message or streamed) and frame.id not in self._comparison.skipped:
            text = {"text": entry.message.text if entry.message else _MISSING}
            gap = Gap("the pieces in which a reply streamed are not recorded", total=entry.message is None)
            await self._comparison.judge(frame, None, TextDeltaEvent, {**text, "final": True}, streamed, text, gap)
            self._comparison.conclude(frame, None, TextDeltaEvent)
        if error:
            await self._comparison.notify(
                ErrorEvent, frame, error=error, source=entry.model, code=error.code, retryable=error.retryable
            )

    async def call(
        self, frame: Frame, call_id: str, judged: Mapping[str, Any], supplied: bool, proposed: Mapping[str, Any] | None
    ) -> Case | None:
        call, judged = frame.calls[call_id], freeze(judged)
        recorded = self._comparison.recorded(frame, call_id, BeforeToolCallEvent)
        if case := self._comparison.calls.get((frame.id, call_id)):
            if case.verdict:
                return None
            self._comparison.reopen(frame, call_id, case)
        tools = frame.equipment.tools if frame.equipment else ()
        schema = next((tool.input_schema for tool in (*tools, *frame.offered) if tool.name == call.use.name), {})
        inputs = Inputs(schema, judged)
        changed = any(decision.slot == "input" for decision in recorded)
        gap = _rewritten(recorded, "input of a direct call") if changed and frame.started.direct else None
        if proposed is None:
            proposed = inputs.filled(call.use.input) if changed and not gap else judged
        fields = {"tool_name": call.use.name, "call_id": call_id, "attempt": call.attempt, "_validate": inputs.validate}
        edit: dict[str, Any] = {}
        if case and case.edited and isinstance(case.event, BeforeToolCallEvent):
            unedited = case.event.input if case.event.unedited is None else case.event.unedited
            edit = {"input": judged, "result": None, "unedited": unedited}
        values = {"input": judged, **({"result": ToolResult.of(_MISSING)} if supplied else {})}
        fields |= {"input": freeze(proposed), "_input_schema": schema}
        case = await self._comparison.judge(frame, call_id, BeforeToolCallEvent, fields, recorded, values, gap, edit)
        event = case.event
        assert isinstance(event, BeforeToolCallEvent)
        self._comparison.calls[frame.id, call_id] = case
        case.values, case.judged = {"result": (supplied, event.result is not None)}, judged
        if not gap:
            case.values["input"] = judged, event.input
        return case

    async def call_ended(self, frame: Frame, entry: j.CallEnded) -> None:
        call, key = frame.calls[entry.call_id], (frame.id, entry.call_id)
        # Its opening is still unsettled if the run ended while it waited for an answer.
        self._comparison.conclude(frame, entry.call_id, BeforeToolCallEvent)
        if key in self._comparison.calls or entry.status != "cancelled":  # Otherwise it was never opened.
            reason = Reason(entry.code or "cancelled", entry.result.text or _MISSING)
            held = j.HeldResult(entry.status, entry.result, entry.duration, reason if entry.code else None)
            await self.result(frame, call, held)
            self._comparison.conclude(frame, entry.call_id, AfterToolCallEvent)
        if (error := _error(entry.status, entry.result)) and not self._comparison.prevented(*key):
            code = f"tool_{entry.status}"
            await self._comparison.notify(
                ErrorEvent, frame, error=error, source=call.use.name, code=code, retryable=entry.status == "timeout"
            )
        self._comparison.calls.pop(key, None)

    async def result(self, frame: Frame, call: Call, held: j.HeldResult) -> Case | None:
        call_id, status = call.use.id, held.status
        recorded = self._comparison.recorded(frame, call_id, AfterToolCallEvent)
        fields: dict[str, Any] = {"tool_name": call.use.name, "call_id": call_id, "attempt": call.attempt}
        judgement = self._comparison.calls.get((frame.id, call_id))
        opening = judgement.event if judgement and judgement.verdict else None
        fields["input"] = opening.input if isinstance(opening, BeforeToolCallEvent) else call.input
        instead = self._comparison.replaced_by(frame.id, call_id)
        if opening and not instead and status in ("cancelled", "supplied"):  # It would have run, to what end?
            instead = {"status": "unknown", "result": ToolResult.of(_MISSING), "entered": True}
        if instead:  # There is nothing to compare it with, but whoever counts must hear of it.
            if call.state != "in_review":
                await self._bus.publish(self._bus.event(AfterToolCallEvent, frame, **fields, **instead))
            return None
        fields |= {
            "status": status,
            "entered": _was_entered(call, held),
            # The journal does not say. A tool that was repeated then is taken to be safe to repeat.
            "idempotent": call.attempt > 1 or any(decision.slot == "retry" for decision in recorded),
            "duration": held.duration,
            "reason": held.reason if status == "cancelled" else None,
        }
        gap = _rewritten(recorded, "result")
        if status in ("error", "timeout", "unknown"):
            fields["error"], gap = _error(status, held.result), gap or Gap("a tool's exception is not recorded")
        if ends(recorded):
            gap = Gap("a withheld result is not recorded", total=True)
        values = {"result": held.result}
        return await self._comparison.judge(frame, call_id, AfterToolCallEvent, fields | values, recorded, values, gap)


def _was_entered(call: Call, held: j.HeldResult) -> bool:
    """The journal has the intent to run a tool, and not its first line."""
    if call.effect is not Effect.NONE or held.status in EFFECTS_OF_STATUS:
        return True
    around_failed = held.reason is not None and held.reason.code in ("hook_error", "hook_timeout")
    return call.state == "cleared" and not around_failed


def _rewritten(recorded: Sequence[Decision], what: str) -> Gap | None:
    writers = ", ".join(dict.fromkeys(d.subscriber for d in recorded if d.slot in PAYLOADS))
    return Gap(f"{writers} rewrote the {what}, and the original is not recorded") if writers else None


def _error(status: str, result: ToolResult) -> Exception | None:
    """A stand-in for a tool's exception, whose type begins the result. An error that a tool returned has none."""
    if status == "timeout":
        return TimeoutError(_MISSING)
    return Exception(_MISSING) if status == "error" and result.text.partition(": ")[0].isidentifier() else None
