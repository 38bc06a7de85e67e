"""The kernels of a decoding step."""

from halotile.ops.depthwise.arguments import FOLDER, conv_type, geometry
from halotile.ops.depthwise.gpu_costs import BYTES_PER_MICROSECOND
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Gates
from halotile.ops.depthwise.serving import lanes
from halotile.ops.depthwise.serving.job import Decoding
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.dtypes import INT32
from halotile.runtime.plans import Candidate, Plan
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES

_PLAIN_FILE, _GATED_FILE = f"{FOLDER}/update.cuh", f"{FOLDER}/drafts.cuh"
_POOL = Struct(_PLAIN_FILE, "Pool")
_THREADS, _STEP_BYTES, _MAX_STEP_STATE, _DRAFTS_AT_ONCE = 128, 8, 8, 4
_UNPACKED_COPIES = 3


def add_update(plan: Plan, job: Decoding) -> None:
    p, state = job.p, job.state
    is_plain = not (job.is_speculative or any(job.gates))
    elements = p.x.size + p.x.shape[BATCH] * state.size / max(state.shape[BATCH], 1)
    copy = 2 * elements * p.x.dtype.size / BYTES_PER_MICROSECOND

    def candidate(name: str, copies: float, width: int, *tuning: object) -> Candidate:
        return Candidate(name, copies * copy, lambda: _add(plan, job, name, is_plain, width, tuning))

    if is_plain:
        candidates = [candidate("update", _UNPACKED_COPIES, 1)]
    else:
        candidates = [candidate("gated_update", _UNPACKED_COPIES, 1, job.is_speculative)]
    if width := 0 if job.counts else _step_width(job):
        tuning = p.taps, state.shape[POSITION], width, state.strides[CHANNEL] == 1
        candidates.append(candidate("step" if is_plain else "gated_step", 1, width, *tuning))
    if job.is_speculative and p.dilation == 1 and 1 < p.taps <= lanes.MOST_TAPS:
        width, is_packed = lanes.width(p, (*job.gates, state)), lanes.has_packed_filters(p)
        candidates.append(candidate("verify_drafts", 1, width, p.taps, width, is_packed, _DRAFTS_AT_ONCE))
    plan.choose(candidates)


def _step_width(job: Decoding) -> int:
    """The channels that a thread of the one-token kernel can take, or 0 if it can't serve."""
    p, state = job.p, job.state
    width, length = max(_STEP_BYTES // p.x.dtype.size, 2), state.shape[POSITION]
    if (
        not (p.x.shape[POSITION] == p.dilation == 1 and 0 < length <= _MAX_STEP_STATE)
        or p.x.shape[CHANNEL] % width
    ):
        return 0
    # The state has adjacent channels, or else no gaps in a row, which then counts as one axis.
    flat = state._replace(shape=(state.shape[BATCH], 2), strides=(state.strides[BATCH], 1))
    forms = [p.x, p.y, flat if state.strides[1:] == (length, 1) else state, *filter(None, job.gates)]
    is_aligned = all(
        f.widest_access(CHANNEL, VECTOR_BYTES // f.dtype.size) * f.dtype.size == VECTOR_BYTES for f in forms
    )
    return width if is_aligned and p.weight.strides == (p.taps, 1) and not p.weight.misalignment else 0


def _add(
    plan: Plan, job: Decoding, name: str, is_plain: bool, width: int, tuning: tuple[object, ...]
) -> None:
    p, counts, indices, state = job.p, job.counts, job.indices, job.state
    pool = _POOL(
        rows=state.shape[BATCH],
        length=state.shape[POSITION],
        row_step=state.strides[BATCH],
        channel_step=state.strides[CHANNEL],
        step=state.strides[POSITION],
        counts_step=counts.strides[0] if counts else 0,
        indices_step=indices.strides[0] if indices else 0,
    )
    types = conv_type(p), state.dtype.cuda, *((f.dtype if f else INT32).cuda for f in (counts, indices))
    constants = [geometry(p), pool]
    if is_plain:
        source, pointers = (
            packaged_kernel(_PLAIN_FILE, name, *types, *tuning),
            job.pointers[: -len(Gates._fields)],
        )
    else:
        source = packaged_kernel(
            _GATED_FILE, f"serving::{name}", *types, lanes.gate_types(job.gates), *tuning
        )
        pointers = job.pointers
        constants.append(lanes.gate_steps(job.gates))
    grid = grids.covering(p.x.shape[BATCH] * p.x.shape[CHANNEL] // width, _THREADS)
    plan.add(Launch(source, grid, (_THREADS, 1, 1), len(pointers), tuple(constants)), *pointers)
