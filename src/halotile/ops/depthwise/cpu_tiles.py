"""How the CPU's te programs cut up a problem. Sizes select among a few tilings, and are not compiled in."""

from typing import Any, NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.depthwise.cpu_upsampling import Upsampling
from halotile.ops.depthwise.problem import BATCH, CHANNEL, POSITION, Problem
from halotile.runtime import jit
from halotile.runtime.dtypes import FLOAT32, FLOAT64, DType
from halotile.runtime.view import Form

_SUMS_IN_REGISTERS = 8  # Vectors: enough to hide the latency of a multiply-add.
_SHORT_ROW = 256  # Outputs.
_SHORT_SPAN = 8  # Samples.
_MAX_STAGED_BYTES = 1 << 19  # A chunk has to stay in the second-level cache.


class Tile(NamedTuple):
    channels: int
    positions: int


class Tiling(NamedTuple):
    """What a program compiles in about its input and its window."""

    x: DType
    taps: int
    stride: int
    dilation: int
    boundary: str
    multiplier: int
    channels_last: bool
    # With channels last, outputs a dilation apart share their samples, so each such set is a row of its own.
    phases: int
    held: Tile  # The outputs in registers at once.
    chunk: Tile  # The outputs whose samples are staged at once.
    is_staged: bool  # Or else x is read in place.

    @property
    def wide(self) -> DType:
        return FLOAT64 if self.x is FLOAT64 else FLOAT32

    @property
    def lanes(self) -> int:
        return jit.vector_bytes() // self.wide.size

    @property
    def has_short_rows(self) -> bool:
        return not self.channels_last and self.held.channels > 1

    @property
    def tap_step(self) -> int:
        """The dilation within one phase."""
        return self.dilation // self.phases

    def reach(self, outputs: Any) -> Any:
        """How many samples so many outputs of one phase lie on."""
        return (outputs - 1) * self.stride + (self.taps - 1) * self.tap_step + 1

    def arranged(self, *axes: Any) -> tuple[Any, ...]:
        """Between (..., channel, position) and the order in memory, either way."""
        *outer, channel, position = axes
        return (*outer, position, channel) if self.channels_last else axes

    def arranged_form(self, form: Form) -> Form:
        return form._replace(shape=self.arranged(*form.shape), strides=self.arranged(*form.strides))


def tiling_of(
    p: Problem, channels_last: bool, summed: int = 1, transposed: Upsampling | None = None
) -> Tiling:
    """For a transpose, p is its phases' convolution, and each output adds up ``summed`` channels of x."""
    upsampling, shift = (transposed.stride, transposed.most_shift) if transposed else (1, 0)
    lanes, outputs = jit.vector_bytes() // p.sum_type.size, ceil_div(p.y.shape[POSITION], upsampling)
    has_phases = channels_last and upsampling == 1 and outputs >= 3 * p.dilation
    phases = p.dilation if has_phases else 1
    span = (p.taps - 1) * p.dilation // phases + 1 + shift
    # With a short filter and samples that need no work, the copy would take longer than the sums.
    is_plain = p.x.dtype is p.sum_type and p.window.boundary == "zeros" and max(p.multiplier, summed) == 1
    is_plain = is_plain and not p.gates.input_gate
    is_direct = channels_last and p.x.strides[CHANNEL] == 1 and is_plain and span <= _SHORT_SPAN
    if channels_last:
        held = Tile(lanes, _SUMS_IN_REGISTERS if is_direct else _sliding_sums())
        chunk = Tile(1024, held.positions) if is_direct else _channels_last_chunk(p.y.shape[CHANNEL], span)
    else:
        held, chunk = _row_tiles(lanes, outputs, span)
    if channels_last or outputs > _SHORT_ROW:  # A stride of either kind multiplies the bytes of a chunk.
        tiles = ceil_div(chunk.positions, held.positions * p.stride * upsampling)
        chunk = chunk._replace(positions=tiles * held.positions)
    staged_bytes = summed * chunk.channels * (chunk.positions * p.stride + span) * p.sum_type.size
    return Tiling(
        p.x.dtype, p.taps, p.stride, p.dilation, p.window.boundary, max(p.multiplier, 1), channels_last,
        phases, held, chunk, is_staged=not is_direct and staged_bytes <= _MAX_STAGED_BYTES,
    )  # fmt: skip


def _sliding_sums() -> int:
    """With channels last, each sum has a sample beside it in a register. Only AVX-512 has 32 of those."""
    return 10 if jit.vector_bytes() == 64 else 7


def _channels_last_chunk(channels: int, span: int) -> Tile:
    """A wide chunk is a long run of memory. But a long filter needs a long chunk, or most of it is halo."""
    if channels <= 32:
        return Tile(32, 250)
    if span > 64:
        return Tile(64, 250)
    if channels <= 256:
        return Tile(256, 60)
    return Tile(1024, 20) if span <= 2 * _SHORT_SPAN else Tile(512, 60)


def _row_tiles(lanes: int, outputs: int, span: int) -> tuple[Tile, Tile]:
    """Those held, and a chunk. Short rows go several at a time."""
    if outputs > _SHORT_ROW:
        return Tile(1, _SUMS_IN_REGISTERS * lanes), Tile(4, 1024)
    vectors = 1 if outputs <= lanes else 2
    held = Tile(_SUMS_IN_REGISTERS // vectors, vectors * lanes)
    return held, Tile(64, 64) if outputs <= 64 and span <= 2 * _SHORT_SPAN else Tile(16, _SHORT_ROW)


def distance_to_next_chunk(tiling: Tiling, form: Form, chunk: Tile, rows: int) -> int:
    """In steps along the array's fastest axis.

    ``chunk`` is the array's part of one, with all phases. A thread works through ``rows`` of the batch.
    """
    chunk_bytes = min(chunk.channels, form.shape[CHANNEL]) * chunk.positions * form.dtype.size
    if tiling.phases > 1 and chunk_bytes > _MAX_STAGED_BYTES:  # The cache would not keep it for all phases.
        distance = form.strides[POSITION]
    elif form.shape[POSITION] > chunk.positions + tiling.reach(1) * tiling.phases:
        distance = chunk.positions * form.strides[POSITION]
    elif rows > 1:
        distance = form.strides[BATCH]
    else:
        distance = chunk.channels * form.strides[CHANNEL]
    step = tiling.arranged(*form.strides)[-1]
    return max(distance // step, 0) if step else 0
