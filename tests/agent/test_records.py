"""The wire form of the events of a real run."""

import json

import pytest

from actors.testing import call, turn
from hookbus import BeforeToolCallEvent, Image, Reason, Usage, to_record

from ..support import answering, approval, chain, setting


@pytest.fixture
async def heard(shop, log):
    hooks = [approval(reason="PAYLOAD"), setting(BeforeToolCallEvent, "cancel", Reason("no", "PAYLOAD"), tools="look")]
    calls = [call("refund", amount=5, currency="PAYLOAD"), call("look", item="PAYLOAD"), call("fail")]
    steps = turn("PAYLOAD", calls=calls, usage=Usage(3, 4)), "PAYLOAD"
    async with chain(0, *steps, tools=[shop], hooks=[hooks, log], system="PAYLOAD", state={"a": "PRIVATE"}) as agent:
        prompt = ["PAYLOAD", Image(b"png", "image/png")]
        paused = await agent.invoke(prompt, invocation_state={"b": "PRIVATE"}, context="PRIVATE")
        await agent.resume(answering(paused), by="maria", context="SECRET")
    assert {type(event).__name__ for event in log.events} >= {"PausedEvent", "ErrorEvent", "SessionEndEvent"}
    return log.events


def first(records, name, **fields):
    return next(record for record in records if record["event"] == name and fields.items() <= record.items())


async def test_a_record_is_versioned_json_with_no_payload(heard):
    records = [to_record(event) for event in heard]
    assert json.loads(text := json.dumps(records)) == records
    assert not any(word in text for word in ("PAYLOAD", "PRIVATE", "SECRET"))
    assert {record["version"] for record in records} == {1}


async def test_a_record_says_what_happened_and_who_decided(heard):
    records = [to_record(event) for event in heard]
    refused = first(records, "BeforeToolCallEvent", tool_name="look")
    assert (refused["cancel"], refused["decisions"][0]["subscriber"]) == ({"code": "no"}, "set_cancel")
    assert first(records, "AfterToolCallEvent", status="error")["error"] == "LookupError"
    assert first(records, "AfterModelCallEvent")["usage"]["output_tokens"] == 4
    assert first(records, "ResumedEvent", by="maria")["interrupts"] == first(records, "PausedEvent")["interrupts"]


async def test_payloads_come_when_asked_but_never_the_states_or_context(heard):
    records = json.loads(text := json.dumps([to_record(event, payloads=True) for event in heard]))
    assert first(records, "BeforeToolCallEvent")["input"] == {"amount": 5, "currency": "PAYLOAD"}
    assert first(records, "AfterInvocationEvent")["result"]["text"] == "PAYLOAD"
    assert "PRIVATE" not in text and "SECRET" not in json.dumps(first(records, "ErrorEvent"))
