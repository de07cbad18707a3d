"""The text of a cancel or a stop passes the hooks before it is sent, stored or shown."""

from contextlib import suppress

import anyio
import pytest

from actors import Agent, Answer, InvocationCancelled
from actors.policies import Redact
from actors.stores import MemoryStore, read_entries
from actors.testing import call
from hookbus import (
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    MessageAddedEvent,
    ReasonEvent,
    TextDeltaEvent,
    guard,
    hook,
)

from ..support import answering, any_depth, approval, cancelled, chain, interrupted, playing, run, setting

KINDS = [
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    TextDeltaEvent,
    AfterModelCallEvent,
    BeforeToolCallEvent,
    AfterToolCallEvent,
    MessageAddedEvent,
]


async def everything(store, log):
    return repr([log.events, [entry async for entry in read_entries(store, "s")]])


@pytest.mark.parametrize("how", ["cancel", "stop"])
@pytest.mark.parametrize("kind", KINDS)
async def test_a_guards_reason_is_scrubbed(shop, log, kind, how):
    def object(event):
        event.stop("SECRET is closed.") if how == "stop" else setattr(event, "cancel", "SECRET is closed.")

    hooks = [guard(object, on=kind), Redact("SECRET"), log]
    with suppress(InvocationCancelled):
        await run(
            chain(0, call("refund", amount=5), tools=[shop], hooks=hooks, store=(store := MemoryStore()), session="s")
        )
    seen = await everything(store, log)
    assert "SECRET" not in seen and "[redacted] is closed." in seen


@any_depth
@pytest.mark.parametrize("state", ["running", "paused", "running elsewhere"])
async def test_the_stop_buttons_reason_is_scrubbed(shop, log, autojump_clock, depth, state):
    def agent():
        hooks = [Redact("SECRET"), log, approval(tools="hang")][: 3 if state == "paused" else 2]
        return chain(depth, call("hang"), tools=[shop], hooks=hooks, store=store, session="s")

    store = MemoryStore()
    async with agent() as first, agent() as second:
        if state == "paused":
            await first.invoke("Go.")
            await second.cancel("SECRET left.")
        else:
            presser = first if state == "running" else second
            await interrupted(first, shop.busy, lambda: presser.cancel("SECRET left."))
    seen = await everything(store, log)
    assert "SECRET" not in seen and "[redacted] left." in seen


async def test_a_note_is_scrubbed(shop, log):
    hooks = [Redact("SECRET"), log, approval()]
    async with chain(
        0, call("refund", amount=5), tools=[shop], hooks=hooks, store=(store := MemoryStore()), session="s"
    ) as agent:
        await agent.resume(answering(await agent.invoke("Go."), Answer(False, note="SECRET is closed.")))
    seen = await everything(store, log)
    assert "SECRET" not in seen and "[redacted] is closed." in agent.messages[2].results[0].text


@pytest.mark.parametrize("trouble", ["raises", "hangs"])
async def test_a_reason_whose_hook_fails_is_withheld_and_the_refusal_stands(shop, autojump_clock, trouble):
    @hook
    async def broken(event: ReasonEvent):
        await anyio.sleep(0 if trouble == "raises" else 1000)
        raise LookupError

    hooks = [broken, setting(BeforeToolCallEvent, "cancel", "SECRET", mark=guard)]
    result = await run(chain(0, call("refund", amount=5), tools=[shop], hooks=hooks))
    assert (shop.ran, result.tool_calls[0].result.text) == ([], "The reason was withheld.")


async def test_a_stop_at_a_reason_keeps_its_own_text_to_itself(shop):
    stop = guard(lambda event: event.stop("SECRET"), on=ReasonEvent, name="stop")
    hooks = [stop, setting(BeforeToolCallEvent, "cancel", "No.", mark=guard)]
    error = await cancelled(run(Agent(playing(call("refund", amount=5)), tools=[shop], hooks=hooks)))
    assert (error.reason.code, "SECRET" in repr(error.result)) == ("stopped", False)


async def test_a_stops_reason_passes_the_hooks_once(shop):
    @hook
    def sign(event: ReasonEvent):
        seen.append(event.text)
        event.text += " (security)"

    seen, stop = [], guard(lambda event: event.stop("Fraud."), on=BeforeToolCallEvent, name="stop")
    error = await cancelled(run(chain(0, call("refund", amount=5), tools=[shop], hooks=[sign, stop])))
    assert (seen, error.reason.message) == (["Fraud."], "Fraud. (security)")
