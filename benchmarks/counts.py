"""Count the work of the hot paths, and fail if it has clearly grown past the committed baseline.

A count does not move with the machine's load, as a time does. It is of the lines that run in `hookbus` and `actors`,
and of the Python functions that those lines call, so that it does not move with a library's version either.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import anthropic
import httpx2
import msgspec

import actors
import hookbus
from actors import Agent, Prompt, tool
from actors.stores import MemoryStore
from hookbus import Actor, BeforeToolCallEvent, Bus, hook, observer, open_bus, receive

from . import service_api
from . import service_chats as chats
from .dispatch import WARM_UP, Call
from .harness import run, settle
from .workload import HOOKS, Caller, Work

Step = Callable[[], Awaitable[object]]

_OURS = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (hookbus, actors))
_TOLERANCE = 0.1
_TURNS = 20


class Count(msgspec.Struct):
    lines: float = 0
    calls: float = 0

    def trace(self, frame: FrameType, what: str, argument: object) -> Any:
        if what == "line":
            self.lines += 1
        elif what == "call":
            self.calls += _is_ours(frame.f_back)
            if not _is_ours(frame):
                return None
        return self.trace

    def exceeds(self, baseline: Count) -> bool:
        return self.lines > baseline.lines * (1 + _TOLERANCE) or self.calls > baseline.calls * (1 + _TOLERANCE)


def _is_ours(frame: FrameType | None) -> bool:
    return frame is not None and frame.f_code.co_filename.startswith(_OURS)


class Sink(Actor):
    @receive
    async def take(self, message: int) -> None: ...


async def _publishing(bus: Bus, mark: Any, *, is_async: bool, **options: Any) -> Step:
    async def empty_async(event: Call) -> None: ...
    def empty(event: Call) -> None: ...

    bus.subscribe([mark(empty_async if is_async else empty, **options) for _ in range(HOOKS)])
    for _ in range(WARM_UP):
        await bus.publish(Call(tool_name="search", call_id="1"))
    return lambda: bus.publish(Call(tool_name="search", call_id="1"))


async def _asking(bus: Bus) -> Step:
    return partial(bus.ask, await bus.spawn(Sink()), 1)


async def _telling(bus: Bus) -> Step:
    return partial(bus.tell, await bus.spawn(Sink()), 1)


async def _prompting(bus: Bus) -> Step:
    return partial(bus.tell, await bus.spawn(Agent(Caller(0))), Prompt("Go."))


def _agent(turns: int) -> Callable[[], Agent]:
    work = Work(turns)
    hooks, tools = [hook(count, on=BeforeToolCallEvent) for count in work.hooks], [tool(work.lookup)]
    return lambda: Agent(Caller(turns), tools=tools, hooks=hooks)


async def _invoking(bus: Bus) -> Step:
    return partial((await bus.spawn(_agent(_TURNS)())).invoke, "Go.")


async def _serving(bus: Bus) -> Step:
    new_agent = _agent(1)

    async def request() -> None:
        async with new_agent() as agent:
            await agent.invoke("Go.")

    return request


async def _chatting(bus: Bus, *, is_burst: bool) -> Step:
    """The benchmarks' chat request. It has no socket, so each read brings the same pieces in every run."""

    async def one_by_one(pieces: list[bytes]) -> AsyncIterator[bytes]:
        for piece in pieces:
            yield piece

    def answer(request: httpx2.Request) -> httpx2.Response:
        pieces = service_api.reply(request.url.path, json.loads(request.content)["messages"])
        return httpx2.Response(200, content=one_by_one([b"".join(pieces)] if is_burst else pieces))

    shop, offline = chats.Shop("http://127.0.0.1"), httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    client = anthropic.AsyncClient(base_url=shop.url, api_key="dummy", http_client=offline)
    chat = chats.our_chat(shop, actors.Claude(service_api.MODEL, client=client), chats.policies(), MemoryStore())
    return partial(shop.request, chat, "chat")


# How each is set up, and how many of its steps are counted.
CASES: dict[str, tuple[Callable[[Bus], Awaitable[Step]], int]] = {
    "10 sync hooks": (partial(_publishing, mark=hook, is_async=False), 1000),
    "10 async hooks": (partial(_publishing, mark=hook, is_async=True, timeout=None), 500),
    "the same with timeouts": (partial(_publishing, mark=hook, is_async=True), 500),
    "10 async observers": (partial(_publishing, mark=observer, is_async=True), 250),
    "ask": (_asking, 500),
    "tell": (_telling, 500),
    "a told prompt": (_prompting, 50),
    f"{_TURNS} tool turns": (_invoking, 3),
    "a new agent, one turn": (_serving, 10),
    "a chat, in a burst": (partial(_chatting, is_burst=True), 4),
    "a chat, delta by delta": (partial(_chatting, is_burst=False), 4),
}


async def count(set_up: Callable[[Bus], Awaitable[Step]], steps: int) -> Count:
    """The work of one step, that of other tasks included."""
    total = Count()
    async with open_bus() as bus:
        step = await set_up(bus)
        await step()
        await settle()
        sys.settrace(total.trace)
        try:
            for _ in range(steps):
                await step()
            await settle()
        finally:
            sys.settrace(None)
    return Count(round(total.lines / steps, 1), round(total.calls / steps, 1))


def _verdict(counted: Count, baseline: Count | None) -> tuple[bool, str]:
    if baseline is None:
        return False, "NO BASELINE"
    was = f"was {baseline.lines:,} and {baseline.calls:,}"
    if counted.exceeds(baseline):
        return False, f"REGRESSED: {was}"
    return True, was


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.counts", description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="FILE", default=Path(__file__).with_name("baseline.json"))
    parser.add_argument("--update", action="store_true", help="make these counts the baseline")
    options = parser.parse_args()
    counts = {name: run(count, *case) for name, case in CASES.items()}
    if options.update:
        options.baseline.write_bytes(msgspec.json.format(msgspec.json.encode(counts)) + b"\n")
    try:
        baseline = msgspec.json.decode(options.baseline.read_bytes(), type=dict[str, Count])
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"{options.baseline} is not a file that --update wrote: {error}")
    code = 0
    for name, counted in counts.items():
        passed, verdict = _verdict(counted, baseline.get(name))
        print(f"{name:<24}{counted.lines:>10,} lines{counted.calls:>10,} calls   {verdict}")
        if not passed:
            code = 1
    if code:
        print(f"Over {_TOLERANCE:.0%} more work fails. If it is worth its cost, run this with --update, and commit.")
    return code


if __name__ == "__main__":
    sys.exit(main())
