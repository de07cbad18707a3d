"""A Pydantic model is taken wherever a value is."""

import json

import pydantic
import pytest

from actors import Agent, Answer, tool
from actors.stores import MemoryStore
from actors.testing import ScriptedModel, call
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, guard

from .support import after_a_restart, at_once, taking


class Order(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")


ORDER, PLAIN, OTHER = Order(orderId=7), {"orderId": 7}, {"value": {"orderId": 1}}


async def test_as_the_input_of_a_scripted_call_a_direct_call_a_rewrite_and_an_edit():
    def rewrite(event: BeforeToolCallEvent):
        event.input = {"value": ORDER}

    made = taking(Order)
    await at_once(made, {"value": ORDER})
    await at_once(made, OTHER, [rewrite])
    await after_a_restart(made, OTHER, answer=Answer(True, input={"value": ORDER}))
    async with Agent(ScriptedModel([]), tools=[made]) as agent:
        await agent.call_tool("take", {"value": ORDER})
    assert made.got == [ORDER] * 4


@pytest.mark.parametrize("kind", [BeforeToolCallEvent, AfterToolCallEvent])
async def test_as_a_result_that_a_hook_supplies_or_rewrites(kind):
    def supply(event: kind):
        event.result = {"orders": [ORDER]}

    assert json.loads((await at_once(taking(Order), OTHER, [supply])).result.text) == {"orders": [PLAIN]}


async def test_as_a_questions_reason_and_its_answer_across_a_restart():
    heard, store, model = [], MemoryStore(), ScriptedModel([call("take", **OTHER), "Done."])

    @guard
    def ask(event: BeforeToolCallEvent):
        heard.append(event.interrupt("which", reason=ORDER, answer_type=list[Order]))

    options = {"tools": [taking(Order)], "hooks": [ask], "store": store, "session": "s"}
    async with Agent(model, **options) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
    async with Agent(model, **options) as agent:
        await agent.resume({question.id: [ORDER]})
    assert (question.reason, heard) == (PLAIN, [[ORDER]])


async def test_as_the_output_that_a_final_tool_gives():
    finish = tool(lambda: ORDER, name="finish", final=True)
    async with Agent(ScriptedModel([call("finish")]), tools=[finish]) as agent:
        assert (await agent.invoke("Go.", output=Order)).output == ORDER
