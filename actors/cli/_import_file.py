"""The JSON values in a log, one at a time: JSON Lines, one array, or objects that are spread over lines.

In JSON Lines a bad line is passed over. In the other forms nothing marks where the next value begins, so one that is
broken or too long ends the reading.
"""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

_CHUNK = 1 << 16
_LONGEST = 32_000_000  # Characters of one conversation.
_TOO_LONG = f"it is longer than the limit of {_LONGEST:,} characters"
_START = re.compile(r"[^\s,\[\]\ufeff]")  # Of a value, past the brackets and commas of arrays.
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")

_decode_at = json.JSONDecoder().raw_decode


class Record(NamedTuple):
    """The value that begins on this line, or else the `problem` with it."""

    line: int
    value: Any = None
    problem: str | None = None


def records(file: io.BufferedReader) -> Iterator[Record]:
    """Read a file, gzipped or not. Only one line or value is in memory at a time."""
    source: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    text = io.TextIOWrapper(source, "utf-8-sig", "surrogateescape")
    record = Record(0)
    try:
        number, first = 1, text.readline(_LONGEST + 1)
        while first.isspace():
            number, first = number + 1, text.readline(_LONGEST + 1)
        if "\0" in first[:4]:
            yield Record(1, problem="the file is not UTF-8 text. Save it as UTF-8")
            return
        read = _lines if _begins_json_lines(first) else _spread
        for record in read(text, first, number):
            yield record
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield Record(record.line + 1, problem=f"the gzip file is damaged from here on ({error})")


def _begins_json_lines(line: str) -> bool:
    """A line that opens an array does so only if it is one whole conversation, as a list of messages."""
    if not line.lstrip().startswith("["):
        return line.strip() != "{"
    try:
        return _next_value(line, 0)[1:] == (line.index("["), len(line.rstrip()))
    except (ValueError, RecursionError):
        return False


def _lines(text: TextIO, line: str, number: int) -> Iterator[Record]:
    while line:
        if len(line) > _LONGEST:
            yield Record(number, problem=_TOO_LONG)
            while line and not line.endswith("\n"):
                line = text.readline(_CHUNK)
        elif line.strip():
            try:
                yield _record(number, json.loads(line.removeprefix("\ufeff")), line)  # Files get joined with `cat`.
            except (ValueError, RecursionError) as error:
                yield Record(number, problem=_not_json(error))
        number, line = number + 1, text.readline(_LONGEST + 1)


def _spread(text: TextIO, buffer: str, number: int) -> Iterator[Record]:
    at_end, done = False, 0  # The buffer is read as far as `done`, which is on the line `number`.
    while not at_end or _START.search(buffer, done):
        try:
            value, start, end = _next_value(buffer, done)
        except (ValueError, RecursionError) as error:
            is_too_long = _is_cut_short(error) and len(buffer) - done > _LONGEST
            if at_end or is_too_long or not _is_cut_short(error):
                problem = _TOO_LONG if is_too_long else _not_json(error)
                line = number + buffer.count("\n", done, getattr(error, "pos", done))
                yield Record(line, problem=f"{problem}, so the rest of the file cannot be read")
                return
            unread = buffer[done:]
            more = text.read(min(max(_CHUNK, len(unread)), _LONGEST + 1 - len(unread)))
            buffer, done, at_end = unread + more, 0, not more
        else:
            yield _record(number + buffer.count("\n", done, start), value, buffer[start:end])
            number, done = number + buffer.count("\n", done, end), end


def _next_value(buffer: str, done: int) -> tuple[Any, int, int]:
    """The next value, its start and its end. An array is taken apart, unless it is the messages of one conversation."""
    found = _START.search(buffer, done)
    start = found.start() if found else len(buffer)
    value, end = _decode_at(buffer, start)
    is_message = isinstance(value, dict) and "messages" not in value and value.keys() & {"role", "type"}
    if is_message and "[" in buffer[done:start]:
        start = buffer.rindex("[", done, start)
        value, end = _decode_at(buffer, start)
    return value, start, end


def _is_cut_short(error: Exception) -> bool:
    """Whether more of the file could mend this error."""
    return isinstance(error, json.JSONDecodeError) and ("Unterminated" in error.msg or len(error.doc) - error.pos < 16)


def _record(line: int, value: Any, written: str) -> Record:
    if not written.isascii() and _NOT_UTF_8.search(written):
        return Record(line, problem="it is not UTF-8 text. Save the file as UTF-8")
    return Record(line, {"messages": value} if isinstance(value, list) else value)


def _not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "it is nested too deeply" if isinstance(error, RecursionError) else f"it is not JSON ({error})"
