import pytest

from actors import Agent, InvocationCancelled, tool
from actors.policies import Approval, ToolAccess
from actors.testing import call

from .support import answering, codes, once, run


@tool
async def wipe() -> None:
    """Delete everything."""


def offered(model):
    return [spec.name for spec in model.requests[0].tools]


@pytest.mark.parametrize(
    ("rules", "visible"),
    [
        ([{"deny": "wi*"}], ["work"]),
        ([{"allow": ["wipe"]}], ["wipe"]),
        ([{"allow": "w*", "deny": {"wipe"}}], ["work"]),
        ([{"allow": []}], []),
        ([{"deny": []}], ["work", "wipe"]),
        ([{"allow": "work"}, {"allow": "wipe"}], []),
    ],
)
async def test_what_is_denied_is_hidden_and_does_not_run(work, rules, visible):
    model = once(call("work"), call("wipe"))
    result = await run(model, [work, wipe], [ToolAccess(**rule) for rule in rules])
    assert offered(model) == [each.tool_name for each in result.tool_calls if each.status == "ok"] == visible


async def test_a_direct_call_is_refused(work, ran):
    async with Agent(once(), tools=[work], hooks=[ToolAccess(deny="work")]) as agent:
        assert (await agent.call_tool("work")).is_error
    assert ran == []


async def test_each_user_has_a_list_which_reaches_delegates(work, ran):
    access = ToolAccess(allow=lambda event: event.context["tools"])
    for tools, visible in [(["helper", "work"], ["work"]), (["helper"], [])]:
        inner = once(call("work"))
        helper = Agent(inner, tools=[work], name="helper").as_tool()
        await run(once(call("helper", prompt="go")), [helper], [access], context={"tools": tools})
        assert offered(inner) == visible
    assert ran == [0]


async def test_a_right_that_is_lost_during_a_pause_is_lost(work, ran):
    hooks = [ToolAccess(allow=lambda event: event.context), Approval()]
    async with Agent(once(call("work")), tools=[work], hooks=hooks) as agent:
        result = await agent.resume(answering(await agent.invoke("go", context=["work"])), context=[])
    assert (ran, codes(result)) == ([], ["tool_denied"])


@pytest.mark.parametrize("option", ["allow", "deny"])
async def test_a_user_with_no_list_gets_nothing(work, option):
    with pytest.raises(InvocationCancelled, match="hook_error"):
        await run(once(call("work")), [work], [ToolAccess(**{option: lambda event: None})])


async def test_a_mistyped_denial_is_refused(work):
    with pytest.raises(ValueError, match="Did you mean 'work'"):
        await run(["done"], [work], [ToolAccess(deny="wrok")])
