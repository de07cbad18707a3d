"""An agent behind FastAPI. Its tool awaits asyncio, and a refund waits for approval between two requests."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.testclient import TestClient

from actors import tool
from actors.bridges.asyncio import AsyncioAgent
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, guard


@tool
async def refund(order: str) -> str:
    """Refund an order."""
    await asyncio.sleep(0)  # On the server's own loop, where asyncpg and the like work.
    return f"refunded {order}"


@guard(tools="refund")
def approve(event: BeforeToolCallEvent) -> None:
    if not event.interrupt("approval", answer_type=bool):
        event.cancel = "The refund was refused."


agent = AsyncioAgent(ScriptedModel([call("refund", order="A1"), "It is refunded."]), tools=[refund], hooks=[approve])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with agent:
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/ask")
async def ask(prompt: str) -> list[str]:
    return [question.id for question in (await agent.invoke(prompt)).interrupts]


@app.post("/approve/{question}")
async def answer(question: str) -> list[str]:
    result = await agent.resume({question: True})
    return [result.tool_calls[0].result.text, result.text]


if __name__ == "__main__":  # Or serve it: uvicorn bridge_asyncio:app
    with TestClient(app) as client:
        (waiting,) = client.post("/ask", params={"prompt": "Refund order A1."}).json()
        print(client.post(f"/approve/{waiting}").json())
