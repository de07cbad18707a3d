"""`BlockingAgent`: an agent for code that runs no event loop.

Each call is handed to a loop in another thread, and waited for. Inside a sync tool that is the loop of the tool's own
run, so that the agent is a delegate like any other. Elsewhere it is one asyncio loop in a daemon thread.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from typing_extensions import TypeForm

from hookbus import AgentEvent, History, Interrupt, Result, Subscription
from hookbus.lowlevel import Flag, Job, Loop, Output, current_loop

from ._engine.caller import caller
from ._engine.stream import EventStream
from ._typing import AgentOptions, Content, DelegateOptions, Hooks, InvokeOptions, ResumeOptions, StreamOptions
from .agent import Agent
from .model import Model
from .tool import Tool

P = ParamSpec("P")
T = TypeVar("T")

_background: dict[int, concurrent.futures.Future[Loop]] = {}  # By process, since a forked one inherits no threads.


def background_loop() -> Loop:
    """This process's asyncio loop for callers that have none, in a daemon thread."""
    started = concurrent.futures.Future[Loop]()
    if _background.setdefault(os.getpid(), started) is started:
        threading.Thread(target=_serve, args=[started], name="hookbus", daemon=True).start()
    return _background[os.getpid()].result()


def _serve(started: concurrent.futures.Future[Loop]) -> None:
    loop = asyncio.new_event_loop()
    loop.call_soon(lambda: started.set_result(current_loop()))
    while True:  # asyncio lets an exit out of any task, and other agents still need the loop.
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


def _or_background(loop: Loop | None) -> Loop:
    return loop if loop and loop.is_running() else background_loop()


def _can_wait_for(loop: Loop) -> bool:
    """A dropped generator is closed wherever it is collected: in the loop's own thread, or after that has frozen."""
    return loop.is_elsewhere() and not sys.is_finalizing()


@contextmanager
def _cancelled_by_ctrl_c(job: Job[T]) -> Iterator[None]:
    """Ctrl-C cancels the job and waits for it. A second one does not wait."""
    try:
        yield
    except BaseException:
        if job.cancel():
            concurrent.futures.wait([job.outcome])
        raise


def _block(loop: Loop, work: Callable[[], Awaitable[T]]) -> T:
    job = Job(loop, work)
    with _cancelled_by_ctrl_c(job):
        concurrent.futures.wait([job.start().outcome])
    return job.outcome.result()


class BlockingStream(Generic[Output]):
    """What `BlockingAgent.stream` gives: an iterator of settled events, and after its end the `result`."""

    def __init__(self, loop: Loop, events: EventStream[Output]) -> None:
        self._loop = loop
        self._events = events

    @property
    def result(self) -> Result[Output]:
        """The run's result, once the iteration has ended by itself."""
        return self._events.result

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> AgentEvent:
        event = _block(self._loop, lambda: anext(self._events, None))
        if event is None:
            raise StopIteration
        return event


def _blocking(method: Callable[Concatenate[Agent, P], Awaitable[T]]) -> Callable[Concatenate[BlockingAgent, P], T]:
    @functools.wraps(method)
    def block(self: BlockingAgent, /, *arguments: P.args, **options: P.kwargs) -> T:
        return _block(self._loop(), lambda: method(self._agent, *arguments, **options))

    return cast("Callable[Concatenate[BlockingAgent, P], T]", block)


