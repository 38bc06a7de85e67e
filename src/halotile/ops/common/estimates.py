"""What the cost models of tiled kernels share: from one block's clocks to a launch's time."""

import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.runtime.gpus import Gpu

_CLOCKS_A_MICROSECOND, _REGISTERS_AN_SM = 1900, 65536
_WAVES = (1, 2, 4, 8, 32)


class Launching(NamedTuple):
    microseconds: float
    parts: int


class Clocks(NamedTuple):
    busy: float  # What some work takes of an SM.
    alone: float  # How long it lasts with the SM to itself.


def resident(gpu: Gpu, threads: int, registers: int, shared: int = 0) -> int:
    """The blocks on an SM. ``plan.occupancy`` says more, but is too slow for thousands of tilings."""
    reserved = gpu.shared_per_sm - gpu.shared_per_block
    most_threads = min(_REGISTERS_AN_SM // registers // 128 * 128, gpu.threads_per_sm)
    return min(gpu.shared_per_sm // (shared + reserved), most_threads // threads, gpu.blocks_per_sm)


def part_counts(turns: int, at_once: float, most: int) -> set[int]:
    """Among how many blocks to share some turns of work, where so many of those blocks fill the GPU.

    Blocks that last longer set up less often, but may leave SMs idle at the end.
    """
    filling = {min(max(int(waves * at_once), 1), turns, most) for waves in _WAVES}
    return {count if 4 * count < turns else ceil_div(turns, ceil_div(turns, count)) for count in filling}


def lasting_turns(gpu: Gpu, blocks: int, resident: int, turns: float) -> float:
    """Blocks take a whole number of turns. The more waves of them there are, the more that evens out."""
    return turns + (math.ceil(turns) - turns) / ceil_div(blocks, gpu.sms * resident)


def launch_microseconds(
    gpu: Gpu, blocks: int, resident: int, block: Clocks, overlap: float, tail: float, ramp: float = 0
) -> float:
    """``tail`` is the share of a block's life that passes between the ends of the first and the last SM."""
    waves, rest = divmod(ceil_div(blocks, gpu.sms), resident)
    full, last = (
        norm(overlap, count * block.busy, block.alone) if count else 0 for count in (resident, rest)
    )
    return (ramp + waves * full + last + tail * (full if waves else last)) / _CLOCKS_A_MICROSECOND


def norm(overlap: float, *times: float) -> float:
    """For things that overlap in part: the sum of their times for 1, and the longest for infinity."""
    total: float = sum(time**overlap for time in times) ** (1 / overlap)
    return total
