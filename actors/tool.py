"""`@tool`, and the actor that every kind of tool is."""

from __future__ import annotations

import copy
import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

import msgspec
import typing_extensions

from hookbus import Actor, Bus, Request, ToolResult, ToolSpec, receive
from hookbus.lowlevel import allow_ctrl_c, as_failure

from ._tools.offers import offered
from ._tools.origin import Origin
from ._tools.results import drained, result_of
from ._tools.work import Work, current_work

__all__ = ["FunctionTool", "Tool", "ToolContext", "tool"]

T = TypeVar("T")

Deps = typing_extensions.TypeVar("Deps", default=Any, covariant=True)  # Python's own takes a default only from 3.13.


class ToolContext(msgspec.Struct, Generic[Deps], frozen=True, kw_only=True):
    """Annotate a tool's parameter with this to learn who calls. The model never sees that parameter.

    `ToolContext[Deps]` tells type checkers that `context` is a `Deps`.
    """

    call_id: str = ""
    agent: str = ""
    session_id: str = ""
    invocation_id: str = ""
    state: dict[str, Any] = {}
    invocation_state: dict[str, Any] = {}
    context: Deps = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"ToolContext(call_id={self.call_id!r}, agent={self.agent!r}, session_id={self.session_id!r})"

    @property
    def bus(self) -> Bus:
        """The bus of the run that calls, on which a tool can `tell` and `publish`."""
        raise RuntimeError("This ToolContext belongs to no run, so it has no bus. Call the tool through an agent.")

    def progress(self, text: str) -> None:
        """Say how far the tool has come, as a `ToolProgressEvent`. It never waits, and works from a thread too."""

    @overload
    def interrupt(
        self, name: str, *, reason: object = ..., answer_type: type[T], expires_in: float | None = ...
    ) -> T: ...
    @overload
    def interrupt(
        self, name: str, *, reason: object = ..., answer_type: Any = ..., expires_in: float | None = ...
    ) -> Any: ...
    def interrupt(
        self, name: str, *, reason: object = None, answer_type: Any = None, expires_in: float | None = None
    ) -> Any:
        """Return the answer to this question. With none yet, leave the tool and pause the run.

        On resume the tool is entered again from its top, so ask before any side effect.
        """
        raise RuntimeError("This ToolContext belongs to no run, so nobody can answer. Call the tool through an agent.")


class _Run(Request[ToolResult], frozen=True):
    input: Mapping[str, Any]
    context: ToolContext
    work: Work = msgspec.field(default_factory=Work)


