"""The candidate that kernels/polyphase.cuh gives: its best tiling, by an estimate of each one's time."""

from functools import partial

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.resample.arguments import FOLDER, resampling, types_of, walk
from halotile.ops.resample.problem import Problem
from halotile.ops.resample.tiling import (
    BAND_BYTES,
    BLOCKS_OF_MOST_WARPS,
    LINE_BYTES,
    MOST_WARPS,
    Moving,
    Tiling,
    tilings,
)
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.sources import asserting, packaged_kernel
from halotile.runtime.structs import Struct

_FILE = f"{FOLDER}/polyphase.cuh"
_MOVING = Struct(f"{FOLDER}/lines.cuh", "Moving")
_BANDS = Struct(f"{FOLDER}/lines.cuh", "Bands", Moving=_MOVING)

# For one SM of an H100. The constants after these are fitted to the times of some thousands of tilings.
_BYTES_PER_MICROSECOND, _CYCLES_PER_MICROSECOND, _SCHEDULERS = 22_700, 1_750, 4
_HALO = 0.85  # As a share of a byte from memory: one that a neighbouring line brings into L2.
_A_LINE = 17  # Bytes, for the partly used sectors at its ends.
# Weights on passes through shared memory and L1: for 16 bytes of taps, and for a warp's pieces of each kind.
_TAP_PASSES, _VECTOR_PASSES, _ELEMENT_PASSES = 1.6, 1.5, 1.3
# Weights on instructions: a product, a piece, converting it, a warp's turn at some lines, and a group.
_A_PRODUCT, _A_PIECE, _CONVERTED, _A_TURN, _A_GROUP = 0.28, 25, 16, 49, 130
_OVERLAP = 2.3  # The norm that combines times which overlap only in part.
_WAITING_WARPS = 0.33  # What an SM loses with few.
# Microseconds: a block's wait for a tile, for each turn that converts, and before its first tile.
_LATENCY, _CONVERTING, _STARTING = 0.17, 0.75, 3.7


def candidate(plan: Plan, p: Problem) -> Candidate | None:
    assert plan.gpu
    if not (timed := [(microseconds(tiling), tiling) for tiling in tilings(plan.gpu, p)]):
        return None
    time, best = min(timed, key=lambda pair: pair[0])
    return Candidate("polyphase", time, partial(_add, plan, best))


def microseconds(t: Tiling) -> float:
    blocks = t.ranges * t.walkers
    resident = min(t.resident, ceil_div(blocks, t.gpu.sms))
    moving = _bytes_moved(t) / _BYTES_PER_MICROSECOND
    computing = _cycles(t) / _CYCLES_PER_MICROSECOND * (1 + _WAITING_WARPS / (resident * t.warps))
    waiting = _LATENCY + (_CONVERTING * _turns(t, t.loading) / t.warps if _converts(t.p) else 0)
    # A block's own steps come one after another, while those of the SM's other blocks overlap them.
    a_tile = _combined(resident * moving, resident * computing, moving + computing + waiting)
    waves = ceil_div(blocks, t.gpu.sms * resident)
    return waves * (_STARTING + ceil_div(t.tiles, t.walkers) * a_tile)


def _combined(*times: float) -> float:
    return float(sum(time**_OVERLAP for time in times) ** (1 / _OVERLAP))


def _converts(p: Problem) -> bool:
    return p.signals.x.dtype is not p.sum or bool(p.signals.background)


def _turns(t: Tiling, moving: Moving) -> int:
    """Of a warp, each with a few lines, to move a tile."""
    return t.lines << moving.lanes_log2


def _bytes_moved(t: Tiling) -> float:
    p, width = t.p, t.samples_of(t.outputs)
    own = min(t.outputs * p.rates.down / p.rates.up, width)
    read = (own + _HALO * (width - own)) * p.signals.x.dtype.size
    return t.lines * WARP * (read + t.outputs * p.sum.size + _A_LINE)


def _cycles(t: Tiling) -> float:
    """For one tile."""
    size, groups = t.p.sum.size, round_up(t.groups, t.warps)
    steps = groups * (t.p.rates.span(t.group) + t.vector - 1)
    passes = steps * (t.lines * size / 4 + _TAP_PASSES * t.group * t.tap_bytes / 16)
    words = size * t.tap_bytes / (32 if size > 4 else 16)  # A product's cost, in those of float32.
    instructions = _A_PRODUCT * steps * t.lines * t.group * words + _A_GROUP * groups
    for moving, width, extra in (
        (t.loading, t.samples_of(t.outputs), _CONVERTED if _converts(t.p) else 0),
        (t.storing, t.outputs, 0),
    ):
        turns = _turns(t, moving)
        pieces = turns * ceil_div(width, (t.vector if moving.in_vectors else 1) << moving.lanes_log2)
        passes += pieces * (_VECTOR_PASSES if moving.in_vectors else _ELEMENT_PASSES * size / 4)
        instructions += pieces * (_A_PIECE + extra) + turns * _A_TURN
    return _combined(passes, instructions / _SCHEDULERS)


def _add(plan: Plan, t: Tiling) -> None:
    p, x = t.p, t.p.signals.x
    bands = _BANDS(
        period_outputs=t.period,
        period_samples=t.period_samples,
        ranges=t.ranges,
        groups=t.groups,
        steps=t.samples_of(t.group),
        width=t.samples_of(t.outputs),
        misalignment=x.misalignment // x.dtype.size,
        loading=_MOVING(**t.loading._asdict()),
        storing=_MOVING(**t.storing._asdict()),
    )
    core = types_of(p), t.lines, t.group
    sizes = {
        f"sizeof(halotile::resample::Lines<{core[0]}, {t.lines * WARP}>::Line)": LINE_BYTES[p.sum.size],
        f"sizeof(halotile::resample::BandedTaps<{core[0]}, {t.group}>::Band)": BAND_BYTES,
    }
    kernel = asserting(
        packaged_kernel(_FILE, "resample::polyphase", *core, MOST_WARPS * WARP, BLOCKS_OF_MOST_WARPS),
        sizes,
    )
    constants = resampling(p), walk(p.signals, t.periods), bands
    grid = grids.covering(t.ranges * t.walkers)
    plan.add(Launch(kernel, grid, (t.warps * WARP, 1, 1), len(p.at), constants, t.shared), *p.at)
