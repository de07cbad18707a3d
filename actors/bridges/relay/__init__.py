"""An ASGI app that streams a session's records over WebSocket and SSE, takes commands, and speaks AG-UI."""

from __future__ import annotations

import functools
import inspect
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any, Self

import anyio
import msgspec

from hookbus import Interrupt
from hookbus.lowlevel import value_of

from ... import Agent
from ..._extras import needs

with needs("relay"):
    from starlette.middleware.cors import CORSMiddleware
    from starlette.middleware.exceptions import ExceptionMiddleware
    from starlette.requests import ClientDisconnect, HTTPConnection, Request
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Route, Router, WebSocketRoute
    from starlette.types import ASGIApp, Receive, Scope, Send
    from starlette.websockets import WebSocket, WebSocketState

    from . import _ag_ui_input
    from ._ag_ui_events import Events, Run
    from ._audience import Audience, latest
    from ._commands import Refusal, UsersAnswers, parse
    from ._session import Order, Session
    from ._sessions import Sessions, session_id
    from ._streams import Client, event_stream, until_one_ends

__all__ = ["Relay"]

_PROTOCOL = "hookbus"

_parse = functools.partial(parse, answers=UsersAnswers)


class Relay:
    """`Relay(make_agent, token=...)` serves `/sessions/{name}` and `/ag-ui` to end users.

    `make_agent(session, user)` returns a new agent with `session=session`. `authorize(connection)` returns the user's
    name, or None to refuse. Each user has sessions of their own. A client gets the replies; with `payloads` also the
    prompts, the reasoning and the tools' inputs and results; and never the system prompt.

    A user may answer a tool's questions, and not those of a guard such as `Approval`. `may_answer(user, question)`
    replaces that rule, and is also asked about an answer's edited input. Mounted in another app, the relay needs
    `async with relay:` in that app's lifespan.
    """

    def __init__(
        self,
        make_agent: Callable[[str, str], Agent],
        *,
        token: str | None = None,
        authorize: Callable[[HTTPConnection], str | Awaitable[str | None] | None] | None = None,
        may_answer: Callable[[str, Interrupt], bool] | None = None,
        origins: Iterable[str] = (),
        payloads: bool = False,
        max_message_bytes: int = 1 << 20,
        max_thread_bytes: int = 128 << 20,
        backlog_bytes: int = 4 << 20,
        max_sessions: int = 100,
        idle_timeout: float = 300,
    ) -> None:
        if not callable(make_agent):
            raise TypeError("A relay makes an agent for each session: Relay(lambda session, user: Agent(...), ...).")
        if (token is None) == (authorize is None):
            raise TypeError("A relay needs one of token=secrets.token_urlsafe() and authorize=your_function.")
        if may_answer is not None and (not callable(may_answer) or inspect.iscoroutinefunction(may_answer)):
            raise TypeError("may_answer takes a sync function, as in lambda user, question: question.name == 'send'.")
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError("token takes ASCII text with no spaces or line ends, as from secrets.token_urlsafe().")
        self._origins = [origins] if isinstance(origins, str) else list(origins)
        for origin in self._origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\sA-Z]+", origin):
                raise ValueError(f"{origin!r} is no origin. Write each as a browser sends it: 'https://example.com'.")
        if not min(max_message_bytes, max_thread_bytes, backlog_bytes, max_sessions, idle_timeout) > 0:
            raise ValueError("idle_timeout, max_sessions and the limits in bytes take numbers above 0.")
        self._authorize = authorize or functools.partial(_bearer_of, token or "")
        self._max_message_bytes, self._max_thread_bytes = max_message_bytes, max_thread_bytes
        self._sessions = Sessions(
            make_agent,
            lambda user: Session(Audience(user, payloads, may_answer), backlog_bytes, idle_timeout),
            max_sessions,
        )
        routes = [
            Route("/sessions/{name}", _endpoint(self._http), methods=["GET", "POST"]),
            WebSocketRoute("/sessions/{name}", self._websocket),
            Route("/ag-ui", _endpoint(self._ag_ui), methods=["POST"]),
        ]
        router = Router(routes, lifespan=lambda app: self._sessions.lifespan())
        self._app = CORSMiddleware(
            ExceptionMiddleware(router, {Refusal: _refuse}),
            allow_origins=self._origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def __aenter__(self) -> Self:
        self._lifespan = self._sessions.lifespan()
        await self._lifespan.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Cancel the runs, and stop the agents. A paused run that has a store stays paused."""
        await self._lifespan.__aexit__(None, None, None)

    async def _user(self, connection: HTTPConnection) -> str:
        # A browser sends its cookies for any page, so a page has to be listed whoever its user is.
        if (origin := connection.headers.get("origin")) is not None and origin not in self._origins:
            raise Refusal(403, "bad_origin", "This origin is not among the relay's origins=[...].")
        user = await value_of(self._authorize(connection))
        if not user:
            raise Refusal(401, "unauthorized", "The credentials are missing or wrong.")
        if not isinstance(user, str):
            raise TypeError(f"authorize returns the user's name or None, not a {type(user).__name__}.")
        return user

    async def _http(self, request: Request, send: Send) -> None:
        user = await self._user(request)
        id = session_id(user, request.path_params["name"])
        # It is read first, so that a bad request opens no session.
        command = _parse(await _body(request, self._max_message_bytes)) if request.method == "POST" else None
        async with self._sessions.hold(id, user) as session:
            if command is None:
                await event_stream(request, send, functools.partial(_follow, request, session))
                return
            accepted = {"event": "Accepted", "id": command.id, "cursor": session.log.cursor(session.log.end)}
            session.submit(command, user)
        await JSONResponse(accepted, 202)(request.scope, request.receive, send)

    async def _ag_ui(self, request: Request, send: Send) -> None:
        user = await self._user(request)
        wanted = _ag_ui_input.read(await _body(request, self._max_thread_bytes), self._max_message_bytes)
        run = Run(wanted.thread_id, wanted.run_id, list(wanted.messages))
        async with self._sessions.hold(session_id(user, wanted.thread_id), user) as session:
            order = session.submit(wanted, user)
            try:
                await event_stream(request, send, functools.partial(_narrate, run, session, order))
            finally:
                session.withdraw(order)  # Closing the stream is the protocol's stop button.

    async def _websocket(self, socket: WebSocket) -> None:
        user = await self._user(socket)
        sending, greeted = anyio.Lock(fast_acquire=True), anyio.Event()

        async def emit(message: bytes | None, cursor: str | None = None) -> None:
            async with sending:
                if message and socket.application_state is WebSocketState.CONNECTED:
                    await socket.send_text(message.decode())
            greeted.set()

        async def speak() -> None:
            with suppress(TimeoutError):
                await _follow(socket, session, Client(emit))
            with anyio.move_on_after(1):
                async with sending:
                    await socket.close(1013)  # Try again later.

        async def listen() -> None:
            await greeted.wait()  # Or its first command's records could come before its place in the log.
            while (frame := await socket.receive())["type"] == "websocket.receive":
                data = frame.get("bytes") or (frame.get("text") or "").encode()
                try:
                    _check_size(len(data), self._max_message_bytes)
                    session.submit(_parse(data), user)
                except Refusal as refusal:
                    await emit(msgspec.json.encode(refusal.body))

        async with self._sessions.hold(session_id(user, socket.path_params["name"]), user) as session:
            await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope.get("subprotocols", ()) else None)
            await until_one_ends(speak, listen)


def _bearer_of(token: str, connection: HTTPConnection) -> str | None:
    """A browser cannot give a WebSocket a header, and a query ends up in logs. So a subprotocol serves too."""
    scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
    offered = [credentials] if scheme.lower() == "bearer" else []
    offered += [p.removeprefix("bearer.") for p in connection.scope.get("subprotocols", ()) if p.startswith("bearer.")]
    return "default" if any(secrets.compare_digest(one.encode(), token.encode()) for one in offered) else None


async def _refuse(connection: HTTPConnection, refusal: Any) -> Response:
    return JSONResponse(refusal.body, refusal.status, {"www-authenticate": "Bearer"} if refusal.status == 401 else None)


def _endpoint(handler: Callable[[Request, Send], Awaitable[None]]) -> Callable[[Request], Awaitable[ASGIApp]]:
    """Let a handler send its own response, so that it holds its session for as long as it streams."""

    async def endpoint(request: Request) -> ASGIApp:
        return lambda scope, receive, send: handler(request, send)

    return endpoint


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, "too_large", f"This may have at most {limit} bytes.")


async def _body(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body), limit)
    except ClientDisconnect:
        raise Refusal(400, "malformed", "The request was cut short.") from None
    return bytes(body)


async def _follow(connection: HTTPConnection, session: Session, client: Client) -> None:
    """Send the log, until the session ends or the client does not keep up."""
    log, agent = session.log, await session.agent()
    after = connection.headers.get("last-event-id") or connection.query_params.get("after")
    found = log.position(after) if after else log.end
    position = log.end if found is None else found
    questions = session.audience.questions(await latest(agent))
    greeting = {"event": "Connected", "session_id": agent.session_id, "interrupts": list(questions.values())}
    message: bytes | None = msgspec.json.encode({**greeting, "missed": found is None, "cursor": log.cursor(position)})
    try:
        while message:
            await client.send(message, log.cursor(position))
            message = await client.wait_for(log.read, position)
            position += 1
    except Refusal as refusal:
        await client.send(msgspec.json.encode(refusal.body))


async def _narrate(run: Run, session: Session, order: Order, client: Client) -> None:
    """Send one order's part of the log as an AG-UI run."""

    async def send(events: Events) -> None:
        for event in events:
            await client.send(msgspec.json.encode(event))

    await send(run.start())
    await client.wait_for(order.taken.wait)
    try:
        position = order.start
        while (message := await client.wait_for(session.log.read, position)) and position != order.end:
            await send(run.take(msgspec.json.decode(message)))
            position += 1
        questions = session.audience.questions(await latest(await session.agent()))
        await send(run.finish(order.closing, list(questions.values())))
    except Refusal as refusal:
        await send(run.finish(refusal.body, ()))
