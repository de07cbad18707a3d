"""`Actor`, `Request` and `@receive`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any, Generic, Literal, TypeVar, overload

import msgspec

from .._handlers import MARK, F, argument_hint, find_mark, is_async, name_of, target_of
from .._slots import members
from .mailbox import CAPACITY

Reply = TypeVar("Reply")

_RECEIVES = "__hookbus_receives__"


class Request(msgspec.Struct, Generic[Reply], frozen=True):
    """A message whose reply has a type: `class Balance(Request[int], frozen=True)`."""


class _ClassName:
    def __get__(self, actor: object, owner: type) -> str:
        if actor is None:  # Otherwise a dataclass would take this for its `name` field's default.
            raise AttributeError("name")
        return owner.__name__


class Actor:
    """Owns state and takes one message at a time, in order.

    Its `@hook`, `@guard`, `@observer` and `@receive` methods share that state and need no lock.

    Attributes:
        name: What events, errors and statistics call it. By default, its class's name.
        capacity: How many messages may wait for it before their senders have to.
        on_failure: What a handler's exception does to it, besides failing that message or event.
        max_restarts: How often it is restarted within `restart_window` seconds. At one more failure it is dead.
    """

    name: str = _ClassName()  # type: ignore[assignment]
    capacity: int = CAPACITY
    on_failure: Literal["resume", "restart", "stop"] = "resume"
    max_restarts: int = 3
    restart_window: float = 60.0

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        """Override this, with `@asynccontextmanager`, to hold resources. It runs in the actor's own task."""
        return nullcontext()

    async def on_spawn(self, bus: Any) -> None:
        """Called, in the spawner's task, with the `Bus` that starts this actor. It may spawn others there."""

    async def on_stop(self) -> None:
        """Called when the actor's last owner lets go of it, before its mailbox closes."""

    def _progress(self) -> object:
        """A value that changes while the work in its lane gets somewhere, so that a closing bus goes on waiting."""

    def _as_pool_member(self, factory: Callable[[], Actor], key: Callable[[Any], Hashable] | None) -> Actor:
        """What takes this actor's place in a `Pool`. An agent gives another, so that conversations do not mix."""
        return self


@overload
def receive(function: F, /) -> F: ...
@overload
def receive(*, concurrent: bool = ...) -> Callable[[F], F]: ...
def receive(function: Any = None, /, *, concurrent: bool = False) -> Any:
    """Mark the method that takes messages of its parameter's type.

    A `concurrent` one runs in the asker's task and does not hold the mailbox, so cancellation reaches it.
    """
    if function is None:
        return lambda function: receive(function, concurrent=concurrent)  # type: ignore[call-overload]
    return mark_receiver(function, concurrent=concurrent)


def mark_receiver(function: F, **options: bool) -> F:
    if isinstance(function, classmethod | staticmethod):
        return type(function)(mark_receiver(function.__func__, **options))
    if isinstance(function, type) or not callable(function):
        raise TypeError("@receive marks a method. Give the message's type as its parameter's annotation.")
    setattr(function, _RECEIVES, options)
    return function


def _marked(actor: object, mark: str) -> dict[str, Any]:
    # An override keeps its base's mark: a forgotten decorator must not switch a guard off.
    found = {}
    for base in reversed(type(actor).__mro__[:-1]):
        for name, member in vars(base).items():
            if (marking := find_mark(member, mark)) is not None:
                found[name] = marking
    for name, member in list(getattr(actor, "__dict__", {}).items()):
        marking = find_mark(member, mark)
        if marking is not None and _is_own_method(actor, name, member):
            is_alias = any(getattr(actor, other) == member for other in found if other != name)
            if not is_alias:
                found[name] = marking
    return found


def _is_own_method(actor: object, name: str, member: object) -> bool:
    """Tell what was marked in `__init__` from a subscriber that the actor only keeps, to give to someone else."""
    target = target_of(member)
    if getattr(target, "__self__", None) is actor or callable(getattr(type(actor), name, None)):
        return True
    written_in = getattr(target, "__qualname__", "")
    return any(written_in.startswith(f"{base.__qualname__}.") for base in type(actor).__mro__)


def failure_policy(actor: Actor) -> str:
    policy: object = actor.on_failure
    if policy is None or callable(policy):  # A method or a callback of the actor's own that has this name.
        return "resume"
    if policy not in ("resume", "restart", "stop"):
        raise ValueError(f"{actor.name}: on_failure={policy!r} is wrong. It takes 'resume', 'restart' or 'stop'.")
    return str(policy)


def check_limits(actor: Actor) -> None:
    for name in ("capacity", "max_restarts", "restart_window"):
        value = getattr(actor, name)
        if not isinstance(value, int | float) or not value >= 0:
            raise ValueError(f"{actor.name}: {name}={value!r} is wrong. It takes a number, 0 or more.")


def subscribers_of(actor: object) -> dict[str, Any]:
    """Each subscribing method's name, with its kind and options."""
    return _marked(actor, MARK)


class Receiver(msgspec.Struct, frozen=True):
    method: Callable[[Any], Any]
    is_async: bool
    concurrent: bool
    in_lane: bool = False


def receivers_of(actor: Actor) -> dict[type, Receiver]:
    receivers: dict[type, Receiver] = {}
    for name, options in _marked(actor, _RECEIVES).items():
        method = getattr(actor, name)
        hint = argument_hint(method)
        for member in members(hint):
            kind = getattr(member, "__origin__", member)
            if hint is None or not isinstance(kind, type):
                raise TypeError(f"{name_of(method)} does not say what it receives. Annotate it: `message: Deposit`.")
            if kind in receivers:
                raise TypeError(f"{actor.name} has two @receive methods for {kind.__name__}. Keep one.")
            receivers[kind] = Receiver(method, is_async(method), **options)
    return receivers
