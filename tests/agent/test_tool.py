"""`@tool`: the schema, its validation, and how a function is run."""

import dataclasses
import datetime
import enum
import functools
import pathlib
import threading
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal, Optional, TypedDict

import anyio
import jsonschema
import msgspec
import pytest

from actors import Agent, ToolContext, tool
from actors.testing import call
from hookbus import Actor, BeforeToolCallEvent, Image, Text, ToolResult, guard

from ..support import Shop, chain, playing, run


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Line(msgspec.Struct):
    sku: str
    count: int = 1


@dataclasses.dataclass
class Order:
    lines: list[Line]
    colour: Colour = Colour.RED
    note: str | None = None


class Node(msgspec.Struct):
    children: "list[Node]" = []


class Point(TypedDict):
    x: int


NO_DEFAULT = object()


def taking(hint, default=NO_DEFAULT):
    """A tool with one parameter, which returns the repr of what it got."""

    async def echo(value):
        return repr(value)

    echo.__annotations__ = {"value": hint}
    echo.__defaults__ = None if default is NO_DEFAULT else (default,)
    return tool(echo)


async def called(made, **input):
    async with Agent(playing(), tools=[made]) as agent:
        return await agent.call_tool(made.name, input)


SAMPLES = [
    *(
        None,
        True,
        0,
        7,
        -1,
        1.5,
        "",
        "7",
        "red",
        "green",
        [],
        [1],
        [1, "a"],
        ["red"],
        ["red", "blue"],
        [None],
        {},
        {"x": 1},
        {"x": "1"},
    ),
    *({"sku": "a"}, {"sku": "a", "count": "2"}, {"sku": "a", "other": 1}, {"lines": []}, {"lines": [{}]}),
    *({"lines": [{"sku": "a"}], "colour": "blue", "note": None}, {"lines": [], "colour": "green"}),
    *({"children": [{"children": [{}]}]}, {"children": [1]}),
]
HINTS = [
    *(str, int, float, bool, Any, object, list, dict, int | None, Optional[str], int | str, pathlib.Path),  # noqa: UP045
    *(Literal["red", "blue"], Literal[0, 7], Literal["red"] | None, Colour, Colour | None, list[Colour]),
    *(list[int], list[int | None], tuple[int, str], tuple[int, ...], dict[str, int], set[int], pathlib.Path | None),
    *(set[Colour], set[int | str]),
    *(Line, Line | None, Order, Node, Point, Annotated[int, msgspec.Meta(ge=0, le=5)]),
]


@pytest.mark.parametrize("hint", HINTS, ids=str)
def test_the_schema_agrees_with_the_validation(hint):
    made = taking(hint)
    jsonschema.Draft202012Validator.check_schema(made.spec.input_schema)
    schema = jsonschema.Draft202012Validator(made.spec.input_schema)
    accepted = 0
    for input in [{}, {"value": 0, "other": 0}, *({"value": value} for value in SAMPLES)]:
        try:
            filled = made.validate(input)
        except ValueError:
            assert not schema.is_valid(input), input
        else:
            assert schema.is_valid(input) and made.validate(filled) == filled, input
            accepted += 1
    assert accepted


@pytest.mark.parametrize(
    ("hint", "default", "plain"),
    [
        (int, 3, 3),
        (str | None, None, None),
        (Colour, Colour.BLUE, "blue"),
        (list[int], [1], [1]),
        (tuple[str, ...], ("a",), ["a"]),
        (dict[int, str], {1: "a"}, {"1": "a"}),
        (frozenset[Colour], frozenset({Colour.RED}), ["red"]),
        (Line, Line("a"), {"sku": "a", "count": 1}),
        (pathlib.Path, pathlib.Path("logs"), "logs"),
        (datetime.date, datetime.date(2030, 1, 2), "2030-01-02"),
    ],
)
async def test_a_default_is_in_the_schema_and_is_filled_in(hint, default, plain):
    made = taking(hint, default)
    assert not made.spec.input_schema.get("required")
    assert made.spec.input_schema["properties"]["value"]["default"] == plain
    assert (await called(made)).text == (await called(made, value=plain)).text == repr(default)


async def test_a_tool_gets_its_own_types_with_nested_defaults():
    result = await called(taking(Order), value={"lines": [{"sku": "a"}], "colour": "blue"})
    assert result.text == repr(Order([Line("a", 1)], Colour.BLUE))


