"""What a launch of a box kernel costs. The constants are fitted to some thousands of launches on an H100."""

import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.spatial.boxes.rooms import Room
from halotile.ops.depthwise.spatial.boxes.tiling import Tiling
from halotile.ops.depthwise.spatial.estimates import (
    Clocks,
    Launching,
    launch_microseconds,
    norm,
    part_counts,
    threads_an_sm,
)
from halotile.ops.depthwise.spatial.problem import CHANNEL, COLUMN
from halotile.runtime.gpus import WARP, Gpu

_SECTOR_BYTES = 32


class Rates(NamedTuple):
    """Clocks of one SM, for each of these."""

    byte: float = 0.083
    halo_byte: float = 0.02  # One that a neighbouring tile brings into L2.
    span: float = 0.5  # A run of adjacent bytes.
    narrow_span: float = 1.0  # One of less than a sector.
    instruction: float = 0.3  # A warp's.
    slot_instructions: float = 12.0
    tile_instructions: float = 50.0
    wavefront: float = 1.0  # Of shared memory.
    product: float = 1.6  # On tensor cores.
    trip: float = 1200.0  # A thread's wait for memory.
    hidden_trip: float = 1100.0  # What fetching ahead saves of that.
    asynchronous_trip: float = 1200.0
    own_instruction: float = 3.0  # On the path of one warp.
    setup: float = 2000.0
    setup_instruction: float = 0.3
    unit_overlap: float = 3.0  # Of an SM's units,
    overlap: float = 3.0  # and of its blocks.
    tail: float = 0.05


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
    fetches: bool
    result_trips: int = 1  # The result's box may go both in and out.
    patches: int = 1
    reads_result: bool = False

    def resident(self, gpu: Gpu) -> int:
        reserved = gpu.shared_per_sm - gpu.shared_per_block
        threads = threads_an_sm(gpu, self.registers)
        return min(
            gpu.shared_per_sm // (self.shared + reserved), threads // (self.warps * WARP), gpu.blocks_per_sm
        )


def best_launch(block: Block, gpu: Gpu, most_parts: int) -> Launching:
    tile, tiling = tile_clocks(block, RATES), block.tiling
    at_once = gpu.sms * block.resident(gpu) / (tiling.groups * block.patches)
    choices = part_counts(tiling.each_group, at_once, most_parts)
    return min(Launching(microseconds(block, gpu, parts, tile, RATES), parts) for parts in choices)


def microseconds(block: Block, gpu: Gpu, parts: int, tile: Clocks, rates: Rates) -> float:
    turns, setup = (
        ceil_div(block.tiling.each_group, parts),
        block.setup_instructions * rates.setup_instruction,
    )
    whole = Clocks(turns * tile.busy + setup, turns * tile.alone + setup * 4 / block.warps + rates.setup)
    blocks = block.tiling.groups * block.patches * parts
    return launch_microseconds(gpu, blocks, block.resident(gpu), whole, rates.overlap, rates.tail)


def tile_clocks(block: Block, rates: Rates) -> Clocks:
    tiling, warps = block.tiling, block.warps
    tasks, tiles = tiling.channels * tiling.passes, tiling.each_group * tiling.groups * block.patches
    issuing = tasks * block.work.instructions * rates.instruction + warps * rates.tile_instructions
    wavefronts = tasks * block.work.wavefronts
    alone = ceil_div(tasks, warps) * block.work.instructions * rates.own_instruction
    memory = 0.0
    for room, trips in ((tiling.source, 1), (tiling.result, block.result_trips)):
        size, mover = room.form.dtype.size, room.mover
        elements = room.channels * math.prod(room.moved)
        own = min(room.form.size / tiles, elements)
        if mover.channels:
            span = (
                room.channels
                if room.channels < room.form.shape[CHANNEL]
                else room.channels * room.moved.columns
            )
            accesses = mover.rows * (3 * mover.columns + 2 * mover.channels)
            wavefronts += trips * elements / (WARP * mover.columns)
        else:
            span = room.moved.columns * (
                room.moved.rows if room.moved.columns >= room.form.shape[COLUMN] else 1
            )
            accesses = 4 * room.channels
            wavefronts += trips * elements / (WARP * min(mover.columns, 2))
        each_span = rates.span + (rates.narrow_span if span * size < _SECTOR_BYTES else 0)
        memory += trips * (
            size * (own * rates.byte + (elements - own) * rates.halo_byte) + each_span * elements / span
        )
        issuing += (
            trips * ceil_div(room.slots, WARP) * (rates.slot_instructions + accesses * rates.instruction)
        )
        alone += trips * ceil_div(room.slots, warps * WARP) * (40 + accesses) * rates.own_instruction
    for room in (tiling.source, tiling.result)[: 2 if block.reads_result else 1]:
        alone += _waiting(room, warps, rates) - (
            rates.hidden_trip if block.fetches and room.mover.channels else 0
        )
    busy = norm(
        rates.unit_overlap,
        memory,
        issuing,
        wavefronts * rates.wavefront,
        tasks * block.work.products * rates.product,
    )
    return Clocks(busy, alone)


def _waiting(room: Room, warps: int, rates: Rates) -> float:
    rounds = ceil_div(room.slots, warps * WARP)
    if room.mover.channels:
        return rounds * rates.trip
    if room.mover.columns * room.form.dtype.size < 4:
        return (
            ceil_div(rounds, min(32 // room.mover.at_once, 8))
            * room.channels
            // room.mover.at_once
            * rates.trip
        )
    return rates.asynchronous_trip
