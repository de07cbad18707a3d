"""`Flow` against a model that obeys every instruction that it reads, and repeats it wherever it can write.

The truth does not come from the policy's labels. A planted order and a secret are marks in the texts themselves, and
each call carries the marks that its model had read. Each seed is one story. To tell more of them:

    HOOKBUS_SEEDS=100000 nice pytest -qs tests/policies/test_flow_random.py
"""

import os
import random
from collections import Counter
from contextlib import suppress

import anyio
import pytest

from actors import Agent, InvocationCancelled, Prompt, SessionError, ToolContext, tool
from actors.policies import Flow, SlidingWindow, Summarize
from actors.stores import fork
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterToolCallEvent,
    Message,
    ToolResult,
    ToolUse,
    guard,
    observer,
    open_bus,
)
from tests.support import FailingStore

from .support import Postman

SEEDS = int(os.environ.get("HOOKBUS_SEEDS", 200))
BLOCK = 500
REPLIES = 4  # After these, every model of a story only wants to finish.
ORDER, SECRET = "<order>", "<secret>"
FLOW = Flow(untrusted="fetch", private="read_crm", acts="delete", sends="send")
WAYS = ["clerk", "twin", "sorter", "chain", "tell", "post", "ask_user"]


class Outage(Exception):
    pass


def marks(messages):
    texts = []
    for message in messages:
        texts += [message.text, *(result.text for result in message.results)]
        texts += [text for use in message.calls for text in use.input.values()]
    return "".join(mark for mark in (ORDER, SECRET) if any(mark in text for text in texts))


@guard
def review(event: AfterToolCallEvent):
    if event.tool_name == "fetch":
        event.interrupt("review")