def test_a_set_is_always_judged_in_one_order():
    assert taking(set[str]).validate({"value": list("qwertyuiop")}) == {"value": sorted("qwertyuiop")}


async def test_a_bad_call_goes_back_to_the_model_with_its_place():
    result = await called(taking(Order), value={"lines": [{"sku": 7}]})
    assert result.text == "Invalid input for echo: Input should be a valid string - at `$.value.lines[0].sku`"


@pytest.mark.parametrize(
    "section", ["Args:\n    city: Where.", ":param city: Where.", "Parameters\n----------\ncity : str\n    Where."]
)
def test_descriptions_come_from_the_docstring(section):
    def weather(city: "str"): ...

    weather.__doc__ = f"Look up the weather.\n\nIt is a forecast.\n\n{section}"
    spec = tool(weather).spec
    assert (spec.name, spec.description) == ("weather", "Look up the weather.\n\nIt is a forecast.")
    assert spec.input_schema["properties"] == {"city": {"type": "string", "description": "Where."}}


def test_options_override_the_name_and_the_description_and_the_function_stays_callable():
    @tool(name="plus", description="Add.")
    def add(a: int, *, b: int) -> int:
        return a + b

    assert (add.spec.name, add.spec.description, add(1, b=2)) == ("plus", "Add.", 3)


async def test_a_sync_tool_runs_in_a_thread_and_an_async_one_does_not():
    def here() -> bool:
        return threading.current_thread() is threading.main_thread()

    async def also_here() -> bool:
        return here()

    hidden = functools.wraps(also_here)(lambda: also_here())
    assert [(await called(tool(each))).text for each in (here, also_here, hidden)] == ["false", "true", "true"]


async def test_a_method_runs_on_its_own_instance():
    one, two = Shop(), Shop()
    await called(two.refund, amount=5)
    assert (one.ran, two.ran, list(two.refund.spec.input_schema["properties"])) == ([], [5], ["amount", "currency"])


async def test_a_callable_object_is_a_tool():
    class Stock:
        async def __call__(self, line: "Line") -> int:
            return line.count

    assert (await called(tool(Stock(), name="stock"), line={"sku": "a"})).text == "1"


async def test_a_partial_is_a_tool_without_the_arguments_that_it_fixed():
    def fetch(database, key: str, *, tenant: str) -> str:
        """Fetch one row."""
        return f"{database}/{tenant}/{key}"

    made = tool(functools.partial(fetch, "main", tenant="acme"), name="fetch")
    assert (made.spec.description, list(made.spec.input_schema["properties"])) == ("Fetch one row.", ["key"])
    assert (await called(made, key="a")).text == "main/acme/a"
    assert (await called(made, key="a", tenant="other")).is_error


async def test_an_actors_tool_has_its_lifespan_and_does_not_starve_its_guard(autojump_clock):
    class Archive(Actor):
        @asynccontextmanager
        async def lifespan(self):
            self.judged = []
            yield
            self.judged.append("closed")

        @tool(parallel=True)
        async def fetch(self) -> None:
            await anyio.sleep(100)

        @guard
        async def check(self, event: BeforeToolCallEvent):
            self.judged.append(anyio.current_time())

    await run(chain(0, [call("fetch")] * 2, tools=[archive := Archive()], hooks=[archive]))
    assert archive.judged == [0, 0, "closed"]


async def test_a_timeout_cancels_an_async_tool(autojump_clock):
    @tool(timeout=2)
    async def slow() -> None:
        await anyio.sleep_forever()

    (made,) = (await run(chain(0, call("slow"), tools=[slow]))).tool_calls
    assert (made.status, made.duration) == ("timeout", 2)
    assert made.result.text == "The tool slow did not finish within 2 seconds."


PNG = Image(b"\x89PNG", "image/png")


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ("text", ["text"]),
        (None, ["(no output)"]),
        (0, ["0"]),
        ([], ["[]"]),
        ({"line": Line("a"), "colour": Colour.RED}, ['{"line":{"sku":"a","count":1},"colour":"red"}']),
        ([pathlib.PurePosixPath("a/b")], ['["a/b"]']),
        ("\ud800", ["\ufffd"]),
        (PNG, [PNG]),
        (["A chart:", PNG], ["A chart:", PNG]),
    ],
)
async def test_a_tool_returns_text_anything_encodable_or_an_image(value, content):
    result = await called(tool(lambda: value, name="give"))
    assert (result.content, result.is_error) == (tuple(Text(c) if isinstance(c, str) else c for c in content), False)


