"""From Anvia: look up a user's rights before the run, and give the hook to that invocation alone.

`agent.prompt(text).withHook(hook).send()` is `await agent.invoke(text, hooks=[hook])`.
`tool.skip(reason)` is `event.cancel = Reason(code, message)`: the model reads the message, and your records the code.
Cancelling the run is `event.stop(reason)`, and `PromptCancelledError` is `InvocationCancelled`.
A call that needs approval, with its handler, is `Approval(tools, handler=...)`.
`actors.testing` has a fake model, `ScriptedModel`, and a harness for one hook, `dispatch`.
"""

import asyncio

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Reason, Result, guard


@tool
def refund(order: str) -> str:
    """Refund an order."""
    return "refunded"


async def handle(agent: Agent, user: str, message: str) -> Result:
    may_refund = user == "manager"  # Ask your own service here, once.

    @guard(tools="refund")
    def rights(event: BeforeToolCallEvent) -> None:
        if not may_refund:
            event.cancel = Reason("no_refund_right", "This user cannot give refunds.")

    return await agent.invoke(message, hooks=[rights])


async def main() -> None:
    async with Agent(ScriptedModel([call("refund", order="A1"), "I cannot."]), tools=[refund]) as agent:
        result = await handle(agent, "guest", "Refund A1.")
    print([decision.code for decision in result.decisions])


if __name__ == "__main__":
    asyncio.run(main())
