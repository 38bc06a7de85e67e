"""How sums are cut to fit a transform: outputs into tiles, and b into partitions. See kernels/job.cuh."""

from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, evenly
from halotile.ops.depthwise.long.sums import Sums, length

_MOST_COUNTED = 64  # Of many tiles, so many are looked at to estimate the work.


class Cut(NamedTuple):
    size: int  # The real samples of a transform.
    tile_outputs: int
    partition_taps: int
    lead: int  # The sample of a transform that holds its tile's first output.
    tiles: int
    partitions: int

    @property
    def is_whole(self) -> bool:
        return self.tiles == self.partitions == 1

    def start(self, sums: Sums, tile: int, partition: int = 0) -> int:
        """The position in a of a transform's first sample."""
        return tile * self.tile_outputs + sums.shift - self.lead - partition * self.partition_taps

    def products(self, sums: Sums) -> float:
        """Those that meet a sample, for one row and term."""

        def of_tile(tile: int) -> int:
            start = self.start(sums, tile)
            first = max((start - length(sums.a)) // self.partition_taps + 1, 0)
            end = ceil_div(start + self.lead + self.tile_outputs, self.partition_taps)
            return max(min(end, self.partitions) - first, 0)

        counted = range(0, self.tiles, ceil_div(self.tiles, _MOST_COUNTED))
        return sum(map(of_tile, counted)) * self.tiles / len(counted)


def cuts(sums: Sums, size: int) -> list[Cut]:
    """One transform if that holds everything. Otherwise whole b, whole outputs, and neither."""
    taps, outputs = length(sums.b), length(sums.out)
    lead = min(max(sums.shift, 0), taps - 1)
    loaded = min(length(sums.a) - sums.shift + lead, lead + outputs)
    # What wraps round must land before the first output.
    if max(lead + outputs, loaded + taps - 1 - lead, taps) <= size:
        return [Cut(size, outputs, taps, lead, 1, 1)]

    def with_partitions_of(part: int) -> Cut:
        tile = evenly(outputs, size - part + 1)
        return Cut(size, tile, part, part - 1, ceil_div(outputs, tile), ceil_div(taps, part))

    longest = [size // 2, *(most for most in (size - outputs + 1, size * 7 // 8) if most >= size // 8)]
    return list(dict.fromkeys(with_partitions_of(evenly(taps, most)) for most in longest))
