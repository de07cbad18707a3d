"""A store in PostgreSQL, for the processes of many machines.

Each write is one statement in autocommit, so a client that freezes holds no lock on the server. No setting and no
prepared statement outlives a transaction, since a pooler may hand the server's connection to anyone after each.
"""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from .._errors import StoreError
from .._extras import needs
from ..journal import FORMAT_VERSION
from ._database import Commit, Database
from ._jobs import Unavailable
from ._schema import migrate
from ._sql import SQLStore, check_seconds

if TYPE_CHECKING:
    import psycopg

T = TypeVar("T")

_SET_UP_LOCK = int.from_bytes(b"hookbus")
_NOT_ALLOWED = "42501"

# An @ anywhere else means that libpq would take part of the password for a host or a database, and quote it.
_URL = re.compile(r"postgres(ql)?://([^@/?]*@)?[^@]*")
_BAD_URL = (
    "PostgresStore takes a URL such as postgresql://user:password@host:5432/database, with options that libpq knows. "
    "Percent-encode any of @ / ? % & and space in the password. The URL is not shown, since it may hold one."
)


class PostgresStore(SQLStore):
    """Sessions in the tables `hookbus_*`, which are created at first use. One instance serves many agents.

    A dead owner's session is free after `lease_time` seconds, by the server's clock. `timeout` bounds a statement,
    and the wait for a server that has gone away. `connections` bounds the pool.
    """

    def __init__(
        self,
        url: str,
        *,
        lease_time: float = 20.0,
        timeout: float = 30.0,
        connections: int = 8,
        read_only: bool = False,
    ) -> None:
        check_seconds(lease_time=lease_time, timeout=timeout)
        if type(connections) is not int or connections < 3:
            raise ValueError(f"connections={connections!r} is wrong. It takes 3 or more: to read, write and renew.")
        super().__init__(_Server(_parsed(url), read_only, timeout, connections), lease_time)


def _parsed(url: str) -> dict[str, Any]:
    with needs("postgres"):
        import psycopg
    try:
        options = psycopg.conninfo.conninfo_to_dict(url) if isinstance(url, str) and _URL.fullmatch(url) else None
    except (psycopg.Error, UnicodeError):
        options = None
    if options is None or not re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
        raise ValueError(_BAD_URL)  # Outside the handler, so that libpq's message is not even its context.
    return options


