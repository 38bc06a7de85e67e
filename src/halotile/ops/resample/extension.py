"""What lies beyond the ends of a signal, as weighted samples. This is the host's side of extension.cuh."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halotile.ops.common.boundary import extended_positions

# In the order of the enum in extension.cuh. All but the first are SciPy's names.
#
#   zeros            nothing  | 1 2 4 |            A tap there makes no term, even an infinite one.
#   constant            k  k  | 1 2 4 |  k  k
#   wrap                2  4  | 1 2 4 |  1  2
#   edge                1  1  | 1 2 4 |  4  4
#   symmetric           2  1  | 1 2 4 |  4  2
#   reflect             4  2  | 1 2 4 |  2  1
#   antisymmetric      -2 -1  | 1 2 4 | -4 -2
#   antireflect        -2  0  | 1 2 4 |  6  7      Half a turn about each end.
#   smooth             -1  0  | 1 2 4 |  6  8      The slope at each end.
#   line               -2 -.5 | 1 2 4 | 5.5 7      The slope from end to end.
MODES = (
    "zeros", "constant", "wrap", "edge", "symmetric", "reflect",
    "antisymmetric", "antireflect", "smooth", "line",
)  # fmt: skip
WITHOUT_SAMPLES = MODES[:2]
_BOUNDARIES = {"wrap": "circular", "edge": "replicate", "symmetric": "symmetric", "reflect": "reflect"}


class Share(NamedTuple):
    """For each of some places: a sample, and its weight there. A weight of 0 is no share."""

    positions: NDArray[np.int64]
    weights: NDArray[Any]


def shares(at: NDArray[np.int64], length: int, mode: str) -> list[Share]:
    """For positions outside the signal."""
    last = length - 1
    if mode in WITHOUT_SAMPLES:
        return []
    if mode == "antisymmetric":
        return [Share(extended_positions(at, length, "symmetric"), 1 - at // length % 2 * 2)]
    if mode in _BOUNDARIES or length == 1:
        return [Share(extended_positions(at, length, _BOUNDARIES.get(mode, "replicate")), np.ones_like(at))]
    if mode == "antireflect":
        turns = np.where(at < 0, at, at - 1) // last
        return [
            Share(extended_positions(at, length, "reflect"), 1 - turns % 2 * 2),
            Share(np.zeros_like(at), -2 * (turns // 2)),
            Share(np.full_like(at, last), 2 * (turns - turns // 2)),
        ]
    end = np.where(at < 0, 0, last)
    other = last - end if mode == "line" else np.where(at < 0, 1, last - 1)
    weights = (at - end) / (other - end)
    return [Share(end, 1 - weights), Share(other, weights)]


def recurrence(length: int, mode: str) -> tuple[int, int]:
    """Sample i recurs at i and at ``mirror - i``, plus any number of periods: (period, mirror), or zeros."""
    if mode.endswith("symmetric"):
        return 2 * length, 2 * length - 1
    if mode.endswith("reflect"):
        return 2 * length - 2, 2 * length - 2
    return length if mode == "wrap" else 0, 0
