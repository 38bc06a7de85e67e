"""Direct sums as dot products, whose vectors run along the taps: for a few outputs of a large filter."""

import functools
import math

import numpy as np

from halotile.ops.signal.cpu_copies import adjacent, copy
from halotile.ops.signal.cpu_sums import Array, Method, Shape, Sums
from halotile.runtime.native.code import Code, Kernel
from halotile.runtime.native.values import DOUBLE

_CHUNK_BYTES = 1 << 13  # Of taps. They and their samples stay in the first-level cache for all outputs.
_VECTOR_BYTES = 128  # Four registers of sums, to hide the latency of a multiply-add.


def method(shape: Shape, dtype: str) -> Method:
    lines = math.prod(shape.taps[:-1]) * -(-shape.taps[-1] * np.dtype(dtype).itemsize // _CHUNK_BYTES)
    each = 12 * lines + 0.017 * np.dtype(dtype).itemsize * math.prod(shape.taps)
    nanoseconds = 7e4 + shape.rows * math.prod(shape.outputs) * each
    return Method(functools.partial(_prepare, dtype), nanoseconds, (1,) * len(shape.taps))


def _prepare(dtype: str, filters: Array) -> Sums:
    filters = adjacent(filters, dtype)

    def make_sums(samples: Array, first: tuple[int, ...], sums: Array) -> None:
        totals = np.zeros(sums.shape)
        _kernel(dtype, len(first))(
            samples=adjacent(samples, dtype), filters=filters, first=first, totals=totals
        )
        copy(sums, totals)

    return make_sums


@functools.cache
def _kernel(dtype: str, rank: int) -> Kernel:
    """Adds each chunk's sum to a float64 total, so that the error grows slowly."""
    code, size = Code(), np.dtype(dtype).itemsize
    all_samples, filters = code.array("samples", dtype, rank + 1), code.array("filters", dtype, rank + 1)
    first, all_totals = code.integers("first", rank), code.array("totals", "float64", rank + 1)
    chunk, width = _CHUNK_BYTES // size, _VECTOR_BYTES // size
    for row, *tap in code.box([all_totals.shape[0], *filters.shape[1:]], [1] * rank + [chunk]):
        samples, totals = all_samples.row(row), all_totals.row(row)
        taps, count = filters.moved([row, *tap]), (filters.shape[-1] - tap[-1]).at_most(chunk)
        for output in code.box(totals.shape):
            *line, lag = (a + b + c for a, b, c in zip(first, output, tap, strict=True))
            is_present = lag < samples.shape[-1]
            for at, extent in zip(line, samples.shape, strict=False):
                is_present &= (at >= 0) & (at < extent)
            with code.when(is_present):
                low, high = (-lag).at_least(0), (samples.shape[-1] - lag).at_most(count)
                x, h = samples.moved([*line, lag + low]), taps + low
                sums = code.variable(code.constant(h.element.times(width), 0))
                for lanes in code.vectors(high - low, width):
                    sums.now += x[lanes] * h[lanes]
                totals.moved(output)[0] += sums.now.total().to(DOUBLE)
        code.finish_if_asked()
    return code.compile()
