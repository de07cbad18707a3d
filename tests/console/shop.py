"""The agent that the console's tests serve. A prompt names the turn to play, or is a JSON input for `pay`."""

import asyncio
import datetime
import json
from pathlib import Path
from typing import Literal

import msgspec

from actors import Agent, ToolContext, tool
from actors.model import ModelError
from actors.policies import Approval
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeResultEvent, BeforeToolCallEvent, Usage, guard


@tool
async def pay(cents: int, to: str = "ann", account: int = 0) -> str:
    """Pay."""
    if to == "nobody":
        raise LookupError("No such account.")
    return f"paid {cents} to {to} on {account}"


@guard(tools="pay")
def ceiling(event: BeforeToolCallEvent):
    event.cancel = event.input["cents"] > 1000


@tool(reentrant=True)
async def ship(context: ToolContext) -> str:
    """Ship."""
    return "shipped " + context.interrupt("speed", reason="How fast?", answer_type=Literal["slow", "fast"])


class Booking(msgspec.Struct):
    day: datetime.date
    guests: int
    room: Literal["single", "double"]
    names: list[str] = []


@tool(reentrant=True)
async def book(context: ToolContext) -> str:
    """Book."""
    return repr(context.interrupt("booking", reason="What shall I book?", answer_type=Booking))


class Stay(msgspec.Struct):
    nights: int

    def __post_init__(self):
        if self.nights == 13:
            raise ValueError("We never book 13 nights")


class Trip(msgspec.Struct):
    stay: Stay


@tool(reentrant=True)
async def stay(context: ToolContext) -> str:
    """Ask for what no schema can check."""
    return repr(context.interrupt("stay", answer_type=Trip))


@tool
async def work(until: str, context: ToolContext) -> str:
    """Work until a file is there."""
    while not Path(until).exists():
        context.progress("half way")
        await asyncio.sleep(0.05)
    return "worked"


@tool
async def hurry() -> None:
    """Ask a question that soon expires."""


@guard(tools="hurry")
def impatient(event: BeforeToolCallEvent):
    event.interrupt("quick", expires_in=0.5)


@tool
async def refund(amount: int = 0) -> str:
    """Refund."""
    return f"refunded {amount}"


@guard(tools="refund")
def chooser(event: BeforeToolCallEvent):
    event.cancel = event.interrupt("verdict", answer_type=bool | Literal["deny"]) == "deny"


@guard
def compliance(event: BeforeResultEvent):
    event.interrupt("publish", reason="May this go out?")


def script(request):
    last = request.messages[-1]
    if last.results and not last.text:
        return f"Heard: {last.results[0].text}"
    if last.text.startswith("{"):
        return turn("I will pay.", calls=[call("pay", **json.loads(last.text))], usage=Usage(1000, 100))
    if last.text.startswith("work "):
        return call("work", until=last.text.removeprefix("work "))
    if last.text == "refund":
        return call("refund", amount=420)
    if last.text in ("ship", "book", "stay", "hurry"):
        return call(last.text)
    return f"You said {last.text}"


class Model(ScriptedModel):
    async def respond(self, request):
        if request.messages[-1].text == "fail":
            raise ModelError("No key.", code="authentication")
        if request.messages[-1].text == "ramble":
            await request.on_text("Once upon a time")
            await asyncio.Event().wait()
        return await super().respond(request)


def make_agent(store, session):
    if session == "forgetful":
        return Agent(Model(script), session=session)
    if session.startswith("reviewed"):
        billing = Agent(ScriptedModel(["We will refund $420."]), name="billing").as_tool(handoff=True)
        model = ScriptedModel([turn("One moment.", calls=[call("billing")])])
        return Agent(model, tools=[billing], hooks=[compliance], name="triage", store=store, session=session)
    hooks = [Approval("pay", name="treasurer", expires_in=3600, remember=True), ceiling, impatient, chooser]
    tools = [pay, ship, book, stay, work, hurry, refund]
    return Agent(Model(script, id="claude-sonnet-4-5"), tools=tools, hooks=hooks, store=store, session=session)


def scripted(turns, **options):
    """A factory for a session that the server only shows."""
    return lambda store, session: Agent(ScriptedModel(turns), store=store, session=session, **options)
