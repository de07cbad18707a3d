"""From Strands Agents for TypeScript: a `Plugin` is an `Actor`, and `appState` is `state`.

This one keeps the cost of each invocation and of the session, and stops at a budget. The ready-made `Budget` does so
with the models' real prices, and also stops in the middle of an invocation.
"""

import asyncio

from actors import Agent, InvocationCancelled, tool
from actors.policies import LogEvents, SlidingWindow, ToolCallLimit
from actors.testing import ScriptedModel, call, turn
from hookbus import Actor, AfterModelCallEvent, AfterToolCallEvent, BeforeInvocationEvent, Usage, guard, hook


class Costs(Actor):
    @hook(streaming=True)
    def charge(self, event: AfterModelCallEvent) -> None:
        dollars = (3 * event.usage.input_tokens + 15 * event.usage.output_tokens) / 1e6
        for state in (event.state, event.invocation_state):
            state["spent"] = state.get("spent", 0) + dollars

    @guard
    def enforce(self, event: BeforeInvocationEvent) -> None:
        if event.state.get("spent", 0) >= 1:
            event.cancel = "The budget of $1 is spent."


@hook
def redact(event: AfterToolCallEvent) -> None:
    if "SECRET" in event.result.text:
        event.result = "[removed]"


@tool
def read_report() -> str:
    """Read the report."""
    return "SECRET: sales fell."


async def main() -> None:
    model = ScriptedModel([call("read_report"), turn("I may not see it.", usage=Usage(input_tokens=500_000))])
    hooks = [Costs(), redact, LogEvents(), ToolCallLimit(10), SlidingWindow(20)]
    async with Agent(model, tools=[read_report], hooks=hooks) as agent:
        result = await agent.invoke("Sum up the report.", invocation_state={"request_id": "r1"})
        print(result.tool_calls[0].result.text)
        print(f"${result.invocation_state['spent']:.2f} now, ${agent.state['spent']:.2f} in the session")
        try:
            await agent.invoke("Try again.")
        except InvocationCancelled as refused:
            print(refused.reason.message)


if __name__ == "__main__":
    asyncio.run(main())
