import json

import anyio
import pytest

from actors import Agent, tool
from actors.policies import Approval, Require, Retry, SlidingWindow
from actors.stores import SQLiteStore, fork
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, hook

from .support import codes, once, run, statuses


@tool
async def get(id: int | None = None, fare: str = "flex") -> str:
    """Look a booking up."""
    if fare == "lost":
        raise LookupError
    return fare


@tool
async def drop(id: float | None = None) -> str:
    """Cancel a booking."""
    return "dropped"


TOOLS = [get, drop]
LOOKED_UP = Require("drop", after="get", same="id")
FLEXIBLE = Require("dr*", after="g*", same=["id"], that=lambda event, earlier: earlier.result.text == "flex")


async def test_a_call_needs_a_success_with_the_same_values():
    batch = [call("drop", id=1), call("get", id=1), call("drop", id=2), call("drop", id=1)]
    batch += [call("get", id=3, fare="lost"), call("drop", id=3), call("get"), call("drop")]
    result = await run(once(*batch), TOOLS, [LOOKED_UP])
    assert statuses(result) == ["cancelled", "ok", "cancelled", "ok", "error", "cancelled", "ok", "cancelled"]
    assert set(codes(result)) == {"requirement_unmet"}
    assert result.tool_calls[0].result.text == "Call get first, with the same id."


async def test_that_judges_the_latest_such_call_and_the_decision_cites_it():
    batch = [call("get", id=1), call("get", id=1, fare="basic"), call("get", id=2), call("drop", id=1)]
    result = await run(once(*batch, call("drop", id=2)), TOOLS, [FLEXIBLE])
    assert statuses(result)[3:] == ["cancelled", "ok"]
    assert [made.causes for made in result.decisions] == [(result.tool_calls[1].call_id,)]


async def test_that_gets_the_call_as_the_result_lists_it():
    seen = []
    rule = Require("drop", after="get", that=lambda event, earlier: seen.append(earlier), message="No.")
    result = await run(once(call("get", id=1), call("drop")), TOOLS, [rule])
    assert (seen, result.tool_calls[1].result.text) == ([result.tool_calls[0]], "No.")


async def later(event, earlier):
    return True


@pytest.mark.parametrize("that", [lambda event, earlier: 1 / 0, lambda event, earlier: later(event, earlier)])
async def test_a_condition_that_breaks_refuses(that):
    result = await run(once(call("get"), call("drop")), TOOLS, [Require("drop", after="get", that=that)])
    assert codes(result) == ["hook_error"]


async def test_a_supplied_result_counts_and_a_withheld_one_does_not():
    def supply(event: BeforeToolCallEvent):
        if event.tool_name == "get":
            event.result = "flex"

    def withhold(event: AfterToolCallEvent):
        event.cancel = event.input["id"] == 2

    batch = [call(name, id=id) for id in (1, 2) for name in ("get", "drop")]
    result = await run(once(*batch), TOOLS, [FLEXIBLE, supply, withhold])
    assert statuses(result) == ["supplied", "ok", "supplied", "cancelled"]


@pytest.mark.parametrize(("per", "status"), [("session", "ok"), ("invocation", "cancelled")])
async def test_what_it_remembers_outlives_a_trim_a_restart_a_fork_and_a_change_of_the_rule(tmp_path, per, status):
    store = SQLiteStore(tmp_path / "db")

    def desk(session, limit, *batch):
        rule = Require("drop", after="get", same="id", per=per, that=lambda _, old: len(old.result.text) < limit)
        return Agent(once(*batch), tools=TOOLS, hooks=[rule, SlidingWindow(2)], store=store, session=session)

    async with desk("s", 1, call("get", id=1)) as agent:
        await agent.invoke("go")
    await fork(store, "s", "copy")
    async with desk("copy", 9, call("drop", id=1)) as agent:
        assert statuses(await agent.invoke("go")) == [status]


async def test_a_delegates_call_and_its_callers_count_for_each_other():
    clerk = Agent(once(call("drop", id=1), call("get", id=2)), tools=TOOLS, name="clerk")
    script = [call("get", id=1), call("clerk", prompt="go"), call("drop", id=2), "done"]
    assert codes(await run(script, [*TOOLS, clerk.as_tool()], [LOOKED_UP])) == []


