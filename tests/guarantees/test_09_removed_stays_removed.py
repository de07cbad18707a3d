"""Nothing is sent, streamed, stored or observed before its hooks have finished."""

import logging

import pytest

from actors import Agent, InvocationPaused, Model, ToolContext, journal, tool
from actors.model import ModelReply
from actors.stores import MemoryStore, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    ErrorEvent,
    Message,
    TextDeltaEvent,
    Thinking,
    guard,
    hook,
    to_record,
)

from ..support import answering, any_depth, approval, cancelled, chain, playing, run, setting

LEAK = turn(chunks=["The key is SEC", "RET."])


def scrub_prompt(event: BeforeInvocationEvent):
    event.prompt = event.prompt.replace("SECRET", "***")


def scrub_reply(event: AfterModelCallEvent):
    event.message = event.message.text.replace("SECRET", "***")


def scrub_result(event: AfterToolCallEvent):
    event.result = event.result.text.replace("SECRET", "***")


def broken(event):
    raise ValueError("SECRET")


@tool
async def read() -> str:
    return "The key is SECRET."


def streamed(log):
    return "".join(event.text for event in log.of(TextDeltaEvent))


async def everything(store, log):
    """All that was stored, streamed or observed. Each request was made from an observed history."""
    stored = [journal.encode(entry) async for entry in read_entries(store, "s")]
    return repr([stored, streamed(log), [(e, e.history, to_record(e, payloads=True)) for e in log.events]])


async def test_a_prompt_is_not_sent_stored_or_observed_before_its_hooks(store, log):
    model = playing()
    await run(Agent(model, hooks=[scrub_prompt, log], store=store, session="s"), "The key is SECRET.")
    assert model.requests[0].messages == [Message.user("The key is ***.")]
    assert "SECRET" not in await everything(store, log)


@any_depth
@pytest.mark.parametrize("step", [LEAK, call("read"), call("fail")], ids=["reply", "result", "error text"])
async def test_nor_is_a_reply_a_result_or_an_error_text(depth, step, shop, store, log):
    await run(chain(depth, step, tools=[read, shop], hooks=[scrub_reply, scrub_result, log], store=store, session="s"))
    seen = await everything(store, log)
    assert "***" in seen and "SECRET" not in seen


@pytest.mark.parametrize(("kind", "scrub"), [(BeforeInvocationEvent, scrub_prompt), (AfterToolCallEvent, scrub_result)])
async def test_nor_while_a_guard_asks_about_it(kind, scrub, store, log):
    ask = guard(lambda event: event.interrupt("show") and None, on=kind, name="ask")
    async with chain(0, call("read"), tools=[read], hooks=[scrub, ask, log], store=store, session="s") as agent:
        await agent.invoke("SECRET" if kind is BeforeInvocationEvent else "Go.")
    seen = await everything(store, log)
    assert "***" in seen and "SECRET" not in seen


@pytest.mark.parametrize("kind", [BeforeInvocationEvent, AfterModelCallEvent])
async def test_nor_when_its_hook_breaks(kind, store, log):
    agent = chain(0, LEAK, hooks=[hook(broken, on=kind), log], store=store, session="s")
    await cancelled(run(agent, "SECRET" if kind is BeforeInvocationEvent else "Go."))
    assert "SECRET" not in await everything(store, log)


async def test_a_direct_calls_input_is_not_stored_before_its_hooks(shop, store, log):
    hooks = [setting(BeforeToolCallEvent, "input", {"item": "***"}), approval(tools="look"), log]
    async with chain(0, tools=[shop], hooks=hooks, store=store, session="s") as agent:
        with pytest.raises(InvocationPaused):
            await agent.call_tool("look", {"item": "SECRET"})
        await agent.resume(answering(agent))
    assert shop.ran == ["***"]
    assert "SECRET" not in await everything(store, log)


async def test_what_a_judge_was_shown_is_not_stored(store, log):
    async def consult(event: AfterToolCallEvent):
        await Agent(ScriptedModel(["Remove SECRET."])).invoke(event.result.text)
        event.result = "***"

    await run(chain(0, call("read"), tools=[read], hooks=[consult], store=store, session="s"))
    assert "SECRET" not in await everything(store, log)


@pytest.mark.parametrize("mark", [hook, guard])
@pytest.mark.parametrize(("streaming", "first"), [(False, AfterModelCallEvent), (True, TextDeltaEvent)])
async def test_deltas_are_held_back_unless_the_subscriber_says_streaming(mark, streaming, first, log):
    await run(chain(0, LEAK, hooks=[mark(lambda event: None, on=AfterModelCallEvent, streaming=streaming), log]))
    assert type(log.of(TextDeltaEvent | AfterModelCallEvent)[0]) is first
    deltas = [(event.text, event.final) for event in log.of(TextDeltaEvent)]
    assert deltas == [("The key is SEC", False), ("RET.", False), ("", True)]


async def test_a_reply_that_is_retried_is_never_streamed(log):
    def again(event: AfterModelCallEvent):
        event.retry = "SECRET" in event.message.text

    await run(Agent(ScriptedModel([LEAK, "Clean."]), hooks=[again, log]))
    assert streamed(log) == "Clean."


@pytest.mark.parametrize("others", [[], [setting(AfterModelCallEvent, "cancel", False)]], ids=["live", "held back"])
async def test_what_a_hook_removed_from_the_stream_is_not_in_the_history(others, log):
    def scrub_delta(event: TextDeltaEvent):
        event.text = event.text.replace("SECRET", "***")

    result = await run(agent := chain(0, "The key is SECRET.", hooks=[scrub_delta, others, log]))
    assert streamed(log) == result.text == agent.messages[1].text == "The key is ***."


async def test_exception_objects_and_context_stay_in_the_process(shop, log, caplog):
    @tool
    async def who(context: ToolContext) -> str:
        return repr(context)

    caplog.set_level(logging.INFO)
    store, hooks = MemoryStore(), [scrub_result, guard(broken, on=BeforeToolCallEvent, tools="refund"), log]
    steps = [call("fail"), call("refund", amount=1), call("who")], turn(error=OSError("SECRET"))
    with pytest.raises(OSError):
        await run(chain(0, *steps, tools=[shop, who], hooks=hooks, store=store, session="s"), context={"key": "SECRET"})
    assert [str(event.error).count("SECRET") for event in log.of(ErrorEvent)] == [1, 1, 1]
    assert "broken failed" in caplog.text
    assert "SECRET" not in caplog.text + await everything(store, log)


class Thinker(Model):
    async def respond(self, request):
        return ModelReply(Message.assistant(Thinking({"thinking": "Hm."}), "The key is SECRET."), "end_turn")


@pytest.mark.parametrize("blocks", [(), (Thinking({"thinking": "Edited."}),)])
async def test_thinking_cannot_be_edited(blocks, log):
    edit = setting(AfterModelCallEvent, "message", Message.assistant(*blocks, "Hello."))
    await cancelled(run(Agent(Thinker(), hooks=[edit, log])))
    assert "Thinking cannot be edited" in str(log.of(ErrorEvent)[0].error)


async def test_thinking_outlasts_an_edit_of_the_text():
    await run(agent := Agent(Thinker(), hooks=[scrub_reply]))
    assert agent.messages[1] == Message.assistant(Thinking({"thinking": "Hm."}), "The key is ***.")
