"""What a call of the filter primitive asks for, and the problem that it comes to."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.placed import Placed
from halotile.ops.common.window import Window
from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import Pointer
from halotile.runtime.view import Form, Spec


class HostTaps(NamedTuple):
    """Values in a form that can be hashed."""

    data: bytes
    is_complex: bool = False

    @classmethod
    def of(cls, values: Any) -> "HostTaps":
        array = np.asarray(values)
        is_complex = array.dtype.kind == "c"
        return cls(array.astype(complex if is_complex else float, copy=False).tobytes(), is_complex)

    @property
    def values(self) -> NDArray[Any]:
        return np.frombuffer(self.data, complex if self.is_complex else float)


ONE = HostTaps.of([1])


class Pass(NamedTuple):
    """One filter. Its axes rise, and count from the end, so that ``vmap`` can add others in front."""

    axes: tuple[int, ...]
    windows: tuple[Window, ...]
    # None for the array of weights. Any axes that it has in front of these pair with the input's first.
    taps: HostTaps | None = None
    divisor: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(window.taps for window in self.windows)

    @property
    def keeps_shape(self) -> bool:
        return all(window.left + window.right == window.taps - 1 for window in self.windows)


class Options(NamedTuple):
    """With no passes the input is copied. ``problem.Problem`` explains the fields that it shares."""

    passes: tuple[Pass, ...]
    fill: complex = 0
    flips: bool = False  # Whether the taps are taken in reverse order.
    conjugates: bool = False  # The taps.
    skips_zero_taps: bool = False
    pairs_taps: bool = False
    is_exact: bool = False  # Whether integers are summed as such, and not in float64.
    dtype: str | None = None  # The result's, where it is not the input's.


COPY = Options(())


def aligned_weights(own: Pass, shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """The shape of a pass's weights at the input's rank."""
    leading = shape[: len(shape) - len(own.axes)]
    extents = dict(zip(own.axes, own.shape, strict=True))
    return (*leading, *(extents.get(axis, 1) for axis in range(len(leading) - rank, 0)))


def has_complex_taps(options: Options, weights: DType | None) -> bool:
    return any(own.taps.is_complex if own.taps else weights and weights.is_complex for own in options.passes)


def as_complex(dtype: DType) -> DType:
    """The least complex type that holds it."""
    is_narrow = dtype.size <= 2 or dtype in (dtypes.FLOAT32, dtypes.COMPLEX64)
    return dtypes.COMPLEX64 if is_narrow else dtypes.COMPLEX128


def result_of(options: Options, image: Spec, weights: Spec | None) -> Spec:
    shape = list(image.shape)
    for own in options.passes:
        for axis, window in zip(own.axes, own.windows, strict=True):
            shape[axis] += window.left + window.right - window.taps + 1
        if weights:
            for axis, extent in enumerate(weights.shape[: -len(own.axes)]):
                shape[axis] = extent if shape[axis] == 1 else shape[axis]
    if options.dtype:
        return Spec(tuple(shape), dtypes.BY_NAME[options.dtype])
    return Spec(
        tuple(shape),
        as_complex(image.dtype)
        if has_complex_taps(options, weights.dtype if weights else None)
        else image.dtype,
    )


def describe(options: Options, image: Form, weights: Form | None, result: Form) -> Problem:
    x, y = (
        Placed(form, Pointer(n)).with_shape(form.shape or (1,))  # A scalar gets an axis.
        for n, form in ((0, image), (2, result))
    )
    rank = len(y.form.shape)
    passes = options.passes or (Pass((y.form.memory_order[-1] - rank,), (Window(1),), ONE),)
    filters = tuple(_filter(options, own, weights, y.form.shape) for own in passes)
    for axis, extent in enumerate(y.form.shape):
        x = x if any(own.windows[axis] for own in filters) else x.spread(axis, extent)
    return Problem(
        x.form, y.form, filters, x.at, y.at, _sum_type(options, image.dtype, result.dtype), options.fill,
        conjugates_h=bool(options.conjugates and weights and weights.dtype.is_complex),
        skips_zero_taps=options.skips_zero_taps, pairs_taps=options.pairs_taps,
    )  # fmt: skip


def _filter(options: Options, own: Pass, weights: Form | None, shape: tuple[int, ...]) -> Filter:
    by_axis, rank = dict(zip(own.axes, own.windows, strict=True)), len(shape)
    # An axis with one tap and no padding is a batch axis, though one window has to stay.
    sliding = [axis for axis, window in by_axis.items() if window.taps > 1 or window.left or window.right]
    windows = tuple(by_axis[axis] if axis in (sliding or own.axes[-1:]) else None for axis in range(-rank, 0))
    if own.taps:
        values = own.taps.values[:: -1 if options.flips else 1]  # In row-major order, that flips every axis.
        values = values.conj() if options.conjugates else values
        return Filter.from_host(windows, values.reshape(aligned_weights(own, own.shape, rank)), own.divisor)
    assert weights
    h = Placed(weights, Pointer(1)).with_shape(aligned_weights(own, weights.shape, rank))
    for axis, window in enumerate(windows):
        if not window:
            h = h.spread(axis, shape[axis])
        elif options.flips:
            h = h.reversed(axis)
    return Filter(windows, h.form, h.at, divisor=own.divisor)


def _sum_type(options: Options, x: DType, y: DType) -> DType:
    if (options.is_exact or not options.passes) and not (x.is_inexact or y.is_inexact):
        return dtypes.INT64
    is_narrow = all(own.is_inexact and as_complex(own) is dtypes.COMPLEX64 for own in (x, y))
    real = dtypes.FLOAT32 if is_narrow else dtypes.FLOAT64
    return as_complex(real) if y.is_complex else real
