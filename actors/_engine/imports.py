"""A history from elsewhere passes `BeforeImportEvent` before it is stored, sent or shown."""

from __future__ import annotations

from hookbus import BeforeImportEvent, History, Message, now
from hookbus.lowlevel import mend

from .. import journal as j
from .._journal.writer import Journal, Writer
from .refused import history_without_unsendable
from .run import Run
from .setup import Setup, Task, raise_if_refused, session_event


def is_due(journal: Journal, setup: Setup) -> bool:
    """Whether the session has a copied history that no subscriber has seen, or none though the agent was given one."""
    session = journal.session
    if session._unseen is not None:
        return True
    return bool(setup.messages) and session.phase == "idle" and not session.messages


async def import_for_session(writer: Writer, setup: Setup) -> None:
    if not is_due(writer.journal, setup):
        return
    stored = tuple(writer.session.messages)
    messages = History(mend(stored or setup.messages))
    event = session_event(BeforeImportEvent, setup, writer.journal, messages=messages, source=writer.session._unseen)
    raise_if_refused(await setup.bus.publish(event))
    imported, decisions = history_without_unsendable(setup.model, event.messages)
    writer.record(j.Imported("", event.time, _unless_known(imported, stored), (*event.decisions, *decisions)))
    await writer.commit()


async def import_for_delegate(run: Run, task: Task) -> None:
    assert run.parent
    shared = run.parent.frame.history_to_share() if task.shares_history else ()
    if not shared and not run.setup.messages:
        return
    messages = History(mend(shared or run.setup.messages))
    source = run.tree.writer.journal.session_id if shared else None
    event = await run.publish(run.event(BeforeImportEvent, messages=messages, source=source))
    if event.cancel:
        raise run.halt_at(event)
    imported, decisions = history_without_unsendable(run.setup.model, event.messages)
    run.decided(*decisions)
    known = shared if run.frame.parent else ()  # The journal has it as the parent's.
    run.record(j.Imported(run.frame.id, now(), _unless_known(imported, known)))


def _unless_known(imported: tuple[Message, ...], known: tuple[Message, ...]) -> tuple[Message, ...] | None:
    return None if known and imported == known else imported
