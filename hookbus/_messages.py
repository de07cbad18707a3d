"""The values that events carry: blocks, messages, usage, questions and results. All are immutable."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Generic, Literal, NoReturn, TypeAlias, overload

import msgspec
import typing_extensions
from msgspec.structs import force_setattr

Status: TypeAlias = Literal["ok", "error", "supplied", "cancelled", "invalid", "timeout", "unknown"]
"""How an attempt at a tool call ended."""

Output = typing_extensions.TypeVar("Output", default=Any, covariant=True)


MAX_DEPTH = 100
# Python turns at most 4,300 characters into an integer, the sign among them. A longer one could not be read back.
INTEGERS = range(1 - 10**4299, 10**4300)


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("This value is read-only. Assign a changed copy, as in event.input = {**event.input, 'key': 1}.")


class FrozenDict(dict[str, Any]):
    """It subclasses `dict`, so that it compares, prints and encodes as usual."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        # People copy a value in order to change it, so `copy` and `deepcopy` give plain containers.
        return dict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def clean(text: str) -> str:
    """Replace lone surrogates, which no JSON encoder, database or API accepts, with U+FFFD."""
    if type(text) is str and text.isascii():  # A subclass could not be encoded either.
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def json_default(value: Any) -> Any:
    """The JSON form of what msgspec does not know, as its `enc_hook`. Raise `TypeError` if there is none.

    Pydantic raises a `ValueError` for a model with a field that it cannot write.
    """
    if hasattr(type(value), "__pydantic_serializer__"):
        return type(value).__pydantic_serializer__.to_python(value, mode="json", by_alias=True)
    if isinstance(value, str):
        return clean(value)
    if type(value).__name__ in ("Row", "Record"):  # sqlite3, SQLAlchemy, asyncpg.
        columns = getattr(value, "_fields", None) or getattr(value, "keys", tuple)()
        if columns:
            return by_column(columns, value)
    if hasattr(type(value), "__mapper__"):  # An object of SQLAlchemy's ORM. Its relationships may not be loaded.
        return {column.key: getattr(value, column.key) for column in value.__mapper__.column_attrs}
    return os.fspath(value)


def by_column(columns: Iterable[str], row: Iterable[object]) -> dict[str, object]:
    """A join may have two columns of one name, and neither may be lost."""
    named: dict[str, object] = {}
    for column, item in zip(columns, row, strict=True):
        while column in named:
            column += "_"
        named[column] = item
    return named


def to_json(value: object) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=json_default).decode()
    except (TypeError, UnicodeEncodeError, RecursionError):
        # `freeze` mends what can be mended, and names the cause of what cannot.
        return msgspec.json.encode(freeze(value)).decode()


