"""Random subscribers over random batches, delegates, pauses, restarts, cancellations and crashes.

Each seed is one story, with trio's scheduling fixed by it too. `HOOKBUS_SEEDS=5000` tells more of them.
"""

import math
import os
import random
from collections import Counter
from contextlib import suppress

import pytest
import trio
import trio.testing

from actors import Agent, Answer, InvocationCancelled, SessionError, ToolContext, tool
from actors.stores import read_session
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Message,
    MessageAddedEvent,
    TextDeltaEvent,
    Usage,
    guard,
    hook,
    observer,
)

from .api_rules import check_history
from .support import FailingStore, Log

SEEDS = int(os.environ.get("HOOKBUS_SEEDS", 80))
PAUSABLE = [BeforeInvocationEvent, BeforeModelCallEvent, BeforeToolCallEvent, AfterToolCallEvent]
KINDS = [
    *PAUSABLE,
    *[BeforeToolCallEvent, AfterToolCallEvent] * 3,
    AfterModelCallEvent,
    TextDeltaEvent,
    MessageAddedEvent,
]


class Outage(Exception):
    pass


class Story:
    def __init__(self, seed, crash_rate):
        self.random = random.Random(seed)
        self.crash_rate = crash_rate  # After a failed commit nothing more is saved, just as after a crash.
        self.store, self.log = FailingStore(lambda entries: self.chance(crash_rate), Outage()), Log()
        self.ran = Counter()  # How often each attempt reached a tool.
        self.judged = {}  # The event that the last guard saw, by call.
        self.refused = set()
        self.hooked = Counter()
        self.faithful = True
        self.requests = []
        self.hooks = [self.subscriber(number) for number in range(self.random.randint(0, 6))]
        self.hooks += [self.witnesses(), self.log]

    def chance(self, probability):
        return self.random.random() < probability

    def witnesses(self):
        @hook(priority=99)
        def first(event: BeforeToolCallEvent | AfterToolCallEvent):
            self.hooked[type(event), event.call_id, event.attempt] += (
                getattr(event, "unedited", None) is None
            )  # An edit is a new proposal.

        @hook(priority=-99)
        def scrub(event: AfterToolCallEvent):
            event.result = event.result.text.replace("SECRET", "***")

        @guard(priority=-99)
        def last(event: BeforeToolCallEvent):
            self.judged[event.call_id] = event

        return [first, scrub, last]

    def subscriber(self, number):
        kind, mark = self.random.choice(KINDS), self.random.choice([hook, hook, guard, guard, observer])
        acts = [self.fail, self.cancel, self.stop] if self.chance(0.4) else []
        if mark is hook:
            acts += [self.rewrite] * 2
        if mark is not observer and kind in PAUSABLE:
            acts += [self.ask] * 2
        act, rate = self.random.choice(acts or [self.fail]), self.random.choice([0.1, 0.3, 0.8])

        def at_once(event):
            if self.chance(rate):
                act(event)

        async def after_a_while(event):
            await trio.sleep(self.random.choice([0, 0, 1, 1, 2, 30]))
            if self.chance(0.1) and mark is not observer:
                await Agent(ScriptedModel([turn("Fine.")])).invoke("Well?")
            at_once(event)

        options = {"on": kind, "name": f"subscriber{number}", "priority": self.random.randint(-1, 1)}
        return mark(after_a_while, timeout=20, **options) if self.chance(0.5) else mark(at_once, **options)

    def fail(self, event):
        raise Outage

    def cancel(self, event):
        event.cancel = "No."
        self.refused.add((event.seq, event.time))

    def stop(self, event):
        if self.chance(0.3):
            event.stop("Enough.")

    def ask(self, event):
        if not event.interrupt("approval", expires_in=self.random.choice([None, 10])):
            self.cancel(event)

    def rewrite(self, event):
        match event:
            case BeforeToolCallEvent() if self.chance(0.2):
                event.result = "supplied"
            case BeforeToolCallEvent() if "n" in event.input:
                event.input = {"n": event.input["n"] + 100}
            case AfterToolCallEvent() | AfterModelCallEvent() if self.chance(0.5):
                event.retry, event.retry_after = event.attempt < 3, 1
            case AfterModelCallEvent():
                event.follow_up = "More."
            case BeforeModelCallEvent():
                event.replace_history([*event.history[self.random.randint(0, 3) :], Message.user("Go on.")])
            case TextDeltaEvent():
                event.text = ""
            case BeforeInvocationEvent():
                event.prompt = "Rewritten."

    def reply(self, request):
        self.requests.append(request.messages)
        delay = self.random.randint(0, 1)
        if self.chance(0.04):
            return turn(chunks=["Half"], error=Outage(), delay=delay)
        names = [*(spec.name for spec in request.tools), "missing"]
        calls = [
            call(name, prompt="Go.") if name.startswith("level") else call(name, n=self.random.choice([1, 2, 3, "bad"]))
            for name in self.random.choices(names, k=self.random.choice([0, 0, 1, 2, 4]))
        ]
        stop_reason = "max_tokens" if self.chance(0.05) else None
        return turn("Text.", calls=calls, usage=Usage(1), stop_reason=stop_reason, delay=delay)

    async def work(self, n: int, context: ToolContext) -> str:
        event = self.judged[context.call_id]
        self.ran[event.call_id, event.attempt] += 1
        self.faithful &= event.input == {"n": n} and (event.seq, event.time) not in self.refused
        context.state["ran"] = len(self.ran)
        await trio.sleep(self.random.choice([0, 1, 5]))
        if self.chance(0.2):
            raise Outage("SECRET")
        return "SECRET"

    def agent(self):
        tools = [tool(self.work, name="alone"), tool(self.work, name="together", parallel=True, timeout=3)]
        model, delegates = ScriptedModel(self.reply), []
        for level in (2, 1):
            delegates = [Agent(model, tools=tools + delegates, name=f"level{level}").as_tool(parallel=True, timeout=25)]
        return Agent(model, tools=tools + delegates, hooks=self.hooks, store=self.store, session="s", max_turns=12)

    def answers(self, questions):
        chosen = self.random.sample(questions, self.random.randint(1, len(questions)))
        answers = {question.id: self.chance(0.75) for question in chosen}
        held_call = chosen[0].tool_name in ("alone", "together") and chosen[0].call_id not in self.closing()
        if held_call and self.chance(0.3):
            answers[chosen[0].id] = Answer(True, input={"n": 7})
        return answers

    def closing(self):
        return {call_id for kind, call_id, _ in self.hooked if kind is AfterToolCallEvent}

    async def act(self, agent):
        if agent.interrupts and self.chance(0.1):
            await agent.cancel()
        elif agent.interrupts:
            await agent.resume(self.answers(agent.interrupts))
        else:
            try:
                await agent.invoke("Go.")
            except SessionError:
                assert self.crash_rate
                await agent.resume()

    async def step(self, agent):
        """Act, and perhaps cut that short by the stop button or by trio's cancellation."""

        async def press():
            await trio.sleep(self.random.randint(0, 8))
            with suppress(Outage):
                await agent.cancel()

        async with trio.open_nursery() as nursery:
            if self.chance(0.15):
                nursery.start_soon(press)
            patience = self.random.randint(1, 8) if self.chance(0.15) else math.inf
            with trio.move_on_after(patience), suppress(InvocationCancelled, Outage):
                await self.act(agent)

    async def tell(self):
        for _ in range(8 if self.crash_rate else 4):  # Each is a restart.
            with suppress(Outage):
                async with self.agent() as agent:
                    for _ in range(1 if self.crash_rate else 2):
                        await self.step(agent)
                        await trio.sleep(self.random.choice([0, 0, 20]))
            if not self.crash_rate:
                saved = await read_session(self.store, "s")
                assert (saved.messages, saved.state) == (agent.messages, agent.state), "the fold is the live state"
                assert saved.interrupts == agent.interrupts
        self.store.fails = lambda entries: False
        async with self.agent() as agent:
            await agent.cancel()
        self.check_safety(agent)
        if not self.crash_rate:
            self.check_counts()

    def check_safety(self, agent):
        for messages in (*self.requests, [*agent.messages, Message.user("Next.")]):
            check_history(messages)
        assert "SECRET" not in repr([self.requests, self.log.events]), "what a hook removed stays removed"
        assert self.faithful, "what was judged is what runs, and a cancel is final"
        assert set(self.ran.values()) <= {1}, "no side effect is repeated"

    def check_counts(self):
        assert set(self.hooked.values()) <= {1}, "a hook runs once for each attempt"
        closed = Counter((event.call_id, event.attempt) for event in self.log.of(AfterToolCallEvent))
        assert closed == Counter({key[1:] for key in self.hooked}), "each attempt has one closing"
        endings = self.log.of(AfterInvocationEvent)
        begun = {event.invocation_id for event in self.log.events} - {""}
        assert Counter(event.invocation_id for event in endings) == Counter(begun), "each invocation has one closing"
        spent = sum(event.usage.input_tokens for event in self.log.of(AfterModelCallEvent))
        assert sum(event.result.usage.input_tokens for event in endings if not event.depth) == spent, "usage adds up"


@pytest.mark.parametrize("crash_rate", [0, 0.08])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_guarantees_hold_whatever_is_stacked(seed, crash_rate, monkeypatch):
    # Trio's own switches for a repeatable schedule, which Hypothesis uses too.
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    monkeypatch.setattr(trio._core._run, "_r", random.Random(seed))
    trio.run(Story(seed, crash_rate).tell, clock=trio.testing.MockClock(autojump_threshold=0))
