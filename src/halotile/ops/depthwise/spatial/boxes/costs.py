"""What a launch of a box kernel costs. The rates are fitted to some thousands of launches on an H100."""

import math
from typing import NamedTuple

from halotile.ops.common import estimates
from halotile.ops.common.estimates import Clocks, Launching
from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.spatial.boxes.rooms import Room
from halotile.ops.depthwise.spatial.boxes.tiling import Tiling
from halotile.ops.depthwise.spatial.problem import CHANNEL, COLUMN
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.view import VECTOR_BYTES

_FETCHED_BYTES, _LEAST_CACHE, _CACHE_STEP = 64, 28 * 1024, 32 * 1024


class Rates(NamedTuple):
    """Clocks, or a factor. They were fitted together, to rank tilings, so none is a measure by itself."""

    # Of an SM's share of memory.
    byte: float = 0.0518
    halo_byte: float = 0.0012  # One that a neighbouring tile brings into L2.
    row_span: float = 1.13  # A run of adjacent columns.
    padded: float = 1.15  # Where rows have gaps in shared memory.
    pixel_span: float = 0.3  # A run of adjacent channels,
    narrow_span: float = 0.3  # and the surcharge on one that is less than memory fetches.
    # Of its other units. An instruction is a warp's.
    instruction: float = 0.0805
    slot: float = 7.62
    tile: float = 51.2  # For each warp.
    wavefront: float = 0.56  # Of shared memory.
    product: float = 1.59  # On tensor cores.
    unit_overlap: float = 1.93
    # Of a block that has the SM to itself.
    trip: float = 938.0  # To memory and back.
    own_pixel: float = 1.2  # Each takes a turn in the cache.
    asynchronous_trip: float = 19.5
    own_instruction: float = 5.45
    own_busy: float = 0.558
    first_tile: float = 0.26
    setup: float = 1510.0
    setup_instruction: float = 1.13
    # Of all blocks.
    ramp: float = 1.24  # The tiles that pass before the blocks fall out of step, and so overlap.
    lasting: float = 0.0631  # An exponent. Blocks that last long drift apart, and scatter their accesses.
    lone: float = 1.12  # In place of ``lasting``, for a block that has an SM to itself.
    single: float = 1.1  # Where an SM has one block, of few warps.
    uneven: float = 1.1  # Where its schedulers have different numbers of warps.
    crowded_pixels: float = 0.1  # The loss with the least cache: for channels last,
    crowded_rows: float = 0.08  # and for channels first.
    overlap: float = 1.21
    tail: float = 0.00121


RATES = Rates()


class Work(NamedTuple):
    """What one warp does in one pass over a channel's items."""

    instructions: float
    wavefronts: float
    products: float = 0


class Block(NamedTuple):
    """All that the time of a kernel's blocks depends on."""

    tiling: Tiling
    work: Work
    warps: int
    registers: int
    shared: int
    setup_instructions: float  # Those of all its warps, before its first tile and after its last.
    result_trips: int = 1  # The result's box may go both in and out.
    patches: int = 1
    reads_result: bool = False

    def resident(self, gpu: Gpu) -> int:
        return estimates.resident(gpu, self.warps * WARP, self.registers, self.shared)


class _Move(NamedTuple):
    memory: float
    slot_clocks: float  # Of a warp's instructions for one slot.
    wavefronts: float
    waiting: float  # If it is a load.


def best_launch(block: Block, gpu: Gpu, most_parts: int) -> Launching:
    tile, tiling, resident = tile_clocks(block, RATES), block.tiling, block.resident(gpu)
    sets, tiles = tiling.groups * block.patches, tiling.each_group
    return min(
        Launching(microseconds(block, gpu, resident, sets * parts, tiles / parts, tile, RATES), parts)
        for parts in estimates.part_counts(tiles, gpu.sms * resident / sets, most_parts)
    )


