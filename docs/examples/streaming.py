"""Follow a run as it happens, with `async for`. The stream shows each event as its subscribers left it."""

import asyncio

from actors import Agent, tool
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, TextDeltaEvent, guard


@tool
def shell(command: str) -> str:
    """Pretend to run a command."""
    return "3 commits"


@guard(tools="shell")
def read_only(event: BeforeToolCallEvent) -> None:
    if event.input["command"] not in ("git log", "git status"):
        event.cancel = "Only git log and git status may run."


async def main() -> None:
    calls = [call("shell", command="git fetch"), call("shell", command="git log")]
    model = ScriptedModel([calls, turn(chunks=["Three ", "commits ", "are new."])])
    async with Agent(model, tools=[shell], hooks=[read_only]) as agent, agent.stream("What is new?") as events:
        async for event in events:
            match event:
                case AfterToolCallEvent():
                    print(f"{event.input['command']}: {event.result.text}")
                case TextDeltaEvent():
                    print(event.text, end="", flush=True)
        print(f" [{events.result.stop_reason}]")


if __name__ == "__main__":
    asyncio.run(main())
