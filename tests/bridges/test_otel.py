import asyncio
import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from actors import Agent, InvocationCancelled, InvocationPaused, Prompt, ToolContext, query, tool
from actors.bridges.otel import Telemetry
from actors.testing import ScriptedModel, call, turn
from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeResultEvent,
    BeforeToolCallEvent,
    Reason,
    TextDeltaEvent,
    Usage,
    guard,
    hook,
    observer,
    open_bus,
)

CHAT = "chat scripted"


class Backend(SpanProcessor):
    def __init__(self):
        self.started = []
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider([self.reader])
        self.tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracers.add_span_processor(self)
        self.span = self.tracers.get_tracer("test").start_as_current_span
        self.telemetry = self.make()

    def make(self, **options):
        return Telemetry(tracer_provider=self.tracers, meter_provider=self.meters, **options)

    def on_start(self, span, parent_context=None):
        self.started.append(span.context.span_id)

    @property
    def spans(self):
        """By their start times, which may tie, since uvloop's clock moves by milliseconds."""
        finished = self.exporter.get_finished_spans()
        return sorted(finished, key=lambda span: (span.start_time, self.started.index(span.context.span_id)))

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None):
        below = [(span.name, self.tree(span.context)) for span in self.spans if span.parent == parent]
        return [{name: children} if children else name for name, children in below]

    def decisions(self):
        events = [(s.name, e.attributes) for s in self.spans for e in s.events if e.name == "hookbus.decision"]
        return [(name, a["hookbus.subscriber"], a["hookbus.slot"]) for name, a in events]

    def points(self, name):
        (scope,) = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric.data.data_points for metric in scope.metrics if metric.name == name)


@pytest.fixture
def otel(caplog):
    """Every test also shows that each span ends once, and that neither side has a complaint."""
    yield (backend := Backend())
    assert len(backend.started) == len(backend.spans)
    complaints = [r.getMessage() for r in caplog.get_records("call")]
    assert [text for text in complaints if not text.startswith("broken failed")] == []


@tool
async def echo(text: str) -> str:
    """Echo a text."""
    if text.startswith("fail"):
        raise OSError(text)
    return text


@guard(tools="echo")
def approve(event: BeforeToolCallEvent):
    event.interrupt("approval", reason="SECRET")


def one_call(text="hi"):
    return ScriptedModel([call("echo", text=text), "Done."])


@pytest.mark.loops("asyncio", "uvloop", "trio")
async def test_spans_nest_under_the_callers_and_carry_the_conventions_attributes(otel):
    model = ScriptedModel([turn(calls=[call("echo", text="hi")], usage=Usage(10, 5, 100, 20)), "Done."])
    with otel.span("request"):
        result = await query("Go.", model=model, tools=[echo], session="s1", hooks=otel.telemetry)
        with otel.span("afterwards"):
            pass
    assert otel.tree() == [{"request": [{"invoke_agent agent": [CHAT, "execute_tool echo", CHAT]}, "afterwards"]}]
    _, agent, chat, used, *_ = otel.spans
    assert {key: value for key, value in chat.attributes.items() if key.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": model.provider,
        "gen_ai.request.model": "scripted",
        "gen_ai.agent.name": "agent",
        "gen_ai.conversation.id": "s1",
        "gen_ai.response.finish_reasons": ("tool_use",),
        "gen_ai.usage.input_tokens": 130,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": 100,
        "gen_ai.usage.cache_creation.input_tokens": 20,
    }
    assert [span.kind.name for span in (agent, chat, used)] == ["INTERNAL", "CLIENT", "INTERNAL"]
    assert (agent.attributes["gen_ai.usage.input_tokens"], agent.attributes["hookbus.stop_reason"]) == (130, "end_turn")
    assert used.attributes["gen_ai.tool.call.id"] == result.tool_calls[0].call_id


async def test_a_span_opened_in_a_tool_nests_under_that_tools(otel):
    both = [anyio.Event(), anyio.Event()]

    @tool
    def threaded() -> None:
        with otel.span("in thread"):
            pass

    @tool(parallel=True)
    async def together(n: int) -> None:
        both[n].set()
        await both[1 - n].wait()
        with otel.span(f"in {n}"):
            pass

    model = ScriptedModel([[call("threaded"), call("together", n=0), call("together", n=1)], "Done."])
    await query("Go.", model=model, tools=[threaded, together], hooks=otel.telemetry)
    calls = [{"execute_tool threaded": ["in thread"]}, *({"execute_tool together": [f"in {n}"]} for n in (0, 1))]
    assert otel.tree() == [{"invoke_agent agent": [CHAT, *calls, CHAT]}]


