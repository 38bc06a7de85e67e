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
    a_warp: float = 463
    a_slab: float = 432
    a_listed_line: float = 13.7
    wide_product: float = 0.0125  # Extra, for the register banks' conflicts.
    run_load: float = 28.4
    sample_load: float = 15.5
    staged_run: float = 6.54
    staged_sample: float = 7.82
    # An SM's clocks.
    an_issue: float = 0.965
    a_read: float = 3.83
    a_memory_byte: float = 0.0747
    a_cache_byte: float = 0.0482
    a_segment: float = 1.8
    latency: float = 639
    lone_issue: float = 1.61
    # What arithmetic loses where a block's warps don't divide among the schedulers, or are only one or two.
    uneven_warps: float = 0.14
    few_warps: float = 0.0394
    # See estimates.py.
    unit_overlap: float = 5.29
    block_overlap: float = 1.97
    tail: float = 0.229
    ramp: float = 3910


RATES = Rates()


def microseconds(gpu: Gpu, core: Core, tiling: Tiling) -> float:
    rates, work, warps = RATES, core.work(tiling), tiling.threads // WARP
    instructions = sum(work) + _moving(core, tiling) + warps * (rates.a_warp + tiling.slabs * rates.a_slab)
    instructions += rates.wide_product * work.products * bool(tiling.lines_a_sweep)
    instructions *= 1 + (
        rates.few_warps if warps <= 2 else rates.uneven_warps * (-warps % _SCHEDULERS) / warps
    )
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
    loads += tiling.slabs * tiling.box.lines * rates.a_listed_line * (tiling.box.lines > tiling.box.rows)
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
