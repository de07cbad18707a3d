"""The loop. It takes an invocation from wherever its frame stands to an end or a pause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import trio

from hookbus import (
    AfterInvocationEvent,
    BeforeInvocationEvent,
    Decision,
    Document,
    Image,
    InvocationCancelled,
    Message,
    PausedEvent,
    Reason,
    Result,
    ResumedEvent,
    Text,
    now,
)

from . import journal as j
from ._calls import close_open_calls, run_batch
from ._errors import StateError, StoreError
from ._output import Output
from ._replies import call_model
from ._run import Caller, Halt, Run, Suspend, caller, deciders, unwrapped

Prompt: TypeAlias = str | Sequence[str | Text | Image | Document]


def as_message(prompt: Prompt) -> Message:
    parts = [prompt] if isinstance(prompt, str) else prompt
    if not isinstance(parts, list | tuple) or not all(isinstance(p, str | Text | Image | Document) for p in parts):
        raise TypeError("A prompt is a text, or a list of texts, Images and Documents.")
    message = Message.user(*parts)
    if not message.content:
        raise ValueError("The prompt is empty. Give the model something to do.")
    return message


async def drive(
    run: Run,
    prompt: Message | None,
    scope: trio.CancelScope,
    output: Output | None = None,
    *,
    resumed: Mapping[str, Any] | None = None,
) -> Result:
    """Run until the end or a pause, and close what was opened, whatever happens.

    `scope` is the run's own stop button. A delegate's pause is raised as `Suspend`; the root's is returned.
    """
    tree, frame = run.tree, run.frame
    token = caller.set(Caller(run))
    try:
        outcome: BaseException | None = None
        try:
            with scope:
                if resumed:
                    await run.notify(ResumedEvent, **resumed)
                await _advance(run, prompt)
                if output:
                    output.require(frame.text)
            if scope.cancelled_caught:
                outcome = Halt(Reason("cancelled", "The call that it served has ended."))
        except BaseException as error:
            outcome = unwrapped(error)
        tree.asking.discard(run)
        # Nothing in here gives way to a cancellation. It only limits the time that the closings' subscribers get.
        with trio.CancelScope() as closing:
            if scope.cancel_called:
                closing.cancel()
            if not run.parent:
                tree.scope = closing
            return await _pause_or_end(run, outcome, output)
        raise StoreError("A cancellation interrupted the store's `append`, so the run's end is not saved. Shield it.")
    finally:
        caller.reset(token)


async def _pause_or_end(run: Run, outcome: BaseException | None, output: Output | None) -> Result:
    tree = run.tree
    if isinstance(outcome, Suspend) and tree.ending is None:
        if await _pause(run):
            if run.parent:
                raise Suspend
            tree.paused = True
            return run.frame.result(tree.invocation_state)
        if tree.ending is None:
            outcome = RuntimeError(
                f"A guard of {run.setup.name!r} asked a question, but an agent invoked by a subscriber cannot pause. "
                "Ask in that subscriber itself, or invoke the agent from a tool."
            )
    if tree.ending is not None and isinstance(outcome, Suspend | Halt | None):
        outcome = tree.ending
    return await _end(run, outcome, output)


async def _advance(run: Run, prompt: Message | None) -> None:
    frame, setup = run.frame, run.setup
    await run.check()
    if not frame.prompted:
        await _take_prompt(run, prompt)
    while True:
        if frame.calls:
            await run_batch(run)
        if frame.finished and not frame.follow_up:
            return
        await run.check()
        if frame.follow_up and frame.finished and frame.follow_ups >= setup.max_follow_ups:
            raise Halt.at_limit("max_follow_ups", setup.max_follow_ups)
        if run.root.turns + len(run.tree.asking) >= run.tree.setup.max_turns:
            raise run.halt("max_turns", run.tree.setup.max_turns)
        if frame.turns >= setup.max_turns:
            raise Halt.at_limit("max_turns", setup.max_turns)
        run.tree.asking.add(run)
        if frame.follow_up:
            await _add_prompt(run, j.Prompted(frame.id, now(), Message.user(*frame.follow_up), follow_up=True))
        await call_model(run)


async def _take_prompt(run: Run, prompt: Message | None) -> None:
    inquiry = run.frame.inquiry
    if inquiry and isinstance(inquiry.event, j.HeldPrompt):
        prompt = inquiry.event.message
    if prompt is None:
        raise Halt(Reason("prompt_lost", "The process ended before the prompt had passed its hooks. Send it again."))
    attachments = tuple(block for block in prompt.content if isinstance(block, Image | Document))
    event = await run.publish(run.event(BeforeInvocationEvent, prompt=prompt.text, attachments=attachments), inquiry)
    if event.cancel:
        raise Halt(event.cancel)
    if (event.prompt, event.attachments) != (prompt.text, attachments):
        prompt = as_message([*event.attachments, event.prompt])
    if event.interrupts:
        raise run.hold(event, j.HeldPrompt(prompt))
    await _add_prompt(run, j.Prompted(run.frame.id, event.time, prompt))


async def _add_prompt(run: Run, entry: j.Prompted) -> None:
    run.record(entry)
    await run.commit()
    await run.announce()
    await run.check()


async def _pause(run: Run) -> bool:
    """Return whether the pause holds."""
    if not run.durable:
        return False
    run.record(j.Paused(run.frame.id, now(), seq := run.next_seq(), deciders(run.bus)))
    await run.commit()
    if not run.parent and run.tree.ending is None:
        run.tree.over = True  # From here on an observer may answer.
        await run.notify(PausedEvent, seq, interrupts=run.frame.interrupts())
        await run.commit()
    return run.tree.ending is None


async def _end(run: Run, outcome: BaseException | None, output: Output | None) -> Result:
    tree, frame = run.tree, run.frame
    stop_reason, reason = _classify(run, outcome)
    if tree.cancelled_by and not run.parent:
        decision = Decision("Agent.cancel", "stop", code=tree.cancelled_by.code)
        run.record(j.Decided(frame.id, now(), (decision,)))
    if frame.calls:
        await close_open_calls(run, reason or Reason(stop_reason, f"The run ended at {stop_reason}."))
    if isinstance(outcome, StoreError | StateError) and not run.parent:
        await run.report(outcome, "store", "state_error" if isinstance(outcome, StateError) else "store_error")
    run.record(j.Ended(frame.id, now(), seq := run.next_seq(), stop_reason, reason))
    earlier = tree.ending
    await run.commit()
    result, error = outcome_of(run, output)
    if isinstance(outcome, Exception) and not isinstance(outcome, Halt):
        error = outcome
    elif tree.ending is not earlier and not isinstance(tree.ending, Halt):  # This very commit failed.
        error = tree.ending
    elif run.parent and isinstance(outcome, Halt) and outcome is tree.ending:
        # A shared limit must not look like an answer: a guard would take its judge's silence for consent.
        error = InvocationCancelled(outcome.reason, result)
    if not run.parent:
        tree.over = True
    if not frame.started.direct:
        earlier = tree.ending
        await run.notify(AfterInvocationEvent, seq, result=result, error=error)
        await run.commit()
        if tree.ending is not earlier and not isinstance(tree.ending, Halt):
            error = tree.ending if error is None else error
    if outcome is not None and not isinstance(outcome, Exception):
        raise outcome
    if error is not None:
        raise error
    return result


def outcome_of(run: Run, output: Output | None) -> tuple[Result, Exception | None]:
    """What an invocation that has ended gives its caller."""
    result = run.frame.result(run.tree.invocation_state)
    if result.reason:
        return result, InvocationCancelled(result.reason, result)
    if output and result.stop_reason == run.frame.stop_reason:  # The model ended it, and not a limit.
        result = msgspec.structs.replace(result, output=output.parse(result.text))
    return result, None


def _classify(run: Run, outcome: BaseException | None) -> tuple[str, Reason | None]:
    if outcome is None:
        return run.frame.stop_reason, None
    if isinstance(outcome, Halt):
        return (outcome.reason.code, None) if outcome.limit else ("cancelled", outcome.reason)
    if isinstance(outcome, Exception):  # Its text stays in the process.
        return "error", Reason("error", f"The run failed with {type(outcome).__name__}.")
    halt = run.tree.ending
    return "cancelled", halt.reason if isinstance(halt, Halt) else Reason("cancelled", "The run was cancelled.")
