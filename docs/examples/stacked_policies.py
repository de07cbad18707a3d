"""Ready-made guardrails, stacked by listing them. None of them knows about the others, or about the agent."""

import asyncio

from actors import Agent, tool
from actors.policies import Approval, Budget, Redact, ToolAccess, ToolCallLimit
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent


@tool
def look_up(customer: str) -> str:
    """Look a customer up."""
    return f"{customer} has the account ACCT-4471"


@tool
def credit(euros: int) -> str:
    """Credit the customer's account."""
    return f"credited {euros}"


@tool
def close_account() -> str:
    """Close the customer's account."""
    return "closed"


def supervisor(event: BeforeToolCallEvent) -> bool:
    """Answers in place. Without a handler, `Approval` pauses the run."""
    print(f"the supervisor is asked about {event.input['euros']} euros")
    return False


async def main() -> None:
    policies = [
        ToolAccess(deny=["close_*"]),
        ToolCallLimit(2, tools="credit"),
        Approval("credit", when=lambda event: event.input["euros"] > 100, handler=supervisor),
        Redact(r"ACCT-\d+"),
        Budget(tokens=100_000),
    ]
    credits = [call("credit", euros=euros) for euros in (900, 20, 30, 40)]
    model = ScriptedModel([call("look_up", customer="Ana"), credits, "I credited 50 euros."])
    async with Agent(model, tools=[look_up, credit, close_account], hooks=policies) as agent:
        result = await agent.invoke("Make up for Ana's late delivery.")

    print("offered:", [spec.name for spec in model.requests[0].tools])
    for made in result.tool_calls:
        print(f"{made.status}: {made.result.text}")


if __name__ == "__main__":
    asyncio.run(main())
