"""A broken hook or guard refuses, a broken observer is only reported, and neither crashes the loop."""

from contextlib import asynccontextmanager

import anyio
import pytest

from actors.testing import call, turn
from hookbus import (
    Actor,
    ActorDied,
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    guard,
    hook,
    observer,
)

from ..support import any_depth, cancelled, chain, run

REFUND = call("refund", amount=5)
BUG = KeyError("a bug")


def raises(event):
    raise BUG


async def raises_later(event):
    await anyio.sleep(1)
    raise BUG


async def hangs(event):
    await anyio.sleep_forever()


def returns(event):
    return False


@any_depth
@pytest.mark.parametrize("mark", [hook, guard])
@pytest.mark.parametrize(
    ("broken", "code"),
    [(raises, "hook_error"), (raises_later, "hook_error"), (returns, "hook_error"), (hangs, "hook_timeout")],
)
async def test_one_that_raises_times_out_or_returns_a_value_cancels(
    depth, mark, broken, code, shop, log, autojump_clock
):
    hooks = [mark(broken, on=BeforeToolCallEvent, tools="refund"), log]
    result = await run(chain(depth, REFUND, tools=[shop], hooks=hooks))
    assert (shop.ran, result.text, log.of(AfterToolCallEvent)[0].reason.code) == ([], "done", code)
    assert [(event.source, event.code, event.depth) for event in log.of(ErrorEvent)] == [(broken.__name__, code, depth)]


@pytest.mark.parametrize(("on_error", "ran"), [("cancel", []), ("ignore", [5])])
async def test_its_writes_are_undone(on_error, ran, shop):
    @hook(on_error=on_error)
    def half_done(event: BeforeToolCallEvent):
        event.input = {"amount": 999}
        raise BUG

    result = await run(chain(0, REFUND, tools=[shop], hooks=[half_done]))
    assert (shop.ran, result.tool_calls[0].input["amount"]) == (ran, 5)


async def test_error_event_has_the_original_exception_and_the_model_only_its_type(shop, log):
    result = await run(chain(0, REFUND, tools=[shop], hooks=[guard(raises, on=BeforeToolCallEvent), log]))
    assert log.of(ErrorEvent)[0].error is BUG
    assert result.tool_calls[0].result.text == "Refused, because the guard 'raises' failed (KeyError)."


async def test_a_broken_after_hook_withholds_the_result(shop):
    await run(agent := chain(0, REFUND, tools=[shop], hooks=[hook(raises, on=AfterToolCallEvent)]))
    assert agent.messages[2].results[0].text == (
        "The call ran, but its result was withheld. Refused, because the hook 'raises' failed (KeyError)."
    )


@pytest.mark.parametrize("kind", [BeforeInvocationEvent, BeforeModelCallEvent, AfterModelCallEvent])
async def test_where_the_run_cannot_go_on_it_ends_as_cancelled_and_the_agent_lives(kind):
    async with chain(0) as agent:
        assert (await cancelled(agent.invoke("Go.", hooks=[hook(raises, on=kind)]))).reason.code == "hook_error"
        assert (await agent.invoke("Again.")).text == "done"


async def test_a_dead_guard_denies(shop, autojump_clock):
    class Doomed(Actor):
        max_restarts = 0

        @asynccontextmanager
        async def lifespan(self):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(raises_later, None)
                yield

        @guard
        def allow(self, event: BeforeToolCallEvent):
            pass

    with pytest.raises(ActorDied):
        async with chain(0, turn(calls=[REFUND], delay=5), tools=[shop], hooks=[Doomed()]) as agent:
            result = await agent.invoke("Go.")
    assert (shop.ran, result.tool_calls[0].status) == ([], "cancelled")


@pytest.mark.parametrize("broken", [raises, raises_later, hangs])
async def test_an_observers_failure_is_only_reported(broken, shop, log, autojump_clock):
    result = await run(chain(0, REFUND, tools=[shop], hooks=[observer(broken, on=AgentEvent), log]))
    assert (shop.ran, result.text) == ([5], "done")
    assert {event.source for event in log.of(ErrorEvent)} == {broken.__name__}


async def test_a_required_observers_failure_cancels(shop, autojump_clock):
    await run(chain(0, REFUND, tools=[shop], hooks=[observer(raises_later, on=BeforeToolCallEvent, required=True)]))
    assert shop.ran == []


async def test_a_broken_subscriber_to_errors_and_endings_does_not_cost_the_result(shop):
    hooks = [hook(raises, on=ErrorEvent | AfterInvocationEvent)]
    assert (await run(chain(0, call("fail"), tools=[shop], hooks=hooks))).text == "done"


async def test_a_providers_error_keeps_its_own_type(log):
    with pytest.raises(ConnectionError) as caught:
        await run(chain(0, turn(error=ConnectionError("reset")), hooks=[log]))
    seen = [log.of(kind)[0].error for kind in (AfterModelCallEvent, ErrorEvent, AfterInvocationEvent)]
    assert seen == [caught.value] * 3


async def test_a_tools_error_keeps_its_own_type_and_goes_back_to_the_model(shop, log):
    result = await run(chain(0, call("fail"), tools=[shop], hooks=[log]))
    assert [type(log.of(kind)[0].error) for kind in (AfterToolCallEvent, ErrorEvent)] == [LookupError] * 2
    assert (result.tool_calls[0].result.text, result.text) == ("LookupError: SECRET is missing", "done")


async def test_a_guard_that_cancels_the_report_of_a_failure_ends_the_run(shop):
    def broken(event: BeforeToolCallEvent):
        raise BUG

    @guard
    def strict(event: ErrorEvent):
        event.cancel = "No failure is tolerated."

    ending = await cancelled(run(chain(0, REFUND, tools=[shop], hooks=[broken, strict])))
    assert ending.reason.message == "No failure is tolerated."
    assert [(d.subscriber, d.slot) for d in ending.result.decisions] == [("broken", "cancel"), ("strict", "stop")]
