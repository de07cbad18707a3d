"""`Flow(unless=...)`: where each value of a call may come from.

Two things are remembered as they pass, each in a bounded memory in the session's `state`, which delegates share:

- What people said, as a fingerprint.
- For each `From`, the values in its tools' good results, beside the input of the call that returned them. The input
  tells a value that the tool knew from one that it only echoed.

Where a hook has rewritten a prompt or a result, only what stands in both versions is kept. What the hook added did not
come from that source. What it removed may be a secret, and a short one could be guessed even from a fingerprint.

A call is judged one scalar at a time, by a search of those memories, newest first.
"""

from __future__ import annotations

import enum
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, chain
from types import GeneratorType
from typing import Any, Final, TypeAlias, final

import msgspec

from hookbus import (
    AfterToolCallEvent,
    AgentEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
    Text,
    ToolResult,
    ToolSpec,
)

from . import _options as check
from . import _recent, _words
from ._policy import digest, notes, peek, shown

_KNOWN = "Flow's sources"
_SAID = "said"
# The characters that are remembered of one prompt, and of one result's values.
_LONGEST_PROMPT = 20_000
_LONGEST_RESULT = 200_000

_SCALARS = (str, int, float)
_SEQUENCES = (list, tuple, set, frozenset, GeneratorType)


class _Any(enum.Enum):
    ANY = "ANY"


ANY: Final = _Any.ANY
"""Free text, whose links and addresses must pass by the parameter's other sources. For a whole tool, any call."""


@final
class From:
    """A source for `Flow(unless=...)`: the values that an earlier good result of these tools held.

    Args:
        tools: A name or a glob, or a list of them.
        field: The key that holds the values, in any record of the result. Or a function that gets each record, and
            returns the values to trust. By default, whatever stands whole anywhere in the result.
    """

    def __init__(self, tools: check.Globs, field: str | Callable[[Any], object] | None = None) -> None:
        self.tools = check.globs("From", tools)
        self.field = field if isinstance(field, str) else check.function("field", field, of=("record",))

    def _held_by(self, result: ToolResult, written: ToolResult) -> list[str]:
        """The values to trust in a result, which its tool had `written` before the hooks."""
        values = _bounded(_values(result, self.field))
        if written is result:
            return values
        original = dict.fromkeys(_values(written, None))
        changed = [value for value in values if value not in original]
        common = _words.common(changed, _start(" | ".join(original), _LONGEST_RESULT)) if changed else []
        if self.field is None:
            return [value for value in values if value in original] + common
        whole = {*original, *common}
        return [value for value in values if value in whole]


# A parameter's sources are checked at run time only: mypy infers `object` for a variable that holds two kinds of them.
Unless: TypeAlias = Mapping[str, Any]


class _Parameter:
    """The sources of one parameter. `memories` has each `From` by the name of its memory."""

    def __init__(self, place: str, given: Any) -> None:
        sources = given if isinstance(given, list | tuple) else [given]
        self.is_free_text = ANY in sources
        self.tests = [check.function(place, each, of=("value",)) for each in sources if callable(each)]
        self.memories = {_memory_name(each, place): each for each in sources if isinstance(each, From)}
        if not all(isinstance(each, From | _Any) or callable(each) for each in sources):
            raise TypeError(
                f"{place} takes From('a_tool', 'a_field'), a function of the value, ANY, or a list of them."
            )

    def unsourced(self, value: object, known: Mapping[str, Any]) -> list[object]:
        suspects: Any = [value]
        if self.is_free_text:
            suspects = _words.links(value) if isinstance(value, str) else []
        return [each for each in suspects if not self._has_a_source(each, known)]

    def _has_a_source(self, value: object, known: Mapping[str, Any]) -> bool:
        spellings = _spellings(value)
        return (
            any(_was_held(spellings, known.get(name, {}), source) for name, source in self.memories.items())
            or any(_was_said(spelling, known.get(_SAID, {})) for spelling in spellings)
            or any(check.verdict(test, value) for test in self.tests)
        )


_UNLISTED = _Parameter("", ())


