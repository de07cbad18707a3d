"""The console's parts, each as one page sees it.

A view is asked again and again for its `news`. The first time that is everything, and later only what has changed. So a
page that has lost its connection catches up by opening its view anew.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from hookbus import Interrupt, now
from hookbus.lowlevel import current_time

from .._trace import rows, words
from .._trace.steps import TraceStep
from .._trace.tracer import Tracer
from .._trace.words import one_line, safe
from ..stores import SessionSummary, find_questions, find_sessions
from . import markdown
from .cards import card
from .commands import CommandQueue

News: TypeAlias = dict[str, Any]
SessionId = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
_Search = Annotated[str, msgspec.Meta(max_length=1000)]
_Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]

_PAGE = 50
_HEARTBEAT = 10.0
_HANDOVER = "temporal_handover"  # A worker's note to the next one. No person need answer it.


class Request(msgspec.Struct, kw_only=True):
    """From a page. What is sent in reply carries the same `ref`."""

    ref: int | None = None


class InboxRequest(Request, tag="inbox"):
    """The first `limit` open questions, and what became of those that the page has `shown`."""

    limit: _Count
    search: _Search = ""
    shown: list[tuple[SessionId, str]] = []


class SessionsRequest(Request, tag="sessions"):
    search: _Search = ""
    only: Literal["paused", "running", "crashed", "failed"] | None = None
    page: _Count = 1


class SessionRequest(Request, tag="session"):
    """`whole` has the ids of the steps whose long texts the reader has asked for."""

    session: SessionId
    whole: list[int] = []


class View(ABC):
    session: str | None = None  # The one whose events change the view.

    def __init__(self, commands: CommandQueue, request: Any) -> None:
        self._commands, self._store, self._request = commands, commands.store, request
        self._sent: dict[object, object] = {}

    @abstractmethod
    async def news(self) -> News:
        """Empty if nothing has changed."""

    def _is_new(self, key: object, value: object) -> bool:
        is_new = self._sent.get(key, ...) != value
        self._sent[key] = value
        return is_new

    def _changes(self, **values: object) -> News:
        return {key: value for key, value in values.items() if self._is_new(key, value)}


class CountView(View):
    """How many questions wait. It is the page's heartbeat too."""

    async def news(self) -> News:
        waiting = len(_for_people(await find_questions(self._store)))
        return {"waiting": waiting} if self._is_new("count", (waiting, current_time() // _HEARTBEAT)) else {}


class InboxView(View):
    def __init__(self, commands: CommandQueue, request: InboxRequest) -> None:
        super().__init__(commands, request)
        self._followed = set(request.shown)  # Each a session and a question's id.

    async def news(self) -> News:
        versions = await self._find()
        self._followed.update(list(versions)[: self._request.limit])
        stale = {key for key in self._followed if key not in versions or self._is_new((key, "read"), versions[key])}
        cards = []
        for session in {session for session, _ in stale}:
            cards += await self._read_cards(session)
        news = self._changes(found=len(versions), more=len(versions.keys() - self._followed))
        if changed := [each for each in cards if self._is_new((each["session"], each["id"]), each)]:
            news["cards"] = sorted(changed, key=lambda each: (each["status"] == "expired", each.get("since", 0)))
        return news

    async def _find(self) -> dict[tuple[str, str], tuple[bool, int]]:
        """The open questions that match, the expired ones last, each with what changes when its card does."""
        search, limit = self._request.search, self._request.limit
        found = await find_questions(self._store, search)
        if search.strip():  # A card also shows what was said before its question.
            sessions = await find_sessions(self._store, search, only="paused", limit=limit + _PAGE)
            found += [(session, question) for session in sessions for question in session.interrupts]
        versions = {
            (session.id, question.id): ((question.expires_at or math.inf) <= now(), session.entries)
            for session, question in _for_people(found)
        }
        return dict(sorted(versions.items(), key=lambda pair: pair[1][0]))

    async def _read_cards(self, session: str) -> list[News]:
        """A question is followed until nothing more can become of it or of its call."""
        await (tracer := Tracer(self._store, session)).read()
        steps = {step.id: step for step in tracer.steps(crashed=await tracer.has_crashed())}
        questions = {step.interrupt: step for step in steps.values()}
        cards = []
        for id in [id for owner, id in self._followed if owner == session]:
            question, holds_up = questions.get(id), id in tracer.waiting
            gone = {"session": session, "id": id, "status": "gone", "holds_up": False}
            cards.append(card(session, question, steps, holds_up=holds_up) if question else gone)
            if not question or (not holds_up and steps[question.parent or 0].status not in ("unfinished", "paused")):
                self._followed.remove((session, id))
        return cards


def _for_people(found: Iterable[tuple[SessionSummary, Interrupt]]) -> list[tuple[SessionSummary, Interrupt]]:
    return [(session, question) for session, question in found if question.subscriber != _HANDOVER]


class SessionsView(View):
    async def news(self) -> News:
        search, only, page = self._request.search, self._request.only, self._request.page
        found = await find_sessions(self._store, search, only=only, limit=_PAGE + 1, offset=(page - 1) * _PAGE)
        return self._changes(listing={"rows": [_listed(each) for each in found[:_PAGE]], "more": len(found) > _PAGE})


def _listed(summary: SessionSummary) -> News:
    return {
        "id": summary.id,
        "status": one_line(summary.status),
        "updated": summary.updated,
        "tokens": summary.usage.total_tokens,
        "cost": words.dollars(summary.cost),
        "waits": [one_line(question.tool_name or question.name) for question in summary.interrupts],
        "snippet": summary.snippet and safe(summary.snippet),
    }


class SessionView(View):
    """One session's steps, its open questions, its queue and the reply that is arriving. Looking starts no agent."""

    def __init__(self, commands: CommandQueue, request: SessionRequest) -> None:
        super().__init__(commands, request)
        self.session = self._id = request.session
        self._tracer = Tracer(commands.store, request.session)
        self._steps: dict[int, TraceStep] = {}
        self._crashed = False

    async def news(self) -> News:
        tracer, start = self._tracer, self._tracer.latest
        queue = self._commands.queue(self._id)  # First, so that no prompt is in neither the queue nor the steps.
        await tracer.read()
        if self._is_new("lease read", (tracer.session.phase, int(current_time()))):
            self._crashed = await tracer.has_crashed()
        expired = [(step.expires_at or math.inf) <= now() for step in tracer.waiting.values()]
        news = {}
        if self._is_new("steps read", (tracer.session.entries, self._crashed, expired)):
            news = self._news_of(tracer.steps(start, crashed=self._crashed))
        return news | self._changes(queue=queue, **self._draft())

    def _news_of(self, latest: list[TraceStep]) -> News:
        self._steps |= {step.id: step for step in latest}
        steps, waiting = list(self._steps.values()), self._tracer.waiting.values()
        made = rows.rows(latest, is_whole=lambda step: step.id in self._request.whole)
        return self._changes(
            status=one_line(words.status(steps)),
            totals=rows.totals(steps),
            cards=[card(self._id, self._steps[step.id], self._steps, holds_up=True) for step in waiting],
        ) | {"rows": [_with_markdown(row) for row in made if self._is_new(row["id"], row)]}

    def _draft(self) -> News:
        draft = self._commands.activity.drafts.get(self._id)
        if draft is None:
            return {"progress": {}, "draft": None}
        progress = {call_id: one_line(text, 200) for call_id, text in draft.progress.items()}
        replies = [step for step in self._steps.values() if step.kind == "model" and step.work and not step.subscriber]
        if replies and replies[-1].end > draft.since:  # The store has it by now.
            return {"progress": progress, "draft": None}
        reply = {"html": markdown.render(safe(draft.text)), "thinking": safe(draft.thinking)}
        return {"progress": progress, "draft": reply}


def _with_markdown(row: News) -> News:
    reply = row["texts"].get("Reply")
    return {**row, "html": markdown.render(reply["text"])} if reply else row
