"""How evenly a grid loads the SMs, and grids that load them evenly.

Blocks are taken to cost the same, and to be dealt to the SMs in turn.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from halotile.errors import ArgumentValueError
from halotile.plan.inputs import GpuLike, chosen_gpu
from halotile.plan.residency import Occupancy, occupancy
from halotile.runtime.gpus import MAX_GRID, Gpu
from halotile.runtime.integers import count


def evenness(pieces: int, sms: int) -> float:
    """The mean SM's load over the greatest."""
    return pieces / sms / -(-pieces // sms)


def _launchable(gpu: Gpu, threads: int, registers: int, shared: int) -> Occupancy:
    found = occupancy(gpu, threads=threads, registers=registers, shared=shared)
    if not found.blocks_per_sm:
        needs = {
            "registers": f"{threads} threads of {registers} registers don't fit an SM; use fewer of either",
            "shared": (
                f"shared={shared:,} is over its {gpu.shared_per_block:,} bytes a block; use smaller tiles"
            ),
        }
        raise ArgumentValueError(f"the {gpu.name} can't launch this kernel: {needs[found.limited_by]}")
    return found


@dataclass(frozen=True)
class Waves:
    blocks: int
    sms: int
    blocks_per_sm: int
    limited_by: str
    waves: int  # Rounds of as many blocks as the GPU holds. The last may be short.
    last_wave: int  # Its blocks.
    idle_sms: int  # Those that get no block of the last wave.
    efficiency: float  # The mean SM's load over the greatest. The rest is lost to the tail.


def waves(
    gpu: GpuLike, blocks: int, *, threads: int, registers: int, shared: int = 0, sms: int | None = None
) -> Waves:
    """How a grid of ``blocks`` fills the GPU."""
    gpu, blocks = chosen_gpu(gpu, sms), count("blocks", blocks, 1, 2**63)
    resident = _launchable(gpu, threads, registers, shared)
    whole, last = divmod(blocks - 1, gpu.sms * resident.blocks_per_sm)
    idle = max(gpu.sms - last - 1, 0)
    return Waves(
        blocks,
        gpu.sms,
        resident.blocks_per_sm,
        resident.limited_by,
        whole + 1,
        last + 1,
        idle,
        evenness(blocks, gpu.sms),
    )


class Range(NamedTuple):
    start: int
    stop: int


@dataclass(frozen=True)
class Balance:
    """Block b takes ``each`` items, and one more if b is below ``extra``: from ``b * each + min(b,
    extra)`` on.
    """

    grid: int
    each: int
    extra: int
    efficiency: float

    @functools.cached_property
    def ranges(self) -> list[Range]:
        starts = [block * self.each + min(block, self.extra) for block in range(self.grid + 1)]
        return list(map(Range, starts, starts[1:]))


def balance(
    gpu: GpuLike, items: int, *, threads: int, registers: int, shared: int = 0, sms: int | None = None
) -> Balance:
    """A persistent grid, all resident at once, that shares out ``items`` equal pieces of work."""
    gpu, items = chosen_gpu(gpu, sms), count("items", items, 1, 2**63)
    grid = min(items, gpu.sms * _launchable(gpu, threads, registers, shared).blocks_per_sm, MAX_GRID[0])
    return Balance(grid, *divmod(items, grid), evenness(items, gpu.sms))
