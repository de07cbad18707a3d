"""A story of several agents on one bus: prompts, pauses, cancels, restarts and stops among them."""

import itertools
import random
from collections import Counter
from contextlib import contextmanager

import anyio

from actors import Agent, AnswerError, Prompt, SessionError, ToolContext, tool
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    Actor,
    ActorDied,
    AfterInvocationEvent,
    BeforeInvocationEvent,
    DeadLetterEvent,
    DeadlockError,
    ErrorEvent,
    InvocationCancelled,
    PausedEvent,
    observer,
    open_bus,
    receive,
)

from ..loops import living_tasks
from .ledger import Ledger


@contextmanager
def refusals_allowed():
    try:
        yield
    except (ActorDied, DeadlockError, SessionError, AnswerError, InvocationCancelled):
        pass
    except RuntimeError as error:
        if "is not running" not in str(error):
            raise


class Parent(Actor):
    on_failure, max_restarts = "restart", 100

    @receive
    def fail(self, message: str):
        raise OSError


class Peers:
    """A prompt's text is its sender's name, a number that grows, and how it was sent."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.agents, self.accepted, self.began, self.dead = [], [], [], []
        self.ledger, self.store = Ledger(), MemoryStore()
        self.open, self.unheard_cancels, self.budget = {}, 0, 50

    def agent(self, name):
        pick = self.random.choice

        @tool
        async def act(context: ToolContext) -> None:
            """Send prompts."""
            await self.send(name)
            await self.send(name)

        @tool(reentrant=True)
        async def confirm(context: ToolContext) -> None:
            """Pause."""
            context.interrupt("sure")

        def reply(request):
            if request.messages[-1].results:
                return "Done."
            return pick([call("act"), call("act"), call("confirm"), "Done.", turn("Done.", delay=pick([1, 3, 500]))])

        store = pick([None, self.store])
        agent = Agent(ScriptedModel(reply), tools=[act, confirm], name=name, store=store, max_hops=pick([2, 100]))
        agent.capacity = pick([1, 2, 1024])
        return agent

    async def send(self, sender):
        if not self.budget:
            return
        self.budget -= 1
        agent, way = self.random.choice(self.agents), self.random.choice(["tell"] * 5 + ["ask"])
        text = f"{sender}/{next(self.numbers)}/{way}"
        with refusals_allowed():
            await getattr(self.bus, way)(agent, Prompt(text))
            if way == "tell":
                self.accepted.append(text)

    async def meddle(self):
        agent = self.random.choice(self.agents)
        with refusals_allowed():
            match self.random.choice(["resume"] * 6 + ["cancel", "restart", "stop", "spawn"]):
                case "resume":
                    await agent.resume({question.id: True for question in agent.interrupts})
                case "cancel":
                    await agent.cancel()
                case "restart":
                    await self.bus.tell(self.parent, "fail")
                case "stop":
                    await self.bus.stop(agent)
                case "spawn":
                    await self.bus.spawn(agent)

    def note(self, event: BeforeInvocationEvent | AfterInvocationEvent | PausedEvent | DeadLetterEvent | ErrorEvent):
        if isinstance(event, DeadLetterEvent):
            self.dead.append(getattr(event.message, "content", None))
        elif isinstance(event, ErrorEvent):
            if event.code == "actor_error" and isinstance(event.error, InvocationCancelled):
                self.unheard_cancels += 1
            elif event.code == "actor_error":
                self.ledger.require(event.source == "Parent", "something broke", repr(event.error))
        elif event.depth:
            pass
        elif isinstance(event, BeforeInvocationEvent):
            self.ledger.require(event.agent not in self.open, "two invocations overlapped", event.prompt)
            self.open[event.agent] = event.prompt
            self.began.append((event.agent, event.prompt))
        elif isinstance(event, AfterInvocationEvent):
            self.open.pop(event.agent, None)

    async def client(self, name):
        for _ in range(8):
            with anyio.move_on_after(self.random.choice([2, 1000])):
                await (self.send(name) if self.random.random() < 2 / 3 else self.meddle())
            await anyio.sleep(self.random.choice([0, 0, 0, 0.02, 2]))

    async def tell(self):
        before = living_tasks()
        async with open_bus() as self.bus:
            self.bus.subscribe(observer(self.note))
            self.parent = await self.bus.spawn(Parent())
            for number in range(self.random.choice([1, 2, 3])):
                parent = self.random.choice([None, self.parent])
                self.agents.append(await self.bus.spawn(self.agent(f"agent {number}"), parent=parent))
            async with anyio.create_task_group() as tasks:
                for number in range(3):
                    tasks.start_soon(self.client, f"client {number}")
        self.ledger.require(anyio.current_time() < 50_000, "it hung")
        self.ledger.require(living_tasks() == before, "a task was left")
        stored = [told.message.text for agent in self.agents for told in await self.store.read_told(agent.session_id)]
        self.check_prompts(Counter(stored))

    def check_prompts(self, stored):
        """Each told prompt begins once, is a dead letter or waits in the store, in its sender's order."""
        require = self.ledger.require
        began, dead = Counter(text for _, text in self.began), Counter(self.dead)
        require(all(began[text] <= 1 and dead[text] <= 1 for text in self.accepted), "a prompt came twice")
        # One that `cancel` ends before its first event is heard of by its `ErrorEvent`.
        lost = [text for text in self.accepted if not began[text] and not dead[text] and not stored[text]]
        strays = [text for text in stored if began[text] or dead[text] or text not in self.accepted]
        require(not strays, "a prompt would come again", strays)
        require(len(lost) <= self.unheard_cancels, "a prompt was lost", lost)
        latest = {}
        for receiver, text in self.began:
            sender, number, way = text.split("/")
            if way == "tell":
                require(int(number) > latest.get((sender, receiver), -1), "a prompt overtook another", text)
                latest[sender, receiver] = int(number)
        self.ledger.seen += Counter({"a told prompt": len(self.accepted), "a dead letter": len(self.dead)})
