"""The decorators of subscribers, their options, and the checks that refuse a wrong handler where it is given."""

from __future__ import annotations

import difflib
import functools
import inspect
import math
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack, overload

from ._event import Event
from ._events import BeforeModelCallEvent, BeforeToolCallEvent
from ._routes import Kind
from ._slots import members

F = TypeVar("F", bound=Callable[..., Any])

Mark: TypeAlias = tuple[Kind, Mapping[str, Any]]
Declaration: TypeAlias = tuple[Kind, Mapping[str, Any], tuple[type[Event], ...], bool]

MARK = "__hookbus__"
_UNMARKED: Mark = ("hook", {})
_CHECKED = "__hookbus_checked__"

_NEVER_MARKED = {str, int, float, bool, tuple, dict, property, types.NoneType, types.GetSetDescriptorType}


class Options(TypedDict, total=False):
    """What `@hook`, `@guard`, `@observer`, `@around` and `subscribe` take."""

    on: Any
    name: str
    priority: float
    tools: str | Iterable[str]
    timeout: float | None
    blocking: bool
    on_error: Literal["cancel", "ignore"]
    streaming: bool
    required: bool
    overflow: Literal["wait", "drop"]
    capacity: int
    # A policy's own check, made as an agent starts. It gets that agent's tools and subscribers.
    _check: Callable[[Any, Any], None]
    _inherited: bool  # It hears a delegate's events even where inherited hooks and guards do not, as at its result.
    _writes_no_slot: bool  # It is a hook only so that it runs before the others.
    _shares_questions: bool  # One answer serves it and the others of its name that say so. Each asks at most once.


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and not math.isnan(value)


_FLAG = (lambda value: isinstance(value, bool), "True or False")
_RULES: Mapping[str, tuple[Callable[[Any], object], str]] = {
    "on": (lambda value: event_types(value), "an event class, or a union of them"),
    "name": (lambda value: isinstance(value, str) and value, "a text"),
    "priority": (_is_number, "a number; the highest runs first"),
    "tools": (lambda value: value and all(isinstance(n, str) and n for n in value), "a tool's name or glob, or a list"),
    "timeout": (lambda value: value is None or (_is_number(value) and value > 0), "seconds above 0, or None"),
    "blocking": _FLAG,
    "on_error": (lambda value: value in ("cancel", "ignore"), "'cancel' or 'ignore'"),
    "streaming": _FLAG,
    "required": _FLAG,
    "overflow": (lambda value: value in ("wait", "drop"), "'wait' or 'drop'"),
    "capacity": (lambda value: type(value) is int and value > 0, "a number of events above 0"),
    "_inherited": _FLAG,
    "_writes_no_slot": _FLAG,
    "_shares_questions": _FLAG,
    "_check": (callable, "a function"),
}


class _Decorator:
    """Marks a subscriber: a hook rewrites, a guard judges, an observer watches, and an around wraps."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    @overload
    def __call__(self, function: F, /, **options: Unpack[Options]) -> F: ...
    @overload
    def __call__(self, /, **options: Unpack[Options]) -> Callable[[F], F]: ...
    def __call__(self, function: Any = None, /, **options: Any) -> Any:
        if function is None:
            return lambda function: self(function, **options)
        if isinstance(function, classmethod | staticmethod):
            return type(function)(self(function.__func__, **options))
        if isinstance(function, type) or not callable(function):
            raise TypeError(f"@{self._kind} marks a function. Give options by keyword: @{self._kind}(on=EventType).")
        if _is_plain_method(function) and all(map(_is_constant, options.values())):
            return types.MethodType(_marked_method(function.__func__, self._kind, **options), function.__self__)
        return _marked(function, self._kind, options)

    def __repr__(self) -> str:
        return f"hookbus.{self._kind}"


def _marked(function: Any, kind: Kind, options: Mapping[str, Any]) -> Any:
    earlier_kind, earlier = mark_of(function)
    checked = _check(function, kind, {**earlier, **options} if kind == earlier_kind else options)
    marked = _copy(function)
    setattr(getattr(marked, "__func__", marked), MARK, (kind, checked))
    return marked


@functools.lru_cache(maxsize=1024, typed=True)
def _marked_method(written: types.FunctionType, kind: Kind, **options: Any) -> Any:
    """A policy marks its methods anew for each agent. This gives them all one marked function, checked once."""
    return _marked(types.MethodType(written, object()), kind, options).__func__


def _is_plain_method(function: Any) -> bool:
    """Whether its function may be kept in a cache. One with a closure would keep other things alive."""
    written = function.__func__ if isinstance(function, types.MethodType) else None
    return isinstance(written, types.FunctionType) and not written.__closure__


def _is_constant(value: object) -> bool:
    """Whether any equal value means the same. A subclass of `str`, such as `Maybe`, says more than its text."""
    if type(value) is tuple:
        return all(type(each) is str or isinstance(each, type) for each in value)
    return type(value) in (str, int, float, bool, types.NoneType, types.UnionType) or isinstance(value, type)


hook = _Decorator("hook")
"""Marks a subscriber that runs first, once for each attempt, and may write any slot. It takes `Options`."""

guard = _Decorator("guard")
"""Marks a subscriber that sees the final values, may only cancel, stop or interrupt, and runs again on resume."""

observer = _Decorator("observer")
"""Marks a subscriber that sees the settled event and writes nothing. Its failure is only reported."""

around = _Decorator("around")
"""Marks an async generator with one `yield`. It is entered after the guards, right around the tool or the model.

