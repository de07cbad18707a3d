"""The agents behind format_2.db and format_2.sql, which release 0.2 wrote.

Those files never change, and every later version must open them as they are.
"""

import json
import tempfile
from pathlib import Path

import anyio
import msgspec

from actors import Agent, Answer, ModelError, Prompt, ToolContext, tool
from actors.cli import main as hookbus
from actors.journal import Stopping
from actors.model import Failure
from actors.policies import Budget
from actors.stores import MemoryStore, fork, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterInvocationEvent,
    AfterToolCallEvent,
    BeforeImportEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Image,
    Message,
    Reason,
    ToolSpec,
    Usage,
    guard,
    open_bus,
)
from tests.stores.format_1 import crashed, finished, paused, refund, shop

FIXTURE = Path(__file__).with_suffix(".db")
PHOTO = Image(b"\x89PNG" + bytes(13_000), "image/png")  # Long enough to be stored apart.
BLURRED = Image(b"\x89PNG?", "image/png")


@tool(reentrant=True)
async def ship(context: ToolContext) -> str:
    """Ship the order."""
    context.progress("Packed.")
    return f"Shipped to {context.interrupt('address', answer_type=str)}."


def depot(store, *turns):
    return Agent(ScriptedModel(turns), tools=[ship], system="Ship orders.", store=store, session="asking")


async def asking(store):
    """A tool has reported its progress, and waits for an answer of its own."""
    async with depot(store, call("ship")) as agent:
        await agent.invoke("Ship it.", by="Ann")


async def stopping(store):
    """The journal of a pause that is being cancelled, up to where its ending is written."""
    async with shop(memory := MemoryStore(), "stopping", call("refund", amount=10)) as agent:
        await agent.invoke("Refund my order.")
        await agent.cancel(Reason("fraud", "The card was stolen."), by="Grace")
    entries = [entry async for entry in read_entries(memory, "stopping")]
    async with store.lease("stopping", print) as lease:
        await lease.append(0, entries[: [*map(type, entries)].index(Stopping) + 1], "running")


async def steered(store):
    """A new prompt ends a pause. A hook consults an agent about it, whose own hook decides something."""

    def sharpen(event: BeforeInvocationEvent) -> None:
        event.prompt += " Be strict."

    async def consult(event: BeforeInvocationEvent) -> None:
        await Agent(ScriptedModel(["Yes."]), name="judge", hooks=[sharpen]).invoke("Is this fine?")

    async with shop(store, "steered", call("refund", amount=10), "Kept.") as agent:
        await agent.invoke("Refund my order.")
        await agent.invoke("No, keep it.", steer=True, by="Ann", hooks=[consult])


def chat(store, session, *, messages=()):
    def scrub(event: BeforeImportEvent) -> None:
        event.messages = [Message.user("Hi.") if old.text == "Hi, I am Ann." else old for old in event.messages]

    model = ScriptedModel(lambda request: turn(request.messages[-1].text.upper(), usage=Usage(9, 1)))
    budget = Budget(tokens=130, key=lambda event: "acme")
    return Agent(model, hooks=[scrub, budget], messages=messages, store=store, session=session)


async def long(store):
    """An imported history, a long text, snapshots, an account with one call left, and a fork."""
    async with chat(store, "long", messages=[Message.user("Hi, I am Ann."), Message.assistant("Hello.")]) as agent:
        await agent.invoke([PHOTO, "a"])
        for prompt in "bcdefghijkl":
            await agent.invoke(prompt)
    await fork(store, "long", "forked")


class Gateway(ScriptedModel):
    """It refuses a blurred image, and hands each request on to another model."""

    async def respond(self, request):
        if BLURRED in request.messages[0].content:
            raise ModelError("The image cannot be read.")
        return msgspec.structs.replace(await super().respond(request), served_by="reserve")

    def diagnose(self, error):
        return Failure("invalid_request", retryable=True, refused=(BLURRED,))


async def eventful(store):
    """A mended history, changed and offered tools, held calls and results, a retry, notes, a typed output."""

    async def equip(event: BeforeInvocationEvent) -> None:
        await agent.add_tools(ship)

    def offer(event: BeforeModelCallEvent) -> None:
        event.tools = [refund.spec, ToolSpec("stock", "Count the stock.", {"type": "object"})]
        event.messages = [*event.messages, Message.user("Be brief.")]

    def adjust(event: BeforeToolCallEvent) -> None:
        if event.tool_name == "stock":
            event.result = "Three."
        else:
            event.input = {**event.input, "amount": min(event.input["amount"], 50)}

    def again(event: AfterToolCallEvent) -> None:
        if event.status == "ok" and event.attempt == 1:
            event.retry, event.retry_after = True, 0.01

    @guard
    def review(event: BeforeModelCallEvent | BeforeToolCallEvent | AfterToolCallEvent) -> None:
        event.interrupt("review")

    @guard(tools="refund", priority=1)
    def floor(event: BeforeToolCallEvent) -> None:
        if event.input["amount"] < 1:
            event.cancel = Reason("too_small", "Refund at least 1.")

    @guard(name="old_guard")
    def old_guard(event: BeforeInvocationEvent) -> None:
        pass

    model = Gateway([[call("stock"), call("refund", amount=90), call("refund", amount=0)], '{"refunded": 100}'])
    hooks, output = [equip, offer, adjust, again, review, floor], dict[str, int]
    async with Agent(
        model, tools=[refund], hooks=hooks, state={"refunds": []}, store=store, session="eventful"
    ) as agent:
        result = await agent.invoke([BLURRED, "Refund these."], hooks=[old_guard], output=output)
        while result.interrupts:
            answers = {question.id: Answer(True) for question in result.interrupts}
            if result.interrupts[0].tool_name == "stock":
                answers = dict.fromkeys(answers, Answer(True, note="Count the shelf too."))
            result = await agent.resume(answers, by="Grace", retired=["old_guard"], output=output)


async def told(store):
    """A prompt that has come by way of two peers."""
    done = anyio.Event()

    def passing_to(peer, name):
        @tool
        async def hand_over(context: ToolContext) -> None:
            """Pass the order on."""
            await context.bus.tell(peer, Prompt("Pack it."))

        return Agent(ScriptedModel([call("hand_over"), "Passed on."]), name=name, tools=[hand_over], session=name)

    async with open_bus() as bus:
        packer = await bus.spawn(Agent(ScriptedModel(["Packed."]), name="packer", store=store, session="told"))
        packer.add_hook(AfterInvocationEvent, lambda event: done.set())
        seller = await bus.spawn(passing_to(packer, "seller"))
        buyer = await bus.spawn(passing_to(seller, "buyer"))
        await buyer.invoke("Buy it.")
        await done.wait()


def logged(path):
    messages = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log.jsonl")).write_text(json.dumps({"id": "logged", "messages": messages}))
        hookbus(["import", str(path), str(log)])


WRITERS = (paused, crashed, finished, asking, stopping, steered, long, eventful, told)
