"""The gradients of a depthwise convolution, for arrays in (batch, channel, position) order."""

import ctypes
import math
from dataclasses import replace

from halotile.ops.common.indexing import ceil_div, int64_fields, round_up
from halotile.ops.depthwise import gpu as forward
from halotile.ops.depthwise.arguments import Geometry, conv_type
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Options, Problem, describe
from halotile.plan import grids
from halotile.runtime.device import Device, Launch, Runner
from halotile.runtime.dispatch import Forms, Procedure
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.sources import packaged_kernels
from halotile.runtime.steps import Pointer, Steps
from halotile.runtime.view import VECTOR_BYTES, Form

_NAMES = ("x", "weight", "bias", "ids", "dy", "dx", "dweight", "dbias")
_WARPS, _ADDING_WARPS, _THREADS = 4, 8, 256
_MAX_WINDOW_TAPS, _TAPS_TOGETHER = 32, 8
_CHANNEL_BYTES, _CHANNEL_TILE, _CHANNEL_RUN, _CHANNEL_REGISTERS = 8, 8, 64, 128
_ROW_UNROLL, _ROW_RUN = 2, 4096
_GENERAL_RUN = 1024
_SCRATCH_SHARE = 12  # The input is at least this many times the partial sums, where its rows are long enough.


class _Backward(ctypes.Structure):
    _fields_ = (
        *int64_fields("dx_batch dx_channel dx_step ids_batch ids_step first steps run pieces parts"),
        *int64_fields("partial_at masks_at inner_at"),
    )


Work = list[
    tuple[tuple[object, ...], grids.Triple, int]
]  # For each launch: a template, its grid and its threads.


def _plan(options: Options, forms: Forms, device: Device | None) -> tuple[Runner, int]:
    x, weight, bias, ids, dy, dx, _, _ = forms
    assert device
    assert dx
    p, _ = describe(options, (x, weight, bias), dy)
    steps, b = Steps(len(_NAMES)), _Backward(*dx.strides, *(ids.strides if ids else (0, 0)))
    wide = max(p.x.dtype.size, 4)
    is_plain = p.stride == p.dilation == p.multiplier == 1 and p.taps <= _MAX_WINDOW_TAPS
    reach = max(abs(form.strides[POSITION]) for form in (p.x, p.y, dx)) * p.x.dtype.size
    if is_plain and reach < 2**31:
        is_rows = dx.strides[POSITION] == 1 and dx.shape[POSITION] > 1
        file, work = _rows(p, dx, b, bool(ids)) if is_rows else _channels(p, dx, b, bool(ids), device.gpu)
        if ids:
            b.masks_at = steps.reserve(4 * (outputs := p.y.shape[BATCH] * p.y.shape[POSITION]))
            work.insert(0, (("make_masks",), grids.covering(outputs, _THREADS), _THREADS))
    else:
        file, work = _general(p, dx, b, bool(ids), steps, device.gpu)
    b.parts, sums = b.pieces * p.x.shape[BATCH], (p.taps + 1) * p.y.shape[CHANNEL]
    b.partial_at = steps.reserve(b.parts * sums * wide)
    work.append((("add_parts", _ADDING_WARPS), grids.covering(sums, WARP), _ADDING_WARPS * WARP))

    templates = [(name, conv_type(p), *arguments) for (name, *arguments), _, _ in work]
    kernels = packaged_kernels(f"ops/depthwise/kernels/backward_{file}.cuh", *templates)
    pointers = list(map(Pointer, range(len(_NAMES) + 1)))
    for kernel, (_, grid, threads) in zip(kernels, work, strict=True):
        steps.add(Launch(kernel, grid, (threads, 1, 1), len(pointers), (Geometry(p), b)), *pointers)
    return steps.bind(device), steps.reserved


def _least_piece(p: Problem) -> int:
    return _SCRATCH_SHARE * (p.taps + 1) * max(p.x.dtype.size, 4) // p.x.dtype.size


