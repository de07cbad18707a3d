"""One invocation while it runs: how it publishes, records and commits, and what it shares with its delegates.

A `Run` holds no state of the conversation itself. It records entries, and its `frame` is the fold of those. Two
exceptions unwind it: `Suspend` for a pause, and `Halt` when it has a cause to end.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from operator import attrgetter
from typing import Any, TypeVar

import anyio
from msgspec.structs import force_setattr, replace

from hookbus import (
    AfterModelCallEvent,
    AgentEvent,
    BeforeResultEvent,
    Bus,
    Decision,
    ErrorEvent,
    History,
    MessageAddedEvent,
    Reason,
    ReasonEvent,
    Subscriber,
    ToolSpec,
    now,
)
from hookbus.lowlevel import (
    Flag,
    Lane,
    allow_ctrl_c,
    cancel_once,
    checkpoint_if_cancelled,
    current_loop,
    defer_ctrl_c,
)

from .. import journal as j
from .._errors import LeaseLost
from .._journal.call import Hold
from .._journal.fold import Frame
from .._journal.writer import Writer
from .._tools.output import read_answer
from .ending import Cause, Ending, Halt, Order
from .setup import Setup
from .team import Team

E = TypeVar("E", bound=AgentEvent)
Reply = TypeVar("Reply", AfterModelCallEvent, BeforeResultEvent)
T = TypeVar("T")

_waits = attrgetter("_waits")

GUARDS_ONLY = Hold(j.HeldTool())  # An event that is published with this hold, which has no questions, passes no hook.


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
        self.judging: set[anyio.CancelScope] = set()  # Around the subscribers of actions that have yet to begin.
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
            self.ending.end(Cause.ordered(self.steering))
            for scope in self.judging:
                scope.cancel()

    def finish(self) -> None:
        self.over = True
        self.done.set()

    def on_signal(self, signal: Reason) -> None:
        """What the store has to say: an order from another process, or that the lease is gone."""
        if signal.code == "lease_lost":
            self.ending.end(Cause.failed(LeaseLost(signal.message)))
            self.scope.cancel()
        else:
            self.obey(Order.from_signal(signal))

    async def _screen(self, code: str, text: str) -> str:
        assert self.root
        return await self.root.screen(code, text)

    def _write_ending(self, cause: Cause) -> None:
        if self.root:
            self.root.write_ending(cause)


class Run:
    """A `durable` run is in the journal and can pause. One that a subscriber invoked is neither.

    Attributes:
        setup, bus: Those of the agent that is answering, which a handoff changes.
        tools: Its tools, as of its latest request.
    """

    equipped: tuple[ToolSpec, ...] | None = None  # The tools that the journal is known to have for this agent.
    has_concluded = False  # `BeforeResultEvent` has settled.
    _cause: Cause | None = None  # One that ends this run, and not its parent's.

    def __init__(
        self, tree: Tree, team: Team, frame: Frame, parent: Run | None = None, *, durable: bool = True
    ) -> None:
        self.tree = tree
        self.team = team
        self.setup, self.bus, self.tools = team.setup, team.bus, team.setup.toolbox.by_name
        self.frame = frame
        self.parent = parent
        self.durable = durable
        self.callers: tuple[Run, ...] = (parent, *parent.callers) if parent else ()
        self.depth = len(self.callers)
        self.root: Frame = parent.root if parent else frame
        self.journal = tree.writer.journal
        self.returned: dict[tuple[str, str], object] = {}  # Final tools' values, by call id and result text.
        if parent is None:
            tree.root = self

    # Publishing.

    def next_seq(self) -> int:
        return next(self.journal.counter)

    def event(self, kind: type[E], seq: int | None = None, **fields: Any) -> E:
        frame, journal = self.frame, self.journal
        return kind(
            agent=frame.agent,
            session_id=journal.session_id,
            invocation_id=frame.id,
            parent_id=frame.started.parent,
            parent_call_id=frame.started.call_id,
            depth=self.depth,
            seq=next(journal.counter) if seq is None else seq,
            time=now(),
            state=journal.state,
            _store=journal.store,
            invocation_state=self.tree.invocation_state,
            context=self.tree.context,
            history=History(frame.conversation.messages),
            _counter=journal.counter,
            _on_stop=self._stop,
            **fields,
        )

    @allow_ctrl_c
    async def publish(self, event: E, hold: Hold | None = None, *, observe: bool = True) -> E:
        """Publish an event, or have it judged again if it was held, and record what was decided."""
        try:
            if hold is None:
                await self.bus.publish(event, observe=observe)
            else:
                await self.bus.resume(
                    event, hold.asked.values(), hold.answers, waiting=hold.pending, observe=observe, _reread=read_answer
                )
        finally:
            self.decided(*event.decisions, time=event.time)
        self.note_stop(event)
        return event

    def judge(self, event: E, hold: Hold | None = None, *, observe: bool = True) -> Awaitable[E]:
        """`publish`, before an action. A steer ends a subscriber's wait here, since the action will never begin."""
        publish = self._until_steered if any(map(_waits, self.bus.subscribers(type(event)))) else self.publish
        return publish(event, hold, observe=observe)

    async def _until_steered(self, event: E, hold: Hold | None, *, observe: bool) -> E:
        with anyio.CancelScope() as scope:
            self.tree.judging.add(scope)
            self.tree.steer_if_due()
            try:
                return await self.publish(event, hold, observe=observe)
            finally:
                self.tree.judging.discard(scope)
        raise Halt

    async def publish_reply(self, event: Reply, hold: Hold | None = None, *, observe: bool = True) -> Reply:
        """`publish`, for an event whose follow-ups have to pass the hooks before anyone sees them."""
        publish = self.judge if type(event) is BeforeResultEvent else self.publish
        if not self.bus.subscribers(ReasonEvent):
            return await publish(event, hold, observe=observe)
        await publish(event, hold, observe=False)
        force_setattr(event, "follow_up", tuple([await self.screen("follow_up", text) for text in event.follow_up]))
        if observe and not event.interrupts:
            await self.observe(event)
        return event

    async def observe(self, event: AgentEvent) -> None:
        """Show an event that was published with `observe=False`."""
        await self._following(event, self.bus.observe(event))
        self.note_stop(event)

    def around(self, event: AgentEvent, action: Callable[[], Awaitable[T]]) -> Awaitable[T | None]:
        """Do a settled event's action. Return None if an `@around` failed before it, which cancels the event."""
        return self._following(event, cancel_once(self.bus.around, event, action))

    async def _following(self, event: AgentEvent, work: Awaitable[T]) -> T:
        """Record what is decided about an event after its guards have run."""
        known = len(event.decisions)
        try:
            return await work
        finally:
            self.decided(*event.decisions[known:])

    async def notify(self, kind: type[AgentEvent], seq: int | None = None, **fields: Any) -> Exception | None:
        """Publish an event that has no action of its own to cancel, so that a cancel ends the run.

        Return the exception of the subscriber whose failure cancelled it, if one did.
        """
        if not self.bus.subscribers(kind):
            return None
        event = await self.publish(self.event(kind, seq, **fields))
        if event.cancel:
            self.tree.ending.end(Cause.cancelled(event.cancel, event.cancel_cause))
        return event.cancel_cause

    def announce(self) -> Awaitable[object]:
        return self.notify(MessageAddedEvent, message=self.frame.conversation.messages[-1])

    async def report(self, error: Exception, source: str, code: str, *, retryable: bool = False) -> None:
        await self.notify(ErrorEvent, error=error, source=source, code=code, retryable=retryable)

    async def screen(self, code: str, text: str) -> str:
        """Pass a text that no other event carries through the hooks, before it is stored or sent."""
        if not text.strip() or not self.bus.subscribers(ReasonEvent):
            return text
        return (await self.publish(self.event(ReasonEvent, code=code, text=text))).text

    @property
    def reviewers(self) -> list[Subscriber]:
        """Those who judge the answer. A hook is not taken for one if it hears every event, or is `streaming`."""
        heard = self.bus.subscribers(BeforeResultEvent)
        editors = [s for s in heard if s.kind == "hook" and BeforeResultEvent in s.events and not s.streaming]
        return [*editors, *[s for s in heard if s.kind == "guard"]]

    @property
    def holds_text_back(self) -> bool:
        """Whether no reader may see the model's text until the answer has been judged."""
        return not self.has_concluded and any(not reviewer.streaming for reviewer in self.reviewers)

    # Recording.

    @defer_ctrl_c
    def decided(self, *decisions: Decision, time: float | None = None) -> None:
        if decisions:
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
        tree = self.tree
        if tree.ending.cause:
            await tree.ending.settle()
        if tree.writer.is_open:
            try:
                await tree.writer.commit()
            except Exception as error:
                tree.ending.end(Cause.failed(error))

    # Ending.

    @property
    def cause(self) -> Cause | None:
        """Why this run has to end, if it has."""
        shared = self.tree.ending.cause
        if shared and (self._cause is None or shared.error is not None):
            return shared
        return self._cause

    def gate(self) -> None:
        """Nothing starts once the run has to end. It works in any thread."""
        if self._cause or self.tree.ending.cause:
            raise Halt

    def check(self) -> Awaitable[None]:
        self.gate()
        return checkpoint_if_cancelled()

    def halt(self, cause: Cause) -> Halt:
        """End this run, and not its parent's."""
        if cause.outranks(self.cause):
            self._cause = cause
            self.write_ending(cause)
        return Halt()

    def halt_all(self, cause: Cause) -> Halt:
        self.tree.ending.end(cause)
        return Halt()

    def halt_at(self, event: AgentEvent) -> Halt:
        """End this run, since it cannot go on without the action that a subscriber has cancelled."""
        assert event.cancel
        return self.halt(Cause.cancelled(event.cancel, event.cancel_cause))

    def _stop(self, seq: int, reason: Reason) -> None:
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


def deciders(bus: Bus) -> tuple[str, ...]:
    """The names of the subscribers that a resume must not lack."""
    return tuple([s.name for s in bus.subscribers() if s.kind != "observer" or s.required])
