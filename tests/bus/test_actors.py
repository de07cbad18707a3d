import contextvars
import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import anyio
import pytest

from hookbus import Actor, ActorDied, Bus, DeadlockError, Event, guard, hook, observer, open_bus, receive
from hookbus.lowlevel import current_task

from ..loops import LOOPS, living_tasks, run, settle
from .shop import Add, Order


class Counter(Actor):
    def __init__(self):
        self.total = 0
        self.seen = []

    @receive
    async def add(self, message: Add):
        before = self.total
        await anyio.sleep(message.delay)
        if message.amount < 0:
            raise ValueError("negative")
        self.total = before + message.amount
        return self.total

    @receive
    def echo(self, message: str):
        return message, current_task()

    @guard
    def check(self, event: Order):
        self.seen.append(self.total)


class Resource(Actor):
    def __init__(self, name, log, failures=0):
        self.name, self.log, self.failures = name, log, failures

    @asynccontextmanager
    async def lifespan(self):
        if self.failures:
            self.failures -= 1
            raise OSError("no connection")
        self.task, self.broken = current_task(), anyio.Event()
        self.log.append(f"+{self.name}")
        async with anyio.create_task_group() as nursery:
            nursery.start_soon(self.watch)
            yield
            nursery.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint()
        self.log.append(f"-{self.name}")

    async def watch(self):
        await self.broken.wait()
        raise OSError("connection lost")

    @receive
    async def in_own_task(self, message: str):
        return current_task() is self.task

    @guard
    def allow(self, event: Order): ...


async def test_an_actor_takes_one_message_at_a_time(bus, autojump_clock):
    counter = await bus.spawn(Counter())
    async with anyio.create_task_group() as nursery:
        for _ in range(10):
            nursery.start_soon(bus.ask, counter, Add(delay=1))
    assert (counter.total, anyio.current_time()) == (10, 10)


async def test_an_idle_actor_has_no_task_and_runs_sync_handlers_in_place(bus):
    before = living_tasks()
    counter = await bus.spawn(Counter())
    await bus.ask(counter, Add())
    await settle()
    assert living_tasks() == before
    with anyio.CancelScope() as scope:
        scope.cancel()  # So that a wait would raise.
        assert await bus.ask(counter, "hi") == ("hi", current_task())
        await bus.publish(Order())


async def test_a_busy_actors_sync_guard_waits_its_turn(bus, autojump_clock):
    counter = await bus.spawn(Counter())
    await bus.tell(counter, Add(5, delay=1))
    assert counter.total == 0
    await bus.publish(Order())
    assert counter.seen == [5]


async def test_cancellation_abandons_the_reply_and_never_cuts_a_handler(bus, autojump_clock):
    counter = await bus.spawn(Counter())
    with anyio.move_on_after(1):
        await bus.ask(counter, Add(delay=5))
    assert anyio.current_time() == 1
    assert await bus.ask(counter, Add()) == 2


async def test_cancellation_reaches_a_concurrent_handler_which_holds_no_mailbox(bus, autojump_clock):
    class Slow(Counter):
        @receive(concurrent=True)
        async def work(self, message: float):
            await anyio.sleep(message)
            self.total = 99

    slow = await bus.spawn(Slow())
    async with anyio.create_task_group() as nursery:
        nursery.start_soon(bus.ask, slow, 5.0)
        await anyio.sleep(1)
        assert await bus.ask(slow, Add()) == 1
        nursery.cancel_scope.cancel()
    await anyio.sleep(10)
    assert slow.total == 1


async def test_a_hook_that_outlives_its_timeout_finishes_but_cannot_write(bus, autojump_clock):
    class Late(Actor):
        finished = False

        @hook(timeout=1)
        async def discount(self, event: Order):
            await anyio.sleep(2)
            event.price = 1
            self.finished = True

    late = await bus.spawn(Late())
    event = await bus.publish(Order())
    await anyio.sleep(5)
    assert (late.finished, event.price, event.cancel.code) == (True, 10, "hook_timeout")


