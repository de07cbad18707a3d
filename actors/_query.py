"""The one-shot form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from hookbus import Result

from ._typing import AgentOptions, Content, Hooks, QueryOptions
from .agent import Agent
from .model import Model

T = TypeVar("T")


@overload
async def query(prompt: Content, *, output: TypeForm[T], **options: Unpack[QueryOptions]) -> Result[T]: ...
@overload
async def query(prompt: Content, *, output: Any = None, **options: Unpack[QueryOptions]) -> Result[Any]: ...
async def query(
    prompt: Content,
    *,
    model: Model | None = None,
    hooks: Hooks = (),
    invocation_state: Mapping[str, Any] | None = None,
    context: Any = None,
    output: Any = None,
    **options: Unpack[AgentOptions],
) -> Result:
    """Run one prompt on a new agent, built with `options`. The model is `Claude()` unless you give one.

    `hooks` may also be a map of decision callbacks, as in `{"pre_tool_use": [check]}`.
    """
    if model is None:
        from .claude import Claude

        model = Claude()
    async with Agent(model, hooks=hooks, **options) as agent:
        return await agent.invoke(prompt, invocation_state=invocation_state, context=context, output=output)
