"""The launch of box_convolve."""

from collections.abc import Iterator
from typing import NamedTuple

from halotile.ops.common.indexing import evenly
from halotile.ops.depthwise.spatial.boxes import costs
from halotile.ops.depthwise.spatial.boxes.costs import Block
from halotile.ops.depthwise.spatial.boxes.filtering import Filtering, filtering, sum_registers
from halotile.ops.depthwise.spatial.boxes.tiling import Item, Tiling, item_heights, tilings
from halotile.ops.depthwise.spatial.parts import conv_type
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER, Arrays, Sweep, filters_of, register_cap
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import MAX_GRID, WARP, Gpu
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.sources import asserting, packaged_kernel

_MOST_SUMS, _OTHER_REGISTERS, _MOVING_REGISTERS = 64, 30, 72  # Registers of a thread.
_WARPS, _LEAST_SHARED_A_WARP, _MOST_SHARED_A_WARP = (1, 2, 4, 8, 16), 4000, 24000
_MOST_TAPS_BY_FMA, _LEAST_TAPS_FOR_WIDE = 49, 7


class Way(NamedTuple):
    block: Block
    core: Filtering


def candidates(plan: Plan, p: Problem, sweep: Sweep | None, arrays: Arrays) -> list[Candidate]:
    """The problem gives the filters, in the order in which the sweep meets their taps."""
    if not sweep or (arrays.outer and not sweep.can_address(arrays.outer[0])):
        return []
    sweeps = [sweep]
    # Weights of another type take three times the products on tensor cores.
    if sweep.on_tensor_cores and p.weight.dtype is not sweep.source.dtype and sweep.taps <= _MOST_TAPS_BY_FMA:
        sweeps.append(sweep._replace(on_tensor_cores=False))
    return list(filter(None, (_candidate(plan, p, own, arrays) for own in sweeps)))


def _candidate(plan: Plan, p: Problem, sweep: Sweep, arrays: Arrays) -> Candidate | None:
    gpu = plan.gpu
    assert gpu
    found = [(*costs.best_launch(way.block, gpu, MAX_GRID[0]), way) for way in ways(gpu, p, sweep, arrays)]
    if not found:
        return None
    time, parts, way = min(found, key=lambda own: own[0])
    name = f"box_convolve_{'mma' if sweep.on_tensor_cores else 'fma'}"
    return Candidate(name, time, lambda: plan.add(launch(p, way, parts, arrays), *arrays.pointers(p)))


def ways(gpu: Gpu, p: Problem, sweep: Sweep, arrays: Arrays) -> Iterator[Way]:
    for item in _items(sweep):
        core = filtering(p, sweep, item)
        registers = register_cap(max(core.registers + _OTHER_REGISTERS, _MOVING_REGISTERS))
        for tiling in tilings(sweep, item, gpu.shared_per_block, arrays.outer and arrays.outer[0]):
            shared, work = core.end(tiling), core.work(tiling)
            setup, trips = core.all_filter_bytes(tiling) / 4 / core.pieces, 2 if arrays.outer else 1
            for warps in _warp_counts(tiling, shared):
                block = Block(tiling.for_warps(warps), work, warps, registers, shared, setup, trips)
                if block.resident(gpu):
                    yield Way(block, core)


def launch(p: Problem, way: Way, parts: int, arrays: Arrays) -> Launch:
    tiling, core = way.block.tiling, way.core.cuda(p, times_slope=bool(arrays.outer))
    sweep, source, result = tiling.sweep, tiling.source, tiling.result
    outer = result.for_array(arrays.outer[0]) if arrays.outer else result
    movers = source.mover.cuda(sweep, sweep.boundary), result.mover.cuda(sweep)
    settings = (
        conv_type(p),
        sweep.cuda(*tiling.item),
        core,
        *movers,
        outer.mover.cuda(sweep) if arrays.outer else "void",
    )
    kernel = packaged_kernel(f"{FOLDER}/box_convolve.cuh", "box_convolve", *settings, way.block.registers)
    return Launch(
        kernel=asserting(kernel, {f"({core}::FILTER_BYTES)": way.core.filter_bytes}),
        grid=grids.covering(tiling.groups * parts),
        block=(way.block.warps * WARP, 1, 1),
        pointers=5,
        constants=(
            *tiling.structs(parts),
            outer.struct(sweep, tiling.result_at),
            filters_of(p),
            way.core.room(tiling),
        ),
        shared=way.block.shared,
    )


def _items(sweep: Sweep) -> list[Item]:
    """Wide items reuse their source more, which only long filters on tensor cores need."""
    widths = [sweep.vector * sweep.columns.upsampling]
    if sweep.on_tensor_cores and sweep.columns.taps >= _LEAST_TAPS_FOR_WIDE:
        widths.append(2 * widths[0])
    return [
        Item(height, width)
        for width in widths
        for height in item_heights(sweep, _MOST_SUMS // sum_registers(sweep, Item(1, width)))
    ]


def _warp_counts(tiling: Tiling, shared: int) -> set[int]:
    """Those that leave an SM neither too few warps nor too few tiles, also cut to share the tasks evenly."""
    tasks = tiling.channels * tiling.passes
    fitting = [most for most in _WARPS if _LEAST_SHARED_A_WARP <= shared / most <= _MOST_SHARED_A_WARP]
    nearest = _WARPS[0] if shared < _LEAST_SHARED_A_WARP else _WARPS[-1]
    return {own for most in fitting or [nearest] for own in (most, evenly(tasks, most)) if 2 * own > most}
