"""Run subscribers over one event, with no agent."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from contextvars import copy_context
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from hookbus import (
    AfterToolCallEvent,
    AgentEvent,
    Answer,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Bus,
    ErrorEvent,
    Event,
    History,
    Interrupt,
    Subscribable,
    ToolResult,
    now,
    observer,
)
from hookbus.lowlevel import freeze, in_loop

from .._engine.answers import checked
from .._errors import AnswerError
from .._tools.output import read_answer
from ..journal import HeldCall
from ._scripted import ScriptedModel

E = TypeVar("E", bound=Event)

_numbers = itertools.count(1)
_MOST_ANSWERS = 300  # A guard may ask in a loop, once for each item.


class Outcome(msgspec.Struct, Generic[E], frozen=True):
    """`code` is the reason's, for an event that was denied or stopped. `event` is as the subscribers left it."""

    verdict: Literal["allowed", "denied", "stopped", "asked"]
    code: str | None
    event: E

    def __bool__(self) -> bool:
        raise TypeError("An outcome is neither true nor false. Write: assert outcome.verdict == 'allowed'.")


async def dispatch(event: E, hooks: Subscribable, *, answers: Mapping[str, Any] | None = None) -> Outcome[E]:
    """Publish a copy of the event to `hooks`, as an agent would, and answer their questions.

    `answers` is keyed by a question's name, or by the name of the subscriber that asks it. If any subscriber fails,
    its exception is raised here: an agent would cancel, and a test would take that for a denial.
    """
    if not isinstance(event, Event):
        raise TypeError("The event comes first, as in dispatch(BeforeToolCallEvent(tool_name='search'), [my_guard]).")
    event = _completed(event)
    failures: list[ErrorEvent] = []
    async with aclosing(Bus("test")) as bus:
        bus.subscribe(hooks)
        await bus.open()
        if not bus.subscribers(type(event)):
            raise ValueError(f"No subscriber listens to {type(event).__name__}, so nothing would be tested.")
        bus.subscribe(ErrorEvent, observer(failures.append))
        settled = await _answer(bus, await bus.publish(event), answers or {})
    for failure in failures:
        if failure is not event:
            failure.error.add_note(f"The subscriber {failure.source!r} failed [{failure.code}]. That is no decision.")
            raise failure.error
    if reason := settled.stopped or settled.cancel:
        return Outcome("stopped" if settled.stopped else "denied", reason.code, settled)
    return Outcome("asked" if settled.interrupts else "allowed", None, settled)


def dispatch_sync(event: E, hooks: Subscribable, *, answers: Mapping[str, Any] | None = None) -> Outcome[E]:
    """`dispatch`, for a test that is not async. Async subscribers run on an asyncio loop of their own."""
    if in_loop():  # A thread can run only one.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, lambda: dispatch_sync(event, hooks, answers=answers)).result()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # It leaves the thread's own loop set.
        return runner.run(dispatch(event, hooks, answers=answers))


def _completed(event: E) -> E:
    """Fill in and convert what an agent would have. A constructor does neither."""
    fields: dict[str, Any] = {}
    if isinstance(event, AgentEvent):
        fields.update(time=event.time or now(), seq=event.seq or next(_numbers))
    if isinstance(event, BeforeToolCallEvent | AfterToolCallEvent):
        fields.update(call_id=event.call_id or f"call_{next(_numbers)}", input=freeze(event.input))
        if event.result is not None:
            failed = isinstance(event, AfterToolCallEvent) and event.status not in ("ok", "supplied")
            fields["result"] = ToolResult.of(event.result, is_error=failed, call_id=fields["call_id"])
    if isinstance(event, BeforeModelCallEvent):
        fields.update(
            messages=History(list(event.messages or event.history)),
            history=History(list(event.history or event.messages)),
            tools=tuple(event.tools),
            model=event.model or ScriptedModel([]),
        )
    return replace(event, **fields)


async def _answer(bus: Bus, event: E, answers: Mapping[str, Any]) -> E:
    """Resume the event with one answer at a time, for as long as there is one for a question that waits."""
    asked: dict[str, Interrupt] = {}
    given: dict[str, Answer] = {}
    used: list[str] = []
    while answerable := [(q, key) for q in event.interrupts for key in (q.subscriber, q.name) if key in answers]:
        question, key = answerable[0]
        if len(used) >= _MOST_ANSWERS:
            raise AnswerError(f"The answer to {key!r} was given again and again, and its guard never takes it.")
        asked |= {waiting.id: waiting for waiting in event.interrupts}
        call = HeldCall(event.input, {}) if isinstance(event, BeforeToolCallEvent) else None
        answer = checked(question, answers[key], call)
        # An edit is made once. Otherwise two of them would undo each other for ever.
        given[question.id] = Answer(answer.value) if key in used else answer
        used.append(key)
        edited = _edited(event, given[question.id])
        event = await bus.resume(edited, asked.values(), given, waiting=event.interrupts, _reread=read_answer)
        if any(decision.slot == "input" for decision in event.decisions):  # Hooks have changed an edit.
            asked, given = {}, {}
    for key in answers:
        if key not in used and not event.cancel:
            names = ", ".join(repr(question.name) for question in event.interrupts) or "none"
            raise AnswerError(f"Nobody asked {key!r}. The questions that wait are: {names}.")
    return event


def _edited(event: E, answer: Answer) -> E:
    if answer.input is None or not isinstance(event, BeforeToolCallEvent):
        return replace(event)
    return replace(
        event, input=answer.input, unedited=event.input if event.unedited is None else event.unedited, result=None
    )
