"""`Bus`: publish events to subscribers, send messages to actors, and own both.

The bus is the public face of its `Scope`, which holds the subscriptions and caches the routes. Each actor has a
`Supervisor`, of which that scope is one owner. Closing waits for what is queued, and then lets go of each actor.
"""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from threading import get_ident
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from ._actors.actor import Actor, Reply, Request
from ._actors.budget import one_shutdown
from ._actors.mailbox import YIELD_EVERY, Mailbox
from ._actors.pool import Pool, member_for
from ._actors.sending import ToldMessage
from ._actors.shutdown import close, drain
from ._actors.supervisor import Supervisor, supervisor_of
from ._actors.timer import Timer
from ._around import surround
from ._dispatch import begin, judge_again, show
from ._errors import ActorDied, raise_all
from ._event import Event
from ._explain import Explanation, Statistics, explain, snapshot, statistics_of
from ._handlers import Options
from ._loop.core import checkpoint, checkpoint_if_cancelled, shielded_checkpoint
from ._messages import Interrupt
from ._questions import Questions, Reread
from ._routes import Handler, Route, Subscriber, distinct
from ._scope import Scope, Subscription
from ._subscribing import expand

E = TypeVar("E", bound=Event)
T = TypeVar("T")
A = TypeVar("A", bound=Actor)
# Members are checked at run time only: mypy infers `list[object]` for a variable that lists a guard and a policy.
Subscribable: TypeAlias = Callable[[Any], object] | Actor | Iterable[object]
"""What `hooks=` and `subscribe` take: a function, an `Actor`, or an iterable of those, such as a policy."""


@asynccontextmanager
async def open_bus(name: str = "bus") -> AsyncIterator[Bus]:
    """Open a bus. Leaving drains its observers and stops its actors, in reverse order."""
    bus = Bus(name)
    await bus.open()
    try:
        yield bus
    finally:
        await bus.aclose()


