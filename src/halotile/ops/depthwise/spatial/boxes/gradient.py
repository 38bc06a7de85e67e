"""The launches of box_gradient and box_backward."""

import ctypes
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, evenly
from halotile.ops.depthwise.spatial.boxes import costs, products
from halotile.ops.depthwise.spatial.boxes.costs import Block, Work
from halotile.ops.depthwise.spatial.boxes.filtering import Filtering, filtering
from halotile.ops.depthwise.spatial.boxes.tiling import Item, Tiling, item_heights, tilings
from halotile.ops.depthwise.spatial.parts import Gradient, add_gradient, adding_microseconds, most_parts
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER, Sweep, filters_of, own_sources, register_cap
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.structs import Struct
from halotile.runtime.view import Form

_PATCHES = Struct(f"{FOLDER}/box_gradient.cuh", "Patches", Divisor=DIVISORS[32])
# Registers of a thread: for the sums of one filter, for those of all, and for the rest.
_SUM_BUDGETS, _MOST_SUMS, _OTHER_REGISTERS = (64, 144), 160, 56
_MOST_FUSED_SUMS = 40  # With more, the two cores crowd each other out of the registers.
_MOST_SETS, _WARPS = 2, (2, 4, 8, 16)


class Way(NamedTuple):
    block: Block
    sets: int
    workers: int
    core: Filtering | None  # For x's gradient.


def gradient(plan: Plan, p: Problem, sweep: Sweep | None) -> Candidate | None:
    assert plan.gpu
    if not (sweep and (found := _best(plan, p, gradient_ways(plan.gpu, sweep)))):
        return None
    time, parts, way = found
    return Candidate("box_gradient", time, lambda: add_filter_gradient(plan, p, way, parts))


def backward(plan: Plan, to_inputs: Problem, to_filters: Problem, sweep: Sweep | None) -> Candidate | None:
    """The sweep is the transpose's, and ``to_inputs`` has the filters in its order."""
    assert plan.gpu
    if not (
        sweep and (found := _best(plan, to_filters, backward_ways(plan.gpu, to_inputs, sweep, to_filters.x)))
    ):
        return None
    time, parts, way = found
    return Candidate("box_backward", time, lambda: add_backward(plan, to_inputs, to_filters, way, parts))


def gradient_ways(gpu: Gpu, whole: Sweep) -> Iterator[Way]:
    for sweep in _patch_sweeps(whole):
        patches = ceil_div(whole.planes.taps, sweep.planes.taps) * ceil_div(whole.rows.taps, sweep.rows.taps)
        for item in _items(sweep):
            for tiling in tilings(sweep, item, gpu.shared_per_block):
                yield from _ways(gpu, tiling, patches, None)


def backward_ways(gpu: Gpu, p: Problem, sweep: Sweep, x: Form) -> Iterator[Way]:
    has_stride = any(axis.upsampling > 1 for axis in sweep.axes)
    if has_stride or _sums(sweep) > _MOST_FUSED_SUMS or not (own_sources(sweep, p) and sweep.can_address(x)):
        return
    for item in _items(sweep):
        core = filtering(p, sweep, item)
        for tiling in tilings(sweep, item, gpu.shared_per_block, x):
            yield from _ways(gpu, tiling, 1, core)


def add_filter_gradient(plan: Plan, p: Problem, way: Way, parts: int) -> None:
    tiling, (planes, rows, _) = way.block.tiling, p.windows
    patches = _PATCHES(
        tap_planes=planes.taps,
        tap_rows=rows.taps,
        planes=divisor(ceil_div(planes.taps, tiling.sweep.planes.taps)),
        rows=divisor(ceil_div(rows.taps, tiling.sweep.rows.taps)),
        workers=way.workers,
    )
    template = "box_gradient", tiling.sweep.cuda(*tiling.item), _core(tiling), *_movers(tiling)
    add_gradient(plan, p, _kernel(way, parts, template, (patches,), {}), p.at.x, p.at.y)


def add_backward(plan: Plan, to_inputs: Problem, to_filters: Problem, way: Way, parts: int) -> None:
    assert way.core
    tiling, sweep, at = way.block.tiling, way.block.tiling.sweep, to_inputs.at
    inputs, core = tiling.result.for_array(to_filters.x), way.core.cuda(to_filters)
    template = (
        "box_backward", sweep.cuda(*tiling.item), own_sources(sweep, to_inputs), _core(tiling), core,
        *_movers(tiling), inputs.mover.cuda(sweep),
    )  # fmt: skip
    filters = filters_of(to_inputs), way.core.room(tiling)
    constants = inputs.struct(sweep, tiling.result_at), *filters, ctypes.c_int(way.workers)
    kernel = _kernel(way, parts, template, constants, {f"({core}::FILTER_BYTES)": way.core.filter_bytes})
    add_gradient(plan, to_filters, kernel, to_filters.at.x, at.y, at.weight, at.x)


