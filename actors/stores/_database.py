"""What the SQL store needs of a database. Every method blocks, is safe in any thread, and fails with `StoreError`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from .._errors import StoreError
from ..journal import FORMAT_VERSION, Phase


def schema(id_type: str) -> tuple[str, ...]:
    return (
        f"""CREATE TABLE hookbus_sessions (
            id {id_type} NOT NULL PRIMARY KEY,
            phase TEXT NOT NULL DEFAULT 'idle',
            entries BIGINT NOT NULL DEFAULT 0,
            updated DOUBLE PRECISION NOT NULL DEFAULT 0,
            owner TEXT,
            renewed DOUBLE PRECISION NOT NULL,
            lease_time DOUBLE PRECISION NOT NULL,
            signal TEXT
        )""",
        "CREATE INDEX hookbus_sessions_by_phase ON hookbus_sessions (phase, id)",
        f"""CREATE TABLE hookbus_entries (
            session {id_type} NOT NULL REFERENCES hookbus_sessions ON DELETE CASCADE,
            number BIGINT NOT NULL,
            entry TEXT NOT NULL,
            checksum BIGINT NOT NULL,
            PRIMARY KEY (session, number)
        )""",
    )


class Row(NamedTuple):
    number: int
    entry: str
    checksum: int


class Commit(NamedTuple):
    session: str
    owner: str
    expected: int
    rows: list[Row]
    phase: Phase
    updated: float

    def advance(self, now: str) -> tuple[str, tuple[object, ...]]:
        """The statement that moves the session past these rows and renews its lease, or else changes no row."""
        return (
            f"UPDATE hookbus_sessions SET entries = ?, phase = ?, updated = ?, renewed = {now}"
            " WHERE id = ? AND owner = ? AND entries = ?",
            (self.expected + len(self.rows), self.phase, self.updated, self.session, self.owner, self.expected),
        )


class Database(ABC):
    now: str  # SQL for the time in seconds.
    leased: str  # SQL for whether the session `s` has a live lease.
    readers: int  # How many threads may read at once, and how many may write.
    writers: int

    def __init__(self, name: str, read_only: bool) -> None:
        self.name = name
        self.read_only = read_only
        self._idle: deque[Any] = deque()

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        """Run a statement that reads, with `?` for each parameter."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object]) -> int:
        """Run and commit a statement that writes, and return how many rows it changed."""

    @abstractmethod
    def append(self, commit: Commit) -> bool:
        """Run `commit.advance` and, if it changed a row, insert the entries in the same transaction."""

    def purge(self) -> None:  # noqa: B027
        """Clear deleted rows from the disk, where the database allows it."""

    @abstractmethod
    def _connect(self) -> Any:
        """A new connection, to tables that exist and are of this format."""

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """The pool. The store's thread limits bound it, and a connection that has failed does not return to it."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _require_format(self, version: int) -> None:
        if version != FORMAT_VERSION:
            raise StoreError(
                f"{self.name} has format version {version}, and this hookbus reads version {FORMAT_VERSION}. "
                "Upgrade hookbus. Nothing was changed."
            )
