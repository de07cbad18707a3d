"""A chat request in an asyncio service: the CPU time of all this process's threads, and the pace under load."""

from __future__ import annotations

import asyncio
import itertools
import statistics
from array import array
from time import perf_counter, process_time

from . import service_chats as chats
from .harness import US, Case, Contender, Target, scaled
from .service_api import DELTAS, running_api

PAUSE = 0.002
TURNS = 5  # Of one conversation. Its first finds no history, and is not timed.
SESSIONS = 200  # At a time, under load.


async def _cpu_per_request(service: chats.Service, shop: chats.Shop, conversations: int, turns: int) -> float:
    spent = 0.0
    async with service(shop) as chat:
        for number in range(conversations):
            await shop.request(chat, session := f"chat-{number}")
            start = process_time()
            for _ in range(turns - 1):
                await shop.request(chat, session)
            spent += process_time() - start
    shop.check()
    return spent / (conversations * (turns - 1)) * 1e3


def _alone(name: str, service: chats.Service, needs: str | None, pause: float = 0, aiohttp: bool = False) -> Contender:
    def sample(effort: float) -> float:
        conversations = 1 if pause else scaled(2, effort, least=1)
        with running_api(pause * effort) as url:
            shop = chats.Shop(url, aiohttp=aiohttp)
            return asyncio.run(_cpu_per_request(service, shop, conversations, scaled(TURNS, effort)))

    return Contender(name, sample, needs)


class Load:
    """Clients that each send the request again and again, and begin a new session after every `TURNS`."""

    def __init__(self) -> None:
        self.latencies = array("d")
        self.seconds = 0.0

    async def run(self, service: chats.Service, url: str, clients: int, seconds: float) -> None:
        shop = chats.Shop(url)

        async def client(number: int) -> None:
            for turn in itertools.count():
                session, sent = f"chat-{number}-{turn // TURNS}", perf_counter()
                await shop.request(chat, session)
                self.latencies.append(perf_counter() - sent)
                if turn % TURNS == TURNS - 1:
                    shop.memory.pop(session, None)
                if perf_counter() > began + seconds:
                    return

        async with service(shop) as chat:
            await shop.request(chat, "warm-up")
            began = perf_counter()
            await asyncio.gather(*map(client, range(clients)))
            self.seconds = perf_counter() - began
        shop.check()

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def percentile(self, rank: int) -> float:
        return statistics.quantiles(self.latencies, n=100, method="inclusive")[rank - 1]


def _under_load(name: str, service: chats.Service, needs: str | None) -> Contender:
    def sample(effort: float) -> dict[str, float]:
        load = Load()
        with running_api(PAUSE * effort) as url:
            asyncio.run(load.run(service, url, scaled(SESSIONS, effort), 20 * effort))
        return {name: 1e3 / load.rate, f"{name}, p99": 1e3 * load.percentile(99)}

    return Contender(name, sample, needs)


_OURS = US, chats.ours, None
_FLOOR = "the floor", chats.floor, None
_PYDANTIC_AI = "Pydantic AI", chats.pydantic_ai, "pydantic_ai"
_STRANDS = "Strands", chats.strands, "strands"
_AGENTS = "OpenAI Agents", chats.openai_agents, "agents"
_VARIANTS = (f"{US}, fsync", chats.ours_with_fsync, None), (f"{US}, no policies", chats.ours_unguarded, None)
_ON_CLAUDE = _OURS, *_VARIANTS, _FLOOR, _PYDANTIC_AI, _STRANDS, _AGENTS
_ON_OPENAI = (US, chats.ours_on_openai, None), ("Pydantic AI", chats.pydantic_ai_on_openai, "pydantic_ai"), _AGENTS

CASES = [
    Case(
        "chat",
        f"CPU for a chat request on asyncio: two model calls, a tool, {DELTAS} deltas in a burst",
        tuple(_alone(*each) for each in _ON_CLAUDE),
        (Target(0.6, ("Strands",)), Target(0.28, ("Pydantic AI",)), Target(2.9, ("the floor",))),
        unit="ms",
        rounds=15,
    ),
    Case(
        "chat-paced",
        f"The same with the deltas {PAUSE * 1e3:g} ms apart",
        tuple(_alone(*each, PAUSE) for each in _ON_CLAUDE),
        (Target(0.75, ("Strands",)), Target(0.6, ("Pydantic AI",)), Target(1.3, ("the floor",))),
        unit="ms",
        rounds=7,
    ),
    Case(
        "chat-aiohttp",
        "The same in a burst, with the SDKs' aiohttp client for the peers too",
        tuple(_alone(*each, aiohttp=True) for each in (_OURS, _FLOOR, _PYDANTIC_AI, _STRANDS, _AGENTS)),
        (Target(1, ("Strands", "Pydantic AI", "OpenAI Agents")),),
        unit="ms",
        rounds=15,
    ),
    Case(
        "chat-aiohttp-paced",
        f"The same with the deltas {PAUSE * 1e3:g} ms apart",
        tuple(_alone(*each, PAUSE, aiohttp=True) for each in (_OURS, _FLOOR, _PYDANTIC_AI, _STRANDS, _AGENTS)),
        (Target(1, ("Strands", "Pydantic AI", "OpenAI Agents")),),
        unit="ms",
        rounds=7,
    ),
    Case(
        "chat-openai",
        "CPU for a chat request in a burst, through OpenAI's Chat Completions",
        tuple(_alone(*each) for each in _ON_OPENAI),
        (Target(0.7, ("OpenAI Agents",)),),
        unit="ms",
        rounds=15,
    ),
    Case(
        "chat-openai-paced",
        f"The same with the deltas {PAUSE * 1e3:g} ms apart",
        tuple(_alone(*each, PAUSE) for each in _ON_OPENAI),
        (Target(0.7, ("OpenAI Agents",)),),
        unit="ms",
        rounds=7,
    ),
    Case(
        "chat-load",
        f"{SESSIONS} paced chats, with fsync: the time between two finished requests, and one request's p99",
        tuple(_under_load(*each) for each in ((US, chats.ours_with_fsync, None), _STRANDS, _PYDANTIC_AI)),
        # Two thirds of the time is 1.5 times the requests a second.
        (Target(2 / 3, ("Strands",)), Target(0.7, ("Strands, p99",), f"{US}, p99")),
        unit="ms",
        rounds=3,
    ),
]
