"""Any type, put into the terms that Pydantic reads.

Pydantic does not know structs, attrs classes, `msgspec.Meta`, or a text as a description, and it takes `true`
for an `int`. So a type is rebuilt from the inside out. Each record gets a stand-in with the same fields, a `TypedDict`
or a `NamedTuple`, and a validator that calls the record's own constructor. Pydantic's own models stay as they are.

A `bare` translation has no validators and no limits, and calls no constructor that it can go round. It makes the value
behind JSON that has been judged already.
"""

from __future__ import annotations

import collections
import copy
import functools
import inspect
import typing
from collections import abc
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NotRequired

import annotated_types
import msgspec
import pydantic
import typing_extensions
from pydantic.fields import FieldInfo

from .hints import MISSING, Field, class_of, fields_of, is_listed, is_pydantics, is_record, members, peeled, reachable
from .limits import Limit, limits_of
from .values import as_json

# Pydantic would check an `Iterable` only while the tool reads it.
_CONCRETE: dict[Any, Any] = {abc.Iterable: list, abc.Collection: list, abc.Set: set}
# Type checkers would take a call to either for the definition of a class.
_named_tuple: Any = collections.namedtuple
_typed_dict: Any = typing_extensions.TypedDict


class Translation:
    """It remembers the records that it has met, so that one may hold itself, and each is defined once."""

    def __init__(self, *, bare: bool) -> None:
        self._bare = bare
        self._records: list[tuple[Any, Any]] = []

    def of(self, hint: Any) -> Any:
        """Raises `TypeError` if a limit could not be enforced."""
        kind, metadata = peeled(hint)
        items = [] if self._bare else _metadata(kind, metadata)
        # Under Pydantic's own metadata, such as that of `Base64Bytes`, a single value is Pydantic's to read.
        has_validators = any(not isinstance(item, _OURS) for item in items)
        if not (has_validators and kind in _SCALARS):
            kind = self._kind(kind)
        return Annotated[kind, *items] if items else kind

    def _kind(self, kind: Any) -> Any:
        origin, arguments = class_of(kind), typing.get_args(kind)
        if is_record(kind) and (self._bare or not is_pydantics(origin)):
            return self._record(kind)
        if is_pydantics(origin):
            _refuse_what_pydantic_overlooks(kind)
            return kind
        if members(kind):
            return self._union([member for member in members(kind) if member is not msgspec.UnsetType])
        if arguments and origin not in (Literal, abc.Callable):
            return _CONCRETE.get(origin, origin)[tuple(each if each is ... else self.of(each) for each in arguments)]
        return _SCALARS.get(kind) or _CONCRETE.get(origin, kind)

    def _union(self, choices: list[Any]) -> Any:
        """Records that have a tag are picked by it. Trying each member of a recursive union could take for ever."""
        union: Any = typing.Union[*map(self.of, choices)]
        tags = [_tags(choice) for choice in choices if choice is not type(None)]
        for key in tags[0] if len(tags) > 1 else ():
            values = [value for each in tags for value in each.get(key, ())]
            if all(key in each for each in tags) and len(set(values)) == len(values):
                return Annotated[union, pydantic.Discriminator(key)]
        return union

    def _record(self, hint: Any) -> Any:
        for known, translated in self._records:
            if known == hint:
                return translated
        kind = class_of(hint)
        fields = [field for field in fields_of(hint) if field.argument or self._bare or field.is_tag]
        if getattr(kind, "__pydantic_root_model__", False):
            return Annotated[self.of(fields[0].hint), pydantic.AfterValidator(kind.model_construct)]
        if issubclass(kind, dict | tuple) and any(field.key != field.name for field in fields):
            raise TypeError(f"a field of {kind.__name__} has an alias. Use a dataclass or a BaseModel")
        stand_in = _stand_in(kind, fields)
        build = functools.partial(_assembled if self._bare else _constructed, kind, fields)
        translated = Annotated[stand_in, pydantic.AfterValidator(lambda given: build(_by_key(given, fields)))]
        self._records.append((hint, translated))
        for name, field in zip(stand_in.__annotations__, fields, strict=True):
            stand_in.__annotations__[name] = self._field(field)
        return translated

    def _field(self, field: Field) -> Any:
        if self._bare and class_of(peeled(field.hint)[0]) is not Literal:
            return self.of(field.hint) | None  # A default or a validator may put None where the annotation has none.
        if field.required or field.default is MISSING or field.default is msgspec.UNSET:
            return self.of(field.hint)
        return Annotated[self.of(field.hint), _Notes({"default": field.default})]


