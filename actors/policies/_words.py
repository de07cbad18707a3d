"""How `Flow(unless=...)` reads text: what stands whole in it, what is a link, and what only echoes an input.

Each rule errs towards "no source", since that costs a question and the opposite error lets an attacker's value through.
"""

from __future__ import annotations

import hashlib
import html
import re
import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from urllib.parse import unquote

SCHEME = "https://"  # It makes no difference at the start of a word.

# Chinese and Japanese put no space between words, so each of their characters counts as one.
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"[^\s<>\"“”‘«»`()\[\]{{}},;|$€£¥.:!?'’\u3001-\u3011，；：！？（）{_IDEOGRAPH}]"  # noqa: RUF001
# Punctuation belongs to a word only where the word goes on, as in a.b, .env, 1,200 and o'brien, but not in Ann's.
_JOINT = rf"[.:!?]{{1,3}}(?={_LETTER})|(?<=\d),(?=\d)|(?<={_LETTER})['’](?!s(?![\w@]))(?={_LETTER})"  # noqa: RUF001
_WORD = re.compile(rf"[{_IDEOGRAPH}]|(?:{_LETTER}|{_JOINT})++")
_CONTEXT = 8  # More characters than it takes to tell whether a word goes on.

_ALPHANUMERIC = re.compile(r"[^\W_]+")
_SHORT_NUMBER = re.compile(r"\d{1,4}")  # An id like this is often a part of an input by chance, as of a date.

_BETWEEN_LINKS = re.compile(r"""[\s<>"]+|\]\(""")
_LINK = re.compile(
    r"""
      [/\\]{2} [\w\[%] | \b (?: https? | ftp | file | data | javascript | mailto | tel | sms ) : \S | \S @ [\w\[]
    | \d \. \d{1,3} \. \d{1,3} \. \d | [a-z0-9] 。 [a-z]{2}
    # Mail and chat programs make a link of a bare domain. These endings of files are no top-level domains.
    | [^\s.] \. (?! (?: txt | pdf | csv | json | docx? | xlsx? | pptx? | png | jpe?g ) (?! [\w-] ) ) [^\W\d_]{2}
    """,
    re.VERBOSE | re.IGNORECASE,
)


def is_a_phrase(text: str) -> bool:
    """Space and punctuation stand in every sentence, and may mean much to a tool: `.` is a folder."""
    return text == text.strip() and _ALPHANUMERIC.search(text) is not None


def fingerprint(text: str) -> str:
    """`text` with a digest for each word. One text stands whole in another if its fingerprint is in the other's."""
    return _WORD.sub(lambda word: "w" + hashlib.sha256(word[0].removeprefix(SCHEME).encode()).hexdigest()[:20], text)


def stands_whole(value: str, text: str) -> bool:
    """What a comparison of fingerprints would say, without reading all of `text`."""
    for form in (value, SCHEME + value) if is_a_phrase(value) else ():
        start = -1
        while (start := text.find(form, start + 1)) >= 0:
            if not _is_inside_a_word(text, start) and not _is_inside_a_word(text, start + len(form)):
                return True
    return False


def _is_inside_a_word(text: str, place: int) -> bool:
    nearby = _WORD.finditer(text, max(0, place - _CONTEXT), place + _CONTEXT)
    return any(word.start() < place < word.end() for word in nearby)


def common(texts: Iterable[str], other: str) -> list[str]:
    """The stretches of these texts that stand whole in `other` too.

    A text is cut between any two words that are not neighbours in `other`, which takes one pass over each.
    """
    words = list(_WORD.finditer(other))
    known = {word[0] for word in words} | {other[left.start() : right.end()] for left, right in pairwise(words)}
    stretches = []
    for text in texts:
        words = [word for word in _WORD.finditer(text) if word[0] in known]
        first = 0
        for last, word in enumerate(words):
            if word is words[-1] or text[word.start() : words[last + 1].end()] not in known:
                stretches.append(text[words[first].start() : word.end()])
                first = last + 1
    return [each for each in dict.fromkeys(stretches) if each in known or stands_whole(each, other)]


def links(text: str) -> list[str]:
    """The links and addresses in a text, each with all that clings to it but a sentence's punctuation."""
    parts = _BETWEEN_LINKS.split(text) if _LINK.search(_as_shown(text)) else ()
    return [part.lstrip("([{'`*").rstrip(".,;:!?)]}'`*") for part in parts if _LINK.search(_as_shown(part))]


def _as_shown(text: str) -> str:
    """A reader's program undoes HTML's escapes, and a browser drops invisible characters and widths from a host."""
    text = unicodedata.normalize("NFKC", html.unescape(text))
    return text if text.isascii() else "".join(c for c in text if unicodedata.category(c) not in ("Cf", "Mn"))


def is_echo(value: str, input: str) -> bool:
    """Whether a tool could have made `value` of its `input` alone: by case, spacing, order, or a frame round a link."""
    input = unquote(input)
    own, given = _pieces(value), _pieces(input)
    joined = "".join(own)
    if set(own) <= set(given) or (joined in "".join(given) and not _SHORT_NUMBER.fullmatch(joined)):
        return True
    return any("".join(_pieces(link.removeprefix(SCHEME))) in joined for link in links(input))


def _pieces(text: str) -> list[str]:
    return _ALPHANUMERIC.findall(_as_shown(text).casefold())
