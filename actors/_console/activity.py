"""What this process's runs are doing that the store does not hold yet: a reply as it streams, and a tool's progress."""

from __future__ import annotations

import msgspec
import trio

from hookbus import (
    AfterInvocationEvent,
    AgentEvent,
    BeforeModelCallEvent,
    PausedEvent,
    ResumedEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolProgressEvent,
)


class Draft(msgspec.Struct):
    """One attempt at a reply, which began at `since`, and the latest progress of the calls that follow it."""

    since: float
    text: str = ""
    thinking: str = ""
    progress: dict[str, str] = {}


class Activity:
    """Observes every agent that the server opens.

    Attributes:
        drafts: By session id, while its run goes on.
        changed: Is set, and replaced, at each event.
        turning_points: Counts the events that change which questions are open.
    """

    def __init__(self) -> None:
        self.drafts: dict[str, Draft] = {}
        self.changed = trio.Event()
        self.turning_points = 0

    def take(self, event: AgentEvent) -> None:
        if isinstance(event, ToolProgressEvent) and event.text:
            self._draft(event).progress[event.call_id] = event.text
        elif event.depth == 0:
            self._take_from_root(event)
        self.changed.set()
        self.changed = trio.Event()

    def _take_from_root(self, event: AgentEvent) -> None:
        match event:
            case BeforeModelCallEvent():
                self.drafts[event.session_id] = Draft(event.time)
            case TextDeltaEvent():
                self._draft(event).text += event.text
            case ThinkingDeltaEvent():
                self._draft(event).thinking += event.text
            case PausedEvent() | ResumedEvent() | AfterInvocationEvent():
                self.drafts.pop(event.session_id, None)
                self.turning_points += 1

    def _draft(self, event: AgentEvent) -> Draft:
        return self.drafts.setdefault(event.session_id, Draft(event.time))
