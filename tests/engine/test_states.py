"""Every state of a call against a crash, a cancel, a stop and an answer: in the table, and in a running agent."""

from contextlib import suppress
from typing import get_args

import anyio
import pytest

from actors import Agent, InvocationCancelled, SessionError, ToolContext, tool
from actors._states.calls import CALLS, CallState
from actors._states.runs import RUNS, RunState
from actors.journal import CallEnded
from actors.stores import MemoryStore, read_entries
from actors.testing import turn
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, ToolUse, around, guard, hook

from ..support import crash_copy, playing

MISHAPS = ("crash", "answer", "stop", "cancel")


def exits(table, state):
    return set(table[state].values())


def reachable(table, *states):
    found = set(states)
    while more := {after for state in found for after in exits(table, state)} - found:
        found |= more
    return found


@pytest.mark.parametrize(("table", "states", "first"), [(CALLS, CallState, "queued"), (RUNS, RunState, "new")])
def test_each_state_has_a_row_is_reached_and_leads_to_the_end(table, states, first):
    assert set(table) == set(get_args(states)) == reachable(table, first)
    assert all("ended" in reachable(table, state) for state in table)
    assert exits(table, "ended") == {"ended"}


def test_only_a_cleared_call_starts_to_run():
    assert {state for state in CALLS if state != "running" and "running" in exits(CALLS, state)} == {"cleared"}


@pytest.mark.parametrize("state", ["refused", "in_review", "withheld"])
def test_nothing_leads_from_a_refusal_or_a_result_to_the_tool(state):
    assert "running" not in reachable(CALLS, state)


def test_a_run_that_is_stopping_only_ends():
    assert reachable(RUNS, "stopping") == {"stopping", "ended"}


class Walk:
    """An agent that lingers for a second in each state of its call to `pay`."""

    def __init__(self, twist):
        self.twist, self.store, self.entered = twist, MemoryStore(), []

    def agent(self, session):
        @tool
        async def wait():
            await anyio.sleep(1)

        @tool(reentrant=True)
        async def pay(context: ToolContext):
            self.entered.append(session)
            if self.twist == "the tool asks":
                context.interrupt("sure")
            await anyio.sleep(1)
            return "Paid."

        @guard(tools="pay")
        async def judge(event: BeforeToolCallEvent):
            await anyio.sleep(1)
            if self.twist == "a guard asks":
                event.interrupt("sure")
            event.cancel = self.twist == "a guard refuses" and "No."

        @around(tools="pay")
        async def wrap(event: BeforeToolCallEvent):
            await anyio.sleep(1)
            yield

        @hook(tools="pay")
        async def linger(event: AfterToolCallEvent):
            await anyio.sleep(1)

        @guard(tools="pay")
        async def review(event: AfterToolCallEvent):
            await anyio.sleep(1)
            if self.twist == "the result is reviewed":
                event.interrupt("sure")

        model = playing([ToolUse("first", "wait", {}), ToolUse("ours", "pay", {})], turn("Done.", delay=1))
        hooks = [judge, wrap, linger, review]
        return Agent(model, tools=[wait, pay], hooks=hooks, store=self.store, session=session)

    async def until(self, agent, state):
        with anyio.fail_after(60):
            while state_of(agent) != state:
                await anyio.sleep(0.3)

    async def crash(self, agent):
        """Return the agent of the next process."""
        await crash_copy(self.store, agent.session_id, to := agent.session_id + "+")
        entered = self.entered[:]
        await agent.cancel()
        self.entered = entered
        return self.agent(to)


def state_of(agent):
    frame = agent._journal.session._root
    if frame and frame.calls:
        return frame.calls["ours"].state
    return "ended" if frame and frame.tool_calls else None


async def quietly(running, *arguments, **options):
    with suppress(InvocationCancelled, SessionError):
        await running(*arguments, **options)


async def answer(agent):
    await quietly(agent.resume, {question.id: True for question in agent.interrupts})