def test_spans_nest_across_an_asyncio_host(otel):
    @tool
    async def hosted() -> None:
        await asyncio.sleep(0)
        with otel.span("on asyncio"):
            pass

    async def main():
        async with Agent(ScriptedModel([call("hosted"), "Done."]), tools=[hosted], hooks=otel.telemetry) as agent:
            with otel.span("request"):
                await agent.invoke("Go.")

    asyncio.run(main())
    assert otel.tree() == [{"request": [{"invoke_agent agent": [CHAT, {"execute_tool hosted": ["on asyncio"]}, CHAT]}]}]


async def test_delegates_of_tools_and_of_guards_nest_and_count_once(otel):
    helper = Agent(one_call(), name="helper", tools=[echo], hooks=otel.telemetry)

    @guard(tools="echo")
    async def consult(event: BeforeToolCallEvent):
        await Agent(ScriptedModel(["Fine."]), name="judge").invoke("Safe?")

    model = ScriptedModel([call("helper", prompt="Go."), "Done."])
    await query("Go.", model=model, tools=[helper.as_tool()], hooks=[otel.telemetry, consult])
    inner = {"invoke_agent helper": [CHAT, "execute_tool echo", {"invoke_agent judge": [CHAT]}, CHAT]}
    assert otel.tree() == [{"invoke_agent agent": [CHAT, {"execute_tool helper": [inner]}, CHAT]}]


async def test_agents_on_one_bus_keep_their_traces_apart(otel, autojump_clock):
    async with open_bus() as bus, anyio.create_task_group() as nursery:
        bus.subscribe(otel.telemetry)
        for _ in range(5):
            model = ScriptedModel([turn(calls=[call("echo", text="hi")], delay=1), turn("Done.", delay=1)])
            nursery.start_soon((await bus.spawn(Agent(model, tools=[echo]))).invoke, "Go.")
    assert otel.tree() == [{"invoke_agent agent": [CHAT, "execute_tool echo", CHAT]}] * 5


async def test_decisions_are_events_on_their_spans_and_a_refusal_is_no_error(otel):
    @guard
    def refuse(event: BeforeToolCallEvent):
        event.cancel = Reason("policy", "SECRET")

    @hook
    def shout(event: TextDeltaEvent):
        event.text = event.text.upper()

    @hook
    def brief(event: BeforeModelCallEvent):
        event.system = "Be brief."

    await query("Go.", model=one_call(), tools=[echo], hooks=[otel.telemetry, refuse, shout, brief])
    assert otel.decisions() == [
        ("invoke_agent agent", "shout", "text"),
        (CHAT, "brief", "system"),
        ("execute_tool echo", "refuse", "cancel"),
        (CHAT, "brief", "system"),
    ]
    (span,) = otel.named("execute_tool echo")
    assert (span.attributes["hookbus.status"], span.events[0].attributes["hookbus.code"]) == ("cancelled", "policy")
    assert all(span.status.is_ok for span in otel.spans)


@pytest.mark.parametrize("event", [BeforeInvocationEvent, BeforeModelCallEvent])
async def test_a_request_that_was_never_sent_has_no_span(otel, event):
    with pytest.raises(InvocationCancelled):
        await query("Go.", model=one_call(), hooks=[otel.telemetry, guard(lambda e: e.stop(), on=event, name="halt")])
    assert (otel.tree(), otel.decisions()) == (["invoke_agent agent"], [("invoke_agent agent", "halt", "stop")])


async def test_failures_have_their_type_and_never_their_text(otel):
    @observer
    def broken(event: AfterToolCallEvent):
        raise KeyError("SECRET")

    model = ScriptedModel([[call("echo", text="fail SECRET"), call("echo")], turn(error=ConnectionError("SECRET"))])
    with pytest.raises(ConnectionError):
        await query("SECRET", model=model, system="SECRET", tools=[echo], hooks=[otel.telemetry, broken])
    failed = [span.attributes["error.type"] for span in otel.spans if not span.status.is_ok]
    assert failed == ["ConnectionError", "OSError", "invalid", "ConnectionError"]
    assert {"hookbus.source": "broken", "hookbus.code": "hook_error", "error.type": "KeyError"} in [
        dict(event.attributes) for event in otel.spans[0].events
    ]
    assert "SECRET" not in "".join(span.to_json() for span in otel.spans) + otel.reader.get_metrics_data().to_json()


