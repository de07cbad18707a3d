"""Random tells, asks, failures, restarts and stops over random trees. `ACTOR_RUNS=20000 pytest ...` runs more."""

import itertools
import logging
import os
import random
from collections import Counter
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import anyio
import trio.testing

from hookbus import Actor, ActorDied, DeadLetterEvent, DeadlockError, observer, open_bus, receive

from ..loops import LOOPS, living_tasks, run


class Note(NamedTuple):
    sender: str
    number: int
    seconds: float
    deed: str


class Planned(Exception):
    pass


class World:
    """Keeps its own books: what `tell` accepted, which handlers began and ended, and what was a dead letter."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.actors, self.accepted, self.began, self.ended, self.dead, self.faults = [], [], [], [], [], []
        self.budget = 80
        self.deadline = self.random.choice([2, 10, None, None])

    async def act(self, sender):
        if not self.budget:
            return
        self.budget -= 1
        pick = self.random.choice
        actor, deed = pick(self.actors), pick(["rest"] * 4 + ["send"] * 4 + ["fail", "fail", "break"])
        note = Note(sender, next(self.numbers), pick([0] * 12 + [0.01, 1, 1, 3, 3, 500]), deed)
        with suppress(ActorDied, DeadlockError, Planned):
            match pick(["tell"] * 20 + ["ask"] * 6 + ["stop", "spawn", "schedule"]):
                case "tell":
                    await self.bus.tell(actor, note)
                    self.accepted.append(note)
                case "ask":
                    await self.bus.ask(actor, note)
                # A handler that is cut off in the middle of a stop has a grace of its own, which may outlast the bus's.
                case "stop" if sender.startswith("client") or not self.deadline:
                    await self.bus.stop(actor)
                case "spawn" if sender.startswith("client"):
                    await self.bus.spawn(actor)
                case "schedule":
                    self.bus.schedule(actor, "tick", after=pick([0, 1]), every=pick([None, 40]))


class Plain(Actor):
    connected = True
    busy = False

    def __init__(self, world, name):
        self.world, self.name, pick = world, name, world.random.choice
        self.capacity, self.max_restarts = pick([1, 2, 1024]), pick([0, 2, 5])
        self.on_failure = pick(["resume", "restart", "restart", "stop"])
        self.broken = anyio.Event()

    @receive
    def tick(self, message: str): ...

    @receive
    async def take(self, note: Note):
        if self.busy or not self.connected:
            self.world.faults.append(f"{self.name} took {note} while busy or down")
        self.busy = True
        self.world.began.append((self.name, note))
        try:
            if note.seconds:
                await anyio.sleep(note.seconds)
            if note.deed == "send":
                await self.world.act(self.name)
                await self.world.act(self.name)
        finally:
            self.busy = False
        self.world.ended.append(note)
        if note.deed == "break":
            self.broken.set()
        if note.deed == "fail":
            raise Planned


class Connected(Plain):
    connected = False

    @asynccontextmanager
    async def lifespan(self):
        async def watch():
            await self.broken.wait()
            raise Planned

        self.broken, self.connected = anyio.Event(), True
        try:
            async with anyio.create_task_group() as nursery:
                nursery.start_soon(watch)
                yield
                nursery.cancel_scope.cancel()
        finally:
            self.connected = False


async def client(world, name):
    for _ in range(12):
        await world.act(name)
        await anyio.sleep(world.random.choice([0, 0, 0, 0.02, 2]))


async def play(seed):
    world, before = World(seed), living_tasks()
    pick = world.random.choice
    try:
        with anyio.move_on_after(world.deadline or 100_000):
            async with open_bus() as world.bus:
                world.bus.subscribe(DeadLetterEvent, observer(lambda event: world.dead.append(event.message)))
                for number in range(pick([1, 3, 5])):
                    actor = pick([Plain, Connected])(world, f"actor {number}")
                    world.actors.append(await world.bus.spawn(actor, parent=pick([None, *world.actors])))
                async with anyio.create_task_group() as nursery:
                    for number in range(3):
                        nursery.start_soon(client, world, f"client {number}")
    except* ActorDied:
        pass
    assert anyio.current_time() < 50_000, "It hung."
    assert living_tasks() == before, "A task was left."
    assert world.faults == []
    fates = Counter(world.ended + world.dead)
    assert [note for note in world.accepted if fates[note] != 1] == []
    assert len(set(world.began)) == len(world.began)
    latest = {}
    for receiver, note in world.began:
        assert note.number > latest.get((note.sender, receiver), -1)
        latest[note.sender, receiver] = note.number
    return Counter(ended=len(world.ended), dead=len(world.dead))


def test_each_message_is_handled_once_or_a_dead_letter_once_in_its_senders_order_and_no_task_is_left(caplog):
    caplog.set_level(logging.CRITICAL, "hookbus")
    totals = Counter()
    for seed in range(int(os.environ.get("ACTOR_RUNS", 150))):
        try:
            totals += run(LOOPS[seed % 2], play, seed, clock=trio.testing.MockClock(autojump_threshold=0))
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
    assert totals["ended"] > totals["dead"] > 20
