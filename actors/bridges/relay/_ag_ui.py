"""The AG-UI protocol: its request as a command, and that command's records as its events. Nothing here does I/O."""

from __future__ import annotations

import base64
import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from hookbus import Document, Image, Interrupt

from ..._extras import needs
from ..._json_schema import Schema
from ._commands import Answers, Command, PromptWithFiles, Refusal

with needs("serve"):
    import pydantic
    from ag_ui import core as ui

Record = Mapping[str, Any]
Events = Iterator[ui.BaseEvent]


def read(body: bytes) -> ui.RunAgentInput:
    try:
        return ui.RunAgentInput.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise Refusal(400, "malformed", f"This is no RunAgentInput. At {place}: {first['msg']}.") from None


def command_of(request: ui.RunAgentInput) -> Command:
    if request.resume:
        return _answers(request.resume)
    return _prompt(request)


def _prompt(request: ui.RunAgentInput) -> PromptWithFiles:
    """The last user message. The stored session is the history, so a client cannot make one up."""
    message = next((each for each in reversed(request.messages) if isinstance(each, ui.UserMessage)), None)
    if message is None:
        raise Refusal(400, "malformed", "A run needs a user message, or resume entries.")
    if isinstance(message.content, str):
        prompt = PromptWithFiles(message.content)
    else:
        texts = [part.text for part in message.content if isinstance(part, ui.TextPart)]
        files = [_file(part) for part in message.content if not isinstance(part, ui.TextPart)]
        prompt = PromptWithFiles("\n\n".join(texts), files=tuple(files))
    if not prompt.text.strip() and not prompt.files:
        raise Refusal(400, "malformed", "The prompt is empty.")
    return prompt


def _file(part: Any) -> Image | Document:
    if not isinstance(part, ui.ImagePart | ui.DocumentPart) or not isinstance(part.source, ui.DataSource):
        raise Refusal(400, "malformed", "A message takes text, and images and documents whose source is inline data.")
    kind = Image if isinstance(part, ui.ImagePart) else Document
    try:
        return kind(base64.b64decode(part.source.value, validate=True), part.source.mime_type)
    except (ValueError, TypeError):
        raise Refusal(400, "malformed", f"The {part.type}'s data is empty, or is not base64.") from None


def _answers(entries: Sequence[ui.ResumeEntry]) -> Answers:
    """A cancelled entry is the answer `false`."""
    command = Answers()
    for entry in entries:
        id, metadata = entry.interrupt_id, entry.metadata or {}
        if id in command.answers:
            raise Refusal(400, "malformed", f"Two resume entries answer {id!r}.")
        command.answers[id] = entry.payload if entry.status == "resolved" else False
        if not isinstance(metadata.get("note", ""), str) or not isinstance(metadata.get("input", {}), dict):
            raise Refusal(400, "malformed", "In a resume entry's metadata, note is a text and input an object.")
        if "note" in metadata:
            command.notes[id] = metadata["note"]
        if "input" in metadata:
            command.inputs[id] = metadata["input"]
    return command


def abandons(entries: Sequence[ui.ResumeEntry], waiting: Sequence[Interrupt]) -> bool:
    """Whether a question was cancelled that has no way to hear a no, so that its invocation has to end."""
    cancelled = {entry.interrupt_id for entry in entries if entry.status == "cancelled"}
    return any(question.id in cancelled and not _takes_false(question) for question in waiting)


def _takes_false(question: Interrupt) -> bool:
    return Schema(question.answer_schema or {}).problem(False) is None


