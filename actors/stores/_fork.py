"""A new session that starts from part of another."""

from __future__ import annotations

from hookbus import now
from hookbus.lowlevel import protected

from .._errors import SessionError
from .._journal.loading import load, take
from .._journal.session import Session
from .._journal.writer import Journal, check_session_id
from ..journal import Copied, Started, Store


async def fork(store: Store, session: str, to: str, *, before: str | None = None) -> None:
    """Make a new, idle session with the history and the `state` of another. Neither then depends on the other.

    No question, answer or open call is copied. The first agent to open the new session publishes `BeforeImportEvent`
    with its history.

    Args:
        store: Where both are kept.
        session: The one to copy. It may be in use.
        to: The id of the new one.
        before: The `invocation_id` of a result. Copy the session as it was before that invocation began. By default
            it is copied as its last finished invocation left it.

    Raises:
        SessionError: There is no such session or invocation, or `to` exists already.
    """
    check_session_id(to, "to")
    source = await load(store, session)
    if not source.entries:
        raise SessionError(f"The store has no session {session!r}.")
    if before is None:
        before = source._open_invocation
    if before is not None:
        source = await _as_it_was(store, session, before)
    await protected(_write_copy, Journal(store, to, source.state), source, session)


async def _write_copy(journal: Journal, source: Session, source_id: str) -> None:
    async with journal.writer() as writer:
        if writer.session.entries:
            raise SessionError(f"The store has a session {journal.session_id!r} already. Fork to another id.")
        writer.record(Copied("", now(), source_id, tuple(source.messages), source._conversation.route))
        await writer.commit()


async def _as_it_was(store: Store, session_id: str, before: str) -> Session:
    session = Session()
    while page := await store.read(session_id, session.entries):
        for entry in page:
            if type(entry) is Started and entry.invocation == before and entry.parent is None:
                return session
            take(session_id, session, [entry])
    raise SessionError(
        f"The session {session_id!r} has no invocation {before!r}. "
        "before= takes the invocation_id of one of its results, and not a delegate's."
    )
