"""Wherever a value is judged, 7.0 is 7, 19.99 is a multiple of 0.01, and "main\\n" is no match of `^main$`."""

import json
from contextlib import suppress
from typing import Annotated

import msgspec
import pytest
from msgspec import Meta

from actors import Agent, Answer, AnswerError, InvocationCancelled, ToolContext, tool
from actors.testing import ScriptedModel, call
from hookbus import BeforeModelCallEvent, BeforeToolCallEvent, ToolSpec, guard

from .support import at_once, taking


class Push(msgspec.Struct):
    count: int
    fee: Annotated[float, Meta(multiple_of=0.01)]
    branch: Annotated[str, Meta(pattern="^main$")]


PLAIN = {"count": 1, "fee": 1.0, "branch": "main"}


async def as_input(value):
    await at_once(made := taking(Push), {"value": value})
    return made.got


async def as_rewrite(value):
    def rewrite(event: BeforeToolCallEvent):
        event.input = {"value": value}

    await at_once(made := taking(Push), {"value": PLAIN}, [rewrite])
    return made.got


async def answered(answer, answer_type):
    heard = []

    @guard
    def ask(event: BeforeToolCallEvent):
        heard.append(event.interrupt("push", answer_type=answer_type))

    made = taking(Push)
    async with Agent(ScriptedModel([call("take", value=PLAIN), "Done."]), tools=[made], hooks=[ask]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        with suppress(AnswerError):
            await agent.resume({question.id: answer})
    return heard, made.got


async def as_answer(value):
    return (await answered(value, Push))[0]


async def as_answer_to_a_tool(value):
    heard = []

    @tool(reentrant=True)
    async def ask(context: ToolContext) -> None:
        heard.append(context.interrupt("push", answer_type=Push))

    async with Agent(ScriptedModel([call("ask"), "Done."]), tools=[ask]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        with suppress(AnswerError):
            await agent.resume({question.id: value})
    return heard


async def as_edit(value):
    return (await answered(Answer(True, input={"value": value}), bool))[1]


async def as_output(value):
    async with Agent(ScriptedModel(lambda request: json.dumps(value))) as agent:
        with suppress(InvocationCancelled):
            return [(await agent.invoke("Go.", output=Push)).output]
    return []


async def by_a_schema_alone(value):
    got = []

    def offer(event: BeforeModelCallEvent):
        event.tools = [ToolSpec("push", "", msgspec.json.schema(Push)["$defs"]["Push"])]

    def supply(event: BeforeToolCallEvent):
        got.append(Push(**event.input))
        event.result = "Pushed."

    async with Agent(ScriptedModel([call("push", **value), "Done."]), hooks=[offer, supply]) as agent:
        await agent.invoke("Go.")
    return got


@pytest.mark.parametrize(
    "judge", [as_input, as_rewrite, as_edit, as_answer, as_answer_to_a_tool, as_output, by_a_schema_alone]
)
async def test_a_number_is_the_decimal_that_it_is_written_as_and_an_anchor_takes_no_newline(judge):
    (got,) = await judge({"count": 7.0, "fee": 19.99, "branch": "main"})
    assert (got, type(got.count)) == (Push(7, 19.99, "main"), int)
    for wrong in {"count": 7.5}, {"fee": 19.995}, {"branch": "main\n"}:
        assert await judge(PLAIN | wrong) == []
