"""An actor's life, with its children's: starting, failing, restarting and stopping.

Going up is: enter the lifespan, call `on_spawn`, start the children in order. Going down is the reverse. A restart
takes the children all the way down and up again, and the actor itself out of its lifespan and back in. Meanwhile
their mailboxes are paused, so that messages wait. `states.py` has the table that says where each of these leads.
"""

from __future__ import annotations

import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio

from .._errors import ActorDied, Code, DeadlockError, raise_all
from .._loop.cancellation import CancelScope, native_scope
from .._loop.core import Flag, checkpoint, current_time
from .._reports import log_failure
from .._scope import Scope
from .actor import Actor, check_limits, failure_policy
from .budget import STALL_TIMEOUT, one_shutdown, wait_within_budget
from .envelope import Quota
from .lane_mailbox import LaneMailbox
from .mailbox import Mailbox
from .notices import announce_dead_letters, announce_failure
from .shutdown import close, drain, end_task, finish_closing, finish_current, holding
from .states import LEAVING, TABLE, UP, State, Trigger
from .tasks import BackgroundTask, enter_lifespan

_FIRST_BACKOFF = 0.05
_ANY_STEP = ("lifespan", "on_spawn", None)

_starting: contextvars.ContextVar[Life | None] = contextvars.ContextVar("hookbus.starting", default=None)


