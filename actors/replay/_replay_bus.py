"""Where the subscribers run: a bus like an agent's, on which no model can be reached."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

from hookbus import (
    AfterModelCallEvent,
    AgentEvent,
    Bus,
    Decision,
    ErrorEvent,
    History,
    HookbusError,
    Message,
    Reason,
    guard,
    hook,
    now,
    observer,
)

from .._engine.caller import Caller, caller
from .._journal.fold import Conversation, Frame
from ..journal import Consulted, Started
from ..model import Model, ModelRequest
from ._case import PAYLOADS, Case, Gap, ends
from ._policy import Policy
from ._states import State, Unseen

E = TypeVar("E", bound=AgentEvent)

_NAME, _KEPT = "(replay)", "(kept)"


class NoModelInReplay(HookbusError):
    """What a subscriber gets if it invokes an agent."""


class _Absent(Model):
    def __init__(self, id: str, bus: ReplayBus) -> None:
        self.id, self._bus = id, bus

    async def respond(self, request: ModelRequest) -> NoReturn:
        self._bus.refuse()


class _Nowhere(Caller):
    """An agent that a subscriber invokes asks for the run that it is to serve, before it does anything else."""

    def __init__(self, bus: ReplayBus) -> None:
        self._bus = bus

    @property
    def run(self) -> NoReturn:  # type: ignore[override]
        self._bus.refuse()


class ReplayBus:
    def __init__(self, policy: Policy, session: str, context: Any) -> None:
        self.state, self.invocation_state = State(), State()
        self.unseen = Unseen.OUTSIDERS
        self._policy, self._session, self._context = policy, session, context
        self._counter = itertools.count()
        self._root, self._delegates = Bus("replay"), Bus("delegate")
        self._failures: list[ErrorEvent] = []
        self._consulted = False
        self._kept: tuple[AgentEvent | None, Decision | None, bool] = None, None, False
        self._restoring: tuple[Mapping[str, Any], frozenset[str]] = ({}, frozenset())

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        caller.set(_Nowhere(self))
        self._root.subscribe(self._policy.subscribers)
        self._root.subscribe(AgentEvent, hook(self._restore, name=_NAME, priority=float("-inf"), streaming=True))
        self._root.subscribe(AgentEvent, guard(self._stand_in, name=_KEPT, priority=float("inf"), streaming=True))
        self._root.subscribe(ErrorEvent, observer(self._failures.append, name=_NAME))
        await self._root.open()
        try:
            await self._delegates.open(inherit=self._root)
            yield
        finally:
            await self._delegates.aclose()
            await self._root.aclose()

    def refuse(self) -> NoReturn:
        self._consulted = True
        raise NoModelInReplay("A replay calls no model.")

    def model(self, id: str) -> Model:
        return _Absent(id, self)

    def mark(self, unseen: Unseen) -> None:
        self.unseen = max(self.unseen, unseen)

    def event(self, kind: type[E], frame: Frame, **fields: Any) -> E:
        if issubclass(kind, self._policy.unobserved):
            self.mark(Unseen.OBSERVERS)
        started = frame.started
        shared = {
            "agent": started.agent,
            "session_id": self._session,
            "invocation_id": frame.id,
            "parent_id": started.parent,
            "parent_call_id": started.call_id,
            "depth": _depth(frame),
            "seq": next(self._counter),
            "_counter": self._counter,
            "time": now(),
            "state": self.state.live,
            "invocation_state": self.invocation_state.live,
            "context": self._context,
            "history": History(frame.conversation.messages),
        }
        return kind(**{**shared, **fields})

    def outside(self, kind: type[E], agent: str, history: History, **fields: Any) -> E:
        """An event of the session, which belongs to no invocation."""
        frame = Frame(Started("", now(), agent), None, Conversation())
        return self.event(kind, frame, history=history, invocation_state={}, context=None, **fields)

    async def publish(self, event: E) -> E:
        return await self._bus_for(event).publish(event)

    async def charge(self, frame: Frame, call: Consulted) -> None:
        """Announce a model call that a subscriber made then."""
        fields = {"agent": call.agent, "model": call.model, "usage": call.usage, "duration": call.duration}
        lineage = {"invocation_id": "", "parent_id": frame.id, "parent_call_id": None, "depth": _depth(frame) + 1}
        await self.publish(self.event(AfterModelCallEvent, frame, message=Message.assistant(), **fields, **lineage))

    def _bus_for(self, event: AgentEvent) -> Bus:
        return self._delegates if event.depth else self._root

    async def judge(
        self,
        case: Case,
        event: AgentEvent,
        recorded: Sequence[Decision],
        values: Mapping[str, Any],
        gap: Gap | None,
        waits: bool,
    ) -> None:
        """Publish the case's event, or have it judged again. `values` is what its slots held on record.

        It `waits` if it was left waiting for the answer to a kept subscriber.
        """
        refusals = [d for d in recorded if d.subscriber in case.roles.kept and ends([d])]
        self._kept = event, refusals[0] if refusals else None, waits
        self._failures.clear()
        self._consulted = False
        if earlier := case.event:
            waiting, case.edited = earlier.interrupts, False
            await self._bus_for(event).resume(event, case.asked, case.answers, waiting=waiting, observe=bool(waiting))
        else:
            stands = case.roles.kept | (case.roles.old_hooks if gap else frozenset())
            slots = {d.slot for d in recorded if d.subscriber in stands}
            if gap:  # An old hook may also write where it did not then.
                slots |= set(PAYLOADS)
            known = stands | {decision.subscriber for decision in recorded}
            self._restoring = {slot: value for slot, value in values.items() if slot in slots}, known
            await self.publish(event)
            self._restoring = {}, frozenset()
        case.event, self._kept = event, (None, None, False)
        case.asked += tuple(question for question in event.interrupts if question not in case.asked)
        made = [
            d for d in event.decisions if d.subscriber not in (_NAME, _KEPT) and d.slot not in ("shadow", "approved")
        ]
        if self._consulted:
            made = self._without_judges(case, made)
        case.weigh(recorded, made, None if earlier else gap)
        broken = [failure for failure in self._failures if any(failure.source == d.subscriber for d in made)]
        case.failure = case.failure or next(map(self._explained, broken), None)
        if case.blind or case.doubt or any(decision.subscriber in case.roles.kept for decision in recorded):
            self.mark(Unseen.DECIDERS)

    def _without_judges(self, case: Case, made: list[Decision]) -> list[Decision]:
        judges = {failure.source for failure in self._failures if isinstance(failure.error, NoModelInReplay)}
        case.blind = True
        case.doubt = f"{', '.join(sorted(judges)) or 'a subscriber'} consults a model, and a replay calls none"
        # A judge that caught the refusal is not known by name, so any of the decisions may be its own.
        return [decision for decision in made if judges and decision.subscriber not in judges]

    def _restore(self, event: AgentEvent) -> None:
        """The last hook. It undoes a second rewrite of a rewritten value, so that guards see what they saw then."""
        values, known = self._restoring
        for slot, value in values.items() if not isinstance(event, ErrorEvent) else ():
            writers = {decision.subscriber for decision in event.decisions if decision.slot == slot}
            if writers <= known and getattr(event, slot) != value:
                setattr(event, slot, value)

    def _stand_in(self, event: AgentEvent) -> None:
        """The first guard. It acts for the kept subscribers, since a limit counts no call that is refused or waits."""
        subject, refusal, waits = self._kept
        if event is subject and refusal:
            event.cancel = Reason.of(True, refusal.code or "cancelled")
        elif event is subject and waits:
            event.interrupt(_KEPT)

    def _explained(self, failure: ErrorEvent) -> str:
        frames = traceback.extract_tb(failure.error.__traceback__)
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        lacking = self._context is None and "NoneType" in str(failure.error)
        hint = "; if it reads event.context, give the replay a context" if lacking else ""
        return f"{failure.source} raised {type(failure.error).__name__}{place}{hint}"


def _depth(frame: Frame) -> int:
    return _depth(frame.parent) + 1 if frame.parent else 0