async def test_payloads_are_what_the_hooks_left(otel):
    @hook
    def scrub(event: AfterToolCallEvent | BeforeInvocationEvent):
        setattr(event, "result" if isinstance(event, AfterToolCallEvent) else "prompt", "[redacted]")

    hooks = [otel.make(payloads=True), scrub]
    (made,) = (await query("SECRET", model=one_call(), system="Be kind.", tools=[echo], hooks=hooks)).tool_calls
    agent, _, used, chat = [span.attributes for span in otel.spans]
    assert (used["gen_ai.tool.call.arguments"], used["gen_ai.tool.call.result"]) == ('{"text":"hi"}', "[redacted]")
    sent = json.loads(chat["gen_ai.input.messages"])
    assert [(message["role"], *message["parts"]) for message in sent] == [
        ("user", {"type": "text", "content": "[redacted]"}),
        ("assistant", {"type": "tool_call", "id": made.call_id, "name": "echo", "arguments": {"text": "hi"}}),
        ("user", {"type": "tool_call_response", "id": made.call_id, "response": "[redacted]"}),
    ]
    assert json.loads(chat["gen_ai.system_instructions"]) == [{"type": "text", "content": "Be kind."}]
    reply = [{"role": "assistant", "parts": [{"type": "text", "content": "Done."}], "finish_reason": "end_turn"}]
    assert json.loads(agent["gen_ai.input.messages"]) == sent[:1]
    assert json.loads(agent["gen_ai.output.messages"]) == json.loads(chat["gen_ai.output.messages"]) == reply
    used_names = {key for span in otel.spans for key in span.attributes if key.startswith("gen_ai.")}
    assert used_names <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}


async def test_metrics_count_tokens_and_tell_the_hooks_time_from_the_calls(otel, autojump_clock):
    @guard
    async def slow(event: BeforeToolCallEvent):
        await anyio.sleep(30)

    first = turn(calls=[call("echo", text="hi")], usage=Usage(10, 5, 100), delay=2)
    model = ScriptedModel([first, turn("Done.", usage=Usage(1, 2), delay=3)])
    await query("Go.", model=model, tools=[echo], hooks=[otel.telemetry, slow])

    def sums(metric, label):
        return {point.attributes[label]: point.sum for point in otel.points(metric)}

    assert sums("gen_ai.client.token.usage", "gen_ai.token.type") == {"input": 111, "output": 7}
    assert sums("gen_ai.client.operation.duration", "gen_ai.operation.name") == {"chat": 5, "execute_tool": 0}
    assert sums("hookbus.hook.duration", "hookbus.event")["BeforeToolCallEvent"] == pytest.approx(30, abs=5)


async def test_each_attempt_has_a_span(otel):
    @hook
    def again(event: AfterToolCallEvent | AfterModelCallEvent):
        event.retry = event.attempt == 1

    model = ScriptedModel(["No.", call("echo", text="hi"), "No.", "Done."])
    await query("Go.", model=model, tools=[echo], hooks=[otel.telemetry, again])
    assert otel.tree() == [{"invoke_agent agent": [CHAT, CHAT, "execute_tool echo", "execute_tool echo", CHAT, CHAT]}]
    assert [span.attributes["hookbus.attempt"] for span in otel.spans[1:]] == [1, 2] * 3


