"""The subscriptions of a bus, and how they merge with those of other buses into routes.

A scope hears its own handlers, those of its parents, and those of its delegator, which is the scope of the run that
invoked it. Routes are cached in each scope, so a change of subscriptions clears the caches of all the scopes below it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from ._delivery import Chain, running, still_running
from ._event import Event
from ._loop.threads import Loop, current_loop
from ._routes import Handler, Publisher, Route, distinct


class Subscription:
    """A handle on what one call of `subscribe` added."""

    def __init__(self, remove: Callable[[], None]) -> None:
        self._remove = remove

    def unsubscribe(self) -> None:
        """Take effect at once, also in the middle of a dispatch. Calling it again does nothing."""
        self._remove()


def _unsubscribed(event: Event) -> None:
    pass


@dataclass(eq=False, repr=False)
class Scope:
    bus: Publisher
    is_guest: bool = False  # It keeps its actors running, but their lanes take no told messages on its behalf.
    is_open: bool = False
    loop: Loop | None = None  # While it is open.
    handlers: dict[Handler, None] = field(default_factory=dict)
    routes: dict[type, Route] = field(default_factory=dict)
    parents: list[Scope] = field(default_factory=list)
    delegator: Scope | None = None
    _started_by: Chain = None  # The handlers that invoked this delegate.
    _dependents: dict[Scope, None] = field(default_factory=dict)

    def attach(self, parents: Iterable[Scope], delegator: Scope | None) -> None:
        self.parents, self.delegator, self.is_open = list(parents), delegator, True
        self.loop = current_loop()
        self._started_by = running.get() if delegator else None
        for source in self._sources():
            source._dependents[self] = None

    def detach(self) -> None:
        self.is_open, self.loop = False, None
        for source in self._sources():
            source._dependents.pop(self, None)
        self._invalidate()

    def _sources(self) -> list[Scope]:
        return [*self.parents, self.delegator] if self.delegator else self.parents

    def add_parent(self, parent: Scope) -> None:
        if parent not in self.parents and parent not in self._below():
            self.parents.append(parent)
            parent._dependents[self] = None
            if parent.reach():
                self._invalidate()

    def remove_parent(self, parent: Scope) -> None:
        if parent in self.parents:
            self.parents.remove(parent)
            parent._dependents.pop(self, None)
            if parent.reach():
                self._invalidate()

    def nearest_open(self) -> Scope | None:
        if self.is_open:
            return self
        return next(filter(None, map(Scope.nearest_open, self.parents)), None)

    def publisher(self) -> Publisher | None:
        scope = self.nearest_open()
        return scope.bus if scope else None

    def add(self, handlers: list[Handler]) -> None:
        self.handlers.update(dict.fromkeys(handlers))
        self._invalidate()

    def missing(self, handlers: list[Handler]) -> list[Handler]:
        """Those whose functions are not subscribed here yet."""
        present = {handler.identity for handler in self.handlers}
        return [handler for handler in handlers if handler.identity not in present]

    def remove(self, handlers: list[Handler]) -> None:
        for handler in handlers:
            handler.call = _unsubscribed  # For the dispatches that already hold it.
            self.handlers.pop(handler, None)
        self._invalidate()

    def _invalidate(self) -> None:
        for scope in self._below():
            for route in scope.routes.values():
                route.credit()
            scope.routes.clear()

    def _below(self) -> Iterator[Scope]:
        yield self
        for scope in self._dependents:
            yield from scope._below()

    def tally(self) -> None:
        """Bring the counts of every subscriber in reach up to date."""
        for source in self._sources():
            source.tally()
        for scope in self._below():
            for route in scope.routes.values():
                route.credit()

    def reach(self) -> dict[Handler, bool]:
        """Every handler that hears this scope, outermost first, and whether it is inherited from a delegator."""
        reach: dict[Handler, bool] = {}
        if self.delegator:
            reach = dict.fromkeys(self.delegator.reach(), True)
        for parent in self.parents:
            for handler, inherited in parent.reach().items():
                reach.setdefault(handler, inherited)
        reach.update(dict.fromkeys(self.handlers, False))
        if not self._started_by:
            return reach
        excluded = list(still_running(self._started_by))
        # A running handler would recurse, and the others of its actor would wait for its mailbox.
        functions = {handler.identity for handler in excluded}
        actors = {handler.mailbox for handler in excluded if handler.is_method}
        return {
            h: inherited for h, inherited in reach.items() if h.identity not in functions and h.mailbox not in actors
        }

    @property
    def is_stable(self) -> bool:
        """Whether its routes may be cached. A hook or guard that is left out now will hear it once it has returned."""
        if any(handler.kind != "observer" or handler.info.required for handler in still_running(self._started_by)):
            return False
        return all(source.is_stable for source in self._sources())

    def route(self, kind: type[Event]) -> Route:
        handlers = distinct(handler for handler, inherited in self.reach().items() if _hears(handler, kind, inherited))
        if not handlers:  # Most of an agent's routes are empty, and there may be 10,000 agents. So they are one.
            return next((route for route in self.routes.values() if not route.subscribers), None) or Route(self, ())
        filtered = "tool_name" in kind.__struct_fields__ and any(handler.info.tools for handler in handlers)
        return Route(self, handlers, filtered=filtered)


def _hears(handler: Handler, kind: type[Event], inherited: bool) -> bool:
    if inherited and not kind._inherited and handler.kind != "observer" and not handler.options.get("_inherited"):
        return False
    if kind._by_name_only:
        return kind in handler.info.events
    return issubclass(kind, handler.info.events)