It sees the exception, and can neither change nor swallow anything. If it raises first, the call does not run.
"""


class Maybe(str):
    """A tool pattern that may match nothing."""


def maybe(pattern: str) -> str:
    """Mark a tool's name or glob as one that an agent may lack. Any other that matches no tool is an error."""
    if not isinstance(pattern, str):
        raise TypeError("maybe takes one name or glob, as in tools=['search', maybe('refund')].")
    return Maybe(pattern)


def mark_of(function: Any) -> Mark:
    """A function's kind and options. An unmarked one is a hook."""
    return find_mark(function, MARK) or _UNMARKED


def declaration(function: Any, mark: Mark, given: Mapping[str, Any]) -> Declaration:
    """Check a subscriber, with the options `given` to `subscribe`. Return its kind, options, events and if it waits.

    A service builds an agent for each request, and with it subscribes the same functions again. So the outcome is kept
    on the function. Decorators copy a function's attributes, which is why it says whose outcome it is.
    """
    written = getattr(function, "__func__", function)
    is_kept = type(written) is types.FunctionType and not given
    key = id(written), id(mark), written is function
    if is_kept and vars(written).get(_CHECKED, (None,))[0] == key:
        return vars(written)[_CHECKED][1]  # type: ignore[no-any-return]
    kind, options = mark[0], _check(function, mark[0], {**mark[1], **given})
    waits = is_async(function) or options.get("blocking", False)
    checked = kind, options, _heard_by(function, kind, options), waits
    if is_kept:
        setattr(written, _CHECKED, (key, checked, mark))
    return checked


def find_mark(function: Any, mark: str) -> Any:
    """The mark of a function, or of the one that it stands for; None if there is none."""
    # Every member of every actor comes through here, so the usual kinds are told apart first.
    if type(function) is types.FunctionType:
        return getattr(function, mark, None)
    if type(function) in _NEVER_MARKED or isinstance(function, type):
        return None
    if isinstance(function, classmethod | staticmethod):
        return getattr(function, mark, None) or find_mark(function.__func__, mark)
    if isinstance(function, functools.partial | functools.partialmethod):
        return getattr(function, mark, None) or find_mark(function.func, mark)
    if callable(function):
        return getattr(function, mark, None) or getattr(type(function).__call__, mark, None)
    return None


def _copy(function: Any) -> Any:
    # The mark goes on a copy, so that one function can serve as a guard here and as an observer there.
    if isinstance(function, types.MethodType):
        return types.MethodType(_copy(function.__func__), function.__self__)
    if not isinstance(function, types.FunctionType):
        return functools.partial(function)
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(copy, function)


