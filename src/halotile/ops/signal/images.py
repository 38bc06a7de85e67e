"""``convolve2d`` and ``correlate2d``. A boundary other than zeros makes them filters."""

import functools
from typing import Any

from halotile.errors import ArgumentValueError
from halotile.ops.filters import options as filters
from halotile.ops.filters.arguments import fill_value, remembered
from halotile.ops.filters.primitive import FILTER
from halotile.ops.signal import Mode
from halotile.ops.signal.layout import layout_of, result_of
from halotile.ops.signal.primitive import CORRELATE
from halotile.ops.signal.problem import Options
from halotile.primitives.in_graph import kept_in_graph
from halotile.primitives.primitive import promotion_of
from halotile.runtime.dtypes import DType
from halotile.runtime.frameworks import shape_of, type_of
from halotile.runtime.view import Spec

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "circular"),
    **dict.fromkeys(("symm", "symmetric"), "symmetric"),
}


@kept_in_graph
def convolve2d(in1: Any, in2: Any, mode: Mode = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    """Convolve two 2-D arrays, like ``scipy.signal.convolve2d``. Integers keep their type, and wrap.

    ``boundary`` says what lies round ``in1``: ``"fill"`` for ``fillvalue``, ``"wrap"`` for the opposite side,
    or ``"symm"`` for its mirror image, edge included.
    """
    return _call(in1, in2, True, mode, boundary, fillvalue)


@kept_in_graph
def correlate2d(in1: Any, in2: Any, mode: Mode = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    """Cross-correlate, like ``scipy.signal.correlate2d``. The arguments are those of ``convolve2d``."""
    return _call(in1, in2, False, mode, boundary, fillvalue)


def _call(in1: Any, in2: Any, flips: bool, mode: str, boundary: str, fillvalue: Any) -> Any:
    shapes = shape_of(in1, "in1"), shape_of(in2, "in2")
    if not len(shapes[0]) == len(shapes[1]) == 2:
        raise ArgumentValueError(
            f"in1 has shape {shapes[0]} and in2 {shapes[1]}; they must both be 2-D arrays, or use convolve"
        )
    options, padding, fill = _checked(flips, mode, boundary, fillvalue, promotion_of(in1))
    if mode == "valid" or (padding == "constant" and not fill):
        return CORRELATE.call(options, (in1, in2))[0]
    if 0 in shapes[0]:
        raise ArgumentValueError(f"in1 has shape {shapes[0]}; it needs at least one sample")
    types = type_of(in1, "in1"), type_of(in2, "in2")
    padded = _with_padding(options, padding, fill, types, *map(int, shapes[1]))
    return FILTER.call(padded, (in1, in2))[0]


@functools.lru_cache(maxsize=256)
def _with_padding(
    options: Options, padding: str, fill: complex, types: tuple[DType, DType], *taps: int
) -> filters.Options:
    # The padding does not depend on the image's size.
    in1, in2 = Spec((1, 1), types[0]), Spec(taps, types[1])
    dtype, lags = result_of(options, in1, in2).dtype, layout_of(options, in1, in2).lags
    if fill.imag and not dtype.is_complex:
        raise ArgumentValueError(f"fillvalue={fill} is complex but the result is {dtype}; pass a real one")
    windows = tuple(lags[axis].window(in1.shape[axis], in2.shape[axis], padding) for axis in range(2))
    fill = fill_value("fillvalue", fill) if dtype.is_inexact else _whole(fill.real)
    only, flips = filters.Pass((-2, -1), windows), options.flips
    return filters.Options((only,), fill, flips, conjugates=not flips, is_exact=True, dtype=dtype.name)


@remembered
def _checked(
    flips: bool, mode: Any, boundary: Any, fillvalue: Any, promotion: str
) -> tuple[Options, str, complex]:
    if boundary not in _BOUNDARIES:
        raise ArgumentValueError(f"boundary={boundary!r} must be 'fill', 'wrap' or 'symm'")
    options = Options(flips, mode, "auto", None, None, False, None, promotion, "convolve2d")
    padding = _BOUNDARIES[boundary]
    if padding != "constant":
        return options, padding, 0
    while isinstance(fillvalue, tuple):
        if len(fillvalue) != 1:
            raise ArgumentValueError(f"fillvalue={fillvalue} must be scalar, or an array with one element")
        (fillvalue,) = fillvalue
    fill = fill_value("fillvalue", fillvalue)
    return options, padding, fillvalue if isinstance(fillvalue, int) else fill  # A float would round it.


def _whole(fill: float) -> int:
    if not abs(fill) < 2**63:
        raise ArgumentValueError(f"fillvalue={fill} can't be an integer; convert the inputs to floats")
    return int(fill)