def freeze(value: Any, depth: int = MAX_DEPTH) -> Any:
    """Return `value` as JSON that is read-only all the way down. Raise `ValueError` if it has no JSON form."""
    kind = type(value)
    if kind is str:
        return value if value.isascii() else clean(value)
    if kind is bool or value is None:
        return value
    if kind is int:
        if not INTEGERS.start <= value < INTEGERS.stop:
            raise ValueError("An integer may have 4,300 characters at most. Use a text.")
        return value
    if kind is float:
        if not math.isfinite(value):
            raise ValueError(f"JSON has no {value}. Use a finite number, a text or null.")
        return value
    if not depth:
        raise ValueError(f"The value is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    if kind is dict or kind is FrozenDict or isinstance(value, Mapping):
        return FrozenDict({_key(key): freeze(item, depth - 1) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return FrozenList([freeze(item, depth - 1) for item in value])
    try:
        plain = msgspec.to_builtins(value, str_keys=True, enc_hook=json_default)
    except (TypeError, RecursionError):
        raise ValueError(f"A {kind.__name__} has no JSON form. Use texts, numbers, lists, dicts or structs.") from None
    return freeze(plain, depth - 1)


def _key(key: object) -> str:
    if not isinstance(key, str):
        raise ValueError(f"JSON keys are texts, not {type(key).__name__}. Use str(key).")
    return clean(key)


EMPTY: Mapping[str, Any] = FrozenDict()


class Reason(msgspec.Struct, frozen=True):
    """Why something was refused. The model reads `message`; audits and tests read `code`."""

    code: str
    message: str

    def __post_init__(self) -> None:
        for field in ("code", "message"):
            value = getattr(self, field)
            if not isinstance(value, str) or not value.strip():
                raise TypeError(f"A reason's {field} is some text, as in Reason('over_limit', 'The limit is $100.').")
            force_setattr(self, field, clean(value))

    def __str__(self) -> str:
        return self.message

    @classmethod
    def of(cls, value: bool | str | Reason, code: str = "cancelled") -> Reason:
        """Read `True`, a text or a `Reason` as a `Reason`."""
        if isinstance(value, Reason):
            return value
        if isinstance(value, str) and value.strip():
            return cls(code, value)
        if value is True or isinstance(value, str):
            return cls(code, "Refused by policy.")
        raise TypeError(f"A reason is True, a text or Reason(code, message), not {type(value).__name__}.")


class _Value(msgspec.Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    def _freeze(self, kind: Any, *fields: str) -> None:
        """A struct's constructor checks no types, and a value of the wrong one would be stored and never read back.

        The values that every turn makes skip this for fields that are plainly right.
        """
        for field in fields:
            value = freeze(getattr(self, field))
            if not isinstance(value, kind):
                expected = getattr(kind, "__name__", kind)
                raise TypeError(f"{type(self).__name__}.{field} takes {expected}, not {type(value).__name__}.")
            force_setattr(self, field, value)


class Text(_Value, frozen=True, tag="text"):
    """`extra` holds the provider's other fields, such as citations, which go back to it unchanged."""

    text: str
    extra: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if type(self.text) is not str or not self.text.isascii():
            if not isinstance(self.text, str):
                raise TypeError(f"Text takes a str, not {type(self.text).__name__}.")
            force_setattr(self, "text", clean(self.text))
        if self.extra is not None:
            self._freeze(dict, "extra")


class _Attachment(_Value, frozen=True):
    data: bytes
    media_type: str

    def __post_init__(self) -> None:
        if type(self.data) is not bytes or not self.data:
            raise TypeError(f"{type(self).__name__} takes the bytes of a file that is not empty: path.read_bytes().")
        if not isinstance(self.media_type, str):
            raise TypeError(f"{type(self).__name__} takes the file's media type too, as in Image(data, 'image/png').")
        self._freeze(str, "media_type")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{len(self.data)} bytes>, {self.media_type!r})"


class Image(_Attachment, frozen=True, tag="image"):
    """`Image(path.read_bytes(), "image/png")`, for a prompt or a tool's result."""


class Document(_Attachment, frozen=True, tag="document"):
    """A PDF, or UTF-8 text with the media type `text/plain`."""

    media_type: str = "application/pdf"
    title: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._freeze(str | None, "title")


class Thinking(_Value, frozen=True, tag="thinking"):
    """The model's reasoning, as the provider's own block.

    It is valid only after the conversation that produced it. `prefix` is the model's digest of that conversation.
    """

    data: Mapping[str, Any]
    prefix: str = ""

    def __post_init__(self) -> None:
        self._freeze(dict, "data")
        self._freeze(str, "prefix")


class Opaque(_Value, frozen=True, tag="opaque"):
    """A provider's block of a kind that this library does not know. It goes back unchanged."""

    data: Mapping[str, Any]

    def __post_init__(self) -> None:
        self._freeze(dict, "data")


class ToolUse(_Value, frozen=True, tag="tool_use"):
    """A call as the model wrote it. If its input could not be read, `problem` says why and the call never runs."""

    id: str
    name: str
    input: Mapping[str, Any]
    extra: Mapping[str, Any] | None = None
    problem: str | None = None

    def __post_init__(self) -> None:
        if not (type(self.id) is type(self.name) is str and self.id.isascii() and self.name.isascii()):
            self._freeze(str, "id", "name")
        if self.problem is not None or self.extra is not None:
            self._freeze(str | None, "problem")
            self._freeze(dict | None, "extra")
        try:
            if not isinstance(self.input, (dict, Mapping)):
                raise ValueError("The input must be a JSON object.")
            force_setattr(self, "input", freeze(self.input))
        except ValueError as error:
            force_setattr(self, "input", EMPTY)
            force_setattr(self, "problem", str(error))


class ToolResult(_Value, frozen=True, tag="tool_result"):
    """What the model reads in answer to a call. Build one with `ToolResult.of`."""

    content: tuple[Text | Image | Document, ...]
    is_error: bool = False
    call_id: str = ""

    def __post_init__(self) -> None:
        # The API refuses an empty block.
        force_setattr(self, "content", _blocks(self.content, (Text, Image, Document)) or (Text("(no output)"),))
        if type(self.is_error) is not bool or type(self.call_id) is not str or not self.call_id.isascii():
            force_setattr(self, "is_error", bool(self.is_error))
            self._freeze(str, "call_id")

    @property
    def text(self) -> str:
        """Its text blocks, joined."""
        return "\n".join([block.text for block in self.content if type(block) is Text])

    @classmethod
    def of(cls, value: object, *, is_error: bool = False, call_id: str = "") -> ToolResult:
        """Read a text, blocks, a `ToolResult`, or anything that encodes as JSON, as a result."""
        if isinstance(value, str):
            return cls((Text(value),), is_error, call_id)
        if isinstance(value, ToolResult):
            return cls(value.content, value.is_error, call_id)
        if value is None:
            return cls((), is_error, call_id)
        parts = value if isinstance(value, list | tuple) else (value,)
        if any(isinstance(part, Text | Image | Document) for part in parts):
            return cls(tuple(parts), is_error, call_id)
        return cls((Text(to_json(value)),), is_error, call_id)


Block: TypeAlias = Text | Image | Document | Thinking | Opaque | ToolUse | ToolResult
"""Whatever a message's content can hold."""

_ALLOWED: Mapping[str, tuple[type, ...]] = {
    "user": (Text, ToolResult, Image, Document, Opaque),
    "assistant": (Text, ToolUse, Thinking, Opaque),
}


def _blocks(content: Iterable[Any], allowed: tuple[type, ...]) -> tuple[Any, ...]:
    blocks = []
    for part in (content,) if isinstance(content, str) else content:
        block = Text(part) if isinstance(part, str) else part
        if type(block) not in allowed:
            kinds = ", ".join(kind.__name__ for kind in allowed)
            raise TypeError(f"A {type(block).__name__} cannot go here. Use a text or one of: {kinds}.")
        if type(block) is not Text or (block.text and not block.text.isspace()):
            blocks.append(block)
    return tuple(blocks)


class Message(_Value, frozen=True):
    """One side's turn. Blank text blocks are left out, since the API refuses them."""

    role: Literal["user", "assistant"]
    content: tuple[Block, ...]

    def __post_init__(self) -> None:
        if self.role not in _ALLOWED:
            raise ValueError(f"A message's role is 'user' or 'assistant', not {self.role!r}. Use `system` for rules.")
        force_setattr(self, "content", _blocks(self.content, _ALLOWED[self.role]))

    @classmethod
    def user(cls, *content: str | Block) -> Message:
        """A message of the user's, from texts and blocks."""
        return cls("user", content)  # type: ignore[arg-type]

    @classmethod
    def assistant(cls, *content: str | Block) -> Message:
        """A message of the model's, from texts and blocks."""
        return cls("assistant", content)  # type: ignore[arg-type]

    @property
    def text(self) -> str:
        """Its text blocks, joined."""
        # A reply is split in mid-sentence around citations; a prompt's parts are separate paragraphs.
        joint = "" if self.role == "assistant" else "\n\n"
        return joint.join([block.text for block in self.content if type(block) is Text])

    @property
    def calls(self) -> tuple[ToolUse, ...]:
        """The tool calls in it."""
        return tuple([block for block in self.content if type(block) is ToolUse])

    @property
    def results(self) -> tuple[ToolResult, ...]:
        """The tool results in it."""
        return tuple([block for block in self.content if type(block) is ToolResult])

    def with_text(self, text: str) -> Message:
        """Return this message with `text` in place of its text blocks, and its other blocks as they were.

        A cited passage that `text` still holds, word for word, keeps its citations.
        """
        if text == self.text:
            return self
        texts: list[Text] = []
        for block in self.content:
            if type(block) is Text and block.extra and block.text in text:
                before, _, text = text.partition(block.text)
                # A blank block would be left out, and with it the space between two words.
                texts += [Text(before + block.text, block.extra)] if before.isspace() else [Text(before), block]
        others = [block for block in self.content if type(block) is not Text]
        place = next((i for i, block in enumerate(self.content) if type(block) in (Text, ToolUse)), len(others))
        return Message(self.role, (*others[:place], *texts, Text(text), *others[place:]))


class History(Sequence[Message]):
    """The messages that a list holds now. The list may only grow, so taking this snapshot copies nothing."""

    __slots__ = ("_length", "_messages")

    def __init__(self, messages: Sequence[Message] = ()) -> None:
        self._messages = messages
        self._length = len(messages)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return islice(self._messages, self._length)

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self._messages[i] for i in range(self._length)[index]]
        return self._messages[range(self._length)[index]]

    def startswith(self, earlier: History) -> bool:
        """Whether this is `earlier`, perhaps with more after it. It takes no time for two snapshots of one list."""
        if len(earlier) > self._length:
            return False
        return earlier._messages is self._messages or list(islice(self._messages, len(earlier))) == list(earlier)

    def __add__(self, other: Iterable[Message]) -> list[Message]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Message]) -> list[Message]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, History | list | tuple) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"History({list(self)!r})"


