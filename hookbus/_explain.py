"""What a bus can say about itself."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import msgspec

from . import events
from ._event import Event
from ._routes import Subscriber
from ._scope import Scope
from ._supervisor import Supervisor

_LIFECYCLE = [
    kind
    for name, kind in vars(events).items()
    if name in events.__all__ and kind is not events.AgentEvent  # In the order of a run.
]


class ActorStatistics(msgspec.Struct, frozen=True):
    """`messages` counts what was asked and told; `queued` includes the message in hand."""

    name: str
    alive: bool
    messages: int
    failures: int
    restarts: int
    queued: int


def statistics_of(supervisor: Supervisor) -> ActorStatistics:
    counts = supervisor.messages, supervisor.failures, supervisor.restarts, len(supervisor.mailbox.letters)
    return ActorStatistics(supervisor.actor.name, not supervisor.mailbox.refusal, *counts)


class Statistics(msgspec.Struct, frozen=True):
    subscribers: tuple[Subscriber, ...]
    actors: tuple[ActorStatistics, ...]


class Explanation(dict[type[Event], tuple[Subscriber, ...]]):
    """Maps each event class to its subscribers, in running order. Counts are a subscriber's, over all its events."""

    def __str__(self) -> str:
        head = ("", "kind", "priority", "scope", "tools", "calls", "failures", "ms")
        sections = {kind.__name__: [_row(subscriber) for subscriber in heard] for kind, heard in self.items()}
        widths = [max(map(len, column)) for column in zip(head, *sum(sections.values(), []), strict=True)]  # noqa: RUF017

        def line(row: tuple[str, ...]) -> str:
            return "  " + "  ".join(map(str.ljust, row, widths)).rstrip()

        lines = [text for name, rows in sections.items() for text in (name, *map(line, rows))]
        return "\n".join([line(head), *lines]) if lines else "No subscribers."


def _row(s: Subscriber) -> tuple[str, ...]:
    kind = "required observer" if s.required else s.kind
    counts = str(s.calls), str(s.failures), f"{s.seconds * 1000:.2f}"
    return s.name, kind, f"{s.priority:g}", s.scope, ",".join(s.tools or "*"), *counts


def snapshot(subscribers: Iterable[Subscriber]) -> tuple[Subscriber, ...]:
    return tuple(map(copy.copy, subscribers))


def explain(scope: Scope) -> Explanation:
    scope.tally()
    named = [
        kind for handler in scope.reach() for kind in handler.info.events if kind not in (Event, events.AgentEvent)
    ]
    routes = {kind: scope.route(kind).subscribers for kind in (*_LIFECYCLE, *named)}
    return Explanation({kind: snapshot(subscribers) for kind, subscribers in routes.items() if subscribers})
