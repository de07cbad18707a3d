"""What a session's end user is shown, and which of its questions they may answer.

A guard's question is a check on the run, and so on the user who steers it. It is therefore for a reviewer, unless the
app's `may_answer` gives it to the user. A tool's question is for the user, unless `may_answer` keeps it from them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from hookbus import AfterInvocationEvent, AgentEvent, Interrupt, PausedEvent, ReasonEvent, TextDeltaEvent, to_record
from hookbus.lowlevel import log_failure

from ... import Agent
from ..._engine.stream import View
from ..._journal.loading import load
from ..._journal.session import Session
from ...journal import HeldAnswer, HeldTool


async def latest(agent: Agent) -> Session:
    """Reviewers and other relays write to a session too, so only the store knows how it stands."""
    journal = agent._journal
    return await load(journal.store, agent.session_id) if journal.store else journal.session


class Audience:
    """With `payloads` the records also show the work that led to a reply."""

    def __init__(self, user: str, payloads: bool, may_answer: Callable[[str, Interrupt], bool] | None) -> None:
        self.user, self._payloads, self._may_answer = user, payloads, may_answer
        self._view = View(0, delegates=True)

    def record(self, event: AgentEvent, session: Session) -> dict[str, Any] | None:
        """None if the event is not for the user to see."""
        shown = self._view.of(event)
        if shown is None or isinstance(shown, ReasonEvent):  # That one carries the system prompt, among other texts.
            return None
        is_reply = not event.depth and isinstance(event, TextDeltaEvent | AfterInvocationEvent)
        record = to_record(shown, payloads=is_reply or self._payloads)
        record.pop("system", None)
        if isinstance(event, AfterInvocationEvent) and not self._payloads and record["result"]["reason"]:
            record["result"]["reason"].pop("message", None)  # A guard's words, which may quote what it withheld.
        for question in record.get("interrupts", ()):
            if not self.is_for_user(question["id"], session):
                question.update(reason=None, review=True)  # A reviewer's reason may quote a held answer.
        return record

    def questions(self, session: Session) -> dict[str, dict[str, Any]]:
        """The records of those that are waiting, by id."""
        record = self.record(PausedEvent(interrupts=session.interrupts), session) or {}
        return {question["id"]: question for question in record.get("interrupts", ())}

    def is_for_user(self, id: str, session: Session, edit: Mapping[str, Any] | None = None) -> bool:
        """An `edit` approves another input, so the user must be one who may answer for both."""
        for _, hold in session._root.holds() if session._root else ():
            if (asked := hold.asked.get(id)) and not isinstance(hold.event, HeldAnswer):
                if self._may_answer is None:
                    return isinstance(hold.event, HeldTool)
                try:
                    versions = [asked] if edit is None else [asked, replace(asked, input=edit)]
                    return all(self._may_answer(self.user, version) is True for version in versions)
                except Exception as error:
                    log_failure(error, "The relay's may_answer")
        return False
