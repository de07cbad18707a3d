"""Failures, restarts, children, dead letters, and how long closing takes."""

import logging
from contextlib import asynccontextmanager, suppress

import anyio
import pytest

from hookbus import (
    Actor,
    ActorDied,
    ActorFailedEvent,
    Bus,
    DeadLetterEvent,
    DeadlockError,
    Event,
    guard,
    observer,
    open_bus,
    receive,
    to_record,
)

from ..loops import living_tasks, settle
from .shop import Order


class Worker(Actor):
    """Sleeps for a number, and fails at a text."""

    def __init__(self, name="worker", log=None, **attributes):
        self.name, self.log, self.done = name, [] if log is None else log, []
        vars(self).update(attributes)

    @receive
    async def work(self, seconds: int):
        await anyio.sleep(seconds)
        self.done.append(seconds)

    @receive
    def fail(self, text: str):
        raise ValueError(text)


class Resident(Worker):
    @asynccontextmanager
    async def lifespan(self):
        self.log.append(f"+{self.name}")
        yield
        self.log.append(f"-{self.name}")


def watch(bus):
    heard = []
    bus.subscribe(ActorFailedEvent, observer(lambda event: heard.append((event.actor, event.restarting))))
    bus.subscribe(DeadLetterEvent, observer(lambda event: heard.append((event.actor, event.message, event.code))))
    return heard


@pytest.mark.parametrize("kind", [Worker, Resident])
async def test_a_restart_keeps_the_messages_behind_the_one_that_failed(kind, bus, autojump_clock):
    heard, worker = watch(bus), await bus.spawn(kind(on_failure="restart"))
    for message in (1, "bad", 2):
        await bus.tell(worker, message)
    await bus.ask(worker, 3)
    assert (worker.done, heard) == ([1, 2, 3], [("worker", True)])
    assert worker.log == ["+worker", "-worker", "+worker"] * (kind is Resident)
    (statistics,) = bus.statistics().actors
    assert (statistics.failures, statistics.restarts) == (1, 1)


@pytest.mark.parametrize("kind", [Worker, Resident])
async def test_an_actor_that_stops_at_a_failure_leaves_dead_letters_and_is_not_spawned_again(kind, bus, autojump_clock):
    heard, worker = watch(bus), await bus.spawn(kind(on_failure="stop"))
    for message in (1, "bad", 2, 3):
        await bus.tell(worker, message)
    with pytest.raises(ActorDied, match="is dead"):
        await bus.ask(worker, 4)
    await anyio.sleep(1)
    assert (worker.done, heard) == ([1], [("worker", False), ("worker", 2, "dead"), ("worker", 3, "dead")])
    with pytest.raises(ActorDied, match="is dead"):
        await bus.spawn(worker)
    await bus.stop(worker)
    await bus.ask(await bus.spawn(worker), 5)
    assert worker.done == [1, 5]


async def test_failures_past_the_budget_kill_an_actor_and_its_bus_says_so(autojump_clock):
    with pytest.raises(ActorDied, match="failed for good"):
        async with open_bus() as bus:
            heard, worker = watch(bus), await bus.spawn(Worker(on_failure="restart", max_restarts=1))
            for message in ("bad", "worse", 1):
                await bus.tell(worker, message)
    assert heard == [("worker", True), ("worker", False), ("worker", 1, "dead")]


@pytest.mark.parametrize("mark", [guard, observer])
async def test_a_subscribers_exception_is_its_actors_failure_too(mark, bus, autojump_clock):
    class Brittle(Worker):
        @mark
        def check(self, event: Order):
            raise KeyError

    heard = watch(bus)
    await bus.spawn(Brittle(on_failure="stop"))
    await bus.publish(Order())
    await anyio.sleep(1)
    assert heard == [("worker", False)]


async def test_on_failure_is_checked_unless_it_is_a_method_of_the_actors_own(bus):
    class Alarm(Worker):
        def on_failure(self, error): ...

    with pytest.raises(ValueError, match="'resume', 'restart' or 'stop'"):
        await bus.spawn(Worker(on_failure="retry"))
    alarm = await bus.spawn(Alarm())
    await bus.tell(alarm, "bad")
    await bus.ask(alarm, 0)
    assert alarm.done == [0]


