"""What the SQL store needs of a database. Every method blocks, is safe in any thread, and fails with `StoreError`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._errors import StoreError
from ..journal import FORMAT_VERSION
from ._forking import reset_after_fork

T = TypeVar("T")

Query: TypeAlias = Callable[[str, Sequence[object]], list[Any]]  # It takes SQL, with `?` for each parameter.


class Commit(NamedTuple):
    session: str
    owner: str
    advance: tuple[str, Sequence[object]]  # It moves the session past these rows, or else changes no row.
    entries: list[tuple[int, str, int]]  # Their numbers, JSON and checksums.
    words: list[tuple[int, str]]  # By the number of their entry.
    told: list[str]  # The ids of the told prompts that they begin.


class Database(ABC):
    now: str  # SQL for the time in seconds.
    leased: str  # SQL for whether the session `s` has a live lease.
    readers: int  # How many threads may read at once, and how many may write.
    writers: int
    batch: int  # How many writes may share a transaction.

    def __init__(self, name: str, read_only: bool, timeout: float) -> None:
        self.name = name
        self.read_only = read_only
        self.timeout = timeout
        self.known_version = 0  # The latest that a connection has seen.
        reset_after_fork(self, type(self)._reset)

    def _reset(self) -> None:
        self._idle: deque[Any] = deque()  # Those of a parent process are dropped unclosed: they are still its own.

    @abstractmethod
    def query(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        """Run a statement that reads, with `?` for each parameter."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[object]) -> int:
        """Run a statement that writes, and return how many rows it changed."""

    @abstractmethod
    def append(self, commit: Commit) -> bool:
        """Run `commit.advance` and, if it changed a row, make the rest of the commit in the same transaction."""

    @abstractmethod
    def having_words(self, words: Sequence[str]) -> tuple[str, str]:
        """A query for the rows of `hookbus_words` that have them all, the last as a prefix, and its first parameter.

        It gives the `{page}` latest that lie before the id in its second parameter, and whose sessions are `{wanted}`.
        """

    @abstractmethod
    def upgrade(self) -> None:
        """Take the steps to the newest format in one transaction, under a lock that keeps other processes out."""

    @abstractmethod
    def _look_at_version(self) -> None:
        """Pass the store's version to `_note_version`."""

    @abstractmethod
    def _connect(self) -> Any:
        """A new connection, to tables that exist and are of a format that we read."""

    def atomically(self, work: Callable[[], T]) -> T:
        """Run a batch of writes in one transaction. With batches of one, each statement may commit by itself."""
        return work()

    def purge(self) -> None:  # noqa: B027
        """Clear deleted rows from the disk, where the database allows it."""

    def version(self) -> int:
        """The store's format. Another process may upgrade it at any time."""
        if self.known_version < FORMAT_VERSION:
            self._look_at_version()
        return self.known_version

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """The pool. The store's threads bound it.

        It is not psycopg_pool, which connects in threads of its own: there a wrong password is not an error at once
        but a timeout that names no cause. This one also serves SQLite, and adds less to each statement.
        """
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            yield connection
        finally:
            if not getattr(connection, "closed", False):
                self._idle.append(connection)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _note_version(self, version: int) -> None:
        if not 1 <= version <= FORMAT_VERSION:
            raise StoreError(
                f"{self.name} has format version {version}, and this hookbus reads version {FORMAT_VERSION}. "
                "Upgrade hookbus. Nothing was changed."
            )
        self.known_version = version


def in_batches(values: Sequence[T]) -> Iterator[tuple[str, list[T]]]:
    """`IN (?, ...)` and its parameters, for 256 values at a time, since older SQLite takes 999 parameters at most.

    The last value is repeated up to a power of two. Each connection keeps the statements that it has compiled, and one
    for every length would take tens of megabytes.
    """
    for start in range(0, len(values), 256):
        batch = values[start : start + 256]
        length = 1 << (len(batch) - 1).bit_length()
        yield f"IN ({', '.join('?' * length)})", [*batch, *[batch[-1]] * (length - len(batch))]
