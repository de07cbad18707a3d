"""An agent's `tools=[...]`, gathered into tools by name and the actors that they need."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import anyio

from hookbus import Actor, Bus, Explanation, Subscriber, ToolSpec
from hookbus.lowlevel import Flag

from ..tool import FunctionTool, Tool
from .methods import marked_names, refuse_hidden_tool, tool_methods
from .origin import Origin
from .selector import Selector

_LONGEST_RELISTING = 5  # Seconds. After them a request goes out with the tools that are known.


class Toolbox:
    """A change replaces `by_name`, `specs` and `names`, so whoever holds the old ones can finish with them."""

    def __init__(self, given: Iterable[Any]) -> None:
        sources = _sources(given)
        # An iterable actor, such as a connection to a server, knows its tools only once it runs.
        self._listings: list[_Listing] = [_Listing(source) for source in sources if not isinstance(source, Tool)]
        self._sources = sources
        self._set(_joined({}, (source for source in sources if isinstance(source, Tool))))

    async def start(self, bus: Bus) -> None:
        """Spawn the tools and the actors behind them, whose lifespans must be open and whose guards subscribed."""
        await _spawn_owners(bus, self._sources)
        for listing in self._listings:
            listing.tools = tuple(listing.actor)
        by_name = _joined({}, self._offered())
        for tool in by_name.values():
            await bus.spawn(tool, parent=_owner_of(tool))
        self._set(by_name)

    async def add(self, bus: Bus, given: Iterable[Any]) -> None:
        """Offer more tools, or none of them if a name is taken or an actor does not start."""
        sources = _sources(given)
        _joined(self.by_name, (source for source in sources if isinstance(source, Tool)))
        await _spawn_owners(bus, sources)
        listings = [_Listing(source, tuple(source)) for source in sources if not isinstance(source, Tool)]
        tools = [source for source in sources if isinstance(source, Tool)]
        tools += [tool for listing in listings for tool in listing.tools]
        for tool in tools:
            await bus.spawn(tool, parent=_owner_of(tool))
        # Nothing waits from here on, so a change that was made in the meantime is not lost.
        self._set(_joined(self.by_name, tools))
        self._sources = [*self._sources, *sources]
        self._listings = [*self._listings, *listings]

    async def remove(self, bus: Bus, names: Iterable[str]) -> None:
        """Stop offering these tools. Their actors run on, with their guards, for the calls that were offered."""
        names = list(names)
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"remove_tools takes names, as in remove_tools('search'), not {name!r}.")
            if name not in self.by_name:
                raise ValueError(f"There is no tool named {name!r}. The tools are: {', '.join(self.names) or 'none'}.")
        gone = {id(self.by_name[name]) for name in names}
        self._sources = [source for source in self._sources if id(source) not in gone]
        for listing in self._listings:
            listing.removed.update(tool.name for tool in listing.tools if id(tool) in gone)
        self._set({name: tool for name, tool in self.by_name.items() if name not in names})

    @property
    def stale(self) -> bool:
        """Whether an iterable actor now has other tools than those that are offered, or is about to."""
        if not self._listings:
            return False
        return any(each.relisted is not None or tuple(each.actor) != each.tools for each in self._listings)

    async def refresh(self, bus: Bus) -> None:
        """Offer what the iterable actors have now. A newcomer whose name is taken is left out, with a warning."""
        for listing in self._listings:
            if listing.relisted is not None:
                with anyio.move_on_after(_LONGEST_RELISTING):
                    await listing.relisted.wait()
            tools = tuple(listing.actor)
            if tools == listing.tools:
                continue
            for tool in tools:
                await bus.spawn(tool, parent=_owner_of(tool))
            by_name = {name: tool for name, tool in self.by_name.items() if tool not in listing.tools or tool in tools}
            taken = []
            for tool in tools:
                if tool.name not in listing.removed and by_name.setdefault(tool.name, tool) is not tool:
                    taken.append(tool.name)
            listing.tools = tools
            self._set(by_name)
            for name in taken:
                warnings.warn(f"The new tool {name!r} is left out, since another has that name.", stacklevel=1)

    def _offered(self) -> Iterator[Tool]:
        listings = {id(listing.actor): listing for listing in self._listings}
        for source in self._sources:
            if isinstance(source, Tool):
                yield source
            else:
                listing = listings[id(source)]
                yield from (tool for tool in listing.tools if tool.name not in listing.removed)

    def _set(self, by_name: dict[str, Tool]) -> None:
        self.by_name = by_name
        self.specs: tuple[ToolSpec, ...] = tuple(tool.spec for tool in by_name.values())
        self.names = tuple(by_name)

    def reachable(self) -> dict[str, Tool]:
        """These tools and their delegates' tools, by name."""
        found = dict(self.by_name)
        for tool in self.by_name.values():
            if isinstance(nested := getattr(tool, "toolbox", None), Toolbox):
                found |= {name: inner for name, inner in nested.reachable().items() if name not in found}
        return found

    def _origins(self) -> dict[str, Origin]:
        return {name: tool._tool_origin for name, tool in self.reachable().items()}

    def explained(self, explanation: Explanation) -> Explanation:
        """Put the tools that each `Selector` covers in its place."""
        tools = self._origins()
        for subscribers in explanation.values():
            for subscriber in subscribers:
                if subscriber.tools and isinstance(selector := subscriber.tools[0], Selector):
                    covered = [name for name, origin in tools.items() if selector.covers(name, origin)]
                    subscriber.tools = tuple(covered) or ("(none)",)
        return explanation

    def warn_of_idle_tools(self, hooks: object) -> None:
        """An actor among the tools brings its subscribers along, so people expect the reverse too."""
        for plugin in hooks if isinstance(hooks, list | tuple) else [hooks]:
            names = marked_names(plugin)
            if names and set(names).isdisjoint(self.reachable()):
                name = type(plugin).__name__
                warnings.warn(f"{name} has tools ({', '.join(names)}). List it in tools= to offer them.", stacklevel=3)

    def warn_of_idle_filters(self, subscribers: Sequence[Subscriber], own_scope: str) -> None:
        """A guard whose filter has a typo guards nothing. One on a shared bus may be meant for another agent."""
        complaints: list[str] = []
        for subscriber in subscribers:
            for glob in subscriber.tools or ():
                if isinstance(glob, Selector):
                    complaints += glob.complaints(self._origins(), subscriber.scope == own_scope)
                    continue
                names = list(self.reachable())
                if any(fnmatchcase(name, glob) for name in names):
                    continue
                own = subscriber.scope == own_scope
                near = difflib.get_close_matches(glob, names, cutoff=0.4 if own else 0.85)
                if own or near:
                    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
                    warnings.warn(f"{subscriber.name}: tools={glob!r} matches no tool.{hint}", stacklevel=4)
        for complaint in dict.fromkeys(complaints):  # Many rules may name one missing tool.
            warnings.warn(complaint, stacklevel=4)


