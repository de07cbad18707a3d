"""Every tool call passes the same subscribers."""

import anyio
import pytest

from actors import Agent, Tool, tool
from actors.testing import call
from hookbus import AfterToolCallEvent, BeforeModelCallEvent, BeforeToolCallEvent, ToolSpec, guard, open_bus

from ..support import answering, any_depth, approval, chain, playing, resumed, run, setting, way_back

REFUND = call("refund", amount=5)
deny = setting(BeforeToolCallEvent, "cancel", "No.", mark=guard, tools="refund")
hide = setting(BeforeModelCallEvent, "tools", ())


@any_depth
async def test_a_call_passes_the_roots_guards_at_any_depth(depth, shop, log):
    await run(chain(depth, REFUND, tools=[shop], hooks=[deny, log]))
    assert (shop.ran, log.statuses("refund")) == ([], ["cancelled"])


@any_depth
async def test_a_call_passes_the_invocations_guards_at_any_depth(depth, shop, log):
    await run(chain(depth, REFUND, tools=[shop]), hooks=[deny, log])
    assert (shop.ran, log.statuses("refund")) == ([], ["cancelled"])


@any_depth
async def test_a_call_passes_the_buss_guards_at_any_depth(depth, shop, log):
    async with open_bus() as bus:
        bus.subscribe([deny, log])
        await (await bus.spawn(chain(depth, REFUND, tools=[shop]))).invoke("Go.")
    assert (shop.ran, log.statuses("refund")) == ([], ["cancelled"])


async def test_a_buss_guards_hear_an_agent_that_another_bus_started_first(shop):
    child = chain(0, REFUND, tools=[shop], name="child")
    async with open_bus() as bus:
        bus.subscribe(deny)
        await bus.spawn(chain(0, tools=[child.as_tool()]))
        result = await (await bus.spawn(child)).invoke("Go.")
    assert (shop.ran, result.tool_calls[0].status) == ([], "cancelled")


async def test_a_direct_call_passes_them(shop):
    async with chain(0, tools=[shop], hooks=[deny]) as agent:
        result = await agent.call_tool("refund", {"amount": 5})
    assert (shop.ran, result.text, result.is_error) == ([], "No.", True)


async def test_a_direct_call_on_another_agent_from_inside_a_tool_passes_them(shop, log):
    @tool
    async def sidestep() -> str:
        return (await Agent(playing(), tools=[shop]).call_tool("refund", {"amount": 5})).text

    await run(chain(0, call("sidestep"), tools=[sidestep, shop], hooks=[deny, log]))
    assert (shop.ran, log.statuses("refund")) == ([], ["cancelled"])


@any_depth
async def test_a_streamed_call_passes_them(depth, shop):
    async with chain(depth, REFUND, tools=[shop], hooks=[deny]) as agent, agent.stream("Go.") as events:
        closings = [event async for event in events if isinstance(event, AfterToolCallEvent)]
    assert (shop.ran, closings[0].status) == ([], "cancelled")


async def test_a_tool_that_is_no_python_function_passes_them():
    ran = []

    class Remote(Tool):
        def validate(self, input):
            return input

        async def run(self, input, context):
            ran.append(input)

    result = await run(chain(0, REFUND, tools=[Remote(ToolSpec("refund"))], hooks=[deny]))
    assert (ran, result.tool_calls[0].status) == ([], "cancelled")


async def test_a_delegate_that_a_sync_tool_invokes_from_its_thread_passes_them(shop, log):
    on_the_loop = way_back()

    @tool
    def outsource() -> str:
        return on_the_loop(chain(0, REFUND, tools=[shop]).invoke, "Go.").text

    await run(chain(0, call("outsource"), tools=[outsource, shop], hooks=[deny, log]))
    assert (shop.ran, log.statuses("refund")) == ([], ["cancelled"])


async def test_a_delegate_that_outlives_its_tool_still_passes_them(shop):
    go, results = anyio.Event(), []

    async def later():
        await go.wait()
        results.append(await chain(0, REFUND, tools=[shop]).invoke("Go."))

    @tool
    async def detach() -> None:
        tasks.start_soon(later)

    async with chain(0, call("detach"), tools=[detach, shop]) as agent, anyio.create_task_group() as tasks:
        await agent.invoke("Go.", hooks=[deny])
        go.set()
    assert (shop.ran, results[0].tool_calls[0].status) == ([], "cancelled")


async def test_a_tool_that_a_hook_took_out_of_the_request_is_refused_if_called(shop):
    (refused,) = (await run(chain(0, REFUND, tools=[shop], hooks=[hide]))).tool_calls
    assert (shop.ran, refused.status) == ([], "invalid")
    assert refused.result.text == "There is no tool named 'refund'. The tools are: none."


async def test_a_tool_taken_out_of_the_request_is_still_refused_after_a_restart(shop, store):
    def only_refund(event: BeforeModelCallEvent):
        event.tools = [spec for spec in event.tools if spec.name == "refund"]

    def build():
        return chain(0, [REFUND, call("fail")], tools=[shop], hooks=[only_refund, approval()], store=store, session="s")

    await run(build())
    result = await resumed(build())
    assert (shop.ran, [made.status for made in result.tool_calls]) == ([5], ["ok", "invalid"])


async def test_a_guard_added_during_a_pause_reaches_the_paused_delegate(shop):
    async with chain(2, REFUND, tools=[shop], hooks=[approval()]) as agent:
        paused = await agent.invoke("Go.")
        agent.add_hook(deny)
        assert (await agent.resume(answering(paused))).stop_reason == "end_turn"
    assert shop.ran == []


def test_a_tool_that_runs_on_the_providers_servers_is_refused():
    with pytest.raises(TypeError, match="cannot be guarded"):
        Agent(playing(), tools=[{"type": "web_search_20250305", "name": "web_search"}])
