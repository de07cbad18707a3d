"""The agents behind format_1.db, which hookbus 0.1.0 wrote with `python -m tests.stores.format_1`.

Every later version must open that file as it is. A new format gets a new file beside it.
"""

from contextlib import suppress
from pathlib import Path

import anyio

from actors import Agent, Answer, InvocationCancelled, ToolContext, tool
from actors.journal import CallJudged
from actors.stores import MemoryStore, SQLiteStore, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Document,
    Image,
    Message,
    Opaque,
    Reason,
    Thinking,
    Usage,
    guard,
)

FIXTURE = Path(__file__).with_suffix(".db")


@tool
def refund(amount: int, context: ToolContext, currency: str = "EUR") -> str:
    """Refund an order."""
    context.state["refunds"].append(amount)
    return f"Refunded {amount} {currency}."


@guard(tools="refund")
def approve(event: BeforeToolCallEvent) -> None:
    event.cancel = not event.interrupt("approval", reason={"why": "money"}, answer_type=bool)


def shop(store, session, *turns):
    model = ScriptedModel(turns)
    clerk = Agent(model, name="clerk", tools=[refund])
    tools = [refund, clerk.as_tool()]
    return Agent(model, tools=tools, hooks=[approve], state={"refunds": []}, store=store, session=session)


async def paused(store):
    """A delegate's first refund was edited and approved. Its second waits."""
    refunds = turn(calls=[call("refund", amount=10), call("refund", amount=40)], usage=Usage(100, 20, 3, 2, 1))
    async with shop(store, "paused", call("clerk", prompt="Refund both orders."), refunds) as agent:
        [first] = (await agent.invoke("Settle my orders.", invocation_state={"ticket": 7})).interrupts
        await agent.resume({first.id: Answer(True, input={"amount": 5})}, by="Grace")


async def crashed(store):
    """The journal of a run, up to its tool's intent."""
    async with shop(memory := MemoryStore(), "crashed", call("refund", amount=10), "Done.") as agent:
        [question] = (await agent.invoke("Refund my order.")).interrupts
        await agent.resume({question.id: True})
    entries = [entry async for entry in read_entries(memory, "crashed")]
    intent = [*map(type, entries)].index(CallJudged)
    async with store.lease("crashed", print) as lease:
        await lease.append(0, entries[: intent + 1], "running")


async def finished(store):
    """Each kind of block, of held event and of change to a state, a consulted agent, a follow-up and a direct call."""
    judge = Agent(ScriptedModel([turn("Fine.", usage=Usage(7, 1))]), name="judge")

    async def consult(event: BeforeInvocationEvent) -> None:
        await judge.invoke("Is this fine?")
        del event.state["draft"]

    def recall(event: BeforeModelCallEvent) -> None:
        if len(event.history) == 1 and not event.depth:
            earlier = Message.assistant(Thinking({"type": "thinking"}, "digest"), Opaque({"type": "new"}), "Hello.")
            event.replace_history([Message.user("Hi."), earlier, *event.history])
            event.system, event.tools = "Be brief.", [spec for spec in event.tools if spec.name == "refund"]

    def insist(event: AfterModelCallEvent) -> None:
        if event.message.text == "Done.":
            event.follow_up = "Say goodbye."

    @guard
    def review(event: BeforeInvocationEvent | BeforeModelCallEvent | AfterToolCallEvent) -> None:
        if not event.depth:
            event.interrupt("review", expires_in=3600)

    @guard
    def close(event: BeforeToolCallEvent) -> None:
        event.stop(Reason("closed", "The shop is closed."))

    hooks = [consult, recall, insist, review]
    async with shop(store, "finished", call("refund", amount=10), "Done.", "Goodbye.") as agent:
        agent.state["draft"] = {"text": "nul \0 é 🙂"}
        prompt = [Image(b"\x89PNG\0", "image/png"), Document(b"Receipt", "text/plain", "receipt"), "Refund this."]
        result = await agent.invoke(prompt, hooks=hooks)
        while result.interrupts:
            result = await agent.resume({question.id: True for question in result.interrupts}, hooks=hooks)
        with suppress(InvocationCancelled):
            await agent.call_tool("refund", {"amount": 1}, hooks=[close])


async def main():
    FIXTURE.touch(exist_ok=False)
    store = SQLiteStore(FIXTURE)
    for write in (paused, crashed, finished):
        await write(store)
    store.close()


if __name__ == "__main__":
    anyio.run(main)
