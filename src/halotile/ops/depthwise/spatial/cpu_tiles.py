"""How the CPU's te programs cut up images and volumes. Sizes select among a few tilings.

A program works in the order of memory: (batch, channel, plane, row, column), or with the channel last. The
last axis lies along a vector. The one before it *slides*: a register tile is a few steps along it, so a
sample that one tap has loaded stays in its register for the next tap.

The program's order is mostly that of the arrays. But a few channels that come last are taken apart, since
they would leave most lanes empty. Small maps would too, so their channels are gathered into the lanes.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from halotile.ops.common.indexing import ceil_div, evenly, round_up
from halotile.ops.common.window import Window
from halotile.ops.depthwise.cpu_upsampling import Upsampling
from halotile.ops.depthwise.spatial.problem import CHANNEL, COLUMN, PLANE, is_channels_last
from halotile.runtime import jit
from halotile.runtime.dtypes import FLOAT32, FLOAT64, DType
from halotile.runtime.view import Form

_MOST_INTERLEAVED = 4  # Channels.
_MOST_GATHERED_VECTORS = 4  # In a row. Longer rows waste few lanes.
_COST_OF_STAGING, _COST_OF_GATHERING = 8, 10  # For an element, in multiply-adds.
_SUMS_IN_REGISTERS = 8  # Vectors: enough to hide the latency of a multiply-add, with a sample beside each.
_MOST_SUMS_ALONE = 12  # Where no samples are kept.
_SHORT_TILE = 5  # Steps. So few sums would wait for each other, so two such tiles go side by side.
MOST_UNROLLED_TAPS = 32
_SMALL_MAP, _SHORT_ROW = 16, 64  # Outputs along an axis.
_STAGED_BYTES = 1 << 18  # A chunk has to stay in the second-level cache.


class Axis(NamedTuple):
    """What a program compiles in about the planes, the rows or the columns."""

    taps: int
    stride: int
    dilation: int
    boundary: str
    upsampling: Upsampling | None  # Of a transpose with a stride. The members above are then its phases'.
    is_absent: bool  # Like an image's planes: one tap joins one sample with one output.
    held: int = 1  # The outputs in one unrolled tile.
    block: int = 1  # The taps that meet them there.
    chunk: int = 1  # The outputs whose samples are staged at once.

    @property
    def phases(self) -> int:
        return self.upsampling.stride if self.upsampling else 1

    @property
    def is_bare(self) -> bool:
        """Whether its padding is skipped term by term, and so is never staged."""
        return self.boundary == "zeros" and self.held == self.block == 1

    @property
    def skips_padding(self) -> bool:
        """Whether a block of taps is left out where it meets only zeros. With few taps that is rare."""
        is_long = self.block < self.taps and self.reach(1) > self.held * self.stride
        return not self.is_absent and (self.is_bare or (self.boundary == "zeros" and is_long))

    def steps(self, outputs: Any) -> Any:
        """The outputs of each phase, in whole tiles."""
        return (outputs + self.held * self.phases - 1) // (self.held * self.phases) * self.held

    def reach(self, steps: Any) -> Any:
        """How many samples so many outputs of each phase lie on."""
        shift = self.upsampling.most_shift if self.upsampling else 0
        return (steps - 1) * self.stride + (self.taps - 1) * self.dilation + 1 + shift


class Layout(NamedTuple):
    """How a program sees an array. Arguments are in the order (batch, channel, plane, row, column)."""

    dtype: DType
    channels_last: bool
    interleaved: int = 1  # So many channels take turns along the columns, like the colours of a picture.
    is_gathered: bool = False  # It is seen with channels last, but each has a map of its own in memory.

    @classmethod
    def of(cls, form: Form, channels_last: bool) -> "Layout":
        if channels_last:
            return cls(form.dtype, True, is_gathered=not is_channels_last(form))
        # A multiplier may double the channels of the array that chose the order.
        return cls(form.dtype, False, _interleaved(form, 2 * _MOST_INTERLEAVED))

    def arranged(self, batch: Any, channel: Any, *positions: Any) -> tuple[Any, ...]:
        return (batch, *positions, channel) if self.channels_last else (batch, channel, *positions)

    def named(self, batch: Any, *rest: Any) -> tuple[Any, ...]:
        """Undoes ``arranged``."""
        return (batch, rest[-1], *rest[:-1]) if self.channels_last else (batch, *rest)

    def element(self, batch: Any, channel: Any, plane: Any, row: Any, column: Any) -> tuple[Any, ...]:
        if self.interleaved > 1:
            return batch, 0, plane, row, column * self.interleaved + channel
        return self.arranged(batch, channel, plane, row, column)

    def shape(self, batch: Any, channels: Any, planes: Any, rows: Any, columns: Any) -> tuple[Any, ...]:
        if self.interleaved > 1:
            return batch, 1, planes, rows, columns * self.interleaved
        return self.arranged(batch, channels, planes, rows, columns)

    def view(self, form: Form) -> Form:
        strides = (*form.strides[:COLUMN], 1) if self.interleaved > 1 else self.arranged(*form.strides)
        return form._replace(shape=self.shape(*form.shape), strides=strides)


class Tiling(NamedTuple):
    """x is the array that the windows slide over, so in a transpose it is the problem's y."""

    x: Layout
    y: Layout
    axes: tuple[Axis, ...]
    copies: int  # The channels of y that read one of x.
    summed: int  # The channels of x that add up to one of y.
    channels: int = 1  # Of y, in a chunk.

    @property
    def channels_last(self) -> bool:
        return self.y.channels_last

    @property
    def wide(self) -> DType:
        return FLOAT64 if self.x.dtype is FLOAT64 else FLOAT32

    @property
    def lanes(self) -> int:
        return _lanes(self.x.dtype)

    @property
    def channels_held(self) -> int:
        return self.lanes if self.channels_last else 1

    @property
    def abreast(self) -> int:
        """The tiles of neighbouring channels that are in registers at once."""
        return 2 if 1 < self.axes[self.sliding].held <= _SHORT_TILE else 1

    @property
    def sliding(self) -> int:
        """The number of that axis among the three."""
        return 2 if self.channels_last else 1

    @property
    def across(self) -> int:
        """Of the rows and the columns, the one that does not slide."""
        return 3 - self.sliding

    @property
    def has_small_maps(self) -> bool:
        """With channels first. Loops over their tiles would be too short to be the innermost."""
        return not self.channels_last and not self.fixed_groups and self.axes[-1].chunk <= _SMALL_MAP

    @property
    def fixed_groups(self) -> int | None:
        """The channels of the narrower array, where an interleaving has compiled them in."""
        if self.x.interleaved > 1:
            return self.x.interleaved // self.summed
        return self.y.interleaved // self.copies if self.y.interleaved > 1 else None

    @property
    def staged_bytes(self) -> int:
        samples = math.prod(axis.reach(axis.chunk) for axis in self.axes)
        return self.summed * self.channels * samples * self.wide.size

    def layout_like_y(self, form: Form) -> Layout:
        layout = Layout.of(form, self.channels_last)
        return layout if self.fixed_groups else layout._replace(interleaved=1)

    def with_axis(self, number: int, **members: int) -> "Tiling":
        axes = list(self.axes)
        axes[number] = axes[number]._replace(**members)  # type: ignore[arg-type]
        return self._replace(axes=tuple(axes))


