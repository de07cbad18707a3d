"""An agent as another agent's tool."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hookbus import Bus, ToolResult

from .tool import FunctionTool

if TYPE_CHECKING:
    from .agent import Agent


class AgentTool(FunctionTool):
    def __init__(self, agent: Agent, name: str, description: str, timeout: float | None, parallel: bool) -> None:
        async def delegate(prompt: str) -> str | ToolResult:
            """Delegate a task.

            Args:
                prompt: The whole task. The agent sees nothing else of this conversation.
            """
            result = await agent.invoke(prompt)
            if result.stop_reason in ("end_turn", "stop_sequence"):
                return result.text
            return ToolResult.of(f"{agent.name} stopped early, at {result.stop_reason}. {result.text}", is_error=True)

        # Entering it again is safe: the delegate goes on from its place in the journal, and repeats nothing.
        super().__init__(
            delegate, name=name, description=description, timeout=timeout, parallel=parallel, idempotent=True
        )
        self.toolbox = agent._setup.toolbox
        self._agent = agent
        # A bus of its own, so that the parent's hooks do not take the delegate's session for theirs.
        self._home = Bus(name)

    async def on_spawn(self, bus: Bus) -> None:
        await self._home.open()
        try:
            await self._home.spawn(self._agent)
        except BaseException:
            await self._home.aclose()
            raise

    async def on_stop(self) -> None:
        await self._home.aclose()
