"""A `tools=` filter for a subscriber that picks its calls by more than a tool's name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from .origin import Origin


class Selector(str):
    """To the bus it is `*`, so the subscriber hears every call. An agent, which knows its tools, asks it for more.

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
