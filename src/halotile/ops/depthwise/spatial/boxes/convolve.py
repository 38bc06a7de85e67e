"""The launch of box_convolve."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, evenly, round_up
from halotile.ops.depthwise.spatial.boxes import costs, products
from halotile.ops.depthwise.spatial.boxes.costs import Block, Work
from halotile.ops.depthwise.spatial.boxes.tiling import Item, Tiling, item_heights, tilings
from halotile.ops.depthwise.spatial.parts import conv_type
from halotile.ops.depthwise.spatial.problem import Problem
from halotile.ops.depthwise.spatial.sweep import FOLDER, Arrays, Sweep, filters_of, register_cap
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.sources import asserting, packaged_kernel
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES

_FILTER_ROOM = Struct(f"{FOLDER}/convolving.cuh", "FilterRoom")
_MOST_SUMS, _MOST_WEIGHTS = 56, 50  # Registers of a thread.
_WARPS, _LEAST_SHARED_A_WARP, _MOST_SHARED_A_WARP = (1, 2, 4, 8, 16), 4000, 30000
_OTHER_REGISTERS, _MOVING_REGISTERS = 30, 72


class Way(NamedTuple):
    block: Block
    chunk: int


def candidate(plan: Plan, p: Problem, sweep: Sweep | None, arrays: Arrays) -> Candidate | None:
    """The problem gives the filters, in the order in which the sweep meets their taps."""
    gpu = plan.gpu
    assert gpu
    if not sweep:
        return None
    found = [(costs.best_launch(way.block, gpu, 2**20), way) for way in ways(gpu, p, sweep, arrays)]
    if not found:
        return None
    (time, parts), way = min(found, key=lambda pair: pair[0])
    return Candidate(
        "box_convolve", time, lambda: plan.add(launch(p, way, parts, arrays), *arrays.pointers(p))
    )


def ways(gpu: Gpu, p: Problem, sweep: Sweep, arrays: Arrays) -> Iterator[Way]:
    filter_bytes = _filter_bytes(p, sweep)
    for item in _items(sweep):
        chunk, held = _chunk(sweep, item)
        registers = register_cap(max(held + _OTHER_REGISTERS, _MOVING_REGISTERS))
        for tiling in tilings(sweep, item, gpu.shared_per_block):
            if arrays.outer:
                tiling = tiling._replace(result=tiling.result._replace(is_skewed=False))
            shared, work = _places(tiling, filter_bytes).end, _work(p, tiling, chunk)
            setup, trips = tiling.channels * sweep.fan_in * filter_bytes / 4, 2 if arrays.outer else 1
            for warps in _warp_counts(tiling, shared):
                block = Block(tiling.for_warps(warps), work, warps, registers, shared, setup, trips)
                if block.resident(gpu):
                    yield Way(block, chunk)


def _warp_counts(tiling: Tiling, shared: int) -> set[int]:
    """Those that share the tasks evenly, and leave an SM neither too few warps nor too few tiles."""
    tasks = tiling.channels * tiling.passes
    fitting = [most for most in _WARPS if _LEAST_SHARED_A_WARP <= shared / most <= _MOST_SHARED_A_WARP]
    nearest = _WARPS[0] if shared < _LEAST_SHARED_A_WARP else _WARPS[-1]
    return {evenly(tasks, most) if 2 * tasks > most else most for most in fitting or [nearest]}


def launch(p: Problem, way: Way, parts: int, arrays: Arrays) -> Launch:
    tiling = way.block.tiling
    sweep, source, result = tiling.sweep, tiling.source, tiling.result
    outer = result.for_array(arrays.outer[0]) if arrays.outer else result
    types, shape = conv_type(p), sweep.cuda(*tiling.item)
    settings = f"{types}, {shape}, {way.chunk}, {'true' if arrays.outer else 'false'}"
    core = f"halotile::ConvolveBy{'Mma' if sweep.on_tensor_cores else 'Fma'}<{settings}>"
    kernel = packaged_kernel(
        f"{FOLDER}/box_convolve.cuh", "box_convolve", types, shape, core,
        source.mover.cuda(sweep, sweep.boundary), result.mover.cuda(sweep),
        outer.mover.cuda(sweep) if arrays.outer else "void",  way.block.registers,
    )  # fmt: skip
    filter_bytes = _filter_bytes(p, sweep)
    at = _places(tiling, filter_bytes)
    room = _FILTER_ROOM(filters_at=at.filters, biases_at=at.biases)
    boxes = (
        source.struct(sweep, tiling.source_at),
        result.struct(sweep, tiling.result_at),
        outer.struct(sweep, tiling.result_at),
    )
    return Launch(
        kernel=asserting(kernel, {f"({core}::FILTER_BYTES)": filter_bytes}),
        grid=grids.covering(tiling.groups * parts),
        block=(way.block.warps * WARP, 1, 1),
        pointers=5,
        constants=(tiling.struct(parts), *boxes, filters_of(p), room),
        shared=at.end,
    )


class _Places(NamedTuple):
    """In shared memory."""

    filters: int
    biases: int
    end: int


def _places(tiling: Tiling, filter_bytes: int) -> _Places:
    biases = tiling.end + round_up(tiling.channels * tiling.sweep.fan_in * filter_bytes, VECTOR_BYTES)
    return _Places(tiling.end, biases, biases + 8 * tiling.channels)


def _pieces(p: Problem, sweep: Sweep) -> int:
    return 3 if sweep.on_tensor_cores and p.weight.dtype is not sweep.source.dtype else 1


def _filter_bytes(p: Problem, sweep: Sweep) -> int:
    tap_rows, columns = sweep.planes.taps * sweep.rows.taps, sweep.columns
    if sweep.on_tensor_cores:
        return _pieces(p, sweep) * tap_rows * (columns.span + columns.upsampling + 1) * 4
    return tap_rows * round_up(columns.taps, sweep.vector) * sweep.source.dtype.size


def _items(sweep: Sweep) -> list[Item]:
    """Wide items reuse their source more, which only long filters need."""
    least, found = sweep.columns.upsampling, []
    wider = 2 if sweep.on_tensor_cores else 3  # An odd number of vectors keeps threads in different banks.
    for vectors in (least, wider * least) if sweep.columns.taps >= 7 else (least,):
        # With either core, a thread has four registers of sums for each vector of results.
        heights = item_heights(sweep, _MOST_SUMS // (4 * vectors))
        found += [Item(height, vectors * sweep.vector) for height in dict.fromkeys(heights)]
    return found


def _chunk(sweep: Sweep, item: Item) -> tuple[int, int]:
    """The tap rows to take at once, and the registers that a thread then holds."""
    rows, columns = sweep.rows, sweep.columns
    if sweep.on_tensor_cores:
        each_row = (
            item.width // 8 * min(products.blocks(columns, item.width), 2 * products.pairs_a_strip(columns))
        )
    else:
        each_row = columns.taps * sweep.source.dtype.size // 4
    chunk = min(round_up(evenly(rows.taps, _MOST_WEIGHTS // each_row), rows.upsampling), rows.taps)
    sums = 4 * math.prod(item) // sweep.vector
    return chunk, sums + min(chunk, item.height * rows.stride) * each_row + columns.reach(
        item.width
    ) * sweep.source.dtype.size // 4


def _work(p: Problem, tiling: Tiling, chunk: int) -> Work:
    sweep, item = tiling.sweep, tiling.item
    rows, columns = sweep.rows, sweep.columns
    walk = products.walk(sweep, item, chunk, tiling.source.pitches.conflicts)
    walks = _pieces(p, sweep) * sweep.fan_in * sweep.planes.taps * rows.taps / chunk
    if sweep.on_tensor_cores:
        weights = chunk * 2 * products.pairs_a_strip(columns) * item.width // 8
    else:
        weights = chunk * ceil_div(columns.taps, sweep.vector)
    vectors = math.prod(item) // sweep.vector
    return Work(
        instructions=60 + walks * (20 + walk.instructions + weights) + vectors * (40 if p.activation else 12),
        wavefronts=walks * (walk.wavefronts + weights) + 3 * vectors * tiling.result.pitches.conflicts,
        products=walks * walk.products,
    )
