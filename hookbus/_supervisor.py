"""An actor's life: started by its first owner, restarted within a budget, stopped by its last."""

from __future__ import annotations

import contextvars
import functools
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import trio

from ._actor import Actor, Receiver, receivers_of
from ._errors import ActorDied
from ._mailbox import Mailbox, is_cancellation
from .adapters import current_adapter

if TYPE_CHECKING:
    from ._bus import Bus

_FIRST_BACKOFF = 0.05

# A module's tools are actors, and every thread that runs an event loop may own them at once.
_ownership = threading.Lock()


def supervisor_of(actor: Actor) -> Supervisor:
    try:
        supervisor: Supervisor = actor.__dict__["_supervisor"]
        if supervisor and supervisor.actor is actor:  # A copy of an actor has its original's, or None.
            return supervisor
        del actor.__dict__["_supervisor"]
    except (KeyError, AttributeError):
        if not isinstance(actor, Actor):
            fix = f"Create one: {actor.__name__}()." if isinstance(actor, type) else "Subclass hookbus.Actor."
            raise TypeError(f"A {type(actor).__name__} is not an actor. {fix}") from None
    actor.__dict__.setdefault("_supervisor", Supervisor(actor))  # Another thread may have been quicker.
    return supervisor_of(actor)


class Supervisor:
    def __init__(self, actor: Actor) -> None:
        kind = type(actor)
        self.actor = actor
        self.receivers = receivers_of(actor)
        self.resident = kind.lifespan is not Actor.lifespan
        self.trivial = not self.resident and kind.on_spawn is Actor.on_spawn and kind.on_stop is Actor.on_stop
        self.mailbox = Mailbox(actor.name, actor.capacity, resident=self.resident)
        self.mailbox.refusal = f"{actor.name!r} is not running. Start it: await bus.spawn(actor)."
        self.mailbox.idle = False
        self.owners: dict[Bus, None] = {}
        self.bus: Bus | None = None  # The actor's own, if it has opened one under its owners.
        self.up = False
        self.death: Exception | None = None
        self.messages = self.failures = self.restarts = 0
        self._change: trio.Event | None = None  # Set when the start or stop that is under way has ended.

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

    async def handle(self, receiver: Receiver, message: object) -> Any:
        self.messages += 1
        try:
            return await receiver.method(message) if receiver.is_async else receiver.method(message)
        except Exception:
            self.failures += 1
            raise

    async def ask(self, message: object) -> Any:
        receiver = self.receivers.get(type(message)) or self.receiver(message)
        if receiver.concurrent:
            if not self.up:
                await self.mailbox.call(trio.lowlevel.checkpoint)  # Outlasts a restart, or raises `ActorDied`.
        elif receiver.is_async or not self.mailbox.idle:
            return await self.mailbox.call(functools.partial(self.handle, receiver, message))
        return await self.handle(receiver, message)

    def join(self, bus: Bus) -> bool:
        """Add an owner, if that takes no waiting."""
        with _ownership:
            if self._change is not None or not (self.owners or self.trivial):
                return False
            if not self.owners:
                self.mailbox.refusal, self.mailbox.idle, self.up = None, not self.mailbox.letters, True
            self.owners[bus] = None
        if self.bus and self.bus._is_open:
            self.bus._scope.add_parent(bus._scope)
        return True

    def _leave(self, bus: Bus) -> bool:
        """Remove an owner, if that takes no waiting."""
        with _ownership:
            if len(self.owners) == 1:
                if not self.trivial or self.mailbox.scope:
                    return False
                self.mailbox.refusal, self.mailbox.idle, self.up = f"{self.actor.name!r} has stopped.", False, False
            del self.owners[bus]
        if self.bus:
            self.bus._scope.remove_parent(bus._scope)
        return True

    async def start(self, bus: Bus) -> None:
        while self._change is not None:
            await self._change.wait()
        if not self.join(bus):
            await self._changing(functools.partial(self._start, bus))

    async def stop(self, bus: Bus) -> None:
        """Remove an owner. The last one stops the actor. Each hears of a death that came while it was one."""
        while self._change is not None:
            await self._change.wait()
        if bus in self.owners and not self._leave(bus):
            await self._changing(functools.partial(self._stop, bus))
        if self.death:
            raise ActorDied(f"{self.actor.name!r} failed for good ({type(self.death).__name__}).") from self.death

    async def _changing(self, change: Callable[[], Awaitable[None]]) -> None:
        self._change = done = trio.Event()
        try:
            await change()
        finally:
            self._change = None
            done.set()

    async def _start(self, bus: Bus) -> None:
        self.owners[bus] = None
        self.death = self.mailbox.refusal = None
        try:
            if self.resident:
                ready = trio.Event()
                self.mailbox.scope = trio.CancelScope()
                context = contextvars.Context()  # It outlives its spawner, so it takes only the adapter along.
                context.run(current_adapter.set, current_adapter.get())
                trio.lowlevel.spawn_system_task(
                    self._supervise, self.mailbox.scope, ready, name=self.actor.name, context=context
                )
                await ready.wait()
                if self.death:
                    raise self.death
            else:
                self.up = self.mailbox.idle = True
            await self.actor.on_spawn(bus)
        except BaseException:
            if self.mailbox.scope and not self.up:
                self.mailbox.scope.cancel()
            await self._close(bus)
            raise

    async def _stop(self, bus: Bus) -> None:
        try:
            await self.actor.on_stop()
        finally:
            await self._close(bus)

    async def _close(self, bus: Bus) -> None:
        self.up = False
        await self.mailbox.close(self.mailbox.refusal or f"{self.actor.name!r} has stopped.")
        del self.owners[bus]

    async def _supervise(self, scope: trio.CancelScope, ready: trio.Event) -> None:
        failed_at: list[float] = []
        try:
            with scope:
                while (error := await self._live(ready)) is not None:
                    moment = trio.current_time()
                    failed_at = [then for then in failed_at if moment - then < self.actor.restart_window] + [moment]
                    if self.mailbox.refusal or len(failed_at) > self.actor.max_restarts:
                        self.death = error
                        self.mailbox.refusal = f"{self.actor.name!r} is dead: its lifespan kept failing."
                        self.mailbox.fail_queued()
                    if ready.is_set():
                        await self._report(error)
                    if self.death:
                        return
                    self.restarts += 1
                    await trio.sleep(_FIRST_BACKOFF * 2 ** (len(failed_at) - 1))
        finally:
            self.mailbox.retire()
            ready.set()

    async def _live(self, ready: trio.Event) -> Exception | None:
        adapter = current_adapter.get()
        try:
            async with adapter.enter(self.actor.lifespan) if adapter else self.actor.lifespan():
                self.up = True
                ready.set()
                try:
                    await self.mailbox.serve()
                finally:
                    self.up = False
        except BaseException as error:
            if is_cancellation(error):
                raise
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            return error if isinstance(error, Exception) else ActorDied(f"Its lifespan raised {type(error).__name__}.")
        return None if self.mailbox.refusal else ActorDied(f"The lifespan of {self.actor.name!r} ended by itself.")

    async def _report(self, error: Exception) -> None:
        self.failures += 1
        # With a short leash, since a subscriber to the report may be waiting for this very actor.
        with trio.move_on_after(0):
            for bus in list(self.owners):
                await bus._report(None, error, self.actor.name, "actor_died" if self.death else "actor_restarted")
