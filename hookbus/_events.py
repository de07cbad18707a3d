"""The lifecycle events of an agent. Durations are seconds; times are Unix time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Final, Literal, TypeVar

from msgspec.structs import force_setattr

from ._event import Dispatch, Event
from ._history import mend
from ._messages import (
    EMPTY,
    Answer,
    Document,
    History,
    Image,
    Interrupt,
    Message,
    Reason,
    Result,
    Status,
    Thinking,
    ToolResult,
    ToolSpec,
    Usage,
    clean,
    freeze,
)
from ._slots import Slot, slot

E = TypeVar("E", bound="AgentEvent")

# These may hold secrets, or the whole conversation. No repr and no record shows them.
UNPRINTED = frozenset({"state", "invocation_state", "context", "history", "messages", "origin"})


class _Discreet(Event):
    """A repr ends up in logs, so it shows only the type of an exception or of a dead letter, and no engine's field."""

    def __repr__(self) -> str:
        names = [name for name in self.__struct_fields__ if name not in UNPRINTED and not name.startswith("_")]
        shown = [f"{name}={masked(self, name) or repr(getattr(self, name))}" for name in names]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __rich_repr__(self) -> Any:
        return None  # Makes rich use the repr above in place of msgspec's list of all the fields.


def masked(event: Event, name: str) -> str | None:
    """The name of a field's type, if no more than that may be shown of it."""
    value = getattr(event, name)
    if isinstance(value, BaseException) or (name == "message" and isinstance(event, DeadLetterEvent)):
        return type(value).__name__
    return None


class AgentEvent(_Discreet):
    """What every lifecycle event carries. Subscribe to this to hear them all.

    A delegate has its own `invocation_id`. `parent_id` names the invocation that it serves, and `parent_call_id`
    the tool call, unless a subscriber invoked it. Fields whose names start with `_` are the engine's.
    """

    agent: Final[str] = ""
    session_id: Final[str] = ""
    invocation_id: Final[str] = ""
    parent_id: Final[str | None] = None
    parent_call_id: Final[str | None] = None
    depth: Final[int] = 0
    seq: Final[int] = 0
    time: Final[float] = 0.0
    state: Final[dict[str, Any]] = {}
    invocation_state: Final[dict[str, Any]] = {}
    context: Final[Any] = None
    history: Final[Sequence[Message]] = ()
    _counter: Final[Iterator[int]] = itertools.repeat(0)  # It issues `seq`.
    _on_stop: Final[Callable[[int, Reason], None] | None] = None  # This is how `stop` reaches the run.
    _store: Final[Any] = None

    _pausable: ClassVar[bool] = False

    @property
    def _is_under_scopes(self) -> bool:
        return bool(self.session_id)

    def _stop(self, dispatch: Dispatch, reason: Reason) -> None:
        super()._stop(dispatch, reason)
        if self._on_stop and not dispatch.abandoned:
            self._on_stop(self.seq, reason)

    def _text(self, name: str, value: object) -> str:
        if not isinstance(value, str):
            raise TypeError(f"{type(self).__name__}.{name} takes a text, not {type(value).__name__}.")
        return clean(value)

    def _words(self, name: str, value: object, fix: str) -> str:
        text = self._text(name, value)
        if not text.strip():
            raise ValueError(f"{type(self).__name__}.{name} cannot be empty. {fix}")
        return text


class _Notice(AgentEvent):
    _closing: ClassVar[bool] = True
    _notice: ClassVar[bool] = True


class SessionStartEvent(_Notice):
    """The agent has started and loaded its session. `tools` are those that it starts with."""

    tools: Final[tuple[ToolSpec, ...]] = ()

    _inherited: ClassVar[bool] = False


class SessionEndEvent(_Notice):
    """The agent is stopping."""

    _inherited: ClassVar[bool] = False
    _is_over: ClassVar[bool] = True


class BeforeInvocationEvent(AgentEvent):
    """A prompt has arrived. `prompt` is its text; `attachments` are its images and documents.

    `by` is its author, as given to `invoke`. If another agent's run told it, `sender` is that agent's name and
    `origin` an event of that run, with its ids, states and history as it told.
    """

    prompt: Slot[str]
    attachments: Slot[tuple[Image | Document, ...], Sequence[Image | Document]] = slot(default=())
    by: Final[str | None] = None
    sender: Final[str | None] = None
    origin: Final[AgentEvent | None] = None

    _pausable: ClassVar[bool] = True
    _inherited: ClassVar[bool] = False

    def _check_prompt(self, value: object) -> str:
        text = self._text("prompt", value)
        if not text.strip() and not self.attachments:
            raise ValueError("A prompt cannot be empty. To refuse one, set event.cancel.")
        return text

    def _withhold(self, *, unfinished: bool) -> None:
        if unfinished:
            force_setattr(self, "prompt", "")
            force_setattr(self, "attachments", ())


