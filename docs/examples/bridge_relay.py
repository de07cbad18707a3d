"""A relay under hypercorn, and a WebSocket client that sends prompts and shows each run as it happens."""

import json
import secrets
from typing import Any

import trio
from hypercorn import Config
from hypercorn.trio import serve
from websockets.trio.client import connect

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
            print("done", record["result"]["stop_reason"], sum(record["result"]["usage"].values()), "tokens")


async def main() -> None:
    token = secrets.token_urlsafe()
    relay: Any = Relay(make_agent, token=token, payloads=True)  # hypercorn and Starlette type ASGI differently.
    config = Config.from_mapping(bind="127.0.0.1:0", loglevel="WARNING")
    finished = trio.Event()
    async with trio.open_nursery() as nursery:
        binds: Any = await nursery.start(
            lambda task_status: serve(relay, config, shutdown_trigger=finished.wait, task_status=task_status)
        )
        url = f"{binds[0].replace('http', 'ws')}/sessions/demo"
        async with connect(url, additional_headers={"Authorization": f"Bearer {token}"}, proxy=None) as socket:
            for prompt in ("Deploy to staging.", "Now production."):
                await socket.send(json.dumps({"type": "prompt", "text": prompt}))
                while (record := json.loads(await socket.recv()))["event"] not in ("Done", "Refused"):
                    show(record)
        finished.set()


if __name__ == "__main__":
    trio.run(main)
