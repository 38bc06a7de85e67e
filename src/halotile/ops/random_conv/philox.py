"""From a seed to weights. Users store only the seed, so these values must never change.

The twin is `normals` in kernels/bank.cuh.
"""

import numpy as np
from numpy.typing import NDArray

_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_LOW, _BITS = np.uint64(0xFFFFFFFF), np.uint64(32)
_BLOCKS_AT_ONCE = 1 << 14


def words(
    seed: int, subsequences: NDArray[np.uint64], blocks: NDArray[np.uint64]
) -> list[NDArray[np.uint64]]:
    """The four words of Philox4x32-10, with cuRAND's key and counter."""
    a, b, c, d = np.broadcast_arrays(
        blocks & _LOW, blocks >> _BITS, subsequences & _LOW, subsequences >> _BITS
    )
    for round_ in range(10):
        low, high = (
            np.uint64((key + round_ * step) % 2**32)
            for key, step in zip((seed, seed >> 32), _KEY_STEPS, strict=True)
        )
        first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = second >> _BITS ^ b ^ low, second & _LOW, first >> _BITS ^ d ^ high, first & _LOW
    return [a, b, c, d]


def normals(seed: int, filters: range, taps: int) -> NDArray[np.float32]:
    """The first ``taps`` normals of each filter's subsequence, by cuRAND's Box-Muller transform."""
    blocks, unit, pi = np.arange(-(-taps // 4), dtype=np.uint64), np.float32(2.0**-32), np.float32(np.pi)
    drawn = np.empty((len(filters), len(blocks), 2, 2), np.float32)
    step = max(_BLOCKS_AT_ONCE // len(blocks), 1)
    for start in range(0, len(filters), step):
        own = filters[start : start + step]
        four = [
            word.astype(np.float32)
            for word in words(seed, np.arange(own.start, own.stop, dtype=np.uint64)[:, None], blocks)
        ]
        for pair in range(2):
            radius = np.sqrt(-2 * np.log(four[2 * pair] * unit + unit / 2))
            angle = four[2 * pair + 1] * (2 * pi * unit) + pi * unit
            drawn[start : start + step, :, pair, 0] = radius * np.sin(angle)
            drawn[start : start + step, :, pair, 1] = radius * np.cos(angle)
    return drawn.reshape(len(filters), 4 * len(blocks))[:, :taps]
