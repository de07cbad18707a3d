"""An async observer sends usage figures to a slow service. The runs do not wait for it, and nothing is lost."""

import asyncio

from actors import Agent, tool
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterInvocationEvent, AfterToolCallEvent, Usage, observer


async def track(name: str, **properties: object) -> None:
    """Stands in for an analytics or metrics client."""
    await asyncio.sleep(0.1)
    print(name, properties)


@observer
async def measure(event: AfterToolCallEvent | AfterInvocationEvent) -> None:
    # Events wait for it in a mailbox, in order, and leaving `async with` drains that.
    if isinstance(event, AfterToolCallEvent):
        await track("tool_used", tool=event.tool_name, status=event.status, characters=len(event.result.text))
    else:
        await track("run_ended", how=event.result.stop_reason, tokens=event.result.usage.total_tokens)


@tool
async def forecast(city: str) -> str:
    """Get tomorrow's weather."""
    return f"Rain in {city}."


async def main() -> None:
    usage = Usage(input_tokens=200, output_tokens=15)
    asking = turn(calls=[call("forecast", city="Bergen")], usage=usage)
    model = ScriptedModel([asking, turn("Rain.", usage=usage), turn("Yes.", usage=usage)])
    async with Agent(model, tools=[forecast], hooks=[measure]) as agent:
        total = Usage()
        for prompt in ("What is the weather in Bergen?", "Do I need a coat?"):
            total += (await agent.invoke(prompt)).usage
        print(f"both runs are done: {total.input_tokens} tokens in, {total.output_tokens} out")


if __name__ == "__main__":
    asyncio.run(main())
