"""The direct sum of one block: a te program, or NumPy where the block is small or awkward."""

import functools
from typing import Any

import numpy as np

from halotile.ops.signal.cpu_rows import Array
from halotile.ops.signal.problem import Problem
from halotile.runtime import jit, shelter
from halotile.runtime.threads import stop_if_asked

_TAPS_PER_SUM = 256  # Sums go in blocks, so that their error grows slowly.
_TAP_GROUP = 32
_TILE_BYTES = 256  # Of sums in registers: enough vectors to hide the latency of a multiply-add.
_PRODUCTS_WORTH_A_COMPILE = 1 << 18


def nanoseconds(p: Problem) -> float:
    cost = {"float32": 1, "float64": 2, "complex64": 5, "complex128": 10, "int64": 12}[p.sum.name]
    return p.rows * p.terms * cost * (0.025 if p.y.length * p.sum.size >= _TILE_BYTES else 0.4)


def sums(samples: Array, filters: Array, present: range, target: Array | None = None) -> Array:
    """Samples outside ``present`` are padding, which must not meet a non-finite tap."""
    taps = filters.shape[1]
    outputs = samples.shape[1] - taps + 1
    is_small = len(samples) * outputs * taps < _PRODUCTS_WORTH_A_COMPILE or outputs < 8
    if is_small or (len(present) < samples.shape[1] and not np.isfinite(filters).all()):
        return _by_numpy(samples, filters, present)
    filters = np.broadcast_to(filters, (len(samples), taps))
    if target is None or target.strides[1] != target.itemsize:
        target = np.empty((len(samples), outputs), samples.dtype)
    if samples.dtype.kind != "c":
        return _by_program(samples, filters, target)
    x, h = ([np.ascontiguousarray(part) for part in (array.real, array.imag)] for array in (samples, filters))
    parts = [_by_program(a, b, np.empty(target.shape, a.dtype)) for a in x for b in h]
    target.real, target.imag = parts[0] - parts[3], parts[1] + parts[2]
    return target


@functools.cache
def _program(dtype: str, group: int) -> Any:
    """With a ``group`` above 1, the taps come in whole groups."""
    te = shelter.load("halotile.te")
    size, rows, tiles = np.dtype(dtype).itemsize, te.var("rows"), te.var("tiles")
    outputs, taps, lanes = tiles * (_TILE_BYTES // size), te.var("groups") * group, jit.vector_bytes() // size
    x, h = te.placeholder((rows, outputs + taps - 1), dtype, "x"), te.placeholder((rows, taps), dtype, "h")
    n = te.reduce_axis((0, taps), "n")
    y = te.compute((rows, outputs), lambda row, j: te.sum(x[row, j + n] * h[row, n], axis=n), name="y")
    s = te.create_schedule(y.op)
    vectors, lane = s[y].split(s[y].split(y.op.axis[1], _TILE_BYTES // size)[1], lanes)
    # Taps that are a vector apart read the same vectors of x, so together they need few loads.
    groups, within = s[y].split(n, group)
    apart, shift = s[y].split(within, lanes)
    s[y].reorder(groups, shift, apart, vectors, lane)
    s[y].unroll(apart)
    s[y].unroll(vectors)
    s[y].vectorize(lane)
    return te.build(s, [h, y, x], "llvm", "correlate")


def _by_program(samples: Array, filters: Array, target: Array) -> Array:
    if samples.strides[1] != samples.itemsize:
        samples = np.ascontiguousarray(samples)
    if filters.shape[1] >= 3 * _TAP_GROUP:
        _in_tiles(samples, np.pad(filters, [(0, 0), (0, -filters.shape[1] % _TAP_GROUP)]), target, _TAP_GROUP)
        if np.isfinite(target).all():  # Or else an added zero may have met an infinity.
            return target
    return _in_tiles(samples, filters, target, 1)


def _in_tiles(samples: Array, filters: Array, target: Array, group: int) -> Array:
    program, tile = _program(samples.dtype.name, group), _TILE_BYTES // samples.itemsize
    taps, outputs = filters.shape[1], target.shape[1]
    whole = max(min(outputs, samples.shape[1] - taps + 1), 0) // tile * tile
    if whole < outputs:
        last = np.empty((len(samples), -(-(outputs - whole) // tile) * tile), samples.dtype)
        rest = np.zeros((len(samples), last.shape[1] + taps - 1), samples.dtype)
        rest[:, : samples.shape[1] - whole] = samples[:, whole:]
        target[:, whole:] = _in_tiles(rest, filters, last, group)[:, : outputs - whole]
    total = target[:, :whole]
    for first in range(0, taps if whole else 0, _TAPS_PER_SUM):
        own, block = filters[:, first : first + _TAPS_PER_SUM], np.empty_like(total) if first else total
        program(own, block, samples[:, first : first + whole + own.shape[1] - 1])
        if first:
            total += block
    return target


def _by_numpy(samples: Array, filters: Array, present: range) -> Array:
    taps = filters.shape[1]
    outputs = samples.shape[1] - taps + 1
    total = np.zeros((len(samples), outputs), samples.dtype)
    if outputs < taps:
        for j in range(outputs):
            stop_if_asked()
            low, high = max(present.start, j), min(present.stop, j + taps)
            if low < high:
                total[:, j] = (samples[:, low:high] * filters[:, low - j : high - j]).sum(axis=1)
        return total
    for first in range(0, taps, _TAPS_PER_SUM):
        block = np.zeros_like(total)
        for n in range(first, min(first + _TAPS_PER_SUM, taps)):
            stop_if_asked()
            low, high = max(present.start - n, 0), min(present.stop - n, outputs)
            if low < high:
                block[:, low:high] += samples[:, low + n : high + n] * filters[:, n, None]
        total += block
    return total
