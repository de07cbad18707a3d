"""A window keeps the history short inside one long invocation, and never drops the task."""

import asyncio

from actors import Agent, tool
from actors.policies import SlidingWindow
from actors.testing import ScriptedModel, call


@tool
def read_page(number: int) -> str:
    """Read one page of the contract."""
    return f"The text of page {number}."


async def main() -> None:
    model = ScriptedModel([*(call("read_page", number=number) for number in range(1, 11)), "It renews in May."])
    async with Agent(model, tools=[read_page], hooks=[SlidingWindow(10)]) as agent:
        result = await agent.invoke("When does the contract renew?")

    # It trims in steps, so that the prompt cache holds from one trim to the next.
    print("messages in each request:", [len(request.messages) for request in model.requests])
    print("the last request begins:", model.requests[-1].messages[0].text)
    print(result.text)


if __name__ == "__main__":
    asyncio.run(main())
