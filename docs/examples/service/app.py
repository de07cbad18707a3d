"""A shop's support chat. Serve it from this folder with `uvicorn app:app`, and test it with `pytest`."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from orders import Order, open_database
from pydantic import Field
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncSession

from actors import Agent, Model, SessionBusy, SessionError, ToolContext, tool
from actors.bridges.mcp import MCPTools
from actors.model import ModelRequest
from actors.policies import Approval, Budget
from actors.stores import SQLiteStore, list_sessions, pending_interrupts
from actors.testing import ScriptedModel, call
from hookbus import HookbusError, InvocationCancelled, TextDeltaEvent, open_bus

USERS = {"ann-token": "ann", "bob-token": "bob", "grace-token": "grace"}  # Stands in for your login.
MANAGERS = {"grace"}


@dataclass
class Deps:
    db: AsyncSession
    customer: str


@tool
async def refund(order: str, context: ToolContext[Deps]) -> str:
    """Refund one of the customer's orders."""
    db, customer = context.context.db, context.context.customer
    due = update(Order).filter_by(id=order, customer=customer, refunded=False)
    async with db.begin():
        cents = await db.scalar(due.values(refunded=True).returning(Order.cents))
    if cents is None:
        raise LookupError(f"This customer has no order {order} left to refund.")
    return f"Refunded {cents / 100:.2f} on {order}."


carrier = MCPTools(sys.executable, [Path(__file__).with_name("carrier.py")], only="track")
rules = [Approval("refund"), Budget(tokens=100_000, key=lambda event: event.context.customer)]


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.store, app.state.requests = SQLiteStore("chats.db"), 0
    async with open_database("sqlite+aiosqlite:///orders.db") as app.state.database, open_bus() as bus:
        await bus.spawn(carrier)  # It stays connected until the bus closes.
        yield
        while app.state.requests:  # uvicorn has cancelled these, and would exit before their runs are saved.
            await asyncio.sleep(0.05)


app = FastAPI(lifespan=lifespan)


def play(request: ModelRequest) -> Any:
    """Stands in for a model. It takes the last word of a prompt for an order."""
    last = request.messages[-1]
    if last.results:
        return last.results[0].text
    return call("refund" if "efund" in last.text else "track", order=last.text.split()[-1].strip(".?"))


async def get_model() -> Model:
    return ScriptedModel(play)  # Or a Claude(...) or an OpenAI(...) that is built once, at import.


async def get_db() -> AsyncIterator[AsyncSession]:
    app.state.requests += 1
    try:
        async with app.state.database() as db:
            yield db
    finally:
        app.state.requests -= 1


async def get_user(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
    if bearer.credentials not in USERS:
        raise HTTPException(401)
    return USERS[bearer.credentials]


async def get_manager(user: Annotated[str, Depends(get_user)]) -> str:
    if user not in MANAGERS:
        raise HTTPException(403)
    return user


Chat = Annotated[
    str, Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")
]  # A customer picks it, and it goes into the inbox's URLs.
Chosen = Annotated[Model, Depends(get_model)]
Database = Annotated[AsyncSession, Depends(get_db)]
User = Annotated[str, Depends(get_user)]
Manager = Annotated[str, Depends(get_manager)]


def clerk(model: Model, customer: str, chat: str) -> Agent:
    """Each request gets a new agent. The conversation is in the store."""
    return Agent(
        model,
        system="You help a shop's customers with their orders.",
        tools=[refund, carrier],
        hooks=rules,
        store=app.state.store,
        session=f"{customer}/{chat}",
    )


async def has_crashed(session: str) -> bool:
    running = list_sessions(app.state.store, "running", prefix=session)
    return any([info.id == session and not info.leased async for info in running])


@app.post("/chats/{chat}")
async def say(
    chat: Chat, prompt: Annotated[str, Body(embed=True, pattern=r"\S")], user: User, model: Chosen, db: Database
) -> AsyncIterator[dict[str, Any]]:
    try:
        agent = clerk(model, user, chat)
        steer = await has_crashed(agent.session_id)
        async with agent, agent.stream(prompt, context=Deps(db, user), by=user, steer=steer) as events:
            async for event in events:
                if isinstance(event, TextDeltaEvent) and event.text:
                    yield {"text": event.text, "attempt": event.attempt}
        yield {"stop_reason": events.result.stop_reason}
    except InvocationCancelled as error:  # The status, 200, has been sent, so the failure goes in the stream.
        yield {"error": error.reason.code}
    except HookbusError as error:
        yield {"error": type(error).__name__}


@app.get("/inbox")
async def inbox(manager: Manager) -> list[dict[str, Any]]:
    waiting = pending_interrupts(app.state.store)
    return [{"url": f"/inbox/{session}/{asked.id}", "input": asked.input} async for session, asked in waiting]


@app.post("/inbox/{customer}/{chat}/{question}")
async def answer(
    customer: str, chat: str, question: str, approve: bool, manager: Manager, model: Chosen, db: Database
) -> dict[str, str]:
    async with clerk(model, customer, chat) as agent:
        result = await agent.resume({question: approve}, context=Deps(db, customer), by=manager)
    return {"text": result.text, "stop_reason": result.stop_reason}


@app.exception_handler(SessionError)
@app.exception_handler(SessionBusy)
@app.exception_handler(InvocationCancelled)
async def conflict(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"error": str(error)}, 409)
