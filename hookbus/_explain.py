"""What a bus can say about itself."""

from __future__ import annotations

import copy
from collections.abc import Iterable

import msgspec

from . import _events
from ._actors.supervisor import Supervisor
from ._event import Event
from ._routes import Subscriber, role_of
from ._scope import Scope

# In the order of their definitions, which is that of a run.
_OUR_EVENTS = [
    kind
    for name, kind in vars(_events).items()
    if name.endswith("Event") and not name.startswith("_") and kind not in (Event, _events.AgentEvent)
]


class ActorStatistics(msgspec.Struct, frozen=True):
    """`messages` counts what was asked and told; `queued` includes the one being handled."""

    name: str
    alive: bool
    messages: int
    failures: int
    restarts: int
    queued: int


def statistics_of(supervisor: Supervisor) -> ActorStatistics:
    queued = sum(mailbox.queued for mailbox in supervisor.mailboxes)
    counts = supervisor.messages, supervisor.failures, supervisor.restarts, queued
    return ActorStatistics(supervisor.actor.name, not supervisor.mailbox.refusal, *counts)


class Statistics(msgspec.Struct, frozen=True):
    """A bus's counts at one moment: each subscriber's calls and time, and each actor's queue."""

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
        if not lines:
            return "No subscribers."
        return "\n".join([line(head), *lines])


def _row(s: Subscriber) -> tuple[str, ...]:
    counts = str(s.calls), str(s.failures), f"{s.seconds * 1000:.2f}"
    return s.name, role_of(s), f"{s.priority:g}", s.scope, ",".join(s.tools or "*"), *counts


def snapshot(subscribers: Iterable[Subscriber]) -> tuple[Subscriber, ...]:
    return tuple(map(copy.copy, subscribers))


def explain(scope: Scope) -> Explanation:
    scope.tally()
    named = [
        kind for handler in scope.reach() for kind in handler.info.events if kind not in (Event, _events.AgentEvent)
    ]
    routes = {kind: scope.route(kind).subscribers for kind in (*_OUR_EVENTS, *named)}
    return Explanation({kind: snapshot(subscribers) for kind, subscribers in routes.items() if subscribers})
