"""Who owns an actor, and which of its methods takes a message.

An owner is a bus's scope. The first one starts the actor, and the last one stops it. An actor with no lifespan, no
`on_spawn` or `on_stop` and no lane is *trivial*: it starts and stops with no waiting, so any thread may own it.

A *guest* is an owner that only keeps an agent running for one caller. Every other owner is a *home*. A lane takes told
messages only while its actor has a home, since otherwise they would run under no bus's guards.
"""

from __future__ import annotations

import functools
import threading
from typing import Any

from .._errors import ActorDied, Postponed, Undeliverable
from .._handlers import is_async
from .._loop.cancellation import as_failure
from .._loop.core import defer_ctrl_c
from .._scope import Scope
from .actor import Actor, Receiver, receivers_of, subscribers_of
from .life import Life
from .mailbox import Mailbox
from .shutdown import end_task
from .states import UP

# A module's tools are actors, and every thread that runs an event loop may own them at once.
_ownership = threading.Lock()


def supervisor_of(actor: Actor) -> Supervisor:
    try:
        supervisor: Supervisor = actor.__dict__["_supervisor"]
        if supervisor and supervisor.actor is actor:  # A copy of an actor has its original's, or None.
            return supervisor
        del actor.__dict__["_supervisor"]
    except (KeyError, AttributeError):
        if isinstance(actor, type):
            raise TypeError(f"A type is not an actor. Create one: {actor.__name__}().") from None
        if not isinstance(actor, Actor):
            raise TypeError(f"A {type(actor).__name__} is not an actor. Subclass hookbus.Actor.") from None
    actor.__dict__.setdefault("_supervisor", Supervisor(actor))  # Another thread may have been quicker.
    return supervisor_of(actor)


