"""Announcing dead letters and failed actors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._dispatch import begin
from .._errors import Code
from .._event import Event
from .._events import ActorFailedEvent, DeadLetterEvent
from .._reports import log_dead_letters, report
from .._scope import Scope
from .budget import current_budget


class DeadLetter(NamedTuple):
    message: object
    teller: Scope


async def announce_dead_letters(actor: str, losses: Sequence[DeadLetter], code: Code, owners: Iterable[Scope]) -> None:
    log_dead_letters(actor, len(losses), code)
    for message, teller in losses:
        await _announce(DeadLetterEvent(actor=actor, message=message, code=code), [teller, *owners])


async def announce_failure(actor: str, error: Exception, restarting: bool, owners: Iterable[Scope]) -> None:
    code = "actor_restarted" if restarting else "actor_died"
    for owner in list(owners):
        with current_budget().graceful() as scope:
            scope.cancel()  # An `ErrorEvent` has a grace of its own.
            await report(owner, None, error, actor, code)
    await _announce(ActorFailedEvent(actor=actor, error=error, restarting=restarting), owners)


async def _announce(event: Event, scopes: Iterable[Scope]) -> None:
    """Publish to the subscribers of all these scopes, once each. They get little time: one may wait for the actor."""
    audience = list(filter(None, map(Scope.nearest_open, scopes)))
    if not audience:
        return
    joint = Scope(audience[0].bus, parents=audience)
    route = joint.route(type(event))
    with current_budget().graceful():
        if rest := begin(event, route):
            await rest
