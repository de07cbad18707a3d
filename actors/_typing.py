"""What type checkers need to know of a prompt, and of options that are passed on.

Where a set of options lacks `output`, an overload names it, to take the result's type from it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from hookbus import BeforeModelCallEvent, Document, Image, Message, Subscribable, Text

from .journal import Store
from .model import Model

Hooks: TypeAlias = Subscribable | Mapping[str, Any]  # Or a map of callbacks.
System: TypeAlias = str | Callable[[BeforeModelCallEvent], str | Awaitable[str | None] | None] | None
Content: TypeAlias = str | Sequence[str | Text | Image | Document]


class AgentOptions(TypedDict, total=False):
    """Those of `Agent`, but for `hooks`, of which `query` takes more kinds."""

    tools: Iterable[Any]
    system: System
    name: str
    state: Mapping[str, Any] | None
    messages: Iterable[Message]
    store: Store | None
    session: str | None
    max_turns: int
    max_retries: int
    max_follow_ups: int
    max_depth: int
    max_hops: int
    max_parallel: int


class _RunOptions(TypedDict, total=False):
    hooks: Hooks
    context: Any
    by: str | None


class InvokeOptions(_RunOptions, total=False):
    invocation_state: Mapping[str, Any] | None
    steer: bool


class ResumeOptions(_RunOptions, total=False):
    retired: Sequence[str]


class StreamOptions(InvokeOptions, ResumeOptions, total=False):
    answers: Mapping[str, Any] | None
    delegates: bool


class QueryOptions(AgentOptions, total=False):
    model: Model | None
    hooks: Hooks
    invocation_state: Mapping[str, Any] | None
    context: Any


class DelegateOptions(TypedDict, total=False):
    """Those of `Agent.as_tool`."""

    name: str | None
    description: str | None
    timeout: float | None
    parallel: bool
    history: bool
    handoff: bool
    final: bool
    output: Any
