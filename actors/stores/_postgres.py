"""A store in PostgreSQL, for the processes of many machines.

Each write is one statement in autocommit, so a client that freezes holds no lock on the server.
"""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._errors import StoreError
from .._extras import needs
from ..journal import FORMAT_VERSION
from ._database import Commit, Database, schema
from ._sql import SQLStore, check_seconds

if TYPE_CHECKING:
    import psycopg

_SET_UP_LOCK = int.from_bytes(b"hookbus")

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

    def __init__(self, options: dict[str, Any], read_only: bool, timeout: float, connections: int) -> None:
        host, port, database = (options.get(key, "") for key in ("host", "port", "dbname"))
        super().__init__(f"postgresql://{host}{port and ':'}{port}/{database}", read_only)
        self.readers = connections // 3
        self.writers = connections - self.readers - 1  # The last is the heartbeat's.
        self._timeout = timeout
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
        advance, parameters = commit.advance(self.now)
        numbers, entries, checksums = map(list, zip(*commit.rows, strict=True))
        _, inserted, resent = self._send(
            f"WITH advanced AS ({advance} RETURNING id) INSERT INTO hookbus_entries"
            " SELECT * FROM advanced, unnest(?::bigint[], ?::text[], ?::bigint[])",
            (*parameters, numbers, entries, checksums),
        )
        if inserted or not resent:
            return bool(inserted)
        # It may have landed the first time, and only the reply was lost.
        stored = self.query(
            "SELECT entry FROM hookbus_entries JOIN hookbus_sessions ON id = session"
            " WHERE id = ? AND owner = ? AND number >= ? ORDER BY number",
            (commit.session, commit.owner, commit.expected),
        )
        return [entry for (entry,) in stored] == entries

    def _send(self, sql: str, parameters: Sequence[object]) -> tuple[list[Any], int, bool]:
        """Return the rows, their count, and whether it took more than one try."""
        import psycopg

        deadline, delay = time.monotonic() + self._timeout, 0.0
        while True:
            try:
                with self._connection() as connection:
                    cursor = connection.execute(sql.replace("?", "%s"), parameters)
                    return cursor.fetchall() if cursor.description else [], cursor.rowcount, bool(delay)
            except psycopg.Error as error:
                # A server that has never answered is more likely a wrong URL than a restart.
                if not (self._reached and _is_outage(error)) or time.monotonic() + delay > deadline:
                    raise self._explained(error) from None
            self.close()  # The idle connections are as dead.
            time.sleep(delay)
            delay = min(delay * 2 + 0.02, 0.5)

    def _connect(self) -> psycopg.Connection[Any]:
        import psycopg

        connection = psycopg.connect(autocommit=True, **self._options)
        # A frozen server, or a proxy in front of none, keeps TCP alive and never enforces the statement's timeout.
        connection.wait = functools.partial(connection.wait, timeout=self._timeout + 1)  # type: ignore[method-assign]
        self._reached = True
        try:
            limit = f"{self._timeout * 1000 + 1:.0f}"
            connection.execute(
                "SELECT set_config('statement_timeout', %s, false),"
                " set_config('default_transaction_isolation', 'read committed', false)",
                (limit,),
            )
            if not self._is_store(connection):
                self._create(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _is_store(self, connection: psycopg.Connection[Any]) -> bool:
        # A scan sees another process's tables at once, where a look-up by name may answer from a cache.
        find = "SELECT 1 FROM pg_class WHERE relname = 'hookbus_format' AND pg_table_is_visible(oid)"
        if not connection.execute(find).fetchall():
            return False
        [(version,)] = connection.execute("SELECT max(version) FROM hookbus_format")
        self._require_format(version)
        return True

    def _create(self, connection: psycopg.Connection[Any]) -> None:
        if self.read_only:
            raise StoreError(f"There is no store at {self.name}. Check the database's name.")
        with connection.transaction():
            connection.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            connection.execute("SELECT pg_advisory_xact_lock(%s)", (_SET_UP_LOCK,))
            if not self._is_store(connection):
                mark = f"CREATE TABLE hookbus_format AS SELECT {FORMAT_VERSION} AS version"
                connection.execute(";".join((*schema('TEXT COLLATE "C"'), mark)))

    def _explained(self, error: psycopg.Error) -> StoreError:
        # The server's further lines may quote an entry.
        cause = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
        fix = " Check the URL, and that the server is running." if _is_outage(error) else ""
        return StoreError(f"{self.name} could not be used: {cause}.{fix}")


def _is_outage(error: psycopg.Error) -> bool:
    import psycopg

    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(("08", "57P"))
