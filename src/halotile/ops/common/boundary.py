"""What the padding round an axis holds, however far it reaches. This is the host's side of boundary.cuh."""

from typing import Any

import numpy as np

# In the order of the enum in boundary.cuh. The first four are torch's padding modes.
#
#   zeros       nothing      | a b c d |       In a filter, a tap there makes no term, even an infinite one.
#   reflect     d c b        | a b c d | c b a
#   replicate   a a a        | a b c d | d d d
#   circular    b c d        | a b c d | a b c
#   symmetric   c b a        | a b c d | d c b
#   constant    k k k        | a b c d | k k k
EVERY_BOUNDARY = ("zeros", "reflect", "replicate", "circular", "symmetric", "constant")
WITHOUT_SAMPLES = ("zeros", "constant")


def extended_positions(at: Any, length: int, boundary: str) -> Any:
    """For an array of positions: where each one's sample lies, or -1 where the padding repeats none."""
    if boundary in WITHOUT_SAMPLES:
        return np.where((at >= 0) & (at < length), at, -1)
    if boundary == "replicate":
        return np.clip(at, 0, length - 1)
    if boundary == "circular":
        return at % length
    repeats_edge = boundary == "symmetric"
    period = max(2 * length - (0 if repeats_edge else 2), 1)
    within = at % period
    return np.where(within < length, within, period - within - repeats_edge)
