"""Annotations taken apart, so that the rest sees every library's classes and metadata in one form."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
from typing_extensions import is_typeddict  # That of `typing` does not know the TypedDict of `typing_extensions`.

MISSING: Any = msgspec.NODEFAULT

_QUALIFIERS = ("Required", "NotRequired", "ReadOnly", "Final")


class Field(NamedTuple):
    """A function's parameter, or a field of a record: a struct, a dataclass, a model, a TypedDict or their like.

    Attributes:
        name: What Python calls it.
        key: What JSON calls it.
        hint: Its annotation.
        required: Whether it has to be given.
        default: Its default, or `MISSING`.
        factory: What makes its default, if the record does not see to that.
        argument: What the record's constructor calls it, or None if that does not take it.
        is_tag: Whether it is a struct's tag, which is in its JSON alone. `default` is then its value.
    """

    name: str
    key: str
    hint: Any
    required: bool
    default: Any = MISSING
    factory: Callable[[], Any] | None = None
    argument: str | None = None
    is_tag: bool = False


def peeled(hint: Any) -> tuple[Any, list[Any]]:
    """The type under `Annotated`, aliases and qualifiers, and its metadata from the inside out."""
    metadata: list[Any] = []
    while True:
        origin = typing.get_origin(hint)
        if origin is Annotated:
            metadata[:0] = hint.__metadata__
            hint = hint.__origin__
        elif getattr(origin, "_name", None) in _QUALIFIERS:
            (hint,) = typing.get_args(hint)
        elif type(origin or hint).__name__ == "TypeAliasType" and not is_pydantics(hint):
            hint = _aliased(hint)
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        elif isinstance(hint, typing.TypeVar):
            hint = hint.__bound__ or Any
        else:
            return hint, metadata


def _aliased(hint: Any) -> Any:
    alias = typing.get_origin(hint) or hint
    value = resolved(alias.__value__, vars(sys.modules[alias.__module__]))
    return _substituted(value, dict(zip(alias.__type_params__, typing.get_args(hint), strict=False)))


def resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    """An annotation with its quoted names looked up. Raises `NameError` if one is not in `scope`."""
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    return typing.get_type_hints(holder, scope, {}, include_extras=True)["hint"]


def class_of(hint: Any) -> Any:
    """`list` for `list[int]`."""
    return typing.get_origin(hint) or hint


def members(hint: Any) -> tuple[Any, ...]:
    """The members of a union, and nothing for any other type."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return typing.get_args(hint)
    return ()


def reachable(hint: Any) -> Iterator[tuple[Any, list[Any]]]:
    """This type and each one inside it, peeled."""
    waiting = [hint]
    opened: list[Any] = []  # Not a set, since metadata need not be hashable.
    while waiting:
        kind, metadata = peeled(waiting.pop())
        yield kind, metadata
        if kind in opened:
            continue
        opened.append(kind)
        if is_record(kind):
            waiting += [field.hint for field in fields_of(kind)]
        elif typing.get_origin(kind) not in (typing.Literal, Callable):
            waiting += [inner for inner in typing.get_args(kind) if inner is not ...]


def is_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def is_listed(kind: Any) -> bool:
    """Whether this record's JSON is a list."""
    return is_named_tuple(kind) or getattr(getattr(kind, "__struct_config__", None), "array_like", False)


def is_record(hint: Any) -> bool:
    kind = class_of(hint)
    marks = ("__pydantic_fields__", "__struct_fields__", "__dataclass_fields__", "__attrs_attrs__")
    if not isinstance(kind, type):
        return False
    return any(hasattr(kind, mark) for mark in marks) or is_typeddict(kind) or is_named_tuple(kind)


def is_pydantic_field(value: object) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def is_pydantics(thing: object) -> bool:
    """Whether this type or metadata means something to Pydantic alone."""
    return (
        hasattr(thing, "__get_pydantic_core_schema__")
        or hasattr(thing, "__pydantic_fields__")
        or ((getattr(thing, "__module__", None) or "").startswith("pydantic"))
    )


def fields_of(hint: Any) -> tuple[Field, ...]:
    """A record's fields, with a generic one's type variables filled in."""
    fields = _declared(class_of(hint))
    if variables := _variables(hint):
        return tuple(field._replace(hint=_substituted(field.hint, variables)) for field in fields)
    return fields


def _variables(hint: Any) -> dict[Any, Any]:
    kind = class_of(hint)
    own = dict(zip(getattr(kind, "__parameters__", ()), typing.get_args(hint), strict=False))
    inherited: dict[Any, Any] = {}
    for base in getattr(kind, "__orig_bases__", ()):
        if is_record(base):
            inherited |= _variables(_substituted(base, own))
    return inherited | own


