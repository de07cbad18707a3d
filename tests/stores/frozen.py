"""A frozen store as a SQLite file or in PostgreSQL."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.stores.shop import sql


def thaw(version, target):
    """Make `target` a copy of `format_N.db`. In PostgreSQL its rows go into the tables of `format_N.sql`."""
    frozen = Path(__file__).with_name(f"format_{version}.db")
    if not target.startswith("postgresql://"):
        for side_file in Path(target).parent.glob(f"{Path(target).name}-*"):
            side_file.unlink()
        shutil.copy(frozen, target)
        return
    import psycopg

    with psycopg.connect(target) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        connection.execute(frozen.with_suffix(".sql").read_text())
        for table, rows in rows_of(frozen).items():
            for row in rows:  # As literals, which take the column's type: a `tsvector` from a text, a boolean from 1.
                values = [str(value) if type(value) is int else value for value in row]
                insert = f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})"
                psycopg.ClientCursor(connection).execute(insert, values)


def rows_of(frozen):
    with closing(sqlite3.connect(f"{frozen.as_uri()}?immutable=1", uri=True)) as connection:
        ours = "type = 'table' AND name NOT LIKE 'hookbus_index%'"
        tables = connection.execute(f"SELECT name FROM sqlite_master WHERE {ours} ORDER BY rowid").fetchall()
        return {name: connection.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables}


def version_of(target):
    if target.startswith("postgresql://"):
        return sql(target, "SELECT version FROM hookbus_format")[0][0]
    return sql(target, "PRAGMA user_version")[0][0]