@pytest.mark.parametrize("kind", [Worker, Resident])
async def test_what_a_stuck_actor_had_in_hand_or_queued_is_heard_of_once_on_each_bus(kind, autojump_clock, caplog):
    async with open_bus() as home, open_bus() as other:
        here, there, worker = watch(home), watch(other), await home.spawn(kind())
        await other.tell(worker, 1000)
        await other.tell(worker, 1)
        await home.stop(worker)
    assert here == there == [("worker", 1000, "stopped"), ("worker", 1, "stopped")]
    assert "worker did not handle 2 told message(s)" in caplog.text


async def test_no_repr_record_or_log_shows_a_failures_text_or_a_lost_message(bus, caplog, autojump_clock):
    events, worker = [], await bus.spawn(Worker(on_failure="stop"))
    bus.subscribe(ActorFailedEvent | DeadLetterEvent, observer(events.append))
    with caplog.at_level(logging.INFO):
        await bus.tell(worker, "hunter2")
        await bus.tell(worker, "hunter2")
        await anyio.sleep(1)
    records = [to_record(event, payloads=True) for event in events]
    assert [(record["actor"], record.get("code")) for record in records] == [("worker", None), ("worker", "dead")]
    assert "hunter2" not in f"{events} {records} {caplog.text}"


async def test_a_watcher_can_put_a_new_actor_in_a_dead_ones_place(bus, autojump_clock):
    async def replace(event: ActorFailedEvent):
        await bus.stop(workers[0])
        workers.append(await bus.spawn(Worker()))

    workers = [await bus.spawn(Worker(on_failure="stop"))]
    bus.subscribe(observer(replace))
    await bus.tell(workers[0], "bad")
    await anyio.sleep(1)
    assert [actor.alive for actor in bus.statistics().actors] == [True]


async def family(bus, log, **attributes):
    parent = await bus.spawn(Resident("parent", log, **attributes))
    first = await bus.spawn(Resident("first", log, on_failure="stop"), parent=parent)
    second = await bus.spawn(Resident("second", log), parent=parent)
    await bus.spawn(Resident("third", log), parent=first)
    log.clear()
    return parent, first, second


DOWN = ["-second", "-third", "-first", "-parent"]
UP = ["+parent", "+first", "+third", "+second"]


@pytest.mark.parametrize("how", ["stop", "close"])
async def test_children_stop_before_their_parent_in_reverse_and_after_their_messages(how, autojump_clock):
    async with open_bus() as bus:
        parent, first, _ = await family(bus, log := [])
        await bus.tell(first, 5)
        if how == "stop":
            await bus.stop(parent)
            assert bus.statistics().actors == ()
    assert [step for step in log if step != "-third"] == ["-second", "-first", "-parent"]
    assert log.index("-third") < log.index("-first")
    assert first.done == [5]


async def test_children_stop_and_start_again_with_their_parent_and_their_messages_wait(bus, autojump_clock):
    heard = watch(bus)
    parent, _, second = await family(bus, log := [], on_failure="restart")
    with pytest.raises(ValueError, match="bad"):
        await bus.ask(parent, "bad")
    await bus.ask(second, 1)
    assert (log, second.done, heard) == (DOWN + UP, [1], [("parent", True)])


async def test_a_childs_death_is_its_parents_failure_and_the_restart_brings_it_back(bus, autojump_clock):
    heard = watch(bus)
    _, first, _ = await family(bus, log := [])
    await bus.tell(first, "bad")
    await anyio.sleep(1)
    await bus.ask(first, 1)
    assert heard == [("first", False), ("parent", True)]
    assert log == ["-third", "-first", "-second", "-parent", "+parent", "+first", "+second"]


