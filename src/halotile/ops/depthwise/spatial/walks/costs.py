"""What a launch of a walk kernel costs. The constants are fitted to some thousands of launches on an H100."""

from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.spatial.estimates import (
    Clocks,
    Launching,
    launch_microseconds,
    norm,
    part_counts,
)
from halotile.ops.depthwise.spatial.walks.routes import Route, live, loads_a_step, products_a_step, steps
from halotile.runtime.gpus import WARP, Gpu

_LINE_BYTES = 128


class Rates(NamedTuple):
    """Clocks of one SM, for each of these."""

    byte: float = 0.0678
    reread_byte: float = 0.01
    request: float = 0.253  # For a line of the cache.
    instruction: float = 0.123  # A warp's.
    access_instructions: float = 1.44
    step_instructions: float = 7.55
    walk_instructions: float = 4.85
    trip: float = 653.0  # A thread's wait for memory.
    own_instruction: float = 1.61  # On the path of one warp.
    setup: float = 2790.0
    setup_tap: float = 0.903  # Of one filter.
    unit_overlap: float = 2.1  # Of an SM's units,
    overlap: float = 1.24  # and of its blocks.
    tail: float = 0.004


RATES = Rates()


def best_launch(route: Route, gpu: Gpu, most_parts: int, is_gradient: bool) -> Launching:
    at_once = gpu.sms * route.resident(gpu) / route.groups
    choices = part_counts(ceil_div(route.each_group, route.walkers), at_once, most_parts)
    return min(Launching(microseconds(route, gpu, parts, is_gradient, RATES), parts) for parts in choices)


def microseconds(route: Route, gpu: Gpu, parts: int, is_gradient: bool, rates: Rates) -> float:
    sweep, gait, ages = route.sweep, route.gait, live(route.sweep)
    size, warps = sweep.source.dtype.size, route.threads // WARP
    taken = route.band + ages - 1
    reading = taken - (ages - 1) * route.band / steps(sweep)  # The rest are in the padding.
    loads, results = loads_a_step(sweep, gait.width), gait.width * sweep.rows.upsampling
    products = products_a_step(sweep, gait.width, gait.together) * max(size // 4, 1)
    other = (loads + results) * gait.together * (size == 2) + (ages * results if is_gradient else 0)
    instructions = products * (route.band * reading / taken if gait.skips else taken) + other * taken
    issuing = instructions * rates.instruction + rates.walk_instructions
    issuing += taken * (rates.step_instructions + (loads + results) * rates.access_instructions)

    piece = gait.together * size
    own = (sweep.source.size + sweep.result.size) * size / (route.each_group * route.groups)
    accesses = reading * loads + route.band * results
    memory = own * rates.byte + max(accesses * route.lanes * piece - own, 0) * rates.reread_byte
    lines = ceil_div(min(route.lanes, WARP) * piece, _LINE_BYTES) * ceil_div(WARP, min(route.lanes, WARP))

    turns = ceil_div(route.each_group, parts * route.walkers)
    setup = sweep.taps * route.lanes * gait.together * rates.setup_tap
    busy = turns * norm(
        rates.unit_overlap, route.walkers * memory, warps * issuing, warps * accesses * lines * rates.request
    )
    waiting = norm(rates.unit_overlap, reading / gait.ahead * rates.trip, issuing * 4 * rates.own_instruction)
    whole = Clocks(busy + setup, turns * (waiting + rates.trip) + setup + rates.setup)
    return launch_microseconds(
        gpu, route.groups * parts, route.resident(gpu), whole, rates.overlap, rates.tail
    )