class _Server(Database):
    now = "date_part('epoch', clock_timestamp())"
    # Nobody could renew while the server was down, so its start counts as a renewal.
    _started = "date_part('epoch', pg_postmaster_start_time())"
    leased = f"(s.owner IS NOT NULL AND greatest(s.renewed, {_started}) + s.lease_time > {now})"
    batch = 1  # The server itself flushes the commits of several connections together.

    def __init__(self, options: dict[str, Any], read_only: bool, timeout: float, connections: int) -> None:
        host, port, database = (options.get(key, "") for key in ("host", "port", "dbname"))
        super().__init__(f"postgresql://{host}{port and ':'}{port}/{database}", read_only, timeout)
        self.readers = connections // 3
        self.writers = connections - self.readers - 1  # The last is the heartbeat's.
        self._reached = False
        # Without these, a server that vanishes without a word is waited for as long as the kernel likes.
        limits = {"keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 15_000}
        limits["connect_timeout"] = min(math.ceil(timeout), 10)
        self._options = {"fallback_application_name": "hookbus", **limits, **options, "client_encoding": "UTF8"}

    def query(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        return self._send(sql, parameters)[0]

    def execute(self, sql: str, parameters: Sequence[object]) -> int:
        return self._send(sql, parameters)[1]

    def append(self, commit: Commit) -> bool:
        advance, parameters = commit.advance
        numbers, entries, checksums = map(list, zip(*commit.entries, strict=True))
        spoken = [number for number, _ in commit.words], [words for _, words in commit.words]
        _, inserted, resent = self._send(
            f"WITH advanced AS ({advance} RETURNING id), indexed AS (INSERT INTO hookbus_words (session, number, words)"
            " SELECT * FROM advanced, unnest(?::bigint[], ?::text[]::tsvector[])), begun AS (DELETE FROM hookbus_told"
            " WHERE session = (SELECT id FROM advanced) AND id = ANY(?::text[])) INSERT INTO hookbus_entries"
            " SELECT * FROM advanced, unnest(?::bigint[], ?::text[], ?::bigint[])",
            (*parameters, *spoken, commit.told, numbers, entries, checksums),
        )
        if inserted or not resent:
            return bool(inserted)
        # It may have landed the first time, and only the reply was lost.
        stored = self.query(
            "SELECT entry FROM hookbus_entries JOIN hookbus_sessions ON id = session"
            " WHERE id = ? AND owner = ? AND number >= ? ORDER BY number",
            (commit.session, commit.owner, numbers[0]),
        )
        return [entry for (entry,) in stored] == entries

    def _look_at_version(self) -> None:
        self._patiently(self._version_of)

    def having_words(self, words: Sequence[str]) -> tuple[str, str]:
        sql = (
            "SELECT w.id, session, number FROM hookbus_words AS w JOIN hookbus_sessions AS s ON s.id = session"
            " WHERE words @@ ?::tsquery AND w.id < ? AND {wanted} ORDER BY w.id DESC LIMIT {page}"
        )
        return sql, " & ".join(f"'{word}'" for word in words) + ":*"

    def upgrade(self) -> None:
        self._patiently(self._take_missing_steps)

    def _send(self, sql: str, parameters: Sequence[object]) -> tuple[list[Any], int, bool]:
        """Return the rows, their count, and whether it was sent more than once."""
        tries = 0

        def send(connection: psycopg.Connection[Any]) -> tuple[list[Any], int, bool]:
            nonlocal tries
            tries += 1
            return *_run(connection, sql, parameters), tries > 1

        return self._patiently(send)

    def _patiently(self, work: Callable[[psycopg.Connection[Any]], T]) -> T:
        """Try again through an outage, and explain any other failure."""
        import psycopg

        give_up_at, delay = time.monotonic() + self.timeout, 0.0
        while True:
            try:
                with self._connection() as connection:
                    return _see_through(work, connection)
            except psycopg.Error as error:
                # A server that has never answered is more likely a wrong URL than a restart.
                if not (self._reached and _is_outage(error)) or time.monotonic() + delay > give_up_at:
                    raise self._explained(error) from None
            self.close()  # The idle connections are as dead.
            time.sleep(delay)
            delay = min(delay * 2 + 0.02, 0.5)

    def _connect(self) -> psycopg.Connection[Any]:
        import psycopg

        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        # The client keeps the time: a frozen server, or a proxy in front of none, keeps TCP alive and enforces nothing.
        connection.wait = functools.partial(connection.wait, timeout=self.timeout)  # type: ignore[method-assign]
        self._reached = True
        try:
            if not self._version_of(connection):
                if self.read_only:
                    raise StoreError(f"There is no store at {self.name}. Check the database's name.")
                self._take_missing_steps(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _version_of(self, connection: psycopg.Connection[Any]) -> int:
        """It is 0 if there are no tables."""
        # A scan sees another process's tables at once, where a look-up by name may answer from a cache.
        find = "SELECT 1 FROM pg_class WHERE relname = 'hookbus_format' AND pg_table_is_visible(oid)"
        if not connection.execute(find).fetchall():
            return 0
        [(version,)] = connection.execute("SELECT coalesce(max(version), 0) FROM hookbus_format")
        self._note_version(version)
        return int(version)

    def _take_missing_steps(self, connection: psycopg.Connection[Any]) -> None:
        with connection.transaction():
            connection.execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"  # To see what the lock's last holder has done.
                "SET LOCAL idle_in_transaction_session_timeout = '10s';"
                f"SET LOCAL statement_timeout = {math.ceil(self.timeout * 900)};"  # Before the client gives up.
                f"SELECT pg_advisory_xact_lock({_SET_UP_LOCK})"
            )
            version = self._version_of(connection)
            migrate(lambda sql, parameters: _run(connection, sql, parameters)[0], version, "postgres")
            if not version:
                connection.execute("CREATE TABLE hookbus_format AS SELECT 0 AS version")
            connection.execute(f"UPDATE hookbus_format SET version = {FORMAT_VERSION}")

    def _explained(self, error: psycopg.Error) -> StoreError:
        # The server's further lines may quote an entry.
        cause = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
        message = f"{self.name} could not be used: {cause}."
        if _is_outage(error):
            return Unavailable(f"{message} Check the URL, and that the server is running.")
        if error.sqlstate == _NOT_ALLOWED and 0 < self.known_version < FORMAT_VERSION:
            return StoreError(
                f"{message} The store has format {self.known_version}, and its first run adds tables for format "
                f"{FORMAT_VERSION}. Run one agent as the tables' owner, then grant this role the new hookbus_* tables."
            )
        return StoreError(message)


def _run(connection: psycopg.Connection[Any], sql: str, parameters: Sequence[object]) -> tuple[list[Any], int]:
    cursor = connection.execute(sql.replace("?", "%s"), parameters, binary=True)
    return cursor.fetchall() if cursor.description else [], cursor.rowcount


def _see_through(work: Callable[[psycopg.Connection[Any]], T], connection: psycopg.Connection[Any]) -> T:
    """Repeat work that lost a race, and cancel work that has timed out."""
    import psycopg

    while True:
        try:
            return work(connection)
        except psycopg.errors.SerializationFailure:
            continue  # The database's default is stricter than READ COMMITTED, and another statement has won.
        except psycopg.OperationalError:
            # The server does not notice that its client has left while a statement waits for a lock.
            if connection.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=1)
            connection.close()
            raise


def _is_outage(error: psycopg.Error) -> bool:
    import psycopg

    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))
