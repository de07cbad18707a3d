"""`Shadow`."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from msgspec.structs import replace

from hookbus import (
    Actor,
    AfterInvocationEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    Bus,
    Event,
    Subscribable,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolInputDeltaEvent,
    ToolSpec,
    observer,
)
from hookbus.lowlevel import list_decision

from .. import StateError
from .._journal.state import State, copied, differs
from ._policy import EARLY, Policy, notes, peek
from ._rate import RateLimit
from ._summarize import Summarize

_Delta = TextDeltaEvent | ThinkingDeltaEvent | ToolInputDeltaEvent
_NOTES = "Shadow"


class Shadow(Policy):
    """Tries subscribers on live events. Nothing that they write, ask or raise takes effect.

    What they would have done is in `result.decisions`, with the slot `shadow`. They read the run's states, and write
    to copies of their own. Their code really runs, and the run waits for it.

    Args:
        subscribers: A policy, a function or an actor, or a list of them.
    """

    def __init__(self, subscribers: Subscribable, *, name: str | None = None) -> None:
        self._bus = Bus("shadow")
        self._bus.subscribe(subscribers)
        heard = self._bus.subscribers()
        if not heard:
            raise TypeError("Give what to try, as in Shadow(Require('cancel_booking', after='get_booking')).")
        if wrappers := [each.name for each in heard if each.kind == "around"]:
            raise TypeError(f"{wrappers[0]} is an @around, and a shadow has no action to wrap. List it by itself.")
        for owner in (getattr(each.function, "__self__", None) for each in self._bus._scope.handlers):
            if isinstance(owner, Summarize) or (isinstance(owner, RateLimit) and owner._wait):
                raise TypeError(
                    f"{owner} cannot be shadowed, since the live run would wait or pay for it. "
                    "Try a RateLimit with wait=False, and a SlidingWindow in place of Summarize."
                )
        self._kinds = tuple({kind: None for each in heard for kind in each.events})
        has_a_queue = any(each.kind == "observer" and each._waits and not each.required for each in heard)
        self._keeper = _Keeper(self._bus) if has_a_queue or self._bus._listed else None  # An actor has a task too.
        # With no task to start, the bus is open from the first. `open()` would tie it to one thread's event loop.
        self._bus._scope.is_open = self._keeper is None
        self._pieces: dict[str, dict[object, list[str]]] = {}  # Of the streams that are arriving, by invocation.
        super().__init__(f"Shadow({', '.join(dict.fromkeys(each.name for each in heard))})" if name is None else name)

    def __iter__(self) -> Iterator[Any]:
        if self._keeper:
            yield self._keeper
        # An observer hears each event once, holds no stream back, and may be gone when a paused run resumes.
        kinds = (*self._kinds, BeforeInvocationEvent, BeforeToolCallEvent, AfterInvocationEvent)
        yield observer(self._hear, on=kinds, name=self.name, priority=EARLY, timeout=None, _check=self._check)
        for each in self._bus.subscribers():
            if each.tools:  # This is how the agent learns of their patterns, and refuses one that is mistyped.
                yield observer(lambda _: None, on=BeforeToolCallEvent, name=self.name, tools=each.tools)

    def _check(self, specs: Mapping[str, ToolSpec], subscribers: object) -> None:
        for each in self._bus.subscribers():
            if each._check:
                each._check(specs, self._bus.subscribers())

    def _hear(self, event: Event) -> Awaitable[None] | None:
        """It is sync, since an async observer would get the event only after the run had gone on."""
        if isinstance(event, BeforeInvocationEvent | BeforeToolCallEvent):
            self._notes(event.invocation_state).setdefault("depth", event.depth)  # That of the agent that lists it.
        elif isinstance(event, AfterInvocationEvent):
            self._pieces.pop(event.invocation_id, None)
        if not isinstance(event, self._kinds):
            return None
        if not isinstance(event, _Delta):
            return self._try(event, {})
        # They get a stream in one piece, or text that a hook only holds back would count as rewritten.
        streams = self._pieces.setdefault(event.invocation_id, {})
        key = (type(event), event.attempt, getattr(event, "call_id", None))
        streams.setdefault(key, []).append(event.text)
        if not event.final:
            return None
        return self._try(event, {"text": "".join(streams.pop(key))})

    async def _try(self, event: Event, changes: dict[str, Any]) -> None:
        if isinstance(event, AgentEvent):
            twin: Event = await self._publish_apart(event, changes)
        else:
            twin = await self._bus.publish(copy.copy(event))
        for decision in twin.decisions:
            if decision.slot != "approved":  # It would have changed nothing.
                list_decision(event, replace(decision, slot="shadow", code=decision.code or decision.slot))

    async def _publish_apart(self, event: AgentEvent, changes: dict[str, Any]) -> AgentEvent:
        state, invocation_state = _View(event.state), _View(event.invocation_state)
        if isinstance(event, BeforeInvocationEvent) and event.origin:
            changes["origin"] = _apart(event.origin, _View(event.origin.state), _View(event.origin.invocation_state))
        twin = replace(_apart(event, state, invocation_state), **changes)
        if self._is_a_delegates_own(event):
            async with aclosing(Bus("shadow")) as scope:
                await scope.open(inherit=self._bus)
                await scope.publish(twin)
        else:
            await self._bus.publish(twin)
        state.keep()
        invocation_state.keep()
        return twin

    def _is_a_delegates_own(self, event: AgentEvent) -> bool:
        """Of the subscribers that a delegate inherits, only observers hear its invocation begin and end."""
        listed_at: int = peek(event.invocation_state, self.name).get("depth", 0)
        return isinstance(event, BeforeInvocationEvent | AfterInvocationEvent) and event.depth > listed_at


class _View:
    """A state as shadowed subscribers see it, in which the keys that they have written hold their own values.

    A value is copied only when they read it, so a large one that they leave alone costs nothing.
    """

    def __init__(self, live: dict[str, Any]) -> None:
        self._notes = notes(live, _NOTES)
        self._before = {**dict(dict.items(live)), **self._notes.get("keys", {}), "policies": None}
        self.state = State.sharing(self._before)
        self.state["policies"] = self._notes.setdefault("policies", {})

    def keep(self) -> None:
        for key, value in dict.items(self.state):
            if key != "policies" and differs(self._before.get(key, ...), value):
                with suppress(StateError):  # It is no JSON, and would make the run's next commit fail.
                    self._notes.setdefault("keys", {}).update(copied({key: value}, "state"))


def _apart(event: AgentEvent, state: _View, invocation_state: _View) -> AgentEvent:
    """A copy through which nothing reaches the run."""
    counter = itertools.repeat(event.seq)
    return replace(
        event, state=state.state, invocation_state=invocation_state.state, _counter=counter, _on_stop=None, _store=None
    )


class _Keeper(Actor):
    """Keeps the shadow's bus open while an agent lists it."""

    def __init__(self, bus: Bus) -> None:
        self.name = "Shadow"
        self._bus = bus

    async def on_spawn(self, bus: Bus) -> None:
        await self._bus.open()

    async def on_stop(self) -> None:
        await self._bus.aclose()
