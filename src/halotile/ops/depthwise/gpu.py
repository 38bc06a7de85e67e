"""Choosing a depthwise kernel and its tile sizes, from the strides and the filter.

Lengths and batch sizes only ever select among a few variants, so that new ones need no compile.
The thresholds are crossovers measured on an H100.
"""

import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.depthwise.arguments import POINTERS, Geometry, conv_type, kernel, tiled_launch
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.dtypes import BFLOAT16, FLOAT64
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.view import VECTOR_BYTES, Form

_ANY_SHIFT = -1
_MAX_WINDOW_TAPS = 32  # Past this a window no longer fits in registers.
_MAX_WINDOW_LOADS = 20  # 16-byte vectors in a thread's registers.
_MAX_WINDOW_STRIDE = 8
_MAX_RESIDENT_TAPS = 1024  # channels_band holds a whole filter in registers on its way to shared memory.
_MAX_SLAB = 320  # The band that rows_band holds at once: 256 taps and their slack.
_MAX_SPAN = 2**24  # Offsets within a row's tile are 32-bit.


def choose_launch(p: Problem, gpu: Gpu) -> Launch:
    """The first kernel, in order of preference, that can take the problem."""
    if p.x.size == 0 or _has_wide_steps(p):
        return general(p, gpu)
    if p.channels_last:
        band = _prefers_band(p) and (channels_band(p, gpu) or rows_band(p, gpu))
        return band or channels_window(p) or general(p, gpu)
    return (_prefers_band(p) and rows_band(p, gpu)) or rows_window(p) or rows_band(p, gpu) or general(p, gpu)


def launch_with_ids(p: Problem) -> Launch | None:
    """A kernel that reads the sequence ids itself. Only the window kernels can."""
    if p.x.size == 0 or p.dilation > 1 or _has_wide_steps(p) or _prefers_band(p):
        return None
    return channels_window(p) if p.channels_last else rows_window(p)


def _has_wide_steps(p: Problem) -> bool:
    """Whether the bytes between two taps, in any array, are too many for the tuned kernels' 32 bits."""
    steps = [p.dilation * _step(form, POSITION, 0) * form.dtype.size for form in (p.x, p.y)]
    return max(map(abs, [*steps, _step(p.weight, 1, 0) * p.weight.dtype.size])) >= 2**31


def _prefers_band(p: Problem) -> bool:
    """A window's cost grows with its taps; a band's hardly does, but it pays for whole tiles."""
    if p.taps > _MAX_WINDOW_TAPS:
        return True
    core = _core(p, 1, p.taps)
    if not p.channels_last:
        return p.taps * min(p.y.shape[POSITION] / core.tile, 1) >= 12
    # Across channels a window needs no shared memory, so only tensor cores, or float64's registers, beat it.
    filled = min(p.y.shape[POSITION] / p.dilation / core.tile, 1)
    return (core.tensor or p.x.dtype is FLOAT64) and p.taps * filled > 18


def general(p: Problem, gpu: Gpu, threads: int = 256) -> Launch:
    source = kernel("general", p, p.channels_last, threads)
    return Launch(source, grids.striding(gpu, p.y.size, threads), (threads, 1, 1), POINTERS, (Geometry(p),))


