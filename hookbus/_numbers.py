"""Checks of options that are numbers. Each returns the value to keep, or raises an error that shows the fix."""

from __future__ import annotations

import math
from typing import Any


def whole(option: str, value: Any, least: int) -> int:
    if type(value) is not int or value < least:
        raise ValueError(f"{option}={value!r} is wrong. It takes a whole number, {least} or more.")
    return value


def amount(option: str, value: Any, unit: str, *, zero: bool = False) -> float:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not is_number or not 0 <= value < math.inf or (value == 0 and not zero):
        raise ValueError(f"{option}={value!r} is wrong. It takes {unit}, {'0 or more' if zero else 'above 0'}.")
    return float(value)