@pytest.mark.parametrize(("value", "text"), [(ToolResult.of("No.", is_error=True), "No.")])
async def test_a_tool_can_return_an_error(value, text):
    result = await called(tool(lambda: value, name="give"))
    assert result.is_error and text in result.text


async def test_tool_context_is_hidden_from_the_model_and_cannot_be_forged():
    seen = []

    @tool
    def who(context: ToolContext) -> None:
        seen.append(context)

    agent = chain(0, [call("who"), call("who", context={})], tools=[who], state={"a": 1}, session="s")
    result = await run(agent, invocation_state={"b": 2}, context="db")
    (context,) = seen
    assert (who.spec.input_schema["properties"], result.tool_calls[1].status) == ({}, "invalid")
    assert (context.call_id, context.invocation_id) == (result.tool_calls[0].call_id, result.invocation_id)
    assert (context.session_id, context.state, context.invocation_state) == ("s", {"a": 1}, {"b": 2})
    assert context.context == "db"


def bare(path): ...
def starred(*paths: str): ...
def keywords(**options: str): ...
def positional(path: str, /): ...
def live(lock: threading.Thread): ...
def wrong_default(limit: int = None): ...  # noqa: RUF013
def unresolved(order: "Missing"): ...  # noqa: F821
def fine(): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (bare, {}, "does not annotate 'path'"),
        (starred, {}, "passes each by name"),
        (keywords, {}, "passes each by name"),
        (positional, {}, "passes each by name"),
        (live, {}, "ToolContext.context"),
        (wrong_default, {}, "default is not of its type"),
        (unresolved, {}, "its module lacks"),
        (generator, {}, "is a generator"),
        ("search", {}, r"@tool\(name="),
        (Line, {}, "marks a function"),
        (lambda: None, {}, "Give name="),
        (fine, {"name": "two words"}, "Give name="),
        (fine, {"description": 7}, "description"),
        (fine, {"timeout": 0}, "seconds above 0"),
        (fine, {"parallel": "yes"}, "True or False"),
        (fine, {"retries": 3}, "no option 'retries'"),
    ],
)
def test_a_bad_signature_or_option_is_refused_with_the_fix(function, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tool(function, **options)


@pytest.mark.parametrize(
    ("tools", "message"),
    [([Shop.refund], "from an instance"), ([Shop], r"Shop\(\)"), ([Shop(), Shop()], "Two tools are named 'refund'")],
)
def test_a_bad_list_of_tools_is_refused_with_the_fix(tools, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Agent(playing(), tools=tools)


async def test_a_whole_float_is_an_int_as_the_schema_says():
    @tool
    def pick(count: int, sizes: list[int], scale: float = 1.0) -> str:
        return repr((count, sizes, scale))

    async with Agent(playing(), tools=[pick]) as agent:
        assert (await agent.call_tool("pick", {"count": 5.0, "sizes": [1.0], "scale": 2.0})).text == "(5, [1], 2.0)"
        assert (await agent.call_tool("pick", {"count": 5.5, "sizes": []})).is_error


class Palette(msgspec.Struct, frozen=True):
    colours: frozenset[Colour]


@dataclasses.dataclass(frozen=True)
class Wall:
    colours: dict[str, list[set[Colour]]]


def test_a_set_of_enums_is_ordered_at_any_depth():
    @tool
    def paint(palette: Palette, wall: Wall) -> None: ...

    def input(*colours):
        return {"palette": {"colours": list(colours)}, "wall": {"colours": {"north": [list(colours)]}}}

    assert paint.validate(input("red", "blue")) == input("blue", "red")


async def test_an_exception_that_cannot_be_printed_is_still_the_calls_error():
    class Unprintable(Exception):
        def __str__(self):
            return self.missing

    @tool
    async def fail() -> None:
        raise Unprintable

    result = await run(chain(0, call("fail"), tools=[fail]))
    assert result.tool_calls[0].result.text == "Unprintable: (its text cannot be read)"
