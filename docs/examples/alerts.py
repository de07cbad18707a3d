"""Alert on a slow tool and on an error that no retry can mend, and stay quiet about one that a retry did."""

import asyncio

from actors import Agent, ModelError, tool
from actors.policies import Retry
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterToolCallEvent, ErrorEvent, observer

SLOW = 0.2  # Seconds.


@observer
def slow_tools(event: AfterToolCallEvent) -> None:
    if event.duration > SLOW:
        print(f"warning: {event.tool_name} took {event.duration:.1f} s")


@observer
def lasting_errors(event: ErrorEvent) -> None:
    if not event.retryable:  # `source` names the tool, model or subscriber, and `error` is its own exception.
        print(f"critical: {event.source} [{event.code}] {type(event.error).__name__}")


@tool
async def back_up() -> str:
    """Back the database up."""
    await asyncio.sleep(0.3)
    return "saved"


@tool
async def migrate() -> str:
    """Apply the pending migrations."""
    raise PermissionError("This role cannot alter tables.")


async def main() -> None:
    model = ScriptedModel(
        [
            turn(error=ModelError("Too busy.", code="overloaded", retryable=True)),
            [call("back_up"), call("migrate")],
            turn(error=ModelError("The key was revoked.", code="authentication")),
        ],
        id="main-model",
    )
    async with Agent(model, tools=[back_up, migrate], hooks=[slow_tools, lasting_errors, Retry(models=True)]) as agent:
        try:
            await agent.invoke("Upgrade the database.")
        except ModelError as error:
            print("failed:", error)


if __name__ == "__main__":
    asyncio.run(main())