def _by_msgspec(kind: type) -> Any:
    return pydantic.BeforeValidator(lambda plain: msgspec.convert(plain, kind))


def _shown_by_msgspec(kind: type) -> Any:
    return pydantic.WithJsonSchema(msgspec.json.schema(kind))


# A single value is read in the same way inside a record as outside one. Pydantic would take `true` for 1, a text for
# its own bytes, and the year "2030" for that many seconds after 1970. msgspec would take "NaN" for a `Decimal`.
_SCALARS: dict[Any, Any] = {
    int: pydantic.StrictInt,
    float: pydantic.StrictFloat,
    bool: pydantic.StrictBool,
    bytes: Annotated[Any, _by_msgspec(bytes), _shown_by_msgspec(bytes)],
    bytearray: Annotated[Any, _by_msgspec(bytearray), _shown_by_msgspec(bytearray)],
    Decimal: Annotated[Decimal, _by_msgspec(Decimal), _shown_by_msgspec(Decimal)],
    **{kind: Annotated[kind, _by_msgspec(kind)] for kind in (datetime, date, time, timedelta)},
}


# Metadata.


class _Notes:
    """An item for `Annotated` that adds keywords to the schema, and limits nothing."""

    def __init__(self, keywords: dict[str, Any]) -> None:
        self._keywords = as_json(keywords)

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        return handler(core) | self._keywords


def _metadata(kind: Any, items: list[Any]) -> list[Any]:
    """What no library here defines is not ours, and is left out."""
    notes: dict[str, Any] = {}
    checks: list[Any] = []
    for item in _flattened(items):
        limits = limits_of(item)
        for limit in limits:
            limit.require_fit(kind)
        checks += limits
        if getattr(item, "strip_whitespace", False):  # The limits hold for what is left, wherever they stand.
            checks.insert(0, pydantic.StringConstraints(strip_whitespace=True))
        if isinstance(item, msgspec.Meta | FieldInfo):
            notes |= {name: getattr(item, name) for name in ("title", "description", "examples") if getattr(item, name)}
        if isinstance(item, msgspec.Meta):
            notes |= item.extra_json_schema or {}
        elif isinstance(item, FieldInfo):  # Its alias and its default are the record's business.
            checks.append(pydantic.Field(discriminator=item.discriminator, json_schema_extra=item.json_schema_extra))
        elif is_pydantics(item):
            checks.append(item)
        elif isinstance(item, annotated_types.Unit):
            notes["description"] = f"{notes.get('description', '')} In {item.unit}.".strip()
        elif isinstance(item, annotated_types.BaseMetadata) and not limits:
            raise TypeError(f"nothing here can enforce {item!r}. Use annotated_types.Predicate")
        elif isinstance(getattr(item, "documentation", item), str):  # A `Doc`, or a text.
            notes["description"] = getattr(item, "documentation", item)
    # A limit may add to the description, so it comes after the notes. A validator may replace the schema before it.
    place = max((place + 1 for place, check in enumerate(checks) if not isinstance(check, _OURS)), default=0)
    return [*checks[:place], _Notes(notes), *checks[place:]] if notes else checks


_OURS = (FieldInfo, Limit, _Notes)


