"""Add up what each model call costs, and stop for good once the session has spent its budget."""

import asyncio
from dataclasses import dataclass

from actors import Agent, InvocationCancelled, tool
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    Actor,
    AfterInvocationEvent,
    AfterModelCallEvent,
    BeforeModelCallEvent,
    Reason,
    Usage,
    guard,
    hook,
    observer,
)


@dataclass
class Meter(Actor):
    """Prices are dollars for a million tokens. actors.policies.Budget also prices the cache, and knows the models."""

    budget: float
    input_price: float
    output_price: float

    @hook(streaming=True)  # It leaves the reply alone, so the text need not be held back for it.
    def charge(self, event: AfterModelCallEvent) -> None:
        cost = (event.usage.input_tokens * self.input_price + event.usage.output_tokens * self.output_price) / 1e6
        for state in (event.state, event.invocation_state):
            state["spent"] = state.get("spent", 0) + cost

    @guard
    def enforce(self, event: BeforeModelCallEvent) -> None:
        # Before each model call, since one invocation can make many. The call that crosses the line is the last.
        if event.state.get("spent", 0) >= self.budget:
            event.stop(Reason("over_budget", f"The budget of ${self.budget:.2f} is spent."))

    @observer
    def report(self, event: AfterInvocationEvent) -> None:
        print(f"${event.invocation_state.get('spent', 0):.2f} now, ${event.state.get('spent', 0):.2f} in the session")


@tool
def read_ledger(year: int) -> str:
    """Read a year's ledger."""
    return f"The ledger of {year}."


async def main() -> None:
    usage = Usage(input_tokens=50_000, output_tokens=2_000)
    runaway = [turn(calls=[call("read_ledger", year=year)], usage=usage) for year in range(2000, 2026)]
    model = ScriptedModel([turn("It balances.", usage=usage), *runaway])
    async with Agent(model, tools=[read_ledger], hooks=[Meter(budget=0.5, input_price=3, output_price=15)]) as agent:
        for prompt in ("Check this year.", "Check every year.", "Try again."):
            try:
                print((await agent.invoke(prompt)).text)
            except InvocationCancelled as stopped:  # Catch it here, at the edge. Real failures keep their own types.
                print(f"stopped after {len(stopped.result.tool_calls)} tool calls: {stopped}")


if __name__ == "__main__":
    asyncio.run(main())
