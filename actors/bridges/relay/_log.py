"""A session's latest messages. A run only appends, and each client reads at its own pace, so none holds a run up."""

from __future__ import annotations

import secrets
from collections import deque
from typing import Any

import msgspec

from hookbus.lowlevel import Waiters

from ._commands import Refusal

_FEWEST_KEPT = 100  # However large they are, or one big result would leave every client behind.


class Log:
    """The latest messages, as JSON. A position counts the messages before it; a cursor is its form on the wire."""

    def __init__(self, capacity: int) -> None:
        self.end = 0
        self.closed = False
        self._capacity = capacity
        self._epoch = secrets.token_hex(4)  # A cursor of an earlier opening must not pass for one of this.
        self._messages: deque[bytes] = deque()
        self._size = 0
        self._grown = Waiters()

    def cursor(self, position: int) -> str:
        return f"{self._epoch}-{position}"

    def position(self, cursor: str) -> int | None:
        """None if the messages after that cursor are no longer all here."""
        epoch, _, digits = cursor.partition("-")
        known = epoch == self._epoch and digits.isdecimal() and len(digits) < 20
        return int(digits) if known and 0 <= self.end - int(digits) <= len(self._messages) else None

    def append(self, message: dict[str, Any]) -> None:
        self.end += 1
        self._messages.append(encoded := msgspec.json.encode({**message, "cursor": self.cursor(self.end)}))
        self._size += len(encoded)
        while self._size > self._capacity and len(self._messages) > _FEWEST_KEPT:
            self._size -= len(self._messages.popleft())
        self._grown.wake_all()

    def close(self) -> None:
        self.closed = True
        self._grown.wake_all()

    async def read(self, position: int) -> bytes | None:
        """Wait for the message at this position. Return None if there will be none."""
        while position == self.end:
            if self.closed:
                return None
            await self._grown.wait()
        if self.end - position > len(self._messages):
            raise Refusal(410, "too_slow", "This client fell too far behind, and has missed messages. Connect again.")
        return self._messages[position - self.end]
