"""One call's way, from top to bottom: judge it, record the intent, run the tool, close it.

This is the only way to a tool. Each step moves the call along the table in `_states/calls.py`. A call that another
process left behind comes in at the top too, and its state says which steps are still to do.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from hookbus import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeToolCallEvent,
    Bus,
    Decision,
    Reason,
    Text,
    ToolResult,
    now,
)
from hookbus.lowlevel import Flag

from .. import journal as j
from .._journal.call import Call, Hold
from .._secrets import scrub_keys
from .._states.calls import Effect, OutsideEvent, account, withheld
from .._tools.work import Work
from ..tool import Tool
from .ending import Cause
from .execution import CallOutcome, Execution, Offered, failure, refusal, tool_questions
from .refused import without_unsendable
from .run import Run, Suspend
from .team import Handoff, Team

_ABANDONED = Reason("abandoned", "The call that it served has ended.")


async def run_call(run: Run, call_id: str, judged: Flag | None = None) -> None:
    """Take a call to its end, through its retries. Raises `Suspend` at a pause, and `Halt` if the run must end."""
    while (call := run.frame.calls.get(call_id)) and call.state != "ended":
        await run.check()
        closing = await _attempt(run, call, judged)
        if run.frame.calls.get(call_id, call) is not call:
            await run.tree.ending.sleep(closing.retry_after)


async def _attempt(run: Run, call: Call, judged: Flag | None) -> AfterToolCallEvent:
    tool = _tool_for(run, call)
    if call.state == "lost" and tool and tool.idempotent:
        call.step("repeat")
    if call.state not in ("queued", "recheck"):  # An earlier process has done all but the closing.
        return await _close_as_it_stands(run, call)
    if reason := _wait_for_the_tools_questions(run, call):
        return await _close(run, call, refusal(reason, call.effect))
    work = Work(tool)
    try:
        input = _validate(run, call, tool, work)
    except Exception as error:
        return await _close(
            run, call, failure(*account("invalid", scrub_keys(str(error)), call.effect, says_it_all=True))
        )

    assert tool
    event = await _judge(run, call, tool, work, input)
    if judged is not None:
        judged.set()
    if event.cancel:
        return await _close_as_it_stands(run, call)
    run.gate()
    if event.result:
        return await _close(run, call, CallOutcome("supplied", event.result))

    await run.commit()  # The intent is on disk before the tool begins.
    await run.check()
    outcome = await Execution(run, call, tool, work).perform(event)
    if tool.final and outcome.status == "ok":
        run.returned[call.use.id, outcome.result.text] = work.returned
    return await _close(run, call, outcome)


# Judging.


def _tool_for(run: Run, call: Call) -> Tool | None:
    name = call.use.name
    if name in run.frame.hidden:
        return None
    for spec in run.frame.offered:
        if spec.name == name:
            return Offered(spec)
    return run.tools.get(name)


def _wait_for_the_tools_questions(run: Run, call: Call) -> Reason | None:
    """A tool is entered again only once it has all its answers. Return why, if it never will."""
    if (hold := call.tool_hold) is None:
        return None
    if refused := tool_questions(call).refusal(finished=False):
        asker, reason = refused
        run.decided(Decision(asker, "cancel", call.use.id, reason.code, "ToolContext"))
        return reason
    if any(question.id not in hold.answers for question in hold.pending):
        raise Suspend
    return None


def _validate(run: Run, call: Call, tool: Tool | None, work: Work) -> Mapping[str, Any]:
    frame = run.frame
    if tool is None:
        offered = [name for name in run.tools if name not in frame.hidden]
        raise ValueError(f"There is no tool named {call.use.name!r}. The tools are: {', '.join(offered) or 'none'}.")
    if type(tool) is Handoff and any(other.last_entry and other.last_entry.handoff for other in frame.calls.values()):
        raise ValueError("This call did not run, because an earlier one has handed the conversation on.")
    if frame.stop_reason != "tool_use" and not frame.started.direct:
        raise ValueError(f"This call did not run, because the reply ended with {frame.stop_reason}.")
    try:
        return _input_to_judge(run, call, tool, work)
    except (ValueError, TypeError) as error:
        raise ValueError(f"Invalid input for {tool.name}: {error}") from None
    except Exception as error:  # A validator's own, whose text may say nothing without its type.
        raise ValueError(f"Invalid input for {tool.name}: {type(error).__name__}: {error}") from None


def _input_to_judge(run: Run, call: Call, tool: Tool, work: Work) -> Mapping[str, Any]:
    if call.use.problem and call.input is call.use.input:
        raise ValueError(call.use.problem)
    if call.state == "queued" and not call.validated:
        return work.accept(call.input)
    if _has_changed(run, call, tool):
        return work.revise(call.input)
    # A validator may change a value each time that it runs, so it sees only what an answer has edited.
    if call.validated:
        work.resume(call.use.input, call.input)
        return call.input
    work.resume(call.use.input, call.unedited or {})
    return work.revise(call.input)


def _has_changed(run: Run, call: Call, tool: Tool) -> bool:
    """Whether the tool takes another input than when this call was last judged, as after a deployment."""
    if call.hold and isinstance(call.hold.event, j.HeldCall):
        return call.hold.event.schema != tool._real_schema
    equipment = run.frame.equipment
    return equipment is None or tool.spec not in equipment.tools


async def _judge(run: Run, call: Call, tool: Tool, work: Work, input: Mapping[str, Any]) -> BeforeToolCallEvent:
    """Hooks run once for each attempt. Guards judge again after any pause or crash, a delegate's included."""
    hold = supplied = None
    if call.state == "queued":
        call.step("judge")
    else:
        hold = call.hold or Hold(j.HeldCall(input, {}))
        assert isinstance(hold.event, j.HeldCall)
        supplied = hold.event.result
    event = run.event(
        BeforeToolCallEvent,
        tool_name=tool.name,
        call_id=call.use.id,
        input=input,
        unedited=call.unedited,
        result=supplied,
        attempt=call.attempt,
        _validate=work.revise,
        _input_schema=tool._real_schema,
        _tool_origin=tool._tool_origin,
    )
    await run.judge(event, hold, observe=hold is None or not call.observed)
    if event.interrupts:
        raise run.hold(event, j.HeldCall(event.input, tool._real_schema, event.result), call.use.id)

    verdict: Any = "run"
    if event.cancel or run.cause:
        verdict = "cancelled"
    elif event.result:
        verdict = "supplied"
    proposed = None if input is event.input or run.frame.started.direct else input
    run.record(j.CallJudged(run.frame.id, event.time, call.use.id, verdict, event.input, proposed, event.cancel))
    return event


