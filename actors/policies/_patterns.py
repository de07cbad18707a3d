"""Ready-made patterns for `Redact`. Where it can, each begins with a literal, which makes the search quick."""

from collections.abc import Callable, Mapping

from .._secrets import MODEL_KEY, STRIPE_KEY, URL_PASSWORD
from ._checksums import card_length, iban_length

_HEX = "[0-9A-Fa-f]"
_GAP = "[ \u00a0\u2009\u202f\u3000\u2010-\u2013\uff0d-]"
_CARD = (
    r"[2-689\uff12-\uff16\uff18\uff19](?<!\d.)(?<!\d\..)"  # Not the rest of a number, nor its decimals,
    rf"(?<!{_HEX}{{4}}.)"  # nor part of a hex id,
    rf"(?!(?:{_HEX}{{0,7}}-){{1,4}}{_HEX}{{12}}(?!{_HEX}))(?!(?<=-{_HEX}{{4}}-.)\d{{11}}(?!\d))"  # nor of a UUID.
    rf"\d{{3}}(?:(?:{_GAP}?\d{{4}}){{3}}(?:{_GAP}?\d{{1,3}})?|{_GAP}?\d{{6}}{_GAP}?\d{{4,5}}"
    rf"|(?:{_GAP}?\d{{4}}){{2}}{_GAP}?\d{{1,3}}|(?:{_GAP}\d{{3}}){{3}})(?!\d|{_HEX}{{4}})"
)
# `\b` would not do: Chinese and Japanese put no space beside a number, and their characters count as letters.
_IBAN = r"[A-Z](?<![A-Za-z0-9].)[A-Z]\d\d(?:[ \u00a0]?[A-Z0-9]{4}){2,7}(?:[ \u00a0]?[A-Z0-9]{1,3})?(?![A-Za-z0-9])"

_MAILBOX = "[A-Za-z0-9\u00c0-\u024f_.%+-]"

PERSONAL = (
    rf"(?<!{_MAILBOX}){_MAILBOX}++@(?:[A-Za-z0-9\u00c0-\u024f-]++\.){{1,8}}[A-Za-z]{{2,}}",
    _CARD,
    r"(?<![\d-])\d{3}-\d\d-\d{4}(?![\d-])",  # US social security numbers
    r"\+[1-9](?:[ .()-]{0,2}\d){9,14}(?!\d)",  # International phone numbers
    r"(?<!\d)(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}(?!\d)",  # North American ones
    _IBAN,
)

# For the patterns whose shape is not enough: how much of a match, from its start, is the real thing.
CHECKS: Mapping[str, Callable[[str], int]] = {_CARD: card_length, _IBAN: iban_length}

# A policy's name is a digest of its patterns, and a stored session resumes only under that name. So a pattern that is
# improved goes on being named by its first text.
NAMED_AS: Mapping[str, str] = {
    MODEL_KEY: r"sk-(?:(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{16,}|[A-Za-z0-9]{32,})",
    STRIPE_KEY: r"[rs]k_(?:live|test)_[A-Za-z0-9]{16,}",
    URL_PASSWORD: r"://[^\s:/@\"]{0,128}+:[^\s/@\"]{1,256}+@",
    _CARD: (
        r"(?<!\d)(?<!\d\.)"
        r"(?:(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|6011|65\d\d)(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})(?!\d)"
    ),
    _IBAN: r"\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}(?: ?[A-Z0-9]{1,3})?\b",
}
