"""A function's parameters: their schema, the JSON that guards judge, and the arguments that the function gets.

Each parameter has a `Reader` of its own. So an edit of one leaves the others as they were validated, and a plain text
or number needs no library at all.
"""

from __future__ import annotations

import copy
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import docstring_parser

from hookbus.lowlevel import freeze

from .hints import MISSING, Field, class_of, members, peeled, reachable, resolved, with_field_info
from .reader import Reader
from .values import as_json
from .work import Work

_SCALARS = (str, int, float, bool)
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_BY_PLACE = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY)

_TITLES = "Args|Arguments|Parameters|Params"
_DEEPER = r"(?:\n+[ \t]+.*)"
_SECTIONS = {
    docstring_parser.DocstringStyle.NUMPYDOC: rf"^(?:{_TITLES})\n-+(?:\n+[\w*, ]+(?:: .*)?$(?!\n-+$){_DEEPER}+)+",
    docstring_parser.DocstringStyle.GOOGLE: rf"^(?:{_TITLES}):{_DEEPER}+",
    docstring_parser.DocstringStyle.REST: rf"^:(?:param|parameter|arg|argument|key|keyword|type) .*{_DEEPER}*",
    docstring_parser.DocstringStyle.EPYDOC: rf"^@(?:param|keyword|type) .*{_DEEPER}*",
}


class Parameters:
    """Raises `TypeError` for a signature that a model cannot serve. Those of the type `hidden` are not the model's.

    Attributes:
        takes_instance: Whether the function is a method that has yet to be bound.
        hidden_names: The parameters that the caller has to fill.
    """

    def __init__(self, function: Any, *, hidden: type) -> None:
        parameters, source = _open_parameters(function)
        self.takes_instance = isinstance(function, classmethod) or _opens_with_instance(parameters)
        self.hidden_names: list[str] = []
        self.description, described = _split_docstring(_docstring(function, source))
        name = getattr(source, "__name__", type(source).__name__)
        self._fields: dict[str, tuple[Field, Reader]] = {}  # By key.
        for parameter in parameters[self.takes_instance :]:
            _require_named_and_annotated(name, parameter)
            with _blaming(name, parameter):
                hint = _hint(source, parameter)
                if _is_hidden(hint, hidden):
                    self.hidden_names.append(parameter.name)
                    continue
                field = _field(parameter, hint, hidden)
                if field.key in self._fields:
                    raise TypeError("another parameter has that alias")
                reader = Reader(field.hint)
                self._fields[field.key] = _with_checked_default(field, reader), reader
        self.schema = self._schema(described)

    def _schema(self, described: dict[str, str]) -> dict[str, Any]:
        definitions: dict[str, Any] = {}
        properties = {}
        for key, (field, reader) in self._fields.items():
            properties[key] = reader.schema(definitions)
            if field.default is not MISSING:
                properties[key]["default"] = as_json(field.default)
            if field.name in described:
                properties[key].setdefault("description", described[field.name])
        required = [key for key, (field, _) in self._fields.items() if field.required]
        schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
        return {**schema, "$defs": definitions} if definitions else schema

    def validate(self, input: Mapping[str, Any], work: Work) -> dict[str, Any]:
        """Return the values past their validators, as JSON. One that `work` has met is not validated twice."""
        if unknown := input.keys() - self._fields.keys():
            raise ValueError(f"Object contains unknown field `{min(unknown)}`")
        judged = {}
        for key, (field, reader) in self._fields.items():
            plain = input.get(key, MISSING)
            if plain is MISSING:
                value = _default(field)
            elif (field.hint in _SCALARS and type(plain) is field.hint) or work.has_met(key, plain):
                judged[key] = plain
                continue
            else:
                value = reader.read(plain, f"$.{key}")
            judged[key] = as_json(value)
            if key in work.judged:
                _refuse_drift(key, reader, work.judged[key], plain, judged[key])
            work.keep(key, judged[key], value)
        return judged

    def arguments(self, judged: Mapping[str, Any], work: Work) -> dict[str, Any]:
        """Return the very values that were judged: those that `validate` made, or after a pause their like."""
        arguments = {}
        for key, (field, reader) in self._fields.items():
            plain = judged.get(key, MISSING)
            if field.hint in _SCALARS and type(plain) is field.hint:
                arguments[field.name] = plain
            elif made := work.take(key, plain):
                (arguments[field.name],) = made
            elif plain is MISSING or (key not in work.written and _is_default(plain, field)):
                arguments[field.name] = _default(field)
            else:
                arguments[field.name] = reader.restore(plain, work.written.get(key))
        return arguments


def _is_default(plain: Any, field: Field) -> bool:
    return field.default is not MISSING and as_json(field.default) == plain


def _refuse_drift(key: str, reader: Reader, before: Any, edited: Any, after: Any) -> None:
    """An edit inside a parameter has all of it validated again, which must not turn 500 cents into 50,000."""
    if not _drifted(before, edited, after):
        return
    with suppress(ValueError):
        if as_json(reader.read(before)) == before:  # Then the change follows from the edit, as a total does.
            return
    problem = "Its validators would change again what this edit leaves alone. Make that part a parameter of its own"
    raise ValueError(f"{problem} - at `$.{key}`")


def _drifted(before: Any, edited: Any, after: Any) -> bool:
    if before == edited:
        return bool(after != before)
    if all(isinstance(each, dict) for each in (before, edited, after)):
        return any(_drifted(before[key], edited[key], after.get(key)) for key in before.keys() & edited.keys())
    if all(isinstance(each, list) for each in (before, edited, after)):
        return any(item in before and item not in after for item in edited) or any(map(_drifted, before, edited, after))
    return False


