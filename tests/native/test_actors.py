"""A bus, its actors and agents as peers, from asyncio."""

import asyncio
import threading
from contextlib import asynccontextmanager

import msgspec
import pytest

from actors import Agent, BlockingAgent, Prompt, ToolContext, tool
from actors.testing import ScriptedModel, call
from hookbus import (
    Actor,
    ActorDied,
    ActorFailedEvent,
    AfterInvocationEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    Bus,
    DeadLetterEvent,
    DeadlockError,
    ErrorEvent,
    Event,
    Pool,
    Slot,
    around,
    guard,
    hook,
    observer,
    open_bus,
    receive,
)

from .test_asyncio import calling, echo

pytestmark = pytest.mark.loops("asyncio", "uvloop")


class Desk(Actor):
    """Its methods work on asyncio alone."""

    def __init__(self):
        self.taken = asyncio.Queue()
        self.log = []

    async def on_spawn(self, bus):
        self.bus = bus
        self.log.append(asyncio.get_running_loop())

    async def on_stop(self):
        await asyncio.sleep(0)
        self.log.append("stopped")

    @receive
    async def take(self, number: int) -> int:
        await asyncio.sleep(0)
        await self.taken.put(number)
        return 10 // number


def heard(bus, kind):
    queue = asyncio.Queue()

    async def note(event):
        await queue.put(event)

    bus.subscribe(observer(note, on=kind))
    return queue


async def test_an_actors_methods_run_on_the_loop_in_order_and_the_bus_drains_it():
    async with open_bus() as bus:
        desk = await bus.spawn(Desk())
        assert await bus.ask(desk, 5) == 2
        for number in range(1, 30):
            await bus.tell(desk, number)
    assert [desk.taken.get_nowait() for _ in range(30)] == [5, *range(1, 30)]
    assert desk.log == [asyncio.get_running_loop(), "stopped"]


async def test_an_event_is_published_to_async_hooks_until_they_unsubscribe():
    class Priced(Event):
        price: Slot[int]

    async def discount(event: Priced):
        await asyncio.sleep(0)
        event.price -= 1

    async with open_bus() as bus:
        subscription = bus.subscribe(Priced, discount)
        assert (await bus.publish(Priced(price=5))).price == 4
        assert [each.calls for each in bus.statistics().subscribers] == [1]
        subscription.unsubscribe()
        assert (await bus.publish(Priced(price=5))).price == 5


async def test_actors_that_ask_each_other_from_the_loop_are_told_of_the_cycle():
    class Player(Desk):
        @receive
        async def play(self, others: list) -> None:
            await self.bus.ask(others[0], others[1:])

    async with open_bus() as bus:
        one, other = await bus.spawn(Player()), await bus.spawn(Player())
        with pytest.raises(DeadlockError):
            await bus.ask(one, [other, one])


async def test_a_parent_restarts_with_its_child_and_its_asyncio_resources():
    class Parent(Desk):
        on_failure = "restart"

        @asynccontextmanager
        async def lifespan(self):
            async with asyncio.TaskGroup():
                self.log.append("connected")
                yield

        async def on_spawn(self, bus):
            self.child = await bus.spawn(Desk(), parent=self)

    async with open_bus() as bus:
        failures, parent = heard(bus, ActorFailedEvent), await bus.spawn(Parent())
        await bus.tell(parent, 0)
        assert (await failures.get()).restarting
        assert await bus.ask(parent, 5) == await bus.ask(parent.child, 5) == 2
    assert parent.log.count("connected") == 2
    assert parent.child.log == [asyncio.get_running_loop(), "stopped"] * 2


async def test_what_a_dead_actor_leaves_in_its_mailbox_is_a_dead_letter():
    class Fragile(Actor):
        on_failure = "stop"

        @receive
        async def take(self, number: int) -> None:
            await go.wait()
            raise ValueError

    async with open_bus() as bus:
        go, letters, fragile = asyncio.Event(), heard(bus, DeadLetterEvent), await bus.spawn(Fragile())
        await bus.tell(fragile, 1)
        await bus.tell(fragile, 2)
        go.set()
        letter = await letters.get()
        assert (letter.message, letter.code) == (2, "dead")
        with pytest.raises(ActorDied):
            await bus.ask(fragile, 3)


async def test_a_timer_ticks_until_it_is_cancelled():
    async with open_bus() as bus:
        desk = await bus.spawn(Desk())
        timer = bus.schedule(desk, 1, every=0.001)
        assert [await desk.taken.get() for _ in range(3)] == [1, 1, 1]
        timer.cancel()
        await bus.ask(desk, 2)
        bus.schedule(desk, 3, after=0.02)
        while await desk.taken.get() != 2:
            pass
        assert await desk.taken.get() == 3


async def test_a_pools_members_work_side_by_side_on_the_loop():
    together = asyncio.Barrier(3)

    class Worker(Actor):
        @receive
        async def work(self, number: int) -> int:
            await together.wait()
            return id(self)

    async with open_bus() as bus:
        pool = await bus.spawn(Pool(Worker, 3))
        assert len(set(await asyncio.gather(*[bus.ask(pool, number) for number in range(3)]))) == 3


async def test_cancelling_the_owner_closes_the_bus_before_it_raises():
    async def own():
        async with open_bus() as bus:
            await bus.tell(await bus.spawn(desk), 1)
            await asyncio.Event().wait()

    desk = Desk()
    owner = asyncio.create_task(own())
    await desk.taken.get()
    owner.cancel()
    with pytest.raises(asyncio.CancelledError):
        await owner
    assert desk.log[-1] == "stopped"


