"""A correlation or convolution, checked and reduced to one form: a range of lags, row by row."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.primitives.binding import check_size
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType
from halotile.runtime.promotion import RULES
from halotile.runtime.view import Form, Spec, broadcast, merge_axes

MAX_LAG = 2**48
MAX_BATCH_AXES = 8
MAX_GUARDED_TAPS = 4096  # Up to here, an FFT keeps a loud sample out of the outputs that don't hold it.


class Options(NamedTuple):
    flips: bool
    mode: str
    method: str
    axis: int | None
    lags: tuple[int, int] | None
    normalize: bool
    dtype: str | None
    promotion: str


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


def first_lag(options: Options, first_length: int, second_length: int) -> int:
    return options.lags[0] if options.lags else lag_range(first_length, second_length, options.mode)[0]


def result_of(options: Options, in1: Spec, in2: Spec) -> Spec:
    """Raises on any bad argument."""
    if options.method not in ("auto", "direct", "fft"):
        raise ArgumentValueError(f"method={options.method!r} must be 'auto', 'direct' or 'fft'")
    axis, (a, b) = aligned_shapes(options.axis, in1, in2)
    count = lag_range(a[axis], b[axis], options.mode)[1]
    if options.lags:
        first, last = options.lags
        if not -MAX_LAG <= first <= last <= MAX_LAG:
            raise ArgumentValueError(f"lags={options.lags} must be (lo, hi) with lo <= hi, within 2**48 of 0")
        count = last - first + 1
    try:
        shape = broadcast((*own[:axis], 1, *own[axis + 1 :]) for own in (a, b))
    except ValueError:
        raise ArgumentValueError(
            f"in1 has shape {in1.shape} and in2 {in2.shape}; "
            f"apart from axis {options.axis} they must broadcast"
        ) from None
    result = Spec((*shape[:axis], count, *shape[axis + 1 :]), _result_type(options, in1, in2))
    check_size(result, "check lags and axis")
    return result


def describe(options: Options, in1: Form, in2: Form, result: Form) -> Problem:
    axis, shapes = aligned_shapes(options.axis, in1.spec, in2.spec)
    a, b = (_with_shape(form, shape, axis) for form, shape in zip((in1, in2), shapes, strict=True))
    first, count = first_lag(options, a.shape[axis], b.shape[axis]), result.shape[axis]
    x, h, y = (Operand(form.dtype, form.shape[axis], form.strides[axis]) for form in (a, b, result))
    is_swapped = h.length > x.length
    if not options.flips:
        h = h._replace(conjugated=True)
    if is_swapped:
        first = first + h.length - x.length if options.flips else -(first + count - 1)
        x, h, a, b, y = h, x, b, a, y if options.flips else y.reversed()
    h = h.reversed() if options.flips else h
    total = dtypes.COMPLEX128 if result.dtype.is_complex else dtypes.FLOAT64
    total = total if options.normalize else dtypes.FLOAT32 if result.dtype.size == 2 else result.dtype
    axes = _batch_axes(axis, a, b, result)
    return Problem(x, h, y, first, axes, is_swapped, options.method, options.normalize, total)


def aligned_shapes(axis: int | None, *inputs: Spec) -> tuple[int, list[tuple[int, ...]]]:
    """The axis, and both inputs' shapes at one rank."""
    rank = max(len(spec.shape) for spec in inputs)
    for name, spec in zip(("in1", "in2"), inputs, strict=True):
        if not spec.shape:
            raise ArgumentValueError(f"{name} is a scalar; pass a 1-D array, such as [{name}]")
        if axis is None and len(spec.shape) > 1:
            raise ArgumentValueError(
                f"{name} has shape {spec.shape}; give axis= to treat it as a batch of 1-D signals "
                "(there is no N-d correlation here)"
            )
    if not -rank <= (axis or 0) < rank:
        raise ArgumentValueError(f"axis={axis} is out of range for {rank} axes")
    axis, shapes = (axis or 0) % rank, []
    for name, spec in zip(("in1", "in2"), inputs, strict=True):
        before = axis if len(spec.shape) == 1 else rank - len(spec.shape)
        shapes.append((1,) * before + spec.shape + (1,) * (rank - before - len(spec.shape)))
        if shapes[-1][axis] == 0:
            raise ArgumentValueError(f"{name} has shape {spec.shape}; it needs at least one sample")
    return axis, shapes


def _with_shape(form: Form, shape: tuple[int, ...], axis: int) -> Form:
    """One that differs only by axes of one element."""
    own = (stride for extent, stride in zip(form.shape, form.strides, strict=True) if extent > 1)
    strides = tuple(next(own) if extent > 1 else int(n == axis) for n, extent in enumerate(shape))
    return form._replace(shape=shape, strides=strides)


def _result_type(options: Options, in1: Spec, in2: Spec) -> DType:
    a, b, rules = in1.dtype, in2.dtype, RULES[options.promotion]
    is_exact = not (a.is_inexact or b.is_inexact)
    if options.dtype is None and is_exact:
        return dtypes.FLOAT64 if options.normalize else dtypes.INT64
    if options.dtype is None:
        return rules.common(*(rules.of_array(f.dtype, len(f.shape), f.is_weak) for f in (in1, in2))).dtype
    wanted = dtypes.BY_NAME[options.dtype]
    if wanted.is_complex or (wanted.is_inexact and not (a.is_complex or b.is_complex)):
        return wanted
    if wanted is dtypes.INT64 and is_exact and not options.normalize:
        return wanted
    raise ArgumentTypeError(
        f"dtype={wanted} can't hold the result for {a} and {b}; choose a complex type, "
        "a float type for real inputs, or int64 for integers that are not normalized"
    )


def _batch_axes(axis: int, x: Form, h: Form, y: Form) -> tuple[Axis, ...]:
    axes = [(y.shape[i], x.strides[i], h.strides[i], y.strides[i]) for i in y.memory_order if i != axis]
    merged = tuple(Axis(*entry) for entry in merge_axes(sorted(axes, key=lambda entry: not entry[2])))
    if len(merged) > MAX_BATCH_AXES and y.size:
        raise ArgumentValueError(
            f"the batch has {len(merged)} axes that can't be merged, and the limit is {MAX_BATCH_AXES}; "
            "reshape the inputs to fewer"
        )
    return merged
