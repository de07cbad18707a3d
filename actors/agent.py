"""`Agent`: the facade over a model, its tools, their subscribers and a session."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Self, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from hookbus import (
    Actor,
    Bus,
    Event,
    Explanation,
    History,
    Interrupt,
    Message,
    Options,
    Reason,
    Result,
    Statistics,
    Subscribable,
    Subscription,
    ToolResult,
    ToolUse,
)
from hookbus.lowlevel import Lane, clean, freeze, protected, whole

from ._engine.as_tool import AgentTool
from ._engine.ending import Order
from ._engine.prompt import Prompt
from ._engine.runner import Runner
from ._engine.setup import Setup, Task, as_message, new_id
from ._engine.stream import EventStream, open_stream
from ._engine.team import Handoff
from ._errors import InvocationPaused
from ._journal import state as _state
from ._journal.writer import Journal, check_session_id, check_store
from ._pool import PoolMember
from ._tools.output import OutputType
from ._tools.toolbox import Toolbox
from ._typing import Content, Hooks, InvokeOptions, ResumeOptions, StreamOptions, System
from .journal import Store
from .model import Model
from .tool import Tool

__all__ = ["Agent"]

E = TypeVar("E", bound=Event)
T = TypeVar("T")


class Agent(Actor):
    """Use it with `async with`, or spawn it on a bus that it shares with others.

    `system` is a text, or a function of the `BeforeModelCallEvent` that returns one, and may be async.
    `state` gives the values of keys that the session lacks, and `messages` the history if it has none. With a `store`,
    `session` names the session to create or continue. A limit ends the run with a result whose `stop_reason` is the
    limit's name. `hooks` takes subscribers, or a map of callbacks, as in `{"pre_tool_use": [check]}`.

    It is an actor that takes `Prompt`s. One that an agent's run tells is a hop further than that run's own prompt, and
    past `max_hops` it is a dead letter, so that agents cannot keep each other talking for ever.
    """

    def __init__(
        self,
        model: Model,
        *,
        tools: Iterable[Any] = (),
        hooks: Hooks = (),
        system: System = None,
        name: str = "agent",
        state: Mapping[str, Any] | None = None,
        messages: Iterable[Message] = (),
        store: Store | None = None,
        session: str | None = None,
        max_turns: int = 100,
        max_retries: int = 8,
        max_follow_ups: int = 8,
        max_depth: int = 5,
        max_hops: int = 100,
        max_parallel: int = 8,
    ) -> None:
        limits: dict[str, Any] = {"max_turns": max_turns, "max_retries": max_retries, "max_follow_ups": max_follow_ups}
        limits |= {"max_depth": max_depth, "max_hops": max_hops, "max_parallel": max_parallel}
        _check_arguments(model, system, name, store, session, limits)
        self.name = name
        self._bus = Bus(name)
        given = {"state=": state or None, "store=": store, "session=": session}
        of_a_session = tuple(option for option, value in given.items() if value is not None)
        system = system if callable(system) else freeze(system)
        hooks = _subscribers(hooks)
        toolbox, history = Toolbox(tools, hooks), _history(messages)
        self._setup = Setup(self, name, self._bus, model, system, toolbox, history, of_a_session, **limits)
        defaults = _state.copied({} if state is None else state, "state")
        self._journal = Journal(store, session or new_id(), defaults)
        self._runner = Runner(self._setup, self._journal)
        self._bus.subscribe(model)
        self._bus.subscribe(hooks)
        self._home: Bus | None = None  # The bus that `async with` opens.

    @property
    def session_id(self) -> str:
        """The id that was given as `session`, or else a random one."""
        return self._journal.session_id

    @property
    def messages(self) -> History:
        """A read-only snapshot of the conversation."""
        return self._journal.session.messages

    @property
    def state(self) -> dict[str, Any]:
        """JSON that lasts as long as the session, and that the model never sees."""
        return self._journal.state

    @property
    def interrupts(self) -> tuple[Interrupt, ...]:
        """The questions that were waiting when this agent started, or last ran."""
        return self._journal.session.interrupts

    async def __aenter__(self) -> Self:
        if self._home:
            raise RuntimeError(f"{self.name!r} is already inside an `async with`. Share the running agent instead.")
        await (home := Bus(self.name)).open()
        await home.spawn(self)
        self._home = home
        return self

    async def __aexit__(self, *exception: object) -> None:
        home, self._home = self._home, None
        if home:
            await home.aclose()

    async def on_spawn(self, bus: Bus) -> None:
        try:
            await protected(self._runner.open)
        except BaseException:
            if self._setup.is_running:  # It had started when its spawner was cancelled, so nobody else will stop it.
                await self.on_stop()
            raise

    async def on_stop(self) -> None:
        await protected(self._runner.close)

    def _progress(self) -> int:
        return self._journal.session.entries

    def _as_pool_member(self, factory: Callable[[], Actor], key: Callable[[Any], Hashable] | None) -> Actor:
        return PoolMember(self._runner, factory, key)

    @Lane.receive
    async def _receive_prompt(self, prompt: Prompt) -> Result:
        options = {"invocation_state": prompt.invocation_state, "context": prompt.context, "output": prompt.output}
        return await self._runner.receive(functools.partial(self.invoke, prompt.content, **options))

    @overload
    def add_hook(self, subscriber: Subscribable, /, **options: Unpack[Options]) -> Subscription: ...
    @overload
    def add_hook(self, on: type[E], handler: Callable[[E], object], /, **options: Unpack[Options]) -> Subscription: ...
    @overload
    def add_hook(self, on: Any, handler: Callable[[Any], object], /, **options: Unpack[Options]) -> Subscription: ...
    def add_hook(self, *subscription: Any, **options: Any) -> Subscription:
        """`Bus.subscribe`, in this agent's scope, before or after it starts."""
        return self._setup.toolbox.subscribe(self._bus, *subscription, **options)

    def explain(self) -> Explanation:
        """For each event, its subscribers in the order in which they will run. Print it for a table."""
        return self._setup.toolbox.explained(self._bus.explain())

    def statistics(self) -> Statistics:
        """Counts and times of the subscribers that hear it. `actors` has this agent and its queue, then its parts."""
        return self._bus.statistics()

    async def add_tools(self, *tools: Any) -> None:
        """Offer more tools, from the next request on. They are what `tools=` takes. The agent need not have started."""
        await self._setup.toolbox.add(self._bus if self._setup.is_running else None, tools)

    async def remove_tools(self, *names: str) -> None:
        """Stop offering these tools, from the next request on. Calls that the model has made already still run."""
        self._runner.require_running()
        self._setup.toolbox.remove(names)

    @overload
    async def invoke(self, prompt: Content, *, output: TypeForm[T], **options: Unpack[InvokeOptions]) -> Result[T]: ...
    @overload
    async def invoke(self, prompt: Content, *, output: Any = None, **options: Unpack[InvokeOptions]) -> Result[Any]: ...
    async def invoke(
        self,
        prompt: Content,
        *,
        hooks: Hooks = (),
        invocation_state: Mapping[str, Any] | None = None,
        context: Any = None,
        output: Any = None,
        steer: bool = False,
        by: str | None = None,
    ) -> Result:
        """Run until the model is done, a limit is reached, or a guard asks: then the result has `interrupts`.

        Inside a tool or a subscriber this runs as a delegate, with a history of its own and the root's states.

        Args:
            prompt: A text, or a list of texts, `Image`s and `Document`s.
            hooks: Subscribers for this invocation alone.
            invocation_state: JSON that lasts as long as the invocation, across its pauses.
            context: Anything that subscribers and tools should reach. It is never stored.
            output: A type. The final reply is validated against it, and becomes `result.output`.
            steer: End the invocation that is running or paused, at its next boundary, and do not wait behind it.
            by: Who wrote the prompt.
        """
        task = Task(as_message(prompt), _output(output), _author(by))
        return await self._runner.call(self._runner.invoke, task, _subscribers(hooks), invocation_state, context, steer)

    async def call_tool(
        self, name: str, input: Mapping[str, Any] | None = None, *, hooks: Hooks = (), context: Any = None
    ) -> ToolResult:
        """Call a tool through the same subscribers, outside the history. A question raises `InvocationPaused`."""
        if not isinstance(name, str) or not isinstance(input, Mapping | None):
            raise TypeError("Call it as call_tool('name', {'key': value}).")
        use = ToolUse(f"direct_{new_id()}", name, {} if input is None else input)
        result = await self._runner.call(self._runner.invoke, Task(use), _subscribers(hooks), None, context)
        if result.stop_reason == "interrupt":
            raise InvocationPaused(result)
        return result.tool_calls[-1].result

    @overload
    async def resume(
        self, answers: Mapping[str, Any] | None = None, *, output: TypeForm[T], **options: Unpack[ResumeOptions]
    ) -> Result[T]: ...
    @overload
    async def resume(
        self, answers: Mapping[str, Any] | None = None, *, output: Any = None, **options: Unpack[ResumeOptions]
    ) -> Result[Any]: ...
    async def resume(
        self,
        answers: Mapping[str, Any] | None = None,
        *,
        hooks: Hooks = (),
        context: Any = None,
        by: str | None = None,
        retired: Sequence[str] = (),
        output: Any = None,
    ) -> Result:
        """Go on after a pause, with answers keyed by interrupt id, or after a crash, with none.

        `by` records who answered. Give the invocation's `hooks` and `output` again, or name in `retired` the hooks
        and guards that are gone for good.
        """
        if not isinstance(answers, Mapping | None) or not isinstance(by, str | None) or isinstance(retired, str):
            raise TypeError("Call it as resume({interrupt.id: answer}, by='name', retired=['old_guard']).")
        task = Task(None, _output(output), _author(by))
        gone = tuple(freeze(list(retired)))
        return await self._runner.call(self._runner.resume, task, answers or {}, _subscribers(hooks), context, gone)

    @overload
    def stream(
        self, prompt: Content | None = None, *, output: TypeForm[T], **options: Unpack[StreamOptions]
    ) -> AbstractAsyncContextManager[EventStream[T]]: ...
    @overload
    def stream(
        self, prompt: Content | None = None, *, output: Any = None, **options: Unpack[StreamOptions]
    ) -> AbstractAsyncContextManager[EventStream[Any]]: ...
    def stream(
        self, prompt: Content | None = None, *, hooks: Hooks = (), delegates: bool = False, **options: Any
    ) -> AbstractAsyncContextManager[EventStream]:
        """`invoke`, or with no prompt `resume`, as a stream of settled events. Leaving early cancels the run.

        It takes their options, as in `stream(answers={...}, by="name")`. It has the words of the agent that is
        answering, and the tool events of its delegates. With `delegates` it has all their events.
        """
        if self._runner.other_loop():
            raise RuntimeError(f"{self.name!r} runs on another thread's loop. Stream it there, or use invoke.")
        depth = 0 if prompt is None else self._runner.next_depth()
        run = self.resume if prompt is None else functools.partial(self.invoke, as_message(prompt).content)
        return open_stream(lambda reader: run(hooks=[_subscribers(hooks), reader], **options), depth, delegates)

    async def cancel(
        self, reason: bool | str | Reason = "The run was cancelled.", *, keep_text: bool = False, by: str | None = None
    ) -> bool:
        """End the session's invocation, running, paused or crashed, here or in another process, and wait for that.

        Return False if there was none. A delegate's run is a part of its root's invocation, so cancel the root.
        With `keep_text`, what has been streamed stays in the history and in the result. `by` records who asked.
        """
        return await self._runner.call(self._runner.cancel, Order(Reason.of(reason), _author(by), bool(keep_text)))

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        timeout: float | None = None,
        parallel: bool = False,
        history: bool = False,
        output: Any = None,
        handoff: bool = False,
        final: bool = False,
    ) -> Tool:
        """This agent as another's tool, named after it and taking `prompt`. It starts and stops with that agent.

        With `history` it starts from a copy of its caller's. With `output`, a type, it answers in JSON of that type.
        With `handoff` the conversation passes to it, for this invocation and later ones, until it hands on.
        """
        name = name or re.sub(r"[^a-zA-Z0-9_-]", "_", self.name)
        if handoff:
            if timeout or parallel or final or output is not None:
                raise TypeError(
                    f"After a handoff {self.name!r} goes on with its caller's conversation and output, so it takes no "
                    "timeout=, parallel=, final= or output=. Leave them out, or leave out handoff=True."
                )
            description = description or f"Hand the conversation to the agent {self.name}, which answers from then on."
            return Handoff(self._setup, name=name, description=description)
        self._setup.require_no_session()
        return AgentTool(
            self._runner,
            history=history,
            output=_output(output),
            name=name,
            description=description or f"Give a task to the agent {self.name}.",
            timeout=timeout,
            parallel=parallel,
            final=final,
        )


