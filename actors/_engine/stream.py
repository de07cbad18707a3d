"""`Agent.stream`: an observer of the invocation, read as an async iterator.

The run has a task of its own, and its observer puts each event straight into the reader's queue. A `View` leaves out
what a reader is not to see: all that a subscriber's agent does, a delegate's words, and an answer yet to be judged.
"""

from __future__ import annotations

import contextvars
import functools
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic

import anyio
from msgspec.structs import replace

from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    MessageAddedEvent,
    Result,
    Subscribable,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
    ToolResult,
    observer,
)
from hookbus.lowlevel import Flag, Output, Waiters, checkpoint_if_cancelled, outlast, protected, spawn

from .caller import caller

_BACKLOG = 1024
# A closing never waits for the reader, who may be waiting for it in `cancel`.
_DELTAS = (TextDeltaEvent, ThinkingDeltaEvent, ToolInputDeltaEvent)
_CAN_WAIT = (*_DELTAS, ToolProgressEvent, BeforeModelCallEvent, BeforeToolCallEvent)
_WITHOUT_WORDS = (BeforeToolCallEvent, ToolProgressEvent, AfterToolCallEvent, ErrorEvent)
_WITH_A_DRAFT = (AfterModelCallEvent, AfterToolCallEvent, MessageAddedEvent, BeforeResultEvent)


class View:
    """What a reader sees of the run at `depth`, which may be a delegate itself. The relay's clients have one too."""

    def __init__(self, depth: int, delegates: bool) -> None:
        self._depth, self._delegates = depth, delegates
        self._consulted: set[str] = set()  # The invocations that subscribers started, and their delegates.

    def of(self, event: AgentEvent) -> AgentEvent | None:
        """Call it in a sync observer, since it asks the run that is publishing whether an answer may be shown."""
        if event.depth > self._depth:
            if event.parent_call_id is None or event.parent_id in self._consulted:
                self._consulted.add(event.invocation_id)
                return None
            if not self._delegates and not isinstance(event, _WITHOUT_WORDS):
                return None
        return _without_draft(event) if isinstance(event, _WITH_A_DRAFT) else event


class EventStream(Generic[Output]):
    """The settled events of a run, in order. If the run fails, the iteration ends by raising."""

    def __init__(self, depth: int, delegates: bool) -> None:
        self._events: deque[AgentEvent] = deque()
        self._is_open = True  # Until the run has ended, or its reader has left.
        self._reader = Waiters()
        self._writers = Waiters()
        self._view = View(depth, delegates)
        self._result: Result | None = None
        self._error: BaseException | None = None
        self._scope = anyio.CancelScope()
        self._done = Flag()

    @property
    def result(self) -> Result[Output]:
        """The run's result, once the iteration has ended."""
        if self._result is None:
            raise RuntimeError("This run has no result. Read `result` after the `async for` has ended by itself.")
        return self._result

    def __aiter__(self) -> EventStream[Output]:
        return self

    async def __anext__(self) -> AgentEvent:
        if self._events or not self._is_open:  # Otherwise the wait is the checkpoint.
            await checkpoint_if_cancelled()
        while self._is_open and not self._events:
            await self._reader.wait()
        if not self._events:
            self._raise()
            raise StopAsyncIteration
        if len(self._events) == _BACKLOG:
            self._writers.wake_all()
        return self._events.popleft()

    def _forward(self, event: AgentEvent) -> Awaitable[None] | None:
        """Deliver in place, so that no event is ever dropped, and hold the run up while its reader is far behind."""
        shown = self._view.of(event)
        if not self._is_open or shown is None:
            return None
        self._events.append(shown)
        self._reader.wake_all()
        if len(self._events) > _BACKLOG and isinstance(event, _CAN_WAIT) and (inside := caller.get()):
            inside.run.tree.ending.wakes.add(self._writers)  # The reader may be waiting for this run, to steer it.
            return None if inside.run.cause else self._writers.wait()
        return None

    def _close(self) -> None:
        self._is_open = False
        self._reader.wake_all()
        self._writers.wake_all()

    async def _produce(self, run: Callable[[Subscribable], Awaitable[Result]], started: Flag) -> None:
        started.set()  # The run takes its turn before the reader's next step, which may be `cancel`.
        try:
            with self._scope:
                self._result = await run(observer(self._forward, name="stream", timeout=None))
        except BaseException as error:
            self._error = error
        self._close()
        self._done.set()

    def _raise(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error


def _without_draft(event: AgentEvent) -> AgentEvent | None:
    """Leave out the text that may become the answer, if a subscriber has yet to judge that."""
    inside = caller.get()
    if not (inside and inside.run.holds_text_back):
        return event
    run = inside.run
    match event:
        case BeforeResultEvent() if event.follow_up:
            return None
        case AfterModelCallEvent() if event.message:
            return replace(event, message=event.message.with_text(""))
        case MessageAddedEvent() if event.message.role == "assistant":
            return replace(event, message=event.message.with_text(""))
        case MessageAddedEvent() if event.message.results and run.frame.final_call:
            return None
        case AfterToolCallEvent() if event.tool_name in run.tools and run.tools[event.tool_name].final:
            return replace(event, result=ToolResult.of("[This result has yet to be judged.]", call_id=event.call_id))
    return event


@asynccontextmanager
async def open_stream(
    run: Callable[[Subscribable], Awaitable[Result]], depth: int, delegates: bool
) -> AsyncIterator[EventStream]:
    """The run has a task of its own and no task group, so that the block may stand in a generator."""
    stream, started = EventStream(depth, delegates), Flag()
    spawn(functools.partial(stream._produce, run, started), context=contextvars.copy_context())
    try:
        await started.wait()
        yield stream
    finally:
        stream._close()
        stream._scope.cancel()
        if not stream._done.is_set():
            await protected(outlast, stream._done)
    stream._raise()
