"""The ASGI app of `hookbus serve`: the page, its socket, and the relay at every other path."""

from __future__ import annotations

import html
from collections.abc import Callable
from contextlib import suppress

from starlette.responses import HTMLResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from hookbus import AgentEvent, observer

from .. import Agent, SessionError
from .._trace.page import assemble
from ..bridges.relay import Relay
from ..journal import Store
from .commands import CommandQueue
from .connection import UNAUTHORIZED, Connection, signs_in

_STYLES = ["console.css", "inbox.css", "conversation.css"]
_SCRIPTS = [
    "link.js",
    "parts.js",
    "form.js",
    "card.js",
    "inbox.js",
    "sessions.js",
    "conversation.js",
    "queue.js",
    "session.js",
    "console.js",
]


class Console:
    """`factory(store=..., session=...)` makes each session's agent. `notice` is shown on every part of the page."""

    def __init__(self, factory: Callable[..., Agent], store: Store, token: str, *, notice: str = "") -> None:
        self._factory, self._store, self._token = factory, store, token
        # Whoever has the token is a reviewer, and so may answer a guard's question.
        self._relay = Relay(self._agent, token=token, payloads=True, may_answer=lambda user, question: True)
        self._commands = CommandQueue(store, self._relay._sessions)
        page = assemble("console.html", "actors._console", _STYLES, _SCRIPTS, notice=html.escape(notice))
        headers = {
            "content-security-policy": (
                f"{page.policy}; connect-src 'self'; img-src data:; "
                "frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
            ),
            "cache-control": "no-store",
            "cross-origin-opener-policy": "same-origin",
            "referrer-policy": "no-referrer",
            "x-content-type-options": "nosniff",
        }
        self._page = HTMLResponse(page.html, headers=headers)  # It holds nothing of the store's, so anyone may have it.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] == "/" and scope["method"] in ("GET", "HEAD"):
            await self._page(scope, receive, send)
        elif scope["type"] == "websocket" and scope["path"] == "/console":
            with suppress(WebSocketDisconnect):
                await self._connect(WebSocket(scope, receive, send))
        else:
            await self._relay(scope, receive, send)

    async def _connect(self, socket: WebSocket) -> None:
        if not _is_from_our_page(socket):
            await socket.close()
            return
        await socket.accept()
        if await signs_in(socket, self._token):
            await Connection(socket, self._commands).run()
        elif socket.client_state is WebSocketState.CONNECTED:
            await socket.close(UNAUTHORIZED)

    def _agent(self, session: str, user: str) -> Agent:
        agent = self._factory(store=self._store, session=session)
        _check_agent(agent, self._store, session)
        agent.add_hook(AgentEvent, observer(self._commands.activity.take, name="console"))
        return agent


def _check_agent(agent: object, store: Store, session: str) -> None:
    if not isinstance(agent, Agent):
        raise SessionError(f"The factory must return an Agent, not {type(agent).__name__}.")
    if agent.session_id != session or agent._journal.store is not store:  # The page would show none of its runs.
        raise SessionError("The factory must pass on what it gets: Agent(..., store=store, session=session).")


def _is_from_our_page(socket: WebSocket) -> bool:
    origin = socket.headers.get("origin")
    return origin is None or origin.partition("://")[2] == socket.headers.get("host")
