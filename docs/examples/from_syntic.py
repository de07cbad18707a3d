"""From the Syntic Agent SDK: its map of callbacks goes into `Callbacks`, with the same keys and decisions.

Its `query` is a stream, which is `agent.stream` here. Our `query` returns the result.
"""

import asyncio

from actors import Agent, tool
from actors.bridges.callbacks import Callbacks
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, TextDeltaEvent


@tool(name="Write")
def write(path: str, content: str) -> str:
    """Pretend to write a file."""
    return "written"


async def keep_out(event: BeforeToolCallEvent) -> dict[str, str]:
    if event.tool_name == "Write" and "secrets" in event.input["path"]:
        return {"decision": "block", "reason": "That folder is closed."}
    return {"decision": "continue"}


async def main() -> None:
    model = ScriptedModel([call("Write", path="secrets/app.toml", content=""), "I could not save it."])
    agent = Agent(model, tools=[write], hooks=Callbacks({"pre_tool_use": [keep_out]}))
    async with agent, agent.stream("Save the settings.") as events:
        async for event in events:
            if isinstance(event, TextDeltaEvent):
                print(event.text, end="")
            elif isinstance(event, AfterToolCallEvent):
                print(f"{event.status}: {event.result.text}")


if __name__ == "__main__":
    asyncio.run(main())
