"""A session that the relay holds open: its agent, its clients' commands, and the log that those clients follow.

A run only appends to the log, and each client reads it at its own pace, so no client can hold a run up.
"""

from __future__ import annotations

import asyncio
import functools
import math
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import msgspec
import trio

from hookbus import AgentEvent, Answer, InvocationCancelled, PausedEvent, Result, observer, to_record

from .. import Agent, AnswerError, SessionBusy, SessionError
from .._extras import needs
from ._log import log_failure

with needs("relay"):
    import anyio

_MOST_WAITING = 16
_FEWEST_KEPT = 100  # However large they are, or one big result would leave every client behind.


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, id: str | None = None) -> None:
        self.status = status
        self.body = {"event": "Refused", "id": id, "code": code, "message": message}


class _Command(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(max_length=128)] | None = None


class Prompt(_Command, tag="prompt"):
    text: str


class Answers(_Command, tag="answers"):
    answers: dict[str, Any] = {}
    inputs: dict[str, dict[str, Any]] = {}


class Cancel(_Command, tag="cancel"):
    pass


Command = Prompt | Answers | Cancel


def parse(data: bytes) -> Command:
    try:
        command: Command = msgspec.json.decode(data.decode("utf-8-sig"), type=Command)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        example = '{"type": "prompt", "text": "..."}, {"type": "answers", "answers": {...}} or {"type": "cancel"}'
        raise Refusal(400, "malformed", f"This is no command: {cause}. Send {example}.") from None
    if isinstance(command, Prompt) and not command.text.strip():
        raise Refusal(400, "malformed", "The prompt is empty.", command.id)
    if isinstance(command, Answers) and command.inputs.keys() - command.answers.keys():
        raise Refusal(400, "malformed", "Each key of inputs needs an answer with the same key.", command.id)
    return command


class Log:
    """The latest messages, as JSON. A position counts the messages before it; a cursor is its form on the wire."""

    def __init__(self, capacity: int) -> None:
        self.end = 0
        self.closed = False
        self._capacity = capacity
        self._epoch = secrets.token_hex(4)  # A cursor of an earlier opening must not pass for one of this.
        self._messages: deque[bytes] = deque()
        self._size = 0
        self._grown = anyio.Event()

    def cursor(self, position: int) -> str:
        return f"{self._epoch}-{position}"

    def position(self, cursor: str) -> int | None:
        """None if the messages after that cursor are no longer all here."""
        epoch, _, digits = cursor.partition("-")
        known = epoch == self._epoch and digits.isdecimal() and len(digits) < 20
        return int(digits) if known and 0 <= self.end - int(digits) <= len(self._messages) else None

    def append(self, message: dict[str, Any]) -> None:
        self.end += 1
        self._messages.append(encoded := msgspec.json.encode({**message, "cursor": self.cursor(self.end)}))
        self._size += len(encoded)
        while self._size > self._capacity and len(self._messages) > _FEWEST_KEPT:
            self._size -= len(self._messages.popleft())
        self._grown.set()

    def close(self) -> None:
        self.closed = True
        self._grown.set()

    async def read(self, position: int) -> bytes | None:
        """Wait for the message at this position. Return None if there will be none."""
        while position == self.end:
            if self.closed:
                return None
            if self._grown.is_set():
                self._grown = anyio.Event()
            await self._grown.wait()
        if self.end - position > len(self._messages):
            raise Refusal(410, "too_slow", "This client fell too far behind, and has missed messages. Connect again.")
        return self._messages[position - self.end]


