"""The CPU time of one streamed reply of 500 deltas to 200 messages. The server is another process, and not counted."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import process_time
from typing import Any

import actors
from hookbus import BeforeModelCallEvent, BeforeToolCallEvent, Message, TextDeltaEvent, hook, observer

from .harness import US, Case, Contender, Target, require, run, scaled
from .workload import Work

_DELTAS = 500
_MODEL = "bench-model"
_TEXTS = [f"Message {number}. " + "Some words of an ordinary length. " * 10 for number in range(200)]
_SERVER = f"""
import sys
from tests.fake_api import FakeAPI, Reply
with FakeAPI(lambda body: Reply("word " * {_DELTAS}, chunk=5), check=False) as api:
    print(api.url, flush=True)
    sys.stdin.read()
"""


async def _cpu_per_call(call: Callable[[], Awaitable[object]], deltas: list[Any], count: int) -> float:
    await call()  # Opens the connection.
    start = process_time()
    for _ in range(count):
        await call()
    elapsed = process_time() - start
    require("Words", "".join(deltas).count("word"), _DELTAS * (count + 1))
    return elapsed / count * 1e3


async def ours(url: str, count: int) -> float:
    deltas: list[str] = []
    earlier = [Message.assistant(text) if number % 2 else Message.user(text) for number, text in enumerate(_TEXTS)]

    def seed(event: BeforeModelCallEvent) -> None:
        if len(event.history) == 1:
            event.replace_history([*earlier, *event.history])

    @observer
    def read(event: TextDeltaEvent) -> None:
        deltas.append(event.text)

    work = Work(0)
    hooks = [seed, read, [hook(count, on=BeforeToolCallEvent) for count in work.hooks]]
    model = actors.Claude(model=_MODEL, base_url=url, api_key="dummy")
    async with actors.Agent(model, tools=[actors.tool(work.lookup)], hooks=hooks) as agent:
        return await _cpu_per_call(lambda: agent.invoke("Go on."), deltas, count)


async def sdk(url: str, count: int) -> float:
    import anthropic

    deltas: list[str] = []
    messages: list[Any] = [
        {"role": "assistant" if number % 2 else "user", "content": [{"type": "text", "text": text}]}
        for number, text in enumerate(_TEXTS)
    ]
    async with anthropic.AsyncAnthropic(base_url=url, api_key="dummy") as client:

        async def call() -> None:
            messages.append({"role": "user", "content": "Go on."})
            async with client.messages.stream(model=_MODEL, max_tokens=1024, messages=messages) as stream:
                deltas.extend([text async for text in stream.text_stream])
                messages.append({"role": "assistant", "content": await stream.get_final_text()})

        return await _cpu_per_call(call, deltas, count)


def _against_server(name: str, client: Callable[[str, int], Awaitable[float]]) -> Contender:
    def sample(effort: float) -> float:
        command, root = [sys.executable, "-c", _SERVER], Path(__file__).parent.parent
        with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout
            return run(client, server.stdout.readline().strip(), scaled(10, effort))

    return Contender(name, sample)


CASES = [
    Case(
        "claude",
        "CPU for a reply through Claude: 200 messages, 500 deltas",
        (_against_server(US, ours), _against_server("SDK .stream()", sdk)),
        (Target(1, ("SDK .stream()",)),),
        unit="ms",
        rounds=5,
    )
]
