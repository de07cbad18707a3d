"""`ToolSearch`.

The tools stay the agent's own, so every subscriber covers them. A hook takes those that have not been found out of each
request, and the engine refuses a call to a tool that the request lacked. What can be found is what the other hooks left
in the request. That catalogue is kept in `state`, since the search may run in another process, after a pause.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any, cast

from msgspec.structs import replace

from hookbus import BeforeModelCallEvent, BeforeToolCallEvent, ToolSpec, hook, observer

from ..tool import ToolContext, tool
from . import _options as check
from ._policy import LATE, Policy, Subscribers, notes
from ._sources import _before_hooks

_MOST_FOUND = 5
_MOST_WORDS = 50
_LONGEST_ENTRY = 500


class ToolSearch(Policy):
    """Leaves these tools, by name or glob, out of the request until the model finds them with `search_tools(query)`.

    What was found stays for the session. It applies to the agent that lists it, and not to that agent's delegates.
    """

    _offers_to_each_agent = True

    def __init__(self, tools: check.Globs) -> None:
        self._tools = check.globs("tools", tools)
        super().__init__(None, self._tools)
        description = (
            f"Find more tools by keywords. Those named {', '.join(self._tools)} are not listed until you have found "
            "them. Search before you say that something cannot be done."
        )
        self.search_tools = tool(self._search, name="search_tools", description=description, idempotent=True)

    def __iter__(self) -> Subscribers:
        # This is how the agent learns of the names, and refuses one that is mistyped.
        yield observer(lambda _: None, on=BeforeToolCallEvent, name=self.name, tools=self._tools, _check=self._check)

    def _check(self, tools: Mapping[str, ToolSpec], subscribers: object) -> None:
        if self.search_tools.name not in tools:
            raise ValueError(f"{self.name} brings a tool, which a bus cannot offer. List it in the agent's hooks=.")

    @hook(priority=LATE - 1)  # After `ToolAccess`, so that what it hides cannot be found.
    def hide(self, event: BeforeModelCallEvent) -> None:
        """Take the tools that have not been found out of the request."""
        search = next((spec for spec in event.tools if spec.name == self.search_tools.name), None)
        is_done = any(made.subscriber == "ToolSearch.hide" for made in event.decisions)  # By an equal policy.
        # A delegate may have another policy's search. Hooks may edit a spec, so it is compared as it was before them.
        if search is None or is_done or self.search_tools.spec not in _before_hooks(event, "tools"):
            return
        searchable = {s.name: s for s in event.tools if s is not search and check.matches(s.name, self._tools)}
        own = _notes(event.state, event.agent)
        own["catalogue"] = "\n".join(map(_entry, searchable.values()))
        listed = [spec for spec in event.tools if spec.name not in searchable and spec != search]
        counted = replace(search, description=f"{search.description} There are {len(searchable)}.")
        # They come last, in the order in which they were found, so that the start of the request stays the same.
        found = [replace(searchable[name], found_by=call) for name, call in own["found"] if name in searchable]
        event.tools = [*listed, counted, *found]

    def _search(self, query: str, context: ToolContext) -> str:
        own = _notes(context.state, context.agent)
        entries = _best_matches(query, own["catalogue"])
        known = {name for name, _ in own["found"]}
        own["found"] += [[name, context.call_id] for name, _ in entries if name not in known]
        if not entries:
            return "No tool matches. Try other words, or go on with the tools that you have."
        return "\n".join(["You can now call these tools:", *map(": ".join, entries)])


def _notes(state: dict[str, Any], agent: str) -> dict[str, Any]:
    """Agents that share a session's state each find their own tools."""
    return cast("dict[str, Any]", notes(state, "ToolSearch").setdefault(agent, {"catalogue": "", "found": []}))


def _entry(spec: ToolSpec) -> str:
    return " ".join([spec.name, *spec.description[:_LONGEST_ENTRY].split()])


def _best_matches(query: str, catalogue: str) -> list[tuple[str, str]]:
    """Names and descriptions, ranked by BM25 over the stems of their words. Those far behind the best are left out."""
    import sqlite3  # Late, like every import that `import actors.policies` can do without.

    abouts = dict(entry.partition(" ")[::2] for entry in catalogue.splitlines())
    words = re.findall(r"[^\W_]+", _parted(_spaced(query)))[:_MOST_WORDS]
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE tools USING fts5(name UNINDEXED, words, about, tokenize=porter)")
        index.executemany(
            "INSERT INTO tools VALUES (?, ?, ?)", [(name, _spaced(name), _parted(abouts[name])) for name in abouts]
        )
        rows = index.execute(
            "SELECT name, -bm25(tools, 0, 3, 1) FROM tools(?) ORDER BY name = ? DESC, 2 DESC LIMIT ?",
            (" OR ".join(f'"{word}"' for word in words) or '""', query.strip(), _MOST_FOUND),
        ).fetchall()
    return [(name, abouts[name]) for name, score in rows if score >= rows[0][1] / 3]


def _spaced(name: str) -> str:
    """`listIssues` as two words. The index itself parts words at `_` and `-`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def _parted(text: str) -> str:
    """Thai, Japanese and Chinese have no spaces, so each of their characters counts as a word."""
    return re.sub(r"[\u0e00-\u0e7f\u3040-\u9fff]", r" \g<0> ", text)
