"""A correlation's shape rule: which lags it takes on which axes, and the type of its result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.common.window import Window
from halotile.ops.filters.problem import MAX_FILTER_AXES
from halotile.ops.signal.problem import MAX_LAG, Options, lag_range
from halotile.primitives.binding import check_size
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.promotion import RULES
from halotile.runtime.view import Spec, broadcast

Shape = tuple[int, ...]


class Lags(NamedTuple):
    first: int
    outputs: int

    def window(self, length: int, taps: int, boundary: str = "zeros") -> Window:
        return Window(taps, 1, 1, -self.first, self.first + self.outputs + taps - 1 - length, boundary)


class Layout(NamedTuple):
    in1: Shape  # Both inputs' shapes, at the result's rank.
    in2: Shape
    lags: dict[int, Lags]  # By axis, in the caller's order. The other axes broadcast.
    # Whether the result is conjugated, as that of SciPy's correlate2d is where it swaps its inputs.
    is_conjugated: bool = False

    @property
    def with_taps(self) -> dict[int, Lags]:
        """The axes along which both inputs have several samples."""
        return {axis: lags for axis, lags in self.lags.items() if self.in1[axis] != 1 and self.in2[axis] != 1}

    def holds(self, inner: Shape, outer: Shape) -> bool:
        return all(inner[axis] <= outer[axis] for axis in self.lags)


def is_empty(options: Options, in1: Spec, in2: Spec) -> bool:
    """SciPy's fftconvolve gives no outputs for an input with no samples, whatever the shapes."""
    has_no_samples = any(extent == 0 for extent in (*in1.shape, *in2.shape))
    return options.convention == "fftconvolve" and len(in1.shape) == len(in2.shape) and has_no_samples


def result_of(options: Options, in1: Spec, in2: Spec) -> Spec:
    """Raises on any bad argument."""
    if options.method not in ("auto", "direct", "fft"):
        raise ArgumentValueError(f"method={options.method!r} must be 'auto', 'direct' or 'fft'")
    if is_empty(options, in1, in2):
        return Spec((0,), RULES[options.promotion].default_float)
    layout = layout_of(options, in1, in2)
    try:
        batch = broadcast(
            [1 if axis in layout.lags else extent for axis, extent in enumerate(shape)]
            for shape in (layout.in1, layout.in2)
        )
    except ValueError:
        raise ArgumentValueError(
            f"in1 has shape {in1.shape} and in2 {in2.shape}; "
            f"apart from axis {options.axis} they must broadcast"
        ) from None
    shape = tuple(layout.lags[axis].outputs if axis in layout.lags else n for axis, n in enumerate(batch))
    result = Spec(shape, _result_type(options, layout, in1, in2))
    check_size(result, "check lags and axis")
    return result


def layout_of(options: Options, in1: Spec, in2: Spec) -> Layout:
    axes = _axes(options, in1, in2)
    rank = max(len(in1.shape), len(in2.shape))
    a, b = (_aligned(name, spec.shape, axes, rank) for name, spec in (("in1", in1), ("in2", in2)))
    if options.convention == "fftconvolve" and options.mode == "same":
        # SciPy cuts the result down to in1's shape even along an axis that broadcasts.
        axes += [axis for axis in range(rank) if axis not in axes and a[axis] == 1]
    lag_range(1, 1, options.mode)  # A wrong mode is refused even where lags take its place.
    if options.lags:
        lags = _given_lags(options.lags, len(axes))
    else:
        lags = [_mode_lags(options, a[axis], b[axis]) for axis in axes]
    layout = Layout(a, b, dict(zip(axes, lags, strict=True)))
    if len(axes) > 1:
        _check_extents(options, layout)
    if options.convention == "convolve2d" and options.mode == "valid" and not options.flips:
        return layout._replace(is_conjugated=not layout.holds(b, a))
    return layout