class Run:
    """One AG-UI run. It shows the root agent: a delegate appears as the tool call that it serves."""

    def __init__(self, request: ui.RunAgentInput) -> None:
        self._thread, self._id = request.thread_id, request.run_id
        self._messages = list(request.messages)  # What the client holds, but for the reply that is arriving.
        self._closed_calls = {each.tool_call_id for each in request.messages if isinstance(each, ui.ToolMessage)}
        self._reply: str | None = None  # The id of the message that is arriving.
        self._text_open = False
        self._shown = ""
        self._reasoning: str | None = None
        self._interrupts: Sequence[Record] = ()
        self._result: Record | None = None

    def start(self) -> bytes:
        return _encode(ui.RunStartedEvent(thread_id=self._thread, run_id=self._id, protocol_version="1.0"))

    def take(self, message: bytes) -> list[bytes]:
        """The events for a message of the session's log."""
        return [_encode(event) for event in self._events(json.loads(message))]

    def finish(self, closing: Record) -> list[bytes]:
        """The last events, given the command's `Done` or `Refused`."""
        return [_encode(event) for event in (*self._end_streams(), self._outcome(closing))]

    def _events(self, record: Record) -> Events:
        if record.get("depth") != 0 or self._result is not None:  # Later records are of a prompt that steered.
            return
        match record["event"]:
            case "BeforeModelCallEvent":
                yield from self._drop_failed_attempt()
            case "ThinkingDeltaEvent":
                yield from self._thinking(record["text"], final=record["final"])
            case "TextDeltaEvent":
                yield from self._text(record["text"])
            case "MessageAddedEvent":
                yield from self._message(record["message"])
            case "ToolProgressEvent" if record["text"]:
                progress = {"toolCallId": record["call_id"], "text": record["text"]}
                yield ui.CustomEvent(name="tool_progress", value=progress)
            case "AfterToolCallEvent" if not record["retry"] and not record.get("interrupts"):
                yield from self._tool_result(record["call_id"], record["result"])
            case "PausedEvent":
                self._interrupts = record.get("interrupts", ())
            case "AfterInvocationEvent":
                self._result = record["result"]

    def _outcome(self, closing: Record) -> ui.BaseEvent:
        if closing["event"] == "Refused":
            return ui.RunErrorEvent(message=closing["message"], code=closing["code"])
        stop_reason, result = closing["stop_reason"], self._result or {}
        outcome: Any = ui.RunFinishedSuccessOutcome()
        if stop_reason == "interrupt" and self._interrupts:
            outcome = ui.RunFinishedInterruptOutcome(interrupts=[_interrupt(each) for each in self._interrupts])
        elif stop_reason in ("cancelled", "steered"):
            outcome = ui.RunFinishedCancelledOutcome()
        elif stop_reason not in ("end_turn", "stop_sequence"):  # A client would take a limit for a whole answer.
            return ui.RunErrorEvent(message=f"The run ended early: {stop_reason}.", code=stop_reason)
        metadata = {"stopReason": stop_reason}
        if result.get("reason"):
            metadata["reason"] = result["reason"]
        return ui.RunFinishedEvent(thread_id=self._thread, run_id=self._id, outcome=outcome, metadata=metadata)

    def _drop_failed_attempt(self) -> Events:
        """Text that joined no history is taken back by telling the client which messages there are."""
        yield from self._end_streams()
        if self._shown:
            yield ui.MessagesSnapshotEvent(messages=self._messages)
        self._reply, self._shown = None, ""

    def _thinking(self, text: str, *, final: bool) -> Events:
        if text and self._reasoning is None:
            self._reasoning = _new_id()
            yield ui.ReasoningStartEvent(message_id=self._reasoning)
            yield ui.ReasoningMessageStartEvent(message_id=self._reasoning)
        if text and self._reasoning:
            yield ui.ReasoningMessageContentEvent(message_id=self._reasoning, delta=text)
        if final:
            yield from self._end_reasoning()

    def _text(self, text: str) -> Events:
        if not text:
            return
        self._reply = self._reply or _new_id()
        if not self._text_open:
            self._text_open = True
            yield ui.TextMessageStartEvent(message_id=self._reply, role="assistant")
        self._shown += text
        yield ui.TextMessageContentEvent(message_id=self._reply, delta=text)

    def _message(self, message: Record) -> Events:
        if message["role"] == "user":  # A call that the run never reached has a result here, and no events.
            for block in message["content"]:
                if block["type"] == "tool_result":
                    yield from self._tool_result(block["call_id"], block)
            return
        yield from self._end_streams()
        reply, calls = self._reply or _new_id(), []
        for use in [block for block in message["content"] if block["type"] == "tool_use"]:
            arguments = json.dumps(use["input"], ensure_ascii=False)
            calls.append(ui.ToolCall(id=use["id"], function=ui.FunctionCall(name=use["name"], arguments=arguments)))
            yield ui.ToolCallStartEvent(tool_call_id=use["id"], tool_call_name=use["name"], parent_message_id=reply)
            yield ui.ToolCallArgsEvent(tool_call_id=use["id"], delta=arguments)
            yield ui.ToolCallEndEvent(tool_call_id=use["id"])
        if self._shown or calls:
            self._messages.append(ui.AssistantMessage(id=reply, content=self._shown or None, tool_calls=calls or None))
        self._reply, self._shown = None, ""

    def _tool_result(self, call_id: str, result: Record) -> Events:
        if call_id in self._closed_calls:
            return
        self._closed_calls.add(call_id)
        text = "\n".join(block.get("text") or f"[{block['type']}]" for block in result["content"])
        message = ui.ToolMessage(id=f"{call_id}-result", tool_call_id=call_id, content=text)
        self._messages.append(message)
        yield ui.ToolCallResultEvent(message_id=message.id, tool_call_id=call_id, content=text, role="tool")

    def _end_reasoning(self) -> Events:
        if self._reasoning:
            yield ui.ReasoningMessageEndEvent(message_id=self._reasoning)
            yield ui.ReasoningEndEvent(message_id=self._reasoning)
            self._reasoning = None

    def _end_streams(self) -> Events:
        yield from self._end_reasoning()
        if self._reply and self._text_open:
            yield ui.TextMessageEndEvent(message_id=self._reply)
            self._text_open = False


def _interrupt(question: Record) -> ui.Interrupt:
    interrupt = ui.Interrupt(
        id=question["id"],
        reason=question["name"],
        tool_call_id=question["call_id"],
        response_schema=question["answer_schema"],
        metadata={name: question[name] for name in ("subscriber", "reason", "tool_name", "input")},
    )
    if isinstance(question["reason"], str):
        interrupt.message = question["reason"]
    if question["expires_at"] is not None:
        interrupt.expires_at = datetime.fromtimestamp(question["expires_at"], UTC).isoformat()
    return interrupt


def _encode(event: ui.BaseEvent) -> bytes:
    return event.model_dump_json(by_alias=True).encode()


def _new_id() -> str:
    return str(uuid.uuid4())