class Sources:
    """One policy's `unless`. `entries` has the parameters by tool pattern, or None where any call passes."""

    def __init__(self, unless: Unless) -> None:
        if not isinstance(unless, Mapping) or not all(
            rule is ANY or isinstance(rule, Mapping) for rule in unless.values()
        ):
            raise TypeError("unless takes tools, each with ANY or its parameters: {'send': {'to': From('contacts')}}.")
        self.entries = {
            tool: None if rule is ANY else {key: _Parameter(f"unless[{tool!r}][{key!r}]", rule[key]) for key in rule}
            for tool, rule in unless.items()
        }
        parameters = [parameter for entry in self.entries.values() if entry for parameter in entry.values()]
        self.memories = {name: source for parameter in parameters for name, source in parameter.memories.items()}

    def check(self, specs: Mapping[str, ToolSpec], acts: tuple[str, ...]) -> None:
        """Refuse an entry that could never take effect."""
        for pattern, entry in self.entries.items():
            tools = [name for name in specs if check.matches(name, (pattern,))]
            if entry is None or not tools:
                continue
            if not any(check.matches(tool, acts) for tool in tools):
                raise ValueError(f"unless: nothing checks {pattern!r}, since it is not among acts=. Add it there.")
            schemas = [specs[tool].input_schema for tool in tools]
            names = [name for schema in schemas for name in schema.get("properties", ())]
            missing = [key for key in entry if key not in names]
            if missing and not any(schema.get("additionalProperties") for schema in schemas):
                raise ValueError(f"unless: {pattern!r} has no parameter {missing[0]!r}. It has: {', '.join(names)}.")

    def note_prompt(self, event: BeforeInvocationEvent) -> None:
        written, stored = _start(_before_hooks(event, "prompt"), _LONGEST_PROMPT), _start(event.prompt, _LONGEST_RESULT)
        texts = [written] if written in stored else _words.common([stored], written)
        words = "-".join(_escaped(_words.fingerprint(text)) for text in texts)  # No fingerprint has a bare dash.
        _recent.put(_memory(event, _SAID), digest(words)[:16], words)

    def note_result(self, event: AgentEvent, tool: str, input: Mapping[str, Any], result: ToolResult) -> None:
        is_live = isinstance(event, AfterToolCallEvent)
        for name, source in self.memories.items():
            if not check.matches(tool, source.tools):
                continue
            memory, key = _memory(event, name), digest([result.call_id, result.text])[:16]
            if is_live or _recent.get(memory, key) is None:  # A history may repeat it.
                values = source._held_by(result, _before_hooks(event, "result") if is_live else result)
                texts = _bounded([" ".join(map(_text, _scalars(input))), *values])
                _recent.put(memory, key, msgspec.json.encode(texts or [""]).decode())

    def learn_from(self, origin: AgentEvent, event: AgentEvent) -> None:
        """Take over what the session knew from which a prompt was told."""
        for name in peek(origin.state, _KNOWN).keys() & {_SAID, *self.memories}:
            _recent.merge(_memory(event, name), peek(origin.state, _KNOWN)[name])

    def objection(self, event: BeforeToolCallEvent) -> str | None:
        """None if the call may run. Otherwise a sentence on the value that has no source, if the tool has an entry.

        An entry under the tool's own name stands alone. Of several globs that match it, each must let the call pass.
        """
        tool, known = event.tool_name, peek(event.state, _KNOWN)
        patterns = [tool] if tool in self.entries else [each for each in self.entries if check.matches(tool, (each,))]
        for entry in map(self.entries.get, patterns):
            if entry is None:
                continue
            for key, value in _chosen(event.input, event._input_schema, entry):
                for stray in entry.get(key, _UNLISTED).unsourced(value, known):
                    return f" The value {stray!r:.200} in {key!r:.64} did not come from the user or a trusted source."
        return None if patterns else ""


