"""From Seepient: its hooks only watch, and one that fails does no harm. These callbacks do the same.

`askSeepient` is `query`, and `createSeepient` is `Agent(model, hooks={...})`. Durations are seconds here, and a call's
`on_step` comes when it has ended. To send a run's events to a WebSocket, use the relay.
"""

import asyncio

from actors import query, tool
from actors.testing import ScriptedModel, call

hooks = {
    "before_tool_call": lambda event: print("calling", event.tool_name, event.input),
    "after_tool_call": lambda event: print(event.tool_name, f"took {event.duration:.0f} s:", event.result.text),
    "on_step": lambda step: print("step:", step.kind),
    "on_error": lambda event: print(event.source, event.code, event.retryable, event.error),
    "on_finish": lambda result: print(result.stop_reason, len(result.steps), result.usage.total_tokens),
}


@tool
def deploy(target: str) -> str:
    """Pretend to deploy."""
    return f"{target} is up"


async def main() -> None:
    model = ScriptedModel([call("deploy", target="staging"), "It is deployed."])
    result = await query("Deploy staging.", model=model, tools=[deploy], hooks=hooks)
    print(result.text)


if __name__ == "__main__":
    asyncio.run(main())
