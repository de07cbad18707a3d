"""One attempt at a model call, from `BeforeModelCallEvent` to the reply in the journal: the only way to a model."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

from msgspec.structs import force_setattr

from hookbus import AfterModelCallEvent, BeforeModelCallEvent, History, Message, ToolSpec
from hookbus.lowlevel import (
    cancel_once,
    current_time,
    freeze,
    unwrap_group,
    value_of,
)

from .. import journal as j
from .._tools.output import OutputType
from ..model import Failure, Model, ModelReply, ModelRequest
from .deltas import Deltas
from .ending import Cause, Halt
from .refused import is_in_history, remove_refused_blocks
from .run import GUARDS_ONLY, Run, deciders

_LONGEST_WAIT = 60.0


async def call_model(run: Run, output: OutputType | None) -> None:
    """Return if the loop can take its next step, after the wait if that is a retry."""
    request = await _judge(run, output)
    await run.check()
    deltas, began = Deltas(run), current_time()
    failure = None
    try:
        outcome = await _ask(run, request, deltas)
    except BaseException as error:
        if not isinstance(error, Exception) or isinstance(unwrap_group(error), Halt):
            message = deltas.text_so_far() if run.tree.keep_text and run.parent is None else None
            outcome = {"message": message, "stop_reason": "cancelled", "usage": deltas.usage}
            await _close(run, request, deltas, began, outcome)
            raise
        failure = request.model.diagnose(error) if isinstance(request.model, Model) else Failure()
        outcome = _failed(run, request.model, error, failure, deltas)
    event = await _close(run, request, deltas, began, outcome)
    if failure and failure.refused:
        remove_refused_blocks(run, failure.refused, event.model)
    if event.error is not None:
        await run.report(event.error, event.model, event.code or "model_error", retryable=event.retryable)

    if event.cancel or deltas.cancelled:
        raise Halt
    if run.frame.attempt > 1:
        await run.check()
        await run.tree.ending.sleep(event.retry_after)
    elif event.error is not None and (event.message is None or event.retry):
        raise event.error
    elif event.retry:
        raise run.halt_all(Cause.limit("max_retries", run.setup.max_retries))


# Judging.


async def _judge(run: Run, output: OutputType | None) -> BeforeModelCallEvent:
    frame, setup = run.frame, run.setup
    if setup.toolbox.stale:
        await setup.toolbox.refresh(setup.bus)
    run.tools, specs = setup.toolbox.by_name, setup.toolbox.specs
    history = History(frame.conversation.messages)
    fields: dict[str, Any] = {"messages": history, "tools": specs, "model": setup.model}
    fields |= {"output_schema": output.schema if output else None, "attempt": frame.attempt}

    hold = frame.hold
    if hold and isinstance(held := hold.event, j.HeldRequest) and held.model == setup.model.id:
        fields |= {"messages": History(held.messages or history), "system": held.system}
        fields["tools"] = _as_the_hooks_left_them(run, held, specs)
        event = await run.judge(run.event(BeforeModelCallEvent, **fields), hold)
    else:
        event = await _pass_hooks(run, run.event(BeforeModelCallEvent, **fields))

    if event.interrupts:
        raise run.hold(event, _held(run, event))
    equipment = _new_equipment(run, specs, output)
    # A prompt that was turned away, as by a budget, must not be carried out along with the next one.
    takes_prompt_back = bool(event.cancel) and frame.conversation.messages[-1] == frame.unsent
    run.record(j.Requested(frame.id, event.time, event.model.id, _hidden(run, event), equipment, takes_prompt_back))
    if event.cancel:
        raise run.halt_at(event)
    return event


async def _pass_hooks(run: Run, event: BeforeModelCallEvent) -> BeforeModelCallEvent:
    history, system = event.history, run.setup.system
    if callable(system):
        system = await cancel_once(_instructions, system, event)
    force_setattr(event, "system", system)
    await run.judge(event)
    if system and not run.durable and system not in (event.system or ""):
        await _keep_instructions(run, event, system)
    if event.history is not history and not event.cancel:
        run.record(j.Replaced(run.frame.id, event.time, tuple(event.history)))
    if run.frame.hold and not event.cancel:
        # A model that a hook chose cannot be saved, so the hooks had to choose again. The answers still stand.
        await run.judge(event, run.frame.hold, observe=bool(event.interrupts))
    return event


async def _instructions(write: Callable[[BeforeModelCallEvent], object], event: BeforeModelCallEvent) -> Any:
    try:
        text = await value_of(write(event))
    except Exception as error:
        error.add_note(f"The system function of {event.agent!r} raised this, so the request was not sent.")
        raise
    if not isinstance(text, str | None):
        raise TypeError(f"The system function of {event.agent!r} returned a {type(text).__name__}. Return a text.")
    return freeze(text)


async def _keep_instructions(run: Run, event: BeforeModelCallEvent, system: str) -> None:
    """A judge or a summarizer has a job of its own, which a hook that was written for its caller must not take away."""
    if any(made.slot == "system" and made.subscriber in deciders(run.setup.bus) for made in event.decisions):
        return
    system = await run.screen("system", system)
    if system not in (event.system or ""):
        force_setattr(event, "system", "\n\n".join(filter(None, (system, event.system))))


def _held(run: Run, event: BeforeModelCallEvent) -> j.HeldRequest:
    """What the journal has already is left out."""
    frame = run.frame
    model = event.model.id if event.model is run.setup.model else ""
    messages = None if event.messages == frame.conversation.messages else tuple(event.messages)
    tools = None if frame.equipment and event.tools == frame.equipment.tools else event.tools
    return j.HeldRequest(model, event.system, messages, tools)


def _as_the_hooks_left_them(run: Run, held: j.HeldRequest, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
    """A tool that was added during the pause waits for the next request, whose hooks may take it out."""
    if held.tools is not None:
        return held.tools
    if run.frame.equipment is None:
        return specs
    seen = {spec.name for spec in run.frame.equipment.tools}
    return tuple([spec for spec in specs if spec.name in seen])


def _new_equipment(run: Run, specs: tuple[ToolSpec, ...], output: OutputType | None) -> j.Equipment | None:
    if specs is run.equipped:
        return None
    run.equipped = specs
    equipment = run.team.equipment(specs, output)
    return None if equipment == run.frame.equipment else equipment


def _hidden(run: Run, request: BeforeModelCallEvent) -> tuple[str, ...]:
    """The tools that hooks took out of the request."""
    if request.tools is run.equipped:
        return ()
    return tuple(sorted(run.tools.keys() - {tool.name for tool in request.tools}))


# Asking. Each way that it can end gives the fields of an `AfterModelCallEvent`.


async def _ask(run: Run, event: BeforeModelCallEvent, deltas: Deltas) -> dict[str, Any]:
    if event.model is not run.setup.model:
        await run.bus.spawn(event.model)
    request = ModelRequest(
        event.messages,
        event.system,
        event.tools,
        deltas.on_text,
        deltas.on_thinking,
        deltas.on_tool_input,
        deltas.on_usage,
        event.output_schema,
        has_called=bool(run.frame.tool_calls),
    )

    async def ask() -> ModelReply:
        run.gate()
        return await run.bus.ask(event.model, request)

    reply = await run.around(event, ask)
    if reply is None:
        raise run.halt_at(event)
    deltas.on_usage(reply.usage)
    await deltas.finish(reply.message)
    message = deltas.as_shown(deltas.with_usable_ids(reply.message))
    stop_reason, served_by = freeze(reply.stop_reason), freeze(reply.served_by)
    return {"message": message, "stop_reason": stop_reason, "usage": reply.usage, "served_by": served_by}


def _failed(run: Run, model: Model, error: Exception, failure: Failure, deltas: Deltas) -> dict[str, Any]:
    attempt = run.frame.attempt
    retry, wait = failure.retryable and attempt <= model.max_retries, failure.retry_after
    if is_in_history(run, failure.refused):  # Without those blocks the request has every chance.
        retry, wait = True, 0.0
    if wait is None:
        wait = 0.5 * 2 ** min(attempt - 1, 10) * random.uniform(0.75, 1)
    return {
        "error": error,
        "stop_reason": "error",
        "code": failure.code,
        "retryable": failure.retryable,
        "usage": failure.usage if failure.usage.total_tokens else deltas.usage,
        "retry": retry,
        "retry_after": min(wait, _LONGEST_WAIT),
    }


# Closing.


async def _close(
    run: Run, request: BeforeModelCallEvent, deltas: Deltas, began: float, outcome: dict[str, Any]
) -> AfterModelCallEvent:
    attempt, duration = run.frame.attempt, current_time() - began
    event = run.event(AfterModelCallEvent, model=request.model.id, duration=duration, attempt=attempt, **outcome)
    proposed, cut_short = event.message, event.stop_reason == "cancelled"
    await run.publish_reply(event, observe=not deltas.are_held)
    kept = None  # If the hooks of the deltas are cut short, nothing is.
    try:
        if event.cancel:
            run.halt_at(event)
        if cut_short and proposed and event.message:
            kept = Message.assistant(event.message.text)
        message = None if event.retry or cut_short else event.message
        if message and message is not proposed:
            message = deltas.with_usable_ids(message)
        if deltas.are_held:
            message = await _release(run, event, deltas, proposed, message)
        kept = kept or message
    finally:
        deltas.record_decisions()
        retry = event.retry and not event.cancel and not cut_short and attempt <= run.setup.max_retries
        await _record(run, request, event, kept, retry)
    return event


async def _release(
    run: Run, event: AfterModelCallEvent, deltas: Deltas, proposed: Message | None, settled: Message | None
) -> Message | None:
    """Pass the deltas that were held through their hooks, and only then show the reply and the deltas to observers.

    Those hooks can change the text, so the reply's guards judge it again if they have.
    """
    message = None
    try:
        message = settled and await deltas.release(proposed, settled)
        if settled and (message is None or message.text != settled.text):
            force_setattr(event, "message", message)
            if message:
                await run.publish(event, GUARDS_ONLY, observe=False)
    finally:
        await run.observe(event)
    if event.cancel:
        run.halt_at(event)
        return None
    await deltas.show_released()
    return None if deltas.cancelled else message


async def _record(
    run: Run, request: BeforeModelCallEvent, event: AfterModelCallEvent, message: Message | None, retry: bool
) -> None:
    stop_reason, calls = event.stop_reason, message.calls if message else ()
    hidden, offered = _hidden(run, request), []
    for name in dict.fromkeys([use.name for use in calls if use.name not in run.tools]):
        # A hook has offered it, or the model has invented it. Then it stays refused, even if a pause brings the tool.
        specs = [tool for tool in request.tools if tool.name == name]
        hidden += () if specs else (name,)
        offered += specs
    if message and event.error is not None:  # A hook's message stands in for the failed call.
        stop_reason = "tool_use" if calls else "end_turn"
    elif message and stop_reason == "tool_use" and not calls:
        stop_reason = "end_turn"
    run.tree.uncounted.discard(run)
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
            hidden,
            event.follow_up,
            event.retryable,
            event.served_by,
            tuple(offered),
        )
    )
    await run.commit()
    if message and message.content:
        await run.announce()
