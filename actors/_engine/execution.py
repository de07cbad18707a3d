"""One execution of a tool: its timeout, its questions and its progress, and how it turned out.

The exception that comes out of a call says little. An `@around` may have replaced it, a tool may have swallowed a
pause, and a thread runs on after its cancellation. So `Execution` notes what happens right at the tool, inside every
`@around`, and reads the outcome from those notes.
"""

from __future__ import annotations

import contextvars
import functools
import math
from collections import deque
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NoReturn

import anyio
import msgspec

from hookbus import (
    BeforeToolCallEvent,
    Bus,
    Decision,
    InvocationCancelled,
    Reason,
    Status,
    ToolProgressEvent,
    ToolResult,
    now,
)
from hookbus.lowlevel import (
    AroundFailed,
    CancelScope,
    Flag,
    Questions,
    Unanswered,
    current_time,
    freeze,
    is_cancellation,
    native_scope,
    outlast,
    spawn,
    unwrap_group,
)

from .. import journal as j
from .._errors import OutcomeUnknown
from .._journal.call import Call, Hold
from .._json_schema import Schema
from .._secrets import scrub_keys
from .._states.calls import CallEvent, Effect, account
from .._tools.output import read_answer
from .._tools.work import Work
from ..tool import Tool, ToolContext, _Run
from .caller import Caller, caller
from .ending import Halt
from .run import Run, Suspend

_BACKLOG = 1024  # A tool that is further ahead of the subscribers loses its oldest texts.
_STORED = 100


class CallOutcome(msgspec.Struct):
    """How an attempt turned out, as `AfterToolCallEvent` has it."""

    status: Status
    result: ToolResult
    error: Exception | None = None
    reason: Reason | None = None
    duration: float = 0.0


def failure(status: Status, text: str, **details: Any) -> CallOutcome:
    return CallOutcome(status, ToolResult.of(text, is_error=True), **details)


def refusal(reason: Reason, effect: Effect) -> CallOutcome:
    return failure(*account("cancelled", reason.message, effect, says_it_all=True), reason=reason)


class Offered(Tool):
    """A tool that a hook put into the request. It has no code: a hook of `BeforeToolCallEvent` supplies its result."""

    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        return Schema(self.spec.input_schema).validate(input)

    async def run(self, input: Mapping[str, Any], context: ToolContext) -> NoReturn:
        raise LookupError(f"A hook offered the tool {self.name!r}, but none set event.result for this call.")


def tool_questions(call: Call) -> Questions:
    subject = SimpleNamespace(call_id=call.use.id, tool_name=call.use.name, input=call.input)
    hold = call.tool_hold or Hold(j.HeldTool())
    return Questions(subject, hold.asked.values(), hold.answers, hold.pending, read_answer)


