"""How many blocks an SM holds at once."""

from dataclasses import dataclass

from halotile.plan.inputs import GpuLike, chosen_gpu
from halotile.runtime.gpus import MAX_THREADS_PER_BLOCK, WARP
from halotile.runtime.integers import count

MAX_REGISTERS = 255
# The same from sm_80 to sm_120. An SM is four quarters, and a warp's registers all lie in one of them.
_QUARTERS, _REGISTERS_PER_QUARTER = 4, 16384
_REGISTER_STEP, _SHARED_STEP = 8, 128  # A thread's registers and a block's bytes are granted in these.


@dataclass(frozen=True)
class Occupancy:
    blocks_per_sm: int  # 0 if the kernel can't be launched.
    limited_by: str  # "threads", "registers", "shared" or "blocks".
    limits: dict[str, int]  # The blocks that each of those alone would allow.
    fraction: float  # Of the warps that an SM can hold.


def occupancy(gpu: GpuLike, *, threads: int, registers: int, shared: int = 0) -> Occupancy:
    """For a block of ``threads``, with ``registers`` each and ``shared`` bytes, static and dynamic
    together.
    """
    gpu = chosen_gpu(gpu)
    warps = -(-count("threads", threads, 1, MAX_THREADS_PER_BLOCK) // WARP)
    granted = -(-max(count("registers", registers, 0, MAX_REGISTERS), 1) // _REGISTER_STEP) * _REGISTER_STEP
    reserved = gpu.shared_per_sm - gpu.shared_per_block
    held = -(-(count("shared", shared, 0, 2**40) + reserved) // _SHARED_STEP) * _SHARED_STEP
    limits = {
        "threads": gpu.threads_per_sm // WARP // warps,
        "registers": _QUARTERS * (_REGISTERS_PER_QUARTER // (granted * WARP)) // warps,
        "shared": gpu.shared_per_sm // held,
        "blocks": gpu.blocks_per_sm,
    }
    tightest = min(limits, key=limits.__getitem__)
    return Occupancy(limits[tightest], tightest, limits, limits[tightest] * warps * WARP / gpu.threads_per_sm)
