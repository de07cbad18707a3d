"""What a running tool can do through its `ToolContext`: report progress and ask questions."""

from __future__ import annotations

import contextvars
import functools
import threading
from collections import deque
from typing import Any, NamedTuple

import anyio

from hookbus import Bus, Decision, ToolProgressEvent, freeze, now
from hookbus.lowlevel import (
    Flag,
    defer_ctrl_c,
    spawn,
    threadsafe_caller,
)
from hookbus.questions import Questions, Unanswered

from .. import journal as j
from .._journal.call import Call
from ..tool import ToolContext
from .run import Run, Suspend

_BACKLOG = 1024  # A tool that is further ahead of the subscribers loses its oldest texts.
_STORED = 100
_handover = threading.Lock()


class Subject(NamedTuple):
    """What a tool's question is about."""

    call_id: str
    tool_name: str
    input: Any


def tool_questions(call: Call) -> Questions:
    subject = Subject(call.use.id, call.use.name, call.input)
    if (hold := call.tool_hold) is None:
        return Questions(subject)
    return Questions(subject, hold.asked.values(), hold.answers, hold.pending)


class Visit:
    """One stay in a tool. Its texts are published by a task that exists only while there are some."""

    _questions: Questions | None = None
    _texts: deque[str] | None = None
    _publisher: tuple[anyio.CancelScope, Flag] | None = None
    _failure: BaseException | None = None
    _publishing = False
    _over = False
    _stored = 0

    def __init__(self, run: Run, call: Call) -> None:
        self.run = run
        self._call = call
        self._variables = contextvars.copy_context()  # Those of the run, and not of the tool.
        self._call_soon = threadsafe_caller()

    def context(self) -> ToolContext:
        run = self.run
        return _Context(
            call_id=self._call.use.id,
            agent=run.setup.name,
            session_id=run.tree.writer.journal.session_id,
            invocation_id=run.frame.id,
            state=run.tree.writer.journal.state,
            invocation_state=run.tree.invocation_state,
            context=run.tree.context,
            _visit=self,
        )

    def ask(self, name: str, **details: Any) -> Any:
        if self._over:
            raise RuntimeError("This call has ended, so nobody can answer. Ask before the tool returns.")
        self._questions = self._questions or tool_questions(self._call)
        try:
            return self._questions.ask(self._call.use.name, name, **details)
        except Unanswered:
            raise Suspend from None

    def record_questions(self) -> None:
        if self._questions is None or not (pending := self._questions.pending):
            return
        use, known = self._call.use, self._call.tool_hold.asked if self._call.tool_hold else {}
        if new := [question for question in pending if question.id not in known]:
            self.run.decided(*[Decision(use.name, "interrupt", use.id, q.name, "ToolContext") for q in new])
        self.run.record(j.Held(self.run.frame.id, now(), j.HeldTool(), pending, use.id))

    @defer_ctrl_c  # A Ctrl-C must not leave the lock held.
    def progress(self, text: str) -> None:
        with _handover:
            if self._over:  # A thread that was left behind.
                return
            if self._texts is None:
                self._texts = deque(maxlen=_BACKLOG)
            self._texts.append(text)
            if not self._publishing:
                self._publishing = True
                self._call_soon(self._start_publisher)

    @defer_ctrl_c
    async def end(self) -> None:
        """Wait until the texts are out, so that they come before the call's closing."""
        with _handover:
            self._over = True
        if self._texts is None:
            return
        self._start_publisher()
        if self._publisher:
            scope, done = self._publisher
            try:
                await done.wait()
            except anyio.get_cancelled_exc_class():  # It comes again, and the outcome must not be lost.
                self._texts.clear()
                scope.cancel()
                with anyio.CancelScope(shield=True):
                    await done.wait()
        if self._failure is not None:
            raise self._failure

    def _start_publisher(self) -> None:
        if self._publisher is None and self._texts:
            self._publisher = anyio.CancelScope(), Flag()
            spawn(functools.partial(self._publish_all, *self._publisher), context=self._variables.copy())

    async def _publish_all(self, scope: anyio.CancelScope, done: Flag) -> None:
        try:
            with scope:
                while (text := self._next_text()) is not None:
                    await self._publish(text)
        except BaseException as error:  # From a system task it would end the whole event loop.
            self._failure = error
        finally:
            self._publisher = None
            done.set()

    def _next_text(self) -> str | None:
        with _handover:
            if self._texts:
                return self._texts.popleft()
            self._publishing = False
            return None

    async def _publish(self, text: str) -> None:
        run, use = self.run, self._call.use
        event = await run.publish(run.event(ToolProgressEvent, text=text, tool_name=use.name, call_id=use.id))
        if event.text and self._stored < _STORED:
            self._stored += 1
            run.record(j.Progressed(run.frame.id, event.time, use.id, event.text))


class _Context(ToolContext, frozen=True, kw_only=True):
    _visit: Visit

    @property
    def bus(self) -> Bus:
        return self._visit.run.bus

    def progress(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError(f"progress takes a text, as in context.progress('3 of 10'), not {type(text).__name__}.")
        self._visit.progress(freeze(text))

    def interrupt(
        self, name: str, *, reason: object = None, answer_type: Any = None, expires_in: float | None = None
    ) -> Any:
        return self._visit.ask(name, reason=reason, answer_type=answer_type, expires_in=expires_in)
