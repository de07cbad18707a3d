"""One call's way, from top to bottom: judge it, record the intent, run the tool, close it.

This is the only way to a tool. Each step moves the call along the table in `_states/calls.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from hookbus import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeToolCallEvent,
    Bus,
    Decision,
    InvocationCancelled,
    Reason,
    Text,
    ToolResult,
    now,
    unwrap_group,
)
from hookbus.lowlevel import (
    Flag,
    current_time,
    native_scope,
)

from .. import journal as j
from .._journal.call import Call, Hold
from .._states.calls import WORDS, Effect
from .._states.table import Upset
from .._tools.offered import Offered
from .._tools.work import Work
from ..tool import Tool, _Run
from . import outcomes
from .around import around
from .caller import Caller, caller
from .context import Visit, tool_questions
from .ending import Cause, Halt
from .mending import without_unsendable
from .outcomes import Outcome
from .run import Run, Suspend

_ABANDONED = Reason("abandoned", "The call that it served has ended.")


async def run_call(run: Run, call_id: str, judged: Flag | None = None) -> None:
    """Take a call to its end, through its retries. Raises `Suspend` at a pause, and `Halt` if the run must end."""
    while (call := run.frame.calls.get(call_id)) and call.state != "ended":
        await run.check()
        closing = await _attempt(run, call, judged)
        if run.frame.calls.get(call_id, call) is not call:
            await run.ending.sleep(closing.retry_after)


async def _attempt(run: Run, call: Call, judged: Flag | None) -> AfterToolCallEvent:
    tool = _tool_for(run, call)
    if call.state == "lost" and tool and tool.idempotent:
        call.step("recheck")
    if call.state not in ("queued", "recheck"):  # An earlier process has done all but the closing.
        return await _close_as_it_stands(run, call)
    if expired := _wait_for_the_tools_questions(run, call):
        return await _close(run, call, outcomes.refused(expired, call.effect))
    work = Work(tool)
    try:
        input = _validate(run, call, tool, work)
    except Exception as error:
        return await _close(run, call, outcomes.invalid(str(error), call.effect))

    assert tool
    event = await _judge(run, call, tool, work, input)
    if judged is not None:
        judged.set()
    if event.cancel:
        return await _close_as_it_stands(run, call)
    run.gate()
    if event.result:
        return await _close(run, call, Outcome("supplied", event.result))

    await run.commit()  # The intent is on disk before the tool begins.
    await run.check()
    return await _close(run, call, await _execute(run, call, tool, work, event))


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
    if expired := tool_questions(call).expired():
        asker, reason = expired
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
        call.step("judging")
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
        validate=work.revise,
        tool_origin=tool._tool_origin,
    )
    await run.publish(event, hold, observe=not call.observed)
    if event.interrupts:
        raise run.hold(event, j.HeldCall(event.input, tool._real_schema, event.result), call.use.id)

    verdict: Any = "run"
    if event.cancel or run.ending.cause:
        verdict = "cancelled"
    elif event.result:
        verdict = "supplied"
    proposed = None
    if input is not event.input and not run.frame.started.direct:
        proposed = input
    run.record(j.CallJudged(run.frame.id, event.time, call.use.id, verdict, event.input, proposed, event.cancel))
    return event


# Running.


async def _execute(run: Run, call: Call, tool: Tool, work: Work, event: BeforeToolCallEvent) -> Outcome:
    visit = Visit(run, call)
    work.gate = run.gate
    timeout: TimeoutError | None = None
    began = current_time()

    async def enter() -> ToolResult:
        nonlocal began, timeout
        began = current_time()
        call.step("running")
        if tool.timeout is None:
            return await _ask(run, call, tool, visit, work)
        with native_scope() as timer:
            timer.deadline = began + tool.timeout
            return await _ask(run, call, tool, visit, work)
        raise (timeout := outcomes.timeout_of(tool))  # In here, so that an `@around` sees it.

    try:
        try:
            result = await around(run, event, enter)
        finally:
            await visit.end()
    except BaseException as raised:
        if raised is timeout:
            may_go_on = work.goes_on or run.frame.lost_below(call.use.id)
            outcome = outcomes.timed_out(raised, may_go_on=may_go_on)
        else:
            outcome = _outcome_of(run, call, visit, work, raised)
    else:
        if result is None:  # An `@around` failed before its `yield`.
            return outcomes.refused(event.cancel or Reason.of(True), call.effect)
        outcome = outcomes.returned(result)
    call.step("returned")
    if run.durable and run.tree.writer.is_open:
        run.tree.writer.record_states(by_tool=True)
    return msgspec.structs.replace(outcome, duration=current_time() - began)


async def _ask(run: Run, call: Call, tool: Tool, visit: Visit, work: Work) -> ToolResult:
    inside = Caller(run, call)
    token = caller.set(inside)
    try:
        if type(tool) is Offered:
            tool.refuse()
        return await run.bus.ask(tool, _Run(call.input, visit.context(), work))
    finally:
        caller.reset(token)
        inside.call = None
        if inside.delegates:
            await inside.end_delegates()


def _outcome_of(run: Run, call: Call, visit: Visit, work: Work, raised: BaseException) -> Outcome:
    """Return the outcome of a tool that failed. A pause or the run's end is raised on, with the call's state set."""
    error = _beyond_pause(raised)
    if error is None:
        visit.record_questions()
        run.record(j.CallSuspended(run.frame.id, now(), call.use.id))
        raise Suspend from None
    if isinstance(error, Exception) and not _is_the_runs_end(run, error):
        return outcomes.raised(error)
    if call.state == "running":
        if not work.began:
            call.step("cleared")
        elif work.goes_on and not isinstance(error, Exception):
            call.step("lost")
        else:
            call.upset("cancel")
    if isinstance(error, Exception):
        raise Halt from None
    raise error from error.__cause__


def _beyond_pause(error: BaseException) -> BaseException | None:
    """What a tool raised apart from a pause, which its nursery may have grouped with other things."""
    if isinstance(error, Suspend):
        return None
    if isinstance(error, BaseExceptionGroup):
        rest = error.split(Suspend)[1]
        return None if rest is None else unwrap_group(rest)
    return error


def _is_the_runs_end(run: Run, error: Exception) -> bool:
    """Whether the tool was stopped at its gate, or has only passed on that its delegate was."""
    cause = run.ending.cause
    if cause is None:
        return False
    return isinstance(error, Halt) or (isinstance(error, InvocationCancelled) and error.reason == cause.reason)


# Closing.


async def _close_as_it_stands(run: Run, call: Call) -> AfterToolCallEvent:
    """Close a call whose state says all that there is to say."""
    if call.state in ("in_review", "withheld"):
        return await _review(run, call)
    reason = call.reason or _ABANDONED
    await _abandon_delegates(run, call, reason)
    effect = Effect.UNKNOWN if run.frame.lost_below(call.use.id) else call.effect
    if call.state == "lost":
        return await _close(run, call, outcomes.lost())
    if call.state == "refused":
        return await _close(run, call, outcomes.refused(reason, effect))
    return await _close(run, call, outcomes.unfinished(reason, effect))


async def _close(run: Run, call: Call, outcome: Outcome) -> AfterToolCallEvent:
    if call.use.id in run.frame.delegates:
        await _abandon_delegates(run, call, outcome.reason or _ABANDONED)
    status, result, error, reason, duration = msgspec.structs.astuple(outcome)
    if call.notes or result.call_id != call.use.id:
        result = ToolResult((*result.content, *map(Text, _notes(call))), result.is_error, call.use.id)
    event = _closing(run, call, status=status, result=result, error=error, reason=reason, duration=duration)
    return await _settle(run, call, await run.publish(event), [])


async def _review(run: Run, call: Call) -> AfterToolCallEvent:
    """Have a held result judged again."""
    assert call.hold
    cancel = None
    if call.state == "withheld" and call.reason:
        cancel = Reason(call.reason.code, f"The call ended, but its result was withheld. {call.reason.message}")
    event = _closing(run, call, cancel=cancel, **msgspec.structs.asdict(call.hold.event))
    return await _settle(run, call, await run.publish(event, call.hold), _notes(call))


def _closing(run: Run, call: Call, **fields: Any) -> AfterToolCallEvent:
    use, entered = call.use, call.effect is not Effect.NONE
    fields.update(tool_name=use.name, call_id=use.id, input=call.input, attempt=call.attempt, entered=entered)
    tool = run.tools.get(use.name)
    fields["idempotent"] = bool(tool and tool.idempotent)
    return run.event(AfterToolCallEvent, tool_origin=tool._tool_origin if tool else None, **fields)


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
    if event.cancel and status == "unknown":  # The cancel has taken the place of the result that said so.
        notes = [f"[{WORDS[Effect.UNKNOWN]}]", *notes]
    why = event.cancel or event.reason
    result = without_unsendable(run, event.result, call_id)
    code, note = why.code if why else None, "\n".join(notes) or None
    run.record(j.CallEnded(frame.id, event.time, call_id, status, result, event.duration, retry, code, note))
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
    if run.ending.cause or event.cancel or event.reason or event.status == "invalid":
        return False
    if run.frame.lost_below(call.use.id):
        return False
    tool = _tool_for(run, call)
    if event.status == "unknown" and not (tool and tool.idempotent):
        return False
    if call.attempt > run.setup.max_retries:
        run.halt_all(Cause.limit("max_retries", run.setup.max_retries))
        return False
    return True


# The end of the run.


async def close_open_calls(run: Run, how: Upset, reason: Reason) -> None:
    """Give each call that is left its result, and each that was opened its closing, even under cancellation."""
    for call in list(run.frame.calls.values()):
        while call.state != "ended":
            if call.state != "refused":
                call.reason = reason
            call.upset(how)
            if call.state == "skipped":
                await _skip(run, call, reason)
                break
            with suppress(Suspend):  # If a guard asks about the result, the next round withholds it.
                await _close_as_it_stands(run, call)


async def _skip(run: Run, call: Call, reason: Reason) -> None:
    frame, outcome = run.frame, outcomes.unfinished(reason, call.effect)
    result = ToolResult.of(outcome.result, call_id=call.use.id)
    run.record(j.CallEnded(frame.id, now(), call.use.id, outcome.status, result, code=reason.code))
    if not frame.calls and not frame.started.direct:
        await run.announce()


async def _abandon_delegates(run: Run, call: Call, reason: Reason) -> None:
    """Close the delegates that paused or crashed and will not be entered again. Only inherited subscribers hear it."""
    for frame in run.frame.delegates.get(call.use.id, ()):
        if frame.ended:
            continue
        bus = Bus(frame.started.agent)
        await bus.open(inherit=run.bus)
        try:
            abandoned = Run(run.tree, run.setup, bus, frame, run, durable=run.durable)
            abandoned.ending.end(Cause.cancelled(reason))
            await close_open_calls(abandoned, "cancel", reason)
            abandoned.record(j.Ended(frame.id, now(), seq := abandoned.next_seq(), "cancelled", reason))
            if not frame.started.direct:
                await abandoned.notify(AfterInvocationEvent, seq, result=frame.result(run.tree.invocation_state))
        finally:
            await bus.aclose()
