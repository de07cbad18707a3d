import contextvars

import anyio
import pytest

from hookbus import Actor, ActorDied, Pool, open_bus, receive

from ..loops import living_tasks
from .shop import Add


class Clock(Actor):
    def __init__(self):
        self.began = []

    @receive
    async def tick(self, message: Add):
        self.began.append(anyio.current_time())
        await anyio.sleep(message.delay)
        if message.amount < 0:
            raise ValueError
        return id(self)


async def test_a_timer_tells_once_or_until_it_is_cancelled(bus, autojump_clock):
    once, often = await bus.spawn(Clock()), await bus.spawn(Clock())
    bus.schedule(once, Add(), after=3)
    timer = bus.schedule(often, Add(delay=0.5), after=1, every=2)
    await anyio.sleep(6)
    timer.cancel()
    await anyio.sleep(10)
    assert (once.began, often.began) == ([3], [1, 3, 5])


async def test_ticks_do_not_pile_up_behind_a_slow_handler(bus, autojump_clock):
    clock = await bus.spawn(Clock())
    bus.schedule(clock, Add(delay=2.5), every=1)
    await anyio.sleep(7)
    assert (clock.began, bus.statistics().actors[0].queued) == ([0, 3, 6], 1)


@pytest.mark.parametrize(("policy", "began"), [("restart", [0, 100, 200]), ("stop", [0])])
async def test_a_timer_outlasts_a_restart_and_ends_with_its_actor(policy, began, autojump_clock):
    before, clock = living_tasks(), Clock()
    clock.on_failure = policy
    async with open_bus() as bus:
        bus.schedule(await bus.spawn(clock), Add(-1), every=100)
        await anyio.sleep(250)
        assert living_tasks() - before == (policy == "restart")
    assert (clock.began, living_tasks(), anyio.current_time()) == (began, before, 250)


@pytest.mark.parametrize(
    ("message", "options", "words"),
    [
        (Add(), {"every": 0}, "above 0"),
        (Add(), {"after": -1}, "0 or more"),
        (Add(), {"after": float("nan")}, "0 or more"),
        ("text", {}, "does not receive str"),
    ],
)
async def test_a_wrong_timer_is_refused_where_it_is_set(bus, message, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        bus.schedule(await bus.spawn(Clock()), message, **options)
    with pytest.raises(ActorDied, match="not running"):
        bus.schedule(Clock(), Add())


async def test_a_pool_gives_each_message_to_its_least_busy_member(bus, autojump_clock):
    pool = await bus.spawn(Pool(Clock, 3))
    await bus.tell(pool, Add(delay=100))
    for _ in range(4):
        await bus.tell(pool, Add(delay=1))
        await anyio.sleep(0.75)
    assert [member.began for member in pool.members] == [[0], [0, 1.5], [0.75, 2.25]]


async def test_a_pool_counts_the_work_of_concurrent_methods(bus, autojump_clock):
    class Quick(Clock):
        @receive(concurrent=True)
        async def tick(self, message: Add):
            return await Clock.tick(self, message)

    pool = await bus.spawn(Pool(Quick, 2))
    async with anyio.create_task_group() as nursery:
        nursery.start_soon(bus.ask, pool, Add(delay=10))
        await anyio.sleep(1)
        assert {await bus.ask(pool, Add()) for _ in range(4)} == {id(pool.members[1])}


async def test_equal_keys_reach_the_same_member_under_their_senders_context(bus):
    user = contextvars.ContextVar("user")

    class Desk(Actor):
        @receive
        async def who(self, message: str):
            return id(self), user.get()

    pool = await bus.spawn(Pool(Desk, 4, key=lambda message: message[0]))
    user.set("ann")
    answers = {text: await bus.ask(pool, text) for text in ("a1", "b1", "c1", "a2", "b2", "c2")}
    assert [answers[f"{key}1"] for key in "abc"] == [answers[f"{key}2"] for key in "abc"]
    assert len(set(answers.values())) > 1
    assert {name for _, name in answers.values()} == {"ann"}


async def test_a_pool_brings_a_dead_member_back_and_stops_its_members_after_their_messages(autojump_clock):
    class Brittle(Clock):
        on_failure = "stop"

    async with open_bus() as bus:
        pool = await bus.spawn(Pool(Brittle, 2))
        await bus.tell(pool, Add(-1))
        await anyio.sleep(1)
        for _ in range(4):
            await bus.tell(pool, Add(delay=1))
        await bus.stop(pool)
        assert [len(member.began) for member in pool.members] == [3, 2]
        with pytest.raises(ActorDied):
            await bus.tell(pool, Add())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [((Clock, 0), "1 or more"), ((Clock(), 2), "take functions"), ((lambda one=Clock(): one, 2), "a new actor")],  # noqa: B008
)
def test_a_wrong_pool_is_refused(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Pool(*arguments)


async def test_a_told_actor_does_not_wait_for_its_teller_and_an_endless_rally_starves_nobody(bus, autojump_clock):
    began = {}

    class Player(Actor):
        @receive
        async def play(self, seconds: int):
            began[seconds] = anyio.current_time()
            if seconds and "enough" not in began:
                await bus.tell(self.other, 0 if seconds > 0 else seconds)
            if seconds > 0:
                await anyio.sleep(seconds)

    one, other = await bus.spawn(Player()), await bus.spawn(Player())
    one.other, other.other = other, one
    await bus.tell(one, 5)
    await anyio.sleep(10)
    await bus.tell(one, -1)
    await anyio.sleep(0)
    await anyio.sleep(0)
    began["enough"] = None
    assert (began[0], began[-1]) == (0, 10)
