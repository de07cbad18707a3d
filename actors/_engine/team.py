"""The agent that is answering in one invocation: the one that was invoked, or one that a handoff has led to.

A handoff changes the model, the instructions and the tools, and nothing else: the run, its history, its states and its
limits go on. The other agent works on a bus under both its own and that of the agent which handed to it, so a handoff
sheds no subscriber. Handing back to an agent on that route cuts the route there. The journal names the route's agents,
and `reachable` finds them again after a restart.
"""

from __future__ import annotations

from contextlib import AsyncExitStack
from itertools import takewhile
from typing import Any

from hookbus import Bus, ToolSpec
from hookbus.lowlevel import GuestBus

from .. import journal as j
from .._errors import SessionError
from .._journal.writer import Journal
from .._tools.origin import Origin
from .._tools.output import OutputType
from ..tool import FunctionTool
from .setup import Setup, screen


class Handoff(FunctionTool):
    """What `as_tool(handoff=True)` makes. The engine hands the conversation on when a call to it has succeeded."""

    def __init__(self, target: Setup, **options: Any) -> None:
        async def hand_over(prompt: str = "") -> str:
            """Hand the conversation over.

            Args:
                prompt: A note for that agent, if it needs one. It sees this whole conversation.
            """
            return f"The conversation is now with {target.name}."

        super().__init__(hand_over, idempotent=True, **options)
        self.target = target
        self.toolbox = target.toolbox
        self._tool_origin = Origin("agent", target.name)


def reachable(first: Setup) -> dict[str, Setup]:
    """This agent, and all to which handoffs lead from it, by name."""
    found, unvisited = {first.name: first}, [first]
    while unvisited:
        for tool in unvisited.pop().toolbox.by_name.values():
            if not isinstance(tool, Handoff):
                continue
            if tool.target.name not in found:
                unvisited.append(tool.target)
            if found.setdefault(tool.target.name, tool.target).agent is not tool.target.agent:
                raise ValueError(f"Handoffs lead to two agents named {tool.target.name!r}. Give each its own name=.")
    return found


async def start_handoffs(first: Setup) -> None:
    """Start the agents that this one can hand to, and keep them running until it stops.

    One that has begun to start has an owner already. Owning it too could make two agents keep each other running.
    """
    for setup in reachable(first).values():
        if setup.guests is None and first.guests is not None:
            setup.require_no_session(handoff=True)
            first.guests.append(await host(setup))


class Team(AsyncExitStack):
    """`setup` and `bus` are those of the agent that is answering. Leaving it closes the buses that it has opened."""

    _stored_system: str | None = None
    _route: tuple[str, ...] = ()

    def __init__(self, setup: Setup, bus: Bus) -> None:
        super().__init__()
        self.setup, self.bus = setup, bus
        self._first = setup
        self._members: dict[tuple[str, ...], tuple[Setup, Bus]] = {(): (setup, bus)}  # By the route to each.

    def way_to(self, name: str) -> tuple[str, ...]:
        """The agents that lie between the first and this one, if the conversation is handed to it now."""
        if name == self._first.name:
            return ()
        return tuple(takewhile(lambda other: other != name, self._route))

    async def hand_to(self, route: tuple[str, ...], journal: Journal) -> None:
        """Let the last agent of this route answer, or the first agent if it is empty."""
        if self._first.name in route:
            route = route[route.index(self._first.name) + 1 :]
        self.setup, self.bus = await self._member(route, journal)
        self._route = route

        system = self.setup.system if isinstance(self.setup.system, str) else None
        stored = journal.session._equipment.get(self.setup.name)
        if system and not (stored and stored.system == system):
            system = await screen(self.bus, self.setup, journal, "system", system)
        self._stored_system = system

    def equipment(self, specs: tuple[ToolSpec, ...], output: OutputType | None) -> j.Equipment:
        return j.Equipment(self.setup.model.id, self._stored_system, specs, output.schema if output else None)

    async def keep_running(self, setup: Setup) -> None:
        """Start an agent that nobody has started, and in any case keep it from stopping while it is needed here."""
        self.push_async_callback((await host(setup)).aclose)

    async def open(self, bus: Bus, *parents: Bus, inherit: Bus | None = None) -> Bus:
        await bus.open(*parents, inherit=inherit)
        self.push_async_callback(bus.aclose)
        return bus

    async def _member(self, route: tuple[str, ...], journal: Journal) -> tuple[Setup, Bus]:
        if route not in self._members:
            before, its_bus = await self._member(route[:-1], journal)
            name = route[-1]
            setup = reachable(self._first).get(name)
            if setup is None:
                raise SessionError(
                    f"The session {journal.session_id!r} was handed to the agent {name!r}, to which no handoff leads "
                    f"from {self._first.name!r}. List Agent(..., name={name!r}).as_tool(handoff=True) among the tools."
                )
            setup.require_no_session(handoff=True)
            await start_handoffs(self._first)
            await self.keep_running(setup)
            self._members[route] = setup.within(before), await self.open(Bus(name), its_bus, setup.bus)
        return self._members[route]


async def host(setup: Setup) -> Bus:
    """A bus of its own, so that another agent's hooks do not take this one's session for theirs."""
    home = GuestBus(setup.name)
    home.subscribe(setup.agent)
    await home.open()
    return home
