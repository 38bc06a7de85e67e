"""Bringing blocks into the form that kernels take, and back."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from halotile.ops.signal.cpu_sums import Array, Extents, extents_of, reached, touching
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.threads import stop_if_asked

_CACHE_LINE = 64
_COLUMNS = 16  # Of a transposition, whose lines of the cache stay there until every row has had its turn.
_LEAST_TRANSPOSED = 1 << 14  # Elements. Fewer stay in the cache however they are copied.


def adjacent(array: Array, dtype: str) -> Array:
    """Itself if a kernel can take it, or else a copy."""
    return array if _suits_a_kernel(array, dtype) else copy(np.empty(array.shape, dtype), array)


@contextlib.contextmanager
def written(array: Array, dtype: str) -> Iterator[Array]:
    """Where a kernel can write what is meant for that array."""
    if _suits_a_kernel(array, dtype):
        yield array
    else:
        yield (own := np.empty(array.shape, dtype))
        copy(array, own)


def padded(samples: Array, first: Extents, spans: Extents, dtype: Any) -> Array:
    """A copy of so many samples from ``first`` on, with zeros beyond the ends."""
    ones = (1,) * len(spans)
    inside = touching(samples.shape[1:], ones, first, spans)
    result = (np.empty if extents_of(inside) == spans else np.zeros)((len(samples), *spans), dtype)
    copy(result[(slice(None), *inside)], reached(samples, first, spans, ones)[0])
    return result


def aligned(shape: Extents, dtype: str) -> Array:
    """New memory in which no vector straddles two lines of the cache."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def copy(target: Array, source: Array) -> Array:
    """Where rows are interleaved on one side, NumPy would fetch each line of the cache once for every row."""
    stop_if_asked()  # The caller may have left during a long step, and the target may be its result.
    are_interleaved = [abs(own.strides[0]) < abs(own.strides[-1]) for own in (target, source)]
    if len(source) == 1 or source.size < _LEAST_TRANSPOSED or are_interleaved[0] == are_interleaved[1]:
        target[...] = source
    elif source.dtype.char in "fd" and target.dtype.char in "fd":
        _transposition(source.dtype.name, target.dtype.name, source.ndim)(source=source, target=target)
    else:  # Once it is gapless, it at least stays in an outer cache.
        between = np.empty_like(target if are_interleaved[0] else source)
        between[...] = source
        target[...] = between
    return target


def _suits_a_kernel(array: Array, dtype: str) -> bool:
    return array.dtype == dtype and (array.strides[-1] == array.itemsize or array.shape[-1] == 1)


@functools.cache
def _transposition(source_type: str, target_type: str, rank: int) -> Kernel:
    code = Code()
    source = code.array("source", source_type, rank, is_adjacent=False)
    target = code.array("target", target_type, rank, is_adjacent=False)
    rows, *lines, columns = source.shape

    def move(row: Any, line: list[Any], column: Any) -> None:
        index = [row, *line, column]
        target.moved(index)[0] = source.moved(index)[0].to(target.origin.element)

    whole = columns // _COLUMNS * _COLUMNS
    for line in code.box(lines):
        for start, row in code.box([whole, rows], [_COLUMNS, 1]):
            for column in range(_COLUMNS):
                move(row, line, start + column)
        for rest, row in code.box([columns - whole, rows]):
            move(row, line, whole + rest)
    return code.compile()