class BlockingAgent:
    """`Agent` with no `async` and no `await`. Any thread may call it, and Ctrl-C cancels the run.

    Async tools, subscribers and lifespans run on an asyncio loop in the background.
    """

    _opened_on: Loop | None = None

    def __init__(self, model: Model, *, hooks: Hooks = (), **options: Unpack[AgentOptions]) -> None:
        self._agent = Agent(model, hooks=hooks, **options)
        self.explain = self._in_loop(self._agent.explain)
        self.statistics = self._in_loop(self._agent.statistics)
        if TYPE_CHECKING:
            self.add_hook = self._agent.add_hook

    if not TYPE_CHECKING:

        def add_hook(self, *subscription, **options):
            """As `Agent.add_hook`."""
            handle = self._in_loop(self._agent.add_hook)(*subscription, **options)
            return Subscription(self._in_loop(handle.unsubscribe))

    def _loop(self) -> Loop:
        inside = caller.get()
        loop = _or_background(inside.run.tree.loop if inside else self._opened_on)
        if not loop.is_elsewhere():
            raise RuntimeError(
                "A BlockingAgent would block the event loop that it needs. Use it in a sync tool or in a subscriber "
                "with blocking=True. In async code, await an Agent."
            )
        return loop

    def _in_loop(self, function: Callable[P, T]) -> Callable[P, T]:
        """Have a plain method called in the agent's own thread, since a run may be changing what it reads."""

        def call(*arguments: P.args, **options: P.kwargs) -> T:
            async def work() -> T:
                return function(*arguments, **options)

            if self._opened_on and self._opened_on.is_running() and self._opened_on.is_elsewhere():
                return _block(self._opened_on, work)
            return function(*arguments, **options)

        return call

    if TYPE_CHECKING:  # A `ParamSpec` cannot carry overloads.

        @overload
        def invoke(self, prompt: Content, *, output: TypeForm[T], **options: Unpack[InvokeOptions]) -> Result[T]: ...
        @overload
        def invoke(self, prompt: Content, *, output: Any = None, **options: Unpack[InvokeOptions]) -> Result[Any]: ...
        def invoke(self, prompt: Content, **options: Any) -> Result:
            """As `Agent.invoke`, and waits for the result."""

        @overload
        def resume(
            self, answers: Mapping[str, Any] | None = None, *, output: TypeForm[T], **options: Unpack[ResumeOptions]
        ) -> Result[T]: ...
        @overload
        def resume(
            self, answers: Mapping[str, Any] | None = None, *, output: Any = None, **options: Unpack[ResumeOptions]
        ) -> Result[Any]: ...
        def resume(self, answers: Mapping[str, Any] | None = None, **options: Any) -> Result:
            """As `Agent.resume`, and waits for the result."""
    else:
        invoke = _blocking(Agent.invoke)
        resume = _blocking(Agent.resume)

    call_tool = _blocking(Agent.call_tool)
    cancel = _blocking(Agent.cancel)
    add_tools = _blocking(Agent.add_tools)
    remove_tools = _blocking(Agent.remove_tools)

    def __enter__(self) -> Self:
        loop = self._loop()
        _block(loop, self._agent.__aenter__)
        self._opened_on = loop
        return self

    def __exit__(self, *exception: object) -> None:
        loop, self._opened_on = _or_background(self._opened_on), None
        if _can_wait_for(loop):
            _block(loop, self._agent.__aexit__)
        else:
            Job(loop, self._agent.__aexit__).start()

    @overload
    def stream(
        self, prompt: Content | None = None, *, output: TypeForm[T], **options: Unpack[StreamOptions]
    ) -> AbstractContextManager[BlockingStream[T]]: ...
    @overload
    def stream(
        self, prompt: Content | None = None, *, output: Any = None, **options: Unpack[StreamOptions]
    ) -> AbstractContextManager[BlockingStream[Any]]: ...
    @contextmanager
    def stream(self, prompt: Any = None, **options: Any) -> Iterator[BlockingStream]:
        """`invoke`, or with no prompt `resume`, as an iterator of settled events. Leaving early cancels the run."""
        loop, left = self._loop(), Flag()
        opened = concurrent.futures.Future[EventStream]()

        async def hold_open() -> None:
            async with self._agent.stream(prompt, **options) as events:
                opened.set_result(events)
                await left.wait()

        holder = Job(loop, hold_open)
        with _cancelled_by_ctrl_c(holder):
            either: list[concurrent.futures.Future[Any]] = [holder.start().outcome, opened]
            concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
        try:
            if opened.done():
                yield BlockingStream(loop, opened.result())
        finally:
            loop.call_soon(left.set)
            if _can_wait_for(loop):
                with _cancelled_by_ctrl_c(holder):
                    concurrent.futures.wait([holder.outcome])
        holder.outcome.result()

    def as_tool(self, **options: Unpack[DelegateOptions]) -> Tool:
        """This agent as another's tool. It takes the options of `Agent.as_tool`."""
        return self._agent.as_tool(**options)

    @property
    def name(self) -> str:
        """As `Agent.name`."""
        return self._agent.name

    @property
    def session_id(self) -> str:
        """As `Agent.session_id`."""
        return self._agent.session_id

    @property
    def messages(self) -> History:
        """As `Agent.messages`."""
        return self._agent.messages

    @property
    def state(self) -> dict[str, Any]:
        """As `Agent.state`."""
        return self._agent.state

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """As `Agent.interrupts`."""
        return self._in_loop(lambda: self._agent.interrupts)()
