"""Random prompts, pauses, cancels, restarts and stops among agents. `ACTOR_RUNS=20000 pytest ...` runs more."""

import itertools
import logging
import os
import random
from collections import Counter
from contextlib import contextmanager

import trio
import trio.testing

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


class World:
    """Keeps its own books. A prompt's text is its sender's name, a number that grows, and how it was sent."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.agents, self.accepted, self.began, self.dead, self.faults = [], [], [], [], []
        self.open, self.unheard_cancels, self.budget = {}, 0, 50

    def agent(self, name):
        pick = self.random.choice

        @tool
        async def act(context: ToolContext) -> None:
            """Send prompts."""
            await self.send(name)
            await self.send(name)

        @tool
        async def confirm(context: ToolContext) -> None:
            """Pause."""
            context.interrupt("sure")

        def reply(request):
            if request.messages[-1].results:
                return "Done."
            return pick([call("act"), call("act"), call("confirm"), "Done.", turn("Done.", delay=pick([1, 3, 500]))])

        store = pick([None, MemoryStore()])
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
            elif event.code == "actor_error" and event.source != "Parent":
                self.faults.append(repr(event.error))
        elif event.depth:
            pass
        elif isinstance(event, BeforeInvocationEvent):
            if event.agent in self.open:
                self.faults.append(f"{event.prompt} began during {self.open[event.agent]}")
            self.open[event.agent] = event.prompt
            self.began.append((event.agent, event.prompt))
        elif isinstance(event, AfterInvocationEvent):
            self.open.pop(event.agent, None)


async def client(world, name):
    for _ in range(8):
        with trio.move_on_after(world.random.choice([2, 1000])):
            await world.random.choice([lambda: world.send(name), lambda: world.send(name), world.meddle])()
        await trio.sleep(world.random.choice([0, 0, 0, 0.02, 2]))


async def play(seed):
    world, before = World(seed), living_tasks()
    async with open_bus() as world.bus:
        world.bus.subscribe(observer(world.note))
        world.parent = await world.bus.spawn(Parent())
        for number in range(world.random.choice([1, 2, 3])):
            parent = world.random.choice([None, world.parent])
            world.agents.append(await world.bus.spawn(world.agent(f"agent {number}"), parent=parent))
        async with trio.open_nursery() as nursery:
            for number in range(3):
                nursery.start_soon(client, world, f"client {number}")
    assert trio.current_time() < 50_000, "It hung."
    assert living_tasks() == before, "A task was left."
    assert world.faults == []
    began, dead = Counter(text for _, text in world.began), Counter(world.dead)
    assert [text for text in world.accepted if began[text] > 1 or dead[text] > 1] == []
    # One that `cancel` ends before its first event is heard of by its `ErrorEvent`.
    assert len([text for text in world.accepted if not began[text] and not dead[text]]) <= world.unheard_cancels
    latest = {}
    for receiver, text in world.began:
        sender, number, way = text.split("/")
        if way == "tell":
            assert int(number) > latest.get((sender, receiver), -1)
            latest[sender, receiver] = int(number)
    return Counter(began=len(world.began), dead=len(world.dead))


def test_each_told_prompt_begins_once_or_is_a_dead_letter_in_its_senders_order_and_no_task_is_left(caplog):
    caplog.set_level(logging.CRITICAL, "hookbus")
    totals = Counter()
    for seed in range(int(os.environ.get("ACTOR_RUNS", 60))):
        try:
            totals += trio.run(play, seed, clock=trio.testing.MockClock(autojump_threshold=0))
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    assert totals["began"] > totals["dead"] > 20
