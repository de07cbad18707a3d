"""Where a tool comes from, for a bridge that must tell one of the library's own from a user's tool of that name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import msgspec


class Origin(msgspec.Struct, frozen=True):
    """`source` is the folder, the MCP server or the agent behind a tool, and `name` what the tool is called there."""

    kind: Literal["user", "files", "mcp", "agent"]
    source: str = ""
    name: str = ""


class Selector(str):
    """A `tools=` filter that picks calls by their tools' origins.

    To the bus it is `*`, so the subscriber hears every call. An agent, which knows its tools, asks it for more.
    `covers(name, origin)` fills the column of `explain()`. `complaints(tools, own)` say what it was meant to cover
    and does not, and any complaint refuses the agent's start. `own` is False on a shared bus, where the subscriber may
    be meant for another agent.
    """

    covers: Callable[[str, Origin], bool]
    complaints: Callable[[Mapping[str, Origin], bool], Iterable[str]]

    @classmethod
    def of(
        cls, covers: Callable[[str, Origin], bool], complaints: Callable[[Mapping[str, Origin], bool], Iterable[str]]
    ) -> Selector:
        selector = cls("*")
        selector.covers, selector.complaints = covers, complaints
        return selector
