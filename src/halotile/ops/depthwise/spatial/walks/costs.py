"""What a launch of a walk kernel costs. The rates are fitted to some thousands of launches on an H100."""

from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.spatial import estimates
from halotile.ops.depthwise.spatial.estimates import Clocks, Launching
from halotile.ops.depthwise.spatial.walks.routes import Route, live, loads_a_step, products_a_step, steps
from halotile.runtime.gpus import WARP, Gpu

_SECTOR_BYTES, _LINE_BYTES = 32, 128


class Rates(NamedTuple):
    """Clocks, or a factor."""

    # Of an SM's share of memory.
    byte: float = 0.0838
    ragged: float = 1.04  # Where groups of channels share sectors.
    reread_byte: float = 0.00126
    # Of its other units. An instruction is a warp's.
    request: float = 0.31  # For a line of the cache.
    instruction: float = 0.233
    access: float = 1.66
    step: float = 12.4
    walk: float = 72.7
    unit_overlap: float = 4.04
    # Of a block that has the SM to itself.
    trip: float = 803.0  # To memory and back.
    own_instruction: float = 1.86
    own_busy: float = 0.00297
    setup: float = 330.0
    setup_tap: float = 0.598  # Of one filter.
    adding_tap: float = 0.688  # Of one walker's sums.
    # Of all blocks.
    overlap: float = 2.39
    tail: float = 0.000719


RATES = Rates()


def best_launch(route: Route, gpu: Gpu, most_parts: int) -> Launching:
    turn, at_once = turn_clocks(route, RATES), gpu.sms * route.resident(gpu) / route.groups
    return min(
        Launching(microseconds(route, gpu, parts, turn, RATES), parts)
        for parts in estimates.part_counts(route.turns, at_once, most_parts)
    )


def microseconds(route: Route, gpu: Gpu, parts: int, turn: Clocks, rates: Rates) -> float:
    blocks, resident = route.groups * parts, route.resident(gpu)
    turns = estimates.lasting_turns(gpu, blocks, resident, route.turns / parts)
    each_tap = route.job.correlates * route.walkers * rates.adding_tap + route.job.filters * rates.setup_tap
    setup = route.sweep.taps * route.lanes * route.gait.together * each_tap
    whole = Clocks(turns * turn.busy + setup, turns * turn.alone + setup + rates.setup)
    return estimates.launch_microseconds(gpu, blocks, resident, whole, rates.overlap, rates.tail)


def turn_clocks(route: Route, rates: Rates) -> Clocks:
    """For one walk by each of a block's threads."""
    sweep, gait, ages = route.sweep, route.gait, live(route.sweep)
    size, warps = sweep.source.dtype.size, route.threads // WARP
    roles = route.job.filters + route.job.correlates
    taken = route.band + ages - 1
    reading = taken - (ages - 1) * route.band / steps(sweep) / 2  # The other steps are in the padding.
    loads, results = loads_a_step(sweep, gait.width), roles * gait.width * sweep.rows.upsampling
    products = products_a_step(sweep, gait.width, gait.together) * sweep.sum_words * roles
    conversions = (loads + results) * gait.together if size == 2 else 0
    moves = ages * results // roles * gait.together if route.job.correlates and gait.ahead != ages else 0
    instructions = reading * (products * (route.band / taken if gait.skips else 1) + conversions + moves)
    issuing = (
        instructions * rates.instruction
        + reading * (rates.step + (loads + results) * rates.access)
        + rates.walk
    )

    piece, accesses = gait.together * size, reading * loads + route.band * results
    own = (sweep.source.size + roles * sweep.result.size) * size / (route.each_group * route.groups)
    is_ragged = route.groups > 1 and route.lanes * piece % _SECTOR_BYTES
    memory = own * rates.byte * (rates.ragged if is_ragged else 1)
    memory += max(accesses * route.lanes * piece - own, 0) * rates.reread_byte
    adjacent = min(route.lanes, WARP)
    requests = accesses * ceil_div(adjacent * piece, _LINE_BYTES) * WARP / adjacent

    units = route.walkers * memory, warps * issuing, warps * requests * rates.request
    busy = estimates.norm(rates.unit_overlap, *units)
    waiting = estimates.norm(
        rates.unit_overlap, reading / gait.ahead * rates.trip, 4 * issuing * rates.own_instruction
    )
    return Clocks(busy, waiting + rates.trip + busy * rates.own_busy)
