"""A session that the relay holds open: its agent, and the commands that wait for it or are under way."""

from __future__ import annotations

import asyncio
import functools
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import trio

from hookbus import AgentEvent, Answer, InvocationCancelled, PausedEvent, observer, to_record
from hookbus.lowlevel import unwrap_group

from ... import Agent, AnswerError, SessionBusy, SessionError
from ..._failures import log_failure
from ._commands import Answers, Cancel, Command, Prompt, PromptWithFiles, Refusal
from ._log import Log

_MOST_WAITING = 16
_CODES = ((AnswerError, "bad_answer"), (SessionError, "wrong_phase"), (SessionBusy, "busy"))


class Order:
    """A command that was accepted, and its author.

    Attributes:
        start: The position in the log from which its records come. It is set before `taken` is.
        end: The position of `closing`, the `Done` or `Refused` that ends it. Both are set before `closed` is.
    """

    def __init__(self, command: Command, by: str) -> None:
        self.command, self.by = command, by
        self.start = 0
        self.end: int | None = None
        self.closing: dict[str, Any] = {}
        self.taken, self.closed = anyio.Event(), anyio.Event()
        self.stopped_by: Order | None = None
        self.stop_wanted = anyio.Event()

    @property
    def steers(self) -> bool:
        return isinstance(self.command, Prompt) and self.command.steer


