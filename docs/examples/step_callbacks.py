"""Callbacks for each step, each error and the finish of a one-shot run. One that crashes does not stop the run."""

import asyncio

from actors import query, tool
from actors.testing import ScriptedModel, call, turn
from hookbus import AfterInvocationEvent, AfterModelCallEvent, BeforeToolCallEvent, ErrorEvent, Usage, observer


@observer
def on_step(event: AfterModelCallEvent) -> None:
    if event.message:  # It is None if the model failed.
        print("step:", event.message.text or [use.name for use in event.message.calls])


@observer
def on_error(event: ErrorEvent) -> None:
    print(f"error: {event.code} in {event.source}: {event.error!r}")


@observer
def on_finish(event: AfterInvocationEvent) -> None:
    result = event.result  # However the invocation ended, this comes once.
    print(f"finish: {result.stop_reason}, {len(result.tool_calls)} call, {result.usage.total_tokens} tokens")


@observer
def broken(event: BeforeToolCallEvent) -> None:
    # A hook or a guard that failed like this would cancel the call.
    raise ConnectionError("The dashboard is down.")


@tool
def restart(service: str) -> str:
    """Restart a service."""
    raise LookupError(f"There is no service named {service}.")


async def main() -> None:
    model = ScriptedModel(
        [
            turn(calls=[call("restart", service="mail")], usage=Usage(input_tokens=300, output_tokens=20)),
            turn("I found no mail service.", usage=Usage(input_tokens=350, output_tokens=10)),
        ]
    )
    await query("Restart mail.", model=model, tools=[restart], hooks=[on_step, on_error, on_finish, broken])


if __name__ == "__main__":
    asyncio.run(main())
