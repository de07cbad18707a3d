"""A hook removes a secret from a tool's result before the model reads it or anything records it."""

import asyncio
import re

from actors import Agent, tool
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, hook, observer

PASSWORD = re.compile(r"(?<=password=)\S+")


@tool
def read_settings() -> str:
    """Read the database settings."""
    return "host=db1 password=hunter2 pool=8"


@tool
def connect() -> str:
    """Try the database connection."""
    raise ConnectionError("no answer from host=db1 password=hunter2")


# actors.policies.Redact does this too, and also covers prompts and streamed replies.
@hook
def hide_passwords(event: AfterToolCallEvent) -> None:
    if PASSWORD.search(event.result.text):
        event.result = PASSWORD.sub("[hidden]", event.result.text)  # An error stays an error.


@observer
def log(event: AfterToolCallEvent) -> None:
    print("the log has:", event.result.text)  # Not `event.error`: that is the exception as it was raised.


async def main() -> None:
    model = ScriptedModel([[call("read_settings"), call("connect")], "db1 is down."])
    async with Agent(model, tools=[read_settings, connect], hooks=[log, hide_passwords]) as agent:
        await agent.invoke("Why is the site down?")

    for result in model.requests[-1].messages[-1].results:
        print(f"the model has: {result.text} (is_error={result.is_error})")


if __name__ == "__main__":
    asyncio.run(main())
