"""The size of an FFT's tile on each axis, by a cost model."""

import bisect
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halotile.ops.signal.cpu_sums import Extents, Shape
from halotile.ops.signal.cpu_transform import sides

# Nanoseconds, measured on one core with AVX2. The first two are for each byte of a tile.
_LEVEL, _LOAD_AND_STORE = 0.023, 0.13
_LINE, _TILE, _PIECE, _CALL = 10, 200, 1e5, 1e5
_CACHE_BYTES, _PER_DOUBLING = 1 << 17, 0.08  # Each doubling of a tile past this makes it so much slower.
_MEMORY = 0.12  # For each byte of the result. Fetching a tile overlaps no arithmetic.
_MOST_TILE_BYTES = 1 << 29  # One stage over it takes as long as Ctrl-C can wait.
_SWEEPS = 3


class Tiling(NamedTuple):
    sizes: Extents
    piece: Extents  # The taps that go into a tile at once.
    steps: Extents  # The outputs that come out.
    nanoseconds: float


class _Cut(NamedTuple):
    """Of one axis."""

    size: int
    piece: int
    step: int
    pieces: int
    tiles: int


def size_for_all(length: int, taps: int, first: int, outputs: int) -> int:
    """For one tile to give every output. The zeros before the samples can serve as those after them too."""
    span = outputs + taps - 1
    return max(span - max(min(-first, first + span - length), 0), outputs, taps)


def step_of(size: int, length: int, taps: int, first: int, outputs: int) -> int:
    return outputs if size >= size_for_all(length, taps, first, outputs) else size - taps + 1


@functools.lru_cache(maxsize=256)
def choose(shape: Shape, dtype: str, room: int, largest: int = 0) -> Tiling:
    """Each axis in turn takes its best cut, given the rest.

    A tile and a spectrum should fit in ``room`` bytes. With ``largest``, no side is much more than that.
    """
    rank = len(shape.taps)
    axes = zip(shape.lengths, shape.taps, shape.first, shape.outputs, strict=True)
    options = [_cuts(sides(dtype, n == 0, n == rank - 1), largest, *axis) for n, axis in enumerate(axes)]
    cost = functools.partial(_nanoseconds, shape, np.dtype(dtype).itemsize, room)
    cuts = [next(cut for cut in own if cut.pieces == 1) for own in options]
    for axis in list(range(rank)) * min(rank, _SWEEPS):
        cuts = min(([*cuts[:axis], cut, *cuts[axis + 1 :]] for cut in options[axis]), key=cost)
    sizes, piece, steps = (tuple(getattr(cut, name) for cut in cuts) for name in ("size", "piece", "step"))
    return Tiling(sizes, piece, steps, cost(cuts))


def _cuts(sizes: list[int], largest: int, length: int, taps: int, first: int, outputs: int) -> list[_Cut]:
    enough = size_for_all(length, taps, first, outputs)
    sizes, cuts = sizes[: bisect.bisect_left(sizes, min(enough, largest or enough)) + 1], []
    for size in sizes:
        if size >= taps and (size >= 1.25 * taps or size == sizes[-1]):
            step = step_of(size, length, taps, first, outputs)
            cuts.append(_Cut(size, taps, step, 1, -(-outputs // step)))
        step = min(outputs, (size + 1) // 2)
        if (pieces := -(-taps // (size - step + 1))) > 1:
            piece = -(-taps // pieces)
            cuts.append(_Cut(size, piece, size - piece + 1, pieces, -(-outputs // (size - piece + 1))))
    return cuts


def _nanoseconds(shape: Shape, itemsize: int, room: int, cuts: Sequence[_Cut]) -> float:
    size = pieces = tiles = 1
    for cut in cuts:
        size, pieces, tiles = size * cut.size, pieces * cut.pieces, tiles * cut.tiles
    tile_bytes = size * itemsize
    slowing = 1 + _PER_DOUBLING * max(math.log2(tile_bytes / _CACHE_BYTES), 0)
    each = tile_bytes * (_LOAD_AND_STORE + _LEVEL * math.log2(size)) * slowing
    each += _LINE * size / cuts[-1].size + _TILE
    if pieces == 1:
        total = (shape.rows * tiles + 0.6 * shape.filters) * each
    else:  # A piece's spectrum is not kept, and its sums are added to the rest.
        total = pieces * (2 * shape.rows * tiles * each + _PIECE)
    excess = max(2 * tile_bytes / room, tile_bytes / _MOST_TILE_BYTES)
    memory = _MEMORY * itemsize * shape.rows * math.prod(shape.outputs)
    return _CALL + memory + total * (1 if excess <= 1 else 4 * excess**2)
