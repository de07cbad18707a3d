"""A plugin is an actor whose subscribers share its state: here, a log that times invocations and calls."""

import asyncio
import logging
import sys

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import (
    Actor,
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    observer,
)

log = logging.getLogger("trips")


class Stopwatch(Actor):
    """It takes one event at a time, so its state needs no lock, however many agents share it."""

    def __init__(self) -> None:
        self.started: dict[str, float] = {}

    @observer
    def invocation_began(self, event: BeforeInvocationEvent) -> None:
        self.started[event.invocation_id] = event.time
        log.info("%s began", event.agent)

    @observer
    def call_began(self, event: BeforeToolCallEvent) -> None:
        log.info("%s called with %s", event.tool_name, dict(event.input))

    @observer
    def call_ended(self, event: AfterToolCallEvent) -> None:
        log.info("%s ended (%s) in %.1f s", event.tool_name, event.status, event.duration)  # Calls come timed.

    @observer
    def invocation_ended(self, event: AfterInvocationEvent) -> None:
        # An invocation that was resumed here began in another process.
        seconds = event.time - self.started.pop(event.invocation_id, event.time)
        log.info("%s ended (%s) in %.1f s", event.agent, event.result.stop_reason, seconds)


@tool
async def find_train(to: str) -> str:
    """Find the next train."""
    await asyncio.sleep(0.2)
    return f"09:14 to {to}"


async def main() -> None:
    model = ScriptedModel([call("find_train", to="Ghent"), "Take the 09:14."])
    async with Agent(model, name="planner", tools=[find_train], hooks=[Stopwatch()]) as agent:
        await agent.invoke("Get me to Ghent.")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s", stream=sys.stdout)
    asyncio.run(main())