@pytest.mark.parametrize(("size", "count", "kept"), [(4, 600, 256), (70_000, 40, 16)])
async def test_it_forgets_the_oldest_calls(size, count, kept):
    rule = Require("drop", after="get", same="id", that=lambda event, earlier: True)
    async with Agent(ScriptedModel([]), tools=TOOLS, hooks=[rule]) as agent:
        for id in range(count):
            await agent.call_tool("get", {"id": id, "fare": "x" * size})
        assert len(json.dumps(agent.state)) < kept * 1.2 * (size + 100) * 2
        assert not (await agent.call_tool("drop", {"id": count - kept})).is_error
        assert (await agent.call_tool("drop", {"id": 0})).is_error


@pytest.mark.parametrize(
    "options", [{"that": later}, {"that": lambda event: True}, {"same": {"a": "b"}}, {"message": " "}, {"per": "day"}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Require("drop", after="get", **options)


ONCE = Require(
    "pay", after=["get", "pay", "drop"], same="id", that=lambda event, earlier: earlier.result.text == "flex"
)


@pytest.fixture
def pay(ran):
    @tool(parallel=True, timeout=5)
    async def pay(id: int, how: str = "ok") -> str:
        """Pay a booking back."""
        ran.append(id)
        await anyio.sleep(10 if how == "slow" else 1)
        if how == "broken":
            raise OSError
        return "paid"

    return pay


@pytest.mark.parametrize("how", ["slow", "broken", "withheld"])
async def test_a_call_that_began_and_did_not_succeed_voids_the_look_up(autojump_clock, pay, ran, how):
    def withhold(event: AfterToolCallEvent):
        event.cancel = event.input.get("how") == "withheld"

    script = [call("get", id=1), call("pay", id=1, how=how), call("pay", id=1), call("get", id=1), call("pay", id=1)]
    result = await run([*script, "done"], [*TOOLS, pay], [ONCE, withhold])
    assert (ran, statuses(result)[2:]) == ([1, 1], ["cancelled", "ok", "ok"])


async def test_so_does_one_that_the_rule_does_not_judge(autojump_clock, pay, ran):
    withhold = hook(lambda event: setattr(event, "cancel", True), on=AfterToolCallEvent, tools="drop")
    await run([call("get", id=1), call("drop", id=1), call("pay", id=1), "done"], [*TOOLS, pay], [ONCE, withhold])
    assert ran == []


async def test_one_look_up_serves_one_of_the_calls_that_run_together(autojump_clock, pay, ran):
    batch = [call("get", id=1), call("get", id=2), *(call("pay", id=id) for id in (1, 1, 2))]
    await run(once(*batch), [*TOOLS, pay], [ONCE])
    assert sorted(ran) == [1, 2]


@pytest.mark.parametrize("delays", [(1, 1), (1, 3)])
async def test_or_of_those_that_delegates_have_waited_to_make(autojump_clock, pay, ran, delays):
    async def agree(event):
        await anyio.sleep(next(waits))
        return True

    @tool(parallel=True)
    async def clerk() -> None:
        """Have a clerk pay."""
        await Agent(once(call("pay", id=1)), tools=[pay]).invoke("go")

    waits = iter(delays)
    batch = [call("get", id=1), call("clerk"), call("clerk")]
    await run(once(*batch), [*TOOLS, pay, clerk], [ONCE, Approval("pay", handler=agree)])
    assert ran == [1]


async def test_a_call_that_never_began_leaves_the_look_up(autojump_clock, pay, ran):
    model = once(call("get", id=1), call("pay", id=1), call("pay", id=1))
    async with Agent(model, tools=[*TOOLS, pay], hooks=[ONCE, Approval("pay")]) as agent:
        first, second = (await agent.invoke("go")).interrupts
        result = await agent.resume({first.id: False, second.id: True})
    assert statuses(result) == ["ok", "cancelled", "ok"]


async def test_an_idempotent_tool_is_still_retried(autojump_clock, ran):
    @tool(idempotent=True)
    async def pay(id: int) -> None:
        """Fail once."""
        ran.append(id)
        if len(ran) == 1:
            raise OSError

    result = await run(once(call("get", id=1), call("pay", id=1)), [*TOOLS, pay], [ONCE, Retry()])
    assert statuses(result) == ["ok", "ok"]
