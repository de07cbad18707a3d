"""Decision callbacks: one refuses network calls, another makes every deletion a dry run."""

import asyncio

from actors import query, tool
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent


@tool
def shell(command: str) -> str:
    """Pretend to run a command."""
    return f"ran: {command}"


async def no_network(event: BeforeToolCallEvent) -> dict[str, object]:
    if "curl" in event.input["command"]:
        return {"decision": "block", "reason": "Network calls are disabled."}
    return {"decision": "continue"}


def dry_run(event: BeforeToolCallEvent) -> dict[str, object] | None:
    if event.input["command"] == "git clean":
        return {"input": {"command": "git clean --dry-run"}}
    return None


async def main() -> None:
    model = ScriptedModel([[call("shell", command="curl example.com"), call("shell", command="git clean")], "Done."])
    result = await query("Tidy up.", model=model, tools=[shell], hooks={"pre_tool_use": [no_network, dry_run]})
    for made in result.tool_calls:
        print(f"{made.status}: {made.result.text}")


if __name__ == "__main__":
    asyncio.run(main())
