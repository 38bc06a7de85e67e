"""Fewer page faults on the CPU."""

import ctypes
import functools
import mmap
from typing import Any

LARGE = 4 << 20  # Bytes. From here on, faulting in small pages takes longer than most operations do.


@functools.cache
def _madvise() -> Any:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return prototype(("madvise", ctypes.CDLL(None)))


def ask_for_huge_pages(pointer: int, size: int) -> None:
    """For large results. NumPy asks itself, and torch does not. A refusal is no error."""
    if advice := getattr(mmap, "MADV_HUGEPAGE", None):
        skipped = -pointer % mmap.PAGESIZE
        _madvise()(pointer + skipped, size - skipped, advice)


@functools.cache
def keep_freed_blocks() -> None:
    """For loops that make a few megabytes of temporary arrays at each step.

    glibc hands freed pages back, to be faulted in again, until it has seen a larger block freed. So it is
    shown one, as any large array would show it. The block is never touched, and costs no memory.
    """
    library = ctypes.CDLL(None)
    allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("malloc", library))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", library))(allocate(4 * LARGE))
