"""The launches for sequence ids, initial states and decoding. Their callers have checked the shapes."""

import ctypes
import math
from dataclasses import replace

from halotile.ops.common.indexing import ceil_div, int64_fields
from halotile.ops.depthwise import gpu
from halotile.ops.depthwise.arguments import Geometry, conv_type, kernel
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Options, Problem, describe
from halotile.plan import grids
from halotile.runtime.device import Device, Launch, Runner
from halotile.runtime.dispatch import Forms, Operation, Plan, Procedure, do_nothing
from halotile.runtime.dtypes import INT32
from halotile.runtime.sources import packaged_kernel
from halotile.runtime.steps import Pointer, Steps
from halotile.runtime.view import VECTOR_BYTES, Form

_SEAM_POSITIONS, _SEAM_CHANNELS, _SEAM_THREADS = 1024, 128, 96
_UPDATE_THREADS, _STEP_BYTES, _MAX_STEP_STATE = 128, 8, 8


class _Seams(ctypes.Structure):
    _fields_ = int64_fields("states state_batch state_channel state_step tiles heads_only")


class _Pool(ctypes.Structure):
    _fields_ = int64_fields("rows length row_step channel_step step counts_step indices_step")


def _plan_seamed(options: Options, forms: Forms, out: Form | None, device: Device | None) -> Plan:
    ids, states, starts = forms[3:]
    assert device
    plain, result = describe(options, forms[:3], out)
    p, steps = replace(plain, ids=ids), Steps(len(forms) + 1)
    x, weight, bias, ids_at, _, _, y = pointers = list(map(Pointer, range(len(forms) + 1)))
    if masked := ids and gpu.launch_with_ids(p):
        steps.add(masked, x, weight, bias, ids_at, y)
    else:
        steps.add(gpu.choose_launch(plain, device.gpu), x, weight, bias, y)
    states = states if states and states.size else None
    if states or (ids and not masked):
        steps.add(_mending(p, states, heads=(starts.size - 1 if starts else 1) if masked else 0), *pointers)
    return steps.plan(result, device)


def _mending(p: Problem, states: Form | None, heads: int) -> Launch:
    """With ``heads``, only the starts of that many sequences in each batch are left to mend."""
    batch, channels, length = p.y.shape
    tiles = heads or ceil_div(length if p.ids else min(length, p.left), _SEAM_POSITIONS)
    seams = _Seams(*((states.shape[0], *states.strides) if states else (0,) * 4), tiles, heads > 0)
    arguments = (
        conv_type(p),
        (states or p.x).dtype.cuda,
        bool(states),
        _SEAM_POSITIONS,
        _SEAM_CHANNELS,
        _SEAM_THREADS,
    )
    source = packaged_kernel("ops/depthwise/kernels/seams.cuh", "mend_seams", *arguments)
    grid = grids.covering(batch * ceil_div(channels, _SEAM_CHANNELS) * tiles)
    return Launch(source, grid, (_SEAM_THREADS, 1, 1), 7, (Geometry(p), seams))


def _step_width(p: Problem, state: Form) -> int:
    """The channels that a thread of the one-token kernel can take, or 0 if it can't serve."""
    width, length, is_last = (
        max(_STEP_BYTES // p.x.dtype.size, 2),
        state.shape[POSITION],
        state.strides[CHANNEL] == 1,
    )
    is_short = p.x.shape[POSITION] == p.dilation == 1 and 0 < length <= _MAX_STEP_STATE
    is_packed = p.weight.strides == (p.taps, 1) and p.x.strides[CHANNEL] == p.y.strides[CHANNEL] == 1
    offsets = [n * f.dtype.size for f in (p.x, p.y, state) for n in (f.strides[BATCH],) if f.shape[BATCH] > 1]
    offsets += [f.misalignment for f in (p.x, p.y, p.weight, state)] + [
        state.strides[POSITION] * state.dtype.size
    ] * is_last
    is_aligned = math.gcd(VECTOR_BYTES, *offsets) == VECTOR_BYTES and p.x.shape[CHANNEL] % width == 0
    return width * (is_short and is_packed and is_aligned and (is_last or state.strides[1:] == (length, 1)))


def _plan_update(options: Options, forms: Forms, device: Device | None) -> tuple[Runner, int]:
    counts, indices, state, y = forms[3:]
    if device is None:
        return do_nothing, 0  # On the CPU this only checks the destination. torch does the work.
    assert state
    p, _ = describe(options, forms[:3], y)
    steps = (form.strides[0] if form else 0 for form in (counts, indices))
    pool = _Pool(state.shape[BATCH], state.shape[POSITION], *state.strides, *steps)
    types = state.dtype.cuda, next((form.dtype for form in (counts, indices) if form), INT32).cuda
    source = kernel("update", p, *types)
    if width := 0 if counts else _step_width(p, state):
        tuning = p.taps, state.shape[POSITION], width, state.strides[CHANNEL] == 1
        source = packaged_kernel(source.file, "step", conv_type(p), *types, *tuning)
    grid = grids.covering(p.x.shape[BATCH] * p.x.shape[CHANNEL] // (width or 1), _UPDATE_THREADS)
    return device.compile(Launch(source, grid, (_UPDATE_THREADS, 1, 1), 7, (Geometry(p), pool))), 0


_SEAM_INPUTS = ("x", "weight", "bias", "seq_idx", "initial_states", "cu_seqlens")
_UPDATE_INPUTS = ("x", "weight", "bias", "cache_seqlens", "conv_state_indices")
# x may not be empty. seq_idx and cu_seqlens have no gaps along their last axis.
SEAMED = Operation(_SEAM_INPUTS, _plan_seamed, optional=_SEAM_INPUTS[2:])
UPDATE = Procedure(
    (*_UPDATE_INPUTS, "conv_state", "y"), _plan_update, ("y",), ("conv_state",), _UPDATE_INPUTS[2:]
)
