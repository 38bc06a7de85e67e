"""The order of a 1-D filter's terms where sums must round as SciPy's do. See ``Problem.pairs_taps``."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Term(NamedTuple):
    tap: int
    sign: int = 0  # With which the sample under the opposite tap is added first, if at all.


def symmetry(taps: NDArray[Any]) -> int:
    """1 for a symmetric filter of odd length, -1 for an antisymmetric one, or else 0."""
    half = len(taps) // 2
    with np.errstate(all="ignore"):
        for sign in (1, -1) if len(taps) % 2 else ():
            if not (np.abs(taps[:half] - sign * taps[:half:-1]) > np.finfo(np.float64).eps).any():
                return sign
    return 0


def terms_in_order(taps: NDArray[Any]) -> list[Term]:
    sign = symmetry(taps)
    first = len(taps) // 2 if sign else len(taps) - 1
    return [Term(first), *(Term(tap, sign) for tap in range(first))]
