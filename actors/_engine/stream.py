"""`Agent.stream`: an observer of the invocation, read as an async iterator."""

from __future__ import annotations

import contextvars
import functools
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic

import anyio

from hookbus import (
    AgentEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Result,
    Subscribable,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolProgressEvent,
    observer,
)
from hookbus.lowlevel import (
    Flag,
    Waiters,
    checkpoint_if_cancelled,
    outlast,
    protected,
    spawn,
)

from .._typing import Output

_BACKLOG = 1024
# A closing never waits for the reader, who may be waiting for it in `cancel`.
_DELTAS = (TextDeltaEvent, ThinkingDeltaEvent, ToolInputDeltaEvent)
_CAN_WAIT = (*_DELTAS, ToolProgressEvent, BeforeModelCallEvent, BeforeToolCallEvent)


class EventStream(Generic[Output]):
    """The settled events of a run and its delegates, in order. If the run fails, the iteration ends by raising."""

    def __init__(self) -> None:
        self._events: deque[AgentEvent] = deque()
        self._is_open = True  # Until the run has ended, or its reader has left.
        self._reader = Waiters()
        self._writers = Waiters()
        self._depth = math.inf  # Of the run that is streamed, which may be a delegate itself.
        self._consulted: set[str] = set()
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
        await checkpoint_if_cancelled()
        while self._is_open and not self._events:
            await self._reader.wait()
        if not self._events:
            self._raise()
            raise StopAsyncIteration
        if len(self._events) <= _BACKLOG:
            self._writers.wake_all()
        return self._events.popleft()

    def _forward(self, event: AgentEvent) -> Awaitable[None] | None:
        """Deliver in place, so that no event is ever dropped, and hold the run up while its reader is far behind."""
        if not self._is_open or (self._is_consulted(event) and isinstance(event, _DELTAS)):
            return None
        self._events.append(event)
        self._reader.wake_all()
        if len(self._events) > _BACKLOG and isinstance(event, _CAN_WAIT):
            return self._writers.wait()
        return None

    def _close(self) -> None:
        self._is_open = False
        self._reader.wake_all()
        self._writers.wake_all()

    def _is_consulted(self, event: AgentEvent) -> bool:
        """Whether a subscriber of this run invoked its agent. Its summary or verdict is no part of the reply."""
        self._depth = min(self._depth, event.depth)
        if event.depth > self._depth and (event.parent_call_id is None or event.parent_id in self._consulted):
            self._consulted.add(event.invocation_id)
        return event.invocation_id in self._consulted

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


@asynccontextmanager
async def open_stream(run: Callable[[Subscribable], Awaitable[Result]]) -> AsyncIterator[EventStream]:
    """The run has a task of its own and no task group, so that the block may stand in a generator."""
    stream, started = EventStream(), Flag()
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
