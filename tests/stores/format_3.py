"""The agents behind format_3.db, which `python -m tests.stores.format_3` writes: format 2's, and one for each novelty.

Once a release has this format, that file and format_3.sql never change, and every later version must open them.
"""

from contextlib import suppress
from pathlib import Path

import anyio

from actors import Agent, InvocationCancelled, Prompt, ToolContext, tool
from actors.policies import ToolCallLimit
from actors.stores import SQLiteStore, fork
from actors.testing import ScriptedModel, call
from hookbus import BeforeModelCallEvent, BeforeResultEvent, Image, guard, open_bus
from tests.stores import format_1, format_2

FIXTURE = Path(__file__).with_suffix(".db")


def front_desk(store, session, *turns, limit=5):
    """It hands over to billing, which hands on to legal. Only billing can refund."""
    model = ScriptedModel(turns)
    legal = Agent(model, name="legal")
    tools = [format_1.refund, legal.as_tool(handoff=True)]
    billing = Agent(model, name="billing", tools=tools, hooks=[format_1.approve])
    options = {"state": {"refunds": []}, "store": store, "session": session}
    return Agent(model, name="desk", tools=[billing.as_tool(handoff=True)], hooks=[ToolCallLimit(limit)], **options)


async def handed(store):
    """Billing has the conversation and has paused twice. The run has a context, and a policy's number has changed."""
    async with front_desk(store, "handed", call("billing"), call("refund", amount=10)) as agent:
        [first] = (await agent.invoke("Refund both orders.", context="ann")).interrupts
    async with front_desk(store, "handed", call("refund", amount=40), limit=6) as agent:
        await agent.resume({first.id: True}, context="ann")


async def handed_on(store):
    """Legal has had the conversation since before the latest snapshot, and has it in a fork."""
    async with front_desk(store, "legal", call("billing"), call("legal"), *["Noted."] * 12) as agent:
        for _ in range(12):
            await agent.invoke("I will sue.")
    await fork(store, "legal", "legal fork")


@guard
def sign_off(event: BeforeResultEvent) -> None:
    event.interrupt("sign-off")


def insist(event: BeforeResultEvent) -> None:
    if event.text == "Hi.":
        event.follow_up = "Be formal."
    else:
        event.text = event.text.replace("mate", "madam")


def writer(store, *turns):
    return Agent(ScriptedModel(turns), hooks=[insist, sign_off], store=store, session="held")


async def held(store):
    """An answer that was sent back, one that was edited and approved, and one that waits."""
    async with writer(store, "Hi.", "Dear mate.", "Farewell, mate.") as agent:
        result = await agent.invoke("Greet her.")
        while result.interrupts:
            result = await agent.resume({result.interrupts[0].id: True})
        await agent.invoke("Take your leave.")


async def final(store):
    """A prompt that is taken back, and a tool's result that is the answer."""

    @tool(final=True)
    def receipt() -> str:
        """Give the receipt."""
        return "Receipt 7."

    @guard
    def closed(event: BeforeModelCallEvent) -> None:
        event.cancel = True

    async with Agent(ScriptedModel([call("receipt")]), tools=[receipt], store=store, session="final") as agent:
        with suppress(InvocationCancelled):
            await agent.invoke("Anyone there?", hooks=[closed])
        await agent.invoke("My receipt.")


async def queued(store):
    """A peer's prompt waits for a pause to end."""

    @tool
    async def pass_on(context: ToolContext) -> None:
        """Pass the photo on."""
        await context.bus.tell(shop, Prompt([Image(b"\x89PNG", "image/png"), "See this."], invocation_state={"n": 1}))

    async with open_bus() as bus:
        shop = await bus.spawn(format_1.shop(store, "queued", call("refund", amount=10)))
        await shop.invoke("Refund my order.")
        peer = await bus.spawn(Agent(ScriptedModel([call("pass_on"), "Sent."]), name="peer", tools=[pass_on]))
        await peer.invoke("Pass it on.")


async def write_sessions():
    store = SQLiteStore(FIXTURE)
    for write in (*format_2.WRITERS, handed, handed_on, held, final, queued):
        await write(store)
    store.close()


if __name__ == "__main__":
    FIXTURE.touch(exist_ok=False)
    format_2.logged(FIXTURE)
    anyio.run(write_sessions)