def convolving(
    x: Form, y: Form, windows: Sequence[Window], upsamplings: Sequence[Upsampling | None] = (None, None, None)
) -> Tiling:
    t = _untiled(x, y, windows, upsamplings, leader=y)
    axis, length = t.axes[t.sliding], x.shape[PLANE + t.sliding]
    held = _sliding_steps(ceil_div(y.shape[PLANE + t.sliding], axis.phases))
    # Only a loop can skip taps: those that a phase lacks, and those that lie beyond a small map.
    is_rolled = axis.upsampling or axis.taps > 2 * length or held == 1
    t = t.with_axis(t.sliding, held=held)
    t = t.with_axis(t.sliding, block=1 if is_rolled else evenly(axis.taps, MOST_UNROLLED_TAPS // t.abreast))
    if not t.channels_last:
        is_one_long_row = held == 1 and y.shape[COLUMN] > _SHORT_ROW
        t = t.with_axis(t.across, held=t.lanes * (_SUMS_IN_REGISTERS if is_one_long_row else 1))
    return _with_chunks(t, y)


def for_filter_gradient(x: Form, y: Form, windows: Sequence[Window]) -> Tiling:
    """Here a block of taps has its sums in registers. The taps are rounded up to whole blocks."""
    t = _untiled(x, y, windows, [None] * len(windows), leader=x)
    axis, other = t.axes[t.sliding], t.axes[t.across]
    block = evenly(axis.taps, _SUMS_IN_REGISTERS)
    # A short filter has too few taps along one axis, and then no registers are left to keep samples in.
    lines = evenly(other.taps, _MOST_SUMS_ALONE // block) if 2 * block <= _SUMS_IN_REGISTERS else 1
    held = _sliding_steps(y.shape[PLANE + t.sliding]) if lines == axis.dilation == 1 else 1
    t = t.with_axis(t.sliding, taps=round_up(axis.taps, block), block=block, held=held)
    t = t.with_axis(t.across, taps=round_up(other.taps, lines), block=lines, held=t.lanes // t.channels_held)
    return _with_chunks(t, y)


def _lanes(dtype: DType) -> int:
    return jit.vector_bytes() // max(dtype.size, FLOAT32.size)


def _interleaved(form: Form, most: int) -> int:
    channels = form.shape[CHANNEL]
    is_gapless = form.step(CHANNEL) == 1 and form.strides[COLUMN] == channels
    return channels if is_gapless and channels <= most else 1


def _untiled(
    x: Form, y: Form, windows: Sequence[Window], upsamplings: Sequence[Upsampling | None], leader: Form
) -> Tiling:
    """``leader`` is x or y, and decides which axis lies along the vectors."""
    has_no_planes = x.shape[PLANE] == y.shape[PLANE] == 1 and windows[0] == Window(1) and not upsamplings[0]
    axes = tuple(
        Axis(own.taps, own.stride, own.dilation, own.boundary, upsampling, has_no_planes and number == 0)
        for number, (own, upsampling) in enumerate(zip(windows, upsamplings, strict=True))
    )
    has_channels_in_lanes = is_channels_last(leader) and _interleaved(leader, _MOST_INTERLEAVED) == 1
    channels_last = has_channels_in_lanes or _gathering_pays(x, y, axes)
    of_x, of_y = x.shape[CHANNEL], y.shape[CHANNEL]
    return Tiling(
        Layout.of(x, channels_last), Layout.of(y, channels_last), axes,
        copies=max(of_y // of_x, 1), summed=max(of_x // of_y, 1),
    )  # fmt: skip


def _sliding_steps(outputs: int) -> int:
    """Sides are mostly multiples of 7 or of 8. A shorter tile has to save a good part of the work."""
    if outputs < 3:
        return 1
    costs = {held: round_up(outputs, held) * (1 if held > _SHORT_TILE else 1.15) for held in (8, 7, 5, 4)}
    return min(costs, key=costs.__getitem__)


def _gathering_pays(x: Form, y: Form, axes: Sequence[Axis]) -> bool:
    """Whether rows fill their vectors so badly that it is quicker to gather channels into the lanes."""
    lanes, channels, along = _lanes(x.dtype), y.shape[CHANNEL], axes[-1]
    columns = ceil_div(y.shape[COLUMN], along.phases)
    if columns > _MOST_GATHERED_VECTORS * lanes:
        return False
    # The costs are in multiply-adds.
    products = y.size * max(x.shape[CHANNEL] // channels, 1) * math.prod(axis.taps for axis in axes)
    staged_columns = round_up(along.reach(round_up(columns, lanes)), lanes * along.stride)
    in_rows = products * round_up(columns, lanes) / columns
    in_rows += _COST_OF_STAGING * x.size * staged_columns / x.shape[COLUMN]
    return products * round_up(channels, lanes) / channels + _COST_OF_GATHERING * (x.size + y.size) < in_rows


class _Chunk(NamedTuple):
    """Positions count those of x, or of y in a transpose: whichever lie closer."""

    channels: int
    planes: int
    rows: int
    columns: int


def _wanted_chunk(t: Tiling, rows: int, columns: int) -> _Chunk:
    """For so many outputs of each phase. The CPU fetches long runs of memory best."""
    if rows == 1:
        return _Chunk(32 if t.channels_last else 1, 1, 1, 1024)
    if max(rows, columns) <= _SMALL_MAP:
        channels = 32 if t.channels_last and not t.x.is_gathered else 16
        return _Chunk(channels, 8, *(_SMALL_MAP * axis.stride * axis.phases for axis in t.axes[1:]))
    if t.channels_last:
        return _Chunk(32, 8, 14, 28)
    return _Chunk(1, 8, 56, _SHORT_ROW) if columns <= _SHORT_ROW else _Chunk(1, 8, 28, 256)


def _with_chunks(t: Tiling, y: Form) -> Tiling:
    _, rows, columns = (ceil_div(n, axis.phases) for n, axis in zip(y.shape[PLANE:], t.axes, strict=True))
    chunk = _wanted_chunk(t, rows, columns)
    for number, (axis, wanted) in enumerate(zip(t.axes, chunk[1:], strict=True)):
        tiles = max(round(wanted / (axis.stride * axis.phases * axis.held)), 1)
        t = t.with_axis(number, chunk=1 if axis.is_absent else tiles * axis.held)
    if t.fixed_groups:
        return t._replace(channels=y.shape[CHANNEL])
    least = t.channels_held * t.abreast
    t = t._replace(channels=max(chunk.channels, least))
    while t.staged_bytes > _STAGED_BYTES and t.channels > least:
        t = t._replace(channels=t.channels // 2)
    return t
