"""The kernels of a prefill."""

import ctypes

from halotile.ops.common.indexing import DIVISOR_LIMIT, DIVISORS, ceil_div, divisor, evenly, round_up
from halotile.ops.depthwise import gpu_costs, gpu_plain
from halotile.ops.depthwise.arguments import FOLDER, conv_type, geometry, tiling
from halotile.ops.depthwise.problem import CHANNEL
from halotile.ops.depthwise.serving import lanes
from halotile.ops.depthwise.serving.job import Prefilling
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.dtypes import BOOL, INT32
from halotile.runtime.gpus import WARP
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.structs import Struct

_PACKING = Struct(f"{FOLDER}/packing.cuh", "Packing", Steps=lanes.STEPS)
_TURNS = Struct(f"{FOLDER}/prefill.cuh", "Turns", Divisor=DIVISORS[32])
_MENDING = Struct(f"{FOLDER}/mending.cuh", "Mending")
_ROW_GROUPS = Struct(f"{FOLDER}/prefill_rows.cuh", "RowGroups", Divisor=DIVISORS[32])
_THREADS, _ROW_THREADS, _LONG_ROW_THREADS = 128, 128, 256
_RESIDENT_THREADS = 768  # On an SM, for the shortest filters. It bounds their registers.
_LONGEST = 2**30  # The fused kernel's positions are 32-bit, with room for sums.
_LEAST_TOGETHER = 16  # Adjacent channels that fill a sector.
_SECOND_LAUNCH, _MENDED_COPIES = 4, 1.5  # Microseconds, and copies of x.
_ROUND, _ROW_COPIES = 1.5, 1.1  # Likewise.
_COPIES_BY_ACCESS = {8: 1.05, 4: 1.25, 2: 2}  # By the bytes that a thread takes of a token.


def in_one_launch(plan: Plan, job: Prefilling) -> Candidate | None:
    p = job.p
    if not (p.dilation == 1 and 1 < p.taps <= lanes.MOST_TAPS and p.x.size and _fits_32_bits(job)):
        return None
    return _by_tiles(plan, job) if p.channels_last else _by_rows(plan, job)


def _by_tiles(plan: Plan, job: Prefilling) -> Candidate | None:
    p = job.p
    # A longer tile rereads less, but with gates it would take too many registers.
    tile = 6 if p.taps <= 4 else 8 if any(job.gates) else 12 if p.taps <= 8 else 16
    (batch, channels, length), width = p.x.shape, lanes.width(p, job.gates)
    warps = evenly(ceil_div(channels, WARP * width), _THREADS // WARP)
    groups, tiles = ceil_div(channels, warps * WARP * width), ceil_div(length, tile)
    turns = batch * tiles + job.sequences
    if turns * groups >= DIVISOR_LIMIT:
        return None
    orders = (lanes.order(states, width, p.left) for states in (job.source, job.target))
    tuning = p.taps, width, tile, lanes.has_packed_filters(p), *orders, _THREADS
    own = _TURNS(heads_share=(job.sequences << 32) // turns, groups=divisor(groups), tiles=divisor(tiles))
    launch = _launch(job, "prefill.cuh", "prefill", tuning, turns * groups, warps * WARP, own)
    copies = _COPIES_BY_ACCESS[width * p.x.dtype.size] * groups * warps * WARP * width / channels
    return Candidate("prefill", copies * gpu_costs.copy(p), lambda: plan.add(launch, *job.pointers))


def _by_rows(plan: Plan, job: Prefilling) -> Candidate | None:
    p, (batch, channels, _) = job.p, job.p.x.shape
    if any(job.gates) or not (cut := gpu_plain.row_pieces(p)):
        return None
    pieces = cut.lanes * cut.tiles
    most_threads = _LONG_ROW_THREADS if pieces >= _LONG_ROW_THREADS else _ROW_THREADS
    together = min(max(most_threads // pieces, 1), channels)
    groups, threads = ceil_div(channels, together), round_up(evenly(together * pieces, most_threads), WARP)
    if max(batch * channels * pieces, job.sequences * together) >= _LONGEST:
        return None
    orders = (lanes.order(states, 1, p.left) for states in (job.source, job.target))
    blocks = max((_RESIDENT_THREADS if p.taps <= 4 else 0) // most_threads, 1)
    tuning = p.taps, cut.shift, cut.unroll, *orders, most_threads, blocks
    own = _ROW_GROUPS(pieces=pieces, together=divisor(together), groups=divisor(groups))
    cuts = tiling(p, lanes=cut.lanes, phases=1, tiles=cut.tiles, channels=channels)
    launch = _launch(job, "prefill_rows.cuh", "prefill_rows", tuning, batch * groups, threads, own, cuts)
    # However few the rows, each takes its rounds one after another.
    time = max(_ROW_COPIES * gpu_costs.copy(p), _ROUND * ceil_div(together * pieces, threads))
    return Candidate("prefill_rows", time, lambda: plan.add(launch, *job.pointers))


def _fits_32_bits(job: Prefilling) -> bool:
    p = job.p
    walked = filter(None, (p.x, p.y, *job.gates, job.starts, job.slots, job.flags))
    step_bytes = (abs(form.step(-1)) * form.dtype.size for form in walked)
    return max(*p.x.shape, job.sequences, *step_bytes) < _LONGEST


def mended_microseconds(job: Prefilling) -> float:
    """For a plain convolution and then ``add_mending``."""
    return _MENDED_COPIES * gpu_costs.copy(job.p) + _SECOND_LAUNCH


def add_mending(plan: Plan, job: Prefilling, has_heads: bool) -> None:
    p = job.p
    together = max(_THREADS // max(p.left, 1), _LEAST_TOGETHER if p.channels_last else 1)
    together = together // _LEAST_TOGETHER * _LEAST_TOGETHER or together
    blocks = (job.sequences + (2 if job.starts else 0)) * ceil_div(p.x.shape[CHANNEL], together)
    own = _MENDING(together=together, has_heads=has_heads, channels_last=p.channels_last)
    plan.add(_launch(job, "mending.cuh", "mend_heads", (_THREADS,), blocks, _THREADS, own), *job.pointers)


def _launch(
    job: Prefilling,
    file: str,
    name: str,
    tuning: tuple[object, ...],
    blocks: int,
    threads: int,
    *own: ctypes.Structure,
) -> Launch:
    p, indices = job.p, {"starts": job.starts, "slots": job.slots, "flags": job.flags}
    packing = _PACKING(
        count=job.sequences,
        slots=job.states,
        resumes=bool(job.source),
        **{f"{index}_step": form.strides[0] if form else 0 for index, form in indices.items()},
        source=lanes.steps(job.source),
        target=lanes.steps(job.target),
    )
    # An absent array gets its usual type, so that it needs no kernel of its own.
    state = (job.source or job.target or p.x).dtype
    forms, usual = (*indices.values(), job.source, job.target), (INT32, INT32, BOOL, state, state)
    types = ", ".join((f.dtype if f else dtype).cuda for f, dtype in zip(forms, usual, strict=True))
    source = packaged_kernel(
        f"{FOLDER}/{file}", f"serving::{name}", conv_type(p), lanes.gate_types(job.gates),
        f"halotile::serving::PackingTypes<{types}>", *tuning,
    )  # fmt: skip
    constants = geometry(p), lanes.gate_steps(job.gates), packing, *own
    return Launch(source, grids.covering(blocks), (threads, 1, 1), len(job.pointers), constants)
