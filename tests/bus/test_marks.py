"""What was marked works as marked, however it is wrapped."""

import functools
import time

import anyio
import pytest

from hookbus import Actor, AgentEvent, ThinkingDeltaEvent, ToolProgressEvent, guard, maybe, now, observer, receive

from .shop import Order, Refund


@guard(priority=3)
def refuse(event: Order, why="No."):
    event.cancel = why


class ClassMethod(Actor):
    @classmethod
    @guard(priority=3)
    def check(cls, event: Order):
        refuse(event)


class MarkedAboveClassMethod(Actor):
    @guard(priority=3)
    @classmethod
    def check(cls, event: Order):
        refuse(event)


class StaticMethod(Actor):
    check = staticmethod(refuse)


class PartialMethod(Actor):
    check = functools.partialmethod(guard(lambda self, event, why: refuse(event, why), on=Order, priority=3), why="No.")


class MarkedInInit(Actor):
    def __init__(self):
        self.check = guard(self.check, priority=3)
        self.alias = self.check

    def check(self, event: Order):
        refuse(event)


class ClosureInInit(Actor):
    def __init__(self):
        self.check = guard(lambda event: refuse(event), on=Order, priority=3)


class Callable:
    @guard(priority=3)
    def __call__(self, event: Order):
        refuse(event)


ACTORS = [ClassMethod, MarkedAboveClassMethod, StaticMethod, PartialMethod, MarkedInInit, ClosureInInit]


class PlainObject:
    @guard(priority=3)
    def check(self, event: Order):
        refuse(event)


class YieldsItsMarkedMethod(PlainObject):
    def __iter__(self):
        yield self.check


PLAIN = [PlainObject, YieldsItsMarkedMethod, Callable]


@pytest.mark.parametrize("make", [*ACTORS, *PLAIN, lambda: functools.partial(refuse, why="No.")])
async def test_a_guard_is_a_guard_with_its_options(make, bus):
    bus.subscribe(make())
    assert [(subscriber.kind, subscriber.priority) for subscriber in bus.subscribers()] == [("guard", 3)]
    assert (await bus.publish(Order())).cancel.message == "No."


@pytest.mark.parametrize("kind", ACTORS)
async def test_each_instance_guards_for_as_long_as_it_runs(kind, bus):
    first = await bus.spawn(kind())
    await bus.spawn(await bus.spawn(kind()))
    await bus.stop(first)
    assert len((await bus.publish(Order())).decisions) == 1


async def test_a_subscriber_that_an_actor_only_keeps_is_not_subscribed(bus):
    keeper = Actor()
    keeper.rule = refuse
    await bus.spawn(keeper)
    assert bus.subscribers() == []


async def test_a_static_or_class_method_receives(bus):
    class Calculator(Actor):
        @staticmethod
        @receive
        def double(number: int):
            return 2 * number

        @receive
        @classmethod
        def name_of(cls, message: str):
            return cls.__name__

    calculator = await bus.spawn(Calculator())
    assert (await bus.ask(calculator, 2), await bus.ask(calculator, "")) == (4, "Calculator")


@pytest.mark.parametrize(("overflow", "kept", "waited"), [("wait", list(range(6)), 3), ("drop", [0, 1, 2], 0)])
async def test_an_actors_observer_has_its_own_capacity(overflow, kept, waited, bus, autojump_clock):
    class Meter(Actor):
        @observer(capacity=2, overflow=overflow)
        async def record(self, event: Order):
            await anyio.sleep(1)
            seen.append(event.price)

    seen, meter = [], await bus.spawn(Meter())
    for price in range(6):
        await bus.publish(Order(price=price))
    assert (anyio.current_time(), bus.subscribers()[0].dropped) == (waited, 6 - len(kept))
    await bus.stop(meter)
    assert seen == kept


async def test_explain_lists_the_side_events_that_a_subscriber_hears(bus):
    bus.subscribe(AgentEvent, observer(lambda event: None))
    assert {ThinkingDeltaEvent, ToolProgressEvent} <= bus.explain().keys()


async def test_statistics_see_calls_that_turn_slow_after_the_first_few(bus, monkeypatch):
    def lookup(event: Order):
        if event.price >= 40:
            spent.append(1)

    spent = []
    monkeypatch.setattr("hookbus._routes.perf_counter", lambda: len(spent))
    bus.subscribe(lookup)
    for price in range(2000):
        await bus.publish(Order(price=price))
        assert 0.7 * len(spent) - 10 <= bus.subscribers()[0].seconds <= len(spent) + 10


@pytest.mark.parametrize("step", [86_400, -86_400])
async def test_now_follows_a_wall_clock_that_is_set_and_set_right_again(step, monkeypatch, autojump_clock):
    real = time.time
    now()
    await anyio.sleep(1000)
    for offset in (step, 0):
        monkeypatch.setattr(time, "time", lambda offset=offset: real() + offset)
        assert now() == pytest.approx(real() + offset + 1000, abs=60)


async def test_a_policy_is_checked_once_and_each_instance_keeps_its_own_settings(bus):
    class Ceiling:
        def __init__(self, most, **options):
            self.most, self.options = most, options

        def __iter__(self):
            yield guard(self.judge, **self.options)

        def judge(self, event: "counted(Refund)"):
            event.cancel = f"Over {self.most}."

    READ.clear()
    for most in range(5):
        subscription = bus.subscribe(Ceiling(most, tools="pay"))
        assert (await bus.publish(Refund(tool_name="pay"))).cancel.message == f"Over {most}."
        subscription.unsubscribe()
    assert len(READ) == 1
    for tools in (("pay",), (maybe("pay"),), maybe("pay")):
        bus.subscribe(Ceiling(0, tools=tools))
    assert [type(subscriber.tools[0]) is str for subscriber in bus.subscribers()] == [True, False, False]
    bus.subscribe(Ceiling(0, streaming=True))
    with pytest.raises(ValueError, match="True or False"):
        bus.subscribe(Ceiling(0, streaming=1))


READ = []


def counted(hint):
    READ.append(hint)
    return hint
