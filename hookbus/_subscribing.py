"""What `subscribe` was given, as handlers and the actors behind them."""

from __future__ import annotations

import inspect
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._actors.actor import Actor, subscribers_of
from ._actors.envelope import Quota
from ._actors.supervisor import Supervisor, supervisor_of
from ._delivery import delivery
from ._event import Event
from ._handlers import Mark, declaration, mark_of, name_of
from ._observers import queue
from ._routes import TIMEOUT, Handler, Subscriber
from ._scope import Scope

_SHOWN = ("priority", "tools", "required", "streaming", "_check", "_writes_no_slot")
_HAVE_NO_MARKED_METHODS = (types.FunctionType, types.MethodType, list, tuple)


def expand(scope: Scope, subscriber: Any, options: Mapping[str, Any]) -> Iterator[Handler | Supervisor]:
    """The handlers, and the actors behind them, in a function, an object with marked methods, or an iterable."""
    if isinstance(subscriber, type):
        fix = "Give a handler too." if issubclass(subscriber, Event) else f"Create one: {subscriber.__name__}()."
        raise TypeError(f"{subscriber.__name__} is a class, not a subscriber. {fix}")
    if isinstance(subscriber, Actor):
        yield supervisor_of(subscriber)
        yield from _methods(scope, subscriber, options)
        return
    methods = [] if type(subscriber) in _HAVE_NO_MARKED_METHODS else _methods(scope, subscriber, options)
    yield from methods
    if callable(subscriber):
        owner = getattr(subscriber, "__self__", None)
        name = name_of(subscriber)
        if isinstance(owner, Actor):
            yield supervisor_of(owner)
            name = f"{owner.name}.{getattr(subscriber, '__name__', name)}"
        yield _handler(scope, subscriber, name, mark_of(subscriber), options, owner)
    elif isinstance(subscriber, Iterable) and not isinstance(subscriber, str | bytes | Mapping):
        collected = {method.identity for method in methods}  # It may yield its own methods too.
        for member in subscriber:
            if _identity(member) not in collected:
                yield from expand(scope, member, options)
    elif not methods:
        raise TypeError(
            f"A {type(subscriber).__name__} is not a subscriber. Give a function, an object with methods that are "
            "marked @hook, @guard, @observer or @around, or an iterable of those."
        )


def subscribe_methods(bus: Any, owner: object) -> None:
    """Subscribe those marked methods of a plain object that the bus does not have yet."""
    if methods := _methods(bus._scope, owner, {}):
        bus._scope.add(bus._scope.missing(methods))


def is_own(bus: Any, subscriber: Subscriber) -> bool:
    """Whether it subscribed to this bus, and not to one above it. Their names may be the same."""
    return any(handler.info is subscriber for handler in bus._scope.handlers)


def _methods(scope: Scope, owner: Any, options: Mapping[str, Any]) -> list[Handler]:
    prefix = owner.name if isinstance(owner, Actor) else type(owner).__name__
    handlers = []
    for attribute, mark in subscribers_of(owner).items():
        if attribute != "__call__" or isinstance(owner, Actor):  # Otherwise it subscribes as a function does.
            method = getattr(owner, attribute)
            name = f"{prefix}.{getattr(method, '__name__', attribute)}"
            handlers.append(_handler(scope, method, name, mark, options, owner))
            if not inspect.ismethod(method) or method.__self__ is not owner:  # Its function tells nothing.
                handlers[-1].identity = (id(owner), hash(attribute))
    return handlers


def _handler(scope: Scope, function: Any, name: str, mark: Mark, given: Mapping[str, Any], owner: object) -> Handler:
    kind, options, events, waits = declaration(function, mark, given)
    shown = {key: options[key] for key in _SHOWN if key in options}
    info = Subscriber(
        name=options.get("name", name), kind=kind, events=events, scope=scope.bus.name, _waits=waits, **shown
    )
    timeout = options.get("timeout", TIMEOUT)
    handler = Handler(scope, function, function, info, info.name, kind, options, _identity(function), waits, timeout)
    is_queued = kind == "observer" and not info.required
    if isinstance(owner, Actor):
        actor = supervisor_of(owner)
        handler.is_method, handler.mailbox = True, actor.mailbox
        handler.quota = Quota(options["capacity"]) if "capacity" in options else None
        handler.on_failure = None if actor.policy == "resume" else actor.on_handler_failure
    elif is_queued and waits:
        # Its timeout is for its own work, which keeps its mailbox moving. A wait for room must not drop the event.
        handler.timeout = None
    handler.call = delivery(handler, types.MethodType(queue, handler) if is_queued else None)
    return handler


def _identity(function: Any) -> tuple[int, ...]:
    # Marking copies a method, so it is known by its parts. Methods under one decorator differ only in closure.
    if hasattr(function, "__self__") and hasattr(function, "__code__"):
        return id(function.__self__), id(function.__code__), id(function.__closure__)
    return (id(function),)
