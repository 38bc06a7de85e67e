"""Sums of whole numbers that are exact in any order, and so may take a quicker type and any kernel."""

from dataclasses import replace

import numpy as np

from halotile.ops.filters.problem import Problem
from halotile.runtime import dtypes
from halotile.runtime.dtypes import DType

UINT32 = dtypes.BY_NAME["uint32"]
# Below these, every sum is exact, and no quotient rounds up to a whole number.
_EXACT_BELOW = {dtypes.FLOAT32: 2**23, dtypes.FLOAT64: 2**52}


def in_any_order(p: Problem) -> Problem | None:
    """The same problem in the quickest type that gives the same integers, if the order doesn't matter."""
    if p.y.dtype.is_inexact or p.x.dtype.is_inexact or len(p.filters) > 1:
        return None
    largest = _largest_sum(p)
    exact = [total for total, limit in _EXACT_BELOW.items() if largest < limit]
    wraps_early = p.sum is dtypes.INT64 and p.y.dtype.size <= UINT32.size and p.y.dtype is not dtypes.BOOL
    if wraps_early and dtypes.FLOAT32 not in exact:
        return replace(p, sum=UINT32)
    return replace(p, sum=exact[0], pairs_taps=False) if exact else None


def _largest_sum(p: Problem) -> float:
    """Infinity where a term may have a fraction."""
    own, fill = p.filter, float(p.fill.real)
    if own.values is None:
        gain = np.inf if own.h.dtype.is_inexact else own.taps * _largest(own.h.dtype)
    else:
        gain = np.abs(own.values).sum() if (own.values == np.rint(own.values)).all() else np.inf
    has_whole_terms = fill.is_integer() and float(own.divisor).is_integer()
    return float(gain) * max(_largest(p.x.dtype), abs(fill)) if has_whole_terms else np.inf


def _largest(dtype: DType) -> float:
    return 2.0 ** (1 if dtype is dtypes.BOOL else 8 * dtype.size)