async def test_an_actors_async_handlers_write_and_ask_like_any_other(bus):
    class Desk(Actor):
        @hook
        async def discount(self, event: Order):
            event.price = 1

        @guard
        async def ask(self, event: Order):
            event.interrupt("sure?")

    await bus.spawn(Desk())
    event = await bus.publish(Order())
    assert event.price == 1
    assert [(d.subscriber, d.slot) for d in event.decisions] == [("Desk.discount", "price"), ("Desk.ask", "interrupt")]


async def test_an_error_fails_its_message_only(bus, errors):
    counter = await bus.spawn(Counter())
    with pytest.raises(ValueError, match="negative"):
        await bus.ask(counter, Add(-1))
    await bus.tell(counter, Add(-1))
    assert await bus.ask(counter, Add()) == 1
    assert [(error.source, error.code) for error in errors] == [("Counter", "actor_error")]
    (statistics,) = bus.statistics().actors
    assert (statistics.messages, statistics.failures, statistics.alive) == (3, 2, True)


async def test_a_full_mailbox_makes_its_senders_wait(bus, autojump_clock):
    class Small(Counter):
        capacity = 1

    small = await bus.spawn(Small())
    for _ in range(5):
        await bus.tell(small, Add(delay=1))
    assert anyio.current_time() == 3


async def test_an_actors_observers_share_one_mailbox_so_order_holds(autojump_clock):
    class Log(Actor):
        def __init__(self):
            self.lines = []

        @observer
        async def slow(self, event: Order):
            await anyio.sleep(1)
            self.lines.append(("slow", event.price))

        @observer
        def quick(self, event: Order):
            self.lines.append(("quick", event.price))

    async with open_bus() as bus:
        log = await bus.spawn(Log())
        await bus.publish(Order(price=1))
        await bus.publish(Order(price=2))
    assert log.lines == [("slow", 1), ("quick", 1), ("slow", 2), ("quick", 2)]


async def test_a_handler_runs_under_its_senders_context_variables(bus):
    user = contextvars.ContextVar("user")

    class Who(Resource):
        @receive
        async def who(self, message: int):
            self.log.append(user.get())

    who = await bus.spawn(Who("who", []))
    for name in "abc":
        user.set(name)
        await bus.tell(who, 1)
    await bus.stop(who)
    assert who.log == ["+who", "a", "b", "c", "-who"]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_lifespans_run_in_the_actors_task_and_stop_in_reverse(autojump_clock, cancelled):
    log, before = [], living_tasks()
    with anyio.CancelScope() as scope:
        async with open_bus() as bus:
            first = await bus.spawn(Resource("a", log))
            await bus.spawn(Resource("b", log))
            assert await bus.ask(first, "own task?")
            if cancelled:
                scope.cancel()
                await anyio.sleep_forever()
    assert (log, living_tasks()) == (["+a", "+b", "-b", "-a"], before)
    with pytest.raises(ActorDied, match="has stopped"):
        await bus.ask(first, "anyone?")


async def test_an_actor_that_two_buses_share_lives_until_both_have_closed(autojump_clock):
    shared = Resource("shared", log := [])

    async def use(start, length):
        await anyio.sleep(start)
        async with open_bus() as bus:
            await bus.spawn(shared)
            await anyio.sleep(length)
            assert await bus.ask(shared, "own task?")

    async with anyio.create_task_group() as nursery:
        nursery.start_soon(use, 0, 2)
        nursery.start_soon(use, 1, 2)
    assert log == ["+shared", "-shared"]


async def test_a_failed_lifespan_restarts_and_messages_wait_for_it(bus, errors, autojump_clock):
    resource = await bus.spawn(Resource("db", [], failures=2))
    await anyio.sleep(100)
    resource.broken.set()
    await settle()
    assert (await bus.publish(Order())).cancel is None
    assert resource.log == ["+db", "+db"]
    assert [(error.code, str(error.error)) for error in errors] == [("actor_restarted", "connection lost")]


async def test_a_lifespan_that_never_starts_fails_spawn_with_its_own_error(bus, autojump_clock):
    with pytest.raises(OSError, match="no connection"):
        await bus.spawn(Resource("db", [], failures=99))
    assert bus.subscribers() == []


async def test_past_its_budget_an_actor_is_dead_its_guard_denies_and_its_bus_raises(autojump_clock):
    with pytest.raises(ActorDied, match="failed for good") as raised:
        async with open_bus() as bus:
            resource = await bus.spawn(Resource("db", []))
            resource.failures = 99
            resource.broken.set()
            await anyio.sleep(10)
            event = await bus.publish(Order())
    assert event.cancel.code == "hook_error"
    assert isinstance(raised.value.__cause__, OSError)


