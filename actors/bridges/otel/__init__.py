"""OpenTelemetry spans and metrics for agents, by the GenAI semantic conventions."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from hookbus import (
    AfterInvocationEvent,
    AfterModelCallEvent,
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    Decision,
    ErrorEvent,
    InvocationCancelled,
    Message,
    MessageAddedEvent,
    PausedEvent,
    Result,
    ResumedEvent,
    SessionEndEvent,
    SessionStartEvent,
    ToolSpec,
    now,
    observer,
)
from hookbus.lowlevel import on_detach

from ..._extras import needs
from . import _genai

with needs("otel"):
    from opentelemetry import context, metrics, trace

__all__ = ["Telemetry"]

# Not `TextDeltaEvent`: with no subscriber to it, a reply's pieces cost nothing.
_CALLS = (BeforeModelCallEvent, AfterModelCallEvent, BeforeToolCallEvent, AfterToolCallEvent)
_BOUNDS = (BeforeInvocationEvent, ResumedEvent, PausedEvent, AfterInvocationEvent)
_OTHERS = (SessionStartEvent, SessionEndEvent, MessageAddedEvent, ErrorEvent)
_HEARD = {kind.__name__ for kind in (*_CALLS, *_BOUNDS, *_OTHERS)}

_CHAT = ""  # The key of a model call among an invocation's open calls. No tool call has that id.

_senders_span = contextvars.ContextVar[trace.Span]("hookbus.senders_span", default=trace.INVALID_SPAN)


@on_detach
def _note_the_senders_span() -> None:
    _senders_span.set(trace.get_current_span())


class Telemetry:
    """`Telemetry()` goes in `hooks=`, or on a bus. It only observes, and one instance serves any number of agents.

    The providers are OpenTelemetry's global ones unless you give them. `payloads` adds prompts, replies, and tools'
    inputs and results to the spans, as their hooks left them.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        payloads: bool = False,
    ) -> None:
        if not isinstance(payloads, bool):
            raise TypeError(f"payloads takes True or False, not {payloads!r}.")
        self._payloads = payloads
        self._tracer = trace.get_tracer("hookbus", tracer_provider=tracer_provider, schema_url=_genai.SCHEMA)
        histogram = metrics.get_meter(
            "hookbus", meter_provider=meter_provider, schema_url=_genai.SCHEMA
        ).create_histogram
        self._tokens = histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Number of input and output tokens used.",
            explicit_bucket_boundaries_advisory=[4**n for n in range(14)],
        )
        self._durations = histogram(
            "gen_ai.client.operation.duration",
            "s",
            "GenAI operation duration.",
            explicit_bucket_boundaries_advisory=[0.01 * 2**n for n in range(14)],
        )
        self._hook_time = histogram(
            "hookbus.hook.duration",
            "s",
            "How long an event's hooks, guards and required observers held the run.",
            explicit_bucket_boundaries_advisory=[0.00001 * 4**n for n in range(13)],
        )
        self._open: dict[str, _Invocation] = {}

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        # Sync observers run in the run's own task, so the span that they make current is current in the tool.
        # As the first and the last, they also put the other observers inside it.
        yield observer(self._first, on=(*_CALLS, *_BOUNDS, *_OTHERS), name="Telemetry", priority=math.inf)
        closings = (AfterModelCallEvent, AfterToolCallEvent, PausedEvent, AfterInvocationEvent)
        yield observer(self._last, on=closings, name="Telemetry.end", priority=-math.inf)

    def _first(self, event: AgentEvent) -> None:
        if not event.session_id:  # An `ErrorEvent` about something that is no agent.
            return
        labels = {"hookbus.event": type(event).__name__, "gen_ai.agent.name": event.agent}
        self._hook_time.record(max(now() - event.time, 0.0), labels)
        run = self._open.get(event.invocation_id) if isinstance(event, _OTHERS) else self._invocation(event)
        if run is None:
            return
        span, decisions = run.span, list(event.decisions)
        match event:
            case BeforeInvocationEvent() if self._payloads and not event.cancel:
                span.set_attribute("gen_ai.input.messages", _genai.messages([Message.user(event.prompt)]))
            case BeforeModelCallEvent() if not event.cancel:
                span = self._request(run, event)
            case AfterModelCallEvent():
                span = self._reply(run, event)
            case BeforeToolCallEvent():
                span = run.enter(self._tool(run, event.call_id, event.tool_name, event.time))
            case AfterToolCallEvent():
                span = self._result(run, event)
            case PausedEvent():
                decisions += [Decision(q.subscriber, "interrupt", q.call_id, q.name) for q in event.interrupts]
            case ResumedEvent():
                decisions += [
                    Decision(q.subscriber, "answer", q.call_id, q.name, by=event.by) for q in event.interrupts
                ]
            case ErrorEvent():
                about = {"hookbus.source": event.source, "hookbus.code": event.code}
                span.add_event("hookbus.error", {**about, "error.type": type(event.error).__name__}, _ns(event.time))
            case AfterInvocationEvent():
                self._outcome(span, event)
                decisions += () if event.depth else _unobserved(event.result)
        for decision in decisions:
            fields = msgspec.structs.asdict(decision)
            span.add_event("hookbus.decision", {f"hookbus.{k}": v for k, v in fields.items() if v}, _ns(now()))

    def _last(self, event: AgentEvent) -> None:
        if (run := self._open.get(event.invocation_id)) is None:  # Subscribed in the middle of this event.
            return
        if isinstance(event, AfterModelCallEvent | AfterToolCallEvent):
            run.leave(getattr(event, "call_id", _CHAT))
            if not _is_direct(event):
                return
        self._close(run, "interrupt" if isinstance(event, PausedEvent) else None)
        context.attach(run.outside)

    def _invocation(self, event: AgentEvent) -> _Invocation:
        """Any event may be the first: a delegate goes on after a pause without a `ResumedEvent` of its own."""
        if run := self._open.get(event.invocation_id):
            run.history = event.history
            run.attributes["gen_ai.agent.name"] = event.agent  # A handoff changes it.
            return run
        outside = above = context.get_current()
        parent = self._open.get(event.parent_id or "") if event.parent_call_id else None
        if parent and event.parent_call_id and event.parent_call_id not in parent.calls:
            # Its tool was entered again after a pause, which observers do not hear of.
            name = _proposed(parent.history).get(event.parent_call_id, "")
            above = trace.set_span_in_context(self._tool(parent, event.parent_call_id, name, event.time))
        links = []
        if not event.depth and (sender := _senders_span.get()).get_span_context().is_valid:
            links.append(trace.Link(sender.get_span_context()))
            if trace.get_current_span() is sender:  # It does not wait for this, so this is no part of its time.
                above = trace.set_span_in_context(trace.INVALID_SPAN)
        run = self._open[event.invocation_id] = _Invocation(event, outside, above)
        if parent:
            parent.delegates.append(run)
        if not _is_direct(event):
            attributes = {**run.attributes, **_genai.NO_MODEL, "gen_ai.operation.name": "invoke_agent"}
            name = f"invoke_agent {event.agent}"
            if isinstance(event, BeforeInvocationEvent) and event.sender:
                attributes["hookbus.sender"] = event.sender
            run.span = self._tracer.start_span(
                name, above, attributes=attributes, links=links, start_time=_ns(event.time)
            )
            context.attach(inside := trace.set_span_in_context(run.span, above))
            run.inside = inside
        return run

    def _close(self, run: _Invocation, stop_reason: str | None) -> None:
        if self._open.pop(run.id, None):
            for delegate in run.delegates:
                self._close(delegate, stop_reason)
            for span in (*run.calls.values(), run.span):
                if stop_reason:
                    span.set_attribute("hookbus.stop_reason", stop_reason)
                span.end(_ns(now()))

    def _request(self, run: _Invocation, event: BeforeModelCallEvent) -> trace.Span:
        asked: dict[str, Any] = _genai.model(event.model)
        run.labels = {**asked, **_genai.server(event.model.telemetry_settings), "gen_ai.operation.name": "chat"}
        run.settings, run.tools = event.model.telemetry_settings, event.tools
        if event.output_schema is not None:
            asked["gen_ai.output.type"] = "json"
        run.span.set_attributes(asked)
        attributes = {**run.attributes, **run.labels, **asked, **_genai.request(run.settings)}
        attributes["hookbus.attempt"] = event.attempt
        span = run.calls[_CHAT] = self._tracer.start_span(
            f"chat {event.model.id}", run.inside, trace.SpanKind.CLIENT, attributes, start_time=_ns(event.time)
        )
        if self._payloads and span.is_recording():
            span.set_attribute("gen_ai.input.messages", _genai.messages(event.messages))
            if event.system:
                span.set_attribute("gen_ai.system_instructions", _genai.instructions(event.system))
            if event.tools:
                span.set_attribute("gen_ai.tool.definitions", _genai.definitions(event.tools))
        return run.enter(span)

    def _reply(self, run: _Invocation, event: AfterModelCallEvent) -> trace.Span:
        span = run.calls.get(_CHAT, trace.INVALID_SPAN)
        labels = run.labels
        if event.served_by or (event.message and run.settings):  # With no settings, it may not know who served it.
            labels = {**labels, "gen_ai.response.model": event.served_by or event.model}
            span.set_attributes(labels)
        span.set_attributes({**_genai.usage(event.usage), "gen_ai.response.finish_reasons": [event.stop_reason]})
        if event.usage.total_tokens:
            self._tokens.record(_genai.input_tokens(event.usage), {**labels, "gen_ai.token.type": "input"})
            self._tokens.record(event.usage.output_tokens, {**labels, "gen_ai.token.type": "output"})
        if self._payloads and event.message:
            span.set_attribute("gen_ai.output.messages", _genai.messages([event.message], event.stop_reason))
        self._measure(span, event.duration, labels, _kind(event.error))
        return span

    def _tool(self, run: _Invocation, call_id: str, name: str, time: float) -> trace.Span:
        if call_id not in run.calls:
            attributes = {**run.attributes, "gen_ai.operation.name": "execute_tool", "gen_ai.tool.type": "function"}
            attributes |= {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
            if description := next((tool.description for tool in run.tools if tool.name == name), None):
                attributes["gen_ai.tool.description"] = description
            run.calls[call_id] = self._tracer.start_span(
                f"execute_tool {name}", run.inside, attributes=attributes, start_time=_ns(time)
            )
        return run.calls[call_id]

    def _result(self, run: _Invocation, event: AfterToolCallEvent) -> trace.Span:
        span = self._tool(run, event.call_id, event.tool_name, event.time)
        span.set_attributes({"hookbus.status": event.status, "hookbus.attempt": event.attempt})
        if self._payloads:
            span.set_attribute("gen_ai.tool.call.arguments", msgspec.json.encode(event.input).decode())
            if not event.result.is_error:
                span.set_attribute("gen_ai.tool.call.result", event.result.text)
        if event.status == "invalid":  # It never ran, and the model can invent names without end: no metric.
            _fail(span, event.status)
        elif event.status not in ("cancelled", "supplied"):
            failure = _kind(event.error) or (None if event.status == "ok" else event.status)
            labels = {**_genai.NO_MODEL, "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": event.tool_name}
            self._measure(span, event.duration, labels, failure)
        return span

    def _measure(self, span: trace.Span, duration: float, labels: Mapping[str, Any], failure: str | None) -> None:
        span.set_attribute("hookbus.duration", duration)
        self._durations.record(duration, {**labels, "error.type": failure} if failure else labels)
        if failure:
            _fail(span, failure)

    def _outcome(self, span: trace.Span, event: AfterInvocationEvent) -> None:
        result = event.result
        ending = {"hookbus.stop_reason": result.stop_reason, "hookbus.answered_by": result.agent}
        span.set_attributes({**_genai.usage(result.usage), **ending})
        if result.reason:
            span.set_attribute("hookbus.code", result.reason.code)
        if event.error is not None and not isinstance(event.error, InvocationCancelled):
            _fail(span, type(event.error).__name__)
        if self._payloads and result.text:
            reply = Message.assistant(result.text)
            span.set_attribute("gen_ai.output.messages", _genai.messages([reply], result.stop_reason))


class _Invocation:
    """The open spans of one invocation, until it ends or pauses. A direct call has none but its tool's.

    Contexts are put back with `attach`, since a call may close in another task than it opened in, where no token of
    `detach` is valid.
    """

    def __init__(self, event: AgentEvent, outside: context.Context, inside: context.Context) -> None:
        self.id = event.invocation_id
        self.history = event.history
        self.outside = outside
        self.inside = inside
        self.span: trace.Span = trace.INVALID_SPAN
        self.calls: dict[str, trace.Span] = {}
        self.delegates: list[_Invocation] = []
        self.labels: dict[str, Any] = {}  # Of the latest model call, for its metrics.
        self.settings: Mapping[str, Any] = {}
        self.tools: Sequence[ToolSpec] = ()
        self.attributes: dict[str, Any] = {
            "gen_ai.agent.name": event.agent,
            "gen_ai.conversation.id": event.session_id,
            "hookbus.invocation_id": event.invocation_id,
            **({"hookbus.parent_id": event.parent_id} if event.parent_id else {}),
        }

    def enter(self, span: trace.Span) -> trace.Span:
        context.attach(trace.set_span_in_context(span, self.inside))
        return span

    def leave(self, call_id: str) -> None:
        self.calls.pop(call_id, trace.INVALID_SPAN).end(_ns(now()))
        context.attach(self.inside)


def _proposed(history: Sequence[Message]) -> dict[str, str]:
    """The tools' names for the calls in the model's last reply, by id."""
    return {use.id: use.name for message in history[-1:] for use in message.calls}


def _is_direct(event: AgentEvent) -> bool:
    """Whether this is about `Agent.call_tool`, which has no `AfterInvocationEvent` to wait for."""
    return isinstance(event, BeforeToolCallEvent | AfterToolCallEvent) and event.call_id not in _proposed(event.history)


def _unobserved(result: Result) -> Iterable[Decision]:
    """Decisions that came with no event heard here: `Agent.cancel`, edits of the stream, and writes before a pause."""
    paused = {(d.event, d.call_id) for d in result.decisions if d.slot == "interrupt" and d.call_id}
    for d in result.decisions:
        held = (d.event, d.call_id) in paused and d.slot not in ("cancel", "stop")
        if d.slot not in ("interrupt", "answer") and (held or d.event not in _HEARD):
            yield d


def _fail(span: trace.Span, kind: str) -> None:
    # No description and no `record_exception`: an exception's text stays in the process.
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)


def _ns(unix_time: float) -> int:
    return int(unix_time * 1e9)


def _kind(error: BaseException | None) -> str | None:
    return None if error is None else type(error).__name__
