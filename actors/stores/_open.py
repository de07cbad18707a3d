"""A store from what someone typed."""

from __future__ import annotations

import os

from .._errors import StoreError
from ._postgres import PostgresStore
from ._sqlite import SQLiteStore


def open_store(target: str | os.PathLike[str], *, read_only: bool = False) -> SQLiteStore | PostgresStore:
    """The store at a SQLite file's path or a PostgreSQL URL. Whatever is wrong with `target` is a `StoreError`.

    With `read_only` the store must exist, may be in use, and is neither created nor changed.
    """
    text = os.fspath(target)
    try:
        if text.startswith(("postgres://", "postgresql://")):
            return PostgresStore(text, read_only=read_only)
        if "://" in text or "password=" in text:  # Not shown, and not made a file's name: it may hold a password.
            raise StoreError("A store is a SQLite file's path, or a URL that starts with postgresql://.")
        return SQLiteStore(text, read_only=read_only)
    except (ValueError, ImportError) as error:
        raise StoreError(str(error)) from None
