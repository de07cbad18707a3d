"""What the loop needs from a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec

from hookbus import Actor, Block, Document, HookbusError, Image, Message, Request, ToolSpec, Usage, receive
from hookbus.lowlevel import allow_ctrl_c, freeze

__all__ = ["Failure", "Model", "ModelError", "ModelReply", "ModelRequest"]


class ModelReply(msgspec.Struct, frozen=True):
    """A whole reply. The set of stop reasons is open; tools run on `tool_use` only.

    `served_by` names the model that answered, if the provider handed the request to another.
    """

    message: Message
    stop_reason: str
    usage: Usage = Usage()
    served_by: str | None = None


async def _ignore(*piece: str) -> None:
    """The default callback, which drops the piece."""


class ModelRequest(Request[ModelReply], frozen=True):
    """What to send, and whom to tell while the reply arrives. Let the callbacks' exceptions pass.

    Attributes:
        on_text: Takes each piece of the reply's text.
        on_thinking: Takes each piece of its reasoning.
        on_tool_input: Takes a call's id, its tool's name and a piece of its input's JSON.
        on_usage: Takes the attempt's usage so far, so that a reply which is cut short still counts.
        output_schema: The JSON Schema of the final reply. `system` asks for it too, so a provider may ignore this.
        has_called: The invocation has made a tool call already, so a forced `tool_choice` has had its turn.
    """

    messages: Sequence[Message]
    system: str | None
    tools: Sequence[ToolSpec]
    on_text: Callable[[str], Awaitable[None]]
    on_thinking: Callable[[str], Awaitable[None]] = _ignore
    on_tool_input: Callable[[str, str, str], Awaitable[None]] = _ignore
    on_usage: Callable[[Usage], None] = lambda usage: None
    output_schema: Mapping[str, Any] | None = None
    has_called: bool = False


class Failure(msgspec.Struct, frozen=True):
    """What a model's exception means.

    The code `context_overflow` asks the history policies to trim. `usage` is what the broken attempt still cost.
    `refused` holds the request's blocks that the provider will never take: the loop removes them and asks again.
    """

    code: str = "model_error"
    retryable: bool = False
    retry_after: float | None = None
    usage: Usage = Usage()
    refused: tuple[Block, ...] = ()


class ModelError(HookbusError):
    """A failure that the provider's SDK has no exception for, such as a stalled stream or a missing key."""

    def __init__(self, message: str, *, code: str = "model_error", retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


class Model(Actor, ABC):
    """Subclass this for another provider: set `id` and write `respond`.

    `respond` makes one attempt. The loop owns retries, so that each one passes the subscribers and none multiply:
    it repeats a retryable failure up to `max_retries` times.

    Attributes:
        provider: Who serves it, by OpenTelemetry's name for them, such as "anthropic".
        telemetry_settings: What its requests ask for: `stream`, `max_tokens`, `base_url` and the like.
    """

    id: str = "model"
    provider: str = "custom"
    telemetry_settings: Mapping[str, Any] = freeze({})
    max_retries: int = 0

    @abstractmethod
    async def respond(self, request: ModelRequest) -> ModelReply:
        """Make one attempt at the request, and tell its callbacks of each piece as it arrives."""

    def diagnose(self, error: Exception) -> Failure:
        """Classify an exception from `respond`, which itself reaches the caller unwrapped."""
        return Failure(error.code, error.retryable) if isinstance(error, ModelError) else Failure()

    def refuses(self, attachment: Image | Document) -> str | None:
        """Say why the provider would not take this file, so that it is kept out of the history. None lets it in."""
        return None

    @receive(concurrent=True)
    @allow_ctrl_c
    async def _answer(self, request: ModelRequest) -> ModelReply:
        return await self.respond(request)
