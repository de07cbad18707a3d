"""`system=function`, and the tools that `SessionStartEvent` lists."""

import anyio
import pytest

from actors import Agent
from actors.testing import call
from hookbus import BeforeModelCallEvent, SessionStartEvent, guard

from ..support import approval, playing, resumed, run

REFUND = call("refund", amount=5)


def greet(event: BeforeModelCallEvent):
    return f"Serve {event.context}."


async def greet_async(event: BeforeModelCallEvent):
    await anyio.sleep(0)
    return greet(event)


@pytest.mark.parametrize("system", [greet, greet_async, lambda event: greet_async(event)])
async def test_a_function_sets_this_agents_instructions_and_no_delegates(system):
    judged = []
    note = guard(lambda event: judged.append((event.agent, event.system)), on=BeforeModelCallEvent)
    helper = Agent(playing(), name="helper")
    model = playing(call("helper", prompt="Help."))
    await run(Agent(model, tools=[helper.as_tool()], hooks=[note], system=system), context="Ann")
    assert judged == [("agent", "Serve Ann."), ("helper", None), ("agent", "Serve Ann.")]
    assert [request.system for request in model.requests] == ["Serve Ann."] * 2


async def test_it_is_called_again_after_a_restart(shop, store):
    model = playing(REFUND)
    options = {"tools": [shop], "hooks": [approval()], "system": greet, "store": store, "session": "s"}
    await run(Agent(model, **options), context="Ann")
    await resumed(Agent(model, **options), context="Bo")
    assert [request.system for request in model.requests] == ["Serve Ann.", "Serve Bo."]


@pytest.mark.parametrize(
    ("broken", "kind", "words"),
    [(lambda: {}["plan"], KeyError, "system function of 'agent'"), (lambda: 5, TypeError, "Return a text")],
)
async def test_one_that_fails_is_named_and_loses_nothing(broken, kind, words, shop, store):
    def system(event):
        return broken() if len(event.history) == 3 else "Be brief."

    options = {"tools": [shop], "system": system, "store": store, "session": "s"}
    with pytest.raises(kind, match=words):
        await run(Agent(playing(REFUND), **options), "Refund it.")
    model = playing(REFUND)
    assert (await run(Agent(model, **options), "Well?")).text == "done"
    first, _, result, *_ = model.requests[0].messages
    assert (first.text, result.results[0].text, shop.ran) == ("Refund it.", "refunded 5 EUR", [5])


async def test_the_session_starts_with_the_specs_of_the_tools(shop, log):
    await run(Agent(model := playing(), tools=[shop.refund, shop.look], hooks=[log]))
    (started,) = log.of(SessionStartEvent)
    assert [spec.name for spec in started.tools] == ["refund", "look"]
    assert started.tools == model.requests[0].tools
