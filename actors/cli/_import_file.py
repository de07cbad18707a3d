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
_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")

_decode_at = json.JSONDecoder().raw_decode


class Record(NamedTuple):
    """The value that begins on this line, or else the `problem` with it."""

    line: int
    value: Any = None
    problem: str | None = None


def records(file: io.BufferedReader) -> Iterator[Record]:
    """Read a file, gzipped or not. Only one value is in memory at a time."""
    source: Any = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    text = io.TextIOWrapper(source, "utf-8-sig", "surrogateescape")
    record = Record(0)
    try:
        number, first = 1, text.readline(_CHUNK)
        while first.isspace():
            number, first = number + 1, text.readline(_CHUNK)
        if "\0" in first[:4]:
            yield Record(1, problem="the file is not UTF-8 text. Save it as UTF-8")
            return
        read = _spread if first.lstrip().startswith("[") or first.strip() == "{" else _lines
        for record in read(text, first, number):
            yield record
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        yield Record(record.line + 1, problem=f"the gzip file is damaged from here on ({error})")


def _lines(text: TextIO, line: str, number: int) -> Iterator[Record]:
    if not line.endswith("\n"):
        line += text.readline(_LONGEST)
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


def _spread(text: TextIO, unread: str, number: int) -> Iterator[Record]:
    at_end = False
    while not (at_end and _BETWEEN.fullmatch(unread)):
        try:
            value, start, end = _next_value(unread)
        except (ValueError, RecursionError) as error:
            if at_end or len(unread) > _LONGEST or not _is_cut_short(error):
                problem = _TOO_LONG if len(unread) > _LONGEST else _not_json(error)
                line = number + getattr(error, "lineno", 1) - 1
                yield Record(line, problem=f"{problem}, so the rest of the file cannot be read")
                return
            more = text.read(min(max(_CHUNK, len(unread)), _LONGEST + 1 - len(unread)))
            unread, at_end = unread + more, not more
        else:
            yield _record(number + unread.count("\n", 0, start), value, unread[start:end])
            number, unread = number + unread.count("\n", 0, end), unread[end:]


def _next_value(unread: str) -> tuple[Any, int, int]:
    """The next value, its start and its end. An array is taken apart, unless it is the messages of one conversation."""
    gap = _BETWEEN.match(unread)
    assert gap
    start = gap.end()
    value, end = _decode_at(unread, start)
    if "[" in gap[0] and isinstance(value, dict) and "messages" not in value and value.keys() & {"role", "type"}:
        start = gap[0].rindex("[")
        value, end = _decode_at(unread, start)
    return value, start, end


def _is_cut_short(error: Exception) -> bool:
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated string") or len(error.doc) - error.pos < 16


def _record(line: int, value: Any, written: str) -> Record:
    if not written.isascii() and _NOT_UTF_8.search(written):
        return Record(line, problem="it is not UTF-8 text. Save the file as UTF-8")
    return Record(line, {"messages": value} if isinstance(value, list) else value)


def _not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    return "it is nested too deeply" if isinstance(error, RecursionError) else f"it is not JSON ({error})"
