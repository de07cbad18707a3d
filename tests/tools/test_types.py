"""The types that people bring: what they declare is enforced or refused, and the tool gets what was judged."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import ipaddress
import itertools
import json
import pathlib
import re
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable
from typing import Annotated, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import annotated_types as at
import attrs
import jsonschema
import msgspec
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, Field
from typing_extensions import Doc, TypeAliasType

from actors import Tool, ToolContext, tool
from hookbus import Answer, BeforeToolCallEvent, ToolSpec, hook

from .support import after_a_restart, at_once, judging, taking

either_way = pytest.mark.parametrize("way", [at_once, after_a_restart])

T = TypeVar("T")
Small = Annotated[int, at.Le(9)]
Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class SmallBox(Box[Small]):
    pass


class Tagged(msgspec.Struct, tag=True, rename="camel"):
    item_count: Annotated[int, Field(le=9)]


class Row(msgspec.Struct, array_like=True):
    count: Small


class Pair(NamedTuple):
    count: Small


class Loose(TypedDict):
    count: "NotRequired[Small]"


@dataclasses.dataclass
class Tree:
    size: int = Field(1, le=9)
    branches: "list[Tree]" = dataclasses.field(default_factory=list)


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Annotated[float, Field(gt=0, lt=1)], 0.5, 1),
        (Annotated[int, at.MultipleOf(5)], 10, 11),
        (Annotated[Small, at.Le(99)], 9, 10),
        (Annotated[int | None, Field(le=9)], None, 10),
        (Annotated[str, Field(pattern="^a")], "ab", "ba"),
        (Annotated[list[Pair], msgspec.Meta(max_length=1)], [[1]], [[1], [2]]),
        (Annotated[Cents, msgspec.Meta(le=900)], 9, 1000),
        (Annotated[dict[str, int], at.MinLen(1)], {"a": 1}, {}),
        (dict[Annotated[str, at.MaxLen(1)], int], {"a": 1}, {"ab": 1}),
        (dict[int, Small], {"1": 9}, {"1": 10}),
        (frozenset[Small], [9], [10]),
        (tuple[Small, ...], [9], [10]),
        (NewType("Count", Small), 9, 10),
        (TypeAliasType("Counts", list[T], type_params=(T,))[Small], [9], [10]),
        (Box[Small], {"item": 9}, {"item": 10}),
        (SmallBox, {"item": 9}, {"item": 10}),
        (Tagged, {"type": "Tagged", "itemCount": 9}, {"type": "Tagged", "itemCount": 10}),
        (Row, [9], [10]),
        (Loose, {}, {"count": 10}),
        (Tree, {"branches": [{}]}, {"branches": [{"size": 10}]}),
        (pydantic.RootModel[list[Small]], [9], [10]),
        (pydantic.StrictBool, True, 1),
    ],
)
async def test_a_limit_is_in_the_schema_and_is_enforced(hint, good, bad):
    made = taking(hint)
    jsonschema.Draft202012Validator.check_schema(made.spec.input_schema)
    schema = jsonschema.Draft202012Validator(made.spec.input_schema)
    assert (schema.is_valid({"value": good}), schema.is_valid({"value": bad})) == (True, False)
    assert (await at_once(made, {"value": bad})).status == "invalid"
    assert [(await way(made, {"value": good})).status for way in (at_once, after_a_restart)] == ["ok", "ok"]
    assert made.got[0] == made.got[1]


@attrs.define
class Checked:
    count: int = attrs.field(validator=attrs.validators.le(9))


@pytest.mark.parametrize(
    ("hint", "good", "bad", "said"),
    [
        (Annotated[str, at.Predicate(str.islower)], "a", "A", "passes islower - at `$.value`"),
        (Annotated[decimal.Decimal, Field(le=9)], "8.10", "9.01", "<= 9"),
        (Annotated[float, at.MultipleOf(0.1)], 0.3, 0.35, "a multiple of 0.1"),
        (Annotated[datetime.date, at.Ge(datetime.date(2030, 1, 1))], "2030-01-01", "2029-12-31", ">= 2030-01-01"),
        (Annotated[datetime.datetime, at.Timezone(...)], "2030-01-01T00:00:00Z", "2030-01-01T00:00:00", "zone"),
        (list[Checked], [{"count": 9}], [{"count": 10}], "'count' must be <= 9: 10 - at `$.value[0]`"),
        (pydantic.HttpUrl, "https://example.com/", "ftp://example.com", "scheme"),
        (pydantic.constr(strip_whitespace=True, min_length=1, max_length=2), " ab ", " ", "a length >= 1"),
        (Annotated[str, at.MinLen(1), pydantic.StringConstraints(strip_whitespace=True)], "a", " ", "a length >= 1"),
        (decimal.Decimal, "1.5", "NaN", "finite"),
        (Annotated[decimal.Decimal, Field(gt=0)], "1.5", "Infinity", "finite"),
        (datetime.datetime, "2030-01-01T00:00:00", "2030", "RFC3339"),
        (Box[datetime.date], {"item": "2030-01-01"}, {"item": 0}, "Expected `date`, got `int` - at `$.value.item`"),
        (Box[datetime.time], {"item": "05:00:00"}, {"item": 5}, "Expected `time`"),
        (Box[datetime.timedelta], {"item": "PT5S"}, {"item": 5}, "Expected `duration`"),
        (Box[int] | Pair, [1], {"item": "x"}, "Input should be a valid integer - at `$.value.item`"),
    ],
)
async def test_the_model_reads_which_limit_it_broke(hint, good, bad, said):
    made = taking(hint)
    assert (await after_a_restart(made, {"value": good})).status == "ok"
    assert said in (await at_once(made, {"value": bad})).result.text
    assert len(made.got) == 1


def test_a_limit_that_json_schema_cannot_say_is_in_the_description():
    made = taking(Annotated[decimal.Decimal, Field(le=9, description="In euros.")])
    assert made.spec.input_schema["properties"]["value"]["description"] == "In euros. It must be a value <= 9."


class Unheard(at.BaseMetadata):
    pass


class WithMeta(BaseModel):
    count: Annotated[int, msgspec.Meta(le=9)]


class Lazy(BaseModel):
    counts: Iterable[Small]


class Aliased(TypedDict):
    count: Annotated[int, Field(alias="n")]


@pytest.mark.parametrize(
    ("hint", "said"),
    [
        (Annotated[str, at.Le(9)], "a str cannot be held to a value <= 9"),
        (Annotated[int | None, Field(max_length=1)], "cannot be held to a length"),
        (Annotated[int, Unheard()], "nothing here can enforce"),
        (WithMeta, "would overlook the msgspec.Meta"),
        (Lazy, "Use a list"),
        (Aliased, "has an alias"),
        (Callable[[], int], "a model cannot write it as JSON"),
        (Annotated[Checked, AfterValidator(print)], "Pydantic refuses it"),
    ],
)
def test_what_could_not_be_enforced_is_refused(hint, said):
    with pytest.raises(TypeError, match=f"The tool take has `value: .*{said}"):
        taking(hint)


class Push(BaseModel, regex_engine="python-re"):
    branch: str | None = Field(None, pattern=re.compile("^main$"))
    tags: list[Annotated[str, Field(pattern=r"^v\d$")]] = []
    fee: float = Field(0, multiple_of=0.01)
    note: str = ""


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Annotated[str, msgspec.Meta(pattern="^main$")], "main", "main\n"),
        (Box[Annotated[str, msgspec.Meta(pattern=r"^(main|[$]\$)$")]], {"item": "$$"}, {"item": "main\n"}),
        (Annotated[str, Field(pattern="^main$")], "main", "main\n"),
        (Annotated[str, Field(pattern=re.compile("^main$"))], "main", "main\n"),
        (Annotated[str, Field(pattern=re.compile("^main$", re.I))], "MAIN", "MAIN\n"),
        (Annotated[str, Field(pattern=re.compile("^dear", re.I))], "Dear Ann,\n", "Ann,\n"),
        (Push, {"branch": "main", "note": "Done.\n"}, {"branch": "main\n"}),
        (Push, {"tags": ["v1"]}, {"tags": ["v1\n"]}),
        (Push, {"fee": 19.99}, {"fee": 19.995}),
        (Annotated[float, msgspec.Meta(multiple_of=0.01)], 19.99, 19.995),
        (Annotated[float, Field(multiple_of=0.01)], 100_000_000.07, 100_000_000.075),
    ],
)
async def test_an_anchor_takes_no_newline_and_a_multiple_is_one_in_decimals(hint, good, bad):
    made = taking(hint)
    assert [(await at_once(made, {"value": value})).status for value in (good, bad)] == ["ok", "invalid"]


@pydantic.dataclasses.dataclass
class Validated:
    amount: Cents


class Purge(BaseModel, populate_by_name=True):
    dry_run: bool = Field(False, alias="dry")


class Labels(BaseModel, extra="allow"):
    purge: Purge


@pytest.mark.parametrize(
    ("hint", "wrap"),
    [
        *[
            (kind, dict)
            for kind in (Tree, Loose, Purge, Tree | Purge, pydantic.dataclasses.dataclass(type("P", (), {})))
        ],
        (Checked, lambda more: {"count": 1, **more}),
        (Tagged, lambda more: {"type": "Tagged", "itemCount": 1, **more}),
        (dict[str, list[Purge]], lambda more: {"a": [more]}),
        (Labels, lambda more: {"team": "a", "purge": more}),
    ],
)
async def test_a_key_that_a_record_lacks_is_named_and_the_tool_does_not_run(hint, wrap):
    made = taking(hint)
    ended = await at_once(made, {"value": wrap({"dryRun": True})})
    assert (ended.status, "dryRun" in ended.result.text, made.got) == ("invalid", True, [])
    assert (await at_once(made, {"value": wrap({})})).status == "ok"


async def test_another_name_that_a_model_takes_is_no_unknown_key():
    await at_once(made := taking(Labels), {"value": {"team": "a", "purge": {"dry_run": True}}})
    assert (made.got[0].team, made.got[0].purge.dry_run) == ("a", True)


@either_way
async def test_a_single_value_is_read_alike_inside_and_outside_a_record(way):
    made = taking(tuple[Box[bytes], Box[decimal.Decimal], Box[int]])
    await way(made, {"value": [{"item": "+/8="}, {"item": "0.10000000000000000001"}, {"item": 5.0}]})
    assert repr(made.got) == repr([(Box(b"\xfb\xff"), Box(decimal.Decimal("0.10000000000000000001")), Box(5))])
    assert (await at_once(taking(Box[int]), {"value": {"item": True}})).status == "invalid"


# What was judged is what runs.


class Payment(BaseModel):
    amount: Cents
    note: str = ""


@attrs.frozen
class Converted:
    amount: int = attrs.field(converter=lambda dollars: dollars * 100)


@dataclasses.dataclass
class Adjusted:
    amount: int

    def __post_init__(self):
        self.amount *= 100


class AdjustedStruct(msgspec.Struct):
    amount: int

    def __post_init__(self):
        self.amount *= 100


class Masked(BaseModel):
    amount: Annotated[Cents, pydantic.PlainSerializer(lambda cents: 0), Field(exclude=True)]


@either_way
@pytest.mark.parametrize("kind", [Payment, Converted, Adjusted, AdjustedStruct, Masked, Validated, Payment | Tree])
async def test_the_tool_gets_the_value_that_guards_judged(kind, way):
    made, judged = taking(kind), []
    await way(made, {"value": {"amount": 5}}, [judging(judged)])
    assert {each["value"]["amount"] for each in judged} == {500}
    assert [each.amount for each in made.got] == [500]


@either_way
async def test_a_validator_and_a_default_factory_run_once_for_a_call(way):
    numbers = itertools.count(1)

    class Ticket(BaseModel):
        number: Annotated[int, AfterValidator(lambda _: next(numbers))]
        key: uuid.UUID = Field(default_factory=uuid.uuid4)

    made = taking(Ticket)
    ended = await way(made, {"value": {"number": 0}})
    assert (made.got[0].number, str(made.got[0].key), next(numbers)) == (1, ended.input["value"]["key"], 2)


class Patch(BaseModel, extra="allow"):
    title: str | None = None
    owner: str | None = Field(None, alias="ownerId")
    tags: list[str] = Field(default_factory=list)
    password: pydantic.SecretStr | None = None
    _shouted: str = ""

    @pydantic.model_validator(mode="after")
    def shout(self):
        self._shouted = (self.title or "").upper()
        return self


class PlainPatch(BaseModel):
    title: str | None = None
    owner: str | None = Field(None, alias="ownerId")
    tags: list[str] = Field(default_factory=list)


@either_way
@pytest.mark.parametrize("kind", [Patch, PlainPatch])
async def test_a_model_knows_which_of_its_fields_were_set(kind, way):
    made = taking(kind)
    await way(made, {"value": {"ownerId": None}})
    assert made.got[0].model_dump(exclude_unset=True) == {"owner": None}


@either_way
async def test_secrets_extras_and_private_attributes_arrive_and_guards_see_the_first_two(way):
    made = taking(Patch)
    ended = await way(made, {"value": {"title": "a", "password": "hunter2", "more": 1}})
    assert ended.input["value"] == {"title": "a", "ownerId": None, "tags": [], "password": "hunter2", "more": 1}
    assert (made.got[0].password.get_secret_value(), made.got[0].more, made.got[0]._shouted) == ("hunter2", 1, "A")


@either_way
async def test_members_that_differ_only_in_their_limits_are_told_apart(way):
    class Minor(BaseModel):
        age: int = Field(lt=18)

    class Adult(BaseModel):
        age: int = Field(ge=18)

    made = taking(Minor | Adult)
    await way(made, {"value": {"age": 30}})
    assert made.got == [Adult(age=30)]


async def test_the_member_that_uses_most_of_the_input_wins():
    made = taking(Box[int] | Tree | Payment)
    await at_once(made, {"value": {"amount": 1, "note": "x"}})
    assert type(made.got[0]) is Payment


@pytest.fixture
def pay():
    @tool
    async def pay(amount: Cents, memo: str) -> int:
        return amount

    return pay


@either_way
async def test_a_rewrite_of_one_parameter_leaves_the_others_as_they_were(pay, way):
    @hook
    def sign(event: BeforeToolCallEvent):
        event.input = {**event.input, "memo": "signed"}

    assert (await way(pay, {"amount": 5, "memo": ""}, [sign])).result.text == "500"


async def test_an_edit_of_one_parameter_leaves_the_others_as_they_were(pay):
    edit = Answer(True, input={"amount": 500, "memo": "checked"})
    ended = await after_a_restart(pay, {"amount": 5, "memo": ""}, answer=edit)
    assert (ended.input["memo"], ended.result.text) == ("checked", "500")


async def test_an_edit_passes_the_validators_that_no_schema_shows():
    made = taking(Annotated[str, at.Predicate(str.islower)])
    ended = await after_a_restart(made, {"value": "a"}, answer=Answer(True, input={"value": "A"}))
    assert (ended.status, made.got) == ("invalid", [])


@pytest.mark.parametrize(("change", "got"), [({"note": "x"}, []), ({"amount": 2}, [200])])
async def test_a_rewrite_inside_a_model_never_has_a_field_converted_twice(change, got):
    @hook
    def rewrite(event: BeforeToolCallEvent):
        event.input = {"value": {**event.input["value"], **change}}

    made = taking(Payment)
    await at_once(made, {"value": {"amount": 5}}, [rewrite])
    assert [each.amount for each in made.got] == got


@either_way
async def test_a_tool_that_stands_before_another_passes_on_what_was_judged(pay, way):
    class Proxy(Tool):
        def validate(self, input):
            return pay.validate(input)

        async def run(self, input, context):
            return await pay.run(input, context)

    assert (await way(Proxy(pay.spec), {"amount": 5, "memo": ""})).result.text == "500"


async def test_a_field_gives_a_parameter_its_alias_its_default_and_its_description():
    @tool
    async def send(
        sender: Annotated[str, Field(alias="from", pattern="@")],
        copies: list[str] = Field(default_factory=list, description="Who else."),  # noqa: B008
        folder: Annotated[pathlib.Path, "Where."] = "out",
    ) -> str:
        return repr((sender, copies, folder.name))

    assert send.spec.input_schema["required"] == ["from"]
    assert send.spec.input_schema["properties"]["copies"]["description"] == "Who else."
    assert (await at_once(send, {"from": "a@b"})).result.text == "('a@b', [], 'out')"


@pytest.mark.parametrize(
    ("hint", "written", "got"),
    [
        (list[Box[int]], '[{"item": "5"}]', [Box(5)]),
        (bool | None, "null", None),
        (int | str, "5", "5"),
        (Literal[1, 2], "2", 2),
        (Small, 5.0, 5),
        (Annotated[Small, at.Le(99)], "5", 5),
    ],
)
async def test_json_text_is_converted_only_where_no_text_is_taken(hint, written, got):
    made = taking(hint)
    await at_once(made, {"value": written})
    assert repr(made.got) == repr([got])


# What is not the model's to write.


class OwnContext(ToolContext, frozen=True):
    pass


@pytest.mark.parametrize(
    "hint",
    [
        ToolContext[Tree],
        Annotated[ToolContext | None, "Who."],
        Annotated[ToolContext, "Who."] | None,
        NewType("Caller", ToolContext),
        TypeAliasType("Caller", ToolContext | None),
    ],
)
async def test_a_wrapped_context_is_filled_in_and_cannot_be_written(hint):
    made = taking(hint)
    assert (await at_once(made, {"value": {"context": "admin"}})).status == "invalid"
    ended = await at_once(made, {})
    assert [context.call_id for context in made.got] == [ended.call_id]


@pytest.mark.parametrize(
    "hint", [OwnContext, OwnContext | None, list[ToolContext], list[ToolContext[int]], Box[ToolContext | None]]
)
def test_a_context_that_a_model_could_write_is_refused(hint):
    with pytest.raises(TypeError, match="must not write a ToolContext"):
        taking(hint)


# Descriptions.


@pytest.mark.parametrize("said", ["In cents.", Doc("In cents."), Field(description="In cents."), at.Unit("cents")])
@pytest.mark.parametrize("wrap", [lambda hint: hint, lambda hint: list[Box[hint]] | None])
@pytest.mark.parametrize("kind", [int, decimal.Decimal, Cents, Payment, Annotated[int, pydantic.PlainValidator(int)]])
def test_a_description_in_an_annotation_reaches_the_model(said, wrap, kind):
    assert '"description": "In cents."' in json.dumps(taking(wrap(Annotated[kind, said])).spec.input_schema)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    amount (int): In cents,\n        with tax.\n\n    why: The cause.",
        "Parameters\n----------\namount : int\n    In cents,\n    with tax.\nwhy\n    The cause.",
        ":param amount: In cents,\n    with tax.\n:type amount: int\n:param why: The cause.",
    ],
)
@pytest.mark.parametrize(
    "rest", ["Never twice.", "Returns:\n    A receipt.", "Notes\n-----\nNever twice.", ":returns: It."]
)
def test_all_of_a_docstring_reaches_the_model_once(section, rest):
    def refund(amount: int, why: str): ...

    refund.__doc__ = f"Refund.\n\n{section}\n\n{rest}"
    spec = tool(refund).spec
    assert spec.description == f"Refund.\n\n{rest}"
    described = [" ".join(part["description"].split()) for part in spec.input_schema["properties"].values()]
    assert described == ["In cents, with tax.", "The cause."]


# Schemas that an API refuses.


class Echo(Tool):
    def validate(self, input):
        return input

    async def run(self, input, context):
        return input


def test_a_combinator_at_the_root_becomes_properties_and_a_rule_in_the_description():
    choices = [
        {"properties": {"kind": {"const": kind}, kind: {"type": "string"}}, "required": ["kind", kind]}
        for kind in ("id", "email")
    ]
    spec = Echo(ToolSpec("find", "Find.", {"oneOf": choices})).spec
    assert spec.input_schema == {
        "type": "object",
        "properties": {
            "kind": {"anyOf": [{"const": "id"}, {"const": "email"}]},
            "id": {"type": "string"},
            "email": {"type": "string"},
        },
        "required": ["kind"],
    }
    assert json.loads(spec.description.removeprefix("Find.\n\nThe input must also fit: ")) == {"oneOf": choices}


def test_a_reference_at_the_root_and_an_older_draft_are_rewritten():
    point = {"type": "array", "items": [{"minimum": 0, "exclusiveMinimum": True}], "additionalItems": False}
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "$ref": "#/definitions/Input",
        "definitions": {"Input": {"properties": {"point": point}}},
    }
    offered = Echo(ToolSpec("plot", "", schema)).spec.input_schema
    jsonschema.Draft202012Validator.check_schema(offered)
    assert "$ref" not in offered
    assert offered["properties"]["point"] == {"type": "array", "prefixItems": [{"exclusiveMinimum": 0}], "items": False}


@either_way
async def test_a_key_that_the_api_refuses_is_renamed_for_the_model_alone(way):
    @tool
    async def cut(größe: int, gr__e: int) -> list[int]:
        return [größe, gr__e]

    assert list(cut.spec.input_schema["properties"]) == cut.spec.input_schema["required"] == ["gr__e_2", "gr__e"]
    ended = await way(cut, {"gr__e_2": "1", "gr__e": 2})
    assert (ended.input, ended.result.text) == ({"größe": 1, "gr__e": 2}, "[1,2]")


def test_an_input_that_is_no_object_is_refused():
    with pytest.raises(ValueError, match="must be an object"):
        Echo(ToolSpec("say", "", {"type": "string"}))


def test_pydantic_is_imported_only_for_a_type_that_needs_it():
    program = """if True:
        import sys, typing
        from actors import tool
        def find(by: list[int] | None, order: typing.Literal["up", "down"] = "up"): ...
        print(tool(find).validate({"by": [1]}), "pydantic" in sys.modules)
    """
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said == "{'by': [1], 'order': 'up'} False\n"


@dataclasses.dataclass
class Not:
    inner: "Not | Minus | None"
    op: Literal["not"]


@dataclasses.dataclass
class Minus:
    inner: "Not | Minus | None"
    op: Literal["minus"]


async def test_a_recursive_union_is_read_once_at_each_level():
    written = value = None
    for _ in range(40):  # Trying both members at each level would never end.
        written, value = {"inner": written, "op": "minus"}, Minus(value, "minus")
    made = taking(Not | Minus)
    await after_a_restart(made, {"value": written})
    assert made.got == [value]


@dataclasses.dataclass
class Meeting:
    start: datetime.datetime
    reminders: list[datetime.time] | None = None
    next: "Meeting | None" = None


async def test_the_schema_says_that_a_text_is_a_time():
    made = taking(Meeting)
    shown = made.spec.input_schema["$defs"]["Meeting"]["properties"]
    assert shown["start"] == {"type": "string", "format": "date-time"}
    assert shown["reminders"]["anyOf"][0]["items"] == {"type": "string", "format": "time"}
    await at_once(made, {"value": {"start": "2030-01-02T03:04:05", "reminders": ["09:00:00"]}})
    assert made.got == [Meeting(datetime.datetime(2030, 1, 2, 3, 4, 5), [datetime.time(9)])]


class Paint(BaseModel, use_enum_values=True):
    colour: enum.Enum("Colour", {"RED": "red"})


@either_way
@pytest.mark.parametrize(
    ("hint", "written", "got"),
    [
        (ipaddress.IPv4Address, "10.0.0.1", ipaddress.IPv4Address("10.0.0.1")),
        (re.Pattern, "a+", re.compile("a+")),
        (fractions.Fraction, "1/2", fractions.Fraction(1, 2)),
        (collections.deque[Cents], [5], collections.deque([500])),
        (collections.OrderedDict[str, int], {"a": 1}, collections.OrderedDict(a=1)),
        (Iterable[Cents], [5], [500]),
        (Paint, {"colour": "red"}, Paint(colour="red")),
    ],
)
async def test_the_rest_of_what_pydantic_takes_arrives_as_it_would_there(hint, written, got, way):
    await way(made := taking(hint), {"value": written})
    assert repr(made.got) == repr([got])


async def test_a_default_may_be_another_spelling_of_its_value():
    await at_once(made := taking(pydantic.HttpUrl, "https://example.com"), {})
    assert made.got == [pydantic.HttpUrl("https://example.com/")]


@pytest.mark.parametrize(
    ("hint", "default", "fix"), [(str, None, r"Add `\| None`"), (float, float("inf"), "Use a finite number")]
)
def test_a_default_that_cannot_be_used_is_named_with_the_fix(hint, default, fix):
    with pytest.raises(TypeError, match=f"The tool take has `value: .*{fix}"):
        taking(hint, default)


class Span(NamedTuple):
    start: int
    end: int = 9


@either_way
@pytest.mark.filterwarnings("error::pydantic.json_schema.PydanticJsonSchemaWarning")
async def test_a_named_tuple_shows_and_gets_its_default_with_no_warning(way):
    await way(made := taking(Span), {"value": [1]})
    assert made.got == [Span(1, 9)]
    assert made.spec.input_schema["properties"]["value"]["prefixItems"][1]["default"] == 9
