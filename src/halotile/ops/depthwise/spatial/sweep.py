"""A convolution or a transpose as the tuned kernels see it. This is the host's side of sweep.cuh."""

import ctypes
from collections.abc import Iterable
from typing import NamedTuple

from halotile.ops.common.indexing import DIVISORS, ceil_div, divisor
from halotile.ops.common.window import Window
from halotile.ops.depthwise.spatial.problem import BATCH, CHANNEL, PLANE, POSITIONS, Problem
from halotile.runtime.plans import NULL, Pointer
from halotile.runtime.structs import Struct
from halotile.runtime.view import VECTOR_BYTES, Form

FOLDER = "ops/depthwise/spatial/kernels"
_FILTERS = Struct(f"{FOLDER}/sweep.cuh", "Filters", Divisor=DIVISORS[32])
_REGISTER_CAPS = (64, 80, 96, 128, 168, 255)  # Each is the most for some number of warps on an SM.
_MOST_POSITIONS, _MOST_STEP_BYTES = 2**29, 2**31 - 1  # The kernels count both in 32 bits.
_MOST_UPSAMPLING = 16  # Of rows times columns. An item has that many times the results.
_MOST_COLUMN_REACH, _MOST_ROW_STEP = 256, 16  # An item's columns and rows are unrolled.


class Axis(NamedTuple):
    """The first five are compiled in, and so is whether there is more than one phase."""

    taps: int
    stride: int
    dilation: int
    upsampling: int
    offset: int
    period: int
    start: int
    sources: int  # The most positions in a phase,
    results: int  # of each array.

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def reach(self, results: int, taps: int = 0) -> int:
        last_tap = ((taps or self.taps) - 1) * self.dilation
        return ((results - 1) * self.stride + last_tap + self.offset) // self.upsampling + 1

    @property
    def cuda(self) -> str:
        numbers = f"{self.taps}, {self.stride}, {self.dilation}, {self.upsampling}, {self.offset}"
        return f"halotile::Axis<{numbers}, {int(self.period > 1)}>"


