"""A hook's matcher, and the check that a matcher or a rule is about some tool of the agent's."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hookbus.lowlevel import Maybe

from ..._tools.origin import Origin, Selector
from ._aliases import PATH_FIELDS, READERS, WRITERS, Aliases

# What a matcher is compared with: at these events a tool's names, at those an occasion, and else an agent's name.
TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
OCCASIONS = {"SessionStart": ("startup", "resume"), "SessionEnd": ("other",), "Notification": ("permission_prompt",)}

_KNOWN_TOOLS = (*PATH_FIELDS, "Bash", "WebFetch", "WebSearch")


class Matcher:
    """Everything, a list of exact names, or a regular expression that may match anywhere."""

    def __init__(self, text: str | None, point: str, place: str) -> None:
        if point in ("UserPromptSubmit", "Stop") or (text or "").strip() in ("", "*"):
            text = ""  # The protocol ignores a matcher at those two events.
        self.text, self.place = text or "", place
        is_list = re.fullmatch(r"[ ,|]*\w[\w ,|-]*", self.text, re.ASCII)
        self._names = [name.strip() for name in re.split("[,|]", self.text) if is_list and name.strip()]
        try:
            self._pattern = re.compile(self.text)
        except re.error as error:
            message = f"{place}: {text!r} is no regular expression: {error}. For any text, write `.*`."
            raise ValueError(message) from None

    def matches(self, *names: str) -> bool:
        return any(name in self._names if self._names else self._pattern.search(name) for name in names)

    def idle(self, known: Sequence[str]) -> list[str]:
        """The parts of it that match none of these names."""
        if not self.text or isinstance(self.text, Maybe):
            return []
        if not self._names:
            return [] if self.matches(*known) else [self.text]
        # Settings list the readers, or the writers, side by side to be safe. An agent with one of them lacks nothing.
        present = {*self._names} & {*known}
        spare = [name for family in (READERS, WRITERS) if present & family.keys() for name in family]
        return [name for name in self._names if name not in (*present, *spare)]


def selector(matchers: Sequence[Matcher], aliases: Aliases) -> Selector:
    """The `tools=` filter for a subscriber with these matchers."""

    def covers(name: str, origin: Origin) -> bool:
        return any(matcher.matches(*aliases.names(name, origin)) for matcher in matchers)

    def complaints(tools: Mapping[str, Origin], own: bool) -> Iterator[str]:
        for matcher in matchers:
            yield from no_such_tool(matcher.place, matcher.idle(aliases.all_names(tools)), tools, aliases)

    return Selector.of(covers, complaints)


def no_such_tool(place: str, idle: Iterable[str], tools: Mapping[str, Origin], aliases: Aliases) -> Iterator[str]:
    """Why the agent must not start with these names, which match none of its tools.

    A rule about a tool that the agent lacks does no harm, as long as we know what each of its tools is. A tool with no
    alias may be the very one that the rule is about.
    """
    known = {name.casefold(): name for name in aliases.all_names(tools)}
    unknown = [
        name
        for name, origin in tools.items()
        if origin.kind in ("user", "mcp") and name not in (*aliases.given, *_KNOWN_TOOLS)
    ]
    for name in [name for name in idle if name not in aliases.absent]:
        near = difflib.get_close_matches(name.casefold(), known, n=1, cutoff=0.85)
        fix = f"If the agent has no such tool, pass ignore=[{name!r}], or for a HookMatcher use hookbus.maybe."
        if "(" in name and name.partition("(")[0].casefold() in known:
            yield f"{place}: {name!r} matches no tool. A matcher takes names: put the rule in the hook's `if`."
        elif near:
            yield f"{place}: {name!r} matches no tool. Did you mean {known[near[0]]!r}? {fix}"
        elif unknown:
            others = ", ".join(unknown[:10])
            yield f"{place}: {name!r} matches no tool. If one of {others} does that job, name it in aliases=. {fix}"
