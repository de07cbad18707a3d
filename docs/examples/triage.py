"""A bicycle shop's help desk: a triage agent, and two specialists that hand the conversation to each other.

A refund waits for an approval, and an answer that promises money waits for a review. Each step below builds its agents
anew, as another process would, so only the store carries the conversation from one to the next.
"""

import asyncio
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from actors import Agent, Model, ToolContext, tool
from actors.policies import Approval
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeModelCallEvent, BeforeResultEvent, Result, guard


@dataclass
class Customer:
    name: str
    bicycle: str
    balance: int = 0


@tool
async def book_repair(fault: str, context: ToolContext[Customer]) -> str:
    """Book the customer's bicycle into the workshop."""
    return f"The {context.context.bicycle} is booked for Tuesday: {fault}."


@tool
async def refund(euros: int, context: ToolContext[Customer]) -> str:
    """Pay money back to the customer."""
    context.context.balance += euros
    return f"Refunded {euros} euros to {context.context.name}."


def workshop_instructions(event: BeforeModelCallEvent) -> str:
    return f"You arrange repairs. {event.context.name} rides a {event.context.bicycle}."


def billing_instructions(event: BeforeModelCallEvent) -> str:
    return f"You deal with payments. {event.context.name} has {event.context.balance} euros of credit."


@guard
def review_promises(event: BeforeResultEvent) -> None:
    """It is the triage agent's guard, so it judges the answer of whichever agent has the conversation."""
    if "euros" in event.text:
        event.interrupt("review", reason=event.text)


async def help_desk(models: Mapping[str, Model], store: SQLiteStore, session: str) -> Agent:
    workshop = Agent(models["workshop"], name="workshop", system=workshop_instructions, tools=[book_repair])
    billing = Agent(
        models["billing"], name="billing", system=billing_instructions, tools=[refund], hooks=[Approval("refund")]
    )
    to_workshop = workshop.as_tool(handoff=True, description="Hand over for a fault or a repair.")
    to_billing = billing.as_tool(handoff=True, description="Hand over for a payment or a refund.")
    await workshop.add_tools(to_billing)
    await billing.add_tools(to_workshop)
    return Agent(
        models["triage"],
        name="triage",
        system="Find out what the customer needs, and hand over.",
        tools=[to_workshop, to_billing],
        hooks=[review_promises],
        store=store,
        session=session,
    )


def show(result: Result) -> None:
    for question in result.interrupts:
        print(f"{result.agent} waits for {question.name}: {question.reason or question.input}")
    if not result.interrupts:
        print(f"{result.agent}: {result.text}")


async def main() -> None:
    models = {  # Or Claude() for each.
        "triage": ScriptedModel([call("workshop")]),
        "workshop": ScriptedModel(
            [call("book_repair", fault="brakes"), "Bring it on Tuesday.", call("billing"), "We open at nine."]
        ),
        "billing": ScriptedModel([call("refund", euros=40), "You have 40 euros back.", call("workshop")]),
    }
    ines = Customer("Ines", "tandem")
    with tempfile.TemporaryDirectory() as folder:
        store = SQLiteStore(Path(folder, "desk.db"))
        for prompt in ("My brakes squeak again.", "I paid for that last week!", "When do you open?"):
            async with await help_desk(models, store, "ines") as desk:
                result = await desk.invoke(prompt, context=ines)
            show(result)
            while result.interrupts:
                async with await help_desk(models, store, "ines") as desk:
                    result = await desk.resume({desk.interrupts[0].id: True}, by="manager", context=ines)
                show(result)
        store.close()
    print("billing was last told:", models["billing"].requests[-1].system)


if __name__ == "__main__":
    asyncio.run(main())
