"""A pool works through 1,000 tickets, eight at a time, under one rate limit."""

import asyncio
from collections import Counter

from actors import Agent, Prompt
from actors.model import ModelRequest
from actors.policies import RateLimit
from actors.testing import ScriptedModel
from hookbus import AfterInvocationEvent, Pool, observer, open_bus

COMPLAINTS = ["I was charged twice.", "The app crashes.", "The app is slow.", "Where is my parcel?"]


def classify(request: ModelRequest) -> str:
    ticket = request.messages[-1].text
    if "charged" in ticket:
        return "billing"
    if "app" in ticket:
        return "engineering"
    return "shipping"


def clerk() -> Agent:
    """The pool makes one for each ticket, so no customer's ticket is sent along with another's."""
    return Agent(ScriptedModel(classify), name="clerk", system="Name the team.")


async def main() -> None:
    teams: Counter[str] = Counter()

    @observer
    def file(event: AfterInvocationEvent) -> None:
        teams[event.result.text] += 1

    clock = asyncio.get_running_loop().time
    began = clock()
    async with open_bus() as bus:
        bus.subscribe([file, RateLimit(250, 1, counts="models", shared=True)])
        pool = await bus.spawn(Pool(clerk, 8))
        for number in range(1000):
            await bus.tell(pool, Prompt(f"Ticket {number}: {COMPLAINTS[number % 4]}"))
    # Leaving the bus has waited for what was told.

    print(f"{teams.total()} tickets: {dict(sorted(teams.items()))}")
    print(f"at 250 model calls a second, the last began after {clock() - began:.0f} s")


if __name__ == "__main__":
    asyncio.run(main())
