"""What a launch of a walk kernel costs. The rates are fitted to some thousands of launches on an H100."""

from typing import NamedTuple

from halotile.ops.common import estimates
from halotile.ops.common.estimates import Clocks, Launching
from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.spatial.walks.routes import (
    Route,
    is_like_a_copy,
    live,
    loads_a_step,
    products_a_step,
    steps,
)
from halotile.runtime.gpus import WARP, Gpu

_LINE_BYTES = 128


class Rates(NamedTuple):
    """Clocks, or a factor. They were fitted together, to rank routes, so none is a measure by itself."""

    # Of an SM's share of memory.
    byte: float = 0.07
    tall: float = 0.04  # An exponent. Tall bands scatter the accesses that are made at one time.
    reread_byte: float = 0.000342
    # Of its other units. An instruction is a warp's.
    request: float = 0.289  # For a line of the cache.
    instruction: float = 0.199
    access: float = 1.95
    step: float = 18.8
    walk: float = 19.9
    unit_overlap: float = 5.45
    # Of a block that has the SM to itself.
    trip: float = 1200.0  # To memory and back.
    own_instruction: float = 1.93
    own_busy: float = 0.00117
    setup: float = 2500.0
    setup_tap: float = 2.0  # Of one filter.
    adding_tap: float = 0.31  # Of one walker's sums.
    # Of all blocks.
    lasting: float = 0.06  # An exponent. Blocks that last long drift apart, and scatter their accesses.
    overlap: float = 2.24
    tail: float = 0.00181


RATES = Rates()


def best_launch(route: Route, gpu: Gpu, most_parts: int) -> Launching:
    turn, at_once = turn_clocks(route, RATES), gpu.sms * route.resident(gpu) / route.groups
    choices = estimates.part_counts(route.turns, at_once, most_parts)
    if is_like_a_copy(route.sweep, route.job):
        choices = {max(choices)}
    return min(Launching(microseconds(route, gpu, parts, turn, RATES), parts) for parts in choices)


def microseconds(route: Route, gpu: Gpu, parts: int, turn: Clocks, rates: Rates) -> float:
    blocks, resident = route.groups * parts, route.resident(gpu)
    turns = estimates.lasting_turns(gpu, blocks, resident, route.turns / parts)
    each_tap = route.job.correlates * route.walkers * rates.adding_tap + route.job.filters * rates.setup_tap
    setup = route.sweep.taps * route.lanes * route.gait.together * each_tap
    whole = Clocks(turns ** (1 + rates.lasting) * turn.busy + setup, turns * turn.alone + setup + rates.setup)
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
    memory = own * rates.byte * route.band**rates.tall
    memory += max(accesses * route.lanes * piece - own, 0) * rates.reread_byte
    adjacent = min(route.lanes, WARP)
    requests = accesses * ceil_div(adjacent * piece, _LINE_BYTES) * WARP / adjacent

    units = route.walkers * memory, warps * issuing, warps * requests * rates.request
    busy = estimates.norm(rates.unit_overlap, *units)
    waiting = estimates.norm(
        rates.unit_overlap, reading / gait.ahead * rates.trip, 4 * issuing * rates.own_instruction
    )
    return Clocks(busy, waiting + rates.trip + busy * rates.own_busy)
