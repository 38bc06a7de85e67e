"""A convolution or a transpose as the box kernels see it: a source, swept along three axes into a result."""

from collections.abc import Iterable
from typing import NamedTuple

from halotile.ops.common.indexing import ceil_div
from halotile.ops.common.window import Window
from halotile.ops.depthwise.spatial.problem import BATCH, CHANNEL, POSITIONS, Problem
from halotile.runtime.view import VECTOR_BYTES, Form

_MOST_POSITIONS, _MOST_STEP_BYTES = 2**29, 2**31 - 1  # The kernels count both in 32 bits.
_MOST_UPSAMPLING = 4  # An item has this many times the results along the axis.
_MOST_COLUMN_REACH = 256  # An item's columns are unrolled.


class Axis(NamedTuple):
    """The first five are those of Axis in boxes.cuh."""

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
        return (
            f"halotile::Axis<{self.taps}, {self.stride}, {self.dilation}, {self.upsampling}, {self.offset}>"
        )


class Sweep(NamedTuple):
    source: Form
    result: Form
    planes: Axis
    rows: Axis
    columns: Axis
    boundary: str
    filters: int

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
    def vector(self) -> int:
        return VECTOR_BYTES // self.source.dtype.size

    @property
    def on_tensor_cores(self) -> bool:
        return self.source.dtype.size == 2

    def cuda(self, height: int, width: int) -> str:
        axes = ", ".join(axis.cuda for axis in self.axes)
        boundary = f"halotile::Boundary::{self.boundary.upper()}"
        return f"halotile::Sweep<{axes}, {boundary}, {self.fan_in}, {height}, {width}>"


def convolving(p: Problem) -> Sweep | None:
    """None where the box kernels can't take it."""
    return _sweep(p, p.x, p.y, ((window, 1) for window in p.windows), p.boundary)


def transposing(p: Problem) -> Sweep | None:
    """With the filters reversed, and zeros as the boundary."""
    turned = ((window.reversed()._replace(stride=1), window.stride) for window in p.windows)
    return _sweep(p, p.y, p.x, turned, "zeros")


def has_narrow_steps(form: Form) -> bool:
    return all(abs(form.step(axis)) * form.dtype.size <= _MOST_STEP_BYTES for axis in POSITIONS)


def _sweep(
    p: Problem, source: Form, result: Form, windows: Iterable[tuple[Window, int]], boundary: str
) -> Sweep | None:
    """Each window comes with its upsampling."""
    axes = []
    for position, (window, upsampling) in zip(POSITIONS, windows, strict=True):
        is_columns = position == POSITIONS[-1]
        sources, results = source.shape[position], result.shape[position]
        if max(sources, results * window.stride, window.span, abs(window.left)) > _MOST_POSITIONS:
            return None
        period = 1 if is_columns or upsampling > 1 else window.dilation
        alignment = VECTOR_BYTES // source.dtype.size if is_columns else 1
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
    if (
        not (source.size and result.size)
        or not (has_narrow_steps(source) and has_narrow_steps(result))
        or max(source.shape[BATCH], p.filters) > _MOST_POSITIONS
        or max(rows.upsampling, columns.upsampling) > _MOST_UPSAMPLING
        or max(columns.reach(8 * columns.upsampling), rows.reach(rows.upsampling, 1)) > _MOST_COLUMN_REACH
    ):
        return None
    return Sweep(source, result, planes, rows, columns, boundary, p.filters)