def _best(plan: Plan, p: Problem, ways: Iterable[Way]) -> tuple[float, int, Way] | None:
    """The time, the blocks for each group and patch, and the way."""
    assert plan.gpu
    allowed, found = most_parts(plan, p), []
    for way in ways:
        if way.workers <= allowed:
            time, parts = costs.best_launch(way.block, plan.gpu, allowed // way.workers)
            found.append((time + adding_microseconds(p, parts * way.workers), parts, way))
    return min(found, key=lambda own: own[0], default=None)


def _ways(gpu: Gpu, tiling: Tiling, patches: int, core: Filtering | None) -> Iterator[Way]:
    sweep, height, sums = tiling.sweep, tiling.item.height, _sums(tiling.sweep)
    walk, planes = (
        products.walk(sweep, tiling.item, sweep.rows.taps, tiling.source.pitches.conflicts),
        sweep.planes.taps,
    )
    work = Work(
        instructions=40 + planes * (20 + walk.instructions) + 6 * height,
        wavefronts=planes * walk.wavefronts + 3 * height * tiling.result.pitches.conflicts,
        products=planes * walk.products + (height if sweep.on_tensor_cores else 0),
    )
    end, passing = tiling.end, _OTHER_REGISTERS + 2 * height
    if core:
        work = Work(*map(sum, zip(work, core.work(tiling), strict=True)))
        end, passing = core.end(tiling), max(passing, core.registers + 40)
    for warps, sets, workers in _teams(tiling.channels, tiling.passes):
        block = Block(
            tiling=tiling.for_warps(warps),
            work=work,
            warps=warps,
            registers=register_cap(sets * (sums + 4) + passing),
            shared=max(end, warps * _room(sweep)),
            setup_instructions=12 * warps * sets * sums + (end - tiling.end) / 4,
            result_trips=2 if core else 1,
            patches=patches,
            reads_result=True,
        )
        if sets * sums <= _MOST_SUMS and block.resident(gpu):
            yield Way(block, sets, workers, core)


def _kernel(
    way: Way, parts: int, template: tuple[object, ...], constants: tuple[object, ...], sizes: dict[str, int]
) -> Gradient:
    block, tiling = way.block, way.block.tiling
    return Gradient(
        file="box_gradient",
        template=(*template, way.sets, block.registers),
        blocks=block.patches * tiling.groups * parts,
        threads=block.warps * WARP,
        parts=parts * way.workers,
        constants=(*tiling.structs(parts), *constants),
        shared=block.shared,
        sizes={f"({_core(tiling)}::ROOM)": _room(tiling.sweep), **sizes},
    )


def _core(tiling: Tiling) -> str:
    sweep = tiling.sweep
    kind = "Mma" if sweep.on_tensor_cores else "Fma"
    return f"halotile::GradientBy{kind}<{sweep.source.dtype.cuda}, {sweep.cuda(*tiling.item)}>"


def _movers(tiling: Tiling) -> tuple[str, str]:
    sweep = tiling.sweep
    return tiling.source.mover.cuda(sweep, sweep.boundary), tiling.result.mover.cuda(sweep)


def _items(sweep: Sweep) -> list[Item]:
    return [Item(height, sweep.vector) for height in item_heights(sweep, 8 if sweep.on_tensor_cores else 7)]


def _sums(sweep: Sweep) -> int:
    """The registers that hold one filter's."""
    columns = sweep.columns
    each_row = (
        4 * products.pairs_a_strip(columns) if sweep.on_tensor_cores else columns.taps * sweep.sum_words
    )
    return sweep.planes.taps * sweep.rows.taps * each_row


def _room(sweep: Sweep) -> int:
    """The core's ROOM."""
    return 16 * ceil_div(products.blocks(sweep.columns, 8), 2) * 9 * 4 if sweep.on_tensor_cores else 0


def _patch_sweeps(whole: Sweep) -> set[Sweep]:
    """Each has the taps of one patch."""
    found, each_row = set(), _sums(whole) // (whole.planes.taps * whole.rows.taps)
    for budget in _SUM_BUDGETS:
        rows = evenly(whole.rows.taps, budget // each_row)
        planes = evenly(whole.planes.taps, budget // each_row // rows)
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
