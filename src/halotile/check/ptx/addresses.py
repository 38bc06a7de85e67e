"""The layout of addresses, which machine/addresses.h explains."""

from halotile.check.machine.encoding import number

OBJECT_SHIFT = 40
MAX_LOCALS = 1 << 12
MAX_SHARED_ARRAYS = 127
_WINDOW_SHIFT = 24


def address(space: str, index: int, offset: int = 0) -> int:
    return (3 + number(f"Space.{space}") << 60 | index << OBJECT_SHIFT | 1 << OBJECT_SHIFT - 1) + offset


def is_host_address(value: int) -> bool:
    return value >> 47 == 0


def global_slot(value: int) -> int | None:
    return value >> OBJECT_SHIFT & 0xFFFFF if value >> 60 == address("GLOBAL", 0) >> 60 else None


def shared_window(index: int) -> int:
    return (index + 1 << _WINDOW_SHIFT) + (1 << _WINDOW_SHIFT - 1)


def from_shared_window(value: int) -> int:
    index = (value % 2**32 >> _WINDOW_SHIFT) - 1
    return value if index < 0 else address("SHARED", index, value % 2**32 - shared_window(index))
