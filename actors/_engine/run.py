"""One invocation while it runs: how it publishes, records and commits, and what it shares with its delegates."""

from __future__ import annotations

import functools
from collections.abc import Awaitable
from typing import Any, TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from hookbus import (
    AgentEvent,
    Bus,
    Decision,
    ErrorEvent,
    History,
    MessageAddedEvent,
    Reason,
    ReasonEvent,
    ToolSpec,
    now,
)
from hookbus.lanes import Lane
from hookbus.lowlevel import (
    Flag,
    allow_ctrl_c,
    checkpoint_if_cancelled,
    current_loop,
    defer_ctrl_c,
)

from .. import journal as j
from .._errors import LeaseLost
from .._journal.call import Hold
from .._journal.fold import Frame
from .._journal.writer import Writer
from .ending import Cause, Ending, Halt, Order
from .setup import Setup

E = TypeVar("E", bound=AgentEvent)


class Suspend(BaseException):
    """Unwinds a pause up to the root, through any tool on the way. No `except Exception` there can swallow it."""


class Tree:
    """What a root invocation shares with all its delegates. It exists from the moment that its caller asks for it."""

    writer: Writer
    root: Run | None = None
    retired: tuple[str, ...] = ()
    refusal: Exception | None = None  # Why a delegate could not be resumed.
    steering: Order | None = None  # It takes effect once the prompt is in the history.
    steers = False  # Its own prompt came with `steer=True`.
    keep_text = False
    over = False  # Its last entry is written, so an observer may start the next invocation.
    paused = False

    def __init__(self, owner: Lane, setup: Setup, context: Any) -> None:
        self.owner = owner  # The queue of the agent whose invocation this is.
        self.setup = setup
        self.context = context
        self.loop = current_loop()
        self.invocation_state: dict[str, Any] = {}
        self.ending = Ending(self._write_ending)
        self.uncounted: set[Run] = set()  # Each has taken a turn that the journal does not count yet.
        self.scope = anyio.CancelScope()
        self.done = Flag()

    def obey(self, order: Order) -> None:
        if order.steer:
            self.steering = self.steering or order
            self.steer_if_due()
            return
        self.ending.claim(Cause.ordered(order), self._screen)
        self.keep_text = self.keep_text or order.keep_text
        self.scope.cancel()

    def steer_if_due(self) -> None:
        if self.steering and self.root and self.root.frame.state != "new":
            self.ending.claim(Cause.ordered(self.steering))
            self.ending.wake()

    def finish(self) -> None:
        self.over = True
        self.done.set()

    def on_signal(self, signal: Reason) -> None:
        """What the store has to say: an order from another process, or that the lease is gone."""
        if signal.code == "lease_lost":
            self.ending.fail(LeaseLost(signal.message))
            self.scope.cancel()
        else:
            self.obey(Order.from_signal(signal))

    async def _screen(self, reason: Reason) -> Reason:
        assert self.root
        return await self.root.screen(reason)

    def _write_ending(self, cause: Cause) -> None:
        if self.root:
            self.root.write_ending(cause)


