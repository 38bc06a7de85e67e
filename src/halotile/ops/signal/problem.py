"""A correlation's options, and the form that it takes along one axis: a range of lags, row by row."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from halotile.errors import ArgumentValueError
from halotile.ops.filters import problem as filters
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import Pointer
from halotile.runtime.view import Form, merge_axes

MAX_LAG = 2**48
MAX_BATCH_AXES = 8
MAX_GUARDED_TAPS = 4096  # Up to here, an FFT keeps a loud sample out of the outputs that don't hold it.


class Options(NamedTuple):
    flips: bool
    mode: str
    method: str
    axis: int | tuple[int, ...] | None  # None for all.
    lags: tuple[int, int] | tuple[tuple[int, int], ...] | None  # One pair, or one for each of those axes.
    normalize: bool
    dtype: str | None
    promotion: str
    convention: str = "correlate"  # Or "fftconvolve" or "convolve2d", whose types and centring differ.


class Operand(NamedTuple):
    """Element i of a row is at ``start + i * step``."""

    dtype: DType
    length: int
    step: int
    start: int = 0
    conjugated: bool = False

    def reversed(self) -> "Operand":
        return self._replace(start=self.start + (self.length - 1) * self.step, step=-self.step)


class Axis(NamedTuple):
    extent: int
    x: int
    h: int
    y: int


@dataclass(frozen=True)
class Problem:
    """y[j] = the sum over n of x[first + j + n] * h[n], where x is the longer input."""

    x: Operand
    h: Operand
    y: Operand
    first: int
    axes: tuple[Axis, ...]  # Slowest first. Those along which the filter changes come before the rest.
    is_swapped: bool  # Whether x is the second argument.
    method: str
    normalize: bool
    sum: DType

    @property
    def rows(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def filters(self) -> int:
        return math.prod(axis.extent for axis in self.axes if axis.h)

    @property
    def input_bytes(self) -> int:
        signals = math.prod(axis.extent for axis in self.axes if axis.x)
        return signals * self.x.length * self.x.dtype.size + self.filters * self.h.length * self.h.dtype.size

    @property
    def terms(self) -> int:
        """The products in one row's direct sum."""

        def pairs_below(lag: int) -> int:
            triangle = [max(lag + self.h.length - 1 - cut, 0) for cut in (0, *cuts, sum(cuts))]
            return sum(sign * n * (n + 1) // 2 for sign, n in zip((1, -1, -1, 1), triangle, strict=True))

        cuts = self.x.length, self.h.length
        return pairs_below(self.first + self.y.length) - pairs_below(self.first)


def exact_limit(size: int, taps: int) -> float:
    """The largest max|x| max|h| for which a float64 FFT of this size is within 1/2 of every sum.

    The error is under |x| |h| times a few roundings a level (Percival, 2003). 64 covers computed twiddles.
    """
    return 0.5 / (64 * math.log2(max(size, 2)) * 2.0**-53 * math.sqrt(2 * size * taps))


def lag_range(first_length: int, second_length: int, mode: str) -> tuple[int, int]:
    """The first lag, and how many there are."""
    if mode == "full":
        return 1 - second_length, first_length + second_length - 1
    if mode == "same":
        return -(second_length // 2), first_length
    if mode == "valid":
        return min(first_length - second_length, 0), abs(first_length - second_length) + 1
    raise ArgumentValueError(f"mode={mode!r} must be 'full', 'same' or 'valid'")


def describe(options: Options, p: filters.Problem) -> Problem:
    """For a filter with a window on one axis."""
    (axis,), own = p.filter.axes, p.filter
    window = own.windows[axis]
    assert window

    def operand(form: Form, at: Pointer, conjugated: bool = False) -> Operand:
        start = at.offset // form.dtype.size
        return Operand(form.dtype, form.shape[axis], form.step(axis, 1), start, conjugated)

    x, h = operand(p.x, p.x_at, p.conjugates_x), operand(own.h, own.at, p.conjugates_h)
    y, axes, is_swapped = operand(p.y, p.y_at), batch_axes(p), p.x_at.array == 1
    if len(axes) > MAX_BATCH_AXES and p.y.size:
        raise ArgumentValueError(
            f"the batch has {len(axes)} axes that can't be merged, and the limit is {MAX_BATCH_AXES}; "
            "reshape the inputs to fewer"
        )
    return Problem(x, h, y, -window.left, axes, is_swapped, options.method, options.normalize, p.sum)


def batch_axes(p: filters.Problem) -> tuple[Axis, ...]:
    x, h, y, windows = p.x, p.filter.h, p.y, p.filter.windows
    axes = [(y.shape[i], x.strides[i], h.strides[i], y.strides[i]) for i in y.memory_order if not windows[i]]
    return tuple(Axis(*entry) for entry in merge_axes(sorted(axes, key=lambda entry: not entry[2])))
