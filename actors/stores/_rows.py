"""Entries, summaries and snapshots as rows, and back. Every function blocks.

A summary or a snapshot is stored as four bytes of CRC-32 and then its JSON. One that is damaged counts as missing.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from .._errors import StoreError
from ..journal import Entry, Match, Only, Phase, SessionInfo, Snapshot, Started, Summary, Told, decode, encode
from ._database import Commit, Database
from ._texts import Texts, read_texts, restore, shorten, write_texts
from ._words import has_failed, said, words

T = TypeVar("T")

PAGE = 500
DELETE_TOLD = "DELETE FROM hookbus_told WHERE session = ? AND id = ?"


def append(database: Database, session: str, owner: str, expected: int, entries: Sequence[Entry], phase: Phase) -> bool:
    """Return False if the lease is lost, or the session has another number of entries."""
    texts: Texts = {}
    documents = enumerate(map(encode, entries), expected)
    rows = [(number, shorten(document, texts).decode(), zlib.crc32(document)) for number, document in documents]
    write_texts(database, session, expected, texts)
    advance = (
        f"UPDATE hookbus_sessions SET entries = ?, phase = ?, updated = ?, renewed = {database.now}, summary = NULL,"
        " failed = coalesce(?, failed) WHERE id = ? AND owner = ? AND entries = ?",
        (expected + len(rows), phase, entries[-1].time, has_failed(entries), session, owner, expected),
    )
    spoken = [(number, " ".join(words(said(entry)))) for number, entry in enumerate(entries, expected)]
    told = [entry.told for entry in entries if type(entry) is Started and entry.told]
    return database.append(Commit(session, owner, advance, rows, [row for row in spoken if row[1]], told))


def read_page(database: Database, session: str, start: int, length: int = PAGE) -> list[Entry]:
    if not session.isprintable():  # No session has such an id, and a driver may refuse to look for it.
        return []
    # A range and not a LIMIT, for which PostgreSQL would sort all the rest of the journal.
    # The session's count comes as a last row, so that missing entries show at the end as they do in the middle.
    rows = database.query(
        "SELECT number, entry, checksum FROM hookbus_entries WHERE session = ? AND number >= ? AND number < ?"
        " UNION ALL SELECT entries, NULL, NULL FROM hookbus_sessions WHERE id = ? AND entries >= ? ORDER BY 1",
        (session, start, start + length, session, start),
    )
    if rows and rows[-1] == (start + len(rows) - 1, None, None):
        rows.pop()
    documents = [str(entry).encode() for _, entry, _ in rows[:length]]
    texts = read_texts(database.query, session, documents)
    page: list[Entry] = []
    for document, (number, _, checksum) in zip(documents, rows, strict=False):
        whole = restore(document, texts)
        if number == start + len(page) and zlib.crc32(whole) == checksum:
            page.append(decode(whole))
        elif not select_sessions(database, "id = ?", [session]):  # It was deleted before its texts were read.
            return []
        else:
            raise StoreError(
                f"Entry {start + len(page)} of the session {session!r} in {database.name} is damaged or missing. "
                "Restore the store from a backup, or delete the session."
            )
    return page


def select_sessions(database: Database, condition: str, parameters: Sequence[object]) -> list[SessionInfo]:
    """Those of `hookbus_sessions AS s` that have entries. The condition may go on with an order and a limit."""
    summary = "summary" if database.version() >= 2 else "NULL"
    rows = database.query(
        f"SELECT id, phase, {database.leased}, entries, updated, {summary} FROM hookbus_sessions AS s"
        f" WHERE entries > 0 AND {condition}",
        parameters,
    )
    return [
        SessionInfo(id, phase, bool(leased), entries, updated, _unpacked(stored, Summary, {}))
        for id, phase, leased, entries, updated, stored in rows
    ]


def search(database: Database, text: str, only: Only | None, limit: int) -> list[Match]:
    wanted = {
        None: "1 = 1",
        "paused": "s.phase = 'paused'",
        "running": f"s.phase = 'running' AND {database.leased}",
        "crashed": f"s.phase = 'running' AND NOT {database.leased}",
        "failed": "s.phase = 'idle' AND s.failed",
    }[only]
    found: dict[str, Match] = {}
    if text.isprintable():
        lowered = text.encode().lower().decode()  # Its ASCII letters alone, as in both databases.
        pattern = "%{}%".format(lowered.replace("!", "!!").replace("%", "!%").replace("_", "!_"))
        # The inner query sorts ids alone, which is several times as quick as sorting whole rows.
        order = "ORDER BY id = ? DESC, updated DESC, id"
        ids = f"SELECT id FROM hookbus_sessions AS s WHERE entries > 0 AND {wanted} AND lower(id) LIKE ? ESCAPE '!'"
        infos = select_sessions(database, f"id IN ({ids} {order} LIMIT ?) {order}", [pattern, text, limit, text])
        found = {info.id: Match(info) for info in infos}
    if not words(text):
        return [*found.values()]
    having, query = database.having_words(words(text))
    before = 2**62
    while len(found) < limit:
        rows = database.query(having.format(wanted=wanted, page=PAGE), (query, before))
        for before, session, number in rows:  # noqa: B007
            if session not in found and len(found) < limit:
                for info in select_sessions(database, "id = ?", [session]):
                    found[session] = Match(info, _entry_at(database, session, number))
        if len(rows) < PAGE:
            break
    return [*found.values()]


def _entry_at(database: Database, session: str, number: int) -> Entry | None:
    try:
        return read_page(database, session, number, 1)[0]
    except (StoreError, IndexError):  # One damaged or deleted session must not fail the search.
        return None


def _packed(value: Summary | Snapshot, texts: Texts | None = None) -> bytes:
    document = msgspec.json.encode(value)
    return zlib.crc32(document).to_bytes(4) + (document if texts is None else shorten(document, texts))


def _unpacked(stored: Any, kind: type[T], texts: Texts) -> T | None:
    if type(stored) is not bytes:
        return None
    document = restore(stored[4:], texts)
    try:
        return msgspec.json.decode(document, type=kind) if zlib.crc32(document).to_bytes(4) == stored[:4] else None
    except (ValueError, TypeError, RecursionError):
        return None


def read_snapshot(database: Database, session: str, before: int | None) -> Snapshot | None:
    if not session.isprintable() or database.version() < 2:
        return None
    sql = "SELECT snapshot FROM hookbus_snapshots WHERE session = ? AND entries < ? ORDER BY entries DESC LIMIT 1"
    rows = [stored for (stored,) in database.query(sql, (session, before or 2**62)) if type(stored) is bytes]
    return _unpacked(rows[0], Snapshot, read_texts(database.query, session, rows)) if rows else None


def write_summary(database: Database, session: str, summary: Summary, snapshot: Snapshot | None) -> None:
    """The snapshot before this one stays, since the latest invocation's result is worked out from there."""
    entries = summary.mark.entries
    unchanged, keys = "WHERE id = ? AND entries = ? AND updated = ?", (session, entries, summary.mark.time)
    if not database.execute(f"UPDATE hookbus_sessions SET summary = ? {unchanged}", (_packed(summary), *keys)):
        return
    if snapshot:
        texts: Texts = {}
        stored = _packed(snapshot, texts)
        write_texts(database, session, entries, texts)
        database.execute(
            f"INSERT INTO hookbus_snapshots SELECT id, entries, ? FROM hookbus_sessions {unchanged}"
            " ON CONFLICT (session, entries) DO UPDATE SET snapshot = excluded.snapshot",
            (stored, *keys),
        )
        database.execute(
            "DELETE FROM hookbus_snapshots WHERE session = ?"
            " AND entries < (SELECT max(entries) FROM hookbus_snapshots WHERE session = ? AND entries < ?)",
            (session, session, entries),
        )


