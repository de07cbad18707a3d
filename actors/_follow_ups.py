"""Which follow-ups `max_follow_ups` counts: all of an invocation's, but for a bridge whose protocol says otherwise.

Claude Code counts a `Stop` hook's blocks only since the last tool call. `max_turns` bounds such a run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hookbus import AfterModelCallEvent, BeforeResultEvent


def follow_up_counted_in_a_row(event: AfterModelCallEvent | BeforeResultEvent, text: str) -> None:
    """Send the model back, under a count that starts again after each tool call."""
    key = _key(event.invocation_id)
    earlier = [own for own in event.invocation_state.get(key, ()) if own in event.follow_up]
    event.follow_up = text
    event.invocation_state[key] = [*earlier, event.follow_up[-1]]


def is_counted_in_a_row(follow_up: Sequence[str], invocation_id: str, invocation_state: Mapping[str, Any]) -> bool:
    """One ordinary text among them brings the ordinary count back."""
    return all(text in invocation_state.get(_key(invocation_id), ()) for text in follow_up)


def _key(invocation_id: str) -> str:
    return f"follow_up:{invocation_id}"
