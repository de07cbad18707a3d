"""Where a set of patterns matches: in a whole text, and in one that is still arriving.

Short texts are searched with `re`. The `regex` package does what `re` cannot: it matches partially, and it lets go of
the GIL.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ._patterns import CHECKS

if TYPE_CHECKING:
    import regex

Span: TypeAlias = tuple[int, int]

LONG = 32_000  # Characters. The stock patterns read this many in about 5 ms.

# An assertion about the next character, or else an escape or a class, which is skipped.
_ASSERTION = re.compile(r"(\\[bBZ]|\$)|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_PAST_THE_END = r"\Z[\s\S]"
_FLAGS_FIRST = re.compile(r"^(?:\(\?[aimsux]+\))+")


class Matcher:
    def __init__(self, patterns: Sequence[re.Pattern[str]]) -> None:
        self._patterns = patterns
        # A probe never matches in full, but partially wherever its pattern's outcome hangs on what is to come.
        self._probes = [_compile(f"(?>{_open_ended(pattern)}){_PAST_THE_END}") for pattern in patterns]
        # A pattern with groups keeps to itself, since it may refer to them by number.
        plain = "|".join(_open_ended(pattern) for pattern in patterns if not pattern.groups)
        grouped = [_open_ended(pattern) for pattern in patterns if pattern.groups]
        self._sieves = [_compile(source) for source in (plain, *grouped) if source]

    def spans(self, text: str, start: int) -> list[Span]:
        """Every pattern's matches, in order. They may overlap."""
        found: list[Span] = []
        is_long = len(text) - start > LONG
        for pattern in self._patterns:
            search = _patient_search(pattern) if is_long else pattern.search
            place = start
            while place < len(text) and (match := search(text, place)):
                left, right = match.span()
                if check := CHECKS.get(pattern.pattern):
                    right = left + check(match[0])
                if right > left:
                    found.append((left, right))
                place = max(right, left + 1)  # The real thing may begin inside a match that failed its check.
        return sorted(found)

    def harmless(self, text: str, start: int) -> int | None:
        """Where the first match could begin once more text has come, or None if one may be there already."""
        end = len(text)
        for sieve in self._sieves:
            if match := sieve.search(text, start, partial=True):
                if not match.partial:
                    return None
                end = min(end, match.start())
        return end

    def decided(self, text: str, start: int) -> int:
        """How far nothing that follows the text could change what matches."""
        if len(text) - start > 256 and any(probe.match(text, start, partial=True) for probe in self._probes):
            return start  # A long match is still open. A search of all that it holds may take quadratic time.
        undecided = (probe.search(text, start, partial=True) for probe in self._probes)
        return min((match.start() for match in undecided if match), default=len(text))


def _patient_search(pattern: re.Pattern[str]) -> Callable[[str, int], Any]:
    """A `search` for a long text, which does not hold up the other threads."""
    compiled = _compile(_source(pattern, pattern.pattern))

    def search(text: str, start: int) -> regex.Match[str] | None:
        # To let go of the GIL for every search would mean a wait for it after each of a million matches.
        near = compiled.search(text, start, start + LONG, concurrent=False)
        is_near = near is not None and near.end() < start + LONG
        return compiled.search(text, start, concurrent=not is_near)

    return search


def _open_ended(pattern: re.Pattern[str]) -> str:
    """`regex` would take the end of the text so far for a word's end."""
    return _source(pattern, _ASSERTION.sub(_or_more_to_come, pattern.pattern))


def _or_more_to_come(token: re.Match[str]) -> str:
    return f"(?:(?={_PAST_THE_END})|{token[1]})" if token[1] else token[0]


def _source(pattern: re.Pattern[str], text: str) -> str:
    """A group that carries the pattern's flags, so that it can stand beside others."""
    flags = "".join(name.lower() for name in "AIMSX" if pattern.flags & getattr(re, name))
    text = _FLAGS_FIRST.sub("", text)
    if pattern.flags & re.VERBOSE:
        text += "\n"  # It may end in a comment.
    return f"(?{flags}:{text})"


@functools.lru_cache(maxsize=1024)
def _compile(source: str) -> regex.Pattern[str]:
    import regex

    return regex.compile(source, regex.VERSION0)
