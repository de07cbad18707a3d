"""For random signatures, the schema, the validation, what guards judge and what the tool gets all agree.

Each type comes with a maker of samples that knows by itself what should come out.
"""

import dataclasses
import datetime
import enum
import inspect
import itertools
import os
import random
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import annotated_types
import attrs
import jsonschema
import msgspec
import pydantic
import pytest
import typing_extensions

from actors import tool

from .support import after_a_restart, at_once, judging

SEEDS = range(int(os.environ.get("SIGNATURES", 100)))
JUNK = [None, True, -7, 3, 5000, 1.5, "", "x", "ab", "much too long", [], [3], [[]], {}, {"other": 3}]


class Sample(NamedTuple):
    written: Any
    judged: Any
    value: Any


class Kind(NamedTuple):
    hint: Any
    sample: Callable[[], Sample]


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


class Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.lax = False  # Whether Pydantic reads a part. It takes more than its schema shows, such as True for 1.

    def plain(self, hint, *values):
        return Kind(hint, lambda: Sample(*[self.random.choice(values)] * 3))

    def leaf(self, in_model):
        limits = [annotated_types.Interval(ge=0, le=9), pydantic.Field(ge=0, le=9)]
        if not in_model:
            limits.append(msgspec.Meta(ge=0, le=9))
        choice = self.random.randrange(9)
        if choice == 0:
            self.lax = True
            number = self.random.randrange(1, 9)
            cents = Annotated[int, pydantic.AfterValidator(lambda dollars: dollars * 100)]
            return Kind(cents, lambda: Sample(number, number * 100, number * 100))
        if choice == 1:
            return Kind(Size, lambda: Sample("l", "l", Size.LARGE))
        if choice == 2:
            return Kind(datetime.date, lambda: Sample("2030-01-02", "2030-01-02", datetime.date(2030, 1, 2)))
        return self.random.choice(
            [
                self.plain(int, 0, -4, 2**40),
                self.plain(bool, True, False),
                self.plain(float, 0.5, -2.25),
                self.plain(str, "", "5", "[1]", "größe"),
                self.plain(Literal["a", "b"], "a", "b"),
                self.plain(Annotated[int, self.random.choice(limits)], 0, 9),
                self.plain(Annotated[str, annotated_types.Len(1, 3), "A code."], "a", "abc"),
            ]
        )

    def kind(self, depth, in_model=False):
        if not depth:
            return self.leaf(in_model)
        make = self.random.choice([self.listed, self.keyed, self.pair, self.optional, self.union, *[self.record] * 3])
        return make(self.random.randrange(depth), in_model)

    def listed(self, depth, in_model):
        item = self.kind(depth, in_model)

        def sample():
            items = [item.sample() for _ in range(self.random.randrange(3))]
            return Sample(*([each[part] for each in items] for part in range(3)))

        return Kind(Annotated[list[item.hint], annotated_types.MaxLen(2)], sample)

    def keyed(self, depth, in_model):
        item = self.kind(depth, in_model)
        return Kind(dict[str, item.hint], lambda: Sample(*({"key": part} for part in item.sample())))

    def pair(self, depth, in_model):
        first, second = self.kind(depth, in_model), self.leaf(in_model)

        def sample():
            written, judged, value = zip(first.sample(), second.sample(), strict=True)
            return Sample(list(written), list(judged), value)

        return Kind(tuple[first.hint, second.hint], sample)

    def optional(self, depth, in_model):
        inner = self.kind(depth, in_model)
        return Kind(inner.hint | None, lambda: self.random.choice([inner.sample(), Sample(None, None, None)]))

    def union(self, depth, in_model):
        one, other = self.record(depth, in_model), self.record(depth, in_model)
        return Kind(one.hint | other.hint, lambda: self.random.choice([one, other]).sample())

    def record(self, depth, in_model):
        library = self.random.choice(["model", "dataclass", "typed_dict", "attrs", "struct"][: 3 if in_model else 5])
        self.lax |= library == "model"
        inner = self.kind(depth, in_model or library == "model")
        key = f"field_{next(self.numbers)}"
        # Many share a name, as the classes of different modules may.
        name, fields = self.random.choice(["Order", "Line"]), [(key, inner.hint), ("count", int, 1)]
        if library == "model":
            kind = pydantic.create_model(name, **{key: (inner.hint, ...), "count": (int, 1)})
        elif library == "dataclass":
            kind = dataclasses.make_dataclass(name, fields)
        elif library == "struct":
            kind = msgspec.defstruct(name, fields)
        elif library == "attrs":
            kind = attrs.define(type(name, (), {"__annotations__": {key: inner.hint, "count": int}, "count": 1}))
        else:
            kind = (typing_extensions if in_model else typing).TypedDict(name, {key: inner.hint})

        def sample():
            written, judged, value = inner.sample()
            defaults = {} if library == "typed_dict" else {"count": 1}
            return Sample(
                {key: written},
                {key: judged, **defaults},
                kind(**{key: value}) if library != "model" else kind.model_construct(**{key: value}),
            )

        return Kind(kind, sample)

    def spoilt(self, value):
        """A copy with one part replaced, or left out."""
        if not value or not isinstance(value, dict | list) or self.random.random() < 0.15:
            return self.random.choice(JUNK)
        copy = value.copy()
        place = self.random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
        if self.random.random() < 0.15:
            del copy[place]
        else:
            copy[place] = self.spoilt(copy[place])
        return copy


def signature(maker):
    """A tool, the arguments that it ran with, and a sample of its whole input."""
    got, parameters, whole = [], [], Sample({}, {}, {})
    for name in ["a", "b", "c"][: maker.random.randint(1, 3)]:
        kind = maker.kind(maker.random.randrange(4))
        sample = kind.sample()
        whole.judged[name], whole.value[name] = sample.judged, sample.value
        default = inspect.Parameter.empty
        if maker.random.random() < 0.25:
            default = sample.value
        else:
            whole.written[name] = sample.written
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind.hint)
        )

    async def act(**arguments):
        got.append(arguments)

    act.__signature__ = inspect.Signature(parameters)
    return tool(act), got, whole


@pytest.mark.parametrize("seed", SEEDS)
async def test_the_schema_the_validation_and_the_value_agree(seed):
    maker = Maker(seed)
    made, got, sample = signature(maker)
    schema = jsonschema.Draft202012Validator(made.spec.input_schema, format_checker=jsonschema.FormatChecker(["date"]))
    assert schema.is_valid(sample.written)

    judged = []
    for way in (at_once, after_a_restart):
        ended = await way(made, sample.written, [judging(judged)])
        assert ended.status == "ok", ended.result.text
    assert judged == [sample.judged] * 3
    assert got == [sample.value] * 2
    assert repr(got[0]) == repr(got[1]) == repr(sample.value)

    for _ in range(15):
        input = maker.spoilt(sample.written)
        if not isinstance(input, dict):  # `ToolUse` lets no other through.
            continue
        try:
            made.validate(input)
        except ValueError:
            assert not schema.is_valid(input), input
        else:
            assert schema.is_valid(input) or (maker.lax and made.validate(input) != input), input
