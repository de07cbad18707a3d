import json
import logging
import os
import stat

import anyio
import pytest

from actors import Agent, InvocationCancelled, tool
from actors.policies import Approval, AuditLog, LogEvents, ToolCallLimit
from actors.testing import ScriptedModel, call, dispatch, turn
from hookbus import AfterToolCallEvent, BeforeToolCallEvent, Event, MessageAddedEvent, observer

from .support import answering, calls, codes, once, run


def records(path, event=None):
    return [r for r in map(json.loads, path.read_text().splitlines()) if event in (None, r["event"])]


async def test_the_audit_tells_who_decided_what_and_holds_no_payload(tmp_path, work):
    path = tmp_path / "audit.jsonl"
    async with Agent(once(*calls(2)), tools=[work], hooks=[AuditLog(path), Approval(), ToolCallLimit(1)]) as agent:
        await agent.resume(answering(await agent.invoke("PRIVATE")), by="ann")
    assert [r["cancel"] for r in records(path, "BeforeToolCallEvent")] == [None, {"code": "tool_call_limit"}]
    assert [r["by"] for r in records(path, "ResumedEvent")] == ["ann"]
    assert [records(path)[i]["event"] for i in (0, -1)] == ["SessionStartEvent", "SessionEndEvent"]
    assert "PRIVATE" not in path.read_text() and "did 0" not in path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_payloads_stay_on_their_line(tmp_path):
    await run(["ok"], [], [AuditLog(tmp_path / "a", payloads=True)], prompt := "a\nb\u2028c\x1b[0m")
    assert records(tmp_path / "a", "BeforeInvocationEvent")[0]["prompt"] == prompt


async def test_the_line_is_on_disk_before_the_tool_runs(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(records(tmp_path / "a")[-1]["event"]))

    @tool
    async def look() -> list[str]:
        """Look."""
        return synced

    result = await run(once(call("look")), [look], [AuditLog(tmp_path / "a")])
    assert result.tool_calls[0].result.text == '["BeforeToolCallEvent"]'


async def test_no_line_no_action(tmp_path, work, ran):
    path = tmp_path / "a"
    audit, complete = AuditLog(path, on=BeforeToolCallEvent), AuditLog(path)
    path.mkdir()
    assert codes(await run(once(call("work")), [work], [audit])) == ["hook_error"]
    with pytest.raises(InvocationCancelled, match="hook_error"):
        await run(model := once(call("work")), [work], [complete])
    assert (ran, model.requests) == ([], [])


async def test_it_survives_rotation_and_a_torn_line(tmp_path):
    path = tmp_path / "a"
    path.write_text('{"torn')
    rotate = observer(lambda event: path.rename(tmp_path / "old") if event.seq < 3 else None, on=MessageAddedEvent)
    await run(["ok"], [], [AuditLog(path), rotate])
    assert json.loads((tmp_path / "old").read_text().splitlines()[1])["event"] == "SessionStartEvent"
    assert records(path)[0]["event"] == "BeforeModelCallEvent"


async def test_agents_share_a_file(tmp_path, work):
    audit = AuditLog(tmp_path / "a", on=[AfterToolCallEvent])
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(run, once(*calls(3)), [work], [audit])
    assert len({(r["session_id"], r["call_id"]) for r in records(tmp_path / "a")}) == 30


async def test_it_records_your_own_events(tmp_path):
    class Refund(Event):
        amount: int

    await dispatch(Refund(amount=5), AuditLog(tmp_path / "a", on=Event, payloads=True))
    assert records(tmp_path / "a", "Refund")[0]["amount"] == 5


async def test_logging_has_timings_and_warns_of_refusals(autojump_clock, caplog, work):
    caplog.set_level(logging.INFO, "hookbus.events")
    model = ScriptedModel([turn(calls=calls(2), delay=200), "PRIVATE"])
    await run(model, [work], [LogEvents(), ToolCallLimit(1)], "PRIVATE")
    first = {record.hookbus["event"]: record for record in reversed(caplog.records)}
    assert "duration=200.000s" in first["AfterModelCallEvent"].getMessage()
    assert first["AfterInvocationEvent"].hookbus["duration"] == pytest.approx(200, abs=30)
    assert [r.hookbus["cancel"] for r in caplog.records if r.levelname == "WARNING"] == [{"code": "tool_call_limit"}]
    assert "PRIVATE" not in caplog.text and "TextDeltaEvent" not in first


async def test_logging_takes_a_logger_a_level_events_and_payloads(caplog, work):
    caplog.set_level(logging.DEBUG, "mine")
    log = LogEvents(logging.getLogger("mine"), level=logging.DEBUG, payloads=True, on=AfterToolCallEvent)
    await run(once(call("work"), call("%s\n\x1b")), [work], [log])
    assert [(r.name, r.levelname) for r in caplog.records] == [("mine", "DEBUG")] * 2
    assert "did 0" in caplog.messages[0] and caplog.messages[1].isprintable()
