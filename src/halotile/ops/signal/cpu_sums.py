"""What the CPU's ways of correlating have in common.

They work on blocks: NumPy arrays with one axis of rows, and then the axes that the filter slides along.
Samples or filters that all rows share have one row. Any of them may be a view, of any strides and any type
that fits.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from halotile.ops.common.indexing import ceil_div

Array = NDArray[Any]
Extents = tuple[int, ...]
Box = tuple[slice, ...]
# From samples and the first lag on each axis, fills the last array. Each of its windows meets some sample.
Sums = Callable[[Array, Extents, Array], None]
Prepare = Callable[[Array], Sums]  # From filters. What it returns may run on several threads at once.


class Shape(NamedTuple):
    """On each axis, y[j] is the sum over n of x[first + j + n] * h[n]."""

    rows: int
    filters: int
    lengths: Extents
    taps: Extents
    first: Extents
    outputs: Extents


class Method(NamedTuple):
    prepare: Prepare
    nanoseconds: float  # An estimate, for one thread.
    steps: Extents  # A block should have a multiple of so many outputs.
    thread_bytes: int = 0  # What each thread needs, however small its blocks are.


def touching(
    lengths: Sequence[int], others: Sequence[int], first: Sequence[int], counts: Sequence[int]
) -> Box:
    """Of so many outputs, those that meet a sample with one of ``others`` taps. The roles may swap."""
    axes = zip(lengths, others, first, counts, strict=True)
    return tuple(
        slice(max(1 - other - lag, 0), min(length - lag, count)) for length, other, lag, count in axes
    )


def extents_of(box: Box) -> Extents:
    return tuple(max(part.stop - part.start, 0) for part in box)


def moved(first: Sequence[int], box: Box) -> Extents:
    return tuple(lag + part.start for lag, part in zip(first, box, strict=True))


def reached(samples: Array, first: Extents, outputs: Extents, taps: Extents) -> tuple[Array, Extents]:
    """The samples that some window holds, and the first lag among them."""
    axes = zip(first, outputs, taps, strict=True)
    box = (slice(max(lag, 0), max(lag + count + own - 1, 0)) for lag, count, own in axes)
    return samples[(slice(None), *box)], tuple(min(lag, 0) for lag in first)


def boxes(shape: Sequence[int], steps: Sequence[int]) -> Iterator[Box]:
    cuts = (
        [slice(at, min(at + step, n)) for at in range(0, n, step)]
        for n, step in zip(shape, steps, strict=True)
    )
    return itertools.product(*cuts)


def grown(steps: Sequence[int], shape: Sequence[int], size: float) -> Extents:
    """A box of multiples of the steps, with about that size. Its last axes grow first."""
    extents = [min(step, extent) for step, extent in zip(steps, shape, strict=True)]
    for axis in reversed(range(len(shape))):
        others, count = math.prod(extents) // extents[axis], ceil_div(shape[axis], steps[axis])
        parts = ceil_div(count, max(int(size) // (others * steps[axis]), 1))
        extents[axis] = min(ceil_div(count, parts) * steps[axis], shape[axis])
    return tuple(extents)


def spans_of(outputs: Sequence[int], taps: Sequence[int]) -> Extents:
    return tuple(count + own - 1 for count, own in zip(outputs, taps, strict=True))


def any_in_windows(marks: Array, taps: Extents) -> Array:
    """For each window that lies within the marks. Its extent doubles with each pass."""
    for axis, extent in enumerate(taps, 1):
        whole, width = (slice(None),) * axis, 1
        while step := min(width, extent - width):
            marks, width = marks[(*whole, slice(-step))] | marks[(*whole, slice(step, None))], width + step
    return marks
