"""A handoff is no way out of a policy, and neither is the output guard."""

import pytest

from actors import Agent, InvocationCancelled, tool
from actors.policies import (
    Approval,
    Budget,
    Flow,
    RateLimit,
    Redact,
    Require,
    Retry,
    Shadow,
    ToolAccess,
    ToolCallLimit,
)
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeResultEvent, TextDeltaEvent, Usage, guard, hook, observer

from .support import answering, codes, once, run

WORK, HAND_OVER = call("work"), call("second")


@tool
async def look() -> str:
    """Look something up."""
    return "SECRET-1"


def second(script, *tools, **options):
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    return Agent(model, tools=tools, name="second", **options)


@pytest.mark.parametrize(
    ("policy", "code"),
    [
        (ToolCallLimit(2), "tool_call_limit"),
        (RateLimit(2, 60, wait=False), "rate_limit"),
        (Approval("work", handler=lambda event: False), "approval_denied"),
        (Require("work", after="look", that=lambda event, earlier: not earlier.result.text), "requirement_unmet"),
        (Flow(untrusted="look", acts="work"), "untrusted_context"),
    ],
)
async def test_the_first_agents_policy_refuses_the_seconds_call(work, ran, policy, code):
    tools = [look, second([WORK, "done"], work).as_tool(handoff=True)]
    result = await run([call("look"), HAND_OVER], tools, [policy, Shadow(ToolCallLimit(1, tools="look"))])
    assert (result.agent, codes(result), ran) == ("second", [code], [])


async def test_a_label_and_an_approval_hold_for_the_second_agent_after_a_restart(work, ran):
    def first():
        tools = [look, second(once(WORK), work).as_tool(handoff=True)]
        hooks = [Flow(untrusted="look", acts="work", ask=True), Approval("work")]
        return Agent(ScriptedModel([call("look"), HAND_OVER]), tools=tools, hooks=hooks, store=store, session="s")

    store = MemoryStore()
    async with first() as agent:
        await agent.invoke("go")
    async with first() as agent:
        result = await agent.invoke("again")
    assert [question.name for question in result.interrupts] == ["untrusted_context", "approval"]
    async with first() as agent:
        await agent.resume(answering(result))
    assert ran == [0]


async def test_the_second_agents_own_flow_knows_what_the_first_has_read_since(work, ran):
    flow = Flow(untrusted="look", acts="work")
    other = second([WORK, call("first"), WORK, "done"], work, hooks=[flow])
    first = Agent(ScriptedModel([HAND_OVER, call("look"), HAND_OVER]), tools=[look], name="first")
    await first.add_tools(other.as_tool(handoff=True))
    await other.add_tools(first.as_tool(handoff=True))
    async with first:
        assert (codes(await first.invoke("go")), ran) == (["untrusted_context"], [0])


async def test_a_budget_counts_both_agents(work, ran):
    other = second([turn(calls=[WORK], usage=Usage(100)), "done"], work)
    with pytest.raises(InvocationCancelled, match="budget_exceeded"):
        await run([turn(calls=[HAND_OVER], usage=Usage(100))], [other.as_tool(handoff=True)], [Budget(tokens=200)])
    assert ran == [0]


async def test_the_second_agents_tools_are_hidden_its_texts_scrubbed_and_its_model_retried(work, autojump_clock):
    model = ScriptedModel([turn(error=OSError("Busy.")), call("look"), "It is SECRET-2"])
    tools = [second(model, work, look, system="Know SECRET-3").as_tool(handoff=True)]
    hooks = [ToolAccess(deny="work"), Redact(r"SECRET-\d"), Retry(when=lambda event: True)]
    result = await run([HAND_OVER], tools, hooks)
    assert (result.text, [spec.name for spec in model.requests[0].tools]) == ("It is [redacted]", ["look"])
    assert "SECRET" not in repr([(request.system, list(request.messages)) for request in model.requests])


async def test_what_a_hook_puts_in_the_answer_is_scrubbed_before_its_guard_and_the_store():
    @hook
    def sign(event: BeforeResultEvent):
        event.text += " SECRET-1"

    @guard
    def review(event: BeforeResultEvent):
        event.interrupt("review", reason=event.text)

    store = MemoryStore()
    hooks = [Redact(r"SECRET-\d"), sign, review]
    async with Agent(ScriptedModel(["Done."]), hooks=hooks, store=store, session="s") as agent:
        result = await agent.resume(answering(await agent.invoke("go")))
    assert result.text == "Done. [redacted]"
    assert "SECRET" not in repr(await store.read("s", 0))


async def test_redact_and_a_shadowed_output_guard_hold_no_text_back(work):
    @guard
    def refuse(event: BeforeResultEvent):
        event.cancel = True

    shown = []
    hooks = [Redact("SECRET"), Shadow(refuse), observer(lambda event: shown.append(event.text), on=TextDeltaEvent)]
    result = await run([turn("First.", calls=[WORK]), "Then."], [work], hooks)
    assert ("".join(shown), [step.text for step in result.steps]) == ("First.Then.", ["First.", "", "Then."])
    assert [(made.slot, made.event) for made in result.decisions] == [("shadow", "BeforeResultEvent")]


async def test_an_output_guard_that_sends_the_model_back_spends_the_same_limits(work, ran):
    def send_back(event: BeforeResultEvent):
        if event.text == "first":
            event.follow_up = "Again."

    result = await run([WORK, "first", WORK, "done"], [work], [ToolCallLimit(1), send_back])
    assert (ran, codes(result)) == ([0], ["tool_call_limit"])
