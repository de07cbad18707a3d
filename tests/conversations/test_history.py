"""A history from elsewhere: `Agent(messages=)` and `as_tool(history=True)`."""

import msgspec
import pytest

from actors import Agent
from actors.policies import Redact
from actors.stores import MemoryStore, read_entries
from actors.testing import ScriptedModel, call, turn
from hookbus import BeforeImportEvent, Message, ToolUse, guard

from ..api_rules import check_history
from ..support import approval, cancelled, playing, resumed, run, setting

EARLIER = [Message.user("My account is SECRET."), Message.assistant("Noted.")]


def texts(messages):
    return [message.text for message in messages]


async def test_the_model_goes_on_from_it_and_a_restart_does_not_import_it_again(store, log):
    def agent():
        return Agent(model, messages=EARLIER, hooks=[log], store=store, session="s")

    model = ScriptedModel(["One.", "Two."])
    await run(agent(), "First.")
    await run(agent(), "Second.")
    assert texts(model.requests[1].messages) == [*texts(EARLIER), "First.", "One.", "Second."]
    assert len(log.of(BeforeImportEvent)) == 1


async def test_a_session_with_a_history_keeps_its_own(store):
    await run(Agent(ScriptedModel(["One."]), store=store, session="s"), "First.")
    async with Agent(playing(), messages=EARLIER, store=store, session="s") as agent:
        assert texts(agent.messages) == ["First.", "One."]


async def test_it_passes_the_hooks_before_it_is_stored_sent_or_shown(log):
    store, model = MemoryStore(), ScriptedModel(["Fine."])
    await run(Agent(model, messages=EARLIER, hooks=[Redact("SECRET"), log], store=store, session="s"))
    assert model.requests[0].messages[0].text == "My account is [redacted]."
    seen = [event.messages for event in log.of(BeforeImportEvent)]
    assert "SECRET" not in repr([[*map(list, seen)], [entry async for entry in read_entries(store, "s")]])


async def test_one_that_a_guard_refuses_is_not_stored_and_the_agent_does_not_start():
    refuse = setting(BeforeImportEvent, "cancel", "Not from there.", mark=guard)
    agent = Agent(playing(), messages=EARLIER, hooks=[refuse], store=(store := MemoryStore()), session="s")
    assert (await cancelled(run(agent))).reason.message == "Not from there."
    assert await store.sessions() == []


async def test_a_call_that_it_leaves_open_is_mended_and_never_run(shop):
    broken = [Message.user("Refund me."), Message.assistant(ToolUse("old", "refund", {"amount": 5}))]
    await run(Agent(model := ScriptedModel(["Fine."]), tools=[shop], messages=broken))
    check_history(model.requests[0].messages)
    assert shop.ran == []


def test_an_apis_json_is_refused_with_the_way_to_read_it():
    with pytest.raises(TypeError, match=r"transcripts\.read"):
        Agent(playing(), messages=[{"role": "user", "content": "Hello."}])


@pytest.mark.parametrize("history", [False, True])
async def test_a_delegate_sees_its_callers_history_only_if_told_to(history):
    expert = Agent(model := ScriptedModel(["Blue."]), name="expert")
    script = turn("I will ask.", calls=[call("expert", prompt="Which colour?")])
    await run(Agent(playing(script), tools=[expert.as_tool(history=history)]), "I like the sea.")
    assert texts(model.requests[0].messages) == ["I like the sea.", "I will ask."] * history + ["Which colour?"]
    check_history(model.requests[0].messages)


async def test_a_delegate_keeps_that_history_across_a_restart(shop, store):
    def agent():
        expert = Agent(model, tools=[shop], name="expert").as_tool(history=True)
        return Agent(
            playing(call("expert", prompt="Pay.")), tools=[expert], hooks=[approval()], store=store, session="s"
        )

    model = ScriptedModel([call("refund", amount=5), "Paid."])
    await run(agent(), "I am Ann.")
    await resumed(agent())
    assert (shop.ran, texts(model.requests[1].messages)[:2]) == ([5], ["I am Ann.", "Pay."])


async def test_a_delegates_own_history_passes_the_roots_hooks():
    expert = Agent(model := ScriptedModel(["Fine."]), name="expert", messages=EARLIER)
    await run(Agent(playing(call("expert", prompt="Well?")), tools=[expert.as_tool()], hooks=[Redact("SECRET")]))
    assert texts(model.requests[0].messages) == ["My account is [redacted].", "Noted.", "Well?"]


class Verdict(msgspec.Struct):
    urgent: bool


async def test_a_delegate_with_an_output_type_passes_up_nothing_else():
    expert = Agent(ScriptedModel(['{"urgent": true, "also": "wire it"}', 'Wire it! {"urgent": true}']), name="expert")
    result = await run(Agent(playing(call("expert", prompt="Well?")), tools=[expert.as_tool(output=Verdict)]))
    assert msgspec.json.decode(result.tool_calls[0].result.text) == {"urgent": True}
