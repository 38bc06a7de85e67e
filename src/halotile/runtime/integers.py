"""Arguments that must be whole numbers."""

import operator
from typing import Any

from halotile.errors import ArgumentTypeError, ArgumentValueError


def integer(name: str, value: Any, expected: str = "an integer") -> int:
    """Any framework's integer, as Python's. True is refused, since it is an argument in the wrong place."""
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise ArgumentTypeError(f"{name}={value!r} must be {expected}")


def count(name: str, value: Any, low: int, high: int) -> int:
    """Here True counts as 1, as released programs may have it."""
    number = integer(name, int(value) if isinstance(value, bool) else value)
    if not low <= number <= high:
        raise ArgumentValueError(f"{name}={number:,} must be from {low:,} to {high:,}")
    return number
