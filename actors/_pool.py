"""A member of a `Pool` of agents.

An agent remembers its conversation, so one that took several people's prompts would show each of them the others'.
A member of such a pool is therefore no agent. It takes one prompt at a time, as an agent does, and gives it to the
agent of that prompt's conversation, which the pool's factory makes.

That agent is stopped after the prompt, unless its session is paused. Then it goes on running apart from the member,
so that it can be answered, and later prompts of its conversation wait in its own queue.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from hookbus import Actor, Bus, Result, receive
from hookbus.lowlevel import Lane, Postponed

from ._engine.caller import caller
from ._engine.prompt import Prompt
from ._engine.runner import Runner
from ._errors import StoreError
from ._journal.writer import check_session_id

_SWEEP_EVERY = 60.0  # Seconds between looks for paused conversations that have been answered since.


class _Sweep:
    pass


class PoolMember(Actor):
    def __init__(self, first: Runner, factory: Callable[[], Any], key: Callable[[Any], Hashable] | None) -> None:
        self._first = _unused(first)
        self.name, self.capacity = self._first.setup.name, self._first.setup.agent.capacity
        self._factory, self._key = factory, key
        self._lane = Lane(self)
        self._bus = Bus(self.name)
        self._is_open = False
        self._current: Hashable = None  # The conversation that has the turn.
        self._running: dict[Hashable, Runner] = {}
        self._unstored: dict[Hashable, Runner] = {}  # With no store, a key's conversation is nowhere but in its agent.

    @property
    def paused(self) -> list[Actor]:
        return [runner.setup.agent for runner in self._running.values() if runner.journal.session.interrupts]

    async def on_spawn(self, bus: Bus) -> None:
        await self._bus.open(self)
        try:
            # This one gets no prompt. It shows at once whether the factory's agents can start, and keeps open what
            # they all share, such as an MCP server.
            await self._bus.spawn(self._first.setup.agent)
        except BaseException:
            await self._bus.aclose()
            raise
        self._is_open = True
        bus.schedule(self, _Sweep(), after=_SWEEP_EVERY, every=_SWEEP_EVERY)

    async def on_stop(self) -> None:
        self._is_open = False
        await self._bus.aclose()

    @Lane.receive
    async def _take(self, prompt: Prompt) -> Result | None:
        if caller.get():
            return await self._take_as_delegate(prompt)
        is_told = self._lane.is_handling_told()
        if is_told and not self._is_open:
            raise Postponed  # It becomes a dead letter, with the rest of the queue.
        key = self._key(prompt) if self._key else None
        async with self._lane.turn():
            self._current = conversation = object() if key is None else key
            runner = self._running.get(conversation) or self._unstored.get(conversation) or self._new(key)
            agent = await self._bus.spawn(runner.setup.agent)
            self._running[conversation] = runner
            try:
                if not is_told:
                    return await self._bus.ask(agent, prompt)
                if not self._lane.repeats_in(Lane(agent)):
                    await self._bus.tell(agent, prompt)
                async with Lane(agent).turn():  # It comes once the prompt is done, or has to wait for an answer.
                    return None
            finally:
                self._current = None
                await self._stop_if_done(conversation)

    async def _take_as_delegate(self, prompt: Prompt) -> Result:
        """A delegate is a part of its asker's run, with no history. It waits for no turn, which that run may hold."""
        agent = await self._bus.spawn(self._new(None).setup.agent)
        try:
            return await self._bus.ask(agent, prompt)
        finally:
            await self._bus.stop(agent)

    def _new(self, key: Hashable) -> Runner:
        runner = _unused(self._factory()._runner)
        if key is not None and runner.journal.store is None:
            self._unstored[key] = runner
        elif key is not None:
            if not isinstance(key, str | int):
                raise TypeError(f"A key names a stored session, so it is a text or a number, not {type(key).__name__}.")
            runner.journal.session_id = f"{runner.setup.name}:{key}"
            check_session_id(runner.journal.session_id)
        return runner

    async def _stop_if_done(self, conversation: Hashable) -> None:
        runner = self._running.get(conversation)
        if runner and conversation != self._current and _is_done(runner):
            del self._running[conversation]
            await self._bus.stop(runner.setup.agent)

    @receive
    async def _sweep(self, tick: _Sweep) -> None:
        for conversation, runner in list(self._running.items()):
            lane = Lane(runner.setup.agent)
            if lane.is_empty():
                async with lane.turn():
                    with suppress(StoreError):
                        await runner.journal.refresh()  # Another process may have answered it.
                await self._stop_if_done(conversation)


def _is_done(runner: Runner) -> bool:
    return not runner.journal.session.interrupts and Lane(runner.setup.agent).is_empty()


def _unused(runner: Runner) -> Runner:
    if "session=" in runner.setup.of_a_session:
        raise TypeError(
            "In a Pool each prompt has a conversation of its own, or each key, so its agents take no session=. "
            "Leave it out, and give the pool key=lambda prompt: ... to say which prompts belong together."
        )
    if runner.setup.is_running or runner.journal.session.entries:
        raise TypeError("A pool's factory must return a new agent each time, as in Pool(lambda: Agent(model), 4).")
    return runner
