"""A request to an actor that runs in its own task or thread, and its reply."""

import asyncio
from dataclasses import dataclass
from time import perf_counter

import trio

from hookbus import Actor, open_bus, receive

from .harness import US, Case, Contender, Target, require, scaled


@dataclass
class Add:
    amount: int


class Counter(Actor):
    total = 0

    @receive
    async def add(self, message: Add) -> int:
        self.total += message.amount
        return self.total


def _per_message(start: float, total: object, count: int) -> float:
    elapsed = perf_counter() - start
    require("The counter", total, count)
    return elapsed / count * 1e6


async def ours(count: int) -> float:
    async with open_bus() as bus:
        counter = await bus.spawn(Counter())
        start = perf_counter()
        for _ in range(count):
            total = await bus.ask(counter, Add(1))
        return _per_message(start, total, count)


async def autogen(count: int) -> float:
    from autogen_core import AgentId, BaseAgent, SingleThreadedAgentRuntime

    class AutogenCounter(BaseAgent):
        total = 0

        async def on_message_impl(self, message: Add, ctx: object) -> int:
            self.total += message.amount
            return self.total

    runtime = SingleThreadedAgentRuntime()
    await AutogenCounter.register(runtime, "counter", lambda: AutogenCounter("counter"))
    runtime.start()
    address = AgentId("counter", "default")
    await runtime.send_message(Add(0), address)
    try:
        start = perf_counter()
        for _ in range(count):
            total = await runtime.send_message(Add(1), address)
        return _per_message(start, total, count)
    finally:
        await runtime.stop()


def pykka(count: int) -> float:
    from pykka import ThreadingActor

    class PykkaCounter(ThreadingActor):
        total = 0

        def on_receive(self, message: Add) -> int:
            self.total += message.amount
            return self.total

    counter = PykkaCounter.start()
    try:
        start = perf_counter()
        for _ in range(count):
            total = counter.ask(Add(1))
        return _per_message(start, total, count)
    finally:
        counter.stop()


CASES = [
    Case(
        "ask",
        "ask round trip",
        (
            Contender(US, lambda effort: trio.run(ours, scaled(400, effort))),
            Contender("autogen-core", lambda effort: asyncio.run(autogen(scaled(100, effort))), "autogen_core"),
            Contender("pykka", lambda effort: pykka(scaled(400, effort)), "pykka"),
        ),
        (Target(1, ("autogen-core", "pykka")),),
    )
]