class Execution(Caller):
    """While its tool runs, it is the `caller` of any agent that the tool invokes."""

    _effect = Effect.NONE  # The most that the tool has done, should the `@around`s not hand its result back.
    _began: float | None = None
    _timeout: TimeoutError | None = None
    _questions: Questions | None = None

    def __init__(self, run: Run, call: Call, tool: Tool, work: Work) -> None:
        self.run, self._call, self._tool, self._work = run, call, tool, work
        self._timer = None if tool.timeout is None else anyio.CancelScope()
        self.progress = Progress(run, call)
        work.gate = run.gate

    async def perform(self, event: BeforeToolCallEvent) -> CallOutcome:
        """Run the tool. A pause or the run's end is raised, with the call in the state that this leaves it in."""
        run, call = self.run, self._call
        try:
            try:
                result = await (self._within(self._timer, event) if self._timer else run.around(event, self._enter))
            finally:
                if self.call:  # The tool was left behind. Its delegates are ours, and close before the call does.
                    self.call = None
                    await self.end_delegates()
                await self.progress.end()
        except BaseException as error:
            outcome = self._outcome_of(unwrap_group(error))
        else:
            if result is None:  # An `@around` failed before its `yield`.
                return refusal(event.cancel or Reason.of(True), call.effect)
            outcome = CallOutcome("error" if result.is_error else "ok", result)
        call.step("return")
        if run.durable and run.tree.writer.is_open:
            run.tree.writer.record_states(by_tool=True)
        outcome.duration = 0.0 if self._began is None else current_time() - self._began
        return outcome

    async def _within(self, timer: anyio.CancelScope, event: BeforeToolCallEvent) -> ToolResult | None:
        with timer:
            return await self.run.around(event, self._enter)
        raise self._time_out()  # The tool has ignored its cancellation, and was left behind.

    async def _enter(self) -> ToolResult:
        """The action that the `@around`s surround, so they see a timeout and a pause as exceptions."""
        self.run.gate()
        self._call.step("start")
        self._began, self._effect = current_time(), Effect.UNKNOWN
        try:
            result = await self._ask_tool()
        except BaseException as error:
            rest = _without_pause(error)
            if isinstance(rest, Exception):
                self._effect = Effect.RAN
            elif rest is None or not self._work.goes_on:
                self._effect = Effect.PARTIAL
            if self._timer and self._timer.cancel_called and is_cancellation(error):
                raise self._time_out() from None
            if rest is None or (self.is_pausing and isinstance(rest, Exception) and not self._is_the_runs_end(rest)):
                self._pause()
            raise
        if self.is_pausing:  # The tool has swallowed it, as `gather(return_exceptions=True)` does.
            self._pause()
        return result

    async def _ask_tool(self) -> ToolResult:
        run, tool = self.run, self._tool
        context = _Context(
            call_id=self._call.use.id,
            agent=run.setup.name,
            session_id=run.journal.session_id,
            invocation_id=run.frame.id,
            state=run.journal.state,
            invocation_state=run.tree.invocation_state,
            context=run.tree.context,
            _execution=self,
        )
        if type(tool) is Offered:
            await tool.run(self._call.input, context)
        if self._timer and tool.timeout:
            self._timer.deadline = current_time() + tool.timeout
        self.call = self._call
        token = caller.set(self)
        try:
            return await run.bus.ask(tool, _Run(self._call.input, context, self._work))
        finally:
            caller.reset(token)
            self.call = None
            if self._timer:
                self._timer.deadline = math.inf
            await self.end_delegates()

    def _time_out(self) -> TimeoutError:
        self._timeout = TimeoutError(
            f"The tool {self._tool.name} did not finish within {self._tool.timeout:g} seconds."
        )
        return self._timeout

    def _pause(self) -> NoReturn:
        self._effect = Effect.PARTIAL
        if self._tool.reentrant or self._tool.idempotent:
            raise Suspend from None
        raise RuntimeError(
            f"The tool {self._tool.name} had to pause for a question, and would be entered again from its top. If what "
            "it does before the question may happen twice, say so with @tool(reentrant=True)."
        ) from None

    def _is_the_runs_end(self, error: BaseException) -> bool:
        """Whether the tool was stopped at its gate, or has only passed on that its delegate was."""
        cause = self.run.cause
        if cause and isinstance(error, InvocationCancelled):
            return error.reason == cause.reason
        return not isinstance(error, Exception) or (cause is not None and isinstance(error, Halt))

    def _outcome_of(self, error: BaseException) -> CallOutcome:
        run, call = self.run, self._call
        effect = self._effect if self._work.began else Effect.NONE
        if isinstance(error, Suspend):
            self._record_questions()
            run.record(j.CallSuspended(run.frame.id, now(), call.use.id))
            raise error
        if self._is_the_runs_end(error):
            if call.state == "running":
                call.step(_CUT_SHORT[effect])
            raise Halt() if isinstance(error, Exception) else error
        assert isinstance(error, Exception)
        is_timeout = error is self._timeout or (isinstance(error, TimeoutError) and effect is not Effect.RAN)
        text = scrub_keys("\n".join(_describe(error, with_type=not is_timeout)))
        if isinstance(error, OutcomeUnknown | AroundFailed) or (is_timeout and run.frame.lost_below(call.use.id)):
            effect = Effect.UNKNOWN
        if effect is Effect.UNKNOWN:
            why = f"{text} It may still be running." if is_timeout else text
            return failure(*account("unknown", why, effect), error=error)
        return failure("timeout" if is_timeout else "error", text, error=error)

    # The tool's own questions.

    def ask(self, name: str, **details: Any) -> Any:
        if self.call is None:
            raise RuntimeError("This call has ended, so nobody can answer. Ask before the tool returns.")
        self._questions = self._questions or tool_questions(self._call)
        try:
            return self._questions.ask(self._call.use.name, name, **details)
        except Unanswered:
            self.is_pausing = True
            raise Suspend from None

    def _record_questions(self) -> None:
        if not (self._questions and self._questions.pending):
            return
        run, use = self.run, self._call.use
        fresh = self._questions.fresh()
        run.decided(*[Decision(use.name, "interrupt", use.id, new.name, "ToolContext") for new in fresh])
        run.record(j.Held(run.frame.id, now(), j.HeldTool(), self._questions.pending, use.id))