class Supervisor(Life):
    messages = 0
    own_scope: Scope | None = None  # If the actor has opened a bus of its own under its owners.

    def __init__(self, actor: Actor) -> None:
        self.receivers = receivers_of(actor)
        super().__init__(actor, has_lane=any(receiver.in_lane for receiver in self.receivers.values()))
        kind = type(actor)
        has_own_steps = kind.on_spawn is not Actor.on_spawn or kind.on_stop is not Actor.on_stop
        self._is_trivial = not self.mailbox.has_lifespan and not has_own_steps and not self.lane

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Copying or pickling an actor leaves its life behind.

    def receiver(self, message: object) -> Receiver:
        for kind in type(message).__mro__:
            if kind in self.receivers:
                return self.receivers[kind]
        taken = ", ".join(kind.__name__ for kind in self.receivers) or "none"
        raise TypeError(
            f"{self.actor.name} does not receive {type(message).__name__} (it receives: {taken}). "
            "Add a @receive method annotated with that type."
        )

    async def ask(self, message: object) -> Any:
        receiver = self.receivers.get(type(message)) or self.receiver(message)
        if receiver.concurrent:
            if self.state != "running":
                await self.until_up()
        elif receiver.is_async or not self.mailbox.idle:
            return await self.mailbox.call(functools.partial(self.handle, receiver, message))
        return await self.handle(receiver, message)

    async def handle(self, receiver: Receiver, message: object) -> Any:
        self.messages += 1
        try:
            if not receiver.is_async:
                return receiver.method(message)
            return await receiver.method(message)
        except Postponed:
            self.messages -= 1  # It will come again.
            raise
        except Undeliverable:
            raise
        except BaseException as raised:
            error = as_failure(raised)
            if not isinstance(error, Exception):
                raise
            if self.policy == "resume":
                self.failures += 1
            else:
                self.on_handler_failure(error)
            if error is raised:
                raise
            raise error from raised

    def awaited_by(self, owner: Scope) -> tuple[Mailbox, ...]:
        """What an owner that lets go waits for."""
        if owner.is_guest:
            return (self.mailbox,)
        return self.mailboxes

    def _has_home(self, *, apart_from: Scope | None = None) -> bool:
        return any(not owner.is_guest and owner is not apart_from for owner in self.owners)

    def open(self) -> None:
        super().open()
        if self.lane and not self._has_home():
            self.lane.refuse(self._no_home())

    def _no_home(self) -> str:
        return f"{self.actor.name!r} only serves those who call it. To tell it something: await bus.spawn(actor)."

    async def _close_lane(self, lane: Mailbox) -> None:
        """Its last home lets go while guests keep it running. Told messages would escape that home's subscribers."""
        async with self.exclusive():
            lane.refuse(self._no_home())
            lane.pause()
            if lane.scope and not lane.waits_for_caller():
                lane.cancel()
                await end_task(lane)
            lane.discard()
            await self.announce_dead_letters()

    @defer_ctrl_c  # A Ctrl-C must not leave the lock held.
    def join(self, owner: Scope) -> bool:
        """Add an owner, if that takes no waiting."""
        with _ownership:
            self._refuse_second_loop(owner)
            if self.changing is not None:
                return False
            if self.owners and self.death is not None:
                raise ActorDied(
                    f"{self.actor.name!r} is dead. Spawn a new actor, or first let go of this one with bus.stop."
                ) from self.death
            if self.mailbox.refusal:
                if not self._is_trivial:
                    return False
                self.reset("start")
                self.open()
            self._add_owner(owner)
        return True

    def _refuse_second_loop(self, owner: Scope) -> None:
        """A mailbox's task belongs to one loop, and could not wake those who wait for it on another."""
        loop = next(iter(self.owners), owner).loop
        if loop is None or loop is owner.loop or not loop.is_running():
            return
        methods = [getattr(self.actor, name) for name in subscribers_of(self.actor)]
        methods += [receiver.method for receiver in self.receivers.values() if not receiver.concurrent]
        if self.mailbox.has_lifespan or any(map(is_async, methods)):
            raise RuntimeError(
                f"{self.actor.name!r} is running on another event loop, and an actor with a lifespan or async methods "
                "serves one at a time. Create one for each loop, or make it a plain class if it needs no mailbox."
            )

    def _add_owner(self, owner: Scope) -> None:
        self.owners[owner] = None
        if self.lane and self.lane.refusal and self.state in UP and not owner.is_guest:
            self.lane.open()
        if self.own_scope and self.own_scope.is_open:
            self.own_scope.add_parent(owner)

    async def acquire(self, owner: Scope) -> None:
        """Add an owner, and start the actor unless it is running."""
        while self.changing is not None:
            self._refuse_second_loop(owner)
            await self.changing.wait()
        if self.join(owner):
            return
        async with self.exclusive():
            self._add_owner(owner)
            try:
                await self.start(owner)
            except BaseException:
                try:
                    await self.stop()
                finally:
                    del self.owners[owner]
                raise

    @defer_ctrl_c
    def _leave(self, owner: Scope) -> bool:
        """Remove an owner, if that takes no waiting."""
        with _ownership:
            if len(self.owners) == 1:
                if not self._is_trivial or not self.is_at_rest():
                    return False
                self.stop_at_once()
            del self.owners[owner]
        if self.own_scope:
            self.own_scope.remove_parent(owner)
        return True

    async def release(self, owner: Scope) -> None:
        """Remove an owner. The last one stops the actor. Each hears of a death that came while it was one."""
        await self.wait_for_change()
        while self.changing is not None:
            await self.changing.wait()
        if self.lane and not self.lane.refusal and len(self.owners) > 1 and not self._has_home(apart_from=owner):
            await self._close_lane(self.lane)
        if owner in self.owners and not self._leave(owner):
            async with self.exclusive():
                try:
                    await self.stop()
                finally:
                    del self.owners[owner]
        if self.death is not None and self.owners_raise_death:
            raise ActorDied(f"{self.actor.name!r} failed for good ({type(self.death).__name__}).") from self.death

    async def check_parent(self, parent: Supervisor) -> None:
        name = self.actor.name
        if parent.mailbox.refusal:
            raise ActorDied(f"The parent of {name!r} must be running. {parent.mailbox.refusal}")
        if parent.current_step() is None:
            await parent.until_up()
        if self.parent not in (None, parent):
            raise ValueError(f"{name!r} has another parent already. Stop it first, or spawn a new actor.")
        if parent in self.family():
            raise ValueError(f"{name!r} cannot be a child of itself or of its own descendant. Give another parent.")
