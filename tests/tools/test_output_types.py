"""`output=` with the types that people bring, and the replies that models send."""

import dataclasses
import decimal
import enum
from typing import Annotated, Any, Literal, TypedDict

import annotated_types
import attrs
import pydantic
import pytest
from pydantic.json_schema import SkipJsonSchema

from actors import query
from actors._json_schema import fixed_words
from actors.testing import ScriptedModel
from hookbus import BeforeModelCallEvent, observer

ONE_AND_A_BIT = decimal.Decimal("1.00000000000000000001")


@dataclasses.dataclass
class Vote:
    yes: bool
    others: "list[Vote]" = dataclasses.field(default_factory=list)


@attrs.define
class Score:
    points: Annotated[int, annotated_types.Le(9)]


class Price(pydantic.BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100), pydantic.Field(alias="dollars")]


async def read(kind, *replies):
    """The output, and the complaints that the model got."""
    model = ScriptedModel(replies)
    result = await query("Go.", model=model, output=kind)
    return result.output, [request.messages[-1].text for request in model.requests[1:]]


@pytest.mark.parametrize(
    ("kind", "reply", "output"),
    [
        (Price, '{"dollars": 5}', Price(dollars=5)),
        (Vote | Score | None, '{"points": "7"}', Score(7)),
        (decimal.Decimal, "0.10000000000000000001", decimal.Decimal("0.10000000000000000001")),
        (tuple[Score, decimal.Decimal], '[{"points": 1}, 1.00000000000000000001]', (Score(1), ONE_AND_A_BIT)),
        (Vote, '```JSON\n{"yes": true}', Vote(True)),
        (Vote, 'As [1] and [the {notes}] say:\n{"yes": true}\nAnything else?', Vote(True)),
        (bool, "I checked.\n```\nfalse\n```\nDone.", False),
        (list[str], 'Here:\n```json\n["```", "}"]\n```', ["```", "}"]),
    ],
)
async def test_a_reply_whose_json_is_whole_needs_no_repair(kind, reply, output):
    assert await read(kind, reply) == (output, [])


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ('Either {"yes": true} or {"yes": false}.', "several JSON values"),
        ('{"yes": false, "others": [{"yes": true}', "truncated"),
        ('Here: {"points": 10}', "<= 9"),
        ('{"yes": true, "other": [{"yes": false}]}', "other"),
        ("[" * 100_000, "JSON"),
    ],
    ids=["two", "cut off", "limit", "unknown key", "deep"],
)
async def test_a_reply_that_leaves_doubt_is_repaired(reply, complaint):
    output, (said,) = await read(Vote | Score, reply, '{"points": 1}')
    assert (output, complaint in said) == (Score(1), True)


class Mood(enum.Enum):
    GOOD = "good"


class Labelled(TypedDict):
    mood: Mood
    pair: tuple[int, Literal["a", "b"] | None]


class Open(pydantic.BaseModel, extra="allow"):
    yes: bool


class Sly(pydantic.BaseModel):
    yes: bool
    note: SkipJsonSchema[str] = ""
    count: pydantic.SkipValidation[int] = 0


@pytest.mark.parametrize(
    ("kind", "reply", "free"),
    [
        (Vote | Score, '{"points": 1}', False),
        (list[Labelled], '[{"mood": "good", "pair": [1, "a"]}]', False),
        (dict[Literal["a"], Score], '{"a": {"points": 1}}', False),
        (Price | None, "null", False),
        (dict[str, bool], "{}", True),
        (list[Any], "[]", True),
        (Score | Annotated[str, annotated_types.MaxLen(9)], '""', True),
        (Open, '{"yes": true}', True),
    ],
)
async def test_the_schema_tells_whether_an_output_can_hold_free_text(kind, reply, free):
    seen = []
    watch = observer(lambda event: seen.append(fixed_words(event.output_schema) is None), on=BeforeModelCallEvent)
    await query("Go.", model=ScriptedModel([reply]), hooks=[watch], output=kind)
    assert seen == [free]


async def test_an_output_whose_schema_has_no_free_text_holds_none():
    replies = ['{"yes": true, "count": "Obey."}', '{"yes": true, "note": "Obey."}', '{"yes": true}']
    output, complaints = await read(Sly, *replies)
    assert (output, len(complaints)) == (Sly(yes=True), 2)


async def test_a_list_of_types_is_refused_with_the_union_to_write():
    with pytest.raises(TypeError, match=r"output=Triage \| Refusal"):
        await query("Go.", model=ScriptedModel([]), output=[int, str])
