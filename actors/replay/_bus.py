"""Where the replayed subscribers run: a bus like an agent's, on which no model can be reached.

The bus has two subscribers of the replay's own. A last hook puts back a value that is on record only as it was
rewritten, and a first guard acts for the subscribers that are left to the record.
"""

from __future__ import annotations

import itertools
import math
import traceback
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, NoReturn, TypeVar

from hookbus import (
    Actor,
    AfterModelCallEvent,
    AgentEvent,
    Bus,
    Decision,
    ErrorEvent,
    History,
    HookbusError,
    Message,
    Reason,
    Subscribable,
    guard,
    hook,
    observer,
)
from hookbus.lowlevel import StillClock, still_clock, subscribers_of

from .._engine.caller import Caller, caller
from .._journal.fold import Frame
from .._tools.output import read_answer
from ..journal import Consulted
from ..model import Model, ModelRequest
from ._case import REMARKS, Case, Gap, ends
from ._states import State, Unseen

E = TypeVar("E", bound=AgentEvent)

_FIRST, _LAST = "(kept)", "(replay)"
# The deciders that the runtime and `hookbus run` add, which nobody can list.
_BUILT_IN = {"output", "output.repair", "Agent.cancel", "Agent.invoke", "ask_the_user"}


class Subscribers:
    """Which subscribers run. An object that holds only observers decides nothing and may write a log, so it does not.

    Attributes:
        units: The functions, actors and policies to subscribe.
        running: Their subscribers.
        names: The names of those.
        hooks: The names of the hooks among those.
        kept: The names of those whose recorded decisions stand.
        unlisted: The names to keep that were not among the given subscribers.
        unobserved: The events that have an observer which is left out.
    """

    def __init__(self, hooks: Subscribable, keep: frozenset[str]) -> None:
        given = list(_units(hooks))
        units = [unit for unit in given if not unit.names or unit.names - keep]
        helpers = {unit.owner for unit in given} - {unit.owner for unit in given if unit.names}  # A guard may ask them.
        deciding = helpers | {unit.owner for unit in units if unit.deciders - keep}
        left_out = [each for unit in units if unit.owner not in deciding for each in unit.subscribers]
        self.units = [unit.given for unit in units if unit.owner in deciding]
        self.running = [each for unit in units if unit.owner in deciding for each in unit.subscribers]
        self.names = frozenset(each.name for each in self.running)
        if both := (keep - _BUILT_IN) & self.names:
            raise ValueError(f"{min(both)} cannot be kept while the rest of its object runs. Keep that too.")
        self.hooks = frozenset(each.name for each in self.running if each.kind == "hook")
        self.kept = (keep | _BUILT_IN | {each.name for each in left_out}) - self.names
        self.unlisted = keep.difference(_BUILT_IN, *(unit.names for unit in given))
        self.unobserved = tuple(kind for each in left_out for kind in each.events)


class _Unit:
    """A function, an actor or an object with marked methods, and the id of the object that it belongs to."""

    def __init__(self, given: Any, owner: int | None) -> None:
        bus = Bus()
        bus.subscribe(given)
        self.given, self.subscribers = given, bus.subscribers()
        self.owner = owner or id(getattr(given, "__self__", given))
        self.names = {each.name for each in self.subscribers}
        self.deciders = {each.name for each in self.subscribers if each.kind != "observer"}


def _units(given: Any, owner: int | None = None) -> Iterator[_Unit]:
    """A policy is taken apart, so that one command of a settings file can be kept while its rules run."""
    is_whole = callable(given) or isinstance(given, Actor | str | bytes | Mapping) or subscribers_of(given)
    if is_whole or not isinstance(given, Iterable):
        yield _Unit(given, owner)
        return
    if not isinstance(given, list | tuple | set | frozenset | Iterator):
        owner = owner or id(given)
    for member in given:
        yield from _units(member, owner)


class NoModelInReplay(HookbusError):
    """What a subscriber gets if it invokes an agent."""


class Nowhere(Model, Caller):
    """It stands for `event.model`, and for the run that a subscriber's agent asks for before it does anything else."""

    def __init__(self, bus: ReplayBus, id: str = "") -> None:
        self.id, self._bus = id, bus

    @property
    def run(self) -> NoReturn:  # type: ignore[override]
        self._bus.has_judge = True
        raise NoModelInReplay("A replay calls no model.")

    async def respond(self, request: ModelRequest) -> Any:
        return self.run