async def test_a_cycle_of_waits_is_an_error_that_names_it(bus, autojump_clock):
    class Relay(Actor):
        def __init__(self, name):
            self.name = name

        @receive
        async def forward(self, message: int):
            await anyio.sleep(1)
            return await bus.ask(self.next, message - 1) if message else "end"

    a, b, c = [await bus.spawn(Relay(name)) for name in "abc"]
    a.next, b.next, c.next = b, c, a
    assert await bus.ask(a, 2) == "end"
    with pytest.raises(DeadlockError, match="c -> a -> b -> c"):
        await bus.ask(a, 3)

    # Here two askers each close half of the cycle.
    b.next, outcomes = a, []

    async def start(actor):
        try:
            outcomes.append(await bus.ask(actor, 1))
        except DeadlockError:
            outcomes.append("cycle")

    async with anyio.create_task_group() as nursery:
        nursery.start_soon(start, a)
        nursery.start_soon(start, b)
    assert sorted(outcomes) == ["cycle", "end"]


async def test_an_override_without_the_decorator_is_still_a_guard(bus):
    class Strict(Counter):
        def check(self, event: Order):
            event.cancel = True

    strict = await bus.spawn(Strict())
    assert (await bus.publish(Order())).cancel
    await bus.stop(strict)
    assert not (await bus.publish(Order())).cancel


async def test_mistakes_with_actors_show_the_fix(bus):
    with pytest.raises(TypeError, match=r"Create one: Counter\(\)"):
        await bus.spawn(Counter)
    with pytest.raises(ActorDied, match="bus.spawn"):
        await bus.ask(Counter(), Add())
    with pytest.raises(TypeError, match="bus.spawn"):
        bus.subscribe(Resource("db", []))
    with pytest.raises(TypeError, match="does not receive float .*Add, str"):
        await bus.tell(await bus.spawn(Counter()), 1.5)


async def test_a_lone_exception_leaves_the_bus_bare():
    with pytest.raises(KeyError):
        async with open_bus() as bus:
            await bus.spawn(Resource("db", []))
            raise KeyError


async def test_an_actors_own_scope_is_heard_by_each_bus_for_as_long_as_it_owns_the_actor():
    class Ping(Event):
        pass

    class Room(Actor):
        async def on_spawn(self, bus):
            self.bus = Bus("room")
            await self.bus.open(self)

        async def on_stop(self):
            await self.bus.aclose()

    heard, room = [], Room()
    async with open_bus() as first, open_bus() as second:
        first.subscribe(Ping, lambda event: heard.append("first"))
        second.subscribe(Ping, lambda event: heard.append("second"))
        for step in (first.spawn, second.spawn, first.stop):
            await step(room)
            await room.bus.publish(Ping())
    assert heard == ["first", "first", "second", "second"]


class Slow(Actor):
    starts = stops = 0

    @asynccontextmanager
    async def lifespan(self):
        await anyio.sleep(1)
        self.starts += 1
        yield
        await anyio.sleep(1)
        self.stops += 1

    @receive
    def count(self, message: str):
        return self.starts - self.stops


@pytest.mark.parametrize(("delay", "lives"), [(0.5, 1), (2.5, 2)], ids=["starting", "stopping"])
async def test_a_spawn_waits_for_the_start_or_stop_that_another_bus_has_begun(delay, lives, autojump_clock):
    async def use(delay):
        await anyio.sleep(delay)
        async with open_bus() as bus:
            assert await bus.ask(await bus.spawn(actor), "alive?") == 1
            await anyio.sleep(1)

    actor = Slow()
    async with anyio.create_task_group() as nursery:
        nursery.start_soon(use, 0)
        nursery.start_soon(use, delay)
    assert actor.starts == actor.stops == lives


