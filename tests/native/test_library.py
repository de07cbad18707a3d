"""The library's own parts, together, under `asyncio.run`."""

import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actors import Agent, Claude, SessionError, policies, query, tool
from actors.bridges.claude_code import CommandHooks
from actors.bridges.otel import Telemetry
from actors.stores import SQLiteStore, pending_interrupts, read_session
from actors.testing import ScriptedModel, call
from tests.fake_api import FakeAPI, Reply, text, tool_use


@tool
async def look() -> str:
    """Look."""
    await asyncio.sleep(0)
    return "a SECRET"


def run(model, *prompts, tools=(look,), **options):
    async def main():
        async with Agent(model, tools=tools, **options) as agent:
            return [await agent.invoke(prompt) for prompt in prompts][-1], agent.messages

    return asyncio.run(main())


def test_the_policies_wait_retry_ask_and_audit(tmp_path):
    attempts, asked = [], []

    @tool
    async def flaky() -> str:
        """Fail once."""
        attempts.append(asyncio.get_running_loop())
        if len(attempts) == 1:
            raise ConnectionError
        return "a SECRET"

    async def approve(event):
        asked.append(asyncio.get_running_loop())
        return True

    hooks = [
        policies.Approval("flaky", handler=approve),
        policies.AuditLog(tmp_path / "audit.jsonl"),
        policies.Budget(tokens=1000),
        policies.LogEvents(),
        policies.RateLimit(1, 0.05),
        policies.Redact("SECRET"),
        policies.Retry(tools="flaky", delay=0.001),
        policies.SlidingWindow(20),
        policies.ToolAccess(deny="look"),
        policies.ToolCallLimit(10),
    ]
    result, _ = run(ScriptedModel([[call("flaky"), call("look")], "Done."]), "Go.", tools=[flaky, look], hooks=hooks)
    retried, denied = result.tool_calls[-2:]
    assert (retried.status, retried.result.text, denied.result.is_error) == ("ok", "a [redacted]", True)
    assert (len(attempts), set(asked)) == (2, set(attempts))
    assert "flaky" in (tmp_path / "audit.jsonl").read_text()


def test_a_policy_consults_a_model():
    summarize = policies.Summarize(4, model=ScriptedModel(lambda request: "In short."))
    _, messages = run(ScriptedModel(lambda request: "Yes."), *"abcdef", hooks=[summarize])
    assert any("In short." in message.text for message in messages)


def test_claude_streams_through_the_real_sdk():
    with FakeAPI([Reply(tool_use("look")), Reply(text("Seen."))]) as api:
        result, _ = run(Claude(base_url=api.url, api_key="dummy"), "Go.")
    assert (result.text, result.tool_calls[0].status) == ("Seen.", "ok")


def test_a_command_hook_blocks(tmp_path):
    hooks = {"PreToolUse": [{"hooks": [{"type": "command", "command": "echo No. >&2; exit 2"}]}]}
    (settings := tmp_path / "settings.json").write_text(json.dumps({"hooks": hooks}))
    result, _ = run(ScriptedModel([call("look"), "Done."]), "Go.", hooks=[CommandHooks.from_settings(settings)])
    assert (result.tool_calls[0].status, result.tool_calls[0].result.text) == ("cancelled", "No.")


def test_spans_nest_from_the_request_down_into_a_tool():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")

    @tool
    async def query() -> None:
        """Query."""
        with tracer.start_as_current_span("select"):
            await asyncio.sleep(0)

    with tracer.start_as_current_span("request"):
        run(ScriptedModel([call("query"), "Done."]), "Go.", tools=[query], hooks=[Telemetry(tracer_provider=provider)])
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    chain = [next(span for span in spans.values() if span.name == "select")]
    while chain[-1].parent:
        chain.append(spans[chain[-1].parent.span_id])
    assert [span.name.split()[0] for span in chain] == ["select", "execute_tool", "invoke_agent", "request"]


def test_query_and_the_store_s_functions_are_within_reach(tmp_path):
    store = SQLiteStore(tmp_path / "agents.db")

    async def inbox():
        return [(session, question.tool_name) async for session, question in pending_interrupts(store)]

    async def main():
        model, hooks = ScriptedModel([call("look"), call("look")]), {"pre_tool_use": ask_the_second_time}
        result = await query("Go.", model=model, tools=[look], hooks=hooks, store=store, session="s")
        assert (result.tool_calls[0].status, await inbox()) == ("ok", [("s", "look")])
        assert await store.delete("s")
        with pytest.raises(SessionError, match="no session"):
            await read_session(store, "s")

    async def ask_the_second_time(event):
        await asyncio.sleep(0)
        return {"decision": "ask"} if len(event.history) > 2 else None

    asyncio.run(main())
