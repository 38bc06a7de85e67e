"""The two kernels of a prefill."""

import ctypes

from halotile.ops.common.indexing import DIVISOR_LIMIT, DIVISORS, ceil_div, divisor, evenly
from halotile.ops.depthwise import gpu_costs
from halotile.ops.depthwise.arguments import FOLDER, conv_type, geometry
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
_MENDING = Struct(f"{FOLDER}/heads.cuh", "Mending")
_THREADS, _TILE = 128, 8
_SEARCH_FIRST = False
_LONGEST = 2**30  # The fused kernel's positions are 32-bit, with room for sums.
_LEAST_TOGETHER = 16  # Adjacent channels that fill a sector.
_SECOND_LAUNCH, _MENDED_COPIES = 4, 1.3  # Microseconds, and copies of x.
_COPIES_BY_ACCESS = {8: 1.05, 4: 1.25, 2: 2}  # By the bytes that a thread takes of a token.


def in_one_launch(plan: Plan, job: Prefilling) -> Candidate | None:
    p = job.p
    if not (p.channels_last and p.dilation == 1 and 1 < p.taps <= lanes.MOST_TAPS and p.x.size):
        return None
    (batch, channels, length), width = p.x.shape, lanes.width(p, job.gates)
    warps = evenly(ceil_div(channels, WARP * width), _THREADS // WARP)
    groups, tiles = ceil_div(channels, warps * WARP * width), ceil_div(length, _TILE)
    turns = batch * tiles + job.sequences
    if turns * groups >= DIVISOR_LIMIT or not _fits_32_bits(job):
        return None
    orders = (lanes.order(states, width, p.left) for states in (job.source, job.target))
    tuning = p.taps, width, _TILE, lanes.has_packed_filters(p), *orders, _THREADS, _SEARCH_FIRST
    own = _TURNS(heads_share=(job.sequences << 32) // turns, groups=divisor(groups), tiles=divisor(tiles))
    launch = _launch(job, "prefill.cuh", "prefill", tuning, turns * groups, warps * WARP, own)
    copies = _COPIES_BY_ACCESS[width * p.x.dtype.size] * groups * warps * WARP * width / channels
    return Candidate("prefill", copies * gpu_costs.copy(p), lambda: plan.add(launch, *job.pointers))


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
    plan.add(_launch(job, "heads.cuh", "mend_heads", (_THREADS,), blocks, _THREADS, own), *job.pointers)


def _launch(
    job: Prefilling,
    file: str,
    name: str,
    tuning: tuple[object, ...],
    blocks: int,
    threads: int,
    own: ctypes.Structure,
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
    constants = geometry(p), lanes.gate_steps(job.gates), packing, own
    return Launch(source, grids.covering(blocks), (threads, 1, 1), len(job.pointers), constants)