async def test_a_parent_that_dies_takes_its_children_along(autojump_clock):
    with pytest.raises(ActorDied, match="'parent' failed for good") as raised:
        async with open_bus() as bus:
            _, first, second = await family(bus, [], max_restarts=0)
            await bus.tell(first, "bad")
            await anyio.sleep(1)
            with pytest.raises(ActorDied, match="stopped"):
                await bus.ask(second, 1)
    assert isinstance(raised.value.__cause__.__cause__, ValueError)


async def test_what_on_spawn_makes_is_not_doubled_by_a_restart_from_above(bus, autojump_clock):
    class Middle(Worker):
        async def on_spawn(self, bus):
            await bus.spawn(Resident("leaf", self.log), parent=self)
            bus.schedule(self, 0, after=10, every=10)

    top = await bus.spawn(Worker("top", on_failure="restart"))
    middle = await bus.spawn(Middle(), parent=top)
    await bus.tell(top, "bad")
    await anyio.sleep(15)
    assert (middle.log, middle.done) == (["+leaf", "-leaf", "+leaf"], [0])
    assert [actor.name for actor in bus.statistics().actors if actor.alive].count("leaf") == 1


async def test_a_wrong_parent_is_refused(bus):
    parent, first, second = await family(bus, [])
    with pytest.raises(ActorDied, match="must be running"):
        await bus.spawn(Worker(), parent=Worker())
    with pytest.raises(ValueError, match="another parent"):
        await bus.spawn(first, parent=second)
    with pytest.raises(ValueError, match="own descendant"):
        await bus.spawn(parent, parent=first)


@pytest.mark.parametrize("kind", [Worker, Resident])
async def test_an_actor_that_stops_itself_does_not_outlive_its_bus(kind, autojump_clock):
    class Quitter(kind):
        @receive
        async def quit(self, message: bytes):
            await bus.stop(self)

    before = living_tasks()
    async with open_bus() as bus:
        heard, quitter = watch(bus), await bus.spawn(Quitter())
        for message in (b"quit", 5, 1000):
            await bus.tell(quitter, message)
        await anyio.sleep(1)
    assert (quitter.done, heard, living_tasks()) == ([5], [("worker", 1000, "stopped")], before)


class Clinging(Worker):
    @asynccontextmanager
    async def lifespan(self):
        yield
        await anyio.sleep_forever()


class Host(Actor):
    """Has a bus of its own, as an agent does."""

    async def on_spawn(self, bus):
        self.bus = Bus()
        await self.bus.open(self)
        await self.bus.tell(await self.bus.spawn(Worker()), 10_000)

    async def on_stop(self):
        await self.bus.aclose()


@pytest.mark.parametrize(("cancelled", "longest"), [(False, 121), (True, 11)])
async def test_closing_is_bounded_as_a_whole_however_many_actors_hang(cancelled, longest, autojump_clock):
    before = living_tasks()
    with anyio.CancelScope() as scope:
        async with open_bus() as bus:
            heard, healthy = watch(bus), await bus.spawn(Resident())
            for _ in range(10):
                await bus.tell(await bus.spawn(Worker()), 10_000)
                await bus.spawn(Clinging())
                await bus.spawn(Host())
            if cancelled:
                scope.cancel()
    assert anyio.current_time() <= longest
    assert (len(heard), healthy.log, living_tasks()) == (20, ["+worker", "-worker"], before)


async def test_closing_waits_for_as_long_as_work_gets_done(autojump_clock):
    async with open_bus() as bus:
        await bus.tell(await bus.spawn(Worker()), 10_000)
        steady = await bus.spawn(Worker())
        for _ in range(10):
            await bus.tell(steady, 50)
    assert steady.done == [50] * 10


async def test_an_observer_that_keeps_running_out_of_time_makes_no_progress(errors, autojump_clock):
    @observer(timeout=25)
    async def export(event: Order):
        await anyio.sleep_forever()

    async with open_bus() as bus:
        codes = []
        bus.subscribe([export, observer(lambda event: codes.append(getattr(event, "code", None)), on=Event)])
        for _ in range(50):
            await bus.publish(Order())
    assert (anyio.current_time(), codes.count("hook_timeout"), bus.statistics().subscribers[0].dropped) == (60, 2, 48)