class BeforeModelCallEvent(AgentEvent):
    """A request is about to go to the model. Its slots hold for this request only.

    `output_schema` is the JSON Schema of the invocation's `output`, if it has one.
    """

    messages: Slot[History, Iterable[Message]] = slot(default=History())
    system: Slot[str | None] = slot(default=None)
    tools: Slot[tuple[ToolSpec, ...], Iterable[ToolSpec]] = slot(default=())
    model: Slot[Any] = slot(default=None)
    output_schema: Final[Mapping[str, Any] | None] = None
    attempt: Final[int] = 1

    _pausable: ClassVar[bool] = True

    def replace_history(self, messages: Iterable[Message]) -> None:
        """Change the conversation for good. This also replaces what earlier hooks wrote to `messages`."""
        dispatch = self._hook_dispatch("history")
        history = self._check_messages(messages)
        self._write(dispatch, "history", history)
        self._write(dispatch, "messages", history, listed=False)

    def _check_messages(self, value: Iterable[Message]) -> History:
        messages = mend(value)
        # After `pause_turn` the model goes on from its own message. Otherwise the API refuses such an ending.
        continuing = bool(self.history) and self.history[-1].role == "assistant"
        if not messages or (messages[-1].role == "assistant" and not continuing):
            raise ValueError("A request must end with a message of the user's. Keep the last message, or add one.")
        return History(messages)

    def _check_system(self, value: object) -> str | None:
        return None if value is None else self._text("system", value)

    def _check_tools(self, value: Iterable[ToolSpec]) -> tuple[ToolSpec, ...]:
        tools = tuple(value)
        if not all(isinstance(tool, ToolSpec) for tool in tools) or len({tool.name for tool in tools}) < len(tools):
            raise TypeError("tools takes each ToolSpec once: [tool for tool in event.tools if tool.name != '...'].")
        return tools

    def _check_model(self, value: object) -> object:
        if isinstance(value, type) or not hasattr(value, "respond"):
            raise TypeError(f"model takes a model, as in Claude(model='...'), not {type(value).__name__}.")
        return value

    def _withhold(self, *, unfinished: bool) -> None:
        if unfinished:
            force_setattr(self, "messages", History())


class _Shown(AgentEvent):
    text: Slot[str]

    def _check_text(self, value: object) -> str:
        return self._text("text", value)

    def _withhold(self, *, unfinished: bool) -> None:
        force_setattr(self, "text", "")


class _Delta(_Shown):
    final: Final[bool] = False
    attempt: Final[int] = 1


class TextDeltaEvent(_Delta):
    """A piece of the reply. The last of a whole reply is `final`, and may be empty; a failed attempt has none.

    When `attempt` goes up, the reply starts over: drop what was shown of it.
    """


class _AfterAttempt(AgentEvent):
    error: Final[Exception | None] = None
    duration: Final[float] = 0.0
    attempt: Final[int] = 1
    retry: Slot[bool] = slot(default=False)
    retry_after: Slot[float] = slot(default=0.0)

    _closing: ClassVar[bool] = True

    def _check_retry_after(self, value: object) -> float:
        if not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise ValueError("retry_after takes the seconds to wait before the retry, 0 or more.")
        return float(value)


class AfterModelCallEvent(_AfterAttempt):
    """The model has replied, or failed: then `message` is None, and `code` and `retryable` classify `error`.

    `served_by` names the model that answered, if the provider handed the request to another.
    """

    model: Final[str] = ""
    served_by: Final[str | None] = None
    usage: Final[Usage] = Usage()
    stop_reason: Final[str] = "end_turn"
    code: Final[str | None] = None
    retryable: Final[bool] = False
    message: Slot[Message | None, str] = slot(default=None)
    follow_up: Slot[tuple[str, ...], str] = slot(default=())

    def _check_message(self, value: object) -> Message:
        current = self.message or Message.assistant()
        message = current.with_text(value) if isinstance(value, str) else value
        if not isinstance(message, Message) or message.role != "assistant":
            raise TypeError("message takes a text or Message.assistant(...). To withhold it, set event.cancel.")
        if [b for b in message.content if type(b) is Thinking] != [b for b in current.content if type(b) is Thinking]:
            raise ValueError("Thinking cannot be edited. Keep those blocks as they are, or assign only a text.")
        return message

    def _check_follow_up(self, value: object) -> tuple[str, ...]:
        return (*self.follow_up, self._words("follow_up", value, "Tell the model what is left to do."))

    def _withhold(self, *, unfinished: bool) -> None:
        force_setattr(self, "message", None)


