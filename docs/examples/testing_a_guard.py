"""Test a guard's boundaries with no provider: over one event, and in a scripted run. pytest runs this file too."""

import asyncio

from actors import InvocationCancelled, query, tool
from actors.testing import ScriptedModel, call, dispatch_sync
from hookbus import BeforeToolCallEvent, Reason, Result, guard


@guard(tools="order")
def purchasing(event: BeforeToolCallEvent) -> None:
    if event.input["units"] > 1000:
        event.stop(Reason("runaway_order", "This order needs looking into."))
    elif event.input["units"] > 10 and not event.interrupt("large-order", answer_type=bool):
        event.cancel = Reason("declined", "The buyer declined.")


def ordering(units: int) -> BeforeToolCallEvent:
    return BeforeToolCallEvent(tool_name="order", input={"units": units})


def test_a_small_order_goes_through() -> None:
    assert dispatch_sync(ordering(10), [purchasing]).verdict == "allowed"


def test_a_large_order_reaches_the_buyer() -> None:
    assert dispatch_sync(ordering(11), [purchasing]).verdict == "asked"
    assert dispatch_sync(ordering(11), [purchasing], answers={"large-order": True}).verdict == "allowed"


def test_a_declined_order_gives_a_safe_reason() -> None:
    outcome = dispatch_sync(ordering(11), [purchasing], answers={"large-order": False})
    assert outcome.event.cancel == Reason("declined", "The buyer declined.")


def test_a_runaway_order_never_runs_and_ends_the_run() -> None:
    placed: list[int] = []

    @tool
    def order(units: int) -> None:
        placed.append(units)

    async def run() -> Result:
        model = ScriptedModel([call("order", units=5), call("order", units=1001), call("order", units=5)])
        return await query("Restock.", model=model, tools=[order], hooks=[purchasing])

    try:
        result = asyncio.run(run())
    except InvocationCancelled as stopped:
        assert (stopped.reason.code, placed) == ("runaway_order", [5])
    else:
        raise AssertionError(f"The run went on to {result.stop_reason}.")


if __name__ == "__main__":
    for name, test in list(globals().items()):
        if name.startswith("test_"):
            test()
            print("passed:", name)
