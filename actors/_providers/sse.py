"""A response's bytes as the data of its server-sent events. The SDKs' own readers cost several times as much."""

from __future__ import annotations

import codecs

import msgspec

from ..model import ModelError

_LONGEST_EVENT = 32 * 2**20
_LONGEST_BODY = 256 * 2**20
_OTHER_FIELDS = (b"event:", b":", b"id:", b"retry:")


class Splitter(msgspec.Struct):
    """Takes a body in chunks of any size. A body that is one JSON object counts as one event."""

    _unread: bytearray = bytearray()
    _data: bytearray = bytearray()
    _size: int = 0
    _is_one_object: bool = False

    def feed(self, chunk: bytes) -> list[bytearray]:
        """Return the data of each event that this chunk completes."""
        self._unread += chunk
        self._size += len(chunk)
        if len(self._unread) + len(self._data) > _LONGEST_EVENT or self._size > _LONGEST_BODY:
            message = "The server's reply is over the limit of 256 MiB, or of 32 MiB for one event. Check base_url."
            raise ModelError(message, code="reply_too_large")
        if self._is_one_object or b"\n" not in chunk:
            return []
        *lines, self._unread = self._unread.removeprefix(codecs.BOM_UTF8).split(b"\n")
        events = []
        for place, line in enumerate(lines):
            if line.startswith(b"data:"):
                self._data += line[5:]
            elif not line.strip():
                events.append(self._data.strip())
                self._data.clear()
            elif not line.startswith(_OTHER_FIELDS):
                # The standard says to skip such a line, but that would skip a damaged part of a reply. So all that
                # is left is one event, which is either a whole reply or cannot be read.
                self._is_one_object = True
                self._unread = bytearray(b"\n").join([*lines[place:], self._unread])
                break
        return list(filter(None, events))

    def finish(self) -> list[bytearray]:
        """Return what is left when the body has ended: some servers leave out the last blank line."""
        events = self.feed(b"\n\n")
        return [*events, self._unread] if self._is_one_object else events
