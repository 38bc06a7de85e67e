"""A correlation or convolution of any rank, as one filter that slides over the larger input."""

import math

from halotile.errors import ArgumentValueError
from halotile.ops.common.placed import Placed
from halotile.ops.common.window import Window
from halotile.ops.filters.problem import MAX_FILTER_AXES, Filter, Problem
from halotile.ops.signal.layout import Lags, layout_of
from halotile.ops.signal.problem import Options
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.plans import Pointer
from halotile.runtime.view import Form


def describe(options: Options, in1: Form, in2: Form, result: Form) -> Problem:
    """Its filter has a window on at least one axis."""
    layout = layout_of(options, in1.spec, in2.spec)
    shapes, lags = [layout.in1, layout.in2, result.shape], layout.lags
    if not lags:  # Scalars are signals of one sample.
        shapes, lags = [(*shape, 1) for shape in shapes], {len(result.shape): Lags(0, 1)}
    a, b, y = (
        Placed(form, Pointer(n)).with_shape(shape)
        for n, (form, shape) in enumerate(zip((in1, in2, result), shapes, strict=True))
    )
    # From here on it is a correlation: y[j] is the sum over n of a[first + j + n] * b[n].
    for axis in lags if options.flips else ():
        b = b.reversed(axis)

    sliding = _sliding_axes(a.form, b.form, y.form, lags)
    compared = lags if options.normalize else sliding
    a_samples, b_samples = (math.prod(own.form.shape[axis] for axis in compared) for own in (a, b))
    is_swapped = b_samples > a_samples
    windows: list[Window | None] = [None] * len(y.form.shape)
    for axis, outputs in enumerate(y.form.shape):
        first, a_length, b_length = lags.get(axis, Lags(0, 0)).first, a.form.shape[axis], b.form.shape[axis]
        if axis not in sliding:
            if axis in lags and b_length == 1:
                a = a.along(axis, first, outputs)
            elif axis in lags:
                b = b.along(axis, -first, outputs, -1)
            a, b = a.spread(axis, outputs), b.spread(axis, outputs)
        elif not is_swapped:
            windows[axis] = Lags(first, outputs).window(a_length, b_length)
        elif options.flips:  # Convolution commutes.
            windows[axis] = Lags(first + b_length - a_length, outputs).window(b_length, a_length)
            a, b = a.reversed(axis), b.reversed(axis)
        else:  # Swapping negates the lags.
            windows[axis] = Lags(1 - first - outputs, outputs).window(b_length, a_length)
            y = y.reversed(axis)

    conjugates_a = layout.is_conjugated and in1.dtype.is_complex
    conjugates_b = not (options.flips or layout.is_conjugated) and in2.dtype.is_complex
    x, h = (b, a) if is_swapped else (a, b)
    return Problem(
        x.form, y.form, (Filter(tuple(windows), h.form, h.at),), x.at, y.at, _sum_type(options, result.dtype),
        conjugates_x=conjugates_b if is_swapped else conjugates_a,
        conjugates_h=conjugates_a if is_swapped else conjugates_b,
    )  # fmt: skip


def _sliding_axes(a: Form, b: Form, y: Form, lags: dict[int, Lags]) -> list[int]:
    """Where one input has a single sample and every lag meets the other, an axis merely broadcasts."""

    def slides(axis: int) -> bool:
        first, outputs = lags[axis]
        overlaps = first > -b.shape[axis] and first + outputs <= a.shape[axis]
        return min(a.shape[axis], b.shape[axis]) > 1 or not overlaps

    sliding = [axis for axis in lags if slides(axis)]
    if len(sliding) > MAX_FILTER_AXES:
        raise ArgumentValueError(f"at most {MAX_FILTER_AXES} axes can be correlated; name fewer in axes=")
    by_speed = [axis for axis in reversed(y.memory_order) if axis in lags]
    return sliding or [next((axis for axis in by_speed if y.shape[axis] > 1), by_speed[0])]


def _sum_type(options: Options, result: DType) -> DType:
    if options.normalize:
        return dtypes.COMPLEX128 if result.is_complex else dtypes.FLOAT64
    if not result.is_inexact:
        return dtypes.INT64
    return dtypes.FLOAT32 if result.is_half else result
