"""One page's WebSocket. The page says what it is looking at and is kept up to date, and it sends commands."""

from __future__ import annotations

import secrets
from typing import Annotated, Any

import msgspec
import trio
from starlette.websockets import WebSocket

from hookbus import now

from .. import StoreError
from .._failures import log_failure
from ..bridges.relay._commands import Refusal, parse
from ..bridges.relay._sessions import Sessions
from ..bridges.relay._streams import until_one_ends
from .activity import Activity
from .catalog import Catalog
from .views import InboxView, Only, SessionsView, SessionView, View

UNAUTHORIZED = 4401  # The code with which the socket closes.

_USER = "console"  # Whose limit of open sessions the console's count against.
_TIME_TO_SIGN_IN = 10.0
_POLL = 1.0  # For what other processes write.
_GATHER = 0.04  # Events that come this close together are sent as one.
_HEARTBEAT = 10.0
_STALL = 30.0

_Printable = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]


class _Hello(msgspec.Struct):
    token: str


class _Request(msgspec.Struct):
    """What is sent in reply carries the same `ref`."""

    ref: int


class _Inbox(_Request, tag="inbox"):
    limit: Annotated[int, msgspec.Meta(ge=1)]
    shown: list[tuple[_Printable, str]] = []


class _Sessions(_Request, tag="sessions"):
    search: str = ""
    only: Only = "all"
    page: Annotated[int, msgspec.Meta(ge=1)] = 1


class _Session(_Request, tag="session"):
    session: _Printable


class _Command(_Request, tag="command"):
    """`command` is one of the relay's, as JSON text."""

    session: _Printable
    by: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]
    command: str


_requests = msgspec.json.Decoder(_Inbox | _Sessions | _Session | _Command)


async def signs_in(socket: WebSocket, token: str) -> bool:
    """The token is the first message. In a URL it would reach logs, and a cookie goes with other sites' requests."""
    with trio.move_on_after(_TIME_TO_SIGN_IN):
        frame = await socket.receive()
        try:
            offered = msgspec.json.decode(frame.get("text") or "", type=_Hello).token
        except (msgspec.DecodeError, RecursionError):
            return False
        return secrets.compare_digest(offered.encode(), token.encode())
    return False


class Visit:
    def __init__(self, socket: WebSocket, catalog: Catalog, activity: Activity, sessions: Sessions) -> None:
        self._socket, self._catalog, self._activity, self._sessions = socket, catalog, activity, sessions
        self._sending = trio.Lock()
        self._showing = trio.CancelScope()

    async def run(self) -> None:
        await until_one_ends(self._listen, self._count_questions)

    async def _send(self, **message: Any) -> None:
        with trio.move_on_after(_STALL):
            async with self._sending:
                await self._socket.send_text(msgspec.json.encode(message).decode())
            return
        raise ConnectionError("The page takes no messages.")

    async def _listen(self) -> None:
        async with trio.open_nursery() as tasks:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    request = _requests.decode(frame.get("text") or "")
                except (msgspec.DecodeError, RecursionError) as error:
                    await self._send(trouble=f"The server cannot read the page's request: {error}.")
                    continue
                if isinstance(request, _Command):
                    await tasks.start(self._obey, request)  # It is in line before the next is read.
                else:
                    self._showing.cancel()
                    self._showing = trio.CancelScope()
                    tasks.start_soon(self._show, request, self._showing)
            tasks.cancel_scope.cancel()

    async def _count_questions(self) -> None:
        """The count is the page's heartbeat too, and brings it the server's time."""
        count, sent = None, 0.0
        while True:
            changed = self._activity.changed
            try:
                latest = len(await self._catalog.questions.get())
            except StoreError:  # The view says so.
                latest = count or 0
            if latest != count or trio.current_time() - sent >= _HEARTBEAT:
                count, sent = latest, trio.current_time()
                await self._send(waiting=count, now=now())
            await _rest(changed)

    def _view(self, request: _Inbox | _Sessions | _Session) -> View:
        if isinstance(request, _Inbox):
            return InboxView(self._catalog, request.limit, request.shown)
        if isinstance(request, _Sessions):
            return SessionsView(self._catalog, request.search, request.only, request.page)
        return SessionView(self._catalog, self._activity, request.session)

    async def _show(self, request: _Inbox | _Sessions | _Session, scope: trio.CancelScope) -> None:
        view = self._view(request)
        with scope:
            while True:
                changed = self._activity.changed
                try:
                    news = await view.news()
                except Exception as error:  # One unreadable session must not end the visit.
                    await self._send(ref=request.ref, trouble=_explained(error))
                    view = self._view(request)
                    await trio.sleep(3 * _POLL)
                    continue
                if news:
                    with trio.CancelScope(shield=True):  # Half a frame would spoil the socket for the next view.
                        await self._send(ref=request.ref, news=news)
                await _rest(changed)

    async def _obey(self, request: _Command, task_status: trio.TaskStatus[None]) -> None:
        """The command goes on if the page leaves."""
        order = None
        try:
            if not (request.session + request.by).isprintable():
                raise Refusal(400, "malformed", "A session's id and a person's name take printable characters.")
            command = parse(request.command.encode())
            await self._sessions.make_room(_USER)
            async with self._sessions.hold(request.session, _USER) as session:
                order = session.submit(command, request.by)
        except Refusal as refusal:
            await self._send(ref=request.ref, closing=refusal.body)
        task_status.started()
        if order:
            await order.closed.wait()
            await self._send(ref=request.ref, closing=order.closing)


async def _rest(changed: trio.Event) -> None:
    with trio.move_on_after(_POLL):
        await changed.wait()
    await trio.sleep(_GATHER)


def _explained(error: Exception) -> str:
    if isinstance(error, StoreError):
        return str(error)
    log_failure("The console could not read the store", error)
    return f"Reading the store failed with {type(error).__name__}. The server's log says where."