class Bus:
    """A set of subscribers and actors. A bus opened under a parent is a scope: the parent's subscribers hear it too."""

    _is_guest = False

    def __init__(self, name: str = "bus") -> None:
        self.name = name
        self._scope = Scope(self, is_guest=self._is_guest)
        self._routes = self._scope.routes
        self._listed: dict[Supervisor, None] = {}  # Started whenever this bus opens.
        self._actors: dict[Supervisor, None] = {}  # Running, in order of their start.
        self._leaving: list[Mailbox] = []  # Of observers that were unsubscribed with events still queued.
        self._stopping: tuple[Supervisor, ...] = ()  # Let go of, and perhaps still at work.
        self._scope_of: Supervisor | None = None  # If this is an actor's own scope.
        self._until_yield = YIELD_EVERY

    async def open(self, parent: Bus | Actor | None = None, *others: Bus, inherit: Bus | None = None) -> None:
        """Start the actors that were subscribed beforehand. Pair it with `aclose`.

        The subscribers of `parent`, and of any `others`, hear it too.
        With an actor as `parent`, this is that actor's own scope, under whichever buses own it at the time.
        `inherit` makes this a delegate's scope: that bus's subscribers hear it, except those now running.
        """
        if self._scope.is_open:
            raise RuntimeError(f"{self.name!r} is already open.")
        parents: list[Scope] = []
        if isinstance(parent, Bus):
            parents = [bus._scope for bus in (parent, *others)]
        elif isinstance(parent, Actor):
            self._scope_of = supervisor = supervisor_of(parent)
            supervisor.own_scope = self._scope
            parents = list(supervisor.owners)
        self._scope.attach(parents, getattr(inherit, "_scope", None))
        try:
            for supervisor in list(self._listed):
                await self._start(supervisor)
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Drain, then stop the actors in reverse order. It waits for work that hangs for two minutes in all."""
        failures: list[BaseException] = []
        with one_shutdown():
            of_actors = [mailbox for actor in self._actors for mailbox in actor.awaited_by(self._scope)]
            await drain([*self._own_mailboxes(), *of_actors])
            while self._actors:
                supervisor, _ = self._actors.popitem()
                try:
                    await drain(supervisor.awaited_by(self._scope))
                    await supervisor.release(self._scope)
                except BaseException as error:
                    failures.append(error)
                if supervisor.late_stop:
                    self._stopping += (supervisor,)
            for supervisor in self._stopping:
                with suppress(ActorDied):  # Whoever stopped it hears of that.
                    await supervisor.release(self._scope)
                if supervisor.late_stop and not supervisor.mailbox.waits_for_caller():
                    await supervisor.wait_for(supervisor.late_stop.done)
            self._stopping = ()
            await self._close_own_mailboxes()
            self._scope.detach()
        raise_all(failures, f"{self.name} did not close")

    def _own_mailboxes(self) -> list[Mailbox]:
        observers = [handler.mailbox for handler in self._scope.handlers if handler.mailbox and not handler.is_method]
        return [*self._leaving, *observers]

    async def _close_own_mailboxes(self) -> None:
        await drain(self._own_mailboxes())
        for mailbox in self._own_mailboxes():
            mailbox.refuse("The bus is closed.")
            await close(mailbox)
        self._leaving = []
        for handler in self._scope.handlers:
            if not handler.is_method:
                handler.mailbox = None

    @overload
    def subscribe(self, subscriber: Subscribable, /, **options: Unpack[Options]) -> Subscription: ...
    @overload
    def subscribe(self, on: type[E], handler: Callable[[E], object], /, **options: Unpack[Options]) -> Subscription: ...
    @overload
    def subscribe(self, on: Any, handler: Callable[[Any], object], /, **options: Unpack[Options]) -> Subscription: ...
    def subscribe(self, first: Any, handler: Any = None, /, **options: Unpack[Options]) -> Subscription:
        """Subscribe a handler to an event class or union; or an annotated handler, an `Actor`, or an iterable."""
        if isinstance(handler, type) and not isinstance(first, type):
            raise TypeError(f"The event comes first, as in subscribe({handler.__name__}, handler).")
        if handler is not None:
            options = {**options, "on": first}
            first = handler
        found = list(expand(self._scope, first, options))
        for supervisor in found:
            if not isinstance(supervisor, Supervisor) or supervisor in self._actors:
                continue
            if self._scope.is_open:
                if not supervisor.join(self._scope):
                    raise TypeError(f"{supervisor.actor.name} has to be started. Use: await bus.spawn(actor).")
                self._actors[supervisor] = None
            self._listed[supervisor] = None
        handlers = [handler for handler in found if isinstance(handler, Handler)]
        self._scope.add(handlers)
        return Subscription(functools.partial(self._remove, handlers))

    def _remove(self, handlers: list[Handler]) -> None:
        self._scope.remove(handlers)
        mailboxes = (*self._leaving, *(handler.mailbox for handler in handlers if not handler.is_method))
        self._leaving = [mailbox for mailbox in mailboxes if mailbox and mailbox.scope]

    async def publish(self, event: E, *, observe: bool = True) -> E:
        """Run the event's hooks, guards and observers, and return it settled, or paused with `interrupts`.

        With `observe=False` the observers see it only when you call `observe`.
        """
        rest = begin(event, self._routes.get(type(event)) or self._route(type(event)), observe)
        if rest is not None:
            # An agent's bus has a parent, and one loop for its async subscribers. A policy's own may serve many loops.
            if (loop := self._scope.loop) and loop.thread != get_ident() and self._scope.parents:
                await loop.run(lambda: rest)
            else:
                await rest
        self._until_yield -= 1
        if not self._until_yield:
            self._until_yield = YIELD_EVERY
            await (shielded_checkpoint() if event._closing else checkpoint())
        return event

    async def resume(
        self,
        event: E,
        asked: Iterable[Interrupt],
        answers: Mapping[str, Any],
        *,
        waiting: Iterable[Interrupt] | None = None,
        observe: bool = True,
        _reread: Reread | None = None,
    ) -> E:
        """Judge a paused event again: its guards run, and those hooks that asked.

        `asked` has every question about it so far, `answers` is keyed by their ids, and `waiting` has those that were
        still open. After an `Answer` with an `input`, which `event` must have now, all its hooks run too; if they
        change that input, leave these questions out of any later resume. Pass `observe=False` if its observers have
        seen it.
        """
        questions = Questions(event, asked, answers, waiting, _reread)
        await judge_again(event, self._route(type(event)), questions, observe=observe)
        return event

    async def observe(self, event: Event) -> None:
        """Show the observers an event that has settled with `observe=False`."""
        await show(event, event._dispatch)

    async def around(self, event: Event, action: Callable[[], Awaitable[T]]) -> T | None:
        """Do a settled event's action inside its `@around` subscribers, the highest priority outermost.

        If one fails before its `yield`, the action does not run, the event is cancelled, and this returns None.
        If one fails after it, this raises, since the action may have been undone.
        """
        return await surround(event, action)

    def _route(self, kind: type) -> Route:
        if not issubclass(kind, Event):
            raise TypeError(f"publish takes an instance of a hookbus.Event subclass, not a {kind.__name__}.") from None
        self._require_open()
        route = self._routes.get(kind) or self._scope.route(kind)
        if self._scope.is_stable:
            self._routes[kind] = route
        return route

    def _require_open(self) -> None:
        if not self._scope.is_open:
            raise RuntimeError(f"{self.name!r} is not open. Use it inside `async with`.") from None

    def _require_own_loop(self, method: str) -> None:
        """The tasks that these start would end with the caller's loop, as under `asyncio.run` in a sync tool."""
        loop = self._scope.loop
        if loop and loop.is_elsewhere() and loop.is_running():
            raise RuntimeError(f"Call {method} on the event loop of {self.name!r}. In a tool, make it `async def`.")

    async def spawn(self, actor: A, *, parent: Actor | None = None) -> A:
        """Start the actor, unless another bus has, and subscribe its methods here. It runs while any bus owns it.

        A child stops before its `parent`, and stops and starts again with it. Its death is its parent's failure.
        """
        self._require_open()
        self._require_own_loop("spawn")
        supervisor = supervisor_of(actor)
        if parent is not None:
            await supervisor.check_parent(supervisor_of(parent))
        handlers = [handler for handler in expand(self._scope, actor, {}) if isinstance(handler, Handler)]
        await self._start(supervisor)
        if supervisor in self._listed:
            handlers = self._scope.missing(handlers)
        if handlers:
            self._scope.add(handlers)
            self._listed[supervisor] = None  # It stays subscribed after a closing, so that a stopped guard denies.
        if parent is not None:
            if refusal := supervisor_of(parent).mailbox.refusal:  # It has ended while the child started.
                await self.stop(actor)
                raise ActorDied(refusal)
            await supervisor_of(parent).adopt(supervisor)
        return actor

    async def _start(self, supervisor: Supervisor) -> None:
        if supervisor not in self._actors or supervisor.mailbox.refusal:
            await supervisor.acquire(self._scope)
            if not self._scope.is_open:  # It closed in the meantime, so nobody else will stop this actor.
                await supervisor.release(self._scope)
                self._require_open()
            self._actors.setdefault(supervisor)

    async def stop(self, actor: Actor) -> None:
        """Unsubscribe the actor and let go of it. It stops, after its queued messages, unless another bus owns it.

        The same goes for its children, before it.
        """
        self._require_own_loop("stop")
        supervisor = supervisor_of(actor)
        self._listed.pop(supervisor, None)
        if supervisor not in self._actors:
            return
        del self._actors[supervisor]
        if handlers := [handler for handler in self._scope.handlers if handler.mailbox is supervisor.mailbox]:
            self._remove(handlers)
        self._stopping += (supervisor,)
        try:
            with one_shutdown():
                await drain(supervisor.awaited_by(self._scope))
                if supervisor not in self._actors:  # Otherwise it has been spawned again in the meantime.
                    await self._let_go(supervisor)
        finally:
            self._stopping = tuple(each for each in self._stopping if each.late_stop or self._scope in each.owners)

    async def _let_go(self, supervisor: Supervisor) -> None:
        try:
            for child in reversed(list(supervisor.children)):
                await self.stop(child.actor)
        finally:
            await supervisor.release(self._scope)

    @overload
    async def ask(self, actor: Actor, request: Request[Reply]) -> Reply: ...
    @overload
    async def ask(self, actor: Actor, request: object) -> Any: ...
    async def ask(self, actor: Actor, request: object) -> Any:
        """Return the reply of the actor's `@receive` method, or raise its exception."""
        if (loop := self._scope.loop) and loop.thread != get_ident():  # As under `asyncio.run` in a sync tool.
            return await loop.run(functools.partial(self.ask, actor, request))
        self._until_yield -= 1
        if not self._until_yield:
            self._until_yield = YIELD_EVERY
            await checkpoint()
        return await supervisor_of(actor).ask(request)

    async def tell(self, actor: Actor, message: object, *, detached: bool = False) -> None:
        """Queue the message, waiting only for room. An `ErrorEvent` or a `DeadLetterEvent` says if it fails or is lost.

        An agent that the handler invokes is a delegate of the run that told, unless the message is `detached`.
        """
        if (loop := self._scope.loop) and loop.thread != get_ident():
            return await loop.run(functools.partial(self.tell, actor, message, detached=detached))
        self._until_yield -= 1
        if self._until_yield:
            await checkpoint_if_cancelled()
        else:
            self._until_yield = YIELD_EVERY
            await checkpoint()
        if isinstance(actor, Pool):
            actor = member_for(actor, message)
        if room := ToldMessage(self._scope, supervisor_of(actor), message, detached).post():
            await room
        return None

    def schedule(self, actor: Actor, message: object, *, after: float = 0, every: float | None = None) -> Timer:
        """Tell the message, detached, in `after` seconds and then `every` so many, until the actor stops or dies.

        A tick that falls due while the last one is still queued or being handled is skipped.
        """

        def tick() -> ToldMessage:
            return ToldMessage(self._scope, supervisor_of(member_for(actor, message)), message, True)

        self._require_own_loop("schedule")
        supervisor_of(actor).receiver(message)
        return Timer(supervisor_of(actor), tick, after, every)

    def subscribers(self, event_type: type[Event] | None = None) -> Sequence[Subscriber]:
        """Who hears this type of event here, in running order; or everyone in reach. For counts, see `statistics`."""
        if event_type is None:
            return [handler.info for handler in distinct(self._scope.reach())]
        return (self._routes.get(event_type) or self._route(event_type)).subscribers

    def explain(self) -> Explanation:
        """For each event, its subscribers in the order in which they will run. Print it for a table."""
        return explain(self._scope)

    def statistics(self) -> Statistics:
        """Counts and times so far, of the subscribers in reach and of this bus's own actors.

        In an actor's own scope, that actor comes first.
        """
        self._scope.tally()
        actors = filter(None, (self._scope_of, *self._actors))
        return Statistics(snapshot(self.subscribers()), tuple(map(statistics_of, actors)))


class GuestBus(Bus):
    """A bus that keeps an actor running for a caller. A lane takes told messages only while another kind owns it."""

    _is_guest = True
