"""`Slot[T]`: a descriptor for type checkers, an annotation at run time, and the check of what is written to one."""

from __future__ import annotations

import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Generic

import msgspec

Check = Callable[[Any, Any], Any]

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Read = TypeVar("Read")
    Write = TypeVar("Write", default=Read)

    class Slot(Generic[Read, Write]):
        def __get__(self, event: object, owner: object = None) -> Read: ...
        def __set__(self, event: object, value: Read | Write) -> None: ...

else:

    class Slot:
        """Marks a field that hooks may write: `price: Slot[float]`."""

        def __class_getitem__(cls, arguments):
            return Annotated[arguments[0] if isinstance(arguments, tuple) else arguments, Slot]


def slot(*, default: Any) -> Any:
    """A slot's default, in a form that type checkers accept: `note: Slot[str] = slot(default="")`."""
    return msgspec.field(default=default)


def slots_of(event_type: type) -> Mapping[str, Check]:
    """Each slot's check, which takes the event and a value, and returns what to store."""
    checks: dict[str, Check] = {}
    try:
        hints = typing.get_type_hints(event_type, include_extras=True)
    except NameError as error:
        raise TypeError(f"{event_type.__name__} names a type that its module lacks ({error}). Import it.") from None
    for name, hint in hints.items():
        if Slot in getattr(hint, "__metadata__", ()):
            limits = [extra for extra in hint.__metadata__ if extra is not Slot]
            expected = Annotated[(hint.__origin__, *limits)] if limits else hint.__origin__
            checks[name] = getattr(event_type, f"_check_{name}", None) or functools.partial(
                _convert, name, expected, _classes(expected)
            )
    return checks


def members(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or the hint alone."""
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _classes(hint: Any) -> tuple[type, ...]:
    return tuple(member for member in members(hint) if isinstance(member, type) and member is not Any)


def _convert(name: str, expected: Any, classes: tuple[type, ...], event: object, value: object) -> object:
    # A bool is an int to `isinstance`, and a mistake in a slot that holds a number.
    if type(value) in classes or (type(value) is not bool and isinstance(value, classes)):
        return value
    try:
        return msgspec.convert(value, expected)
    except (msgspec.ValidationError, TypeError) as error:
        raise TypeError(f"Wrong value for {type(event).__name__}.{name}: {error}.") from None
