"""One agent's invocations: their queue, the scope and the lease that each runs under, and its stop button.

An invocation is done in its caller's task, which waits for its turn in the agent's lane. Inside a run there is no
queue: the agent works as a delegate of that run.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import anyio
import msgspec

from hookbus import (
    Bus,
    InvocationCancelled,
    Reason,
    Result,
    SessionEndEvent,
    SessionStartEvent,
    Subscribable,
)
from hookbus.lowlevel import (
    Lane,
    Loop,
    Postponed,
    Undeliverable,
    current_loop,
    current_task,
    defer_ctrl_c,
    protected,
)

from .._errors import SessionBusy
from .._journal import state as states
from .._journal.writer import Journal
from . import imports, peers, start, told
from .caller import Caller, caller
from .ending import Order
from .output import OutputHooks
from .run import Tree
from .setup import Setup, Task, raise_if_refused, screen, session_event
from .team import Team, start_handoffs

T = TypeVar("T")

_WAITS_FOR_ITSELF = "A run's own tool or hook cannot wait for that run to end. Do this after `invoke` returns."
_STOPPED = Reason("agent_stopped", "The agent was stopped.")
_POLL = 0.5  # Seconds between looks at a stored session that a told prompt waits for.


class Runner:
    _loop: Loop | None = None  # The one that it was started on.
    _has_started = False  # Until then told prompts wait, since earlier ones may yet come from the store.

    def __init__(self, setup: Setup, journal: Journal) -> None:
        self.setup = setup
        self.journal = journal
        self._lane = Lane(setup.agent)
        self._trees: dict[object, Tree] = {}  # Of the tasks whose turn it is, or will be.

    # The agent's life.

    async def open(self) -> None:
        setup, bus = self.setup, self.setup.bus
        self._loop = current_loop()
        await self.journal.refresh()
        await bus.open(setup.agent)
        try:
            setup.guests = []
            await start_handoffs(setup)
            await setup.toolbox.start(bus)
            self.setup.is_running = True
            await self._start_session()
            self._has_started = True
        except BaseException:
            await self._let_go()
            raise

    async def _start_session(self) -> None:
        setup, journal = self.setup, self.journal
        try:
            event = session_event(SessionStartEvent, setup, journal, tools=setup.toolbox.specs)
            raise_if_refused(await setup.bus.publish(event))
            if imports.is_due(journal, setup):
                with suppress(SessionBusy):  # Then it is tried again before the first prompt.
                    async with journal.writer() as writer:
                        await imports.import_for_session(writer, setup)
            if journal.store:
                await told.take_up(setup, journal, journal.store)
        except BaseException:
            await setup.bus.publish(session_event(SessionEndEvent, setup, journal))
            raise

    async def close(self) -> None:
        self.setup.is_running = self._has_started = False
        try:
            with anyio.CancelScope(shield=True):
                await self._cancel_here(Order(_STOPPED), starting_too=False)
            await self.setup.bus.publish(session_event(SessionEndEvent, self.setup, self.journal))
            if self.journal.changed:
                is_new = not self.journal.session.entries
                with anyio.CancelScope(shield=True):
                    async with self.journal.writer() as writer:
                        if is_new or writer.session.entries:  # A session that was deleted must not come back.
                            await writer.commit(exact=True)
        finally:
            await self._let_go()

    async def _let_go(self) -> None:
        self._loop, self.setup.is_running = None, False
        while self.setup.guests:
            await self.setup.guests.pop().aclose()
        self.setup.guests = None
        await self.setup.bus.aclose()

    def require_running(self) -> None:
        if not self.setup.is_running:
            if self._lane.is_handling_told():  # The prompt waits for a restart, or becomes a dead letter.
                raise Postponed
            name = self.setup.name
            raise RuntimeError(f"{name!r} is not running. Use `async with Agent(...) as agent`, or spawn it.")

    def call(self, method: Callable[..., Awaitable[T]], *arguments: Any) -> Awaitable[T]:
        """The way in for users' calls: on the loop that the work belongs to, and safe from `Task.cancel()`."""
        loop = self.other_loop()
        return loop.run(lambda: protected(method, *arguments)) if loop else protected(method, *arguments)

    def other_loop(self) -> Loop | None:
        inside = self._caller()
        loop = inside.run.tree.loop if inside else self._loop
        return loop if loop and loop.is_elsewhere() and loop.is_running() else None

    def next_depth(self) -> int:
        """That of an invocation which the current code would start."""
        inside = self._caller()
        return inside.run.depth + 1 if inside else 0

    # Invocations.

    # Ctrl-C between two lines could leave an entry half applied. So the runtime takes it only where it awaits, while
    # subscribers, tools and models, which may be stuck in a loop, take it at once.
    @defer_ctrl_c
    async def invoke(
        self, task: Task, hooks: Subscribable, state: Mapping[str, Any] | None, context: Any, steer: bool = False
    ) -> Result:
        values = {} if state is None else states.copied(state, "invocation_state")
        if inside := self._caller():
            if values or (context is not None and context is not inside.run.tree.context):
                raise TypeError("A delegate shares its root's invocation_state and context. Give them to the root.")
            if steer:
                raise TypeError("Inside a tool or a hook an agent runs as a delegate, which has nothing to steer.")
            return await self._as_delegate(inside, task, hooks)
        tree = Tree(self._lane, self.setup, context)
        tree.invocation_state, tree.steers = values, steer
        with peers.taking_teller() as teller:
            if teller.hops > (limit := self.setup.max_hops):
                problem = f"{self.setup.name!r} takes no prompt that has gone past max_hops={limit}."
                raise Undeliverable("max_hops", problem)
            task = msgspec.structs.replace(task, origin=teller.origin, sender=teller.sender, told=teller.stored_as)
            return await self._as_root(tree, task, hooks, functools.partial(self._begin, tree, task))

    async def _begin(self, tree: Tree, task: Task, team: Team) -> Result:
        store = self.journal.store
        if task.told and store and not await store.read_told(self.journal.session_id, task.told):
            return Result(stop_reason="cancelled")  # Another agent has begun it, or the session was deleted.
        if tree.writer.session.phase != "idle" and self._lane.is_handling_told():
            raise self._postponed()
        self._lane.note_begun()
        return await start.begin(tree, team, task)

    async def receive(self, invoke: Callable[[], Awaitable[Result]]) -> Result:
        """Invoke for a `Prompt`. One that was told waits for its session, as nobody is there to send it again."""
        if caller.get() or not self._lane.is_handling_told():
            peers.refuse_cycle(self.setup)
            return await invoke()
        if not self._has_started:
            raise Postponed
        try:
            await self.journal.refresh()
            if self.journal.session.phase != "idle":  # Taking the lease to look would turn away whoever resumes it.
                raise self._postponed()
            return await invoke()
        except SessionBusy:
            raise self._postponed() from None
        except InvocationCancelled as cancelled:
            if cancelled.reason.code == _STOPPED.code:
                raise Undeliverable("stopped", _STOPPED.message) from None
            raise

    def _postponed(self) -> Postponed:
        """With no store, only a turn in this process can change the session, so there is nothing to poll."""
        return Postponed(_POLL) if self.journal.store else Postponed()

    async def resume(
        self, task: Task, answers: Mapping[str, Any], hooks: Subscribable, context: Any, retired: tuple[str, ...]
    ) -> Result:
        if (inside := self._caller()) and inside.run.tree.owner is self._lane:
            raise RuntimeError(_WAITS_FOR_ITSELF)
        tree = Tree(self._lane, self.setup, context)
        tree.retired = retired
        return await self._as_root(tree, task, hooks, lambda team: start.resume(tree, team, task, answers))

    def _caller(self) -> Caller | None:
        inside = caller.get()
        if inside and inside.run.tree.over and inside.run.tree.owner is self._lane:
            return None
        return inside

    async def _as_delegate(self, inside: Caller, task: Task, hooks: Subscribable) -> Result:
        if inside.run.journal is not self.journal:
            self.setup.require_no_session()
        setup = self.setup.within(inside.run.setup)
        async with inside.hosting() as stop, Team(setup, Bus("invocation")) as team:
            await team.keep_running(self.setup)
            await self._open_scope(team, task, hooks, inside)
            return await start.delegate(inside, stop, team, task)

    @defer_ctrl_c
    async def _as_root(self, tree: Tree, task: Task, hooks: Subscribable, work: Callable[[Team], Awaitable[T]]) -> T:
        self.require_running()
        self.setup.toolbox.check_shared(self.setup.bus)
        needs_scope = hooks != () or task.output is not None  # The agent's own bus has its routes cached already.
        # The buses are outermost, so that their observers drain with the lane and the lease free.
        async with Team(self.setup, Bus("invocation") if needs_scope else self.setup.bus) as team:
            with self._enlisted(tree):  # Before anything waits, so that `cancel` finds a run that is still starting.
                if tree.steers:
                    await self._steer_those_before(tree, Order.to_steer(task.by))
                if needs_scope:
                    await self._open_scope(team, task, hooks, None)
                async with self._lane.turn():
                    return await self._in_turn(tree, task, functools.partial(work, team))

    async def _in_turn(self, tree: Tree, task: Task, work: Callable[[], Awaitable[T]]) -> T:
        while True:
            self.require_running()  # It may have been stopped in the meantime.
            if tree.steers:
                await self._end_stored(Order.to_steer(task.by), tree.context)
            try:
                async with self.journal.writer(tree.on_signal) as tree.writer:
                    if not tree.steers or tree.writer.session.phase == "idle":
                        return await work()
            except SessionBusy:
                # Another process has got in since. A prompt that steers ends that invocation too.
                if not tree.steers or tree.root:
                    raise

    @contextmanager
    def _enlisted(self, tree: Tree) -> Iterator[None]:
        if (task := current_task()) in self._trees:
            raise RuntimeError(_WAITS_FOR_ITSELF)
        self._trees[task] = tree
        try:
            yield
        finally:
            del self._trees[task]
            tree.finish()

    async def _open_scope(self, team: Team, task: Task, hooks: Subscribable, inside: Caller | None) -> None:
        self.setup.toolbox.subscribe(team.bus, hooks)
        if task.output:
            team.bus.subscribe(OutputHooks(task.output, inside.run.depth + 1 if inside else 0))
        await team.open(team.bus, self.setup.bus, inherit=inside.run.bus if inside else None)

    # Ending an invocation from outside.

    @defer_ctrl_c
    async def cancel(self, order: Order) -> bool:
        if await self._cancel_here(order, starting_too=True):
            return True
        self.require_running()
        with self._enlisted(Tree(self._lane, self.setup, None)):
            async with self._lane.turn():
                return await self._end_stored(order, None)

    async def _under_way(self, *, starting_too: bool) -> list[Tree]:
        if tree := self._trees.get(await self._lane.holder()):
            return [tree]
        return list(self._trees.values()) if starting_too else []

    async def _cancel_here(self, order: Order, *, starting_too: bool) -> bool:
        """Return whether an invocation was under way in this process, and this was the end of it."""
        trees = await self._under_way(starting_too=starting_too)
        for tree in trees:
            tree.obey(order)
        if trees and self._is_waiting_for_the_caller():
            return True
        for tree in trees:
            await tree.done.wait()
        ended = any(tree.root and not tree.paused for tree in trees)
        return ended and self.journal.session.phase != "paused"

    def _is_waiting_for_the_caller(self) -> bool:
        if (inside := caller.get()) is None:
            return False
        tree = inside.run.tree
        return tree.owner is self._lane and not tree.paused and not tree.done.is_set()

    async def _steer_those_before(self, newest: Tree, order: Order) -> None:
        """One that only waits its turn still gets its reply, unless it came to steer too."""
        under_way = await self._under_way(starting_too=True)
        for tree in self._trees.values():
            if tree is not newest and (tree.steers or tree in under_way):
                tree.obey(order)

    async def _end_stored(self, order: Order, context: Any) -> bool:
        """End an invocation that is paused, crashed or running in another process. It is the caller's turn."""
        target: str | None = None  # The invocation that was under way. A later one is not this call's to end.
        while True:
            self.require_running()
            tree = Tree(self._lane, self.setup, context)
            try:
                with suppress(SessionBusy):
                    async with (
                        Team(self.setup, self.setup.bus) as team,
                        self.journal.writer(tree.on_signal) as tree.writer,
                    ):
                        return await start.end_stored(tree, team, order, target) or target is not None
            finally:
                tree.finish()
            await self.journal.refresh()
            current = self.journal.session._open_invocation
            if target and current != target:
                return True
            if current and self.journal.store:
                if target is None:  # The store saves a signal, so its reason passes the hooks first.
                    code, text = order.reason.code, order.reason.message
                    reason = Reason(code, await screen(self.setup.bus, self.setup, self.journal, code, text))
                    signal = msgspec.structs.replace(order, reason=reason).as_signal()
                target = current
                await self.journal.store.signal(self.journal.session_id, signal)
            await anyio.sleep(0.1)