def channels_window(p: Problem) -> Launch | None:
    if p.taps > _MAX_WINDOW_TAPS or p.stride > _MAX_WINDOW_STRIDE or (p.stride > 1 and p.dilation > 1):
        return None
    size = p.x.dtype.size
    # 8 bytes a thread match 16 in bandwidth with half the registers. Its taps must fit in 36 of them.
    width = min(_channel_width(p), 8 // size)
    while width > 1 and width * p.taps > 36:
        width //= 2
    # A tile about as long as the filter bounds the rereading; narrow loads need more of them in flight.
    tile = 6 if p.taps <= 4 else 8 if p.taps <= 8 else 16 if p.taps <= 16 else 32
    tile = max((max(tile, 16) if width * size < 8 else tile) // p.stride, 2)
    threads = 256 if width * size < 4 else 128
    w = p.weight
    packed = w.misalignment == 0 and _step(w, 0, p.taps) == p.taps and _step(w, 1, 1) == 1
    _, channels, length = p.y.shape
    return tiled_launch(
        kernel("channels_window", p, p.taps, p.stride, width, tile, packed, threads),
        p,
        threads=threads,
        pieces_per_block=threads,
        channels=channels // width,
        phases=min(p.dilation, length),
        tiles=ceil_div(length, tile * p.dilation),
    )


def rows_window(p: Problem, threads: int = 128) -> Launch | None:
    if (
        p.taps > _MAX_WINDOW_TAPS
        or p.stride > _MAX_WINDOW_STRIDE
        or p.span > _MAX_SPAN
        or not _positions_adjacent(p)
    ):
        return None
    vector, shift = VECTOR_BYTES // p.x.dtype.size, _common_shift(p)
    spread = (vector - 1) * p.stride + 1
    lead = vector - 1 if shift == _ANY_SHIFT else shift
    loads = (
        p.taps * ceil_div(spread, vector)
        if p.dilation > spread
        else ceil_div(lead + spread + p.span - 1, vector)
    )
    if loads > _MAX_WINDOW_LOADS:
        return None
    # As many vectors a thread as keep the loads in flight within about 48 registers.
    unroll = 4 if loads <= 3 and shift != _ANY_SHIFT else 2 if loads <= 6 else 1
    vectors = ceil_div(_longest_row(p), vector)
    tiles = ceil_div(vectors, unroll * WARP)
    # Short rows share their vectors out evenly, in whole 32-byte sectors, so that few lanes idle.
    lanes = WARP if tiles > 8 else round_up(ceil_div(vectors, tiles * unroll), 2 if vectors > unroll else 1)
    return tiled_launch(
        kernel("rows_window", p, p.taps, p.stride, p.dilation, shift, unroll, threads),
        p,
        threads=threads,
        pieces_per_block=threads,
        lanes=lanes,
        tiles=tiles,
        channels=p.y.shape[CHANNEL],
    )


def rows_band(p: Problem, gpu: Gpu, warps: int = 4) -> Launch | None:
    core = _core(p, p.dilation, p.span + VECTOR_BYTES // p.x.dtype.size - 1, _MAX_SLAB)
    # The zeros between dilated taps are multiplied too.
    if p.stride > 1 or p.span > _MAX_SPAN or p.dilation > (32 if core.tensor else 4):
        return None
    slabs, adjacent = core.depth > _MAX_SLAB, _positions_adjacent(p)
    tiles = 4 if core.tensor else 2
    # Tiles computed together share their reads of the band. That costs registers, and pays once it is deep.
    group = tiles if slabs or (core.tensor and core.depth > 256) else 1
    light = group == 1 and p.x.dtype is p.weight.dtype
    blocks = grids.blocks_per_sm(gpu, warps * WARP) // 2 if light else 3 if slabs else 4
    blocks -= light and core.depth > 128  # Such a band would spill from 64 registers.
    length = _longest_row(p) if adjacent else p.y.shape[POSITION]
    return tiled_launch(
        kernel("rows_band", p, core.name, tiles, group, slabs, adjacent, warps, blocks),
        p,
        threads=warps * WARP,
        pieces_per_block=warps,
        tiles=ceil_div(length, tiles * core.tile),
        channels=p.y.shape[CHANNEL],
    )


def channels_band(p: Problem, gpu: Gpu, warps: int = 8) -> Launch | None:
    if p.stride > 1:
        return None
    size = p.x.dtype.size
    core = _core(p, 1, p.taps)
    channels, width = 64 // size, _channel_width(p)  # Two sectors a position: DRAM fetches them in pairs.
    groups, vector = channels // width, VECTOR_BYTES // size
    group_pitch = round_up(width * core.row, 8 * vector) + max(8 // groups, 1) * vector
    shared = groups * group_pitch * size + warps * core.band_bytes
    if p.taps > _MAX_RESIDENT_TAPS or shared > gpu.shared_per_block:
        return None
    blocks = min(3 if core.depth <= _MAX_SLAB else 2, grids.blocks_per_sm(gpu, warps * WARP, shared=shared))
    length = p.y.shape[POSITION]
    return tiled_launch(
        kernel("channels_band", p, core.name, channels, width, warps, blocks),
        p,
        threads=warps * WARP,
        pieces_per_block=1,
        channels=ceil_div(p.y.shape[CHANNEL], channels),
        phases=min(p.dilation, length),
        tiles=ceil_div(length, core.tile * p.dilation),
        shared=shared,
    )


class _Core(NamedTuple):
    """The sizes of a core in kernels/band.cuh."""

    name: str
    tensor: bool
    tile: int
    depth: int  # Of the whole band.
    row: int  # Elements staged for one tile.
    band_bytes: int


def _core(p: Problem, dilation: int, span: int, most_held: int = _MAX_SPAN) -> _Core:
    x, w = p.x.dtype, p.weight.dtype
    # float16 lacks the exponent range to hold the pieces of a wider weight.
    if x.size == 2 and (w is x or (x is BFLOAT16 and w is not FLOAT64)):
        parts = 1 if w is x else 3
        depth = round_up(span + 31, 32)
        held = min(depth, most_held)
        name = f"halotile::TensorCore<{conv_type(p)}, {dilation}, {held}, {parts}>"
        return _Core(name, True, 512, depth, 480 + held, parts * 4 * (held + 32))
    depth = round_up(span, WARP)
    held, tile = min(depth, most_held), 3 * WARP * VECTOR_BYTES // x.size
    name = f"halotile::FmaCore<{conv_type(p)}, {dilation}, {held}>"
    return _Core(name, False, tile, depth, tile + held, held * max(x.size, 4))


def _step(form: Form, axis: int, unused: int) -> int:
    """An axis's stride, or ``unused`` where it has one element and its stride means nothing."""
    return form.strides[axis] if form.shape[axis] > 1 else unused


def _positions_adjacent(p: Problem) -> bool:
    return _step(p.x, POSITION, 1) == 1 and _step(p.y, POSITION, 1) == 1


def _channel_width(p: Problem) -> int:
    """How many channels one aligned access can take, from x and into y."""
    if p.multiplier > 1 or p.x.strides[CHANNEL] != 1 or p.y.strides[CHANNEL] != 1:
        return 1
    offsets = [form.misalignment // form.dtype.size for form in (p.x, p.y)]
    offsets += [_step(form, axis, 0) for form in (p.x, p.y) for axis in (BATCH, POSITION)]
    return math.gcd(VECTOR_BYTES // p.x.dtype.size, p.y.shape[CHANNEL], *offsets)


def _longest_row(p: Problem) -> int:
    """The most elements from the 16-byte boundary before a row of y to the row's end."""
    vector = VECTOR_BYTES // p.y.dtype.size
    grain = math.gcd(vector, _step(p.y, BATCH, 0), _step(p.y, CHANNEL, 0))
    return p.y.shape[POSITION] + vector - grain + p.y.misalignment // p.y.dtype.size % grain


def _common_shift(p: Problem) -> int:
    """How far into a vector of x the window of an aligned vector of y begins, if all rows agree."""
    size = p.x.dtype.size
    vector = VECTOR_BYTES // size
    x_steps, y_steps = ([_step(form, axis, 0) for axis in (BATCH, CHANNEL)] for form in (p.x, p.y))
    if p.multiplier > 1:
        drifts = [x_steps[BATCH] - y_steps[BATCH] * p.stride, x_steps[CHANNEL], y_steps[CHANNEL] * p.stride]
    else:
        drifts = [x_step - y_step * p.stride for x_step, y_step in zip(x_steps, y_steps, strict=True)]
    # A lone row may be a slice that starts anywhere, and must not need a kernel for each start.
    if any(drift % vector for drift in drifts) or (p.x.misalignment and not any(x_steps)):
        return _ANY_SHIFT
    return ((p.x.misalignment - p.y.misalignment * p.stride) // size - p.left) % vector
