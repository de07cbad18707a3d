"""Add context to a prompt for good, or to one request only, and turn a prompt away before the model sees it."""

import asyncio

from actors import Agent, InvocationCancelled
from actors.testing import ScriptedModel
from hookbus import BeforeInvocationEvent, BeforeModelCallEvent, Reason, guard, hook

GLOSSARY = {"PTO": "paid time off", "WFH": "working from home"}


@hook
def explain_terms(event: BeforeInvocationEvent) -> None:
    notes = [f"({term} means {meaning}.)" for term, meaning in GLOSSARY.items() if term in event.prompt]
    event.prompt = " ".join([event.prompt, *notes])  # This is what joins the history.


@hook
def name_the_office(event: BeforeModelCallEvent) -> None:
    event.system = f"{event.system} The user works in {event.state['office']}."  # For this request; nothing piles up.


@guard
def no_salaries(event: BeforeInvocationEvent) -> None:
    if "salary" in event.prompt.lower():
        event.cancel = Reason("off_topic", "Ask Payroll about salaries.")


async def main() -> None:
    model = ScriptedModel(["You get 25 days."])
    async with Agent(
        model,
        system="You answer staff questions.",
        hooks=[explain_terms, name_the_office, no_salaries],
        state={"office": "Lisbon"},
    ) as agent:
        for prompt in ("How much PTO do I get?", "What is Ana's salary?"):
            try:
                print((await agent.invoke(prompt)).text)
            except InvocationCancelled as refused:
                print("refused:", refused)

    for request in model.requests:
        print("system:", request.system)
        print("prompt:", request.messages[-1].text)


if __name__ == "__main__":
    asyncio.run(main())
