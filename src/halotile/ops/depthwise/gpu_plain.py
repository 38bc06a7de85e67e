"""The sizes of the window and band kernels. Each function gives a launch and its cost, or None.

Lengths and batch sizes only ever select among a few variants, so that new ones need no compile.
"""

import math
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div, round_up
from halotile.ops.depthwise import gpu_costs
from halotile.ops.depthwise.arguments import conv_type, kernel, tiled_launch
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Problem
from halotile.plan import grids
from halotile.runtime.device import Launch
from halotile.runtime.dtypes import BFLOAT16, FLOAT64
from halotile.runtime.gpus import WARP, Gpu
from halotile.runtime.sources import asserting
from halotile.runtime.view import VECTOR_BYTES, Form

_ANY_SHIFT = -1
_MAX_WINDOW_TAPS = 32  # Past this a window no longer fits in registers.
_MAX_WINDOW_LOADS = 20  # 16-byte vectors in a thread's registers.
_MAX_WINDOW_STRIDE = 8
_MAX_RESIDENT_TAPS = 1024  # channels_band holds a whole filter in registers on its way to shared memory.
_MAX_SLAB = 320  # The band that rows_band holds at once: 256 taps and their slack.
_GATED_BAND_BLOCKS = 10
_MAX_SPAN = 2**24  # Offsets within a row's tile are 32-bit.


class Fit(NamedTuple):
    launch: Launch | None  # None if it has too many pieces.
    microseconds: float


