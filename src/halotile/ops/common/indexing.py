"""The host's side of indexing.cuh."""

import ctypes

DIVISOR_LIMIT = 2**31  # Divisor is exact for numbers below this.


def ceil_div(value: int, step: int) -> int:
    return -(-value // step)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def int64_fields(names: str) -> tuple[tuple[str, type[ctypes.c_int64]], ...]:
    return tuple((name, ctypes.c_int64) for name in names.split())


def _division_constants(value: int, bits: int) -> tuple[int, int, int]:
    shift = (value - 1).bit_length()
    return value, (2**shift - value) * 2**bits // value + 1, shift


class Divisor(ctypes.Structure):
    """Constants that turn a division into a multiplication (Granlund and Montgomery, 1994)."""

    _fields_ = (("value", ctypes.c_uint32), ("magic", ctypes.c_uint32), ("shift", ctypes.c_uint32))

    def __init__(self, value: int) -> None:
        super().__init__(*_division_constants(value, 32))


class WideDivisor(ctypes.Structure):
    """The same for numbers below 2**63."""

    _fields_ = (("value", ctypes.c_uint64), ("magic", ctypes.c_uint64), ("shift", ctypes.c_uint64))

    def __init__(self, value: int) -> None:
        super().__init__(*_division_constants(value, 64))
