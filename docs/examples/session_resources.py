"""Set a resource up when the session starts and tear it down when it ends, even after a failure."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from actors import Agent, ModelError, tool
from actors.testing import ScriptedModel, call, turn
from hookbus import Actor, SessionEndEvent, SessionStartEvent, observer


class Notebook(Actor):
    """Its `lifespan` encloses the session: it is open for the first event and for the last."""

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self.database = sqlite3.connect(":memory:")
        self.database.execute("create table notes (text)")
        print("database opened")
        try:
            yield
        finally:
            self.database.close()
            print("database closed")

    @observer
    def began(self, event: SessionStartEvent) -> None:
        print(f"session {event.session_id} began")

    @observer
    def ended(self, event: SessionEndEvent) -> None:
        notes = [text for (text,) in self.database.execute("select text from notes")]
        print(f"session {event.session_id} ended with {notes}")

    @tool
    async def note(self, text: str) -> str:  # A sync tool would run in a thread, which this connection forbids.
        """Write something down."""
        self.database.execute("insert into notes values (?)", (text,))
        return "noted"


async def main() -> None:
    model = ScriptedModel([call("note", text="Call Ana"), turn(error=ModelError("The provider is down."))])
    try:
        async with Agent(model, tools=[Notebook()], session="monday") as agent:
            await agent.invoke("Remind me to call Ana.")
    except ModelError as error:
        print("failed:", error)


if __name__ == "__main__":
    asyncio.run(main())