async def test_actors_that_tell_each_other_with_full_mailboxes_get_an_error(bus, errors, autojump_clock):
    class Flooder(Worker):
        capacity = 1

        @receive
        async def flood(self, peer: Actor):
            await anyio.sleep(1)
            for _ in range(3):
                await bus.tell(peer, 0)

    one, other = await bus.spawn(Flooder("one")), await bus.spawn(Flooder("other"))
    await bus.tell(one, other)
    await bus.tell(other, one)
    await anyio.sleep(5)
    assert [type(error.error) for error in errors] == [DeadlockError]
    assert sorted([len(one.done), len(other.done)]) == [1, 3]


async def test_an_actor_that_has_had_its_reply_is_not_taken_to_be_waiting(bus, errors, autojump_clock):
    class Asker(Worker):
        @receive
        async def consult(self, peer: Actor):
            await bus.ask(peer, 1)

    one, other = await bus.spawn(Asker("one")), await bus.spawn(Asker("other"))
    await bus.tell(one, other)
    await settle()
    await bus.ask(other, one)
    assert (one.done, other.done, errors) == ([1], [1], [])


async def test_a_concurrent_method_does_not_run_while_its_actors_parent_is_down(autojump_clock):
    class Quick(Actor):
        @receive(concurrent=True)
        def look(self, message: int):
            return list(parent.log)

    with suppress(ActorDied):
        async with open_bus() as bus:
            parent = await bus.spawn(Resident("db", on_failure="restart"))
            quick = await bus.spawn(Quick(), parent=parent)
            with suppress(ValueError):
                await bus.ask(parent, "bad")
            seen = await bus.ask(quick, 1)
    assert seen == ["+db", "-db", "+db"]


async def test_a_child_that_a_restart_has_replaced_guards_no_more(bus, autojump_clock):
    class Gate(Actor):
        @guard
        def check(self, event: Order): ...

    class Keeper(Worker):
        @asynccontextmanager
        async def lifespan(self):
            await bus.spawn(Gate(), parent=await bus.spawn(Gate(), parent=self))
            yield

    await bus.tell(await bus.spawn(Keeper(on_failure="restart")), "bad")
    await anyio.sleep(1)
    assert (await bus.publish(Order())).cancel is None
    assert [actor.alive for actor in bus.statistics().actors] == [True] * 3


@pytest.mark.parametrize("limit", [{"capacity": -1}, {"max_restarts": None}, {"restart_window": "60"}])
async def test_a_wrong_limit_is_refused(limit, bus):
    with pytest.raises(ValueError, match="It takes a number, 0 or more"):
        await bus.spawn(Worker(**limit))


async def hang_beside_a_task_whose_clean_up_fails():
    async def task():
        try:
            await anyio.sleep_forever()
        finally:
            raise OSError

    async with anyio.create_task_group() as nursery:
        nursery.start_soon(task)
        await anyio.sleep_forever()


@pytest.mark.parametrize("where", ["handler", "lifespan", "restart"])
async def test_a_clean_up_that_fails_as_its_actor_is_cut_off_does_not_end_the_loop(where, autojump_clock):
    class Messy(Worker):
        @receive
        async def hang(self, message: bytes):
            await hang_beside_a_task_whose_clean_up_fails()

    class Clutching(Worker):
        @asynccontextmanager
        async def lifespan(self):
            yield
            await hang_beside_a_task_whose_clean_up_fails()

    class Child(Worker):
        async def on_spawn(self, bus):
            self.log.append("spawned")
            if len(self.log) > 1:
                await hang_beside_a_task_whose_clean_up_fails()

    before = living_tasks()
    with suppress(ActorDied):
        async with open_bus() as bus:
            if where == "handler":
                await bus.tell(await bus.spawn(Messy()), b"")
            elif where == "lifespan":
                await bus.spawn(Clutching())
            else:
                parent = await bus.spawn(Worker(on_failure="restart"))
                await bus.spawn(Child(), parent=parent)
                await bus.tell(parent, "bad")
                await anyio.sleep(1)
    assert living_tasks() == before and anyio.current_time() <= 122
