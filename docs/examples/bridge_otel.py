"""A run as a trace: a tool's own span nests under the tool's, and a guard's refusal is a span event."""

import asyncio
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actors import query, tool
from actors.bridges.otel import Telemetry
from actors.testing import ScriptedModel, call
from hookbus import BeforeToolCallEvent, Reason, guard


@tool
def look_up(table: str) -> str:
    """Pretend to read a table."""
    with trace.get_tracer("shop").start_as_current_span(f"SELECT {table}"):
        return "3 rows"


@guard
def no_salaries(event: BeforeToolCallEvent) -> None:
    if event.input["table"] == "salaries":
        event.cancel = Reason("restricted", "That table is off limits.")


def show(spans: Sequence[ReadableSpan], parent: trace.SpanContext | None = None, indent: str = "") -> None:
    for span in spans:
        if span.parent == parent:
            decisions = [event.attributes or {} for event in span.events]
            print(indent + span.name, *[f"[{d['hookbus.subscriber']!s}: {d['hookbus.code']!s}]" for d in decisions])
            show(spans, span.context, indent + "  ")


async def main() -> None:
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    model = ScriptedModel([[call("look_up", table="orders"), call("look_up", table="salaries")], "Three orders."])
    await query("How are we doing?", model=model, tools=[look_up], hooks=[no_salaries, Telemetry()])
    show(exporter.get_finished_spans())


if __name__ == "__main__":
    asyncio.run(main())
