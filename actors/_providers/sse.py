"""A response's bytes as the data of its server-sent events.

The SDKs' own readers cost several times as much. They and httpx2's also hide where one read ends, and skip a line that
is no field, as the standard says, which would skip a damaged part of a reply. Here such a line stays in its event's
data, which then is either a whole reply in JSON or cannot be read.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable

import msgspec

from ..model import ModelError

_LONGEST_EVENT = 32 * 2**20
_LONGEST_BODY = 256 * 2**20
_BLANK_LINES = re.compile(rb"\n[ \t\r]*\n\s*")
# The name that opens a line of data, and all of a comment or another field.
_NOT_DATA = re.compile(rb"\n(?:data:|(?:event|id|retry)?:.*)")
_JSON_OBJECT = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")


class Splitter(msgspec.Struct):
    """Takes a body in chunks of any size. A body that is one JSON object counts as one event."""

    _unread: bytearray = bytearray()
    _size: int = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        searched = len(self._unread) - len(b"\n\r")  # A blank line may have begun in the chunk before.
        self._unread += chunk
        self._size += len(chunk)
        if len(self._unread) > _LONGEST_EVENT or self._size > _LONGEST_BODY:
            message = "The server's reply is over the limit of 256 MiB, or of 32 MiB for one event. Check base_url."
            raise ModelError(message, code="reply_too_large")
        if not _BLANK_LINES.search(self._unread, searched) or _JSON_OBJECT.match(self._unread):
            return []
        *events, self._unread[:] = _BLANK_LINES.split(self._unread)
        return _data(events)

    def finish(self) -> list[bytes]:
        """Return what is left when the body has ended: some servers leave out the last blank line."""
        return _data([bytes(self._unread)])


def _data(events: Iterable[bytes]) -> list[bytes]:
    data = [_NOT_DATA.sub(b"", b"\n" + event.removeprefix(codecs.BOM_UTF8)).strip() for event in events]
    return list(filter(None, data))
