"""The three kinds of state: the conversation, the session's own data, and one invocation's."""

import asyncio

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, hook


@tool
def stock(item: str) -> int:
    """Count an item in the warehouse."""
    return {"bolts": 120, "nuts": 45}.get(item, 0)


@hook(tools="stock")
def remember(event: AfterToolCallEvent) -> None:
    event.state["lookups"] += 1  # Lasts as long as the session.
    event.invocation_state["items"].append(event.input["item"])  # Lasts for this invocation, across its pauses.


async def main() -> None:
    model = ScriptedModel([call("stock", item="bolts"), "120 bolts.", call("stock", item="nuts"), "45 nuts."])
    async with Agent(model, tools=[stock], hooks=[remember], state={"lookups": 0}) as agent:
        for ticket, prompt in [("T-1", "How many bolts?"), ("T-2", "And nuts?")]:
            result = await agent.invoke(prompt, invocation_state={"ticket": ticket, "items": []})
            print(result.text)
            print("  invocation_state:", result.invocation_state)
            print("  state:", agent.state)
            print("  messages:", len(agent.messages))  # The only one of the three that the model sees.


if __name__ == "__main__":
    asyncio.run(main())
