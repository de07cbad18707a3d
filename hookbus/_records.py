"""An event's wire form: versioned JSON, without payloads unless asked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import msgspec

from ._event import Event
from ._events import _UNPRINTED, AgentEvent, DeadLetterEvent
from ._messages import Decision, Interrupt, Result

RECORD_VERSION = 1
"""The `version` in what `to_record` returns."""

# A field is a payload unless it is named here, so a new field is safe until someone decides otherwise.
_SAFE = frozenset(
    {
        *("agent", "session_id", "invocation_id", "parent_id", "parent_call_id", "depth", "seq", "time"),
        *("tool_name", "call_id", "status", "attempt", "duration", "retry", "retry_after", "final"),
        *("model", "usage", "stop_reason", "source", "code", "retryable", "by"),
    }
)
_RESHAPED = frozenset({"model", "usage"})  # These are safe only in the shape that the lifecycle events give them.
# In a user's own event these names may mean anything: a `sender` may be an address.
_SAFE_IN_OURS = _SAFE | {"sender", "served_by", "entered", "idempotent", "actor", "restarting"}


def to_record(event: Event, *, payloads: bool = False) -> dict[str, Any]:
    """Return what happened, as JSON values. `payloads` adds prompts, inputs, results, replies and reasons' texts.

    No record holds an exception's text, the states, `context` or the history.
    """
    record: dict[str, Any] = {"version": RECORD_VERSION, "event": type(event).__name__}
    ours = _lifecycle_fields(type(event))
    for name in event.__struct_fields__:
        value = getattr(event, name)
        if isinstance(value, BaseException) or (name == "message" and isinstance(event, DeadLetterEvent)):
            record[name] = type(value).__name__
        elif isinstance(value, Result):
            record[name] = _result(value, payloads)
        elif name in ours:
            record |= _lifecycle_field(name, value, payloads)
        elif name != "context" and (payloads or (isinstance(event, AgentEvent) and name in _SAFE - _RESHAPED)):
            record.setdefault(name, _plain(value))
    record["decisions"] = [_decision(decision) for decision in event.decisions]
    if event.interrupts:
        record["interrupts"] = _interrupts(event.interrupts, payloads)
    return record


def _decision(decision: Decision) -> dict[str, Any]:
    fields = msgspec.structs.asdict(decision)
    if causes := fields.pop("causes"):
        fields["causes"] = list(causes)
    return fields


@functools.lru_cache(256)
def _lifecycle_fields(kind: type[Event]) -> frozenset[str]:
    """A field that a user's own event adds means what its author meant, whatever its name."""
    ours: list[type[Event]] = [Event, *(base for base in kind.__mro__ if issubclass(base, Event) and _is_ours(base))]
    return frozenset(name for base in ours for name in base.__struct_fields__)


def _is_ours(kind: type) -> bool:
    # A class that was made by calling the metaclass is said to be from the metaclass's module.
    return kind.__module__.startswith("hookbus.") and kind.__module__ != Event.__module__


def _lifecycle_field(name: str, value: Any, payloads: bool) -> dict[str, Any]:
    if name in _UNPRINTED or name in ("error", "interrupts"):
        return {}
    if name in ("cancel", "reason"):
        return {name: _reason(value, payloads)}
    if name == "model":
        return {name: getattr(value, "id", value)}
    if name == "tools":
        return {name: [tool.name for tool in value]}
    if name == "usage":
        return {name: msgspec.structs.asdict(value)}
    fields = {name: _plain(value)} if payloads or name in _SAFE_IN_OURS else {}
    if name == "unedited":
        fields["edited"] = value is not None
    return fields


def _plain(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True, enc_hook=lambda other: f"<{type(other).__name__}>")


def _reason(reason: Any, payloads: bool) -> dict[str, str] | None:
    if not reason:
        return None
    return {"code": reason.code, "message": reason.message} if payloads else {"code": reason.code}


def _interrupts(interrupts: Sequence[Interrupt], payloads: bool) -> list[dict[str, Any]]:
    hidden = () if payloads else ("reason", "input")
    return [{k: v for k, v in msgspec.structs.asdict(i).items() if k not in hidden} for i in interrupts]


def _result(result: Result, payloads: bool) -> dict[str, Any]:
    summary = {
        "stop_reason": result.stop_reason,
        "reason": _reason(result.reason, payloads),
        "usage": msgspec.structs.asdict(result.usage),
        "tool_calls": len(result.tool_calls),
    }
    return {**summary, "text": result.text, "output": _plain(result.output)} if payloads else summary
