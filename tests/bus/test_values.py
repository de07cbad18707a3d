"""A value that can be made can be stored and read back."""

import enum
import itertools

import msgspec
import pydantic
import pytest

from hookbus import (
    BeforeToolCallEvent,
    Document,
    Event,
    Image,
    Opaque,
    Reason,
    Slot,
    Text,
    Thinking,
    ToolResult,
    ToolSpec,
    ToolUse,
    Usage,
    to_record,
)


class Kind(enum.StrEnum):
    PNG = "image/png"


class Markup(str):
    pass


GOOD = [
    Text("a", {"citations": []}),
    Image(b"x", "image/png"),
    Document(b"x", title="a"),
    Thinking({}, "a"),
    Opaque({}),
    ToolUse("id", "name", {}),
    ToolResult.of("a"),
    ToolSpec("name"),
    Usage(),
    Reason("code", "message"),
]
ODD = [None, 1, True, 1.5, float("nan"), "", "\ud800", Kind.PNG, Markup("a"), b"x", [1], {1: 2}, {"a": 1}, object()]


@pytest.mark.parametrize("good", GOOD, ids=lambda value: type(value).__name__)
def test_whatever_is_put_into_a_field_is_refused_or_can_be_read_back(good):
    for field, odd in itertools.product(good.__struct_fields__, ODD):
        try:
            value = type(good)(**{**msgspec.structs.asdict(good), field: odd})
        except (TypeError, ValueError):
            continue
        assert msgspec.json.decode(msgspec.json.encode(value), type=type(good)) == value, (field, odd)


def test_an_image_with_no_media_type_says_what_to_give():
    with pytest.raises(TypeError, match="image/png"):
        Image(b"x", None)


class Card(pydantic.BaseModel):
    holder: str = pydantic.Field(alias="name")
    pin: pydantic.SecretStr = pydantic.SecretStr("1234")


class Charge(Event):
    cards: Slot[list[Card]]
    sender: str = "ann@example.com"
    connection: object = object()


CARD, AS_JSON = Card(name="Ann"), {"name": "Ann", "pin": "**********"}


def test_a_pydantic_model_goes_wherever_a_value_does():
    event = BeforeToolCallEvent(tool_name="pay")
    event.input = {"card": CARD}
    event.result = [CARD]
    assert (event.input, msgspec.json.decode(event.result.text)) == ({"card": AS_JSON}, [AS_JSON])
    charge = Charge(cards=[])
    charge.cards = [CARD]
    record = to_record(charge, payloads=True)
    assert (record["cards"], record["connection"]) == ([AS_JSON], "<object>")


def test_a_model_with_no_json_form_is_only_named_in_a_record():
    link = pydantic.create_model("Link", socket=object)(socket=object())
    assert to_record(Charge(cards=[], connection=link), payloads=True)["connection"] == "<Link>"


def test_the_fields_of_your_own_event_are_payloads_whatever_their_names():
    assert to_record(Charge(cards=[CARD])).keys() == {"version", "event", "cancel", "decisions"}
