"""The check of a job's result, element by element, against each function's definition in float64."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halotile.bench.filters.exact_sums import extended, resampled, sliding_sums
from halotile.bench.filters.job import Job
from halotile.bench.model import WrongResultError, relative_error

_SINGLE_UNIT, _DOUBLE_UNIT = 2.0**-23, 2.0**-48  # The second leaves room for the reference's own error.
_PEAK_UNITS = 64  # Times the input's peak and the filter's 2-norm: the bound in docs/signal.md.
_DRIFT_UNITS = 4  # Times a sum and the root of its number of terms, which matters if they have one sign.
_SIGNAL_BOUNDARIES = {"fill": "constant", "symm": "reflect", "wrap": "wrap"}


class Exact(NamedTuple):
    value: Any
    slack: Any  # The error that each element is allowed.


def check(job: Job, y: Any, exact: Exact) -> float:
    """Returns the largest error over the largest magnitude."""
    keeps_type = job.module == "ndimage" or not job.is_integer
    if y.shape != exact.value.shape or (keeps_type and str(y.dtype) != f"torch.{job.dtype}"):
        raise WrongResultError(
            f"y is {y.dtype} {tuple(y.shape)}, and its shape should be {exact.value.shape}"
        )
    is_right = (y - exact.value).abs() <= exact.slack  # False for NaN.
    if is_right.all():
        return relative_error(y, exact.value)
    wrong = (~is_right).nonzero()
    at = tuple(wrong[0].tolist())
    raise WrongResultError(
        f"y is wrong in {len(wrong):,} places; at {at} it is {y[at].item():.8g}, "
        f"not within {exact.slack[at].item():.2g} of {exact.value[at].item():.8g}"
    )


def expected(job: Job, x: Any, h: Any) -> Exact:
    x, h = _widened(x), None if h is None else _widened(h)
    if job.module == "ndimage":
        return _image(job, x, h)
    if job.name in ("upfirdn", "resample_poly"):
        return _resampling(job, x, h)
    return _pearson(job, x, h) if job.options.get("normalize") else _signal(job, x, h)


def lowpass(job: Job) -> Any:
    """The filter that ``resample_poly`` designs, before it is scaled by ``up``."""
    from scipy.signal import firwin

    rate = max(job.options["up"], job.options["down"])
    return firwin(20 * rate + 1, 1 / rate, window=("kaiser", 5.0))


def _widened(array: Any) -> Any:
    return array.cdouble() if array.is_complex() else array.double()


def _rounding(job: Job, x: Any, sums: Any, norm: Any, terms: int) -> Any:
    unit = _DOUBLE_UNIT if job.dtype in ("float64", "complex128") else _SINGLE_UNIT
    return unit * (_PEAK_UNITS * x.abs().max() * norm + _DRIFT_UNITS * math.sqrt(terms) * sums.abs())


def _norm(h: Any, axes: Sequence[int]) -> Any:
    return h.abs().square().sum(axes, keepdim=True).sqrt()


def _signal(job: Job, x: Any, h: Any) -> Exact:
    """For a filter that is no longer than x on any axis."""
    boundary = _SIGNAL_BOUNDARIES[job.options.get("boundary", "fill")]
    for axis in job.axes:
        reach = h.shape[axis] - 1
        centre = reach // 2 if job.name == "correlate2d" else reach - reach // 2
        ends = {"full": (reach, reach), "same": (centre, reach - centre), "valid": (0, 0)}
        x = extended(x, axis, *ends[job.options["mode"]], boundary, job.options.get("fillvalue", 0))
    h = h.conj().resolve_conj() if "correlate" in job.name else h.flip(job.axes)
    sums = sliding_sums(x, h, job.axes)
    if job.is_integer and job.taps_dtype == job.dtype:
        return Exact(sums.round(), sums.new_zeros(sums.shape))
    return Exact(sums, _rounding(job, x, sums, _norm(h, job.axes), job.filter_size))


def _pearson(job: Job, x: Any, h: Any) -> Exact:
    """In valid mode, for noise with no offset, whose variance loses no digits."""
    ones = h.new_ones([side if axis in job.axes else 1 for axis, side in enumerate(h.shape)])
    h = h - h.mean(job.axes, keepdim=True)
    spread = sliding_sums(x * x, ones, job.axes) - sliding_sums(x, ones, job.axes) ** 2 / job.filter_size
    coefficients = sliding_sums(x, h, job.axes) / (spread.sqrt() * _norm(h, job.axes))
    return Exact(coefficients, 1e-7 + _SINGLE_UNIT * coefficients.abs())


def _resampling(job: Job, x: Any, h: Any) -> Exact:
    """For zeros beyond the ends, and a ratio in its lowest terms."""
    up, down, (axis,) = job.options["up"], job.options["down"], job.axes
    if job.name == "upfirdn":
        first, outputs = 0, ((x.shape[axis] - 1) * up + len(h) - 1) // down + 1
    else:
        h = x.real.new_tensor(up * lowpass(job))
        first, outputs = len(h) // 2, -(-x.shape[axis] * up // down)
    sums = resampled(x, h, axis, up, down, first, outputs)
    return Exact(sums, _rounding(job, x, sums, _norm(h, [0]) / math.sqrt(up), -(-len(h) // up)))


def _image(job: Job, x: Any, h: Any) -> Exact:
    """For real filters. Options have one value for all axes."""
    start, options = Exact(x, x.real.new_zeros(x.shape)), job.options

    def along(axis: int, taps: Any) -> Any:
        return x.real.new_tensor(taps).view([-1 if own == axis else 1 for own in range(x.ndim)])

    def in_turn(filters: Sequence[Any]) -> Exact:
        return functools.reduce(functools.partial(_image_pass, job), filters, start)

    match job.name.removesuffix("1d"):
        case "correlate" | "convolve":
            return in_turn([along(job.axes[0], h.tolist()) if job.name.endswith("1d") else h])
        case "gaussian_filter":
            taps = _gaussian(options["sigma"], options.get("order", 0))
            return in_turn([along(axis, taps) for axis in job.axes])
        case "uniform_filter":
            return in_turn([along(axis, [1 / options["size"]] * options["size"]) for axis in job.axes])
        case "sobel":
            others = [along(axis, [1, 2, 1]) for axis in job.axes if axis != options["axis"]]
            return in_turn([along(options["axis"], [-1, 0, 1]), *others])
        case _:
            terms = [in_turn([along(axis, [1, -2, 1])]) for axis in job.axes]
            return Exact(*map(sum, zip(*terms, strict=True)))


def _gaussian(sigma: float, order: int) -> Any:
    """Taps to correlate with, for the Gaussian or its first or second derivative."""
    radius = int(4 * sigma + 0.5)
    distances = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-(distances**2) / 2)
    return bell / bell.sum() * (1, distances, distances**2 - 1)[order] / sigma**order


def _image_pass(job: Job, given: Exact, h: Any) -> Exact:
    """One filter, and the cast to the image's type that follows it."""
    mode, origin = job.options.get("mode", "reflect"), job.options.get("origin", 0)
    is_convolution = job.name.startswith("convolve")
    axes = [axis for axis, side in enumerate(h.shape) if side > 1]
    x, slack = given
    has_slack = bool(slack.any())
    for axis in axes:
        reach = h.shape[axis] - 1
        before = reach // 2 - origin if is_convolution else reach - reach // 2 + origin
        x = extended(x, axis, before, reach - before, mode, job.options.get("cval", 0))
        if has_slack:
            slack = extended(slack, axis, before, reach - before, mode)
    h = h.flip(axes) if is_convolution else h
    sums = sliding_sums(x, h, axes)
    if has_slack:
        slack = sliding_sums(slack, h.abs(), axes)
    if job.is_integer and h.equal(h.round()):
        return Exact(sums.round(), slack)
    slack = slack + _rounding(job, x, sums, _norm(h, axes), h.numel())
    if not job.is_integer:
        return Exact(sums, slack)
    # Near an integer, a sum may fall either way.
    least, most = (sums - slack).trunc(), (sums + slack).trunc()
    return Exact((least + most) / 2, (most - least) / 2)