def _axes(options: Options, in1: Spec, in2: Spec) -> list[int]:
    rank, given = max(len(in1.shape), len(in2.shape)), options.axis
    if len(in1.shape) != len(in2.shape) and (given is None or options.convention == "fftconvolve"):
        batch = ", or give axis= or axes= for a batch" if options.convention == "correlate" else ""
        raise ArgumentValueError(
            f"in1 has shape {in1.shape} and in2 {in2.shape}; give them the same dimensionality, "
            f"with a scalar as an array of one element{batch}"
        )
    if given is None:
        return list(range(rank))
    name, listed = ("axes", given) if isinstance(given, tuple) else ("axis", (given,))
    if not all(-rank <= axis < rank for axis in listed):
        raise ArgumentValueError(f"{name}={given} is out of range for {rank} axes")
    axes = [axis % rank for axis in listed]
    if len(set(axes)) != len(axes):
        raise ArgumentValueError(f"axes={given} names an axis twice; name each once")
    return axes


def _aligned(name: str, shape: Shape, axes: Sequence[int], rank: int) -> Shape:
    """An input with only the correlated axes lies along them. Any other lines up at the end."""
    if axes and not shape:
        raise ArgumentValueError(f"{name} is a scalar; pass a 1-D array, such as [{name}]")
    places = sorted(axes) if len(shape) == len(axes) else range(rank - len(shape), rank)
    extents = dict(zip(places, shape, strict=True))
    if any(extents.get(axis, 1) == 0 for axis in axes):
        raise ArgumentValueError(f"{name} has shape {shape}; it needs at least one sample")
    return tuple(extents.get(axis, 1) for axis in range(rank))


def _mode_lags(options: Options, first_length: int, second_length: int) -> Lags:
    if options.convention == "convolve2d" and options.mode == "same" and not options.flips:
        return Lags(-((second_length - 1) // 2), first_length)  # One later than correlate's, if even.
    return Lags(*lag_range(first_length, second_length, options.mode))


def _given_lags(given: Any, axes: int) -> list[Lags]:
    pairs = given if isinstance(given[0], tuple) else [given] * axes
    if len(pairs) != axes:
        raise ArgumentValueError(f"lags={given} must be one pair (lo, hi), or one for each of {axes} axes")
    if not all(-MAX_LAG <= first <= last <= MAX_LAG for first, last in pairs):
        raise ArgumentValueError(f"lags={given} must be (lo, hi) with lo <= hi, within 2**48 of 0")
    return [Lags(first, last - first + 1) for first, last in pairs]


def _check_extents(options: Options, layout: Layout) -> None:
    a, b = layout.in1, layout.in2
    if len(layout.with_taps) > MAX_FILTER_AXES:
        raise ArgumentValueError(
            f"in1 has shape {a} and in2 {b}; at most {MAX_FILTER_AXES} axes can be correlated, "
            "so name fewer in axes="
        )
    if options.convention == "fftconvolve":
        layout = layout._replace(lags=layout.with_taps)
    is_valid = options.mode == "valid" and not options.lags
    if (is_valid or options.normalize) and not (layout.holds(a, b) or layout.holds(b, a)):
        raise ArgumentValueError(
            f"in1 has shape {a} and in2 {b}; for {'normalize' if options.normalize else 'the mode valid'}, "
            "one must fit inside the other"
        )


def _result_type(options: Options, layout: Layout, in1: Spec, in2: Spec) -> DType:
    a, b, rules = in1.dtype, in2.dtype, RULES[options.promotion]
    is_exact = not (a.is_inexact or b.is_inexact)
    if options.dtype is None:
        types = [rules.of_array(spec.dtype, len(spec.shape), spec.is_weak) for spec in (in1, in2)]
        if options.convention == "fftconvolve" and layout.with_taps:  # Without any, SciPy only multiplies.
            types = [
                own if own.dtype.is_inexact else own._replace(dtype=rules.default_float) for own in types
            ]
            common = rules.common(*types).dtype
            return dtypes.FLOAT32 if common.is_half else common
        if is_exact and options.convention == "correlate":
            return dtypes.FLOAT64 if options.normalize else dtypes.INT64
        common = rules.common(*types).dtype
        return rules.default_integer if common is dtypes.BOOL else common
    wanted = dtypes.BY_NAME[options.dtype]
    if wanted.is_complex or (wanted.is_inexact and not (a.is_complex or b.is_complex)):
        return wanted
    if wanted is dtypes.INT64 and is_exact and not options.normalize:
        return wanted
    raise ArgumentTypeError(
        f"dtype={wanted} can't hold the result for {a} and {b}; choose a complex type, "
        "a float type for real inputs, or int64 for integers that are not normalized"
    )
