"""A relay under uvicorn, and a WebSocket client that sends prompts and shows each run as it happens."""

import asyncio
import json
import secrets
import socket
from typing import Any

import uvicorn
from websockets.asyncio.client import connect

from actors import Agent, tool
from actors.bridges.relay import Relay
from actors.testing import ScriptedModel, call, turn
from hookbus import Usage


@tool
def deploy(target: str) -> str:
    """Deploy to an environment."""
    if target != "staging":
        raise PermissionError(f"{target} is frozen")
    return "staging is live"


def make_agent(session: str, user: str) -> Agent:
    model = ScriptedModel(
        [
            call("deploy", target="staging"),
            turn("Deployed.", usage=Usage(input_tokens=90, output_tokens=10)),
            call("deploy", target="production"),
            turn("It is frozen.", usage=Usage(input_tokens=140, output_tokens=10)),
        ]
    )
    return Agent(model, tools=[deploy], session=session)


def show(record: dict[str, Any]) -> None:
    match record["event"]:
        case "AfterModelCallEvent":
            print("step", record["stop_reason"])
        case "TextDeltaEvent" if record["text"]:
            print("text", record["text"])
        case "BeforeToolCallEvent":
            print("tool_start", record["tool_name"], record["input"])
        case "AfterToolCallEvent":
            output = record["result"]["content"][0]["text"]
            print("tool_end", record["tool_name"], output, f"({record['duration'] * 1000:.0f} ms)")
        case "ErrorEvent":
            print("error", record["source"], record["code"], "retryable" if record["retryable"] else "final")
        case "AfterInvocationEvent":
            usage = record["result"]["usage"]
            print("done", record["result"]["stop_reason"], usage["input_tokens"] + usage["output_tokens"], "tokens")


async def main() -> None:
    token = secrets.token_urlsafe()
    server = uvicorn.Server(uvicorn.Config(Relay(make_agent, token=token, payloads=True), log_level="warning"))
    listener = socket.create_server(("127.0.0.1", 0))
    serving = asyncio.create_task(server.serve([listener]))
    url = f"ws://127.0.0.1:{listener.getsockname()[1]}/sessions/demo"
    async with connect(url, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None) as client:
        for prompt in ("Deploy to staging.", "Now production."):
            await client.send(json.dumps({"type": "prompt", "text": prompt}))
            while (record := json.loads(await client.recv()))["event"] not in ("Done", "Refused"):
                show(record)
    server.should_exit = True
    await serving


if __name__ == "__main__":
    asyncio.run(main())
