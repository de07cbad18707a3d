"""An ASGI app that streams a session's records over WebSocket and SSE, and takes prompts, answers and cancel."""

from __future__ import annotations

import functools
import inspect
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, Self
from urllib.parse import quote

import msgspec
import trio

from .. import Agent, SessionError
from .._extras import needs
from ._relay_session import Refusal, Session, parse
from .asyncio import AsyncioAgent

with needs("relay"):
    import anyio
    from anyio.abc import TaskGroup
    from starlette.middleware.cors import CORSMiddleware
    from starlette.requests import ClientDisconnect, HTTPConnection, Request
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Route, Router, WebSocketRoute
    from starlette.types import Receive, Scope, Send
    from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

__all__ = ["Relay"]

_HEARTBEAT = 15.0  # Proxies close a stream that stays silent.
_STALL = 30.0  # For one message to leave. After that the client counts as gone.
_PROTOCOL = "hookbus"

Emit = Callable[[bytes | None, str | None], Awaitable[None]]  # A message and its cursor; with neither, a heartbeat.


class Relay:
    """`Relay(make_agent, token=...)` serves `/sessions/{name}`.

    `make_agent(session, user)` returns a new agent with `session=session`: an `Agent` under a trio server, an
    `AsyncioAgent` under an asyncio one. `authorize(connection)` returns the user's name, or None to refuse. Each user
    has sessions of their own. Mounted in another app, the relay needs `async with relay:` in that app's lifespan.
    """

    def __init__(
        self,
        make_agent: Callable[[str, str], Agent],
        *,
        token: str | None = None,
        authorize: Callable[[HTTPConnection], str | Awaitable[str | None] | None] | None = None,
        origins: Iterable[str] = (),
        payloads: bool = False,
        max_message_bytes: int = 1 << 20,
        backlog_bytes: int = 4 << 20,
        max_sessions: int = 100,
        idle_timeout: float = 300,
    ) -> None:
        if not callable(make_agent):
            raise TypeError("A relay makes an agent for each session: Relay(lambda session, user: Agent(...), ...).")
        if (token is None) == (authorize is None):
            raise TypeError("A relay needs one of token=secrets.token_urlsafe() and authorize=your_function.")
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError("token takes ASCII text with no spaces or line ends, as from secrets.token_urlsafe().")
        self._origins = [origins] if isinstance(origins, str) else list(origins)
        for origin in self._origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\sA-Z]+", origin):
                raise ValueError(f"{origin!r} is no origin. Write each as a browser sends it: 'https://example.com'.")
        if not all(limit > 0 for limit in (max_message_bytes, backlog_bytes, max_sessions, idle_timeout)):
            raise ValueError("max_message_bytes, backlog_bytes, max_sessions and idle_timeout take numbers above 0.")
        self._make_agent = make_agent
        self._authorize = authorize or functools.partial(_bearer_of, token or "")
        self._max_message_bytes, self._max_sessions = max_message_bytes, max_sessions
        self._new_session = functools.partial(
            Session, payloads=payloads, backlog=backlog_bytes, idle_timeout=idle_timeout
        )
        self._sessions: dict[str, dict[str, Session]] = {}  # By user and name.
        self._tasks: TaskGroup | None = None
        routes = [
            Route("/sessions/{name}", self._http, methods=["GET", "POST"]),
            WebSocketRoute("/sessions/{name}", self._websocket),
        ]
        self._app = CORSMiddleware(
            Router(routes, lifespan=lambda app: self._lifespan()),
            allow_origins=self._origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def __aenter__(self) -> Self:
        if self._tasks:
            raise RuntimeError("This relay is running already.")
        self._stack = AsyncExitStack()
        await self._stack.enter_async_context(self._lifespan())
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Cancel the runs, and stop the agents. A paused run that has a store stays paused."""
        await self._stack.aclose()

    @asynccontextmanager
    async def _lifespan(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as tasks:
            self._tasks = tasks
            try:
                yield
            finally:
                self._tasks = None
                tasks.cancel_scope.cancel()

    async def _user(self, connection: HTTPConnection) -> str:
        # A browser sends its cookies for any page, so a page has to be listed whoever its user is.
        if (origin := connection.headers.get("origin")) is not None and origin not in self._origins:
            raise Refusal(403, "bad_origin", "This origin is not among the relay's origins=[...].")
        user = self._authorize(connection)
        user = await user if inspect.isawaitable(user) else user
        if not user:
            raise Refusal(401, "unauthorized", "The credentials are missing or wrong.")
        if not isinstance(user, str):
            raise TypeError(f"authorize returns the user's name or None, not a {type(user).__name__}.")
        return user

    async def _session(self, user: str, name: str) -> Session:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
            raise Refusal(400, "malformed", "A session's name has 1 to 64 letters, digits, _ and -.")
        while (session := self._sessions.get(user, {}).get(name)) and session.closing:
            await session.ended.wait()
        if self._tasks is None:
            raise Refusal(
                503, "unavailable", "The relay is not running. Put `async with relay:` in the app's lifespan."
            )
        if session is None:
            own = self._sessions.setdefault(user, {})
            if len(own) >= self._max_sessions:
                raise Refusal(429, "too_many_sessions", f"This user has {len(own)} sessions open, which is the limit.")
            session = own[name] = self._new_session(user)
            self._tasks.start_soon(self._keep, session, user, name)
        return session

    async def _keep(self, session: Session, user: str, name: str) -> None:
        try:
            await session.run(functools.partial(self._agent, f"{quote(user, safe='@')}/{name}", user))
        finally:
            del self._sessions[user][name]
            if not self._sessions[user]:
                del self._sessions[user]

    def _agent(self, session: str, user: str) -> Agent:
        agent = self._make_agent(session, user)
        kind = Agent if trio.lowlevel.in_trio_run() else AsyncioAgent
        if not isinstance(agent, kind) or agent.session_id != session:  # Otherwise users could share a history.
            raise SessionError(f"Under this server, make_agent must return {kind.__name__}(..., session=session).")
        return agent

    @asynccontextmanager
    async def _admitted(self, connection: HTTPConnection) -> AsyncIterator[Session]:
        session = await self._session(await self._user(connection), connection.path_params["name"])
        with session.held():
            await session.agent()
            yield session

    def _check_size(self, size: int) -> None:
        if size > self._max_message_bytes:
            raise Refusal(413, "too_large", f"A message may have at most {self._max_message_bytes} bytes.")

    async def _http(self, request: Request) -> Any:
        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                async with self._admitted(request) as session:
                    if request.method == "POST":
                        await (await self._post(request, session))(scope, receive, send)
                    else:
                        await _event_stream(request, session, send)
            except Refusal as refusal:
                await _response(refusal)(scope, receive, send)
            except ClientDisconnect:
                pass

        return respond

    async def _post(self, request: Request, session: Session) -> Response:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
        command, cursor = parse(bytes(body)), session.log.cursor(session.log.end)
        session.submit(command)
        return JSONResponse({"event": "Accepted", "id": command.id, "cursor": cursor}, 202)

    async def _websocket(self, socket: WebSocket) -> None:
        try:
            async with self._admitted(socket) as session:
                await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope.get("subprotocols", ()) else None)
                await self._converse(socket, session)
        except Refusal as refusal:
            await socket.send_denial_response(_response(refusal))

    async def _converse(self, socket: WebSocket, session: Session) -> None:
        sending, greeted = anyio.Lock(fast_acquire=True), anyio.Event()

        async def emit(message: bytes | None, cursor: str | None = None) -> None:
            async with sending:
                if message and socket.application_state is WebSocketState.CONNECTED:
                    await socket.send_text(message.decode())
            greeted.set()

        async def speak() -> None:
            await _follow(socket, session, emit)
            with anyio.move_on_after(1):
                async with sending:
                    await socket.close(1013)  # Try again later.

        async def listen() -> None:
            await greeted.wait()  # Or its first command's records could come before its place in the log.
            while (frame := await socket.receive())["type"] == "websocket.receive":
                data = frame.get("bytes") or (frame.get("text") or "").encode()
                try:
                    self._check_size(len(data))
                    session.submit(parse(data))
                except Refusal as refusal:
                    await emit(msgspec.json.encode(refusal.body))

        await _until_one_ends(speak, listen)


def _bearer_of(token: str, connection: HTTPConnection) -> str | None:
    """A browser cannot give a WebSocket a header, and a query ends up in logs. So a subprotocol serves too."""
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    offered = [credentials] if scheme.lower() == "bearer" else []
    offered += [p.removeprefix("bearer.") for p in connection.scope.get("subprotocols", ()) if p.startswith("bearer.")]
    return "default" if any(secrets.compare_digest(one.encode(), token.encode()) for one in offered) else None


def _response(refusal: Refusal) -> Response:
    return JSONResponse(refusal.body, refusal.status, {"www-authenticate": "Bearer"} if refusal.status == 401 else None)


async def _event_stream(request: Request, session: Session, send: Send) -> None:
    async def emit(message: bytes | None, cursor: str | None) -> None:
        lines = b"data: " + message if message else b":"
        head = f"id: {cursor}\n".encode() if cursor else b""
        await send({"type": "http.response.body", "body": head + lines + b"\n\n", "more_body": True})

    async def speak() -> None:
        headers = {"content-type": "text/event-stream", "cache-control": "no-store", "x-accel-buffering": "no"}
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": encoded})
        if request.method == "GET":  # Not HEAD.
            await _follow(request, session, emit)
        with anyio.move_on_after(1):
            await send({"type": "http.response.body"})

    async def listen() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    await _until_one_ends(speak, listen)


async def _follow(connection: HTTPConnection, session: Session, emit: Emit) -> None:
    """Send the log, until the session ends or the client does not keep up."""
    agent, log = await session.agent(), session.log
    after = connection.headers.get("last-event-id") or connection.query_params.get("after")
    found = log.position(after) if after else log.end
    position = log.end if found is None else found
    greeting = {"event": "Connected", "session_id": agent.session_id, "interrupts": session.interrupts(agent)}
    message: bytes | None = msgspec.json.encode({**greeting, "missed": found is None, "cursor": log.cursor(position)})
    with suppress(TimeoutError):
        try:
            while True:
                with anyio.fail_after(_STALL):
                    await emit(message, log.cursor(position) if message else None)
                message = None
                with anyio.move_on_after(_HEARTBEAT):
                    if (message := await log.read(position)) is None:
                        return
                    position += 1
        except Refusal as refusal:
            with anyio.fail_after(_STALL):
                await emit(msgspec.json.encode(refusal.body), None)


async def _until_one_ends(*halves: Callable[[], Awaitable[None]]) -> None:
    async def run(half: Callable[[], Awaitable[None]]) -> None:
        with suppress(OSError, WebSocketDisconnect):  # How servers say that the client has left.
            await half()
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for half in halves:
            tasks.start_soon(run, half)
