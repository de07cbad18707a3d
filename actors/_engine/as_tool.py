"""An agent as another agent's tool."""

from __future__ import annotations

from typing import Any

from hookbus import Bus, Result, ToolResult

from .._tools.origin import Origin
from .._tools.output import OutputType
from ..tool import FunctionTool
from .runner import Runner
from .setup import Setup, Task, as_message
from .team import host

_ALONE = "The whole task. The agent sees nothing else of this conversation."
_WITH_HISTORY = "The task. The agent sees this conversation too."


class AgentTool(FunctionTool):
    def __init__(self, runner: Runner, *, history: bool, output: OutputType | None, **options: Any) -> None:
        setup = self._setup = runner.setup

        async def delegate(prompt: str) -> str | ToolResult:
            task = Task(as_message(prompt), output, shares_history=history)
            return _answer(setup, await runner.call(runner.invoke, task, (), None, None), output)

        delegate.__doc__ = f"Delegate a task.\n\nArgs:\n    prompt: {_WITH_HISTORY if history else _ALONE}"
        # Entering it again is safe: the delegate goes on from its place in the journal, and repeats nothing.
        super().__init__(delegate, idempotent=True, **options)
        self.toolbox = setup.toolbox
        self._tool_origin = Origin("agent", setup.name)

    def _may_start_afresh(self) -> bool:
        """A new attempt has a new delegate, which does not know what the last one did."""
        return all(tool.idempotent for tool in self.toolbox.reachable().values())

    async def on_spawn(self, bus: Bus) -> None:
        self._home = await host(self._setup)

    async def on_stop(self) -> None:
        await self._home.aclose()


def _answer(setup: Setup, result: Result, output: OutputType | None) -> str | ToolResult:
    """With an `output`, none of the delegate's own words go up: a quarantine depends on that."""
    if result.stop_reason not in ("end_turn", "stop_sequence"):
        said = "" if output else result.text
        return ToolResult.of(f"{setup.name} stopped early, at {result.stop_reason}. {said}", is_error=True)
    if output:
        return output.to_json(result.output)
    last = result.steps[-1].call if result.steps else None
    if last and not last.result.text and getattr(setup.toolbox.reachable().get(last.tool_name), "final", False):
        return result.text or last.result  # A final tool has answered with files alone.
    # Models often give their answer along with a last call, and then have nothing to add.
    return result.text or next((step.text for step in reversed(result.steps) if step.text), "")
