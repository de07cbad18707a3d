"""Two agents exchange 20 messages. Each is a peer of the other, with a stored session of its own."""

import asyncio
import tempfile
from pathlib import Path

from actors import Agent, Prompt, ToolContext, tool
from actors.model import ModelRequest
from actors.stores import SQLiteStore, read_session
from actors.testing import ScriptedModel, call
from hookbus import AfterInvocationEvent, BeforeInvocationEvent, ToolUse, observer, open_bus

DRAFTS = 10
agents: dict[str, Agent] = {}


@tool
async def send(to: str, text: str, context: ToolContext) -> str:
    """Send a message to the writer or the critic. Their answer comes as a later prompt."""
    await context.bus.tell(agents[to], Prompt(text))
    return "sent"


def write(request: ModelRequest) -> ToolUse | str:
    if request.messages[-1].results:
        return "I await the review."
    if request.messages[-1].text == "Approved.":
        return "Published."
    drafts = sum(len(message.calls) for message in request.messages)  # The writer remembers its earlier ones.
    return call("send", to="critic", text=f"Draft {drafts + 1}")


def criticize(request: ModelRequest) -> ToolUse | str:
    if request.messages[-1].results:
        return "I await the next draft."
    if request.messages[-1].text == f"Draft {DRAFTS}":
        return call("send", to="writer", text="Approved.")
    return call("send", to="writer", text="Shorter, please.")


async def main(folder: Path) -> None:
    store, published = SQLiteStore(folder / "office.db", fsync=False), asyncio.Event()
    said: list[str] = []

    @observer
    def listen(event: BeforeInvocationEvent) -> None:
        if event.sender:
            said.append(f"{event.sender} to {event.agent}: {event.prompt}")

    @observer
    def watch(event: AfterInvocationEvent) -> None:
        if event.result.text == "Published.":
            published.set()

    async with open_bus() as bus:
        bus.subscribe([listen, watch])
        for name, script in [("writer", write), ("critic", criticize)]:
            agent = Agent(ScriptedModel(script), name=name, tools=[send], store=store, session=name)
            agents[name] = await bus.spawn(agent)
        await bus.tell(agents["writer"], Prompt("Write the release note."))
        await published.wait()

    print(*said[:2], "...", *said[-2:], f"{len(said)} messages", sep="\n")
    for name in agents:
        session = await read_session(store, name)
        print(f"the session {name!r} holds {len(session.messages)} messages")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
