"""Choosing a depthwise kernel and its tile sizes, from the strides and the filter.

Lengths and batch sizes only ever select among a few variants, so that new ones need no compile.
"""

import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.depthwise.arguments import POINTERS, Geometry, conv_type, kernel, tiled_launch
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Problem
from halotile.runtime.device import Launch
from halotile.runtime.dtypes import BFLOAT16, FLOAT64
from halotile.runtime.gpus import MAX_GRID, WARP, Gpu
from halotile.runtime.view import VECTOR_BYTES, Form

_ANY_SHIFT = -1
_MAX_WINDOW_TAPS = 32  # Past this a window no longer fits in registers.
_MAX_SLAB = 320  # The band that rows_band holds at once: 256 taps and their slack.
_MAX_SPAN = 2**24  # Offsets within a row's tile are 32-bit.


def choose_launch(p: Problem, gpu: Gpu) -> Launch:
    if p.x.size == 0 or _has_wide_steps(p):
        return general(p)
    launch = None
    if p.channels_last:
        if _prefers_band(p):
            launch = channels_band(p, gpu) or rows_band(p)
        launch = launch or channels_window(p)
    else:
        if _prefers_band(p):
            launch = rows_band(p)
        launch = launch or rows_window(p)
    return launch or general(p)


def _has_wide_steps(p: Problem) -> bool:
    """Whether the bytes between two taps, in any array, are too many for the tuned kernels' 32 bits."""
    steps = [p.dilation * _step(form, POSITION, 0) * form.dtype.size for form in (p.x, p.y)]
    return max(map(abs, [*steps, _step(p.weight, 1, 0) * p.weight.dtype.size])) >= 2**31


def _prefers_band(p: Problem) -> bool:
    if p.taps > _MAX_WINDOW_TAPS:
        return True
    return p.taps > 9 and p.y.shape[POSITION] >= 128


def general(p: Problem, threads: int = 256) -> Launch:
    blocks = min(ceil_div(p.y.size, threads), MAX_GRID[0])
    source = kernel("general", p, p.channels_last, threads)
    return Launch(source, (blocks, 1, 1), (threads, 1, 1), POINTERS, (Geometry(p),))


def channels_window(p: Problem, width: int = 0, tile: int = 0, threads: int = 128) -> Launch | None:
    if p.taps > _MAX_WINDOW_TAPS or (p.stride > 1 and p.dilation > 1) or p.stride > 8:
        return None
    if not width:
        width = _channel_width(p)
        while width > 1 and width * p.taps * (2 if p.x.dtype is FLOAT64 else 1) > 40:
            width //= 2
    tile = tile or max((16 if width * p.x.dtype.size <= 4 else 8) // p.stride, 2)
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


def rows_window(p: Problem, unroll: int = 0, threads: int = 128, most_lanes: int = WARP) -> Launch | None:
    if p.taps > _MAX_WINDOW_TAPS or p.stride > 8 or p.span > _MAX_SPAN or not _positions_adjacent(p):
        return None
    vector = VECTOR_BYTES // p.x.dtype.size
    if not unroll:
        spread = (vector - 1) * p.stride + 1
        loads = (
            p.taps * ceil_div(spread, vector)
            if p.dilation > spread
            else ceil_div(spread + p.span + vector - 2, vector)
        )
        unroll = 4 if loads <= 3 else 2 if loads <= 6 else 1
    vectors = ceil_div(_longest_row(p), vector)
    tiles = ceil_div(vectors, unroll * most_lanes)
    # Short rows share their vectors out evenly, in whole 32-byte sectors, so that few lanes idle.
    lanes = (
        most_lanes if tiles > 8 else round_up(ceil_div(vectors, tiles * unroll), 2 if vectors > unroll else 1)
    )
    return tiled_launch(
        kernel("rows_window", p, p.taps, p.stride, p.dilation, _common_shift(p), unroll, threads),
        p,
        threads=threads,
        pieces_per_block=threads,
        lanes=lanes,
        tiles=tiles,
        channels=p.y.shape[CHANNEL],
    )


def rows_band(p: Problem, tiles: int = 0, warps: int = 4, blocks: int = 6, group: int = 1) -> Launch | None:
    if p.stride > 1 or p.span > _MAX_SPAN:
        return None
    adjacent = _positions_adjacent(p)
    core = _core(p, p.dilation, p.span + VECTOR_BYTES // p.x.dtype.size - 1, _MAX_SLAB)
    # The zeros between dilated taps are multiplied too.
    if p.dilation > (32 if core.tensor else 4):
        return None
    slabs = p.span + VECTOR_BYTES // p.x.dtype.size - 1 + 31 * core.tensor > _MAX_SLAB
    tiles = tiles or (3 if core.tensor and not slabs else 2)
    length = _longest_row(p) if adjacent else p.y.shape[POSITION]
    return tiled_launch(
        kernel(
            "rows_band",
            p,
            core.name,
            tiles,
            tiles if slabs else group,
            slabs,
            adjacent,
            warps,
            4 if slabs else blocks,
        ),
        p,
        threads=warps * WARP,
        pieces_per_block=warps,
        tiles=ceil_div(length, tiles * core.tile),
        channels=p.y.shape[CHANNEL],
    )


def channels_band(
    p: Problem, gpu: Gpu, row_bytes: int = 64, warps: int = 8, blocks: int = 3, flight: int = 32
) -> Launch | None:
    if p.stride > 1 or p.taps > 1024:
        return None
    size = p.x.dtype.size
    core = _core(p, 1, p.taps)
    channels, width = row_bytes // size, _channel_width(p)
    groups, vector = channels // width, VECTOR_BYTES // size
    group_pitch = round_up(width * core.row, 8 * vector) + max(8 // groups, 1) * vector
    shared = groups * group_pitch * size + warps * core.band_bytes
    if shared > gpu.shared_per_block:
        return None
    blocks = min(blocks, gpu.shared_per_sm // (shared + 1024))
    length = p.y.shape[POSITION]
    return tiled_launch(
        kernel("channels_band", p, core.name, channels, width, warps, blocks, flight),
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
    row: int  # Elements staged for one tile.
    band_bytes: int


def _core(p: Problem, dilation: int, span: int, max_depth: int = _MAX_SPAN) -> _Core:
    x, w = p.x.dtype, p.weight.dtype
    # float16 lacks the exponent range to hold the pieces of a wider weight.
    if x.size == 2 and (w is x or (x is BFLOAT16 and w is not FLOAT64)):
        parts = 1 if w is x else 3
        depth = min(round_up(span + 31, 32), max_depth)
        name = f"halotile::TensorCore<{conv_type(p)}, {dilation}, {depth}, {parts}>"
        return _Core(name, True, 512, 480 + depth, parts * 4 * (depth + 32))
    depth = min(round_up(span, WARP), max_depth)
    tile = 3 * WARP * VECTOR_BYTES // x.size
    name = f"halotile::FmaCore<{conv_type(p)}, {dilation}, {depth}>"
    return _Core(name, False, tile, tile + depth, depth * max(x.size, 4))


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
    if any(drift % vector for drift in drifts):
        return _ANY_SHIFT
    return ((p.x.misalignment - p.y.misalignment * p.stride) // size - p.left) % vector
