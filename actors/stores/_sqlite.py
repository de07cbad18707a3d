"""A store in one SQLite file, for the processes of one machine."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from .._errors import StoreError
from ..journal import FORMAT_VERSION
from ._database import Commit, Database, schema
from ._sql import SQLStore, check_seconds

_APPLICATION_ID = int.from_bytes(b"hbus")

_FOREIGN = "is not a hookbus store, and was left as it is. Give the path of a store, or of a file to create"
_DAMAGED = "is damaged. Restore it from a backup"
_READ_ONLY = "is read-only. Allow writing to it and to its folder, or browse it with read_only=True"
_CAUSES = {
    sqlite3.SQLITE_NOTADB: _FOREIGN,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check that it is a file, in a folder that exists and allows writing",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full. What was committed is intact: free space and resume",
    sqlite3.SQLITE_IOERR: "met a disk error. The disk may be full, over a quota or failing",
    sqlite3.SQLITE_BUSY: "stayed locked by another process. End that process's transaction, or raise timeout=",
}


class SQLiteStore(SQLStore):
    """Sessions in a file on a local disk, which is created at first use. One instance serves many agents.

    With `fsync=False` a commit survives the process, but a power loss may undo the latest ones, so that a tool runs
    again. A dead owner's session is free after `lease_time` seconds. `timeout` bounds a wait for the file's lock.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fsync: bool = True,
        lease_time: float = 20.0,
        timeout: float = 30.0,
        read_only: bool = False,
    ) -> None:
        check_seconds(lease_time=lease_time, timeout=timeout)
        if type(fsync) is not bool:
            raise TypeError(f"fsync takes True or False, not {fsync!r}.")
        if (text := os.fspath(path)) in ("", ":memory:") or "://" in text:
            raise ValueError("SQLiteStore takes a file's path. For memory use MemoryStore(), for a URL open_store().")
        super().__init__(_File(Path(text).expanduser().resolve(), read_only, fsync, timeout), lease_time)


def _code(error: sqlite3.Error) -> int:
    # Only text that is not UTF-8 fails without a code.
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF


class _File(Database):
    now = "((julianday('now') - 2440587.5) * 86400)"
    leased = f"(s.owner IS NOT NULL AND s.renewed + s.lease_time > {now})"
    readers = 4
    writers = 1

    def __init__(self, path: Path, read_only: bool, fsync: bool, timeout: float) -> None:
        super().__init__(str(path), read_only)
        self._path, self._fsync, self._timeout = path, fsync, timeout
        self._turn = threading.Lock()  # SQLite's own lock is polled, so a busy writer could starve the heartbeat.
        if read_only:
            with self._explained():
                path.stat()

    def query(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        with self._explained():
            if self.read_only:
                return self._browse(sql, parameters)
            with self._connection() as connection:
                return list(connection.execute(sql, parameters))

    def execute(self, sql: str, parameters: Sequence[object]) -> int:
        with self._writer() as connection:
            return connection.execute(sql, parameters).rowcount

    def append(self, commit: Commit) -> bool:
        with self._writer() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            if not connection.execute(*commit.advance(self.now)).rowcount:
                return False
            rows = [(commit.session, *row) for row in commit.rows]
            connection.executemany("INSERT INTO hookbus_entries VALUES (?, ?, ?, ?)", rows)
            return True

    def purge(self) -> None:
        # It must not wait for other programs' readers, since it keeps writers out meanwhile.
        with self._turn, suppress(sqlite3.Error), closing(self._open("mode=rw")) as connection:
            connection.execute("PRAGMA busy_timeout = 200")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _writer(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._turn, self._connection() as connection:
            yield connection

    def _open(self, options: str) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?{options}"
        return sqlite3.connect(uri, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True)

    def _connect(self) -> sqlite3.Connection:
        if self._path.exists() and not os.access(self._path, os.W_OK):
            # SQLite would open it, and leave read-only side files that block writers once the file itself is mended.
            raise StoreError(f"{self.name} {_READ_ONLY}.")
        connection = self._open("mode=rwc")
        try:
            is_store = self._is_store(connection)  # First, so that a foreign file is not changed.
            connection.executescript(
                f"PRAGMA synchronous = {'FULL' if self._fsync else 'NORMAL'}; PRAGMA fullfsync = ON;"
                "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON"
            )
            self._use_wal(connection)
            if not is_store:
                self._create(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_store(self, connection: sqlite3.Connection) -> bool:
        """False for an empty database. Any other that is not a store of this format is refused."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application == _APPLICATION_ID:
            self._require_format(version)
        elif application or version or tables or self._path.stat().st_size == 1:  # SQLite takes one byte for none.
            raise StoreError(f"{self.name} {_FOREIGN}.")
        return bool(application)

    def _use_wal(self, connection: sqlite3.Connection) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:  # When processes race for this switch, SQLite does not wait.
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _create(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if not self._is_store(connection):
                marks = f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {FORMAT_VERSION}"
                for statement in (*schema("TEXT"), *marks):
                    connection.execute(statement)

    def _browse(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        """A plain reader would create the side files. So a file that has none is read as immutable, with no lock,
        and read again if a writer came in the meantime."""
        while True:
            before = self._at_rest()
            try:
                with closing(self._open("mode=ro&immutable=1" if before else "mode=ro")) as connection:
                    rows = list(connection.execute(sql, parameters)) if self._is_store(connection) else []
            except sqlite3.Error:
                if self._at_rest() == before:
                    raise
            else:
                if not before or self._at_rest() == before:
                    return rows

    def _at_rest(self) -> tuple[int, int] | None:
        status = self._path.stat()
        return None if os.path.exists(f"{self._path}-wal") else (status.st_mtime_ns, status.st_size)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise StoreError(f"There is no store at {self.name}. Check the path.") from None
        except OSError as error:
            raise StoreError(f"{self.name} cannot be opened: {error.strerror}.") from None
        except sqlite3.Error as error:
            # Not chained, since its text may quote an entry.
            cause = _CAUSES.get(_code(error), f"could not be used: {error}")
            raise StoreError(f"{self.name} {cause}.") from None