def microseconds(
    block: Block, gpu: Gpu, resident: int, blocks: int, turns: float, tile: Clocks, rates: Rates
) -> float:
    turns = estimates.lasting_turns(gpu, blocks, resident, turns)
    setup = block.setup_instructions * rates.setup_instruction
    # What shared memory leaves is the cache through which loads arrive. A pixel takes a whole line of it.
    unused = gpu.shared_per_sm - resident * (block.shared + gpu.shared_per_sm - gpu.shared_per_block)
    cache = _LEAST_CACHE + unused // _CACHE_STEP * _CACHE_STEP
    crowding = rates.crowded_pixels if block.tiling.source.mover.channels else rates.crowded_rows
    loss = 1 + crowding * _LEAST_CACHE / cache
    if resident == 1 and block.warps <= 8:
        loss *= rates.single
    if block.warps.bit_count() > 1:
        loss *= rates.uneven
    busy = turns * tile.busy * loss * (turns**rates.lasting if resident > 1 else rates.lone) + setup
    alone = (turns + rates.first_tile) * tile.alone * loss + 4 * setup / block.warps + rates.setup
    whole = Clocks(busy, alone)
    ramp = rates.ramp * tile.busy * min(resident, ceil_div(blocks, gpu.sms))
    return estimates.launch_microseconds(gpu, blocks, resident, whole, rates.overlap, rates.tail, ramp)


def tile_clocks(block: Block, rates: Rates) -> Clocks:
    tiling, warps, work = block.tiling, block.warps, block.work
    tasks, tiles = tiling.channels * tiling.passes, tiling.each_group * tiling.groups * block.patches
    memory, wavefronts = 0.0, tasks * work.wavefronts
    issuing = tasks * work.instructions * rates.instruction + warps * rates.tile
    own_issuing = ceil_div(tasks, warps) * work.instructions * rates.instruction + rates.tile
    waiting = 0.0
    moves = (tiling.source, 1, True), (tiling.result, block.result_trips, block.reads_result)
    for room, trips, is_read in moves:
        slots = room.slots
        rounds = ceil_div(slots, warps * WARP)
        move = _move(room, tiles, rounds, tiling.sweep.rows.period > 1, rates)
        memory += trips * move.memory
        wavefronts += trips * move.wavefronts
        issuing += trips * ceil_div(slots, WARP) * move.slot_clocks
        own_issuing += trips * rounds * move.slot_clocks
        waiting += move.waiting if is_read else 0
    units = memory, issuing, wavefronts * rates.wavefront, tasks * work.products * rates.product
    busy = estimates.norm(rates.unit_overlap, *units)
    return Clocks(busy, waiting + 4 * own_issuing * rates.own_instruction + busy * rates.own_busy)


def _move(room: Room, tiles: int, rounds: int, has_phases: bool, rates: Rates) -> _Move:
    form, mover, size = room.form, room.mover, room.form.dtype.size
    elements = room.channels * math.prod(room.moved)
    own = min(form.size / tiles, elements)
    memory = size * (own * rates.byte + (elements - own) * rates.halo_byte)
    if mover.channels:
        span = room.channels * (room.moved.columns if room.channels >= form.shape[CHANNEL] else 1)
        memory += elements / span * (rates.pixel_span + rates.narrow_span * (span * size < _FETCHED_BYTES))
        instructions = mover.rows * (4 * mover.columns + 3 * mover.channels)
        waiting = rounds * rates.trip + elements / span * rates.own_pixel
    else:
        has_whole_rows = room.moved.columns >= form.shape[COLUMN] and not has_phases
        memory += (
            elements / (room.moved.columns * (room.moved.rows if has_whole_rows else 1)) * rates.row_span
        )
        vectors = room.moved.columns * size // VECTOR_BYTES
        if vectors % 8 and room.pitches.row != vectors:  # A warp's rows then share banks.
            memory *= rates.padded
        batches = room.channels // mover.at_once
        instructions = 5 * room.channels + 8 * batches
        waiting = rates.asynchronous_trip
        if mover.columns * size < 4:
            waiting = ceil_div(rounds, min(32 // mover.at_once, 8)) * batches * rates.trip
    wavefronts = elements / (WARP * min(mover.columns, 2))
    return _Move(memory, rates.slot + instructions * rates.instruction, wavefronts, waiting)