class Run:
    """A `durable` run is in the journal and can pause. One that a subscriber invoked is neither."""

    equipped: tuple[ToolSpec, ...] | None = None  # The tools that the journal is known to have for this agent.

    def __init__(
        self, tree: Tree, setup: Setup, bus: Bus, frame: Frame, parent: Run | None = None, *, durable: bool = True
    ) -> None:
        self.tree = tree
        self.setup = setup
        self.bus = bus
        self.frame = frame
        self.parent = parent
        self.durable = durable
        self.depth: int = parent.depth + 1 if parent else 0
        self.root: Frame = parent.root if parent else frame
        self.ending = Ending(self.write_ending, tree.ending)
        self.tools = setup.toolbox.by_name  # As of its latest request.
        journal = tree.writer.journal
        self._counter = journal.counter
        self._blanks: dict[type, Any] = {}
        self._shared = {
            "agent": frame.started.agent,
            "session_id": journal.session_id,
            "invocation_id": frame.id,
            "parent_id": parent.frame.id if parent else None,
            "parent_call_id": frame.started.call_id,
            "depth": self.depth,
            "state": journal.state,
            "invocation_state": tree.invocation_state,
            "context": tree.context,
            "counter": journal.counter,
            "on_stop": self._on_stop,
        }
        if parent is None:
            tree.root = self

    # Publishing.

    def next_seq(self) -> int:
        return next(self._counter)

    def event(self, kind: type[E], seq: int | None = None, **fields: Any) -> E:
        blank: E | None = self._blanks.get(kind)
        if blank is None:  # Copying an event is much cheaper than building one.
            blank = self._blanks[kind] = replace(_blank(kind), **self._shared)
        if seq is None:
            seq = next(self._counter)
        fields["seq"], fields["time"], fields["history"] = seq, now(), History(self.frame.conversation.messages)
        return replace(blank, **fields)

    @allow_ctrl_c
    async def publish(self, event: E, hold: Hold | None = None, *, observe: bool = True) -> E:
        """Publish an event, or have it judged again if it was held, and record what was decided."""
        try:
            if hold is None:
                await self.bus.publish(event)
            else:
                await self.bus.resume(event, hold.asked.values(), hold.answers, waiting=hold.pending, observe=observe)
        finally:
            if decisions := event.decisions:
                self.decided(*decisions, time=event.time)
        if event.cancel or event.stopped:
            self.note_stop(event)
        return event

    async def notify(self, kind: type[AgentEvent], seq: int | None = None, **fields: Any) -> None:
        """Publish an event that has no action of its own to cancel, so that a cancel ends the run."""
        if self.bus.subscribers(kind):
            event = await self.publish(self.event(kind, seq, **fields))
            if event.cancel:
                self.tree.ending.end(Cause.cancelled(event.cancel, event.cancel_cause))

    def announce(self) -> Awaitable[None]:
        return self.notify(MessageAddedEvent, message=self.frame.conversation.messages[-1])

    async def report(self, error: Exception, source: str, code: str, *, retryable: bool = False) -> None:
        await self.notify(ErrorEvent, error=error, source=source, code=code, retryable=retryable)

    async def screen(self, reason: Reason) -> Reason:
        """Pass a user's words through the hooks, before they are stored or sent."""
        if not self.bus.subscribers(ReasonEvent):
            return reason
        event = await self.publish(self.event(ReasonEvent, code=reason.code, text=reason.message))
        return Reason(reason.code, event.text)

    # Recording.

    @defer_ctrl_c
    def decided(self, *decisions: Decision, time: float | None = None) -> None:
        self.record(j.Decided(self.frame.id, time or now(), decisions))

    def hold(self, event: AgentEvent, held: Any, call_id: str | None = None) -> Suspend:
        self.record(j.Held(self.frame.id, event.time, held, event.interrupts, call_id))
        return Suspend()

    def record(self, entry: j.Entry) -> None:
        if not self.durable:
            self.frame.apply(entry)
            self._charge_parent(entry)
        elif self.tree.writer.is_open:
            self.tree.writer.record(entry)

    def _charge_parent(self, entry: j.Entry) -> None:
        """Of an agent that a subscriber invoked, only the usage and the decisions are kept."""
        if self.parent is None or self.root.ended:
            return
        parent = self.parent.frame.id
        if isinstance(entry, j.Replied):
            model = entry.served_by or entry.model
            self.parent.record(j.Consulted(parent, entry.time, self.setup.name, model, entry.usage, entry.duration))
        elif isinstance(entry, j.Consulted):
            self.parent.record(replace(entry, invocation=parent))
        elif isinstance(entry, j.Decided):
            self.parent.record(j.Decided(parent, entry.time, entry.decisions, consulted=True))

    async def commit(self) -> None:
        """A failure ends the whole run at its next `check`, so that what was opened is still closed."""
        if self.tree.ending.cause:
            await self.ending.settle()
        if self.tree.writer.is_open:
            try:
                await self.tree.writer.commit()
            except Exception as error:
                self.tree.ending.fail(error)

    # Ending.

    def gate(self) -> None:
        """Nothing starts once the run has to end. It works in any thread."""
        if self.ending.cause:
            raise Halt

    def check(self) -> Awaitable[None]:
        self.gate()
        return checkpoint_if_cancelled()

    def halt(self, cause: Cause) -> Halt:
        """End this run, and not its parent's."""
        self.ending.end(cause)
        return Halt()

    def halt_all(self, cause: Cause) -> Halt:
        self.tree.ending.end(cause)
        return Halt()

    def halt_at(self, event: AgentEvent) -> Halt:
        """End this run, since it cannot go on without the action that a subscriber has cancelled."""
        assert event.cancel
        return self.halt(Cause.cancelled(event.cancel, event.cancel_cause))

    def _on_stop(self, seq: int, reason: Reason) -> None:
        self.tree.ending.claim(Cause.cancelled(reason), self.screen, seq)

    def note_stop(self, settled: AgentEvent) -> None:
        if settled.stopped:
            self.tree.ending.screened(settled.seq, settled.stopped)

    @defer_ctrl_c
    def write_ending(self, cause: Cause) -> None:
        if self.frame.state in ("stopping", "ended"):
            return
        if cause.order:
            author = "Agent.invoke" if cause.order.steer else "Agent.cancel"
            self.decided(Decision(author, "stop", code=cause.reason.code, by=cause.by))
        self.record(j.Stopping(self.frame.id, now(), cause.stop_reason, cause.reason, cause.by))


@functools.cache
def _blank(kind: type[AgentEvent]) -> Any:
    required: dict[str, Any] = {field.name: None for field in msgspec.structs.fields(kind) if field.required}
    return kind(**required)


def deciders(bus: Bus) -> tuple[str, ...]:
    """The names of the subscribers that a resume must not lack."""
    return tuple([s.name for s in bus.subscribers() if s.kind != "observer" or s.required])
