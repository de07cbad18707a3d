"""The console's three parts, each as one page sees it.

A view is asked again and again for its `news`. The first time that is everything, and later only what has changed. So a
page that has lost its connection catches up by opening its view anew.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal, Protocol, TypeAlias

from .._trace import rows as _rows
from .._trace import words
from .._trace.steps import Step
from .._trace.tracer import Tracer
from .._trace.words import one_line, safe
from ..journal import SessionInfo
from ..stores import SessionSummary
from .activity import Activity
from .cards import card
from .catalog import Catalog, is_current

News: TypeAlias = dict[str, Any]
Only: TypeAlias = Literal["all", "paused", "running", "crashed"]

_PAGE = 50
_STATUSES = {"end_turn": "done", "stop_sequence": "done", "unfinished": "running"}


class View(Protocol):
    async def news(self) -> News:
        """Empty if nothing has changed."""


class _Sent:
    """What a page has been told, so that it is not told twice."""

    def __init__(self) -> None:
        self._values: News = {}

    def changes(self, **values: Any) -> News:
        changed = {key: value for key, value in values.items() if key not in self._values or self._values[key] != value}
        self._values |= changed
        return changed


class InboxView:
    """The first `limit` open questions, and what became of those that the page has shown."""

    def __init__(self, catalog: Catalog, limit: int, shown: Iterable[tuple[str, str]]) -> None:
        self._catalog, self._limit = catalog, limit
        self._followed = set(shown)  # Each a session and a question's id.
        self._cards: dict[tuple[str, str], News] = {}
        self._read_at: dict[tuple[str, str], int] = {}  # The length of an open question's journal when it was read.
        self._sent = _Sent()

    async def news(self) -> News:
        entries = {(session.id, id): session.entries for session, id in await self._catalog.questions.get()}
        self._followed.update(list(entries)[: self._limit])
        stale = {key for key in self._followed if key not in entries or entries[key] != self._read_at.get(key)}
        changed = []
        for session in {session for session, _ in stale}:
            found = await self._read_cards(session)
            for key in [key for key in stale if key[0] == session]:
                latest = found.get(key[1], {"session": session, "id": key[1], "status": "gone"})
                if key in entries:
                    self._read_at[key] = entries[key]
                elif latest["status"] != "waiting" and not latest.get("judging"):
                    self._followed.remove(key)
                if self._cards.get(key) != latest:
                    self._cards[key] = latest
                    changed.append(latest)
        news = self._sent.changes(more=len(entries.keys() - self._followed))
        if changed:
            news["cards"] = sorted(changed, key=lambda each: each.get("since", 0))
        return news

    async def _read_cards(self, session: str) -> dict[str | None, News]:
        await (tracer := Tracer(self._catalog.store, session)).read()
        steps, running = tracer.steps(), tracer.session.phase == "running"
        return {
            step.interrupt: {**card(session, step, steps), "judging": running}
            for step in steps
            if (session, step.interrupt) in self._followed
        }


class SessionsView:
    """A page of sessions. Only those on it are summed up, so the size of the store costs no more than its listing."""

    def __init__(self, catalog: Catalog, search: str, only: Only, page: int) -> None:
        self._catalog, self._words, self._only, self._page = catalog, search.casefold().split(), only, page
        self._known: dict[str, tuple[SessionSummary, News]] = {}
        self._sent = _Sent()

    async def news(self) -> News:
        found = [info for info in await self._catalog.sessions.get() if self._wanted(info)]
        pages = max(1, math.ceil(len(found) / _PAGE))
        page = min(self._page, pages)
        infos = found[(page - 1) * _PAGE : page * _PAGE]
        known = {info.id: self._known[info.id] for info in infos if self._is_known(info)}
        for summary in await self._catalog.summaries([info for info in infos if info.id not in known]):
            known[summary.id] = summary, _listed(summary)
        self._known = known
        rows = [known[info.id][1] for info in infos if info.id in known]
        return self._sent.changes(listing={"rows": rows, "total": len(found), "page": page, "pages": pages})

    def _is_known(self, info: SessionInfo) -> bool:
        return info.id in self._known and is_current(self._known[info.id][0], info)

    def _wanted(self, info: SessionInfo) -> bool:
        if self._only != "all" and _phase(info) != self._only:
            return False
        return all(word in info.id.casefold() for word in self._words)


def _phase(info: SessionInfo) -> str:
    if info.phase == "running" and not info.leased:
        return "crashed"
    return info.phase


def _listed(summary: SessionSummary) -> News:
    cost = summary.cost
    return {
        "id": summary.id,
        "status": one_line(summary.status),
        "updated": summary.updated,
        "tokens": summary.usage.total_tokens,
        "cost": words.dollars("unknown" if cost is None else cost),
        "waits": [one_line(question.tool_name or question.name) for question in summary.interrupts],
    }


class SessionView:
    """One session's steps, its open questions, and the reply that is arriving. Looking starts no agent."""

    def __init__(self, catalog: Catalog, activity: Activity, session: str) -> None:
        self._store, self._activity, self._session = catalog.store, activity, session
        self._tracer = Tracer(self._store, session)
        self._steps: dict[int, Step] = {}
        self._latest: list[Step] = []
        self._rows: dict[int, News] = {}  # As they were sent.
        self._sent = _Sent()

    async def news(self) -> News:
        news: News = {}
        entries, start = self._tracer.session.entries, self._tracer.latest
        await self._tracer.read()
        if self._tracer.session.entries != entries or not entries:
            self._latest = self._tracer.steps(start)
            self._steps |= {step.id: step for step in self._latest}
            waiting = [step for step in self._latest if step.interrupt in self._tracer.waiting]
            news = self._sent.changes(
                totals=_rows.totals(list(self._steps.values())),
                cards=[card(self._session, step, self._latest) for step in waiting],
            )
            news["rows"] = [row for row in map(_rows.row, self._latest) if row != self._rows.get(row["id"])]
            self._rows |= {row["id"]: row for row in news["rows"]}
        return news | self._sent.changes(draft=self._draft(), status=await self._status())

    async def _status(self) -> str:
        roots = [step for step in self._steps.values() if step.kind == "invocation" and step.parent is None]
        status = "crashed" if await self._tracer.has_crashed() else roots[-1].status if roots else "new"
        return one_line(_STATUSES.get(status, status))

    def _draft(self) -> News | None:
        draft = self._activity.drafts.get(self._session)
        if draft is None:
            return None
        progress = {call_id: one_line(text, 200) for call_id, text in draft.progress.items()}
        replies = [step for step in self._latest if step.kind == "model" and step.status != "unfinished"]
        if any(step.end > draft.since and step.status != "consulted" for step in replies):  # The store has it by now.
            return {"progress": progress}
        return {"progress": progress, "text": safe(draft.text), "thinking": safe(draft.thinking)}