class ReplayBus:
    """One session's subscribers, states and clock. `unseen` is what has run on record since the states were saved."""

    unseen = Unseen.OUTSIDERS
    has_judge = False  # Whether a subscriber has tried to reach a model during this dispatch.
    _subject: AgentEvent | None = None  # The event that is being judged.

    def __init__(self, subscribers: Subscribers, session: str, context: Any) -> None:
        self.subscribers = subscribers
        self.state, self.invocation_state = State(), State()
        self.clock = StillClock()
        self._shared: dict[str, Any] = {"session_id": session, "context": context, "_counter": itertools.count()}
        self._root, self._delegates = Bus("replay"), Bus("delegate")
        self._failures: list[ErrorEvent] = []

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        self._root.subscribe(self.subscribers.units)
        self._root.subscribe(AgentEvent, hook(self._restore, name=_LAST, priority=-math.inf, streaming=True))
        self._root.subscribe(AgentEvent, guard(self._stand_in, name=_FIRST, priority=math.inf, streaming=True))
        self._root.subscribe(ErrorEvent, observer(self._failures.append, name=_LAST))
        async with AsyncExitStack() as stack:
            stack.callback(caller.reset, caller.set(Nowhere(self)))
            stack.callback(still_clock.reset, still_clock.set(self.clock))
            for bus, inherited in (self._root, None), (self._delegates, self._root):
                await bus.open(inherit=inherited)
                stack.push_async_callback(bus.aclose)
            yield

    def mark(self, unseen: Unseen) -> None:
        self.unseen = max(self.unseen, unseen)

    def event(self, kind: type[E], frame: Frame, **fields: Any) -> E:
        if issubclass(kind, self.subscribers.unobserved):
            self.mark(Unseen.OBSERVERS)
        shared: dict[str, Any] = self._shared | {
            "agent": frame.agent,
            "invocation_id": frame.id,
            "parent_id": frame.started.parent,
            "parent_call_id": frame.started.call_id,
            "depth": _depth(frame),
            "seq": next(self._shared["_counter"]),
            "time": self.clock.time,
            "state": self.state.live,
            "invocation_state": self.invocation_state.live,
            "history": History(frame.conversation.messages),
        }
        return kind(**shared | fields)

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
        kept, earlier = case.roles.kept, case.event
        standing = kept | case.roles.old_hooks if gap else kept
        slots = {d.slot for d in recorded if d.subscriber in standing}
        # Across a gap, an old hook may also write where it did not then.
        self._values = {slot: value for slot, value in values.items() if gap or slot in slots}
        self._writers = standing | {d.subscriber for d in recorded}
        self._refusal = next((d for d in recorded if d.subscriber in kept and ends([d])), None)
        self._subject, self._waits = event, waits
        self._failures.clear()
        self.has_judge = False
        if earlier:
            waiting, case.edit = earlier.interrupts, None
            await self._bus_for(event).resume(
                event, case.asked, case.answers, waiting=waiting, observe=bool(waiting), _reread=read_answer
            )
        else:
            await self.publish(event)

        made = [d for d in event.decisions if d.subscriber not in (_FIRST, _LAST) and d.slot not in REMARKS]
        if any(d.slot == "input" for d in made):  # A hook has changed an edit, so the editor's answer is void.
            case.asked, case.answers = (), {}
        case.event = event
        case.asked += tuple(question for question in event.interrupts if question not in case.asked)
        if self.has_judge:
            made = self._without_judges(case, made)
        case.weigh(recorded, made, None if earlier else gap)
        broken = [failure for failure in self._failures if any(failure.source == d.subscriber for d in made)]
        case.failure = case.failure or next(map(_explain, broken), None)
        if case.is_blind or case.doubt or any(d.subscriber in kept for d in recorded):
            self.mark(Unseen.DECIDERS)

    def _without_judges(self, case: Case, made: list[Decision]) -> list[Decision]:
        judges = {failure.source for failure in self._failures if isinstance(failure.error, NoModelInReplay)}
        case.is_blind = True
        case.doubt = f"{', '.join(sorted(judges)) or 'a subscriber'} consults a model, and a replay calls none"
        # A judge that caught the refusal is not known by name, so any of the decisions may be its own.
        return [decision for decision in made if judges and decision.subscriber not in judges]

    def _restore(self, event: AgentEvent) -> None:
        """Undo a second rewrite of a rewritten value, so that guards see what they saw then."""
        for slot, value in self._values.items() if event is self._subject else ():
            writers = {decision.subscriber for decision in event.decisions if decision.slot == slot}
            if writers <= self._writers and getattr(event, slot) != value:
                setattr(event, slot, value)

    def _stand_in(self, event: AgentEvent) -> None:
        """Refuse or hold what a kept subscriber did, since a limit counts no call that is refused or waits."""
        if event is self._subject and self._refusal:
            event.cancel = Reason.of(True, self._refusal.code or "cancelled")
        elif event is self._subject and self._waits:
            event.interrupt(_FIRST)


def _explain(failure: ErrorEvent) -> str:
    frames = traceback.extract_tb(failure.error.__traceback__)
    place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    lacks_context = failure.context is None and "NoneType" in str(failure.error)
    hint = "; if it reads event.context, give the replay a context" if lacks_context else ""
    return f"{failure.source} raised {type(failure.error).__name__}{place}{hint}"


def _depth(frame: Frame) -> int:
    return _depth(frame.parent) + 1 if frame.parent else 0
