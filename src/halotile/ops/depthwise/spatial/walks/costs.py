"""What a launch of a walk kernel costs. The constants are fitted to some thousands of launches on an H100."""

from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.spatial.boxes.costs import Launching
from halotile.ops.depthwise.spatial.walks.routes import Route, live, loads_a_step, products_a_step, steps
from halotile.runtime.gpus import WARP, Gpu

_CLOCKS_A_MICROSECOND, _LAUNCH_MICROSECONDS = 1900, 2.0
_LINE_BYTES = 128


class Rates(NamedTuple):
    """Clocks of one SM, for each of these."""

    byte: float = 0.083
    reread_byte: float = 0.01
    request: float = 1.0  # For a line of the cache.
    instruction: float = 0.28  # A warp's.
    access_instructions: float = 1.0
    step_instructions: float = 8.0
    walk_instructions: float = 50.0
    trip: float = 1000.0  # A thread's wait for memory.
    own_instruction: float = 1.5  # On the path of one warp.
    setup: float = 2500.0
    setup_tap: float = 1.0  # Of one filter.
    overlap: float = 4.0  # The norm that combines the times of an SM's units, which overlap only in part.


RATES = Rates()


def best_launch(route: Route, gpu: Gpu, most_parts: int, is_gradient: bool) -> Launching:
    """Blocks that last longer set up less often, but may leave SMs idle at the end."""
    turns = ceil_div(route.each_group, route.walkers)
    at_once = max(gpu.sms * route.resident(gpu) // route.groups, 1)
    choices = {ceil_div(turns, ceil_div(turns, min(waves * at_once, most_parts))) for waves in (1, 2, 4, 16)}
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
    busy = turns * _norm(
        rates, route.walkers * memory, warps * issuing, warps * accesses * lines * rates.request
    )
    waiting = _norm(rates, reading / gait.ahead * rates.trip, issuing * 4 * rates.own_instruction)
    busy, alone = busy + setup, turns * (waiting + rates.trip) + setup + rates.setup
    resident = route.resident(gpu)
    waves, rest = divmod(ceil_div(route.groups * parts, gpu.sms), resident)
    clocks = waves * _norm(rates, resident * busy, alone) + (_norm(rates, rest * busy, alone) if rest else 0)
    return clocks / _CLOCKS_A_MICROSECOND + _LAUNCH_MICROSECONDS


def _norm(rates: Rates, *times: float) -> float:
    total: float = sum(time**rates.overlap for time in times) ** (1 / rates.overlap)
    return total
