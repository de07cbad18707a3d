"""An audit trail that fails closed: a call runs only once it is on record. It holds decisions and no payloads."""

import asyncio
import json

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import Actor, BeforeToolCallEvent, Reason, guard, observer


class Trail(Actor):
    """Has room for `room` lines, to show a full disk. actors.policies.AuditLog writes to a real one."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.lines: list[str] = []

    @observer(required=True)
    def record(self, event: BeforeToolCallEvent) -> None:
        if len(self.lines) == self.room:
            raise OSError("No space left on device")
        decisions = {decision.subscriber: decision.code for decision in event.decisions}
        self.lines.append(json.dumps({"tool": event.tool_name, "allowed": not event.cancel, "decisions": decisions}))


@guard(tools="pay")
def cap(event: BeforeToolCallEvent) -> None:
    if event.input["euros"] > 500:
        event.cancel = Reason("over_cap", "Payments are capped at 500 euros.")


@tool
def pay(account: str, euros: int) -> str:
    """Pay an invoice."""
    return f"paid {euros} to {account}"


async def main() -> None:
    model = ScriptedModel([[call("pay", account="NL02-7731", euros=euros) for euros in (80, 9000, 45)], "Paid one."])
    trail = Trail(room=2)
    async with Agent(model, tools=[pay], hooks=[trail, cap]) as agent:
        result = await agent.invoke("Pay the open invoices.")

    for made in result.tool_calls:
        print(f"{made.status}: {made.result.text}")
    print(*trail.lines, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
