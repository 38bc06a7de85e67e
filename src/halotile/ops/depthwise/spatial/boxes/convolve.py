"""The launch of box_convolve."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor, evenly, round_up
from halotile.ops.depthwise.spatial.boxes import costs, products
from halotile.ops.depthwise.spatial.boxes.costs import Block, Work
from halotile.ops.depthwise.spatial.boxes.rooms import FOLDER
from halotile.ops.depthwise.spatial.boxes.sweep import Sweep
from halotile.ops.depthwise.spatial.boxes.tiling import Item, Tiling, item_heights, tilings
from halotile.ops.depthwise.spatial.parts import conv_type
from halotile.ops.depthwise.spatial.problem import POSITIONS, Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.plans import NULL, Candidate, Plan, Pointer
from halotile.runtime.sources import asserting, packaged_kernel
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES, Form

_FILTERS = Struct(f"{FOLDER}/convolving.cuh", "Filters", Divisor=DIVISORS[32])
_MOST_SUMS, _MOST_WEIGHTS = 40, 50  # Registers of a thread.
_OTHER_REGISTERS, _MOVING_REGISTERS = 36, 72
WARP_COUNTS = (4, 8)


class Arrays(NamedTuple):
    source: Pointer
    result: Pointer
    outer: tuple[Form, Pointer] | None = None  # A gradient to take back through the activation.


class Way(NamedTuple):
    block: Block
    chunk: int
    bound: int  # For __launch_bounds__.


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
    pointers = arrays.source, p.at.weight, p.at.bias, arrays.outer[1] if arrays.outer else NULL, arrays.result
    return Candidate("box_convolve", time, lambda: plan.add(launch(p, way, parts, arrays), *pointers))


def ways(gpu: Gpu, p: Problem, sweep: Sweep, arrays: Arrays) -> Iterator[Way]:
    filter_bytes = _filter_bytes(p, sweep)
    for item in _items(sweep):
        chunk, held = _chunk(sweep, item)
        registers, bound = products.register_cap(max(held + _OTHER_REGISTERS, _MOVING_REGISTERS))
        for tiling in tilings(sweep, item, gpu.shared_per_block):
            filters = tiling.channels * sweep.fan_in
            shared = _places(tiling, filter_bytes).end
            work, setup = _work(p, tiling, chunk), filters * filter_bytes / 4
            for warps in WARP_COUNTS:
                block = Block(tiling, work, warps, registers, shared, setup, 2 if arrays.outer else 1)
                if block.resident(gpu):
                    yield Way(block, chunk, bound)


def launch(p: Problem, way: Way, parts: int, arrays: Arrays) -> Launch:
    tiling, weight = way.block.tiling, p.weight
    sweep, source, result = tiling.sweep, tiling.source, tiling.result
    outer = result.for_array(arrays.outer[0]) if arrays.outer else result
    types, shape = conv_type(p), sweep.cuda(*tiling.item)
    settings = f"{types}, {shape}, {way.chunk}, {'true' if arrays.outer else 'false'}"
    core = f"halotile::ConvolveBy{'Mma' if sweep.on_tensor_cores else 'Fma'}<{settings}>"
    kernel = packaged_kernel(
        f"{FOLDER}/box_convolve.cuh", "box_convolve", types, shape, core,
        source.mover.cuda(source.form, sweep.boundary), result.mover.cuda(result.form, "zeros"),
        outer.mover.cuda(outer.form, "zeros") if arrays.outer else "void", way.bound,
    )  # fmt: skip
    filter_bytes = _filter_bytes(p, sweep)
    at = _places(tiling, filter_bytes)
    filters = _FILTERS(
        channel_step=weight.strides[0],
        member_step=weight.strides[1],
        tap_steps=tuple(weight.strides[axis] for axis in POSITIONS),
        bias_step=p.bias.strides[0] if p.bias else 0,
        members=divisor(weight.shape[1]),
        at=at.filters,
        biases_at=at.biases,
    )
    boxes = source.struct(tiling.source_at), result.struct(tiling.result_at), outer.struct(tiling.result_at)
    return Launch(
        kernel=asserting(kernel, {f"({core}::FILTER_BYTES)": filter_bytes}),
        grid=grids.covering(tiling.groups * parts),
        block=(way.block.warps * WARP, 1, 1),
        pointers=5,
        constants=(tiling.struct(parts), *boxes, filters),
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
    width = sweep.vector * sweep.columns.upsampling
    # Either way, a thread has four registers of sums for each vector of results.
    heights = item_heights(sweep, _MOST_SUMS // (4 * sweep.columns.upsampling))
    return [Item(height, width) for height in dict.fromkeys(heights)]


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
    sums = 4 * item.height * columns.upsampling
    return chunk, sums + min(chunk, item.height * rows.stride) * each_row + columns.reach(item.width) // 2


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