class Sweep(NamedTuple):
    source: Form
    result: Form
    planes: Axis
    rows: Axis
    columns: Axis
    boundary: str
    filters: int
    is_flat: bool  # Both arrays have one plane, and one tap joins them.
    on_tensor_cores: bool

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.planes, self.rows, self.columns

    @property
    def fan_in(self) -> int:
        return self.filters // self.result.shape[CHANNEL]

    @property
    def fan_out(self) -> int:
        return self.filters // self.source.shape[CHANNEL]

    @property
    def taps(self) -> int:
        return self.planes.taps * self.rows.taps * self.columns.taps

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.source.dtype.size

    @property
    def sum_words(self) -> int:
        """The registers of one sum."""
        return max(self.source.dtype.size // 4, 1)

    def phase_bytes(self, form: Form) -> tuple[int, ...]:
        """Between neighbours in a phase, along each axis."""
        return tuple(
            form.step(position) * form.dtype.size * axis.period
            for position, axis in zip(POSITIONS, self.axes, strict=True)
        )

    def can_address(self, form: Form) -> bool:
        return max(map(abs, self.phase_bytes(form))) <= _MOST_STEP_BYTES

    def cuda(self, height: int, width: int) -> str:
        axes = ", ".join(axis.cuda for axis in self.axes)
        boundary = f"halotile::Boundary::{self.boundary.upper()}"
        return f"halotile::Sweep<{axes}, {boundary}, {int(self.is_flat)}, {self.fan_in}, {height}, {width}>"


class Arrays(NamedTuple):
    source: Pointer
    result: Pointer
    outer: tuple[Form, Pointer] | None = None  # A gradient to take back through the activation.

    def pointers(self, p: Problem) -> tuple[Pointer, ...]:
        return self.source, p.at.weight, p.at.bias, self.outer[1] if self.outer else NULL, self.result


def convolving(p: Problem, in_vectors: bool) -> Sweep | None:
    """None where the tuned kernels can't take it. The box kernels move columns ``in_vectors``."""
    return _sweep(p, p.x, p.y, ((window, 1) for window in p.windows), p.boundary, in_vectors)


def transposing(p: Problem, in_vectors: bool) -> Sweep | None:
    """With the filters reversed, and zeros as the boundary."""
    turned = ((window.reversed()._replace(stride=1), window.stride) for window in p.windows)
    return _sweep(p, p.y, p.x, turned, "zeros", in_vectors)


def own_sources(sweep: Sweep | None, p: Problem) -> str | None:
    """For a transpose's sweep: Own in sweep.cuh, or None where its results' tiles don't cover the source."""
    if not sweep or p.boundary != "zeros" or not sweep.fan_in == sweep.fan_out == 1:
        return None
    firsts = []
    for axis, position in zip(sweep.axes, POSITIONS, strict=True):
        first, rest = divmod(-axis.start, axis.period)
        covered = ceil_div(sweep.result.shape[position], axis.upsampling)
        is_read = 0 <= first * axis.upsampling < axis.span + (axis.offset if axis.upsampling == 1 else 0)
        if rest or not is_read or covered < sweep.source.shape[position]:
            return None
        firsts.append(first)
    return f"halotile::Own<{', '.join(map(str, firsts))}>"


def filters_of(p: Problem) -> ctypes.Structure:
    return _FILTERS(
        channel_step=p.weight.strides[0],
        member_step=p.weight.strides[1],
        tap_steps=tuple(p.weight.strides[axis] for axis in POSITIONS),
        bias_step=p.bias.strides[0] if p.bias else 0,
        members=divisor(p.weight.shape[1]),
    )


def register_cap(wanted: int) -> int:
    return next((cap for cap in _REGISTER_CAPS if wanted <= cap), _REGISTER_CAPS[-1])


def _sweep(
    p: Problem,
    source: Form,
    result: Form,
    windows: Iterable[tuple[Window, int]],
    boundary: str,
    in_vectors: bool,
) -> Sweep | None:
    """Each window comes with its upsampling."""
    axes = []
    for position, (window, upsampling) in zip(POSITIONS, windows, strict=True):
        has_vectors = in_vectors and position == POSITIONS[-1]
        sources, results = source.shape[position], result.shape[position]
        if max(sources, results * window.stride, window.span, abs(window.left)) > _MOST_POSITIONS:
            return None
        period = 1 if has_vectors or upsampling > 1 else window.dilation
        alignment = VECTOR_BYTES // source.dtype.size if has_vectors else 1
        start = -window.left // (upsampling * alignment) * alignment
        axes.append(
            Axis(
                taps=window.taps,
                stride=window.stride,
                dilation=window.dilation // period,
                upsampling=upsampling,
                offset=-window.left - start * upsampling,
                period=period,
                start=start,
                sources=ceil_div(sources, period),
                results=ceil_div(results, period),
            )
        )
    planes, rows, columns = axes
    is_flat = p.windows[0] == Window(taps=1) and source.shape[PLANE] == result.shape[PLANE] == 1
    sweep = Sweep(
        source,
        result,
        planes,
        rows,
        columns,
        boundary,
        p.filters,
        is_flat,
        in_vectors and source.dtype.size == 2,
    )
    if (
        not (source.size and result.size)
        or p.weight.reach[1] - p.weight.reach[0] > _MOST_POSITIONS
        or not (sweep.can_address(source) and sweep.can_address(result))
        or max(source.shape[BATCH], p.filters) > _MOST_POSITIONS
        or rows.upsampling * columns.upsampling > _MOST_UPSAMPLING
        or columns.reach(8 * columns.upsampling) > _MOST_COLUMN_REACH
        or max(rows.stride, rows.dilation) > _MOST_ROW_STEP
    ):
        return None
    return sweep
