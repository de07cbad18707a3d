"""What a client is shown of a run. It is an end user, so it gets the replies and nothing that was kept from it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hookbus import AfterInvocationEvent, AgentEvent, PausedEvent, ReasonEvent, TextDeltaEvent, to_record

from ... import Agent
from ..._engine.stream import View
from ..._journal.session import Session
from ...journal import HeldAnswer


class Records:
    """Makes the records of one session's events. With `payloads` they also show the work that led to a reply."""

    def __init__(self, payloads: bool) -> None:
        self._payloads = payloads
        self._view = View(0, delegates=True)

    def of(self, event: AgentEvent, agent: Agent) -> dict[str, Any] | None:
        shown = self._view.of(event)
        if shown is None or isinstance(shown, ReasonEvent):  # That one carries the system prompt, among other texts.
            return None
        is_reply = not event.depth and isinstance(event, TextDeltaEvent | AfterInvocationEvent)
        record = to_record(shown, payloads=is_reply or self._payloads)
        record.pop("system", None)
        for question in record.get("interrupts", ()):
            if question["id"] in reviews(agent._journal.session):  # Its reason may quote the answer.
                question.update(reason=None, review=True)
        return record

    def interrupts(self, agent: Agent) -> list[dict[str, Any]]:
        """The questions that are waiting."""
        record = self.of(PausedEvent(interrupts=agent.interrupts), agent) or {}
        return list(record.get("interrupts", ()))


def reviews(session: Session) -> Iterator[str]:
    """The ids of the questions for which an answer is held back."""
    for _, hold in session._root.holds() if session._root else ():
        if isinstance(hold.event, HeldAnswer):
            yield from hold.asked
