"""One attempt at a model call, from `BeforeModelCallEvent` to the reply in the journal."""

from __future__ import annotations

import random
import secrets
from typing import Any

import msgspec
import trio

from hookbus import (
    AfterModelCallEvent,
    BeforeModelCallEvent,
    Decision,
    History,
    Message,
    Reason,
    TextDeltaEvent,
    ToolUse,
    freeze,
    now,
)

from . import journal as j
from ._run import Halt, Run
from .model import Failure, Model, ModelRequest

_LONGEST_WAIT = 60.0


async def call_model(run: Run) -> None:
    request = await _judge(run)
    await run.check()
    frame, model = run.frame, request.model
    stream = _Stream(run)
    began = trio.current_time()
    try:
        if model is not run.setup.model:
            await run.bus.spawn(model)
        reply = await run.bus.ask(model, ModelRequest(request.messages, request.system, request.tools, stream.receive))
        await stream.finish(reply.message)
        outcome = {
            "message": _with_unique_ids(run, reply.message),
            "stop_reason": freeze(reply.stop_reason),
            "usage": reply.usage,
        }
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(error, Halt) and error is not run.tree.ending:
            outcome = _failed(model, error, frame.attempt)
        else:
            await _close(run, request, stream, began, {"stop_reason": "cancelled"})
            raise
    event = await _close(run, request, stream, began, outcome)
    if event.error is not None:
        await run.report(event.error, event.model, event.code or "model_error", retryable=event.retryable)
    if event.cancel or stream.cancel:
        raise Halt(event.cancel or stream.cancel)  # type: ignore[arg-type]
    if frame.attempt > 1:
        await run.check()
        await trio.sleep(event.retry_after)
    elif event.error is not None and (event.message is None or event.retry):
        raise event.error
    elif event.retry:
        raise run.halt("max_retries", run.setup.max_retries)


async def _judge(run: Run) -> BeforeModelCallEvent:
    frame, setup = run.frame, run.setup
    inquiry, specs = frame.inquiry, setup.toolbox.specs
    held = inquiry.event if inquiry and isinstance(inquiry.event, j.HeldRequest) else None
    if held and held.model == setup.model.id:
        messages = History(held.messages or frame.conversation.messages)
        event = _request(run, messages, held.system, specs if held.tools is None else held.tools, setup.model)
        await run.publish(event, inquiry)
    else:
        event = _request(run, History(frame.conversation.messages), setup.system, specs, setup.model)
        history = event.history
        await run.publish(event)
        if event.history is not history and not event.cancel:
            run.record(j.Replaced(frame.id, event.time, tuple(event.history)))
        if inquiry and event.interrupts:
            # A model that a hook chose cannot be saved, so the hooks had to choose again. The answers still stand.
            await run.publish(event, inquiry)
    if not event.interrupts:
        run.record(j.Requested(frame.id, event.time, event.model.id, _hidden(run, event)))
    if event.cancel:
        raise Halt(event.cancel)
    if event.interrupts:
        rewritten = None if event.messages == frame.conversation.messages else tuple(event.messages)
        model_id = event.model.id if event.model is setup.model else ""
        raise run.hold(
            event, j.HeldRequest(model_id, event.system, rewritten, None if event.tools == specs else event.tools)
        )
    return event


def _request(run: Run, messages: History, system: str | None, tools: Any, model: Model) -> BeforeModelCallEvent:
    attempt = run.frame.attempt
    return run.event(BeforeModelCallEvent, messages=messages, system=system, tools=tools, model=model, attempt=attempt)


def _hidden(run: Run, request: BeforeModelCallEvent) -> tuple[str, ...]:
    toolbox = run.setup.toolbox
    if request.tools is toolbox.specs:
        return ()
    return tuple(sorted(set(toolbox.names) - {tool.name for tool in request.tools}))


def _failed(model: Model, error: Exception, attempt: int) -> dict[str, Any]:
    failure = model.diagnose(error) if isinstance(model, Model) else Failure()
    backoff = 0.5 * 2 ** min(attempt - 1, 10) * random.uniform(0.75, 1)
    return {
        "error": error,
        "stop_reason": "error",
        "code": failure.code,
        "retryable": failure.retryable,
        "usage": failure.usage,
        "retry": failure.retryable and attempt <= model.max_retries,
        "retry_after": min(backoff if failure.retry_after is None else failure.retry_after, _LONGEST_WAIT),
    }


