"""Resolve a user's rights once for each request. A guard enforces them, and the tool checks for itself too."""

import asyncio
from dataclasses import dataclass

from actors import Agent, ToolContext, tool
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Reason, guard


@dataclass(frozen=True)
class Rights:
    may_cancel: bool
    bookings: frozenset[str]


async def rights_of(user: str) -> Rights:
    """Stands in for a slow call to a permissions service, which has no place in a guard."""
    return Rights(may_cancel=user != "guest", bookings=frozenset({"B7"} if user == "ana" else ()))


@guard(tools="cancel_booking")
def check_rights(event: BeforeToolCallEvent) -> None:
    rights: Rights = event.context
    if not rights.may_cancel:
        # The code is for your tests and records. The model reads the message, so keep secrets out of it.
        event.cancel = Reason("role_cannot_cancel", "Cancelling is not available.")


@tool
def cancel_booking(booking: str, caller: ToolContext) -> str:
    """Cancel a booking."""
    rights: Rights = caller.context
    if booking not in rights.bookings:
        raise PermissionError("That booking is someone else's.")
    return f"cancelled {booking}"


async def handle(user: str, prompt: str) -> None:
    model = ScriptedModel([call("cancel_booking", booking="B7"), "Done."])
    async with Agent(model, tools=[cancel_booking], hooks=[check_rights]) as agent:
        result = await agent.invoke(prompt, context=await rights_of(user))  # Never saved, never sent to the model.
    for made in result.tool_calls:
        print(f"{user}: {made.result.text} {[decision.code for decision in result.decisions]}")


async def main() -> None:
    for user in ("guest", "ben", "ana"):
        await handle(user, "Cancel booking B7.")


if __name__ == "__main__":
    asyncio.run(main())
