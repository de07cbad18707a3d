"""The tools of an object. A method that was marked is among them, or is refused."""

from __future__ import annotations

import functools
from typing import Any

from ..tool import FunctionTool, Tool


def tool_methods(item: Any) -> list[Tool]:
    """Its `@tool` methods, bound. One that a subclass overrides keeps its options, and `None` takes it away."""
    tools: list[Tool] = []
    for name, marked in _marked(item.__class__).items():
        member = next(vars(base)[name] for base in type(item).__mro__ if name in vars(base))
        if isinstance(member, classmethod) and member.__func__ is marked:
            tools.append(marked.__get__(type(item)))  # From Python 3.13, `classmethod` does not bind a descriptor.
        elif isinstance(found := getattr(item, name), Tool):
            tools.append(found)
        elif found is not None:
            refuse_hidden_tool(member)
            tools.append(FunctionTool(found, **marked._options))
    for value in getattr(item, "__dict__", {}).values():  # As in `self.search = tool(self._search)`.
        if isinstance(value, FunctionTool) and getattr(value.function, "__self__", None) is item and value not in tools:
            tools.append(value)
    return tools


def refuse_hidden_tool(function: object) -> None:
    """The tool would run without the decorator that stands above it."""
    if hidden := _unwrapped(function):
        raise TypeError(f"A decorator hides the tool {hidden.name}. Put @tool first, above the other decorators.")


@functools.lru_cache(maxsize=256)  # Each new agent asks about every one of its hooks.
def _marked(kind: type) -> dict[str, FunctionTool]:
    marked = {}
    for base in reversed(kind.__mro__[:-1]):  # The last is `object`.
        for name, member in vars(base).items():
            if found := _unwrapped(member):
                marked[name] = found
    return marked


def _unwrapped(member: Any) -> FunctionTool | None:
    """Past `staticmethod`, `classmethod`, and decorators that use `functools.wraps`."""
    while not isinstance(member, FunctionTool):
        if isinstance(member, staticmethod | classmethod):
            member = member.__func__
        elif callable(member) and "__wrapped__" in getattr(member, "__dict__", ()):
            member = member.__wrapped__
        else:
            return None
    return member
