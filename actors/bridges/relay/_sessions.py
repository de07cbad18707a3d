"""The sessions that are open in this process. Each has one agent, by whichever route its clients come."""

from __future__ import annotations

import functools
import hashlib
import re
from collections import defaultdict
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
    if len(id) > _LONGEST_ID:
        return f"sha256:{hashlib.sha256(user.encode()).hexdigest()}/{name}"
    return id


class Sessions:
    """Each counts against the limit of the user who opened it."""

    def __init__(
        self, make_agent: Callable[[str, str], Agent], new_session: Callable[[str], Session], most_for_a_user: int
    ) -> None:
        self._make_agent, self._new_session, self._most = make_agent, new_session, most_for_a_user
        self._open: dict[str, Session] = {}
        self._of_user: dict[str, list[Session]] = defaultdict(list)
        self._tasks: TaskGroup | None = None

    @property
    def running(self) -> bool:
        return self._tasks is not None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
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
        session = await self._find_or_open(id, user)
        with session.held():
            await session.agent()
            yield session

    async def make_room(self, user: str) -> None:
        """Close the user's oldest idle session if they are at their limit. Only a stored session survives that."""
        own = self._of_user.get(user, [])
        if len(own) >= self._most and (oldest := next((session for session in own if session.idle), None)):
            oldest.close()
            await oldest.ended.wait()

    async def _find_or_open(self, id: str, user: str) -> Session:
        while (session := self._open.get(id)) and session.closing:
            await session.ended.wait()
        if self._tasks is None:
            advice = "Put `async with relay:` in the app's lifespan."
            raise Refusal(503, "unavailable", f"The relay is not running. {advice}")
        if session:
            return session
        own = self._of_user[user]
        if len(own) >= self._most:
            raise Refusal(429, "too_many_sessions", f"This user has {len(own)} sessions open, which is the limit.")
        session = self._open[id] = self._new_session(user)
        own.append(session)
        self._tasks.start_soon(self._keep, id, session)
        return session

    async def _keep(self, id: str, session: Session) -> None:
        try:
            await session.run(functools.partial(self._agent, id, session.user))
        finally:
            del self._open[id]
            self._of_user[session.user].remove(session)
            if not self._of_user[session.user]:
                del self._of_user[session.user]

    def _agent(self, id: str, user: str) -> Agent:
        agent = self._make_agent(id, user)
        if not isinstance(agent, Agent) or agent.session_id != id:  # Otherwise users could share a history.
            raise SessionError("make_agent must return Agent(..., session=session).")
        return agent
