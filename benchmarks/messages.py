"""Messages between actors that each run in their own task or thread."""

import asyncio
import threading
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import anyio

from actors import Agent, Model, Prompt
from actors.model import ModelReply, ModelRequest
from hookbus import Actor, AfterInvocationEvent, Message, observer, open_bus, receive

from .harness import ON_TRIO, US, Case, Contender, Target, require, run, scaled

_PASSED_ON = ("ring", "prompt")


@dataclass
class Add:
    amount: int


class Work:
    """What every contender's actors do with a message. It counts them, and knows when there have been enough."""

    def __init__(self, goal: int, actors: int = 1) -> None:
        self.goal = goal
        self.actors = actors
        self.handled = 0
        self._start = 0.0

    def openers(self, pattern: str) -> int:
        """How many of the messages come from outside."""
        return 1 if pattern in _PASSED_ON else self.goal

    def start(self) -> None:
        self.handled, self._start = 0, perf_counter()

    def handle(self) -> bool:
        """Return whether this message was the last."""
        self.handled += 1
        return self.handled == self.goal

    def per_message(self) -> float:
        elapsed = perf_counter() - self._start
        require("Messages handled", self.handled, self.goal)
        return elapsed / self.goal * 1e6


def reply_to(history: Any) -> str:
    """The fake model."""
    return f"Point {len(history)}."


def converse(history: list[dict[str, str]], prompt: object) -> str:
    """The least that an actor with no agent loop does for a prompt."""
    history.append({"role": "user", "content": str(prompt)})
    history.append({"role": "assistant", "content": reply_to(history)})
    return history[-1]["content"]


# hookbus


async def ours(work: Work, pattern: str) -> float:
    done = anyio.Event()

    class Node(Actor):
        successor: Actor

        def __init__(self) -> None:
            self.history: list[dict[str, str]] = []

        @receive
        async def take(self, message: Add | str) -> int:
            if pattern == "prompt":
                message = converse(self.history, message)
            if work.handle():
                done.set()
            elif pattern in _PASSED_ON:
                await bus.tell(self.successor, message)
            return work.handled

    async with open_bus() as bus:
        nodes = [await bus.spawn(Node()) for _ in range(work.actors)]
        for index, node in enumerate(nodes):
            node.successor = nodes[(index + 1) % len(nodes)]
        send = bus.ask if pattern == "ask" else bus.tell
        work.start()
        for _ in range(work.openers(pattern)):
            await send(nodes[0], Add(1))
        await done.wait()
        return work.per_message()


async def our_agents(work: Work) -> float:
    done = anyio.Event()

    class Fake(Model):
        async def respond(self, request: ModelRequest) -> ModelReply:
            return ModelReply(Message.assistant(reply_to(request.messages)), "end_turn")

    @observer
    async def pass_on(event: AfterInvocationEvent) -> None:
        if work.handle():
            done.set()
        else:
            await bus.tell(agents[work.handled % 2], Prompt(event.result.text))

    async with open_bus() as bus:
        agents = [await bus.spawn(Agent(Fake(), hooks=[pass_on], max_hops=work.goal)) for _ in range(2)]
        work.start()
        await bus.tell(agents[0], Prompt("Begin."))
        await done.wait()
        return work.per_message()


# autogen-core. Its one-way message is a publication, so each agent subscribes to a topic of its own.


async def autogen(work: Work, pattern: str) -> float:
    from autogen_core import AgentId, BaseAgent, SingleThreadedAgentRuntime, TopicId, TypeSubscription
    from autogen_core.model_context import UnboundedChatCompletionContext
    from autogen_core.models import AssistantMessage, UserMessage

    done, topics = asyncio.Event(), [TopicId("node", str(index)) for index in range(work.actors)]

    class Node(BaseAgent):
        def __init__(self) -> None:
            super().__init__("node")
            self.successor = topics[(int(self.id.key) + 1) % work.actors]
            self.history = UnboundedChatCompletionContext()

        async def on_message_impl(self, message: Any, ctx: object) -> int:
            if pattern == "prompt":
                await self.history.add_message(UserMessage(content=str(message), source="peer"))
                message = reply_to(await self.history.get_messages())
                await self.history.add_message(AssistantMessage(content=message, source="self"))
            if work.handle():
                done.set()
            elif pattern in _PASSED_ON:
                await self.publish_message(message, self.successor)
            return work.handled

    runtime = SingleThreadedAgentRuntime()
    await Node.register(runtime, "node", Node)
    await runtime.add_subscription(TypeSubscription("node", "node"))
    addresses = [await runtime.get(AgentId("node", topic.source), lazy=False) for topic in topics]
    runtime.start()
    try:
        work.start()
        for _ in range(work.openers(pattern)):
            if pattern == "ask":
                await runtime.send_message(Add(1), addresses[0])
            else:
                await runtime.publish_message(Add(1), topics[0])
        await done.wait()
        return work.per_message()
    finally:
        await runtime.stop()


# pykka


def pykka(work: Work, pattern: str) -> float:
    from pykka import ThreadingActor

    done = threading.Event()

    class Node(ThreadingActor):
        def __init__(self, index: int) -> None:
            super().__init__()
            self.successor = (index + 1) % work.actors
            self.history: list[dict[str, str]] = []

        def on_receive(self, message: Any) -> int:
            if pattern == "prompt":
                message = converse(self.history, message)
            if work.handle():
                done.set()
            elif pattern in _PASSED_ON:
                nodes[self.successor].tell(message)
            return work.handled

    nodes = [Node.start(index) for index in range(work.actors)]
    try:
        send = nodes[0].ask if pattern == "ask" else nodes[0].tell
        work.start()
        for _ in range(work.openers(pattern)):
            send(Add(1))
        done.wait()
        return work.per_message()
    finally:
        for node in nodes:
            node.stop()


def _case(pattern: str, title: str, messages: int, *, actors: int = 1, rounds: int = 21) -> Case:
    def work(effort: float, share: int = 1) -> Work:
        return Work(scaled(messages // share, effort), min(actors, scaled(actors, effort)))

    slow = 4 if actors == 1 else 1  # A ring is gone round as often by all.
    contenders = [
        Contender(US, lambda effort: run(ours, work(effort), pattern)),
        Contender(ON_TRIO, lambda effort: run(ours, work(effort), pattern, loop="trio")),
        Contender("autogen-core", lambda effort: asyncio.run(autogen(work(effort, slow), pattern)), "autogen_core"),
        Contender("pykka", lambda effort: pykka(work(effort), pattern), "pykka"),
    ]
    targets = (Target(2, (ON_TRIO,)),) if pattern in ("ask", "tell") else ()
    if pattern == "prompt":  # Neither peer has an agent loop, so this one does more than the others.
        contenders.append(Contender("hookbus, Agents", lambda effort: run(our_agents, work(effort))))
    return Case(pattern, title, tuple(contenders), targets, rounds=rounds)


CASES = [
    _case("ask", "ask round trip", 400),
    _case("tell", "a told message, of many to one actor", 2000),
    _case("ring", "a hop round a ring of 1,000 actors", 3000, actors=1000, rounds=5),
    _case("prompt", "a prompt between two actors that each keep a history and call a fake model", 200, actors=2),
]