def channels_window(p: Problem) -> Fit | None:
    if p.second:
        return None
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
    if p.has_gates and p.taps > 8:  # Their windows need registers too.
        tile = max(tile // 2, 2)
    threads = 256 if width * size < 4 else 128
    w = p.weight
    packed = w.misalignment == 0 and w.step(0, p.taps) == p.taps and w.step(1, 1) == 1
    _, channels, length = p.y.shape
    launch = tiled_launch(
        kernel("channels_window", p, p.taps, p.stride, width, tile, packed, threads),
        p,
        threads=threads,
        pieces_per_block=threads,
        channels=channels // width,
        phases=min(p.dilation, length),
        tiles=ceil_div(length, tile * p.dilation),
    )
    return Fit(launch, gpu_costs.channels_window(p, width, tile))


class RowPieces(NamedTuple):
    """How kernels/rows_window.cuh cuts a row up."""

    shift: int
    unroll: int
    lanes: int
    tiles: int


def row_pieces(p: Problem) -> RowPieces | None:
    if (
        p.taps > _MAX_WINDOW_TAPS
        or p.stride > _MAX_WINDOW_STRIDE
        or p.window.span > _MAX_SPAN
        or not positions_adjacent(p)
        or p.second
    ):
        return None
    vector, shift = VECTOR_BYTES // p.x.dtype.size, _common_shift(p)
    spread = (vector - 1) * p.stride + 1
    lead = vector - 1 if shift == _ANY_SHIFT else shift
    loads = (
        p.taps * ceil_div(spread, vector)
        if p.dilation > spread
        else ceil_div(lead + spread + p.window.span - 1, vector)
    )
    in_step = _gates_in_step(p)
    if p.gates.input_gate:
        loads += loads if in_step else loads + (p.taps if p.dilation > spread else 1)
    loads += (bool(p.gates.output_gate) + bool(p.gates.residual)) * (1 if in_step else 2)
    if loads > _MAX_WINDOW_LOADS:
        return None
    # As many vectors a thread as keep the loads in flight within about 48 registers.
    unroll = 4 if loads <= 3 and shift != _ANY_SHIFT else 2 if loads <= 6 else 1
    vectors = ceil_div(_longest_row(p), vector)
    tiles = ceil_div(vectors, unroll * WARP)
    # Short rows share their vectors out evenly, in whole 32-byte sectors, so that few lanes idle.
    lanes = WARP if tiles > 8 else round_up(ceil_div(vectors, tiles * unroll), 2 if vectors > unroll else 1)
    return RowPieces(shift, unroll, lanes, tiles)


def rows_window(p: Problem, threads: int = 128) -> Fit | None:
    if not (pieces := row_pieces(p)):
        return None
    (shift, unroll, lanes, tiles), in_step = pieces, _gates_in_step(p)
    launch = tiled_launch(
        kernel(
            "rows_window", p, p.taps, p.stride, p.dilation, shift, unroll, threads, *[in_step] * p.has_gates
        ),
        p,
        threads=threads,
        pieces_per_block=threads,
        lanes=lanes,
        tiles=tiles,
        channels=p.y.shape[CHANNEL],
    )
    return Fit(launch, gpu_costs.rows_window(p, shift == _ANY_SHIFT))


def rows_band(p: Problem, gpu: Gpu, warps: int = 4) -> Fit | None:
    core = core_of(p, p.dilation, p.window.span + VECTOR_BYTES // p.x.dtype.size - 1, _MAX_SLAB)
    # The zeros between dilated taps are multiplied too.
    if p.stride > 1 or p.window.span > _MAX_SPAN or p.dilation > (32 if core.tensor else 4):
        return None
    slabs, adjacent = core.depth > _MAX_SLAB, positions_adjacent(p)
    if (p.has_gates and not adjacent) or (p.second and not _gates_in_step(p)):
        return None
    tiles = 4 if core.tensor else 2
    if p.has_gates:  # Each has a buffer of its own, and a block has 48 KB.
        tiles, warps = (2 if core.depth <= 256 else tiles), 2
    # Tiles computed together share their reads of the band. That costs registers, and pays once it is deep.
    group = tiles if slabs or (core.tensor and core.depth > 256) else 1
    light = group == 1 and p.x.dtype is p.weight.dtype
    blocks = grids.blocks_per_sm(gpu, warps * WARP) // 2 if light else 3 if slabs else 4
    blocks -= light and core.depth > 128  # Such a band would spill from 64 registers.
    if p.has_gates:
        blocks = _GATED_BAND_BLOCKS if group == 1 else _GATED_BAND_BLOCKS // 2
    pieces = ceil_div(_longest_row(p) if adjacent else p.y.shape[POSITION], tiles * core.tile)
    launch = tiled_launch(
        asserting(
            kernel("rows_band", p, core.name, tiles, group, slabs, adjacent, warps, blocks), core.sizes
        ),
        p,
        threads=warps * WARP,
        pieces_per_block=warps,
        tiles=pieces,
        channels=p.y.shape[CHANNEL],
    )
    products = core.products(p.window.span)
    return Fit(launch, gpu_costs.rows_band(p, core.tile, products, core.tensor, pieces, adjacent))


def channels_band(p: Problem, gpu: Gpu, warps: int = 8) -> Fit | None:
    if p.stride > 1:
        return None
    size = p.x.dtype.size
    core = core_of(p, 1, p.taps)
    channels, width = 64 // size, _channel_width(p)  # Two sectors a position: DRAM fetches them in pairs.
    groups, vector = channels // width, VECTOR_BYTES // size

    def bytes_of_rows(length: int) -> int:
        return groups * (round_up(width * length, 8 * vector) + max(8 // groups, 1) * vector) * size

    tile_bytes = bytes_of_rows(core.row) + warps * core.band_bytes
    shared = tile_bytes + (bool(p.gates.output_gate) + bool(p.gates.residual)) * bytes_of_rows(core.tile)
    if p.taps > _MAX_RESIDENT_TAPS or shared > gpu.shared_per_block:
        return None
    is_light = core.depth <= _MAX_SLAB and not p.gates.input_gate
    blocks = min(3 if is_light else 2, grids.blocks_per_sm(gpu, warps * WARP, shared=shared))
    length = p.y.shape[POSITION]
    tile_type = f"halotile::ChannelTile<{conv_type(p)}, {core.name}, {channels}, {width}, {warps}>"
    sizes = core.sizes | {
        f"sizeof({tile_type})": tile_bytes,
        f"sizeof({tile_type}::Outputs)": bytes_of_rows(core.tile),
    }
    launch = tiled_launch(
        asserting(kernel("channels_band", p, core.name, channels, width, warps, blocks), sizes),
        p,
        threads=warps * WARP,
        pieces_per_block=1,
        channels=ceil_div(p.y.shape[CHANNEL], channels),
        phases=min(p.dilation, length),
        tiles=ceil_div(length, core.tile * p.dilation),
        shared=shared,
    )
    return Fit(launch, gpu_costs.channels_band(p, core.tile, core.products(p.taps), core.tensor, width))


class Core(NamedTuple):
    """The sizes of a core in kernels/band.cuh."""

    name: str
    tensor: bool
    tile: int
    depth: int  # Of the whole band.
    row: int  # Elements staged for one tile.
    band_bytes: int
    parts: int = 1  # Of each weight.

    def products(self, span: int) -> int:
        """For one output."""
        return self.depth * self.parts if self.tensor else span

    @property
    def sizes(self) -> dict[str, int]:
        """For the compiler to confirm."""
        row = f"{self.name}::TILE - {self.name}::SLACK + {self.name}::MAX_DEPTH"
        return {f"{self.name}::TILE": self.tile, row: self.row, f"sizeof({self.name}::Band)": self.band_bytes}


def core_of(p: Problem, dilation: int, span: int, most_held: int = _MAX_SPAN) -> Core:
    x, w = p.x.dtype, p.weight.dtype
    # float16 lacks the exponent range to hold the pieces of a wider weight.
    if x.size == 2 and (w is x or (x is BFLOAT16 and w is not FLOAT64)):
        parts = 1 if w is x else 3
        depth = round_up(span + 31, 32)
        held = min(depth, most_held)
        name = f"halotile::TensorCore<{conv_type(p)}, {dilation}, {held}, {parts}>"
        return Core(name, True, 512, depth, 480 + held, parts * 4 * (held + 32), parts)
    depth = round_up(span, WARP)
    held, tile = min(depth, most_held), 3 * WARP * VECTOR_BYTES // x.size
    name = f"halotile::FmaCore<{conv_type(p)}, {dilation}, {held}>"
    return Core(name, False, tile, depth, tile + held, held * max(x.size, 4))


def positions_adjacent(p: Problem) -> bool:
    return all(form.step(POSITION, 1) == 1 for form in (p.x, p.y, *p.gate_forms))


def _channel_width(p: Problem) -> int:
    """How many channels one aligned access can take, from x and into y."""
    most = VECTOR_BYTES // p.x.dtype.size
    widths = (form.widest_access(CHANNEL, most) for form in (p.x, p.y, *p.gate_forms))
    return 1 if p.multiplier > 1 else math.gcd(p.y.shape[CHANNEL], *widths)


def _longest_row(p: Problem) -> int:
    """The most elements from the 16-byte boundary before a row of y to the row's end."""
    vector = VECTOR_BYTES // p.y.dtype.size
    grain = math.gcd(vector, p.y.step(BATCH), p.y.step(CHANNEL))
    return p.y.shape[POSITION] + vector - grain + p.y.misalignment // p.y.dtype.size % grain


def _gates_in_step(p: Problem) -> bool:
    """Whether each row of each gate starts as far into a vector as that of x, or of y, does."""
    vector = VECTOR_BYTES // p.x.dtype.size

    def phases(form: Form) -> tuple[int, ...]:
        return form.misalignment, form.step(BATCH) % vector, form.step(CHANNEL) % vector

    pairs = zip((*p.gates, p.second and p.second.result), (p.x, p.y, p.y, p.y), strict=True)
    return all(phases(gate.form) == phases(owner) for gate, owner in pairs if gate)


def _common_shift(p: Problem) -> int:
    """How far into a vector of x the window of an aligned vector of y begins, if all rows agree."""
    size = p.x.dtype.size
    vector = VECTOR_BYTES // size
    x_steps, y_steps = ([form.step(axis) for axis in (BATCH, CHANNEL)] for form in (p.x, p.y))
    if p.multiplier > 1:
        drifts = [x_steps[BATCH] - y_steps[BATCH] * p.stride, x_steps[CHANNEL], y_steps[CHANNEL] * p.stride]
    else:
        drifts = [x_step - y_step * p.stride for x_step, y_step in zip(x_steps, y_steps, strict=True)]
    # A lone row may be a slice that starts anywhere, and must not need a kernel for each start.
    if any(drift % vector for drift in drifts) or (p.x.misalignment and not any(x_steps)):
        return _ANY_SHIFT
    return ((p.x.misalignment - p.y.misalignment * p.stride) // size - p.left) % vector