def test_an_actor_that_needs_no_task_serves_the_event_loops_of_many_threads():
    class Echo(Actor):
        @receive(concurrent=True)
        def echo(self, message: int):
            return message

    async def use():
        for number in range(1500):
            async with open_bus() as bus:
                assert await bus.ask(await bus.spawn(actor), number) == number

    actor, usual = Echo(), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor() as pool:
            for running in [pool.submit(run, loop, use) for loop in (*LOOPS, "asyncio")]:
                running.result()
    finally:
        sys.setswitchinterval(usual)


async def test_senders_that_wait_for_room_get_it_in_order_or_hear_that_the_actor_has_stopped(autojump_clock):
    class Narrow(Actor):
        capacity = 1

        @receive
        async def take(self, number: int):
            await anyio.sleep(1)
            taken.append(number)

    async def send(number):
        try:
            await bus.tell(actor, number)
        except ActorDied:
            refused.append(number)

    taken, refused = [], []
    async with anyio.create_task_group() as nursery, open_bus() as bus:
        actor = await bus.spawn(Narrow())
        for number in range(40):
            nursery.start_soon(send, number)
            await settle()
        await anyio.sleep(10.5)
    assert len(taken) > 10 and refused
    assert taken + sorted(refused) == list(range(40))


def traced(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


async def test_a_sync_decorator_does_not_hide_that_a_method_is_async(bus, autojump_clock):
    class Tally(Actor):
        total = 0

        @hook(timeout=10)
        @traced
        async def count(self, event: Order):
            before = self.total
            await anyio.sleep(1)
            self.total = before + 1

        @receive
        @traced
        async def report(self, message: str):
            return self.total

    tally = await bus.spawn(Tally())
    async with anyio.create_task_group() as nursery:
        for _ in range(3):
            nursery.start_soon(bus.publish, Order())
    assert await bus.ask(tally, "total?") == 3


async def test_methods_under_one_decorator_are_not_taken_for_one_subscriber(bus):
    class Rules(Actor):
        @guard
        @traced
        def allow(self, event: Order):
            pass

        @guard
        @traced
        def refuse(self, event: Order):
            event.cancel = True

    rules, scope = Rules(), Bus("scope")
    bus.subscribe(rules.allow)
    scope.subscribe([rules.refuse, guard(rules.allow)])
    await scope.open(bus)
    assert [subscriber.name for subscriber in scope.subscribers(Order)] == ["Rules.allow", "Rules.refuse"]
    await scope.aclose()


@pytest.mark.parametrize("stops", [1, 2])
async def test_the_last_of_overlapping_spawns_and_stops_holds(stops, bus, autojump_clock):
    counter = await bus.spawn(Counter())
    await bus.tell(counter, Add(delay=2))
    async with anyio.create_task_group() as nursery:
        nursery.start_soon(bus.stop, counter)
        await anyio.sleep(1)
        await bus.spawn(counter)
        if stops == 2:
            await bus.stop(counter)
    assert [actor.alive for actor in bus.statistics().actors] == [True] * (2 - stops)
    assert len(bus.subscribers()) == 2 - stops


async def test_an_actor_whose_bus_closes_while_it_starts_is_stopped(autojump_clock):
    async def spawn():
        with pytest.raises(RuntimeError, match="not open"):
            await bus.spawn(actor)

    actor = Slow()
    async with anyio.create_task_group() as nursery, open_bus() as bus:
        nursery.start_soon(spawn)
        await anyio.sleep(0.5)
    assert actor.starts == actor.stops == 1


@pytest.mark.parametrize("name", LOOPS)
def test_an_actor_whose_lifespan_ended_with_its_loop_refuses_messages_until_it_is_spawned_again(name):
    async def abandon():
        await forgotten.open()
        await forgotten.spawn(actor)

    async def use():
        with anyio.fail_after(20), pytest.raises(ActorDied, match="event loop has ended"):
            await forgotten.ask(actor, "own task?")
        async with open_bus() as bus:
            assert await bus.ask(await bus.spawn(actor), "own task?")

    forgotten, actor = Bus(), Resource("db", [])
    run(name, abandon)
    run(name, use)


@pytest.mark.parametrize("make", [Counter, Slow])
async def test_an_actor_that_needs_a_task_refuses_a_second_loop(make, bus, autojump_clock):
    async def use():
        async with open_bus() as other:
            await other.spawn(actor)

    actor = await bus.spawn(make())
    with ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="another event loop"):
        pool.submit(run, "asyncio", use).result()