class BeforeToolCallEvent(AgentEvent):
    """A call is about to run. Its `input` has been validated and has its defaults, and so has any rewrite of it.

    If an answer has edited `input`, `unedited` is what the hooks had left before that.
    """

    tool_name: Final[str]
    call_id: Final[str] = ""
    input: Slot[Mapping[str, Any]] = slot(default=EMPTY)
    result: Slot[ToolResult | None, object] = slot(default=None)
    unedited: Final[Mapping[str, Any] | None] = None
    attempt: Final[int] = 1
    _validate: Final[Callable[[Mapping[str, Any]], Mapping[str, Any]] | None] = None
    _tool_origin: Final[Any] = None  # It tells a bridge where the tool comes from.
    _input_schema: Final[Mapping[str, Any]] = EMPTY

    _pausable: ClassVar[bool] = True

    def _check_input(self, value: object) -> Mapping[str, Any]:
        if not isinstance(value, Mapping):
            raise TypeError(f"input takes a dict, as in {{**event.input, 'key': 1}}, not {type(value).__name__}.")
        checked: Mapping[str, Any] = freeze(value)
        if self._validate:
            checked = freeze(self._validate(checked))
        if checked != self.input:  # A result stands in for the call that it was made for, and no other.
            self._write(self._dispatch, "result", None, listed=False)
        return checked

    def _check_result(self, value: object) -> ToolResult | None:
        if value is None:
            return None
        return ToolResult.of(value, is_error=bool(self.result and self.result.is_error), call_id=self.call_id)

    def _withhold(self, *, unfinished: bool) -> None:
        force_setattr(self, "result", None)


class AfterToolCallEvent(_AfterAttempt):
    """An attempt has ended. With the status `cancelled`, `reason` says why.

    `entered` says whether its tool began at all. One that did may still end as `cancelled`, as after a pause inside it.
    `idempotent` says whether its tool may safely run twice.
    """

    tool_name: Final[str]
    call_id: Final[str] = ""
    input: Final[Mapping[str, Any]] = EMPTY
    status: Final[Status] = "ok"
    reason: Final[Reason | None] = None
    entered: Final[bool] = False
    idempotent: Final[bool] = False
    _is_answer: Final[bool] = False  # A `final` tool has succeeded, so its result goes to the caller.
    _tool_origin: Final[Any] = None
    result: Slot[ToolResult, object]

    _pausable: ClassVar[bool] = True

    def _check_result(self, value: object) -> ToolResult:
        if value is None:
            raise TypeError("result takes a text, a ToolResult or JSON. To withhold it, set event.cancel.")
        return ToolResult.of(value, is_error=self.result.is_error, call_id=self.call_id)

    def _withhold(self, *, unfinished: bool) -> None:
        force_setattr(self, "result", ToolResult.of(str(self.cancel), is_error=True, call_id=self.call_id))


class BeforeResultEvent(_Shown):
    """The invocation is about to hand over its result, whatever its `stop_reason`. `output` is the typed answer.

    What a subscriber cancels or holds here is in no result, exception or stream. `follow_up` sends the model back.
    """

    output: Final[Any] = None
    stop_reason: Final[str] = "end_turn"
    follow_up: Slot[tuple[str, ...], str] = slot(default=())
    _read_output: Final[Callable[[str], Any] | None] = None

    _pausable: ClassVar[bool] = True
    _closing: ClassVar[bool] = True
    _inherited: ClassVar[bool] = False

    def _write(self, dispatch: Dispatch, name: str, value: object, *, listed: bool = True) -> None:
        super()._write(dispatch, name, value, listed=listed)
        if name == "text" and self._read_output:  # Guards must judge the output that the caller will get.
            super()._write(dispatch, "output", self._read_output(self.text), listed=False)

    def _check_follow_up(self, value: object) -> tuple[str, ...]:
        return (*self.follow_up, self._words("follow_up", value, "Tell the model what is left to do."))

    def _withhold(self, *, unfinished: bool) -> None:
        force_setattr(self, "text", "")
        force_setattr(self, "output", None)


class MessageAddedEvent(_Notice):
    """A message has joined the history."""

    message: Final[Message]


class PausedEvent(_Notice):
    """The invocation is saved, and waits for answers."""

    interrupts: Final[tuple[Interrupt, ...]] = ()


