"""Guards block a tool outright, or by its input. The model reads why, and goes on."""

import asyncio
from pathlib import PurePosixPath

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Reason, guard


@tool
def drop_table(name: str) -> str:
    """Drop a table."""
    return f"dropped {name}"


@tool
def write_file(path: str, content: str) -> str:
    """Write a file."""
    return f"wrote {len(content)} characters to {path}"


@guard(tools="drop_*")
def never_drop(event: BeforeToolCallEvent) -> None:
    event.cancel = True


@guard(tools="write_file")
def protect_secrets(event: BeforeToolCallEvent) -> None:
    if "secrets" in PurePosixPath(event.input["path"]).parts:
        event.cancel = Reason("protected_path", "The secrets folder is read-only. Write somewhere else.")


async def main() -> None:
    model = ScriptedModel(
        [
            [call("drop_table", name="settings"), call("write_file", path="secrets/app.toml", content="debug = true")],
            call("write_file", path="app.toml", content="debug = true"),
            "The settings are in app.toml.",
        ]
    )
    async with Agent(model, tools=[drop_table, write_file], hooks=[never_drop]) as agent:
        agent.add_hook(protect_secrets)  # Subscribers can also join an agent that is running.
        result = await agent.invoke("Move the settings out of the database.")

    for made in result.tool_calls:
        print(f"{made.tool_name} {made.status}: {made.result.text}")
    for decision in result.decisions:
        print(f"decided by {decision.subscriber} [{decision.code}]")


if __name__ == "__main__":
    asyncio.run(main())
