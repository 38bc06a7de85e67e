"""The host's side of indexing.cuh."""

import ctypes

DIVISOR_LIMIT = 2**31  # Divisor is exact for numbers below this.


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def int64_fields(names: str) -> tuple[tuple[str, type[ctypes.c_int64]], ...]:
    return tuple((name, ctypes.c_int64) for name in names.split())


class Divisor(ctypes.Structure):
    """Constants that turn a division into a multiplication (Granlund and Montgomery, 1994)."""

    _fields_ = (("value", ctypes.c_uint32), ("magic", ctypes.c_uint32), ("shift", ctypes.c_uint32))

    def __init__(self, value: int) -> None:
        shift = (value - 1).bit_length()
        super().__init__(value, (2**shift - value) * 2**32 // value + 1, shift)
