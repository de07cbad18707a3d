"""Told prompts that wait in the store as well as in the agent's queue, so that they outlast the process.

`tell` writes a copy before it queues the prompt. The commit that begins the prompt's invocation removes that copy, and
an agent that starts on the session queues the copies that are left. Several agents may so come to hold one prompt, and
it begins only if its copy is still there once the lease is held.
"""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any

import anyio
import msgspec

from hookbus import BeforeInvocationEvent, Block, Document, Message, ReasonEvent, Text, now
from hookbus.lowlevel import Lane

from .._errors import StoreError
from .._journal.writer import Journal
from ..journal import Store, Told
from .peers import Teller, told_by
from .prompt import Prompt
from .run import deciders
from .setup import Setup, as_message, new_id, screen

_log = logging.getLogger("hookbus")

_UNDO = 1.0  # Seconds that a `tell` which has failed waits to take its copy back.


async def take_up(setup: Setup, journal: Journal, store: Store) -> None:
    """Queue the prompts that wait in the store, and store those that are told from now on."""
    lane = Lane(setup.agent)
    lane.store_with(partial(_storing, setup, journal, store))
    for told in reversed(await store.read_told(journal.session_id)):
        if told.id in setup.being_told:  # It waits for room across a restart, and must not overtake the queue.
            continue
        if told.agent != setup.name or not set(told.subscribers) <= set(deciders(setup.bus)):
            _log.warning(
                "A prompt that was told to the session %r stays in the store. It waits for the agent %r with the "
                "subscribers %s, and this agent differs.",
                *(journal.session_id, told.agent, list(told.subscribers)),
            )
            continue
        content: Any = told.message.content
        context = Context()
        context.run(told_by.set, Teller(None, told.sender, told.id))
        context.run(lane.restore, told.id, Prompt(content, invocation_state=told.invocation_state))


@asynccontextmanager
async def _storing(
    setup: Setup, journal: Journal, store: Store, prompt: Prompt, context: Context
) -> AsyncIterator[str | None]:
    """Yield the id of its copy, if it has one, while it is being queued. Its handler will run under `context`."""
    teller = context.get(told_by) or Teller()
    if not setup.is_running or teller.hops > setup.max_hops or not _can_be_stored(setup, prompt, teller):
        yield None
        return
    subscribers, state = deciders(setup.bus), prompt.invocation_state or {}
    message = await screened(as_message(prompt.content), partial(screen, setup.bus, setup, journal))
    told = Told(new_id(), now(), setup.name, subscribers, message, state, teller.sender)
    setup.being_told.add(told.id)
    try:
        id = told.id if await store.write_told(journal.session_id, told) else None
        context.run(told_by.set, teller._replace(stored_as=id))
        yield id
    except BaseException:  # A teller that was refused or cancelled has sent nothing, and may send it again.
        with anyio.move_on_after(_UNDO, shield=True), suppress(StoreError):
            await store.delete_told(journal.session_id, told.id)
        raise
    finally:
        setup.being_told.discard(told.id)


def _can_be_stored(setup: Setup, prompt: Prompt, teller: Teller) -> bool:
    """No store can give back a context or a type. And none may hold a text that a hook has yet to take out.

    The hooks of the prompt run in its turn, so the copy passes those of `ReasonEvent`, as `Redact` has. That does not
    stand for a hook which hears only prompts, nor for the agents of a handoff, which have hooks of their own. A hook
    that only reads, as `Flow`'s does, can do without the original, unless that has an `origin`, which is not stored.
    """
    heard = {subscriber.name for subscriber in setup.bus.subscribers(ReasonEvent)}
    unheard = [s for s in setup.bus.subscribers(BeforeInvocationEvent) if s.kind == "hook" and s.name not in heard]
    needs_original = any(teller.origin or not hook._writes_no_slot for hook in unheard)
    return not (needs_original or setup.guests) and prompt.context is None and prompt.output is None


async def screened(prompt: Message, screen: Callable[[str, str], Awaitable[str]]) -> Message:
    """A prompt as the hooks of `ReasonEvent` leave its texts."""

    async def one(block: Block) -> Block:
        if isinstance(block, Text):
            return Text(await screen("prompt", block.text), block.extra)
        if isinstance(block, Document) and block.media_type == "text/plain":
            text = block.data.decode(errors="replace")
            if (changed := await screen("prompt", text)) != text:
                return msgspec.structs.replace(block, data=changed.encode())
        return block

    return Message.user(*[await one(block) for block in prompt.content])
