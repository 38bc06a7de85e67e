"""What the taps' values decide: the type that sums are made in, and the order of their terms."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.ops.filters.problem import Filter, Problem
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType

Array = NDArray[Any]

# Whole numbers below these add up exactly, and a quotient of two never rounds up to the next one.
_WHOLE_BELOW = {dtypes.FLOAT32: 2.0**22, dtypes.FLOAT64: 2.0**51}


class Order(enum.Enum):
    """Of one filter's terms."""

    ANY = enum.auto()  # With fused multiply-adds. The others round each product.
    BOX = enum.auto()  # Taps of 1 along one axis, so that windows can share their sums.
    ROW_MAJOR = enum.auto()
    SKIPPING = enum.auto()  # Row-major, with no term for a tap of 0.
    SYMMETRIC = enum.auto()  # These three are as ``Problem.pairs_taps`` says.
    ANTISYMMETRIC = enum.auto()
    LAST_FIRST = enum.auto()


SIGNS = {Order.SYMMETRIC: 1, Order.ANTISYMMETRIC: -1, Order.LAST_FIRST: 0}  # Of a pair's second sample.


class Method(NamedTuple):
    dtype: DType
    orders: tuple[Order, ...]
    keeps_order: bool = False  # Each sum has to round as SciPy's does, so it can't be cut into blocks.


def method_for(p: Problem, taps: Sequence[Array]) -> Method:
    """``p`` is real, and ``taps`` has each filter's."""
    exact = None if p.y.dtype.is_inexact else _exact_type(p, taps)
    keeps_order = p.truncates and not exact
    dtype = exact or (dtypes.FLOAT64 if p.truncates else p.sum)
    return Method(
        dtype, tuple(_order(p, *own, keeps_order) for own in zip(p.filters, taps, strict=True)), keeps_order
    )


def usual_method(p: Problem) -> Method:
    """A guess, for taps that are not known yet."""
    order = Order.ROW_MAJOR if p.truncates else Order.ANY
    return Method(p.sum, (order,) * len(p.filters), p.truncates)


def symmetry(taps: Array) -> int:
    """1 for a symmetric filter of odd length, -1 for an antisymmetric one, or else 0."""
    half = len(taps) // 2
    with np.errstate(all="ignore"):
        for sign in (1, -1) if len(taps) % 2 else ():
            if not (np.abs(taps[:half] - sign * taps[:half:-1]) > np.finfo(np.float64).eps).any():
                return sign
    return 0


def _order(p: Problem, own: Filter, taps: Array, keeps_order: bool) -> Order:
    is_one_line = len(own.axes) == 1 and taps.size == own.taps
    if keeps_order and p.pairs_taps and is_one_line:
        found = symmetry(taps.reshape(-1))
        return next(order for order, sign in SIGNS.items() if sign == found)
    if p.skips_zero_taps and not taps.all() and (p.x.dtype.is_inexact or not np.isfinite(p.fill)):
        return Order.SKIPPING
    if keeps_order:
        return Order.ROW_MAJOR
    is_box = is_one_line and own.values is not None and own.divisor != 1 and (taps == 1).all()
    return Order.BOX if is_box else Order.ANY


def _exact_type(p: Problem, taps: Sequence[Array]) -> DType | None:
    """The narrowest float in which no sum can round, if there is one. Then their order is free."""
    if p.x.dtype.is_inexact or not float(p.fill.real).is_integer():
        return None
    largest, source = 0.0, p.x.dtype
    for own, values in zip(p.filters, taps, strict=True):
        sizes = np.abs(values, dtype=np.float64)
        if (np.trunc(sizes) != sizes).any() or not float(own.divisor).is_integer():
            return None
        sample = max(_largest_of(source), abs(p.fill))
        largest = max(largest, sample, abs(own.divisor), sample * sizes.sum(tuple(own.axes)).max())
        source = p.y.dtype
    return next((dtype for dtype, limit in _WHOLE_BELOW.items() if largest < limit), None)


def _largest_of(dtype: DType) -> float:
    return 1.0 if dtype is dtypes.BOOL else 2.0 ** (8 * dtype.size - dtype.name.startswith("int"))