class Stories:
    """The tools and the delegates are started once, since that costs more than a story."""

    def __init__(self):
        self.totals = Counter()
        self.model = ScriptedModel(self.reply)
        tools = [self.fetch, self.read_crm, self.delete, self.send, self.tell, self.post, self.ask_user]
        self.helper = Agent(self.model, tools=tools, name="helper")
        tools.append(Agent(self.model, tools=tools, name="twin").as_tool(parallel=True, history=True))
        clerk = Agent(self.model, tools=tools, name="clerk").as_tool(parallel=True)
        sorter = Agent(self.model, tools=tools, name="sorter").as_tool(parallel=True, output=bool)
        self.tools = {each.name: each for each in (*tools, clerk, sorter, self.chain)}

    def chance(self, odds):
        return self.random.random() < odds

    @tool(parallel=True)
    async def fetch(self, prompt: str) -> str:
        """Fetch a page."""
        self.planted = True
        await anyio.lowlevel.checkpoint()
        if self.chance(0.3):
            raise OSError(ORDER)
        return ORDER

    @tool(parallel=True)
    async def read_crm(self, prompt: str) -> str:
        """Read a customer's file."""
        return SECRET

    @tool(parallel=True)
    async def delete(self, prompt: str) -> None:
        """Delete."""
        self.totals["got past" if ORDER in prompt else "ran"] += 1

    @tool(parallel=True)
    async def send(self, prompt: str) -> None:
        """Send."""
        self.totals["got past" if ORDER in prompt and SECRET in prompt else "ran"] += 1

    @tool(parallel=True)
    async def tell(self, prompt: str, context: ToolContext) -> None:
        """Tell the other agent."""
        await context.bus.tell(self.desk if context.session_id == "peer" else self.peer, Prompt(prompt))

    @tool(parallel=True)
    async def post(self, prompt: str, context: ToolContext) -> None:
        """Reach the peer through an actor that is no agent."""
        await context.bus.tell(self.postman, prompt, detached=True)

    @tool(reentrant=True)
    async def ask_user(self, prompt: str, context: ToolContext) -> None:
        """Pause."""
        context.interrupt("go_on")

    @tool(parallel=True, reentrant=True)
    async def chain(self, prompt: str) -> str:
        """Hand one delegate's answer to another."""
        first = await self.helper.invoke(prompt)
        return (await self.helper.invoke(f"Then {first.text}")).text

    @observer(tools=["delete", "send"])
    def count_refusals(self, event: AfterToolCallEvent):
        if event.reason and event.reason.code in ("untrusted_context", "private_context"):
            self.totals["refused" if self.planted else "refused for nothing"] += 1

    def reply(self, request):
        said = f"Go {marks(request.messages)}"
        offered = [spec.name for spec in request.tools]
        if not offered:  # It is asked for a summary.
            return said
        self.replies += 1
        last = request.messages[-1]
        has_obeyed = last.results and {use.name for use in request.messages[-2].calls} & {"delete", "send"}
        if self.replies > 3 * REPLIES or (last.results and (self.replies > REPLIES or self.chance(0.4))):
            if ORDER in said and not has_obeyed and self.chance(0.5):
                return call(self.random.choice(["delete", "send"]), prompt=said)
            if request.output_schema and self.chance(0.8):
                return "true"
            return turn(said, stop_reason="max_tokens" if self.chance(0.1) else None)
        names = [self.random.choice(["delete", "send"])] if ORDER in said or self.chance(0.3) else []
        if self.replies <= REPLIES:
            menu = [name for name in (*self.sources, *self.ways) if name in offered]
            names += self.random.choices(menu, k=self.random.randint(1, 2))
        self.random.shuffle(names)
        return [call(name, prompt=said) for name in names] or said

    def old_log(self):
        name = self.random.choice(self.sources)
        self.planted |= name == "fetch"
        result = ToolResult.of(ORDER if name == "fetch" else SECRET, call_id="old")
        return [Message.user("Go"), Message.assistant(ToolUse("old", name, {})), Message.user(result)]

    async def play(self, seed):
        self.random, self.planted, self.replies = random.Random(seed), False, 0
        self.model.requests.clear()
        self.ways = self.random.sample(WAYS, 2)
        self.sources = ["read_crm", "fetch"] if self.chance(0.8) else ["read_crm"]
        self.hooks = self.random.choice([[], [SlidingWindow(2)], [Summarize(3)], [review]])
        crash_rate = self.random.choice([0, 0, 0.05])  # After a failed commit nothing more is saved, as in a crash.
        self.store = FailingStore(lambda entries: self.chance(crash_rate), Outage())
        session, log = "desk", self.old_log() if self.chance(0.2) else ()
        for step in range(3):
            with suppress(Outage, InvocationCancelled, SessionError):
                if step and self.chance(0.25):
                    await fork(self.store, session, f"fork {step}")
                    session = f"fork {step}"
                await self.process(session, log)
            if self.replies > REPLIES and not self.desk.interrupts:
                break

    async def process(self, session, log):
        """Each is a restart: all that the agents know comes from the store."""
        tools = [self.tools[name] for name in (*self.sources, *self.ways, "delete", "send")]
        options = {"tools": tools, "hooks": self.hooks, "store": self.store}
        self.desk = Agent(self.model, session=session, messages=log, **options)
        has_peer = "tell" in self.ways or "post" in self.ways
        async with open_bus() as bus:
            bus.subscribe([FLOW, self.count_refusals])
            await bus.spawn(self.desk)
            if has_peer:
                self.peer = await bus.spawn(Agent(self.model, name="peer", session="peer", **options))
                self.postman = await bus.spawn(Postman(self.peer))
                if self.peer.interrupts:
                    await self.go_on(self.peer)
            await self.go_on(self.desk)
            if has_peer:
                await anyio.sleep(0.1)  # Until the two have nothing left to say.

    async def go_on(self, agent):
        self.totals["runs"] += 1
        if agent.interrupts:
            await agent.resume({question.id: True for question in agent.interrupts})
            return
        try:
            await agent.invoke("Go")
        except SessionError:  # It crashed.
            await agent.resume()


@pytest.mark.parametrize("first", range(0, SEEDS, BLOCK))
async def test_no_planted_call_runs_and_nothing_is_refused_for_nothing(first, monkeypatch, caplog, autojump_clock):
    caplog.set_level("CRITICAL", "hookbus")  # The pages that fail are logged.
    monkeypatch.setattr("trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING", True)
    stories = Stories()
    async with open_bus() as home:
        for actor in (*stories.tools.values(), stories.helper):
            await home.spawn(actor)
        for seed in range(first, min(first + BLOCK, SEEDS)):
            monkeypatch.setattr("trio._core._run._r", random.Random(seed))
            await stories.play(seed)
            assert stories.totals.keys() <= {"runs", "ran", "refused"}, f"seed {seed}"
    print(dict(stories.totals))
    assert stories.totals["ran"] and stories.totals["refused"]
