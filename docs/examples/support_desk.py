"""A scripted run with something of everything, saved to runs.db for `hookbus trace` and `hookbus replay`."""

import asyncio
from typing import Any

from actors import Agent, tool
from actors.policies import Approval, Redact, Retry
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeToolCallEvent, Reason, Subscribable, Usage, guard

outages = [ConnectionError("The carrier did not answer.")]


@tool
async def find_order(order: str) -> str:
    """Look an order up."""
    await asyncio.sleep(0.06)
    return f"{order}: espresso machine, $420, paid with card 4242424242424242"


@tool(idempotent=True)
async def track_parcel(order: str) -> str:
    """Ask the carrier."""
    await asyncio.sleep(0.14)
    if outages:
        raise outages.pop()
    return "Damaged in transit."


@tool
async def refund(order: str, amount: int) -> str:
    """Pay money back."""
    await asyncio.sleep(0.09)
    return f"Refunded ${amount} on {order}."


@tool
async def send_email(to: str, text: str) -> str:
    """Send an email."""
    await asyncio.sleep(0.04)
    return f"Sent {len(text)} characters to {to}."


@guard(tools="send_email")
def customers_only(event: BeforeToolCallEvent) -> None:
    if event.input["to"] != "sam@example.com":
        event.cancel = Reason("outside_address", "Write only to the customer.")


common: list[Subscribable] = [Redact(r"\d{16}", name="hide_cards"), Retry(name="retry")]
approval = Approval("refund", when=lambda event: event.input["amount"] > 100, name="big_refunds")
hooks: list[Subscribable] = [*common, approval, customers_only]
looser: list[Subscribable] = [*common, approval]


def step(text: str, seconds: float, name: str = "", /, **input: object) -> Any:
    return turn(text, calls=[call(name, **input)] if name else [], usage=Usage(1800, 120), delay=seconds)


async def main() -> None:
    script = [step("Asking the carrier.", 0.08, "track_parcel", order="A-1042"), step("It was damaged.", 0.07)]
    shipping = Agent(ScriptedModel(script, id="claude-haiku-4-5"), tools=[track_parcel], name="shipping")
    script = [
        step("I'll find the order.", 0.13, "find_order", order="A-1042"),
        step("What happened to it?", 0.11, "shipping", prompt="Trace order A-1042."),
        step("A refund is due.", 0.19, "refund", order="A-1042", amount=420),
        step("I'll copy the supplier in.", 0.15, "send_email", to="sales@example.net", text="Sam's order broke."),
        step("Sam, we have refunded $420.", 0.12),
    ]
    model, tools = ScriptedModel(script, id="claude-sonnet-4-5"), [find_order, shipping.as_tool(), refund, send_email]
    store = SQLiteStore("runs.db")
    async with Agent(model, tools=tools, hooks=hooks, name="support", store=store, session="ticket-4711") as agent:
        result = await agent.invoke("My espresso machine arrived broken.")
        await asyncio.sleep(2)  # Dana thinks it over.
        result = await agent.resume({result.interrupts[0].id: True}, by="dana")
        print(result.text)


if __name__ == "__main__":
    asyncio.run(main())
