"""What a client is shown of a run. It is an end user, so it gets the replies and nothing that was kept from it."""

from __future__ import annotations

from typing import Any

from hookbus import AfterInvocationEvent, AgentEvent, BeforeResultEvent, TextDeltaEvent, to_record


class Records:
    """Makes the records of one session's events. With `payloads` they also show the work that led to a reply."""

    def __init__(self, payloads: bool) -> None:
        self._payloads = payloads
        self._consulted: set[str] = set()  # The invocations of judges and summarizers, and of their delegates.

    def of(self, event: AgentEvent) -> dict[str, Any]:
        if isinstance(event, AfterInvocationEvent) and not event.depth:
            self._consulted.clear()
        elif event.depth and (not event.parent_call_id or event.parent_id in self._consulted):
            self._consulted.add(event.invocation_id)
        is_private = event.invocation_id in self._consulted or isinstance(event, BeforeResultEvent)
        is_reply = not event.depth and isinstance(event, TextDeltaEvent | AfterInvocationEvent)
        record = to_record(event, payloads=is_reply or (self._payloads and not is_private))
        record.pop("system", None)
        message = record.get("message")
        if isinstance(message, dict) and message["role"] == "assistant":
            # An output guard may yet hold these words back. They go out as deltas and in the result, once they may.
            message["content"] = [block for block in message["content"] if block["type"] == "tool_use"]
        return record