class _Listing:
    """An iterable actor, the tools that it last had, and the names among them that the user took away."""

    def __init__(self, actor: Any, tools: tuple[Tool, ...] = ()) -> None:
        self.actor = actor
        self.tools = tools
        self.removed: set[str] = set()

    @property
    def relisted(self) -> Flag | None:
        """What to wait for, if the actor knows that its tools have changed and is still finding out how."""
        return getattr(self.actor, "_relisted", None)


def _sources(given: Iterable[Any]) -> list[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError("tools takes a list, as in tools=[search].")
    if isinstance(given, Actor):
        given = [given]
    return list(_flatten(given))


async def _spawn_owners(bus: Bus, sources: list[Any]) -> None:
    for source in sources:
        if not isinstance(source, Tool):
            await bus.spawn(source)
        elif (owner := _owner_of(source)) is not None:
            await bus.spawn(owner)


def _owner_of(tool: Tool) -> Actor | None:
    """The actor whose method this tool is. As its child, the tool runs only while that actor does."""
    if isinstance(tool, FunctionTool):
        owner = getattr(tool.function, "__self__", None)
        if isinstance(owner, Actor):
            return owner
    return None


def _joined(present: dict[str, Tool], tools: Iterable[Tool]) -> dict[str, Tool]:
    by_name = dict(present)
    for tool in tools:
        if by_name.setdefault(tool.name, tool) is not tool or tool.name in present:
            raise ValueError(
                f"Two tools are named {tool.name!r}. Rename one: @tool(name='...'), or give its set a prefix=."
            )
    return by_name


def _flatten(given: Iterable[Any]) -> Iterator[Any]:
    for item in given:
        if isinstance(item, FunctionTool) and item._unbound:
            raise TypeError(
                f"The tool {item.name} is a method. Take it from an instance: tools=[instance.{item.name}]."
            )
        if isinstance(item, Tool):
            yield item
        elif isinstance(item, type):
            raise TypeError(f"{item.__name__} is a class, not a tool. Create one: tools=[{item.__name__}()].")
        elif methods := tool_methods(item):
            yield from methods
        elif isinstance(item, Iterable) and not isinstance(item, str | bytes | dict):
            yield from [item] if isinstance(item, Actor) else _flatten(item)
        elif hasattr(item, "as_tool"):
            raise TypeError("An agent is not a tool. Use agent.as_tool().")
        elif isinstance(item, dict):
            raise TypeError(
                "A dict is not a tool. One that runs on the provider's servers cannot be guarded: see Claude."
            )
        else:
            refuse_hidden_tool(item)
            name = getattr(item, "__name__", f"A {type(item).__name__}")
            raise TypeError(f"{name} is not a tool. Mark the function, or the object's methods, with @tool.")
