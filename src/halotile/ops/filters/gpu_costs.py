"""The time of a tile kernel's launch, from counts of its work. The rates are fitted to times on an H100."""

import math
from typing import NamedTuple

from halotile.ops.common import estimates
from halotile.ops.common.indexing import ceil_div
from halotile.ops.filters.gpu_cores import Core
from halotile.ops.filters.gpu_layouts import COLUMNS
from halotile.ops.filters.gpu_tiling import Tiling
from halotile.runtime.gpus import WARP, Gpu

_SECTOR_BYTES, _SCHEDULERS = 32, 4


class Rates(NamedTuple):
    # A warp's instructions: to start and end, for each slab, and for each run that it loads or stores.
    a_warp: float = 170
    a_slab: float = 150
    run_load: float = 10
    sample_load: float = 7
    staged_run: float = 25
    staged_sample: float = 9
    # An SM's clocks.
    an_issue: float = 1.15
    a_read: float = 4.5
    a_memory_byte: float = 0.085
    a_cache_byte: float = 0.045
    a_segment: float = 0.5
    latency: float = 2000
    lone_issue: float = 2
    # See estimates.py.
    unit_overlap: float = 4
    block_overlap: float = 3
    tail: float = 0.3
    ramp: float = 3000


RATES = Rates()


def microseconds(gpu: Gpu, core: Core, tiling: Tiling) -> float:
    rates, work, warps = RATES, core.work(tiling), tiling.threads // WARP
    instructions = sum(work) + _moving(core, tiling) + warps * (rates.a_warp + tiling.slabs * rates.a_slab)
    passing = tiling.slabs * tiling.box.lines * tiling.box.runs / WARP
    busy = estimates.norm(
        rates.unit_overlap,
        instructions * rates.an_issue / _SCHEDULERS,
        (work.reads + passing) * rates.a_read,
        *_memory_clocks(tiling),
    )
    alone = tiling.slabs * rates.latency + max(instructions / warps * rates.lone_issue, busy)
    resident = estimates.resident(gpu, tiling.threads, core.registers(tiling), tiling.shared)
    block = estimates.Clocks(busy, alone)
    return estimates.launch_microseconds(
        gpu, tiling.blocks, resident, block, rates.block_overlap, rates.tail, rates.ramp
    )


def _moving(core: Core, tiling: Tiling) -> float:
    """The instructions that load the boxes and store the tile."""
    rates, layout, p = RATES, tiling.layout, tiling.layout.job.problem
    a_run = rates.run_load if layout.x_in_runs else layout.run * rates.sample_load
    a_run += 2 * layout.run * (p.x.dtype is not p.sum)
    loading_warps = ceil_div(tiling.box.runs * tiling.box.at_once, WARP)
    loads = tiling.slabs * loading_warps * ceil_div(tiling.box.lines, tiling.box.at_once) * a_run
    if layout.y_in_runs and not core.stages_results:
        return loads
    a_run = rates.staged_run + (0 if layout.y_in_runs else layout.run * rates.staged_sample)
    return loads + math.prod(tiling.extents) / layout.run / WARP * a_run


def _memory_clocks(tiling: Tiling) -> tuple[float, float]:
    """A block's share of the traffic with device memory, and with the L2 cache."""
    rates, layout, p = RATES, tiling.layout, tiling.layout.job.problem
    columns = min(tiling.extents[COLUMNS], layout.outputs[COLUMNS])
    loaded_lines = tiling.slabs * tiling.box.lines
    stored_lines = math.prod(tiling.extents[1:])
    loaded = _sector_bytes(columns + tiling.depth - 1, layout.x_column, p.x.dtype.size)
    stored = _sector_bytes(columns, layout.y_column, p.y.dtype.size)
    filled = layout.job.outputs / (tiling.blocks * columns * stored_lines)
    memory = (
        layout.job.least_bytes / tiling.blocks * rates.a_memory_byte + stored_lines * filled * rates.a_segment
    )
    return memory, (loaded_lines * loaded + stored_lines * stored) * filled * rates.a_cache_byte


def _sector_bytes(columns: int, step: int, size: int) -> int:
    return columns * min(max(abs(step), 1) * size, _SECTOR_BYTES) + _SECTOR_BYTES // 2