async def _close(
    run: Run, request: BeforeModelCallEvent, stream: _Stream, began: float, outcome: dict[str, Any]
) -> AfterModelCallEvent:
    frame = run.frame
    if "message" in outcome:
        outcome["message"] = stream.as_shown(outcome["message"])
    duration = trio.current_time() - began
    event = run.event(AfterModelCallEvent, model=request.model.id, duration=duration, attempt=frame.attempt, **outcome)
    await run.publish(event)
    aborted = event.stop_reason == "cancelled"
    retry = event.retry and not event.cancel and not aborted and frame.attempt <= run.setup.max_retries
    message = None if event.retry or aborted or event.message is None else event.message
    if message and message is not outcome.get("message"):
        message = _with_unique_ids(run, message)
    try:
        if message and stream.held_back is not None:
            proposed, message = message, None  # If the deltas' hooks are cut short, nothing is kept.
            message = await stream.release(proposed)
    finally:
        stream.record_decisions()
        await _record(run, request, event, message, retry)
    return event


async def _record(
    run: Run, request: BeforeModelCallEvent, event: AfterModelCallEvent, message: Message | None, retry: bool
) -> None:
    stop_reason = event.stop_reason
    if message and event.error is not None:  # A hook's message stands in for the failed call.
        stop_reason = "tool_use" if message.calls else "end_turn"
    elif message and stop_reason == "tool_use" and not message.calls:
        stop_reason = "end_turn"
    run.tree.asking.discard(run)
    run.record(
        j.Replied(
            run.frame.id,
            event.time,
            event.model,
            stop_reason,
            event.usage,
            event.duration,
            message,
            retry,
            event.code,
            _hidden(run, request),
            event.follow_up,
            event.retryable,
        )
    )
    await run.commit()
    if message and message.content:
        await run.announce()


def _with_unique_ids(run: Run, message: Message) -> Message:
    """The API refuses a history in which two calls share an id, and some compatible servers issue such ids."""
    taken, seen = run.frame.conversation.call_ids, set()
    for use in message.calls:
        if not use.id or not use.id.isascii() or use.id in taken or use.id in seen:
            blocks = [
                msgspec.structs.replace(block, id=f"toolu_{secrets.token_hex(12)}") if type(block) is ToolUse else block
                for block in message.content
            ]
            return Message("assistant", tuple(blocks))
        seen.add(use.id)
    return message


class _Stream:
    """The reply's text on its way to `TextDeltaEvent`: at once, or after the hooks that might still remove it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._heard = bool(run.bus.subscribers(TextDeltaEvent))
        self._received: list[str] = []
        self._shown: list[str] = []
        self._decisions: dict[Decision, None] = {}  # One for each subscriber and reply, not one for each delta.
        self.cancel: Reason | None = None
        self.held_back: list[str] | None = None
        if self._heard and any(
            s.kind != "observer" and not s.streaming for s in run.bus.subscribers(AfterModelCallEvent)
        ):
            self.held_back = []

    async def receive(self, text: str) -> None:
        if self.held_back is not None:
            self.held_back.append(text)
        elif self._heard and text:
            await self._show(text)
            if self.cancel:
                raise Halt(self.cancel)

    async def finish(self, message: Message) -> None:
        if self._heard and self.held_back is None:
            if not self._shown and message.text:  # The model does not stream.
                await self._show(message.text)
            await self._show("", final=True)

    async def release(self, message: Message) -> Message | None:
        pieces = self.held_back if self.held_back and "".join(self.held_back) == message.text else [message.text]
        for piece in filter(None, pieces):
            await self._show(piece)
        await self._show("", final=True)
        return self.as_shown(message)

    def as_shown(self, message: Message) -> Message | None:
        """What a hook removed from the stream stays out of the history too."""
        if self.cancel:
            return None
        return message.with_text("".join(self._shown)) if self._decisions else message

    async def _show(self, text: str, *, final: bool = False) -> None:
        if self.cancel:
            return
        self._received.append(text := freeze(text))
        event = await self._run.bus.publish(self._run.event(TextDeltaEvent, text=text, final=final))
        self._shown.append(event.text)
        self._decisions.update(dict.fromkeys(event.decisions))
        self.cancel = event.cancel
        self._run.heed(event, ())

    def record_decisions(self) -> None:
        made = tuple(self._decisions)
        if made and "".join(self._shown) == "".join(self._received):  # Text that was only put off is no rewrite.
            made = tuple(decision for decision in made if decision.slot != "text")
        if made:
            self._run.record(j.Decided(self._run.frame.id, now(), made))
