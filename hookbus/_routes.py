"""Who hears an event, and in what order.

A `Route` is the sorted list of one event type's handlers, cached until a subscription changes. It also keeps their
statistics, at almost no cost to a dispatch: it counts its dispatches and credits the handlers later, and since
reading the clock costs more than calling a hook, it times only a sample of them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from time import perf_counter
from typing import Any, Literal, Protocol

import msgspec

from ._actors.envelope import Quota
from ._actors.mailbox import Mailbox

Kind = Literal["hook", "guard", "observer", "around"]

TIMEOUT = 60.0  # Seconds, for a handler that gives none.

_order = itertools.count()
_PHASES = {"hook": 0, "guard": 1, "required observer": 2, "observer": 3, "around": 4}
_ALWAYS_TIMED = 32  # The first dispatches of a route.
_LONGEST_STRIDE = 251  # Between two that are timed.


class Subscriber(msgspec.Struct, kw_only=True):
    """A subscription's options and its statistics. `seconds` is an estimate once it has had many events."""

    name: str
    kind: Kind
    events: tuple[type[Any], ...]
    scope: str
    priority: float = 0
    tools: tuple[str, ...] | None = None
    required: bool = False
    streaming: bool = False
    calls: int = 0
    failures: int = 0
    dropped: int = 0
    seconds: float = 0.0
    _check: Callable[[Any, Any], None] | None = None
    _waits: bool = False  # Whether it is async or runs in a thread.
    _writes_no_slot: bool = False


class Publisher(Protocol):
    """A bus, as the parts below it see it."""

    name: str

    async def publish(self, event: Any) -> Any: ...
    async def stop(self, actor: Any) -> None: ...
    def subscribers(self, event_type: Any = None) -> Sequence[Subscriber]: ...


class Origin(Protocol):
    """The scope in which an event was published."""

    def publisher(self) -> Publisher | None:
        """The bus for what follows from that event: its own if that is still open, or else the nearest above it."""


class Handler(msgspec.Struct, eq=False):
    """A subscription as the dispatch sees it."""

    scope: Origin
    function: Any
    call: Callable[[Any], Any]  # The function itself, whenever that may run in place.
    info: Subscriber
    name: str
    kind: Kind
    options: Mapping[str, Any]
    identity: tuple[int, ...]  # The same for two subscriptions of one function or method.
    is_async: bool
    timeout: float | None
    order: int = msgspec.field(default_factory=_order.__next__)
    is_method: bool = False  # Of an actor, whose mailbox it shares.
    mailbox: Mailbox | None = None  # Its actor's; or an async observer's own, from its first event on.
    quota: Quota | None = None  # Its own places in its actor's mailbox, if it has a capacity.
    on_failure: Callable[[Exception], None] | None = None

    @property
    def ignores_errors(self) -> bool:
        return self.options.get("on_error") == "ignore"

    def is_twin_of(self, other: Handler) -> bool:
        """Whether two scopes hold one subscription, as when a parent and its delegate list the same policy."""
        return self.scope is not other.scope and (self.kind, self.options) == (other.kind, other.options)

    def hears_tool(self, name: object) -> bool:
        globs = self.info.tools
        return globs is None or (isinstance(name, str) and matches(name, globs))


class Route:
    """The subscribers of one type of event, or of one tool's events of that type, in running order."""

    __slots__ = (
        *("_credited", "_last_timed", "arounds", "by_tool", "count"),
        *("deciders", "has_timeouts", "next_timed", "observers", "origin", "subscribers"),
    )

    def __init__(self, origin: Origin, handlers: Iterable[Handler], *, filtered: bool = False) -> None:
        ordered = sorted(handlers, key=lambda h: (_PHASES[role_of(h.info)], -h.info.priority, h.order))
        self.origin = origin
        self.deciders = tuple(handler for handler in ordered if handler.kind in ("hook", "guard"))
        self.observers = tuple(handler for handler in ordered if handler.kind == "observer")
        self.arounds = tuple(handler for handler in ordered if handler.kind == "around")
        self.subscribers = tuple(handler.info for handler in ordered)
        self.has_timeouts = any(handler.timeout for handler in ordered)
        self.by_tool: dict[object, Route] | None = {} if filtered else None
        self.count = self._credited = self._last_timed = 0
        self.next_timed = 0 if ordered else math.inf

    def for_tool(self, event: Any) -> Route:
        """The part of this route that hears the event's tool."""
        if self.by_tool is None:
            return self
        name = event.tool_name
        if name not in self.by_tool:
            if len(self.by_tool) >= 4096:  # A model can invent tool names without end.
                self.credit()
                self.by_tool.clear()
            handlers = self.deciders + self.observers + self.arounds
            self.by_tool[name] = Route(self.origin, [handler for handler in handlers if handler.hears_tool(name)])
        return self.by_tool[name]

    def take_sample(self) -> int:
        """Return how many dispatches the one that is timed now stands for: never more than a fifth of all."""
        self.credit()
        weight, self._last_timed = self.count - self._last_timed, self.count
        if self.count >= _ALWAYS_TIMED:
            # An even stride would miss every other event.
            self.next_timed = self.count + min(self.count // 4 | 1, _LONGEST_STRIDE)
        return weight

    def credit(self) -> None:
        """Bring the subscribers' `calls` up to date."""
        for subscriber in self.subscribers:
            if subscriber.kind != "around":  # It is entered only if the action runs, and is counted there.
                subscriber.calls += self.count - self._credited
        self._credited = self.count
        for route in (self.by_tool or {}).values():
            route.credit()


@functools.lru_cache(maxsize=4096)
def matches(tool: str, globs: tuple[str, ...]) -> bool:
    """Whether one of these names or globs stands for the tool."""
    return tool in globs or any(fnmatchcase(tool, glob) for glob in globs)


def role_of(subscriber: Subscriber) -> str:
    return "required observer" if subscriber.required else subscriber.kind


def timed(handlers: Iterable[Handler], weight: int) -> Iterator[Handler]:
    """Yield the handlers, and charge each with the time until the next is asked for."""
    for handler in handlers:
        start = perf_counter()
        yield handler
        handler.info.seconds += (perf_counter() - start) * weight


def distinct(handlers: Iterable[Handler]) -> list[Handler]:
    """Keep the first of twins, so that a limiter does not count one call twice."""
    kept: dict[object, list[Handler]] = {}
    for handler in handlers:
        alike = kept.setdefault(handler.identity, [])
        if not any(handler.is_twin_of(other) for other in alike):
            alike.append(handler)
    return [handler for alike in kept.values() for handler in alike]
