"""Correlation and convolution, along any number of axes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from halotile.errors import ArgumentTypeError, ArgumentValueError
from halotile.ops.signal.primitive import CORRELATE
from halotile.ops.signal.problem import MAX_LAG, Options, lag_range
from halotile.primitives.primitive import promotion_of
from halotile.runtime import dtypes
from halotile.runtime.integers import integer

Mode = Literal["full", "same", "valid"]
Method = Literal["auto", "direct", "fft"]


class _AxesError(ArgumentTypeError, ValueError):
    """Where SciPy raises a ValueError, so that code written for it catches ours."""


def correlate(
    in1: Any,
    in2: Any,
    mode: Mode = "full",
    method: Method = "auto",
    *,
    axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    lags: Sequence[int] | Sequence[Sequence[int]] | None = None,
    normalize: bool = False,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Cross-correlate, like ``scipy.signal.correlate``: lag l is the sum of ``in1[n + l] * conj(in2[n])``.

    Args:
        in1: A NumPy, torch, CuPy, JAX or DLPack array of floats, complex numbers, integers or booleans.
        in2: Another, on the same device. Either may be the larger.
        mode: All lags with any overlap, as many as ``in1`` has samples, or those with a complete overlap.
        method: ``"auto"`` takes the quickest. Each keeps a NaN out of the windows that don't hold it, and
            up to 4,096 taps on one axis a spike too.
        axis: Where the samples lie. The other axes broadcast, and a 1-D input lies along this one.
        axes: The same for several axes at once. With neither, all axes are correlated.
        lags: ``(lo, hi)``, both included, or such a pair for each of the axes, in place of ``mode``.
        normalize: Give Pearson's coefficient between the smaller input and each window of the larger.
        dtype: The type to compute in and to return. Integers give exact int64 by default.
        out: Where to write: an array of the result's shape and dtype that overlaps no input.

    Returns:
        ``out``, or a new array with the framework and device of ``in1``. In torch and JAX it has gradients
        of any order, unless it is normalized.
    """
    if lags is not None:
        lags = _lags(lags)
    if normalize is not False and not isinstance(normalize, (bool, np.bool_)):
        raise ArgumentTypeError(f"normalize={normalize!r} must be True or False")
    return _call(in1, in2, False, mode, method, axis, axes, lags, bool(normalize), dtype, out)


def convolve(
    in1: Any,
    in2: Any,
    mode: Mode = "full",
    method: Method = "auto",
    *,
    axis: int | None = None,
    axes: int | Sequence[int] | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Convolve, like ``scipy.signal.convolve``. The arguments are those of ``correlate``."""
    return _call(in1, in2, True, mode, method, axis, axes, None, False, dtype, out)


def fftconvolve(in1: Any, in2: Any, mode: Mode = "full", axes: int | Sequence[int] | None = None) -> Any:
    """Convolve, like ``scipy.signal.fftconvolve``: integers give floats, and empty input an empty result.

    It takes the quickest method, which for a small filter is a direct sum.
    """
    if not isinstance(mode, str):
        raise ArgumentTypeError(f"mode={mode!r} must be a string")
    chosen = None if axes is None else _axes(axes)
    options = Options(True, mode, "auto", chosen, None, False, None, promotion_of(in1), "fftconvolve")
    return CORRELATE.call(options, (in1, in2))[0]


def oaconvolve(in1: Any, in2: Any, mode: Mode = "full", axes: int | Sequence[int] | None = None) -> Any:
    """Convolve, like ``scipy.signal.oaconvolve``. ``fftconvolve`` already works in blocks where that pays."""
    return fftconvolve(in1, in2, mode, axes)


def correlation_lags(in1_len: int, in2_len: int, mode: Mode = "full") -> NDArray[np.int64]:
    """The lag of each output of ``correlate``."""
    lengths = integer("in1_len", in1_len), integer("in2_len", in2_len)
    if not all(0 < length <= MAX_LAG for length in lengths):
        raise ArgumentValueError(f"the lengths {lengths} must each be from 1 to 2**48")
    first, count = lag_range(*lengths, mode)
    return np.arange(first, first + count, dtype=np.int64)


def _axes(given: Any) -> tuple[int, ...]:
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    listed = listed if isinstance(listed, tuple | list | range | set) else [listed]
    if not listed:
        raise ArgumentValueError(f"axes={given!r} cannot be empty; name an axis, or pass None for all")
    try:
        return tuple([integer("axes", axis) for axis in listed])
    except ArgumentTypeError:
        raise _AxesError(f"axes={given!r} must be an integer or a sequence of integers") from None


def _lags(given: Any) -> Any:
    listed = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(listed, tuple | list) and listed and isinstance(listed[0], tuple | list | np.ndarray):
        return tuple([_pair(pair) for pair in listed])
    return _pair(listed)


def _pair(given: Any) -> tuple[int, int]:
    pair = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise ArgumentTypeError(f"lags={pair!r} must be a pair (lo, hi), or one for each axis")
    return integer("lags[0]", pair[0]), integer("lags[1]", pair[1])


def _call(
    in1: Any, in2: Any, flips: bool, mode: str, method: str, axis: Any, axes: Any,
    lags: Any, normalize: bool, dtype: Any, out: Any,
) -> Any:  # fmt: skip
    if not (isinstance(mode, str) and isinstance(method, str)):
        raise ArgumentTypeError(f"mode={mode!r} and method={method!r} must be strings")
    if axis is not None:
        axis = int(axis) if isinstance(axis, bool) else integer("axis", axis)
    if axes is not None:
        if axis is not None:
            raise ArgumentValueError(f"axis={axis} and axes={axes!r} are both given; pass only one")
        axis = _axes(axes)
    chosen = None if dtype is None else dtypes.named(dtype).name
    fields = flips, mode, method, axis, lags, normalize, chosen, promotion_of(in1), "correlate"
    # A NamedTuple's own constructor is Python code, whose time would show in a tiny call.
    return CORRELATE.call(tuple.__new__(Options, fields), (in1, in2), out)[0]