class ResumedEvent(_Notice):
    """The invocation goes on. `interrupts` are those that were just answered, by `by`. `answers` has their ids."""

    interrupts: Final[tuple[Interrupt, ...]] = ()
    answers: Final[Mapping[str, Answer]] = EMPTY
    by: Final[str | None] = None


class ErrorEvent(_Notice):
    """A subscriber, actor, tool or model failed. `source` is its name and `error` the original exception."""

    error: Final[Exception]
    source: Final[str] = ""
    code: Final[str] = "error"
    retryable: Final[bool] = False


class AfterInvocationEvent(_Notice):
    """The invocation has ended, however it ended. `error` is what its caller is about to get."""

    result: Final[Result]
    error: Final[Exception | None] = None

    _inherited: ClassVar[bool] = False

    @property
    def _is_over(self) -> bool:
        return self.depth == 0  # At a delegate's, its root can still be ended.


LIFECYCLE_EVENTS: tuple[type[AgentEvent], ...] = (
    *(SessionStartEvent, BeforeInvocationEvent, BeforeModelCallEvent, TextDeltaEvent, AfterModelCallEvent),
    *(BeforeToolCallEvent, AfterToolCallEvent, MessageAddedEvent, BeforeResultEvent, PausedEvent, ResumedEvent),
    *(ErrorEvent, AfterInvocationEvent, SessionEndEvent),
)


# Words that reach a conversation, or its reader, by another way than a prompt, a reply or a result.


class BeforeImportEvent(AgentEvent):
    """A history from elsewhere is about to become this conversation's, and has been mended.

    It comes from `Agent(messages=)`, or from the file or session named in `source`: a fork's, or with
    `as_tool(history=True)` its own.
    """

    messages: Slot[History, Iterable[Message]] = slot(default=History())
    source: Final[str | None] = None

    def _check_messages(self, value: Iterable[Message]) -> History:
        return History(mend(value))

    def _withhold(self, *, unfinished: bool) -> None:
        force_setattr(self, "messages", History())


class ThinkingDeltaEvent(_Delta):
    """A piece of the model's reasoning. Each stretch of it ends with a `final` one. A rewrite changes what is shown."""


class ToolInputDeltaEvent(_Delta):
    """A piece of a call's input, as JSON text. Each call's last is `final`. A rewrite changes what is shown."""

    tool_name: Final[str] = ""
    call_id: Final[str] = ""


class ToolProgressEvent(_Shown):
    """A running tool says how far it has come. A cancel withholds this text, and the tool goes on."""

    tool_name: Final[str] = ""
    call_id: Final[str] = ""

    _closing: ClassVar[bool] = True


class ReasonEvent(_Shown):
    """The text of a cancel, a stop or a reviewer's note is about to be shown, stored and sent to the model.

    `code` is the reason's, or `note`. A cancel withholds the text, and what it explains still stands. Only those who
    name this event hear it; subscribers of `AgentEvent` do not.
    """

    code: Final[str] = ""

    _closing: ClassVar[bool] = True
    _by_name_only: ClassVar[bool] = True

    def _check_text(self, value: object) -> str:
        return self._words("text", value, "To withhold a reason, set event.cancel.")

    def _stop(self, dispatch: Dispatch, reason: Reason) -> None:
        # No further event could take this reason's own text to the hooks.
        super()._stop(dispatch, Reason(reason.code, "The run was stopped."))

    def _withhold(self, *, unfinished: bool) -> None:
        force_setattr(self, "text", "The reason was withheld.")


# What the bus says about its actors. These come apart from any run.


class _ActorEvent(_Discreet):
    actor: Final[str]

    _pausable: ClassVar[bool] = False
    _notice: ClassVar[bool] = True
    _is_over: ClassVar[bool] = True
    _is_under_scopes: ClassVar[bool] = True


class DeadLetterEvent(_ActorEvent):
    """A told `message` will never be handled by the actor of that name, or was cut off in the middle.

    `code` says why: the actor has `stopped`, it is `dead`, or a prompt has gone past `max_hops`.
    """

    message: Final[Any]
    code: Final[Literal["stopped", "dead", "max_hops"]]


class ActorFailedEvent(_ActorEvent):
    """The actor of that name has failed. It is `restarting`, or else dead. To watch an actor, subscribe to this."""

    error: Final[Exception]
    restarting: Final[bool]


def follow_on(event: AgentEvent, kind: type[E], **fields: Any) -> E:
    """Another event of the same run."""
    shared = {name: getattr(event, name) for name in AgentEvent.__struct_fields__}
    return kind(**{**shared, "cancel": None, "seq": next(event._counter), **fields})
