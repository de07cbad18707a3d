"""A command's records as the events of an AG-UI run. Nothing here does I/O."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

Record = Mapping[str, Any]
Events = Iterator[dict[str, Any]]

_WHOLE = ("end_turn", "stop_sequence")  # The stop reasons of an answer that is complete.


class Run:
    """One AG-UI run. It shows the agent that is answering: a delegate appears as the tool call that it serves.

    `messages` are those that the client holds. The run adds its own, so that it can take a failed reply back.
    """

    def __init__(self, thread_id: str, run_id: str, messages: list[dict[str, Any]]) -> None:
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._messages = messages
        self._closed_calls = {each["toolCallId"] for each in messages if isinstance(each.get("toolCallId"), str)}
        self._reply, self._shown = str(uuid.uuid4()), ""  # The id and the text of the message that is arriving.
        self._last_text = ""
        self._reasoning: str | None = None
        self._result: Record = {}

    def start(self) -> Events:
        yield {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}

    def take(self, record: Record) -> Events:
        """The events for one message of the session's log."""
        if record.get("depth") != 0 or self._result.get("stop_reason") == "steered":  # The rest is another's prompt.
            return
        match record:
            case {"event": "BeforeModelCallEvent"}:
                failed = self._shown  # It joined no history.
                yield from self._end_reply()
                if failed:
                    yield {"type": "MESSAGES_SNAPSHOT", "messages": self._messages}
            case {"event": "ThinkingDeltaEvent", "text": text}:
                yield from self._thinking(text, final=record["final"])
            case {"event": "TextDeltaEvent", "text": text} if text:
                yield from self._text(text, record["agent"])
            case {"event": "MessageAddedEvent", "message": {"role": "user", "content": blocks}}:
                for block in blocks:  # A call that the run never reached has a result here, and no events.
                    yield from self._tool_result(block.get("call_id"), block)
            case {"event": "MessageAddedEvent"}:
                blocks = record.get("message", {}).get("content", ())
                yield from self._whole_reply([block for block in blocks if block["type"] == "tool_use"])
            case {"event": "ToolProgressEvent", "text": text} if text:
                progress = {"toolCallId": record["call_id"], "text": text}
                yield {"type": "CUSTOM", "name": "tool_progress", "value": progress}
            case {"event": "AfterToolCallEvent", "retry": False, "result": result} if not record.get("interrupts"):
                yield from self._tool_result(record["call_id"], result)
            case {"event": "AfterInvocationEvent", "result": result}:
                self._result = result
                # An answer may come with no deltas: a final tool's result.
                if result["stop_reason"] in _WHOLE and result["text"].strip() not in self._shown + self._last_text:
                    yield from self._text(result["text"], record["agent"])
                yield from self._whole_reply(())

    def finish(self, closing: Record, interrupts: Sequence[Record]) -> Events:
        """The last events, given the command's `Done` or `Refused` and the questions that are now waiting."""
        yield from self._end_reply()
        stop_reason = closing.get("stop_reason")
        if stop_reason not in (*_WHOLE, "interrupt", "cancelled", "steered"):  # A limit must not pass for an answer.
            message = closing.get("message", f"The run ended early: {stop_reason}.")
            yield {"type": "RUN_ERROR", "message": message, "code": closing.get("code", stop_reason)}
            return
        outcome: dict[str, Any] = {"type": "success" if stop_reason in _WHOLE else "cancelled"}
        if stop_reason == "interrupt" and interrupts:
            outcome = {"type": "interrupt", "interrupts": [_interrupt(question) for question in interrupts]}
        metadata = _given(stopReason=stop_reason, reason=self._result.get("reason"))
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome, "metadata": metadata}

    def _thinking(self, text: str, *, final: bool) -> Events:
        if text and not self._reasoning:
            self._reasoning = str(uuid.uuid4())
            yield {"type": "REASONING_START", "messageId": self._reasoning}
            yield {"type": "REASONING_MESSAGE_START", "messageId": self._reasoning, "role": "reasoning"}
        if text:
            yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": self._reasoning, "delta": text}
        if final and self._reasoning:
            yield {"type": "REASONING_MESSAGE_END", "messageId": self._reasoning}
            yield {"type": "REASONING_END", "messageId": self._reasoning}
            self._reasoning = None

    def _text(self, text: str, agent: str) -> Events:
        if not self._shown:
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._reply, "role": "assistant", "name": agent}
        self._shown += text
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._reply, "delta": text}

    def _end_reply(self) -> Events:
        yield from self._thinking("", final=True)
        if self._shown:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._reply}
        self._reply, self._shown = str(uuid.uuid4()), ""

    def _whole_reply(self, uses: Sequence[Record]) -> Events:
        reply, text, calls = self._reply, self._shown, []
        yield from self._end_reply()
        for use in uses:
            id, name, arguments = use["id"], use["name"], json.dumps(use["input"], ensure_ascii=False)
            self._closed_calls.discard(id)  # Some servers number each reply's calls from one.
            calls.append({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
            yield {"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name, "parentMessageId": reply}
            yield {"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": arguments}
            yield {"type": "TOOL_CALL_END", "toolCallId": id}
        if text or calls:
            self._last_text = text or self._last_text
            self._messages.append(_given(id=reply, role="assistant", content=text or None, toolCalls=calls or None))

    def _tool_result(self, call_id: str | None, result: Record) -> Events:
        if call_id and call_id not in self._closed_calls:
            self._closed_calls.add(call_id)
            text = "\n".join(block.get("text") or f"[{block['type']}]" for block in result["content"])
            id, fields = str(uuid.uuid4()), {"role": "tool", "toolCallId": call_id, "content": text}
            self._messages.append({"id": id, **fields})
            yield {"type": "TOOL_CALL_RESULT", "messageId": id, **fields}


def _interrupt(question: Record) -> dict[str, Any]:
    reason, expires_at = question.get("reason"), question["expires_at"]
    return _given(
        id=question["id"],
        reason=question["name"],
        message=reason if isinstance(reason, str) else None,
        toolCallId=question["call_id"],
        responseSchema=question["answer_schema"],
        expiresAt=expires_at and datetime.fromtimestamp(expires_at, UTC).isoformat(),
        metadata={name: question.get(name) for name in ("subscriber", "reason", "tool_name", "input", "review")},
    )


def _given(**fields: Any) -> dict[str, Any]:
    """The protocol leaves an optional field out, and takes no null for it."""
    return {name: value for name, value in fields.items() if value is not None}
