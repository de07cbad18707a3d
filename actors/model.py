"""What the loop needs from a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence

import msgspec
import trio

from hookbus import Actor, HookbusError, Message, Request, ToolSpec, Usage, receive

__all__ = ["Failure", "Model", "ModelError", "ModelReply", "ModelRequest"]


class ModelReply(msgspec.Struct, frozen=True):
    """A whole reply. The set of stop reasons is open; tools run on `tool_use` only."""

    message: Message
    stop_reason: str
    usage: Usage = Usage()


class ModelRequest(Request[ModelReply], frozen=True):
    """`on_text` takes each piece of the reply's text as it arrives. Let its exceptions pass."""

    messages: Sequence[Message]
    system: str | None
    tools: Sequence[ToolSpec]
    on_text: Callable[[str], Awaitable[None]]


class Failure(msgspec.Struct, frozen=True):
    """What a model's exception means.

    The code `context_overflow` asks the history policies to trim. `usage` is what the broken attempt still cost.
    """

    code: str = "model_error"
    retryable: bool = False
    retry_after: float | None = None
    usage: Usage = Usage()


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
    """

    id: str = "model"
    provider: str = "custom"
    max_retries: int = 0

    @abstractmethod
    async def respond(self, request: ModelRequest) -> ModelReply: ...

    def diagnose(self, error: Exception) -> Failure:
        """Classify an exception from `respond`, which itself reaches the caller unwrapped."""
        return Failure(error.code, error.retryable) if isinstance(error, ModelError) else Failure()

    @receive(concurrent=True)
    @trio.lowlevel.disable_ki_protection
    async def _answer(self, request: ModelRequest) -> ModelReply:
        return await self.respond(request)
