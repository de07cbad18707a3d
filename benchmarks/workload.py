"""The work of the loop cases: a fake model calls one tool a turn, and ten hooks hear each call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import anyio

from actors import Model
from actors.model import ModelReply, ModelRequest
from hookbus import Message, ToolUse

from .harness import require

HOOKS = 10


class Work:
    """Counts what really ran."""

    def __init__(self, turns: int, *, async_hooks: bool = False) -> None:
        self.turns = turns
        self.requests = self.calls = self.heard = 0
        self.hooks: list[Callable[[Any], Any]] = [self._hook(async_hooks) for _ in range(HOOKS)]

        async def lookup(key: str) -> str:
            """Look a key up."""
            self.calls += 1
            return "found"

        self.lookup = lookup

    def _hook(self, is_async: bool) -> Callable[[Any], Any]:
        def count(event: Any) -> None:
            self.heard += 1

        async def count_async(event: Any) -> None:
            self.heard += 1

        return count_async if is_async else count

    def tell_hooks(self, event: object) -> None:
        for hook in self.hooks:
            hook(event)

    def next_call(self) -> str | None:
        """The id of the call that the model makes now, or None when it is done."""
        self.requests += 1
        return f"call_{self.requests}" if self.requests <= self.turns else None

    def per_turn(self, seconds: float) -> float:
        require("Tool calls and hook calls", (self.calls, self.heard), (self.turns, self.turns * HOOKS))
        return seconds / self.turns * 1e6


class Caller(Model):
    """Calls `lookup` in each of an invocation's first `turns` turns. It keeps nothing, so agents can share it."""

    def __init__(self, turns: int, delay: float = 0) -> None:
        self._turns, self._delay = turns, delay

    async def respond(self, request: ModelRequest) -> ModelReply:
        if self._delay:
            await anyio.sleep(self._delay)
        length = len(request.messages)
        if length % (2 * self._turns + 2) > 2 * self._turns:
            return ModelReply(Message.assistant("Done."), "end_turn")
        return ModelReply(Message.assistant(ToolUse(f"call_{length}", "lookup", {"key": "a"})), "tool_use")
