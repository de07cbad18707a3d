"""What this process's runs are doing that the store does not hold yet: a reply as it streams, and a tool's progress."""

from __future__ import annotations

import msgspec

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
from hookbus.lowlevel import Flag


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
    """

    def __init__(self) -> None:
        self.drafts: dict[str, Draft] = {}
        self._flags: dict[str | None, Flag] = {}

    def change(self, session: str | None) -> Flag:
        """It is set at that session's next event, or with None when any run next pauses, goes on or ends."""
        return self._flags.setdefault(session, Flag())

    def announce(self, session: str | None) -> None:
        self._flags.pop(session, Flag()).set()

    def take(self, event: AgentEvent) -> None:
        match event:
            case ToolProgressEvent() if event.text:
                self._draft(event).progress[event.call_id] = event.text
            case BeforeModelCallEvent(depth=0):
                self.drafts[event.session_id] = Draft(event.time)
            case TextDeltaEvent(depth=0):
                self._draft(event).text += event.text
            case ThinkingDeltaEvent(depth=0):
                self._draft(event).thinking += event.text
            case PausedEvent(depth=0) | ResumedEvent(depth=0) | AfterInvocationEvent(depth=0):
                self.drafts.pop(event.session_id, None)
                self.announce(None)
        self.announce(event.session_id)

    def _draft(self, event: AgentEvent) -> Draft:
        return self.drafts.setdefault(event.session_id, Draft(event.time))
