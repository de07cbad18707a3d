"""An agent for `hookbus worker temporal_refund.py:build`, and a client: `python temporal_refund.py STORE ADDRESS`."""

import asyncio
import sys
import uuid

from actors import Agent, tool
from actors.bridges.temporal import open_client
from actors.journal import Store
from actors.stores import open_store
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, guard


@tool
def refund(order: str) -> str:
    """Pay an order back."""
    return f"Refunded {order}."


@guard(tools="refund")
def approve(event: BeforeToolCallEvent) -> None:
    event.interrupt("approval", expires_in=86_400)


def build(*, store: Store, session: str) -> Agent:
    # Any worker may get any turn, so the script goes by the conversation.
    model = ScriptedModel(
        lambda request: results[0].text if (results := request.messages[-1].results) else call("refund", order="A-17")
    )
    return Agent(model, tools=[refund], hooks=[approve], store=store, session=session)


async def main(url: str, address: str) -> None:
    session = str(uuid.uuid4())
    async with open_client(open_store(url), address) as client:
        await client.start(session, "Refund order A-17.")
        [question] = (await client.wait(session)).interrupts
        print(f"{question.tool_name} {question.input}?")
        result = await client.answer(session, {question.id: True}, by="ann")
        print(result.text)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2]))
