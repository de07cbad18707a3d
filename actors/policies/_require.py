"""`Require`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import msgspec

from hookbus import (
    AfterToolCallEvent,
    BeforeToolCallEvent,
    Reason,
    ToolCall,
    ToolResult,
    guard,
    observer,
)
from hookbus.lowlevel import freeze

from . import _options as check
from . import _recent
from ._policy import Policy, Subscribers, call_key, digest, has_succeeded, notes, peek

_LONGEST_KEY = 100

# A call's id, tool, input, status, result and duration.
_decode = msgspec.json.Decoder(tuple[str, str, Any, Any, str, float]).decode


class Require(Policy):
    """Refuses a call unless another has succeeded before it, such as a cancellation of a booking that nobody looked up.

    Args:
        tools: The names or globs of the calls to judge.
        after: The names or globs of the tools, one of which must have succeeded.
        same: The keys of the input whose values must be equal in the two calls.
        that: A further condition. It gets the event and the latest such `ToolCall`, whose result holds only its text.
            A call of an `after` tool that began and did not succeed leaves it nothing to judge.
        message: What the model reads when it is refused. By default, what to call first.
        per: How long a call counts: for the session, or for its invocation.
    """

    def __init__(
        self,
        tools: check.Globs,
        *,
        after: check.Globs,
        same: str | Iterable[str] = (),
        that: Callable[[BeforeToolCallEvent, ToolCall], object] | None = None,
        message: str | None = None,
        per: Literal["session", "invocation"] = "session",
        name: str | None = None,
    ) -> None:
        self._tools = check.globs("tools", tools)
        self._after = check.globs("after", after)
        self._same = _keys(same)
        self._that = check.function("that", that, of=("event", "earlier"))
        self._message = check.text("message", message, "the text that tells the model why it is refused")
        self._per_session = check.one_of("per", per, "session", "invocation") == "session"
        shorter = None if self._per_session else per
        super().__init__(name, self._tools, after=self._after, same=self._same or None, that=that, per=shorter)
        # What has happened does not hang on the rule. So rules share it, and it outlasts a change to one.
        self._memory = f"Require(#{digest([self._after, self._same, that is not None])[:8]})"

    def __iter__(self) -> Subscribers:
        yield guard(self._judge, name=self.name, tools=self._tools)
        yield guard(self._begin, name=self.name, tools=self._tools, priority=-math.inf)
        yield observer(self._remember, name=self.name, tools=self._after, required=True)

    def _state(self, event: BeforeToolCallEvent | AfterToolCallEvent) -> dict[str, Any]:
        return event.state if self._per_session else event.invocation_state

    def _subject(self, input: Mapping[str, Any]) -> str | None:
        """The same text for equal values. None if one is missing, since two calls about nothing do not match."""
        values = []
        for key in self._same:
            value = input.get(key)
            if value is None:
                return None
            is_whole = type(value) is float and value.is_integer()  # The other tool may take it as an int.
            values.append(int(value) if is_whole else value)
        subject = msgspec.json.encode(values, order="sorted").decode()
        return digest(subject) if len(subject) > _LONGEST_KEY else subject

    def _remember(self, event: AfterToolCallEvent) -> None:
        self._notes(event.invocation_state).pop(call_key(event), None)
        subject = self._subject(event.input)
        # A tool that began may have changed what was looked up. If it did not succeed, an empty record says so.
        outdates = self._that and event.entered and not (event.retry and event.idempotent)
        if subject is None or not (has_succeeded(event) or outdates):
            return
        record = ""
        if self._that and has_succeeded(event):
            fields = (event.call_id, event.tool_name, event.input, event.status, event.result.text, event.duration)
            record = msgspec.json.encode(fields).decode()
        _recent.put(notes(self._state(event), self._memory), subject, record)

    def _begin(self, event: BeforeToolCallEvent) -> None:
        """Note the subject of a call that will outdate its own look-up. Another may have begun while it waited."""
        if self._that and not (event.cancel or event.interrupts) and check.matches(event.tool_name, self._after):
            self._judge(event)
            self._notes(event.invocation_state)[call_key(event)] = self._subject(event.input)

    def _judge(self, event: BeforeToolCallEvent) -> None:
        subject = self._subject(event.input)
        record = subject and _recent.get(peek(self._state(event), self._memory), subject)
        running = (each for call, each in peek(event.invocation_state, self.name).items() if call != call_key(event))
        if record is None or (self._that and not record) or subject in running:
            same = f", with the same {' and '.join(self._same)}" if self._same else ""
            self._refuse(event, f"Call {' or '.join(self._after)} first{same}.")
        elif self._that:
            earlier = _call(record)
            if not check.verdict(self._that, event, earlier):
                event.cite(earlier.call_id)
                self._refuse(event, f"What {earlier.tool_name} returned does not allow this call.")

    def _refuse(self, event: BeforeToolCallEvent, default: str) -> None:
        event.cancel = Reason("requirement_unmet", self._message or default)


def _keys(same: Any) -> tuple[str, ...]:
    keys = list(same) if isinstance(same, Iterable) and not isinstance(same, str | Mapping) else [same]
    if not all(isinstance(key, str) and key for key in keys):
        raise ValueError("same takes a key of the two tools' inputs, as in same='booking_id', or a list of them.")
    return tuple(sorted(set(keys)))


@functools.lru_cache(maxsize=1)  # Several rules may judge one call by the same earlier one.
def _call(record: str) -> ToolCall:
    call_id, tool_name, input, status, text, duration = _decode(record)
    return ToolCall(call_id, tool_name, freeze(input), status, ToolResult.of(text, call_id=call_id), duration)