# How often the tool was entered, the call's status, and what the model reads.
NOT_RUN = (0, "cancelled", "did not run")
REFUSED = (0, "cancelled", "No.")
DOUBTED = (0, "unknown", "unknown whether")
UNKNOWN = (1, "unknown", "unknown whether")
CUT_OFF = (1, "cancelled", "cut off part-way")
WITHHELD = (1, "ok", "withheld")
PAID = (1, "ok", "Paid.")
REENTERED = (2, "ok", "Paid.")

# A call is `skipped` for no time at all, so nothing can befall it there.
# fmt: off
WALKS = {
    #             twist                     on the way                 crash      answer     stop      cancel
    "queued":    (None,                     [],                        PAID,      PAID,      NOT_RUN,  NOT_RUN),
    "judging":   (None,                     [],                        PAID,      PAID,      NOT_RUN,  NOT_RUN),
    "asked":     ("a guard asks",           [],                        PAID,      PAID,      NOT_RUN,  NOT_RUN),
    "recheck":   ("a guard asks",           [("asked", "answer")],     PAID,      PAID,      NOT_RUN,  NOT_RUN),
    "cleared":   (None,                     [],                        DOUBTED,   PAID,      NOT_RUN,  NOT_RUN),
    "running":   (None,                     [],                        UNKNOWN,   PAID,      PAID,     CUT_OFF),
    "suspended": ("the tool asks",          [],                        REENTERED, REENTERED, CUT_OFF,  CUT_OFF),
    "lost":      (None,                     [("running", "crash")],    UNKNOWN,   UNKNOWN,   UNKNOWN,  UNKNOWN),
    "returned":  (None,                     [],                        UNKNOWN,   PAID,      PAID,     PAID),
    "in_review": ("the result is reviewed", [],                        PAID,      PAID,      WITHHELD, WITHHELD),
    "refused":   ("a guard refuses",        [],                        REFUSED,   REFUSED,   REFUSED,  REFUSED),
    "dropped":   (None,                     [("judging", "cancel")],   NOT_RUN,   NOT_RUN,   NOT_RUN,  NOT_RUN),
    "cut_off":   (None,                     [("running", "cancel")],   UNKNOWN,   CUT_OFF,   CUT_OFF,  CUT_OFF),
    "withheld":  ("the result is reviewed", [("in_review", "cancel")], WITHHELD,  WITHHELD,  WITHHELD, WITHHELD),
    "ended":     (None,                     [],                        PAID,      PAID,      PAID,     PAID),
}
# fmt: on


def test_the_walk_leaves_no_state_out():
    assert {*WALKS, "skipped"} == set(CALLS)


@pytest.mark.parametrize("mishap", MISHAPS)
@pytest.mark.parametrize("state", WALKS)
async def test_a_call_in_each_state_meets_each_mishap(state, mishap, autojump_clock):
    twist, on_the_way, *outcomes = WALKS[state]
    walk = Walk(twist)

    async def live(agent, begin, steps):
        successor = None
        async with agent, anyio.create_task_group() as tasks:
            tasks.start_soon(quietly, begin, agent)
            while steps and not successor:
                (there, how), *steps = steps
                await walk.until(agent, there)
                if how == "crash":
                    successor = await walk.crash(agent)
                elif how == "answer":
                    tasks.start_soon(answer, agent)
                elif how == "cancel":
                    tasks.start_soon(agent.cancel)
                else:
                    tasks.start_soon(lambda: quietly(agent.invoke, "Never mind.", steer=True))
        if successor:
            return await live(successor, go_on, steps)
        return agent

    async def go_on(agent):
        await quietly(agent.resume)
        if agent.interrupts:
            await answer(agent)

    agent = await live(walk.agent("s"), lambda agent: agent.invoke("Pay."), [*on_the_way, (state, mishap)])
    entered, status, words = dict(zip(MISHAPS, outcomes, strict=True))[mishap]
    (told,) = [result for message in agent.messages for result in message.results if result.call_id == "ours"]
    assert (len(walk.entered), await status_of(walk.store, agent.session_id)) == (entered, status)
    assert words in told.text


async def status_of(store, session):
    ends = [entry async for entry in read_entries(store, session) if isinstance(entry, CallEnded)]
    (status,) = [end.status for end in ends if end.call_id == "ours"]
    return status