class Session:
    def __init__(self, user: str, *, payloads: bool, backlog: int, idle_timeout: float) -> None:
        self.user = user
        self.log = Log(backlog)
        self.closing = False
        self.ended = anyio.Event()
        self._payloads, self._idle_timeout = payloads, idle_timeout
        self._agent: Agent | None = None
        self._settled = anyio.Event()
        self._waiting: deque[Order] = deque()
        self._under_way: list[Order] = []  # More than one only while a prompt steers.
        self._clients = 0
        self._changed = anyio.Event()

    @property
    def idle(self) -> bool:
        return not (self._clients or self._waiting or self._under_way)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the session from going idle."""
        self._clients += 1
        try:
            yield
        finally:
            self._clients -= 1
            self._changed.set()

    def close(self) -> None:
        """Stop an idle session before its time."""
        self.closing = True
        self._changed.set()

    async def agent(self) -> Agent:
        await self._settled.wait()
        if self._agent is None:
            raise Refusal(503, "unavailable", "The session's agent did not start. The server's log says why.")
        return self._agent

    def interrupts(self, agent: Agent) -> list[dict[str, Any]]:
        record = to_record(PausedEvent(interrupts=agent.interrupts), payloads=self._payloads)
        return list(record.get("interrupts", ()))

    def submit(self, command: Command, by: str) -> Order:
        order = Order(command, by)
        if isinstance(command, Cancel):
            for earlier in [*self._under_way, *self._waiting]:
                self._stop(earlier, order)
        elif len(self._waiting) >= _MOST_WAITING:
            raise Refusal(429, "busy", f"{_MOST_WAITING} commands are waiting already. Wait for Done.", command.id)
        self._waiting.append(order)
        self._changed.set()
        return order

    def withdraw(self, order: Order) -> None:
        """Stop this order alone, and keep the text that it has streamed."""
        self._stop(order, Order(Cancel(keep_text=True), order.by))

    def _stop(self, order: Order, cancel: Order) -> None:
        if order in self._waiting:
            self._waiting.remove(order)
            self._take(order)
            self._close(order, _done(order, "cancelled"))
        elif order.stopped_by is None:
            order.stopped_by = cancel
            order.stop_wanted.set()

    def _take(self, order: Order) -> None:
        order.start = self.log.end
        order.taken.set()

    def _close(self, order: Order, closing: dict[str, Any]) -> None:
        order.end, order.closing = self.log.end, closing
        self.log.append(closing)
        order.closed.set()

    async def run(self, make_agent: Callable[[], Agent]) -> None:
        try:
            agent = make_agent()
            agent.add_hook(AgentEvent, observer(self._recorder(), name="relay"))
            async with agent, anyio.create_task_group() as tasks:
                self._agent = agent
                self._settled.set()
                while order := await self._next():
                    self._take(order)
                    self._under_way.append(order)
                    tasks.start_soon(self._carry_out, agent, order)
        except* (Exception, SystemExit) as errors:  # One session's failure must not end the others.
            log_failure("The relay's agent failed to start or stop", unwrap_group(errors))
        finally:
            self.closing = True
            self._settled.set()
            for order in self._waiting:  # Whoever follows one goes on to the log, and finds it closed.
                self._take(order)
            self.log.close()
            self.ended.set()

    def _recorder(self) -> Callable[[AgentEvent], object]:
        record = functools.partial(to_record, payloads=self._payloads)
        if trio.lowlevel.in_trio_run():
            return lambda event: self._append(record(event))
        loop = asyncio.get_running_loop()  # An `AsyncioAgent`'s sync observers run in another thread.
        return lambda event: loop.call_soon_threadsafe(self._append, record(event))

    def _append(self, record: dict[str, Any]) -> None:
        self.log.append(record)
        if self._waiting:  # One that steers may be waiting for this sign of life.
            self._changed.set()

    async def _next(self) -> Order | None:
        """None when the session has been idle for long enough."""
        while not self.closing:
            if order := self._due():
                self._waiting.remove(order)
                return order
            self._changed = anyio.Event()
            with anyio.move_on_after(self._idle_timeout if self.idle else math.inf):
                await self._changed.wait()
            if self.idle and not self._changed.is_set():
                self.closing = True
        return None

    def _due(self) -> Order | None:
        if not self._under_way:
            return next(iter(self._waiting), None)
        if any(order.start == self.log.end or order.stopped_by for order in self._under_way):
            return None  # A prompt that steers must not overtake the start of the run, or be hit by its cancel.
        if any(isinstance(order.command, Cancel) for order in [*self._under_way, *self._waiting]):
            return None
        return next((order for order in self._waiting if order.steers), None)

    async def _carry_out(self, agent: Agent, order: Order) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_stop_when_wanted, agent, order)
            try:
                closing = _done(order, await _send(agent, order))
            except* (Exception, SystemExit) as errors:
                closing = _closing_for(unwrap_group(errors), order)
            tasks.cancel_scope.cancel()
        self._under_way.remove(order)
        self._close(order, closing)
        self._changed.set()


async def _send(agent: Agent, order: Order) -> str:
    """Return the stop reason."""
    match command := order.command:
        case PromptWithFiles():
            result = await agent.invoke([command.text, *command.files], by=order.by)
        case Prompt():
            result = await agent.invoke(command.text, by=order.by, steer=command.steer)
        case Answers():
            answers = {
                id: Answer(value, command.inputs.get(id), command.notes.get(id))
                for id, value in command.answers.items()
            }
            result = await agent.resume(answers, by=order.by)
        case Cancel():  # This also ends an invocation that is paused, or in another process.
            await agent.cancel(by=order.by, keep_text=command.keep_text)
            return "cancelled"
    return result.stop_reason


async def _stop_when_wanted(agent: Agent, order: Order) -> None:
    await order.stop_wanted.wait()
    assert order.stopped_by
    try:
        while True:  # Between threads, a cancel can overtake the start of the run that it is meant for.
            await _send(agent, order.stopped_by)
            await anyio.sleep(0.05)
    except Exception:  # A client's `Cancel` is next in line, and will report it.
        return


def _done(order: Order, stop_reason: str) -> dict[str, Any]:
    return {"event": "Done", "id": order.command.id, "stop_reason": stop_reason}


def _closing_for(error: BaseException, order: Order) -> dict[str, Any]:
    if isinstance(error, InvocationCancelled):
        return _done(order, "cancelled")
    for kind, code in _CODES:
        if isinstance(error, kind):
            return Refusal(409, code, str(error), order.command.id).body
    log_failure("A relayed run failed", error)
    return Refusal(500, "failed", f"The run failed with {type(error).__name__}.", order.command.id).body