class Life:
    """One actor's state, mailboxes, children and timers.

    A restart repeats the actor's `lifespan`, and a restart from above its `on_spawn` too. What such a *step* has made,
    it will make again. So each child and timer is kept with the step that made it, or None, and goes when that repeats.
    """

    # The defaults are on the class, as most actors never change them and there may be 10,000.
    state: State = "stopped"
    death: Exception | None = None
    owners_raise_death = False  # Whether its owners are to raise it: nobody has chosen it or dealt with it.
    lane: LaneMailbox | None = None
    parent: Life | None = None
    changing: Flag | None = None  # Set when the start or stop that is under way has ended.
    late_stop: BackgroundTask | None = None  # Finishes a stop that could not wait for the actor's own handler.
    failures = 0
    restarts = 0
    _spawned = False  # Whether it is owed an `on_stop`.
    _failure: Exception | None = None  # Until it has been announced.
    _failed_at: tuple[float, ...] = ()  # Within its `restart_window`.
    _recovery: BackgroundTask | None = None
    _attempt: CancelScope | None = None  # Of the recovery, to come up again.
    _step: str | None = None

    def __init__(self, actor: Actor, *, has_lane: bool) -> None:
        self.actor = actor
        check_limits(actor)
        self.policy = failure_policy(actor)
        self.mailbox = Mailbox(
            actor.name, quota=Quota(actor.capacity), has_lifespan=type(actor).lifespan is not Actor.lifespan
        )
        self.mailboxes: tuple[Mailbox, ...] = (self.mailbox,)
        if has_lane:
            self.lane = LaneMailbox(actor.name, quota=Quota(actor.capacity), measure=actor._progress)
            self.mailboxes = (self.lane, self.mailbox)
        self.owners: dict[Scope, None] = {}
        self.children: dict[Life, str | None] = {}
        self.timers: dict[BackgroundTask, str | None] = {}
        self._refuse(f"{actor.name!r} is not running. Start it: await bus.spawn(actor).")

    def _on(self, trigger: Trigger) -> None:
        """Failures and stops race with each other, so a trigger that comes too late changes nothing."""
        self.state = TABLE[self.state].get(trigger, self.state)

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        """One start or stop at a time."""
        while self.changing is not None:
            await self.changing.wait()
        self.changing = done = Flag()
        try:
            yield
        finally:
            self.changing = None
            done.set()

    def family(self) -> list[Life]:
        """This actor and its descendants, each before its children."""
        found: list[Life] = [self]
        for life in found:
            found.extend(life.children)
        return found

    def current_step(self) -> str | None:
        return self._step if _starting.get() is self else None

    async def until_up(self) -> None:
        """Outlast a restart, or raise `ActorDied`."""
        while self.state not in UP:
            await self.mailbox.call(checkpoint)

    async def adopt(self, child: Life) -> None:
        child.parent = self
        self.children.setdefault(child, self.current_step())
        if child.state == "suspended":  # The step that is being repeated wants it back.
            await self._start_child(child)

    def leave_parent(self) -> None:
        if self.parent:
            self.parent.children.pop(self, None)
            self.parent = None

    # Going up

    def reset(self, trigger: Trigger) -> None:
        self._on(trigger)
        self.death = self._failure = None
        self.owners_raise_death = False
        self._failed_at = ()
        for mailbox in self.mailboxes:
            mailbox.refusal = None

    def open(self) -> None:
        self._on("enter")
        if self.state == "running":
            for mailbox in self.mailboxes:
                mailbox.open()

    async def start(self, owner: Scope) -> None:
        if self.mailbox.has_lifespan and self.late_stop:  # It has stopped itself, and not left its last lifespan yet.
            if self.mailbox.waits_for_caller():
                raise DeadlockError(f"{self.actor.name!r} cannot start itself again. Give it on_failure='restart'.")
            await self.wait_for(self.late_stop.done)
        self.reset("start")
        await self._enter_with_retries()
        with self._in_step("on_spawn"):
            await self.actor.on_spawn(owner.bus)
        self._spawned = True
        if self.lane:
            self.lane.try_again()
        await self._start_children(("lifespan", "on_spawn"))

    async def _enter_with_retries(self) -> None:
        while True:
            try:
                return await self._enter()
            except Exception as error:
                if not self._may_restart():
                    self.death = error
                    raise
            await self._back_off()

    async def _enter(self) -> None:
        if not self.mailbox.has_lifespan:
            self.open()
            return
        context = contextvars.Context()  # It outlives its spawner, so it takes none of its variables along.
        context.run(_starting.set, self)
        with self._in_step("lifespan"):
            await enter_lifespan(self.actor, self.mailbox, context, self.open, self.fail, self._on_cut_off)

    def _on_cut_off(self) -> None:
        """Its lifespan has ended with its loop, or with a cancel of all tasks. Nobody may wait for that mailbox now."""
        self._on("end")
        self._refuse(f"The task of {self.actor.name!r} was cancelled from outside, or its event loop has ended.")
        self.mailbox.discard()

    @contextmanager
    def _in_step(self, step: str) -> Iterator[None]:
        self._step = step
        token = _starting.set(self)
        try:
            yield
        finally:
            _starting.reset(token)
            self._step = None

    async def _start_children(self, repeated_steps: tuple[str, ...]) -> None:
        for child, step in list(self.children.items()):
            if child.state == "suspended" and step in repeated_steps:  # That step has made another in its place.
                await child._retire()
            else:
                await self._start_child(child)

    async def _retire(self) -> None:
        """Stop, and leave the buses too, where its guards and its children's would deny for ever."""
        family = self.family()
        async with self.exclusive():
            await self.stop()
        for life in family:
            for owner in list(life.owners):
                await owner.bus.stop(life.actor)

    async def _start_child(self, child: Life) -> None:
        async with child.exclusive():
            if child.state == "suspended" and child.parent is self:
                await child.start(next(iter(child.owners)))

    # Failing

    def on_handler_failure(self, error: Exception) -> None:
        self.fail(error, fatal=self.policy == "stop")

    def fail(self, error: Exception, *, fatal: bool = False) -> None:
        """Let nothing more begin, here or below, and decide between a restart and death."""
        if self._failure is not None or self.death is not None:
            return
        self._failure = error
        self.failures += 1
        for life in self.family():
            life._pause()
        if self.state in LEAVING:
            return
        if fatal or not self._may_restart():
            self._die(error, owners_raise=not fatal)
        if self._attempt:
            self._attempt.cancel()
        if self._recovery is None:
            self._recovery = BackgroundTask(self._recover, self.actor.name)

    def _may_restart(self) -> bool:
        moment = current_time()
        recent = [then for then in self._failed_at if moment - then < self.actor.restart_window]
        self._failed_at = (*recent, moment)
        return len(self._failed_at) <= self.actor.max_restarts

    async def _back_off(self) -> None:
        self.restarts += 1
        await anyio.sleep(_FIRST_BACKOFF * 2 ** (len(self._failed_at) - 1))

    def _die(self, error: Exception, *, owners_raise: bool) -> None:
        self._on("die")
        self.death = error
        self.owners_raise_death = owners_raise
        self._refuse(f"{self.actor.name!r} is dead: it failed with {type(error).__name__}.")
        for mailbox in self.mailboxes:
            mailbox.discard()

    async def _recover(self) -> None:
        while self._failure is not None:
            with one_shutdown():
                await self._stop_timers(("lifespan",) if self.death is None else _ANY_STEP)
                await self._take_children_down(Life._follow_parent_down)
                await self._leave_lifespan()
            await self._announce(restarting=self.death is None)
            if self.death is not None:
                self._escalate(self.death)
            elif self.state == "restarting":
                await self._come_back()
        self._recovery = None

    async def _come_back(self) -> None:
        try:
            with native_scope() as self._attempt:
                await self._back_off()
                if self._attempt.cancel_called:  # On asyncio, the cancellation may still be on its way.
                    return
                await self._enter()
                await self._start_children(("lifespan",))
        except Exception as error:
            self.fail(error)

    def _escalate(self, death: Exception) -> None:
        parent = self.parent
        if parent and parent.state not in LEAVING and self.state == "dead":
            self.owners_raise_death = False
            error = ActorDied(f"Its child {self.actor.name!r} is dead ({type(death).__name__}).")
            error.__cause__ = death
            parent.fail(error, fatal=parent.policy == "stop")

    async def _announce(self, *, restarting: bool) -> None:
        """Say what has failed and what was lost, since the last time."""
        failure, self._failure = self._failure, None
        if failure is not None:
            await announce_failure(self.actor.name, failure, restarting, self.owners)
        await self.announce_dead_letters()

    async def announce_dead_letters(self) -> None:
        code: Code = "stopped" if self.death is None else "dead"
        for mailbox in self.mailboxes:
            if mailbox.lost:
                losses, mailbox.lost = mailbox.lost, []
                await announce_dead_letters(self.actor.name, losses, code, list(self.owners))

    # Going down

    def _pause(self) -> None:
        self._on("pause")
        for mailbox in self.mailboxes:
            mailbox.pause()

    def _refuse_as_stopped(self) -> None:
        self._refuse(self.mailbox.refusal or f"{self.actor.name!r} has stopped.")

    def _refuse(self, refusal: str) -> None:
        for mailbox in self.mailboxes:
            mailbox.refuse(refusal)

    def is_at_rest(self) -> bool:
        """Whether stopping it takes no waiting, but for its own `on_stop`."""
        has_tasks = any(mailbox.scope for mailbox in self.mailboxes) or self.timers or self._recovery or self.late_stop
        return not has_tasks and not self.children and not self.mailbox.paused

    def stop_at_once(self) -> None:
        self._on("end")
        self.leave_parent()
        self._refuse_as_stopped()

    async def stop(self) -> None:
        """Stop for good: the children first, each after its queued messages."""
        try:
            await self._end_recovery()
            await self._stop_timers(_ANY_STEP)
            if self.state not in UP:  # In the middle of a restart, it would keep whoever asks it waiting for ever.
                self._refuse_as_stopped()
            await self._take_children_down(Life.stop)
            await self._call_on_stop()
        finally:
            self._on("end")
            self._refuse_as_stopped()
            await self._stop_timers(_ANY_STEP)
            for mailbox in self.mailboxes:
                await close(mailbox)
            self.leave_parent()
            is_unfinished = self._recovery or self.children or any(mailbox.scope for mailbox in self.mailboxes)
            if is_unfinished and not self.late_stop:
                self.late_stop = BackgroundTask(self._finish_stopping, self.actor.name)
            await self._announce_end()

    async def _finish_stopping(self) -> None:
        """Finish a stop that could not wait, as when the actor's own handler asked for it."""
        if self._recovery:
            await self._recovery.done.wait()
        if self.state == "stopped":  # Otherwise it has been started again.
            await self._take_children_down(Life._follow_parent_down)
        for mailbox in self.mailboxes:
            await finish_closing(mailbox)
        if self.state == "stopped":
            await self._announce_end()
        self.late_stop = None

    async def _announce_end(self) -> None:
        if self._failure is not None and self.death is None:
            self.death = self._failure
            self.owners_raise_death = self.policy == "resume"
        await self._announce(restarting=False)

    async def wait_for(self, done: Flag) -> None:
        """Wait for what another task does to this actor. If that takes too long, cut off the handlers in its way."""
        mailboxes = [mailbox for life in self.family() for mailbox in life.mailboxes]
        if not await wait_within_budget(done.wait, lambda: [mailbox.progress() for mailbox in mailboxes]):
            for mailbox in mailboxes:
                mailbox.cancel()
            await wait_within_budget(done.wait)

    async def wait_for_change(self) -> None:
        """Wait for the start or stop that is under way. If it hangs in an ancestor's restart, that restart fails."""
        if (change := self.changing) is None:
            return
        await self.wait_for(change)
        ancestor = self.parent
        while ancestor and not ancestor._recovery:
            ancestor = ancestor.parent
        if ancestor and not change.is_set():
            ancestor.fail(ActorDied(f"{self.actor.name!r} did not start again in time."))

    async def _end_recovery(self) -> None:
        self._on("stop")
        if self._attempt:
            self._attempt.cancel()
        if self._recovery:
            await self.wait_for(self._recovery.done)

    async def _stop_timers(self, steps: tuple[str | None, ...]) -> None:
        chosen = [task for task, step in self.timers.items() if step in steps]
        for task in chosen:
            task.scope.cancel()
        for task in chosen:
            await wait_within_budget(task.done.wait)

    async def _take_children_down(self, how: Callable[[Life], Awaitable[None]]) -> None:
        """Stop or suspend each child, the youngest first. One that fails does not spare the others."""
        failures = []
        for child in reversed(list(self.children)):
            try:
                if child.state in UP:
                    await drain(child.mailboxes)
                await child.wait_for_change()
                async with child.exclusive():
                    if child.parent is self:
                        await how(child)
            except BaseException as error:
                failures.append(error)
        raise_all(failures, f"The children of {self.actor.name} did not stop")

    async def _call_on_stop(self) -> None:
        if self._spawned:
            self._spawned = False
            await self.actor.on_stop()

    async def _follow_parent_down(self) -> None:
        """Nobody waits for a recovery, so what a child raises on its way down can only be logged."""
        assert self.parent
        try:
            if self.parent.mailbox.refusal:
                await self.stop()
            else:
                await self._suspend()
        except Exception as error:
            log_failure(error, self.actor.name)

    async def _suspend(self) -> None:
        """Go down for a parent's restart. What is queued stays."""
        await self._end_recovery()
        self._pause()
        try:
            await self._stop_timers(("lifespan", "on_spawn"))
            await self._take_children_down(Life._follow_parent_down)
            await finish_current(self.mailbox)
            with holding(self.mailbox), native_scope(current_time() + STALL_TIMEOUT):
                await self._call_on_stop()
        finally:
            await self._leave_lifespan()
            await self._announce(restarting=True)
            self.reset("suspend")

    async def _leave_lifespan(self) -> None:
        for mailbox in self.mailboxes:
            await finish_current(mailbox)
            if mailbox.scope:
                await end_task(mailbox)
