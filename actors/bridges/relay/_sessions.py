"""The sessions that are open in this process. Each has one agent, by whichever route its clients come."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from urllib.parse import quote

import anyio
from anyio.abc import TaskGroup

from ... import Agent, SessionError
from ._commands import Refusal
from ._session import Session

_LONGEST_ID = 256


def session_id(user: str, name: str) -> str:
    """The id of a user's session. No two users share one: the quoting leaves no `/` and no `:` in a user's part."""
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
        raise Refusal(400, "malformed", "A session's name has 1 to 64 letters, digits, _ and -.")
    id = f"{quote(user, safe='@')}/{name}"
    return id if len(id) <= _LONGEST_ID else f"sha256:{hashlib.sha256(user.encode()).hexdigest()}/{name}"


class Sessions:
    """Each counts against the limit of the user who opened it."""

    def __init__(
        self, make_agent: Callable[[str, str], Agent], new_session: Callable[[str], Session], most_for_a_user: int
    ) -> None:
        self._make_agent, self._new_session, self._most = make_agent, new_session, most_for_a_user
        self._open: dict[str, Session] = {}
        self._tasks: TaskGroup | None = None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        if self._tasks:
            raise RuntimeError("This relay is running already.")
        async with anyio.create_task_group() as tasks:
            self._tasks = tasks
            try:
                yield
            finally:
                self._tasks = None
                tasks.cancel_scope.cancel()

    @asynccontextmanager
    async def hold(self, id: str, user: str) -> AsyncIterator[Session]:
        """The session with its agent started, kept open for the block."""
        while id in self._open and self._open[id].closing:
            await self._open[id].ended.wait()
        session = self._open.get(id) or self._start(id, user)
        with session.held():
            await session.agent()
            yield session

    async def make_room(self, user: str) -> None:
        """Close the user's oldest idle session if they are at their limit. Only a stored session survives that."""
        own = self._of(user)
        oldest = next((session for session in own if session.idle), None)
        if oldest and len(own) >= self._most:
            oldest.close()
            await oldest.ended.wait()

    def _of(self, user: str) -> list[Session]:
        return [session for session in self._open.values() if session.audience.user == user]

    def _start(self, id: str, user: str) -> Session:
        if self._tasks is None:
            raise Refusal(503, "unavailable", "The relay is not running. Put `async with relay:` in your lifespan.")
        if len(self._of(user)) >= self._most:
            raise Refusal(429, "too_many_sessions", f"This user has {self._most} sessions open, which is the limit.")
        session = self._open[id] = self._new_session(user)
        self._tasks.start_soon(self._keep, id, session)
        return session

    async def _keep(self, id: str, session: Session) -> None:
        try:
            await session.run(functools.partial(self._agent, id, session.audience.user))
        finally:
            del self._open[id]

    def _agent(self, id: str, user: str) -> Agent:
        agent = self._make_agent(id, user)
        if not isinstance(agent, Agent) or agent.session_id != id:  # Otherwise users could share a history.
            raise SessionError("make_agent must return Agent(..., session=session).")
        return agent
