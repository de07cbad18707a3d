"""One session's journal, turned back into the events that it came from.

Each entry is first replayed as the event that led to it, then applied to the journal's own fold, and then announced.
The conversation follows the record whatever the subscribers now decide, since no model is there to go another way.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from hookbus import (
    AfterInvocationEvent,
    AgentEvent,
    Answer,
    BeforeImportEvent,
    BeforeInvocationEvent,
    History,
    InvocationCancelled,
    MessageAddedEvent,
    PausedEvent,
    ResumedEvent,
    SessionEndEvent,
    SessionStartEvent,
)

from .. import journal as j
from .._journal.fold import Conversation, Frame
from .._journal.session import Session
from ._bus import ReplayBus, Subscribers
from ._case import ends
from ._events import Events
from ._report import Report
from ._states import State, Unseen

_COMMITTED = (j.Copied, j.Imported, j.Prompted, j.Replied, j.CallEnded, j.Paused, j.Resumed, j.Ended)
_OUTSIDERS = (j.Copied, j.Started, j.CallSuspended, j.Paused, j.Resumed, j.Ended)  # A caller or a tool has its turn.


class Walk:
    """`run` replays one session, and returns its report."""

    _has_started = False

    def __init__(self, subscribers: Subscribers, session: str, entries: Sequence[j.Entry], context: Any) -> None:
        self._id, self._entries = session, entries
        self._first = next((entry for entry in entries if isinstance(entry, j.Started)), j.Started("", 0, ""))
        self._fold = Session()
        self._bus = ReplayBus(subscribers, session, context)
        self._events = Events(self._bus, self._fold)

    async def run(self) -> Report:
        bus, events, was_committed = self._bus, self._events, False
        saved: list[j.StateChanged] = []  # In mid-dispatch, by an agent that a subscriber invoked.
        async with bus.opened():
            for entry in self._entries:
                bus.clock.time = entry.time
                if isinstance(entry, j.StateChanged) and events.consulted:
                    saved.append(entry)
                elif isinstance(entry, j.StateChanged):
                    self._follow(entry)
                if isinstance(entry, j.StateChanged | j.Stopping | j.Progressed):  # They lie before an entry's commit.
                    self._fold.apply(entry)
                    continue
                if was_committed:
                    bus.unseen = Unseen.NOTHING
                if isinstance(entry, _OUTSIDERS):
                    bus.mark(Unseen.OUTSIDERS)
                await self._take(entry)
                was_committed = _is_committed(entry)
                if not isinstance(entry, j.Consulted | j.Decided | j.Replaced):
                    events.consulted.clear()
                    while saved:
                        self._follow(saved.pop(0))
            events.finish_invocation()
            await self._notify_session(SessionEndEvent, history=self._fold.messages)
        return Report(self._id, events.events, tuple(events.differences), tuple(events.unknowns))

    def _follow(self, entry: j.StateChanged) -> None:
        """What a tool wrote to a state is taken only if that tool would still run."""
        bus, unseen = self._bus, self._bus.unseen
        if entry.by_tool:
            closing = next((e for e in self._later() if isinstance(e, j.CallEnded | j.Held) and e.call_id), None)
            is_prevented = closing and self._events.is_prevented(closing.invocation, closing.call_id or "")
            unseen = Unseen.NOTHING if is_prevented else Unseen.OUTSIDERS
        (bus.invocation_state if entry.invocation else bus.state).follow(entry.changes, unseen)

    def _later(self) -> Iterator[j.Entry]:
        """The entries that have not been applied."""
        return map(self._entries.__getitem__, range(self._fold.entries, len(self._entries)))

    async def _take(self, entry: j.Entry) -> None:
        if isinstance(entry, j.Started):
            await self._start(entry)
        elif not entry.invocation:
            await self._take_history(entry)
        else:
            await self._take_step(self._fold._frames[entry.invocation], entry)
        root = self._fold._root
        if root and (not root.route or root.agent == self._first.agent):
            self._events.replaced.update(root.subscribers)

    async def _start(self, entry: j.Started) -> None:
        if not (entry.parent and entry.call_id):
            self._events.finish_invocation()
            self._bus.invocation_state = State()
            await self._start_session()
        elif self._events.is_prevented(entry.parent, entry.call_id):
            self._events.skipped.add(entry.invocation)
        self._fold.apply(entry)

    async def _start_session(self) -> None:
        if not self._has_started:
            self._has_started = True
            await self._notify_session(SessionStartEvent, tools=(self._first.equipment or j.Equipment("")).tools)
            self._bus.state.restore()  # It holds what the hooks of that event wrote then.

    async def _notify_session(self, kind: type[AgentEvent], **fields: Any) -> None:
        """Publish an event that belongs to no invocation."""
        frame = Frame(j.Started("", 0, self._first.agent), None, Conversation())
        await self._events.notify(kind, frame, invocation_state={}, context=None, **fields)

    async def _take_history(self, entry: j.Entry) -> None:
        """A copied history is on record only as its hooks left it, so they are told of it and not compared."""
        source = self._fold._unseen
        self._fold.apply(entry)
        if isinstance(entry, j.Imported):
            await self._start_session()
            await self._notify_session(BeforeImportEvent, messages=self._fold.messages, source=source)

    async def _take_step(self, frame: Frame, entry: j.Entry) -> None:
        events, length = self._events, len(frame.conversation.messages)
        if frame.id not in events.skipped:
            events.pending = entry.interrupts if isinstance(entry, j.Held) else ()
            await self._replay(frame, entry)
        self._fold.apply(entry)
        if frame.id not in events.skipped or (isinstance(entry, j.Ended) and not frame.parent):
            await self._announce(frame, entry, has_grown=len(frame.conversation.messages) > length)

    async def _replay(self, frame: Frame, entry: j.Entry) -> None:
        events = self._events
        match entry:
            case j.Decided(consulted=False):
                events.note(frame, entry.decisions)
                if ends(events.recorded(frame, BeforeInvocationEvent)):
                    await events.prompt(frame, None)  # No entry follows, since a refused prompt is not kept.
            case j.Prompted(follow_up=False, message=message) | j.Held(event=j.HeldPrompt(message)):
                await events.prompt(frame, message)
            case j.Consulted():
                events.consulted.append(entry)
            case j.Replaced(mended=False):
                events.untrimmed = History(frame.conversation.messages)
            case j.Requested() | j.Held(event=j.HeldRequest()):
                await events.request(frame, entry if isinstance(entry, j.Requested) else None)
            case j.Replied():
                await events.reply(frame, entry)
            case j.Held(event=j.HeldCall(input, _, result), call_id=str(call_id)):
                await events.call(frame, call_id, input, result is not None, None)
            case j.CallJudged():
                await events.call(frame, entry.call_id, entry.input, entry.verdict == "supplied", entry.proposed)
                if any(call.state == "cleared" for call in frame.calls.values()):
                    self._bus.mark(Unseen.OUTSIDERS)
            case j.Held(event=j.HeldResult() as held, call_id=str(call_id)):
                await events.result(frame, frame.calls[call_id], held)
            case j.CallEnded():
                await events.call_ended(frame, entry)
            case j.Held(event=j.HeldAnswer(text, stop_reason)):
                await events.final_answer(frame, text, stop_reason)
            case j.Concluded():
                await events.final_answer(frame, entry.text, self._stop_reason(frame, entry))
            case j.Ended() if frame.answer is None and not frame.started.direct:  # It was handed over as it stood.
                await events.final_answer(frame, frame.text, entry.stop_reason)
            case j.Resumed():
                events.resume(frame)
            case j.Answered():
                events.answer(entry)

    def _stop_reason(self, frame: Frame, entry: j.Concluded) -> str:
        """An answer that was not sent back has the reason with which its invocation is about to end."""
        endings = (e.stop_reason for e in self._later() if isinstance(e, j.Ended) and e.invocation == frame.id)
        return frame.stop_reason if entry.follow_up else next(endings, frame.stop_reason)

    async def _announce(self, frame: Frame, entry: j.Entry, *, has_grown: bool) -> None:
        notify, messages = self._events.notify, frame.conversation.messages
        match entry:
            case j.Imported():
                # A copy of the caller's history that hooks rewrote is known only by the calls that it still holds.
                callers = {c.id for m in (frame.parent.history_to_share() if frame.parent else ()) for c in m.calls}
                is_copy = entry.messages is None or any(c.id in callers for m in messages for c in m.calls)
                await notify(BeforeImportEvent, frame, messages=History(messages), source=self._id if is_copy else None)
            case j.Ended() if not frame.started.direct:
                result = frame.result(self._bus.invocation_state.live)
                error = InvocationCancelled(entry.reason, result) if entry.reason else None
                await notify(AfterInvocationEvent, frame, result=result, error=error)
            case j.Paused() if not frame.parent:
                await notify(PausedEvent, frame, interrupts=frame.interrupts())
            case j.Resumed() if not frame.parent:
                given = itertools.takewhile(lambda later: isinstance(later, j.Answered | j.Decided), self._later())
                answers = {a.interrupt: Answer(a.value, a.input, a.note) for a in given if isinstance(a, j.Answered)}
                answered = tuple(question for question in frame.interrupts() if question.id in answers)
                await notify(ResumedEvent, frame, interrupts=answered, answers=answers, by=entry.by)
            case _ if has_grown:
                await notify(MessageAddedEvent, frame, message=messages[-1])


def _is_committed(entry: j.Entry) -> bool:
    """Whether the states were saved after this entry."""
    if isinstance(entry, j.Started):
        return entry.parent is None
    return entry.verdict == "run" if isinstance(entry, j.CallJudged) else isinstance(entry, _COMMITTED)
