import anyio
import pytest

from actors import Agent, Answer, tool
from actors.policies import Approval, Retry, ToolCallLimit
from actors.stores import SQLiteStore
from actors.testing import ScriptedModel, call
from hookbus import BeforeModelCallEvent as Request
from hookbus import BeforeToolCallEvent, ToolUse, guard

from .support import answering, calls, codes, once, run, statuses


@tool
async def other(n: int = 0) -> str:
    """Something else."""
    return "other"


async def test_the_model_is_told_not_to_try_again_and_each_invocation_starts_afresh(work, ran):
    async with Agent(once(*calls(3)), tools=[work], hooks=[ToolCallLimit(2)]) as agent:
        await agent.invoke("one")
        result = await agent.invoke("two")
    assert ran == [0, 1, 0, 1]
    assert "Do not try again" in result.tool_calls[2].result.text
    assert [(d.subscriber, d.code) for d in result.decisions] == [("ToolCallLimit(2)", "tool_call_limit")]


@pytest.mark.parametrize("shape", ["one batch", "parallel batch", "ten turns"])
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("order", [1, -1])
async def test_a_limit_of_three_with_approval_lets_three_of_ten_run(tmp_path, ran, shape, restart, order):
    @tool(parallel=shape == "parallel batch")
    async def work(n: int) -> None:
        """Work."""
        ran.append(n)

    def play(request):
        made = sum(len(message.calls) for message in request.messages)
        return "done" if made == 10 else call("work", n=made) if shape == "ten turns" else calls(10)

    def build():
        hooks = [ToolCallLimit(3), Approval()][::order]
        return Agent(ScriptedModel(play), tools=[work], hooks=hooks, store=SQLiteStore(tmp_path / "db"), session="s")

    agent, asked = build(), []
    async with agent:
        result = await agent.invoke("go")
    while result.interrupts:
        asked += [question.input["n"] for question in result.interrupts]
        async with (agent := build() if restart else agent):
            result = await agent.resume(answering(result))
    assert sorted(ran) == asked == [0, 1, 2]
    assert codes(result) == ["tool_call_limit"] * 7


async def test_a_call_that_is_refused_gives_its_place_back(work, ran):
    odd = guard(lambda event: setattr(event, "cancel", event.input["n"] % 2 == 1), on=BeforeToolCallEvent, priority=-1)
    await run(once(*calls(8)), [work], [ToolCallLimit(3), odd])
    assert ran == [0, 2, 4]


async def test_limits_in_total_for_each_tool_and_for_some_tools_stand_side_by_side(work):
    batch = [*calls(3), *calls(3, "other")]
    ok, no = "ok", "cancelled"
    for limits, expected in [
        ([ToolCallLimit(2, per_tool=True)], [ok, ok, no, ok, ok, no]),
        ([ToolCallLimit(1, tools="oth*")], [ok, ok, ok, ok, no, no]),
        ([ToolCallLimit(3), ToolCallLimit(2, per_tool=True)], [ok, ok, no, ok, no, no]),
        ([ToolCallLimit(2), ToolCallLimit(2)], [ok, ok, no, no, no, no]),
        ([ToolCallLimit(0)], [no] * 6),
    ]:
        assert statuses(await run(once(*batch), [work, other], limits)) == expected


async def test_identical_calls_are_stopped_even_with_others_between(work, ran):
    batch = [call("work", n=0), call("work", n=1), call("work"), call("other", n=0), call("work", n=0)]
    result = await run(once(*batch), [work, other], [ToolCallLimit(identical=2)])
    assert ran == [0, 1, 0]
    assert codes(result) == ["repeated_call"]


async def test_an_edit_is_counted_as_the_call_that_it_becomes(work, ran):
    async with Agent(once(*calls(2)), tools=[work], hooks=[ToolCallLimit(identical=1), Approval()]) as agent:
        result = await agent.resume(answering(await agent.invoke("go")))
        result = await agent.resume(answering(result, Answer(True, input={"n": 0})))
    assert (ran, codes(result)) == ([0], ["repeated_call"])


async def test_a_delegate_draws_on_the_same_count_across_its_pauses(work, ran):
    limit = ToolCallLimit(3)
    helper = Agent(once(*calls(5)), tools=[work], hooks=[limit], name="helper")
    model = once(call("helper", prompt="work"))
    async with Agent(model, tools=[helper.as_tool()], hooks=[limit, Approval("work")]) as agent:
        result = await agent.invoke("go")
        while result.interrupts:
            result = await agent.resume(answering(result))
    assert (ran, statuses(result)) == ([0, 1], ["ok"])


async def test_one_instance_counts_for_each_agent_apart(work, ran):
    limit = ToolCallLimit(2)
    async with anyio.create_task_group() as group:
        for _ in range(20):
            group.start_soon(run, once(*calls(5)), [work], [limit])
    assert sorted(ran) == [0] * 20 + [1] * 20


async def test_a_retry_is_not_another_call(autojump_clock, ran):
    @tool(idempotent=True)
    async def flaky() -> None:
        """Fails twice."""
        ran.append(1)
        assert len(ran) > 2

    result = await run(once(call("flaky"), call("flaky")), [flaky], [ToolCallLimit(1), Retry(3)])
    assert (len(ran), statuses(result)) == (3, ["ok", "cancelled"])


async def test_a_call_id_that_comes_again_after_a_trim_counts_again(work, ran):
    def forget(event: Request):
        event.replace_history(event.history[:1])

    await run([*[ToolUse("call_0", "work", {})] * 4, "done"], [work], [forget, ToolCallLimit(2)])
    assert len(ran) == 2


async def test_a_call_that_began_keeps_its_place_when_it_is_refused_on_re_entry(work, ran):
    closed = []

    @tool(reentrant=True)
    async def errand() -> str:
        """Do something, then delegate."""
        ran.append("errand")
        return (await Agent(once(call("work")), tools=[work], name="clerk").invoke("go")).text

    @guard(tools="errand")
    def opening_hours(event: BeforeToolCallEvent):
        event.cancel = bool(closed and closed.pop())

    hooks = [ToolCallLimit(1, tools="errand"), Approval(when=lambda event: event.depth), opening_hours]
    async with Agent(ScriptedModel([call("errand"), call("errand"), "done"]), tools=[errand], hooks=hooks) as agent:
        result = await agent.invoke("go")
        closed.append(True)
        result = await agent.resume(answering(result))
    assert (ran, codes(result)) == (["errand"], ["cancelled", "tool_call_limit"])
