"""Where sessions are kept, and how to read them."""

from .._fold import Session
from ._browse import list_sessions, pending_interrupts, read_entries, read_session
from ._memory import MemoryStore

__all__ = ["MemoryStore", "Session", "list_sessions", "pending_interrupts", "read_entries", "read_session"]
