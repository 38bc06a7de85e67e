"""The 1-D grids that operations launch."""

from halotile.errors import ArgumentValueError
from halotile.plan.residency import occupancy
from halotile.runtime.gpus import MAX_GRID, Gpu

Triple = tuple[int, int, int]


def covering(pieces: int, per_block: int = 1) -> Triple:
    """For a kernel whose blocks each take so many pieces of work, once."""
    blocks = -(-pieces // per_block)
    if blocks > MAX_GRID[0]:
        raise ArgumentValueError(
            f"this call needs {blocks:,} blocks, more than a grid holds; split its batch"
        )
    return blocks, 1, 1


def blocks_per_sm(gpu: Gpu, threads: int, registers: int = 0, shared: int = 0) -> int:
    return occupancy(gpu, threads=threads, registers=registers, shared=shared).blocks_per_sm


def striding(gpu: Gpu, pieces: int, threads: int) -> Triple:
    """For a kernel with a grid-stride loop: enough blocks to fill the GPU once."""
    return max(min(-(-pieces // threads), gpu.sms * blocks_per_sm(gpu, threads)), 1), 1, 1
