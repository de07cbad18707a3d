"""The console's three parts, each as one page sees it.

A view is asked again and again for its `news`. The first time that is everything, and later only what has changed. So a
page that has lost its connection catches up by opening its view anew.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal, Protocol, TypeAlias

import trio

from .. import StoreError
from .._trace import rows as _rows
from .._trace import words
from .._trace.steps import Step
from .._trace.tracer import Tracer, read_steps
from .._trace.words import one_line, safe
from ..journal import SessionInfo
from ..stores import SessionSummary, list_sessions
from .activity import Activity
from .cards import card
from .catalog import Catalog, is_current

News: TypeAlias = dict[str, Any]
Only: TypeAlias = Literal["all", "paused", "running", "crashed"]

_PAGE = 50
_STATUSES = {"end_turn": "done", "stop_sequence": "done"}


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
        cards = {}
        async for tree in read_steps(self._catalog.store, session):
            for step in tree:
                if (session, step.interrupt) in self._followed:
                    judging = step.status == "answered" and tree[0].status == "unfinished"
                    cards[step.interrupt] = {**card(session, step, tree), "judging": judging}
        return cards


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
        self._tracer, self._entries = Tracer(), 0
        self._finished: list[Step] = []  # The steps of all trees but the latest.
        self._latest: list[Step] = []
        self._rows: dict[int, News] = {}  # Those of the latest tree, as they were sent.
        self._phase, self._phase_read = "running", -math.inf
        self._sent = _Sent()

    async def news(self) -> News:
        news: News = {}
        entries = self._entries
        finished = await self._read_on()
        if self._entries != entries or not entries:
            self._finished += finished
            self._latest = self._tracer.latest()
            waiting = [step for step in self._latest if step.status == "waiting"]
            news = self._sent.changes(
                totals=_rows.totals(self._finished + self._latest),
                cards=[card(self._session, step, self._latest) for step in waiting],
            )
            if rows := self._changed_rows(finished):
                news["rows"] = rows
            self._phase, self._phase_read = "running", trio.current_time() if entries else -math.inf
        return news | self._sent.changes(draft=self._draft(), status=await self._status())

    async def _read_on(self) -> list[Step]:
        finished = []
        while page := await self._store.read(self._session, self._entries):
            try:
                for entry in page:
                    finished += self._tracer.take(entry)
            except LookupError:
                raise StoreError(f"The session {self._session!r} is damaged. Restore it from a backup.") from None
            self._entries += len(page)
        return finished

    def _changed_rows(self, finished: list[Step]) -> list[News]:
        sent, self._rows = self._rows, {step.id: _rows.row(step) for step in self._latest}
        return [row for row in (*map(_rows.row, finished), *self._rows.values()) if row != sent.get(row["id"])]

    async def _status(self) -> str:
        if not self._latest or self._latest[0].kind != "invocation":
            return "new"
        status = self._latest[0].status
        if status != "unfinished":
            return one_line(_STATUSES.get(status, status))
        if trio.current_time() - self._phase_read >= 1:  # Only the lease tells a slow run from a dead one.
            running = list_sessions(self._store, "running", prefix=self._session)
            phases = {info.id: _phase(info) async for info in running}
            self._phase, self._phase_read = phases.get(self._session, "running"), trio.current_time()
        return self._phase

    def _draft(self) -> News | None:
        draft = self._activity.drafts.get(self._session)
        if draft is None:
            return None
        progress = {call_id: one_line(text, 200) for call_id, text in draft.progress.items()}
        replies = [step for step in self._latest if step.kind == "model" and step.status != "unfinished"]
        if any(step.end > draft.since and step.status != "consulted" for step in replies):  # The store has it by now.
            return {"progress": progress}
        return {"progress": progress, "text": safe(draft.text), "thinking": safe(draft.thinking)}