def _common_width(forms: tuple[Form, ...], axis: int, most: int) -> int:
    """How many elements one aligned access can take along an axis, in all of them."""
    if any(form.strides[axis] != 1 for form in forms):
        return 1
    offsets = [n for f in forms for n in (f.shape[axis], f.misalignment // f.dtype.size)]
    return math.gcd(
        most, *offsets, *(f.strides[a] for f in forms for a in range(3) if a != axis and f.shape[a] > 1)
    )


def _channels(p: Problem, dx: Form, b: _Backward, is_masked: bool, gpu: Gpu) -> tuple[str, Work]:
    width = _common_width((p.x, p.y, dx), CHANNEL, _CHANNEL_BYTES // p.x.dtype.size)
    while width > 1 and width * p.taps > 16:
        width //= 2
    tile = _CHANNEL_TILE if width * p.x.dtype.size >= 8 else 2 * _CHANNEL_TILE
    is_light = p.taps <= 8 and p.x.dtype.size < 8 and not is_masked
    registers = _CHANNEL_REGISTERS if is_light else 255 if p.silu or is_masked or p.x.dtype.size == 8 else 168
    b.steps = max(p.y.shape[POSITION], p.x.shape[POSITION] + p.left)
    b.pieces = max(b.steps // max(_WARPS * _CHANNEL_RUN, _least_piece(p)), 1)
    b.run = round_up(ceil_div(b.steps, b.pieces * _WARPS), tile)
    b.pieces = ceil_div(b.steps, b.run * _WARPS)
    blocks = ceil_div(p.x.shape[CHANNEL], width * WARP) * b.pieces * p.x.shape[BATCH]
    tuning = p.taps, width, tile, is_masked, _WARPS, grids.blocks_per_sm(gpu, _WARPS * WARP, registers)
    return "channels", [(("backward_channels", *tuning), grids.covering(blocks), _WARPS * WARP)]


def _rows(p: Problem, dx: Form, b: _Backward, is_masked: bool) -> tuple[str, Work]:
    vector = VECTOR_BYTES // p.x.dtype.size
    is_aligned = _common_width((p.x, p.y, dx), POSITION, vector) == vector
    unroll = _ROW_UNROLL if p.taps <= 8 and is_aligned else 1
    b.first = -round_up(p.left, vector)
    b.steps = max(p.x.shape[POSITION], p.y.shape[POSITION] - p.left) - b.first
    b.run = round_up(ceil_div(b.steps, max(b.steps // _ROW_RUN, 1)), vector)
    b.pieces = ceil_div(b.steps, b.run)
    grid = grids.covering(p.x.shape[BATCH] * p.x.shape[CHANNEL] * b.pieces, _WARPS)
    return "rows", [
        (
            ("backward_rows", p.taps, p.left % vector, unroll, is_aligned, is_masked, _WARPS),
            grid,
            _WARPS * WARP,
        )
    ]


def _general(p: Problem, dx: Form, b: _Backward, is_masked: bool, steps: Steps, gpu: Gpu) -> tuple[str, Work]:
    order, work, weight = p.channels_last, Work(), p.weight
    if p.silu or is_masked:
        b.inner_at = steps.reserve(p.y.size * max(p.x.dtype.size, 4))
        work.append((("inner_gradient", order), grids.striding(gpu, p.y.size, _THREADS), _THREADS))
    if work or p.stride > 1 or p.multiplier > 1 or p.left >= p.span:
        work.append((("input_gradient", order), grids.striding(gpu, dx.size, _THREADS), _THREADS))
    else:
        # dx is the forward pass of dy with each filter reversed, which the tuned kernels take.
        last = (p.taps - 1) * weight.strides[1] * weight.dtype.size
        reversed_ = weight._replace(
            strides=(weight.strides[0], -weight.strides[1]),
            misalignment=(weight.misalignment + last) % VECTOR_BYTES,
        )
        launch = forward.choose_launch(
            replace(p, x=p.y, y=dx, weight=reversed_, bias=None, left=p.span - 1 - p.left), gpu
        )
        steps.add(
            launch,
            Pointer(_NAMES.index("dy")),
            Pointer(_NAMES.index("weight"), last),
            steps.null,
            Pointer(_NAMES.index("dx")),
        )
    b.run = max(_GENERAL_RUN * (1 if order else 4), _least_piece(p))
    b.pieces = ceil_div(p.y.shape[POSITION], b.run)
    filters = ceil_div(p.y.shape[CHANNEL], WARP if order else 1)
    warps = ceil_div(p.taps + 1, _TAPS_TOGETHER) * filters * b.pieces * p.y.shape[BATCH]
    return "general", [
        *work,
        (("filter_gradient", order, _TAPS_TOGETHER), grids.covering(warps, _THREADS // WARP), _THREADS),
    ]


# Neither x nor dy may be empty. dweight and dbias have no gaps.
BACKWARD = Procedure(_NAMES, _plan, written=_NAMES[-3:], optional=("bias", "ids", "dbias"))
