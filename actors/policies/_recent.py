"""A bounded map of texts inside a state, which forgets its oldest entries. A text holds no tab and no line break.

Each commit compares the state with its saved copy. So only the newest entries lie in a dict, and the others in pages
of one text each, which compare by identity. Pages go by number, since a store need not keep the order of a dict.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

_PAGES = 16
_ENTRIES = 16  # A page is full at this many entries,
_CHARACTERS = 64_000  # or at this size.


def get(memory: Mapping[str, Any], key: str) -> str | None:
    if key in memory.get("newest", ()):
        return str(memory["newest"][key])
    start = f"\n{key}\t"
    return next((page.partition(start)[2].partition("\n")[0] for page in _pages(memory) if start in page), None)


def search(memory: Mapping[str, Any], part: str) -> Iterator[str]:
    """The values that hold this text, from the newest page to the oldest."""
    yield from (value for value in memory.get("newest", {}).values() if part in value)
    for page in _pages(memory):
        if part in page:
            yield from (value for _, value in _entries(page) if part in value)


def put(memory: dict[str, Any], key: str, value: str) -> None:
    newest, pages = memory.setdefault("newest", {}), memory.setdefault("pages", {})
    if key not in newest and (len(newest) == _ENTRIES or sum(map(len, newest.values())) >= _CHARACTERS):
        pages[f"{int(max(pages, default=0)) + 1:09}"] = "".join(f"\n{k}\t{v}" for k, v in newest.items())
        newest.clear()
        if len(pages) > _PAGES:
            del pages[min(pages)]
    newest[key] = value


def merge(memory: dict[str, Any], other: Mapping[str, Any]) -> None:
    """Add the entries of `other` whose keys are new."""
    own = _everything(memory)
    for key, value in _everything(other).items():
        if key not in own:
            put(memory, key, value)


def _everything(memory: Mapping[str, Any]) -> dict[str, str]:
    return {**dict(entry for page in reversed(_pages(memory)) for entry in _entries(page)), **memory.get("newest", {})}


def _pages(memory: Mapping[str, Any]) -> list[str]:
    return [page for _, page in sorted(memory.get("pages", {}).items(), reverse=True)]


def _entries(page: str) -> list[list[str]]:
    return [line.split("\t") for line in page.split("\n")[1:]]
