"""An agent's `tools=[...]`, gathered into tools by name and the actors that they need."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import anyio

from hookbus import Actor, AfterToolCallEvent, BeforeToolCallEvent, Bus, Explanation, Subscriber, Subscription, ToolSpec
from hookbus.lowlevel import Flag, is_own, subscribe_methods, subscribers_of

from ..tool import FunctionTool, Tool
from .methods import refuse_hidden_tool, tool_methods
from .patterns import check_subscribers
from .selector import Selector

_LONGEST_RELISTING = 5  # Seconds. After them a request goes out with the tools that are known.


class Toolbox:
    """A change replaces `by_name`, `specs` and `names`, so whoever holds the old ones can finish with them."""

    _has_started = False

    def __init__(self, given: Iterable[Any], hooks: object = ()) -> None:
        sources, self._holders = _sources(given)
        self._set(_joined({}, (source for source in sources if isinstance(source, Tool))))
        if holders := self.unoffered(hooks):
            sources += _sources(holders)[0]
            self._set(_joined({}, (source for source in sources if isinstance(source, Tool))))
        # An iterable actor, such as a connection to a server, knows its tools only once it runs.
        self._listings: list[_Listing] = [_Listing(source) for source in sources if not isinstance(source, Tool)]
        self._sources = sources
        self._checked: dict[type, object] = {}

    async def start(self, bus: Bus) -> None:
        """Spawn the tools and the actors behind them, whose lifespans must be open and whose guards subscribed."""
        await _enlist(bus, self._holders)
        for listing in self._listings:
            listing.tools = tuple(listing.actor)
        by_name = _joined({}, self._offered())
        for tool in by_name.values():
            await bus.spawn(tool, parent=_owner_of(tool))
        self._set(by_name)
        self._check(bus, bus.subscribers())
        self._has_started = True

    async def add(self, bus: Bus | None, given: Iterable[Any]) -> None:
        """Offer more tools, or none of them if a name is taken or an actor does not start.

        With no `bus` the agent is not running, and `start` will spawn them.
        """
        sources, holders = _sources(given)
        _joined(self.by_name, (source for source in sources if isinstance(source, Tool)))
        if bus:
            await _enlist(bus, holders)
        listings = [
            _Listing(source, tuple(source) if bus else ()) for source in sources if not isinstance(source, Tool)
        ]
        tools = [source for source in sources if isinstance(source, Tool)]
        tools += [tool for listing in listings for tool in listing.tools]
        if bus:
            for tool in tools:
                await bus.spawn(tool, parent=_owner_of(tool))
        # Nothing waits from here on, so a change that was made in the meantime is not lost.
        self._set(_joined(self.by_name, tools))
        self._sources, self._holders = [*self._sources, *sources], [*self._holders, *holders]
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
        found: dict[str, Tool] = {}
        toolboxes = [self]
        for toolbox in toolboxes:  # It grows on the way. Agents that hand to each other lead back to one that is in it.
            found |= {name: tool for name, tool in toolbox.by_name.items() if name not in found}
            for tool in toolbox.by_name.values():
                nested = getattr(tool, "toolbox", None)
                if isinstance(nested, Toolbox) and nested not in toolboxes:
                    toolboxes.append(nested)
        return found

    def explained(self, explanation: Explanation) -> Explanation:
        """Put the tools that each `Selector` covers in its place."""
        tools = self.reachable()
        for subscribers in explanation.values():
            for subscriber in subscribers:
                if subscriber.tools and isinstance(selector := subscriber.tools[0], Selector):
                    covered = [name for name, tool in tools.items() if selector.covers(name, tool._tool_origin)]
                    subscriber.tools = tuple(covered) or ("(none)",)
        return explanation

    def subscribe(self, bus: Bus, *given: Any, **options: Any) -> Subscription:
        """`Bus.subscribe`, with the checks that an agent's start makes of what was there before."""
        if holders := self.unoffered(given):
            raise TypeError(f"{type(holders[0]).__name__} has tools, which cannot be offered here. List it in tools=.")
        known = {id(subscriber) for subscriber in bus.subscribers()}
        subscription: Subscription = bus.subscribe(*given, **options)
        try:
            if self._has_started:
                self._check(bus, [subscriber for subscriber in bus.subscribers() if id(subscriber) not in known])
        except ValueError:
            subscription.unsubscribe()
            raise
        return subscription

    def check_shared(self, bus: Bus) -> None:
        """A bus that agents share may have got more subscribers since this one started."""
        for kind in (BeforeToolCallEvent, AfterToolCallEvent):
            heard = bus.subscribers(kind)  # It is the same object until a subscription changes.
            if heard is not self._checked.get(kind):
                self._check(bus, [subscriber for subscriber in heard if not is_own(bus, subscriber)])
                self._checked[kind] = heard

    def _check(self, bus: Bus, subscribers: Iterable[Subscriber]) -> None:
        if picky := [subscriber for subscriber in subscribers if subscriber.tools or subscriber._check]:
            check_subscribers(self.reachable(), bus, picky)

    def unoffered(self, hooks: object) -> list[object]:
        """The objects among the hooks that have `@tool` methods, of which none is offered here or by a delegate."""
        if isinstance(hooks, list | tuple):
            return [holder for each in hooks for holder in self.unoffered(each)]
        methods = [getattr(tool, "function", tool) for tool in tool_methods(hooks)]
        if not methods:
            return []
        # `ToolSearch` needs its tool in each agent that lists it, though a delegate has it too.
        offered = self.by_name if getattr(hooks, "_offers_to_each_agent", False) else self.reachable()
        return [] if any(getattr(tool, "function", tool) in methods for tool in offered.values()) else [hooks]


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


def _sources(given: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """The tools and the iterable actors; and the objects that hold them, whose subscribers come along."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError("tools takes a list, as in tools=[search].")
    if isinstance(given, Actor) or (type(given) not in (list, tuple) and subscribers_of(given)):
        given = [given]
    holders: dict[int, Any] = {}
    return list(_flatten(given, holders)), list(holders.values())


async def _enlist(bus: Bus, holders: list[Any]) -> None:
    for holder in holders:
        if isinstance(holder, Actor):
            await bus.spawn(holder)
        else:
            subscribe_methods(bus, holder)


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


def _flatten(given: Iterable[Any], holders: dict[int, Any]) -> Iterator[Any]:
    for item in given:
        if isinstance(item, FunctionTool) and item._unbound:
            raise TypeError(
                f"The tool {item.name} is a method. Take it from an instance: tools=[instance.{item.name}]."
            )
        holder = getattr(item.function, "__self__", None) if isinstance(item, FunctionTool) else item
        if not isinstance(holder, ModuleType | None):
            holders[id(holder)] = holder
        if isinstance(item, Tool):
            yield item
        elif isinstance(item, type):
            raise TypeError(f"{item.__name__} is a class, not a tool. Create one: tools=[{item.__name__}()].")
        elif methods := tool_methods(item):
            yield from methods
        elif isinstance(item, Iterable) and not isinstance(item, str | bytes | dict):
            yield from [item] if isinstance(item, Actor) else _flatten(item, holders)
        elif hasattr(item, "as_tool"):
            raise TypeError("An agent is not a tool. Use agent.as_tool().")
        elif isinstance(item, dict):
            raise TypeError(
                "A dict is not a tool. One that runs on the provider's servers cannot be guarded: see Claude."
            )
        elif not subscribers_of(item):
            refuse_hidden_tool(item)
            name = getattr(item, "__name__", f"A {type(item).__name__}")
            raise TypeError(f"{name} is not a tool. Mark the function, or the object's methods, with @tool.")