async def test_a_pause_ends_the_span_and_a_resume_begins_another(otel):
    @hook
    def rewrite(event: BeforeToolCallEvent):
        event.input = {"text": "ho"}

    async with Agent(one_call(), tools=[echo], hooks=[otel.telemetry, approve, rewrite]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        assert not trace.get_current_span().is_recording()
        await agent.resume({question.id: True}, by="ann")
    assert otel.tree() == [{"invoke_agent agent": [CHAT]}, {"invoke_agent agent": ["execute_tool echo", CHAT]}]
    before, after = otel.named("invoke_agent agent")
    assert before.attributes["hookbus.invocation_id"] == after.attributes["hookbus.invocation_id"]
    assert (before.attributes["hookbus.stop_reason"], after.events[0].attributes["hookbus.by"]) == ("interrupt", "ann")
    assert [decision[1:] for decision in otel.decisions()] == [
        ("approve", "interrupt"),
        ("approve", "answer"),
        ("rewrite", "input"),
    ]


@pytest.mark.parametrize("parallel", [False, True])
async def test_a_delegates_pause_ends_every_span_and_it_resumes_in_its_place(otel, parallel):
    helper = Agent(one_call(), name="helper", tools=[echo]).as_tool(parallel=parallel)
    other = tool(lambda: "ok", name="other", parallel=True)
    model = ScriptedModel([[call("other"), call("helper", prompt="Go.")], "Done."])
    async with Agent(model, tools=[other, helper], hooks=[otel.telemetry, approve]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        assert len(otel.started) == len(otel.spans)
        await agent.resume({question.id: True})
    assert otel.tree() == [
        {
            "invoke_agent agent": [
                CHAT,
                "execute_tool other",
                {"execute_tool helper": [{"invoke_agent helper": [CHAT]}]},
            ]
        },
        {"invoke_agent agent": [{"execute_tool helper": [{"invoke_agent helper": ["execute_tool echo", CHAT]}]}, CHAT]},
    ]


async def test_cancelling_a_paused_delegate_leaves_no_span_open(otel):
    helper = Agent(one_call(), name="helper", tools=[echo]).as_tool()
    model = ScriptedModel([call("helper", prompt="Go.")])
    async with Agent(model, tools=[helper], hooks=[otel.telemetry, approve]) as agent:
        with otel.span("request") as request:
            await agent.invoke("Go.")
            await agent.cancel()
            assert trace.get_current_span() is request
    assert ("invoke_agent agent", "Agent.cancel", "stop") in otel.decisions()
    delegate, root = otel.named("invoke_agent helper")[-1].attributes, otel.named("invoke_agent agent")[-1].attributes
    assert delegate["hookbus.parent_id"] == root["hookbus.invocation_id"]
    assert delegate["hookbus.stop_reason"] == root["hookbus.stop_reason"] == "cancelled"


@pytest.mark.parametrize("stalled", [turn("Hi.", delay=60), [call("stall"), call("stall")]])
async def test_cancellation_ends_the_spans_and_gives_the_caller_its_own_back(otel, stalled, autojump_clock):
    @tool(parallel=True)
    async def stall() -> None:
        await anyio.sleep_forever()

    with otel.span("request") as request:
        with anyio.move_on_after(1):
            await query("Go.", model=ScriptedModel([stalled]), tools=[stall], hooks=otel.telemetry)
        assert trace.get_current_span() is request
    assert otel.named("invoke_agent agent")[0].attributes["hookbus.stop_reason"] == "cancelled"


async def test_a_direct_call_is_a_tool_span_and_may_pause(otel):
    async with Agent(one_call(), tools=[echo], hooks=otel.telemetry) as agent:
        with otel.span("request") as request:
            await agent.call_tool("echo", {"text": "hi"})
            with pytest.raises(InvocationPaused):
                await agent.call_tool("echo", {"text": "hi"}, hooks=approve)
            await agent.resume({agent.interrupts[0].id: True}, hooks=approve)
            assert trace.get_current_span() is request
    resumed = {"invoke_agent agent": ["execute_tool echo"]}
    assert otel.tree() == [{"request": ["execute_tool echo", "invoke_agent agent", resumed]}]


async def test_a_stream_is_traced_and_a_resume_does_not_need_the_telemetry(otel):
    async with Agent(one_call(), tools=[echo], hooks=approve) as agent:
        async with agent.stream("Go.", hooks=otel.telemetry) as events:
            assert [event async for event in events]
        assert (await agent.resume({agent.interrupts[0].id: True})).text == "Done."
    assert otel.tree() == [{"invoke_agent agent": [CHAT]}]


async def test_with_no_sdk_set_up_it_does_nothing(otel):
    assert (await query("Go.", model=one_call(), tools=[echo], hooks=Telemetry(payloads=True))).text == "Done."


def test_a_missing_extra_says_what_to_install():
    code = "import sys; sys.modules['opentelemetry'] = None; import actors.bridges.otel"
    assert (
        "pip install '.[otel]'" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_the_example_prints_its_trace():
    example = Path(__file__).parents[2] / "docs/examples/bridge_otel.py"
    assert subprocess.check_output([sys.executable, example], text=True).splitlines() == [
        "invoke_agent agent",
        "  chat scripted",
        "  execute_tool look_up",
        "    SELECT orders",
        "  execute_tool look_up [no_salaries: restricted]",
        "  chat scripted",
    ]


async def test_what_has_no_model_still_has_the_provider_that_the_conventions_require(otel):
    await query("Go.", model=one_call(), tools=[echo], hooks=otel.telemetry)
    with pytest.raises(InvocationCancelled):
        await query(
            "Go.", model=one_call(), hooks=[otel.telemetry, guard(lambda e: e.stop(), on=BeforeInvocationEvent)]
        )
    providers = [span.attributes["gen_ai.provider.name"] for span in otel.named("invoke_agent agent")]
    assert providers == [one_call().provider, "hookbus"]
    points = [point.attributes for point in otel.points("gen_ai.client.operation.duration")]
    by_operation = {each["gen_ai.operation.name"]: each["gen_ai.provider.name"] for each in points}
    assert by_operation == {"chat": one_call().provider, "execute_tool": "hookbus"}


async def test_a_models_settings_and_server_are_reported_without_the_rest_of_its_url(otel):
    model = one_call()
    model.settings = object()  # A name that a user's own model is likely to have.
    model.telemetry_settings = {
        "temperature": 1,
        "stop_sequences": ["END"],
        "seed": None,
        "base_url": "https://u:SECRET@llm.test/x",
    }
    await query("Go.", model=model, tools=[echo], hooks=otel.make(payloads=True))
    chat = otel.named(CHAT)[0].attributes
    asked = {key.removeprefix("gen_ai.request."): value for key, value in chat.items() if ".request." in key}
    assert asked == {"model": "scripted", "temperature": 1.0, "stop_sequences": ("END",)}
    for attributes in (chat, *(point.attributes for point in otel.points("gen_ai.client.operation.duration")[:1])):
        assert (attributes["server.address"], attributes["server.port"]) == ("llm.test", 443)
    assert "SECRET" not in "".join(span.to_json() for span in otel.spans)
    assert [(each["type"], each["name"]) for each in json.loads(chat["gen_ai.tool.definitions"])] == [
        ("function", "echo")
    ]
    assert otel.named("execute_tool echo")[0].attributes["gen_ai.tool.description"] == "Echo a text."


async def test_a_told_prompt_begins_a_trace_that_links_to_the_call_that_told_it(otel):
    @tool
    async def hand_over(context: ToolContext) -> None:
        await context.bus.tell(critic, Prompt("Read this."))

    async with open_bus() as bus:
        bus.subscribe(otel.telemetry)
        ended = anyio.Event()
        clerk = Agent(ScriptedModel(["Checked."]), name="clerk").as_tool()
        model = ScriptedModel([call("clerk", prompt="Check."), "Good."])
        hooks = [observer(lambda event: event.depth or ended.set(), on=AfterInvocationEvent)]
        critic = await bus.spawn(Agent(model, tools=[clerk], hooks=hooks, name="critic"))
        writer = await bus.spawn(Agent(ScriptedModel([call("hand_over"), "Sent."]), tools=[hand_over], name="writer"))
        await bus.ask(writer, Prompt("Write."))
        await ended.wait()
    [told], [telling] = otel.named("invoke_agent critic"), otel.named("execute_tool hand_over")
    assert told.parent is None and told.context.trace_id != telling.context.trace_id
    assert [link.context for link in told.links] == [telling.context]
    assert told.attributes["hookbus.sender"] == "writer"
    assert [span.name for span in otel.spans if span.links] == ["invoke_agent critic"]


def test_a_prompt_that_an_asyncio_request_tells_links_to_that_request(otel):
    async def main():
        async with open_bus() as bus:
            agent = await bus.spawn(Agent(ScriptedModel(["Yes."]), hooks=[otel.telemetry]))
            with otel.span("request"):
                await bus.tell(agent, Prompt("Hello?"))

    asyncio.run(main())
    assert otel.tree() == ["request", {"invoke_agent agent": [CHAT]}]
    assert [link.context for link in otel.named("invoke_agent agent")[0].links] == [otel.named("request")[0].context]


async def test_after_a_handoff_the_spans_name_the_agent_that_answers(otel):
    sales = Agent(ScriptedModel(["Ten euros."]), name="sales").as_tool(handoff=True)
    async with Agent(ScriptedModel([call("sales")]), name="triage", tools=[sales], hooks=[otel.telemetry]) as agent:
        await agent.invoke("How much?")
    assert otel.tree() == [{"invoke_agent triage": [CHAT, "execute_tool sales", CHAT]}]
    assert [span.attributes["gen_ai.agent.name"] for span in otel.spans] == ["triage", "triage", "triage", "sales"]
    assert otel.spans[0].attributes["hookbus.answered_by"] == "sales"


async def test_an_output_guards_question_and_its_answer_are_each_recorded_once(otel):
    @guard
    def review(event: BeforeResultEvent):
        event.interrupt("review")

    async with Agent(ScriptedModel(["Draft."]), hooks=[review, otel.telemetry]) as agent:
        (question,) = (await agent.invoke("Go.")).interrupts
        await agent.resume({question.id: True})
    assert [slot for _, _, slot in otel.decisions()] == ["interrupt", "answer"]
