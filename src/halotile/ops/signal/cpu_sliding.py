"""Direct sums of a block, with vectors along the outputs. It needs no padded copy of the samples."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from halotile.ops.signal.cpu_copies import adjacent, written
from halotile.ops.signal.cpu_sums import Array, Extents, Method, Shape, Sums
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.memory import Grid, Lanes
from halotile.runtime.native.values import SIZES, Value

# Bytes of sums in registers. Eight hide the latency of a multiply-add, and four waste less of a short line.
_WIDE, _NARROW = 256, 128
_LONG_LINE = 4096  # Outputs.
_TAPS_PER_SUM = 64  # Sums go in blocks, so that their error grows slowly.
# Nanoseconds for a vector of outputs: itself, a block of taps, a tap, and a tap beside an end.
_VECTOR, _BLOCK, _TAP, _EDGE_TAP = 4, 2, 1.25, 4.5
_LINE = 35  # Of outputs, whose last vector is stored through a mask.
_FURTHER_LINE = 10  # Of taps, for each vector.
_WIDE_SLOWING = 1.7  # Of a vector with twice the lanes.
CALL_NANOSECONDS = 6e4


def vector_bytes(shape: Shape) -> int:
    return _WIDE if shape.outputs[-1] >= _LONG_LINE else _NARROW


def method(shape: Shape, dtype: str) -> Method:
    size, taps = vector_bytes(shape), shape.taps[-1]
    width = size // np.dtype(dtype).itemsize
    vectors, met = (
        -(-shape.outputs[-1] // width),
        min(taps, shape.lengths[-1] * taps / shape.outputs[-1] + width),
    )
    ends = (shape.first[-1] < 0) + (shape.first[-1] + vectors * width + taps - 1 > shape.lengths[-1])
    line = vectors * (_BLOCK * -(-met // _TAPS_PER_SUM) + _TAP * met)
    line += min(ends * (taps / width + 1), vectors) * min(met, _TAPS_PER_SUM + width) * (_EDGE_TAP - _TAP)
    line += vectors * _FURTHER_LINE * (len(shape.taps) > 1)
    line *= _WIDE_SLOWING if size == _WIDE else 1
    lines = shape.rows * math.prod(shape.outputs[:-1])
    nanoseconds = CALL_NANOSECONDS + lines * (_LINE + vectors * _VECTOR + math.prod(shape.taps[:-1]) * line)
    return Method(
        functools.partial(_prepare, dtype, size), nanoseconds, (*(1 for _ in shape.taps[1:]), width)
    )


def _prepare(dtype: str, size: int, filters: Array) -> Sums:
    filters = filters.astype(dtype, copy=False)

    def make_sums(samples: Array, first: Extents, sums: Array) -> None:
        with written(sums, dtype) as target:
            kernel(dtype, len(first), size)(
                samples=adjacent(samples, dtype), filters=filters, first=first, sums=target
            )

    return make_sums


@functools.cache
def kernel(dtype: str, rank: int, size: int) -> Kernel:
    code = Code()
    samples, sums = code.array("samples", dtype, rank + 1), code.array("sums", dtype, rank + 1)
    filters, first = code.array("filters", dtype, rank + 1, is_adjacent=False), code.integers("first", rank)
    for row in code.range(0, sums.shape[0]):
        write_sums(code, samples.row(row), filters.row(row), first, sums.row(row), size)
    return code.compile()


def write_sums(
    code: Code, samples: Grid, taps: Grid, first: Sequence[Value], sums: Grid, size: int = _NARROW
) -> None:
    """For one row, with ``size`` bytes in a vector. A tap beyond the samples makes no term."""
    element, length = sums.origin.element, samples.shape[-1]
    width = size // SIZES[element]
    zero = code.constant(element.times(width), 0)
    for *line, column in code.box(sums.shape, [*(1 for _ in first[1:]), width]):
        lags = [lag + at for lag, at in zip(first, (*line, column), strict=True)]
        # The taps that meet a sample: on the last axis, in any lane.
        lows = [(-lag).at_least(0) for lag in (*lags[:-1], lags[-1] + (width - 1))]
        highs = [(n - lag).at_most(own) for n, lag, own in zip(samples.shape, lags, taps.shape, strict=True)]
        total = code.variable(zero)
        counts = [high - low for low, high in zip(lows, highs, strict=True)]
        for block in code.box(counts, [*(1 for _ in line), _TAPS_PER_SUM]):
            tap = [low + at for low, at in zip(lows, block, strict=True)]
            at = [lag + own for lag, own in zip(lags, tap, strict=True)]
            x, h = samples.moved(at), taps.part(tap, taps.shape)
            count, part = (highs[-1] - tap[-1]).at_most(_TAPS_PER_SUM), code.variable(zero)
            is_inside = (at[-1] >= 0) & (at[-1] + count + (width - 1) <= length)
            for n in code.range(0, count.where(is_inside, 0)):
                part.now += x[Lanes(n, width)] * h.along_last(n)
            for n in code.range(0, count.where(is_inside.equals(0), 0)):
                mask = code.lanes_between(-(at[-1] + n), length - (at[-1] + n), width)
                part.now = (part.now + x[Lanes(n, width, mask)] * h.along_last(n)).where(mask, part.now)
            total.now += part.now
        target, left = sums.moved([*line, column]), sums.shape[-1] - column
        with code.when(left >= width):
            target[Lanes(0, width)] = total.now
        with code.when(left < width):
            target[Lanes(0, width, code.lanes_between(0, left, width))] = total.now
        code.finish_if_asked()
