"""What an agent checks of its subscribers when it starts, against what the store has on record.

Without it, a rule with a typo in a tool's name would report no difference. A rule may be about a tool that only some
sessions had, so they are read one by one until the checks pass. As a rule the first is enough.

An imported log knows only the tools that were called, and those by name alone. So there a pattern that matches none is
refused only if it looks like a slip.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from hookbus import Subscriber, ToolSpec

from .. import journal as j
from .._tools.methods import tool_methods
from .._tools.patterns import unmatched
from ..stores import list_sessions, read_entries
from ._bus import Subscribers


async def check_against_record(store: j.Store, subscribers: Subscribers) -> None:
    """Raise a `ValueError` if a tool, a parameter or a kept subscriber is named that no session in the store has."""
    tools = {tool.name: tool.spec for unit in subscribers.units for tool in tool_methods(unit)}
    strangers = set(subscribers.unlisted)
    complaints: list[str] = []
    async for session in list_sessions(store):
        async for entry in read_entries(store, session.id):
            tools |= {spec.name: spec for spec in _tools_in(entry) if _has_schema(spec) or spec.name not in tools}
            strangers.difference_update(getattr(entry, "subscribers", ()))
        complaints = _complaints(subscribers.running, tools, strict=True)
        if not complaints and not strangers:
            return
    if not all(map(_has_schema, tools.values())):
        complaints = _complaints(subscribers.running, tools, strict=False)
    names = ", ".join(sorted(subscribers.names)) or "none"
    complaints += [f"No subscriber to keep is named {name!r}. These would run: {names}." for name in sorted(strangers)]
    if complaints:
        raise ValueError("\n".join(["The subscribers do not fit the recorded sessions.", *dict.fromkeys(complaints)]))


def _tools_in(entry: j.Entry) -> Iterable[ToolSpec]:
    if isinstance(entry, j.Started | j.Requested) and entry.equipment:
        return entry.equipment.tools
    if isinstance(entry, j.Started):  # The first format has only their names.
        return map(ToolSpec, entry.tools)
    return entry.offered if isinstance(entry, j.Replied) else ()


def _has_schema(spec: ToolSpec) -> bool:
    return spec != ToolSpec(spec.name)


def _complaints(subscribers: Sequence[Subscriber], tools: Mapping[str, ToolSpec], *, strict: bool) -> list[str]:
    complaints = [complaint for each in subscribers for complaint in unmatched(each, tools, strict=strict)]
    specs = {name: spec for name, spec in tools.items() if _has_schema(spec)}
    try:
        for each in subscribers:
            if each._check:
                each._check(specs, subscribers)
    except ValueError as error:
        complaints.append(str(error))
    return complaints