def _default(field: Field) -> Any:
    """A value of its own for each call. As in Pydantic, a default passes no validator."""
    if field.required:
        raise ValueError(f"Object missing required field `{field.key}`")
    if field.factory:
        return field.factory()
    return copy.deepcopy(field.default)


def _open_parameters(function: Any) -> tuple[list[inspect.Parameter], Any]:
    """The parameters that are left to give, and the function that declares them.

    `inspect.signature` would offer what a `partial` has fixed, which is not the model's to override.
    """
    if isinstance(function, functools.partial):
        parameters, source = _open_parameters(function.func)
        fixed = [each.name for each in parameters if each.kind in _BY_PLACE][: len(function.args)]
        return [each for each in parameters if each.name not in (*fixed, *function.keywords)], source
    if inspect.ismethod(function):
        return _open_parameters(functools.partial(function.__func__, function.__self__))
    if hasattr(function, "__wrapped__"):
        parameters, source = _open_parameters(function.__wrapped__)
        if getattr(function, "__signature__", None) is None:
            return parameters, source
        # A decorator that declares its own signature still passes on to the `partial` under it.
        fixed = [*inspect.signature(function.__wrapped__).parameters.keys() - {each.name for each in parameters}]
        return [each for each in function.__signature__.parameters.values() if each.name not in fixed], source
    return list(inspect.signature(function).parameters.values()), function


def _opens_with_instance(parameters: list[inspect.Parameter]) -> bool:
    if not parameters:
        return False
    first = parameters[0]
    return first.name == "self" or (first.name == "cls" and first.annotation is first.empty)


def _docstring(function: Any, source: Any) -> str:
    if inspect.isfunction(function) and function.__doc__ not in (None, functools.partial.__doc__):
        source = function
    return inspect.getdoc(source) or ""


def _split_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return what describes the tool, and what describes each parameter.

    The parser gets only the parameters' section, since it drops text that it has no place for.
    """
    # Where a docstring opens with the section, its entries have lost their indent.
    if re.match(rf"(?:{_TITLES}):\n\S", docstring):
        section, blank, rest = docstring.partition("\n\n")
        docstring = section.replace("\n", "\n    ") + blank + rest
    described: dict[str, str] = {}
    for style, pattern in _SECTIONS.items():
        for section in re.findall(pattern, docstring, re.MULTILINE):
            try:
                parameters = docstring_parser.parse(f"\n{section}", style).params
            except docstring_parser.ParseError:
                continue
            if parameters or section[1:].startswith("type "):
                described |= {each.arg_name: each.description for each in parameters if each.description}
                docstring = re.sub(rf"{re.escape(section)}\n*", "", docstring, count=1)
    return docstring.strip(), described


def _require_named_and_annotated(name: str, parameter: inspect.Parameter) -> None:
    if parameter.kind not in _BY_NAME:
        raise TypeError(f"The tool {name} has the parameter `{parameter}`. A model passes each by name: list them.")
    if parameter.annotation is parameter.empty:
        raise TypeError(f"The tool {name} does not annotate {parameter.name!r}. Write `{parameter.name}: str`, say.")


@contextmanager
def _blaming(name: str, parameter: inspect.Parameter) -> Iterator[None]:
    """Put the tool and the parameter into a complaint about a type."""
    try:
        yield
    except NameError as error:
        raise TypeError(
            f"The tool {name} has `{parameter}`, but it names a type that its module lacks ({error}). "
            "Define or import that at the module's top."
        ) from None
    except TypeError as error:
        raise TypeError(f"The tool {name} has `{parameter}`, but {error}.") from None


def _hint(source: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    if not inspect.isroutine(source):
        source = inspect.unwrap(type(source).__call__)
    return resolved(parameter.annotation, getattr(source, "__globals__", {}))


def _is_hidden(hint: Any, hidden: type) -> bool:
    kind, _ = peeled(hint)
    return class_of(kind) is hidden or any(_is_hidden(member, hidden) for member in members(kind))


def _field(parameter: inspect.Parameter, hint: Any, hidden: type) -> Field:
    if any(hidden in getattr(class_of(kind), "__mro__", ()) for kind, _ in reachable(hint)):
        name = hidden.__name__
        raise TypeError(f"a model must not write a {name}. Give it a parameter of its own, as in `context: {name}`")
    if parameter.default is parameter.empty:
        return with_field_info(Field(parameter.name, parameter.name, hint, required=True))
    return with_field_info(Field(parameter.name, parameter.name, hint, required=False, default=parameter.default))


def _with_checked_default(field: Field, reader: Reader) -> Field:
    """Guards see defaults filled in, so each must be a value of its type, which "logs" becomes for a `Path`."""
    if field.default is MISSING:
        return field
    plain = as_json(field.default)
    try:
        freeze(plain)
    except ValueError as error:
        raise TypeError(f"guards could not see its default. {str(error).rstrip('.')}") from None
    try:
        like = _like(plain, reader)
    except ValueError as error:
        if plain is None:
            raise TypeError("its default is not of its type. Add `| None` to the type") from None
        raise TypeError(f"its default is not of its type: {error}") from None
    if type(like) is type(field.default) and not isinstance(like, list | tuple | dict | set | frozenset):
        return field
    return field._replace(default=like, factory=None)


def _like(plain: Any, reader: Reader) -> Any:
    with suppress(ValueError):
        return reader.restore(plain)
    return reader.read(plain)  # It is another spelling of a value, as a URL with no closing slash is.
