"""What the ready-made policies cost: rules for each turn, and `Redact` for a delta and for the other agents."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from time import perf_counter, process_time

import anyio

from actors import Agent, Model, Tool, tool
from actors.model import ModelReply, ModelRequest
from actors.policies import ANY, Flow, From, Redact, Require, Shadow, ToolCallLimit
from hookbus import AfterToolCallEvent, Message, TextDeltaEvent, ToolResult, ToolUse, open_bus

from .harness import US, Case, Contender, Target, require, run, scaled


class _Clerk(Model):
    """Looks a booking up, changes it, and goes on to one that it has not seen."""

    def __init__(self, turns: int, reader: str) -> None:
        self._turns, self._reader = turns, reader

    async def respond(self, request: ModelRequest) -> ModelReply:
        turn = len(request.messages) // 2
        if turn == self._turns:
            return ModelReply(Message.assistant("Done."), "end_turn")
        call = ToolUse(f"call_{turn}", (self._reader, "change")[turn % 2], {"booking": turn // 2})
        return ModelReply(Message.assistant(call), "tool_use")


@tool
async def look_up(booking: int) -> str:
    """Look a booking up."""
    return "refundable, economy, insured, one passenger"


@tool
async def change(booking: int) -> str:
    """Change a booking."""
    return "changed"


def _ten_rules() -> list[object]:
    """Every one has work to do in every turn: it judges each change, and notes each look-up."""

    def holds(word: str) -> Require:
        return Require("change", after="look_up", same="booking", that=lambda _, earlier: word in earlier.result.text)

    return [
        *map(holds, ("refundable", "economy", "insured", "one", "passenger", ",")),
        Require("change", after="look_up"),
        Require("change", after="look_up", same="booking"),
        Require("change", after="look_*", per="invocation"),
        Flow(untrusted="look_up", acts="change", unless={"change": ANY}),
    ]


@tool
async def search(booking: int) -> list[dict[str, object]]:
    """Find ten bookings, which make a result of 2 KB."""
    return [{"id": booking + n, "guest": f"guest{booking + n}@example.com", "note": _prose(120)} for n in range(10)]


def _sources(field: str | None) -> list[object]:
    return [Flow(untrusted="*", acts="change", unless={"change": {"booking": From("search", field)}})]


async def _turn(turns: int, hooks: list[object], reader: Tool, records: int) -> float:
    state = {"records": [{"id": n} for n in range(records)]}
    model = _Clerk(turns, reader.name)
    async with Agent(model, tools=[reader, change], hooks=hooks, state=state, max_turns=turns + 1) as agent:
        await agent.call_tool("change", {"booking": 0})  # The state is saved once, whatever the hooks.
        start = process_time()
        result = await agent.invoke("Begin with booking 0.")
        seconds = process_time() - start
    require("Calls that ran", sum(call.status == "ok" for call in result.tool_calls), turns)
    return seconds / turns * 1e6


def _added(
    name: str, turns: int, hooks: Callable[[], list[object]], *, reader: Tool = look_up, records: int = 0
) -> Contender:
    def sample(effort: float) -> float:
        # Noise would swamp the difference of two single runs, so each side counts at its quickest.
        count, size = scaled(turns, effort, least=50), scaled(records, effort, least=0)
        pairs = [[run(_turn, count, each, reader, size) for each in (hooks(), [])] for _ in range(max(2, 500 // count))]
        return min(ruled for ruled, _ in pairs) - min(plain for _, plain in pairs)

    return Contender(name, sample, rounds=3 if turns > 1000 else None)


async def _longest_stall(text: str) -> float:
    """The longest that a task which wakes each millisecond has to wait."""
    longest = 0.0

    async def tick() -> None:
        nonlocal longest
        while True:
            start = perf_counter()
            await anyio.sleep(0.001)
            longest = max(longest, perf_counter() - start)

    event = AfterToolCallEvent(tool_name="read", result=ToolResult.of(text))
    async with open_bus() as bus, anyio.create_task_group() as group:
        bus.subscribe(Redact(*Redact.KEYS, *Redact.PERSONAL))
        group.start_soon(tick)
        await anyio.sleep(0.005)
        await bus.publish(event)
        await anyio.sleep(0.005)
        group.cancel_scope.cancel()
    require("Addresses left", (event.cancel, event.result.text.count("@")), (None, 0))
    return longest * 1e3


def _prose(size: int) -> str:
    return "The refund of 42 euros was sent today.\n" * (size // 39) + "ann@example.com"


def _rows(size: int) -> str:
    return json.dumps([{"id": n, "mail": f"u{n}@example.com", "note": _prose(100)} for n in range(size // 150)])


def _stall(name: str, text: Callable[[int], str]) -> Contender:
    return Contender(name, lambda effort: run(_longest_stall, text(scaled(10_000_000, effort))))


async def _delta(effort: float) -> float:
    words = [f" {word}" for word in _prose(scaled(20_000, effort)).split()]
    async with open_bus() as bus:
        bus.subscribe(Redact(*Redact.KEYS, *Redact.PERSONAL))
        start = perf_counter()
        shown = [(await bus.publish(TextDeltaEvent(text=word))).text for word in (*words, " ")]
        seconds = perf_counter() - start
    require("The stream's end", "".join(shown).split()[-1], "[redacted]")
    return seconds / len(words) * 1e6


async def _stream(text: str) -> float:
    async with open_bus() as bus:
        bus.subscribe(Redact(*Redact.KEYS, *Redact.PERSONAL))
        start = process_time()
        for place in range(0, len(text), 8):
            await bus.publish(TextDeltaEvent(text=text[place : place + 8], final=place + 8 >= len(text)))
        return (process_time() - start) * 1e3


def _streamed(name: str, line: str) -> Contender:
    return Contender(name, lambda effort: run(_stream, line * scaled(200_000 // len(line), effort)))


_SHORT, _LONG = _added("100 turns", 100, _ten_rules), _added("10,000 turns", 10_000, _ten_rules)
_UNLESS = tuple(
    _added(f"{kind}, {turns:,} turns", turns, partial(_sources, field), reader=search)
    for kind, field in (("field", "id"), ("anywhere", None))
    for turns in (100, 5000)
)
_SHADOWS = tuple(
    _added(f"{records:,} records", 100, lambda: [Shadow(ToolCallLimit(1000))], records=records)
    for records in (1000, 100_000)
)
_STREAMS = (
    _streamed("prose", _prose(39)[:39]),
    _streamed("PEM headers", "-----BEGIN PRIVATE KEY-----\n"),
    _streamed("shaped like IBANs", "AB12 "),
)
_STALLS = (
    _stall("prose", _prose),
    _stall("JSON rows", _rows),
    _stall("one JSON string", lambda size: json.dumps([_prose(size)])),
)

CASES = [
    Case(
        "rules",
        "what ten rules add to a turn",
        (_SHORT, _LONG),
        (Target(1.5, (_SHORT.name,), _LONG.name),),
        rounds=5,
    ),
    Case(
        "unless",
        "what Flow(unless=...) adds to a turn, with results of 2 KB",
        _UNLESS,
        tuple(Target(200, subject=contender.name) for contender in _UNLESS),
        rounds=5,
    ),
    Case(
        "shadow",
        "what Shadow adds to a turn, by the size of an unchanged state",
        _SHADOWS,
        (Target(2, (_SHADOWS[0].name,), _SHADOWS[1].name),),
        rounds=5,
    ),
    Case(
        "redact-stream",
        "200 KB through Redact, in pieces of 8 characters",
        _STREAMS,
        tuple(Target(3, ("prose",), contender.name) for contender in _STREAMS[1:]),
        unit="ms",
        rounds=5,
    ),
    Case(
        "redact-stall",
        "the longest stall of other agents while Redact scrubs a 10 MB result",
        _STALLS,
        tuple(Target(100, subject=contender.name) for contender in _STALLS),
        unit="ms",
        rounds=3,
    ),
    Case(
        "redact-delta",
        "one word of a stream through Redact's stock patterns",
        (Contender(US, lambda effort: run(_delta, effort)),),
        rounds=9,
    ),
]