# Closing.


async def _close_as_it_stands(run: Run, call: Call) -> AfterToolCallEvent:
    """Close a call whose state says all that there is to say."""
    if call.state in ("in_review", "withheld"):
        return await _review(run, call)
    reason = call.reason or _ABANDONED
    await _abandon_delegates(run, call, reason)
    effect = Effect.UNKNOWN if run.frame.lost_below(call.use.id) else call.effect
    if call.state == "lost":
        return await _close(
            run, call, failure(*account("unknown", "The process ended while this call ran.", Effect.UNKNOWN))
        )
    if call.state == "refused":
        return await _close(run, call, refusal(reason, effect))
    return await _close(run, call, failure(*account("cancelled", reason.message, effect), reason=reason))


async def _close(run: Run, call: Call, outcome: CallOutcome) -> AfterToolCallEvent:
    await _abandon_delegates(run, call, outcome.reason or _ABANDONED)
    result = outcome.result
    if result.call_id != call.use.id:
        outcome.result = ToolResult(result.content, result.is_error, call.use.id)
    event = _closing(run, call, **msgspec.structs.asdict(outcome))
    notes = _notes(call)
    if notes and not event._is_answer:  # An answer goes to the caller, so its notes stand beside it, for the model.
        force_setattr(event, "result", ToolResult((*result.content, *map(Text, notes)), result.is_error, call.use.id))
        notes = []
    return await _settle(run, call, await run.publish(event), notes)


async def _review(run: Run, call: Call) -> AfterToolCallEvent:
    """Have a held result judged again."""
    assert call.hold
    cancel = call.reason if call.state == "withheld" else None
    event = _closing(run, call, cancel=cancel, **msgspec.structs.asdict(call.hold.event))
    return await _settle(run, call, await run.publish(event, call.hold), _notes(call))


def _closing(run: Run, call: Call, **fields: Any) -> AfterToolCallEvent:
    use, entered = call.use, call.effect is not Effect.NONE
    fields.update(tool_name=use.name, call_id=use.id, input=call.input, attempt=call.attempt, entered=entered)
    tool = run.tools.get(use.name)
    if tool:
        is_answer = tool.final and not fields["result"].is_error
        fields.update(_tool_origin=tool._tool_origin, idempotent=tool._may_start_afresh(), _is_answer=is_answer)
    return run.event(AfterToolCallEvent, **fields)