def _check(function: Any, kind: Kind, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options, normalized, or raise an error that shows the fix."""
    name, options = name_of(function), dict(given)
    if "tools" in options:
        options["tools"] = _as_tuple(options["tools"])
    for option, value in options.items():
        if option not in _RULES:
            near = difflib.get_close_matches(option, _RULES) or [known for known in _RULES if not known.startswith("_")]
            raise TypeError(f"{name}: there is no option {option!r}. Did you mean {' or '.join(map(repr, near))}?")
        if not _RULES[option][0](value):
            raise ValueError(f"{name}: {option}={given[option]!r} is wrong. It takes {_RULES[option][1]}.")
    if kind == "around":
        _check_around(function, options)
    elif inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator, so its body would never run. Remove its `yield`, or mark it @around.")
    if options.get("blocking") and _is_async_def(target_of(function)):
        raise TypeError(f"{name} is async, and blocking=True is for a sync function that needs a thread. Remove it.")
    needs_to_wait = kind != "around" and options.get("timeout") is not None
    if needs_to_wait and not options.get("blocking") and not is_async(function):
        raise TypeError(f"{name} is sync, so a timeout could not end it. Make it async, or add blocking=True.")
    for option in ("required", "overflow", "capacity"):
        if option in options and kind != "observer":
            raise TypeError(f"{name} is a {kind}, and {option} is for observers. Mark it @observer, or remove that.")
    if options.get("required") and (options.get("on_error") == "ignore" or options.get("overflow") == "drop"):
        raise ValueError(f"{name} is required, so it can neither ignore errors nor drop events. Choose one.")
    return options


def _as_tuple(tools: object) -> tuple[object, ...]:
    if isinstance(tools, Iterable) and not isinstance(tools, str):
        return tuple(tools)
    return (tools,)


def _check_around(function: Any, options: Mapping[str, Any]) -> None:
    name = name_of(function)
    if not inspect.isasyncgenfunction(inspect.unwrap(target_of(function))):
        raise TypeError(f"{name} is marked @around, so it must be an `async def` with one `yield`.")
    if options.get("blocking"):
        raise TypeError(f"{name} runs in the task of the call that it surrounds, so it takes no blocking=True.")


def target_of(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def is_async(function: Any) -> bool:
    """A sync decorator can hide an async function."""
    target = target_of(function)
    return _is_async_def(target) or (hasattr(target, "__wrapped__") and _is_async_def(inspect.unwrap(target)))


def _is_async_def(target: Any) -> bool:
    return inspect.iscoroutinefunction(target) or inspect.iscoroutinefunction(type(target).__call__)


async def value_of(returned: object) -> Any:
    """The value of a call of a function that may be async."""
    return await returned if inspect.isawaitable(returned) else returned


def name_of(function: Any) -> str:
    target = target_of(function)
    return str(getattr(target, "__qualname__", type(target).__name__)).rpartition("<locals>.")[2]


def event_types(hint: Any) -> tuple[type[Event], ...]:
    """The event classes in a class, a union or a tuple; empty if anything else is among them."""
    found = hint if isinstance(hint, tuple) else members(hint)
    if all(isinstance(kind, type) and issubclass(kind, Event) for kind in found):
        return tuple(found)
    return ()


def argument_hint(function: Any, *, resolve: bool = True) -> Any:
    """Check that `function` takes one argument, and return that parameter's annotation, or None."""
    if _is_plain_method(function):
        return _hint_of_method(function.__func__, resolve)
    return _read_hint(function, resolve)


@functools.lru_cache(maxsize=1024)
def _hint_of_method(written: types.FunctionType, resolve: bool) -> Any:
    """An actor's `@receive` methods are read for each of its instances."""
    return _read_hint(types.MethodType(written, object()), resolve)


def _read_hint(function: Any, resolve: bool) -> Any:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some builtins, such as `print`, have none.
        return None
    try:
        (parameter,) = signature.bind(None).arguments
    except TypeError:
        raise TypeError(f"{name_of(function)} must take one argument, as in `def handler(event)`.") from None
    hint = signature.parameters[parameter].annotation
    if hint is inspect.Parameter.empty:
        return None
    if isinstance(hint, str) and resolve:
        target = target_of(function)
        if not inspect.isroutine(target):
            target = type(target).__call__
        source = inspect.unwrap(target)
        try:
            holder = types.SimpleNamespace(__annotations__={"event": hint})
            hint = typing.get_type_hints(holder, getattr(source, "__globals__", {}))["event"]
        except NameError:
            raise TypeError(f"{name_of(function)} is annotated {hint!r}, which its module lacks. Import it.") from None
    return hint


def _heard_by(function: Any, role: Kind, options: Mapping[str, Any]) -> tuple[type[Event], ...]:
    """The events that a handler asks for, by option or by annotation."""
    name, named = name_of(function), event_types(options.get("on"))
    annotated = event_types(argument_hint(function, resolve=not named))
    if not named and not annotated:
        raise TypeError(
            f"{name} does not say which event it is for. Annotate it, as in `def handler(event: BeforeToolCallEvent)`, "
            "or name the event: subscribe(BeforeToolCallEvent, handler)."
        )
    for kind in named:
        if annotated and not issubclass(kind, annotated) and not any(issubclass(other, kind) for other in annotated):
            raise TypeError(f"{name} takes {annotated[0].__name__}, but is subscribed to {kind.__name__}. Change one.")
    kinds = named or annotated
    if role == "around" and not set(kinds) <= {BeforeToolCallEvent, BeforeModelCallEvent}:
        raise TypeError(f"{name} is marked @around, which is for BeforeToolCallEvent and BeforeModelCallEvent.")
    if "tools" in options and not any(map(_names_a_tool, kinds)):
        raise TypeError(f"{name}: {kinds[0].__name__} has no tool_name, so tools= cannot filter it. Remove that.")
    return kinds


def _names_a_tool(kind: type[Event]) -> bool:
    return "tool_name" in kind.__struct_fields__ or any(map(_names_a_tool, kind.__subclasses__()))
