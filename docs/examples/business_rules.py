"""Business rules on a call: a hook corrects its input, a guard judges that, and another checks the result."""

import asyncio

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, Reason, guard, hook


@tool
def quote(country: str, discount: int = 0) -> float:
    """Quote a price, with a discount in percent."""
    return {"DE": 200, "FR": 0}[country] * (100 - discount) / 100


@hook(tools="quote")
def tidy(event: BeforeToolCallEvent) -> None:
    # The input is read-only. To change it, assign another, which is validated again.
    event.input = {"country": event.input["country"].upper(), "discount": min(event.input["discount"], 20)}


@guard(tools="quote")
def check_country(event: BeforeToolCallEvent) -> None:
    if event.input["country"] not in ("DE", "FR"):  # Guards run after every hook, so they judge what will run.
        event.cancel = Reason("no_market", "We sell in DE and FR only.")


@guard(tools="quote")
def check_price(event: AfterToolCallEvent) -> None:
    if event.status == "ok" and float(event.result.text) <= 0:
        event.cancel = Reason("bad_price", "The price list is wrong.")


async def main() -> None:
    calls = [call("quote", country="de", discount=50), call("quote", country="us"), call("quote", country="fr")]
    model = ScriptedModel([calls, "I can quote 160 for Germany."])
    async with Agent(model, tools=[quote], hooks=[check_country, check_price, tidy]) as agent:
        result = await agent.invoke("Quote for Germany at half price, and for the US and France.")

    for made in result.tool_calls:
        print(f"{dict(made.input)}: {made.result.text}")


if __name__ == "__main__":
    asyncio.run(main())
