"""The launch of box_gradient."""

from collections.abc import Iterator
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, evenly
from halotile.ops.depthwise import gpu_parts
from halotile.ops.depthwise.arguments import geometry
from halotile.ops.depthwise.spatial.boxes import costs, products
from halotile.ops.depthwise.spatial.boxes.costs import Block, Work
from halotile.ops.depthwise.spatial.boxes.tiling import Item, item_heights, tilings
from halotile.ops.depthwise.spatial.parts import flattened, gradient_kernels, most_parts
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER, Sweep, convolving, register_cap
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import SCRATCH, Candidate, Plan
from halotile.runtime.sources import asserting
from halotile.runtime.structs import Struct

_PATCHES = Struct(f"{FOLDER}/box_gradient.cuh", "Patches", Divisor=DIVISORS[32])
_SUM_BUDGETS, _MOST_SUMS = (64, 144), 160  # Registers of a thread: for one filter, and for all.
_OTHER_REGISTERS, _MOST_SETS, _WARPS = 56, 2, (2, 4, 8, 16)


class Way(NamedTuple):
    block: Block
    sets: int
    workers: int


def candidate(plan: Plan, p: Problem) -> Candidate | None:
    gpu, flat, allowed = plan.gpu, flattened(p), most_parts(plan, p)
    assert gpu
    found = []
    for way in ways(gpu, p):
        if way.workers <= allowed:
            time, parts = costs.best_launch(way.block, gpu, allowed // way.workers)
            found.append((time + gpu_parts.microseconds(flat, parts * way.workers), parts, way))
    if not found:
        return None
    time, parts, way = min(found, key=lambda own: own[0])
    return Candidate("box_gradient", time, lambda: add(plan, p, way, parts))


def ways(gpu: Gpu, p: Problem) -> Iterator[Way]:
    whole = convolving(p, in_vectors=True)
    if not whole:
        return
    for sweep in _patch_sweeps(whole):
        sums = sweep.planes.taps * sweep.rows.taps * _sums_a_row(sweep)
        patches = ceil_div(whole.planes.taps, sweep.planes.taps) * ceil_div(whole.rows.taps, sweep.rows.taps)
        for height in dict.fromkeys(item_heights(sweep, 8 if sweep.on_tensor_cores else 7)):
            item = Item(height, sweep.vector)
            for tiling in tilings(sweep, item, gpu.shared_per_block):
                walk = products.walk(sweep, item, sweep.rows.taps, tiling.source.pitches.conflicts)
                work = Work(
                    instructions=40 + sweep.planes.taps * (20 + walk.instructions) + 6 * height,
                    wavefronts=sweep.planes.taps * walk.wavefronts
                    + 3 * height * tiling.result.pitches.conflicts,
                    products=sweep.planes.taps * walk.products + (height if sweep.on_tensor_cores else 0),
                )
                for warps, sets, workers in _teams(tiling.channels, tiling.passes):
                    if sets * sums > _MOST_SUMS:
                        continue
                    registers = register_cap(sets * (sums + 4) + _OTHER_REGISTERS + 2 * height)
                    shared, setup = max(tiling.end, warps * _room(sweep)), 12 * warps * sets * sums
                    block = Block(
                        tiling.for_warps(warps), work, warps, registers, shared, setup, 1, patches, True
                    )
                    if block.resident(gpu):
                        yield Way(block, sets, workers)


def add(plan: Plan, p: Problem, way: Way, parts: int) -> None:
    tiling, flat, (planes, rows, _) = way.block.tiling, flattened(p), p.windows
    sweep, source, result = tiling.sweep, tiling.source, tiling.result
    shape = sweep.cuda(*tiling.item)
    core = f"halotile::GradientBy{'Mma' if sweep.on_tensor_cores else 'Fma'}<{p.x.dtype.cuda}, {shape}>"
    movers = source.mover.cuda(sweep, sweep.boundary), result.mover.cuda(sweep)
    main, adding = (
        asserting(kernel, {f"({core}::ROOM)": _room(sweep)})
        for kernel in gradient_kernels(
            "box_gradient",
            p,
            "box_gradient",
            shape,
            core,
            *movers,
            way.sets,
            way.block.registers,
        )
    )
    summing = geometry(flat), gpu_parts.reserve(plan, flat, parts * way.workers)
    patches = _PATCHES(
        tap_planes=planes.taps,
        tap_rows=rows.taps,
        planes=divisor(ceil_div(planes.taps, sweep.planes.taps)),
        rows=divisor(ceil_div(rows.taps, sweep.rows.taps)),
        workers=way.workers,
    )
    boxes = source.struct(sweep, tiling.source_at), result.struct(sweep, tiling.result_at)
    launch = Launch(
        kernel=main,
        grid=grids.covering(way.block.patches * tiling.groups * parts),
        block=(way.block.warps * WARP, 1, 1),
        pointers=3,
        constants=(*summing, tiling.struct(parts), *boxes, patches),
        shared=way.block.shared,
    )
    plan.add(launch, p.at.x, p.at.y, SCRATCH)
    gpu_parts.add_up(plan, adding, flat, summing, parts * way.workers)


def _sums_a_row(sweep: Sweep) -> int:
    """In registers."""
    if sweep.on_tensor_cores:
        return 4 * products.pairs_a_strip(sweep.columns)
    return sweep.columns.taps * sweep.source.dtype.size // 4


def _room(sweep: Sweep) -> int:
    return 16 * ceil_div(products.blocks(sweep.columns, 8), 2) * 9 * 4 if sweep.on_tensor_cores else 0


def _patch_sweeps(whole: Sweep) -> set[Sweep]:
    """Each has the taps of one patch."""
    found = set()
    for budget in _SUM_BUDGETS:
        tap_rows = budget // _sums_a_row(whole)
        rows = evenly(whole.rows.taps, tap_rows)
        planes = evenly(whole.planes.taps, tap_rows // rows)
        found.add(
            whole._replace(planes=whole.planes._replace(taps=planes), rows=whole.rows._replace(taps=rows))
        )
    return found


def _teams(channels: int, passes: int) -> set[tuple[int, int, int]]:
    """Warps, sets and workers."""
    found = set()
    for most in _WARPS:
        sets, workers = ceil_div(channels, most), evenly(passes, most // channels)
        if sets <= _MOST_SETS:
            found.add((ceil_div(channels, sets) * workers, sets, workers))
    return found
