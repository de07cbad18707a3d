"""Tell a card number or an IBAN from an id that has its shape.

A match may run on into what follows, such as a card's security code or a currency. So each function returns the length
of the longest start of the match that passes, or 0.
"""

from __future__ import annotations

import re
import string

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


def card_length(match: str) -> int:
    groups = list(_GROUP.finditer(match))
    while groups and not _is_card("".join(group[0] for group in groups)):
        groups.pop()
    return groups[-1].end() if groups else 0


def _is_card(number: str) -> bool:
    if not _NETWORKS.fullmatch(str(int(number))):  # Its digits may be full-width.
        return False
    digits = [*map(int, number)]
    return (sum(digits[-1::-2]) + sum(_DOUBLED[digit] for digit in digits[-2::-2])) % 10 == 0  # Luhn's check


def iban_length(match: str) -> int:
    """ISO 13616 moves the first four characters to the end, reads letters as numbers, and wants 1 modulo 97."""
    groups, numbers = match.split(), match.translate(_AS_DIGITS).split()
    while len(code := "".join(groups)) >= 15:
        number = "".join(numbers)
        if int(number[6:] + number[:6]) % 97 == 1 and not _HEX_ID.fullmatch(code):
            return len(" ".join(groups))
        del groups[-1], numbers[-1]
    return 0
