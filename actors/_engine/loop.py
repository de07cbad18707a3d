"""The loop. It takes a run from whatever state it is in to an end or a pause, along the table in `_states/runs.py`.

`_advance` does the work, and may be cancelled anywhere. What follows it in `drive` gives way to no cancellation: it
either saves the pause, or closes all that is open and saves the end.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import anyio
import msgspec

from hookbus import (
    AfterInvocationEvent,
    BeforeInvocationEvent,
    Document,
    Image,
    InvocationCancelled,
    Message,
    PausedEvent,
    Reason,
    Result,
    ResumedEvent,
    ToolUse,
    now,
)
from hookbus.lowlevel import checkpoint_if_cancelled, unwrap_group

from .. import journal as j
from .._errors import StateError, StoreError
from .._follow_ups import is_counted_in_a_row
from .batch import run_batch
from .caller import Caller, caller
from .calls import close_open_calls
from .conclusion import conclude
from .ending import Cause, Halt
from .imports import import_for_delegate
from .output import read_output, require_output
from .refused import remove_refused_turn, without_unsendable
from .replies import call_model
from .run import Run, Suspend, deciders
from .setup import Task, as_message
from .told import screened

_CUT_OFF = Reason(
    "cancelled",
    "The call that it served has ended. For work that is to outlast the call that tells it, use "
    "bus.tell(actor, message, detached=True), or tell the agent a Prompt.",
)


async def drive(run: Run, task: Task, scope: anyio.CancelScope, resumed: Mapping[str, Any] | None = None) -> Result:
    """Run until the end or a pause, and close what was opened, whatever happens.

    `scope` is the run's own stop button. A delegate's pause is raised as `Suspend`; the root's is returned.
    """
    if isinstance(use := task.content, ToolUse):
        for call in run.frame.calls.values():
            if call.state == "queued":  # A direct call's input reaches the journal only after its hooks.
                call.use, call.input, call.validated = msgspec.structs.replace(use, id=call.use.id), use.input, False
    token = caller.set(Caller(run))
    try:
        raised: BaseException | None = None
        try:
            with scope:
                if resumed:
                    await run.notify(ResumedEvent, **resumed)
                await _advance(run, task)
            if scope.cancelled_caught:
                run.halt(Cause.cancelled(_CUT_OFF))
        except BaseException as error:
            raised = unwrap_group(error)
        run.tree.uncounted.discard(run)
        # Nothing in here gives way to a cancellation. It only limits the time that the closings' subscribers get.
        with anyio.CancelScope() as closing:
            if scope.cancel_called:
                closing.cancel()
            if run.parent is None:
                run.tree.scope = closing
            if isinstance(raised, Suspend) and await _pause(run, None):
                return _paused(run)
            return await _end(run, task, raised, cancelled=scope.cancel_called)
        raise StoreError("A cancellation interrupted the store's `append`, so the run's end is not saved. Shield it.")
    except InvocationCancelled:
        await checkpoint_if_cancelled()  # The caller's own cancellation goes first, so that its timeout reads as one.
        raise
    finally:
        caller.reset(token)


async def _advance(run: Run, task: Task) -> None:
    frame = run.frame
    while True:
        run.tree.steer_if_due()
        run.gate()
        remove_refused_turn(run)
        if frame.state in ("finished", "answer_held") and not frame.follow_up:
            require_output(run, task.output)
            await conclude(run, task, may_pause=True)
            if not frame.follow_up:
                return require_output(run, task.output)  # A hook may have rewritten the answer.
        await run.check()
        if frame.state in ("new", "prompt_held"):
            await _take_prompt(run, task)
        elif frame.state == "calling":
            await run_batch(run)
        else:
            await _take_turn(run, task)


async def _take_prompt(run: Run, task: Task) -> None:
    frame, prompt = run.frame, task.content
    if frame.hold and isinstance(frame.hold.event, j.HeldPrompt):
        prompt = frame.hold.event.message
    if not isinstance(prompt, Message):
        lost = Reason("prompt_lost", "The process ended before the prompt had passed its hooks. Send it again.")
        raise run.halt(Cause.cancelled(lost))
    if run.parent and not frame.conversation.messages:
        await import_for_delegate(run, task)
    if run.parent and not frame.hold:  # Inherited hooks do not hear a delegate's `BeforeInvocationEvent`.
        prompt = await screened(prompt, run.screen)
    attachments = tuple([block for block in prompt.content if isinstance(block, Image | Document)])
    sender = frame.started.sender
    event = run.event(
        BeforeInvocationEvent,
        prompt=prompt.text,
        attachments=attachments,
        by=frame.started.by,
        sender=sender.agent if sender else None,
        origin=task.origin,
    )
    await run.publish(event, frame.hold)
    if event.cancel:
        raise run.halt_at(event)
    if (event.prompt, event.attachments) != (prompt.text, attachments):
        prompt = as_message([*event.attachments, event.prompt])
    if event.interrupts:
        raise run.hold(event, j.HeldPrompt(prompt))
    await _add_prompt(run, j.Prompted(frame.id, event.time, without_unsendable(run, prompt)))


async def _take_turn(run: Run, task: Task) -> None:
    frame, tree = run.frame, run.tree
    if frame.conversation.route != frame.route:
        await _hand_over(run)
    if frame.state == "finished" and _follow_ups(run) >= run.setup.max_follow_ups:
        raise run.halt(Cause.limit("max_follow_ups", run.setup.max_follow_ups))
    if run.root.turns + len(tree.uncounted) >= tree.setup.max_turns:
        raise run.halt_all(Cause.limit("max_turns", tree.setup.max_turns))
    # A judge is spared its callers' limits, since its guard could take a silence for consent.
    for counted in (run, *run.callers) if run.durable else (run,):
        if counted.frame.turns >= counted.setup.max_turns:
            raise run.halt(Cause.limit("max_turns", counted.setup.max_turns))
    tree.uncounted.add(run)
    if frame.follow_up:
        await _add_prompt(run, j.Prompted(frame.id, now(), Message.user(*frame.follow_up), follow_up=True))
        await run.check()
    await call_model(run, task.output)


async def _hand_over(run: Run) -> None:
    team = run.team
    await team.hand_to(run.frame.conversation.route, run.journal)
    run.setup, run.bus, run.equipped = team.setup, team.bus, None
    run.record(j.HandedOff(run.frame.id, now(), team.setup.name, deciders(team.bus)))


def _follow_ups(run: Run) -> int:
    frame = run.frame
    if is_counted_in_a_row(frame.follow_up, frame.id, run.tree.invocation_state):
        return frame.follow_ups_in_a_row
    return frame.follow_ups


async def _add_prompt(run: Run, entry: j.Prompted) -> None:
    run.record(entry)
    await run.commit()
    await run.announce()


# Pausing.


async def _pause(run: Run, limit: Cause | None) -> bool:
    """Return whether the pause holds. It gives way to any cause but the `limit` at which the answer is held."""
    if run.cause is not limit:
        return False
    if not run.durable:
        problem = (
            f"A guard or a tool of {run.setup.name!r} asked a question, but an agent invoked by a subscriber cannot "
            "pause. Ask in that subscriber itself, or invoke the agent from a tool."
        )
        run.halt(Cause.failed(RuntimeError(problem)))
        return False
    run.record(j.Paused(run.frame.id, now(), seq := run.next_seq(), deciders(run.bus), bool(run.reviewers)))
    await run.commit()
    if run.parent is None and run.cause is limit:
        run.tree.over = True  # From here on an observer may answer.
        await run.notify(PausedEvent, seq, interrupts=run.frame.interrupts())
        await run.commit()
    return run.cause is limit


def _paused(run: Run) -> Result:
    if run.parent:
        raise Suspend
    run.tree.paused = True
    return run.frame.result(run.tree.invocation_state)


# Ending.


async def _end(run: Run, task: Task, raised: BaseException | None, *, cancelled: bool) -> Result:
    passing = None  # Such as a cancellation or Ctrl-C. It is raised on, once everything is closed.
    if isinstance(raised, Exception) and not isinstance(raised, Halt):
        run.halt(Cause.failed(raised))
    elif raised is not None and not isinstance(raised, Halt | Suspend):
        passing = raised
        run.halt(Cause.cancelled(Reason("cancelled", "The run was cancelled.")))

    await run.tree.ending.settle()
    cause = run.cause
    if cause and run.frame.calls:
        await run.commit()  # The closings may take long, and a crash among them must not lift the ending.
        await close_open_calls(run, "cancel" if cancelled or passing is not None else "stop", cause.reason)
    remove_refused_turn(run)
    if cause and await _is_held_for_review(run, task, cause):
        return _paused(run)
    if cause and isinstance(cause.error, StoreError | StateError) and run.parent is None:
        await run.report(cause.error, "store", "state_error" if isinstance(cause.error, StateError) else "store_error")
    run.record(ended := _ended(run, cause))
    await run.commit()

    result, error = outcome_of(run, task, cause)
    if run.parent is None:
        run.tree.over = True
    if not run.frame.started.direct:
        failed_hook = await run.notify(AfterInvocationEvent, ended.seq, result=result, error=error)
        await run.commit()
        if error is None:
            error = _failure(run) or (None if run.parent else failed_hook)
    if passing is not None:
        raise passing
    if error is not None:
        raise error
    return result


async def _is_held_for_review(run: Run, task: Task, cause: Cause) -> bool:
    """An answer is judged however its run ends. Only at a limit is anybody still waiting for it."""
    tree = run.tree
    is_wanted = not (cause.raises or tree.steering or tree.scope.cancel_called)
    is_shared = run.parent is not None and cause is tree.ending.cause
    try:
        await conclude(run, task, may_pause=is_wanted and not is_shared and run.durable)
    except Suspend:
        return await _pause(run, cause)
    return False


def _ended(run: Run, cause: Cause | None) -> j.Ended:
    if cause is None:
        return j.Ended(run.frame.id, now(), run.next_seq(), run.frame.stop_reason)
    reason = cause.reason if cause.raises else None
    return j.Ended(run.frame.id, now(), run.next_seq(), cause.stop_reason, reason, cause.by)


def outcome_of(run: Run, task: Task, cause: Cause | None) -> tuple[Result, Exception | None]:
    """What an invocation that has ended gives its caller."""
    result = run.frame.result(run.tree.invocation_state)
    if cause and cause.error is not None:
        return result, cause.error
    if (failure := _failure(run)) is not None:  # Its end could not be saved.
        return result, failure
    if result.reason:
        cancelled = InvocationCancelled(result.reason, result)
        if cause and cause.failed_hook is not None:
            cancelled.__cause__ = cause.failed_hook
        return result, cancelled
    if run.parent and cause and cause is run.tree.ending.cause:
        # A shared limit must not look like an answer: a guard would take its judge's silence for consent.
        return result, InvocationCancelled(cause.reason, result)
    if task.output and result.stop_reason == run.frame.stop_reason:  # The model ended it, and not a limit.
        result = msgspec.structs.replace(result, output=read_output(run, task.output, run.frame.reply))
    return result, None


def _failure(run: Run) -> Exception | None:
    cause = run.tree.ending.cause
    return cause.error if cause else None
