import asyncio

import anyio
import pytest

from actors import Agent
from actors.policies import Approval, RateLimit, Redact, Shadow, Summarize, ToolCallLimit
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    Actor,
    AfterModelCallEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    TextDeltaEvent,
    around,
    guard,
    observer,
)

from .support import answering, calls, once, run


def shadows(result):
    return [(made.subscriber, made.code) for made in result.decisions if made.slot == "shadow"]


async def test_nothing_that_they_write_ask_or_raise_takes_effect(work, ran):
    def rewrite(event: BeforeToolCallEvent):
        event.input = {"n": 9}
        event.state["user"]["name"] = "bob"
        event.invocation_state["unsaveable"] = object()

    @guard
    def halt(event: BeforeToolCallEvent):
        event.stop(f"{event.state['user']['name']} at {event.input['n']}")

    @guard
    async def broken(event: BeforeToolCallEvent):
        raise OSError

    def panic(event: ErrorEvent):
        event.stop()

    hooks = [Shadow([rewrite, halt, broken]), Shadow(Approval()), panic]
    async with Agent(once(call("work")), tools=[work], hooks=hooks, state={"user": {"name": "ann"}}) as agent:
        result = await agent.invoke("go")
    assert (ran, result.text, agent.state["user"]) == ([0], "done", {"name": "ann"})
    assert shadows(result) == [
        *(("rewrite", "input"), ("halt", "stopped"), ("broken", "hook_error"), ("Approval()", "approval"))
    ]
    assert {(made.slot, made.call_id) for made in result.decisions} == {("shadow", result.tool_calls[0].call_id)}


async def test_they_count_apart_once_for_each_event_across_a_restart(work, ran):
    def count(event: BeforeToolCallEvent):
        event.state["calls"] += 1
        event.cancel = event.state["calls"] == 3

    store, result = MemoryStore(), None
    while result is None or result.interrupts:
        hooks = [Shadow([ToolCallLimit(3), count]), ToolCallLimit(4), Approval()]
        options = {"hooks": hooks, "store": store, "session": "s", "state": {"calls": 0}}
        async with Agent(once(*calls(4)), tools=[work], **options) as agent:
            result = await (agent.resume(answering(result)) if result else agent.invoke("go"))
    assert (ran, agent.state["calls"]) == ([0, 1, 2, 3], 0)
    assert shadows(result) == [("count", "cancelled")]  # A call that is refused takes no place in the limit.


async def test_a_policy_can_be_shadowed_beside_itself(work, ran):
    result = await run(once(*calls(3)), [work], [limit := ToolCallLimit(3), Shadow([limit, ToolCallLimit(2)])])
    assert (ran, shadows(result)) == ([0, 1, 2], [("ToolCallLimit(2)", "tool_call_limit")])


async def test_a_paused_run_resumes_without_it(work, ran):
    async with Agent(once(call("work")), tools=[work], hooks=[Approval()]) as agent:
        await agent.resume(answering(await agent.invoke("go", hooks=[Shadow(ToolCallLimit(0))])))
    assert ran == [0]


@pytest.mark.parametrize("listed_on_clerk", [False, True])
async def test_they_hear_of_a_delegate_what_they_would_if_enforced(work, listed_on_clerk):
    @guard
    def refuse(event: BeforeInvocationEvent | BeforeToolCallEvent):
        event.cancel = event.agent == "clerk"

    mine, theirs = [Shadow(refuse)], []
    if listed_on_clerk:
        mine, theirs = theirs, mine
    clerk = Agent(once(call("work")), tools=[work], hooks=theirs, name="clerk")
    result = await run(once(call("clerk", prompt="go")), [clerk.as_tool()], mine)
    events = ["BeforeInvocationEvent"] * listed_on_clerk + ["BeforeToolCallEvent"]
    assert [made.event for made in result.decisions] == events


@pytest.mark.parametrize(("last", "codes"), [("noon.", []), ("ann@example.com.", ["text", "message", "text"])])
async def test_a_stream_is_neither_held_back_nor_changed(last, codes):
    shown = []
    look = observer(lambda event: shown.append(getattr(event, "text", None)), on=(TextDeltaEvent, AfterModelCallEvent))
    result = await run([turn(chunks=["Sent to ", last])], [], [Shadow(Redact(*Redact.PERSONAL)), look])
    assert shown == ["Sent to ", last, "", None]
    assert sorted(code for _, code in shadows(result)) == sorted(codes)


async def test_an_actor_is_started_for_all_the_agents_that_list_it(work):
    class Counter(Actor):
        count = 0

        @guard
        async def judge(self, event: BeforeToolCallEvent):
            await anyio.sleep(0)
            self.count += 1
            event.cancel = self.count > 1

    shadow = Shadow(Counter())
    found = [shadows(await run(once(call("work")), [work], [shadow])) for _ in range(2)]
    assert found == [[], [("Counter.judge", "cancelled")]]


async def test_an_objects_async_observer_ends_its_work_before_the_agent_closes(work):
    heard = []

    class Watcher:
        @observer
        async def note(self, event: BeforeToolCallEvent):
            await anyio.sleep(0.05)
            heard.append(event.tool_name)

    await run(once(call("work")), [work], [Shadow(Watcher())])
    assert heard == ["work"]


async def test_an_iterables_marked_methods_are_tried_beside_its_members(work):
    class Rules:
        def __iter__(self):
            yield ToolCallLimit(0)

        @guard
        def refuse(self, event: BeforeToolCallEvent):
            event.cancel = True

    result = await run(once(call("work")), [work], [Shadow(Rules())])
    assert ("Rules.refuse", "cancelled") in shadows(result)


async def test_a_policy_with_a_required_async_observer_is_tried(work):
    result = await run(once(*calls(2)), [work], [Shadow(RateLimit(1, 60, wait=False, name="rate"))])
    assert shadows(result) == [("rate", "rate_limit")]


def test_an_asyncio_guard_runs_on_its_own_loop(work):
    @guard
    async def slow(event: BeforeToolCallEvent):
        await asyncio.sleep(0.001)
        event.cancel = True

    async def main():
        async with Agent(ScriptedModel([call("work"), "done"]), tools=[work], hooks=[Shadow(slow)]) as agent:
            return await agent.invoke("go")

    assert shadows(asyncio.run(main())) == [("slow", "cancelled")]


def test_what_cannot_be_shadowed_is_refused():
    @around
    async def wrap(event: BeforeToolCallEvent):
        yield

    for wrong, message in (([], "Give what to try"), (wrap, "no action to wrap"), (Approval, "is a class")):
        with pytest.raises(TypeError, match=message):
            Shadow(wrong)


async def test_a_value_that_they_do_not_read_is_not_copied(work):
    held = []

    @guard
    def look(event: BeforeToolCallEvent):
        held.append(dict.get(event.state, "records"))
        event.state["seen"].append(event.input["n"])

    async with Agent(once(*calls(2)), tools=[work], hooks=[Shadow(look)], state={"records": [{}], "seen": []}) as agent:
        await agent.invoke("go")
        assert held[0] is held[1] and agent.state["seen"] == []
        assert agent.state["policies"]["Shadow"]["keys"] == {"seen": [0, 1]}


@pytest.mark.parametrize(
    ("policy", "advice"), [(RateLimit(1, 2, name="rate"), "wait=False"), (Summarize(4, name="brief"), "SlidingWindow")]
)
def test_a_policy_that_would_throttle_the_run_or_spend_its_budget_is_refused(policy, advice):
    with pytest.raises(TypeError, match=f"{policy.name}.*{advice}"):
        Shadow([ToolCallLimit(1), [policy]])
