"""One page's WebSocket. The page says what it is looking at and is kept up to date, and it sends commands."""

from __future__ import annotations

import secrets
from typing import Annotated, Any

import anyio
import msgspec
from anyio.abc import TaskStatus
from starlette.websockets import WebSocket

from hookbus import now
from hookbus.lowlevel import log_failure

from .. import StoreError
from .._trace.words import one_line
from ..bridges.relay._commands import Refusal, parse
from ..bridges.relay._streams import until_one_ends
from . import views
from .commands import CommandQueue

UNAUTHORIZED = 4401  # The code with which the socket closes.

_TIME_TO_SIGN_IN = 10.0
_POLL = 1.0  # For what other processes write.
_GATHER = 0.04  # Events that come this close together are sent as one.
_STALL = 30.0


class _Hello(msgspec.Struct):
    token: str


class _Command(views.Request, tag="command"):
    """`command` is one of the relay's, as JSON text. It holds only while its `questions` are open."""

    session: views.SessionId
    by: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]
    command: str
    questions: tuple[str, ...] = ()


class _TakeBack(views.Request, tag="take_back"):
    session: views.SessionId
    prompt: str


_VIEWS: dict[type, Any] = {
    views.Request: views.CountView,
    views.InboxRequest: views.InboxView,
    views.SessionsRequest: views.SessionsView,
    views.SessionRequest: views.SessionView,
}
_requests = msgspec.json.Decoder(
    views.InboxRequest | views.SessionsRequest | views.SessionRequest | _Command | _TakeBack
)


async def signs_in(socket: WebSocket, token: str) -> bool:
    """The token is the first message. In a URL it would reach logs, and a cookie goes with other sites' requests."""
    with anyio.move_on_after(_TIME_TO_SIGN_IN):
        frame = await socket.receive()
        try:
            offered = msgspec.json.decode(frame.get("text") or "", type=_Hello).token
        except (msgspec.DecodeError, RecursionError):
            return False
        return secrets.compare_digest(offered.encode(), token.encode())
    return False


class Connection:
    def __init__(self, socket: WebSocket, commands: CommandQueue) -> None:
        self._socket, self._commands = socket, commands
        self._sending = anyio.Lock()

    async def run(self) -> None:
        await self._send()  # The page now knows that it is in, however slow the store is.
        await until_one_ends(self._listen, lambda: self._show(views.Request(), anyio.CancelScope()))

    async def _send(self, **message: Any) -> None:
        """Each message brings the server's time. Half a frame would spoil the socket, so no cancel cuts one."""
        with anyio.fail_after(_STALL, shield=True):
            async with self._sending:
                await self._socket.send_text(msgspec.json.encode({**message, "now": now()}).decode())

    async def _listen(self) -> None:
        showing = anyio.CancelScope()
        async with anyio.create_task_group() as tasks:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    request = _requests.decode(frame.get("text") or "")
                except (msgspec.DecodeError, RecursionError) as error:
                    await self._send(trouble=f"The server cannot read the page's request: {error}.")
                    continue
                if isinstance(request, _Command | _TakeBack):
                    await tasks.start(self._obey, request)  # It is in line before the next is read.
                else:
                    showing.cancel()
                    showing = anyio.CancelScope()
                    tasks.start_soon(self._show, request, showing)
            tasks.cancel_scope.cancel()

    async def _show(self, request: views.Request, scope: anyio.CancelScope) -> None:
        view = _VIEWS[type(request)](self._commands, request)
        with scope:
            while True:
                began, change = anyio.current_time(), self._commands.activity.change(view.session)
                try:
                    message = {"news": await view.news()}
                except Exception as error:  # One unreadable session must not end the connection.
                    message, view = {"trouble": _explained(error)}, _VIEWS[type(request)](self._commands, request)
                if any(message.values()):
                    await self._send(ref=request.ref, **message)
                # However large the store, a view reads it for at most a third of the time, and leaves the rest to runs.
                await anyio.sleep(_GATHER + 2 * (anyio.current_time() - began))
                with anyio.move_on_after(_POLL):
                    await change.wait()

    async def _obey(self, request: _Command | _TakeBack, task_status: TaskStatus[None]) -> None:
        """Reply once the command has ended, with its `problem` if it had one. It goes on if the page leaves."""
        submission = problem = None
        try:
            if isinstance(request, _TakeBack):
                await self._commands.take_back(request.session, request.prompt)
            elif not request.session.isprintable() or one_line(request.by) != request.by:
                problem = "A session's id and a person's name take printable characters."
            else:
                command = parse(request.command.encode())
                submission = await self._commands.submit(request.session, command, request.by, request.questions)
        except Refusal as refusal:
            problem = refusal.body["message"]
        except StoreError as error:
            problem = str(error)
        task_status.started()
        if submission:
            await submission.order.closed.wait()
            problem = submission.problem()
            self._commands.activity.announce(request.session)
        await self._send(ref=request.ref, closing={"problem": problem})


def _explained(error: Exception) -> str:
    if isinstance(error, StoreError):
        return str(error)
    log_failure(error, "The console's reading of the store")
    return f"Reading the store failed with {type(error).__name__}. The server's log says where."
