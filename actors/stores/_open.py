"""A store from what someone typed."""

from __future__ import annotations

import os
import re

from .._errors import StoreError
from ._postgres import PostgresStore
from ._sqlite import SQLiteStore

_MISTYPED_URL = re.compile(r"://|password\s*=|^[^/\\]{2,}:.*@")


def open_store(target: str | os.PathLike[str], *, read_only: bool = False) -> SQLiteStore | PostgresStore:
    """The store at a SQLite file's path or a PostgreSQL URL. Whatever is wrong with `target` is a `StoreError`.

    With `read_only` the store must exist, may be in use, and is neither created nor changed.
    """
    text = os.fspath(target)
    try:
        if text.startswith(("postgres://", "postgresql://")):
            return PostgresStore(text, read_only=read_only)
        if _MISTYPED_URL.search(text):  # Not shown, and not made a file's name: it may hold a password.
            raise StoreError("A store is a SQLite file's path, or a URL that starts with postgresql://.")
        return SQLiteStore(text, read_only=read_only)
    except (ValueError, ImportError) as error:
        raise StoreError(str(error)) from None