async def test_a_guard_on_the_bus_covers_an_agent_that_is_asked_or_invoked():
    @guard
    async def never(event: BeforeToolCallEvent):
        await asyncio.sleep(0)
        event.cancel = "No."

    async with open_bus() as bus:
        bus.subscribe(never)
        agent = await bus.spawn(Agent(calling(), tools=[echo]))
        results = [await bus.ask(agent, Prompt("Go.")), await agent.invoke("Go.")]
        assert isinstance(bus, Bus) and agent.statistics().actors[0].queued == 0
    assert [result.tool_calls[0].status for result in results] == ["cancelled"] * 2


async def test_peers_tell_each_other_from_async_tools_until_the_hops_run_out():
    agents, senders = {}, []

    @tool
    async def reply(context: ToolContext) -> None:
        await context.bus.tell(agents["b" if context.agent == "a" else "a"], Prompt("Your turn."))

    @hook
    async def note(event: BeforeInvocationEvent):
        senders.append((event.sender, event.agent, event.depth))

    async with open_bus() as bus:
        bus.subscribe(note)
        letters = heard(bus, DeadLetterEvent)
        for name in "ab":
            agents[name] = await bus.spawn(Agent(calling("reply"), tools=[reply], name=name, max_hops=3))
        await bus.tell(agents["a"], Prompt("Begin."))
        assert (await letters.get()).code == "max_hops"
    assert senders == [(None, "a", 0), ("a", "b", 0), ("b", "a", 0), ("a", "b", 0)]


class Job(msgspec.Struct):
    text: str


@pytest.mark.parametrize(("detached", "depth"), [(False, 1), (True, 0)])
async def test_an_actor_on_the_loop_invokes_a_delegate_unless_the_message_is_detached(detached, depth):
    done = asyncio.Event()

    class Foreman(Actor):
        @receive
        async def start(self, job: Job) -> None:
            await clerk.invoke(job.text)
            done.set()

    @tool
    async def hand_on(context: ToolContext) -> None:
        await context.bus.tell(foreman, Job("Count."), detached=detached)
        await done.wait()

    async with open_bus() as bus:
        ends, foreman = heard(bus, AfterInvocationEvent), await bus.spawn(Foreman())
        clerk = await bus.spawn(Agent(ScriptedModel(["Three."]), name="clerk"))
        await bus.ask(await bus.spawn(Agent(calling("hand_on"), tools=[hand_on])), Prompt("Go."))
        end = await ends.get()
    assert (end.agent, end.depth) == ("clerk", depth)


def test_a_blocking_agents_sync_tool_tells_an_actor():
    told = threading.Event()

    class Bell(Actor):
        @receive
        def ring(self, times: int) -> None:
            told.set()

    @tool
    def ring(context: ToolContext) -> bool:
        asyncio.run(context.bus.tell(bell, 1))
        return told.wait(20)

    with BlockingAgent(ScriptedModel([call("ring"), "Done."]), tools=[ring], hooks=[bell := Bell()]) as agent:
        assert agent.invoke("Go.").tool_calls[0].result.text == "true"
        assert agent.statistics().actors[0].name == "agent"


async def test_an_action_of_ones_own_runs_on_the_loop_inside_what_surrounds_it():
    lock = asyncio.Lock()

    @around
    async def locked(event: BeforeToolCallEvent):
        async with lock:
            yield

    async def action():
        await asyncio.sleep(0)
        return lock.locked()

    async with open_bus() as bus:
        bus.subscribe(locked)
        event = await bus.publish(BeforeToolCallEvent(tool_name="mine", call_id="1", input={}))
        assert await bus.around(event, action)


async def test_a_timer_ticks_once_though_the_loop_wakes_it_early():
    clock, every = asyncio.get_running_loop().time, 0.0104  # uvloop rounds that to 10 ms.
    async with open_bus() as bus:
        desk, began = await bus.spawn(Desk()), clock()
        bus.schedule(desk, 1, every=every)
        for _ in range(20):
            await desk.taken.get()
        assert clock() - began > 18 * every


async def test_an_observers_timeout_is_reported_though_the_loop_ends_it_early():
    @observer(timeout=0.0024)
    async def hang(event: BeforeToolCallEvent):
        await asyncio.Event().wait()

    codes = []
    async with open_bus() as bus:
        bus.subscribe([hang, observer(lambda event: codes.append(event.code), on=ErrorEvent)])
        for _ in range(20):
            await bus.publish(BeforeToolCallEvent(tool_name="mine"))
    assert codes == ["hook_timeout"] * 20


async def test_what_a_sync_tool_publishes_reaches_async_observers_on_the_agents_loop():
    class Noted(Event):
        pass

    @observer
    async def note(event: Noted):
        await asyncio.sleep(0.01)
        loops.append(asyncio.get_running_loop())

    @tool
    def announce(context: ToolContext) -> None:
        asyncio.run(context.bus.publish(Noted()))

    loops = []
    async with Agent(calling("announce"), tools=[announce], hooks=[note]) as agent:
        await agent.invoke("Go.")
    assert loops == [asyncio.get_running_loop()]


async def test_a_timer_that_would_end_with_a_sync_tools_own_loop_is_refused():
    @tool
    def remind(context: ToolContext) -> None:
        async def schedule():
            context.bus.schedule(desk, 1, after=60)

        asyncio.run(schedule())

    async with Agent(calling("remind"), tools=[remind], hooks=[desk := Desk()]) as agent:
        assert "make it `async def`" in (await agent.invoke("Go.")).tool_calls[0].result.text
