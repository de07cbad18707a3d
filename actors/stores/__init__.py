"""Where sessions are kept, and how to read them."""

from .._journal.session import Session
from ._browse import (
    find_questions,
    find_sessions,
    list_sessions,
    pending_interrupts,
    read_entries,
    read_session,
    summarize_sessions,
)
from ._fork import fork
from ._memory import MemoryStore
from ._open import open_store
from ._postgres import PostgresStore
from ._sqlite import SQLiteStore
from ._summary import SessionSummary

__all__ = [
    "MemoryStore",
    "PostgresStore",
    "SQLiteStore",
    "Session",
    "SessionSummary",
    "find_questions",
    "find_sessions",
    "fork",
    "list_sessions",
    "open_store",
    "pending_interrupts",
    "read_entries",
    "read_session",
    "summarize_sessions",
]