# The event in the table of a call that the run's end has cut short, by what its tool had done.
_CUT_SHORT: Mapping[Effect, CallEvent] = {
    Effect.NONE: "turn_back",
    Effect.RAN: "cancel",
    Effect.PARTIAL: "cancel",
    Effect.UNKNOWN: "abandon",
}


def _without_pause(error: BaseException) -> BaseException | None:
    """What a tool raised apart from a pause, which its task group may have put together with other things."""
    rest = BaseExceptionGroup("", [error]).split(Suspend)[1]
    return rest and unwrap_group(rest)


def _describe(error: BaseException, *, with_type: bool) -> Iterator[str]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _describe(each, with_type=True)
        return
    try:
        text = str(error)
    except Exception:
        text = "(its text cannot be read)"
    is_ours = isinstance(error, OutcomeUnknown | AroundFailed)
    yield f"{type(error).__name__}: {text}" if with_type and not is_ours else text


class Progress:
    """A tool's texts on their way to the subscribers. A task publishes them, which exists only while there are some."""

    _publisher: tuple[CancelScope, Flag] | None = None
    _failure: BaseException | None = None
    _is_due = False  # The loop has been asked to look at `_texts`.
    _is_over = False
    _stored = 0

    def __init__(self, run: Run, call: Call) -> None:
        self._run, self._use = run, call.use
        self._texts: deque[str] = deque(maxlen=_BACKLOG)
        self._variables = contextvars.copy_context()  # Those of the run, and not of the tool.

    def add(self, text: str) -> None:
        """Any thread may call this, even one that was left behind."""
        if self._is_over:
            return
        self._texts.append(text)
        if not self._is_due:
            self._is_due = True
            self._run.tree.loop.call_soon(self._start_publisher)

    async def end(self) -> None:
        """Wait until the texts are out, so that they come before the call's closing."""
        self._start_publisher()
        self._is_over = True
        if self._publisher:
            scope, done = self._publisher
            try:
                await done.wait()
            except anyio.get_cancelled_exc_class():  # It comes again, and the tool's outcome must not be lost.
                self._texts.clear()
                scope.cancel()
                await outlast(done)
        if self._failure is not None:
            raise self._failure

    def _start_publisher(self) -> None:
        self._is_due = False
        if self._texts and not self._publisher and not self._is_over:
            self._publisher = native_scope(), Flag()
            spawn(functools.partial(self._publish, *self._publisher), context=self._variables.copy())

    async def _publish(self, scope: CancelScope, done: Flag) -> None:
        run, use = self._run, self._use
        try:
            with scope:
                while self._texts:
                    event = run.event(ToolProgressEvent, text=self._texts.popleft(), tool_name=use.name, call_id=use.id)
                    await run.publish(event)
                    if event.text and self._stored < _STORED:
                        self._stored += 1
                        run.record(j.Progressed(run.frame.id, event.time, use.id, event.text))
        except BaseException as error:  # A spawned task must raise nothing.
            self._failure = error
        self._publisher = None
        done.set()


class _Context(ToolContext, frozen=True, kw_only=True):
    _execution: Execution

    @property
    def bus(self) -> Bus:
        return self._execution.run.bus

    def progress(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"progress takes a text, as in context.progress('3 of 10'), not {type(text).__name__}.")
        self._execution.progress.add(freeze(text))

    def interrupt(
        self, name: str, *, reason: object = None, answer_type: Any = None, expires_in: float | None = None
    ) -> Any:
        return self._execution.ask(name, reason=reason, answer_type=answer_type, expires_in=expires_in)
