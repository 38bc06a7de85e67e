"""Cutting a correlation into tiles that fit a transform. This is the host's side of kernels/boxes.cuh."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISOR_LIMIT, DIVISORS, ceil_div, divisor
from halotile.ops.signal.arguments import FOLDER, SAMPLE_AXIS, SampleAxis
from halotile.runtime.structs import Struct

_CUT = Struct(f"{FOLDER}/boxes.cuh", "Cut", Divisor=DIVISORS[32])
_SIDES_TRIED = (0.6, 0.8, 1, 1.25, 1.7)  # Against the ideal. The counts are whole, so that may fit badly.
_COST_OF_AN_AXIS = 0.1  # Its index arithmetic, against a transform's work.
_SAMPLES_LOST_A_LINE = 5  # Lines start anywhere in a sector, so short ones cost more.


class Cut(NamedTuple):
    """An axis has ``tiles`` tiles of ``step`` outputs, for each of ``partitions`` runs of ``taps`` taps."""

    side: int
    step: int
    tiles: int
    taps: int
    partitions: int
    skips: bool = False  # Whether each partition has tiles only for the outputs that it reaches.


class Tiling(NamedTuple):
    size: int  # Of the transform.
    axes: tuple[SampleAxis, ...]
    cuts: tuple[Cut, ...]

    @property
    def tiles(self) -> int:
        return math.prod(cut.tiles for cut in self.cuts)

    @property
    def partitions(self) -> int:
        return math.prod(cut.partitions for cut in self.cuts)

    @property
    def taps(self) -> int:
        return math.prod(cut.taps for cut in self.cuts)

    @property
    def outputs(self) -> int:
        """Those that one partition writes."""
        return math.prod(
            min(cut.tiles * cut.step, axis.count) for axis, cut in zip(self.axes, self.cuts, strict=True)
        )

    @property
    def cuda_type(self) -> str:
        sides = [cut.side for cut in self.cuts[:-1]]
        sides.append(ceil_div(self.size, math.prod(sides)))
        steps = [max(map(abs, (axis.x_step, axis.h_step, axis.y_step))) for axis in self.axes]
        gapless = [math.prod(axis.count for axis in self.axes[:a]) for a in range(len(sides))]
        reach = sum(side * max(pair) for side, *pair in zip(sides, steps, gapless, strict=True))
        return f"halotile::Tiling<{len(sides)}, {'int' if reach < 2**31 else 'long long'}>"

    @property
    def struct(self) -> ctypes.Structure:
        tiling = Struct(
            f"{FOLDER}/boxes.cuh", "Tiling", SampleAxis=SAMPLE_AXIS, Cut=_CUT, RANK=len(self.axes)
        )
        cuts = (
            _CUT(
                side=divisor(cut.side), tiles=divisor(cut.tiles), partitions=divisor(cut.partitions),
                step=cut.step, taps=cut.taps, skips=cut.skips,
            )
            for cut in self.cuts
        )  # fmt: skip
        return tiling(axis=tuple(SAMPLE_AXIS(**axis._asdict()) for axis in self.axes), cut=tuple(cuts))

    @property
    def loading_weight(self) -> float:
        """A block's work on such a tile, against that on a 1-D segment."""
        return (1 + _COST_OF_AN_AXIS * len(self.axes)) * (1 + _SAMPLES_LOST_A_LINE / self.cuts[0].side)


class Partitioning(NamedTuple):
    """How a kernel takes a filter in partitions."""

    cost: Callable[[Cut], float]  # Ranks the cuts of one axis.
    may_skip: bool = False


def tilings(
    axes: tuple[SampleAxis, ...], size: int, partitioning: Partitioning | None = None
) -> Iterator[Tiling]:
    """A few good ones. A tile keeps the most outputs when its sides are in proportion to their overlaps."""
    overlaps = [max((min(axis.taps, axis.count) if partitioning else axis.taps) - 1, 0.5) for axis in axes]
    # Those that a tile may well span come first, since they leave room for the others.
    order = sorted(range(len(axes)), key=lambda a: _whole_side(axes[a]) / overlaps[a])

    def cut_up(rest: Sequence[int], room: int) -> Iterator[dict[int, Cut]]:
        a, *others = rest
        most = room if partitioning else room // math.prod(axes[other].taps for other in others)
        sides = {most}
        if others:
            ideal = overlaps[a] * (room / math.prod(overlaps[own] for own in rest)) ** (1 / len(rest))
            sides = {max(round(ideal * factor), 1) for factor in (_SIDES_TRIED if len(rest) <= 3 else (1,))}
            sides |= {_whole_side(axes[a])} if len(rest) <= 3 else set()
        own = partitioning if a == len(axes) - 1 else partitioning and partitioning._replace(may_skip=False)
        cuts = {cut for side in sides for cut in _cuts(axes[a], min(side, most), own)}
        for cut in sorted(cuts):
            for later in cut_up(others, room // cut.side) if others else [{}]:
                yield {a: cut, **later}

    for cuts in cut_up(order, size):
        tiling = Tiling(size, axes, tuple(cuts[a] for a in range(len(axes))))
        if max(tiling.tiles, tiling.partitions) < DIVISOR_LIMIT - 2:
            yield tiling


def _whole_side(axis: SampleAxis) -> int:
    """For one tile. The zeros after a line can be those before the next: its windows run on into them."""
    reach = axis.count + axis.taps - 1
    shared_zeros = max(min(-axis.first, axis.first + reach - axis.length), 0)
    return max(reach - shared_zeros, axis.count, axis.taps)


def _cuts(axis: SampleAxis, side: int, partitioning: Partitioning | None) -> list[Cut]:
    """The best with at most this side, if there is any."""
    if (whole := _whole_side(axis)) <= side:
        return [Cut(whole, axis.count, 1, axis.taps, 1)]
    counts, may_skip = {1}, bool(partitioning and partitioning.may_skip)
    if partitioning:
        # Partitions that leave room for some of the side's worth of outputs, for half of all, and for all.
        steps = side // 4, side // 2, ceil_div(axis.count, 2), axis.count
        counts |= {ceil_div(axis.taps, side - step + 1) for step in steps if 1 <= step <= side}
        counts |= {count + 1 for count in counts} | {ceil_div(axis.taps, side)}
    found = []
    for taps in sorted({ceil_div(axis.taps, count) for count in counts}, reverse=True):
        if taps <= side:
            skips = may_skip and taps < axis.taps and axis.length + taps - 1 < axis.count
            outputs = axis.length + taps - 1 if skips else axis.count
            tiles = ceil_div(outputs, side - taps + 1)
            step = ceil_div(outputs, tiles)
            found.append(Cut(step + taps - 1, step, tiles, taps, ceil_div(axis.taps, taps), skips))
    return [min(found, key=partitioning.cost)] if partitioning else found
