"""Agents, tools and models: the actors that live on a hookbus."""

from typing import TYPE_CHECKING

from hookbus import Answer, InvocationCancelled

from ._blocking import BlockingAgent, BlockingStream
from ._engine.prompt import Prompt
from ._engine.stream import EventStream
from ._errors import (
    AnswerError,
    InvocationPaused,
    LeaseLost,
    OutcomeUnknown,
    SessionBusy,
    SessionError,
    StateError,
    StoreError,
)
from ._query import query
from .agent import Agent
from .model import Model, ModelError
from .tool import Tool, ToolContext, tool

if TYPE_CHECKING:
    from .claude import Claude
    from .openai import OpenAI
else:

    def __getattr__(name):
        # Importing anthropic takes over a second, which a program that never uses it should not pay.
        if name == "Claude":
            from .claude import Claude

            return Claude
        if name == "OpenAI":
            from .openai import OpenAI

            return OpenAI
        raise AttributeError(f"module 'actors' has no attribute {name!r}")


__all__ = [
    "Agent",
    "Answer",
    "AnswerError",
    "BlockingAgent",
    "BlockingStream",
    "Claude",
    "EventStream",
    "InvocationCancelled",
    "InvocationPaused",
    "LeaseLost",
    "Model",
    "ModelError",
    "OpenAI",
    "OutcomeUnknown",
    "Prompt",
    "SessionBusy",
    "SessionError",
    "StateError",
    "StoreError",
    "Tool",
    "ToolContext",
    "query",
    "tool",
]
