"""Agents on one bus: two run side by side, one of them delegates to a third, and one guard covers all three."""

import asyncio
from collections import Counter

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import Actor, AfterToolCallEvent, BeforeToolCallEvent, guard, observer, open_bus


@tool
def send_mail(to: str) -> str:
    """Send a mail."""
    return f"sent to {to}"


@guard(tools="send_mail")
def staff_only(event: BeforeToolCallEvent) -> None:
    if not event.input["to"].endswith("@example.com"):
        event.cancel = "Mail goes to staff only."


class Tally(Actor):
    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()

    @observer
    def count(self, event: AfterToolCallEvent) -> None:
        self.calls[f"{event.agent} (depth {event.depth}) {event.tool_name} {event.status}"] += 1


def mailer(name: str, *addresses: str) -> Agent:
    model = ScriptedModel([[call("send_mail", to=address) for address in addresses], "Done."])
    return Agent(model, name=name, tools=[send_mail])


async def main() -> None:
    assistant = mailer("assistant", "press@example.org")
    model = ScriptedModel([call("assistant", prompt="Tell the press."), "The press could not be told."])
    async with open_bus() as bus:
        bus.subscribe(staff_only)
        tally = await bus.spawn(Tally())
        manager = await bus.spawn(Agent(model, name="manager", tools=[assistant.as_tool()]))
        support = await bus.spawn(mailer("support", "ana@example.com", "ben@example.com", "eve@example.net"))
        async with asyncio.TaskGroup() as group:
            group.create_task(manager.invoke("Announce the launch."))
            group.create_task(support.invoke("Report the outage."))

    for what, times in sorted(tally.calls.items()):
        print(f"{what}: {times}")


if __name__ == "__main__":
    asyncio.run(main())
