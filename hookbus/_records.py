"""An event's wire form: versioned JSON, without payloads unless asked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from ._event import Event
from ._events import UNPRINTED, AgentEvent, masked
from ._messages import Decision, Interrupt, Result, Usage, json_default

_VERSION = 1

# A field is a payload unless it is named here, so a new field is safe until someone decides otherwise. This holds only
# for the library's own fields: in a user's event, a `sender` may be an address.
_SAFE = frozenset(
    {
        *("agent", "session_id", "invocation_id", "parent_id", "parent_call_id", "depth", "seq", "time"),
        *("tool_name", "call_id", "status", "attempt", "duration", "retry", "retry_after", "final", "entered"),
        *("stop_reason", "source", "code", "retryable", "by", "sender", "served_by", "idempotent"),
        *("actor", "restarting"),
    }
)


def to_record(event: Event, *, payloads: bool = False) -> dict[str, Any]:
    """Return what happened, as JSON values. `payloads` adds prompts, inputs, results, replies and reasons' texts.

    No record holds an exception's text, the states, `context` or the history.
    """
    record: dict[str, Any] = {"version": _VERSION, "event": type(event).__name__}
    ours = next(base for base in type(event).__mro__ if base is Event or base.__module__ == AgentEvent.__module__)
    for name, value in msgspec.structs.asdict(event).items():
        if kind := masked(event, name):
            record[name] = kind
        elif isinstance(value, Result):
            record[name] = _result(value, payloads)
        elif name in ours.__struct_fields__:  # type: ignore[attr-defined]
            record |= _our_field(name, value, payloads)
        elif payloads and name != "context":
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


def _our_field(name: str, value: Any, payloads: bool) -> dict[str, Any]:
    if name in UNPRINTED or name in ("error", "interrupts") or name.startswith("_"):
        return {}
    if name in ("cancel", "reason"):
        return {name: _reason(value, payloads)}
    if name == "model":
        return {name: getattr(value, "id", value)}
    if name == "tools":
        return {name: [tool.name for tool in value]}
    if name == "usage":
        return {name: _tokens(value)}
    fields = {name: _plain(value)} if payloads or name in _SAFE else {}
    if name == "unedited":
        fields["edited"] = value is not None
    return fields


def _tokens(usage: Usage) -> dict[str, int]:
    return {name: count for name, count in msgspec.structs.asdict(usage).items() if name.endswith("_tokens")}


def _plain(value: object) -> Any:
    return msgspec.to_builtins(value, str_keys=True, enc_hook=_json_or_type)


def _json_or_type(value: object) -> Any:
    try:
        return json_default(value)
    except (TypeError, ValueError):
        return f"<{type(value).__name__}>"


def _reason(reason: Any, payloads: bool) -> dict[str, str] | None:
    if not reason:
        return None
    return {"code": reason.code, "message": reason.message} if payloads else {"code": reason.code}


def _interrupts(interrupts: Sequence[Interrupt], payloads: bool) -> list[dict[str, Any]]:
    hidden = () if payloads else ("reason", "input", "problem")
    return [{k: v for k, v in msgspec.structs.asdict(i).items() if k not in hidden} for i in interrupts]


def _result(result: Result, payloads: bool) -> dict[str, Any]:
    summary = {
        "stop_reason": result.stop_reason,
        "reason": _reason(result.reason, payloads),
        "usage": _tokens(result.usage),
        "tool_calls": len(result.tool_calls),
    }
    return {**summary, "text": result.text, "output": _plain(result.output)} if payloads else summary
