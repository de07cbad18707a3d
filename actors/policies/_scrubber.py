"""Replace what patterns match: in a text, in the strings of JSON, and in a text that arrives in pieces."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from ._matcher import Matcher, Span

_JSON_START = re.compile(r'\s*[\[{"]')
# A string's content, a stretch at a time, since one match keeps the GIL for as long as it takes.
_CONTENT = re.compile(r'(?:[^"\\]{1,1024}+|\\.){1,512}+', re.DOTALL)
# The same, up to an escape, or a pair of them for one character, that has not arrived in full.
_WHOLE_CONTENT = re.compile(
    r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])[^"]{4}|\\u[^"]{4}(?:\\u[^"]{4}|(?=[^\\]|\\[^u])))*+', re.DOTALL
)
# Each level of JSON in a string is read again. Ordinary escaping needs a megabyte of backslashes to get this deep.
_DEEPEST = 20
_LOOKBEHIND = 1024
_LONGEST_STRETCH = 8192


class Scrubber:
    def __init__(self, patterns: Sequence[re.Pattern[str]], replacement: str) -> None:
        self.matcher = Matcher(patterns)
        self.replacement = replacement

    def text(self, text: str) -> str:
        spans = self._spans(text, 0)
        return self._replaced(text, spans, 0, len(text)) if spans else text

    def data(self, text: str, depth: int = 0) -> str:
        """In JSON, each key and value is also read by itself, since an escape would hide a match."""
        if not _JSON_START.match(text) or (depth and "\\" not in text):
            return self.text(text)
        if depth == _DEEPEST:
            return self.replacement
        cleaned: dict[str, str] = {}
        parts, done = [], 0
        for left, right in _strings(text):
            raw = text[left:right]
            if raw not in cleaned:
                cleaned[raw] = self._string(raw, depth)
            if cleaned[raw] != raw:
                parts += [text[done:left], cleaned[raw]]
                done = right
        return self.text("".join([*parts, text[done:]]))

    def _string(self, raw: str, depth: int) -> str:
        value = _unescaped(raw)
        if value is None or (clean := self.data(value, depth + 1)) == value:
            return raw
        if "\\u005c" in raw or "\\u005C" in raw:  # Written the usual way, its backslashes would double at each level.
            return _escaped(clean).replace("\\\\", "\\u005c")
        return _escaped(clean)

    def settled(self, text: str, start: int, *, final: bool) -> tuple[str, int]:
        """Scrub `text` from `start` for as far as nothing that follows it could matter. Return that, and its end."""
        end = len(text) if final else self.matcher.decided(text, start)
        if end == start:
            return "", start
        spans = self._spans(text, start)
        end = next((left for left, right in spans if left < end < right), end)
        return self._replaced(text, [span for span in spans if span[1] <= end], start, end), end

    def _spans(self, text: str, start: int) -> list[Span]:
        """Every pattern reads the original: if one replaced first, it could leave half of another's match behind."""
        merged: list[Span] = []
        reach = len(self.replacement)
        for left, right in self.matcher.spans(text, start):
            if text.find(self.replacement, max(right - reach, 0), left + reach) >= 0:
                continue  # A part of an earlier replacement.
            if merged and left < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(right, merged[-1][1]))
            else:
                merged.append((left, right))
        return merged

    def _replaced(self, text: str, spans: list[Span], start: int, end: int) -> str:
        edges = [start, *(edge for span in spans for edge in span), end]
        return self.replacement.join(text[left:right] for left, right in zip(edges[::2], edges[1::2], strict=True))


class Stream:
    """Passes a text on as it arrives, holding back only what may yet turn out to be part of a match.

    Most pieces need one quick look. Where the text keeps looking like a match, a close look at each piece would be
    slow, and quadratic for a long match. So there the looks grow rarer, to an eighth of that stretch's length apart.
    """

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._text = ""  # What is held back, after the end of what has gone out, for the patterns that look behind.
        self._passed = 0
        self._stretch = 0  # The characters that have looked like a match of late. Harmless ones wear it down.
        self._next_look = 0

    def feed(self, piece: str, *, final: bool) -> str:
        self._text += piece
        self._stretch = min(self._stretch + len(piece), _LONGEST_STRETCH)
        if len(self._text) < self._next_look and not final:
            return ""
        text, start = self._text, self._passed
        end = None if final else self._scrubber.matcher.harmless(text, start)
        if end is None:
            clean, self._passed = self._scrubber.settled(text, start, final=final)
        else:
            clean, self._passed = text[start:end], end
            self._stretch = max(0, self._stretch - 8 * len(clean))
        if self._passed > 2 * _LOOKBEHIND:
            self._text, self._passed = text[self._passed - _LOOKBEHIND :], _LOOKBEHIND
        self._next_look = len(self._text) + max(len(self._text) - self._passed, self._stretch) // 256 * 32
        return clean


class JsonStream:
    """A `Stream` of JSON, whose strings are also read by themselves, with their escapes undone."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._whole = Stream(scrubber)
        self._string: Stream | None = None
        self._unread = ""

    def feed(self, piece: str, *, final: bool) -> str:
        text, place, parts = self._unread + piece, 0, []
        while True:
            if self._string is None:
                quote = text.find('"', place)
                if quote < 0:
                    parts.append(text[place:])
                    place = len(text)
                    break
                parts.append(text[place : quote + 1])
                place, self._string = quote + 1, Stream(self._scrubber)
            content = _WHOLE_CONTENT.match(text, place)
            assert content
            place, closed = content.end(), text.startswith('"', content.end())
            parts.append(_escaped(self._string.feed(_unescaped(content[0]) or content[0], final=closed or final)))
            if not closed:
                break
            parts.append('"')
            place, self._string = place + 1, None
        self._unread = text[place:]
        return self._whole.feed("".join(parts), final=final)


def _strings(text: str) -> Iterator[Span]:
    """Where the content of each string lies."""
    left = text.find('"') + 1
    while left:
        right = left
        while not text.startswith('"', right) and (content := _CONTENT.match(text, right)):
            right = content.end()
        yield left, right
        left = text.find('"', right + 1) + 1


def _unescaped(raw: str) -> str | None:
    """None if it only looked like JSON. Then it is read as a part of the whole text alone."""
    if "\\" not in raw:
        return raw
    try:
        return str(json.loads(f'"{raw}"', strict=False))
    except ValueError:
        return None


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]
