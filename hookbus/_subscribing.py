"""What `subscribe` was given, as handlers and the actors behind them."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._actors.actor import Actor, subscribers_of
from ._actors.supervisor import Supervisor, supervisor_of
from ._delivery import delivery
from ._event import Event
from ._handlers import check, heard_by, is_async, mark_of, name_of
from ._letters import Room
from ._observers import queue
from ._routes import TIMEOUT, Handler, Kind, Subscriber
from ._scope import Scope

_SHOWN = ("priority", "tools", "required", "streaming")


def expand(scope: Scope, subscriber: Any, options: Mapping[str, Any]) -> Iterator[Handler | Supervisor]:
    """The handlers, and the actors behind them, in a function, an `Actor`, or an iterable of those."""
    if isinstance(subscriber, Actor):
        supervisor = supervisor_of(subscriber)
        yield supervisor
        for name, (kind, marked) in subscribers_of(subscriber).items():
            yield _method(scope, supervisor, getattr(subscriber, name), name, kind, {**marked, **options})
    elif isinstance(subscriber, type) and issubclass(subscriber, Event):
        raise TypeError(f"{subscriber.__name__} is a class, not a subscriber. Give a handler too.")
    elif isinstance(subscriber, type):
        raise TypeError(f"{subscriber.__name__} is a class, not a subscriber. Create one: {subscriber.__name__}().")
    elif callable(subscriber):
        kind, marked = mark_of(subscriber)
        owner = getattr(subscriber, "__self__", None)
        if isinstance(owner, Actor):
            yield supervisor_of(owner)
            yield _method(scope, supervisor_of(owner), subscriber, name_of(subscriber), kind, {**marked, **options})
        else:
            yield _handler(scope, subscriber, name_of(subscriber), kind, {**marked, **options})
    elif isinstance(subscriber, Iterable) and not isinstance(subscriber, str | bytes | Mapping):
        for member in subscriber:
            yield from expand(scope, member, options)
    elif subscribers_of(subscriber):
        name = type(subscriber).__name__
        raise TypeError(f"{name} has marked methods, but is no actor. Write `class {name}(hookbus.Actor)`.")
    else:
        raise TypeError(
            f"A {type(subscriber).__name__} is not a subscriber. Give a function, an instance of a "
            "hookbus.Actor subclass, or an iterable of those."
        )


def _handler(
    scope: Scope, function: Any, name: str, kind: Kind, given: Mapping[str, Any], actor: Supervisor | None = None
) -> Handler:
    options = check(function, kind, given)
    shown = {key: options[key] for key in _SHOWN if key in options}
    events = heard_by(function, kind, options)
    info = Subscriber(name=options.get("name", name), kind=kind, events=events, scope=scope.bus.name, **shown)
    waits = is_async(function) or options.get("blocking", False)
    timeout = options.get("timeout", TIMEOUT)
    handler = Handler(scope, function, function, info, info.name, kind, options, _identity(function), waits, timeout)
    if actor:
        handler.is_method, handler.mailbox = True, actor.mailbox
        handler.room = Room(options["capacity"]) if "capacity" in options else None
        handler.on_failure = None if actor.policy == "resume" else actor.on_handler_failure
    is_queued = kind == "observer" and not info.required
    if is_queued and waits and not actor:
        # Its timeout is for its own work, which keeps its mailbox moving. A wait for room must not drop the event.
        handler.timeout = None
    handler.call = delivery(handler, types.MethodType(queue, handler) if is_queued else None)
    return handler


def _method(
    scope: Scope, supervisor: Supervisor, method: Any, attribute: str, kind: Kind, given: Mapping[str, Any]
) -> Handler:
    name = f"{supervisor.actor.name}.{getattr(method, '__name__', attribute)}"
    handler = _handler(scope, method, name, kind, given, supervisor)
    if not inspect.ismethod(method) or method.__self__ is not supervisor.actor:  # Its function tells nothing.
        handler.identity = (id(supervisor), hash(attribute))
    return handler


def _identity(function: Any) -> tuple[int, ...]:
    # Marking copies a method, so it is known by its parts. Methods under one decorator differ only in closure.
    if hasattr(function, "__self__") and hasattr(function, "__code__"):
        return id(function.__self__), id(function.__code__), id(function.__closure__)
    return (id(function),)
