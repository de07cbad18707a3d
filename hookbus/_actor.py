"""`Actor`, `Request` and `@receive`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import msgspec

from ._handlers import MARK, F, argument_hint, is_async, name_of
from ._mailbox import CAPACITY
from ._slots import members

if TYPE_CHECKING:
    from ._bus import Bus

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
    """

    name: str = _ClassName()  # type: ignore[assignment]
    capacity: int = CAPACITY
    max_restarts: int = 3
    restart_window: float = 60.0

    def lifespan(self) -> AbstractAsyncContextManager[object]:
        """Override this, with `@asynccontextmanager`, to hold resources. It runs in the actor's own task."""
        return _nothing()

    async def on_spawn(self, bus: Bus) -> None:
        """Called, in the spawner's task, with the bus that starts this actor. It may spawn others there."""

    async def on_stop(self) -> None:
        """Called when the actor's last owner lets go of it, before its mailbox closes."""


@asynccontextmanager
async def _nothing() -> AsyncIterator[None]:
    yield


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
    if isinstance(function, type) or not callable(function):
        raise TypeError("@receive marks a method. Give the message's type as its parameter's annotation.")
    setattr(function, _RECEIVES, concurrent)
    return function


def _marked(actor: object, mark: str) -> dict[str, Any]:
    # An override keeps its base's mark: a forgotten decorator must not switch a guard off.
    return {
        name: getattr(member, mark)
        for base in reversed(type(actor).__mro__[:-1])
        for name, member in vars(base).items()
        if callable(member) and hasattr(member, mark)
    }


def subscribers_of(actor: object) -> dict[str, Any]:
    """Each subscribing method's name, with its kind and options."""
    return _marked(actor, MARK)


class Receiver(msgspec.Struct, frozen=True):
    method: Callable[[Any], Any]
    is_async: bool
    concurrent: bool


def receivers_of(actor: Actor) -> dict[type, Receiver]:
    receivers: dict[type, Receiver] = {}
    for name, concurrent in _marked(actor, _RECEIVES).items():
        method = getattr(actor, name)
        hint = argument_hint(method)
        for member in members(hint):
            kind = getattr(member, "__origin__", member)
            if hint is None or not isinstance(kind, type):
                raise TypeError(f"{name_of(method)} does not say what it receives. Annotate it: `message: Deposit`.")
            if kind in receivers:
                raise TypeError(f"{actor.name} has two @receive methods for {kind.__name__}. Keep one.")
            receivers[kind] = Receiver(method, is_async(method), concurrent)
    return receivers
