"""Whether subscribers' `tools=` patterns name tools that the agent has. A guard whose pattern has a typo guards
nothing.

An agent's own patterns must each match one of its tools or its delegates'. One on a bus that agents share may be meant
for another of them, so it is refused only if it looks like a slip: it is nearly the name of a tool that its subscriber
does not hear, or it could be no tool's name.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from hookbus import Bus, Subscriber
from hookbus.lowlevel import Maybe, is_own

from ..tool import Tool
from .origin import Selector

_NO_GLOB = re.compile(r"[|,\s$(\\]|\.[*+]|^\^")  # As in a regular expression, or a list in one text.


def check_subscribers(tools: Mapping[str, Tool], bus: Bus, subscribers: Iterable[Subscriber]) -> None:
    """Raise a `ValueError` that lists what these subscribers of the bus were meant to cover, and do not."""
    complaints: list[str] = []
    for subscriber in subscribers:
        own = is_own(bus, subscriber)
        complaints += unmatched(subscriber, tools, strict=own)
        for pattern in subscriber.tools or ():
            if isinstance(pattern, Selector):
                complaints += pattern.complaints({name: tool._tool_origin for name, tool in tools.items()}, own)
        if subscriber._check and not complaints:
            subscriber._check({name: tool.spec for name, tool in tools.items()}, bus.subscribers())
    if complaints:
        raise ValueError("\n".join(dict.fromkeys(complaints)))  # Many rules may name one missing tool.


def unmatched(subscriber: Subscriber, tools: Collection[str], *, strict: bool) -> Iterator[str]:
    """A complaint for each pattern that matches none of these names. Unless `strict`, only for a likely slip."""
    patterns = subscriber.tools or ()
    for pattern in patterns:
        if pattern == "*" or pattern in tools or any(fnmatchcase(name, pattern) for name in tools):
            continue
        if _NO_GLOB.search(pattern):
            yield f"{subscriber.name}: {pattern!r} is no tool's name or glob. Give a list, as in ['refund', 'send_*']."
        elif not isinstance(pattern, Maybe):
            unheard = {name.lower(): name for name in tools if not any(fnmatchcase(name, each) for each in patterns)}
            near = difflib.get_close_matches(pattern.lower(), unheard, 1, 0.4 if strict else 0.85)
            hint = f" Did you mean {unheard[near[0]]!r}?" if near else ""
            if strict or near:
                fix = f"If that tool may be absent or comes later, write hookbus.maybe({pattern!r})."
                yield f"{subscriber.name}: {pattern!r} matches no tool.{hint} {fix}"
