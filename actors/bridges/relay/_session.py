"""A session that the relay holds open: its agent, and the commands that wait for it or are under way.

An accepted command is an `Order`. One task takes the orders in turn and starts a task for each, and every order ends
with one `Done` or `Refused` in the log. Two kinds do not wait for their turn: a cancel stops all that are ahead of it,
and a prompt that steers starts beside the running order, which the agent then ends.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import anyio

from hookbus import AgentEvent, BeforeInvocationEvent, InvocationCancelled, ResumedEvent, observer
from hookbus.lowlevel import Flag, Waiters, log_failure, unwrap_group

from ... import Agent, AnswerError, SessionBusy, SessionError
from ._audience import Audience
from ._commands import Cancel, Command, Prompt, Refusal
from ._log import Log

_MOST_WAITING = 16
_CODES = ((AnswerError, "bad_answer"), (SessionError, "wrong_phase"), (SessionBusy, "busy"))


@dataclass(eq=False)
class Order:
    """A command that was accepted, and its author.

    Attributes:
        start: The position in the log from which its records come. It is set before `taken` is.
        end: The position of `closing`, the `Done` or `Refused` that ends it. Both are set before `closed` is.
        begun: Whether the agent has started on it.
        error: The exception that ended it.
    """

    command: Command
    by: str
    start: int = 0
    end: int | None = None
    closing: dict[str, Any] = field(default_factory=dict)
    error: BaseException | None = None
    begun: bool = False
    stopped_by: Order | None = None
    taken: Flag = field(default_factory=Flag)
    closed: Flag = field(default_factory=Flag)


class Session:
    def __init__(self, audience: Audience, backlog: int, idle_timeout: float) -> None:
        self.audience, self.log, self._idle_timeout = audience, Log(backlog), idle_timeout
        self.closing = False
        self.ended, self._settled = Flag(), Flag()
        self._agent: Agent | None = None
        self._orders: list[Order] = []  # Those that are not closed. More than one is taken only while a prompt steers.
        self._clients = 0
        self._changed = Waiters()

    @property
    def idle(self) -> bool:
        return not (self._clients or self._orders)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the session from going idle."""
        self._clients += 1
        try:
            yield
        finally:
            self._clients -= 1
            self._changed.wake_all()

    def close(self) -> None:
        """Stop an idle session before its time."""
        self.closing = True
        self._changed.wake_all()

    async def agent(self) -> Agent:
        await self._settled.wait()
        if self._agent is None:
            raise Refusal(503, "unavailable", "The session's agent did not start. The server's log says why.")
        return self._agent

    def submit(self, command: Command, by: str) -> Order:
        order = Order(command, by)
        if isinstance(command, Cancel):
            for ahead in list(self._orders):
                self._stop(ahead, order)
        elif sum(not ahead.taken.is_set() for ahead in self._orders) >= _MOST_WAITING:
            raise Refusal(429, "busy", f"{_MOST_WAITING} commands are waiting already. Wait for Done.", command.id)
        self._orders.append(order)
        self._changed.wake_all()
        return order

    def withdraw(self, order: Order) -> None:
        """Stop this order alone, and keep the text that it has streamed."""
        self._stop(order, Order(Cancel(keep_text=True), order.by))

    def _stop(self, order: Order, cancel: Order) -> None:
        order.stopped_by = order.stopped_by or cancel
        if not order.taken.is_set():
            self._close(order, _done(order, "cancelled"))
        self._changed.wake_all()

    def _close(self, order: Order, closing: dict[str, Any]) -> None:
        if not order.taken.is_set():
            order.start = self.log.end
        order.end, order.closing = self.log.end, closing
        self._orders.remove(order)
        self.log.append(closing)
        order.taken.set()
        order.closed.set()
        self._changed.wake_all()

    async def run(self, make_agent: Callable[[], Agent]) -> None:
        """Keep the agent open and carry the orders out, until the session has been idle for long enough."""
        try:
            agent = make_agent()
            agent.add_hook(AgentEvent, observer(functools.partial(self._record, agent), name="relay"))
            async with agent, anyio.create_task_group() as tasks:
                self._agent = agent
                self._settled.set()
                while order := await self._next():
                    order.start = self.log.end
                    order.taken.set()
                    tasks.start_soon(self._carry_out, agent, order)
        except* (Exception, SystemExit) as errors:  # One session's failure must not end the others.
            log_failure(unwrap_group(errors), "Starting or stopping the relay's agent")
        finally:
            self.closing = True
            self._settled.set()
            for order in list(self._orders):
                self._close(order, Refusal(503, "unavailable", "The relay has stopped.", order.command.id).body)
            self.log.close()
            self.ended.set()

    def _record(self, agent: Agent, event: AgentEvent) -> None:
        if record := self.audience.record(event, agent._journal.session):
            self.log.append(record)
        if isinstance(event, BeforeInvocationEvent | ResumedEvent) and not event.depth:
            for order in [order for order in self._orders if order.taken.is_set()]:
                order.begun = True
            self._changed.wake_all()

    async def _next(self) -> Order | None:
        while not self.closing:
            if order := self._due():
                return order
            with anyio.move_on_after(self._idle_timeout if self.idle else math.inf) as waited:
                await self._changed.wait()
            self.closing |= waited.cancelled_caught and self.idle
        return None

    def _due(self) -> Order | None:
        taken = [order for order in self._orders if order.taken.is_set()]
        if not taken:
            return next(iter(self._orders), None)
        # A prompt that steers must not overtake the start of the run, or be hit by its cancel.
        if any(order.stopped_by or not order.begun for order in taken):
            return None
        waiting = [order for order in self._orders if order not in taken]
        return next((order for order in waiting if isinstance(order.command, Prompt) and order.command.steer), None)

    async def _carry_out(self, agent: Agent, order: Order) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._stop_when_wanted, agent, order)
            try:
                closing = _done(order, await order.command.carry_out(agent, order.by, self.audience))
            except* (Exception, SystemExit) as errors:
                order.error = unwrap_group(errors)
                closing = _closing_for(order.error, order)
            tasks.cancel_scope.cancel()
        self._close(order, closing)

    async def _stop_when_wanted(self, agent: Agent, order: Order) -> None:
        while not order.stopped_by:
            await self._changed.wait()
        with suppress(Exception):  # A client's `Cancel` is next in line, and will report it.
            while True:  # A cancel can overtake the start of the run that it is meant for.
                await order.stopped_by.command.carry_out(agent, order.stopped_by.by, self.audience)
                await anyio.sleep(0.05)


def _done(order: Order, stop_reason: str) -> dict[str, Any]:
    return {"event": "Done", "id": order.command.id, "stop_reason": stop_reason}


def _closing_for(error: BaseException, order: Order) -> dict[str, Any]:
    if isinstance(error, InvocationCancelled):
        return _done(order, "cancelled")
    for kind, code in _CODES:
        if isinstance(error, kind):
            return Refusal(409, code, str(error), order.command.id).body
    log_failure(error, "A relayed run")
    return Refusal(500, "failed", f"The run failed with {type(error).__name__}.", order.command.id).body
