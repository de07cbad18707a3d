"""A store in one SQLite file, for the processes of one machine."""

from __future__ import annotations

import functools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from .._errors import StoreError
from ..journal import FORMAT_VERSION
from ._database import Commit, Database
from ._forking import at_fork
from ._jobs import Unavailable
from ._rows import DELETE_TOLD
from ._schema import migrate
from ._sql import SQLStore, check_seconds

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"hbus")
_MERGE_PAGES = 1000

_FOREIGN = "is not a hookbus store, and was left as it is. Give the path of a store, or of a file to create"
_READ_ONLY = "is read-only. Allow writing to it and to its folder, or browse it with read_only=True"
_CAUSES = {
    sqlite3.SQLITE_NOTADB: _FOREIGN,
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore it from a backup",
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check that it is a file, in a folder that exists and allows writing",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full. What was committed is intact: free space and resume",
    sqlite3.SQLITE_IOERR: "met a disk error. The disk may be full, over a quota or failing",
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


class _File(Database):
    now = "((julianday('now') - 2440587.5) * 86400)"
    leased = f"(s.owner IS NOT NULL AND s.renewed + s.lease_time > {now})"
    readers = 4
    writers = 1
    batch = 256

    def __init__(self, path: Path, read_only: bool, fsync: bool, timeout: float) -> None:
        super().__init__(str(path), read_only, timeout)
        self._path, self._fsync = path, fsync
        _files.add(self)
        if read_only:
            self._patiently(path.stat)

    def _reset(self) -> None:
        super()._reset()
        self._turn = threading.Lock()  # The file's lock is polled, so a busy writer could starve the heartbeat.
        self._writing: dict[int, sqlite3.Connection] = {}  # The one that is in a transaction, by its thread.

    def query(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        if connection := self._writing.get(threading.get_ident()):
            return connection.execute(sql, parameters).fetchall()
        return self._patiently(self._browse if self.read_only else self._read, sql, parameters)

    def execute(self, sql: str, parameters: Sequence[object]) -> int:
        if connection := self._writing.get(threading.get_ident()):
            return connection.execute(sql, parameters).rowcount
        return self.atomically(lambda: self.execute(sql, parameters))

    def append(self, commit: Commit) -> bool:
        if not self.execute(*commit.advance):
            return False
        connection = self._writing[threading.get_ident()]
        entries, words = ([(commit.session, *row) for row in rows] for rows in (commit.entries, commit.words))
        connection.executemany("INSERT INTO hookbus_entries VALUES (?, ?, ?, ?)", entries)
        connection.executemany("INSERT INTO hookbus_words VALUES (NULL, ?, ?, ?)", words)
        connection.executemany(DELETE_TOLD, [(commit.session, id) for id in commit.told])
        return True

    def having_words(self, words: Sequence[str]) -> tuple[str, str]:
        sql = (
            "SELECT w.id, session, number FROM hookbus_index(?) AS i CROSS JOIN hookbus_words AS w ON w.id = i.rowid"
            " CROSS JOIN hookbus_sessions AS s ON s.id = session"
            " WHERE i.rowid < ? AND {wanted} ORDER BY i.rowid DESC LIMIT {page}"
        )
        return sql, " ".join(f'"{word}"' for word in words) + "*"

    def atomically(self, work: Callable[[], T]) -> T:
        def in_turn() -> T:
            with _in_use(), self._turn, self._connection() as connection, _transaction(connection):
                self._writing[threading.get_ident()] = connection
                try:
                    return work()
                finally:
                    self._writing.clear()

        return self._patiently(in_turn)

    def purge(self) -> None:
        def merge(pages: int) -> bool:
            [(before,)] = self.query("SELECT total_changes()", ())
            self.execute("INSERT INTO hookbus_index (hookbus_index, rank) VALUES ('merge', ?)", (pages,))
            return bool(self.query("SELECT total_changes() > ? + 1", (before,))[0][0])

        # A deleted word stays in the index until its parts are merged into one. A negative number begins that, and
        # doing it in steps lets agents commit in between.
        pages = -_MERGE_PAGES
        while self.version() >= 3 and self.atomically(functools.partial(merge, pages)):
            pages = _MERGE_PAGES
            time.sleep(0.005)
        # It must not wait for other programs' readers, since it keeps writers out meanwhile.
        with _in_use(), self._turn, suppress(sqlite3.Error), closing(self._open("mode=rw")) as connection:
            connection.executescript("PRAGMA busy_timeout = 200; PRAGMA wal_checkpoint(TRUNCATE)")

    def upgrade(self) -> None:
        self.atomically(lambda: self._take_missing_steps(self._writing[threading.get_ident()]))

    def _look_at_version(self) -> None:
        for (version,) in self.query("PRAGMA user_version", ()):
            self._note_version(version)

    def _read(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        with _in_use(), self._connection() as connection:
            return connection.execute(sql, parameters).fetchall()  # type: ignore[no-any-return]

    def _patiently(self, work: Callable[..., T], *arguments: Any) -> T:
        """Try again while the file is locked, and explain any other failure.

        SQLite could do the waiting, but not until a deadline, and not at all when processes race to switch to WAL.
        """
        give_up_at, delay = time.monotonic() + self.timeout, 0.001
        while True:
            try:
                return work(*arguments)
            except FileNotFoundError:
                raise StoreError(f"There is no store at {self.name}. Check the path.") from None
            except OSError as error:
                raise StoreError(f"{self.name} cannot be opened: {error.strerror}.") from None
            except sqlite3.Error as error:
                # Only text that is not UTF-8 fails without a code.
                code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
                if code != sqlite3.SQLITE_BUSY:
                    cause = _CAUSES.get(code, f"could not be used: {error}")
                    raise StoreError(f"{self.name} {cause}.") from None  # The error's text may quote an entry.
            if time.monotonic() >= give_up_at:
                raise Unavailable(
                    f"{self.name} stayed locked by another process. End that process's transaction, or raise timeout=."
                )
            time.sleep(delay)
            delay = min(delay * 2, 0.025)

    def _open(self, options: str) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?{options}"
        return sqlite3.connect(uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True)

    def _connect(self) -> sqlite3.Connection:
        # SQLite would let everyone read a new file, and gives its side files the same mode. This opens no descriptor
        # on one that exists, since closing that would drop this process's locks on it.
        with suppress(OSError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        if self._path.exists() and not os.access(self._path, os.W_OK):
            # SQLite would open it, and leave read-only side files that block writers once the file itself is mended.
            raise StoreError(f"{self.name} {_READ_ONLY}.")
        connection = self._open("mode=rwc")
        try:
            version = self._version_of(connection)  # First, so that a foreign file is not changed.
            connection.executescript(
                f"PRAGMA synchronous = {'FULL' if self._fsync else 'NORMAL'}; PRAGMA fullfsync = ON;"
                "PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA journal_mode = WAL"
            )
            if not version:
                with _transaction(connection):
                    self._take_missing_steps(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _version_of(self, connection: sqlite3.Connection) -> int:
        """It is 0 for an empty database. Any other that is not a store that we read is refused."""
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application == _APPLICATION_ID:
            self._note_version(version)
        elif application or version or tables or self._path.stat().st_size == 1:  # SQLite takes one byte for none.
            raise StoreError(f"{self.name} {_FOREIGN}.")
        return int(version)

    def _take_missing_steps(self, connection: sqlite3.Connection) -> None:
        migrate(lambda *statement: connection.execute(*statement).fetchall(), self._version_of(connection), "sqlite")
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _browse(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        """A plain reader would create the side files. So a file that has none is read as immutable, with no lock,
        and read again if a writer came in the meantime."""
        while True:
            before = self._at_rest()
            try:
                with _in_use(), closing(self._open("mode=ro&immutable=1" if before else "mode=ro")) as connection:
                    rows = connection.execute(sql, parameters).fetchall() if self._version_of(connection) else []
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
def _transaction(connection: sqlite3.Connection) -> Iterator[None]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


# No connection may be open across a fork. SQLite notes in memory which locks its process holds, and the child would
# inherit those notes without the locks. The parent could then delete the log that the child is writing to.

_files: weakref.WeakSet[_File] = weakref.WeakSet()
_users: set[int] = set()  # The threads that are using a connection.
_forking = threading.Lock()


@contextmanager
def _in_use() -> Iterator[None]:
    with _forking:
        _users.add(threading.get_ident())
    try:
        yield
    finally:
        _users.discard(threading.get_ident())


def _close_all() -> None:
    _forking.acquire()
    while _users:
        time.sleep(0.001)
    for file in list(_files):
        file.close()


at_fork(before=_close_all, after_in_parent=_forking.release, after_in_child=_forking.release)
