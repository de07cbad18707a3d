"""`Redact.PERSONAL`. Where it can, each pattern begins with a literal, which makes the search quick.

Check digits tell a card number or an IBAN from an id that has its shape. Such a match may run on into what follows, as
into a security code or a currency. So a check returns the length of the longest start of the match that passes, or 0.
"""

import re
import string
from collections.abc import Callable, Mapping

from .._secrets import MODEL_KEY, STRIPE_KEY, URL_PASSWORD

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

_GROUP = re.compile(r"[^\W_]+")
_HEX_ID = re.compile("[0-9A-F]{32}")
# The first digits and the lengths of each network's numbers.
_NETWORKS = re.compile(
    r"""
    4 (?: \d{12} | \d{15} | \d{18} )                    # Visa
    | (?: 5[1-5]\d\d | 222[1-9] | 22[3-9]\d | 2[3-6]\d\d | 27[01]\d | 2720 ) \d{12}  # Mastercard
    | 3[47] \d{13}                                      # American Express
    | 3 (?: 0[0-59] | [689]\d ) \d{11,16}               # Diners Club
    | 35 \d{14,17}                                      # JCB
    | (?: 6\d | 8[12] ) \d{14,17}                       # Discover, UnionPay, RuPay
    | (?: 5[06-8] | 63 | 67 ) \d{11,17}                 # Maestro, Elo, Verve
    | (?: 220[0-4] | 9792 ) \d{12,15}                   # Mir, Troy
    """,
    re.VERBOSE,
)
_AS_DIGITS = str.maketrans({letter: str(int(letter, 36)) for letter in string.ascii_uppercase})
_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)


def _card_length(match: str) -> int:
    groups = list(_GROUP.finditer(match))
    while groups and not _is_card("".join(group[0] for group in groups)):
        groups.pop()
    return groups[-1].end() if groups else 0


def _is_card(number: str) -> bool:
    if not _NETWORKS.fullmatch(str(int(number))):  # Its digits may be full-width.
        return False
    digits = [*map(int, number)]
    return (sum(digits[-1::-2]) + sum(_DOUBLED[digit] for digit in digits[-2::-2])) % 10 == 0  # Luhn's check


def _iban_length(match: str) -> int:
    """ISO 13616 moves the first four characters to the end, reads letters as numbers, and wants 1 modulo 97."""
    groups, numbers = match.split(), match.translate(_AS_DIGITS).split()
    while len(code := "".join(groups)) >= 15:
        number = "".join(numbers)
        if int(number[6:] + number[:6]) % 97 == 1 and not _HEX_ID.fullmatch(code):
            return len(" ".join(groups))
        del groups[-1], numbers[-1]
    return 0


CHECKS: Mapping[str, Callable[[str], int]] = {_CARD: _card_length, _IBAN: _iban_length}
