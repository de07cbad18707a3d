"""The ways into the loop: a new root invocation, a resumed one, one that is only to be ended, and a delegate."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio
import msgspec

from hookbus import Answer, Decision, InvocationCancelled, Reason, Result, ToolUse, now

from .. import journal as j
from .._errors import AnswerError, SessionError
from .._journal import state as states
from .._journal.fold import Conversation, Frame
from . import imports
from .answers import Accepted, accept, require_subscribers
from .caller import Caller, caller
from .ending import Cause, Order
from .loop import drive, outcome_of
from .run import Run, Suspend, Tree, deciders
from .setup import Setup, Task, new_id
from .team import Team


async def begin(tree: Tree, team: Team, task: Task) -> Result:
    writer = tree.writer
    if writer.session.phase != "idle":
        waiting = ", ".join(question.id for question in writer.session.interrupts)
        cause = f"is paused, waiting for {waiting}" if waiting else "has an invocation that did not finish"
        raise SessionError(f"The session {writer.journal.session_id!r} {cause}. Call resume() or cancel() first.")
    await imports.import_for_session(writer, tree.setup)  # If another process held the session at this agent's start.
    is_direct = isinstance(task.content, ToolUse)
    await team.hand_to(() if is_direct else writer.session._conversation.route, writer.journal)
    await writer.commit()  # Refuses a `state` that cannot be saved, before anything has begun.
    writer.record(_started(tree, team, task, context=tree.context is not None))
    writer.invocation_state = tree.invocation_state
    writer.record_states()  # As the caller gave it, before any hook. It has been checked already.
    assert writer.session._root
    return await drive(Run(tree, team, writer.session._root), task, tree.scope)


def _started(tree: Tree, team: Team, task: Task, **fields: Any) -> j.Started:
    setup = team.setup
    if isinstance(task.content, ToolUse):
        fields["direct"] = task.content.id, task.content.name
    equipment = team.equipment(setup.toolbox.specs, task.output)
    if equipment != tree.writer.session._equipment.get(setup.name):
        fields["equipment"] = equipment
    fields |= {"by": task.by, "sender": task.sender, "told": task.told}
    return j.Started(new_id(), now(), setup.name, setup.toolbox.names, deciders(team.bus), **fields)


async def resume(tree: Tree, team: Team, task: Task, answers: Mapping[str, Any]) -> Result:
    session, name = tree.writer.session, tree.writer.journal.session_id
    if (frame := session._root) is None or session.phase == "idle":
        refusal = AnswerError if answers else SessionError
        raise refusal(f"The session {name!r} has nothing to resume; someone may have resumed or cancelled it already.")
    if answers and session.phase != "paused":
        raise AnswerError(f"The session {name!r} crashed while it ran. Call resume() with no answers first.")
    if frame.has_context and tree.context is None:
        raise SessionError(
            f"The invocation in the session {name!r} was given a context, which is never stored. Its guards may "
            "depend on it, so give it again: resume(answers, context=...)."
        )
    await team.hand_to(frame.route, tree.writer.journal)
    renamed = require_subscribers(frame, team.bus, tree.retired)
    accepted = accept(frame, answers)
    await tree.writer.commit()

    run = _reopen(tree, team, frame)
    accepted = await _with_screened_notes(run, accepted)
    _record_resume(run, renamed, task.by)
    for one in accepted:
        _record_answer(run, one, task.by)
    await run.commit()
    questions = {one.question.id: one.question for one in accepted}
    resumed = {
        "interrupts": tuple([questions[id] for id in answers if id in questions]),
        "answers": {one.question.id: one.answer for one in accepted},
        "by": task.by,
    }
    result = await drive(run, task, tree.scope, resumed)
    if tree.refusal is not None:
        raise tree.refusal
    return result


def _reopen(tree: Tree, team: Team, frame: Frame) -> Run:
    tree.invocation_state = states.copied(tree.writer.session.invocation_state, "invocation_state")
    tree.writer.invocation_state = tree.invocation_state
    run = Run(tree, team, frame)
    if frame.stopping:
        tree.ending.claim(Cause.recorded(frame.stopping))
    elif stop := next((made for made in frame.decisions if made.slot == "stop"), None):
        # The process ended before the reason had passed its hooks.
        reason = Reason(stop.code or "stopped", f"{stop.subscriber} had stopped the run before it crashed.")
        tree.ending.claim(Cause.cancelled(reason))
    return run


async def _with_screened_notes(run: Run, accepted: list[Accepted]) -> list[Accepted]:
    token = caller.set(Caller(run))  # An agent that a hook invokes for this is a delegate.
    try:
        screened = []
        for one in accepted:
            if one.answer.note:
                note = await run.screen("note", one.answer.note)
                one = one._replace(answer=Answer(one.answer.value, one.answer.input, note))
            screened.append(one)
        return screened
    finally:
        caller.reset(token)


def _record_resume(run: Run, renamed: Mapping[str, str], by: str | None = None) -> None:
    has_context = run.tree.context is not None
    run.record(j.Resumed(run.frame.id, now(), deciders(run.bus), run.tree.retired, by, has_context, dict(renamed)))
    # A policy keeps its counts under its name, and a new number must not reset them.
    for state in (run.tree.writer.journal.state, run.tree.invocation_state):
        counts = state.get("policies")
        for old, new in renamed.items():
            if isinstance(counts, dict) and old in counts and new not in counts:
                counts[new] = states.clone(counts[old])


def _record_answer(run: Run, accepted: Accepted, by: str | None) -> None:
    frame, question, answer = accepted
    call_id = question.call_id
    run.record(j.Answered(frame.id, now(), question.id, answer.value, call_id, answer.input, by, answer.note))
    slots = ("answer",) if answer.input is None else ("answer", "input")
    made = [Decision(question.subscriber, slot, call_id, question.name, "ResumedEvent", by) for slot in slots]
    run.record(j.Decided(frame.id, now(), tuple(made)))


async def end_stored(tree: Tree, team: Team, order: Order, only: str | None) -> bool:
    """End a paused or crashed invocation, if that is `only` the one meant. Return whether there was one."""
    session = tree.writer.session
    if (frame := session._root) is None or session._open_invocation != (only or frame.id):
        return False
    with suppress(SessionError):  # If the agent that it was handed to is gone, the first one closes it.
        await team.hand_to(frame.route, tree.writer.journal)
    run = _reopen(tree, team, frame)
    frame.step_calls("crash")
    tree.obey(order)
    with suppress(InvocationCancelled):
        await drive(run, Task(), tree.scope)
    return True


async def delegate(inside: Caller, scope: anyio.CancelScope, team: Team, task: Task) -> Result:
    parent, tree = inside.run, inside.run.tree
    for levels, above in enumerate((parent, *parent.callers)):
        # A judge may serve a guard that is inherited, so only the root's limit holds for it.
        if levels >= above.setup.max_depth and (inside.call or above.parent is None):
            parent.halt_all(cause := Cause.limit("max_depth", above.setup.max_depth))
            raise InvocationCancelled(cause.reason, Result(stop_reason="max_depth"))
    await team.hand_to((), parent.journal)
    if inside.call and parent.durable:
        run = await _run_in_journal(inside, inside.call.use.id, team, task)
    else:
        call_id = inside.call.use.id if inside.call else None
        started = _started(tree, team, task, parent=parent.frame.id, call_id=call_id)
        run = Run(tree, team, Frame(started, None, Conversation()), parent, durable=False)
    if run.frame.ended is None:
        return await drive(run, task, scope)
    result, error = outcome_of(run, task, None)  # The tool has been entered again, and this delegate's work is done.
    if error is not None:
        raise error
    return result


async def _run_in_journal(inside: Caller, call_id: str, team: Team, task: Task) -> Run:
    """Go on from where this delegate was when its tool paused or crashed, or else start it."""
    parent, tree, key = inside.run, inside.run.tree, _key(team.setup, task)
    earlier = parent.frame.delegates.get(call_id, ())
    frame = next((frame for frame in earlier if frame.started.key == key and frame not in inside.claimed), None)
    is_new = frame is None
    if frame is None:
        parent.record(_started(tree, team, task, parent=parent.frame.id, call_id=call_id, key=key))
        frame = parent.frame.delegates[call_id][-1]
    inside.claimed += (frame,)
    if is_new or frame.ended:
        return Run(tree, team, frame, parent)
    try:
        await team.hand_to(frame.route, parent.journal)
        renamed = require_subscribers(frame, team.bus, tree.retired)
    except SessionError as refusal:  # Only now is it known what this delegate has. The pause goes on.
        tree.refusal = refusal
        raise Suspend from None
    run = Run(tree, team, frame, parent)
    _record_resume(run, renamed)
    if frame.stopping:
        run.halt(Cause.recorded(frame.stopping))
    return run


def _key(setup: Setup, task: Task) -> str:
    asked: object = task.content
    if isinstance(asked, ToolUse):
        asked = asked.name, asked.input
    return hashlib.sha256(msgspec.json.encode((setup.name, asked))).hexdigest()[:32]