def write_told(database: Database, session: str, prompt: Told) -> None:
    sql = "INSERT INTO hookbus_told (session, id, prompt) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    database.execute(sql, (session, prompt.id, msgspec.json.encode(prompt).decode()))


def read_told(database: Database, session: str, id: str | None) -> list[Told]:
    sql = f"SELECT prompt FROM hookbus_told WHERE session = ? AND id {'=' if id else '>'} ? ORDER BY place"
    rows = database.query(sql, (session, id or "")) if database.version() >= 3 else []
    try:
        return [msgspec.json.decode(prompt, type=Told) for (prompt,) in rows]
    except (ValueError, TypeError):
        raise StoreError(
            f"A prompt that waits for the session {session!r} in {database.name} is damaged. "
            "Restore the store from a backup, or delete its row from hookbus_told."
        ) from None


def delete(database: Database, session: str, condition: str, parameters: Sequence[object]) -> bool:
    """Delete the session if it is free and meets the condition. Return whether there was anything to delete."""
    sql = f"DELETE FROM hookbus_sessions AS s WHERE id = ? AND {condition} AND NOT {database.leased}"
    count = database.execute(sql, (session, *parameters))
    if database.version() >= 3:
        sql = "DELETE FROM hookbus_told WHERE session = ? AND NOT EXISTS (SELECT 1 FROM hookbus_sessions WHERE id = ?)"
        count += database.execute(sql, (session, session))
    return bool(count)
