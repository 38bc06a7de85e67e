"""The direct sum of one block."""

import numpy as np

from halotile.ops.signal.cpu_rows import Array
from halotile.ops.signal.problem import Problem

_TAPS_PER_SUM = 128  # Sums go in blocks, so that their error grows slowly.


def nanoseconds(p: Problem) -> float:
    return p.rows * p.terms * p.sum.size / 8 + 2e3 * min(p.h.length, p.y.length)


def sums(samples: Array, filters: Array, present: range, target: Array | None = None) -> Array:
    """Samples outside ``present`` are padding, which must not meet a non-finite tap."""
    taps = filters.shape[1]
    outputs = samples.shape[1] - taps + 1
    total = np.zeros((len(samples), outputs), samples.dtype)
    if outputs < taps:
        for j in range(outputs):
            low, high = max(present.start, j), min(present.stop, j + taps)
            if low < high:
                total[:, j] = (samples[:, low:high] * filters[:, low - j : high - j]).sum(axis=1)
        return total
    for first in range(0, taps, _TAPS_PER_SUM):
        block = np.zeros_like(total)
        for n in range(first, min(first + _TAPS_PER_SUM, taps)):
            low, high = max(present.start - n, 0), min(present.stop - n, outputs)
            if low < high:
                block[:, low:high] += samples[:, low + n : high + n] * filters[:, n, None]
        total += block
    return total
