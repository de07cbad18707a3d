"""A type's JSON Schema and its reading of JSON. One library gives both, so the two agree.

msgspec takes the simple types, with no record and no metadata in them. Pydantic takes the others, as `translation.py`
has rewritten them, and is imported only then.
"""

from __future__ import annotations

import datetime
import decimal
import functools
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from .._json_schema import Schema
from .hints import MISSING, class_of, fields_of, is_pydantics, is_record, members, peeled, reachable
from .values import as_json

_MOST_PROBLEMS = 5
# msgspec's schema calls a time just a string, and its `Decimal` may be NaN, which passes a guard's `amount > 100`.
_NOT_SIMPLE = (datetime.datetime, datetime.time, decimal.Decimal)
_UNKNOWN_KEY = ("extra_forbidden", "unexpected_keyword_argument")
# To JSON Schema 5.0 is an integer, and to the libraries it is not.
_WHOLE = msgspec.json.Decoder(float_hook=lambda text: int(float(text)) if float(text).is_integer() else float(text))


class Reader:
    """Raises `TypeError` if a model cannot write such a value, or if a limit on it could not be enforced."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint
        try:
            self._adapter: Any = None if _is_simple(hint) else _adapter(hint, bare=False)
        except RecursionError:
            raise TypeError("it is an alias that holds itself. Make it a class") from None

    def schema(self, definitions: dict[str, Any]) -> dict[str, Any]:
        """Return the schema, and add what it refers to. Where two classes share a name, one gets a suffix."""
        suffix = ""
        while True:
            if self._adapter:
                schema: dict[str, Any] = self._adapter.json_schema(ref_template="#/$defs/{model}" + suffix)
            else:
                schema = msgspec.json.schema(self._hint, ref_template="#/$defs/{name}" + suffix)
            own = {name + suffix: part for name, part in schema.pop("$defs", {}).items()}
            if all(definitions.get(name, part) == part for name, part in own.items()):
                definitions.update(own)
                return schema
            suffix += "_"

    def read(self, plain: Any, path: str = "$") -> Any:
        """Return the value of this JSON, past all validators, or raise a `ValueError` that tells the model the fix."""
        # As text, since a strict model takes a date or a tuple from JSON, but not from a str or a list.
        text = msgspec.json.encode(plain)
        try:
            value = self._decode(text, path)
        except ValueError:
            with_ints = msgspec.json.encode(_WHOLE.decode(text))
            if with_ints == text:
                raise
            value, text = self._decode(with_ints, path), with_ints
        if self._adapter:
            judged = as_json(value)
            self._refuse_dropped_keys(text, set(_dropped(plain, judged)), path)
            # Inside a model, Pydantic leaves a compiled pattern to `re`, whose `$` also matches before a last newline.
            if b'\\n"' in text and self._patterns and (problem := self._patterns.newline_past_anchor(judged)):
                raise ValueError(f"{problem.message} - at `{path}{problem.path[1:]}`")
        return value

    @functools.cached_property
    def _patterns(self) -> Schema | None:
        schema = self._adapter.json_schema()
        return Schema(schema) if "'pattern': " in repr(schema) else None

    def _decode(self, text: bytes, path: str) -> Any:
        try:
            if self._adapter:
                return self._adapter.validate_json(text)
            return msgspec.json.decode(text, type=self._hint)
        except msgspec.ValidationError as error:
            message, _, place = str(error).partition(" - at `$")
            raise ValueError(f"{message} - at `{path}{place.removesuffix('`')}`") from None
        except (ValueError, TypeError) as error:
            problems = error.errors() if hasattr(error, "errors") else [{"msg": str(error), "loc": ()}]
            raise ValueError(_explained(problems, path)) from None

    def _refuse_dropped_keys(self, text: bytes, missed: set[str], path: str) -> None:
        """A Pydantic model ignores a misspelt `dry_run`. But a key may also be missed because it was an alias."""
        if not missed:
            return
        try:
            self._adapter.validate_json(text, extra="forbid")
        except ValueError as error:
            problems = error.errors()  # type: ignore[attr-defined]
            unknown = [each for each in problems if each["type"] in _UNKNOWN_KEY and each["loc"][-1] in missed]
            if unknown:
                raise ValueError(_explained(unknown, path)) from None

    def restore(self, judged: Any, written: Any = None) -> Any:
        """Return the value of which `judged` is the JSON, or raise `ValueError`. The model had `written` it.

        Validators run again only where the JSON is not enough, and what they make counts only if it is what was judged.
        """
        bare = [functools.partial(self._read_bare, judged)]
        validated = [functools.partial(self.read, written), functools.partial(self.read, judged)]
        kinds = [kind for kind, _ in reachable(self._hint)]
        if not self._adapter:
            ways = validated[1:]
        elif any(map(_has_lookalikes, kinds)):
            ways = validated
        elif any(map(_works_more_out, kinds)):
            ways = validated + bare
        else:
            ways = bare + validated
        for way in ways:
            with suppress(ValueError, TypeError):
                value = way()
                if as_json(value) == judged:
                    _unset_defaults(value, written)
                    return value
        raise ValueError("It cannot be made again as it was judged, so the call did not run. Call it anew.")

    @functools.cached_property
    def _bare(self) -> Any:
        return _adapter(self._hint, bare=True)

    def _read_bare(self, judged: Any) -> Any:
        return self._bare.validate_json(msgspec.json.encode(judged))


def _is_simple(hint: Any) -> bool:
    for kind, metadata in reachable(hint):
        if metadata or is_record(kind) or is_pydantics(class_of(kind)) or kind in _NOT_SIMPLE:
            return False
    with suppress(TypeError):
        msgspec.json.schema(hint)
        return True
    return False


def _adapter(hint: Any, *, bare: bool) -> Any:
    import pydantic
    import pydantic_core

    from .translation import Translation

    try:
        adapter: Any = pydantic.TypeAdapter(Translation(bare=bare).of(hint))
        adapter.json_schema()
    except (pydantic.PydanticSchemaGenerationError, pydantic.PydanticInvalidForJsonSchema):
        raise TypeError(
            "a model cannot write it as JSON. Use str, int, float, bool, list, dict, Literal, an enum, a dataclass or "
            "a model; pass live objects in ToolContext.context"
        ) from None
    except (pydantic.PydanticUserError, pydantic_core.SchemaError) as error:
        raise TypeError(f"Pydantic refuses it: {error}") from None
    return adapter


def _explained(problems: list[Any], path: str) -> str:
    said = []
    for problem in problems[:_MOST_PROBLEMS]:
        # A step with a bracket in it is Pydantic's label for the member of a union.
        steps = [
            f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"] if "[" not in str(step)
        ]
        said.append(f"{problem['msg'].removeprefix('Value error, ')} - at `{path}{''.join(steps)}`")
    return "; ".join(dict.fromkeys(said))


def _dropped(written: Any, kept: Any) -> Iterator[str]:
    """The keys that were written, and are not there once the value has been read."""
    if isinstance(written, dict) and isinstance(kept, dict):
        yield from written.keys() - kept.keys()
        for key in written.keys() & kept.keys():
            yield from _dropped(written[key], kept[key])
    elif isinstance(written, list) and isinstance(kept, list):
        for pair in zip(written, kept, strict=False):
            yield from _dropped(*pair)


# After a pause.


def _has_lookalikes(union: Any) -> bool:
    """Whether only validators can tell which member some JSON is."""
    outlines = [_outline(peeled(member)[0]) for member in members(union) if member is not type(None)]
    return len(set(outlines)) < len(outlines)


def _outline(kind: Any) -> object:
    if not is_record(kind):
        return None
    kinds = {field.key: peeled(field.hint)[0] for field in fields_of(kind)}
    return frozenset((key, each if class_of(each) is typing.Literal else None) for key, each in kinds.items())


def _works_more_out(kind: Any) -> bool:
    """Whether an object of this class may hold more than its JSON."""
    marks = ("__post_init__", "__attrs_post_init__", "__private_attributes__")
    return any(getattr(kind, mark, None) for mark in marks) or "use_enum_values" in getattr(kind, "model_config", ())


def _unset_defaults(value: Any, written: Any) -> None:
    """A Pydantic model knows which fields were given, and `exclude_unset` must not overwrite the others."""
    if isinstance(value, list | tuple) and isinstance(written, list):
        for pair in zip(value, written, strict=False):
            _unset_defaults(*pair)
    elif isinstance(value, dict) and isinstance(written, dict):
        for key, item in value.items():
            _unset_defaults(item, written.get(str(key)))
    elif getattr(value, "__pydantic_root_model__", False):
        _unset_defaults(value.root, written)
    elif is_record(type(value)) and isinstance(written, dict):
        for field in fields_of(type(value)):
            item = getattr(value, field.name, None)
            if field.key in written or field.name in written:
                _unset_defaults(item, written.get(field.key, written.get(field.name)))
            elif field.default is MISSING or as_json(field.default) == as_json(item):
                getattr(value, "model_fields_set", set()).discard(field.name)