def _notes(call: Call) -> list[str]:
    return [f"[A reviewer's note: {note}]" for note in call.notes]


async def _settle(run: Run, call: Call, event: AfterToolCallEvent, notes: list[str]) -> AfterToolCallEvent:
    frame, status, call_id = run.frame, event.status, event.call_id
    if event.interrupts:
        held = j.HeldResult(status, event.result, event.duration, event.reason, event.retry, event.retry_after)
        suspend = run.hold(event, held, call_id)
        await run.commit()  # Neighbours may run for long, and this result exists nowhere else.
        raise suspend
    retry = event.retry and _may_retry(run, call, event)
    if call.unedited is not None and status not in ("cancelled", "invalid"):
        notes = [f"[A reviewer changed this call's input to: {msgspec.json.encode(call.input).decode()}]", *notes]
    result, why = event.result, event.cancel or event.reason
    if event.cancel:
        result = ToolResult.of(withheld(status, event.cancel.message, call.effect), is_error=True, call_id=call_id)
    elif any(type(block) is not Text for block in result.content):
        result = without_unsendable(run, result, call_id)
    tool = run.tools.get(event.tool_name)
    has_succeeded = status in ("ok", "supplied") and not result.is_error and not retry
    handoff = tool.target.name if has_succeeded and status == "ok" and type(tool) is Handoff else None
    ended = j.CallEnded(
        frame.id,
        event.time,
        call_id,
        status,
        result,
        event.duration,
        retry,
        code=why.code if why else None,
        note="\n".join(notes) or None,
        final=bool(has_succeeded and tool and tool.final),
        handoff=handoff,
        via=run.team.way_to(handoff) if handoff else (),
    )
    run.record(ended)
    completes_batch = not frame.calls and not frame.started.direct
    await run.commit()
    if event.error is not None:
        timed_out = status != "error" and isinstance(event.error, TimeoutError)
        code = "tool_timeout" if timed_out else "tool_error"
        await run.report(event.error, event.tool_name, code, retryable=status == "timeout")
    if completes_batch:
        await run.announce()
    return event


def _may_retry(run: Run, call: Call, event: AfterToolCallEvent) -> bool:
    if run.cause or event.cancel or event.reason or event.status == "invalid":
        return False
    if run.frame.lost_below(call.use.id):
        return False
    if event.status == "unknown" and not event.idempotent:
        return False
    if call.attempt > run.setup.max_retries:
        run.halt_all(Cause.limit("max_retries", run.setup.max_retries))
        return False
    return True


# The end of the run.


async def close_open_calls(run: Run, how: OutsideEvent, reason: Reason) -> None:
    """Give each call that is left its result, and each that was opened its closing, even under cancellation."""
    for call in list(run.frame.calls.values()):
        while call.state != "ended":
            if call.state != "refused":
                call.reason = reason
            call.step(how)
            if call.state == "skipped":
                await _skip(run, call, reason)
                break
            with suppress(Suspend):  # If a guard asks about the result, the next round withholds it.
                await _close_as_it_stands(run, call)


async def _skip(run: Run, call: Call, reason: Reason) -> None:
    frame = run.frame
    status, text = account("cancelled", reason.message, call.effect)
    result = ToolResult.of(text, is_error=True, call_id=call.use.id)
    run.record(j.CallEnded(frame.id, now(), call.use.id, status, result, code=reason.code))
    if not frame.calls and not frame.started.direct:
        await run.announce()


async def _abandon_delegates(run: Run, call: Call, reason: Reason) -> None:
    """Close the delegates that paused or crashed and will not be entered again. Only inherited subscribers hear it."""
    for frame in run.frame.delegates.get(call.use.id, ()):
        if frame.ended:
            continue
        async with Team(run.setup, Bus(frame.agent)) as team:
            await team.open(team.bus, inherit=run.bus)
            abandoned = Run(run.tree, team, frame, run, durable=run.durable)
            abandoned.halt(Cause.cancelled(reason))
            await close_open_calls(abandoned, "cancel", reason)
            abandoned.record(j.Ended(frame.id, now(), seq := abandoned.next_seq(), "cancelled", reason))
            if not frame.started.direct:
                await abandoned.notify(AfterInvocationEvent, seq, result=frame.result(run.tree.invocation_state))