def _chosen(
    input: Mapping[str, Any], schema: Mapping[str, Any], listed: Container[str]
) -> Iterator[tuple[str, object]]:
    """Each scalar that the model chose, with its parameter. A key that the schema does not name is one too."""
    for key, value in input.items():
        declared = schema.get("properties", {}).get(key)
        if declared is None and key not in listed and schema.keys() - {"type"}:  # An imported log has no schema.
            yield key, key
        if not isinstance(declared, Mapping) or value != declared.get("default"):
            scalars, records = _parts(value)
            yield from ((key, scalar) for scalar in scalars)
            for name in chain.from_iterable(records):
                if not any(name in part.get("properties", ()) for part in _parts(schema)[1]):
                    yield key, name


def _parts(value: object) -> tuple[list[Any], list[dict[str, Any]]]:
    """The scalars that are not empty, and the records, at any depth."""
    scalars, records, parts = [], [], [value]
    for part in parts:
        if isinstance(part, _SCALARS) and part != "":
            scalars.append(part)
        elif isinstance(part, dict):
            records.append(part)
            parts += part.values()
        elif isinstance(part, _SEQUENCES):
            parts += part
    return scalars, records


def _scalars(value: object) -> list[Any]:
    return _parts(value)[0]


def _values(result: ToolResult, field: str | Callable[[Any], object] | None) -> list[str]:
    """What a result holds at that field, or anywhere: each value once, as a text."""
    content: list[Any] = [block.text for block in result.content if isinstance(block, Text)]
    for place, text in enumerate(content):
        with suppress(msgspec.DecodeError, RecursionError):
            content[place] = msgspec.json.decode(text)
    found, records = _parts(content)
    if field is None:
        found += dict.fromkeys(chain.from_iterable(records))
    elif isinstance(field, str):
        found = _scalars([record.get(field) for record in records])
    else:
        found = []
        for record in records:
            with suppress(KeyError):  # It is another kind of record.
                found += _scalars(field(record))
    return list(dict.fromkeys(map(_text, found)))


def _before_hooks(event: AgentEvent, slot: str) -> Any:
    return next((write.old for write in event._dispatch.writes if write.slot == slot), getattr(event, slot))


def _start(text: str, most: int) -> str:
    """It is cut at a space, since the start of a word must not pass for a whole one."""
    return text if len(text) <= most else text[:most].rpartition(" ")[0]


def _bounded(texts: list[str]) -> list[str]:
    return texts[: bisect_right(list(accumulate(map(len, texts))), _LONGEST_RESULT)]


def _text(scalar: object) -> str:
    """One tool may return as 7.0 what another takes as 7 or as "7"."""
    if isinstance(scalar, str):
        return scalar.removeprefix(_words.SCHEME)
    return str(scalar).lower().removesuffix(".0")


def _spellings(value: Any) -> list[str]:
    """People write an amount of 1200.5 as 1,200.50 too."""
    if type(value) not in (int, float) or abs(value) > 1e15 or round(value, 2) != value:
        return [_text(value)]
    return [_text(value), f"{value:,}".removesuffix(".0"), str(float(value)), f"{value:.2f}", f"{value:,.2f}"]


def _memory_name(source: From, place: str) -> str:
    """A function's name does not say all that it does, so its values are kept for its own parameter alone."""
    return digest([source.tools, [shown(source.field), place] if callable(source.field) else source.field])[:12]


def _memory(event: AgentEvent, name: str) -> dict[str, Any]:
    memory: dict[str, Any] = notes(event.state, _KNOWN).setdefault(name, {})
    return memory


def _escaped(text: str) -> str:
    return msgspec.json.encode(text).decode()[1:-1]


def _was_said(text: str, memory: Mapping[str, Any]) -> bool:
    return _words.is_a_phrase(text) and any(_recent.search(memory, _escaped(_words.fingerprint(text))))


def _was_held(spellings: list[str], memory: Mapping[str, Any], source: From) -> bool:
    is_anywhere = source.field is None
    for text in spellings if is_anywhere else spellings[:1]:
        for line in _recent.search(memory, _escaped(text) if is_anywhere else f'"{_escaped(text)}"'):
            input, *values = msgspec.json.decode(line)
            is_held = text in values or (is_anywhere and any(_words.stands_whole(text, each) for each in values))
            if is_held and not _words.is_echo(text, input):
                return True
    return False