class Session:
    def __init__(self, user: str, *, payloads: bool, backlog: int, idle_timeout: float) -> None:
        self.log = Log(backlog)
        self.closing = False
        self.ended = anyio.Event()
        self._user, self._payloads, self._idle_timeout = user, payloads, idle_timeout
        self._agent: Agent | None = None
        self._settled = anyio.Event()
        self._waiting: deque[Command] = deque()
        self._clients = 0
        self._changed = anyio.Event()
        self._cancel_wanted = anyio.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the session from going idle."""
        self._clients += 1
        try:
            yield
        finally:
            self._clients -= 1
            self._changed.set()

    async def agent(self) -> Agent:
        await self._settled.wait()
        if self._agent is None:
            raise Refusal(503, "unavailable", "The session's agent did not start. The server's log says why.")
        return self._agent

    def interrupts(self, agent: Agent) -> list[dict[str, Any]]:
        record = to_record(PausedEvent(interrupts=agent.interrupts), payloads=self._payloads)
        return list(record.get("interrupts", ()))

    def submit(self, command: Command) -> None:
        if isinstance(command, Cancel):
            self._cancel_wanted.set()
            for dropped in self._waiting:
                self.log.append({"event": "Done", "id": dropped.id, "stop_reason": "cancelled"})
            self._waiting.clear()
        elif len(self._waiting) >= _MOST_WAITING:
            raise Refusal(429, "busy", f"{_MOST_WAITING} commands are waiting already. Wait for Done.", command.id)
        self._waiting.append(command)
        self._changed.set()

    async def run(self, make_agent: Callable[[], Agent]) -> None:
        try:
            agent = make_agent()
            agent.add_hook(AgentEvent, observer(self._recorder(), name="relay"))
            async with agent:
                self._agent = agent
                self._settled.set()
                while command := await self._next():
                    self.log.append(await self._obey(agent, command))
                self.closing = True
        except Exception as error:  # One session's failure must not end the others.
            log_failure("The relay's agent failed to start or stop", error)
        finally:
            self.closing = True
            self._settled.set()
            self.log.close()
            self.ended.set()

    def _recorder(self) -> Callable[[AgentEvent], object]:
        record = functools.partial(to_record, payloads=self._payloads)
        if trio.lowlevel.in_trio_run():
            return lambda event: self.log.append(record(event))
        loop = asyncio.get_running_loop()  # An `AsyncioAgent`'s sync observers run in another thread.
        return lambda event: loop.call_soon_threadsafe(self.log.append, record(event))

    async def _next(self) -> Command | None:
        """None when the session has been idle for long enough."""
        while not self._waiting:
            self._changed = anyio.Event()
            with anyio.move_on_after(math.inf if self._clients else self._idle_timeout):
                await self._changed.wait()
            if not (self._changed.is_set() or self._clients):
                return None
        return self._waiting.popleft()

    async def _obey(self, agent: Agent, command: Command) -> dict[str, Any]:
        """Return the message that closes the command."""
        self._cancel_wanted = anyio.Event()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._cancel_when_wanted, agent)
            try:
                result = await self._send(agent, command)
                closing = {"event": "Done", "id": command.id, "stop_reason": result.stop_reason}
            except InvocationCancelled:
                closing = {"event": "Done", "id": command.id, "stop_reason": "cancelled"}
            except Exception as error:
                closing = _refusal(error, command).body
            tasks.cancel_scope.cancel()
        return closing

    async def _send(self, agent: Agent, command: Command) -> Result:
        if isinstance(command, Prompt):
            return await agent.invoke(command.text)
        if isinstance(command, Answers):
            answers = {id: Answer(value, command.inputs.get(id)) for id, value in command.answers.items()}
            return await agent.resume(answers, by=self._user)
        await agent.cancel()  # Ends an invocation that is paused, or in another process.
        return Result(stop_reason="cancelled")

    async def _cancel_when_wanted(self, agent: Agent) -> None:
        await self._cancel_wanted.wait()
        try:
            while True:  # Between threads, a cancel can overtake the start of the run that it is meant for.
                await agent.cancel()
                await anyio.sleep(0.05)
        except Exception:  # The `Cancel` command is next in line, and will report it.
            return


def _refusal(error: Exception, command: Command) -> Refusal:
    for kind, code in ((AnswerError, "bad_answer"), (SessionError, "wrong_phase"), (SessionBusy, "busy")):
        if isinstance(error, kind):
            return Refusal(409, code, str(error), command.id)
    log_failure("A relayed run failed", error)
    return Refusal(500, "failed", f"The run failed with {type(error).__name__}.", command.id)
