"""A session stores each long text once, however many entries and snapshots repeat it.

A trim repeats the messages that it keeps, images included. So in stored JSON a long string gives way to a reference,
`"\\/sha256:<digest>"`. No string of a user's looks like that, since our encoder never escapes a slash.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ._database import Database, Query, in_batches

Texts: TypeAlias = dict[str, bytes]  # JSON strings, by digest.

_LONG = 16_384  # Bytes. Below this a row of its own costs more than a repeat.

_STRING = re.compile(rb'"[^"]*+"')
_REFERENCE = re.compile(rb'"\\/sha256:([0-9a-f]{64})"')


def shorten(document: bytes, texts: Texts) -> bytes:
    """Move the long strings of a JSON document to `texts`, and leave references in their places."""
    if len(document) < _LONG:
        return document
    # With the escapes masked, each quote opens or closes a string. A pattern that knew escapes would hold the GIL
    # several times as long.
    masked = document.replace(rb"\\", b"..").replace(rb"\"", b"..")
    pieces, done = [], 0
    for match in _STRING.finditer(masked):
        start, end = match.span()
        if end - start >= _LONG:
            text = document[start:end]
            digest = hashlib.sha256(text).hexdigest()
            texts[digest] = text
            pieces += [document[done:start], rb'"\/sha256:%s"' % digest.encode()]
            done = end
    return b"".join([*pieces, document[done:]])


def restore(document: bytes, texts: Mapping[str, bytes]) -> bytes:
    """Undo `shorten`. A reference with no text stays, and so fails the checksum, which is of the whole document."""
    return _REFERENCE.sub(lambda match: texts.get(match[1].decode(), match[0]), document)


def write_texts(database: Database, session: str, entries: int, texts: Texts) -> None:
    """Store those that the session lacks, if it still has this many entries. It blocks."""
    stored = {digest for (digest,) in _select(database.query, "digest", session, list(texts))}
    for digest in texts.keys() - stored:
        database.execute(
            "INSERT INTO hookbus_texts SELECT id, ?, ? FROM hookbus_sessions WHERE id = ? AND entries = ?"
            " ON CONFLICT DO NOTHING",
            (digest, texts[digest], session, entries),
        )


def read_texts(query: Query, session: str, documents: Iterable[bytes]) -> Texts:
    """Those that the documents refer to. It blocks."""
    wanted = {digest.decode() for document in documents for digest in _REFERENCE.findall(document)}
    rows = _select(query, "digest, content", session, list(wanted))
    return {digest: text for digest, text in rows if type(text) is bytes}


def _select(query: Query, columns: str, session: str, digests: list[str]) -> Iterator[tuple[Any, ...]]:
    for marks, batch in in_batches(digests):
        yield from query(f"SELECT {columns} FROM hookbus_texts WHERE session = ? AND digest {marks}", (session, *batch))
