"""One rule on its way from old logs, through shadow, to enforcement. docs/rules.md walks through it."""

import asyncio

from actors import Agent, tool
from actors.policies import Require, Shadow
from actors.testing import ScriptedModel, call

FARES = {"A1": "refundable", "B2": "basic"}


@tool
def get_booking(booking_id: str) -> str:
    """Look a booking's fare up."""
    return FARES[booking_id]


@tool
def cancel_booking(booking_id: str) -> str:
    """Cancel a booking."""
    return "Cancelled."


rule = Require(
    "cancel_booking",
    after="get_booking",
    same="booking_id",
    that=lambda event, earlier: earlier.result.text == "refundable",
    message="Look the booking up first. Only a refundable one can be cancelled.",
    name="refundable-only",
)


async def main() -> None:
    for policy in (Shadow(rule), rule):
        script = [call("get_booking", booking_id="B2"), call("cancel_booking", booking_id="B2"), "Done."]
        async with Agent(ScriptedModel(script), tools=[get_booking, cancel_booking], hooks=[policy]) as agent:
            result = await agent.invoke("Cancel B2.")
        [decision] = result.decisions
        print(f"{decision.subscriber}: {decision.slot} [{decision.code}]")
        print(f"  the model read: {result.tool_calls[-1].result.text}")


if __name__ == "__main__":
    asyncio.run(main())