def _flattened(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, annotated_types.GroupedMetadata):
            yield from _flattened(item)
        else:
            yield item
        if isinstance(item, FieldInfo):
            yield from _flattened(item.metadata)


def _refuse_what_pydantic_overlooks(model: Any) -> None:
    for kind, metadata in reachable(model):
        for item in _flattened(metadata):
            if isinstance(item, msgspec.Meta) and limits_of(item):
                raise TypeError("Pydantic would overlook the msgspec.Meta inside it. Use pydantic.Field there")
        if class_of(kind) in (abc.Iterable, abc.Iterator, abc.Generator):
            raise TypeError("Pydantic would check an Iterable only while the tool reads it. Use a list")


# Records.


def _tags(hint: Any) -> dict[str, tuple[Any, ...]]:
    """The values of each field that must be given and is a `Literal`."""
    kind, _ = peeled(hint)
    if not is_record(kind) or is_listed(class_of(kind)):
        return {}
    kinds = {
        field.key: peeled(field.hint)[0] for field in fields_of(kind) if field.required and field.key == field.name
    }
    return {key: typing.get_args(each) for key, each in kinds.items() if class_of(each) is Literal}


def _stand_in(kind: Any, fields: list[Field]) -> Any:
    """A class with the record's outline. The types of its fields are filled in afterwards."""
    if is_listed(kind):
        # By a factory, since Pydantic warns of a default that it cannot show.
        defaults = [pydantic.Field(default_factory=lambda: msgspec.UNSET) for field in fields if not field.required]
        names = [field.name for field in fields]
        stand_in = _named_tuple(kind.__name__, names, rename=True, defaults=defaults)
        stand_in.__annotations__ = dict.fromkeys(stand_in._fields, Any)
        return stand_in
    outline = {field.key: Any if field.required else NotRequired[Any] for field in fields}
    stand_in = _typed_dict(kind.__name__, outline)
    if kind.__doc__ and not kind.__doc__.startswith(f"{kind.__name__}("):  # Python writes that for a class with none.
        stand_in.__doc__ = inspect.cleandoc(kind.__doc__)
    takes_extras = getattr(kind, "model_config", {}).get("extra") == "allow"
    stand_in.__pydantic_config__ = {"extra": "allow" if takes_extras else "forbid", "json_schema_extra": _drop_titles}
    return stand_in


def _drop_titles(schema: dict[str, Any]) -> None:
    """Pydantic repeats each key as a title, which only costs tokens."""
    for key, part in schema["properties"].items():
        if part.get("title") == key.title().replace("_", " ").strip():
            del part["title"]


def _by_key(given: Any, fields: list[Field]) -> dict[str, Any]:
    if isinstance(given, tuple):
        return {field.key: item for field, item in zip(fields, given, strict=True) if item is not msgspec.UNSET}
    return dict(given)


def _constructed(kind: Any, fields: list[Field], given: dict[str, Any]) -> Any:
    arguments = {}
    for field in fields:
        if field.argument and field.key in given:
            arguments[field.argument] = given[field.key]
        elif field.argument and field.factory:
            arguments[field.argument] = field.factory()
    try:
        return kind(**arguments)
    except (ValueError, TypeError) as error:  # Those of attrs come with more arguments than their text.
        raise ValueError(error.args[0] if error.args else error) from None


def _assembled(kind: Any, fields: list[Field], given: dict[str, Any]) -> Any:
    if issubclass(kind, dict | tuple):
        return _constructed(kind, fields, given)
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**given)
    assign: Any = object.__setattr__
    if issubclass(kind, msgspec.Struct):  # It has no way round its `__post_init__`, which may change values in place.
        record, assign = _constructed(kind, fields, copy.deepcopy(given)), msgspec.structs.force_setattr
    else:
        record = object.__new__(kind)
    for field in fields:
        if field.key in given and not field.is_tag:
            assign(record, field.name, given[field.key])
    return record
