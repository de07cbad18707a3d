"""A route's first events are timed, and its later ones are not. Nobody may be able to tell."""

import random

import anyio
import pytest

from actors import Agent
from actors.testing import ScriptedModel
from hookbus import Actor, BeforeModelCallEvent, Event, Slot, guard, hook, observer, open_bus, slot


class Order(Event):
    total: Slot[int] = slot(default=0)
    live: bool = True


def subscriber(rng, number, log, handles, forms):
    kind = rng.choice([hook, hook, hook, guard, observer])
    action = rng.choice(["nothing", "nothing", "write", "write", "cancel", "stop", "ask", "raise", "return", "leave"])
    victim, form = rng.randrange(8), rng.choice(forms)

    def act(event):
        if not event.live:
            return None
        log.append((number, event.total))
        if action in ("write", "raise", "ask"):
            event.total = event.total * 2 + number
        match action:
            case "cancel":
                event.cancel = f"by {number}"
            case "stop":
                event.stop()
            case "ask":
                event.interrupt("sure")
            case "raise":
                raise ValueError
            case "return":
                return False
            case "leave":
                handles[victim % len(handles)].unsubscribe()
                handles[(victim + 1) % len(handles)].unsubscribe()
        return None

    async def act_later(event):
        if form == "sleepy":
            await anyio.sleep(1)
        if form == "overdue" and event.live:
            await anyio.sleep(100)
        return act(event)

    options = {"on": Order, "name": f"s{number}"}
    if form == "endless" and kind is not observer:
        options["timeout"] = None
    if form == "actor":
        return type("Plugin", (Actor,), {"act": kind(lambda self, event: act(event), **options)})()
    return kind(act if form == "sync" or kind is observer else act_later, **options)


async def outcome(seed, warm_up, forms):
    rng, log, handles = random.Random(seed), [], []
    async with open_bus() as bus:
        handles += [bus.subscribe(subscriber(rng, number, log, handles, forms)) for number in range(rng.randint(1, 8))]
        for _ in range(warm_up):
            await bus.publish(Order(live=False))
        event = await bus.publish(Order())
        with pytest.raises(AttributeError, match="has settled"):
            event.total = -1
        return log, event.total, event.cancel, event.stopped, event.decisions, [i.subscriber for i in event.interrupts]


async def test_a_busy_route_settles_an_event_as_a_new_one_does(autojump_clock):
    forms = ["sync", "sync", "sync", "async", "sleepy", "actor"]
    for seed in range(150):
        assert await outcome(seed, 40, forms) == await outcome(seed, 0, forms), f"seed {seed}"


@pytest.mark.parametrize("forms", [["async", "async", "overdue"], ["endless"]], ids=["timeouts", "no timeouts"])
async def test_a_busy_route_of_async_deciders_does_so_too(forms, autojump_clock):
    for seed in range(100):
        assert await outcome(seed, 40, forms) == await outcome(seed, 0, forms), f"seed {seed}"


async def test_a_busy_route_counts_every_call(bus):
    bus.subscribe(Order, lambda event: None)
    for published in range(1, 700):
        await bus.publish(Order())
        assert bus.statistics().subscribers[0].calls == published


async def test_a_busy_route_lets_an_interrupt_from_the_keyboard_pass(bus):
    def impatient(event: Order):
        if event.live:
            raise KeyboardInterrupt

    bus.subscribe(impatient)
    for _ in range(40):
        await bus.publish(Order(live=False))
    event = Order()
    with pytest.raises(KeyboardInterrupt):
        await bus.publish(event)
    with pytest.raises(AttributeError, match="has settled"):
        event.total = 1


async def test_on_a_busy_route_an_agent_that_an_async_hook_invokes_inherits_every_hook_but_that_one():
    heard = []

    async def note(event: BeforeModelCallEvent):
        heard.append(event.agent)

    async def consult(event: BeforeModelCallEvent):
        await judge.invoke("Well?")

    judge = Agent(ScriptedModel(lambda request: "Fine."), name="judge")
    async with Agent(ScriptedModel(lambda request: "Done."), hooks=[note, consult]) as agent:
        for _ in range(50):
            await agent.invoke("Go.")
    assert heard == ["agent", "judge"] * 50