class ToolSpec(_Value, frozen=True):
    """A tool as the model sees it.

    `found_by` is the id of the call whose result made the tool known. A provider that can do so puts the tool at
    that place in the conversation, so that the cached start of the request stays the same.
    """

    name: str
    description: str = ""
    input_schema: Mapping[str, Any] = msgspec.field(default_factory=lambda: {"type": "object"})
    found_by: str | None = None

    def __post_init__(self) -> None:
        self._freeze(str, "name", "description")
        self._freeze(dict, "input_schema")
        self._freeze(str | None, "found_by")


class Usage(_Value, frozen=True):
    """What one model call, or several together, used.

    Attributes:
        input_tokens: The input that was not cached.
        cache_write_1h_tokens: The part of the cache writes that is kept for an hour.
        web_searches: Searches that the provider ran, and charges for.
        provider: Who charges for the call, if not the maker of the API, such as "groq". A sum has none.
        tier: The service tier, if not the standard one, such as "priority". A sum has none.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    web_searches: int = 0
    provider: str | None = None
    tier: str | None = None

    def __post_init__(self) -> None:
        *counts, provider, tier = msgspec.structs.astuple(self)
        if set(map(type, counts)) != {int}:
            raise TypeError(f"A usage counts in whole numbers, so give 0 for what is not known: {self!r}")
        if provider is not None or tier is not None:
            self._freeze(str | None, "provider", "tier")

    @property
    def total_tokens(self) -> int:
        """Input, output and cached tokens together."""
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.web_searches + other.web_searches,
        )


class Decision(_Value, frozen=True):
    """Who changed what, with no payload.

    `slot` is a slot's name, `stop`, `history`, `interrupt`, `answer`, `shadow`, or `approved` for a call that an
    `Approval` let pass with no pause. `by` is the person behind an answer.
    `causes` are the ids of the earlier calls that the subscriber cited.
    """

    subscriber: str
    slot: str
    call_id: str | None = None
    code: str | None = None
    event: str = ""
    by: str | None = None
    causes: tuple[str, ...] = ()


class Interrupt(_Value, frozen=True):
    """A question that waits for an answer. `expires_at` is Unix time; `answer_schema` is JSON Schema.

    If it is asked again because the last answer did not fit its type, `problem` says why.
    """

    id: str
    name: str
    subscriber: str
    reason: Any = None
    call_id: str | None = None
    tool_name: str | None = None
    input: Mapping[str, Any] | None = None
    answer_schema: Mapping[str, Any] | None = None
    expires_at: float | None = None
    problem: str | None = None

    def __post_init__(self) -> None:
        self._freeze(object, "name", "reason", "input", "answer_schema")


class Answer(_Value, frozen=True):
    """An answer with more to it: `input` replaces the call's, and `note` reaches the model with the call's result."""

    value: Any
    input: Mapping[str, Any] | None = None
    note: str | None = None


class ToolCall(_Value, frozen=True):
    """How a call ended. `input` is what was judged."""

    call_id: str
    tool_name: str
    input: Mapping[str, Any]
    status: Status
    result: ToolResult
    duration: float = 0.0


class Step(_Value, frozen=True):
    """A reply's `text` or a finished `call`, with the Unix time at which it ended."""

    kind: Literal["text", "tool_call"]
    time: float
    text: str = ""
    call: ToolCall | None = None


class Result(_Value, Generic[Output], frozen=True, kw_only=True):
    """What an invocation has done, across its pauses. `usage` and `decisions` include its delegates'.

    `agent` is the name of the agent that answered, which differs from the invoked one after a handoff.
    """

    text: str = ""
    stop_reason: str
    interrupts: tuple[Interrupt, ...] = ()
    usage: Usage = Usage()
    tool_calls: tuple[ToolCall, ...] = ()
    decisions: tuple[Decision, ...] = ()
    invocation_state: dict[str, Any] = {}
    invocation_id: str = ""
    reason: Reason | None = None
    output: Output = None  # type: ignore[assignment]
    steps: tuple[Step, ...] = ()
    agent: str = ""