def _substituted(hint: Any, variables: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return variables.get(hint, hint)
    if typing.get_origin(hint) and (open_ones := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(variable, variable) for variable in open_ones)]
    return hint


@functools.lru_cache(maxsize=1024)
def _declared(kind: Any) -> tuple[Field, ...]:
    if hasattr(kind, "__pydantic_fields__"):
        return tuple(_of_model(kind))
    hints = typing.get_type_hints(kind, include_extras=True)
    if issubclass(kind, msgspec.Struct):
        fields = _of_struct(kind, hints)
    elif dataclasses.is_dataclass(kind):
        fields = _of_dataclass(kind, hints)
    elif is_named_tuple(kind):
        fields = _of_named_tuple(kind, hints)
    elif is_typeddict(kind):
        fields = _of_typed_dict(kind, hints)
    else:
        fields = _of_attrs(kind, hints)
    return tuple(map(with_field_info, fields))


def _of_model(kind: Any) -> Iterator[Field]:
    if not getattr(kind, "__pydantic_complete__", True) and hasattr(kind, "model_rebuild"):
        kind.model_rebuild()  # It was defined before a class that it names.
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    for name, info in kind.__pydantic_fields__.items():
        key = name
        if config.get("validate_by_alias", True):
            key = _alias(info) or name
        default = MISSING
        if not info.is_required() and info.default_factory is None:
            default = info.default
        yield Field(name, key, Annotated[info.annotation, info], info.is_required(), default, argument=key)


def _of_struct(kind: Any, hints: dict[str, Any]) -> Iterator[Field]:
    config = kind.__struct_config__
    if config.tag_field:
        yield Field(config.tag_field, config.tag_field, typing.Literal[config.tag], True, config.tag, is_tag=True)
    for field in msgspec.structs.fields(kind):
        yield Field(field.name, field.encode_name, hints[field.name], field.required, field.default, None, field.name)


def _of_dataclass(kind: Any, hints: dict[str, Any]) -> Iterator[Field]:
    if any(isinstance(hint, dataclasses.InitVar) for hint in hints.values()):
        raise TypeError(f"{kind.__name__} has an InitVar, which guards could not see. Make it a field")
    for field in dataclasses.fields(kind):
        hint, default = hints[field.name], field.default
        if default is dataclasses.MISSING:
            default = MISSING
        required = default is MISSING and field.default_factory is dataclasses.MISSING
        yield Field(field.name, field.name, hint, required, default, argument=field.name if field.init else None)


def _of_named_tuple(kind: Any, hints: dict[str, Any]) -> Iterator[Field]:
    for name in kind._fields:
        default = kind._field_defaults.get(name, MISSING)
        yield Field(name, name, hints.get(name, Any), default is MISSING, default, argument=name)


def _of_typed_dict(kind: Any, hints: dict[str, Any]) -> Iterator[Field]:
    for name, hint in hints.items():
        # `__required_keys__` misses a qualifier in quotes, as under `from __future__ import annotations`.
        outermost = hint.__origin__ if typing.get_origin(hint) is Annotated else hint
        qualifier = getattr(typing.get_origin(outermost), "_name", None)
        required = qualifier == "Required" or (name in kind.__required_keys__ and qualifier != "NotRequired")
        yield Field(name, name, hint, required, argument=name)


def _of_attrs(kind: Any, hints: dict[str, Any]) -> Iterator[Field]:
    attr = sys.modules["attr"]
    for field in kind.__attrs_attrs__:
        default = field.default
        if default is attr.NOTHING or isinstance(default, attr.Factory):
            default = MISSING
        hint = hints.get(field.name, field.type or Any)
        argument = field.alias if field.init else None
        yield Field(field.name, field.name, hint, field.default is attr.NOTHING, default, argument=argument)


def with_field_info(field: Field) -> Field:
    """Take the alias and the default from Pydantic's `Field(...)`, which may stand in the annotation or as default."""
    if is_pydantic_field(field.default):
        field = field._replace(hint=Annotated[field.hint, field.default], required=True, default=MISSING)
    for info in filter(is_pydantic_field, peeled(field.hint)[1]):
        field = field._replace(key=_alias(info) or field.key)
        if field.required and not info.is_required():
            if info.default_factory is None:
                field = field._replace(default=info.default)
            elif info.default_factory_takes_validated_data:
                raise TypeError(f"the default of {field.name} depends on other fields, which only a BaseModel can do")
            field = field._replace(
                required=False, factory=functools.partial(info.get_default, call_default_factory=True)
            )
    return field


def _alias(info: Any) -> str | None:
    """The name that Pydantic's schema shows: of several, the first that is no path."""
    alias = info.validation_alias or info.alias
    for choice in getattr(alias, "choices", [alias]):
        path = getattr(choice, "path", [choice])
        if len(path) == 1 and isinstance(path[0], str):
            return path[0]
    return None
