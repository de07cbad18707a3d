"""What a replay finds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from hookbus import Decision


class Outcome(msgspec.Struct, frozen=True):
    """What the subscribers made of one event. The first verdict that applies is given.

    `input` is a call's input as they left it.
    """

    verdict: Literal["stopped", "blocked", "asked", "rewritten", "allowed"]
    decisions: tuple[Decision, ...] = ()
    input: Mapping[str, Any] | None = None


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """One event, as it `was` and as it would be `now`. `note` says what cannot be known, or who failed."""

    event: str
    time: float
    agent: str
    call_id: str | None = None
    tool_name: str | None = None
    input: Mapping[str, Any] | None = None
    was: Outcome
    now: Outcome
    note: str | None = None


class Report(msgspec.Struct, frozen=True):
    """`events` counts those that were compared. For one among `unknowns`, the record had to stand in."""

    session: str
    events: int
    differences: tuple[Finding, ...]
    unknowns: tuple[Finding, ...]
