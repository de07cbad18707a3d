"""Replace what patterns match: in a text, in the strings of JSON, and in a text that arrives in pieces."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

_JSON_START = re.compile(r'\s*[\[{"]')
_JSON_STRING = re.compile(r'"((?:[^"\\]++|\\.?)*+)("?)', re.DOTALL)
# An assertion about the next character, or else an escape or a class, which is skipped.
_ASSERTION = re.compile(r"(\\[bBZ]|\$)|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_PAST_THE_END = r"\Z[\s\S]"
_LOOKBEHIND = 1024


class Scrubber:
    def __init__(self, patterns: Sequence[re.Pattern[str]], replacement: str) -> None:
        self._patterns = patterns
        self._probes = [_probe(pattern) for pattern in patterns]
        self._replacement = replacement

    def text(self, text: str) -> str:
        return self._scrubbed(text, self._patterns)

    def data(self, text: str) -> str:
        """In JSON, each key and value is also read by itself, since an escape would hide a match."""
        if not _JSON_START.match(text):
            return self.text(text)
        values = {raw: _unescaped(raw) for raw in {raw for raw, _ in _JSON_STRING.findall(text)}}
        found: dict[str, list[re.Pattern[str]]] = {}
        for pattern in self._patterns:  # A result may hold a million strings, and this way round the loop is in C.
            for value in filter(pattern.search, values.values()):
                found.setdefault(value, []).append(pattern)
        cleaned = {}
        for raw, value in values.items():
            if "\\" in value and _JSON_START.match(value):
                clean = self.data(value)
            else:
                clean = self._scrubbed(value, found[value]) if value in found else value
            if clean != value:
                cleaned[raw] = json.dumps(clean, ensure_ascii=False)[1:-1]
        if cleaned:
            text = _JSON_STRING.sub(lambda string: f'"{cleaned.get(string[1], string[1])}{string[2]}', text)
        return self.text(text)

    def settled(self, text: str, start: int, *, final: bool) -> tuple[str, int]:
        """Scrub `text` from `start` for as far as nothing that follows it could matter. Return that, and its end."""
        undecided = () if final else (probe.search(text, start, partial=True) for probe in self._probes)
        end = min((match.start() for match in undecided if match), default=len(text))
        spans = self._spans(text, self._patterns, start)
        end = next((left for left, right in spans if left < end < right), end)
        return self._replaced(text, [span for span in spans if span[1] <= end], start, end), end

    def _scrubbed(self, text: str, patterns: Sequence[re.Pattern[str]]) -> str:
        return self._replaced(text, self._spans(text, patterns, 0), 0, len(text))

    def _spans(self, text: str, patterns: Sequence[re.Pattern[str]], start: int) -> list[tuple[int, int]]:
        """Every pattern reads the original: if one replaced first, it could leave half of another's match behind."""
        merged: list[tuple[int, int]] = []
        reach = len(self._replacement)
        for left, right in sorted(m.span() for pattern in patterns for m in pattern.finditer(text, start)):
            if left == right or text.find(self._replacement, max(right - reach, 0), left + reach) >= 0:
                continue  # Nothing, or a part of an earlier replacement.
            if merged and left < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(right, merged[-1][1]))
            else:
                merged.append((left, right))
        return merged

    def _replaced(self, text: str, spans: list[tuple[int, int]], start: int, end: int) -> str:
        edges = [start, *(edge for span in spans for edge in span), end]
        return self._replacement.join(text[left:right] for left, right in zip(edges[::2], edges[1::2], strict=True))


class Stream:
    """Passes a text on as it arrives, holding back only what may yet turn out to be part of a match."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._passed = ""  # The end of what has gone out, unscrubbed, for the patterns that look behind.
        self._held = ""
        self._next_look = 0

    def feed(self, piece: str, *, final: bool) -> str:
        self._held += piece
        if len(self._held) < self._next_look and not final:
            return ""
        text = self._passed + self._held
        clean, end = self._scrubber.settled(text, len(self._passed), final=final)
        self._passed, self._held = text[max(end - _LOOKBEHIND, 0) : end], text[end:]
        # Reading a long match again for each piece would take quadratic time.
        self._next_look = len(self._held) * 9 // 8 if len(self._held) > 256 else 0
        return clean


def _probe(pattern: re.Pattern[str]) -> regex.Pattern[str]:
    """It never matches in full, but partially wherever the outcome of `pattern` hangs on what is to come."""
    import regex  # `re` has no partial matching.

    # `regex` would take the end of the text so far for a word's end.
    source = _ASSERTION.sub(lambda m: f"(?:(?={_PAST_THE_END})|{m[1]})" if m[1] else m[0], pattern.pattern)
    flags = sum(getattr(regex, name) for name in "AIMSX" if pattern.flags & getattr(re, name))
    comment_end = "\n" if pattern.flags & re.VERBOSE else ""
    return regex.compile(f"(?>{source}{comment_end}){_PAST_THE_END}", flags | regex.VERSION0)


def _unescaped(raw: str) -> str:
    try:
        return str(json.loads(f'"{raw}"', strict=False)) if "\\" in raw else raw
    except ValueError:  # It only looked like JSON, so it is read as a part of the whole text alone.
        return ""
