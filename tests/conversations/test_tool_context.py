"""A tool asks a question, and says how far it has come."""

import anyio
import pytest

from actors import Agent, Answer, AnswerError, ToolContext, tool
from actors.journal import Progressed
from actors.policies import Redact
from actors.stores import MemoryStore, read_entries
from actors.testing import call
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, ToolProgressEvent, guard, hook

from ..loops import settle
from ..support import answering, any_depth, chain, playing, resumed, run, setting


def booking(entries, sync=False, **question):
    def book(context: ToolContext):
        entries.append("top")
        try:
            return f"Seat {context.interrupt('seat', reason='Which seat?', answer_type=int, **question)}."
        except Exception:
            return "Swallowed."

    async def book_async(context: ToolContext):
        return book(context)

    return tool(book if sync else book_async, name="book", reentrant=True)


@any_depth
@pytest.mark.parametrize("sync", [False, True])
async def test_a_tool_is_entered_again_with_its_answer_after_a_restart(store, depth, sync):
    def agent():
        hooks = [hook(hooked.append, on=BeforeToolCallEvent, tools="book", name="count")]
        return chain(depth, call("book"), tools=[booking(entries, sync)], hooks=hooks, store=store, session="s")

    entries, hooked = [], []
    (question,) = (await run(agent())).interrupts
    assert (question.name, question.reason, question.tool_name) == ("seat", "Which seat?", "book")
    assert (await resumed(agent(), 12)).stop_reason == "end_turn"
    assert (entries, len(hooked)) == (["top", "top"], 1)
    assert "Seat 12." in repr([entry async for entry in read_entries(store, "s")])


@pytest.mark.parametrize("answer", ["by the window", Answer(12, input={})])
async def test_a_wrong_answer_leaves_the_question_waiting(answer):
    async with chain(0, call("book"), tools=[booking(entries := [])]) as agent:
        paused = await agent.invoke("Go.")
        with pytest.raises(AnswerError):
            await agent.resume(answering(paused, answer))
        assert (await agent.resume()).interrupts == paused.interrupts
    assert entries == ["top"]


async def test_a_tool_whose_question_expired_is_not_entered_again(autojump_clock):
    async with chain(0, call("book"), tools=[booking(entries := [], expires_in=10)]) as agent:
        paused = await agent.invoke("Go.")
        await anyio.sleep(11)
        result = await agent.resume(answering(paused, 12))
    assert (entries, result.tool_calls[0].status) == (["top"], "cancelled")
    assert "in time" in result.tool_calls[0].result.text


async def test_it_can_ask_one_question_after_another_and_each_has_an_author():
    @tool(reentrant=True)
    async def book(context: ToolContext):
        return [context.interrupt("seat", answer_type=int), context.interrupt("seat", answer_type=int)]

    async with chain(0, call("book"), tools=[book]) as agent:
        second = await agent.resume(answering(await agent.invoke("Go."), 1))
        result = await agent.resume(answering(second, 2), by="ann")
    assert result.tool_calls[0].result.text == "[1,2]"
    assert [(d.subscriber, d.slot) for d in result.decisions] == [("book", "interrupt"), ("book", "answer")] * 2


@pytest.mark.parametrize("sync", [False, True])
async def test_progress_passes_the_hooks_in_order_and_before_the_closing(log, sync):
    def work(context: ToolContext):
        for step in range(3):
            context.progress(f"{step} of SECRET")

    async def work_async(context: ToolContext):
        work(context)

    tools, store = [tool(work if sync else work_async, name="work")], MemoryStore()
    await run(chain(0, call("work"), tools=tools, hooks=[Redact("SECRET"), log], store=store, session="s"))
    *progress, closing = log.of(ToolProgressEvent | AfterToolCallEvent)
    stored = [entry async for entry in read_entries(store, "s") if isinstance(entry, Progressed)]
    expected = [(closing.call_id, f"{step} of [redacted]") for step in range(3)]
    assert (
        [(each.call_id, each.text) for each in progress] == [(each.call_id, each.text) for each in stored] == expected
    )


async def test_progress_is_streamed_while_the_tool_still_runs():
    read = anyio.Event()

    @tool
    async def work(context: ToolContext):
        context.progress("Started.")
        await read.wait()

    async with Agent(playing(call("work")), tools=[work]) as agent, agent.stream("Go.") as events:
        async for event in events:
            if isinstance(event, ToolProgressEvent):
                read.set()
    assert events.result.tool_calls[0].status == "ok"


async def test_a_cancel_withholds_the_text_and_the_tool_goes_on(log):
    @tool
    async def work(context: ToolContext):
        context.progress("SECRET")
        await anyio.sleep(0)
        return "Finished."

    hooks = [setting(ToolProgressEvent, "cancel", True, mark=guard), log]
    result = await run(chain(0, call("work"), tools=[work], hooks=hooks))
    assert (log.of(ToolProgressEvent)[0].text, result.tool_calls[0].result.text) == ("", "Finished.")


async def test_a_flood_of_progress_is_bounded_and_keeps_the_latest(log):
    @tool
    async def work(context: ToolContext):
        for step in range(5000):
            context.progress(str(step))

    await run(chain(0, call("work"), tools=[work], hooks=[log], store=(store := MemoryStore()), session="s"))
    assert [event.text for event in log.of(ToolProgressEvent)] == [str(step) for step in range(5000 - 1024, 5000)]
    assert sum([isinstance(entry, Progressed) async for entry in read_entries(store, "s")]) == 100


async def test_a_context_that_outlives_its_call_can_neither_ask_nor_report(log):
    kept = []

    @tool
    async def work(context: ToolContext):
        kept.append(context)

    async with chain(0, call("work"), tools=[work], hooks=[log]) as agent:
        await agent.invoke("Go.")
        kept[0].progress("Late.")
        with pytest.raises(RuntimeError, match="has ended"):
            kept[0].interrupt("late")
        await settle()
    assert log.of(ToolProgressEvent) == []
