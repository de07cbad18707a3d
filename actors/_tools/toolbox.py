"""An agent's `tools=[...]`, gathered into tools by name and the actors that they need."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence, Set
from types import ModuleType
from typing import Any

import anyio

from hookbus import Actor, AfterToolCallEvent, BeforeToolCallEvent, Bus, Explanation, Subscriber, Subscription, ToolSpec
from hookbus.lowlevel import Flag, is_own, subscribe_methods, subscribers_of

from ..tool import FunctionTool, Tool
from .methods import refuse_hidden_tool, tool_methods
from .origin import Selector
from .patterns import check_subscribers

_LONGEST_RELISTING = 5  # Seconds. After them a request goes out with the tools that are known.


class Toolbox:
    """A change replaces `by_name`, `specs` and `names`, so whoever holds the old ones can finish with them."""

    _has_started = False

    def __init__(self, given: Iterable[Any], hooks: object = ()) -> None:
        self._holders: list[Any] = []  # The objects that have the tools, whose subscribers come along.
        self._checked: dict[type, object] = {}
        self._set(_sources(given, self._holders))
        if holders := self.unoffered(hooks):
            self._set(self._sources + _sources(holders, []))

    async def start(self, bus: Bus) -> None:
        """Spawn the tools and the actors behind them, whose lifespans must be open and whose guards subscribed."""
        await _start(bus, self._sources, self._holders)
        self._set(self._sources)
        self._check(bus, bus.subscribers())
        self._has_started = True

    async def add(self, bus: Bus | None, given: Iterable[Any]) -> None:
        """Offer more tools, or none of them if a name is taken or an actor does not start.

        With no `bus` the agent is not running, and `start` will spawn them.
        """
        holders: list[Any] = []
        sources = _sources(given, holders)
        if bus:
            _by_name(self._sources + sources)
            await _start(bus, sources, holders)
        # Nothing waits from here on, so a change that was made in the meantime is not lost.
        self._set(self._sources + sources)
        self._holders += holders

    def remove(self, names: Sequence[str]) -> None:
        """Stop offering these tools. Their actors run on, with their guards, for the calls that were offered."""
        for name in names:
            if not isinstance(name, str):
                raise TypeError(f"remove_tools takes names, as in remove_tools('search'), not {name!r}.")
            if name not in self.by_name:
                raise ValueError(f"There is no tool named {name!r}. The tools are: {', '.join(self.names) or 'none'}.")
        for listing in self._listings:
            listing.removed.update(tool.name for tool in listing if tool.name in names)
        self._set([source for source in self._sources if isinstance(source, _Listing) or source.name not in names])

    @property
    def stale(self) -> bool:
        """Whether an iterable actor now has other tools than those that are offered, or is about to."""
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
            others = self.by_name.keys() - {tool.name for tool in listing}
            listing.tools, listing.taken = tools, others & {tool.name for tool in tools}
            self._set(self._sources)
            for name in listing.taken - listing.removed:
                warnings.warn(f"The new tool {name!r} is left out, since another has that name.", stacklevel=1)

    def _set(self, sources: list[Tool | _Listing]) -> None:
        self.by_name = _by_name(sources)
        self.specs: tuple[ToolSpec, ...] = tuple(tool.spec for tool in self.by_name.values())
        self.names = tuple(self.by_name)
        self._sources: list[Tool | _Listing] = sources
        self._listings = [source for source in sources if isinstance(source, _Listing)]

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
    """An iterable actor, such as a connection to a server, which knows its tools only once it runs.

    Attributes:
        tools: Those that it last had.
        removed: The names among them that the user took away.
        taken: The names among them that other tools had first.
    """

    tools: tuple[Tool, ...] = ()
    taken: Set[str] = frozenset()

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.removed: set[str] = set()

    def __iter__(self) -> Iterator[Tool]:
        return (tool for tool in self.tools if tool.name not in self.removed and tool.name not in self.taken)

    @property
    def relisted(self) -> Flag | None:
        """What to wait for, if the actor knows that its tools have changed and is still finding out how."""
        return getattr(self.actor, "_relisted", None)


def _by_name(sources: list[Tool | _Listing]) -> dict[str, Tool]:
    by_name: dict[str, Tool] = {}
    for source in sources:
        for tool in source if isinstance(source, _Listing) else [source]:
            if by_name.setdefault(tool.name, tool) is not tool:
                fix = "Rename one: @tool(name='...'), or give its set a prefix=."
                raise ValueError(f"Two tools are named {tool.name!r}. {fix}")
    return by_name


async def _start(bus: Bus, sources: list[Tool | _Listing], holders: list[Any]) -> None:
    for holder in {id(holder): holder for holder in holders}.values():
        if isinstance(holder, Actor):
            await bus.spawn(holder)
        else:
            subscribe_methods(bus, holder)
    for source in sources:
        if isinstance(source, _Listing):
            source.tools = tuple(source.actor)
    for tool in _by_name(sources).values():
        await bus.spawn(tool, parent=_owner_of(tool))


def _owner_of(tool: Tool) -> Actor | None:
    """The actor whose method this tool is. As its child, the tool runs only while that actor does."""
    owner = getattr(tool.function, "__self__", None) if isinstance(tool, FunctionTool) else None
    return owner if isinstance(owner, Actor) else None


def _sources(given: Iterable[Any], holders: list[Any]) -> list[Tool | _Listing]:
    """What `tools=` was given, flattened. The objects that hold the tools are added to `holders`."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError("tools takes a list, as in tools=[search].")
    if isinstance(given, Actor) or (type(given) not in (list, tuple) and subscribers_of(given)):
        given = [given]
    return list(_flatten(given, holders))


def _flatten(given: Iterable[Any], holders: list[Any]) -> Iterator[Tool | _Listing]:
    for item in given:
        if isinstance(item, FunctionTool) and item._unbound:
            raise TypeError(
                f"The tool {item.name} is a method. Take it from an instance: tools=[instance.{item.name}]."
            )
        holder = getattr(item.function, "__self__", None) if isinstance(item, FunctionTool) else item
        if not isinstance(holder, ModuleType | None):
            holders.append(holder)
        if isinstance(item, Tool):
            yield item
        elif isinstance(item, type):
            raise TypeError(f"{item.__name__} is a class, not a tool. Create one: tools=[{item.__name__}()].")
        elif methods := tool_methods(item):
            yield from methods
        elif isinstance(item, Iterable) and not isinstance(item, str | bytes | dict):
            yield from [_Listing(item)] if isinstance(item, Actor) else _flatten(item, holders)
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