class Tool(Actor, ABC):
    """Subclass this for a tool that is no Python function: write `validate` and `run`.

    Set `stoppable` to False if the work may go on after `run` is cancelled. Such a call ends as `unknown`.
    """

    stoppable = True
    _tool_origin = Origin("user")

    def __init__(
        self,
        spec: ToolSpec,
        *,
        timeout: float | None = None,
        parallel: bool = False,
        idempotent: bool = False,
        reentrant: bool = False,
        final: bool = False,
    ) -> None:
        if not isinstance(spec.name, str) or not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", spec.name):
            raise ValueError(f"The API refuses the tool name {spec.name!r}. Give name= of letters, digits, _ and -.")
        if not isinstance(spec.description, str):
            raise TypeError(f"The tool {spec.name}: description takes a text, not {type(spec.description).__name__}.")
        if timeout is not None and (type(timeout) not in (int, float) or not timeout > 0):
            raise ValueError(f"The tool {spec.name} has timeout={timeout!r}. It takes seconds above 0, or None.")
        if not all(isinstance(flag, bool) for flag in (parallel, idempotent, reentrant, final)):
            raise TypeError(f"The tool {spec.name}: parallel, idempotent, reentrant and final take True or False.")
        # The model may be offered a plainer schema and other keys than those that subscribers see.
        self.spec, self._real_keys = offered(spec)
        self._real_schema = spec.input_schema
        self.name = spec.name
        self.timeout = timeout
        self.parallel = parallel
        self.idempotent = idempotent
        self.reentrant = reentrant
        self.final = final

    def _may_start_afresh(self) -> bool:
        """Whether a new attempt at a call can do no harm. To go on with one after a crash, `idempotent` is enough."""
        return self.idempotent

    @abstractmethod
    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the input with its defaults filled, or raise a `ValueError` whose text tells the model the fix."""

    @abstractmethod
    async def run(self, input: Mapping[str, Any], context: ToolContext) -> object:
        """Return a text, an image, a `ToolResult`, or anything that encodes as JSON."""

    @receive(concurrent=True)
    @allow_ctrl_c
    async def _answer(self, request: _Run) -> ToolResult:
        work = request.work
        work.gate()
        work.began, work.goes_on = True, not self.stoppable
        token = current_work.set(work)
        try:
            value = work.returned = await self.run(request.input, request.context)
            if type(value) is str or (type(value) is int and abs(value) < 2**64):  # Nothing about these can go wrong.
                return ToolResult.of(value, call_id=request.context.call_id)
            return result_of(value, request.context.call_id)
        except BaseException as error:
            failure = as_failure(error)
            raise failure from failure.__cause__
        finally:
            current_work.reset(token)


class _Options(TypedDict, total=False):
    name: str
    description: str
    timeout: float | None
    parallel: bool
    idempotent: bool
    reentrant: bool
    final: bool


class FunctionTool(Tool):
    """What `@tool` makes. Calling it calls `function` itself, with no hooks."""

    def __init__(self, function: Callable[..., Any], /, **options: Unpack[_Options]) -> None:
        from ._tools.signature import Parameters  # Late, like every import that `import actors` can do without.

        if isinstance(function, type) or not (callable(function) or isinstance(function, classmethod)):
            raise TypeError("@tool marks a function. Give options by keyword: @tool(name='search').")
        if unknown := options.keys() - _Options.__optional_keys__:
            raise TypeError(f"@tool has no option {min(unknown)!r}. It has: {', '.join(_Options.__annotations__)}.")
        if hasattr(function, "toolbox") and isinstance(function, Tool):
            raise TypeError(f"{function.name} is an agent, and would be a plain tool. Give the options to as_tool.")
        if isinstance(function, FunctionTool):  # As in `tool(search, final=True)`.
            options, function = function._options | options, function.function
        name = options.setdefault("name", getattr(function, "__name__", ""))
        self._options: _Options = options.copy()
        del options["name"]
        if isinstance(function, staticmethod):
            function = function.__func__
        body = function.__func__ if isinstance(function, classmethod) else function
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(f"The tool {name} is a generator. Return its result in place of `yield`.")
        self.function: Callable[..., Any] = function
        self._parameters = Parameters(function, hidden=ToolContext)
        self._unbound = self._parameters.takes_instance
        self.stoppable = inspect.iscoroutinefunction(body) or inspect.iscoroutinefunction(type(body).__call__)
        self.__doc__ = function.__doc__
        spec = ToolSpec(name, options.pop("description", self._parameters.description), self._parameters.schema)
        super().__init__(spec, **options)  # type: ignore[misc]

    def __get__(self, instance: object, owner: type | None = None) -> FunctionTool:
        if not self._unbound or (instance is None and not isinstance(self.function, classmethod)):
            return self
        bound = copy.copy(self)
        bound.function, bound._unbound = self.function.__get__(instance, owner), False
        return bound

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def validate(self, input: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._parameters.validate(input, self._work())

    def _work(self) -> Work:
        """That of this tool's own call. What was validated for another tool, which uses this one, does not count."""
        work = current_work.get(None)
        if work and work.tool is self:
            return work
        return Work()

    async def run(self, input: Mapping[str, Any], context: ToolContext) -> object:
        arguments = self._parameters.arguments(input, self._work())
        for name in self._parameters.hidden_names:
            arguments[name] = context
        if self.stoppable:
            return await self.function(**arguments)
        work = current_work.get()
        value = await work.in_own_thread(functools.partial(self._call_sync, arguments))
        if inspect.iscoroutine(value):  # A plain decorator hid an async function, which can be stopped after all.
            work.goes_on = False
            return await value
        return value

    def _call_sync(self, arguments: dict[str, Any]) -> object:
        value = self.function(**arguments)
        if isinstance(value, Iterator):  # It may block, or belong to this thread, as a database's cursor does.
            return drained(value)
        return value


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[_Options]) -> FunctionTool: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a tool of a function or a method. Its schema comes from the annotations and the docstring.

    A sync tool runs in a thread. Neighbouring `parallel` calls in a batch run together. Only an `idempotent` tool is
    started again after its outcome was lost, and only a `reentrant` one may pause, since it is then entered again from
    its top. The result of a `final` tool is the invocation's answer, unless it is an error.
    """
    return functools.partial(FunctionTool, **options) if function is None else FunctionTool(function, **options)