def _subscribers(hooks: Hooks) -> Subscribable:
    if not isinstance(hooks, Mapping):
        return hooks
    from .bridges.callbacks import Callbacks  # Most programs never need it.

    return Callbacks(hooks)


def _output(kind: Any) -> OutputType | None:
    return None if kind is None else OutputType(kind)


def _author(by: object) -> str | None:
    if not isinstance(by, str | None):
        raise TypeError(f"by takes a name, as in by='ann', not {type(by).__name__}.")
    return None if by is None else clean(by)


def _history(messages: Iterable[Message]) -> tuple[Message, ...]:
    history = tuple(messages)
    if not all(isinstance(message, Message) for message in history):
        raise TypeError("messages takes Message objects. For an API's JSON, use actors.transcripts.read(messages).")
    return history


def _check_arguments(
    model: object, system: object, name: object, store: object, session: object, limits: Mapping[str, object]
) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"An agent's first argument is a model, as in Claude(model='...'), not {type(model).__name__}.")
    if not (callable(system) or isinstance(system, str | None)) or not (
        isinstance(name, str) and name and name.isprintable()
    ):
        raise TypeError("system takes a text, a function or None, and name a printable text that is not empty.")
    if store is not None:
        check_store(store)
    if session is not None:
        check_session_id(session)
    for limit, value in limits.items():
        least = 1 if limit in ("max_turns", "max_parallel") else 0
        whole(limit, value, least)
